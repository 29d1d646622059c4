//! The sending half of an end.
//!
//! Every send has three steps: wait for a free slot, write the message to it, and advance to the
//! next. A slot is free once the peer has given *credit* for the last message that was in it.

use super::half::{Half, NoWait, Waited};
use super::{Reservation, fast_path::ONE_LINE};
use crate::protocol::{Choice, Draft, Protocol};
use crate::wait::{Stop, Wait};
use crate::window::{self, Guarantees, Window};
use crate::wire::link as wire;
use crate::{Awaited, Error, Fault, Stall};
use core::ops::{Deref, RangeInclusive};

/// After a message of such a length, the next slot's body is prefetched. Shorter ones have no body,
/// and longer ones tend to come back to back, which leaves no time to hide a prefetch in.
const PREFETCHED: RangeInclusive<usize> = ONE_LINE + 1..=4096;

type SenderHalf<W, P> = Half<W, P, { wire::SENDER }>;

/// The sending half of an end.
///
/// When a send returns, the source buffer is free. The bytes reach the peer, and become visible to
/// it, some time later. [`Sender::flush`] waits until the peer has consumed them.
///
/// Dropping it tells the peer nothing; [`Sender::close`] and [`Sender::abort`] do.
///
/// # Errors
/// - [`Error::TooLong`]: the message exceeds [`Sender::capacity`].
/// - [`Error::Timeout`], [`Error::Cancelled`]: the wait ended, and nothing was sent. Call again.
/// - [`Error::Closed`]: a send or a reservation came after [`Sender::close`].
/// - [`Error::Broken`]: the session is over. Attach again.
/// - [`Error::Window`]: an access failed. If that was during a message, the session is over too.
#[derive(Debug)]
pub struct Sender<W, P = Protocol> {
    pub(super) half: SenderHalf<W, P>,
}

impl<W: Window, P: Choice> Sender<W, P> {
    /// The longest message.
    pub fn capacity(&self) -> usize {
        self.half.ring.capacity()
    }

    /// The inbox and the outbox, for the host to set up waking.
    #[doc(hidden)]
    pub fn windows(&mut self) -> (&mut W, &mut W) {
        (&mut self.half.inbox, &mut self.half.outbox)
    }

    /// The link's protocol.
    pub fn protocol(&self) -> Protocol {
        self.half.ring.choice.protocol()
    }

    /// The guarantees of this direction: the weaker of what the two ends stated.
    pub fn guarantees(&self) -> Guarantees {
        self.half.ring.guarantees()
    }

    /// How many messages this session has sent.
    pub fn sent(&self) -> u64 {
        self.half.count
    }

    /// A lower bound on how many of them the peer has consumed.
    pub fn consumed(&self) -> u64 {
        self.half.consumed()
    }

    /// Sends `data` as one message if a slot is free, and says whether one was.
    #[inline]
    pub fn try_send(&mut self, data: &[u8]) -> Result<bool, Error<W::Error>> {
        if self.send_fast(data)? { Ok(true) } else { self.try_send_general(data) }
    }

