//! What makes RAM fast on an x86-64 host. Elsewhere these do nothing, or the plain thing.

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

/// Copies between two private buffers of one length.
///
/// Some C libraries copy with a string instruction that Zen 3 runs eight times slower when `to` lies
/// 1 to 31 bytes further into its page than `from`, as neighbours on a heap tend to.
#[inline(always)]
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
