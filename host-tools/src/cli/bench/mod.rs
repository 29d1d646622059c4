//! `dataflag bench`: the flags and the output that its operations share.

pub(crate) mod collective;
pub(crate) mod moe;
pub(crate) mod pingpong;

use crate::{output, parse, ranks::RankArgs, usage, window::GuaranteeArgs};
use anyhow::{Context, Result};
use dataflag::bench::Machine;
use dataflag::window::{Guarantees, Spec};
use dataflag::{ErrorKind, Protocol};
use serde::Serialize;
use serde_json::json;
use std::{path::Path, path::PathBuf, time::Duration};

/// The largest size, and the most sizes, that a sweep may have.
const MAX_SIZE: usize = 4 << 30;
const MAX_SIZES: usize = 10_000;

const OPS: [&str; 13] = [
    "pingpong",
    "sendrecv",
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "alltoall",
    "alltoallv",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "barrier",
    "moe",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// pingpong, sendrecv, all_reduce, all_gather, reduce_scatter, alltoall, alltoallv, broadcast,
    /// reduce, gather, scatter, barrier or moe
    #[arg(value_parser = |text: &str| parse::name(text, &OPS.map(|op| (op, op))))]
    pub op: &'static str,
    /// The smallest size [default: 8]
    #[arg(short = 'b', long, value_name = "BYTES", value_parser = parse::size::<usize>)]
    pub minbytes: Option<usize>,
    /// The largest size [default: 1M]
    #[arg(short = 'e', long, value_name = "BYTES", value_parser = parse::size::<usize>)]
    pub maxbytes: Option<usize>,
    /// The factor from one size to the next [default: 2]
    #[arg(short = 'f', long, value_name = "N", value_parser = parse::count::<usize>)]
    pub stepfactor: Option<usize>,
    /// The step from one size to the next, in place of a factor
    #[arg(short = 'i', long, value_name = "BYTES", value_parser = parse::count::<usize>)]
    pub stepbytes: Option<usize>,
    /// Timed iterations for each size [default: by size]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse::count::<u64>)]
    pub iters: Option<u64>,
    /// Iterations before those [default: by size]
    #[arg(short = 'w', long = "warmup_iters", alias = "warmup-iters", value_name = "N", value_parser = parse::size::<u64>)]
    pub warmup_iters: Option<u64>,
    /// Whether to check the results: 0 or 1. pingpong always does
    #[arg(short = 'c', long, value_name = "N", default_value_t = 1)]
    pub check: u32,
    /// How many ranks, each a process [default: 2]
    #[arg(short = 'g', long, alias = "ngpus", value_name = "N", value_parser = parse::count::<usize>)]
    pub ranks: Option<usize>,
    /// The longest wait for a peer, such as 500ms or 2s
    #[arg(short = 'T', long, value_name = "TIME", value_parser = parse::duration)]
    pub timeout: Option<Duration>,
    /// Also write the results to a file, as JSON
    #[arg(short = 'J', long = "output_file", alias = "output-file", value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,
    /// Protocols separated by commas, or all; pingpong also takes floor [default: auto]
    #[arg(long, value_name = "P[,P…]", value_delimiter = ',')]
    pub protocol: Vec<String>,
    /// How many messages can be in flight between two ranks
    #[arg(long, value_name = "N", value_parser = parse::count::<usize>)]
    pub slots: Option<usize>,
    /// The longest message between two ranks; longer data goes in pieces
    #[arg(long, value_name = "BYTES", value_parser = parse::size::<usize>)]
    pub slot_size: Option<usize>,
    #[command(flatten)]
    pub collective: collective::Args,
    #[command(flatten)]
    pub moe: moe::Args,
    /// A file to make, cuda:N, or sim: for counts in place of times [default: a temporary file]
    #[arg(long, help_heading = "Window")]
    pub window: Option<Spec>,
    #[command(flatten)]
    pub guarantees: GuaranteeArgs,
    #[command(flatten)]
    pub processes: RankArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if let Some(folder) = args.output_file.as_deref().and_then(Path::parent)
        && folder != Path::new("")
        && !folder.is_dir()
    {
        return Err(crate::fail(
            ErrorKind::Io,
            format!("-J: {} is no directory", folder.display()),
        ));
    }
    match (&args.window, args.op) {
        #[cfg(feature = "cuda")]
        (Some(Spec::Cuda(gpu)), _) => crate::gpu::bench(*gpu, args),
        #[cfg(not(feature = "cuda"))]
        (Some(Spec::Cuda(_)), _) => Err(crate::no_cuda()),
        (_, "pingpong") => pingpong::run(args),
        (_, "moe") => moe::run(args),
        _ => collective::run(args),
    }
}

