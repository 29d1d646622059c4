//! The direct algorithm: one hop to every peer.
//!
//! A rank sends a slice to all and then receives it from all. So no two ranks wait for each other,
//! and in place, each slice has left before another takes its place.

use super::{Buffer, Loops, Slice, Span, Step, Steps, is_partner};
use crate::group::{Op, plan::Plan};

#[inline]
pub(super) fn loops(plan: &Plan<'_>) -> Loops {
    let slice_len = plan.slice_len(plan.wide || folds_in_rank_order(plan));
    let longest = |peer| plan.outgoing(peer).len().max(plan.incoming(peer).len());
    let longest = (0..plan.ranks).map(longest).max().unwrap_or(0);
    Loops { slice_len, slices: longest.div_ceil(slice_len), rounds: 2 * plan.ranks - 1, round }
}

/// Where several ranks work out one result, they must fold in one order, so none can start with its
/// own input. Between two ranks there is only one order.
fn folds_in_rank_order(plan: &Plan<'_>) -> bool {
    plan.op == Op::AllReduce && plan.ranks > 2
}

fn round(plan: &Plan<'_>, slice: Slice, round: usize, steps: &mut Steps) {
    let Some(turn) = round.checked_sub(plan.ranks - 1) else {
        // Starting with the next rank keeps all from writing to the same one at once.
        let to = plan.ahead(round + 1);
        if is_partner(plan, to) {
            steps.push(Step::Send { to, data: Span::input(slice.of(plan.outgoing(to))) });
        }
        return;
    };
    let own = slice.of(plan.outgoing(plan.rank)).start;
    let result = Span::output(slice.of(plan.incoming(plan.rank)));
    if folds_in_rank_order(plan) {
        fold_in_rank_order(plan, turn, own, result, steps);
    } else if plan.op.reduces() && plan.ranks > 1 {
        fold_from_own(plan, turn, own, result, steps);
    } else if turn == 0 {
        steps.push(Step::Copy { own, into: result });
    } else {
        let from = plan.ahead(turn);
        steps.push(Step::Recv {
            from,
            source: Buffer::Input,
            into: Span::output(slice.of(plan.incoming(from))),
        });
    }
}

/// Folds in the input of rank `from`, as one of ranks 0 to n − 1.
fn fold_in_rank_order(plan: &Plan<'_>, from: usize, own: usize, result: Span, steps: &mut Steps) {
    let into = Span::scratch(0, result.len);
    steps.push(match from {
        0 if plan.rank == 0 => Step::Copy { own, into },
        0 => Step::Recv { from, source: Buffer::Input, into },
        _ if from == plan.rank => Step::ReduceOwn { own, into },
        _ => Step::Reduce { from, source: Buffer::Input, own: None, into },
    });
    if from == plan.ranks - 1 {
        steps.push(Step::Finish { from: into, into: result });
    }
}

/// Folds in the input of the rank that is `turn` ahead, starting from this rank's own.
pub(super) fn fold_from_own(
    plan: &Plan<'_>,
    turn: usize,
    own: usize,
    result: Span,
    steps: &mut Steps,
) {
    let into = if plan.wide { Span::scratch(0, result.len) } else { result };
    if turn > 0 {
        let own = (turn == 1).then_some(own);
        steps.push(Step::Reduce { from: plan.ahead(turn), source: Buffer::Input, own, into });
    }
    if turn == plan.ranks - 1 {
        steps.push(Step::Finish { from: into, into: result });
    }
}
