//! One row of `dataflag list`.

use std::fmt::Display;

/// A window that was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Listing {
    /// `pci`, `uio`, `probe`, `cuda` or `file`; `link` for one in a window that was named.
    pub kind: &'static str,
    /// What to write on the command line.
    pub window: String,
    /// Where a link starts in that window, for `--offset`.
    pub offset: u64,
    /// Its size in bytes, where it has a size of its own.
    pub size: Option<u64>,
    /// What it is. Drivers and devices choose parts of this text.
    pub description: String,
}

impl Listing {
    /// A listing with these fields.
    #[doc(hidden)]
    pub fn new(
        kind: &'static str,
        window: impl Display,
        size: Option<u64>,
        description: String,
    ) -> Self {
        Self { kind, window: window.to_string(), offset: 0, size, description }
    }
}
