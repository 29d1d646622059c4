//! Run-time choice of vector instructions, with no special build flags.

#![allow(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) use avx2::get as has_avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
cpufeatures::new!(avx2, "avx2");
// VBMI2 is not used, but processors older than it slow their clock for 512-bit work.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
cpufeatures::new!(fast_avx512, "avx512f", "avx512vl", "avx512vbmi2");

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
