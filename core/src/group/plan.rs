//! Checks a collective's arguments, and works out which elements go to and come from each rank.

use super::collective::{Parts, Peers};
use super::{Algorithm, Argument, Op, hosts::Hosts, part};
use core::ops::Range;

const SEND: &str = "the send buffer's length";
const RECV: &str = "the receive buffer's length";

/// What a collective's schedule depends on: its arguments, with lengths in place of buffers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape<'a> {
    pub op: Op,
    pub peers: Peers<'a>,
    pub send_len: usize,
    pub recv_len: usize,
    pub in_place: bool,
}

impl Shape<'_> {
    /// The elements of the whole.
    #[inline]
    pub(super) fn count(&self) -> usize {
        match self.op {
            Op::AllGather | Op::Broadcast | Op::Gather => self.recv_len,
            _ => self.send_len,
        }
    }
}

/// How a collective is to run, which all ranks must choose alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Method {
    pub algorithm: Algorithm,
    /// Whether partial results have a wider type than the elements.
    pub wide: bool,
    /// How many partial results, or elements where there are none, fit one message.
    pub message_len: usize,
    /// How many fit the scratch buffer.
    pub scratch_len: usize,
}

/// A collective whose arguments suit the group, as one rank sees it. Ranges count elements.
pub(super) struct Plan<'a> {
    pub op: Op,
    pub rank: usize,
    pub ranks: usize,
    pub root: usize,
    peers: Peers<'a>,
    /// The elements of the whole, and each rank's part of them.
    pub count: usize,
    pub parts: Parts,
    /// Where this rank's part lies in the buffer that holds, or may hold, nothing else.
    pub own_part: Range<usize>,
    recv_len: usize,
    pub algorithm: Algorithm,
    /// Where the ranks are, if the algorithm is hierarchical.
    pub hosts: Option<&'a Hosts>,
    pub wide: bool,
    pub message_len: usize,
    pub scratch_len: usize,
}

impl<'a> Plan<'a> {
    /// Plans a collective for `rank` of `ranks`, unless its arguments are wrong.
    #[inline]
    pub(super) fn new(
        shape: Shape<'a>,
        method: Method,
        rank: usize,
        ranks: usize,
    ) -> Result<Self, Argument> {
        let Shape { op, peers, send_len, recv_len, in_place } = shape;
        let Method { algorithm, wide, message_len, scratch_len } = method;
        let root = if let Peers::Root(root) = peers { root } else { 0 };
        Argument::within("the root", root, 0, ranks - 1)?;
        check_buffers(shape, rank, ranks, rank == root)?;
        let count = shape.count();
        let parts = Parts::new(count, ranks);
        let own_part = match op {
            _ if in_place => parts.of(rank),
            Op::AllGather | Op::Gather => 0..send_len,
            _ => 0..recv_len,
        };
        Ok(Self {
            op,
            rank,
            ranks,
            root,
            peers,
            count,
            parts,
            own_part,
            recv_len,
            algorithm,
            hosts: None,
            wide,
            message_len,
            scratch_len,
        })
    }

    /// The input that is for `peer`, which may be this rank.
    #[inline]
    pub(super) fn outgoing(&self, peer: usize) -> Range<usize> {
        match (self.op, self.peers) {
            (Op::AllReduce, _) => 0..self.count,
            (Op::AllToAll | Op::ReduceScatter, _) => self.parts.of(peer),
            (Op::AllGather, _) => self.own_part.clone(),
            (Op::Broadcast, _) if self.rank == self.root => 0..self.count,
            (Op::Reduce, _) if peer == self.root => 0..self.count,
            (Op::Gather, _) if peer == self.root => self.own_part.clone(),
            (Op::Scatter, _) if self.rank == self.root => self.parts.of(peer),
            (_, Peers::Pair { to, .. }) if to == Some(peer) => 0..self.count,
            (_, Peers::Each { sends, .. }) => sends[peer].clone(),
            _ => 0..0,
        }
    }

