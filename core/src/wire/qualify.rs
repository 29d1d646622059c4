//! How a tester and its peer use a link's inboxes in place of a session.

constants! {
    /// The command replaces a greeting's terms, so that an end that attaches withdraws it.
    COMMAND: usize = super::link::TERMS;
    /// Three words: the last test's two counts, and a hash of them and the command they answer.
    REPLY: usize = 288;
    /// The block that a test writes.
    AREA: usize = super::link::RING;

    // A command is the mark, a 16-bit serial number, the peer's role and the test's number.
    MARK: u32 = 0xA5 << 24;
    SERIAL_SHIFT: u32 = 8;
    READ: u32 = 1 << 6;
    WRITE: u32 = 2 << 6;
    NUMBER_MASK: u32 = READ - 1;
    /// A test writes its number above this many bits of count, so later tests write larger values.
    COUNT_BITS: u32 = 26;
}
