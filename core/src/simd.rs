//! Run-time choice of vector instructions, with no special build flags.

#![allow(unsafe_code)]

/// Runs `work`, compiled for the widest vectors that this processor has.
///
/// Only what is inlined into `work` benefits, so mark it and its callees `#[inline(always)]`.
#[inline(always)]
pub(crate) fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    if has_avx2() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor and the operating system support AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Like [`widest`], for `work` that is bound by arithmetic and not by memory, and so gains from
/// vectors of 512 bits.
#[inline(always)]
pub(crate) fn arithmetic<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    if vector_bytes() == 64 {
        #[target_feature(enable = "avx512f,avx512vl")]
        fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor and the operating system support both extensions.
        return unsafe { with_avx512(work) };
    }
    widest(work)
}

/// Whether AVX2 may be used.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
pub(crate) fn has_avx2() -> bool {
    vector_bytes() >= 32
}

/// The size of the widest vectors that are worth using. It is looked up once.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
fn vector_bytes() -> u8 {
    use portable_atomic::{AtomicU8, Ordering::Relaxed};

    static BYTES: AtomicU8 = AtomicU8::new(0);

    #[cold]
    fn detect() -> u8 {
        use core::arch::x86_64::{__cpuid, _xgetbv};
        const OSXSAVE_AND_AVX: u32 = 0b11 << 27;
        const AVX2: u32 = 1 << 5;
        const AVX512_F_AND_VL: u32 = 1 << 16 | 1 << 31;
        // Processors from before this extension slow their clock for 512-bit work.
        const AVX512_VBMI2: u32 = 1 << 6;
        const YMM_SAVED: u32 = 0b110;
        const ZMM_SAVED: u32 = 0b1110_0110;

        let has = |word: u32, bits: u32| word & bits == bits;
        // SAFETY: every x86-64 has `cpuid`, and OSXSAVE says that it has `xgetbv`.
        let found = unsafe {
            (__cpuid(0).eax >= 7 && has(__cpuid(1).ecx, OSXSAVE_AND_AVX))
                .then(|| (_xgetbv(0) as u32, __cpuid(7)))
        };
        let bytes = match found {
            Some((saved, leaf)) if has(saved, YMM_SAVED) && has(leaf.ebx, AVX2) => {
                let wide = has(leaf.ebx, AVX512_F_AND_VL) && has(leaf.ecx, AVX512_VBMI2);
                if wide && has(saved, ZMM_SAVED) { 64 } else { 32 }
            }
            _ => 16,
        };
        BYTES.store(bytes, Relaxed);
        bytes
    }

    match BYTES.load(Relaxed) {
        0 => detect(),
        bytes => bytes,
    }
}
