//! Links with the memory map of the Cortex-M firmware.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let out = env::var("OUT_DIR").map_err(io::Error::other)?;
    fs::copy("../memory/mps2.x", Path::new(&out).join("memory.x"))?;
    println!("cargo::rerun-if-changed=../memory/mps2.x");
    println!("cargo::rustc-link-search={out}");
    println!("cargo::rustc-link-arg=-Tlink.x");
    Ok(())
}
