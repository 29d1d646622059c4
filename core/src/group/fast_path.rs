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
        let len = collective.io.recv.len();
        let part = |rank: usize| rank * (len / 2)..(rank + 1) * (len / 2);
        let (theirs, own) = match op {
            Op::AllReduce | Op::Barrier => (0..len, 0..len),
            Op::AllToAll if len & (2 * element.size() - 1) == 0 => {
                (part(peer.rank), part(member.rank))
            }
            _ => return None,
        };
        if theirs.len() > member.message_size
            || input.len() != len
            || !matches!(member.phase, Phase::Idle)
            || member.refused.count != 0
            || algorithm.resolve(op, len, 2) != Algorithm::Direct
        {
            return None;
        }

        let count = len >> element.size().trailing_zeros();
        let call = Call::new(op, element, count as u64)
            .with(reduction, Algorithm::Direct, 0)
            .numbered(member.call.number() + 1);
        let fits = Call::SIZE + theirs.len() <= OPENING.min(member.message_size);
        let inline_len = if fits { theirs.len() } else { 0 };
        let opening = &mut member.stage.0[..Call::SIZE + inline_len];
        opening[..Call::SIZE].copy_from_slice(&call.to_bytes());
        word::copy(&mut opening[Call::SIZE..], &input[theirs.clone()]);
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
            Ok(_) if fits => operation.finish_inline(collective, rank, theirs, own),
            Ok(_) => operation.finish_apart(collective, rank, theirs, own),
            Err(error) => Err(operation.broken(rank, error)),
        };
        Some(operation.end(outcome))
    }
}

// In these, `own` is the bytes of the input that stay here, and `theirs` those that are for `peer`.
impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Ends an operation whose data has gone inside the opening.
    #[inline(always)]
    fn finish_inline(
        &mut self,
        Collective { reducer, io, .. }: &mut Collective<'_>,
        peer: usize,
        theirs: Range<usize>,
        own: Range<usize>,
    ) -> Outcome<(), W> {
        self.member.show_call()?;
        let own_input = io.send.map(|send| &send[own.clone()]);
        if let (None, Some(input)) = (&reducer, own_input) {
            word::copy(&mut io.recv[own.clone()], input);
        }
        let staged = loop {
            let received = match self.try_recv_call(peer)? {
                // The peer is free to send the data in a message of its own.
                Some(inline_data) if inline_data.is_empty() && !own.is_empty() => {
                    self.try_recv_staged(peer)?
                }
                inline_data => inline_data,
            };
            match received {
                Some(staged) if staged.len() == own.len() => break staged,
                Some(_) => return Err(self.corrupt(peer)),
                None => self.pause_blocking(peer)?,
            }
        };
        let data = &self.member.stage.0[staged];
        if let Some(reducer) = reducer {
            reducer.fold(io.recv, own_input, data);
            reducer.finish(io.recv, None, 2);
        } else {
            word::copy(&mut io.recv[theirs], data);
        }
        Ok(())
    }

    /// Ends an operation whose data is still to go, in a message of its own.
    #[inline(never)]
    fn finish_apart(
        &mut self,
        Collective { reducer, io, .. }: &mut Collective<'_>,
        peer: usize,
        theirs: Range<usize>,
        own: Range<usize>,
    ) -> Outcome<(), W> {
        self.member.show_call()?;
        while !self.try_send(peer, &io.input()[theirs.clone()])? {
            self.pause_blocking(peer)?;
        }
        let Some(reducer) = reducer else {
            if let Some(send) = io.send {
                copy_private(&mut io.recv[own.clone()], &send[own]);
            }
            while !self.try_recv(peer, &mut io.recv[theirs.clone()])? {
                self.pause_blocking(peer)?;
            }
            return Ok(());
        };
        let mut fold = |at: usize, block: &[u8]| {
            reducer.fold(&mut io.recv[at..], io.send.map(|send| &send[at..]), block);
        };
        while !self.try_recv_blocks(peer, own.len(), &mut fold)? {
            self.pause_blocking(peer)?;
        }
        reducer.finish(io.recv, None, 2);
        Ok(())
    }
}
