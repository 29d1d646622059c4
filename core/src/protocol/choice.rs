//! The protocol as a type parameter.

use super::{Protocol, layout::Layout};
use crate::{block::Shape, wire::refusal::OTHER_SHAPES};

const EVERY_PROTOCOL: u32 = 2 * OTHER_SHAPES - 1;

mod sealed {
    pub trait Sealed {
        /// The protocol, if it is known at compile time.
        const PROTOCOL: Option<super::Protocol> = None;
        /// The protocols that it may turn out to be, if it is not known.
        const SET: u32 = super::EVERY_PROTOCOL;
        /// The whole layout, if it is known at compile time.
        const KNOWN: Option<super::Layout> = None;
    }
}

/// A protocol that is fixed at compile time, or [`Protocol`] for whichever the header names.
pub trait Choice: Copy + core::fmt::Debug + Send + Sync + 'static + sealed::Sealed {
    /// The choice that runs `protocol`. A type that fixes another returns that as the error.
    #[doc(hidden)]
    fn adopt(protocol: Protocol) -> Result<Self, Protocol>;

    /// The protocol that it runs.
    fn protocol(self) -> Protocol;
}

impl sealed::Sealed for Protocol {}

impl Choice for Protocol {
    #[inline]
    fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
        Ok(protocol)
    }

    #[inline]
    fn protocol(self) -> Protocol {
        self
    }
}

/// The protocol of LLA2A: `ll`, or `checksum` where `ll` is unsound because writes tear.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LlOrChecksum {
    Ll,
    Checksum,
}

impl sealed::Sealed for LlOrChecksum {}

impl Choice for LlOrChecksum {
    fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
        match protocol {
            Protocol::LL => Ok(Self::Ll),
            Protocol::Checksum => Ok(Self::Checksum),
            _ => Err(Protocol::LL),
        }
    }

    #[inline(always)]
    fn protocol(self) -> Protocol {
        match self {
            Self::Ll => Protocol::LL,
            Self::Checksum => Protocol::Checksum,
        }
    }
}

/// Defines types that each fix one protocol.
macro_rules! fixed {
    ($($(#[$doc:meta])* $name:ident $(<$($size:ident),+>)? = $protocol:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name $(<$(const $size: usize),+>)?;

        impl $(<$(const $size: usize),+>)? sealed::Sealed for $name $(<$($size),+>)? {
            const PROTOCOL: Option<Protocol> = Some($protocol);
        }

        impl $(<$(const $size: usize),+>)? Choice for $name $(<$($size),+>)? {
            #[inline]
            fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
                let own = Self.protocol();
                if protocol.to_word() == own.to_word() { Ok(Self) } else { Err(own) }
            }

            #[inline]
            fn protocol(self) -> Protocol {
                const { $protocol }
            }
        }
    )+};
}

fixed! {
    /// Fixes [`Protocol::Flagged`] with blocks of `SIZE` bytes that end in `FLAG` bytes of flag.
    Flagged<SIZE, FLAG> = match Shape::new(SIZE, FLAG) {
        Ok(shape) => Protocol::Flagged(shape),
        Err(_) => panic!("not a valid block shape"),
    };
    /// Fixes [`Protocol::Checksum`].
    Checksum = Protocol::Checksum;
    /// Fixes [`Protocol::ChecksumMarkers`].
    ChecksumMarkers = Protocol::ChecksumMarkers;
    /// Fixes [`Protocol::Sentinel`].
    Sentinel = Protocol::Sentinel;
    /// Fixes [`Protocol::Signal`].
    Signal = Protocol::Signal;
    /// Fixes [`Protocol::Auto`].
    Auto = Protocol::Auto;
}

/// Fixes the geometry as well as the protocol `P`, for the smallest firmware.
///
/// An end of this type accepts only [`Fixed::LAYOUT`], and so needs no code for any other.
///
/// ```
/// use dataflag_core::link::{self, Attach, Config, Side};
/// use dataflag_core::{protocol::{Fixed, Line}, window::Memory};
///
/// type Link = Fixed<Line, 4, 256>;
/// static MEMORY: Memory<{ Link::LAYOUT.window_size() }> = Memory::new();
///
/// link::format(&MEMORY.window(), &Link::LAYOUT)?;
/// let mut attach = Attach::<_, Link>::new(MEMORY.window(), Side::B, Config::new());
/// assert!(attach.try_connect()?.is_none(), "there is no peer yet");
/// # Ok::<(), dataflag_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Fixed<P, const SLOTS: usize, const SLOT_SIZE: usize, const LINE: usize = 64>(P);

