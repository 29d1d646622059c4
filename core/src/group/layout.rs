//! Where everything lies in a rank's inbox, and the header that says so.
//!
//! An inbox is a header, the owner's control block, and a *lane* for each peer. A lane is the inbox
//! of a link with that peer, the peer's records, and its two LLA2A slots.

use super::{Argument, Error, mesh::STAGE};
use crate::link::header::{encode, parse, publish, read_checked, withdraw};
use crate::protocol::Protocol;
use crate::wire::group::{LANES, RECORDS_SIZE, STATE};
use crate::wire::header::{self, Words};
use crate::{HeaderError, WindowKind, link, ring, window::Guarantees, window::Window, word};

/// The size, protocol and geometry of a group.
///
/// ```
/// use dataflag_core::{group::Layout, protocol::Protocol};
///
/// const LAYOUT: Layout = Layout::new(4, Protocol::LINE).with_slots(2, 256);
/// assert_eq!(LAYOUT.window_size(), 4 * LAYOUT.inbox_size());
/// assert!(Layout::new(256, Protocol::Auto).inbox_size() < 3 << 20);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Layout {
    /// How many ranks there are.
    pub ranks: usize,
    /// The link between each two. It needs 2 slots of 32 B at least.
    pub link: link::Layout,
    /// The longest LLA2A message, at most 2 KiB.
    pub lla2a_size: usize,
}

impl Layout {
    /// The most ranks that a group can have.
    pub const MAX_RANKS: usize = 256;
    /// The largest inbox: 1 GiB.
    pub const MAX_INBOX_SIZE: usize = 1 << 30;

    /// A layout whose slots shrink as ranks are added, so that an inbox has room for at most 1 MiB
    /// of payload.
    pub const fn new(ranks: usize, protocol: Protocol) -> Self {
        let (slots, slot_size) = match ranks {
            ..=2 => (16, 64 << 10),
            3..=Self::MAX_RANKS => (4, (128 << 10) / ranks.next_power_of_two()),
            _ => (4, 512),
        };
        Self { ranks, link: link::Layout::new(protocol, slots, slot_size), lla2a_size: 124 }
    }

    /// The same layout with `slots` of `slot_size` bytes from each rank to each other.
    #[must_use]
    pub const fn with_slots(self, slots: usize, slot_size: usize) -> Self {
        Self { link: link::Layout { slots, slot_size, ..self.link }, ..self }
    }

    /// The same layout with LLA2A messages of up to `bytes`.
    #[must_use]
    pub const fn with_lla2a_size(self, bytes: usize) -> Self {
        Self { lla2a_size: bytes, ..self }
    }

    /// The same layout with epochs of `bits` that begin at `start`, on links and in LLA2A alike.
    #[must_use]
    pub const fn with_epochs(self, bits: u8, start: u32) -> Self {
        Self { link: self.link.with_epochs(bits, start), ..self }
    }

    /// Checks every setting against its limits.
    pub fn check(&self) -> Result<(), Error> {
        self.validate()
    }

    fn validate<E>(&self) -> Result<(), Error<E>> {
        let link = &self.link;
        Argument::within("the number of ranks", self.ranks, 1, Self::MAX_RANKS)?;
        Argument::within("slots", link.slots, 2, link::Layout::MAX_SLOTS)?;
        Argument::within("slot size", link.slot_size, 32, link::Layout::MAX_SLOT_SIZE)?;
        Argument::within("the LLA2A size", self.lla2a_size, 1, STAGE)?;
        link.check().map_err(crate::Error::Invalid)?;
        Ok(Argument::within("an inbox's size", self.inbox_size(), LANES, Self::MAX_INBOX_SIZE)?)
    }

    /// The bytes of one rank's inbox.
    pub const fn inbox_size(&self) -> usize {
        self.lane_size().saturating_mul(self.ranks.saturating_sub(1)).saturating_add(LANES)
    }

    /// The bytes of a window that holds every rank's inbox, one after the other.
    pub const fn window_size(&self) -> usize {
        self.inbox_size().saturating_mul(self.ranks)
    }

    /// The ring of one peer's LLA2A messages.
    pub(super) const fn lla2a(&self) -> ring::Layout {
        ring::Layout { protocol: Protocol::LL, slots: 2, slot_size: self.lla2a_size, ..self.link }
    }

    /// The same for a direction that has `guarantees`. `checksum` fits the room of `ll` if messages
    /// may be 64 B long.
    pub(super) const fn lla2a_for(&self, guarantees: Guarantees) -> ring::Layout {
        let protocol = if guarantees.tears() { Protocol::Checksum } else { Protocol::LL };
        ring::Layout { protocol, ..self.lla2a() }
    }

    const fn lane_size(&self) -> usize {
        self.link.inbox_size() + word::align(RECORDS_SIZE + self.lla2a().ring_size(), LANES)
    }

    /// Where in the inbox of `owner` its link with `peer` starts.
    #[doc(hidden)]
    pub const fn link_offset(&self, owner: usize, peer: usize) -> usize {
        LANES + lane_index(owner, peer) * self.lane_size()
    }

