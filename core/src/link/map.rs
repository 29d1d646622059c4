//! Where everything lies in an inbox. Each 128 B region has one writer.

/// The header, written by whoever formats.
pub(crate) const HEADER_SIZE: usize = 64;

// The control block, written by the inbox's owner: a 64 B line for each half, so that the two can
// run on different cores.
pub(super) const SENDER: usize = 128;
pub(super) const RECEIVER: usize = 192;

// Words of each half's line.
/// The session that the half belongs to. A half that finds another here has been wiped.
pub(super) const SEAL: usize = 0;
pub(super) const COUNT: usize = 4;
pub(super) const COUNT_HIGH: usize = 8;
pub(super) const HEARTBEAT: usize = 12;
/// The half's count plus one, while it waits.
pub(super) const WAITING: usize = 16;
/// The session plus a code, once this end has aborted.
pub(super) const STOP: usize = 20;
// The last fault, which no format or attach clears.
pub(super) const FAULT: usize = 24;
pub(super) const FAULT_COUNT: usize = 28;
pub(super) const FAULT_SESSION: usize = 32;

// Words of the whole end, in the sender's line.
pub(super) const NONCE: usize = SENDER + 48;
pub(super) const OWN_TERMS: usize = SENDER + 52;
/// Where in the peer's inbox the next message will start. It is only a hint for a prefetch.
pub(super) const NEXT_HEAD: usize = SENDER + 56;

// The greeting, written by the peer.
pub(super) const HELLO: usize = 256;
pub(super) const TERMS: usize = 260;
pub(super) const ECHO: usize = 264;
pub(super) const AGREED: usize = 268;
pub(super) const READY: usize = 272;
pub(super) const CLOSE: usize = 276;
pub(super) const ABORT: usize = 280;

/// The session plus the low 16 bits of the messages consumed, written by the peer.
pub(super) const CREDIT: usize = 384;

/// The slots, written by the peer. An inbox's size is a multiple of this too.
pub(super) const RING: usize = 512;

/// A count or a code that carries `session`, and so is never zero or all ones.
#[inline(always)]
pub(super) const fn stamp(session: u32, count: u16) -> u32 {
    session.wrapping_add(count as u32)
}

/// The count in a [`stamp`] of `session`.
#[inline(always)]
pub(super) fn unstamp<T: TryFrom<u32>>(session: u32, word: u32) -> Option<T> {
    T::try_from(word.wrapping_sub(session)).ok()
}
