//! A message that is written in pieces.

use super::Sender;
use crate::protocol::{Choice, Draft, Protocol};
use crate::{Error, Fault, block, window::Window, word};

/// A slot that is reserved for a message of a known length.
///
/// Pieces are appended, and every whole block leaves at once, so the peer can start on a message
/// before it is finished. The end of the message is held back until [`Reservation::commit`].
///
/// Dropping it before anything has left frees the slot. Dropping it later aborts the session,
/// because a proof that is out cannot be taken back.
///
/// ```
/// # use dataflag_core::{Error, link::Sender, wait::Polls, window::Ram};
/// fn send_frame(tx: &mut Sender<Ram<'_>>, header: &[u8], body: &[u8]) -> Result<(), Error> {
///     let mut slot = tx.reserve(header.len() + body.len(), &mut Polls(1_000_000))?;
///     slot.write(header)?;
///     slot.write(body)?;
///     slot.commit()
/// }
///
/// # use dataflag_core::{link, protocol::Protocol, window::Memory};
/// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Auto, 4, 256));
/// # let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &layout)?;
/// send_frame(&mut tx, b"head", b"body")?;
/// assert_eq!(rx.try_recv(&mut [0; 8])?, Some(8));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is sent until the reservation is committed"]
pub struct Reservation<'a, W: Window, P: Choice = Protocol> {
    sender: &'a mut Sender<W, P>,
    draft: Draft,
    /// The bytes that have left.
    sent: usize,
    /// The bytes after those: less than a granule, or the message's last.
    held: heapless::Vec<u8, { block::MAX_SIZE }>,
}

impl<'a, W: Window, P: Choice> Reservation<'a, W, P> {
    pub(super) fn new(sender: &'a mut Sender<W, P>, len: usize) -> Self {
        Self { sender, draft: Draft::new(len), sent: 0, held: heapless::Vec::new() }
    }

    /// The offset in the message at which the next write lands.
    pub fn offset(&self) -> usize {
        self.sent + self.held.len()
    }

    /// Appends `data`.
    pub fn write(&mut self, mut data: &[u8]) -> Result<(), Error<W::Error>> {
        let (len, room) = (self.offset().saturating_add(data.len()), self.draft.len);
        if len > room {
            return Err(Error::TooLong { len, room });
        }
        let ring = &self.sender.end.ring;
        let granule = ring.slot().granule(ring.choice, room).max(1);
        while !data.is_empty() {
            // Whole granules go straight from `data`, short of the message's last byte.
            let direct = data.len().min(room - self.offset() - 1) / granule * granule;
            let piece;
            if self.held.is_empty() && direct != 0 {
                (piece, data) = word::split(data, direct);
                Self::emit(self.sender, &mut self.draft, &mut self.sent, piece)?;
                continue;
            }
            (piece, data) = word::split(data, granule - self.held.len());
            // No granule exceeds the buffer.
            let _ = self.held.extend_from_slice(piece);
            if self.held.len() == granule && self.offset() < room {
                let emitted = Self::emit(self.sender, &mut self.draft, &mut self.sent, &self.held);
                self.held.clear();
                emitted?;
            }
        }
        Ok(self.sender.end.outbox.notify()?)
    }

    fn emit(
        sender: &mut Sender<W, P>,
        draft: &mut Draft,
        sent: &mut usize,
        data: &[u8],
    ) -> Result<(), W::Error> {
        let end = &mut sender.end;
        // This stays set if the reservation is leaked, so the slot is never written again.
        end.fault = Some(Fault::Abandoned);
        end.ring.slot().write(end.ring.choice, &end.outbox, draft, *sent, data)?;
        *sent += data.len();
        Ok(())
    }

    /// Sets the 32-bit value that `signal` carries in its flag.
    pub fn set_immediate(&mut self, value: u32) -> Result<(), Error<W::Error>> {
        match self.sender.protocol() {
            Protocol::Signal => self.draft.value = value,
            other => return Err(Error::NoImmediate(other)),
        }
        Ok(())
    }

    /// The peer's inbox and the payload's offset in it, where the protocol lets anything fill it.
    ///
    /// That is `signal`: its payload is raw, and its proof does not depend on the bytes. Write
    /// them in any order, with a DMA engine say, then call [`Reservation::commit_raw`].
    ///
    /// ```
    /// # use dataflag_core::{Error, wait::Polls, window::Window};
    /// # use dataflag_core::{link, protocol::Protocol, window::Memory};
    /// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Signal, 4, 256));
    /// # let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &layout)?;
    /// let slot = tx.reserve(8, &mut Polls(100))?;
    /// let (window, at) = slot.raw().expect("the protocol is signal");
    /// window.write(at + 4, b"last")?;
    /// window.write(at, b"1st,")?;
    /// slot.commit_raw()?;
    ///
    /// let mut buf = [0; 8];
    /// rx.try_recv(&mut buf)?;
    /// assert_eq!(&buf, b"1st,last");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn raw(&self) -> Option<(&W, usize)> {
        let end = &self.sender.end;
        (self.sender.protocol() == Protocol::Signal).then(|| (&end.outbox, end.ring.slot().body))
    }

    /// Publishes a message whose bytes from [`Reservation::offset`] on were filled in through
    /// [`Reservation::raw`]. Those writes must be complete, or be ones that the window's barriers
    /// order.
    pub fn commit_raw(mut self) -> Result<(), Error<W::Error>> {
        if self.raw().is_some() && self.held.is_empty() {
            self.sent = self.draft.len;
        }
        self.commit()
    }

    /// Publishes the message, all of which must have been written.
    pub fn commit(mut self) -> Result<(), Error<W::Error>> {
        let (reserved, written) = (self.draft.len, self.offset());
        if written != reserved {
            return Err(Error::Incomplete { reserved, written });
        }
        self.sender.end.fault = None;
        self.sender.finish(&mut self.draft, self.sent, &self.held)
    }
}

impl<W: Window, P: Choice> Drop for Reservation<'_, W, P> {
    fn drop(&mut self) {
        if self.sender.end.fault.take().is_some() {
            // The fault has latched, whether or not the peer can be told.
            let _ = self.sender.end.abort(0, Fault::Abandoned);
        }
    }
}