    /// The parts of `inbox`, which is `owner`'s, that `peer` writes to.
    pub(super) fn areas<W: Window>(
        &self,
        inbox: &W,
        owner: usize,
        peer: usize,
    ) -> Result<Areas<W>, Error<W::Error>> {
        let link = self.link_offset(owner, peer);
        let records = link + self.link.inbox_size();
        let part = |at, size| inbox.part(at, size).ok_or(short(self.inbox_size(), inbox));
        Ok(Areas {
            link: part(link, self.link.inbox_size())?,
            records: part(records, RECORDS_SIZE)?,
            lla2a: part(records + RECORDS_SIZE, self.lla2a().ring_size())?,
        })
    }

    /// The inbox of `rank` in a `window` that holds them all.
    pub(super) fn inbox<W: Window>(&self, window: &W, rank: usize) -> Result<W, Error<W::Error>> {
        let inbox = window.part(rank.saturating_mul(self.inbox_size()), self.inbox_size());
        inbox.ok_or(short(self.window_size(), window))
    }
}

/// The parts of a lane.
#[derive(Debug)]
pub(super) struct Areas<W> {
    pub link: W,
    pub records: W,
    pub lla2a: W,
}

/// The place of `peer` among the ranks other than `owner`.
#[inline]
pub(super) const fn lane_index(owner: usize, peer: usize) -> usize {
    peer - (peer > owner) as usize
}

/// The side that `owner` takes on its link with `peer`.
pub(super) const fn side(owner: usize, peer: usize) -> link::Side {
    if owner < peer { link::Side::A } else { link::Side::B }
}

fn short<W: Window>(needed: usize, window: &W) -> Error<W::Error> {
    crate::Error::Header(HeaderError::Short { needed, size: window.size() }).into()
}

/// What a rank's inbox says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Header {
    /// The rank that reads this inbox.
    pub rank: usize,
    /// The group's size, protocol and geometry.
    pub layout: Layout,
}

impl Header {
    /// Reads and validates the header at the start of `window`.
    pub fn read<W: Window>(window: &W) -> Result<Self, Error<W::Error>> {
        let layout =
            read_checked(window, |words| Self::from_words(*words)).map_err(Error::window)?;
        Ok(layout.map_err(crate::Error::Header)?)
    }

    fn from_words(words: Words) -> Result<Self, HeaderError> {
        let (rank, link) = parse(&words, WindowKind::GROUP)?;
        let ranks = words.get(header::RANKS) as usize;
        let layout = Layout { ranks, link, lla2a_size: words.get(header::LLA2A_SIZE) as usize };
        let found = Self { rank: rank.into(), layout };
        // Encoding it again checks the inbox's size, and that the reserved bits are zero.
        let fields = header::IDENTITY / 4..header::CHECK / 4;
        let valid = layout.check().is_ok()
            && found.rank < ranks
            && found.words().0[fields.clone()] == words.0[fields];
        valid.then_some(found).ok_or(HeaderError::Damaged)
    }

    fn words(&self) -> Words {
        let layout = &self.layout;
        let mut words =
            encode(WindowKind::GROUP, self.rank as u8, &layout.link, layout.inbox_size());
        words.set(header::RANKS, layout.ranks as u32);
        words.set(header::LLA2A_SIZE, layout.lla2a_size as u32);
        words
    }
}

/// Formats `window` as a group: every rank's inbox, in rank order.
///
/// One rank formats. Only headers are written: joining empties the slots.
pub fn format<W: Window>(window: &W, layout: &Layout) -> Result<(), Error<W::Error>> {
    layout.validate()?;
    layout.inbox(window, layout.ranks - 1)?;
    // Rank 0's header is cleared first and written last: while it is valid, so are the others.
    window.store(header::MAGIC, 0).map_err(Error::window)?;
    for rank in (1..layout.ranks).rev() {
        format_inbox(&layout.inbox(window, rank)?, rank, layout)?;
    }
    // Orders the other headers before rank 0's, whose own fences cover only its inbox.
    window.fence().map_err(Error::window)?;
    format_inbox(&layout.inbox(window, 0)?, 0, layout)
}

/// Formats `window` as the inbox of `rank`, for a group whose inboxes lie in different memories.
pub fn format_inbox<W: Window>(
    window: &W,
    rank: usize,
    layout: &Layout,
) -> Result<(), Error<W::Error>> {
    layout.validate()?;
    Argument::within("the rank", rank, 0, layout.ranks - 1)?;
    if window.size() < layout.inbox_size() {
        return Err(short(layout.inbox_size(), window));
    }
    withdraw(window).map_err(Error::window)?;
    for peer in (0..layout.ranks).filter(|&peer| peer != rank) {
        let areas = layout.areas(window, rank, peer)?;
        link::format_inbox(&areas.link, side(rank, peer), &layout.link)?;
    }
    window.store(STATE, 0).map_err(Error::window)?;
    publish(window, &Header { rank, layout: *layout }.words()).map_err(Error::window)
}
