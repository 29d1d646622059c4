//! A 64-bit checksum that proves a batch of raw bytes whole and fresh.
//!
//! It is a sum of per-word mixes, each keyed by the word's position and the epoch, in 32-bit
//! operations. Words can be added in any order and on any number of lanes, so it suits an FPGA, a
//! Cortex-M0, a warp and AVX2 alike. It detects accidents, and is no defence against a forger.

use crate::{sentinel, simd, word};

/// The step of the key from one word to the next.
const KEY_STEP: u32 = 0x9E37_79B1;

/// The running checksum of one batch.
///
/// The receiver must add its own copy of the bytes, and deliver that same copy.
///
/// ```
/// use dataflag_core::checksum::Batch;
///
/// let (epoch, data) = (7, *b"raw payload!");
/// let mut sent = Batch::new(epoch, data.len());
/// sent.add(0, &data);
///
/// let mut received = Batch::new(epoch, data.len());
/// received.add(8, &data[8..]);
/// assert_ne!(received.finish(), sent.finish());
/// received.add(0, &data[..8]);
/// assert_eq!(received.finish(), sent.finish());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Batch {
    seed: u32,
    low: u32,
    high: u32,
}

impl Batch {
    /// Starts the checksum of a batch from a message of `len` bytes in `epoch`.
    #[inline]
    pub const fn new(epoch: u32, len: usize) -> Self {
        let seed = word::fold(word::fold(0x6466_6C67, epoch), 0);
        let (low, high) = mix(len as u32, seed.wrapping_sub(KEY_STEP));
        Self { seed, low, high }
    }

    /// Adds `bytes`, which start `offset` bytes into the message.
    ///
    /// `offset` is a multiple of 4. A last, partial word is padded with zeros.
    #[inline]
    pub fn add(&mut self, offset: usize, bytes: &[u8]) {
        simd::arithmetic(
            #[inline(always)]
            || self.add_words(offset, bytes),
        );
    }

    #[inline(always)]
    fn add_words(&mut self, offset: usize, bytes: &[u8]) {
        let mut key = self.seed.wrapping_add(((offset / 4) as u32).wrapping_mul(KEY_STEP));
        let (mut low, mut high) = (self.low, self.high);
        let mut add = |word| {
            let (a, b) = mix(word, key);
            low = low.wrapping_add(a);
            high = high.wrapping_add(b);
            key = key.wrapping_add(KEY_STEP);
        };
        let (words, rest) = bytes.as_chunks();
        for word in words {
            add(u32::from_le_bytes(*word));
        }
        if !rest.is_empty() {
            add(word::from_bytes(rest));
        }
        (self.low, self.high) = (low, high);
    }

    /// The checksum of what was added. Neither of its words is ever zero, all ones or the sentinel.
    #[inline]
    pub const fn finish(&self) -> u64 {
        const fn never_blank(sum: u32) -> u64 {
            (if sentinel::has_arrived(sum) { sum } else { sum ^ 1 }) as u64
        }
        never_blank(self.high) << 32 | never_blank(self.low)
    }
}

/// What one word adds to the low and the high sum. The key enters twice, so that changing the
/// word cannot simply cancel a change of position.
#[inline]
const fn mix(word: u32, key: u32) -> (u32, u32) {
    let x = word ^ key;
    let x = (x ^ x >> 16).wrapping_mul(0x85EB_CA6B);
    let x = (x ^ x >> 15).wrapping_add(key).wrapping_mul(0xC2B2_AE35);
    let y = x ^ x >> 16;
    (y, y.wrapping_mul(x))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{collections::HashSet, vec::Vec};

    fn sum(epoch: u32, words: &[u32]) -> u64 {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let mut batch = Batch::new(epoch, bytes.len());
        batch.add(0, &bytes);
        batch.finish()
    }

    fn bases() -> [[u32; 16]; 4] {
        let ramp = |step: u32| core::array::from_fn(|i| (i as u32).wrapping_mul(step));
        [[0; 16], [u32::MAX; 16], ramp(1), ramp(KEY_STEP)]
    }

    #[test]
    fn all_one_and_two_bit_changes_have_their_own_sums() {
        for base in bases() {
            let mut sums = HashSet::from([sum(1, &base)]);
            for first in 0..512 {
                for second in first..512 {
                    let mut words = base;
                    words[first / 32] ^= 1 << (first % 32);
                    words[second / 32] ^= u32::from(first != second) << (second % 32);
                    assert!(sums.insert(sum(1, &words)), "bits {first} and {second}");
                }
            }
        }
    }

    #[test]
    fn every_mix_of_stale_and_fresh_words_has_its_own_sum() {
        let changes: [fn(u32) -> u32; 4] =
            [|w| !w, |w| w ^ 1 << 31, |w| w ^ 0x8000_8000, |w| w.wrapping_add(KEY_STEP)];
        for (base, change) in bases().into_iter().flat_map(|b| changes.map(|c| (b, c))) {
            let mixed = |stale: u32| -> [u32; 16] {
                core::array::from_fn(
                    |i| if stale >> i & 1 == 1 { change(base[i]) } else { base[i] },
                )
            };
            let sums: HashSet<u64> = (0..1 << 16).map(|stale| sum(9, &mixed(stale))).collect();
            assert_eq!(sums.len(), 1 << 16);
        }
    }

    #[test]
    fn position_length_and_epoch_count() {
        let mut sums = HashSet::new();
        for epoch in (1..200).chain([1 << 31, u32::MAX - 1]) {
            for len in 0..24 {
                assert!(sums.insert(sum(epoch, &[0; 24][..len])));
                for at in 0..len {
                    let mut words = [0; 24];
                    words[at] = 1;
                    assert!(sums.insert(sum(epoch, &words[..len])));
                }
            }
        }
    }

    #[test]
    fn vector_and_portable_paths_agree() {
        let bytes: Vec<u8> = (0..700u32).map(|i| (i * 37) as u8).collect();
        for len in 0..bytes.len() {
            let (mut vector, mut portable) = (Batch::new(3, len), Batch::new(3, len));
            vector.add(0, &bytes[..len]);
            for (index, word) in bytes[..len].chunks(4).enumerate() {
                portable.add_words(index * 4, word);
            }
            assert_eq!(vector, portable);
        }
    }
}
