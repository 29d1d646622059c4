//! The low byte of a recorded fault. The byte above it holds the code of an abort.

constants! {
    PEER_GONE: u8 = 1;
    RESTARTED: u8 = 2;
    PEER_ABORTED: u8 = 3;
    ABORTED: u8 = 4;
    LINK_DOWN: u8 = 5;
    WIPED: u8 = 6;
    CORRUPT: u8 = 7;
    ABANDONED: u8 = 8;
    CODE_SHIFT: u32 = 8;
}
