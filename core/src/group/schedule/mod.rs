//! Algorithms as schedules: the steps that one rank takes, as plain data.
//!
//! A schedule touches no window and no buffer, so it can be checked at any size without either.
//! Data goes a *slice* at a time, which is as much as one message holds. Every slice takes the same
//! number of *rounds*, and each algorithm's file says which steps a round has.

mod chain;
#[cfg(test)]
mod check;
mod direct;
mod doubling;
mod hierarchy;
mod ring;
mod tree;
mod two_shot;

use super::plan::Plan;
use super::{Algorithm, Op};
use core::ops::Range;

/// Memory that a step reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Buffer {
    Input,
    Output,
    /// The group's own room for partial results, whose type may be wider than the elements'.
    Scratch,
}

/// Some elements of a buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub buffer: Buffer,
    pub start: usize,
    pub len: usize,
}

impl Span {
    fn input(range: Range<usize>) -> Self {
        Self { buffer: Buffer::Input, start: range.start, len: range.len() }
    }

    fn output(range: Range<usize>) -> Self {
        Self { buffer: Buffer::Output, start: range.start, len: range.len() }
    }

    fn scratch(start: usize, len: usize) -> Self {
        Self { buffer: Buffer::Scratch, start, len }
    }
}

/// One step of a rank. Each ends before the next begins, and a span is one message at most.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Sends `data`. If that is empty, only the opening goes, unless it has gone.
    Send { to: usize, data: Span },
    /// Receives what the peer sent from its `source`.
    Recv { from: usize, source: Buffer, into: Span },
    /// Receives what the peer sent from its `source`, and reduces it into `into`: with the input
    /// that starts at `own`, or else with what `into` holds.
    Reduce { from: usize, source: Buffer, own: Option<usize>, into: Span },
    /// Reduces the input that starts at `own` into the scratch buffer.
    ReduceOwn { own: usize, into: Span },
    /// Copies the input that starts at `own`.
    Copy { own: usize, into: Span },
    /// Turns a reduction of all ranks into the result: from the scratch buffer, or in place.
    Finish { from: Span, into: Span },
    /// Sends every partner the opening, unless it has gone.
    Open,
    /// Like [`Step::Open`], and then waits for every partner's opening.
    Agree,
    /// Sends the call alone, to show that this rank has come this far.
    Signal { to: usize },
    /// Waits for a [`Step::Signal`].
    Await { from: usize },
}

/// The steps of one round.
#[derive(Default)]
struct Steps(heapless::Deque<Step, 8>);

impl Steps {
    #[inline]
    fn push(&mut self, step: Step) {
        let pushed = self.0.push_back(step);
        debug_assert!(pushed.is_ok(), "no round has more steps than fit");
    }
}

/// Slice number `index` of anything that goes `len` elements at a time.
#[derive(Clone, Copy)]
struct Slice {
    index: usize,
    len: usize,
}

impl Slice {
    /// This slice of `range`, which is empty past the end of that.
    #[inline]
    fn of(self, range: Range<usize>) -> Range<usize> {
        let start = range.end.min(range.start + self.index * self.len);
        start..range.end.min(start + self.len)
    }
}

/// An algorithm's two loops, and their body.
#[derive(Clone, Copy)]
struct Loops {
    slice_len: usize,
    slices: usize,
    rounds: usize,
    round: fn(&Plan<'_>, Slice, usize, &mut Steps),
}

/// The steps of one rank in one collective: those that move its data, then those of the
/// [agreement](super::agree).
pub(super) struct Schedule<'a> {
    plan: &'a Plan<'a>,
    loops: Loops,
    slice: usize,
    round: usize,
    steps: Steps,
    /// Whether the data's steps are done.
    agreeing: bool,
}

impl<'a> Schedule<'a> {
    #[inline]
    pub(super) fn new(plan: &'a Plan<'a>) -> Self {
        let loops = match (plan.algorithm, plan.op) {
            (Algorithm::Ring | Algorithm::Biring, op) if op.has_root() => chain::loops(plan),
            (Algorithm::Ring | Algorithm::Biring, _) => ring::loops(plan),
            (Algorithm::TwoShot, _) => two_shot::loops(plan),
            (Algorithm::Tree, Op::Broadcast | Op::Reduce) => tree::loops(plan),
            (Algorithm::Tree, op) if !op.is_pairwise() => doubling::loops(plan),
            _ => plan.hosts.map_or_else(|| direct::loops(plan), |it| hierarchy::loops(plan, it)),
        };
        Self { plan, loops, slice: 0, round: 0, steps: Steps::default(), agreeing: false }
    }
}

impl Iterator for Schedule<'_> {
    type Item = Step;

    #[inline]
    fn next(&mut self) -> Option<Step> {
        loop {
            if let Some(step) = self.steps.0.pop_front() {
                return Some(step);
            }
            if self.slice < self.loops.slices {
                let slice = Slice { index: self.slice, len: self.loops.slice_len };
                (self.loops.round)(self.plan, slice, self.round, &mut self.steps);
                self.round += 1;
                if self.round == self.loops.rounds {
                    self.round = 0;
                    self.slice += 1;
                }
            } else if self.agreeing {
                return None;
            } else {
                self.agreeing = true;
                if let Some(barrier) = final_barrier(self.plan) {
                    self.loops = barrier;
                    self.slice = 0;
                }
                return Some(Step::Agree);
            }
        }
    }
}

/// Whether `peer` is a *partner*: a rank with which this one exchanges openings in any case.
#[inline]
pub(super) fn is_partner(plan: &Plan<'_>, peer: usize) -> bool {
    match (plan.algorithm, plan.op) {
        (Algorithm::Tree, Op::Broadcast | Op::Reduce) => tree::is_neighbour(plan, peer),
        (Algorithm::Tree, op) => {
            op.is_pairwise() && !(plan.outgoing(peer).is_empty() && plan.incoming(peer).is_empty())
        }
        _ => plan.hosts.is_none_or(|hosts| hierarchy::is_partner(plan, hosts, peer)),
    }
}

/// The barrier that follows data which leaves a rank without word from some others.
#[inline]
fn final_barrier(plan: &Plan<'_>) -> Option<Loops> {
    match plan.algorithm {
        Algorithm::Tree if plan.op.has_root() || plan.op.is_pairwise() => {
            Some(doubling::barrier(plan))
        }
        Algorithm::Hierarchical if hierarchy::needs_barrier(plan) => Some(hierarchy::barrier(plan)),
        _ => None,
    }
}
