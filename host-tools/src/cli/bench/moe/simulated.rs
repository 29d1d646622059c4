//! Dispatch and combine with all ranks in this process.

use super::baseline::{Baseline, Geometry};
use super::layer::{Choices, Layer, remote};
use crate::bench::groups::{Groups, SimulatedRank};
use crate::bench::world::{Simulated, World};
use crate::bench::{data::Sample, meter::Meter};
use dataflag::{Result, group::Float};

enum Rank {
    Group(Box<SimulatedRank>),
    Baseline(Baseline<Meter<Simulated>>),
}

/// Every rank of a group, or of the baseline.
pub(super) struct Ranks {
    pub world: World,
    ranks: Vec<Rank>,
}

/// When a rank could first use a row from another.
#[derive(Clone, Copy)]
pub(super) struct FirstToken {
    /// The writes to it until then.
    pub writes: u64,
    pub time_us: Option<f64>,
}

/// Each rank's share of a layer, with its tokens made.
pub(super) fn layers<T: Float + Sample>(choices: &Choices) -> Result<Vec<Layer<'_, T>>> {
    let layer = |rank| {
        let mut layer = Layer::new(choices, rank)?;
        layer.prepare(0);
        Ok(layer)
    };
    (0..choices.rows.len()).map(layer).collect()
}

impl Ranks {
    /// The ranks of group `index`, or without one, those of the baseline for `choices`.
    pub(super) fn new(groups: &Groups, index: Option<usize>, choices: &Choices) -> Result<Self> {
        let Some(index) = index else {
            let geometry = Geometry::new(choices);
            let world = groups.world(&geometry.map())?;
            let meters = world.meters.iter().cloned().enumerate();
            let ranks = meters.map(|(rank, meter)| Baseline::new(meter, geometry, rank));
            return Ok(Self { ranks: ranks.map(Rank::Baseline).collect(), world });
        };
        let (ranks, world) = groups.simulated(index)?;
        world.meters.iter().for_each(|meter| drop(meter.reset()));
        Ok(Self { world, ranks: ranks.into_iter().map(Box::new).map(Rank::Group).collect() })
    }

    /// Dispatches, and returns the first token of each rank that got one.
    pub(super) fn dispatch<T: Float + Sample>(
        &mut self,
        layers: &mut [Layer<'_, T>],
    ) -> Result<Vec<FirstToken>> {
        let world = &self.world;
        let firsts = world.run(self.ranks.iter_mut().zip(layers).map(async |(end, layer)| {
            let rank = layer.rank;
            let wait = &mut world.wait(rank);
            let peers = || world.meters.iter().enumerate().filter(|&(peer, _)| peer != rank);
            let now = || FirstToken {
                writes: peers().map(|(_, meter)| meter.traffic().writes[rank]).sum(),
                time_us: world.now_us(rank),
            };
            let mut first = None;
            let arrived = || first = first.or_else(|| Some(now()));
            match end {
                Rank::Group(group) => {
                    group.start_dispatch(layer.dispatch(), remote(rank, arrived), wait).await?;
                }
                Rank::Baseline(baseline) => baseline.dispatch(layer, arrived, wait).await?,
            }
            Ok(first)
        }))?;
        Ok(firsts.into_iter().flatten().collect())
    }

    pub(super) fn combine<T: Float + Sample>(&mut self, layers: &mut [Layer<'_, T>]) -> Result<()> {
        let world = &self.world;
        let tasks = self.ranks.iter_mut().zip(layers).map(async |(end, layer)| {
            let wait = &mut world.wait(layer.rank);
            match end {
                Rank::Group(group) => Ok(group.start_combine(layer.combine(), wait).await?),
                Rank::Baseline(baseline) => baseline.combine(layer, wait).await,
            }
        });
        world.run(tasks).map(drop)
    }

    /// The bytes of rows that `rank` has written to peers.
    pub(super) fn payload(&self, rank: usize) -> u64 {
        match &self.ranks[rank] {
            Rank::Group(group) => group.payload_sent(),
            Rank::Baseline(baseline) => baseline.payload,
        }
    }
}
