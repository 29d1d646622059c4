//! The protocol as a type parameter.

use super::Protocol;
use crate::block::Shape;

mod sealed {
    pub trait Sealed {}
}

/// A protocol that is fixed at compile time, or [`Protocol`] for whichever the header names.
pub trait Choice: Copy + core::fmt::Debug + Send + Sync + 'static + sealed::Sealed {
    /// The choice that runs `protocol`, or the one protocol that this type can run instead.
    fn adopt(protocol: Protocol) -> Result<Self, Protocol>;

    /// The protocol that it runs.
    fn protocol(self) -> Protocol;
}

impl sealed::Sealed for Protocol {}

impl Choice for Protocol {
    #[inline(always)]
    fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
        Ok(protocol)
    }

    #[inline(always)]
    fn protocol(self) -> Protocol {
        self
    }
}

/// Defines a type that fixes one protocol.
macro_rules! fixed {
    ($(#[$doc:meta])* $name:ident $(<$($size:ident),+>)? = $protocol:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name $(<$(const $size: usize),+>)?;

        impl $(<$(const $size: usize),+>)? sealed::Sealed for $name $(<$($size),+>)? {}

        impl $(<$(const $size: usize),+>)? Choice for $name $(<$($size),+>)? {
            #[inline(always)]
            fn adopt(protocol: Protocol) -> Result<Self, Protocol> {
                let own = Self.protocol();
                if protocol == own { Ok(Self) } else { Err(own) }
            }

            #[inline(always)]
            fn protocol(self) -> Protocol {
                const { $protocol }
            }
        }
    };
}

fixed! {
    /// Fixes [`Protocol::Flagged`] with blocks of `SIZE` bytes that end in `FLAG` bytes of flag.
    Flagged<SIZE, FLAG> = match Shape::new(SIZE, FLAG) {
        Ok(shape) => Protocol::Flagged(shape),
        Err(_) => panic!("not a valid block shape"),
    }
}
fixed! {
    /// Fixes [`Protocol::Checksum`].
    Checksum = Protocol::Checksum
}
fixed! {
    /// Fixes [`Protocol::ChecksumMarkers`].
    ChecksumMarkers = Protocol::ChecksumMarkers
}
fixed! {
    /// Fixes [`Protocol::Sentinel`].
    Sentinel = Protocol::Sentinel
}
fixed! {
    /// Fixes [`Protocol::Signal`].
    Signal = Protocol::Signal
}
fixed! {
    /// Fixes [`Protocol::Auto`].
    Auto = Protocol::Auto
}

/// Fixes [`Protocol::LL`].
pub type Ll = Flagged<8, 4>;
/// Fixes [`Protocol::LINE`].
pub type Line = Flagged<64, 8>;
/// Fixes [`Protocol::LL128`].
pub type Ll128 = Flagged<128, 8>;
/// Fixes [`Protocol::TFF`].
pub type Tff = Flagged<512, 32>;
