//! What an inbox shows to an observer. Nothing here writes.

use super::{Header, Refusal, Ring, Terms, header::short};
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
    /// What the peer can use, if it has refused the header under which this end is attaching.
    pub peer_refusal: Option<Refusal>,
    /// Whether the end keeps no control block, so that its terms, session and counts were inferred
    /// from what it wrote to its peer. Its count of sent messages is then a lower bound.
    pub inferred: bool,
    /// The peer's nonce, and the session that it is ready for.
    hello: u32,
    ready: Option<u32>,
    /// The words with which the peer closes and gives credit, whichever session they belong to.
    close: u32,
    credit: u32,
}

/// Where a message lies in an inbox, and how much of it can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Payload {
    /// The offset of its first byte, or of the slot's body if there is no message.
    pub offset: usize,
    /// The length that its head announces, if that has arrived.
    pub len: Option<usize>,
    /// How many bytes from its start are proven, and were copied.
    pub proven: usize,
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
        Self::read_beside(window, None)
    }

    /// Like [`Status::read`]. If the end keeps no control block, what that would hold is inferred
    /// from the status of its `peer`.
    #[doc(hidden)]
    pub fn read_beside<W: Window>(
        window: &W,
        peer: Option<&Self>,
    ) -> Result<Self, Error<W::Error>> {
        let header = Header::read(window)?;
        if window.size() < header.inbox_size {
            return Err(short(header.inbox_size, window));
        }
        let mut bytes = [0; wire::CREDIT + 4];
        window.read(0, &mut bytes)?;
        let inferred = peer.is_some_and(|peer| peer.infer_control_block(&mut bytes));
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
            peer_refusal: match session {
                None if word(wire::ECHO) != word(wire::NONCE) => {
                    Refusal::read(window, header.digest, word(wire::NONCE))?
                }
                _ => None,
            },
            inferred,
            hello: word(wire::HELLO),
            ready: Some(word(wire::READY))
                .filter(|&ready| wire::is_marked(ready) && ready == word(wire::AGREED)),
            close: word(wire::CLOSE),
            credit: word(wire::CREDIT),
        })
    }

    /// Fills in the control block in `front`, a copy of the start of the peer's inbox, if the peer
    /// has greeted without keeping one. Says whether it did.
    fn infer_control_block(&self, front: &mut [u8]) -> bool {
        let Some(terms) = self.peer_terms else { return false };
        let recorded = word::at(front, wire::RECEIVER + wire::SESSION);
        let left_by_another_end = wire::is_marked(recorded)
            && self.ready.is_some_and(|ready| ready != recorded)
            && word::at(front, wire::NONCE) != self.hello;
        if wire::is_marked(word::at(front, wire::OWN_TERMS)) && !left_by_another_end {
            return false;
        }
        let session = self.ready.unwrap_or(0);
        let low_bits = |credit| wire::unstamp::<u16>(session, credit).map_or(0, u64::from);
        let (sent, consumed) = match self.ready {
            None => (0, 0),
            ready if ready == self.session => (self.receiver.count, self.credited),
            Some(_) => (low_bits(word::at(front, wire::CREDIT)), low_bits(self.credit)),
        };
        word::range_mut(front, wire::SENDER, wire::HELLO - wire::SENDER).fill(0);
        word::put(front, wire::NONCE, self.hello);
        word::put(front, wire::OWN_TERMS, terms.0);
        for (line, count) in [(wire::SENDER, sent), (wire::RECEIVER, consumed)] {
            word::put(front, line + wire::SESSION, session);
            word::put(front, line + wire::COUNT, count as u32);
            word::put(front, line + wire::COUNT_HIGH, (count >> 32) as u32);
        }
        true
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
        let Some(ring) = self.ring_at(window, message)? else { return Ok(None) };
        Ok(ring.slot().proof(ring.choice, window, index)?)
    }

    /// Copies to `buf` what is proven of incoming message number `message`, without its flags.
    ///
    /// It is `None` before both ends have stated their terms.
    #[doc(hidden)]
    pub fn payload<W: Window>(
        &self,
        window: &W,
        message: u64,
        buf: &mut [u8],
    ) -> Result<Option<Payload>, Error<W::Error>> {
        let Some(ring) = self.ring_at(window, message)? else { return Ok(None) };
        let slot = ring.slot();
        let Some(head) = slot.poll(ring.choice, window)? else {
            return Ok(Some(Payload { offset: slot.body, len: None, proven: 0 }));
        };
        let buf = word::range_mut(buf, 0, head.len);
        let proven = match buf.is_empty() || head.len > slot.capacity {
            true => 0,
            false => slot.read(ring.choice, window, head, 0, buf)?,
        };
        let offset = slot.payload_at(ring.choice, head);
        Ok(Some(Payload { offset, len: Some(head.len), proven }))
    }

    /// The position of incoming message number `message`, once both ends have stated their terms.
    fn ring_at<W: Window>(
        &self,
        window: &W,
        message: u64,
    ) -> Result<Option<Ring<Protocol>>, Error<W::Error>> {
        let (Some(own), Some(peer)) = (self.terms, self.peer_terms) else { return Ok(None) };
        let mut ring = Ring::<Protocol>::new(&self.header.layout, peer.towards(own))?;
        if window.size() < ring.end() {
            return Err(short(ring.end(), window));
        }
        ring.skip(message);
        Ok(Some(ring))
    }
}
