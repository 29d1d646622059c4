//! Reading blocks that existing hardware writes in a layout of its own.
//!
//! The hardware fills a ring of equal blocks in turn, and puts a counter somewhere in each. The
//! counter either numbers the blocks or, like a phase tag, the laps of the ring.
//!
//! ```
//! use dataflag_core::foreign::{Counts, Format, Reader};
//! use dataflag_core::window::{Guarantees, Memory, Order, Window};
//!
//! // 16 B completions whose last two bytes count 1, 2, 3, ...
//! let format = Format::new(16, 14, 2).counting(Counts::Blocks, 1, 1);
//! let memory = Memory::<64>::new();
//! let mut reader = Reader::new(memory.window(), format, Guarantees::new(4, Order::Ordered))?;
//!
//! let mut block = [0; 16];
//! assert!(!reader.try_read(&mut block)?);
//! memory.window().write(0, b"from hardware.\x01\x00")?;
//! assert!(reader.try_read(&mut block)?);
//! assert_eq!(&block[..14], b"from hardware.");
//! # Ok::<(), dataflag_core::foreign::Error>(())
//! ```

use crate::window::{Guarantees, Order, Window};
use crate::{Invalid, Setting};
use core::{convert::Infallible, fmt};

/// The largest foreign block.
const MAX_BLOCK: usize = 1 << 20;

/// What makes the flag take its next value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Counts {
    /// Every block.
    Blocks,
    /// Every lap of the ring.
    Laps,
}

/// Where a block's flag lies, and which values it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Format {
    size: usize,
    offset: usize,
    width: usize,
    counts: Counts,
    first: u64,
    step: u64,
}

impl Format {
    /// Blocks of `size` bytes, a power of two, with a little-endian flag of `width` bytes (1, 2, 4
    /// or 8) at `offset`. The flag counts blocks from 1.
    pub const fn new(size: usize, offset: usize, width: usize) -> Self {
        Self { size, offset, width, counts: Counts::Blocks, first: 1, step: 1 }
    }

    /// The same blocks with a flag that starts at `first`, grows by `step`, and wraps at its width.
    #[must_use]
    pub const fn counting(self, counts: Counts, first: u64, step: u64) -> Self {
        Self { counts, first, step, ..self }
    }

    /// The flag's bits.
    const fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.width)
    }
}

/// Why foreign blocks cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error<E = Infallible> {
    /// An access to the window failed.
    Window(E),
    /// A number of the format, or the size of the window, is outside its limits.
    Invalid(Invalid),
    /// The buffer is shorter than a block, which has this many bytes.
    ShortBuffer(usize),
    /// The block is not atomic, and its flag is not the last of ordered writes.
    Unsound,
    /// The flag is the same in two laps in a row, so it cannot tell them apart.
    Ambiguous,
}

