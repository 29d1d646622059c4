//! `dataflag bench`: moe.

/// The flags that only these operations take.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {}

pub(super) fn run(_: &super::Args) -> anyhow::Result<()> {
    unimplemented!()
}
