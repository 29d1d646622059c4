//! A position in a ring: what a writer and a reader both keep.

use super::Layout;
use crate::protocol::{Choice, Message, Proof, Protocol, Slot, Strides};
use crate::window::{Guarantees, Window};
use crate::{Error, Setting, epoch::Tracker};

/// A private copy of a ring's validated geometry, and the slot and epoch of its next message.
///
/// The ring starts `BASE` bytes into its window. All bodies come first, then all heads.
#[derive(Debug)]
pub(crate) struct Cursor<P, const BASE: usize> {
    epochs: Tracker,
    geometry: Geometry,
    index: u16,
    guarantees: u8,
    pub choice: P,
}

/// Packed, so that the cursor's small fields fill what would be its padding.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(2))]
struct Geometry {
    strides: Strides,
    capacity: u32,
    slots: u16,
}

impl Geometry {
    #[inline]
    const fn new(layout: &Layout, strides: Strides) -> Self {
        Self { strides, capacity: layout.slot_size as u32, slots: layout.slots as u16 }
    }
}

impl Layout {
    /// Fails, naming the first setting that differs, unless `header` is this layout.
    #[inline(always)]
    pub(crate) fn check_equal<E>(&self, header: &Self) -> Result<(), Error<E>> {
        if self.protocol.to_word() != header.protocol.to_word() {
            return Err(Error::ProtocolMismatch { ours: self.protocol, header: header.protocol });
        }
        let same = |setting, ours: u32, header: u32| match ours == header {
            true => Ok(()),
            false => Err(Error::Mismatch { setting, ours, header }),
        };
        same(Setting::Slots, self.slots as u32, header.slots as u32)?;
        same(Setting::SlotSize, self.slot_size as u32, header.slot_size as u32)?;
        same(Setting::CacheLine, self.cache_line as u32, header.cache_line as u32)?;
        same(Setting::EpochBits, self.epoch_bits.into(), header.epoch_bits.into())?;
        same(Setting::StartEpoch, self.start_epoch, header.start_epoch)
    }
}

impl<P: Choice, const BASE: usize> Cursor<P, BASE> {
    /// A cursor on the first message. Soundness is the caller's to check.
    pub(crate) fn new<E>(layout: &Layout, guarantees: Guarantees) -> Result<Self, Error<E>> {
        let choice = P::adopt(layout.protocol)
            .map_err(|ours| Error::ProtocolMismatch { ours, header: layout.protocol })?;
        if let Some(known) = &P::KNOWN {
            known.check_equal(layout)?;
        }
        let (strides, epochs) = layout.validate(choice.protocol()).map_err(Error::Invalid)?;
        Ok(Self {
            epochs,
            geometry: Geometry::new(layout, strides),
            index: 0,
            guarantees: guarantees.to_bits() as u8,
            choice,
        })
    }

    /// A cursor at the same position in the same layout, for a direction that has `guarantees`.
    pub(crate) fn with_guarantees(&self, guarantees: Guarantees) -> Self {
        Self { epochs: self.epochs.duplicate(), guarantees: guarantees.to_bits() as u8, ..*self }
    }

    /// The geometry, which is a constant where the type fixes it.
    fn geometry(&self) -> Geometry {
        let known = const {
            match &P::KNOWN {
                Some(it) => {
                    Some(Geometry::new(it, Strides::new(it.protocol, it.slot_size, it.cache_line)))
                }
                None => None,
            }
        };
        known.unwrap_or(self.geometry)
    }

    /// The offset at which the ring ends.
    pub(crate) fn end(&self) -> usize {
        let Geometry { strides, slots, .. } = self.geometry();
        BASE + (strides.head + strides.body) as usize * usize::from(slots)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.geometry().capacity as usize
    }

    pub(crate) fn slots(&self) -> u16 {
        self.geometry().slots
    }

    /// The number of the next message's slot.
    pub(crate) fn index(&self) -> u16 {
        self.index
    }

    #[inline(always)]
    pub(crate) fn guarantees(&self) -> Guarantees {
        Guarantees::from_bits(self.guarantees.into())
    }

    /// The next message's slot.
    #[inline(always)]
    pub(crate) fn slot(&self) -> Slot {
        self.slot_at(self.index.into())
    }

    /// The number of the slot `steps` after the next message's. `steps` is less than the slots.
    pub(crate) fn index_after(&self, steps: u16) -> u16 {
        (self.index + steps).checked_sub(self.slots()).unwrap_or(self.index + steps)
    }

    /// Slot number `index`, in the next message's epoch.
    #[inline(always)]
    pub(crate) fn slot_at(&self, index: usize) -> Slot {
        let strides = self.geometry().strides;
        let heads = BASE + usize::from(self.slots()) * strides.body as usize;
        let head = heads + index * strides.head as usize;
        let body = BASE + index * strides.body as usize;
        Slot {
            head: if let Protocol::Flagged(_) = self.choice.protocol() { body } else { head },
            body,
            capacity: self.capacity(),
            epoch: self.epochs.current(),
            guarantees: self.guarantees(),
        }
    }

    /// Moves on to the next message.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.epochs.advance();
        self.index = if self.index + 1 == self.slots() { 0 } else { self.index + 1 };
    }

    /// Moves on by `messages`.
    pub(crate) fn skip(&mut self, messages: u64) {
        let slots = u64::from(self.slots().max(1));
        self.epochs.skip(messages);
        self.index = ((u64::from(self.index) + messages % slots) % slots) as u16;
    }

    /// Empties every slot of the receiver's own ring.
    pub(crate) fn scrub<W: Window>(&self, window: &W) -> Result<(), W::Error> {
        for index in 0..self.slots().into() {
            self.slot_at(index).scrub(self.choice, window)?;
        }
        // The scrub must finish before the sender hears that it may write, or it could erase a
        // message. Pairs with the sender's acquire after it reads the handshake.
        window.complete()
    }

    /// Readies the slot of a consumed `message` for reuse, and moves on. A message that came in
    /// flagged blocks overwrote no sentinels, and may be given as `None`.
    #[inline(always)]
    pub(crate) fn recycle<W: Window>(
        &mut self,
        window: &W,
        message: Option<Message>,
    ) -> Result<(), W::Error> {
        let mut stored = match message {
            Some(message) => self.slot().restore(self.choice, window, message)?,
            None => false,
        };
        if self.epochs.wraps_within(self.slots().into()) {
            self.slot().scrub(self.choice, window)?;
            stored = true;
        }
        self.advance();
        // This end's reads of the slot, and its stores to it, must finish before the credit that
        // lets the sender reuse it. Pairs with the sender's acquire after it reads the credit.
        if stored { window.complete() } else { window.acquire() }
    }

    /// The first proof of the next message that does not hold.
    pub(crate) fn missing_proof<W: Window>(&self, window: &W) -> Result<Option<Proof>, W::Error> {
        let mut index = 0;
        loop {
            match self.slot().proof(self.choice, window, index)? {
                Some(proof) if proof.holds() => index += 1,
                missing => return Ok(missing),
            }
        }
    }
}