    /// The output that comes from `peer`, which may be this rank.
    #[inline]
    pub(super) fn incoming(&self, peer: usize) -> Range<usize> {
        match (self.op, self.peers) {
            (Op::AllReduce, _) => 0..self.count,
            (Op::AllToAll, _) => {
                let each = self.parts.of(self.rank).len();
                peer * each..(peer + 1) * each
            }
            (Op::ReduceScatter, _) => self.own_part.clone(),
            (Op::AllGather, _) => self.parts.of(peer),
            (Op::Broadcast, _) if peer == self.root => 0..self.count,
            (Op::Reduce, _) if self.rank == self.root => 0..self.count,
            (Op::Gather, _) if self.rank == self.root => self.parts.of(peer),
            (Op::Scatter, _) if peer == self.root => self.own_part.clone(),
            (_, Peers::Pair { from, .. }) if from == Some(peer) => 0..self.recv_len,
            (_, Peers::Each { recvs, .. }) => recvs[peer].clone(),
            _ => 0..0,
        }
    }

    /// Where element `index` of the whole, which is in this rank's part, lies in [`Plan::own_part`].
    pub(super) fn in_own_part(&self, index: usize) -> usize {
        self.own_part.start + (index - self.parts.of(self.rank).start)
    }

    /// The rank that is `hops` after this one, at most once round.
    #[inline]
    pub(super) fn ahead(&self, hops: usize) -> usize {
        let rank = self.rank + hops;
        if rank < self.ranks { rank } else { rank - self.ranks }
    }

    /// The longest slice, for one that is worked on `in_scratch` or not.
    #[inline]
    pub(super) fn slice_len(&self, in_scratch: bool) -> usize {
        if in_scratch { self.message_len.min(self.scratch_len) } else { self.message_len }
    }
}

/// Checks the buffers' lengths against each other, as far as this rank can.
#[inline]
fn check_buffers(
    shape: Shape<'_>,
    rank: usize,
    ranks: usize,
    is_root: bool,
) -> Result<(), Argument> {
    let Shape { op, peers, send_len, recv_len, in_place } = shape;
    let own_part = || part(shape.count(), ranks, rank).len();
    match (op, peers) {
        (Op::AllReduce, _) => Argument::equal(RECV, recv_len, send_len),
        (Op::AllToAll, _) => Argument::equal(RECV, recv_len, own_part().saturating_mul(ranks)),
        (Op::Broadcast, _) if is_root => Argument::equal(SEND, send_len, recv_len),
        (Op::Reduce, _) if is_root => Argument::equal(RECV, recv_len, send_len),
        (Op::AllGather, _) if !in_place => Argument::equal(SEND, send_len, own_part()),
        (Op::Gather, _) if !in_place && is_root => Argument::equal(SEND, send_len, own_part()),
        (Op::ReduceScatter, _) if !in_place => Argument::equal(RECV, recv_len, own_part()),
        (Op::Scatter, _) if !in_place && is_root => Argument::equal(RECV, recv_len, own_part()),
        (_, Peers::Pair { to, from }) => {
            check_pair(rank, ranks, to, from)?;
            if to == Some(rank) { Argument::equal(RECV, recv_len, send_len) } else { Ok(()) }
        }
        (_, Peers::Each { sends, recvs }) => {
            check_ranges("the number of send ranges", sends, ranks, send_len)?;
            check_ranges("the number of receive ranges", recvs, ranks, recv_len)?;
            check_matching(rank, sends, recvs, in_place)?;
            check_disjoint(recvs)
        }
        _ => Ok(()),
    }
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

fn check_disjoint(recvs: &[Range<usize>]) -> Result<(), Argument> {
    let overlap = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
    // Ranges mostly come in order, which spares comparing every pair.
    let disjoint = recvs.is_sorted_by(|a, b| a.end <= b.start)
        || (1..recvs.len()).all(|at| !recvs[..at].iter().any(|other| overlap(other, &recvs[at])));
    if disjoint { Ok(()) } else { Err(Argument::rule("the receive ranges must not overlap")) }
}
