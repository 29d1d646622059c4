//! The encoding of `auto` where writes tear and only a fence orders them, as on a network.
//!
//! The body holds the head of `checksum`, and the payload straight after it. A short message is
//! proven by its sums, and is one run of bytes with no fence in it. A long one has no sums: its
//! payload goes first, then a fence, and then a head that proves only the length.

use super::{Draft, Found, Message, Proof, Slot, checksum};
use crate::window::{self, Window};
use crate::wire::slot::{AUTO_HEAD_SIZE as HEAD_SIZE, AUTO_MAX_SUMMED as SHORT};

const _: () = assert!(checksum::head_size(SHORT) == HEAD_SIZE);

/// The slot as this encoding sees it. The body of `auto` has room to spare after the raw area.
fn shifted(slot: &Slot) -> Slot {
    Slot { head: slot.body, body: slot.body + HEAD_SIZE, ..*slot }
}

#[inline(never)]
pub(super) fn write<W: Window>(
    window: &W,
    slot: Slot,
    draft: &mut Draft,
    offset: usize,
    data: &[u8],
) -> Result<(), W::Error> {
    let slot = shifted(&slot);
    if draft.len <= SHORT {
        if offset == 0 {
            // The sums that the message lacks would leave a gap before the payload.
            window.fill(slot.head, HEAD_SIZE, 0)?;
        }
        return checksum::write(window, &slot, draft, offset, data);
    }
    window.write(slot.body + offset, data)?;
    if offset + data.len() < draft.len {
        return Ok(());
    }
    // The payload must be seen before the head. Pairs with the acquire in `read`.
    window.fence()?;
    checksum::write_length(window, &slot, draft.len)
}

pub(super) fn poll<W: Window>(window: &W, slot: &Slot) -> Found<Message, W> {
    checksum::poll(window, &shifted(slot))
}

pub(super) fn read<W: Window>(
    window: &W,
    slot: &Slot,
    len: usize,
    offset: usize,
    buf: &mut [u8],
) -> Result<usize, W::Error> {
    let slot = shifted(slot);
    if len <= SHORT {
        return checksum::read(window, &slot, len, offset, buf);
    }
    // Read the head before the payload. Pairs with the fence in `write`.
    window.acquire()?;
    window::read_bytes(window, slot.body + offset, buf).map(|()| buf.len())
}

pub(super) fn scrub<W: Window>(window: &W, slot: &Slot) -> Result<(), W::Error> {
    window.fill(slot.body, HEAD_SIZE, 0)
}

pub(super) fn proof<W: Window>(window: &W, slot: &Slot, index: usize) -> Found<Proof, W> {
    match poll(window, slot)? {
        Some(message) if message.len > SHORT && index > 0 => Ok(None),
        _ => checksum::proof(window, &shifted(slot), index),
    }
}
