//! The protocols' codes in a header, and what each protocol puts in a slot.

constants! {
    /// The code of a flagged protocol also holds the words of its flag and the bytes of its block.
    PROTOCOL_FLAGGED: u32 = 1;
    FLAG_WORDS_SHIFT: u32 = 8;
    BLOCK_SIZE_SHIFT: u32 = 16;
    PROTOCOL_CHECKSUM: u32 = 2;
    PROTOCOL_MARKERS: u32 = 3;
    PROTOCOL_SENTINEL: u32 = 4;
    PROTOCOL_SIGNAL: u32 = 5;
    PROTOCOL_AUTO: u32 = 6;

    // The limits of a ring.
    MAX_SLOTS: usize = 4096;
    MAX_SLOT_SIZE: usize = 64 << 20;
    MAX_RING_SIZE: usize = 1 << 30;
    /// The most slots where writes tear. The low byte of a credit then says which credit it is, and
    /// that of an epoch differs from the slot's last, even as epochs wrap and skip two.
    MAX_TEARING_SLOTS: usize = 253;

    SIGNAL_VALUE: usize = 4;
    SIGNAL_LEN: usize = 8;
    SIGNAL_EPOCH: usize = 12;
    SIGNAL_HEAD_SIZE: usize = 16;

    CHECKSUM_LEN: usize = 8;
    CHECKSUM_EPOCH: usize = 12;
    CHECKSUM_SUMS: usize = 16;
    /// The payload that one sum covers.
    CHECKSUM_BATCH: usize = 2048;
    CHECKSUM_SEED: u32 = 0x6466_6C67;
    CHECKSUM_KEY_STEP: u32 = 0x9E37_79B1;
    CHECKSUM_MIX_1: u32 = 0x85EB_CA6B;
    CHECKSUM_MIX_2: u32 = 0xC2B2_AE35;
    /// The bytes at the end of each block that `checksum-markers` sums.
    MARKER_SIZE: usize = 32;

    SENTINEL: u32 = 0xFFF7_DA7A;
    /// Set in the length that starts the head, so that the word is not zero.
    SENTINEL_LEN_MARK: u32 = 1 << 30;
    SENTINEL_MASKS: usize = 4;
    SENTINEL_FIRST_MASK: u32 = 0x5A5A_5A00;

    AUTO_HEAD_SIZE: usize = 64;
    /// Set in the length of a message whose payload is raw.
    AUTO_RAW: u32 = 1 << 30;
    /// The most bytes of blocks in a flagged message.
    AUTO_MAX_FLAGGED: usize = 5120;
    /// Where writes tear and are fenced, the longest message that checksums prove.
    AUTO_MAX_SUMMED: usize = 12288;
}
