//! Numeric settings and their limits.

use core::fmt;

/// A numeric setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Setting {
    /// The slots of a ring.
    Slots,
    /// The payload bytes of a slot.
    SlotSize,
    /// The bytes of a ring.
    RingSize,
    /// The cache line size that a layout keeps writers apart by.
    CacheLine,
    /// The width of an epoch in bits.
    EpochBits,
    /// The first epoch.
    StartEpoch,
    /// The size of an atomic write.
    Atomic,
    /// The bytes of a block.
    BlockSize,
    /// The bytes of a block's flag.
    FlagSize,
    /// Where a block's flag lies.
    FlagOffset,
}

impl Setting {
    /// The setting's name, and what it must be besides within its range.
    const fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Slots => ("slots", ""),
            Self::SlotSize => ("slot size", ""),
            Self::RingSize => ("the size of one direction's slots", ""),
            Self::CacheLine => ("cache line", "a power of two "),
            Self::EpochBits => ("epoch bits", ""),
            Self::StartEpoch => ("start epoch", ""),
            Self::Atomic => ("atomic size", "a power of two "),
            Self::BlockSize => ("block size", "a power of two "),
            Self::FlagSize => ("flag size", "a supported width "),
            Self::FlagOffset => ("flag offset", "aligned to the flag's width and "),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.describe().0)
    }
}

/// A setting outside its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Invalid {
    /// Which one.
    pub setting: Setting,
    /// Its value.
    pub value: usize,
    /// The least that it may be.
    pub min: usize,
    /// The most that it may be.
    pub max: usize,
}

impl Invalid {
    pub(crate) const fn new(setting: Setting, value: usize, min: usize, max: usize) -> Self {
        Self { setting, value, min, max }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, value, min, max } = self;
        write!(f, "{setting} must be {}from {min} to {max}, not {value}", setting.describe().1)
    }
}

impl core::error::Error for Invalid {}
