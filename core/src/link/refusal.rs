//! How an end that cannot use a header says what it can use.

use crate::protocol::Protocol;
use crate::wire::link::{MARK_SHIFT, is_marked};
use crate::wire::refusal as wire;
use crate::{ring::Layout, window::Window};
use core::fmt;

/// What an end can use, which it says when it cannot use the link's header.
///
/// It displays as, for example, `speaks only line, and takes 4 slots of 256 B`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Refusal {
    speaks: u32,
    /// This and the next are 0 where the end does not say.
    slots: u32,
    slot_size: u32,
}

impl Refusal {
    /// The refusal of an end that has the set of protocols `speaks`, and insists on whatever is not
    /// `None`.
    pub(super) fn new(speaks: u32, slots: Option<u32>, slot_size: Option<u32>) -> Self {
        Self {
            speaks: 1 << MARK_SHIFT | speaks,
            slots: slots.unwrap_or(0),
            slot_size: slot_size.unwrap_or(0),
        }
    }

    /// Whether the end speaks `protocol`.
    pub const fn speaks(&self, protocol: Protocol) -> bool {
        self.speaks & protocol.bit() != 0
    }

    /// The layout nearest to `refused` that the end says it can use.
    pub fn suggest(&self, refused: &Layout) -> Layout {
        let said = |value: u32, otherwise| if value == 0 { otherwise } else { value as usize };
        let mut protocols = core::iter::once(&refused.protocol).chain(Protocol::ALL).copied();
        Layout {
            protocol: protocols.find(|&it| self.speaks(it)).unwrap_or(refused.protocol),
            slots: said(self.slots, refused.slots),
            slot_size: said(self.slot_size, refused.slot_size),
            ..*refused
        }
    }

    /// The refusal in `inbox`, if it answers the owner's `nonce` under the header with `digest`.
    #[doc(hidden)]
    pub fn read<W: Window>(inbox: &W, digest: u32, nonce: u32) -> Result<Option<Self>, W::Error> {
        let refusal = Self {
            speaks: inbox.load(wire::SPEAKS)?,
            slots: inbox.load(wire::SLOTS)?,
            slot_size: inbox.load(wire::SLOT_SIZE)?,
        };
        let fresh = inbox.load(wire::CHECK)? == refusal.check(digest, nonce);
        Ok((fresh && is_marked(refusal.speaks)).then_some(refusal))
    }

    /// Answers the greeting that has the nonce `hello`, under the header with `digest`.
    pub(super) fn write<W: Window>(
        &self,
        outbox: &W,
        digest: u32,
        hello: u32,
    ) -> Result<(), W::Error> {
        outbox.store(wire::SPEAKS, self.speaks)?;
        outbox.store(wire::SLOTS, self.slots)?;
        outbox.store(wire::SLOT_SIZE, self.slot_size)?;
        outbox.store(wire::CHECK, self.check(digest, hello))?;
        outbox.notify()
    }

    const fn check(&self, digest: u32, nonce: u32) -> u32 {
        wire::check(digest, nonce, self.speaks, self.slots, self.slot_size)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spoken = || Protocol::ALL.iter().filter(|&&protocol| self.speaks(protocol));
        match spoken().count() {
            0 => f.write_str("speaks no protocol that has a name here")?,
            all if all == Protocol::ALL.len() => f.write_str("speaks every protocol")?,
            _ => {
                f.write_str("speaks only ")?;
                crate::protocol::list(f, spoken())?;
            }
        }
        match (self.slots, self.slot_size) {
            (0, 0) => Ok(()),
            (0, size) => write!(f, ", and takes slots of {size} B"),
            (slots, 0) => write!(f, ", and takes {slots} slots"),
            (slots, size) => write!(f, ", and takes {slots} slots of {size} B"),
        }
    }
}
