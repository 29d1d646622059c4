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
        if let Some(ram) = window::cached_ram(window).filter(|_| rest.len() >= shape.payload()) {
            let at = block_at(shape, slot, index);
            let run = word::split(rest, contiguous(shape, index, rest.len())).0;
            let done = write_run(shape, ram, at, run, len as u32, slot.epoch);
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

/// How many of the `len` payload bytes from block `index` on lie in consecutive blocks.
#[inline(always)]
fn contiguous(shape: Shape, index: usize, len: usize) -> usize {
    match (HEAD_SIZE / shape.size()).saturating_sub(index) {
        0 => len,
        in_head => len.min(in_head * shape.payload()),
    }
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
    if shape == Shape::LL {
        return write_ll_run(ram, at, data.as_chunks().0, epoch).unwrap_or(0);
    }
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
    if shape == Shape::LL {
        // The last payload is left to `is_readable`, which also waits for the padding after it.
        let before_last = word::range_mut(buf, 0, buf.len().saturating_sub(1));
        return read_ll_run(ram, at, before_last.as_chunks_mut().0, epoch).unwrap_or(0);
    }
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

/// [`write_run`] for `ll`, where a block is one store. It writes nothing if that could tear.
#[inline]
fn write_ll_run(ram: Ram<'_>, at: usize, payloads: &[[u8; 4]], epoch: u32) -> Option<usize> {
    let run = ram.part(at, payloads.len() * 8).filter(|run| run.guarantees().atomic() >= 8)?;
    for (block, payload) in run.chunks(8).zip(payloads) {
        let Ok(()) = write_atomically(Shape::LL, &block, 0, payload, 0, epoch);
    }
    Some(payloads.len())
}

/// [`read_run`] for `ll`, where a block is one load. The loop is short, so its cache misses overlap.
#[inline]
fn read_ll_run(ram: Ram<'_>, at: usize, payloads: &mut [[u8; 4]], epoch: u32) -> Option<usize> {
    let run = ram.part(at, payloads.len() * 8).filter(|run| run.guarantees().atomic() >= 8)?;
    let mut done = 0;
    for (block, payload) in run.chunks(8).zip(payloads) {
        let mut bytes = [0; 8];
        let Ok(()) = block.read(0, &mut bytes);
        let both = u64::from_le_bytes(bytes);
        if (both >> 32) as u32 != epoch {
            break;
        }
        *payload = (both as u32).to_le_bytes();
        done += 1;
    }
    // As in `is_readable`.
    let Ok(()) = run.acquire();
    Some(done)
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
            let run = word::range_mut(rest, 0, contiguous(shape, index, rest.len()));
            let done = read_run(shape, ram, at, run, slot.epoch);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::{Guarantees, Memory, Order};

    #[test]
    fn a_run_of_ll_blocks_ends_before_whichever_is_missing() {
        let guarantees = Guarantees::new(8, Order::Fenced);
        let slot = Slot { head: 512, body: 0, capacity: 100, epoch: 7, guarantees };
        let data: [u8; 100] = core::array::from_fn(|index| index as u8 + 1);
        for len in 1..=data.len() {
            let blocks = Shape::LL.blocks(len);
            for missing in 1..=blocks {
                let (memory, mut buf) = (Memory::<1024>::new(), [0; 100]);
                let ram = memory.window();
                let Ok(()) = write(Shape::LL, &ram, &slot, len, 0, &data[..len]);
                let Ok(()) = ram.store(block_at(Shape::LL, &slot, missing) + 4, 6);
                // Missing padding holds back the last payload.
                let arrived = (missing - 1).min(len.div_ceil(4) - 1) * 4;
                let expected = if missing == blocks { len } else { arrived };
                assert_eq!(read(Shape::LL, &ram, &slot, len, 0, &mut buf[..len]), Ok(expected));
                assert_eq!(buf[..expected], data[..expected], "{len} B without block {missing}");
            }
        }
    }
}
