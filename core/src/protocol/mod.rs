//! The protocols: each is one way to prove that a slot's bytes are whole and fresh.
//!
//! [`Protocol`] names one at run time. The marker types, such as [`Line`], fix one at compile
//! time, so that firmware links no other and a hot loop has no dispatch.

mod auto;
mod checksum;
mod choice;
mod flagged;
pub(crate) mod layout;
mod markers;
mod proof;
mod sentinel;
mod signal;
mod slot;
mod summed;
mod table;

#[doc(hidden)]
pub use choice::Among;
pub(crate) use choice::LlOrChecksum;
pub use choice::{
    Auto, Checksum, ChecksumMarkers, Choice, Fixed, Flagged, Line, Ll, Ll128, Sentinel, Signal, Tff,
};
pub use proof::{Evidence, Part, Proof};
pub(crate) use slot::{Draft, Message, Slot, Strides};

use crate::block::{self, Shape};
use crate::window::{Guarantees, Order, Window};
use core::{fmt, str::FromStr};

/// What a look into window `W` finds: a `T`, none, or a failed access.
type Found<T, W> = Result<Option<T>, <W as Window>::Error>;

/// A way to prove that a message has arrived.
///
/// ```
/// use dataflag_core::protocol::Protocol;
/// use dataflag_core::window::{Guarantees, Order};
///
/// let gpu = Guarantees::new(8, Order::Fenced);
/// assert!(Protocol::LL.check(gpu).is_ok());
/// assert!("LL128".parse::<Protocol>()?.check(gpu).is_err());
/// # Ok::<(), dataflag_core::protocol::UnknownProtocol>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Protocol {
    /// Blocks that each end in an epoch flag: `ll`, `line`, `ll128`, `tff`, or your own shape.
    Flagged(Shape),
    /// Raw payload, and a checksum of every byte for each batch of 2 KiB.
    Checksum,
    /// UBEP's form of the checksum, which sums one 32 B marker a block.
    ChecksumMarkers,
    /// Raw payload over memory that the receiver preset to a sentinel.
    Sentinel,
    /// Payload, a fence, and a separate flag that also carries a 32-bit value.
    Signal,
    /// The fastest sound choice for each message's size.
    #[default]
    Auto,
}

impl Protocol {
    /// NCCL's LL: 16 B lines with two flags.
    pub const LL: Self = Self::Flagged(Shape::LL);
    /// One flag in each 64 B cache line.
    pub const LINE: Self = Self::Flagged(Shape::LINE);
    /// NCCL's LL128: one flag in each 128 B.
    pub const LL128: Self = Self::Flagged(Shape::LL128);
    /// UBEP's token-flag fusion: one flag in each 512 B.
    pub const TFF: Self = Self::Flagged(Shape::TFF);

    /// Every protocol that has a name.
    pub const ALL: &'static [Self] = &[
        Self::LL,
        Self::LINE,
        Self::LL128,
        Self::TFF,
        Self::Checksum,
        Self::ChecksumMarkers,
        Self::Sentinel,
        Self::Signal,
        Self::Auto,
    ];

    /// The protocol's name on the command line; `flagged` for a shape of your own.
    pub const fn name(self) -> &'static str {
        match self {
            Self::LL => "ll",
            Self::LINE => "line",
            Self::LL128 => "ll128",
            Self::TFF => "tff",
            Self::Flagged(_) => "flagged",
            Self::Checksum => "checksum",
            Self::ChecksumMarkers => "checksum-markers",
            Self::Sentinel => "sentinel",
            Self::Signal => "signal",
            Self::Auto => "auto",
        }
    }

    /// The soundness rule: whether the protocol can be trusted under `guarantees`.
    ///
    /// # Errors
    ///
    /// If writes are neither ordered nor atomic in the protocol's unit. `signal` fails only if
    /// nothing orders them. Where writes [tear](Guarantees::tears), a sentinel proves nothing, and
    /// without an order neither does the handshake.
    #[inline]
    pub const fn check(self, guarantees: Guarantees) -> Result<(), Unsound> {
        let is_fenced = !matches!(guarantees.order(), Order::None);
        let sound = match (self, self.atomic_needed()) {
            (Self::Sentinel | Self::ChecksumMarkers, _) if guarantees.tears() => false,
            (Self::Checksum | Self::Auto, _) if guarantees.tears() => is_fenced,
            (Self::Signal, _) => is_fenced,
            (_, atomic) => {
                guarantees.atomic() >= atomic || matches!(guarantees.order(), Order::Ordered)
            }
        };
        if sound { Ok(()) } else { Err(Unsound { protocol: self, guarantees }) }
    }

    /// The atomic size that the protocol needs where writes are not ordered.
    #[inline]
    const fn atomic_needed(self) -> usize {
        match self {
            Self::Flagged(shape) => shape.size(),
            Self::ChecksumMarkers => block::MAX_SIZE,
            _ => 4,
        }
    }

    /// The protocol as a word of the header.
    #[inline(always)]
    pub(crate) const fn to_word(self) -> u32 {
        match self {
            Self::Flagged(shape) => {
                1 | (shape.flag() as u32 / 4) << 8 | (shape.size() as u32) << 16
            }
            Self::Checksum => 2,
            Self::ChecksumMarkers => 3,
            Self::Sentinel => 4,
            Self::Signal => 5,
            Self::Auto => 6,
        }
    }

    /// The protocol's bit in a set of them.
    pub(crate) const fn bit(self) -> u32 {
        use crate::wire::refusal as wire;
        match self {
            Self::LL => wire::LL,
            Self::LINE => wire::LINE,
            Self::LL128 => wire::LL128,
            Self::TFF => wire::TFF,
            Self::Flagged(_) => wire::OTHER_SHAPES,
            Self::Checksum => wire::CHECKSUM,
            Self::ChecksumMarkers => wire::MARKERS,
            Self::Sentinel => wire::SENTINEL,
            Self::Signal => wire::SIGNAL,
            Self::Auto => wire::AUTO,
        }
    }

    /// Reads [`Protocol::to_word`].
    pub(crate) fn from_word(word: u32) -> Option<Self> {
        Some(match word {
            2 => Self::Checksum,
            3 => Self::ChecksumMarkers,
            4 => Self::Sentinel,
            5 => Self::Signal,
            6 => Self::Auto,
            _ if word as u8 == 1 => {
                let (size, flag_words) = ((word >> 16) as usize, usize::from((word >> 8) as u8));
                Self::Flagged(Shape::new(size, flag_words * 4).ok()?)
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flagged(shape) if !Self::ALL.contains(self) => {
                write!(f, "flagged({} B block, {} B flag)", shape.size(), shape.flag())
            }
            _ => f.pad(self.name()),
        }
    }
}

impl FromStr for Protocol {
    type Err = UnknownProtocol;

    /// Parses a name or an alias (`dc`, `sp`, `simple`) in any case, with or without `-` and `_`.
    fn from_str(text: &str) -> Result<Self, UnknownProtocol> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
        }
        let aliases = [("dc", Self::Checksum), ("sp", Self::Sentinel), ("simple", Self::Signal)];
        let mut names =
            Self::ALL.iter().map(|&protocol| (protocol.name(), protocol)).chain(aliases);
        let found = names.find(|(name, _)| letters(name).eq(letters(text)));
        found.map(|(_, protocol)| protocol).ok_or(UnknownProtocol)
    }
}

