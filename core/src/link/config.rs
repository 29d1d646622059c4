//! What an end brings to a link: the settings that it insists on, and its terms.

use super::Refusal;
use crate::protocol::{Choice, Protocol};
use crate::window::{Guarantees, Window};
use crate::wire::link::{MARK_SHIFT, is_marked};
use crate::wire::{slot::MAX_TEARING_SLOTS, terms};
use crate::{Error, Invalid, Setting, ring::Layout};

/// How an end attaches. Whatever it leaves out is adopted from the header and the windows.
///
/// ```
/// use dataflag_core::{link::Config, protocol::Protocol};
/// use dataflag_core::window::{Guarantees, Order};
///
/// let write_combining = Guarantees::new(4, Order::Fenced);
/// let config = Config::new().protocol(Protocol::Signal).guarantees(write_combining);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct Config {
    protocol: Option<Protocol>,
    slots: Option<u32>,
    slot_size: Option<u32>,
    outbound: Option<Guarantees>,
    inbound: Option<Guarantees>,
    pub(super) force: bool,
    flags: u8,
    pub(crate) entropy: u32,
}

impl Config {
    /// A configuration that adopts everything.
    pub const fn new() -> Self {
        Self {
            protocol: None,
            slots: None,
            slot_size: None,
            outbound: None,
            inbound: None,
            force: false,
            flags: 0,
            entropy: 0,
        }
    }

    /// Insists on a protocol.
    pub const fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// Insists on a number of slots.
    pub const fn slots(self, slots: usize) -> Self {
        Self { slots: Some(saturate(slots)), ..self }
    }

    /// Insists on a slot size.
    pub const fn slot_size(self, bytes: usize) -> Self {
        Self { slot_size: Some(saturate(bytes)), ..self }
    }

    /// States the guarantees of both directions, in place of the windows' own.
    pub const fn guarantees(self, guarantees: Guarantees) -> Self {
        self.outbound(guarantees).inbound(guarantees)
    }

    /// States the guarantees of this end's writes to its peer.
    pub const fn outbound(self, guarantees: Guarantees) -> Self {
        Self { outbound: Some(guarantees), ..self }
    }

    /// States the guarantees of the peer's writes, as this end sees them.
    pub const fn inbound(self, guarantees: Guarantees) -> Self {
        Self { inbound: Some(guarantees), ..self }
    }

    /// States the guarantees of each direction for which none are stated yet.
    #[doc(hidden)]
    pub fn or_guarantees(self, guarantees: Guarantees) -> Self {
        let default = Some(guarantees);
        Self { outbound: self.outbound.or(default), inbound: self.inbound.or(default), ..self }
    }

    /// The guarantees that were stated, outbound and inbound.
    #[doc(hidden)]
    pub const fn stated(&self) -> [Option<Guarantees>; 2] {
        [self.outbound, self.inbound]
    }

    /// Accepts a protocol that is unsound under the guarantees. **It may deliver wrong data.**
    pub const fn force_unsound(self) -> Self {
        Self { force: true, ..self }
    }

    /// Tells the peer that this end holds a file lock, whose release reveals its death.
    #[doc(hidden)]
    pub const fn holds_lock(self) -> Self {
        Self { flags: self.flags | terms::HOLDS_LOCK, ..self }
    }

    /// Tells the peer that this end is a rank that offers the extensions of the group format.
    #[doc(hidden)]
    pub const fn extends_groups(self) -> Self {
        Self { flags: self.flags | terms::EXTENDS_GROUPS, ..self }
    }

    /// Tells the peer that this end wakes it when it asks, and may ask in turn.
    #[doc(hidden)]
    pub const fn wakes(self) -> Self {
        Self { flags: self.flags | terms::WAKES, ..self }
    }

    /// Tells debuggers that this end sleeps when idle, so a still heartbeat is no sign of a hang.
    pub const fn sleeps(self) -> Self {
        Self { flags: self.flags | terms::SLEEPS, ..self }
    }

    /// Mixes a random number into the nonce. Without one, the nonce counts up in the inbox.
    pub const fn entropy(self, entropy: u32) -> Self {
        Self { entropy, ..self }
    }

    /// Checks what this end insists on against a header's `layout`.
    #[inline]
    pub(crate) fn agrees_with<E>(&self, layout: &Layout) -> Result<(), Error<E>> {
        if let Some(ours) = self.protocol.filter(|&ours| ours != layout.protocol) {
            return Err(Error::ProtocolMismatch { ours, header: layout.protocol });
        }
        let insist = |setting, ours: Option<u32>, header: usize| match ours {
            Some(ours) if ours != header as u32 => {
                Err(Error::Mismatch { setting, ours, header: header as u32 })
            }
            _ => Ok(()),
        };
        insist(Setting::Slots, self.slots, layout.slots)?;
        insist(Setting::SlotSize, self.slot_size, layout.slot_size)
    }

