//! What makes [`Ram`] fast between the cores of an x86-64 host. Elsewhere these do nothing.

#![allow(unsafe_code)]
#![cfg_attr(not(all(target_arch = "x86_64", target_feature = "sse2")), allow(unused_variables))]

use super::Ram;
use crate::block::Shape;

/// Returns what `$function` does for the named `$shape`, if it has a loop of its own.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
macro_rules! by_shape {
    ($shape:ident, $ram:ident.$at:ident, $chunks:expr, |$blocks:ident, $base:ident| $call:expr) => {
        by_shape!($shape, $ram.$at, $chunks, |$blocks, $base| $call; LINE LL128 TFF)
    };
    (
        $shape:ident, $ram:ident.$at:ident, $chunks:expr, |$blocks:ident, $base:ident| $call:expr;
        $($named:ident)+
    ) => {
        $(if $shape == Shape::$named && crate::simd::has_avx2() {
            const SIZE: usize = Shape::$named.size();
            const PAYLOAD: usize = Shape::$named.payload();
            let ($blocks, _) = $chunks;
            if let Some(part) = super::Window::part(&$ram, $at, $blocks.len().saturating_mul(SIZE)) {
                let $base = part.as_ptr();
                return $call;
            }
        })+
    };
}

impl Ram<'_> {
    /// Starts to fetch the cache line at `offset`, which may be any number.
    #[inline(always)]
    pub(crate) fn prefetch(self, offset: usize) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        super::x86::prefetch(self.as_ptr().wrapping_add(offset));
    }

    /// Like [`Ram::prefetch`], in order to write the line.
    #[inline(always)]
    pub(crate) fn prefetch_to_write(self, offset: usize) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        super::x86::prefetch_to_write(self.as_ptr().wrapping_add(offset));
    }

    /// Takes lines early for a write of `len` bytes at `at`, whose next `step` start at `done`.
    #[inline(always)]
    pub(crate) fn prefetch_ahead(self, at: usize, done: usize, step: usize, len: usize) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        super::x86::prefetch_ahead(self.as_ptr().wrapping_add(at), done, step, len);
    }

    /// Writes the whole payloads of `data` as blocks from `at` on, each before its `flag` of length
    /// and epoch. Returns how many it wrote: all, or none.
    #[inline(always)]
    pub(crate) fn put_blocks(
        self,
        shape: Shape,
        at: usize,
        data: &[u8],
        flag: (u32, u32),
    ) -> usize {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        by_shape!(shape, self.at, data.as_chunks::<PAYLOAD>(), |payloads, to| {
            // SAFETY: the blocks are a part of the window, where no slice is, and there is AVX2.
            unsafe { super::x86::put_blocks::<SIZE, PAYLOAD>(to, payloads, flag) };
            payloads.len()
        });
        0
    }

    /// Fills the start of `buf` with whole payloads of the blocks from `at` on, each after it has
    /// seen `epoch` in its flag. Returns how many it took, which may be fewer than have arrived.
    #[inline(always)]
    pub(crate) fn take_blocks(self, shape: Shape, at: usize, buf: &mut [u8], epoch: u32) -> usize {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        by_shape!(shape, self.at, buf.as_chunks_mut::<PAYLOAD>(), |payloads, from| {
            // SAFETY: the blocks are a part of the window, where no slice is, and there is AVX2.
            unsafe { super::x86::take_blocks::<SIZE, PAYLOAD>(from, payloads, epoch) }
        });
        0
    }
}
