//! Raw payloads as slices.
//!
//! Rust assumes that nothing else changes the bytes behind a slice. The protocol gives a slot to one
//! end at a time, but no hardware keeps the other out. So these calls are `unsafe`.

#![allow(unsafe_code)]

use super::{Incoming, Reservation};
use crate::{Error, protocol::Choice, window::Window, word};
use core::ptr;

/// The `len` bytes of a `raw` payload, if there is one and it lies in RAM.
fn payload<W: Window>(raw: Option<(&W, usize)>, len: usize) -> Result<*mut [u8], Error<W::Error>> {
    let ram = raw.and_then(|(window, at)| window.as_ram()?.part(at, word::align(len, 4)));
    // Firmware may have RAM at address 0, where no slice may start.
    let start = ram.map(|ram| ram.as_ptr()).filter(|start| !start.is_null());
    Ok(ptr::slice_from_raw_parts_mut(start.ok_or(Error::NotInPlace)?, len))
}

impl<W: Window, P: Choice> Reservation<'_, W, P> {
    /// The message's bytes in the peer's inbox, to fill before [`Reservation::commit_raw`].
    ///
    /// They hold what earlier messages left there. They start on a cache line of the layout, if
    /// the window does.
    ///
    /// ```
    /// # use dataflag_core::{Error, link, protocol::Protocol, wait::Polls, window::Memory};
    /// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Auto, 4, 256));
    /// # let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &layout)?;
    /// let mut slot = tx.reserve(200, &mut Polls(100))?;
    /// // SAFETY: only the two ends use the memory, and neither attaches again meanwhile.
    /// unsafe { slot.as_mut_slice() }?.fill(7);
    /// slot.commit_raw()?;
    ///
    /// let mut message = rx.incoming(&mut Polls(100))?;
    /// // SAFETY: as above.
    /// assert_eq!(unsafe { message.as_slice() }?, [7; 200]);
    /// message.release(&mut Polls(100))?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Nothing else may touch these bytes while the slice lives. That is so if, meanwhile:
    ///
    /// - the peer keeps to the protocol. It may close, abort, die or start again;
    /// - no end attaches as this side, not even through this end's own [`Attach`](super::Attach);
    /// - nothing formats the window, or reaches the slot in another way.
    ///
    /// # Errors
    /// [`Error::NotInPlace`] unless the payload can be [raw](Reservation::raw) and the window is
    /// [RAM](Window::as_ram). [`Error::Broken`] if the slot is no longer this session's.
    pub unsafe fn as_mut_slice(&mut self) -> Result<&mut [u8], Error<W::Error>> {
        self.check_session()?;
        let bytes = payload(self.raw(), self.draft.len)?;
        // SAFETY: the bytes lie in the window, which `self` keeps mapped. The borrow keeps this half
        // away from them, and the caller vouches for everything else.
        Ok(unsafe { &mut *bytes })
    }
}

impl<W: Window, P: Choice> Incoming<'_, W, P> {
    /// The message's bytes where they lie in the inbox. [`Reservation::as_mut_slice`] has an example.
    ///
    /// # Safety
    ///
    /// Nothing may write these bytes while the slice lives, which is so under the conditions of
    /// [`Reservation::as_mut_slice`]. For a peer that is not trusted, use [`Incoming::read`]: a copy
    /// cannot change after it was checked.
    ///
    /// # Errors
    /// [`Error::NotInPlace`] unless the payload is [raw](Incoming::raw) and the window is
    /// [RAM](Window::as_ram). [`Error::Broken`] if the slot is no longer this session's.
    pub unsafe fn as_slice(&mut self) -> Result<&[u8], Error<W::Error>> {
        // SAFETY: the bytes lie in the window, which `self` keeps mapped, and they arrived before
        // the head. The borrow holds back the credit, and the caller vouches for everything else.
        self.payload().map(|bytes| unsafe { &*bytes })
    }

    /// Like [`Incoming::as_slice`], to decrypt or sort the message where it lies, say. The changes
    /// stay if the message is dropped, and so comes again.
    ///
    /// # Safety
    ///
    /// As for [`Reservation::as_mut_slice`].
    pub unsafe fn as_mut_slice(&mut self) -> Result<&mut [u8], Error<W::Error>> {
        // SAFETY: as in `as_slice`. No proof lies among these bytes.
        self.payload().map(|bytes| unsafe { &mut *bytes })
    }

    fn payload(&mut self) -> Result<*mut [u8], Error<W::Error>> {
        self.half.check_fault()?;
        self.half.check_session()?;
        payload(self.raw(), self.len())
    }
}
