//! Fuzzes a rank whose peers write anything.

#![no_main]

#[path = "../../collectives/garbage.rs"]
mod garbage;

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(garbage::rank(input)));
