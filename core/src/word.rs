//! Little-endian 32-bit words, the unit of every access and proof.

/// What a dead link reads as.
pub(crate) const ONES: u32 = u32::MAX;

/// Whether `word` is all zeros or all ones, as cleared memory and a dead link read.
#[inline]
pub(crate) const fn is_blank(word: u32) -> bool {
    word == 0 || word == ONES
}

/// The word that the first four of `bytes` make, padded with zeros.
#[inline]
pub(crate) fn from_bytes(bytes: &[u8]) -> u32 {
    match bytes.first_chunk() {
        Some(word) => u32::from_le_bytes(*word),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)),
    }
}

/// The word at `offset` in `bytes`, padded with zeros.
#[inline]
pub(crate) fn at(bytes: &[u8], offset: usize) -> u32 {
    from_bytes(bytes.get(offset..).unwrap_or_default())
}

/// Writes as much of `word` as fits at the start of `bytes`.
#[inline(always)]
pub(crate) fn to_bytes(mut word: u32, bytes: &mut [u8]) {
    match bytes.first_chunk_mut() {
        Some(whole) => *whole = word.to_le_bytes(),
        None => {
            for byte in bytes {
                *byte = word as u8;
                word >>= 8;
            }
        }
    }
}

/// Writes as much of `word` as fits at `offset` in `bytes`.
#[inline]
pub(crate) fn put(bytes: &mut [u8], offset: usize, word: u32) {
    to_bytes(word, bytes.get_mut(offset..).unwrap_or_default());
}

/// Copies as much of `from` as fits to the start of `to`.
#[inline]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
}

/// Splits `bytes` after at most `len` of them.
#[inline(always)]
pub(crate) fn split(bytes: &[u8], len: usize) -> (&[u8], &[u8]) {
    bytes.split_at_checked(len).unwrap_or((bytes, &[]))
}

/// At most `len` of `bytes`, from `start` on.
#[inline]
pub(crate) fn range_mut(bytes: &mut [u8], start: usize, len: usize) -> &mut [u8] {
    let rest = bytes.get_mut(start..).unwrap_or_default();
    let len = len.min(rest.len());
    rest.get_mut(..len).unwrap_or_default()
}

/// Rounds `value` up to a multiple of `unit`, a power of two.
#[inline]
pub(crate) const fn align(value: usize, unit: usize) -> usize {
    (value + unit - 1) & !(unit - 1)
}

pub(crate) const FOLD_FACTOR: u32 = 0x9E37_79B1;

/// Folds `word` into `hash`. For either argument fixed, it is a bijection of the other.
pub const fn fold(hash: u32, word: u32) -> u32 {
    let mixed = (hash ^ word).wrapping_mul(FOLD_FACTOR);
    mixed ^ mixed >> 15
}
