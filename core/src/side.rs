//! The names of a link's ends, which errors use too.

use core::fmt;

/// One of a link's two ends. They differ only in where their inboxes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Side {
    /// The end whose inbox comes first. By convention, the host.
    A = 0,
    /// The end whose inbox comes second. By convention, the device.
    B = 1,
}

impl Side {
    /// The peer's side.
    #[must_use]
    pub const fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::A => "a",
            Self::B => "b",
        })
    }
}