impl<E> From<E> for Error<E> {
    fn from(error: E) -> Self {
        Self::Window(error)
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Window(error) => error.fmt(f),
            Self::Invalid(invalid) => invalid.fmt(f),
            Self::ShortBuffer(size) => write!(f, "the buffer is shorter than a block of {size} B"),
            Self::Unsound => f.write_str(
                "the flag proves nothing: the block must be atomic, or else writes must be \
                 ordered and the flag must end the block",
            ),
            Self::Ambiguous => f.write_str("the flag would be the same in two laps in a row"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for Error<E> {}

/// Reads a ring of foreign blocks that fills a window.
///
/// The hardware's counter may pass through all zeros or all ones, which is also what cleared
/// memory and a dead link read as. Such a flag counts only while some other word of the block,
/// of the one before it or of the ring's last differs from it. Keeping the hardware from lapping
/// the reader is up to you.
#[derive(Debug)]
pub struct Reader<W> {
    window: W,
    format: Format,
    blocks: usize,
    index: usize,
    expected: u64,
}

impl<W: Window> Reader<W> {
    /// A reader that starts at the window's first block. `guarantees` are the writer's.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`], [`Error::Unsound`] or [`Error::Ambiguous`], if the format cannot work.
    pub fn new(window: W, format: Format, guarantees: Guarantees) -> Result<Self, Error<W::Error>> {
        let Format { size, offset, width, first, .. } = format;
        let invalid =
            |setting, value, min, max| Err(Error::Invalid(Invalid::new(setting, value, min, max)));
        if !size.is_power_of_two() || !(8..=MAX_BLOCK).contains(&size) {
            return invalid(Setting::BlockSize, size, 8, MAX_BLOCK);
        }
        if !matches!(width, 1 | 2 | 4 | 8) {
            return invalid(Setting::FlagSize, width, 1, 8);
        }
        if offset & (width - 1) != 0 || offset > size - width {
            return invalid(Setting::FlagOffset, offset, 0, size - width);
        }
        let blocks = window.size() >> size.trailing_zeros();
        if blocks == 0 {
            return invalid(Setting::RingSize, window.size(), size, usize::MAX);
        }
        // An 8 B flag may be written as two words. Even its low word follows all the payload, so
        // seeing that one change is enough.
        let flag_is_last = guarantees.order() == Order::Ordered && offset + width == size;
        if guarantees.atomic() < size && !flag_is_last {
            return Err(Error::Unsound);
        }
        let reader = Self { window, format, blocks, index: 0, expected: first & format.mask() };
        if reader.lap_step() & format.mask() == 0 {
            return Err(Error::Ambiguous);
        }
        Ok(reader)
    }

    /// Gives every block the flag of the lap before the first. Call it before the hardware starts,
    /// unless the memory is known to hold no flag of the first lap.
    pub fn reset(&mut self) -> Result<(), Error<W::Error>> {
        self.index = 0;
        self.expected = self.format.first & self.format.mask();
        let mut flag = self.expected.wrapping_sub(self.lap_step());
        for index in 0..self.blocks {
            let at = index * self.format.size + self.format.offset;
            let words = ((flag & self.format.mask()) << (at % 4 * 8)).to_le_bytes();
            self.window.write(at & !3, crate::word::split(&words, self.format.width.max(4)).0)?;
            flag = flag.wrapping_add(self.step_after(index));
        }
        // These stores must finish before the caller's write that starts the hardware.
        Ok(self.window.complete()?)
    }

    /// Copies the next block, flag included, to the start of `buf` if it has arrived.
    pub fn try_read(&mut self, buf: &mut [u8]) -> Result<bool, Error<W::Error>> {
        let size = self.format.size;
        let buf = buf.get_mut(..size).ok_or(Error::ShortBuffer(size))?;
        if !self.is_fresh()? {
            return Ok(false);
        }
        // Read the flag before the block. Pairs with the hardware's writing the flag last.
        self.window.acquire()?;
        self.window.read(self.index * size, buf)?;
        // Finish the copy before reading the flag again: the link may have died meanwhile, or the
        // writer lapped this reader.
        self.window.acquire()?;
        if !self.is_fresh()? {
            return Ok(false);
        }
        self.expected =
            self.expected.wrapping_add(self.step_after(self.index)) & self.format.mask();
        self.index = if self.index + 1 == self.blocks { 0 } else { self.index + 1 };
        Ok(true)
    }

    fn is_fresh(&self) -> Result<bool, W::Error> {
        let mask = self.format.mask();
        if self.flag(self.index)? != self.expected {
            return Ok(false);
        }
        if self.expected != 0 && self.expected != mask {
            return Ok(true);
        }
        // Cleared or dead memory reads like this flag, so look for any word that differs from it.
        // The barrier keeps those reads after the flag's.
        self.window.acquire()?;
        let blank = if self.expected == 0 { 0 } else { u32::MAX };
        let before = self.index.checked_sub(1).unwrap_or(self.blocks - 1);
        for block in [self.index, before, self.blocks - 1] {
            for at in (0..self.format.size).step_by(4) {
                if self.window.load(block * self.format.size + at)? != blank {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn flag(&self, index: usize) -> Result<u64, W::Error> {
        let at = index * self.format.size + self.format.offset;
        let low = u64::from(self.window.load(at & !3)? >> (at % 4 * 8));
        let high = if self.format.width == 8 { self.window.load(at + 4)? } else { 0 };
        Ok((u64::from(high) << 32 | low) & self.format.mask())
    }

    /// How much the flag grows from block `index` to the next.
    fn step_after(&self, index: usize) -> u64 {
        let grows = self.format.counts == Counts::Blocks || index + 1 == self.blocks;
        if grows { self.format.step } else { 0 }
    }

    /// How much one block's flag grows from lap to lap.
    fn lap_step(&self) -> u64 {
        match self.format.counts {
            Counts::Blocks => self.format.step.wrapping_mul(self.blocks as u64),
            Counts::Laps => self.format.step,
        }
    }
}
