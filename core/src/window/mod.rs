//! Memory that a peer can see, and what the hardware promises about it.
//!
//! - [`Ram`] is coherent memory, copied with vector instructions where there are any.
//! - [`Mmio`] is device memory, touched one aligned 32-bit word at a time.
//! - [`Cached`] adds clean and invalidate hooks to either, for a cache that is not coherent.
//! - [`Doorbell`] adds a bell to any of them, for a peer that sleeps.
//!
//! Anything else that can move words implements [`Window`].

/// Implements methods of [`Window`] by calling those of `self.window`.
macro_rules! forward {
    ($(fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;)+) => {$(
        #[inline(always)]
        fn $name(&self $(, $argument: $type)*) -> $result {
            self.window.$name($($argument),*)
        }
    )+};
}

mod barrier;
mod cached;
mod doorbell;
mod guarantees;
mod mmio;
#[doc(hidden)]
pub mod queue;
mod ram;
mod span;
pub(crate) mod tuned;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

pub use cached::{Cache, Cached};
pub use doorbell::{Bell, Doorbell, Register};
pub use guarantees::{Access, Guarantees, Order};
pub use mmio::Mmio;
pub use ram::{Memory, Ram};

use crate::word;

/// A cheap handle on a range of memory that a peer may access at any moment.
///
/// Offsets count bytes from the window's start and are multiples of 4. Words are little-endian.
/// This crate stays within [`Window::size`]; an implementation must be memory-safe for any offset,
/// since users can call it too.
///
/// A link only ever reads its own inbox, so the window on a peer's inbox may fail every read.
///
/// ```
/// use core::{cell::Cell, convert::Infallible};
/// use dataflag_core::window::{Guarantees, Order, Window};
///
/// /// Memory for one thread.
/// #[derive(Clone)]
/// struct Cells<'a>(&'a [Cell<u32>]);
///
/// impl Window for Cells<'_> {
///     type Error = Infallible;
///     fn size(&self) -> usize { self.0.len() * 4 }
///     fn guarantees(&self) -> Guarantees { Guarantees::new(4, Order::Ordered) }
///     fn part(&self, offset: usize, size: usize) -> Option<Self> {
///         self.0.get(offset / 4..)?.get(..size / 4).map(Cells)
///     }
///     fn load(&self, offset: usize) -> Result<u32, Infallible> { Ok(self.0[offset / 4].get()) }
///     fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
///         Ok(self.0[offset / 4].set(word))
///     }
///     fn fence(&self) -> Result<(), Infallible> { Ok(()) }
/// }
///
/// let cells = [const { Cell::new(0) }; 2];
/// Cells(&cells).write(0, b"hello")?;
/// assert_eq!(cells[1].get(), u32::from(b'o'));
/// # Ok::<(), Infallible>(())
/// ```
pub trait Window: Clone {
    /// Why an access failed: [`Infallible`](core::convert::Infallible) for plain memory.
    type Error: core::fmt::Debug;

    /// The most that [`Window::write`] could ever make atomic. Larger claims are cut down to this.
    const MAX_ATOMIC: usize = crate::block::MAX_SIZE;

    /// The window's size in bytes.
    fn size(&self) -> usize;

    /// What the hardware promises about writes to this memory.
    fn guarantees(&self) -> Guarantees;

    /// The window on `size` bytes at `offset`, unless they are out of range or misaligned.
    fn part(&self, offset: usize, size: usize) -> Option<Self>;

    /// Reads one word in one access.
    fn load(&self, offset: usize) -> Result<u32, Self::Error>;

    /// Writes one word in one access.
    fn store(&self, offset: usize, word: u32) -> Result<(), Self::Error>;

