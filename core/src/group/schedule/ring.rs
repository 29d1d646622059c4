//! The ring algorithms: data goes only between neighbours, one way round or half each way.
//!
//! A slice goes all the way round before the next starts, so a rank never holds more than one slice
//! of partial results for each way.

use super::{Buffer, Loops, Slice, Span, Step, Steps};
use crate::group::{Algorithm, Op, collective::Parts, plan::Plan};
use core::ops::Range;

/// One way round the ring, as one rank sees it.
#[derive(Clone, Copy)]
pub(super) struct Way<'a> {
    plan: &'a Plan<'a>,
    /// 0 towards higher ranks, and 1 towards lower.
    index: usize,
}

impl<'a> Way<'a> {
    fn count(plan: &Plan<'_>) -> usize {
        if plan.algorithm == Algorithm::Biring { 2 } else { 1 }
    }

    pub(super) fn all(plan: &'a Plan<'a>) -> impl Iterator<Item = Self> {
        (0..Self::count(plan)).map(move |index| Self { plan, index })
    }

    /// The slice's length, and how many slices the larger share of `len` elements has.
    pub(super) fn slicing(plan: &Plan<'_>, len: usize) -> (usize, usize) {
        let ways = Self::count(plan);
        let slice_len = match plan.op {
            // Only all_reduce has room in its output for the partial results that pass through.
            Op::ReduceScatter | Op::Reduce => plan.message_len.min(plan.scratch_len / ways),
            _ => plan.message_len,
        };
        (slice_len, len.div_ceil(ways).div_ceil(slice_len))
    }

    /// The rank that is `hops` before this one, at most once round.
    pub(super) fn behind(self, hops: usize) -> usize {
        self.plan.ahead(if self.index == 0 { self.plan.ranks - hops } else { hops })
    }

    pub(super) fn next(self) -> usize {
        self.behind(self.plan.ranks - 1)
    }

    /// The hops from `rank` to this one.
    pub(super) fn hops_from(self, rank: usize) -> usize {
        let Plan { rank: own, ranks, .. } = *self.plan;
        (if self.index == 0 { own + ranks - rank } else { rank + ranks - own }) % ranks
    }

    /// The `slice` of the share of `range` that goes this way.
    pub(super) fn share(self, slice: Slice, range: Range<usize>) -> Range<usize> {
        let share = Parts::new(range.len(), Self::count(self.plan)).of(self.index);
        slice.of(range.start + share.start..range.start + share.end)
    }

    /// The share of the part that belongs to the rank `hops` before this one.
    fn part(self, slice: Slice, hops: usize) -> Range<usize> {
        self.share(slice, self.plan.parts.of(self.behind(hops)))
    }

    /// This way's room for `len` partial results.
    pub(super) fn scratch(self, slice: Slice, len: usize) -> Span {
        Span::scratch(self.index * slice.len, len)
    }

    /// Where the partial result for `range` of the whole waits to be passed on.
    fn partial(self, slice: Slice, range: Range<usize>) -> Span {
        match self.plan.op {
            Op::AllReduce => Span::output(range),
            _ => self.scratch(slice, range.len()),
        }
    }
}

pub(super) fn loops(plan: &Plan<'_>) -> Loops {
    let (slice_len, slices) = Way::slicing(plan, plan.parts.of(0).len());
    let laps = if plan.op == Op::AllReduce { 2 } else { 1 };
    Loops { slice_len, slices, rounds: laps * (plan.ranks - 1), round }
}

fn round(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    if slice.index == 0 && round == 0 {
        steps.push(Step::Open);
    }
    match round.checked_sub(plan.ranks - 1) {
        Some(hop) => all_gather(plan, slice, hop, steps),
        None if plan.op == Op::AllGather => all_gather(plan, slice, round, steps),
        None => reduce_scatter(plan, slice, round + 1, steps),
    }
}

/// Hop 1 to n − 1 of a slice of every part, which is reduced on its way to the part's owner.
fn reduce_scatter(plan: &Plan<'_>, slice: Slice, hop: usize, steps: &mut Steps) {
    for way in Way::all(plan) {
        let range = way.part(slice, hop);
        let data = if hop == 1 { Span::input(range) } else { way.partial(slice, range) };
        steps.push(Step::Send { to: way.next(), data });
    }
    for way in Way::all(plan) {
        let range = way.part(slice, hop + 1);
        let own = Some(range.start);
        let source = if hop == 1 { Buffer::Input } else { way.partial(slice, 0..0).buffer };
        let last = hop + 1 == plan.ranks;
        let into = match last && plan.op == Op::ReduceScatter {
            true => Span::output(way.share(slice, plan.own_part.clone())),
            false => way.partial(slice, range),
        };
        steps.push(Step::Reduce { from: way.behind(1), source, own, into });
        if last {
            steps.push(Step::Finish { from: into, into });
        }
    }
}

/// Hop 0 to n − 2 of a slice of every part, on its way from the part's owner to all the others.
fn all_gather(plan: &Plan<'_>, slice: Slice, hop: usize, steps: &mut Steps) {
    for way in Way::all(plan) {
        let data = Span::output(way.part(slice, hop));
        if hop == 0 && plan.op == Op::AllGather {
            let own = way.share(slice, plan.own_part.clone()).start;
            steps.push(Step::Copy { own, into: data });
        }
        steps.push(Step::Send { to: way.next(), data });
    }
    for way in Way::all(plan) {
        let into = Span::output(way.part(slice, hop + 1));
        steps.push(Step::Recv { from: way.behind(1), source: Buffer::Output, into });
    }
}
