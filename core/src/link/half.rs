//! What a sender and a receiver have in common: the session, its faults, and waiting.

use super::fast_path::{FastPath, Geometry};
use super::{Ring, Side};
use crate::wait::{Stop, Wait};
use crate::window::{self, Window};
use crate::wire::link as wire;
use crate::{Error, Fault, protocol::Choice, word};

/// A sender or a receiver. `LINE` is the offset of its line in the control block, and says which.
#[derive(Debug)]
pub(super) struct Half<W, P, const LINE: usize> {
    pub inbox: W,
    /// The peer's inbox, which is never read.
    pub outbox: W,
    /// The next message's slot: in the outbox for a sender, and in the inbox for a receiver.
    pub ring: Ring<P>,
    pub session: u32,
    /// The messages sent, or consumed.
    pub count: u64,
    /// For a sender, the messages that the peer has not yet given credit for. For a receiver, the
    /// bytes of the next message that were already read as a stream.
    pub pending: u32,
    /// What ended the session.
    pub fault: Option<Fault>,
    pub side: Side,
    /// Whether the sender has closed.
    pub closed: bool,
    #[cfg(not(target_os = "none"))]
    fast_geometry: Option<Geometry>,
    /// Whether writes can tear inside a word, in either direction.
    #[cfg(not(target_os = "none"))]
    tears: bool,
}

/// The result of a wait: what it was for, or why the policy stopped it.
pub(super) type Waited<T, W> = Result<Result<T, Stop>, Error<<W as Window>::Error>>;

/// The policy of the calls that never block.
pub(super) struct NoWait;

impl Wait for NoWait {
    #[inline]
    fn pause(&mut self, _: u32) -> Result<(), Stop> {
        Err(Stop::Timeout)
    }
}

