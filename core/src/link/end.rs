//! What a sender and a receiver have in common: the session, its faults, and waiting.

use super::{Side, shortcut::Shortcut};
use crate::wait::{Stop, Wait};
use crate::wire::link as wire;
use crate::{Error, Fault, protocol::Choice, ring::Cursor, window::Window, word};

pub(super) type Ring<P> = Cursor<P, { wire::RING }>;

/// One half of an attached end. `HALF` is its line of the control block.
#[derive(Debug)]
pub(super) struct End<W, P, const HALF: usize> {
    pub inbox: W,
    pub outbox: W,
    pub ring: Ring<P>,
    pub session: u32,
    /// The messages sent, or consumed.
    pub count: u64,
    /// The sender's messages that are not yet credited, or the bytes that a stream has taken from
    /// the receiver's next message.
    pub pending: u32,
    pub fault: Option<Fault>,
    pub side: Side,
    /// Whether the sender has closed.
    pub closed: bool,
    #[cfg(not(target_os = "none"))]
    shortcut: Option<Shortcut>,
}

/// The result of a wait: what it was for, or why the policy stopped it.
pub(super) type Waited<T, W> = Result<Result<T, Stop>, Error<<W as Window>::Error>>;

/// The policy of the calls that never block.
pub(super) struct Now;

impl Wait for Now {
    #[inline(always)]
    fn pause(&mut self, _: u32) -> Result<(), Stop> {
        Err(Stop::Timeout)
    }
}

impl<W: Window, P: Choice, const HALF: usize> End<W, P, HALF> {
    pub(super) fn new(inbox: W, outbox: W, ring: Ring<P>, session: u32, side: Side) -> Self {
        Self {
            #[cfg(not(target_os = "none"))]
            shortcut: Shortcut::of(&ring),
            inbox,
            outbox,
            ring,
            session,
            count: 0,
            pending: 0,
            fault: None,
            side,
            closed: false,
        }
    }

    #[inline(always)]
    pub(super) fn shortcut(&self) -> Option<&Shortcut> {
        #[cfg(not(target_os = "none"))]
        return self.shortcut.as_ref();
        #[cfg(target_os = "none")]
        None
    }

    /// A lower bound on the messages that this direction's receiver has consumed.
    #[inline]
    pub(super) fn consumed(&self) -> u64 {
        if HALF == wire::SENDER { self.count - u64::from(self.pending) } else { self.count }
    }

    /// Fails if a fault has latched.
    #[inline(always)]
    pub(super) fn alive(&self) -> Result<(), Error<W::Error>> {
        match self.fault {
            None => Ok(()),
            Some(fault) => Err(Error::Broken { fault, consumed: self.consumed() }),
        }
    }

    /// Ends the session for this half, and leaves a record for a debugger.
    #[inline(always)]
    pub(super) fn latch(&mut self, fault: Fault) -> Error<W::Error> {
        trace!("side {} ends session {=u32:#x}: {}", self.side, self.session, fault);
        self.fault = Some(fault);
        // The fault is the news; failing to record it is not.
        let _ = record(&self.inbox, HALF == wire::RECEIVER, self.session, self.count as u32, fault);
        Error::Broken { fault, consumed: self.consumed() }
    }

    /// Ends the session for both halves of both ends.
    pub(super) fn abort(&mut self, code: u8, fault: Fault) -> Result<(), W::Error> {
        if self.fault.is_none() {
            self.latch(fault);
        }
        if self.unsealed()?.is_some() {
            return Ok(());
        }
        let word = wire::stamp(self.session, code.into());
        self.inbox.store(wire::SENDER + wire::STOP, word)?;
        self.inbox.store(wire::RECEIVER + wire::STOP, word)?;
        self.outbox.fence()?;
        self.outbox.store(wire::ABORT, word)?;
        self.outbox.notify()
    }

    /// Counts a message, here and for debuggers.
    #[inline(always)]
    pub(super) fn tally(&mut self) -> Result<(), W::Error> {
        self.count += 1;
        if self.count as u32 == 0 {
            self.inbox.store(HALF + wire::COUNT_HIGH, (self.count >> 32) as u32)?;
        }
        self.inbox.store(HALF + wire::COUNT, self.count as u32)
    }

    /// What happened to the inbox, if it no longer shows this session.
    #[inline(always)]
    pub(super) fn unsealed(&self) -> Result<Option<Fault>, W::Error> {
        unsealed(&self.inbox, HALF, self.session)
    }

    /// Shows that this half is alive.
    pub(super) fn beat(&self) -> Result<(), W::Error> {
        beat(&self.inbox, HALF)
    }

