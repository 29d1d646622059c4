//! `auto`: flagged blocks for short messages, and raw payload for long ones.
//!
//! The direction's guarantees fix the two encodings. Every message starts as a flagged one in the
//! head line, whose length word says whether the payload is in those blocks or in the raw area.
//! The body has three areas: the raw payload, the further flagged blocks, and the sentinel's head.
//! They do not overlap, so old payload is never mistaken for a proof.
//!
//! Where writes tear and only a fence orders them, every message is [`summed`] instead.

use super::{Draft, Found, Message, Proof, Slot, flagged, sentinel, signal, summed};
use crate::block::{self, Shape};
use crate::window::{Order, Window};
use crate::word;
use core::ops::Range;

pub(super) const HEAD_SIZE: usize = flagged::HEAD_SIZE;

/// Set in the length word, and in [`Message::value`], of a message whose payload is raw.
pub(super) const RAW: u32 = 1 << 30;

/// The most bytes of flagged blocks that a slot has room for.
const MAX_FLAGGED: usize = 5120;

/// The longest message that goes in flagged blocks where writes are ordered. Raw payload is copied
/// faster, and needs no costly fence there.
pub(super) const SHORT: usize = 16 * Shape::LINE.payload();

const fn flagged_size(capacity: usize) -> usize {
    let size = word::align(2 * capacity + 16, HEAD_SIZE);
    if size < MAX_FLAGGED { size } else { MAX_FLAGGED }
}

pub(super) const fn body_size(capacity: usize) -> usize {
    let areas = flagged_size(capacity) + sentinel::head_size(capacity);
    word::align(capacity, block::MAX_SIZE) + word::align(areas, block::MAX_SIZE)
}

/// The shape of the flagged blocks, unless none is sound.
#[inline]
fn shape(slot: &Slot) -> Option<Shape> {
    match slot.guarantees.atomic() {
        _ if slot.is_ordered() => Some(Shape::LINE),
        64.. => Some(Shape::LINE),
        8.. => Some(Shape::LL),
        _ => None,
    }
}

/// Whether raw payload is proven by sentinels, because no fence could order it before the head.
#[inline]
pub(super) fn uses_sentinel(slot: &Slot) -> bool {
    slot.guarantees.order() == Order::None && !slot.guarantees.tears()
}

/// Whether no flag could prove even a word without a fence, which a short message is not worth.
#[inline]
pub(super) fn is_summed(slot: &Slot) -> bool {
    slot.guarantees.tears() && !slot.is_ordered()
}

/// The longest message that flagged blocks can carry.
#[inline]
const fn flagged_capacity(shape: Shape) -> usize {
    (MAX_FLAGGED / shape.size() - shape.length_blocks()) * shape.payload()
}

/// The slot as the flagged encoding sees it.
#[inline]
pub(super) fn flagged_slot(shape: Shape, slot: &Slot) -> Slot {
    let body = slot.body + word::align(slot.capacity, block::MAX_SIZE);
    Slot { body, capacity: slot.capacity.min(flagged_capacity(shape)), ..*slot }
}

/// The slot as the sentinel encoding sees it.
#[inline]
fn sentinel_slot(slot: &Slot) -> Slot {
    let after = word::align(slot.capacity, block::MAX_SIZE) + flagged_size(slot.capacity);
    Slot { head: slot.body + after, ..*slot }
}

/// The shape in which this sender writes a message of `len` bytes, unless it goes raw.
#[inline]
pub(super) fn shape_for(slot: &Slot, len: usize) -> Option<Shape> {
    let limit = |shape| if slot.is_ordered() { SHORT } else { flagged_capacity(shape) };
    shape(slot).filter(|&shape| len <= limit(shape))
}

/// The shape of the blocks in which `message` came, unless it came raw.
pub(super) fn shape_of(slot: &Slot, message: Message) -> Option<Shape> {
    shape(slot).filter(|_| message.value != RAW)
}

#[inline]
pub(super) fn granule(slot: &Slot, len: usize) -> usize {
    shape_for(slot, len).map_or(block::MAX_SIZE, Shape::payload)
}

#[inline(always)]
pub(super) fn write<W: Window>(
    window: &W,
    slot: &Slot,
    draft: &mut Draft,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    if shape_for(slot, draft.len) == Some(Shape::LINE) {
        let slot = flagged_slot(Shape::LINE, slot);
        return flagged::write(Shape::LINE, window, &slot, draft.len, offset, data);
    }
    if is_summed(slot) {
        return summed::write(window, *slot, draft, offset, data);
    }
    write_ll_or_raw(window, *slot, *draft, offset, data)
}

#[inline(never)]
fn write_ll_or_raw<W: Window>(
    window: &W,
    slot: Slot,
    draft: Draft,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    if shape_for(&slot, draft.len).is_some() {
        let slot = flagged_slot(Shape::LL, &slot);
        return flagged::write(Shape::LL, window, &slot, draft.len, offset, data);
    }
    if uses_sentinel(&slot) {
        sentinel::write(window, &sentinel_slot(&slot), draft.len, offset, data)?;
        let announce = |shape| flagged::write_empty(shape, window, &slot, draft.len as u32 | RAW);
        return shape(&slot).filter(|_| offset == 0).map_or(Ok(()), announce);
    }
    window.write(slot.body + offset, data)?;
    if offset + data.len() < draft.len {
        return Ok(());
    }
    publish_raw(window, &slot, &draft)
}

