//! `ll`, `line`, `ll128` and `tff`: every block ends in the epoch.

use super::{Found, Message, Part, Proof, Slot};
use crate::block::{self, Shape};
use crate::window::{self, Ram, Window};
use crate::word;
use core::ops::Range;

/// The first 64 B of blocks lie in the slot's head. The rest lie at their offset in its body.
pub(super) const HEAD_SIZE: usize = 64;

/// A longer message is read only after its last block has arrived, so as not to slow its writer.
const EARLY_READ_LIMIT: usize = 4096;

/// Where block `index` starts.
#[inline(always)]
fn block_at(shape: Shape, slot: &Slot, index: usize) -> usize {
    let offset = index * shape.size();
    offset + if offset < HEAD_SIZE { slot.head } else { slot.body }
}

/// The bytes after the head that a message of `len` bytes is written to.
#[inline]
pub(super) fn extent(shape: Shape, slot: &Slot, len: usize) -> Range<usize> {
    slot.body + HEAD_SIZE..slot.body + shape.blocks(len) * shape.size()
}

/// The epoch that block `index` holds.
#[inline(always)]
fn flag<W: Window>(shape: Shape, window: &W, slot: &Slot, index: usize) -> Result<u32, W::Error> {
    window.load(block_at(shape, slot, index) + shape.size() - 4)
}

/// Writes block `index`, so that its flag cannot be seen before the rest of it.
#[cfg_attr(not(debug_assertions), inline(always))]
fn write_block<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    index: usize,
    payload: &[u8],
    len: u32,
) -> Result<(), W::Error> {
    let at = block_at(shape, slot, index);
    let size = shape.size();
    if size <= W::MAX_ATOMIC && !slot.is_ordered() {
        return write_atomically(shape, window, at, payload, len, slot.epoch);
    }
    window.write(at, payload)?;
    let written = word::align(payload.len(), 4);
    let padded = if shape.length_blocks() == 1 { size - 4 } else { size - 8 };
    if written < padded {
        window.fill(at + written, padded - written, 0)?;
    }
    if shape.length_blocks() == 0 {
        window.store(at + size - 8, len)?;
    }
    // The payload and the length must be seen before the flag. Pairs with the acquires in `poll`
    // and `is_readable`.
    window.release()?;
    window.store(at + size - 4, slot.epoch)
}

/// Builds a block on the stack, and writes it with one atomic write.
#[inline]
fn write_atomically<W: Window>(
    shape: Shape,
    window: &W,
    at: usize,
    payload: &[u8],
    len: u32,
    epoch: u32,
) -> Result<(), W::Error> {
    let send = |block: &mut [u8]| {
        shape.encode_zeroed(block, payload, len, epoch);
        window.write(at, block)
    };
    match shape.size() {
        8 => window.write(
            at,
            &(u64::from(epoch) << 32 | u64::from(word::from_bytes(payload))).to_le_bytes(),
        ),
        size @ ..=64 => send(word::range_mut(&mut [0; 64], 0, size)),
        size => send(word::range_mut(&mut [0; block::MAX_SIZE], 0, size)),
    }
}

/// See [`Slot::write`]. `ll` puts the length in a block of its own, and pads to whole 16 B lines.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn write<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    if len == 0 {
        return write_empty(shape, window, slot, 0);
    }
    if shape.length_blocks() == 1 && offset == 0 {
        write_block(shape, window, slot, 0, &(len as u32).to_le_bytes(), 0)?;
    }
    let mut index = shape.length_blocks() + offset / shape.payload();
    let mut rest = data;
    while let Some((payload, after)) = rest.split_at_checked(shape.payload()) {
        write_block(shape, window, slot, index, payload, len as u32)?;
        index += 1;
        rest = after;
        // The blocks after the first are contiguous.
        if let Some(ram) = window::cached_ram(window).filter(|_| rest.len() >= shape.payload()) {
            let at = block_at(shape, slot, index);
            let done = write_run(shape, ram, at, rest, len as u32, slot.epoch);
            index += done;
            rest = word::split(rest, done * shape.payload()).1;
        }
    }
    if !rest.is_empty() {
        write_block(shape, window, slot, index, rest, len as u32)?;
        index += 1;
    }
    if shape.length_blocks() == 1 && offset + data.len() == len && index % 2 == 1 {
        write_block(shape, window, slot, index, &[], 0)?;
    }
    Ok(())
}

/// The count that `$body` gives with `$constant` set to `$shape`, if that is a named shape of 32 B
/// or more. Otherwise 0.
macro_rules! if_wide {
    ($shape:ident as $constant:ident => $body:expr) => {
        if_wide!($shape as $constant => $body; LINE LL128 TFF)
    };
    ($shape:ident as $constant:ident => $body:expr; $($named:ident)+) => {
        match $shape {
            $(Shape::$named => {
                const $constant: Shape = Shape::$named;
                $body.unwrap_or(0)
            })+
            _ => 0,
        }
    };
}

