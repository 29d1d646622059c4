//! A fast path for two ranks and data that fits the opening.
//!
//! Such an operation takes one crossing of a cache line, and planning it would take as long again.
//! This sends the very message that the direct schedule would, and does its bookkeeping while that
//! travels.

use super::mesh::{OPENING, Operation, Outcome, Phase};
use super::{Algorithm, Call, Collective, Error, Group, Op, Reduction, Watch};
use crate::{protocol::Choice, window::Window, word};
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
        if reduction == Reduction::Avg
            && reducer.is_some_and(|r| self.widen(r, algorithm).is_wide())
        {
            return None;
        }
        let [peer] = &mut self.peers[..] else { return None };
        let member = &mut self.member;
        let input = collective.io.input();
        let len = collective.io.recv.len();
        let half = |rank: usize| rank * (len / 2)..(rank + 1) * (len / 2);
        let (theirs, own) = match op {
            Op::AllReduce | Op::Barrier => (0..len, 0..len),
            Op::AllToAll if len & (2 * element.size() - 1) == 0 => {
                (half(peer.rank), half(member.rank))
            }
            _ => return None,
        };
        let size = Call::SIZE + theirs.len();
        if size > OPENING.min(member.message_size)
            || input.len() != len
            || !matches!(member.phase, Phase::Idle)
            || member.refused.count != 0
            || !matches!(algorithm, Algorithm::Auto | Algorithm::Direct)
        {
            return None;
        }

        let count = len >> element.size().trailing_zeros();
        let call = Call::new(op, element, count as u64)
            .with(reduction, Algorithm::Direct, 0)
            .numbered(member.call.number() + 1);
        let (head, inline_data) = member.stage.0[..size].split_at_mut(Call::SIZE);
        head.copy_from_slice(&call.to_bytes());
        word::copy(inline_data, &input[theirs.clone()]);
        let sent = peer.tx.try_send(&member.stage.0[..size]);
        if matches!(sent, Ok(false)) {
            return None;
        }

        member.payload += theirs.len() as u64;
        let peer = peer.rank;
        let mut operation = Operation::numbered(member, &mut self.peers, call, watch, false);
        operation.peer(peer).agreement.owes_call = false;
        let outcome = match sent {
            Ok(_) => operation.finish_fast(collective, peer, theirs, own),
            Err(error) => Err(operation.broken(peer, error)),
        };
        Some(operation.end(outcome))
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Receives the peer's data, and makes the output of it. `own` is the input that stays here, and
    /// `theirs` what has gone, in bytes.
    #[inline(always)]
    fn finish_fast(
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
}
