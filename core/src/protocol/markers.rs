//! `checksum-markers`: a checksum of each batch's markers, the last 32 B of each block.
//!
//! The rest of a block is proven only by arriving with its marker. A stale marker that equals the
//! fresh one would pass, so markers are preset and escaped as sentinels are. The head holds the
//! length, then for each batch its blocks' masks and its sum.

use super::{Draft, Found, Part, Proof, Slot, checksum::BATCH, sentinel, table};
use crate::block::MAX_SIZE as BLOCK;
use crate::sentinel::{SENTINEL, has_arrived, unescape};
use crate::window::{self, Window};
use crate::{checksum::Batch, word};

const MARKER: usize = 32;
const BLOCKS: usize = BATCH / BLOCK;

/// The bytes of masks and sums that the head holds for the payload before `offset`.
const fn table_size(offset: usize) -> usize {
    offset / BLOCK * 4 + offset / BATCH * 8
}

pub(super) const fn head_size(capacity: usize) -> usize {
    sentinel::head_size(capacity) + capacity.div_ceil(BATCH) * 8
}

/// Adds a block's marker, as it is on the wire, and its mask.
fn add(batch: &mut Batch, start: usize, marker: &[u8], mask: u32) {
    batch.add(start, &mask.to_le_bytes());
    batch.add(start + BLOCK - MARKER, marker);
}

pub(super) fn write<W: Window>(
    window: &W,
    slot: &Slot,
    draft: &mut Draft,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    let mut table = sentinel::open_table(window, slot, draft.len, offset, table_size(offset))?;
    for (index, payload) in data.chunks(BLOCK).enumerate() {
        let start = offset + index * BLOCK;
        let mut block = [0; BLOCK];
        word::copy(&mut block, payload);
        let mask = crate::sentinel::escape_units(&mut block, BLOCK);
        window.write(slot.body + start, &block)?;
        table.push(window, mask)?;

        let batch = draft.batch.get_or_insert(Batch::new(slot.epoch, draft.len));
        add(batch, start, &block[BLOCK - MARKER..], mask);
        if (start + BLOCK).is_multiple_of(BATCH) || start + BLOCK >= draft.len {
            // Where blocks are ordered but not atomic, they must be seen before their sum. Pairs
            // with the acquire in `read`.
            window.release()?;
            table.push_sum(window, batch.finish())?;
            draft.batch = None;
        }
    }
    table.flush(window)
}

/// Sums the markers of batch `index`, and collects its masks.
fn verify<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    index: usize,
) -> Result<(Proof, [u32; BLOCKS]), W::Error> {
    let mut batch = Batch::new(slot.epoch, len);
    let mut masks = [0; BLOCKS];
    let mut entry = slot.head + sentinel::head_size(0) + table_size(index * BATCH);
    for (start, mask) in (index * BATCH..len).step_by(BLOCK).zip(&mut masks) {
        let mut marker = [0; MARKER];
        window.read(slot.body + start + BLOCK - MARKER, &mut marker)?;
        *mask = window.load(entry)?;
        if !has_arrived(*mask) {
            return Ok((Proof::probe(Part::Batch(index as u32), *mask), masks));
        }
        add(&mut batch, start, &marker, *mask);
        entry += 4;
    }
    let expected = table::load_sum(window, entry)?;
    Ok((Proof::checksum(Part::Batch(index as u32), expected, batch.finish()), masks))
}

pub(super) fn read<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    let wanted = offset / BLOCK..(offset + buf.len()).div_ceil(BLOCK);
    for index in wanted.start / BLOCKS..wanted.end.div_ceil(BLOCKS) {
        let (proof, masks) = verify(window, slot, len, index)?;
        if !proof.holds() {
            return Ok((index * BATCH).saturating_sub(offset));
        }
        // Read the markers and the sum before the blocks. Pairs with the release in `write`.
        window.acquire()?;
        for (block, mask) in (index * BLOCKS..).zip(masks) {
            if wanted.contains(&block) {
                let start = offset.max(block * BLOCK);
                let piece = word::range_mut(buf, start - offset, BLOCK - start % BLOCK);
                window::read_bytes(window, slot.body + start, piece)?;
                unescape(piece, start % BLOCK, BLOCK, mask);
            }
        }
    }
    Ok(buf.len())
}

/// Presets what a message of `len` bytes overwrites.
pub(super) fn reset<W: Window>(window: &W, slot: &Slot, len: usize) -> Result<(), W::Error> {
    crate::sentinel::reset(window, slot.body, len, BLOCK)?;
    window.fill(slot.head, head_size(len), SENTINEL)
}

pub(super) fn proof<W: Window>(window: &W, slot: &Slot, index: usize) -> Found<Proof, W> {
    sentinel::proof_with(window, slot, index, |index, len| {
        if index >= len.div_ceil(BATCH) {
            return Ok(None);
        }
        verify(window, slot, len, index).map(|(proof, _)| Some(proof))
    })
}
