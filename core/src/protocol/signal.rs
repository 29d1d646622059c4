//! `signal`: payload, a fence, and a separate flag.

use super::{Draft, Found, Message, Part, Proof, Slot};
use crate::window::{self, Window};

pub(super) const HEAD_SIZE: usize = 16;
const VALUE: usize = 4;
const LEN: usize = 8;
const EPOCH: usize = 12;

#[inline(always)]
pub(super) fn write<W: Window>(
    window: &W,
    slot: &Slot,
    draft: &Draft,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    window.write(slot.body + offset, data)?;
    if offset + data.len() < draft.len {
        return Ok(());
    }
    publish(window, slot, draft)
}

#[inline(always)]
pub(super) fn publish<W: Window>(window: &W, slot: &Slot, draft: &Draft) -> Result<(), W::Error> {
    window.store(slot.head + VALUE, draft.value)?;
    window.store(slot.head + LEN, draft.len as u32)?;
    // The payload, value and length must be seen before the epoch. Pairs with `poll`'s acquire.
    slot.order_writes(window)?;
    window.store(slot.head + EPOCH, slot.epoch)
}

#[inline(always)]
pub(super) fn poll<W: Window>(window: &W, slot: &Slot) -> Found<Message, W> {
    if window.load(slot.head + EPOCH)? != slot.epoch {
        return Ok(None);
    }
    // Read the epoch before the rest. Pairs with the barrier in `write`.
    window.acquire()?;
    let len = window.load(slot.head + LEN)? as usize;
    Ok(Some(Message { len, value: window.load(slot.head + VALUE)? }))
}

#[inline(always)]
pub(super) fn read<W: Window>(
    window: &W,
    slot: &Slot,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    window::read_bytes(window, slot.body + offset, buf).map(|()| buf.len())
}

pub(super) fn proof<W: Window>(window: &W, slot: &Slot, index: usize) -> Found<Proof, W> {
    let seen = window.load(slot.head + EPOCH)?;
    Ok((index == 0).then_some(Proof::epoch(Part::Head, slot.epoch, seen)))
}
