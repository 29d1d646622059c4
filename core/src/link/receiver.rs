//! The receiving half of an end.
//!
//! Every receive has three steps: poll the next slot's head, copy out the bytes that are proven,
//! and consume the message, which gives its slot back to the peer as *credit*.

use super::Incoming;
use super::half::{Half, NoWait, Waited};
use crate::protocol::{Choice, Message, Protocol};
use crate::wait::{Stop, Wait};
use crate::window::{Guarantees, Window};
use crate::wire::link as wire;
use crate::{Awaited, Error, Fault, Stall, word};

pub(super) type ReceiverHalf<W, P> = Half<W, P, { wire::RECEIVER }>;

/// The receiving half of an end.
///
/// A call that returns no message may still have written to the buffer that it was given.
///
/// # Errors
/// - [`Error::TooLong`]: the buffer is too small. The message stays, for a larger one.
/// - [`Error::PartlyRead`]: [`Receiver::read`] took the start of the message. Read the rest too.
/// - [`Error::Timeout`], [`Error::Cancelled`]: the wait ended, and nothing is lost. Call again.
/// - [`Error::Closed`]: the peer has closed, and every message has been received.
/// - [`Error::Broken`]: the session is over. Attach again.
/// - [`Error::Window`]: an access failed. If that was while giving credit, the session is over too.
#[derive(Debug)]
pub struct Receiver<W, P = Protocol> {
    pub(super) half: ReceiverHalf<W, P>,
}

impl<W: Window, P: Choice> ReceiverHalf<W, P> {
    /// Consumes the next message on the fast path, if it is short and arrives within `spins` more
    /// polls. Otherwise the general path receives it, waits, or reports the error.
    #[inline(always)]
    fn recv_fast(&mut self, buf: &mut [u8], spins: u32) -> Result<Option<usize>, Error<W::Error>> {
        let (Some(path), Some(outbox)) = (self.fast_path(), self.outbox.as_ram()) else {
            return Ok(None);
        };
        let Some(len) = path.read(buf, spins, outbox) else { return Ok(None) };
        self.check_session()?;
        self.consume(None).map(|()| Some(len))
    }

    /// The next message, if its head has arrived. An impossible length ends the session.
    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Message>, Error<W::Error>> {
        match self.ring.slot().poll(self.ring.choice, &self.inbox)? {
            Some(message) if message.len > self.ring.capacity() => {
                Err(self.fail(self.session_fault()?.unwrap_or(Fault::Corrupt)))
            }
            message => Ok(message),
        }
    }

    /// Fails if the start of the next message was read as a stream, and so cannot be given again.
    #[inline(always)]
    fn check_unread(&self) -> Result<(), Error<W::Error>> {
        self.check_fault()?;
        if self.pending == 0 { Ok(()) } else { Err(Error::PartlyRead(self.pending as usize)) }
    }

    /// Waits for the head of a message that is known to be of this session.
    fn wait_for_head(&mut self, wait: &mut impl Wait) -> Waited<Message, W> {
        self.check_unread()?;
        self.wait_for(wait, |half| match half.poll()? {
            Some(message) => half.check_session().map(|()| Some(message)),
            None => Ok(None),
        })
    }

    /// Copies out what has arrived from `offset` on, and returns how much that is.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        message: Message,
        offset: usize,
        buf: &mut [u8],
    ) -> Result<usize, Error<W::Error>> {
        let buf = word::range_mut(buf, 0, message.len.saturating_sub(offset));
        let read = match buf.len() {
            0 => 0,
            _ => self.ring.slot().read(self.ring.choice, &self.inbox, message, offset, buf)?,
        };
        self.check_session().map(|()| read)
    }

    /// Fails if the inbox was wiped or went away, since the bytes just read may then be garbage.
    #[inline(always)]
    pub(super) fn check_session(&mut self) -> Result<(), Error<W::Error>> {
        // Read the payload before the session. Pairs with the `complete` in `Attach::begin`, which
        // clears the session before a new end scrubs the slots.
        self.inbox.acquire()?;
        match self.session_fault()? {
            None => Ok(()),
            Some(fault) => Err(self.fail(fault)),
        }
    }

    /// Gives back the slot of a message that has wholly arrived. The fast path passes `None`,
    /// since `line` blocks leave nothing in the slot to undo.
    #[inline(always)]
    pub(super) fn consume(&mut self, message: Option<Message>) -> Result<(), Error<W::Error>> {
        self.give_credit(message).map_err(|error| {
            // Neither the slot's state nor the peer's credit is known any more.
            self.fault = Some(Fault::LinkDown);
            Error::Window(error)
        })
    }

    #[inline(always)]
    fn give_credit(&mut self, message: Option<Message>) -> Result<(), W::Error> {
        self.ring.recycle(&self.inbox, message)?;
        self.count_message()?;
        self.outbox.store(wire::CREDIT, wire::stamp(self.session, self.count as u16))?;
        self.outbox.notify_credit()
    }

    /// The error for a wait that its policy stopped. A timeout names the first missing proof.
    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), cold)]
    pub(super) fn stop_error(&self, stop: Stop) -> Error<W::Error> {
        match stop {
            Stop::Timeout => {}
            Stop::WatchFailed => return Error::WatchFailed,
            _ => return Error::Cancelled,
        }
        match self.ring.missing_proof(&self.inbox) {
            Ok(proof) => {
                let slot = self.ring.index();
                let awaited = Awaited::Message { message: self.count, slot, proof };
                Error::Timeout(Stall { peer: self.side.other(), awaited })
            }
            Err(error) => Error::Window(error),
        }
    }
}