    /// Sends `data` as one message, once a slot is free.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn send(&mut self, data: &[u8], wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        if self.send_fast(data)? { Ok(()) } else { self.send_general(data, wait) }
    }

    /// Sends `pieces`, one after another, as one message if a slot is free. Says whether one was.
    pub fn try_send_vectored(
        &mut self,
        pieces: &[impl Deref<Target = [u8]>],
    ) -> Result<bool, Error<W::Error>> {
        match self.try_reserve(total_len(pieces))? {
            Some(slot) => slot.gather(pieces).map(|()| true),
            None => Ok(false),
        }
    }

    /// Sends `pieces`, one after another, as one message, once a slot is free.
    ///
    /// It works on every protocol, with pieces of any length.
    pub fn send_vectored(
        &mut self,
        pieces: &[impl Deref<Target = [u8]>],
        wait: &mut impl Wait,
    ) -> Result<(), Error<W::Error>> {
        self.reserve(total_len(pieces), wait)?.gather(pieces)
    }

    /// Reserves a slot for a message of `len` bytes, if one is free.
    pub fn try_reserve(
        &mut self,
        len: usize,
    ) -> Result<Option<Reservation<'_, W, P>>, Error<W::Error>> {
        Ok(self.wait_for_slot(len, &mut NoWait)?.ok().map(|()| Reservation::new(self, len)))
    }

    /// Reserves a slot for a message of `len` bytes, once one is free.
    pub fn reserve(
        &mut self,
        len: usize,
        wait: &mut impl Wait,
    ) -> Result<Reservation<'_, W, P>, Error<W::Error>> {
        self.wait_for_slot(len, wait)?.map_err(|stop| self.stop_error(stop))?;
        Ok(Reservation::new(self, len))
    }

    /// Whether the peer has consumed every message.
    pub fn try_flush(&mut self) -> Result<bool, Error<W::Error>> {
        Ok(self.wait_for_credit(0, &mut NoWait)?.is_ok())
    }

    /// Waits until the peer has consumed every message.
    pub fn flush(&mut self, wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        self.wait_for_credit(0, wait)?.map_err(|stop| self.stop_error(stop))
    }

    /// Ends this direction. The peer receives every message, and then [`Error::Closed`].
    pub fn close(&mut self) -> Result<(), Error<W::Error>> {
        let half = &mut self.half;
        half.check_may_write()?;
        half.closed = true;
        // No barrier is needed: the word says how many messages the peer must consume first.
        let word = wire::stamp(half.session, half.count as u16);
        Ok(half.announce(wire::CLOSE, wire::CLOSE_CHECK, word)?)
    }

    /// Ends the session in both directions. The peer's calls fail with `code`.
    pub fn abort(&mut self, code: u8) -> Result<(), Error<W::Error>> {
        Ok(self.half.abort(code, Fault::Aborted(code))?)
    }

    /// Sends `data` on the fast path, and says whether it did. If the message is long, or anything
    /// is in its way, the general path waits or reports the error.
    #[inline(always)]
    fn send_fast(&mut self, data: &[u8]) -> Result<bool, Error<W::Error>> {
        let half = &self.half;
        let Some(path) = half.fast_path() else { return Ok(false) };
        if half.closed || !half.has_credit() || !path.is_short(data.len()) {
            return Ok(false);
        }
        if half.session_fault()?.is_some() || path.write(data).is_none() {
            return Ok(false);
        }
        self.half.finish_message(Ok(()), data.len()).map(|()| true)
    }

    // On a host the general path is not inlined, so that callers hold only the fast path. Firmware
    // has no fast path, and is smaller with it inlined.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn try_send_general(&mut self, data: &[u8]) -> Result<bool, Error<W::Error>> {
        let free = self.wait_for_slot(data.len(), &mut NoWait)?.is_ok();
        if free {
            self.write_last(&mut Draft::new(data.len()), 0, data)?;
        }
        Ok(free)
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn send_general(&mut self, data: &[u8], wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        self.wait_for_slot(data.len(), wait)?.map_err(|stop| self.stop_error(stop))?;
        self.write_last(&mut Draft::new(data.len()), 0, data)
    }

    /// Checks that a message of `len` bytes may be sent, and waits until the next slot is free.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn wait_for_slot(&mut self, len: usize, wait: &mut impl Wait) -> Waited<(), W> {
        if len > self.capacity() {
            return Err(Error::TooLong { len, room: self.capacity() });
        }
        if self.half.closed {
            return Err(Error::Closed);
        }
        self.half.check_may_write()?;
        if self.half.has_credit() {
            return Ok(Ok(()));
        }
        self.wait_for_credit(u32::from(self.half.ring.slots()) - 1, wait)
    }

    /// Waits until at most `max_pending` messages are without credit.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn wait_for_credit(&mut self, max_pending: u32, wait: &mut impl Wait) -> Waited<(), W> {
        self.half.wait_for(
            wait,
            #[inline(always)]
            |half| {
                half.read_credit()?;
                Ok((half.pending <= max_pending).then_some(()))
            },
        )
    }

    /// Writes `data`, the rest of a message from `offset` on, which lets the peer receive it.
    #[inline(always)]
    pub(super) fn write_last(
        &mut self,
        draft: &mut Draft,
        offset: usize,
        data: &[u8],
    ) -> Result<(), Error<W::Error>> {
        let half = &mut self.half;
        let written = half.ring.slot().write(half.ring.choice, &half.outbox, draft, offset, data);
        half.finish_message(written, draft.len)
    }

    /// Lets the peer receive the raw payload that lies in the next slot.
    pub(super) fn publish_raw(&mut self, draft: &Draft) -> Result<(), Error<W::Error>> {
        let half = &mut self.half;
        let written = half.ring.slot().publish_raw(half.ring.choice, &half.outbox, draft);
        half.finish_message(written, draft.len)
    }

    /// The error for a wait that its policy stopped. A timeout names the oldest pending message.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), cold)]
    fn stop_error(&self, stop: Stop) -> Error<W::Error> {
        match stop {
            Stop::Timeout => {}
            Stop::WatchFailed => return Error::WatchFailed,
            _ => return Error::Cancelled,
        }
        let ring = &self.half.ring;
        let slot = ring.index_after(ring.slots() - self.half.pending as u16);
        let awaited = Awaited::Credit { message: self.consumed(), slot };
        Error::Timeout(Stall { peer: self.half.side.other(), awaited })
    }
}

