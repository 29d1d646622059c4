//! Barriers that order accesses to device memory.
//!
//! The language's fences cover coherent RAM only: they are nothing on x86, stop at the inner
//! shareable domain on Arm, and lack the I/O bits on RISC-V.

#![allow(unsafe_code)]

/// Whether these barriers order anything for a device. On Arm before ARMv7 they do not.
pub(super) const REACH_DEVICES: bool = cfg!(any(not(target_arch = "arm"), has_dmb));

/// Defines a barrier by its instruction on each architecture.
macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident: x86 $x86:literal, arm64 $arm64:literal, riscv $riscv:literal) => {
        $(#[$doc])*
        #[inline]
        pub(super) fn $name() {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            barrier!(@emit $x86);
            #[cfg(target_arch = "aarch64")]
            barrier!(@emit $arm64);
            // M-profile cores implement the full-system form only.
            #[cfg(has_dmb)]
            barrier!(@emit "dmb sy");
            #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
            barrier!(@emit $riscv);
            #[cfg(not(any(
                target_arch = "x86",
                target_arch = "x86_64",
                target_arch = "aarch64",
                has_dmb,
                target_arch = "riscv32",
                target_arch = "riscv64",
            )))]
            core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
        }
    };
    (@emit $instruction:literal) => {
        // SAFETY: a barrier changes neither memory nor registers.
        unsafe { core::arch::asm!($instruction, options(nostack, preserves_flags)) }
    };
}

barrier! {
    /// Orders all earlier accesses before all later ones.
    full: x86 "mfence", arm64 "dmb osh", riscv "fence iorw, iorw"
}
barrier! {
    /// Orders earlier writes before later ones, and empties write-combining buffers.
    write: x86 "sfence", arm64 "dmb oshst", riscv "fence ow, ow"
}
barrier! {
    /// Orders earlier reads before later accesses.
    read: x86 "lfence", arm64 "dmb oshld", riscv "fence ir, iorw"
}

/// Waits until the bus has answered every earlier access.
#[cfg(cortex_m)]
#[inline]
pub(super) fn drain() {
    barrier!(@emit "dsb sy");
}
