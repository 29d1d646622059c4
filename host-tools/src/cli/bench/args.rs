//! The flags of `dataflag bench`.

use super::{memory, nccl::NeutralArgs};
use crate::error::{bail, usage};
use crate::{fabric, measure::record::Effort, parse, ranks::RankArgs, window::GuaranteeArgs};
use anyhow::Result;
use dataflag::Protocol;
use dataflag::group::{Algorithm, Launch, Reduction, Type};
use dataflag::sim::FabricSpec;
use dataflag::window::{Guarantees, Spec};
use std::{path::PathBuf, time::Duration};

/// The largest size, and the most sizes, that a sweep may have.
const MAX_SIZE: u64 = 4 << 30;
const MAX_SIZES: usize = 10_000;

const OPS: &str = "pingpong sendrecv all_reduce all_gather reduce_scatter alltoall alltoallv \
                   broadcast reduce gather scatter barrier moe ablation";

fn op(text: &str) -> Result<&'static str, String> {
    parse::name(text, &OPS.split(' ').map(|op| (op, op)).collect::<Vec<_>>())
}

/// As in nccl-tests, 0 turns the timeout off.
fn timeout(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    parse::duration(text).map(|time| if time.is_zero() { YEAR } else { time })
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// pingpong, sendrecv, all_reduce, all_gather, reduce_scatter, alltoall, alltoallv, broadcast,
    /// reduce, gather, scatter, barrier, moe, or ablation for UBEP's ablation on a model
    #[arg(value_parser = op)]
    pub op: &'static str,
    /// The smallest size [default: 8]
    #[arg(short = 'b', long, value_name = "BYTES", value_parser = parse::size::<u64>)]
    pub minbytes: Option<u64>,
    /// The largest size; it is lowered to what the memory holds [default: 1M]
    #[arg(short = 'e', long, value_name = "BYTES", value_parser = parse::size::<u64>)]
    pub maxbytes: Option<u64>,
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
    /// How many ranks, each a process, or on a GPU a stream [default: 2]
    #[arg(short = 'g', long, alias = "ngpus", value_name = "N", value_parser = parse::count::<usize>)]
    pub ranks: Option<usize>,
    /// The longest wait for a peer, such as 500ms or 2s; 0 is no limit
    #[arg(short = 'T', long, value_name = "TIME", value_parser = timeout)]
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
    pub collective: CollectiveArgs,
    #[command(flatten)]
    pub moe: MoeArgs,
    #[command(flatten)]
    pub gpu: GpuArgs,
    /// A file to make, net:HOST:PORT, cuda:N, or sim: for counts, and with --fabric modelled times [default: a temporary file]
    #[arg(long, help_heading = "Window")]
    pub window: Option<Spec>,
    /// libfabric's provider for net:, such as tcp, verbs, efa or cxi [default: the best]
    #[arg(long, value_name = "NAME", help_heading = "Window")]
    pub provider: Option<String>,
    /// pcie4, pcie5, nvlink, rdma or ubep, KEY=VALUE pairs, or both, as in pcie4,latency=2us. The
    /// keys are latency, bandwidth, packet, header, per-write, fence, topology, spine-latency and
    /// uplink. Without sim:, pingpong goes through it in real time
    #[arg(long, help_heading = "Fabric")]
    fabric: Option<FabricSpec>,
    /// Model every protocol and algorithm, and show the fastest at each size
    #[arg(long, requires = "fabric", help_heading = "Fabric")]
    pub crossovers: bool,
    #[command(flatten)]
    pub guarantees: GuaranteeArgs,
    #[command(flatten)]
    pub processes: RankArgs,
    #[command(flatten)]
    _neutral: NeutralArgs,
}

/// The flags that only collectives take.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Collectives")]
pub(crate) struct CollectiveArgs {
    /// int8, uint8, int32, uint32, int64, uint64, half, bfloat16, float, double, or all
    /// [default: float; for moe bfloat16]
    #[arg(short = 'd', long, value_name = "TYPE", value_parser = or_all::<Type>)]
    pub datatype: Option<OrAll<Type>>,
    /// sum, prod, min, max, avg, or all
    #[arg(short = 'o', long = "op", id = "reduction", value_name = "REDUCTION", default_value = "sum", value_parser = or_all::<Reduction>)]
    pub reduction: OrAll<Reduction>,
    /// The root of broadcast, reduce, gather and scatter, or all
    #[arg(short = 'r', long, value_name = "RANK", default_value = "0", value_parser = or_all::<usize>)]
    pub root: OrAll<usize>,
    /// auto, direct, ring, biring, tree, two-shot or hierarchical
    #[arg(long, default_value = "auto")]
    pub algo: Algorithm,
    /// Add columns: the algorithm, counted wire bytes, and the busiest link's rate in one direction
    /// and in both
    #[arg(long)]
    pub wire: bool,
}

/// One value, or with `None`, each in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OrAll<T>(pub Option<T>);

fn or_all<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<OrAll<T>, String> {
    match text.parse() {
        _ if parse::same_name(text, "all") => Ok(OrAll(None)),
        parsed => parsed.map(|value| OrAll(Some(value))).map_err(|why| format!("{why}, or all")),
    }
}

impl<T: Copy> OrAll<T> {
    /// The value, or else `all`. If the operation ignores the flag, the first of `all` is enough.
    pub(super) fn among(self, all: impl IntoIterator<Item = T>, used: bool) -> Vec<T> {
        let count = if used { usize::MAX } else { 1 };
        self.0.map_or_else(|| all.into_iter().take(count).collect(), |one| vec![one])
    }
}

