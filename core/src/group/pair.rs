//! A shortcut for two ranks and data that rides in the opening.
//!
//! Such an operation takes one crossing of a cache line, and the general way's planning would take
//! as long again. This sends the very same message first, and does its bookkeeping while that
//! travels.

use super::run::{OPENING, Opening, Run, Step};
use super::{Algorithm, Call, Collective, Error, Group, Op, Reduction, Watch};
use crate::{protocol::Choice, window::Window, word};
use core::ops::Range;

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// Runs `collective` if it is such an operation and a slot is free. Otherwise nothing happens.
    #[inline(always)]
    pub(super) fn run_pair(
        &mut self,
        collective: &mut Collective<'_>,
        watch: &mut impl Watch,
    ) -> Option<Result<(), Error<W::Error>>> {
        let Collective { op, element, algorithm, ref reducer, ref mut io, .. } = *collective;
        let ([lane], member, len) = (&mut self.lanes[..], &mut self.member, io.recv.len()) else {
            return None;
        };
        let half = |rank: usize| rank * (len / 2)..(rank + 1) * (len / 2);
        let (theirs, own) = match op {
            Op::AllReduce | Op::Barrier => (0..len, 0..len),
            Op::AllToAll if len & (2 * element.size() - 1) == 0 => {
                (half(lane.peer), half(member.rank))
            }
            _ => return None,
        };
        let size = Call::SIZE + theirs.len();
        if size > OPENING.min(member.chunk)
            || io.input().len() != len
            || member.busy
            || !matches!(algorithm, Algorithm::Auto | Algorithm::Direct)
        {
            return None;
        }
        let reduction = reducer.map_or(Reduction::Sum, |reducer| reducer.reduction);
        let call = Call::new(op, element, (len >> element.size().trailing_zeros()) as u64);
        let call = call.with(reduction, Algorithm::Direct, 0).after(member.call);
        let (head, rider) = member.stage.0[..size].split_at_mut(Call::SIZE);
        head.copy_from_slice(&call.to_bytes());
        word::copy(rider, &io.input()[theirs.clone()]);
        let sent = lane.tx.try_send(&member.stage.0[..size]);
        if matches!(sent, Ok(false)) {
            return None;
        }

        (member.call, member.busy, member.payload) =
            (call, true, member.payload + theirs.len() as u64);
        (lane.call, lane.opening) = (call, Opening::Missing);
        let peer = lane.peer;
        let mut run = Run::new(member, &mut self.lanes, watch, false);
        let outcome = match sent {
            Ok(_) => run.finish_pair(collective, peer, theirs, own),
            Err(error) => Err(run.broken(peer, error)),
        };
        Some(run.end(outcome))
    }
}

impl<W: Window, P: Choice, T: Watch> Run<'_, W, P, T> {
    #[inline(always)]
    fn finish_pair(
        &mut self,
        Collective { reducer, io, .. }: &mut Collective<'_>,
        peer: usize,
        theirs: Range<usize>,
        own: Range<usize>,
    ) -> Step<(), W> {
        self.member.announce()?;
        if reducer.is_none() {
            io.keep(own.clone(), own.start);
        }
        let rider = loop {
            match self.try_open(peer)? {
                Some(rider) if rider.len() == own.len() => break Some(rider),
                // The peer is free to send the data in a message of its own.
                Some(rider) if rider.is_empty() => match self.try_stage(peer)? {
                    None => self.stalled(peer)?,
                    staged => break staged.filter(|staged| staged.len() == own.len()),
                },
                Some(_) => break None,
                None => self.stalled(peer)?,
            }
        };
        let Some(rider) = rider else { return Err(self.corrupt(peer)) };
        let data = &self.member.stage.0[rider];
        if let Some(reducer) = reducer {
            let (out, input) = io.operands(own, 0);
            reducer.fold(out, input, data);
            reducer.finish(out, 2);
        } else {
            word::copy(&mut io.recv[theirs], data);
        }
        Ok(())
    }
}
