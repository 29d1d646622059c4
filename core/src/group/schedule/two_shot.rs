//! Two-shot all-reduce: a direct reduce-scatter, then a direct all-gather.
//!
//! It sends as little as a ring does, in two hops whatever the number of ranks.

use super::{Buffer, Loops, Slice, Span, Step, Steps, direct};
use crate::group::plan::Plan;

pub(super) fn loops(plan: &Plan<'_>) -> Loops {
    let slice_len = plan.slice_len(plan.wide);
    let slices = plan.parts.of(0).len().div_ceil(slice_len);
    Loops { slice_len, slices, rounds: 4 * (plan.ranks - 1), round }
}

fn round(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let peers = plan.ranks - 1;
    let turn = round % peers + 1;
    let peer = plan.ahead(turn);
    let own = slice.of(plan.parts.of(plan.rank));
    let theirs = slice.of(plan.parts.of(peer));
    match round / peers {
        0 => steps.push(Step::Send { to: peer, data: Span::input(theirs) }),
        1 => direct::fold_from_own(plan, turn, own.start, Span::output(own), steps),
        2 => steps.push(Step::Send { to: peer, data: Span::output(own) }),
        _ => steps.push(Step::Recv {
            from: peer,
            source: Buffer::Output,
            into: Span::output(theirs),
        }),
    }
}
