//! The geometry of a ring of slots. Its public path is [`ring::Layout`](crate::ring::Layout).

use super::{Protocol, Strides};
use crate::{Invalid, Setting, epoch::Tracker};

/// The protocol and geometry of a ring of slots. A link has one such ring each way.
///
/// ```
/// use dataflag_core::{protocol::Protocol, ring::Layout};
///
/// const LAYOUT: Layout = Layout::new(Protocol::TFF, 4, 960).with_cache_line(128);
/// assert_eq!(LAYOUT.ring_size(), 4 * 1024);
/// assert!(Layout::new(Protocol::TFF, 0, 960).check().is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Layout {
    /// How messages prove their arrival.
    pub protocol: Protocol,
    /// How many messages can be in flight.
    pub slots: usize,
    /// The longest message, in bytes.
    pub slot_size: usize,
    /// The cache line size, 32 to 128 B. No line is shared between slots.
    pub cache_line: usize,
    /// The width of an epoch. Only tests need less than 32.
    pub epoch_bits: u8,
    /// The epoch of each session's first message.
    pub start_epoch: u32,
}

impl Layout {
    /// The most slots that a ring can have.
    pub const MAX_SLOTS: usize = 4096;
    /// The largest slot size: 64 MiB.
    pub const MAX_SLOT_SIZE: usize = 64 << 20;
    /// The largest ring, flags and padding included: 1 GiB.
    pub const MAX_RING_SIZE: usize = 1 << 30;

    /// A layout with 64 B cache lines, and 32-bit epochs that start at 1.
    pub const fn new(protocol: Protocol, slots: usize, slot_size: usize) -> Self {
        Self { protocol, slots, slot_size, cache_line: 64, epoch_bits: 32, start_epoch: 1 }
    }

    /// The same layout for cache lines of `bytes`.
    #[must_use]
    pub const fn with_cache_line(self, bytes: usize) -> Self {
        Self { cache_line: bytes, ..self }
    }

    /// The same layout with epochs of `bits` that begin at `start`.
    #[must_use]
    pub const fn with_epochs(self, bits: u8, start: u32) -> Self {
        Self { epoch_bits: bits, start_epoch: start, ..self }
    }

    /// Checks every setting against its limits.
    pub const fn check(&self) -> Result<(), Invalid> {
        match self.validate(self.protocol) {
            Ok(_) => Ok(()),
            Err(invalid) => Err(invalid),
        }
    }

    /// The bytes of memory that the ring takes, or 0 if [`Layout::check`] fails.
    pub const fn ring_size(&self) -> usize {
        match self.validate(self.protocol) {
            Ok((strides, _)) => (strides.head + strides.body) as usize * self.slots,
            Err(_) => 0,
        }
    }

    /// Validates the layout, and gives its strides and first epoch. `protocol` equals
    /// `self.protocol`; it is an argument so that a caller can pass a constant.
    #[inline(always)]
    pub(crate) const fn validate(&self, protocol: Protocol) -> Result<(Strides, Tracker), Invalid> {
        let epochs = match Tracker::new(self.epoch_bits, self.start_epoch) {
            Ok(epochs) => epochs,
            Err(invalid) => return Err(invalid),
        };
        // Messages in flight need epochs of their own.
        let cycle = epochs.cycle() as usize;
        let most = if cycle < Self::MAX_SLOTS { cycle } else { Self::MAX_SLOTS };
        if self.slots < 1 || self.slots > most {
            return Err(Invalid::new(Setting::Slots, self.slots, 1, most));
        }
        if self.slot_size < 1 || self.slot_size > Self::MAX_SLOT_SIZE {
            return Err(Invalid::new(Setting::SlotSize, self.slot_size, 1, Self::MAX_SLOT_SIZE));
        }
        if !matches!(self.cache_line, 32 | 64 | 128) {
            return Err(Invalid::new(Setting::CacheLine, self.cache_line, 32, 128));
        }
        let strides = Strides::new(protocol, self.slot_size, self.cache_line);
        let size = ((strides.head + strides.body) as usize).saturating_mul(self.slots);
        if size > Self::MAX_RING_SIZE {
            return Err(Invalid::new(Setting::RingSize, size, 32, Self::MAX_RING_SIZE));
        }
        Ok((strides, epochs))
    }
}
