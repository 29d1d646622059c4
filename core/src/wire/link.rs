//! The offsets in a link's inbox after its header. Each 128 B region has one writer.

use crate::word;

constants! {
    // The control block, written by the inbox's owner. Each half has a 64 B line of it, so that the
    // two can run on different cores.
    SENDER: usize = 128;
    RECEIVER: usize = 192;

    // Offsets in a half's line.
    /// The half's session. If it finds anything else here, it may no longer use the inbox.
    SESSION: usize = 0;
    COUNT: usize = 4;
    COUNT_HIGH: usize = 8;
    HEARTBEAT: usize = 12;
    /// The half's count plus one, when it last waited.
    WAITING: usize = 16;
    /// The session plus a code, once this end has aborted.
    STOP: usize = 20;
    /// The last fault, and the count and session then. No format or attach clears them.
    FAULT: usize = 24;
    FAULT_COUNT: usize = 28;
    FAULT_SESSION: usize = 32;

    // Words of the whole end, which lie in the sender's line.
    NONCE: usize = SENDER + 48;
    OWN_TERMS: usize = SENDER + 52;
    /// Where in the peer's inbox the next message will start. It is only a hint for a prefetch.
    NEXT_HEAD: usize = SENDER + 56;

    // The greeting, written by the peer.
    HELLO: usize = 256;
    TERMS: usize = 260;
    ECHO: usize = 264;
    AGREED: usize = 268;
    READY: usize = 272;
    CLOSE: usize = 276;
    ABORT: usize = 280;
    /// Set while the peer asks to be woken: for anything but credit, and for anything.
    WAKE_FOR_DATA: usize = 284;
    WAKE_FOR_CREDIT: usize = 288;
    /// The futex that the owner sleeps on. A rank has one at this offset in its own inbox.
    BELL: usize = 292;
    // `qualify`, `refusal` and `address` have further words here, up to offset 344.
    /// Where writes tear, the complements of `CLOSE` and `ABORT`, which show those to be whole.
    CLOSE_CHECK: usize = 344;
    ABORT_CHECK: usize = 348;
    /// Over a network: a count that moves while the peer lives, and 1 once it has left.
    PULSE: usize = 352;
    LEFT: usize = 356;

    /// The session plus the low 16 bits of the messages consumed, written by the peer.
    CREDIT: usize = 384;
    /// The slots, written by the peer. An inbox's size is a multiple of this too.
    RING: usize = 512;

    /// A session or a terms word has 1 in its bits from here up, so it is never zero or all ones.
    MARK_SHIFT: u32 = 30;
}

/// Whether `word` has the top bits of a session or a terms word.
pub const fn is_marked(word: u32) -> bool {
    word >> MARK_SHIFT == 1
}

/// The session under a header's `digest`. `a` and `b` are each side's nonce folded with its terms.
#[inline]
pub const fn session(digest: u32, a: u32, b: u32) -> u32 {
    word::fold(word::fold(digest, a), b) >> 2 | 1 << MARK_SHIFT
}

/// Adds a count or a code to `session`, so that a word left by another session does not match.
pub const fn stamp(session: u32, count: u16) -> u32 {
    session.wrapping_add(count as u32)
}

/// The count or code in `word`, if that is a [`stamp`] of `session`.
pub fn unstamp<T: TryFrom<u32>>(session: u32, word: u32) -> Option<T> {
    T::try_from(word.wrapping_sub(session)).ok()
}
