//! What a rank does while it cannot go on: it looks for the reason, and tells the others of one.

use super::operation::{Halt, Operation, Outcome, Spin};
use crate::group::{Cause, Failure};
use crate::wait::{Polls, Stop, Wait};
use crate::wire::group as wire;
use crate::{Awaited, Fault, protocol::Choice, window::Window};
use core::task::{Context, Poll, Waker};
use core::{future, pin::pin};

/// A [wait policy](Wait) for a group, which may also know which ranks have died.
///
/// The deadline bounds each wait for a peer, not a whole operation. Under
/// [`Algorithm::Tree`](crate::group::Algorithm::Tree), a rank whose deadline has passed may wait as
/// long again for the others to say whom they wait for. That wait begins at round 0. If the policy
/// ends it at once, the rank blames the peer that it waited for, which may itself be waiting.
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
pub(in crate::group) fn block_on<F: Future>(operation: F) -> F::Output {
    let mut operation = pin!(operation);
    let mut context = Context::from_waker(Waker::noop());
    loop {
        if let Poll::Ready(result) = operation.as_mut().poll(&mut context) {
            return result;
        }
    }
}

/// A wait for a peer.
#[derive(Clone, Copy)]
pub(super) struct Stall {
    state: State,
    /// The pauses so far.
    round: u32,
    /// Whether the deadline has passed once, and this rank has called the roll.
    roll_called: bool,
}

impl Stall {
    pub(super) const NONE: Self = Self { state: State::Waiting, round: 0, roll_called: false };
}

/// How close a wait is to ending the group.
///
/// Every reason to end it is followed by one more attempt. A peer may have sent what is awaited just
/// before it died, and that is still delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing is known to be wrong.
    Waiting,
    /// A peer that this rank needs has failed, died or restarted.
    PeerLost,
    /// The wait policy has ended the wait.
    Stopped(Stop),
}

/// What a look at the peers found.
#[derive(Default)]
struct Findings {
    /// A partner that has not called the operation, and so the likeliest cause.
    absent: Option<usize>,
    /// A failure that a peer has told of. It names the first cause, so it counts before the rest.
    notice: Option<Failure>,
    /// A peer that is dead, or whose link has ended.
    lost: Option<(usize, Fault)>,
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Passes some time after an attempt with `peer` has failed, or ends the operation.
    pub(in crate::group) async fn pause(&mut self, peer: usize) -> Outcome<(), W> {
        self.pause_blocking(peer)?;
        self.give_way().await;
        Ok(())
    }

