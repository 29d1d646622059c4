//! The sending half of an end.

use super::end::{End, Now, Waited};
use super::{Reservation, map};
use crate::protocol::{Choice, Draft, Protocol};
use crate::wait::{Stop, Wait};
use crate::window::{Guarantees, Window};
use crate::{Awaited, Error, Fault, Stall};

/// The sending half of an end.
///
/// When a send returns, the source buffer is free. The bytes reach the peer, and become visible to
/// it, some time later. [`Sender::flush`] waits for the last completion: that they are consumed.
///
/// Dropping it tells the peer nothing; [`Sender::close`] and [`Sender::abort`] do.
#[derive(Debug)]
pub struct Sender<W, P = Protocol> {
    pub(super) end: End<W, P, { map::SENDER }>,
}

impl<W: Window, P: Choice> Sender<W, P> {
    pub(super) fn new(end: End<W, P, { map::SENDER }>) -> Self {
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
        let free = self.room(data.len(), &mut Now)?.is_ok();
        if free {
            self.finish(&mut Draft::new(data.len()), 0, data)?;
        }
        Ok(free)
    }

    /// Sends `data` as one message, once a slot is free.
    #[inline]
    pub fn send(&mut self, data: &[u8], wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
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
        end.outbox.store(map::CLOSE, map::stamp(end.session, end.count as u16))?;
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
        if end.pending < slots {
            return Ok(Ok(()));
        }
        self.until_pending(slots - 1, wait)
    }

    /// Waits until no more than `most` messages lack their credit.
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn until_pending(&mut self, most: u32, wait: &mut impl Wait) -> Waited<(), W> {
        self.end.wait_for(wait, |end| {
            Self::take_credit(end)?;
            Ok((end.pending <= most).then_some(()))
        })
    }

    /// Reads the peer's credit. One from another session, or for messages never sent, is ignored.
    #[inline]
    fn take_credit(end: &mut End<W, P, { map::SENDER }>) -> Result<(), W::Error> {
        if let Some(consumed) = map::unstamp::<u16>(end.session, end.inbox.load(map::CREDIT)?) {
            end.pending = end.pending.min((end.count as u16).wrapping_sub(consumed).into());
        }
        end.inbox.acquire()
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
        let published = (|| {
            end.ring.slot().write(end.ring.choice, &end.outbox, draft, offset, data)?;
            end.outbox.notify()?;
            end.ring.advance();
            end.pending += 1;
            end.tally()?;
            if W::PREFETCHES {
                end.inbox.store(map::NEXT_HEAD, end.ring.slot().head as u32)?;
                if (57..=4096).contains(&draft.len) && end.pending < end.ring.slots().into() {
                    end.ring.slot().prepare(end.ring.choice, &end.outbox, draft.len);
                }
            }
            // Fetch credit now, while the message travels, and not when the next one waits for it.
            if end.pending == end.ring.slots().into() { Self::take_credit(end) } else { Ok(()) }
        })();
        // A slot that may be half written cannot take another message in the same epoch.
        published.map_err(|error| {
            self.end.fault = Some(Fault::Abandoned);
            Error::Window(error)
        })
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
