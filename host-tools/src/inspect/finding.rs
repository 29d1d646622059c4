//! The conclusions of a diagnosis.

use dataflag_core::link::Side;

/// One conclusion.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding {
    /// What kind of problem it is.
    pub kind: Kind,
    /// The end to look at, if it is one of a link's two.
    #[cfg_attr(feature = "serde", serde(serialize_with = "super::json::optional_text"))]
    pub side: Option<Side>,
    /// The rank to look at, if it is one of a group's.
    pub rank: Option<usize>,
    /// The evidence and what it means, in words.
    pub text: String,
}

impl Finding {
    pub(super) fn new(kind: Kind, side: Option<Side>, text: impl Into<String>) -> Self {
        Self { kind, side, rank: None, text: text.into() }
    }

    pub(super) fn unknown(text: impl Into<String>) -> Self {
        Self::new(Kind::Unknown, None, text)
    }
}

/// The kinds of finding, ordered up to `Closed` so that a cause comes before its effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Kind {
    /// The window reads as all ones.
    LinkDown,
    /// The window reads as zeros, as a sleeping target or unformatted memory does.
    Zeros,
    /// There is no header that this version can use.
    NotAWindow,
    /// A header was overwritten in part.
    DamagedHeader,
    /// The ends' guarantees rule out the link's protocol.
    Unsound,
    /// A message's bytes do not match its checksum.
    ChecksumMismatch,
    /// Some of a message's blocks have arrived, and the others do not come.
    PartialMessage,
    /// A message was sent, and shows no proof at all.
    LostMessage,
    /// An end's process ended without closing.
    PeerDead,
    /// An end's heartbeat stands still, or a rank's in an operation.
    Hung,
    /// An end recorded a fault.
    Fault,
    /// A rank has not called the operation that the others are in.
    RankBehind,
    /// An end has not attached.
    NeverAttached,
    /// A sender has no slot to write to.
    NoCredit,
    /// Messages have arrived, and the receiver does not consume them.
    NotConsumed,
    /// The window does not show what is wrong, or whether anything is.
    Unknown,
    /// Messages are being delivered.
    Flowing,
    /// Everything that was sent has been consumed.
    Idle,
    /// The link was closed, and everything that was sent has been consumed.
    Closed,
    /// An end cannot use the link's protocol or geometry, and has said so.
    Refused,
}

impl Kind {
    /// Whether it means that nothing is wrong.
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::Flowing | Self::Idle | Self::Closed)
    }

    /// What it sorts as in a diagnosis. New kinds go last in the enum, so that the others keep their values.
    pub(super) fn place(self) -> Self {
        if self == Self::Refused { Self::Unsound } else { self }
    }
}

pub(super) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
