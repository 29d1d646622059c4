//! The hierarchical algorithm: data crosses the network once for each host that needs it.
//!
//! Each element has an *owner*: the root, or else the rank whose part it is in. On each other host
//! one rank is that owner's *proxy*, and on its own host it is its own.
//!
//! - *Inwards*, a host's ranks send their inputs to the proxy, which reduces them and sends the one
//!   result to the owner. The owner reduces what all proxies have sent.
//! - *Outwards*, the owner sends the result to its proxies, and each hands it round its host.
//!
//! Reductions go inwards, broadcast and all-gather outwards, and an all-reduce both ways. A host
//! serves the owners a *batch* at a time: one for each of its ranks, so that all of them work.

use super::{Buffer, Loops, Slice, Span, Step, Steps};
use crate::group::{Op, hosts::Hosts, plan::Plan};
use core::ops::Range;

/// The most elements that rank 0 takes from other hosts, where it owns all of an all-reduce. That
/// takes far fewer messages than a part for every rank.
const SHORT: usize = 4096;

pub(super) fn loops(plan: &Plan<'_>, hosts: &Hosts) -> Loops {
    let slice_len = plan.slice_len(plan.op.reduces());
    let longest = owned(plan, hosts, plan.root).len();
    let directions = if plan.op == Op::AllReduce { 2 } else { 1 };
    let rounds = directions * View::new(plan, hosts, Slice { index: 0, len: 0 }).rounds();
    Loops { slice_len, slices: longest.div_ceil(slice_len), rounds, round }
}

/// Signals up the tree of [`parent`]s, and down again.
pub(super) fn barrier(plan: &Plan<'_>) -> Loops {
    Loops { slice_len: 0, slices: 1, rounds: 2 * plan.ranks, round: signal }
}

/// The first rank on `rank`'s host, or for that one, rank 0.
fn parent(hosts: &Hosts, rank: usize) -> Option<usize> {
    let first = hosts.member(hosts.host_of(rank), 0);
    (rank != 0).then_some(if rank == first { 0 } else { first })
}

/// Openings go along the tree, so ranks whose calls differ always meet. Signals are openings too.
pub(super) fn is_partner(plan: &Plan<'_>, hosts: &Hosts, peer: usize) -> bool {
    plan.op != Op::Barrier
        && (parent(hosts, plan.rank) == Some(peer) || parent(hosts, peer) == Some(plan.rank))
}

/// Whether the data leaves a rank without word from some others.
pub(super) fn needs_barrier(plan: &Plan<'_>) -> bool {
    match plan.op {
        Op::AllReduce => plan.count == 0,
        Op::AllGather | Op::ReduceScatter => plan.count < plan.ranks,
        _ => true,
    }
}

fn signal(plan: &Plan<'_>, _: Slice, round: usize, steps: &mut Steps) {
    let Some(hosts) = plan.hosts else { return };
    if let Some(parent) = parent(hosts, plan.rank).filter(|_| round == plan.ranks) {
        steps.push(Step::Signal { to: parent });
        steps.push(Step::Await { from: parent });
    }
    // Downwards the highest ranks come first, so that other hosts need not wait for this one.
    let rank = if round < plan.ranks { round } else { 2 * plan.ranks - 1 - round };
    if parent(hosts, rank) == Some(plan.rank) {
        let is_up = round < plan.ranks;
        steps.push(if is_up { Step::Await { from: rank } } else { Step::Signal { to: rank } });
    }
}

/// The elements that `owner` owns. No rank has more than the root, which is 0 where there is none.
fn owned(plan: &Plan<'_>, hosts: &Hosts, owner: usize) -> Range<usize> {
    let is_short = plan.count <= (SHORT / hosts.count).max(plan.ranks);
    match plan.op.has_root() || plan.op == Op::AllReduce && is_short {
        true if owner == plan.root => 0..plan.count,
        true => 0..0,
        false => plan.parts.of(owner),
    }
}

fn round(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let Some(hosts) = plan.hosts else { return };
    let view = View::new(plan, hosts, slice);
    // Each gives `None` for a round in which this rank has nothing to do.
    match plan.op.reduces() && round < view.rounds() {
        true => view.inwards(round, steps),
        false => view.outwards(round % view.rounds(), steps),
    };
}

/// One slice, as one rank sees it.
struct View<'a> {
    plan: &'a Plan<'a>,
    hosts: &'a Hosts,
    slice: Slice,
    /// This rank's host, its place there, and how many ranks that has.
    host: usize,
    place: usize,
    size: usize,
    /// The batches that it takes to serve one host.
    batches: usize,
}

/// A round of a batch. Each has a half to send in and a half to receive in, with a turn for each
/// rank on this host.
struct Turn {
    /// How many hosts after this one the owners are, and the place of the first of them there.
    hops: usize,
    first: usize,
    is_sending: bool,
    /// How many places after this rank the other is.
    distance: usize,
}

impl<'a> View<'a> {
    fn new(plan: &'a Plan<'a>, hosts: &'a Hosts, slice: Slice) -> Self {
        let (host, place) = (hosts.host_of(plan.rank), hosts.place_of(plan.rank));
        let size = hosts.size(host);
        Self { plan, hosts, slice, host, place, size, batches: hosts.largest.div_ceil(size) }
    }

