//! Fuzzes the header parser, and whatever trusts it.

#![no_main]

#[allow(dead_code, reason = "each target uses one of its entry points")]
#[path = "../../link/garbage.rs"]
mod garbage;

libfuzzer_sys::fuzz_target!(|input: &[u8]| garbage::header(input));
