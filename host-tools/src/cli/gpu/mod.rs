//! The commands on `cuda:N`.

pub(crate) fn ping(_gpu: usize, _: &crate::ping::PingArgs) -> anyhow::Result<()> {
    unimplemented!()
}

pub(crate) fn bench(_gpu: usize, _: &crate::bench::Args) -> anyhow::Result<()> {
    unimplemented!()
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct PingArgs {}

#[derive(Debug, clap::Args)]
pub(crate) struct Soak {}

pub(crate) fn soak(_: &Soak) -> anyhow::Result<()> {
    unimplemented!()
}
