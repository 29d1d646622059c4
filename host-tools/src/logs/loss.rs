//! Noticing that messages were lost. RTT does not count them, so this goes by what the ring holds.
//!
//! A writer whose ring is full waits, drops its newest message, or overwrites the oldest. Only
//! defmt-rtt does the last, and it ignores the read position.

use super::rtt::{Channel, Unread};
use super::{Entry, defmt::Decoder};

/// A message may have been dropped if less than this, and than a quarter of the ring, is free.
const LONG_MESSAGE: usize = 128;
/// The fewest bytes that are sure to hold a whole message, if they hold any part of one.
const SHORT_TAIL: usize = 64;

/// A gap before the unread bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    Overwritten,
    Possible,
}

impl Loss {
    pub(super) fn entry(self) -> Entry {
        Entry::lost(match self {
            Self::Overwritten => "older messages were overwritten",
            Self::Possible => "older messages may have been overwritten while nothing read the log",
        })
    }
}

/// What a reader remembers, to tell whether the writer has gone round the ring since.
#[derive(Default)]
pub(super) enum Watch {
    #[default]
    FirstLook,
    /// The firmware has started while this reader looked on.
    Restarted,
    /// The ring as it was when it was consumed up to `read`.
    Consumed { ring: Vec<u8>, read: usize },
}

impl Watch {
    pub(super) fn note_restart(&mut self) {
        *self = Self::Restarted;
    }

    pub(super) fn note_consumed(&mut self, unread: &Unread) {
        *self = Self::Consumed { ring: unread.ring.clone(), read: unread.write };
    }

    /// The gap before `unread`, if there is or may be one.
    pub(super) fn before<W>(
        &self,
        channel: &Channel<W>,
        unread: &Unread,
        decoder: &Decoder<'_>,
    ) -> Option<Loss> {
        let Unread { ring, read, write, .. } = unread;
        if !channel.overwrites() {
            return None;
        }
        match self {
            Self::Consumed { ring: former, read: ours }
                if ours == read && former.len() == ring.len() =>
            {
                // A writer that laps the reader changes the bytes that were consumed last.
                let mut consumed = unread.beyond_writer();
                return consumed.any(|at| ring[at] != former[at]).then_some(Loss::Overwritten);
            }
            _ if unread.blocks || !decoder.is_framed() => return None,
            // An earlier reader has left, and nothing tells how much was written since.
            Self::FirstLook if *read != 0 => return Some(Loss::Possible),
            _ => {}
        }
        // defmt starts its log with a zero, so anything else there is from a later lap.
        if *read == 0 && *write != 0 && ring[0] != 0 {
            return Some(Loss::Overwritten);
        }
        // Messages up to the ring's end are from an earlier lap, or from before a reset.
        let tail = &ring[*write..];
        let is_used = tail.iter().rev().take(8).any(|&byte| byte != 0);
        let has_messages = is_used && (tail.len() < SHORT_TAIL || decoder.finds_message(tail));
        (matches!(self, Self::FirstLook) && has_messages).then_some(Loss::Possible)
    }
}

/// The warning that follows `unread`, if a writer that drops messages may have had no room.
pub(super) fn after(unread: &Unread) -> Option<Entry> {
    let size = unread.ring.len();
    let free = size - 1 - (unread.write + size - unread.read) % size;
    let may_drop = !unread.blocks && free < LONG_MESSAGE.min(size / 4);
    may_drop.then(|| Entry::lost("the ring was full, so newer messages may have been dropped"))
}
