//! How a host gives a card the bus address of the host's inbox, and withdraws it.

use crate::word;

constants! {
    // The offer, which the host writes in the card's inbox.
    LOW: usize = 320;
    HIGH: usize = 324;
    /// The bytes from that address on that the card may write.
    SIZE: usize = 328;
    /// Differs for each offer, so that the check does too.
    NONCE: usize = 332;
    /// The [`check`] of the four words before it. Its complement withdraws the offer.
    CHECK: usize = 336;

    /// In the host's inbox: the `CHECK` with which the card took the address, or gave it back.
    ACK: usize = 340;
    /// In the card's own control block: the last `CHECK` that it acted on, whatever that held.
    SEEN: usize = super::link::RECEIVER + 48;

    /// What the check starts as.
    SEED: u32 = u32::from_le_bytes(*b"ADDR");
    /// An address is a multiple of this.
    ALIGNMENT: usize = super::link::RING;
}

/// The word at [`CHECK`]. A host picks a `nonce` for which it is neither 0 nor all ones.
pub const fn check(address: u64, size: u32, nonce: u32) -> u32 {
    let address = word::fold(word::fold(SEED, address as u32), (address >> 32) as u32);
    word::fold(word::fold(address, size), nonce)
}
