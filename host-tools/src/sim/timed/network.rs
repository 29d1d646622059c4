//! The wires of a topology, and the way that a burst takes through them.

use super::spec::{FabricSpec, Topology};
use super::wire::{Passage, Time, Wire, time};
use std::ops::Range;

/// A wire on a burst's way. A switch queues bursts at its outputs, without limit.
#[derive(Clone, Copy)]
pub(super) enum Hop {
    /// The sender's port, or on a mesh its link to the receiver.
    Out,
    /// From the sender's leaf to the spine.
    Up,
    /// From the spine to the receiver's leaf.
    Down,
    /// The receiver's port.
    In,
}

/// What follows a hop.
pub(super) enum Next {
    Hop(Hop, Passage),
    /// The burst is visible by this time.
    Due(Time),
}

/// A sender and a receiver.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub from: usize,
    pub to: usize,
}

pub(super) struct Network {
    spec: FabricSpec,
    ranks: usize,
    /// The wires of each kind of [`Hop`], by rank or by leaf. A mesh has one `out` for each pair.
    out: Vec<Wire>,
    up: Vec<Wire>,
    down: Vec<Wire>,
    into: Vec<Wire>,
}

impl Network {
    pub(super) fn new(spec: FabricSpec, ranks: usize) -> Self {
        let wires = |count| vec![Wire::default(); count];
        let out = wires(if spec.topology == Topology::Mesh { ranks * ranks } else { ranks });
        Self { spec, ranks, out, up: wires(ranks), down: wires(ranks), into: wires(ranks) }
    }

    fn leaf(&self, rank: usize) -> usize {
        if let Topology::Tiers(size) = self.spec.topology { rank / size } else { 0 }
    }

    /// Carries `bytes` over one hop. Calls for the same wire must come in order of time.
    pub(super) fn carry(&mut self, pair: Pair, hop: Hop, incoming: Passage, bytes: usize) -> Next {
        let FabricSpec { bandwidth, uplink, latency, spine_latency, topology, .. } = self.spec;
        let [from_leaf, to_leaf] = [pair.from, pair.to].map(|rank| self.leaf(rank));
        let carry = |wire: &mut Wire, rate| wire.carry(incoming, bytes, rate);
        let due = |passage: Passage| Next::Due(passage.last + time(latency));
        match hop {
            Hop::Out if topology == Topology::Mesh => {
                due(carry(&mut self.out[pair.from * self.ranks + pair.to], bandwidth))
            }
            Hop::Out => {
                let next = if from_leaf == to_leaf { Hop::In } else { Hop::Up };
                Next::Hop(next, carry(&mut self.out[pair.from], bandwidth))
            }
            Hop::Up => {
                let Passage { first, last } = carry(&mut self.up[from_leaf], uplink);
                let spine = time(spine_latency);
                Next::Hop(Hop::Down, Passage { first: first + spine, last: last + spine })
            }
            Hop::Down => Next::Hop(Hop::In, carry(&mut self.down[to_leaf], uplink)),
            Hop::In => due(carry(&mut self.into[pair.to], bandwidth)),
        }
    }

    /// Makes the later writes of `from` to `ranks` leave a fence's time after its earlier ones.
    pub(super) fn fence(&mut self, from: usize, ranks: Range<usize>, now: Time) {
        let wires = match self.spec.topology {
            Topology::Mesh => &mut self.out[from * self.ranks..][ranks],
            _ => &mut self.out[from..=from],
        };
        wires.iter_mut().for_each(|wire| wire.pause(now, time(self.spec.fence)));
    }
}
