//! Expert dispatch and combine.

mod combine;
mod dispatch;

pub use combine::Combine;
pub use dispatch::{Dispatch, Origin, Routing};

use core::ops::Range;

/// How far a dispatch or a combine has come with one peer.
#[derive(Default)]
pub(super) struct Cursors {
    /// The bytes of rows that are still to go to the peer, and to come from it.
    outgoing: Range<usize>,
    incoming: Range<usize>,
    /// The rows of a dispatch whose origins are still to come, once their number is known.
    unlisted: Option<Range<usize>>,
}
