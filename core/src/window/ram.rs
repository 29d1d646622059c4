//! Coherent RAM.

#![allow(unsafe_code)]

use super::{Guarantees, Order, Window, span::Span};
use crate::word;
use core::{cell::UnsafeCell, convert::Infallible, marker::PhantomData, sync::atomic::fence};
use portable_atomic::{AtomicU32, Ordering};

/// Whether bulk copies are inline assembly with 8 B stores or wider, rather than 32-bit atomics.
const VECTOR: bool = cfg!(all(target_arch = "x86_64", target_feature = "sse2"));

/// `N` bytes to share, for a `static` or a linker section.
///
/// ```
/// use dataflag_core::window::{Memory, Window};
///
/// static MEMORY: Memory<1024> = Memory::new();
/// MEMORY.window().store(8, 42)?;
/// assert_eq!(MEMORY.window().load(8)?, 42);
/// # Ok::<(), core::convert::Infallible>(())
/// ```
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Memory<const N: usize>(UnsafeCell<[u8; N]>);

// SAFETY: the bytes are reached only through windows, whose accesses may all race.
unsafe impl<const N: usize> Sync for Memory<N> {}

impl<const N: usize> Memory<N> {
    /// Memory that holds zeros.
    pub const fn new() -> Self {
        Self(UnsafeCell::new([0; N]))
    }

    /// A window on all of it.
    #[inline]
    pub fn window(&self) -> Ram<'_> {
        // SAFETY: the bytes live as long as the borrow, and nothing else refers to them.
        unsafe { Ram::from_raw(self.0.get().cast(), N) }
    }
}

impl<const N: usize> Default for Memory<N> {
    fn default() -> Self {
        Self::new()
    }
}

/// A window on RAM that is coherent between the two ends.
///
/// It is ordered, and 8 B atomic on x86-64 and 4 B atomic elsewhere. Out of range, reads give all
/// ones and writes are dropped, as on a bus with no device.
#[derive(Clone, Copy, Debug)]
pub struct Ram<'a> {
    pub(super) span: Span,
    pub(super) memory: PhantomData<&'a [AtomicU32]>,
}

// SAFETY: every access is an atomic or inline assembly, so any thread may make one at any time.
unsafe impl Send for Ram<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ram<'_> {}

impl<'a> Ram<'a> {
    /// A window on `size` bytes at `base`. It is empty unless `base` is a multiple of 4.
    ///
    /// # Safety
    ///
    /// The bytes must stay mapped for `'a`, and writable if the window is written. Meanwhile this
    /// program may touch them only through windows, 32-bit atomics, or the slices that a link lends.
    #[inline]
    pub unsafe fn from_raw(base: *mut u8, size: usize) -> Self {
        Self { span: Span::new(base, size), memory: PhantomData }
    }

    /// The window's address, to set up a DMA engine with.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.span.base()
    }

    #[inline]
    fn with_word<T>(&self, offset: usize, access: impl FnOnce(&'a AtomicU32) -> T) -> Option<T> {
        // SAFETY: the word is aligned and inside memory that is only ever accessed atomically.
        self.span.word(offset).map(|word| access(unsafe { AtomicU32::from_ptr(word) }))
    }
}

