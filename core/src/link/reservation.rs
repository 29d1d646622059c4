//! A message that is written in pieces, or in place.

use super::Sender;
use crate::protocol::{Choice, Draft, Protocol};
use crate::{Error, Fault, block, window::Window, word};
use core::ops::Deref;

/// A slot that is reserved for a message of a known length.
///
/// Pieces are appended, and every whole block leaves at once, so the peer can start on a message
/// before it is finished. The end of the message is held back until [`Reservation::commit`].
///
/// Where the payload can be [raw](Reservation::raw), the slot can instead be filled in place, in
/// any order, and published with [`Reservation::commit_raw`].
///
/// Dropping it before any appended piece has left frees the slot. Dropping it later aborts the
/// session, because the blocks that have left cannot be recalled. Once this end has attached again,
/// or the window was formatted, its calls fail with [`Error::Broken`] and write nothing.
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
    pub(super) draft: Draft,
    /// How many bytes have been written to the slot.
    sent: usize,
    /// The bytes after those, held back until they fill a granule (the unit in which the protocol
    /// writes), or until the commit if they end the message.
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
    ///
    /// # Errors
    /// [`Error::TooLong`] if that would exceed the reserved length. Nothing is appended then.
    pub fn write(&mut self, data: &[u8]) -> Result<(), Error<W::Error>> {
        self.append(data)?;
        Ok(self.sender.half.outbox.notify()?)
    }

    /// Appends all of `pieces` and commits, with one notification of the peer.
    pub(super) fn gather(
        mut self,
        pieces: &[impl Deref<Target = [u8]>],
    ) -> Result<(), Error<W::Error>> {
        pieces.iter().try_for_each(|piece| self.append(piece))?;
        self.commit()
    }

    /// Fails if the session has ended since the slot was reserved: it may be another's by now.
    pub(super) fn check_session(&mut self) -> Result<(), Error<W::Error>> {
        let half = &mut self.sender.half;
        // While a reservation lives, `Abandoned` only says that part of it has left.
        if half.fault != Some(Fault::Abandoned) {
            half.check_fault()?;
        }
        half.session_fault()?.map_or(Ok(()), |fault| Err(half.fail(fault)))
    }

    fn append(&mut self, mut data: &[u8]) -> Result<(), Error<W::Error>> {
        self.check_session()?;
        let len = self.offset().saturating_add(data.len());
        let room = self.draft.len;
        if len > room {
            return Err(Error::TooLong { len, room });
        }
        let ring = &self.sender.half.ring;
        let granule = ring.slot().granule(ring.choice, room).max(1);
        while !data.is_empty() {
            // Write whole granules straight from `data`, except the message's last.
            let direct = data.len().min(room - self.offset() - 1) / granule * granule;
            let piece;
            if self.held.is_empty() && direct != 0 {
                (piece, data) = word::split(data, direct);
                Self::emit(self.sender, &mut self.draft, &mut self.sent, piece)?;
                continue;
            }
            (piece, data) = word::split(data, granule - self.held.len());
            // This cannot fail: no granule is larger than `held`.
            let _ = self.held.extend_from_slice(piece);
            if self.held.len() == granule && self.offset() < room {
                let emitted = Self::emit(self.sender, &mut self.draft, &mut self.sent, &self.held);
                self.held.clear();
                emitted?;
            }
        }
        Ok(())
    }

    fn emit(
        sender: &mut Sender<W, P>,
        draft: &mut Draft,
        sent: &mut usize,
        data: &[u8],
    ) -> Result<(), W::Error> {
        let half = &mut sender.half;
        // Only a commit clears this, so a leaked reservation's slot is never written again.
        half.fault = Some(Fault::Abandoned);
        half.ring.slot().write(half.ring.choice, &half.outbox, draft, *sent, data)?;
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

    /// The peer's inbox and the payload's offset in it, if the payload can be raw.
    ///
    /// Under `signal` it always can. Under `auto` it can at any length, unless nothing orders
    /// writes, or a piece has been appended.
    ///
    /// The proof of a raw payload does not depend on its bytes. So write them in any order, for
    /// example with a DMA engine, and then call [`Reservation::commit_raw`]. Nothing checks these
    /// writes: keep them within the message, and finish them before this end attaches again.
    /// [`Reservation::write_at`] checks both.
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
        let half = &self.sender.half;
        let slot = half.ring.slot();
        let is_unencoded = self.offset() == 0 || self.sender.protocol() == Protocol::Signal;
        (slot.takes_raw(half.ring.choice) && is_unencoded).then_some((&half.outbox, slot.body))
    }

    /// Writes `data` at `offset` in a [raw](Reservation::raw) payload, on any kind of window.
    ///
    /// # Errors
    /// [`Error::NotInPlace`] if the payload cannot be raw, and [`Error::TooLong`] if `data` would
    /// pass its end. Windows write whole words, so [`Error::Misaligned`] unless `data` starts at a
    /// multiple of 4, and stops at one or at the message's end. Nothing is written then.
    pub fn write_at(&mut self, offset: usize, data: &[u8]) -> Result<(), Error<W::Error>> {
        self.check_session()?;
        let (outbox, start) = self.raw().ok_or(Error::NotInPlace)?;
        let (end, room) = (offset.saturating_add(data.len()), self.draft.len);
        if end > room {
            return Err(Error::TooLong { len: end, room });
        }
        if !offset.is_multiple_of(4) {
            return Err(Error::Misaligned(offset));
        }
        if !end.is_multiple_of(4) && end != room {
            return Err(Error::Misaligned(end));
        }
        Ok(outbox.write(start + offset, data)?)
    }

    /// Publishes a message whose bytes from [`Reservation::offset`] on were filled in place.
    ///
    /// Those writes must be complete, or be ones that the window's barriers order. A byte that was
    /// not written keeps what an earlier message left there.
    pub fn commit_raw(self) -> Result<(), Error<W::Error>> {
        let len = self.draft.len;
        if self.is_all_raw() { self.commit_raw_prefix(len) } else { self.commit() }
    }

    /// Like [`Reservation::commit_raw`], for a message that turned out to have only `len` bytes.
    ///
    /// # Errors
    /// [`Error::NotInPlace`] if the payload cannot be raw, and [`Error::TooLong`] if `len` is more
    /// than was reserved. The reservation is then dropped.
    pub fn commit_raw_prefix(mut self, len: usize) -> Result<(), Error<W::Error>> {
        self.check_session()?;
        if !self.is_all_raw() {
            return Err(Error::NotInPlace);
        }
        if len > self.draft.len {
            return Err(Error::TooLong { len, room: self.draft.len });
        }
        self.sender.half.fault = None;
        self.sender.publish_raw(&Draft { len, ..self.draft })
    }

    /// Whether the payload is raw, and no appended byte is still held back.
    fn is_all_raw(&self) -> bool {
        self.raw().is_some() && self.held.is_empty()
    }

    /// Publishes the message.
    ///
    /// # Errors
    /// [`Error::Incomplete`] unless all of it was written. The reservation is then dropped.
    pub fn commit(mut self) -> Result<(), Error<W::Error>> {
        self.check_session()?;
        if self.offset() != self.draft.len {
            return Err(Error::Incomplete { reserved: self.draft.len, written: self.offset() });
        }
        self.sender.half.fault = None;
        self.sender.write_last(&mut self.draft, self.sent, &self.held)
    }
}

