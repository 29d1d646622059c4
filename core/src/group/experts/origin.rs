//! Where a dispatched row came from, and the digest that identifies a dispatch's origins.

use super::routing::Route;
use core::fmt;
use core::hash::{Hash, Hasher};

/// Where a dispatched row came from, and what it is for.
///
/// An origin that a dispatch gave also holds its row's position among those of its rank, so a
/// [`Combine`](super::Combine) takes copies of it in any order. One that is rebuilt from the public
/// fields lacks that. Only the public fields are compared, hashed and shown.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Origin {
    /// The rank that sent it.
    pub rank: usize,
    /// The token's number on that rank, on that rank's word: check it before indexing by it.
    pub token: usize,
    /// The expert that it is for, among all experts.
    pub expert: usize,
    /// Its position in that rank's manifest. The public fields do not give it: a token's experts
    /// come in the order in which they were chosen, and one may come twice.
    pub(super) index: Option<u32>,
    /// The digest of all origins of its dispatch, once that is known.
    pub(super) dispatch: Digest,
    /// An entry of a table that is spread over a dispatch's origins, and says nothing of this one:
    /// the origin at position `i` holds the row that is `i`th by rank and then by `index`.
    pub(super) lookup: usize,
}

impl Origin {
    /// The origin of entry `index` in the manifest of `rank`.
    pub(super) fn new(rank: usize, index: usize, token: usize, expert: usize) -> Self {
        Self { rank, token, expert, index: Some(index as u32), ..Self::default() }
    }

    fn public(&self) -> (usize, usize, usize) {
        (self.rank, self.token, self.expert)
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.public() == other.public()
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.public().hash(state);
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin")
            .field("rank", &self.rank)
            .field("token", &self.token)
            .field("expert", &self.expert)
            .finish()
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Origin {
    fn format(&self, f: defmt::Formatter<'_>) {
        let Self { rank, token, expert, .. } = *self;
        defmt::write!(f, "Origin {{ rank: {}, token: {}, expert: {} }}", rank, token, expert);
    }
}

/// A 64-bit hash of a set of origins and their positions in the manifests. It is a sum, so the
/// order in which they are added does not matter. It catches mistakes, not forgeries.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Digest(u64);

impl Digest {
    /// The digest of no origins.
    pub(super) const EMPTY: Self = Self(0);

    /// The digest of `origins` at the positions that they hold. `None` if one was rebuilt.
    pub(super) fn of(origins: &[Origin]) -> Option<Self> {
        let mut digest = Self::EMPTY;
        for origin in origins {
            digest.add(origin, origin.index? as usize);
        }
        Some(digest)
    }

    /// The digest of the origins that `rank` gives its own `routes`.
    pub(super) fn of_routes(rank: usize, routes: impl Iterator<Item = Route>) -> Self {
        let mut digest = Self::EMPTY;
        for (index, route) in routes.enumerate() {
            digest.add(&Origin::new(rank, index, route.token, route.expert), index);
        }
        digest
    }

    /// Adds `origin` as entry `index` of its rank's manifest.
    pub(super) fn add(&mut self, origin: &Origin, index: usize) {
        /// 2⁶⁴ divided by the golden ratio.
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        let mut hash = ODD;
        for field in [origin.rank, index, origin.token, origin.expert] {
            hash = (hash ^ field as u64).wrapping_mul(ODD);
            hash ^= hash >> 32;
        }
        hash = hash.wrapping_mul(ODD);
        self.0 = self.0.wrapping_add(hash ^ hash >> 29);
    }
}
