//! Device memory.

#![allow(unsafe_code)]

use super::{Access, Guarantees, Order, Window, barrier, span::Span};
use crate::word;
use core::{convert::Infallible, marker::PhantomData};
use volatile_register::RW;

/// A window on device memory, or on RAM that is shared with another kind of processor.
///
/// Every access is one aligned, volatile 32-bit word, and the barriers are the architecture's
/// device barriers. It is 4 B atomic and ordered. Where the interconnect may reorder writes past
/// a barrier, state less with [`Config::guarantees`](crate::link::Config::guarantees). On Arm before
/// ARMv7, other than Cortex-M, it claims no order.
///
/// [`Window::complete`] reads the window's first word back, so that posted writes have landed. On
/// Cortex-M it waits for the bus instead, which is not enough behind a bridge that answers early.
///
/// Out of range, reads give all ones and writes are dropped, as on a bus with no device.
///
/// ```
/// use dataflag_core::window::{Memory, Mmio, Window};
///
/// static DEVICE: Memory<64> = Memory::new();
/// // SAFETY: the memory lives for ever, and one thread uses it, through this window alone.
/// let window = unsafe { Mmio::from_raw(DEVICE.window().as_ptr(), 64) };
/// window.write(0, b"abcde")?;
/// assert_eq!(window.load(4)?, u32::from(b'e'));
/// # Ok::<(), core::convert::Infallible>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Mmio<'a> {
    span: Span,
    memory: PhantomData<&'a ()>,
}

// SAFETY: volatile accesses outside Rust's allocations are events like I/O, and cannot race. For any
// other memory, whoever made the window vouched that no two threads race on a word.
unsafe impl Send for Mmio<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mmio<'_> {}

impl<'a> Mmio<'a> {
    /// A window on `size` bytes at `base`. It is empty unless `base` is a multiple of 4.
    ///
    /// # Safety
    ///
    /// The bytes must stay mapped for `'a`, and writable if the window is written. Reading or
    /// writing any word of them must be harmless to this program, which may touch them only
    /// through windows or volatile accesses meanwhile.
    ///
    /// A volatile access is not atomic. So if the bytes are a Rust allocation, such as a `static`,
    /// two threads of this program must not race on a word of them: use [`Ram`](super::Ram) there.
    #[inline]
    pub unsafe fn from_raw(base: *mut u8, size: usize) -> Self {
        Self { span: Span::new(base, size), memory: PhantomData }
    }

    /// The window's address, to set up a DMA engine with.
    pub fn as_ptr(&self) -> *mut u8 {
        self.span.base()
    }

    #[inline]
    fn register<T>(&self, offset: usize, access: impl FnOnce(&RW<u32>) -> T) -> Option<T> {
        // SAFETY: the word is aligned and inside the window, and `RW` is a transparent cell.
        self.span.word(offset).map(|word| access(unsafe { &*word.cast() }))
    }
}

impl Window for Mmio<'_> {
    type Error = Infallible;

    const MAX_ATOMIC: usize = 4;

    #[inline]
    fn size(&self) -> usize {
        self.span.size()
    }

    #[inline]
    fn guarantees(&self) -> Guarantees {
        const ORDER: Order = if barrier::REACH_DEVICES { Order::Ordered } else { Order::None };
        const { Guarantees::new(4, ORDER).with_access(Access::Word) }
    }

    #[inline]
    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { span: self.span.part(offset, size)?, ..*self })
    }

    #[inline]
    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        Ok(self.register(offset, RW::read).map_or(word::ONES, u32::from_le))
    }

    #[inline]
    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        // SAFETY: whoever made the window vouched that writing any word of it is harmless.
        self.register(offset, |register| unsafe { register.write(word.to_le()) });
        Ok(())
    }

    #[inline]
    fn fence(&self) -> Result<(), Infallible> {
        barrier::full();
        Ok(())
    }

    #[inline]
    fn release(&self) -> Result<(), Infallible> {
        barrier::write();
        Ok(())
    }

    #[inline]
    fn acquire(&self) -> Result<(), Infallible> {
        barrier::read();
        Ok(())
    }

    #[cfg(cortex_m)]
    #[inline]
    fn complete(&self) -> Result<(), Infallible> {
        // The inbox is the chip's own RAM, which answers a write only once it has landed.
        barrier::drain();
        Ok(())
    }

    #[cfg(not(cortex_m))]
    #[inline]
    fn complete(&self) -> Result<(), Infallible> {
        // A barrier only sends writes on their way, and the peer's inbox may be on a faster path.
        // The device answers a read once the writes before it have landed.
        barrier::full();
        self.load(0)?;
        self.acquire()
    }

    #[inline]
    fn notify(&self) -> Result<(), Infallible> {
        // Empty the write-combining buffers, or the last writes could wait there indefinitely.
        self.release()
    }
}
