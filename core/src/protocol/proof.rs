//! The state of one proof, for timeouts and debuggers.

use crate::sentinel::{self, SENTINEL};
use core::fmt;

/// What one part of a message shows as its proof of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Proof {
    /// The part that it proves.
    pub part: Part,
    /// What was found there.
    pub evidence: Evidence,
}

/// A part of a message that has a proof of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Part {
    /// The head, which announces the message's length.
    Head,
    /// A block, counted from 0.
    Block(u32),
    /// A batch of blocks under one checksum, counted from 0.
    Batch(u32),
}

/// What a proof was expected to be, and what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Evidence {
    /// An epoch flag.
    Epoch {
        /// The message's epoch.
        expected: u32,
        /// The flag.
        seen: u32,
    },
    /// A probed word: the first that has not arrived, if there is one.
    Probe {
        /// The word.
        seen: u32,
    },
    /// A checksum's low word, or its high word if only that differs.
    Checksum {
        /// The sum in the sender's table.
        expected: u32,
        /// The sum of the bytes that are there.
        seen: u32,
    },
}

impl Proof {
    /// Whether the part has arrived.
    pub const fn holds(&self) -> bool {
        match self.evidence {
            Evidence::Epoch { expected, seen } | Evidence::Checksum { expected, seen } => {
                expected == seen
            }
            Evidence::Probe { seen } => sentinel::has_arrived(seen),
        }
    }

    pub(super) const fn epoch(part: Part, expected: u32, seen: u32) -> Self {
        Self { part, evidence: Evidence::Epoch { expected, seen } }
    }

    pub(super) const fn probe(part: Part, seen: u32) -> Self {
        Self { part, evidence: Evidence::Probe { seen } }
    }

    /// Shows the low words, unless only the high ones differ.
    pub(super) const fn checksum(part: Part, expected: u64, seen: u64) -> Self {
        let shift = if expected as u32 == seen as u32 { 32 } else { 0 };
        let (expected, seen) = ((expected >> shift) as u32, (seen >> shift) as u32);
        Self { part, evidence: Evidence::Checksum { expected, seen } }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => f.write_str("the head"),
            Self::Block(index) => write!(f, "block {index}"),
            Self::Batch(index) => write!(f, "batch {index}"),
        }
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = self.part;
        match self.evidence {
            _ if self.holds() => write!(f, "{part} has arrived"),
            Evidence::Epoch { expected, seen } => {
                write!(f, "{part} holds epoch {seen}, expected {expected}")
            }
            Evidence::Probe { seen: SENTINEL } => write!(f, "{part} still holds the sentinel"),
            Evidence::Probe { seen } => write!(f, "{part} holds {seen:#010x}, which is never data"),
            Evidence::Checksum { expected, seen } => {
                write!(f, "{part} sums to {seen:#010x}, expected {expected:#010x}")
            }
        }
    }
}