/// A reservation without the borrow of its sender, for the C API to keep between calls.
#[derive(Debug)]
#[doc(hidden)]
pub struct Suspended {
    /// The session and the number of its message.
    session: u32,
    count: u64,
    draft: Draft,
    sent: usize,
    held: heapless::Vec<u8, { block::MAX_SIZE }>,
}

impl<'a, W: Window, P: Choice> Reservation<'a, W, P> {
    /// Lets go of the sender, which must not be used until [`Reservation::resume`].
    #[doc(hidden)]
    #[inline]
    pub fn suspend(self) -> Suspended {
        let mut this = core::mem::ManuallyDrop::new(self);
        let held = core::mem::take(&mut this.held);
        let half = &this.sender.half;
        Suspended {
            session: half.session,
            count: half.count,
            draft: this.draft,
            sent: this.sent,
            held,
        }
    }

    /// Goes on with a reservation, if it is for the next message of `sender`.
    #[doc(hidden)]
    #[inline]
    pub fn resume(sender: &'a mut Sender<W, P>, suspended: &Suspended) -> Option<Self> {
        let &Suspended { session, count, draft, sent, ref held } = suspended;
        let is_next = session == sender.half.session && count == sender.half.count;
        is_next.then(|| Self { sender, draft, sent, held: held.clone() })
    }
}

impl<W: Window, P: Choice> Drop for Reservation<'_, W, P> {
    fn drop(&mut self) {
        if self.sender.half.fault.take_if(|fault| *fault == Fault::Abandoned).is_some() {
            // This half fails from now on, even if the peer cannot be told.
            let _ = self.sender.half.abort(0, Fault::Abandoned);
        }
    }
}
