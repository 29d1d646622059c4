//! The offsets in a rank's inbox after its header.

constants! {
    // The control block, written by the inbox's owner.
    STATE: usize = 128;
    /// The rank that the owner last had to wait for, plus one.
    AWAITED: usize = 132;
    CALL: usize = 136;
    /// The number of the owner's latest life, and its job in 8 B.
    LIFE: usize = 160;
    JOB: usize = 168;
    /// The last failure, which no format or join clears.
    FAILURE: usize = 192;
    /// Where the lanes start. A lane's size is a multiple of this too.
    LANES: usize = 512;

    // A peer's records, which lie between its lane's link and its LLA2A slots.
    NOTICE: usize = 0;
    VOTE: usize = 64;
    ANSWER: usize = 96;
    RECORDS_SIZE: usize = 128;

    // Offsets in a failure. Its first three bytes are the cause, the rank to blame and the witness.
    FAILURE_FAULT: usize = 4;
    FAILURE_CALL: usize = 8;
    FAILURE_THEIRS: usize = 32;
    FAILURE_CHECK: usize = 56;
    CAUSE_DISAGREES: u8 = 1;
    CAUSE_ABSENT: u8 = 2;
    CAUSE_STALLED: u8 = 3;
    CAUSE_ABANDONED: u8 = 4;
    CAUSE_OVERFLOW: u8 = 5;
    CAUSE_BROKEN: u8 = 6;
}
