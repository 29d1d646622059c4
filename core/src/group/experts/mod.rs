//! Expert dispatch and combine.
//!
//! A dispatch sends each token to the ranks of the experts that its [`Routing`] names. A rank first
//! sends each peer a [`manifest`], and then the rows that it lists. A combine returns each
//! peer's rows in the order of that manifest, so they need no labels. The caller may keep the rows
//! in any order meanwhile: [`order`] finds them by their [`Origin`]s.

mod combine;
mod dispatch;
mod history;
mod manifest;
mod order;
mod origin;
mod routing;

pub use combine::Combine;
pub use dispatch::Dispatch;
pub(super) use history::History;
pub use origin::Origin;
pub use routing::Routing;

use super::layout::lane_index;
use super::mesh::Peer;
use core::ops::Range;

/// How far a dispatch or a combine has got with the rows that one rank dispatches to this one.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursors {
    /// How many rows there are.
    count: usize,
    /// Where they start, when all rows are listed rank by rank.
    first: usize,
    /// How many have a known origin. `None` until their number is known.
    listed: Option<usize>,
    /// How many have been received, or returned.
    moved: usize,
    /// Where in the caller's rows a combine found the latest.
    row: usize,
    /// The bytes of the next row that have been received, or returned.
    offset: usize,
    /// How many rows go the other way: those that the rank returns to this one in a combine.
    expected: usize,
}

impl Cursors {
    fn is_listed(&self) -> bool {
        self.listed == Some(self.count)
    }

    fn has_rows_left(&self) -> bool {
        self.moved < self.count
    }

    /// The next piece of a row of `size` bytes: a message holds at most `message_size` of them.
    fn piece(&self, size: usize, message_size: usize) -> Range<usize> {
        self.offset..size.min(self.offset + message_size)
    }

    /// Moves past `piece`, and says whether it was the last of its row of `size` bytes.
    fn advance(&mut self, piece: Range<usize>, size: usize) -> bool {
        self.offset = piece.end;
        if self.offset < size {
            return false;
        }
        self.offset = 0;
        self.moved += 1;
        true
    }
}

/// The cursors of every rank, this one included.
struct AllCursors<'a, W, P> {
    rank: usize,
    own: &'a mut Cursors,
    peers: &'a mut [Peer<W, P>],
}

impl<W, P> AllCursors<'_, W, P> {
    fn ranks(&self) -> usize {
        self.peers.len() + 1
    }

    fn of(&mut self, rank: usize) -> &mut Cursors {
        if rank == self.rank {
            self.own
        } else {
            &mut self.peers[lane_index(self.rank, rank)].experts
        }
    }

    /// Sets each `first` as if the ranks' rows were listed in rank order.
    fn list_in_rank_order(&mut self) {
        let mut first = 0;
        for rank in 0..self.ranks() {
            let cursors = self.of(rank);
            cursors.first = first;
            first += cursors.count;
        }
    }
}
