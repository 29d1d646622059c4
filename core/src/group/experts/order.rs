//! Checks that a combine's origins are those of a dispatch, and finds each rank's rows in the order
//! in which they must return.

use super::origin::Digest;
use super::{AllCursors, Cursors, History, Origin, Routing};
use crate::group::Argument;

const NOT_DISPATCHED: Argument = Argument::rule(
    "the origins are not those of a dispatch: one is missing, repeated or changed, \
     or they were rebuilt from their fields in another order",
);
const OTHER_ROUTING: Argument =
    Argument::rule("the origins of this rank's own tokens do not match the routing");

/// What gives an origin's position in the manifest of its rank.
#[derive(Clone, Copy)]
enum Numbering {
    /// The origin holds it.
    Held,
    /// The origins were rebuilt, so it is the number of that rank's origins that come before.
    Counted,
}

/// Origins that have been checked.
pub(super) struct Order<'a> {
    origins: &'a [Origin],
    numbering: Numbering,
    /// The rows by rank and then by position in the manifest, if the caller gave room for that.
    table: Option<&'a [usize]>,
    /// The digest of the origins.
    pub digest: Digest,
}

impl<'a> Order<'a> {
    /// Checks `origins`, and sets `cursors` to the start of each rank's rows. `table` is as long as
    /// the origins.
    pub(super) fn new<W, P>(
        origins: &'a [Origin],
        mut table: Option<&'a mut [usize]>,
        routing: &Routing<'_>,
        history: &History,
        cursors: &mut AllCursors<'_, W, P>,
    ) -> Result<Self, Argument> {
        let rank = cursors.rank;
        let counted = count(origins, cursors)?;
        let (numbering, digest) = identify(origins, counted, history).ok_or(NOT_DISPATCHED)?;

        let mut own = Digest::EMPTY;
        for (row, origin) in origins.iter().enumerate() {
            let cursors = cursors.of(origin.rank);
            let seen = cursors.listed.unwrap_or(0);
            cursors.listed = Some(seen + 1);
            let index = match (numbering, origin.index) {
                (Numbering::Held, Some(index)) => index as usize,
                _ => seen,
            };
            if index >= cursors.count {
                return Err(NOT_DISPATCHED);
            }
            if let Some(table) = &mut table {
                table[cursors.first + index] = row;
            }
            if origin.rank == rank {
                own.add(origin, index);
            }
        }
        if own != Digest::of_routes(rank, routing.routes_to(rank, cursors.ranks())) {
            return Err(OTHER_ROUTING);
        }
        Ok(Self { origins, numbering, table: table.map(|table| &*table), digest })
    }

    /// Points `cursors` at the next row to return to `rank`, and returns that row.
    ///
    /// It fails only if wrong origins had the digest of right ones.
    pub(super) fn seek(&self, rank: usize, cursors: &mut Cursors) -> Option<usize> {
        let Cursors { first, moved, row: latest, .. } = *cursors;
        let after = if moved == 0 { 0 } else { latest + 1 };
        let mut later = after..self.origins.len();
        let is_of_rank = |row: &usize| self.origins.get(*row).is_some_and(|o| o.rank == rank);
        cursors.row = match (self.table, self.numbering) {
            (Some(table), _) => table.get(first + moved).copied().filter(is_of_rank)?,
            (None, Numbering::Counted) => later.find(is_of_rank)?,
            (None, Numbering::Held) => {
                // The dispatch's own table is right unless the caller has moved the origins.
                let likely = self.origins.get(first + moved)?.lookup;
                let mut rows = [likely].into_iter().chain(later).chain(0..after);
                rows.find(|row| is_of_rank(row) && self.origins[*row].index == Some(moved as u32))?
            }
        };
        Some(cursors.row)
    }
}

/// What [`count`] finds when it takes each rank's origins to be in the order of its manifest.
struct Counted {
    digest: Digest,
    /// Whether nothing contradicts that: each rank's tokens ascend, as in every manifest, and no
    /// origin holds another position or the digest of a dispatch.
    plausible: bool,
}

/// Starts `cursors` anew with the number of each rank's origins.
fn count<W, P>(
    origins: &[Origin],
    cursors: &mut AllCursors<'_, W, P>,
) -> Result<Counted, Argument> {
    for rank in 0..cursors.ranks() {
        *cursors.of(rank) = Cursors::default();
    }
    let mut counted = Counted { digest: Digest::EMPTY, plausible: true };
    for (row, origin) in origins.iter().enumerate() {
        Argument::within("an origin's rank", origin.rank, 0, cursors.ranks() - 1)?;
        let cursors = cursors.of(origin.rank);
        let index = cursors.count;
        counted.digest.add(origin, index);
        counted.plausible &= index == 0 || origins[cursors.row].token <= origin.token;
        counted.plausible &= origin.index.is_none_or(|held| held as usize == index);
        counted.plausible &= origin.dispatch == Digest::EMPTY;
        cursors.row = row;
        cursors.count += 1;
    }
    cursors.list_in_rank_order();
    Ok(counted)
}

/// The numbering under which `origins` are those of a dispatch, and their digest under it.
fn identify(
    origins: &[Origin],
    counted: Counted,
    history: &History,
) -> Option<(Numbering, Digest)> {
    if let Some(digest) = Digest::of(origins) {
        // Origins vouch for themselves, except copies that were made before their dispatch ended.
        let vouched = origins.first().is_some_and(|origin| origin.dispatch == digest);
        if vouched || history.contains(digest) {
            return Some((Numbering::Held, digest));
        }
    }
    let taken_on_trust = !history.is_complete() && counted.plausible;
    let accepted = history.contains(counted.digest) || taken_on_trust;
    accepted.then_some((Numbering::Counted, counted.digest))
}
