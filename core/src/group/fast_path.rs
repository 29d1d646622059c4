//! A fast path for two ranks and data that fits one message.
//!
//! Such an operation is over in little more than one crossing between the ranks, and planning it
//! would take a good part of that. This sends the very messages that the direct schedule would, and
//! does its bookkeeping while the first travels.

use super::mesh::{OPENING, Operation, Outcome, Phase};
use super::{Algorithm, Call, Collective, Error, Group, Op, Reduction, Watch};
use crate::window::{Window, tuned::copy_private};
use crate::{protocol::Choice, word};
use core::ops::Range;

/// Where the bytes of an operation between two ranks start. Each range has `len` of them.
#[derive(Clone, Copy)]
struct Exchange {
    len: usize,
    /// In the input: what goes to the peer, and what stays here.
    sent: usize,
    own: usize,
    /// In the output: where the peer's bytes go, and where those that stay. A reduction has one place.
    received: usize,
    kept: usize,
}

impl Exchange {
    /// That of `rank` in a collective on `size` bytes, if its buffers are right and its parts equal.
    #[inline(always)]
    fn of(collective: &Collective<'_>, size: usize, rank: usize) -> Option<Self> {
        let Collective { op, element, io, .. } = collective;
        let lens = [io.input().len(), io.recv.len()];
        if matches!(op, Op::AllReduce | Op::Barrier) {
            return (lens == [size; 2]).then_some(Self {
                len: size,
                sent: 0,
                own: 0,
                received: 0,
                kept: 0,
            });
        }
        if size & (2 * element.size() - 1) != 0 {
            return None;
        }
        let len = size / 2;
        let ours = rank * len;
        let theirs = len - ours;
        // A buffer for one part is that part of the whole in place, and otherwise stands alone.
        let (part, part_len) = if io.send.is_none() { (ours, size) } else { (0, len) };
        match op {
            Op::AllToAll if lens == [size; 2] => {
                Some(Self { len, sent: theirs, own: ours, received: theirs, kept: ours })
            }
            Op::AllGather if lens == [part_len, size] => {
                Some(Self { len, sent: part, own: part, received: theirs, kept: ours })
            }
            Op::ReduceScatter if lens == [size, part_len] => {
                Some(Self { len, sent: theirs, own: ours, received: part, kept: part })
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn at(self, start: usize) -> Range<usize> {
        start..start + self.len
    }
}

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// Runs `collective` if it is such an operation and a slot is free. Otherwise nothing happens.
    #[inline(always)]
    pub(super) fn run_fast(
        &mut self,
        collective: &mut Collective<'_>,
        watch: &mut impl Watch,
    ) -> Option<Result<(), Error<W::Error>>> {
        let Collective { op, element, algorithm, reducer, .. } = *collective;
        let reduction = reducer.map_or(Reduction::Sum, |reducer| reducer.reduction);
        // Between two ranks only an average is ever widened.
        if reduction == Reduction::Avg && self.widen(reducer?, algorithm).is_wide() {
            return None;
        }
        let [peer] = &mut self.peers[..] else { return None };
        let member = &mut self.member;
        let input = collective.io.input();
        let count = collective.shape().count();
        let size = count * element.size();
        let exchange = Exchange::of(collective, size, member.rank)?;
        let runs = match self.spread.scratch_size() {
            None => algorithm.resolve(op, size, 2),
            Some(_) => algorithm.resolve_across_hosts(op, size, 2, member.message_size),
        };
        if exchange.len > member.message_size
            || !matches!(member.phase, Phase::Idle)
            || member.refused.count != 0
            || runs != Algorithm::Direct
        {
            return None;
        }

        let call = Call::new(op, element, count as u64)
            .with(reduction, Algorithm::Direct, 0)
            .numbered(member.call.number() + 1);
        let fits = Call::SIZE + exchange.len <= OPENING.min(member.message_size);
        let inline_len = if fits { exchange.len } else { 0 };
        let opening = &mut member.stage.0[..Call::SIZE + inline_len];
        opening[..Call::SIZE].copy_from_slice(&call.to_bytes());
        word::copy(&mut opening[Call::SIZE..], &input[exchange.at(exchange.sent)]);
        if !fits {
            peer.tx.windows().1.expect_more();
        }
        let sent = peer.tx.try_send(opening);
        if matches!(sent, Ok(false)) {
            return None;
        }

        member.payload += inline_len as u64;
        let rank = peer.rank;
        let mut operation =
            Operation::numbered(member, core::slice::from_mut(peer), call, watch, false);
        operation.peer(rank).agreement.owes_call = false;
        let outcome = match sent {
            Ok(_) if fits => operation.finish_inline(collective, rank, exchange),
            Ok(_) => operation.finish_apart(collective, rank, exchange),
            Err(error) => Err(operation.broken(rank, error)),
        };
        Some(operation.end(outcome))
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Ends an operation whose data has gone inside the opening.
    #[inline(always)]
    fn finish_inline(
        &mut self,
        Collective { reducer, io, .. }: &mut Collective<'_>,
        peer: usize,
        exchange: Exchange,
    ) -> Outcome<(), W> {
        self.member.show_call()?;
        let own_input = io.send.map(|send| &send[exchange.at(exchange.own)]);
        if let (None, Some(input)) = (&reducer, own_input) {
            word::copy(&mut io.recv[exchange.at(exchange.kept)], input);
        }
        let staged = loop {
            let received = match self.try_recv_call(peer)? {
                // The peer is free to send the data in a message of its own.
                Some(inline_data) if inline_data.is_empty() && exchange.len != 0 => {
                    self.try_recv_staged(peer)?
                }
                inline_data => inline_data,
            };
            match received {
                Some(staged) if staged.len() == exchange.len => break staged,
                Some(_) => return Err(self.corrupt(peer)),
                None => self.pause_blocking(peer)?,
            }
        };
        let data = &self.member.stage.0[staged];
        let output = &mut io.recv[exchange.at(exchange.received)];
        if let Some(reducer) = reducer {
            reducer.fold(output, own_input, data);
            reducer.finish(output, None, 2);
        } else {
            word::copy(output, data);
        }
        Ok(())
    }

    /// Ends an operation whose data is still to go, in a message of its own.
    #[inline(never)]
    fn finish_apart(
        &mut self,
        Collective { reducer, io, .. }: &mut Collective<'_>,
        peer: usize,
        exchange: Exchange,
    ) -> Outcome<(), W> {
        self.member.show_call()?;
        while !self.try_send(peer, &io.input()[exchange.at(exchange.sent)])? {
            self.pause_blocking(peer)?;
        }
        let own_input = io.send.map(|send| &send[exchange.at(exchange.own)]);
        if let (None, Some(input)) = (&reducer, own_input) {
            copy_private(&mut io.recv[exchange.at(exchange.kept)], input);
        }
        let output = &mut io.recv[exchange.at(exchange.received)];
        let Some(reducer) = reducer else {
            while !self.try_recv(peer, output)? {
                self.pause_blocking(peer)?;
            }
            return Ok(());
        };
        let mut fold = |at: usize, block: &[u8]| {
            reducer.fold(&mut output[at..], own_input.map(|input| &input[at..]), block);
        };
        while !self.try_recv_blocks(peer, exchange.len, &mut fold)? {
            self.pause_blocking(peer)?;
        }
        reducer.finish(output, None, 2);
        Ok(())
    }
}
