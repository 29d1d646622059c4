//! The payload in one slot, without its flags.

use super::Inboxes;
use crate::window::HostWindow;
use crate::{Error, Result, Side};
use std::fmt;

/// The bytes in one row of the display.
const ROW: usize = 16;

/// The message that a slot holds. It displays as a heading and a hex dump.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// The side whose inbox has the slot.
    pub side: Side,
    /// The slot's place in the ring.
    pub index: usize,
    /// The message's number, counted from 0.
    pub message: u64,
    /// Whether it has been consumed, so that the sender may be overwriting it.
    pub consumed: bool,
    /// Where its payload starts in that inbox, or where the slot does if it holds no message.
    pub offset: usize,
    /// The same place, counted from the start of the link if one window holds both inboxes.
    pub window_offset: usize,
    /// The length that it announces, unless the slot holds no message.
    pub len: Option<usize>,
    /// Its payload, up to the first proof that is missing.
    pub payload: Vec<u8>,
}

impl Contents {
    /// Reads the message that is next in slot `index`, or if that has not begun, the former one.
    pub(super) fn read<W: HostWindow>(
        inboxes: &Inboxes<W>,
        side: Option<Side>,
        index: usize,
        split: bool,
    ) -> Result<Self> {
        let statuses = inboxes.statuses()?;
        let side = side.unwrap_or(if statuses[1].is_some() { Side::B } else { Side::A });
        let (Some(status), Some(inbox)) = (statuses[side as usize], &inboxes.of[side as usize])
        else {
            return Err(Error::usage(format!("the inbox of side {side} is not in view")));
        };
        let layout = inboxes.layout;
        if index >= layout.slots {
            return Err(Error::usage(format!("the link's last slot is {}", layout.slots - 1)));
        }
        let (slots, count) = (layout.slots as u64, status.receiver.count);
        let next = count.saturating_add((index as u64 + slots - count % slots) % slots);
        let mut payload = vec![0; layout.slot_size];
        let mut message = next;
        let mut found = status.payload(inbox, next, &mut payload)?;
        if found.is_some_and(|found| found.len.is_none()) && next >= slots {
            let former = status.payload(inbox, next - slots, &mut payload)?;
            if former.is_some_and(|former| former.len.is_some()) {
                message = next - slots;
                found = former;
            }
        }
        let Some(found) = found else {
            let text = "a slot can be read only once both sides have begun to attach";
            return Err(Error::usage(text));
        };
        payload.truncate(found.proven);
        let follows_a = side == Side::B && !split && inboxes.of[0].is_some();
        Ok(Self {
            side,
            index,
            message,
            consumed: message < count,
            offset: found.offset,
            window_offset: found.offset + if follows_a { layout.inbox_size() } else { 0 },
            len: found.len,
            payload,
        })
    }
}

fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
}

#[cfg(feature = "serde")]
impl serde::Serialize for Contents {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> crate::json::Done<S> {
        crate::json::object!(serializer,
            side: self.side.to_string(), index: self.index, message: self.message,
            consumed: self.consumed, offset: self.offset, window_offset: self.window_offset,
            length: self.len, payload: hex(&self.payload, ""),
        )
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { side, index, message, offset, window_offset, .. } = self;
        write!(f, "slot {index} of side {side}, at offset {offset:#x} of its inbox")?;
        if window_offset != offset {
            write!(f, " and {window_offset:#x} of the link")?;
        }
        let Some(len) = self.len else {
            return write!(f, "\nit holds no message; the next is message {message}");
        };
        let state = if self.consumed { "consumed" } else { "not consumed" };
        write!(f, "\nmessage {message}, {state}: {len} B")?;
        if self.payload.len() < len {
            write!(f, ", of which the first {} B are proven", self.payload.len())?;
        }
        for (row, bytes) in self.payload.chunks(ROW).enumerate() {
            let shown = |&byte: &u8| if matches!(byte, b' '..=b'~') { byte.into() } else { '.' };
            let text: String = bytes.iter().map(shown).collect();
            write!(
                f,
                "\n{:08x}: {:<width$} |{text}|",
                row * ROW,
                hex(bytes, " "),
                width = 3 * ROW
            )?;
        }
        Ok(())
    }
}