/// The flags that only a GPU takes.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "GPU")]
pub(crate) struct GpuArgs {
    /// The most thread blocks of a rank [default: the ranks share half of the GPU]
    #[arg(long, value_name = "N", value_parser = parse::count::<u32>)]
    pub blocks: Option<u32>,
    /// Run alltoall among the thread blocks of one kernel, not among streams
    #[arg(long)]
    pub in_kernel: bool,
}

/// The flags that only `moe` takes.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Experts (moe)")]
pub(crate) struct MoeArgs {
    /// The tokens of each rank
    #[arg(long, value_name = "N", default_value = "128", value_parser = parse::size::<usize>)]
    pub tokens: usize,
    /// The experts of all ranks together
    #[arg(long, value_name = "N", default_value = "256", value_parser = parse::count::<usize>)]
    pub experts: usize,
    /// The elements of a token
    #[arg(long, value_name = "N", default_value = "7168", value_parser = parse::count::<usize>)]
    pub hidden: usize,
    /// The experts that each token goes to
    #[arg(long, alias = "topk", value_name = "N", default_value = "8", value_parser = parse::count::<usize>)]
    pub top_k: usize,
    /// How unevenly experts are chosen: the exponent of Zipf's law, so 0 is evenly
    #[arg(long, value_name = "S", default_value = "0", allow_negative_numbers = true)]
    pub skew: f64,
}

impl Args {
    /// How many ranks take part.
    pub(crate) fn ranks(&self) -> usize {
        let launched = self.launch().ok().flatten().map(|launch| launch.ranks);
        launched.or(self.ranks).unwrap_or(2)
    }

    /// This process's place in a launcher's job, if it has one and the window is on a network.
    pub(crate) fn launch(&self) -> dataflag::Result<Option<Launch>> {
        (self.is_networked() && Launch::is_present()).then(Launch::from_env).transpose()
    }

    pub(crate) fn is_networked(&self) -> bool {
        matches!(self.window, Some(Spec::Net(_)))
    }

    /// The guarantees of the fabric or the window, with what the user overrides.
    pub(crate) fn stated(&self) -> Guarantees {
        match self.fabric() {
            Some(fabric) => fabric.guarantees,
            None if self.is_networked() => self.guarantees.over(dataflag::window::net::GUARANTEES),
            None => self.guarantees.of_file(),
        }
    }

    /// The sizes of the sweep.
    pub(crate) fn sizes(&self) -> Result<Vec<usize>> {
        let min = self.minbytes.unwrap_or(8.min(self.maxbytes.unwrap_or(8)));
        let max = self.maxbytes.unwrap_or(min.max(1 << 20));
        if min > max {
            bail!(Usage, "-b {min} and -e {max} must ascend");
        }
        let limit = self.size_limit();
        let lowered = max > limit;
        let [min, max] = [min, max].map(|size| size.min(limit) as usize);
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
            bail!(Usage, "a sweep can have at most {MAX_SIZES} sizes; take larger steps");
        }
        if lowered && !self.processes.is_rank() {
            crate::output::say(format_args!("sizes end at {limit} B: larger ones would not fit"));
        }
        Ok(sizes)
    }

    /// The largest size whose buffers fit, as a power of two.
    fn size_limit(&self) -> u64 {
        let buffers = if self.op == "pingpong" { 4 } else { 2 };
        let limit = match self.window {
            // The simulator keeps every rank in one process.
            Some(Spec::Sim) => memory::buffer_limit(buffers * self.ranks(), 1),
            // The ranks' buffers are in the GPU's memory.
            Some(Spec::Cuda(_)) => memory::buffer_limit(buffers, 1),
            _ => memory::buffer_limit(buffers, self.ranks()),
        };
        1 << limit.clamp(1, MAX_SIZE.min(usize::MAX as u64 / 8)).ilog2()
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
        let default =
            self.protocol.is_empty().then_some(if self.crossovers { "all" } else { "auto" });
        // The view of crossovers compares with `auto`.
        let auto = self.crossovers.then_some("auto");
        let mut protocols = Vec::new();
        for name in self.protocol.iter().map(|name| name.trim()).chain(default).chain(auto) {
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

    pub(crate) fn effort(&self) -> Effort {
        Effort { iterations: self.iters, warmup: self.warmup_iters, check: self.check != 0 }
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.window == Some(Spec::Sim) || self.op == "ablation"
    }

    pub(crate) fn is_modelled(&self) -> bool {
        self.is_simulated() && self.fabric().is_some()
    }

    /// The fabric, with the guarantees that the user overrides.
    pub(crate) fn fabric(&self) -> Option<FabricSpec> {
        let default = || (self.op == "ablation").then(|| "ubep".parse().expect("it is a preset"));
        self.fabric.or_else(default).map(|spec| fabric::with_guarantees(spec, &self.guarantees))
    }

    /// Refuses a fabric where it cannot be used.
    pub(crate) fn check_fabric(&self) -> Result<()> {
        let op = self.op;
        let is_file = matches!(self.window, None | Some(Spec::Path(_)));
        if op == "ablation" && !matches!(self.window, None | Some(Spec::Sim)) {
            bail!(Usage, "ablation runs only on --window sim:");
        }
        if self.crossovers && matches!(op, "moe" | "ablation") {
            bail!(Usage, "--crossovers takes pingpong or a collective, not {op}");
        }
        if self.crossovers && !self.is_simulated() {
            bail!(Usage, "--crossovers needs --window sim:");
        }
        if self.fabric.is_some() && !self.is_simulated() && !(op == "pingpong" && is_file) {
            bail!(Usage, "--fabric needs --window sim:, except for pingpong on a file");
        }
        if self.fabric.is_some() && self.names("floor") {
            bail!(Usage, "floor does not run on a fabric");
        }
        Ok(())
    }
}
