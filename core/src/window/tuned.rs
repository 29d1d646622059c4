//! Prefetches and wide copies for RAM on an x86-64 host. Other targets go without.

#![allow(unsafe_code)]
#![cfg_attr(not(all(target_arch = "x86_64", target_feature = "sse2")), allow(unused))]

use super::{Guarantees, Ram, Window};
use core::{arch::asm, convert::Infallible};

impl<'a> Ram<'a> {
    /// Starts to fetch the cache line at `offset`, which need not be inside the window.
    #[inline]
    pub(crate) fn prefetch(self, offset: usize) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: a prefetch accesses nothing and never faults.
        unsafe {
            use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.as_ptr().wrapping_add(offset).cast());
        }
    }

    /// Like [`Ram::prefetch`], but asks for ownership of the line, in order to write it.
    #[inline]
    pub(crate) fn prefetch_to_write(self, offset: usize) {
        let address = self.as_ptr().wrapping_add(offset);
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: a prefetch accesses nothing and never faults.
        unsafe {
            asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        }
    }

    /// In a long write that ends at `end`, prefetches `len` bytes from 2 KiB after `offset`.
    ///
    /// Stores alone keep few cache misses in flight, and narrow stores the fewest.
    #[inline]
    pub(crate) fn prefetch_ahead(self, offset: usize, len: usize, end: usize) {
        let ahead = offset + 2048;
        if ahead + len <= end {
            (0..len / 64).for_each(|line| self.prefetch_to_write(ahead + line * 64));
        }
    }

    /// Splits it into parts of `size` bytes. Their bounds checks fold away if that is a constant.
    #[inline]
    pub(crate) fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        self.span.chunks(size).map(move |span| Self { span, ..self })
    }

    /// Runs `work` on `size` bytes at `offset` as a [`WideRam`], if they exist and there is AVX2.
    ///
    /// Mark `work` `#[inline(always)]`, so that it is compiled as AVX2 code.
    #[inline(always)]
    pub(crate) fn with_wide_copies<T>(
        self,
        offset: usize,
        size: usize,
        work: impl FnOnce(WideRam<'a>) -> T,
    ) -> Option<T> {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if crate::simd::has_avx2() {
            let part = WideRam { window: self.part(offset, size)? };
            // SAFETY: the processor and the operating system support AVX2.
            return Some(unsafe { super::x86::with_avx2(part, work) });
        }
        None
    }
}

/// RAM whose copies are inline 32 B moves, for loops over pieces of one constant size.
///
/// One exists only where the processor has AVX2.
#[derive(Clone, Copy)]
pub(crate) struct WideRam<'a> {
    window: Ram<'a>,
}

impl WideRam<'_> {
    /// [`Ram::prefetch_ahead`], for a write of this whole window.
    #[inline]
    pub(crate) fn prefetch_ahead(self, offset: usize, len: usize) {
        self.window.prefetch_ahead(offset, len, self.size());
    }

    /// [`Ram::chunks`].
    #[inline]
    pub(crate) fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        self.window.chunks(size).map(|window| Self { window })
    }
}

impl Window for WideRam<'_> {
    type Error = Infallible;

    forward! {
        fn size(&self) -> usize;
        fn guarantees(&self) -> Guarantees;
        fn load(&self, offset: usize) -> Result<u32, Infallible>;
        fn store(&self, offset: usize, word: u32) -> Result<(), Infallible>;
        fn fence(&self) -> Result<(), Infallible>;
        fn release(&self) -> Result<(), Infallible>;
        fn acquire(&self) -> Result<(), Infallible>;
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { window: self.window.part(offset, size)? })
    }

    #[inline(always)]
    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), Infallible> {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if let Some(from) = self.window.span.range(offset, buf.len()).filter(|_| buf.len() >= 32) {
            // SAFETY: both ranges are valid and long enough, no slice is in a window, and AVX2 is on.
            unsafe { super::x86::copy_avx2_inline(buf.as_mut_ptr(), from, buf.len()) };
            return Ok(());
        }
        self.window.read(offset, buf)
    }

    #[inline(always)]
    fn write(&self, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        let is_wide = data.len() >= 32 && data.len().is_multiple_of(4);
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if let Some(to) = self.window.span.range(offset, data.len()).filter(|_| is_wide) {
            // SAFETY: as in `read`.
            unsafe { super::x86::copy_avx2_inline(to, data.as_ptr(), data.len()) };
            return Ok(());
        }
        self.window.write(offset, data)
    }

    /// Writes 8 B at a time. [`Ram`] would use SSE, which is slow among AVX instructions.
    #[inline(always)]
    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Infallible> {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if let Some(to) = self.window.span.range(offset, len).filter(|_| len.is_multiple_of(8)) {
            let pair = u64::from(word) << 32 | u64::from(word);
            for at in (0..len).step_by(8) {
                // SAFETY: the store is inside the window.
                unsafe { asm!("mov [{}], {}", in(reg) to.add(at), in(reg) pair, options(nostack)) };
            }
            return Ok(());
        }
        self.window.fill(offset, len, word)
    }
}

/// Copies between two private buffers of one length.
///
/// Some C libraries copy with a string instruction that Zen 3 runs eight times slower when `to` lies
/// 1 to 31 bytes further into its page than `from`, as neighbours on a heap tend to.
#[inline]
pub fn copy_private(to: &mut [u8], from: &[u8]) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    if to.len() == from.len()
        && to.len() > 1024
        && (1..32).contains(&(to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096))
    {
        // SAFETY: both slices are that long, and a mutable one overlaps no other.
        return unsafe { super::x86::copy(to.as_mut_ptr(), from.as_ptr(), to.len()) };
    }
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_private_copy_is_right_at_any_distance() {
        for distance in 4090..4140 {
            let mut bytes: std::vec::Vec<u8> = (0..8000u32).map(|i| (i % 251) as u8).collect();
            let (from, rest) = bytes.split_at_mut(distance);
            let after = rest[3001];
            super::copy_private(&mut rest[..3001], &from[..3001]);
            assert!(rest[..3001] == from[..3001] && rest[3001] == after, "{distance}");
        }
    }
}
