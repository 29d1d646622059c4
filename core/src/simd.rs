//! Run-time choice of vector instructions, with no special build flags.

#![allow(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) use avx2::get as has_avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
cpufeatures::new!(avx2, "avx2");
// VBMI2 is not used, but processors older than it slow their clock for 512-bit work.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
cpufeatures::new!(fast_avx512, "avx512f", "avx512vl", "avx512vbmi2");

/// Whether long reads gain from prefetches. They do on Zen 5, and cost up to a fifth on Zen 4.
#[inline]
pub(crate) fn reads_ahead() -> bool {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    {
        use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
        const ZEN_5: u32 = 0x1A;
        static FAMILY: AtomicU32 = AtomicU32::new(0);
        if FAMILY.load(Relaxed) == 0 {
            #[allow(unused_unsafe, reason = "older compilers need it")]
            // SAFETY: every x86-64 processor has this leaf.
            let version = unsafe { core::arch::x86_64::__cpuid(1) }.eax;
            FAMILY.store((version >> 8 & 0xF) + (version >> 20 & 0xFF), Relaxed);
        }
        FAMILY.load(Relaxed) >= ZEN_5
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    false
}

/// Runs `work`, compiled for the widest vectors that this processor has.
///
/// Only what is inlined into `work` benefits, so mark it and any large callee `#[inline(always)]`.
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
    if fast_avx512::get() {
        #[target_feature(enable = "avx512f,avx512vl")]
        fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor and the operating system support both extensions.
        return unsafe { with_avx512(work) };
    }
    widest(work)
}
