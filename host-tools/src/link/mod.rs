//! Links on a host: they block, stream, and notice a dead peer.

mod attaching;
mod format;
mod halves;
mod options;

pub use attaching::Attaching;
pub use halves::{Receiver, Sender};
pub use options::Options;

use std::hash::{BuildHasher, RandomState};

/// A number that differs from call to call and from process to process.
pub(crate) fn entropy() -> u32 {
    RandomState::new().hash_one(std::process::id()) as u32
}
