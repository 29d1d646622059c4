//! The sending half of an end.

use super::end::{End, Now, Waited};
use super::{Reservation, shortcut::ONE_LINE};
use crate::protocol::{Choice, Draft, Protocol};
use crate::wait::{Stop, Wait};
use crate::window::{self, Guarantees, Window};
use crate::wire::link as wire;
use crate::{Awaited, Error, Fault, Stall};
use core::ops::RangeInclusive;

/// The lengths for which the next slot is got ready. Longer messages tend to come back to back.
const PREPARED: RangeInclusive<usize> = ONE_LINE + 1..=4096;

/// The sending half of an end.
///
/// When a send returns, the source buffer is free. The bytes reach the peer, and become visible to
/// it, some time later. [`Sender::flush`] waits for the last completion: that they are consumed.
///
/// Dropping it tells the peer nothing; [`Sender::close`] and [`Sender::abort`] do.
#[derive(Debug)]
pub struct Sender<W, P = Protocol> {
    pub(super) end: End<W, P, { wire::SENDER }>,
}

impl<W: Window, P: Choice> End<W, P, { wire::SENDER }> {
    /// Whether the next slot is known to be free.
    #[inline(always)]
    pub(super) fn has_credit(&self) -> bool {
        self.pending < self.ring.slots().into()
    }

    /// Reads the peer's credit. One from another session, or for messages never sent, is ignored.
    #[inline]
    fn take_credit(&mut self) -> Result<(), W::Error> {
        if let Some(consumed) = wire::unstamp::<u16>(self.session, self.inbox.load(wire::CREDIT)?) {
            self.pending = self.pending.min((self.count as u16).wrapping_sub(consumed).into());
        }
        self.inbox.acquire()
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) -> Result<(), W::Error> {
        self.outbox.notify()?;
        self.ring.advance();
        self.pending += 1;
        self.tally()?;
        // Fetch credit now, while the message travels, and not when the next one waits for it.
        if !self.has_credit() {
            self.take_credit()?;
        }
        self.take_heads()?;
        if window::cached_ram(&self.outbox).is_some() && PREPARED.contains(&len) {
            self.take_body(len);
        }
        Ok(())
    }

    /// Takes the next slot's cache lines for another message of `len` bytes, if the slot is free.
    #[inline(never)]
    fn take_body(&self, len: usize) {
        if let Some(ram) = self.outbox.as_ram().filter(|_| self.has_credit()) {
            self.ring.slot().prepare(self.ring.choice, ram, len);
        }
    }

    /// Moves on, after the last write of a message of `len` bytes.
    #[inline(always)]
    pub(super) fn published(
        &mut self,
        written: Result<(), W::Error>,
        len: usize,
    ) -> Result<(), Error<W::Error>> {
        let published = if written.is_ok() { self.advance(len) } else { written };
        // A slot that may be half written cannot take another message in the same epoch.
        published.map_err(|error| {
            self.fault = Some(Fault::Abandoned);
            Error::Window(error)
        })
    }
}

impl<W: Window, P: Choice> Sender<W, P> {
    pub(super) fn new(end: End<W, P, { wire::SENDER }>) -> Self {
        Self { end }
    }

    /// The longest message.
    pub fn capacity(&self) -> usize {
        self.end.ring.capacity()
    }

    /// The link's protocol.
    pub fn protocol(&self) -> Protocol {
        self.end.ring.choice.protocol()
    }

    /// The guarantees of this direction: the weaker of what the two ends stated.
    pub fn guarantees(&self) -> Guarantees {
        self.end.ring.guarantees()
    }

    /// How many messages this session has sent.
    pub fn sent(&self) -> u64 {
        self.end.count
    }

    /// A lower bound on how many of them the peer has consumed.
    pub fn consumed(&self) -> u64 {
        self.end.consumed()
    }

