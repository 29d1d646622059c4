//! How an end that cannot use a header tells its peer what it can use.

constants! {
    // These lie in the greeting.
    /// The protocols that the writer speaks. Its top bits are as `link::MARK_SHIFT` says.
    SPEAKS: usize = 304;
    /// This and the next are a geometry that the writer accepts, or 0 where it does not say.
    SLOTS: usize = 308;
    SLOT_SIZE: usize = 312;
    /// The [`check`] of the three words before it.
    CHECK: usize = 316;

    // The bits of `SPEAKS`.
    LL: u32 = 1;
    LINE: u32 = 1 << 1;
    LL128: u32 = 1 << 2;
    TFF: u32 = 1 << 3;
    CHECKSUM: u32 = 1 << 4;
    MARKERS: u32 = 1 << 5;
    SENTINEL: u32 = 1 << 6;
    SIGNAL: u32 = 1 << 7;
    AUTO: u32 = 1 << 8;
    /// Flagged blocks of a shape that has no name.
    OTHER_SHAPES: u32 = 1 << 9;
}

/// The word at [`CHECK`], for the header that has `digest` and the reader whose nonce is `hello`.
pub const fn check(digest: u32, hello: u32, speaks: u32, slots: u32, slot_size: u32) -> u32 {
    digest ^ hello ^ speaks ^ slots ^ slot_size
}
