//! Passes the board's memory map, and the linker scripts that build on it, to the linker.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let arm = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm");
    let out = env::var("OUT_DIR").map_err(io::Error::other)?;
    let map = if arm { "memory/mps2.x" } else { "memory/virt.x" };
    fs::copy(map, Path::new(&out).join("memory.x"))?;
    println!("cargo::rerun-if-changed={map}");
    println!("cargo::rustc-link-search={out}");
    // cortex-m-rt includes memory.x itself.
    if !arm {
        println!("cargo::rustc-link-arg=-Tmemory.x");
    }
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=-Tdefmt.x");
    Ok(())
}
