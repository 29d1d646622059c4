//! Broadcast and reduce on a binomial tree, in ⌈log₂ n⌉ hops.
//!
//! Ranks count from the root here. A rank's parent is that number without its lowest set bit.

use super::{Buffer, Loops, Slice, Span, Step, Steps};
use crate::group::{Op, plan::Plan};

pub(super) fn loops(plan: &Plan<'_>) -> Loops {
    let slice_len = plan.slice_len(plan.op == Op::Reduce);
    let round = if plan.op == Op::Reduce { reduce } else { broadcast };
    Loops { slice_len, slices: plan.count.div_ceil(slice_len), rounds: levels(plan) + 1, round }
}

/// Whether `peer` is this rank's parent or child.
pub(super) fn is_neighbour(plan: &Plan<'_>, peer: usize) -> bool {
    parent(plan, plan.rank) == Some(peer) || parent(plan, peer) == Some(plan.rank)
}

fn levels(plan: &Plan<'_>) -> usize {
    plan.ranks.next_power_of_two().ilog2() as usize
}

fn from_root(plan: &Plan<'_>, rank: usize) -> usize {
    (rank + plan.ranks - plan.root) % plan.ranks
}

fn parent(plan: &Plan<'_>, rank: usize) -> Option<usize> {
    let place = from_root(plan, rank);
    (place != 0).then(|| ((place & (place - 1)) + plan.root) % plan.ranks)
}

/// The child of `rank` that is 2^`level` ahead of it, if it has one there.
fn child(plan: &Plan<'_>, rank: usize, level: usize) -> Option<usize> {
    let place = from_root(plan, rank);
    let exists = level < place.trailing_zeros() as usize && place + (1 << level) < plan.ranks;
    exists.then(|| (rank + (1 << level)) % plan.ranks)
}

fn broadcast(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let data = Span::output(slice.of(0..plan.count));
    if round == 0 {
        steps.push(match parent(plan, plan.rank) {
            Some(from) => Step::Recv { from, source: Buffer::Output, into: data },
            None => Step::Copy { own: data.start, into: data },
        });
    } else if let Some(to) = child(plan, plan.rank, levels(plan) - round) {
        // The child with the most ranks below it comes first.
        steps.push(Step::Send { to, data });
    }
}

fn reduce(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let range = slice.of(0..plan.count);
    let partial = Span::scratch(0, range.len());
    // A leaf has nothing to fold in, and sends its input as it is.
    let sent_by = |rank| match child(plan, rank, 0) {
        Some(_) => partial,
        None => Span::input(range.clone()),
    };
    if round == levels(plan) {
        steps.push(match parent(plan, plan.rank) {
            Some(to) => Step::Send { to, data: sent_by(plan.rank) },
            None => Step::Finish { from: partial, into: Span::output(range.clone()) },
        });
    } else if let Some(from) = child(plan, plan.rank, round) {
        let source = sent_by(from).buffer;
        let own = (round == 0).then_some(range.start);
        steps.push(Step::Reduce { from, source, own, into: partial });
    }
}