    fn batch_rounds(&self) -> usize {
        self.hosts.count * self.batches * 2 * self.size
    }

    /// The rounds of one direction: the batches, and the owner's round for each host.
    fn rounds(&self) -> usize {
        self.batch_rounds() + self.hosts.count
    }

    fn turn(&self, round: usize) -> Turn {
        let (batch, within) = (round / (2 * self.size), round % (2 * self.size));
        Turn {
            hops: batch / self.batches,
            first: batch % self.batches * self.size,
            is_sending: within < self.size,
            distance: within % self.size,
        }
    }

    fn host_after(&self, hops: usize) -> usize {
        (self.host + hops) % self.hosts.count
    }

    /// The rank on this host that is `distance` places after this one.
    fn neighbour(&self, distance: usize) -> usize {
        self.hosts.member(self.host, (self.place + distance) % self.size)
    }

    /// This rank's proxy on the host that is `hops` after its own.
    fn proxy(&self, hops: usize) -> usize {
        let host = self.host_after(hops);
        self.hosts.member(host, self.place % self.hosts.size(host))
    }

    /// The owner that `proxy` serves in a turn's batch, and its slice, unless that is empty.
    fn served_by(&self, proxy: usize, turn: &Turn) -> Option<(usize, Range<usize>)> {
        let (host, place) = (self.host_after(turn.hops), turn.first + self.hosts.place_of(proxy));
        let owner = (place < self.hosts.size(host)).then(|| self.hosts.member(host, place))?;
        Some((owner, self.slice_of(owner)?))
    }

    fn slice_of(&self, owner: usize) -> Option<Range<usize>> {
        Some(self.slice.of(owned(self.plan, self.hosts, owner))).filter(|range| !range.is_empty())
    }

    /// Where this rank's own `range` of the result goes.
    fn result(&self, range: &Range<usize>) -> Span {
        let is_part = self.plan.op == Op::ReduceScatter;
        let start = if is_part { self.plan.in_own_part(range.start) } else { range.start };
        Span::output(start..start + range.len())
    }

    /// Where the partial results of `owner`'s `range` gather on this rank.
    fn partial(&self, owner: usize, range: &Range<usize>) -> Span {
        match owner == self.plan.rank && !self.plan.wide {
            true => self.result(range),
            false => Span::scratch(0, range.len()),
        }
    }

    fn inwards(&self, round: usize, steps: &mut Steps) -> Option<()> {
        let rank = self.plan.rank;
        if let Some(hops) = round.checked_sub(self.batch_rounds()) {
            return self.finish(hops + 1, steps);
        }
        // This host comes last, since its partial results stay until the others' have come.
        let turn = self.turn(round);
        let turn = Turn { hops: turn.hops + 1, ..turn };
        let other = self.neighbour(turn.distance);
        if turn.is_sending {
            let (_, range) = self.served_by(other, &turn).filter(|_| other != rank)?;
            steps.push(Step::Send { to: other, data: Span::input(range) });
            return Some(());
        }
        let (owner, range) = self.served_by(rank, &turn)?;
        let into = self.partial(owner, &range);
        if other != rank {
            let own = (turn.distance == 1).then_some(range.start);
            steps.push(Step::Reduce { from: other, source: Buffer::Input, own, into });
        }
        if turn.distance == self.size - 1 && owner != rank {
            let data = if self.size == 1 { Span::input(range) } else { into };
            steps.push(Step::Send { to: owner, data });
        }
        Some(())
    }

    /// An owner folds in what its proxy `hops` hosts on has sent, and after the last has its result.
    fn finish(&self, hops: usize, steps: &mut Steps) -> Option<()> {
        let range = self.slice_of(self.plan.rank)?;
        let into = self.partial(self.plan.rank, &range);
        if hops == self.hosts.count {
            steps.push(Step::Finish { from: into, into: self.result(&range) });
            return Some(());
        }
        let is_alone = self.hosts.size(self.host_after(hops)) == 1;
        let source = if is_alone { Buffer::Input } else { Buffer::Scratch };
        let own = (self.size == 1 && hops == 1).then_some(range.start);
        steps.push(Step::Reduce { from: self.proxy(hops), source, own, into });
        Some(())
    }

    fn outwards(&self, round: usize, steps: &mut Steps) -> Option<()> {
        let (rank, source) = (self.plan.rank, Buffer::Output);
        let Some(round) = round.checked_sub(self.hosts.count) else {
            let data = Span::output(self.slice_of(rank)?);
            steps.push(match (round, self.plan.op) {
                (0, Op::AllReduce) => return None,
                (0, Op::Broadcast) => Step::Copy { own: data.start, into: data },
                (0, _) => Step::Copy { own: self.plan.in_own_part(data.start), into: data },
                (hops, _) => Step::Send { to: self.proxy(hops), data },
            });
            return Some(());
        };
        let turn = self.turn(round);
        let other = self.neighbour(turn.distance);
        let (owner, range) = self.served_by(if turn.is_sending { rank } else { other }, &turn)?;
        let span = Span::output(range);
        steps.push(match (turn.is_sending, other == rank) {
            (true, true) if owner != rank => Step::Recv { from: owner, source, into: span },
            (true, false) => Step::Send { to: other, data: span },
            (false, false) => Step::Recv { from: other, source, into: span },
            (_, true) => return None,
        });
        Some(())
    }
}
