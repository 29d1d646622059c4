//! Waking a peer that sleeps.

#![allow(unsafe_code)]

use super::{Guarantees, Window, barrier};
use volatile_register::WO;

/// Something that wakes the peer. A closure is one too, and brings its own barrier if it needs one.
pub trait Bell: Clone {
    /// Wakes the peer. Ringing twice before it wakes may count as once.
    fn ring(&self);
}

impl<F: Fn() + Clone> Bell for F {
    fn ring(&self) {
        self();
    }
}

/// A doorbell register: a mailbox, an inter-processor interrupt or an MSI address.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    address: *mut u32,
    value: u32,
}

// SAFETY: the register belongs to a device, which takes a word from any processor at any time.
unsafe impl Send for Register {}
// SAFETY: as for `Send`.
unsafe impl Sync for Register {}

impl Register {
    /// A bell that rings by writing `value` to `address`, after a device barrier.
    ///
    /// ```
    /// use dataflag_core::window::{Doorbell, Memory, Register, Window};
    ///
    /// # let mut register = 0;
    /// # let mailbox = &raw mut register;
    /// static MEMORY: Memory<1024> = Memory::new();
    /// // SAFETY: the mailbox is always mapped, and a write only interrupts the peer.
    /// let window = Doorbell::new(MEMORY.window(), unsafe { Register::new(mailbox, 1) });
    /// window.notify()?;
    /// # assert_eq!(register, 1);
    /// # Ok::<(), core::convert::Infallible>(())
    /// ```
    ///
    /// # Safety
    ///
    /// `address` must be aligned and stay mapped, and the write must be harmless to this program,
    /// from any thread, for as long as the bell or a copy of it is used.
    pub const unsafe fn new(address: *mut u32, value: u32) -> Self {
        Self { address, value }
    }
}

impl Bell for Register {
    #[inline]
    fn ring(&self) {
        // The data must arrive before the ring. Pairs with the acquire in the woken peer's poll.
        barrier::write();
        // SAFETY: whoever made the bell vouched for this write, and `WO` is a transparent cell.
        unsafe { (*self.address.cast::<WO<u32>>()).write(self.value) };
        // This orders nothing. It pushes the ring out of the write-combining buffers.
        barrier::write();
    }
}

/// A window that rings a [`Bell`] after data, credit, attach, close and abort.
///
/// The peer can then sleep whenever a poll finds nothing, provided that a ring between that poll
/// and the sleep ends the sleep, as a pending interrupt does. Under
/// [`Order::None`](super::Order::None) a ring can overtake its data, so it also needs a timer.
///
/// ```
/// use core::cell::Cell;
/// use dataflag_core::window::{Doorbell, Memory};
/// use dataflag_core::{protocol::Protocol, ring::{Layout, Writer}, window::Window};
///
/// let (memory, rung) = (Memory::<1024>::new(), Cell::new(false));
/// let window = Doorbell::new(memory.window(), || rung.set(true));
/// let (layout, guarantees) = (Layout::new(Protocol::LINE, 2, 56), window.guarantees());
/// Writer::<_>::new(window, &layout, guarantees)?.write(b"wake up")?;
/// assert!(rung.get());
/// # Ok::<(), dataflag_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Doorbell<W, B> {
    window: W,
    bell: B,
}

impl<W: Window, B: Bell> Doorbell<W, B> {
    /// Adds `bell` to `window`, and to every part of it.
    pub const fn new(window: W, bell: B) -> Self {
        Self { window, bell }
    }

    /// The window without its bell.
    pub const fn window(&self) -> &W {
        &self.window
    }
}

impl<W: Window, B: Bell> Window for Doorbell<W, B> {
    type Error = W::Error;

    const MAX_ATOMIC: usize = W::MAX_ATOMIC;

    forward! {
        fn size(&self) -> usize;
        fn guarantees(&self) -> Guarantees;
        fn load(&self, offset: usize) -> Result<u32, W::Error>;
        fn store(&self, offset: usize, word: u32) -> Result<(), W::Error>;
        fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), W::Error>;
        fn write(&self, offset: usize, data: &[u8]) -> Result<(), W::Error>;
        fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), W::Error>;
        fn fence(&self) -> Result<(), W::Error>;
        fn release(&self) -> Result<(), W::Error>;
        fn acquire(&self) -> Result<(), W::Error>;
        fn complete(&self) -> Result<(), W::Error>;
        fn as_ram(&self) -> Option<super::Ram<'_>>;
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self::new(self.window.part(offset, size)?, self.bell.clone()))
    }

    #[inline]
    fn notify(&self) -> Result<(), W::Error> {
        self.window.notify()?;
        // The data must arrive before the ring, or the peer wakes, finds nothing and sleeps again.
        // Pairs with the acquire in its poll.
        self.window.fence()?;
        self.bell.ring();
        Ok(())
    }
}
