//! Sentinel polling: the receiver presets memory, and data proves itself by overwriting that.
//!
//! Memory is divided into *units* that arrive whole, and the last word of each is *probed*. Data
//! that equals the sentinel would never be seen, so the sender escapes each block of up to 512 B
//! with a mask. The mask has to reach the receiver too, and is itself safe to probe.
//!
//! ```
//! use dataflag_core::{sentinel, window::{Memory, Window}};
//!
//! let memory = Memory::<64>::new();
//! let window = memory.window();
//! sentinel::reset(&window, 0, 16, 8)?;
//! assert!(!sentinel::arrived(&window, 0, 16, 8)?);
//!
//! let mut data = [0; 16];
//! let mask = sentinel::escape(&mut data, 8);
//! window.write(0, &data)?;
//!
//! assert!(sentinel::arrived(&window, 0, 16, 8)?);
//! window.read(0, &mut data)?;
//! sentinel::unescape(&mut data, 0, 8, mask);
//! assert_eq!(data, [0; 16]);
//! # Ok::<(), core::convert::Infallible>(())
//! ```

use crate::{block, window::Window, word};

/// What a probed word holds until data arrives.
pub const SENTINEL: u32 = 0xFFF7_DA7A;

/// The first of the 256 masks.
const FIRST_MASK: u32 = 0x5A5A_5A00;

/// Whether a probed word holds data: not the sentinel, not zero and not all ones.
#[inline]
pub const fn has_arrived(word: u32) -> bool {
    word != SENTINEL && !word::is_blank(word)
}

/// The offsets of the probed words for `len` bytes: the last word of each unit that they touch.
#[inline]
pub(crate) fn probes(len: usize, unit: usize) -> impl Iterator<Item = usize> + Clone {
    let shift = unit.max(4).trailing_zeros();
    (1..word::align(len, 1 << shift).wrapping_shr(shift) + 1).map(move |n| (n << shift) - 4)
}

/// The first mask that turns each of `words`, at most 128, into one that [`has_arrived`] accepts.
#[inline]
pub(crate) fn mask_for(words: impl Iterator<Item = u32> + Clone) -> u32 {
    if words.clone().fold(true, |fine, word| fine & has_arrived(word ^ FIRST_MASK)) {
        return FIRST_MASK;
    }
    search_mask(words)
}

#[cold]
fn search_mask(words: impl Iterator<Item = u32>) -> u32 {
    // The three forbidden values differ above the low byte, so a word rules out one mask at most.
    let mut ruled_out = [0u32; 8];
    for word in words {
        for forbidden in [SENTINEL, 0, word::ONES] {
            if let Ok(mask) = u8::try_from(word ^ forbidden ^ FIRST_MASK) {
                ruled_out[usize::from(mask / 32)] |= 1 << (mask % 32);
            }
        }
    }
    let free = (0..=u8::MAX).find(|mask| ruled_out[usize::from(mask / 32)] >> (mask % 32) & 1 == 0);
    FIRST_MASK | u32::from(free.unwrap_or(0))
}

/// XORs the probed words of `block` with a mask so that each counts as data, and returns the mask.
///
/// # Panics
///
/// Unless `unit` is a power of two from 4 up, and `block` is whole units and at most 512 B.
pub fn escape(block: &mut [u8], unit: usize) -> u32 {
    assert!(unit >= 4 && unit.is_power_of_two());
    assert!(block.len() <= block::MAX_SIZE && block.len().is_multiple_of(unit));
    escape_units(block, unit)
}

/// [`escape`], for arguments that are known to be right.
#[inline]
pub(crate) fn escape_units(block: &mut [u8], unit: usize) -> u32 {
    let mask = mask_for(probes(block.len(), unit).map(|at| word::at(block, at)));
    unescape(block, 0, unit, mask);
    mask
}

/// Undoes [`escape`] on `bytes`, which start `offset` bytes into their block.
#[inline]
pub fn unescape(bytes: &mut [u8], offset: usize, unit: usize, mask: u32) {
    for at in probes(offset + bytes.len(), unit) {
        // The probed word may straddle either end of `bytes`.
        let before = offset.saturating_sub(at);
        if before < 4 {
            let at = at + before - offset;
            word::put(bytes, at, word::at(bytes, at) ^ mask >> (8 * before));
        }
    }
}

/// Presets the probed words of `len` bytes at `offset`.
///
/// Call [`Window::complete`] before telling the sender that it may write.
#[inline]
pub fn reset<W: Window>(
    window: &W,
    offset: usize,
    len: usize,
    unit: usize,
) -> Result<(), W::Error> {
    if unit <= 4 {
        return window.fill(offset, word::align(len, 4), SENTINEL);
    }
    probes(len, unit).try_for_each(|at| window.store(offset + at, SENTINEL))
}

/// Whether every unit of `len` bytes at `offset` has arrived. If so, they may be read.
#[inline]
pub fn arrived<W: Window>(
    window: &W,
    offset: usize,
    len: usize,
    unit: usize,
) -> Result<bool, W::Error> {
    for at in probes(len, unit) {
        if !has_arrived(window.load(offset + at)?) {
            return Ok(false);
        }
    }
    // Read the probed words before the data. Pairs with the writer's release before a probed word;
    // a unit that is written atomically needs none.
    window.acquire()?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::vec::Vec;

    #[test]
    fn escapes_a_block_that_rules_out_the_most_masks() {
        for forbidden in [SENTINEL, 0, u32::MAX] {
            let plain: Vec<u8> =
                (0..128).flat_map(|n| (forbidden ^ FIRST_MASK ^ n).to_le_bytes()).collect();
            let mut block = plain.clone();
            let mask = escape(&mut block, 4);
            assert_eq!(mask, FIRST_MASK + 128);
            assert!(block.chunks(4).all(|word| has_arrived(word::from_bytes(word))));
            unescape(&mut block, 0, 4, mask);
            assert_eq!(block, plain);
        }
    }

    #[test]
    fn unescapes_any_range() {
        let plain: Vec<u8> = (0..32).collect();
        for unit in [4, 8, 16, 32] {
            let mut block = plain.clone();
            let mask = escape(&mut block, unit);
            for (start, end) in (0..32).flat_map(|start| (start..=32).map(move |end| (start, end)))
            {
                let mut part = block[start..end].to_vec();
                unescape(&mut part, start, unit, mask);
                assert_eq!(part, plain[start..end]);
            }
        }
    }
}
