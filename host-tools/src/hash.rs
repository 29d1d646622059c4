//! Numbers that name a job or a life.

use std::hash::{BuildHasher, RandomState};

/// The 64-bit FNV-1a hash of `bytes`. Separately built programs agree on it, as they need not on the
/// hashes of the standard library.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// A number that differs from call to call and from process to process.
pub(crate) fn entropy() -> u32 {
    RandomState::new().hash_one(std::process::id()) as u32
}