impl<W: Window, P: Choice> Receiver<W, P> {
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

    /// How many messages this session has consumed.
    pub fn consumed(&self) -> u64 {
        self.half.count
    }

    /// Whether the peer has left this session, even if its messages are still to be consumed.
    pub(crate) fn peer_has_restarted(&self) -> Result<bool, W::Error> {
        Ok(self.half.inbox.load(wire::AGREED)? != self.half.session)
    }

    /// Consumes the next message into `buf` and returns its length, if all of it has arrived.
    #[inline]
    pub fn try_recv(&mut self, buf: &mut [u8]) -> Result<Option<usize>, Error<W::Error>> {
        match self.half.recv_fast(buf, 0)? {
            None => self.try_recv_general(buf),
            len => Ok(len),
        }
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn try_recv_general(&mut self, buf: &mut [u8]) -> Result<Option<usize>, Error<W::Error>> {
        Ok(self.wait_for_message(buf, &mut NoWait)?.ok())
    }

    /// Consumes the next message into `buf`, once all of it has arrived, and returns its length.
    #[inline]
    pub fn recv(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Result<usize, Error<W::Error>> {
        match self.half.recv_fast(buf, wait.spins())? {
            None => self.recv_general(buf, wait),
            Some(len) => Ok(len),
        }
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn recv_general(
        &mut self,
        buf: &mut [u8],
        wait: &mut impl Wait,
    ) -> Result<usize, Error<W::Error>> {
        self.wait_for_message(buf, wait)?.map_err(|stop| self.half.stop_error(stop))
    }

    /// Copies the next message to `buf` as it arrives, and consumes it once it is whole.
    #[inline(always)]
    fn wait_for_message(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Waited<usize, W> {
        self.half.check_unread()?;
        let mut done = 0;
        self.half.wait_for(
            wait,
            #[inline(always)]
            |half| {
                let Some(message) = half.poll()? else { return Ok(None) };
                if message.len > buf.len() {
                    return Err(Error::TooLong { len: message.len, room: buf.len() });
                }
                if half.ring.slot().worth_reading(half.ring.choice, &half.inbox, message.len)? {
                    done += half.read(message, done, word::range_mut(buf, done, usize::MAX))?;
                }
                if done < message.len {
                    return Ok(None);
                }
                half.consume(Some(message)).map(|()| Some(message.len))
            },
        )
    }

    /// The next message, if it has begun to arrive.
    pub fn try_incoming(&mut self) -> Result<Option<Incoming<'_, W, P>>, Error<W::Error>> {
        let message = self.half.wait_for_head(&mut NoWait)?.ok();
        Ok(message.map(|message| Incoming::new(&mut self.half, message)))
    }

    /// The next message, once it has begun to arrive.
    pub fn incoming(
        &mut self,
        wait: &mut impl Wait,
    ) -> Result<Incoming<'_, W, P>, Error<W::Error>> {
        let message = self.half.wait_for_head(wait)?.map_err(|stop| self.half.stop_error(stop))?;
        Ok(Incoming::new(&mut self.half, message))
    }

    /// Reads the messages as one stream of bytes: as many as have arrived and fit, or none.
    ///
    /// The stream ends with [`Error::Closed`]. The calls that take whole messages work again
    /// whenever a read has stopped at the end of one.
    pub fn try_read(&mut self, buf: &mut [u8]) -> Result<usize, Error<W::Error>> {
        Ok(self.wait_for_bytes(buf, &mut NoWait)?.unwrap_or(0))
    }

    /// Like [`Receiver::try_read`], but waits for at least one byte.
    pub fn read(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Result<usize, Error<W::Error>> {
        self.wait_for_bytes(buf, wait)?.map_err(|stop| self.half.stop_error(stop))
    }

    /// Copies at least one byte of the stream, and consumes each message that is read to its end.
    fn wait_for_bytes(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Waited<usize, W> {
        if buf.is_empty() {
            return Ok(Ok(0));
        }
        self.half.wait_for(wait, |half| {
            // Skip empty messages, but only one ring of them before checking the deadline.
            for _ in 0..=half.ring.slots() {
                let Some(message) = half.poll()? else { break };
                let read = half.read(message, half.pending as usize, buf)?;
                let done = half.pending + read as u32;
                if (done as usize) < message.len {
                    half.set_bytes_read(done);
                } else {
                    half.set_bytes_read(0);
                    half.consume(Some(message))?;
                }
                if message.len != 0 {
                    return Ok((read != 0).then_some(read));
                }
            }
            Ok(None)
        })
    }

    /// Shows debuggers that this end is alive while it is busy elsewhere. Polls do so too.
    pub fn beat(&mut self) -> Result<(), Error<W::Error>> {
        self.half.check_fault()?;
        Ok(self.half.beat()?)
    }

    /// Ends the session in both directions. The peer's calls fail with `code`.
    pub fn abort(&mut self, code: u8) -> Result<(), Error<W::Error>> {
        Ok(self.half.abort(code, Fault::Aborted(code))?)
    }
}
