//! On Arm, Rust copies memory through the run-time ABI's `__aeabi_*` functions, which a small C
//! library may lack. These private ones call the application's `memcpy`, `memmove` and `memset`.

#![cfg(target_os = "none")]

/// Defines the three functions that start with `$name`, which run `$arrange` and call `$standard`.
macro_rules! forward {
    ($name:literal, $arrange:literal, $standard:literal) => {
        core::arch::global_asm!(
            concat!(".section .text.dataflag", $name, ", \"ax\", %progbits"),
            ".thumb",
            ".irp name, , 4, 8",
            concat!(".type ", $name, "\\name, %function"),
            ".thumb_func",
            concat!($name, "\\name:"),
            ".endr",
            $arrange,
            // A plain branch would not reach far enough on Armv6-M.
            "push {{r4, lr}}",
            concat!("bl ", $standard),
            "pop {{r4, pc}}",
            ".text",
        );
    };
}

forward!("__aeabi_memcpy", "", "memcpy");
forward!("__aeabi_memmove", "", "memmove");
// These two take the length second, and `memset` takes it third.
forward!("__aeabi_memset", "movs r3, r1; movs r1, r2; movs r2, r3", "memset");
forward!("__aeabi_memclr", "movs r2, r1; movs r1, #0", "memset");
