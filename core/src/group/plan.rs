//! Checks a collective's arguments, and works out which bytes go to and come from each rank.

use super::collective::{Parts, Peers};
use super::run::Lane;
use super::{Algorithm, Argument, Call, Collective, Op, Reduction};
use core::ops::Range;

const SEND: &str = "the send buffer's length";
const RECV: &str = "the receive buffer's length";

/// A collective whose arguments suit the group, as one rank sees it. Ranges count bytes.
pub(super) struct Plan {
    pub call: Call,
    pub algorithm: Algorithm,
    pub root: usize,
    /// The elements of the whole.
    pub count: usize,
    /// The input that stays with this rank, and where in the output it belongs.
    pub own: Range<usize>,
    pub own_out: usize,
    /// The most that goes between this rank and any one.
    pub longest: usize,
}

impl Plan {
    /// Plans `collective` for `rank`, and notes in each lane what goes between the two directly.
    #[inline(always)]
    pub(super) fn new<W, P>(
        collective: &Collective<'_>,
        rank: usize,
        lanes: &mut [Lane<W, P>],
    ) -> Result<Self, Argument> {
        let Collective { op, element, peers, ref io, .. } = *collective;
        let (ranks, size) = (lanes.len() + 1, element.size());
        let (send, recv) = (0..io.input().len(), 0..io.recv.len());
        let (shift, in_place) = (size.trailing_zeros(), io.send.is_none());
        let root = if let Peers::Root(root) = peers { root } else { 0 };
        Argument::within("the root", root, 0, ranks - 1)?;
        let is_root = rank == root;

        let whole =
            if matches!(op, Op::AllGather | Op::Broadcast | Op::Gather) { &recv } else { &send };
        let count = whole.end >> shift;
        let parts = || Parts::new(count, ranks, size);
        let only = |wanted: bool, range: Range<usize>| if wanted { range } else { 0..0 };
        let needs = |name, buffer: &Range<usize>, len: usize| {
            Argument::equal(name, buffer.end >> shift, len >> shift)
        };
        // A rank's part lies within a buffer that is in place, and is all of any other.
        let own_part = |name, buffer: &Range<usize>, known: bool| match parts().of(rank) {
            part if in_place => Ok(part),
            part if known => needs(name, buffer, part.len()).map(|()| buffer.clone()),
            _ => Ok(buffer.clone()),
        };
        let (own, own_out, longest) = match (op, peers) {
            (Op::AllReduce, _) => {
                needs(RECV, &recv, send.end)?;
                route(rank, lanes, |_| (send.clone(), recv.clone()))
            }
            (Op::Broadcast, _) => {
                needs(SEND, if is_root { &send } else { &recv }, recv.end)?;
                route(rank, lanes, |peer| {
                    (only(is_root, send.clone()), only(peer == root, recv.clone()))
                })
            }
            (Op::Reduce, _) => {
                needs(RECV, if is_root { &recv } else { &send }, send.end)?;
                route(rank, lanes, |peer| {
                    (only(peer == root, send.clone()), only(is_root, recv.clone()))
                })
            }
            (Op::AllGather | Op::Gather, _) => {
                let gathers = |rank| op == Op::AllGather || rank == root;
                let (own, parts) = (own_part(SEND, &send, gathers(rank))?, parts());
                route(rank, lanes, |peer| {
                    (only(gathers(peer), own.clone()), only(gathers(rank), parts.of(peer)))
                })
            }
            (Op::ReduceScatter | Op::Scatter, _) => {
                let scatters = |rank| op == Op::ReduceScatter || rank == root;
                let (own, parts) = (own_part(RECV, &recv, scatters(rank))?, parts());
                route(rank, lanes, |peer| {
                    (only(scatters(rank), parts.of(peer)), only(scatters(peer), own.clone()))
                })
            }
            (Op::AllToAll, _) => {
                let (parts, each) = (parts(), parts().of(rank).len());
                needs(RECV, &recv, each.saturating_mul(ranks))?;
                route(rank, lanes, |peer| (parts.of(peer), peer * each..(peer + 1) * each))
            }
            (_, Peers::Pair { to, from }) => {
                check_pair(rank, ranks, to, from)?;
                needs(RECV, if to == Some(rank) { &recv } else { &send }, send.end)?;
                route(rank, lanes, |peer| {
                    (only(to == Some(peer), send.clone()), only(from == Some(peer), recv.clone()))
                })
            }
            (_, Peers::Each { sends, recvs }) => {
                check_ranges("the number of send ranges", sends, ranks, send.end >> shift)?;
                check_ranges("the number of receive ranges", recvs, ranks, recv.end >> shift)?;
                check_matching(rank, sends, recvs, in_place)?;
                let bytes = |range: &Range<usize>| range.start * size..range.end * size;
                route(rank, lanes, |peer| (bytes(&sends[peer]), bytes(&recvs[peer])))
            }
            _ => route(rank, lanes, |_| (0..0, 0..0)),
        };
        let algorithm = collective.algorithm.resolve(op, whole.end, ranks);
        let reduction = collective.reducer.map_or(Reduction::Sum, |reducer| reducer.reduction);
        let call = Call::new(op, element, if op.is_pairwise() { 0 } else { count as u64 });
        let call = call.with(reduction, algorithm, root as u8);
        Ok(Self { call, algorithm, root, count, own, own_out, longest })
    }
}

