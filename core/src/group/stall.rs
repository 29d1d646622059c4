//! What a rank does while it cannot go on: it looks for the reason, and tells the others of one.

use super::layout;
use super::run::{Halt, Lane, Member, Opening, Run, Spin, Step};
use super::{Call, Cause, Failure, Op, State};
use crate::wait::{Polls, Stop, Wait};
use crate::{Awaited, Fault, protocol::Choice, window::Window};
use core::task::{Context, Poll, Waker};
use core::{future, pin::pin};

/// A [wait policy](Wait) for a group, which may also know which ranks have died.
///
/// The deadline bounds each wait for a peer, not a whole operation.
pub trait Watch: Wait {
    /// Whether `rank` is known to be dead. It is asked before each pause about every rank that the
    /// wait could be for, so a costly answer should be looked up only now and then.
    fn is_gone(&mut self, rank: usize) -> bool {
        let _ = rank;
        false
    }
}

impl Watch for Polls {}
impl<F: FnMut(u32) -> Result<(), Stop>> Watch for F {}

/// Runs an operation that does not yield.
#[inline(always)]
pub(super) fn block_on<F: Future>(operation: F) -> F::Output {
    let (mut operation, mut context) = (pin!(operation), Context::from_waker(Waker::noop()));
    loop {
        if let Poll::Ready(result) = operation.as_mut().poll(&mut context) {
            return result;
        }
    }
}

impl<W: Window> Member<W> {
    #[inline(always)]
    pub(super) fn show(&self, state: State) -> Result<(), W::Error> {
        self.inbox.store(layout::STATE, state as u32)
    }

    /// Shows debuggers the operation that has begun.
    #[inline(always)]
    pub(super) fn announce(&self) -> Result<(), W::Error> {
        // A wider copy would have to wait for the stores that have just made these bytes.
        for (index, field) in self.call.to_bytes().as_chunks::<8>().0.iter().enumerate() {
            self.inbox.write(layout::CALL + index * 8, field)?;
        }
        self.show(State::Busy)
    }

    /// Ends the group for `failure`, unless it has ended, and tells debuggers and every peer.
    #[cold]
    fn fail<P>(&mut self, lanes: &[Lane<W, P>], failure: Failure) -> Failure {
        if let Some(first) = self.failure {
            return first;
        }
        trace!("rank {} leaves its group: {}", self.rank, failure);
        (self.failure, self.busy) = (Some(failure), true);
        let lost = matches!(failure.cause, Cause::Broken(Fault::Wiped | Fault::LinkDown));
        // Memory that was wiped or went away is no longer this rank's to write.
        if !lost || failure.witness != self.rank {
            // The failure is the news; failing to pass it on is not.
            let _ = self.inbox.write(layout::FAILURE, &failure.to_bytes(0));
            let _ = self.show(State::Failed).and_then(|()| self.inbox.complete());
            for Lane { notices: (_, outbox), session, .. } in lanes {
                let _ = outbox.write(0, &failure.to_bytes(*session)).and_then(|()| outbox.notify());
            }
        }
        failure
    }

    /// Ends the group by this rank's own fault, unless it has ended.
    #[cold]
    pub(super) fn abandon<P>(&mut self, lanes: &[Lane<W, P>]) -> Failure {
        let Self { rank, call, .. } = *self;
        self.fail(lanes, Failure { rank, cause: Cause::Abandoned, witness: rank, call })
    }
}

