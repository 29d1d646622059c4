//! `checksum`: raw payload, and a sum of each batch in a table that never holds payload.
//!
//! Nothing here is ordered or atomic. The receiver sums its own copy until that matches.

use super::table::{self, Table};
use super::{Draft, Found, Message, Part, Proof, Slot};
use crate::{checksum::Batch, window::Window, word};

/// The payload under one sum. It bounds what a retry or a partial read has to sum again.
pub(super) const BATCH: usize = 2048;

/// When the caller reads only part of a batch, it is summed on the stack in pieces of this size.
const PIECE: usize = 512;

// The head starts with the sum of an empty batch, which proves the length.
const LEN: usize = 8;
const EPOCH: usize = 12;
const SUMS: usize = 16;

pub(super) const fn head_size(capacity: usize) -> usize {
    SUMS + capacity.div_ceil(BATCH) * 8
}

pub(super) fn write<W: Window>(
    window: &W,
    slot: &Slot,
    draft: &mut Draft,
    mut offset: usize,
    mut data: &[u8],
) -> Result<(), W::Error> {
    let empty = Batch::new(slot.epoch, draft.len);
    let mut table = Table::new(slot.head + if offset == 0 { 0 } else { SUMS + offset / BATCH * 8 });
    if offset == 0 {
        table.push_sum(window, empty.finish())?;
        table.push(window, draft.len as u32)?;
        table.push(window, slot.epoch)?;
    }
    window.write(slot.body + offset, data)?;
    while !data.is_empty() {
        let (piece, rest) = word::split(data, BATCH - offset % BATCH);
        let batch = draft.batch.get_or_insert(empty);
        batch.add(offset, piece);
        offset += piece.len();
        data = rest;
        if offset.is_multiple_of(BATCH) || offset == draft.len {
            table.push_sum(window, batch.finish())?;
            draft.batch = None;
        }
    }
    table.flush(window)
}

/// Writes only the start of the head, which proves a length of `len` and none of the payload.
pub(super) fn write_length<W: Window>(window: &W, slot: &Slot, len: usize) -> Result<(), W::Error> {
    write(window, slot, &mut Draft::new(len), 0, &[])
}

/// The head's length, and the state of its proof.
#[inline(always)]
fn head<W: Window>(window: &W, slot: &Slot) -> Result<(usize, Proof), W::Error> {
    let seen = window.load(slot.head + EPOCH)?;
    if seen != slot.epoch {
        return Ok((0, Proof::epoch(Part::Head, slot.epoch, seen)));
    }
    let len = window.load(slot.head + LEN)? as usize;
    let expected = table::load_sum(window, slot.head)?;
    Ok((len, Proof::checksum(Part::Head, expected, Batch::new(slot.epoch, len).finish())))
}

#[inline]
pub(super) fn poll<W: Window>(window: &W, slot: &Slot) -> Found<Message, W> {
    let (len, proof) = head(window, slot)?;
    Ok(proof.holds().then_some(Message { len, value: 0 }))
}

/// Sums batch `index`. `buf` starts at `offset` in the message, and gets the copy that was summed.
fn verify<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    index: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<Proof, W::Error> {
    let expected = table::load_sum(window, slot.head + SUMS + index * 8)?;
    let mut batch = Batch::new(slot.epoch, len);
    let mut sum = |at: usize, piece: &mut [u8]| {
        window.read(slot.body + at, piece).map(|()| batch.add(at, piece))
    };
    let (start, end) = (index * BATCH, len.min((index + 1) * BATCH));
    if start >= offset && end <= offset + buf.len() {
        sum(start, word::range_mut(buf, start - offset, end - start))?;
    } else {
        for at in (start..end).step_by(PIECE) {
            let mut scratch = [0; PIECE];
            let size = PIECE.min(end - at);
            let piece = word::range_mut(&mut scratch, 0, size);
            sum(at, piece)?;
            let wanted = word::split(piece, offset.saturating_sub(at)).1;
            word::copy(word::range_mut(buf, at.saturating_sub(offset), size), wanted);
        }
    }
    Ok(Proof::checksum(Part::Batch(index as u32), expected, batch.finish()))
}

pub(super) fn read<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    for index in offset / BATCH..(offset + buf.len()).div_ceil(BATCH) {
        if !verify(window, slot, len, index, offset, buf)?.holds() {
            return Ok((index * BATCH).saturating_sub(offset));
        }
    }
    Ok(buf.len())
}

pub(super) fn proof<W: Window>(window: &W, slot: &Slot, index: usize) -> Found<Proof, W> {
    let (len, proof) = head(window, slot)?;
    let len = if proof.holds() { len.min(slot.capacity) } else { 0 };
    match index.checked_sub(1) {
        None => Ok(Some(proof)),
        Some(batch) if batch < len.div_ceil(BATCH) => {
            verify(window, slot, len, batch, 0, &mut []).map(Some)
        }
        Some(_) => Ok(None),
    }
}
