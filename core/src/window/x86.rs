//! Vector copies on x86-64.
//!
//! They are inline assembly because the peer may access the same bytes meanwhile, which a plain
//! copy forbids. They use only ordinary stores, since string and non-temporal stores are not
//! ordered. Moves may overlap to cover an odd length, but the last word is always written once
//! and last, so a receiver that has seen it knows that no store is still to come.

#![allow(unsafe_code)]

use super::READ_AHEAD;
use core::arch::{asm, x86_64};

/// Moves one register's worth from `$from` to `$to` at each offset, in order.
macro_rules! moves {
    ($mov:literal $class:ident $view:literal, $to:expr, $from:expr, $($offset:literal)+) => {
        asm!(
            $(
                concat!($mov, " {value:", $view, "}, [{from} + ", $offset, "]"),
                concat!($mov, " [{to} + ", $offset, "], {value:", $view, "}"),
            )+
            to = in(reg) $to,
            from = in(reg) $from,
            value = out($class) _,
            options(nostack, preserves_flags),
        )
    };
}

/// Copies `len` bytes.
///
/// # Safety
///
/// `len` is at least 4, and both ranges are valid and apart.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    /// Copies `$size` bytes from each end.
    macro_rules! ends {
        ($size:literal, $mov:literal $class:ident $view:literal, $($offset:literal)+) => {{
            moves!($mov $class $view, to, from, $($offset)+);
            moves!($mov $class $view, to.add(len - $size), from.add(len - $size), $($offset)+);
        }};
    }
    // SAFETY: each arm stays within `len` bytes of both pointers.
    unsafe {
        if len <= 16 {
            match len {
                8 => moves!("mov" reg "r", to, from, 0),
                16 => moves!("movups" xmm_reg "x", to, from, 0),
                9.. => ends!(8, "mov" reg "r", 0),
                4 => moves!("mov" reg "e", to, from, 0),
                _ => ends!(4, "mov" reg "e", 0),
            }
        } else if len <= 32 {
            ends!(16, "movups" xmm_reg "x", 0);
        } else if len <= 64 {
            ends!(32, "movups" xmm_reg "x", 0 16);
        } else if len <= 128 {
            ends!(64, "movups" xmm_reg "x", 0 16 32 48);
        } else if crate::simd::has_avx2() {
            copy_avx2(to, from, len);
        } else {
            copy_sse2(to, from, len);
        }
    }
}

/// # Safety
///
/// As for [`copy`]; `len` exceeds 128, and the processor has AVX2.
#[target_feature(enable = "avx2")]
unsafe fn copy_avx2(to: *mut u8, from: *const u8, len: usize) {
    let mut at = 0;
    // SAFETY: every move ends at or before `len`.
    unsafe {
        if len > READ_AHEAD && crate::simd::reads_ahead() {
            let prefetch =
                |at: usize| x86_64::_mm_prefetch::<{ x86_64::_MM_HINT_T0 }>(from.add(at).cast());
            (0..READ_AHEAD).step_by(64).for_each(prefetch);
            while at + READ_AHEAD + 128 <= len {
                prefetch(at + READ_AHEAD);
                prefetch(at + READ_AHEAD + 64);
                moves!("vmovups" ymm_reg "y", to.add(at), from.add(at), 0 32 64 96);
                at += 128;
            }
        }
        while at + 128 < len {
            moves!("vmovups" ymm_reg "y", to.add(at), from.add(at), 0 32 64 96);
            at += 128;
        }
        while at + 32 < len {
            moves!("vmovups" ymm_reg "y", to.add(at), from.add(at), 0);
            at += 32;
        }
        moves!("vmovups" ymm_reg "y", to.add(len - 32), from.add(len - 32), 0);
    }
    // As in `with_avx2`.
    x86_64::_mm256_zeroupper();
}

/// # Safety
///
/// As for [`copy`], and `len` exceeds 128.
#[inline(never)]
unsafe fn copy_sse2(to: *mut u8, from: *const u8, len: usize) {
    let mut at = 0;
    // SAFETY: every move ends at or before `len`.
    unsafe {
        while at + 64 < len {
            moves!("movups" xmm_reg "x", to.add(at), from.add(at), 0 16 32 48);
            at += 64;
        }
        moves!("movups" xmm_reg "x", to.add(len - 64), from.add(len - 64), 0 16 32 48);
    }
}

/// Runs `work` as AVX2 code, in which [`copy_avx2_inline`] may be used.
#[target_feature(enable = "avx2")]
pub(super) fn with_avx2<A, T>(argument: A, work: impl FnOnce(A) -> T) -> T {
    let result = work(argument);
    // The compiler does not see that assembly left the vectors' upper bits set, which slows SSE.
    x86_64::_mm256_zeroupper();
    result
}

/// Copies `len` bytes, with no loop or branch where `len` is a constant.
///
/// # Safety
///
/// As for [`copy`]; `len` is at least 32, and the processor has AVX2.
#[inline(always)]
pub(super) unsafe fn copy_avx2_inline(to: *mut u8, from: *const u8, len: usize) {
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn copy_32(to: *mut u8, from: *const u8, at: usize) {
        // SAFETY: the caller gives 32 valid bytes at `at` from both pointers.
        unsafe {
            asm!(
                "vmovups {value}, [{from} + {at}]",
                "vmovups [{to} + {at}], {value}",
                to = in(reg) to, from = in(reg) from, at = in(reg) at, value = out(ymm_reg) _,
                options(nostack, preserves_flags),
            );
        }
    }
    for at in (0..len.div_ceil(32)).map(|index| (index * 32).min(len - 32)) {
        // SAFETY: the move ends at or before `len`.
        unsafe { copy_32(to, from, at) };
    }
}

/// Writes `word` over `len` bytes.
///
/// # Safety
///
/// The range is valid, and `len` is a multiple of 4.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) unsafe fn fill(to: *mut u8, len: usize, word: u32) {
    let mut at = 0;
    // SAFETY: every store ends at or before `len`, and SSE2 is part of the target.
    unsafe {
        let words = x86_64::_mm_set1_epi32(word as i32);
        while at + 16 <= len {
            asm!("movups [{}], {}", in(reg) to.add(at), in(xmm_reg) words, options(nostack));
            at += 16;
        }
        while at < len {
            asm!("mov [{}], {:e}", in(reg) to.add(at), in(reg) word, options(nostack));
            at += 4;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{vec, vec::Vec};

    #[test]
    fn the_path_without_avx2_copies_every_length() {
        let from: Vec<u8> = (0..400u32).map(|i| (i % 251 + 1) as u8).collect();
        for len in 129..from.len() {
            let mut to = vec![0; len + 1];
            // SAFETY: both vectors are longer than `len`.
            unsafe { super::copy_sse2(to.as_mut_ptr(), from.as_ptr(), len) };
            assert_eq!((&to[..len], to[len]), (&from[..len], 0));
        }
    }
}