/// Notes the outgoing and incoming bytes that `between` gives for each peer. Returns this rank's
/// own input, where that goes, and the most bytes of all.
#[inline(always)]
fn route<W, P>(
    rank: usize,
    lanes: &mut [Lane<W, P>],
    between: impl Fn(usize) -> (Range<usize>, Range<usize>),
) -> (Range<usize>, usize, usize) {
    let (own, out) = between(rank);
    let mut longest = own.len();
    for lane in lanes {
        (lane.outgoing, lane.incoming) = between(lane.peer);
        longest = longest.max(lane.outgoing.len()).max(lane.incoming.len());
    }
    (own, out.start, longest)
}

fn check_pair(
    rank: usize,
    ranks: usize,
    to: Option<usize>,
    from: Option<usize>,
) -> Result<(), Argument> {
    Argument::within("the rank to send to", to.unwrap_or(0), 0, ranks - 1)?;
    Argument::within("the rank to receive from", from.unwrap_or(0), 0, ranks - 1)?;
    let (name, other) = match (to == Some(rank), from == Some(rank)) {
        (true, false) => ("the source of a rank that sends to itself", from),
        (false, true) => ("the destination of a rank that receives from itself", to),
        _ => return Ok(()),
    };
    let (value, rank) = (other.map_or(-1, |other| other as i64), rank as i64);
    Err(Argument { name, value, min: rank, max: rank })
}

fn check_ranges(
    name: &'static str,
    ranges: &[Range<usize>],
    ranks: usize,
    len: usize,
) -> Result<(), Argument> {
    Argument::equal(name, ranges.len(), ranks)?;
    ranges.iter().try_for_each(|range| {
        Argument::within("a range's start", range.start, 0, len)?;
        Argument::within("a range's end", range.end, range.start, len)
    })
}

fn check_matching(
    rank: usize,
    sends: &[Range<usize>],
    recvs: &[Range<usize>],
    in_place: bool,
) -> Result<(), Argument> {
    Argument::equal(
        "the length that a rank receives from itself",
        recvs[rank].len(),
        sends[rank].len(),
    )?;
    sends.iter().zip(recvs).filter(|_| in_place).try_for_each(|(send, recv)| {
        Argument::equal("in place, a receive range's start", recv.start, send.start)?;
        Argument::equal("in place, a receive range's end", recv.end, send.end)
    })
}
