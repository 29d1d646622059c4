//! The manifest: how many rows a rank will dispatch to a peer, and the token and expert of each.
//!
//! It goes ahead of the rows, so they hold nothing else and can be received into their final place.

use super::origin::Digest;
use super::routing::Route;
use super::{AllCursors, Cursors, Origin};
use crate::word;
use core::{iter, ops::Range};

/// The bytes of an entry: two words.
const ENTRY: usize = 8;
/// The bytes of the longest page. A page is one message.
pub(super) const PAGE: usize = 2048;

/// The entries of the manifest of `routes`. The first holds their number.
pub(super) fn entries(
    routes: impl Iterator<Item = Route> + Clone,
) -> impl Iterator<Item = [usize; 2]> {
    let count = routes.clone().count();
    iter::once([count, 0]).chain(routes.map(|route| [route.token, route.expert]))
}

/// Fills `page` with the next of `entries`, and returns the part that it used. `None` at their end.
pub(super) fn next_page<'a>(
    entries: &mut impl Iterator<Item = [usize; 2]>,
    page: &'a mut [u8],
) -> Option<&'a [u8]> {
    let mut len = 0;
    for (bytes, [first, second]) in page.chunks_exact_mut(ENTRY).zip(entries) {
        word::put(bytes, 0, first as u32);
        word::put(bytes, 4, second as u32);
        len += ENTRY;
    }
    (len != 0).then_some(&page[..len])
}

/// Why a manifest cannot be taken.
pub(super) enum Refusal {
    /// It lists more rows than the caller has room for.
    Overflow,
    /// No rank that follows the format sends it.
    Corrupt,
}

/// Turns the manifests that come to a rank into the origins of its rows.
pub(super) struct Listing<'a> {
    origins: &'a mut [Origin],
    /// This rank's experts.
    experts: Range<usize>,
    /// How many rows have been announced.
    count: usize,
}

impl<'a> Listing<'a> {
    pub(super) fn new(origins: &'a mut [Origin], experts: Range<usize>) -> Self {
        Self { origins, experts, count: 0 }
    }

    /// The origins of the rows that have been announced.
    pub(super) fn origins(&self) -> &[Origin] {
        &self.origins[..self.count]
    }

    /// Takes a page of the manifest of `rank`.
    pub(super) fn add_page(
        &mut self,
        rank: usize,
        cursors: &mut Cursors,
        page: &[u8],
    ) -> Result<(), Refusal> {
        if page.is_empty() || !page.len().is_multiple_of(ENTRY) {
            return Err(Refusal::Corrupt);
        }
        page.chunks_exact(ENTRY).try_for_each(|bytes| {
            self.add(rank, cursors, [word::at(bytes, 0) as usize, word::at(bytes, 4) as usize])
        })
    }

    /// Takes the next entry of the manifest of `rank`. Each rank gets the next free block of rows.
    pub(super) fn add(
        &mut self,
        rank: usize,
        cursors: &mut Cursors,
        entry: [usize; 2],
    ) -> Result<(), Refusal> {
        let Some(index) = cursors.listed else {
            let [count, _] = entry;
            if count > self.origins.len() - self.count {
                return Err(Refusal::Overflow);
            }
            *cursors = Cursors { count, first: self.count, listed: Some(0), ..Cursors::default() };
            self.count += count;
            return Ok(());
        };
        let [token, expert] = entry;
        if index == cursors.count || !self.experts.contains(&expert) {
            return Err(Refusal::Corrupt);
        }
        self.origins[cursors.first + index] = Origin::new(rank, index, token, expert);
        cursors.listed = Some(index + 1);
        Ok(())
    }

    /// Sorts the origins of all manifests by expert, and gives `counts` each expert's number.
    pub(super) fn group_by_expert(&mut self, counts: &mut [usize]) {
        let origins = &mut self.origins[..self.count];
        origins.sort_unstable_by_key(|origin| (origin.expert, origin.rank, origin.index));
        counts.fill(0);
        for origin in origins {
            counts[origin.expert - self.experts.start] += 1;
        }
    }

    /// Completes the origins of all manifests with their digest and their lookup table.
    pub(super) fn finish<W, P>(&mut self, cursors: &mut AllCursors<'_, W, P>) -> Digest {
        let origins = &mut self.origins[..self.count];
        let digest = Digest::of(origins).unwrap_or_default();
        cursors.list_in_rank_order();
        for row in 0..origins.len() {
            let Origin { rank, index, .. } = origins[row];
            origins[cursors.of(rank).first + index.unwrap_or_default() as usize].lookup = row;
            origins[row].dispatch = digest;
        }
        digest
    }
}
