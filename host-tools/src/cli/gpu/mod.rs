//! The commands on `cuda:N`.

mod bench;
mod soak;

pub(crate) use bench::bench;
pub(crate) use soak::{Soak, soak};

use crate::end::{Patience, Session};
use crate::{output, usage};
use anyhow::Result;
use dataflag::cuda::{self, GUARANTEES, Setup, bench::Rig};
use dataflag::window::Guarantees;
use dataflag::{Protocol, Side};
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct PingArgs {
    /// With cuda:N, keep the link in this file on tmpfs, where inspect and watch can see it
    #[arg(long, value_name = "FILE", help_heading = "Window")]
    pub share: Option<PathBuf>,
}

pub(crate) fn ping(gpu: usize, args: &crate::ping::PingArgs) -> Result<()> {
    let (end, window) = (&args.end, &args.end.window);
    let refused = [
        ("--side b", end.side == Some(Side::B)),
        ("--force-unsound", end.force_unsound),
        ("--offset", window.offset.is_some()),
        ("--size", window.size.is_some()),
        ("--peer-window", window.peer_window.is_some()),
    ];
    if let Some((flag, _)) = refused.iter().find(|(_, given)| *given) {
        return Err(usage(format!("{flag} does not apply to cuda:{gpu}")));
    }
    let patience = Patience::new(end.timeout);
    let mut setup = Setup::new(end.layout.options().layout().with_cache_line(128));
    setup.guarantees = end.guarantees.over(GUARANTEES);
    (setup.timeout, setup.file) = (Some(patience.slice), args.gpu.share.clone());
    setup.check()?;

    let (tx, rx, mut kernel) = Rig::open(gpu, end.timeout)?.echo::<Protocol>(&setup, args.bytes)?;
    if is_observed(setup.guarantees) {
        output::say(format_args!("assuming {}", labelled(setup.guarantees)));
    }
    kernel.start()?;
    args.run(tx, rx, &patience).map_err(explained)?;
    Ok(kernel.wait()?)
}

/// Each GPU's window, and what it is.
pub(crate) fn list() -> Vec<(String, String)> {
    cuda::list().iter().map(|gpu| (format!("cuda:{}", gpu.ordinal), gpu.to_string())).collect()
}

pub(crate) fn qualify(
    gpu: usize,
    options: &dataflag::qualify::Options,
) -> Result<dataflag::qualify::Report> {
    Ok(cuda::Gpu::open(gpu)?.qualify(options)?)
}

fn is_observed(guarantees: Guarantees) -> bool {
    guarantees.atomic() > GUARANTEES.atomic()
}

/// The guarantees, and what they rest on.
fn labelled(guarantees: Guarantees) -> String {
    let basis = if is_observed(guarantees) { "observed, not documented" } else { "documented" };
    format!("{guarantees} ({basis})")
}

/// Says why a built-in kernel aborted: its code is the `Status` that it met.
fn explained(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(dataflag::Error::fault) {
        Some(dataflag::Fault::PeerAborted(2)) => error.context("the kernel timed out"),
        _ => error,
    }
}
