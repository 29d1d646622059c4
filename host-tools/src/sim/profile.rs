//! How a port behaves, and how it can be made to fail.

use crate::window::Guarantees;

/// How one port behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    pub(super) guarantees: Guarantees,
    pub(super) cache_line: usize,
}

impl Profile {
    /// A port that keeps `guarantees`, and nothing more.
    pub const fn new(guarantees: Guarantees) -> Self {
        Self { guarantees, cache_line: 0 }
    }

    /// The same port behind a write-back cache that is not coherent, and evicts and prefetches
    /// lines when it likes. [`Port::cached`](super::Port::cached) adds the hooks that make it safe.
    ///
    /// # Panics
    ///
    /// Unless `line` is 32, 64 or 128.
    #[must_use]
    pub const fn with_cache(self, line: usize) -> Self {
        assert!(matches!(line, 32 | 64 | 128), "a cache line has 32, 64 or 128 bytes");
        Self { cache_line: line, ..self }
    }
}

/// Something that no guarantee allows. See [`Port::inject`](super::Port::inject).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mishap {
    /// One atomic unit of the port's next write never arrives.
    LostWrite,
    /// One bit of the port's next write arrives flipped.
    FlippedBit,
    /// From then on the port reads all ones, and its writes go nowhere.
    LinkDown,
    /// From then on the port's accesses fail. Its cache is lost; its writes stay in flight.
    Reset,
}
