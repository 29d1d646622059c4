//! `dataflag soak`.

use crate::error::{bail, none_wrong};
use crate::gpu::soak::{Case, Finding, Path};
use crate::gpu::{Kernels, explained, is_observed, labelled, vectors::Vector};
use crate::output::{self, out};
use crate::{files, parse};
use anyhow::{Context, Result};
use dataflag::window::{Guarantees, Order, Spec};
use dataflag::{Protocol, cuda::GUARANTEES};
use serde_json::json;
use std::{path::PathBuf, time::Duration};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The GPU, such as cuda:0
    window: Spec,
    /// How many messages to send each way on each link; a whole block and the host stop at 1M
    #[arg(short = 'n', long, default_value_t = 100_000, value_parser = parse::count::<u32>)]
    count: u32,
    /// Only these protocols, separated by commas [default: all that are sound]
    #[arg(long, value_name = "P[,P…]", value_delimiter = ',')]
    protocol: Vec<Protocol>,
    /// Also test what is sound if this many bytes arrive whole between host and GPU
    #[arg(long, value_name = "BYTES", value_parser = parse::atomic)]
    atomic: Option<usize>,
    /// Also test what is sound if this many bytes arrive whole between thread blocks
    #[arg(long, value_name = "BYTES", value_parser = parse::atomic)]
    block_atomic: Option<usize>,
    /// Replay these wire vectors instead, such as tests/vectors/slots.txt
    #[arg(long, value_name = "FILE", conflicts_with_all = ["count", "protocol", "atomic", "block_atomic", "json"])]
    vectors: Option<PathBuf>,
    /// The longest wait for a peer, such as 500ms or 2s
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    timeout: Duration,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let Spec::Cuda(gpu) = args.window else {
        bail!(Usage, "soak runs on a GPU, such as cuda:0, and not on {}", args.window);
    };
    if let Some(file) = &args.vectors {
        return replay(gpu, file);
    }
    let paths = [
        (Path::HostWarp, args.atomic),
        (Path::Blocks, args.block_atomic),
        (Path::Group, args.block_atomic),
        (Path::HostBlock, args.atomic),
    ];
    let mut cases = Vec::new();
    for (path, atomic) in paths {
        let observed = atomic.map(|atomic| Guarantees::new(atomic, Order::Fenced));
        let ordered = Guarantees::new(GUARANTEES.atomic(), Order::Ordered);
        let tiers: Vec<_> = [GUARANTEES].into_iter().chain(observed).chain([ordered]).collect();
        cases.extend(Case::all(path, &tiers));
    }
    if let Some(protocol) =
        args.protocol.iter().find(|&&named| cases.iter().all(|case| case.protocol != named))
    {
        bail!(Usage, "a GPU kernel does not speak {protocol}");
    }
    cases.retain(|case| args.protocol.is_empty() || args.protocol.contains(&case.protocol));

    let mut kernels = Kernels::open(gpu, Some(args.timeout))?;
    let findings = kernels.soak(&cases, args.count).map_err(|error| explained(error.into()))?;
    if args.json {
        let results = findings.iter().map(|&Finding { case, messages, wrong }| {
            json!({
                "path": case.path.name(), "protocol": case.protocol.name(), "messages": messages,
                "atomic": case.guarantees.atomic(), "order": case.guarantees.order().name(),
                "observed": is_observed(case.guarantees), "wrong": wrong,
            })
        });
        output::json(
            &json!({ "gpu": kernels.gpu.info().name, "results": results.collect::<Vec<_>>() }),
        )?;
    } else {
        out!("# soak on {}", kernels.gpu.info().name)?;
        out!("# path       protocol    messages  #wrong  guarantees")?;
        for Finding { case, messages, wrong } in &findings {
            let (path, protocol) = (case.path.name(), case.protocol);
            out!(
                "{path:<12} {protocol:<9} {messages:>10} {wrong:>7}  {}",
                labelled(case.guarantees)
            )?;
        }
    }
    none_wrong(findings.iter().map(|finding| finding.wrong).sum(), "bytes arrived wrong")
}

fn replay(gpu: usize, file: &std::path::Path) -> Result<()> {
    const MOST: u64 = 16 << 20;
    let text = String::from_utf8(files::read(file, MOST)?);
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    let vectors = Vector::parse_all(&text).with_context(|| file.display().to_string())?;
    if text.len() as u64 == MOST || vectors.iter().all(|vector| vector.setup.check().is_err()) {
        bail!(
            Usage,
            "{} must be under 16 MiB, and have a vector that a kernel speaks",
            file.display()
        );
    }
    let results = Kernels::open(gpu, None)?.replay(&vectors)?;
    for (vector, wrong) in vectors.iter().zip(&results) {
        let result = wrong.map_or("not spoken".into(), |wrong| format!("{wrong} wrong bytes"));
        out!("{:<52} {result}", output::plain(&vector.title))?;
    }
    none_wrong(results.iter().flatten().sum(), "bytes arrived wrong")
}
