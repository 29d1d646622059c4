//! Fixed-size DataBlocks: payload, then a flag that ends in the epoch.

use crate::{Invalid, Setting, word};

/// The largest block, and the block size of the protocols with raw payload.
pub const MAX_SIZE: usize = 512;

/// The geometry of a DataBlock: its size, and how much of its end is flag.
///
/// The flag's last word is the epoch, the word before it is the message's length, and the rest is
/// zero. [`Shape::LL`] alone has no room for the length.
///
/// ```
/// use dataflag_core::block::Shape;
///
/// let mut block = [0; 64];
/// Shape::LINE.encode(&mut block, b"hello", 5, 7);
/// let (payload, len) = Shape::LINE.decode(&block, 7).unwrap();
/// assert_eq!((&payload[..5], len), (&b"hello"[..], Some(5)));
/// assert!(Shape::LINE.decode(&block, 8).is_none());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Shape {
    size_log2: u8,
    flag_words: u8,
}

impl Shape {
    /// One of the two blocks in NCCL's LL line: 4 B of payload and a 4 B flag.
    pub const LL: Self = Self { size_log2: 3, flag_words: 1 };
    /// A cache line: 56 B of payload and an 8 B flag.
    pub const LINE: Self = Self { size_log2: 6, flag_words: 2 };
    /// NCCL's LL128 framing: 120 B of payload and an 8 B flag.
    pub const LL128: Self = Self { size_log2: 7, flag_words: 2 };
    /// UBEP's DataBlock: 480 B of payload and a 32 B flag.
    pub const TFF: Self = Self { size_log2: 9, flag_words: 8 };

    /// A geometry of your own.
    ///
    /// `size` is a power of two from 16 to 512, and `flag` a multiple of 4 from 8 to half of `size`.
    /// The numbers of [`Shape::LL`] are accepted too.
    pub const fn new(size: usize, flag: usize) -> Result<Self, Invalid> {
        if size == 8 && flag == 4 {
            return Ok(Self::LL);
        }
        if !size.is_power_of_two() || size < 16 || size > MAX_SIZE {
            return Err(Invalid::new(Setting::BlockSize, size, 16, MAX_SIZE));
        }
        if !flag.is_multiple_of(4) || flag < 8 || flag > size / 2 {
            return Err(Invalid::new(Setting::FlagSize, flag, 8, size / 2));
        }
        Ok(Self { size_log2: size.trailing_zeros() as u8, flag_words: (flag / 4) as u8 })
    }

    /// The bytes of a whole block.
    #[inline]
    pub const fn size(self) -> usize {
        1 << self.size_log2
    }

    /// The bytes of a block's flag.
    #[inline]
    pub const fn flag(self) -> usize {
        self.flag_words as usize * 4
    }

    /// The bytes of a block's payload.
    #[inline]
    pub const fn payload(self) -> usize {
        // It is never zero. Showing the compiler that removes the check from each division by it.
        let payload = self.size() - self.flag();
        if payload == 0 { 1 } else { payload }
    }

    /// How many blocks hold only the message's length: 1 for `ll`, whose flag has no room, else 0.
    #[inline]
    pub(crate) const fn length_blocks(self) -> usize {
        (self.flag_words == 1) as usize
    }

    /// How many blocks a message of `len` bytes takes.
    #[inline]
    pub const fn blocks(self, len: usize) -> usize {
        let blocks = len.div_ceil(self.payload());
        if self.length_blocks() == 1 {
            // Whole 16 B lines.
            (blocks + 2) & !1
        } else if blocks == 0 {
            1
        } else {
            blocks
        }
    }

    /// Fills `block` with `payload`, zero padding, and the flag of a message of `len` bytes.
    ///
    /// # Panics
    ///
    /// If `block` is not [`Shape::size`] long, or `payload` is longer than [`Shape::payload`].
    #[inline]
    pub fn encode(self, block: &mut [u8], payload: &[u8], len: u32, epoch: u32) {
        assert!(block.len() == self.size() && payload.len() <= self.payload());
        block.fill(0);
        self.encode_zeroed(block, payload, len, epoch);
    }

    /// Like [`Shape::encode`], for a block that holds zeros.
    #[inline]
    pub(crate) fn encode_zeroed(self, block: &mut [u8], payload: &[u8], len: u32, epoch: u32) {
        word::copy(block, payload);
        if self.length_blocks() == 0 {
            word::put(block, self.size() - 8, len);
        }
        word::put(block, self.size() - 4, epoch);
    }

    /// The padded payload of `block` and its message's length, if the block carries `epoch`.
    ///
    /// `block` must be a snapshot: one atomic load, or a copy made after the flag was seen. A copy
    /// that races with the writer can pair a new flag with old payload.
    pub fn decode(self, block: &[u8], epoch: u32) -> Option<(&[u8], Option<u32>)> {
        let fresh = block.len() == self.size()
            && !word::is_blank(epoch)
            && word::at(block, self.size() - 4) == epoch;
        let len = (self.length_blocks() == 0).then(|| word::at(block, self.size() - 8));
        fresh.then(|| (word::split(block, self.payload()).0, len))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_blocks() {
        assert_eq!([0, 1, 56, 57].map(|len| Shape::LINE.blocks(len)), [1, 1, 1, 2]);
        assert_eq!([0, 4, 5, 12, 13].map(|len| Shape::LL.blocks(len)), [2, 2, 4, 4, 6]);
    }

    #[test]
    fn blank_memory_is_never_a_block() {
        assert_eq!(Shape::LINE.decode(&[0; 64], 0), None);
        assert_eq!(Shape::LINE.decode(&[0xFF; 64], u32::MAX), None);
    }

    #[test]
    fn refuses_odd_geometries() {
        for (size, flag) in [(0, 0), (48, 8), (1024, 8), (64, 4), (64, 10), (64, 64)] {
            assert!(Shape::new(size, flag).is_err(), "{size}/{flag}");
        }
        assert_eq!(Shape::new(512, 32), Ok(Shape::TFF));
    }
}
