//! Fuzzes an end whose peer writes anything.

#![no_main]

#[allow(dead_code, reason = "each target uses one of its entry points")]
#[path = "../../link/garbage.rs"]
mod garbage;

libfuzzer_sys::fuzz_target!(|input: &[u8]| garbage::endpoint(input));
