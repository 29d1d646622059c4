//! The receiving half of an end.

use super::end::{End, Now, Waited};
use crate::protocol::{Choice, Message, Protocol};
use crate::wait::{Stop, Wait};
use crate::window::{Guarantees, Window};
use crate::wire::link as wire;
use crate::{Awaited, Error, Fault, Stall, word};

type Half<W, P> = End<W, P, { wire::RECEIVER }>;

/// The receiving half of an end.
///
/// A call that returns no message may still have written to the buffer that it was given.
#[derive(Debug)]
pub struct Receiver<W, P = Protocol> {
    end: Half<W, P>,
}

impl<W: Window, P: Choice> Half<W, P> {
    /// The next message, once its head has arrived.
    #[inline(always)]
    fn poll(&mut self) -> Result<Option<Message>, Error<W::Error>> {
        match self.ring.slot().poll(self.ring.choice, &self.inbox)? {
            Some(message) if message.len > self.ring.capacity() => {
                Err(self.latch(self.unsealed()?.unwrap_or(Fault::Corrupt)))
            }
            message => Ok(message),
        }
    }

    /// Copies out what has arrived from `offset` on, and returns how much that is.
    #[inline(always)]
    fn read(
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
        self.check_seal().map(|()| read)
    }

    /// Fails if the link died, or a wipe began, before the last read ended.
    #[inline(always)]
    pub(super) fn check_seal(&mut self) -> Result<(), Error<W::Error>> {
        self.inbox.acquire()?;
        match self.unsealed()? {
            None => Ok(()),
            Some(fault) => Err(self.latch(fault)),
        }
    }

    /// Gives back the slot of a message that is wholly proven.
    #[inline(always)]
    pub(super) fn release(&mut self, message: Option<Message>) -> Result<(), Error<W::Error>> {
        let released = self.credit(message);
        // Neither the slot's state nor the peer's credit is known any more.
        released.map_err(|error| {
            self.fault = Some(Fault::LinkDown);
            Error::Window(error)
        })
    }

    #[inline(always)]
    fn credit(&mut self, message: Option<Message>) -> Result<(), W::Error> {
        self.ring.recycle(&self.inbox, message)?;
        self.pending = 0;
        self.tally()?;
        self.outbox.store(wire::CREDIT, wire::stamp(self.session, self.count as u16))?;
        self.outbox.notify()
    }

    #[cold]
    fn stopped(&self, stop: Stop) -> Error<W::Error> {
        match (stop, self.ring.missing(&self.inbox)) {
            (Stop::Timeout, Ok(proof)) => {
                let (message, slot) = (self.count, self.ring.index());
                let awaited = Awaited::Message { message, slot, proof };
                Error::Timeout(Stall { peer: self.side.other(), awaited })
            }
            (Stop::Timeout, Err(error)) => Error::Window(error),
            _ => Error::Cancelled,
        }
    }
}