impl<W: Window, P: Choice, T: Watch> Run<'_, W, P, T> {
    /// Passes some time after a step with `peer` has failed, or ends the operation.
    pub(super) async fn pause(&mut self, peer: usize) -> Step<(), W> {
        self.stalled(peer)?;
        self.give_way().await;
        Ok(())
    }

    /// Returns to the caller once, unless that blocks.
    pub(super) fn give_way(&self) -> impl Future<Output = ()> + use<W, P, T> {
        let mut due = self.yields;
        future::poll_fn(move |context| {
            if !core::mem::take(&mut due) {
                return Poll::Ready(());
            }
            // Nothing else would wake the task: a window has no interrupts of its own.
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    /// The part of [`Run::pause`] that blocks.
    #[inline(never)]
    pub(super) fn stalled(&mut self, peer: usize) -> Step<(), W> {
        let (round, verdict, sending) = (self.round, self.verdict, self.sending);
        self.unopened()?;
        // A rank that has not called the operation holds up the others, and is the likelier cause.
        let (mut absent, mut gone, mut notice) = (None, None, None);
        for index in 0..self.lanes.len() {
            let rank = self.lanes[index].peer;
            let Some(missing) = self.is_missing(rank, verdict.is_some())? else {
                self.verdict = Some(Stop::PeerGone);
                return Ok(());
            };
            if missing || rank == peer {
                absent = absent.or(missing.then_some(rank));
                gone = gone.or_else(|| self.watch.is_gone(rank).then_some(rank));
                notice = notice.or(self.notice(rank)?);
            }
        }
        let suspect = absent.unwrap_or(peer);
        self.member.inbox.store(layout::AWAITED, suspect as u32 + 1)?;
        (self.round, self.sending) = (round.saturating_add(1), sending);
        self.verdict = match (verdict, notice, gone) {
            // Bad news counts only after one more attempt: what came before it is still delivered.
            (None, Some(_), _) | (None, _, Some(_)) => Some(Stop::PeerGone),
            (Some(_), Some(failure), _) => return Err(self.adopt(failure)),
            (Some(_), _, Some(rank)) => {
                return Err(self.blame(rank, Cause::Broken(Fault::PeerGone)));
            }
            (Some(Stop::Timeout), ..) if absent.is_some() => {
                return Err(self.blame(suspect, Cause::Absent));
            }
            (Some(Stop::Timeout), ..) => {
                let awaited = self.awaited(peer);
                return Err(self.blame(peer, Cause::Stalled(awaited)));
            }
            (Some(Stop::Cancelled), ..) => {
                return Err(self.blame(self.member.rank, Cause::Abandoned));
            }
            (None | Some(Stop::PeerGone), ..) => match self.watch.pause(round) {
                // A policy that knows of a death but not whose can only mean the rank awaited.
                Err(Stop::PeerGone) if verdict.is_some() => {
                    return Err(self.blame(suspect, Cause::Broken(Fault::PeerGone)));
                }
                paused => paused.err(),
            },
        };
        Ok(())
    }

    /// Whether nothing shows that `peer` has called this operation. Fails if it has called another.
    ///
    /// A broken link gives `None` before the `last` attempt, which may yet find an LLA2A line.
    fn is_missing(&mut self, peer: usize, last: bool) -> Step<Option<bool>, W> {
        let lane = self.lane(peer);
        if lane.opening != Opening::Missing {
            return Ok(Some(false));
        }
        let mut bytes = [0; Call::SIZE];
        let read = lane.rx.try_incoming().and_then(|message| {
            message.map_or(Ok(0), |mut message| message.try_read(0, &mut bytes))
        });
        if !last && matches!(read, Err(crate::Error::Broken { .. })) {
            return Ok(None);
        }
        if read.map_err(|error| self.broken(peer, error))? < Call::SIZE {
            return Ok(Some(true));
        }
        let (ours, theirs) = (self.member.call, Call::from_bytes(&bytes));
        // LLA2A has no openings, so one can come from a peer that is done with it.
        if ours.op() != Some(Op::Lla2a) || theirs.number() == ours.number() {
            self.check(peer, theirs)?;
        }
        self.lane(peer).opening = Opening::Checked;
        Ok(Some(false))
    }

    /// The failure that `peer` has told this rank of.
    fn notice(&mut self, peer: usize) -> Result<Option<Failure>, W::Error> {
        let ranks = self.member.ranks;
        let Lane { notices: (inbox, _), session, .. } = self.lane(peer);
        if inbox.load(0)? == 0 {
            return Ok(None);
        }
        let mut bytes = [0; Failure::SIZE];
        inbox.read(0, &mut bytes)?;
        Ok(Failure::from_bytes(&bytes, *session).filter(|told| told.rank.max(told.witness) < ranks))
    }

    /// What the link with `peer` lacks. This may consume a message, so the operation must end.
    fn awaited(&mut self, peer: usize) -> Option<Awaited> {
        let (sending, lane) = (self.sending, self.lane(peer));
        let stalled = match sending {
            true => lane.tx.flush(&mut Spin(0)),
            false => {
                lane.rx.incoming(&mut Spin(0)).and_then(|message| message.release(&mut Spin(0)))
            }
        };
        if let Err(crate::Error::Timeout(stall)) = stalled { Some(stall.awaited) } else { None }
    }

    /// Ends the operation for an `error` of the link with `peer`.
    #[cold]
    pub(super) fn broken(&mut self, peer: usize, error: crate::Error<W::Error>) -> Halt<W::Error> {
        match (error, self.notice(peer)) {
            (crate::Error::Window(error), _) | (_, Err(error)) => Halt::Window(error),
            // It has joined again because of that failure.
            (_, Ok(Some(failure))) => self.adopt(failure),
            (crate::Error::Broken { fault, .. }, _) => self.blame(peer, Cause::Broken(fault)),
            _ => self.corrupt(peer),
        }
    }

    /// Ends the operation for what `rank` did.
    #[cold]
    pub(super) fn blame(&mut self, rank: usize, cause: Cause) -> Halt<W::Error> {
        let call = match cause {
            Cause::Disagrees(_) => self.lane(rank).call,
            _ => self.member.call,
        };
        self.adopt(Failure { rank, cause, witness: self.member.rank, call })
    }

    fn adopt(&mut self, failure: Failure) -> Halt<W::Error> {
        self.member.fail(self.lanes, failure);
        Halt::Failed
    }
}
