//! Links on a host: they block, stream, and notice a dead peer.

mod attaching;
mod format;
mod halves;
mod options;

pub use attaching::Attaching;
pub use halves::{Receiver, Sender};
pub use options::Options;

use crate::{Layout, protocol::Choice};
use std::hash::{BuildHasher, RandomState};

/// `layout`, with whatever the type `P` fixes in its place.
pub(crate) fn layout_for<P: Choice>(mut layout: Layout) -> Layout {
    layout.protocol = P::adopt(layout.protocol).map_or_else(|fixed| fixed, P::protocol);
    P::KNOWN.unwrap_or(layout)
}

/// A number that differs from call to call and from process to process.
pub(crate) fn entropy() -> u32 {
    RandomState::new().hash_one(std::process::id()) as u32
}