impl<W: Window, P: Choice> Receiver<W, P> {
    pub(super) fn new(end: Half<W, P>) -> Self {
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

    /// How many messages this session has consumed.
    pub fn consumed(&self) -> u64 {
        self.end.count
    }

    /// Whether the peer has left this session, even if its messages are still to be consumed.
    pub(crate) fn peer_has_restarted(&self) -> Result<bool, W::Error> {
        Ok(self.end.inbox.load(wire::AGREED)? != self.end.session)
    }

    /// Consumes the next message into `buf` and returns its length, if all of it has arrived.
    #[inline]
    pub fn try_recv(&mut self, buf: &mut [u8]) -> Result<Option<usize>, Error<W::Error>> {
        match self.end.recv_short(buf, 0)? {
            None => self.try_recv_any(buf),
            len => Ok(len),
        }
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn try_recv_any(&mut self, buf: &mut [u8]) -> Result<Option<usize>, Error<W::Error>> {
        Ok(self.whole(buf, &mut Now)?.ok())
    }

    /// Consumes the next message into `buf`, once all of it has arrived, and returns its length.
    #[inline]
    pub fn recv(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Result<usize, Error<W::Error>> {
        match self.end.recv_short(buf, wait.spins())? {
            None => self.recv_any(buf, wait),
            Some(len) => Ok(len),
        }
    }

    #[cfg_attr(target_os = "none", inline(always))]
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn recv_any(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Result<usize, Error<W::Error>> {
        self.whole(buf, wait)?.map_err(|stop| self.end.stopped(stop))
    }

    #[inline(always)]
    fn whole(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Waited<usize, W> {
        let mut done = 0;
        self.end.wait_for(
            wait,
            #[inline(always)]
            |end| {
                let Some(message) = end.poll()? else { return Ok(None) };
                if message.len > buf.len() {
                    return Err(Error::TooLong { len: message.len, room: buf.len() });
                }
                if end.ring.slot().worth_reading(end.ring.choice, &end.inbox, message.len)? {
                    done += end.read(message, done, word::range_mut(buf, done, usize::MAX))?;
                }
                if done < message.len {
                    return Ok(None);
                }
                end.release(Some(message)).map(|()| Some(message.len))
            },
        )
    }

    /// The next message, if it has begun to arrive.
    pub fn try_incoming(&mut self) -> Result<Option<Incoming<'_, W, P>>, Error<W::Error>> {
        let message = self.end.wait_for(&mut Now, Half::poll)?.ok();
        Ok(message.map(|message| Incoming { end: &mut self.end, message, proven: 0 }))
    }

    /// The next message, once it has begun to arrive.
    pub fn incoming(
        &mut self,
        wait: &mut impl Wait,
    ) -> Result<Incoming<'_, W, P>, Error<W::Error>> {
        let message =
            self.end.wait_for(wait, Half::poll)?.map_err(|stop| self.end.stopped(stop))?;
        Ok(Incoming { end: &mut self.end, message, proven: 0 })
    }

    /// Reads the messages as one stream of bytes: as many as have arrived and fit, or none.
    ///
    /// The stream ends with [`Error::Closed`].
    pub fn try_read(&mut self, buf: &mut [u8]) -> Result<usize, Error<W::Error>> {
        Ok(self.bytes(buf, &mut Now)?.unwrap_or(0))
    }

    /// Like [`Receiver::try_read`], but waits for at least one byte.
    pub fn read(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Result<usize, Error<W::Error>> {
        self.bytes(buf, wait)?.map_err(|stop| self.end.stopped(stop))
    }

    fn bytes(&mut self, buf: &mut [u8], wait: &mut impl Wait) -> Waited<usize, W> {
        if buf.is_empty() {
            return Ok(Ok(0));
        }
        self.end.wait_for(wait, |end| {
            // Empty messages are skipped, but only a ring's worth between looks at the deadline.
            for _ in 0..=end.ring.slots() {
                let Some(message) = end.poll()? else { break };
                let read = end.read(message, end.pending as usize, buf)?;
                end.pending += read as u32;
                if end.pending as usize >= message.len {
                    end.release(Some(message))?;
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
        self.end.alive()?;
        Ok(self.end.beat()?)
    }

    /// Ends the session in both directions. The peer's calls fail with `code`.
    pub fn abort(&mut self, code: u8) -> Result<(), Error<W::Error>> {
        Ok(self.end.abort(code, Fault::Aborted(code))?)
    }
}

/// A message that has begun to arrive, and can be read block by block meanwhile.
///
/// Every byte that it gives is proven. Until it is released it keeps its slot, and if it is
/// dropped, it is the next message again.
///
/// ```
/// # use dataflag_core::{Error, link::Receiver, wait::Polls, window::Ram};
/// fn sum(rx: &mut Receiver<Ram<'_>>) -> Result<u64, Error> {
///     let mut wait = Polls(1_000_000);
///     let mut message = rx.incoming(&mut wait)?;
///     let (mut sum, mut offset, mut block) = (0, 0, [0; 512]);
///     while offset < message.len() {
///         let read = message.read(offset, &mut block, &mut wait)?;
///         sum += block[..read].iter().map(|&byte| u64::from(byte)).sum::<u64>();
///         offset += read;
///     }
///     message.release(&mut wait)?;
///     Ok(sum)
/// }
///
/// # use dataflag_core::{link, protocol::Protocol, window::Memory};
/// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Auto, 4, 256));
/// # let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &layout)?;
/// tx.try_send(&[2; 200])?;
/// assert_eq!(sum(&mut rx)?, 400);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the message stays in its slot until it is released"]
pub struct Incoming<'a, W, P = Protocol> {
    end: &'a mut Half<W, P>,
    message: Message,
    /// How much of its start has been seen to arrive.
    proven: usize,
}

impl<W: Window, P: Choice> Incoming<'_, W, P> {
    /// The message's length.
    pub fn len(&self) -> usize {
        self.message.len
    }

    /// Whether the message has no bytes.
    pub fn is_empty(&self) -> bool {
        self.message.len == 0
    }

    /// The value in the flag, if the protocol is `signal`.
    pub fn immediate(&self) -> Option<u32> {
        (self.end.ring.choice.protocol() == Protocol::Signal).then_some(self.message.value)
    }

    /// The inbox and the payload's offset in it, where it is raw and whole: under `signal`.
    ///
    /// A DMA engine may drain it, and must have finished before the message is released.
    pub fn raw(&self) -> Option<(&W, usize)> {
        self.immediate().map(|_| (&self.end.inbox, self.end.ring.slot().body))
    }

    /// Copies the bytes from `offset` on that have arrived and fit, and returns how many.
    pub fn try_read(&mut self, offset: usize, buf: &mut [u8]) -> Result<usize, Error<W::Error>> {
        Ok(self.copy(offset, buf, 1, &mut Now)?.unwrap_or(0))
    }

    /// Fills `buf` from `offset` on, up to the message's end, and returns how much that is.
    pub fn read(
        &mut self,
        offset: usize,
        buf: &mut [u8],
        wait: &mut impl Wait,
    ) -> Result<usize, Error<W::Error>> {
        self.copy(offset, buf, usize::MAX, wait)?.map_err(|stop| self.end.stopped(stop))
    }

    /// Copies at least `least` bytes, or all that fit and exist.
    fn copy(
        &mut self,
        offset: usize,
        buf: &mut [u8],
        least: usize,
        wait: &mut impl Wait,
    ) -> Waited<usize, W> {
        let message = self.message;
        let least = least.min(buf.len()).min(message.len.saturating_sub(offset));
        let mut done = 0;
        let result = self.end.wait_for(wait, |end| {
            done += end.read(message, offset + done, word::range_mut(buf, done, usize::MAX))?;
            Ok((done >= least).then_some(done))
        });
        if offset <= self.proven {
            self.proven = self.proven.max(offset + done);
        }
        result
    }

    /// Consumes the message, read or not, if all of it has arrived. Says whether it had.
    pub fn try_release(mut self) -> Result<bool, Error<W::Error>> {
        Ok(self.finish(&mut Now)?.is_ok())
    }

    /// Consumes the message, read or not, once all of it has arrived.
    pub fn release(mut self, wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        self.finish(wait)?.map_err(|stop| self.end.stopped(stop))
    }

    fn finish(&mut self, wait: &mut impl Wait) -> Waited<(), W> {
        if self.raw().is_some() {
            self.proven = self.message.len;
        }
        // A write that nobody waited for could land in the slot's next message.
        while self.proven < self.message.len {
            if let Err(stop) = self.copy(self.proven, &mut [0; 512], usize::MAX, wait)? {
                return Ok(Err(stop));
            }
        }
        self.end.alive()?;
        self.end.read(self.message, 0, &mut [])?;
        self.end.release(Some(self.message)).map(Ok)
    }
}
