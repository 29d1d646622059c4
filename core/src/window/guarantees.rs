//! What the hardware promises about writes in one direction.

use crate::{Invalid, Setting, block, wire::terms};
use core::fmt;

/// Whether writes that tear inside a word can be stated. Firmware leaves out the code for them.
const MAY_TEAR: bool = !cfg!(target_os = "none");

/// What orders the writes of one direction, from weakest to strongest.
///
/// These three are all that there will be, so a `match` needs no other arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Order {
    /// Nothing does, except that writes to one address keep their order.
    None = 0,
    /// Only a costly fence or flush does.
    Fenced = 1,
    /// Writes become visible in the order of issue, given at most a cheap barrier.
    Ordered = 2,
}

impl Order {
    /// Every order, strongest first.
    pub const ALL: [Self; 3] = [Self::Ordered, Self::Fenced, Self::None];

    /// The order's name on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Fenced => "fenced",
            Self::Ordered => "ordered",
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The widths of access that memory accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Access {
    /// Any width.
    Any,
    /// Aligned 32-bit accesses only.
    Word,
}

/// What the hardware promises about writes in one direction. Protocols are checked against this.
///
/// ```
/// use dataflag_core::window::{Guarantees, Order};
///
/// let firmware = Guarantees::new(4, Order::Ordered);
/// let host = Guarantees::new(8, Order::Fenced);
/// assert_eq!(firmware.weaker(host), Guarantees::new(4, Order::Fenced));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Guarantees {
    atomic_log2: u8,
    order: Order,
    access: Access,
    cache_line: u8,
}

impl Guarantees {
    /// Coherent memory that accepts any access, with this [`atomic`](Self::atomic) size and order.
    ///
    /// # Panics
    ///
    /// If [`Guarantees::try_new`] would fail.
    #[inline]
    pub const fn new(atomic: usize, order: Order) -> Self {
        match Self::try_new(atomic, order) {
            Ok(guarantees) => guarantees,
            Err(_) => panic!("the atomic size must be 1, or a power of two from 4 to 512"),
        }
    }

    /// Like [`Guarantees::new`]. Fails unless `atomic` is a power of two from 4 to 512, or else 1
    /// for writes that [tear](Self::tears), which firmware cannot state.
    #[inline]
    pub const fn try_new(atomic: usize, order: Order) -> Result<Self, Invalid> {
        let whole_words = atomic.is_power_of_two() && atomic >= 4 && atomic <= block::MAX_SIZE;
        if !(whole_words || MAY_TEAR && atomic == 1) {
            return Err(Invalid::new(Setting::Atomic, atomic, 4, block::MAX_SIZE));
        }
        let atomic_log2 = atomic.trailing_zeros() as u8;
        Ok(Self { atomic_log2, order, access: Access::Any, cache_line: 0 })
    }

    /// The same promises for memory that accepts only `access`.
    #[must_use]
    pub const fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// The same promises behind a cache with lines of `bytes` that is not coherent.
    #[must_use]
    pub const fn with_cache_line(self, bytes: usize) -> Self {
        // No layout has lines of more than 128 B, so any larger size is refused alike.
        Self { cache_line: if bytes > u8::MAX as usize { u8::MAX } else { bytes as u8 }, ..self }
    }

    /// The size of an aligned write that becomes visible whole.
    #[inline]
    pub const fn atomic(self) -> usize {
        1 << self.atomic_log2
    }

    /// Whether a write can tear inside a word, so that a reader sees some old bytes and some new.
    #[inline(always)]
    pub const fn tears(self) -> bool {
        MAY_TEAR && self.atomic_log2 == 0
    }

    /// What orders writes.
    #[inline]
    pub const fn order(self) -> Order {
        self.order
    }

    /// The widths that the memory accepts.
    pub const fn access(self) -> Access {
        self.access
    }

    /// The line size of a cache that is not coherent, or 0 if there is none.
    pub const fn cache_line(self) -> usize {
        self.cache_line as usize
    }

    /// What holds when one end promises `self` and the other `other`.
    #[must_use]
    #[inline(always)]
    pub fn weaker(self, other: Self) -> Self {
        Self {
            atomic_log2: self.atomic_log2.min(other.atomic_log2),
            order: self.order.min(other.order),
            access: if other.access == Access::Any { self.access } else { other.access },
            cache_line: self.cache_line.max(other.cache_line),
        }
    }

    /// The same promises with an atomic size of no more than `atomic`, a power of two from 4 up.
    #[inline]
    pub(crate) fn at_most(self, atomic: usize) -> Self {
        Self { atomic_log2: self.atomic_log2.min(atomic.trailing_zeros() as u8), ..self }
    }

    /// The atomic size and the order, as one byte of an end's terms.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn to_bits(self) -> u32 {
        let atomic = if self.tears() { terms::TEARS } else { self.atomic_log2 as u32 - 2 };
        atomic | (self.order as u32) << 4
    }

    /// Reads [`Guarantees::to_bits`]. An unknown order counts as none.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        let order = match bits >> 4 & 3 {
            2 => Order::Ordered,
            1 => Order::Fenced,
            _ => Order::None,
        };
        let tears = MAY_TEAR && bits & terms::TEARS != 0;
        let atomic_log2 = if tears { 0 } else { (bits & 7) as u8 + 2 };
        Self { atomic_log2, order, access: Access::Any, cache_line: 0 }
    }
}

impl fmt::Display for Guarantees {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "atomic {} B, order {}", self.atomic(), self.order)
    }
}