/// See [`Slot::publish_raw`].
#[inline]
pub(super) fn publish_raw<W: Window>(
    window: &W,
    slot: &Slot,
    draft: &Draft,
) -> Result<(), W::Error> {
    let Some(shape) = shape(slot) else { return signal::publish(window, slot, draft) };
    // The raw payload must be seen before the head. Pairs with the acquire in `flagged::poll`.
    slot.order_writes(window)?;
    flagged::write_empty(shape, window, slot, draft.len as u32 | RAW)
}

#[inline(always)]
pub(super) fn poll<W: Window>(window: &W, slot: &Slot) -> Found<Message, W> {
    if !slot.is_ordered() {
        return poll_unordered(window, *slot);
    }
    poll_head(Shape::LINE, window, slot)
}

/// The bytes of the body that a message of `len` bytes is written to.
#[inline]
pub(super) fn extent(slot: &Slot, len: usize) -> Range<usize> {
    match shape_for(slot, len) {
        Some(shape) => flagged::extent(shape, &flagged_slot(shape, slot), len),
        None => slot.body..slot.body + len,
    }
}

/// Polls the head line, and splits its length word into length and encoding.
#[inline(always)]
fn poll_head<W: Window>(shape: Shape, window: &W, slot: &Slot) -> Found<Message, W> {
    Ok(flagged::poll(shape, window, slot)?.map(|head| match head.len as u32 & RAW {
        RAW => Message { len: head.len ^ RAW as usize, value: RAW },
        // Callers check only against the larger raw capacity, so give a length that they refuse.
        _ if head.len > flagged_slot(shape, slot).capacity => Message { len: usize::MAX, ..head },
        _ => head,
    }))
}

#[inline(never)]
fn poll_unordered<W: Window>(window: &W, slot: Slot) -> Found<Message, W> {
    let raw = match shape(&slot) {
        Some(shape) => match poll_head(shape, window, &slot)? {
            Some(head) if head.value == RAW && uses_sentinel(&slot) => {
                sentinel::poll(window, &sentinel_slot(&slot))?
            }
            head => return Ok(head),
        },
        None if is_summed(&slot) => summed::poll(window, &slot)?,
        None if uses_sentinel(&slot) => sentinel::poll(window, &sentinel_slot(&slot))?,
        None => signal::poll(window, &slot)?,
    };
    Ok(raw.map(|message| Message { value: RAW, ..message }))
}

#[inline(always)]
pub(super) fn read<W: Window>(
    window: &W,
    slot: &Slot,
    message: Message,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    if message.value != RAW && shape(slot) == Some(Shape::LINE) {
        let slot = flagged_slot(Shape::LINE, slot);
        return flagged::read(Shape::LINE, window, &slot, message.len, offset, buf);
    }
    read_ll_or_raw(window, *slot, message, offset, buf)
}

#[inline(never)]
fn read_ll_or_raw<W: Window>(
    window: &W,
    slot: Slot,
    message: Message,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    if message.value != RAW {
        flagged::read(Shape::LL, window, &flagged_slot(Shape::LL, &slot), message.len, offset, buf)
    } else if is_summed(&slot) {
        summed::read(window, &slot, message.len, offset, buf)
    } else if uses_sentinel(&slot) {
        sentinel::read(window, &sentinel_slot(&slot), message.len, offset, buf)
    } else {
        signal::read(window, &slot, offset, buf)
    }
}

#[inline(always)]
pub(super) fn restore<W: Window>(
    window: &W,
    slot: &Slot,
    message: Message,
) -> Result<bool, W::Error> {
    let needed = message.value == RAW && uses_sentinel(slot);
    if needed {
        sentinel::reset(window, &sentinel_slot(slot), message.len)?;
    }
    Ok(needed)
}

pub(super) fn scrub<W: Window>(window: &W, slot: &Slot) -> Result<(), W::Error> {
    if is_summed(slot) {
        return summed::scrub(window, slot);
    }
    window.fill(slot.head, HEAD_SIZE, 0)?;
    window.fill(flagged_slot(Shape::LINE, slot).body, flagged_size(slot.capacity), 0)?;
    if uses_sentinel(slot) {
        sentinel::reset(window, &sentinel_slot(slot), slot.capacity)?;
    }
    Ok(())
}

pub(super) fn proof<W: Window>(window: &W, slot: &Slot, index: usize) -> Found<Proof, W> {
    match shape(slot) {
        Some(shape) => match poll_head(shape, window, slot)? {
            Some(head) if head.value == RAW && uses_sentinel(slot) => {
                sentinel::proof(window, &sentinel_slot(slot), index)
            }
            Some(head) if head.value == RAW => {
                flagged::proof(shape, window, &Slot { capacity: 0, ..*slot }, index)
            }
            _ => flagged::proof(shape, window, &flagged_slot(shape, slot), index),
        },
        None if is_summed(slot) => summed::proof(window, slot, index),
        None if uses_sentinel(slot) => sentinel::proof(window, &sentinel_slot(slot), index),
        None => signal::proof(window, slot, index),
    }
}