    /// Fills `buf` from whole words, read in any order.
    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), Self::Error> {
        read_words(self, offset, buf)
    }

    /// Writes `data`, padded with zeros to whole words, in any order.
    ///
    /// What one call writes to one aligned unit of [`Guarantees::atomic`] bytes must become
    /// visible at once. The provided method writes single words, which serves for 4.
    fn write(&self, offset: usize, data: &[u8]) -> Result<(), Self::Error> {
        write_words(self, offset, data)
    }

    /// Writes `word` over `len` bytes, a multiple of 4.
    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Self::Error> {
        (0..len / 4).try_for_each(|index| self.store(offset + index * 4, word))
    }

    /// The strongest barrier. Unless the order is [`Order::None`], every earlier write of this
    /// end to this window, even from before a restart, becomes visible before any later one.
    fn fence(&self) -> Result<(), Self::Error>;

    /// The cheap barrier that, under [`Order::Ordered`], orders earlier writes before later ones.
    /// It pairs with the peer's [`Window::acquire`].
    fn release(&self) -> Result<(), Self::Error> {
        self.fence()
    }

    /// Orders earlier reads before later reads and writes: a flag before its payload.
    fn acquire(&self) -> Result<(), Self::Error> {
        self.fence()
    }

    /// Finishes this end's reads of, and writes to, its own inbox before any later write to the
    /// peer's. It must do so whatever the [`Order`].
    fn complete(&self) -> Result<(), Self::Error> {
        self.fence()
    }

    /// Called on the peer's inbox after data, credit, attach and close: sends on any writes that
    /// are still queued, and rings the doorbell if there is one.
    fn notify(&self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// [`Window::notify`] after credit, for which a peer that waits for data need not be woken.
    #[doc(hidden)]
    #[inline]
    fn notify_credit(&self) -> Result<(), Self::Error> {
        self.notify()
    }

    /// Says that another message follows at once, so that the next [`Window::notify`] may leave
    /// writes queued. If the second message has to wait, that wait must send them on.
    #[doc(hidden)]
    #[inline]
    fn expect_more(&self) {}

    /// The same bytes as [`Ram`], if they are plain coherent memory for both ends.
    ///
    /// The answer must cover the whole window, and never change. A link on a host then bypasses
    /// this window's own accesses and barriers where it can, though it still calls
    /// [`Window::notify`]. So a window that counts, checks or fences accesses gives `None`.
    #[inline]
    fn as_ram(&self) -> Option<Ram<'_>> {
        None
    }
}

/// [`Window::as_ram`] on a host. In firmware it is `None`, which leaves out the cache tuning.
pub(crate) fn cached_ram<W: Window>(window: &W) -> Option<Ram<'_>> {
    if cfg!(target_os = "none") { None } else { window.as_ram() }
}

/// The most that one write to `window` can make atomic. A window whose kind is chosen at run time
/// has one `MAX_ATOMIC` for all kinds, so its access width is checked too.
pub(crate) fn widest_write<W: Window>(window: &W) -> usize {
    if window.guarantees().access() == Access::Word { 4 } else { W::MAX_ATOMIC }
}

/// How far ahead of a long read its lines are prefetched. The processor's own prefetcher starts anew
/// in every slot and page, and until it has caught up few lines are on their way from the peer.
pub(crate) const READ_AHEAD: usize = 4096;

/// The portable [`Window::read`].
#[inline]
fn read_words<W: Window>(
    window: &W,
    mut offset: usize,
    mut buf: &mut [u8],
) -> Result<(), W::Error> {
    while !buf.is_empty() {
        word::to_bytes(window.load(offset)?, buf);
        buf = buf.get_mut(4..).unwrap_or_default();
        offset = offset.saturating_add(4);
    }
    Ok(())
}

/// The portable [`Window::write`].
#[inline]
fn write_words<W: Window>(window: &W, mut offset: usize, mut data: &[u8]) -> Result<(), W::Error> {
    while !data.is_empty() {
        window.store(offset, word::from_bytes(data))?;
        data = word::split(data, 4).1;
        offset = offset.saturating_add(4);
    }
    Ok(())
}

/// [`Window::read`] from any offset.
#[inline(always)]
pub(crate) fn read_bytes<W: Window>(
    window: &W,
    mut offset: usize,
    mut buf: &mut [u8],
) -> Result<(), W::Error> {
    let skip = offset % 4;
    if skip != 0 {
        let (first, rest) = buf.split_at_mut((4 - skip).min(buf.len()));
        word::to_bytes(window.load(offset - skip)? >> (8 * skip), first);
        offset = offset - skip + 4;
        buf = rest;
    }
    window.read(offset, buf)
}
