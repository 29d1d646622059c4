//! Recursive doubling: barrier, all-reduce, reduce-scatter and all-gather in ⌈log₂ n⌉ hops.
//!
//! The ranks sit in 2^k *seats*. At each level, two seats whose numbers differ in that bit exchange
//! all that they have. Where there are more ranks than seats, the first seats have two: the second
//! is a *guest*, which hands its data to the first, its *host*, and gets the result back.
//!
//! Who exchanges with whom depends on the number of ranks alone, and a message goes even where there
//! is no data. So ranks whose calls differ always meet, and none finishes before all have begun.

use super::{Buffer, Loops, Slice, Span, Step, Steps};
use crate::group::{Op, plan::Plan};
use core::ops::Range;

pub(super) fn loops(plan: &Plan<'_>) -> Loops {
    if plan.count == 0 {
        return barrier(plan);
    }
    let slice_len = plan.slice_len(plan.op.reduces());
    let round = if plan.op == Op::AllGather { all_gather } else { reduce };
    Loops { slice_len, slices: plan.count.div_ceil(slice_len), round, ..barrier(plan) }
}

pub(super) fn barrier(plan: &Plan<'_>) -> Loops {
    let rounds = plan.ranks.ilog2() as usize + 2;
    Loops { slice_len: 0, slices: 1, rounds, round: signal }
}

/// What a rank does in one round.
enum Role {
    Idle,
    /// A guest sends to its host, in the first round.
    HandOver(usize),
    /// A host receives from its guest, in the first round.
    TakeOver(usize),
    /// Two seats exchange what they have, which comes from the ranks `ours` and `theirs`.
    Exchange {
        peer: usize,
        ours: Range<usize>,
        theirs: Range<usize>,
    },
    /// A host sends its guest the result, in the last round.
    HandBack(usize),
    /// A guest receives the result, in the last round.
    TakeBack(usize),
}

fn role(plan: &Plan<'_>, round: usize) -> Role {
    let Plan { rank, ranks, .. } = *plan;
    let levels = ranks.ilog2() as usize;
    let guests = ranks - (1 << levels);
    let shares_seat = rank < 2 * guests;
    let is_guest = shares_seat && rank % 2 == 1;
    match round {
        0 if is_guest => Role::HandOver(rank - 1),
        0 if shares_seat => Role::TakeOver(rank + 1),
        _ if round > levels && is_guest => Role::TakeBack(rank - 1),
        _ if round > levels && shares_seat => Role::HandBack(rank + 1),
        _ if round == 0 || round > levels || is_guest => Role::Idle,
        _ => {
            let seat = if shares_seat { rank / 2 } else { rank - guests };
            let bit = 1 << (round - 1);
            let first_rank = |seat: usize| seat + seat.min(guests);
            let ranks_behind = |seat: usize| {
                let first_seat = seat & !(bit - 1);
                first_rank(first_seat)..first_rank(first_seat + bit)
            };
            Role::Exchange {
                peer: first_rank(seat ^ bit),
                ours: ranks_behind(seat),
                theirs: ranks_behind(seat ^ bit),
            }
        }
    }
}

/// The messages of one round. In the first slice, a signal stands in for data that is empty.
struct Round<'a> {
    first_slice: bool,
    steps: &'a mut Steps,
}

impl Round<'_> {
    fn send(&mut self, to: usize, data: Span) {
        if data.len != 0 {
            self.steps.push(Step::Send { to, data });
        } else if self.first_slice {
            self.steps.push(Step::Signal { to });
        }
    }

    fn recv(&mut self, from: usize, into: Span) {
        if into.len != 0 {
            self.steps.push(Step::Recv { from, source: Buffer::Output, into });
        } else if self.first_slice {
            self.steps.push(Step::Await { from });
        }
    }
}

/// No data. A host sends it to its guest first, so that a rank waits only for one that has its call.
const NOTHING: Span = Span { buffer: Buffer::Input, start: 0, len: 0 };

fn signal(plan: &Plan<'_>, _: Slice, round: usize, steps: &mut Steps) {
    let mut messages = Round { first_slice: true, steps };
    match role(plan, round) {
        Role::Idle => {}
        Role::HandOver(peer) | Role::TakeOver(peer) | Role::Exchange { peer, .. } => {
            messages.send(peer, NOTHING);
            messages.recv(peer, NOTHING);
        }
        Role::HandBack(guest) => messages.send(guest, NOTHING),
        Role::TakeBack(host) => messages.recv(host, NOTHING),
    }
}

/// Each slice is of the whole, and holds what it overlaps of each rank's part.
fn all_gather(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let range = slice.of(0..plan.count);
    let parts_of = |ranks: Range<usize>| {
        let parts = plan.parts.of(ranks.start).start..plan.parts.of(ranks.end - 1).end;
        Span::output(overlap(&range, parts))
    };
    let own = parts_of(plan.rank..plan.rank + 1);
    if round == 0 && own.len != 0 {
        steps.push(Step::Copy { own: plan.in_own_part(own.start), into: own });
    }
    let mut messages = Round { first_slice: slice.index == 0, steps };
    match role(plan, round) {
        Role::Idle => {}
        Role::HandOver(host) => {
            messages.send(host, own);
            messages.recv(host, NOTHING);
        }
        Role::TakeOver(guest) => {
            messages.send(guest, NOTHING);
            messages.recv(guest, parts_of(guest..guest + 1));
        }
        Role::Exchange { peer, ours, theirs } => {
            messages.send(peer, parts_of(ours));
            messages.recv(peer, parts_of(theirs));
        }
        Role::HandBack(guest) => messages.send(guest, parts_of(0..plan.ranks)),
        Role::TakeBack(host) => messages.recv(host, parts_of(0..plan.ranks)),
    }
}

/// Every seat reduces the whole. In a reduce-scatter a rank then keeps only its part.
fn reduce(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let range = slice.of(0..plan.count);
    let partial = Span::scratch(0, range.len());
    let mut messages = Round { first_slice: slice.index == 0, steps };
    match role(plan, round) {
        Role::Idle if round == 0 => {
            messages.steps.push(Step::Copy { own: range.start, into: partial });
        }
        Role::Idle => {}
        Role::HandOver(host) => {
            messages.send(host, Span::input(range.clone()));
            messages.recv(host, NOTHING);
        }
        Role::TakeOver(from) => {
            messages.send(from, NOTHING);
            let own = Some(range.start);
            messages.steps.push(Step::Reduce { from, source: Buffer::Input, own, into: partial });
        }
        Role::Exchange { peer: from, .. } => {
            messages.send(from, partial);
            let source = Buffer::Scratch;
            messages.steps.push(Step::Reduce { from, source, own: None, into: partial });
        }
        Role::HandBack(guest) => messages.send(guest, partial),
        Role::TakeBack(from) => {
            messages.steps.push(Step::Recv { from, source: Buffer::Scratch, into: partial });
        }
    }
    if round <= plan.ranks.ilog2() as usize {
        return;
    }
    if plan.op == Op::AllReduce {
        steps.push(Step::Finish { from: partial, into: Span::output(range) });
        return;
    }
    let kept = overlap(&range, plan.parts.of(plan.rank));
    if !kept.is_empty() {
        let from = Span::scratch(kept.start - range.start, kept.len());
        let start = plan.in_own_part(kept.start);
        steps.push(Step::Finish { from, into: Span::output(start..start + kept.len()) });
    }
}

fn overlap(a: &Range<usize>, b: Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start).min(a.end);
    start..b.end.clamp(start, a.end)
}
