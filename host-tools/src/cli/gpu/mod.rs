//! The host's side of the built-in kernels, which `ping`, `bench` and `soak` run on `cuda:N`.

mod blocks;
mod echo;
pub(crate) mod group_soak;
mod instance;
mod job;
mod kernels;
pub(crate) mod ranks;
pub(crate) mod soak;
mod stream;
pub(crate) mod vectors;

pub(crate) use kernels::{Kernels, Point};

use dataflag::{cuda::GUARANTEES, window::Guarantees};

/// Whether `guarantees` promise more than NVIDIA documents.
pub(crate) fn is_observed(guarantees: Guarantees) -> bool {
    guarantees.atomic() > GUARANTEES.atomic()
}

/// The guarantees, and what they rest on.
pub(crate) fn labelled(guarantees: Guarantees) -> String {
    let basis = if is_observed(guarantees) { "observed, not documented" } else { "documented" };
    format!("{guarantees} ({basis})")
}

/// Says why a built-in kernel aborted: its code is the `Status` that it met.
pub(crate) fn explained(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(dataflag::Error::fault) {
        Some(dataflag::Fault::PeerAborted(2)) => error.context("the kernel timed out"),
        _ => error,
    }
}
