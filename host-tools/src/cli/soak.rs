//! `dataflag soak`.

use crate::error::{bail, none_wrong};
use crate::gpu::soak::{Case, Finding, Path};
use crate::gpu::{Kernels, explained, is_observed, labelled, vectors::Vector};
use crate::gpu::{group_soak, ranks, ranks::Ranks};
use crate::output::{self, out};
use crate::{files, parse};
use anyhow::{Context, Result};
use dataflag::window::{Guarantees, Order, Spec};
use dataflag::{Protocol, cuda::GUARANTEES, cuda::group::Options};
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
    /// Soak a GPU group of this many ranks instead, with COUNT operations of mixed kinds and sizes
    #[arg(short = 'g', long, value_name = "N", value_parser = parse::count::<usize>, conflicts_with_all = ["atomic", "block_atomic", "vectors"])]
    ranks: Option<usize>,
    /// Where the group's ranks meet, and inspect sees them
    #[arg(long, value_name = "FILE", requires = "ranks")]
    share: Option<PathBuf>,
    /// Run only this rank of the group; other processes run the others
    #[arg(long, value_name = "RANK", requires = "share")]
    rank: Option<usize>,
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
    if let Some(ranks) = args.ranks {
        return soak_group(gpu, ranks, args);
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

/// Runs a share of the operations on a group for each proof of experts' rows.
fn soak_group(ordinal: usize, ranks: usize, args: &Args) -> Result<()> {
    let proofs = if args.protocol.is_empty() { &group_soak::PROOFS[..] } else { &args.protocol };
    let options = |proof| group_soak::options(Options::new().timeout(args.timeout), ranks, proof);
    Options::new().check(args.rank.unwrap_or(0), ranks)?;
    proofs.iter().try_for_each(|&proof| options(proof).check(0, ranks))?;
    let gpu = ranks::open(ordinal)?;
    let kernel = group_soak::compile(&gpu)?;
    let each = args.count.div_ceil(proofs.len() as u32);
    if !args.json {
        out!(
            "# soak of a GPU group of {ranks} on {}\n# experts   operations  #wrong",
            gpu.info().name
        )?;
    }
    let (mut results, mut all_wrong) = (Vec::new(), 0);
    for (index, &proof) in proofs.iter().enumerate() {
        let joined = match (args.rank, &args.share) {
            (Some(rank), Some(path)) => {
                Ranks::of(&gpu, vec![options(proof).join(&gpu, path, rank, ranks)?])?
            }
            _ => Ranks::join_all(&gpu, &options(proof), ranks, args.share.as_deref())?,
        };
        let [operations, wrong] =
            group_soak::run(&gpu, &kernel, joined, index as u32 * each, each)?;
        if !args.json {
            out!("{proof:<10} {operations:>11} {wrong:>7}")?;
        }
        results.push(json!({ "protocol": proof.name(), "operations": operations, "wrong": wrong }));
        all_wrong += wrong;
    }
    if args.json {
        output::json(&json!({ "gpu": gpu.info().name, "ranks": ranks, "results": results }))?;
    }
    none_wrong(all_wrong, "bytes arrived wrong")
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