impl Args {
    /// How many ranks take part.
    pub(crate) fn ranks(&self) -> usize {
        self.ranks.unwrap_or(2)
    }

    /// The sizes of the sweep.
    pub(crate) fn sizes(&self) -> Result<Vec<usize>> {
        let min = self.minbytes.unwrap_or(8.min(self.maxbytes.unwrap_or(8)));
        let max = self.maxbytes.unwrap_or(min.max(1 << 20));
        if min > max || max > MAX_SIZE {
            return Err(usage(format!(
                "-b {min} and -e {max} must ascend, and be at most {MAX_SIZE}"
            )));
        }
        // As in nccl-tests, a factor above 1 wins, and 1 leaves it to the step.
        let next = |&size: &usize| match (self.stepfactor, self.stepbytes) {
            (Some(factor @ 2..), _) => size.checked_mul(factor).map(|next| next.max(1)),
            (Some(_), None) => size.checked_add(1 << 20),
            (_, Some(step)) => size.checked_add(step),
            (None, None) => Some((size * 2).max(1)),
        };
        let sizes = std::iter::successors(Some(min), next).take_while(|&size| size <= max);
        let sizes: Vec<usize> = sizes.take(MAX_SIZES + 1).collect();
        if sizes.len() > MAX_SIZES {
            return Err(usage(format!(
                "a sweep can have at most {MAX_SIZES} sizes; take larger steps"
            )));
        }
        Ok(sizes)
    }

    /// Whether `--protocol` has this `name`.
    pub(crate) fn names(&self, name: &str) -> bool {
        self.protocol.iter().any(|given| parse::same_name(given.trim(), name))
    }

    /// The protocols to run, each once. `all` means all that are sound under `guarantees`.
    ///
    /// `others` are further names that the operation takes, and looks for itself.
    pub(crate) fn protocols(
        &self,
        guarantees: Guarantees,
        others: &[&str],
    ) -> Result<Vec<Protocol>> {
        let mut protocols =
            if self.protocol.is_empty() { vec![Protocol::Auto] } else { Vec::new() };
        for name in self.protocol.iter().map(|name| name.trim()) {
            if parse::same_name(name, "all") {
                protocols.extend(
                    Protocol::ALL.iter().filter(|protocol| protocol.check(guarantees).is_ok()),
                );
            } else if !others.iter().any(|other| parse::same_name(name, other)) {
                let more: String = others.iter().map(|other| format!(", {other}")).collect();
                let protocol: Protocol = name
                    .parse()
                    .map_err(|why| usage(format!("--protocol '{name}': {why}{more} or all")))?;
                protocol.check(guarantees).map_err(usage)?;
                protocols.push(protocol);
            }
        }
        let mut seen = std::collections::HashSet::new();
        protocols.retain(|protocol| seen.insert(*protocol));
        Ok(protocols)
    }

    /// The file that the user chose for the ranks to share.
    pub(crate) fn chosen_file(&self) -> Result<Option<&Path>> {
        match &self.window {
            None => Ok(None),
            Some(Spec::Path(path)) => Ok(Some(path)),
            Some(other) => {
                Err(usage(format!("bench does not run on {other}; try ping or qualify")))
            }
        }
    }

    /// Writes the JSON that was asked for, and fails if `wrong` is not zero.
    pub(crate) fn report(
        &self,
        machine: &Machine,
        results: &[impl Serialize],
        wrong: u64,
    ) -> Result<()> {
        let window = match &self.window {
            None | Some(Spec::Path(_)) => "file".into(),
            Some(other) => other.to_string(),
        };
        let settings = json!({
            "op": self.op, "ranks": self.ranks(), "window": window, "iters": self.iters,
            "warmup_iters": self.warmup_iters, "check": self.check != 0, "slots": self.slots,
            "slot_size": self.slot_size, "atomic": self.guarantees.atomic,
            "order": self.guarantees.order.map(|order| order.name()),
        });
        let version = env!("CARGO_PKG_VERSION");
        let document = json!({ "version": version, "machine": machine, "settings": settings, "results": results });
        if let Some(path) = &self.output_file {
            let text = serde_json::to_string_pretty(&document)? + "\n";
            let written = crate::transfer::create(path)
                .and_then(|mut file| std::io::Write::write_all(&mut file, text.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            output::json(&document)?;
        }
        match wrong {
            0 => Ok(()),
            _ => Err(crate::fail(ErrorKind::WrongData, format!("{wrong} values were wrong"))),
        }
    }
}
