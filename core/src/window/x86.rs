//! Vector copies on x86-64.
//!
//! They are inline assembly because the peer may touch the same bytes meanwhile, which a plain
//! copy must not meet. They use ordinary stores only: string and non-temporal stores are not
//! ordered. Moves may overlap to cover an odd length, but the last word is always written once
//! and last, so a receiver that has seen it can be sure that no store is still to come.

#![allow(unsafe_code)]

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
    /// Copies `$half` bytes from each end.
    macro_rules! ends {
        ($half:literal, $mov:literal $class:ident $view:literal, $($offset:literal)+) => {{
            moves!($mov $class $view, to, from, $($offset)+);
            moves!($mov $class $view, to.add(len - $half), from.add(len - $half), $($offset)+);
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
    // The compiler does not see that assembly left upper halves dirty, which slows SSE code.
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

/// Copies `N` bytes, at least 32. The caller clears the vectors' upper halves.
///
/// # Safety
///
/// As for [`copy`], and the processor has AVX2.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn copy_fixed<const N: usize>(to: *mut u8, from: *const u8) {
    for at in (0..N.div_ceil(32)).map(|index| (index * 32).min(N - 32)) {
        // SAFETY: the move ends at or before `N`.
        unsafe { moves!("vmovups" ymm_reg "y", to.add(at), from.add(at), 0) };
    }
}

/// Writes `payloads` as blocks of `SIZE` bytes, each with a flag of zeros, `len` and then `epoch`.
///
/// # Safety
///
/// So many blocks at `to` are valid, aligned to 4 and apart from `payloads`, and the processor has
/// AVX2.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn put_blocks<const SIZE: usize, const PAYLOAD: usize>(
    to: *mut u8,
    payloads: &[[u8; PAYLOAD]],
    (len, epoch): (u32, u32),
) {
    for (index, payload) in payloads.iter().enumerate() {
        prefetch_ahead(to, index * SIZE, SIZE, payloads.len() * SIZE);
        // SAFETY: every store is inside block `index`.
        unsafe {
            let (block, end) = (to.add(index * SIZE), to.add((index + 1) * SIZE));
            copy_fixed::<PAYLOAD>(block, payload.as_ptr());
            for at in (PAYLOAD..SIZE - 8).step_by(8) {
                asm!("mov qword ptr [{}], 0", in(reg) block.add(at), options(nostack));
            }
            asm!(
                "mov [{end} - 8], {len:e}",
                "mov [{end} - 4], {epoch:e}",
                end = in(reg) end,
                len = in(reg) len,
                epoch = in(reg) epoch,
                options(nostack, preserves_flags),
            );
        }
    }
    x86_64::_mm256_zeroupper();
}

/// Fills `payloads` from blocks of `SIZE` bytes for as long as they end in `epoch`, and returns how
/// many do. x86 keeps loads in order, and the compiler keeps assembly so.
///
/// # Safety
///
/// As for [`put_blocks`].
#[target_feature(enable = "avx2")]
pub(super) unsafe fn take_blocks<const SIZE: usize, const PAYLOAD: usize>(
    from: *const u8,
    payloads: &mut [[u8; PAYLOAD]],
    epoch: u32,
) -> usize {
    let mut taken = 0;
    for payload in payloads {
        // SAFETY: every load is inside block `taken`.
        unsafe {
            let (block, flag): (_, u32);
            block = from.add(taken * SIZE);
            asm!("mov {:e}, [{}]", out(reg) flag, in(reg) block.add(SIZE - 4), options(nostack));
            if flag != epoch {
                break;
            }
            copy_fixed::<PAYLOAD>(payload.as_mut_ptr(), block);
        }
        taken += 1;
    }
    x86_64::_mm256_zeroupper();
    taken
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

/// For a write of `len` bytes at `base` that is about to do `step` more from `done` on: starts to
/// take as many lines further on. Stores alone ask for few lines at a time, the fewer the narrower.
#[inline(always)]
pub(super) fn prefetch_ahead(base: *const u8, done: usize, step: usize, len: usize) {
    const AHEAD: usize = 2048;
    if done + AHEAD + step <= len {
        (0..step / 64)
            .for_each(|line| prefetch_to_write(base.wrapping_add(done + AHEAD + line * 64)));
    }
}

/// Starts to fetch the cache line at `address`.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch accesses nothing and never faults.
    unsafe { x86_64::_mm_prefetch::<{ x86_64::_MM_HINT_T0 }>(address.cast()) };
}

/// Starts to take ownership of the cache line at `address`.
#[inline(always)]
pub(super) fn prefetch_to_write(address: *const u8) {
    // SAFETY: a prefetch accesses nothing and never faults.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) };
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