fn total_len(pieces: &[impl Deref<Target = [u8]>]) -> usize {
    pieces.iter().fold(0, |len, piece| len.saturating_add(piece.len()))
}

impl<W: Window, P: Choice> SenderHalf<W, P> {
    /// Whether the next slot is known to be free.
    #[inline]
    fn has_credit(&self) -> bool {
        self.pending < self.ring.slots().into()
    }

    /// Fails if the session has ended. Credit alone is not enough: the window may have been
    /// reformatted, or another end attached in this one's place, since it was given.
    #[inline(always)]
    fn check_may_write(&mut self) -> Result<(), Error<W::Error>> {
        self.check_fault()?;
        match self.session_fault()? {
            None => Ok(()),
            Some(fault) => Err(self.fail(fault)),
        }
    }

    /// Reads the peer's credit. One from another session, or for messages never sent, is ignored.
    #[inline]
    fn read_credit(&mut self) -> Result<(), W::Error> {
        if let Some(consumed) = wire::unstamp::<u16>(self.session, self.inbox.load(wire::CREDIT)?) {
            self.pending = self.pending.min((self.count as u16).wrapping_sub(consumed).into());
        }
        // Read the credit before writing to the slots that it frees. Pairs with the barrier in
        // `Cursor::recycle`, which finishes the peer's use of a slot before it writes the credit.
        self.inbox.acquire()
    }

    /// Advances past a message of `len` bytes if it was `written`, and ends the session if not.
    #[inline(always)]
    fn finish_message(
        &mut self,
        written: Result<(), W::Error>,
        len: usize,
    ) -> Result<(), Error<W::Error>> {
        let finished = if written.is_ok() { self.advance(len) } else { written };
        finished.map_err(|error| {
            // The slot may hold proofs of this epoch, which would pass for another message's.
            self.fault = Some(Fault::Abandoned);
            Error::Window(error)
        })
    }

    /// Notifies the peer of a message of `len` bytes, counts it, and gets ready for the next.
    #[inline(always)]
    fn advance(&mut self, len: usize) -> Result<(), W::Error> {
        self.outbox.notify()?;
        self.ring.advance();
        self.pending += 1;
        self.count_message()?;
        // Read credit now, while the message travels, so that the next send need not wait for it.
        if !self.has_credit() {
            self.read_credit()?;
        }
        // A write is fastest to a cache line that this core already owns.
        self.prefetch_heads()?;
        if window::cached_ram(&self.outbox).is_some() && PREFETCHED.contains(&len) {
            self.prefetch_body(len);
        }
        Ok(())
    }

    /// Prefetches the head of the slot after next, if that slot is free.
    ///
    /// The peer is polling the next head, and would pull its cache line straight back. So this only
    /// notes its offset, for this end's receiver to prefetch when a reply is due (`FastPath::read`).
    #[inline(always)]
    fn prefetch_heads(&self) -> Result<(), W::Error> {
        let Some(path) = self.fast_path() else { return Ok(()) };
        let next_head = path.slot().head;
        if self.pending + 2 <= self.ring.slots().into() {
            path.ram.prefetch_to_write(path.head_after(1));
        }
        self.inbox.store(wire::NEXT_HEAD, next_head as u32)
    }

    /// Prefetches the next slot's body, if it is free, for another message of `len` bytes.
    #[inline(never)]
    fn prefetch_body(&self, len: usize) {
        if let Some(ram) = self.outbox.as_ram().filter(|_| self.has_credit()) {
            self.ring.slot().prefetch_body(self.ring.choice, ram, len);
        }
    }
}
