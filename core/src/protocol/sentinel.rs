//! `sentinel`: raw blocks over preset memory. The head holds the length, then each block's mask.

use super::{Found, Message, Part, Proof, Slot, table::Table};
use crate::block::MAX_SIZE as BLOCK;
use crate::sentinel::{self, SENTINEL};
use crate::window::{self, Window};
use crate::word;

/// Set in the length word, so that it is never zero.
const LEN_MARK: u32 = 1 << 30;
const MASKS: usize = 4;

pub(super) const fn head_size(capacity: usize) -> usize {
    MASKS + capacity.div_ceil(BLOCK) * 4
}

/// The bytes that one probed word proves.
#[inline]
fn unit(slot: &Slot) -> usize {
    if slot.is_ordered() { BLOCK } else { slot.guarantees.atomic() }
}

/// The writer of the head. At `offset` 0 it starts with the length, and later it goes on after
/// `written` bytes of masks and sums.
pub(super) fn open_table<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    written: usize,
) -> Result<Table, W::Error> {
    if offset != 0 {
        return Ok(Table::new(slot.head + MASKS + written));
    }
    let mut table = Table::new(slot.head);
    table.push(window, len as u32 | LEN_MARK)?;
    Ok(table)
}

pub(super) fn write<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    let mut table = open_table(window, slot, len, offset, offset / BLOCK * 4)?;
    let start = slot.body + offset;
    let (blocks, rest) = data.as_chunks::<BLOCK>();
    for (index, block) in blocks.iter().enumerate() {
        if let Some(ram) = window::cached_ram(window) {
            ram.prefetch_ahead(start + index * BLOCK, BLOCK, start + data.len());
        }
        table.push(window, write_block(window, slot, start + index * BLOCK, block)?)?;
    }
    if !rest.is_empty() {
        table.push(window, write_block(window, slot, start + blocks.len() * BLOCK, rest)?)?;
    }
    table.flush(window)
}

/// Writes one block at `at`, and returns its mask.
#[inline(always)]
fn write_block<W: Window>(
    window: &W,
    slot: &Slot,
    at: usize,
    block: &[u8],
) -> Result<u32, W::Error> {
    if !slot.is_ordered() {
        return write_units(window, unit(slot), at, block);
    }
    let (before, last) = word::split(block, BLOCK - 4);
    let last = word::from_bytes(last);
    let mask = sentinel::mask_for(core::iter::once(last));
    window.write(at, before)?;
    // The block must be seen before its probed word. Pairs with the acquire in `sentinel::arrived`.
    window.release()?;
    window.store(at + BLOCK - 4, last ^ mask).map(|()| mask)
}

#[inline(never)]
fn write_units<W: Window>(
    window: &W,
    unit: usize,
    at: usize,
    block: &[u8],
) -> Result<u32, W::Error> {
    // Padding shares a write with its unit's probed word, so it cannot land late.
    let mut units = [0; BLOCK];
    let units = word::range_mut(&mut units, 0, word::align(block.len(), unit));
    word::copy(units, block);
    let mask = sentinel::escape_units(units, unit);
    window.write(at, units).map(|()| mask)
}

#[inline]
pub(super) fn poll<W: Window>(window: &W, slot: &Slot) -> Found<Message, W> {
    let word = window.load(slot.head)?;
    Ok(sentinel::has_arrived(word).then_some(Message { len: (word ^ LEN_MARK) as usize, value: 0 }))
}

pub(super) fn read<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    // The usual unit is passed as a constant, which removes the loops over probed words.
    match unit(slot) {
        BLOCK => read_units(window, slot, len, BLOCK, offset, buf),
        unit => read_units(window, slot, len, unit, offset, buf),
    }
}

#[inline(always)]
fn read_units<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    unit: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    let mut done = 0;
    while done < buf.len() {
        // A run of blocks is proven first, and then copied in one go.
        let start = offset + done;
        let mut masks = heapless::Vec::<u32, 16>::new();
        for index in (start / BLOCK..(offset + buf.len()).div_ceil(BLOCK)).take(masks.capacity()) {
            let at = slot.body + index * BLOCK;
            let size = BLOCK.min(len - index * BLOCK);
            let mask = window.load(slot.head + MASKS + index * 4)?;
            if !sentinel::has_arrived(mask) || !sentinel::arrived(window, at, size, unit)? {
                break;
            }
            // This cannot fail: the loop stops at the capacity.
            let _ = masks.push(mask);
        }
        if masks.is_empty() {
            break;
        }
        let mut skip = start % BLOCK;
        let mut run = word::range_mut(buf, done, masks.len() * BLOCK - skip);
        window::read_bytes(window, slot.body + start, run)?;
        done += run.len();
        for &mask in &masks {
            let (block, rest) = run.split_at_mut((BLOCK - skip).min(run.len()));
            sentinel::unescape(block, skip, unit, mask);
            run = rest;
            skip = 0;
        }
    }
    Ok(done)
}

/// Presets what a message of `len` bytes overwrites.
pub(super) fn reset<W: Window>(window: &W, slot: &Slot, len: usize) -> Result<(), W::Error> {
    sentinel::reset(window, slot.body, len, unit(slot))?;
    window.fill(slot.head, head_size(len), SENTINEL)
}

/// Proof 0 is the head's. For a later one, calls `part` with its number less 1 and the length.
pub(super) fn proof_with<W: Window>(
    window: &W,
    slot: &Slot,
    index: usize,
    part: impl FnOnce(usize, usize) -> Found<Proof, W>,
) -> Found<Proof, W> {
    match (index.checked_sub(1), poll(window, slot)?) {
        (None, _) => Ok(Some(Proof::probe(Part::Head, window.load(slot.head)?))),
        (Some(index), Some(message)) => part(index, message.len.min(slot.capacity)),
        (Some(_), None) => Ok(None),
    }
}

pub(super) fn proof<W: Window>(window: &W, slot: &Slot, index: usize) -> Found<Proof, W> {
    proof_with(window, slot, index, |index, len| {
        if index >= len.div_ceil(BLOCK) {
            return Ok(None);
        }
        let mut seen = window.load(slot.head + MASKS + index * 4)?;
        for at in sentinel::probes(BLOCK.min(len - index * BLOCK), unit(slot)) {
            if sentinel::has_arrived(seen) {
                seen = window.load(slot.body + index * BLOCK + at)?;
            }
        }
        Ok(Some(Proof::probe(Part::Block(index as u32), seen)))
    })
}
