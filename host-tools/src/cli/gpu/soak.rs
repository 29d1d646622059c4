//! `dataflag soak`.

use super::{explained, is_observed, labelled};
use crate::output::{self, out};
use crate::{fail, parse, usage};
use anyhow::Result;
use dataflag::cuda::GUARANTEES;
use dataflag::cuda::bench::{Case, Finding, Path, Rig};
use dataflag::window::{Guarantees, Order, Spec};
use dataflag::{ErrorKind, Protocol};
use serde_json::json;
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub(crate) struct Soak {
    /// The GPU, such as cuda:0
    window: Spec,
    /// How many messages to send each way on each link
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
    /// The longest wait for a peer, such as 500ms or 2s
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    timeout: Duration,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn soak(args: &Soak) -> Result<()> {
    let Spec::Cuda(gpu) = args.window else {
        return Err(usage(format!(
            "soak runs on a GPU, such as cuda:0, and not on {}",
            args.window
        )));
    };
    let paths = [
        (Path::HostWarp, args.atomic),
        (Path::HostBlock, args.atomic),
        (Path::Blocks, args.block_atomic),
        (Path::Group, args.block_atomic),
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
        return Err(usage(format!("a GPU kernel does not speak {protocol}")));
    }
    cases.retain(|case| args.protocol.is_empty() || args.protocol.contains(&case.protocol));

    let mut rig = Rig::open(gpu, Some(args.timeout))?;
    let findings = rig.soak(&cases, args.count).map_err(|error| explained(error.into()))?;
    if args.json {
        let results = findings.iter().map(|&Finding { case, messages, wrong }| {
            json!({
                "path": case.path.name(), "protocol": case.protocol.name(), "messages": messages,
                "atomic": case.guarantees.atomic(), "order": case.guarantees.order().name(),
                "observed": is_observed(case.guarantees), "wrong": wrong,
            })
        });
        output::json(
            &json!({ "gpu": rig.gpu().info().name, "results": results.collect::<Vec<_>>() }),
        )?;
    } else {
        out!("# soak on {}", rig.gpu().info().name)?;
        out!("# path       protocol    messages  #wrong  guarantees")?;
        for Finding { case, messages, wrong } in &findings {
            let (path, protocol) = (case.path.name(), case.protocol);
            out!(
                "{path:<12} {protocol:<9} {messages:>10} {wrong:>7}  {}",
                labelled(case.guarantees)
            )?;
        }
    }
    match findings.iter().map(|finding| finding.wrong).sum::<u64>() {
        0 => Ok(()),
        wrong => Err(fail(ErrorKind::WrongData, format!("{wrong} bytes arrived wrong"))),
    }
}