    /// After a poll that found nothing: looks for a reason, and shows that this half waits.
    #[inline(always)]
    fn diagnose(&self) -> Result<Option<Fault>, Error<W::Error>> {
        match diagnose(&self.inbox, HALF == wire::RECEIVER, self.session, self.count as u32)? {
            Finding::Nothing => Ok(None),
            Finding::Closed => Err(Error::Closed),
            Finding::Fault(fault) => Ok(Some(fault)),
        }
    }

    /// Repeats `attempt` until it succeeds, the session ends, or `wait` stops it.
    #[inline(always)]
    pub(super) fn wait_for<T>(
        &mut self,
        wait: &mut impl Wait,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, Error<W::Error>>,
    ) -> Waited<T, W> {
        self.alive()?;
        let (mut round, mut spins, mut fault) = (0u32, wait.spins(), None);
        loop {
            if let Some(result) = attempt(self)? {
                return Ok(Ok(result));
            }
            if spins != 0 {
                // A poll that follows at once takes the line from the writer before it has stored.
                core::hint::spin_loop();
                spins -= 1;
                continue;
            }
            // A fault counts only after one more attempt: what came before it is still delivered.
            if let Some(fault) = fault {
                return Err(self.last_word(fault));
            }
            fault = self.diagnose()?;
            if fault.is_none() {
                match wait.pause(round) {
                    Ok(()) => (round, spins) = (round.saturating_add(1), wait.spins()),
                    Err(Stop::PeerGone) => fault = Some(Fault::PeerGone),
                    Err(stop) => return Ok(Err(stop)),
                }
            }
        }
    }

    /// The error for `fault`, unless a peer that is gone closed or aborted just before it went.
    #[inline(always)]
    fn last_word(&mut self, fault: Fault) -> Error<W::Error> {
        match self.diagnose() {
            Ok(found) => self.latch(found.unwrap_or(fault)),
            Err(error) => error,
        }
    }
}

// What follows is off the hot path. It takes the half as an argument, so firmware has one copy.

/// Why a poll found nothing.
enum Finding {
    Nothing,
    Closed,
    Fault(Fault),
}

#[inline(always)]
fn unsealed<W: Window>(inbox: &W, half: usize, session: u32) -> Result<Option<Fault>, W::Error> {
    Ok(match inbox.load(half + wire::SESSION)? {
        seal if seal == session => None,
        word::ONES => Some(Fault::LinkDown),
        _ => Some(Fault::Wiped),
    })
}

fn beat<W: Window>(inbox: &W, half: usize) -> Result<(), W::Error> {
    let beats = inbox.load(half + wire::HEARTBEAT)?;
    inbox.store(half + wire::HEARTBEAT, beats.wrapping_add(1))
}

#[inline(never)]
fn diagnose<W: Window>(
    inbox: &W,
    receiver: bool,
    session: u32,
    count: u32,
) -> Result<Finding, W::Error> {
    let half = if receiver { wire::RECEIVER } else { wire::SENDER };
    let (closed, stopped) = (inbox.load(wire::CLOSE)?, inbox.load(half + wire::STOP)?);
    let (aborted, agreed) = (inbox.load(wire::ABORT)?, inbox.load(wire::AGREED)?);
    // The seal is read last, so that a wipe or a dead link is not taken for a restart.
    inbox.acquire()?;
    if let Some(fault) = unsealed(inbox, half, session)? {
        return Ok(Finding::Fault(fault));
    }
    if receiver && closed == wire::stamp(session, count as u16) {
        return Ok(Finding::Closed);
    }
    beat(inbox, half)?;
    inbox.store(half + wire::WAITING, count.wrapping_add(1))?;
    Ok(if let Some(code) = wire::unstamp(session, stopped) {
        Finding::Fault(Fault::Aborted(code))
    } else if let Some(code) = wire::unstamp(session, aborted) {
        Finding::Fault(Fault::PeerAborted(code))
    } else if agreed != session {
        Finding::Fault(Fault::Restarted)
    } else {
        Finding::Nothing
    })
}

#[cold]
#[inline(never)]
fn record<W: Window>(
    inbox: &W,
    receiver: bool,
    session: u32,
    count: u32,
    fault: Fault,
) -> Result<(), W::Error> {
    // Memory that was wiped or went away is no longer this end's to write.
    if matches!(fault, Fault::Wiped | Fault::LinkDown) {
        return Ok(());
    }
    let half = if receiver { wire::RECEIVER } else { wire::SENDER };
    inbox.store(half + wire::FAULT, fault.to_word())?;
    inbox.store(half + wire::FAULT_COUNT, count)?;
    inbox.store(half + wire::FAULT_SESSION, session)?;
    inbox.complete()
}