    /// Yields once in an async operation. In a blocking one it does nothing.
    pub(in crate::group) fn give_way(&self) -> impl Future<Output = ()> + use<W, P, T> {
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

    /// The part of [`Operation::pause`] that blocks: one step of the [`State`] machine.
    #[inline(never)]
    pub(in crate::group) fn pause_blocking(&mut self, peer: usize) -> Outcome<(), W> {
        // Partners get their openings now, so that they can find a disagreement. Sending them must
        // not restart the deadline.
        let mut stall = self.stall;
        let lacks_credit = self.lacks_credit;
        self.try_open()?;
        self.lacks_credit = lacks_credit;

        let findings = self.look_at_peers(peer)?;
        let suspect = findings.absent.unwrap_or(peer);
        self.member.inbox.store(wire::AWAITED, suspect as u32 + 1)?;
        let answers = if self.relayed { self.count_answers()? } else { 0 };
        if answers != 0 {
            self.answer_roll_call(peer)?;
        }

        stall.state = match (stall.state, findings.notice, findings.lost) {
            (State::Waiting, Some(_), _) | (State::Waiting, _, Some(_)) => State::PeerLost,
            (_, Some(failure), _) => return Err(self.fail(failure)),
            (_, _, Some((rank, fault))) => return Err(self.blame(rank, Cause::Broken(fault))),
            (State::Stopped(Stop::Timeout), ..) if self.relayed && !stall.roll_called => {
                self.answer_roll_call(peer)?;
                stall = Stall { roll_called: true, ..Stall::NONE };
                State::Waiting
            }
            (State::Stopped(Stop::Timeout), ..) => {
                return Err(self.time_out(peer, findings.absent));
            }
            (State::Stopped(Stop::Cancelled), ..) => {
                return Err(self.blame(self.member.rank, Cause::Abandoned));
            }
            (State::Stopped(Stop::WatchFailed), ..) => return Err(Halt::WatchFailed),
            // A policy that knows of a death but not whose can only mean the rank awaited.
            (State::Stopped(Stop::PeerGone), ..) => {
                return Err(self.blame(suspect, Cause::Broken(Fault::PeerGone)));
            }
            // Only one peer is silent, so no further answer can change whom to blame.
            _ if stall.roll_called && answers + 1 >= self.peers.len() => {
                State::Stopped(Stop::Timeout)
            }
            (State::Waiting | State::PeerLost, ..) => {
                let paused = self.watch.pause(stall.round);
                stall.round = stall.round.saturating_add(1);
                paused.err().map_or(State::Waiting, State::Stopped)
            }
        };
        self.stall = stall;
        Ok(())
    }

    /// Compares every call that has come, and looks for news of the peers that this rank needs.
    ///
    /// The others may have finished the operation, and are then free to fail, exit or restart.
    fn look_at_peers(&mut self, awaited: usize) -> Outcome<Findings, W> {
        // A peer that has withdrawn its vote will never enter this group, so nobody has finished.
        let roster = self.member.roster;
        let needs_all = !self.peer(awaited).agreement.has_called
            && self.peer(awaited).records.vote()?.is_some_and(|vote| vote.roster != roster);
        let mut findings = Findings::default();
        for index in 0..self.peers.len() {
            let rank = self.peers[index].rank;
            let mut fault = None;
            if !self.peers[index].agreement.has_called {
                match self.peek_call(rank) {
                    Ok(compared) => compared?,
                    Err(error) => fault = Some(fault_of(error)?),
                }
            }
            let peer = &self.peers[index];
            let absent = peer.agreement.partner && !peer.agreement.has_called;
            let needed = absent || rank == awaited || needs_all;
            // A peer that failed before this operation keeps every rank from finishing it.
            let counts =
                |failure: &Failure| needed || failure.call.number() < self.member.call.number();
            findings.notice =
                findings.notice.or(peer.records.notice(self.member.ranks)?.filter(counts));
            if needed {
                // The link does not look for a restart while it has part of a message to give.
                if fault.is_none() && peer.rx.peer_has_restarted()? {
                    fault = Some(Fault::Restarted);
                }
                findings.absent = findings.absent.or(absent.then_some(rank));
                let fault = fault.or_else(|| self.watch.is_gone(rank).then_some(Fault::PeerGone));
                findings.lost = findings.lost.or(fault.map(|fault| (rank, fault)));
            }
        }
        Ok(findings)
    }

    /// Ends the operation because the deadline has passed in a wait for `peer`.
    fn time_out(&mut self, peer: usize, absent: Option<usize>) -> Halt<W::Error> {
        if self.relayed {
            match self.find_silent_rank(peer) {
                Ok(Some(failure)) => return self.fail(failure),
                Ok(None) => {}
                Err(error) => return Halt::Window(error),
            }
        } else if let Some(rank) =
            absent.or((!self.peer(peer).agreement.has_called).then_some(peer))
        {
            return self.blame(rank, Cause::Absent);
        }
        let awaited = self.awaited(peer);
        self.blame(peer, Cause::Stalled(awaited))
    }

    /// What the link with `peer` lacks. This may consume a message, so the operation must end.
    fn awaited(&mut self, peer: usize) -> Option<Awaited> {
        let once = &mut Spin(0);
        let stalled = match self.lacks_credit {
            true => self.peer(peer).tx.flush(once),
            false => self.peer(peer).rx.incoming(once).and_then(|message| message.release(once)),
        };
        if let Err(crate::Error::Timeout(stall)) = stalled { Some(stall.awaited) } else { None }
    }

    /// Ends the operation for an `error` of the link with `peer`.
    #[cold]
    pub(in crate::group) fn broken(
        &mut self,
        peer: usize,
        error: crate::Error<W::Error>,
    ) -> Halt<W::Error> {
        let ranks = self.member.ranks;
        match (fault_of(error), self.peer(peer).records.notice(ranks)) {
            (Err(error), _) | (_, Err(error)) => Halt::Window(error),
            // The peer has restarted its link to join again, because of that failure.
            (_, Ok(Some(failure))) => self.fail(failure),
            (Ok(fault), Ok(None)) => self.blame(peer, Cause::Broken(fault)),
        }
    }

    /// Ends the operation because `peer` has sent a malformed message.
    #[cold]
    pub(in crate::group) fn corrupt(&mut self, peer: usize) -> Halt<W::Error> {
        self.blame(peer, Cause::Broken(Fault::Corrupt))
    }

    /// Ends the operation for what `rank` did.
    #[cold]
    pub(in crate::group) fn blame(&mut self, rank: usize, cause: Cause) -> Halt<W::Error> {
        let call = match cause {
            Cause::Disagrees(_) => self.peer(rank).agreement.call,
            _ => self.member.call,
        };
        self.fail(Failure { rank, cause, witness: self.member.rank, call })
    }

    fn fail(&mut self, failure: Failure) -> Halt<W::Error> {
        self.member.fail(self.peers, failure);
        Halt::Failed
    }
}

/// What a link's `error` says of its peer, unless it is the window that failed.
fn fault_of<E>(error: crate::Error<E>) -> Result<Fault, E> {
    match error {
        crate::Error::Window(error) => Err(error),
        crate::Error::Broken { fault, .. } => Ok(fault),
        _ => Ok(Fault::Corrupt),
    }
}