    /// What an end of type `P` with this configuration can use.
    pub(super) fn refusal<P: Choice>(&self) -> Refusal {
        let slots = P::KNOWN.map(|layout| layout.slots as u32);
        let slot_size = P::KNOWN.map(|layout| layout.slot_size as u32);
        let protocol = P::KNOWN.map(|layout| layout.protocol).or(P::PROTOCOL);
        let speaks = protocol.or(self.protocol).map_or(P::SET, Protocol::bit);
        Refusal::new(speaks, slots.or(self.slots), slot_size.or(self.slot_size))
    }

    /// Makes the checks that need no peer: that every setting matches `layout`, and that the
    /// protocol is sound under this end's own guarantees.
    #[doc(hidden)]
    pub fn check<W: Window>(
        &self,
        layout: &Layout,
        inbox: &W,
        outbox: &W,
    ) -> Result<(), Error<W::Error>> {
        self.check_as(layout.protocol, layout, inbox, outbox)
    }

    #[inline]
    pub(super) fn check_as<W: Window>(
        &self,
        choice: impl Choice,
        layout: &Layout,
        inbox: &W,
        outbox: &W,
    ) -> Result<(), Error<W::Error>> {
        self.agrees_with(layout)?;
        let line = inbox.guarantees().weaker(outbox.guarantees()).cache_line();
        if line > layout.cache_line {
            let header = layout.cache_line as u32;
            return Err(Error::Mismatch { setting: Setting::CacheLine, ours: line as u32, header });
        }
        let own = self.terms(inbox, outbox);
        if own.tears() && layout.slots > MAX_TEARING_SLOTS && !self.force {
            let invalid = Invalid::new(Setting::Slots, layout.slots, 1, MAX_TEARING_SLOTS);
            return Err(Error::Invalid(invalid));
        }
        self.check_sound(choice, own.towards(own))
    }

    #[inline(always)]
    pub(super) fn check_sound<E>(
        &self,
        choice: impl Choice,
        guarantees: Guarantees,
    ) -> Result<(), Error<E>> {
        match choice.protocol().check(guarantees) {
            Err(unsound) if !self.force => Err(Error::Unsound(unsound)),
            _ => Ok(()),
        }
    }

    /// The terms of an end with these windows.
    #[doc(hidden)]
    #[inline(always)]
    pub fn terms<W: Window>(&self, inbox: &W, outbox: &W) -> Terms {
        let widest = crate::window::widest_write(outbox);
        let outbound = self.outbound.unwrap_or(outbox.guarantees()).at_most(widest);
        let inbound = self.inbound.unwrap_or(inbox.guarantees());
        let flags = 1 << MARK_SHIFT | u32::from(self.flags) << terms::FLAGS_SHIFT;
        Terms(flags | inbound.to_bits() << terms::INBOUND_SHIFT | outbound.to_bits())
    }
}

/// `value` as a header's word. One that is too large becomes a word that no valid header has.
const fn saturate(value: usize) -> u32 {
    if value as u64 > u32::MAX as u64 { u32::MAX } else { value as u32 }
}

/// What an end tells its peer about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Terms(pub(super) u32);

impl Terms {
    /// The terms that `word` states, if it states any.
    #[doc(hidden)]
    pub fn from_word(word: u32) -> Option<Self> {
        is_marked(word).then_some(Self(word))
    }

    /// The terms as a word of the greeting.
    #[doc(hidden)]
    pub const fn to_word(self) -> u32 {
        self.0
    }

    const fn has(self, flag: u8) -> bool {
        (self.0 >> terms::FLAGS_SHIFT) as u8 & flag != 0
    }

    /// What it promises about its own writes.
    #[inline(always)]
    pub const fn outbound(self) -> Guarantees {
        Guarantees::from_bits(self.0)
    }

    /// What it promises about its view of its peer's writes.
    #[inline(always)]
    pub const fn inbound(self) -> Guarantees {
        Guarantees::from_bits(self.0 >> terms::INBOUND_SHIFT)
    }

    /// Whether it knows that writes tear, in either direction.
    #[inline(always)]
    pub(super) const fn tears(self) -> bool {
        self.outbound().tears() || self.inbound().tears()
    }

    /// Whether it holds a file lock for as long as it lives.
    pub const fn holds_lock(self) -> bool {
        self.has(terms::HOLDS_LOCK)
    }

    /// Whether it wakes a peer that asks.
    #[doc(hidden)]
    pub const fn wakes(self) -> bool {
        self.has(terms::WAKES)
    }

    /// Whether it sleeps when idle.
    pub const fn sleeps(self) -> bool {
        self.has(terms::SLEEPS)
    }

    /// Whether it is a rank that offers the extensions of the group format.
    pub(crate) const fn extends_groups(self) -> bool {
        self.has(terms::EXTENDS_GROUPS)
    }

    /// The guarantees of the direction from this end to `receiver`: the weaker of the two.
    #[inline(always)]
    pub fn towards(self, receiver: Self) -> Guarantees {
        self.outbound().weaker(receiver.inbound())
    }
}