impl<P: Choice, const SLOTS: usize, const SLOT_SIZE: usize, const LINE: usize>
    Fixed<P, SLOTS, SLOT_SIZE, LINE>
{
    /// The layout to format with. One that is outside the limits does not compile.
    pub const LAYOUT: Layout = {
        let protocol = P::PROTOCOL.expect("the protocol must be fixed too");
        let layout = Layout::new(protocol, SLOTS, SLOT_SIZE).with_cache_line(LINE);
        assert!(layout.check().is_ok(), "not a valid layout");
        layout
    };
}

impl<P: Choice, const SLOTS: usize, const SLOT_SIZE: usize, const LINE: usize> sealed::Sealed
    for Fixed<P, SLOTS, SLOT_SIZE, LINE>
{
    const KNOWN: Option<Layout> = Some(Self::LAYOUT);
}

impl<P: Choice, const SLOTS: usize, const SLOT_SIZE: usize, const LINE: usize> Choice
    for Fixed<P, SLOTS, SLOT_SIZE, LINE>
{
    #[inline]
    fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
        P::adopt(protocol).map(Self)
    }

    #[inline]
    fn protocol(self) -> Protocol {
        self.0.protocol()
    }
}

/// Fixes [`Protocol::LL`].
pub type Ll = Flagged<8, 4>;
/// Fixes [`Protocol::LINE`].
pub type Line = Flagged<64, 8>;
/// Fixes [`Protocol::LL128`].
pub type Ll128 = Flagged<128, 8>;
/// Fixes [`Protocol::TFF`].
pub type Tff = Flagged<512, 32>;

/// Whichever protocol the header names among those in `SET`, so that no other is linked.
///
/// `SET` has the bits of [`wire::refusal`](crate::wire::refusal), and at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Among<const SET: u32>(Protocol);

impl<const SET: u32> Among<SET> {
    /// `auto` if that is in the set, and otherwise the first in it that has a name.
    pub const DEFAULT: Protocol = {
        let mut index = 0;
        while index + 1 < Protocol::ALL.len() && !Self::has(Protocol::ALL[index]) {
            index += 1;
        }
        match Protocol::ALL[index] {
            first if Self::has(first) && !Self::has(Protocol::Auto) => first,
            _ if Self::has(Protocol::Auto) => Protocol::Auto,
            _ => panic!("the set must have a protocol with a name"),
        }
    };

    #[inline(always)]
    const fn has(protocol: Protocol) -> bool {
        SET & protocol.bit() != 0
    }

    /// `protocol`, if it is in the set. The compiler can see that the result is no other.
    #[inline(always)]
    pub fn find(protocol: Protocol) -> Option<Protocol> {
        macro_rules! among {
            ($($named:ident)+) => {
                match protocol {
                    $(Protocol::$named if const { Self::has(Protocol::$named) } => Some(Protocol::$named),)+
                    Protocol::Flagged(_) if SET & OTHER_SHAPES != 0 && Self::has(protocol) => Some(protocol),
                    _ => None,
                }
            };
        }
        among!(LL LINE LL128 TFF Checksum ChecksumMarkers Sentinel Signal Auto)
    }
}

impl<const SET: u32> sealed::Sealed for Among<SET> {
    const SET: u32 = SET;
}

impl<const SET: u32> Choice for Among<SET> {
    #[inline(always)]
    fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
        Self::find(protocol).map(Self).ok_or(Self::DEFAULT)
    }

    #[inline(always)]
    fn protocol(self) -> Protocol {
        match Self::find(self.0) {
            _ if const { SET.is_power_of_two() } => Self::DEFAULT,
            _ if const { SET == EVERY_PROTOCOL } => self.0,
            Some(protocol) => protocol,
            None => Self::DEFAULT,
        }
    }
}
