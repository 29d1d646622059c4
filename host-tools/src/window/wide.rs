//! Writing to device memory with the widest stores that the processor has.
//!
//! Write combining makes one packet of a line that is written whole. No vendor promises that, or
//! that a wide store to a device is atomic, so nothing here raises a window's guarantees.

#![allow(unsafe_code)]

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

/// The bytes of this processor's widest store.
pub(super) fn widest() -> usize {
    #[cfg(target_arch = "x86_64")]
    return match () {
        () if is_x86_feature_detected!("avx512f") => 64,
        () if is_x86_feature_detected!("avx") => 32,
        () => 16,
    };
    #[cfg(not(target_arch = "x86_64"))]
    return if cfg!(target_arch = "aarch64") { 32 } else { size_of::<usize>() };
}

/// Writes `data`, padded with zeros to whole words, in ascending, aligned stores of up to `widest` bytes.
///
/// # Safety
///
/// `to` must be a multiple of 4, and those words must be device memory that is mapped for writing.
/// `widest` must be a power of two from 4 up to [`widest`].
pub(super) unsafe fn write(mut to: *mut u8, mut data: &[u8], widest: usize) {
    while data.len() >= 4 {
        let width = widest.min(1 << data.len().ilog2()).min(1 << to.addr().trailing_zeros().min(6));
        // SAFETY: `data` has `width` bytes, and `to` is aligned to that. The caller vouches for the rest.
        unsafe { store(to, data.as_ptr(), width) };
        to = to.wrapping_add(width);
        data = &data[width..];
    }
    if !data.is_empty() {
        let mut last = [0; 4];
        last[..data.len()].copy_from_slice(data);
        // SAFETY: as above.
        unsafe { store(to, last.as_ptr(), 4) };
    }
}

/// Copies `width` bytes with one store. A volatile vector is not enough: the compiler may split it.
///
/// # Safety
///
/// As for [`write`], and `to` must be aligned to `width`.
#[inline]
unsafe fn store(to: *mut u8, from: *const u8, width: usize) {
    // SAFETY: each arm reads `width` bytes at `from`, and writes as many at `to`.
    unsafe {
        match width {
            #[cfg(target_arch = "x86_64")]
            64 => store_64(to, from),
            #[cfg(target_arch = "x86_64")]
            32 => store_32(to, from),
            #[cfg(target_arch = "x86_64")]
            16 => asm!("movups {v}, [{from}]", "movaps [{to}], {v}",
                from = in(reg) from, to = in(reg) to, v = out(xmm_reg) _, options(nostack)),
            #[cfg(target_arch = "aarch64")]
            32 => asm!("ldp {a:q}, {b:q}, [{from}]", "stp {a:q}, {b:q}, [{to}]",
                from = in(reg) from, to = in(reg) to, a = out(vreg) _, b = out(vreg) _, options(nostack)),
            #[cfg(target_arch = "aarch64")]
            16 => asm!("ldr {a:q}, [{from}]", "str {a:q}, [{to}]",
                from = in(reg) from, to = in(reg) to, a = out(vreg) _, options(nostack)),
            8 => to.cast::<u64>().write_volatile(from.cast::<u64>().read_unaligned()),
            _ => to.cast::<u32>().write_volatile(from.cast::<u32>().read_unaligned()),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn store_32(to: *mut u8, from: *const u8) {
    // SAFETY: as in `store`.
    unsafe {
        let vector = std::arch::x86_64::_mm256_loadu_si256(from.cast());
        asm!("vmovdqa [{}], {}", in(reg) to, in(ymm_reg) vector, options(nostack));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn store_64(to: *mut u8, from: *const u8) {
    // SAFETY: as in `store`.
    unsafe {
        let vector = std::arch::x86_64::_mm512_loadu_si512(from.cast());
        asm!("vmovdqa64 [{}], {}", in(reg) to, in(zmm_reg) vector, options(nostack));
    }
}

#[cfg(test)]
mod tests {
    #[repr(align(64))]
    struct Lines([u8; 320]);

    #[test]
    fn every_width_writes_the_data_and_its_padding_and_nothing_else() {
        let data: Vec<u8> = (1..=200).collect();
        for widest in (2..=super::widest().ilog2()).map(|power| 1 << power) {
            for (at, len) in (0..68).step_by(4).flat_map(|at| (0..=200).map(move |len| (at, len))) {
                let mut memory = Lines([0xFF; _]);
                let mut expected = memory.0;
                expected[at..usize::next_multiple_of(at + len, 4)].fill(0);
                expected[at..at + len].copy_from_slice(&data[..len]);
                // SAFETY: the words lie in `memory`, and the processor has that width.
                unsafe { super::write(memory.0.as_mut_ptr().add(at), &data[..len], widest) };
                assert_eq!(memory.0, expected, "{len} B at {at} in stores of {widest} B");
            }
        }
    }
}
