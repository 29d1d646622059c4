//! The C API. `include/dataflag.h` is generated from the items here, docs included.

#![no_std]
#![allow(non_camel_case_types)]
// The rules for pointers are the same for every function, and head the header (see cbindgen.toml).
#![allow(clippy::missing_safety_doc)]

#[cfg(target_arch = "arm")]
mod aeabi;
mod built;
pub mod codec;
#[cfg(feature = "groups")]
pub mod group;
mod half;
pub mod incoming;
pub mod layout;
pub mod link;
mod pointer;
pub mod qualify;
pub mod reservation;
pub mod ring;
pub mod status;
pub mod transfer;
pub mod window;

/// The major version of dataflag that this header belongs to.
pub const DATAFLAG_VERSION_MAJOR: u32 = 0;
/// Its minor version.
pub const DATAFLAG_VERSION_MINOR: u32 = 1;
/// Its patch version.
pub const DATAFLAG_VERSION_PATCH: u32 = 0;

/// Arguments are checked before the core sees them, so this is reached only through a bug.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: the instruction traps, and touches nothing.
    unsafe {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        core::arch::asm!("ud2");
        #[cfg(any(target_arch = "arm", target_arch = "aarch64"))]
        core::arch::asm!("udf #0");
        #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
        core::arch::asm!("unimp");
    }
    loop {
        core::hint::spin_loop();
    }
}