/// Writes the whole payloads of `data` as consecutive blocks at `at`, and returns how many.
///
/// This is [`write_block`] in a tight loop with wide copies. Without those it writes nothing.
#[inline(always)]
fn write_run(shape: Shape, ram: Ram<'_>, at: usize, data: &[u8], len: u32, epoch: u32) -> usize {
    if_wide!(shape as SHAPE => {
        let payloads = data.as_chunks::<{ SHAPE.payload() }>().0;
        let size = payloads.len().saturating_mul(SHAPE.size());
        ram.with_wide_copies(at, size, #[inline(always)] move |run| {
            let slot = Slot::ordered(0, 0, SHAPE.payload(), epoch);
            for (index, (block, payload)) in run.chunks(SHAPE.size()).zip(payloads).enumerate() {
                run.prefetch_ahead(index * SHAPE.size(), SHAPE.size());
                let Ok(()) = write_block(SHAPE, &block, &slot, 0, payload, len);
            }
            payloads.len()
        })
    })
}

/// Like [`write_run`], but fills `buf` from the blocks at `at`, up to the first that is missing.
#[inline(always)]
fn read_run(shape: Shape, ram: Ram<'_>, at: usize, buf: &mut [u8], epoch: u32) -> usize {
    if_wide!(shape as SHAPE => {
        let payloads = buf.as_chunks_mut::<{ SHAPE.payload() }>().0;
        let size = payloads.len().saturating_mul(SHAPE.size());
        ram.with_wide_copies(at, size, #[inline(always)] move |run| {
            let slot = Slot::ordered(0, 0, SHAPE.payload(), epoch);
            let mut done = 0;
            for (block, payload) in run.chunks(SHAPE.size()).zip(payloads) {
                let Ok(true) = is_readable(SHAPE, &block, &slot, 0, SHAPE.payload()) else { break };
                let Ok(()) = block.read(0, payload);
                done += 1;
            }
            done
        })
    })
}

/// Writes a message with no payload whose length word is `length_word`.
#[inline]
pub(super) fn write_empty<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    length_word: u32,
) -> Result<(), W::Error> {
    if shape.length_blocks() == 1 {
        write_block(shape, window, slot, 0, &length_word.to_le_bytes(), 0)?;
    }
    write_block(shape, window, slot, shape.length_blocks(), &[], length_word)
}

#[inline(always)]
pub(super) fn poll<W: Window>(shape: Shape, window: &W, slot: &Slot) -> Found<Message, W> {
    if flag(shape, window, slot, 0)? != slot.epoch
        || shape.length_blocks() == 1 && flag(shape, window, slot, 1)? != slot.epoch
    {
        return Ok(None);
    }
    // Read the flag before the length and the payload. Pairs with the release in `write_block`.
    window.acquire()?;
    let len = window.load(slot.head + shape.size() - 8)? as usize;
    Ok(Some(Message { len, value: 0 }))
}

/// Whether block `index` of a message of `len` bytes has arrived, so that its payload may be read.
#[inline(always)]
fn is_readable<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    index: usize,
    len: usize,
) -> Result<bool, W::Error> {
    if flag(shape, window, slot, index)? != slot.epoch {
        return Ok(false);
    }
    // `ll` may pad its last 16 B line with a block, which must land before the slot is scrubbed.
    if shape.length_blocks() == 1
        && index * shape.payload() >= len
        && flag(shape, window, slot, index | 1)? != slot.epoch
    {
        return Ok(false);
    }
    // Read the flag before the payload. Pairs with the release in `write_block`.
    window.acquire().map(|()| true)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn read<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    let wanted = buf.len();
    let payload = shape.payload();
    let mut index = shape.length_blocks() + offset / payload;
    let mut skip = offset % payload;
    let mut rest = buf;
    while !rest.is_empty() && is_readable(shape, window, slot, index, len)? {
        let at = block_at(shape, slot, index);
        let (piece, after) = rest.split_at_mut((payload - skip).min(rest.len()));
        // A whole payload has a constant length, which makes its copy faster.
        if piece.len() == payload {
            window.read(at, piece)?;
        } else {
            window::read_bytes(window, at + skip, piece)?;
        }
        index += 1;
        skip = 0;
        rest = after;
        if let Some(ram) = window::cached_ram(window).filter(|_| rest.len() >= payload) {
            let at = block_at(shape, slot, index);
            let done = read_run(shape, ram, at, rest, slot.epoch);
            index += done;
            rest = word::range_mut(rest, done * payload, usize::MAX);
        }
    }
    Ok(wanted - rest.len())
}

#[inline(always)]
pub(super) fn worth_reading<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    len: usize,
) -> Result<bool, W::Error> {
    Ok(len <= EARLY_READ_LIMIT || flag(shape, window, slot, shape.blocks(len) - 1)? == slot.epoch)
}

/// While block 0 is missing the length is unknown, and every block of the slot is listed.
#[inline]
pub(super) fn proof<W: Window>(
    shape: Shape,
    window: &W,
    slot: &Slot,
    index: usize,
) -> Found<Proof, W> {
    let len = poll(shape, window, slot)?.map_or(usize::MAX, |message| message.len);
    if index >= shape.blocks(len.min(slot.capacity)) {
        return Ok(None);
    }
    let seen = flag(shape, window, slot, index)?;
    Ok(Some(Proof::epoch(Part::Block(index as u32), slot.epoch, seen)))
}
