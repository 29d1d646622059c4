//! What an inbox shows to an observer. Nothing here writes.

use super::{Header, Ring, Terms, header::short};
use crate::protocol::{Proof, Protocol};
use crate::wire::link as wire;
use crate::{Error, Fault, window::Window, word};

/// The state of one end, and what its peer has told it, as read from its inbox or from a dump.
///
/// The words are read one by one while both ends may be running, so they can be a moment apart.
///
/// ```
/// use dataflag_core::link::{self, Layout, Side, Status};
/// use dataflag_core::{protocol::Protocol, window::Memory};
///
/// const LAYOUT: Layout = Layout::new(Protocol::Signal, 2, 64);
/// let memory = Memory::<{ LAYOUT.window_size() }>::new();
/// link::format(&memory.window(), &LAYOUT)?;
/// let status = Status::read(&link::inbox(&memory.window(), Side::B)?)?;
/// assert_eq!(status.terms, None, "side b has never attached");
/// # Ok::<(), dataflag_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Status {
    /// The inbox's header.
    pub header: Header,
    /// The end's own terms, if it has ever begun to attach.
    pub terms: Option<Terms>,
    /// Its latest session, unless it is attaching.
    pub session: Option<u32>,
    /// Its sending half.
    pub sender: HalfStatus,
    /// Its receiving half.
    pub receiver: HalfStatus,
    /// The peer's terms, if that has ever greeted.
    pub peer_terms: Option<Terms>,
    /// Whether the peer has greeted, and has not yet agreed on a session.
    pub peer_attaching: bool,
    /// Whether the peer's greeting still names this end's session.
    pub peer_in_session: bool,
    /// Whether the peer has closed its direction in this session.
    pub peer_closed: bool,
    /// The code with which the peer aborted this session.
    pub peer_aborted: Option<u8>,
    /// How many of this end's messages the peer has given credit for.
    pub credited: u64,
    /// The word with which the peer closes, whichever session it belongs to.
    close: u32,
}

/// The counters of a sender or a receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct HalfStatus {
    /// The messages that it has sent, or consumed.
    pub count: u64,
    /// Grows with every poll that finds nothing.
    pub heartbeat: u32,
    /// Whether it has waited since its last message: a sender for credit, a receiver for data.
    pub waiting: bool,
    /// The last fault of any session.
    pub last_fault: Option<FaultRecord>,
}

/// A fault, as an end recorded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FaultRecord {
    /// What happened.
    pub fault: Fault,
    /// The low 32 bits of the half's count at the time.
    pub count: u32,
    /// The session that it ended.
    pub session: u32,
}

impl Status {
    /// Reads the inbox at the start of `window`.
    pub fn read<W: Window>(window: &W) -> Result<Self, Error<W::Error>> {
        let header = Header::read(window)?;
        if window.size() < header.inbox_size {
            return Err(short(header.inbox_size, window));
        }
        let mut bytes = [0; wire::CREDIT + 4];
        window.read(0, &mut bytes)?;
        let word = |at| word::at(&bytes, at);

        let session = Some(word(wire::RECEIVER + wire::SESSION)).filter(|&it| wire::is_marked(it));
        let stamped = |at| session.and_then(|session| wire::unstamp::<u16>(session, word(at)));
        let half = |line| HalfStatus {
            count: u64::from(word(line + wire::COUNT_HIGH)) << 32
                | u64::from(word(line + wire::COUNT)),
            heartbeat: word(line + wire::HEARTBEAT),
            waiting: word(line + wire::WAITING) == word(line + wire::COUNT).wrapping_add(1),
            last_fault: Fault::from_word(word(line + wire::FAULT)).map(|fault| FaultRecord {
                fault,
                count: word(line + wire::FAULT_COUNT),
                session: word(line + wire::FAULT_SESSION),
            }),
        };
        let sender = half(wire::SENDER);
        let peer_terms = Terms::from_word(word(wire::TERMS));
        // Credit may be a moment ahead of the sender's own count.
        let pending =
            |credit: u16| ((sender.count as u16).wrapping_sub(credit) as i16).max(0) as u64;
        Ok(Self {
            header,
            terms: Terms::from_word(word(wire::OWN_TERMS)),
            session,
            sender,
            receiver: half(wire::RECEIVER),
            peer_terms,
            peer_attaching: peer_terms.is_some() && word(wire::READY) != word(wire::AGREED),
            peer_in_session: session == Some(word(wire::AGREED)),
            peer_closed: stamped(wire::CLOSE).is_some(),
            peer_aborted: stamped(wire::ABORT).and_then(|code| code.try_into().ok()),
            credited: stamped(wire::CREDIT)
                .map_or(0, |word| sender.count.saturating_sub(pending(word))),
            close: word(wire::CLOSE),
        })
    }

    /// Whether this end closed its direction in its latest session, as the inbox of `peer` shows.
    ///
    /// Unlike the peer's [`Status::peer_closed`], it stays true once the peer attaches anew.
    #[doc(hidden)]
    pub fn has_closed(&self, peer: &Self) -> bool {
        self.session.is_some_and(|session| wire::unstamp::<u16>(session, peer.close).is_some())
    }

    /// The state of proof number `index` of incoming message number `message`, both counted from 0.
    ///
    /// It is `None` beyond the message's last proof, and before both ends have stated their terms.
    /// A flagged message whose first block is missing has no known length, so every block of its
    /// slot is listed.
    pub fn proof<W: Window>(
        &self,
        window: &W,
        message: u64,
        index: usize,
    ) -> Result<Option<Proof>, Error<W::Error>> {
        let (Some(own), Some(peer)) = (self.terms, self.peer_terms) else { return Ok(None) };
        let mut ring = Ring::<Protocol>::new(&self.header.layout, peer.towards(own))?;
        if window.size() < ring.end() {
            return Err(short(ring.end(), window));
        }
        ring.skip(message);
        Ok(ring.slot().proof(ring.choice, window, index)?)
    }
}