    /// Sends `data` as one message if a slot is free, and says whether one was.
    #[inline]
    pub fn try_send(&mut self, data: &[u8]) -> Result<bool, Error<W::Error>> {
        if self.end.send_short(data)? { Ok(true) } else { self.try_send_any(data) }
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn try_send_any(&mut self, data: &[u8]) -> Result<bool, Error<W::Error>> {
        let free = self.room(data.len(), &mut Now)?.is_ok();
        if free {
            self.finish(&mut Draft::new(data.len()), 0, data)?;
        }
        Ok(free)
    }

    /// Sends `data` as one message, once a slot is free.
    #[inline]
    pub fn send(&mut self, data: &[u8], wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        if self.end.send_short(data)? { Ok(()) } else { self.send_any(data, wait) }
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn send_any(&mut self, data: &[u8], wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        self.room(data.len(), wait)?.map_err(|stop| self.stopped(stop))?;
        self.finish(&mut Draft::new(data.len()), 0, data)
    }

    /// Reserves a slot for a message of `len` bytes, if one is free.
    pub fn try_reserve(
        &mut self,
        len: usize,
    ) -> Result<Option<Reservation<'_, W, P>>, Error<W::Error>> {
        Ok(self.room(len, &mut Now)?.ok().map(|()| Reservation::new(self, len)))
    }

    /// Reserves a slot for a message of `len` bytes, once one is free.
    pub fn reserve(
        &mut self,
        len: usize,
        wait: &mut impl Wait,
    ) -> Result<Reservation<'_, W, P>, Error<W::Error>> {
        self.room(len, wait)?.map_err(|stop| self.stopped(stop))?;
        Ok(Reservation::new(self, len))
    }

    /// Whether the peer has consumed every message.
    pub fn try_flush(&mut self) -> Result<bool, Error<W::Error>> {
        Ok(self.until_pending(0, &mut Now)?.is_ok())
    }

    /// Waits until the peer has consumed every message.
    pub fn flush(&mut self, wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        self.until_pending(0, wait)?.map_err(|stop| self.stopped(stop))
    }

    /// Ends this direction. The peer gets every message, then [`Error::Closed`], as later sends do.
    pub fn close(&mut self) -> Result<(), Error<W::Error>> {
        let end = &mut self.end;
        end.alive()?;
        if let Some(fault) = end.unsealed()? {
            return Err(end.latch(fault));
        }
        end.closed = true;
        // The word carries the count, so it need not be ordered after the messages.
        end.outbox.store(wire::CLOSE, wire::stamp(end.session, end.count as u16))?;
        Ok(end.outbox.notify()?)
    }

    /// Ends the session in both directions. The peer's calls fail with `code`.
    pub fn abort(&mut self, code: u8) -> Result<(), Error<W::Error>> {
        Ok(self.end.abort(code, Fault::Aborted(code))?)
    }

    /// Waits for a free slot for a message of `len` bytes.
    #[inline(always)]
    fn room(&mut self, len: usize, wait: &mut impl Wait) -> Waited<(), W> {
        let (end, slots) = (&self.end, u32::from(self.end.ring.slots()));
        if len > end.ring.capacity() {
            return Err(Error::TooLong { len, room: end.ring.capacity() });
        }
        if end.closed {
            return Err(Error::Closed);
        }
        end.alive()?;
        // Credit is no right to write to a window that has been formatted or attached to since.
        if let Some(fault) = end.unsealed()? {
            return Err(self.end.latch(fault));
        }
        if end.has_credit() {
            return Ok(Ok(()));
        }
        self.until_pending(slots - 1, wait)
    }

    /// Waits until no more than `most` messages lack their credit.
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn until_pending(&mut self, most: u32, wait: &mut impl Wait) -> Waited<(), W> {
        self.end.wait_for(wait, |end| {
            end.take_credit()?;
            Ok((end.pending <= most).then_some(()))
        })
    }

    /// Writes the last `data` of a message, which publishes it.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        draft: &mut Draft,
        offset: usize,
        data: &[u8],
    ) -> Result<(), Error<W::Error>> {
        let end = &mut self.end;
        let written = end.ring.slot().write(end.ring.choice, &end.outbox, draft, offset, data);
        end.published(written, draft.len)
    }

    #[cold]
    fn stopped(&self, stop: Stop) -> Error<W::Error> {
        if stop != Stop::Timeout {
            return Error::Cancelled;
        }
        let ring = &self.end.ring;
        let behind = self.end.pending as u16;
        let slot = ring.index().checked_sub(behind).unwrap_or(ring.index() + ring.slots() - behind);
        let awaited = Awaited::Credit { message: self.consumed(), slot };
        Error::Timeout(Stall { peer: self.end.side.other(), awaited })
    }
}
