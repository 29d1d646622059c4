//! A message that is read in pieces, or in place.

use super::half::{NoWait, Waited};
use super::receiver::ReceiverHalf;
use crate::protocol::{Choice, Message, Protocol};
use crate::{Error, wait::Wait, window::Window, word};

/// A message that has begun to arrive, and can be read block by block meanwhile.
///
/// Every byte that it gives is proven. It keeps its slot until it is released. If it is dropped
/// instead, it is the next message again. Its calls fail as a [`Receiver`](super::Receiver)'s do.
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
    pub(super) half: &'a mut ReceiverHalf<W, P>,
    message: Message,
    /// How many bytes, from its start, have been seen to arrive.
    proven: usize,
}

impl<'a, W: Window, P: Choice> Incoming<'a, W, P> {
    pub(super) fn new(half: &'a mut ReceiverHalf<W, P>, message: Message) -> Self {
        Self { half, message, proven: 0 }
    }

    /// The message's length.
    pub fn len(&self) -> usize {
        self.message.len
    }

    /// Whether the message has no bytes.
    pub fn is_empty(&self) -> bool {
        self.message.len == 0
    }

    /// How many bytes from its start have been seen to arrive. The C API, which cannot keep a
    /// borrow between calls, carries this over to the same message's next `Incoming`.
    #[doc(hidden)]
    pub fn proven(&mut self) -> &mut usize {
        &mut self.proven
    }

    /// The value in the flag, if the protocol is `signal`.
    pub fn immediate(&self) -> Option<u32> {
        (self.half.ring.choice.protocol() == Protocol::Signal).then_some(self.message.value)
    }

    /// The inbox and the payload's offset in it, if the payload is raw. All of it has then arrived.
    ///
    /// Under `signal` every payload is raw. Under `auto`, long ones and those that were filled in
    /// place are, unless nothing orders writes.
    ///
    /// A DMA engine may drain it, and must have finished before the message is released. What was
    /// read this way is known to be the message only once the release has succeeded.
    pub fn raw(&self) -> Option<(&W, usize)> {
        let slot = self.half.ring.slot();
        slot.holds_raw(self.half.ring.choice, self.message).then_some((&self.half.inbox, slot.body))
    }

    /// Copies the bytes from `offset` on that have arrived and fit, and returns how many.
    pub fn try_read(&mut self, offset: usize, buf: &mut [u8]) -> Result<usize, Error<W::Error>> {
        Ok(self.copy(offset, buf, 1, &mut NoWait)?.unwrap_or(0))
    }

    /// Fills `buf` from `offset` on, up to the message's end, and returns how much that is.
    pub fn read(
        &mut self,
        offset: usize,
        buf: &mut [u8],
        wait: &mut impl Wait,
    ) -> Result<usize, Error<W::Error>> {
        self.copy(offset, buf, usize::MAX, wait)?.map_err(|stop| self.half.stop_error(stop))
    }

    /// Copies at least `least` bytes, or fewer if `buf` or the message ends before that.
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
        let result = self.half.wait_for(wait, |half| {
            done += half.read(message, offset + done, word::range_mut(buf, done, usize::MAX))?;
            Ok((done >= least).then_some(done))
        });
        if offset <= self.proven {
            self.proven = self.proven.max(offset + done);
        }
        result
    }

    /// Consumes the message, read or not, if all of it has arrived. Says whether it had.
    pub fn try_release(mut self) -> Result<bool, Error<W::Error>> {
        Ok(self.wait_and_consume(&mut NoWait)?.is_ok())
    }

    /// Consumes the message, read or not, once all of it has arrived.
    pub fn release(mut self, wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        self.wait_and_consume(wait)?.map_err(|stop| self.half.stop_error(stop))
    }

    fn wait_and_consume(&mut self, wait: &mut impl Wait) -> Waited<(), W> {
        if let Some((inbox, _)) = self.raw() {
            // Finish any writes in place before the credit, or they could land in the slot's next
            // message. Pairs with the sender's acquire after it reads the credit.
            if let Some(ram) = inbox.as_ram() {
                let Ok(()) = ram.complete();
            }
            self.proven = self.message.len;
        }
        // Wait for the unread bytes too: a late write would land in the slot's next message.
        while self.proven < self.message.len {
            if let Err(stop) = self.copy(self.proven, &mut [0; 512], usize::MAX, wait)? {
                return Ok(Err(stop));
            }
        }
        self.half.check_fault()?;
        self.half.check_session()?;
        self.half.consume(Some(self.message)).map(Ok)
    }
}