impl Window for Ram<'_> {
    type Error = Infallible;

    // Ascending x86 stores are seen in order, so a block's flag never shows before the rest of it.
    const MAX_ATOMIC: usize = if VECTOR { crate::block::MAX_SIZE } else { 4 };

    #[inline]
    fn size(&self) -> usize {
        self.span.size()
    }

    #[inline]
    fn guarantees(&self) -> Guarantees {
        if VECTOR && self.span.base().addr().is_multiple_of(8) {
            const { Guarantees::new(8, Order::Ordered) }
        } else {
            const { Guarantees::new(4, Order::Ordered) }
        }
    }

    #[inline]
    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { span: self.span.part(offset, size)?, ..*self })
    }

    #[inline]
    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        let word = self.with_word(offset, |word| word.load(Ordering::Relaxed));
        Ok(word.map_or(word::ONES, u32::from_le))
    }

    #[inline]
    fn store(&self, offset: usize, value: u32) -> Result<(), Infallible> {
        self.with_word(offset, |word| word.store(value.to_le(), Ordering::Relaxed));
        Ok(())
    }

    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    #[inline(always)]
    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), Infallible> {
        match self.span.range(offset, buf.len()) {
            // SAFETY: both ranges are valid and at least a word long, and no slice is in a window.
            Some(from) if buf.len() >= 4 => unsafe {
                super::x86::copy(buf.as_mut_ptr(), from, buf.len());
            },
            _ => return read_short(self, offset, buf),
        }
        Ok(())
    }

    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    #[inline(always)]
    fn write(&self, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        let (words, rest) = data.split_at(data.len() & !3);
        if let Some(to) = self.span.range(offset, words.len()).filter(|_| !words.is_empty()) {
            // SAFETY: both ranges are valid and at least a word long, and no slice is in a window.
            unsafe { super::x86::copy(to, words.as_ptr(), words.len()) };
        }
        if rest.is_empty() {
            return Ok(());
        }
        self.store(offset.saturating_add(words.len()), word::from_bytes(rest))
    }

    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    #[inline(always)]
    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Infallible> {
        if let Some(to) = self.span.range(offset, len) {
            // SAFETY: the range is inside the window, and whole words.
            unsafe { super::x86::fill(to, len & !3, word) };
        }
        Ok(())
    }

    #[inline]
    fn as_ram(&self) -> Option<Ram<'_>> {
        Some(*self)
    }

    #[inline]
    fn fence(&self) -> Result<(), Infallible> {
        fence(Ordering::SeqCst);
        Ok(())
    }

    #[inline]
    fn release(&self) -> Result<(), Infallible> {
        fence(Ordering::Release);
        Ok(())
    }

    #[inline]
    fn acquire(&self) -> Result<(), Infallible> {
        fence(Ordering::Acquire);
        Ok(())
    }

    #[inline]
    fn complete(&self) -> Result<(), Infallible> {
        fence(Ordering::AcqRel);
        Ok(())
    }
}

/// A read that is shorter than a word or out of range. It is kept out of the hot path's code.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(never)]
fn read_short(ram: &Ram<'_>, offset: usize, buf: &mut [u8]) -> Result<(), Infallible> {
    super::read_words(ram, offset, buf)
}

#[cfg(test)]
mod tests {
    use super::super::{read_words, write_words};
    use super::*;
    use std::{vec, vec::Vec};

    fn image(ram: &Ram<'_>) -> Vec<u8> {
        let mut bytes = vec![0; ram.size()];
        read_words(ram, 0, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn vector_and_portable_paths_give_the_same_bytes() {
        let data: Vec<u8> = (0..800u32).map(|i| (i * 7 + 1) as u8).collect();
        let memories = (Memory::<1024>::new(), Memory::<1024>::new());
        let (vector, portable) = (memories.0.window(), memories.1.window());
        for (offset, len) in [0, 4, 8, 60].into_iter().flat_map(|o| (0..790).map(move |l| (o, l))) {
            let data = &data[len % 5..][..len];
            vector.write(offset, data).unwrap();
            write_words(&portable, offset, data).unwrap();
            assert_eq!(image(&vector), image(&portable), "{len} B at {offset}");

            let mut back = vec![0xEE; len + 2];
            vector.read(offset, &mut back[1..=len]).unwrap();
            assert_eq!((back[0], &back[1..=len], back[len + 1]), (0xEE, data, 0xEE));

            vector.fill(offset, len / 8 * 4, len as u32).unwrap();
            write_words(&portable, offset, &(len as u32).to_le_bytes().repeat(len / 8)).unwrap();
            assert_eq!(image(&vector), image(&portable), "fill of {len} B at {offset}");
        }
    }

    #[test]
    fn nothing_escapes_a_part() {
        let memory = Memory::<256>::new();
        let part = memory.window().part(64, 64).unwrap();
        for offset in [2, 64, 128, usize::MAX - 3] {
            part.store(offset, 1).unwrap();
            part.write(offset, &[1; 7]).unwrap();
            assert_eq!(part.load(offset), Ok(u32::MAX));
        }
        part.fill(64, 8, 1).unwrap();
        assert_eq!(image(&memory.window()), [0; 256]);
        assert!(part.part(32, 64).is_none() && part.part(2, 4).is_none());
    }
}
