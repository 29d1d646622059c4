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

/// Whether AVX2 may be used. The answer is looked up once.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
pub(crate) fn has_avx2() -> bool {
    use portable_atomic::{AtomicU8, Ordering::Relaxed};

    const UNKNOWN: u8 = 2;
    static AVX2: AtomicU8 = AtomicU8::new(UNKNOWN);

    #[cold]
    #[allow(unused_unsafe, reason = "`__cpuid` is unsafe in older compilers")]
    fn detect() -> bool {
        use core::arch::x86_64::{__cpuid, _xgetbv};
        const OSXSAVE_AND_AVX: u32 = 0b11 << 27;
        const XMM_AND_YMM_SAVED: u64 = 0b110;
        // SAFETY: every x86-64 has `cpuid`, and OSXSAVE says that it has `xgetbv`.
        let found = unsafe {
            __cpuid(0).eax >= 7
                && __cpuid(1).ecx & OSXSAVE_AND_AVX == OSXSAVE_AND_AVX
                && _xgetbv(0) & XMM_AND_YMM_SAVED == XMM_AND_YMM_SAVED
                && __cpuid(7).ebx & 1 << 5 != 0
        };
        AVX2.store(u8::from(found), Relaxed);
        found
    }

    match AVX2.load(Relaxed) {
        1 => true,
        0 => false,
        _ => detect(),
    }
}
