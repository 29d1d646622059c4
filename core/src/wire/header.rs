//! The header that starts every inbox, of a link or of a group.

use crate::word;

constants! {
    // The offsets of its words.
    MAGIC: usize = 0;
    /// The format's version, the kind of window, and the side or rank that owns the inbox.
    IDENTITY: usize = 4;
    FEATURES: usize = 8;
    PROTOCOL: usize = 12;
    SLOTS: usize = 16;
    SLOT_SIZE: usize = 20;
    /// The bytes of a cache line, and the bits of an epoch.
    WIDTHS: usize = 24;
    START_EPOCH: usize = 28;
    INBOX_SIZE: usize = 32;
    /// This and the next are zero except in a group.
    RANKS: usize = 36;
    LLA2A_SIZE: usize = 40;
    CHECK: usize = 60;
    SIZE: usize = 64;

    // What they hold.
    MAGIC_WORD: u32 = u32::from_le_bytes(*b"DFLG");
    FORMAT_VERSION: u16 = 1;
    KIND_SHIFT: u32 = 16;
    KIND_LINK: u8 = 1;
    KIND_GROUP: u8 = 2;
    OWNER_SHIFT: u32 = 24;
    EPOCH_BITS_SHIFT: u32 = 16;
    /// The multiplier of `fold`, the mixing step of every check word and of the session.
    FOLD_FACTOR: u32 = word::FOLD_FACTOR;
}

/// The word at [`IDENTITY`].
pub(crate) const fn identity(kind: u8, owner: u8) -> u32 {
    FORMAT_VERSION as u32 | (kind as u32) << KIND_SHIFT | (owner as u32) << OWNER_SHIFT
}

/// The word at [`CHECK`].
pub(crate) const fn check_word(digest: u32, identity: u32) -> u32 {
    word::fold(digest, identity)
}

/// A private copy of a header. Its words are addressed by their offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Words(pub [u32; SIZE / 4]);

impl Words {
    #[inline]
    pub(crate) const fn get(&self, offset: usize) -> u32 {
        self.0[offset / 4]
    }

    #[inline]
    pub(crate) const fn set(&mut self, offset: usize, word: u32) {
        self.0[offset / 4] = word;
    }

    /// A hash of the words that all inboxes of one link or group have in common.
    #[inline]
    pub(crate) const fn digest(&self) -> u32 {
        let mut digest = MAGIC_WORD;
        let mut index = FEATURES / 4;
        while index < CHECK / 4 {
            digest = word::fold(digest, self.0[index]);
            index += 1;
        }
        digest
    }

    /// What the word at [`CHECK`] must be.
    #[inline]
    pub(crate) const fn check_word(&self) -> u32 {
        check_word(self.digest(), self.get(IDENTITY))
    }
}