impl<W: Window, P: Choice, const LINE: usize> Half<W, P, LINE> {
    pub(super) fn new(
        inbox: W,
        outbox: W,
        ring: Ring<P>,
        session: u32,
        side: Side,
        #[cfg_attr(target_os = "none", expect(unused_variables))] tears: bool,
    ) -> Self {
        Self {
            #[cfg(not(target_os = "none"))]
            tears,
            #[cfg(not(target_os = "none"))]
            fast_geometry: Geometry::of(&ring),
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

    /// The fast path to the next slot, if the ring has one and the session has not ended.
    #[inline(always)]
    pub(super) fn fast_path(&self) -> Option<FastPath<'_, P>> {
        #[cfg(not(target_os = "none"))]
        let geometry = self.fast_geometry.as_ref();
        #[cfg(target_os = "none")]
        let geometry: Option<&Geometry> = None;
        let window = if LINE == wire::SENDER { &self.outbox } else { &self.inbox };
        let ram = window::cached_ram(window).filter(|_| self.fault.is_none())?;
        Some(FastPath { ram, ring: &self.ring, geometry: geometry? })
    }

    /// Notes how many bytes of the next message a receiver has read as a stream. While there are
    /// any, the fast path is off, so that it need not check for them.
    pub(super) fn set_bytes_read(&mut self, bytes: u32) {
        #[cfg(not(target_os = "none"))]
        if bytes != 0 {
            self.fast_geometry = None;
        } else if self.pending != 0 {
            self.fast_geometry = Geometry::of(&self.ring);
        }
        self.pending = bytes;
    }

    /// A lower bound on the messages that this direction's receiver has consumed.
    #[inline]
    pub(super) fn consumed(&self) -> u64 {
        if LINE == wire::SENDER { self.count - u64::from(self.pending) } else { self.count }
    }

    /// Fails if this half already knows that the session has ended.
    #[inline(always)]
    pub(super) fn check_fault(&self) -> Result<(), Error<W::Error>> {
        match self.fault {
            None => Ok(()),
            Some(fault) => Err(Error::Broken { fault, consumed: self.consumed() }),
        }
    }

    /// Ends the session for this half, records `fault` for debuggers, and returns it as an error.
    #[inline(always)]
    pub(super) fn fail(&mut self, fault: Fault) -> Error<W::Error> {
        trace!("side {} ends session {=u32:#x}: {}", self.side, self.session, fault);
        self.fault = Some(fault);
        // Report the fault even if recording it fails.
        let _ = record(&self.inbox, LINE == wire::RECEIVER, self.session, self.count as u32, fault);
        Error::Broken { fault, consumed: self.consumed() }
    }

    /// Ends the session for both halves of both ends.
    pub(super) fn abort(&mut self, code: u8, fault: Fault) -> Result<(), W::Error> {
        let is_first = self.fault.is_none();
        self.fault.get_or_insert(fault);
        // The control block may belong to a later session by now.
        if self.session_fault()?.is_some() {
            return Ok(());
        }
        if is_first {
            self.fail(fault);
        }
        let word = wire::stamp(self.session, code.into());
        self.inbox.store(wire::SENDER + wire::STOP, word)?;
        self.inbox.store(wire::RECEIVER + wire::STOP, word)?;
        // Every message that was sent arrives before the abort, so the peer still delivers it.
        // Pairs with the acquire in `diagnose`.
        self.outbox.fence()?;
        self.announce(wire::ABORT, wire::ABORT_CHECK, word)
    }

    /// Writes the `word` that closes or aborts to `at`. Where writes tear, part of it could pass for
    /// a smaller count or code, so its complement goes to `check_at`.
    #[inline(always)]
    pub(super) fn announce(&self, at: usize, check_at: usize, word: u32) -> Result<(), W::Error> {
        self.outbox.store(at, word)?;
        if self.tears() {
            self.outbox.store(check_at, !word)?;
        }
        self.outbox.notify()
    }

    #[inline(always)]
    fn tears(&self) -> bool {
        #[cfg(not(target_os = "none"))]
        return self.tears;
        #[cfg(target_os = "none")]
        false
    }

    /// Counts a message, here and in the control block.
    #[inline(always)]
    pub(super) fn count_message(&mut self) -> Result<(), W::Error> {
        self.count += 1;
        if self.count as u32 == 0 {
            self.inbox.store(LINE + wire::COUNT_HIGH, (self.count >> 32) as u32)?;
        }
        self.inbox.store(LINE + wire::COUNT, self.count as u32)
    }

    /// The fault, if the control block no longer holds this half's session.
    #[inline(always)]
    pub(super) fn session_fault(&self) -> Result<Option<Fault>, W::Error> {
        session_fault(&self.inbox, LINE, self.session)
    }

    /// Shows that this half is alive.
    pub(super) fn beat(&self) -> Result<(), W::Error> {
        beat(&self.inbox, LINE)
    }

    /// After a poll that found nothing: looks for a reason, and shows that this half waits.
    #[inline(always)]
    fn diagnose(&self) -> Result<Option<Fault>, Error<W::Error>> {
        let (session, count) = (self.session, self.count as u32);
        match diagnose(&self.inbox, LINE == wire::RECEIVER, session, count, self.tears())? {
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
        self.check_fault()?;
        let mut round = 0u32;
        let mut spins = wait.spins();
        let mut fault = None;
        loop {
            if let Some(result) = attempt(self)? {
                return Ok(Ok(result));
            }
            if spins != 0 {
                // Polling again at once would pull the cache line from the peer as it writes.
                core::hint::spin_loop();
                spins -= 1;
                continue;
            }
            // Report a fault only after one more attempt, which delivers what arrived before it.
            if let Some(fault) = fault {
                return Err(self.final_error(fault));
            }
            fault = self.diagnose()?;
            if fault.is_none() {
                match wait.pause(round) {
                    Ok(()) => {
                        round = round.saturating_add(1);
                        spins = wait.spins();
                    }
                    Err(Stop::PeerGone) => fault = Some(Fault::PeerGone),
                    Err(stop) => return Ok(Err(stop)),
                }
            }
        }
    }

    /// The error for `fault`. It looks once more, since a peer may close or abort just as it exits.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn final_error(&mut self, fault: Fault) -> Error<W::Error> {
        match self.diagnose() {
            Ok(found) => self.fail(found.unwrap_or(fault)),
            Err(error) => error,
        }
    }
}

// These are not methods, so that a sender and a receiver share one copy of them in firmware.

/// Why a poll found nothing.
enum Finding {
    Nothing,
    Closed,
    Fault(Fault),
}

#[inline(always)]
fn session_fault<W: Window>(
    inbox: &W,
    line: usize,
    session: u32,
) -> Result<Option<Fault>, W::Error> {
    Ok(match inbox.load(line + wire::SESSION)? {
        found if found == session => None,
        word::ONES => Some(Fault::LinkDown),
        _ => Some(Fault::Wiped),
    })
}

fn beat<W: Window>(inbox: &W, line: usize) -> Result<(), W::Error> {
    let beats = inbox.load(line + wire::HEARTBEAT)?;
    inbox.store(line + wire::HEARTBEAT, beats.wrapping_add(1))
}

/// The word that the peer's [`Half::announce`] wrote to `at`, or 0 if it is not yet whole.
#[inline(always)]
fn announced<W: Window>(
    inbox: &W,
    at: usize,
    check_at: usize,
    tears: bool,
) -> Result<u32, W::Error> {
    let word = inbox.load(at)?;
    // Both words start as zero, so they are each other's complement only once both are whole.
    Ok(if tears && inbox.load(check_at)? != !word { 0 } else { word })
}

#[inline(never)]
fn diagnose<W: Window>(
    inbox: &W,
    receiver: bool,
    session: u32,
    count: u32,
    tears: bool,
) -> Result<Finding, W::Error> {
    let line = if receiver { wire::RECEIVER } else { wire::SENDER };
    let closed = announced(inbox, wire::CLOSE, wire::CLOSE_CHECK, tears)?;
    let stopped = inbox.load(line + wire::STOP)?;
    let aborted = announced(inbox, wire::ABORT, wire::ABORT_CHECK, tears)?;
    let agreed = inbox.load(wire::AGREED)?;
    // Read those before the session, so that a wipe or a dead link is not mistaken for a restart,
    // and before the caller's last poll. Pairs with the fences in `Half::abort` and `Attach::greet`.
    inbox.acquire()?;
    if let Some(fault) = session_fault(inbox, line, session)? {
        return Ok(Finding::Fault(fault));
    }
    if receiver && closed == wire::stamp(session, count as u16) {
        return Ok(Finding::Closed);
    }
    beat(inbox, line)?;
    inbox.store(line + wire::WAITING, count.wrapping_add(1))?;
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
    let line = if receiver { wire::RECEIVER } else { wire::SENDER };
    inbox.store(line + wire::FAULT, fault.to_word())?;
    inbox.store(line + wire::FAULT_COUNT, count)?;
    inbox.store(line + wire::FAULT_SESSION, session)?;
    // Push the record out of any cache, to where a debugger sees it. No barrier pairs with this.
    inbox.complete()
}