/// Writes the names of `protocols`, separated by commas.
pub(crate) fn list<'a>(
    f: &mut fmt::Formatter<'_>,
    protocols: impl Iterator<Item = &'a Protocol>,
) -> fmt::Result {
    protocols.enumerate().try_for_each(|(index, protocol)| {
        write!(f, "{}{protocol}", if index == 0 { "" } else { ", " })
    })
}

/// A name that is no protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct UnknownProtocol;

impl fmt::Display for UnknownProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no such protocol; choose from ")?;
        list(f, Protocol::ALL.iter())
    }
}

impl core::error::Error for UnknownProtocol {}

/// A protocol that could deliver wrong data. It displays the reason and the alternatives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Unsound {
    /// The protocol that was asked for.
    pub protocol: Protocol,
    /// What the direction promises.
    pub guarantees: Guarantees,
}

impl fmt::Display for Unsound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, guarantees } = *self;
        write!(f, "{protocol} is unsound with {guarantees}: it needs ")?;
        match protocol {
            Protocol::Signal => f.write_str("ordered or fenced writes")?,
            Protocol::Sentinel | Protocol::ChecksumMarkers if guarantees.tears() => {
                f.write_str("words that arrive whole")?;
            }
            Protocol::Checksum | Protocol::Auto => {
                f.write_str("words that arrive whole, or ordered or fenced writes")?;
            }
            _ => write!(f, "{} B atomic or ordered writes", protocol.atomic_needed())?,
        }
        if Protocol::Auto.check(guarantees).is_err() {
            return f.write_str("; no protocol is sound here");
        }
        f.write_str("; sound here: ")?;
        list(f, Protocol::ALL.iter().filter(|other| other.check(guarantees).is_ok()))
    }
}

impl core::error::Error for Unsound {}

#[cfg(test)]
mod tests {
    use super::*;
    use std::string::ToString;

    #[test]
    fn names_and_header_words_round_trip() {
        for &protocol in Protocol::ALL {
            assert_eq!(protocol.name().parse(), Ok(protocol));
            assert_eq!(Protocol::from_word(protocol.to_word()), Some(protocol));
        }
        assert_eq!("Checksum_MARKERS".parse(), Ok(Protocol::ChecksumMarkers));
        assert_eq!("SP".parse(), Ok(Protocol::Sentinel));
        assert_eq!("".parse::<Protocol>(), Err(UnknownProtocol));
    }

    #[test]
    fn a_refusal_gives_the_reason_and_the_alternatives() {
        let refusal = Protocol::TFF.check(Guarantees::new(8, Order::Fenced)).unwrap_err();
        assert_eq!(
            refusal.to_string(),
            "tff is unsound with atomic 8 B, order fenced: it needs 512 B atomic or ordered \
             writes; sound here: ll, checksum, sentinel, signal, auto"
        );
    }
}
