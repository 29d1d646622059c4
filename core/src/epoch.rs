//! Epochs: the numbers that tell a fresh flag from a stale one.

use crate::{Invalid, Setting};

/// Hands out epochs in order, each once a cycle.
///
/// Epochs of `bits` bits run from 1 to 2<sup>bits</sup> − 2 and then start again, so cleared memory
/// and a dead link never look like one, and the cycle has even length.
///
/// A flag that stays untouched for a whole cycle would look fresh again. The receiver prevents
/// that: it clears a slot's flags whenever [`Tracker::wraps_within`] says that the slot's next use
/// is in the next cycle.
///
/// ```
/// use dataflag_core::epoch::Tracker;
///
/// let mut epochs = Tracker::new(4, 13)?;
/// assert!(epochs.wraps_within(2));
/// assert_eq!([epochs.advance(), epochs.advance(), epochs.advance()], [13, 14, 1]);
/// # Ok::<(), dataflag_core::Invalid>(())
/// ```
#[derive(Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tracker {
    current: u32,
    last: u32,
}

impl Tracker {
    /// A tracker of epochs that are 2 to 32 `bits` wide, starting at `first`.
    ///
    /// # Errors
    ///
    /// If `bits` is out of range, or `first` is not from 1 to 2<sup>bits</sup> − 2.
    pub const fn new(bits: u8, first: u32) -> Result<Self, Invalid> {
        if bits < 2 || bits > 32 {
            return Err(Invalid::new(Setting::EpochBits, bits as usize, 2, 32));
        }
        let last = (u32::MAX >> (32 - bits)) - 1;
        if first == 0 || first > last {
            return Err(Invalid::new(Setting::StartEpoch, first as usize, 1, last as usize));
        }
        Ok(Self { current: first, last })
    }

    /// The epoch that [`Tracker::advance`] hands out next.
    #[inline]
    pub const fn current(&self) -> u32 {
        self.current
    }

    /// How many epochs a cycle has.
    #[inline]
    pub const fn cycle(&self) -> u32 {
        self.last
    }

    /// Uses up the current epoch and returns it.
    #[inline]
    pub const fn advance(&mut self) -> u32 {
        let used = self.current;
        self.current = if used == self.last { 1 } else { used + 1 };
        used
    }

    /// Whether the epoch `steps` after the current one lies in a later cycle.
    #[inline]
    pub const fn wraps_within(&self, steps: u32) -> bool {
        self.last - self.current < steps
    }

    /// A second tracker at the same epoch, for another ring.
    pub(crate) const fn duplicate(&self) -> Self {
        Self { ..*self }
    }

    /// Uses up `steps` epochs at once.
    pub(crate) const fn skip(&mut self, steps: u64) {
        let cycle = self.last as u64;
        self.current = ((self.current as u64 - 1 + steps % cycle) % cycle) as u32 + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wraps_without_zero_or_all_ones() {
        let mut epochs = Tracker::new(32, u32::MAX - 2).unwrap();
        let seen = [(); 4].map(|()| epochs.advance());
        assert_eq!(seen, [u32::MAX - 2, u32::MAX - 1, 1, 2]);
    }

    #[test]
    fn crosses_the_sign_bit() {
        let mut epochs = Tracker::new(32, (1 << 31) - 1).unwrap();
        assert!(!epochs.wraps_within(4096));
        assert_eq!([epochs.advance(), epochs.advance()], [(1 << 31) - 1, 1 << 31]);
    }

    #[test]
    fn skipping_equals_advancing() {
        let mut stepped = Tracker::new(3, 5).unwrap();
        for steps in 0..20 {
            let mut skipped = Tracker::new(3, 5).unwrap();
            skipped.skip(steps);
            assert_eq!(skipped.current(), stepped.advance());
        }
    }

    #[test]
    fn refuses_epochs_outside_the_cycle() {
        for (bits, first) in [(1, 1), (33, 1), (32, 0), (32, u32::MAX), (4, 15)] {
            assert!(Tracker::new(bits, first).is_err(), "{bits} bits from {first}");
        }
    }
}
