//! Messages that are filled and read in their slots, or gathered from pieces.

#![allow(unsafe_code)]

use super::{Receiver, Sender};
use crate::wait::InTask;
use crate::window::{HostWindow, Mapped};
use crate::{Backoff, Protocol, Result};
use dataflag_core::link::{self, Reservation};
use dataflag_core::{protocol::Choice, wait::Stop};
use std::ops::Deref;

impl<W: HostWindow, P: Choice> Sender<W, P> {
    /// Sends `pieces`, one after another, as one message, once a slot is free.
    pub fn send_vectored(&mut self, pieces: &[impl Deref<Target = [u8]>]) -> Result<()> {
        Ok(self.inner.send_vectored(pieces, &mut self.wait)?)
    }

    /// Like [`Sender::send_vectored`], if a slot is free. Says whether one was.
    pub fn try_send_vectored(&mut self, pieces: &[impl Deref<Target = [u8]>]) -> Result<bool> {
        if self.inner.try_send_vectored(pieces)? {
            return Ok(true);
        }
        let Err(stop) = self.wait.check_peer() else { return Ok(false) };
        Ok(self.inner.send_vectored(pieces, &mut |_| Err(stop)).map(|()| true)?)
    }

    /// Reserves a slot for a message of `len` bytes, once one is free, to fill in place or in pieces.
    ///
    /// ```
    /// # use dataflag::{Options, Side};
    /// # let dir = tempfile::tempdir()?;
    /// # let (path, peer) = (dir.path().join("link"), dir.path().join("link"));
    /// # let peer = std::thread::spawn(move || Options::new().open(peer, Side::B));
    /// # let (mut tx, _rx) = Options::new().open(path, Side::A)?;
    /// # let (_tx, mut rx) = peer.join().unwrap()?;
    /// let mut slot = tx.reserve(10_000)?;
    /// // SAFETY: the peer is trusted, and nothing attaches again or formats the link meanwhile.
    /// unsafe { slot.as_mut_slice() }?.fill(7);
    /// slot.commit_raw()?;
    ///
    /// let mut message = rx.incoming()?;
    /// // SAFETY: as above.
    /// let sum: u32 = unsafe { message.as_slice() }?.iter().map(|&byte| u32::from(byte)).sum();
    /// message.release()?;
    /// assert_eq!(sum, 70_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reserve(&mut self, len: usize) -> Result<Reservation<'_, W, P>> {
        Ok(self.inner.reserve(len, &mut self.wait)?)
    }

    /// Like [`Sender::reserve`], if a slot is free.
    pub fn try_reserve(&mut self, len: usize) -> Result<Option<Reservation<'_, W, P>>> {
        let mut stop = Stop::Timeout;
        if self.inner.try_reserve(len)?.is_none() {
            let Err(reason) = self.wait.check_peer() else { return Ok(None) };
            stop = reason;
        }
        Ok(Some(self.inner.reserve(len, &mut |_| Err(stop))?))
    }

    /// Like [`Sender::reserve`], as a future like that of [`Sender::send_async`].
    pub async fn reserve_async(&mut self, len: usize) -> Result<Reservation<'_, W, P>> {
        Ok(self.inner.reserve_async(len, &mut InTask(&mut self.wait)).await?)
    }
}

impl<W: HostWindow, P: Choice> Receiver<W, P> {
    /// The next message, once it has begun to arrive, to read in place or in pieces.
    pub fn incoming(&mut self) -> Result<Incoming<'_, W, P>> {
        let inner = self.inner.incoming(&mut self.wait)?;
        Ok(Incoming::new(inner, &mut self.wait))
    }

    /// Like [`Receiver::incoming`], if a message has begun to arrive.
    pub fn try_incoming(&mut self) -> Result<Option<Incoming<'_, W, P>>> {
        let mut stop = Stop::Timeout;
        if self.inner.try_incoming()?.is_none() {
            let Err(reason) = self.wait.check_peer() else { return Ok(None) };
            stop = reason;
        }
        let inner = self.inner.incoming(&mut |_| Err(stop))?;
        Ok(Some(Incoming::new(inner, &mut self.wait)))
    }

    /// Like [`Receiver::incoming`], as a future like that of [`Sender::send_async`].
    pub async fn incoming_async(&mut self) -> Result<Incoming<'_, W, P>> {
        let inner = self.inner.incoming_async(&mut InTask(&mut self.wait)).await?;
        Ok(Incoming::new(inner, &mut self.wait))
    }
}

/// A message that is still in its slot. [`Sender::reserve`] has an example.
///
/// It keeps the slot until it is released. If it is dropped instead, it is the next message again.
/// A raw message has wholly arrived. For the rest of any other, its calls block.
#[derive(Debug)]
#[must_use = "the message stays in its slot until it is released"]
pub struct Incoming<'a, W = Mapped, P = Protocol> {
    inner: link::Incoming<'a, W, P>,
    wait: &'a mut Backoff,
    /// The message, once a slice was asked for that the slot could not give.
    copy: Option<Vec<u8>>,
}

impl<'a, W: HostWindow, P: Choice> Incoming<'a, W, P> {
    fn new(inner: link::Incoming<'a, W, P>, wait: &'a mut Backoff) -> Self {
        Self { inner, wait, copy: None }
    }

    /// The message's length.
    pub fn len(&self) -> usize {
        self.inner.len()
    }

    /// Whether the message has no bytes.
    pub fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    /// The value in the flag, if the protocol is `signal`.
    pub fn immediate(&self) -> Option<u32> {
        self.inner.immediate()
    }

    /// Whether its slices are the slot itself: the payload is [raw](link::Incoming::raw), and in RAM.
    pub fn is_in_place(&self) -> bool {
        self.inner.raw().is_some_and(|(inbox, _)| inbox.as_ram().is_some())
    }

    /// Fills `buf` from `offset` on, up to the message's end, and returns how much that is.
    pub fn read(&mut self, offset: usize, buf: &mut [u8]) -> Result<usize> {
        Ok(self.inner.read(offset, buf, self.wait)?)
    }

    /// The message's bytes: [in place](Incoming::is_in_place) if they can be, and otherwise a copy.
    ///
    /// # Safety
    ///
    /// As for [the core's](link::Incoming::as_slice). While the slice lives, the peer must keep to
    /// the protocol, this end must not attach again, and nothing else may write the window.
    pub unsafe fn as_slice(&mut self) -> Result<&[u8]> {
        if !self.is_in_place() {
            return Ok(self.copied()?);
        }
        // SAFETY: the caller's promises are passed on.
        Ok(unsafe { self.inner.as_slice() }?)
    }

    /// Like [`Incoming::as_slice`], to change the bytes. After that, [`Incoming::read`] and a
    /// message that is dropped and comes again show the changes only if they were made in place.
    ///
    /// # Safety
    ///
    /// As for [the core's](link::Incoming::as_mut_slice).
    pub unsafe fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        if !self.is_in_place() {
            return self.copied();
        }
        // SAFETY: the caller's promises are passed on.
        Ok(unsafe { self.inner.as_mut_slice() }?)
    }

    fn copied(&mut self) -> Result<&mut [u8]> {
        if self.copy.is_none() {
            let mut copy = vec![0; self.len()];
            self.read(0, &mut copy)?;
            self.copy = Some(copy);
        }
        Ok(self.copy.get_or_insert_default())
    }

    /// Consumes the message, read or not. If that fails, discard what was read in place.
    pub fn release(self) -> Result<()> {
        Ok(self.inner.release(self.wait)?)
    }
}
