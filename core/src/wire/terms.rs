//! The word in which an end states its terms. Its top bits are as `link::MARK_SHIFT` says.

constants! {
    // The low byte has the guarantees of the end's own writes, and the next those of its peer's.
    INBOUND_SHIFT: u32 = 8;
    /// The bits of such a byte that hold log2 of the atomic size in words.
    ATOMIC_MASK: u32 = 7;
    /// Set, with an atomic size of one word, where writes can tear inside a word.
    TEARS: u32 = 8;
    ORDER_SHIFT: u32 = 4;
    ORDER_MASK: u32 = 3;
    ORDER_NONE: u32 = 0;
    ORDER_FENCED: u32 = 1;
    ORDER_ORDERED: u32 = 2;

    // The third byte has flags.
    FLAGS_SHIFT: u32 = 16;
    HOLDS_LOCK: u8 = 1;
    SLEEPS: u8 = 2;
    EXTENDS_GROUPS: u8 = 4;
    WAKES: u8 = 8;
}
