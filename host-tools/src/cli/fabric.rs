//! `--fabric` on the link commands.

use crate::{parse, window::GuaranteeArgs};
use dataflag::sim::{Emulated, FabricSpec, Mishap};
use dataflag::window::AnyWindow;
use dataflag::{Result, Side};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct FabricArgs {
    /// Pass this end's writes through a fabric, in real time: pcie4, pcie5, nvlink, rdma or ubep,
    /// KEY=VALUE pairs, or both, as in pcie4,latency=200us,bandwidth=10MB/s
    #[arg(long, help_heading = "Fabric")]
    pub fabric: Option<FabricSpec>,
    /// Spoil one message on the fabric: lost-write or flipped-bit
    #[arg(long, value_name = "MISHAP", value_parser = parse::mishap, requires = "fabric", help_heading = "Fabric")]
    inject: Option<Mishap>,
    /// How many messages go through unharmed before that [default: 0]
    #[arg(long, value_name = "N", value_parser = parse::size::<u64>, requires = "inject", help_heading = "Fabric")]
    inject_after: Option<u64>,
}

/// `fabric`, with the guarantees that the user overrides.
pub(crate) fn with_guarantees(mut fabric: FabricSpec, guarantees: &GuaranteeArgs) -> FabricSpec {
    fabric.guarantees = guarantees.over(fabric.guarantees);
    fabric
}

/// The window of `side`, and its peer's if that has one of its own, behind `fabric`.
pub(crate) fn wrap(
    window: AnyWindow,
    peer: Option<AnyWindow>,
    side: Side,
    fabric: &FabricSpec,
) -> Result<(Emulated<AnyWindow>, Option<Emulated<AnyWindow>>)> {
    let Some(peer) = peer else { return Ok((Emulated::new(window, side as usize, fabric)?, None)) };
    let [inbox, outbox] = Emulated::split(window, peer, fabric)?;
    Ok((inbox, Some(outbox)))
}

impl FabricArgs {
    /// Plans the mishap that was asked for, on an end that has attached.
    pub(crate) fn inject(&self, window: &Emulated<AnyWindow>) -> Result<()> {
        self.inject.map_or(Ok(()), |mishap| window.inject(mishap, self.inject_after.unwrap_or(0)))
    }
}
