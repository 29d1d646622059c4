//! What a rank's inbox shows to an observer. Nothing here writes.

use super::{Call, Error, Failure, Header};
use crate::{link, window::Window, wire::group as wire, word};

named! {
    /// What a rank was last doing. It stays so after the rank's death.
    State {
        /// It has not begun to join since the window was formatted.
        Absent = "absent",
        /// It waits for other ranks to join.
        Joining = "joining",
        /// It is between operations.
        Idle = "idle",
        /// It is in an operation.
        Busy = "busy",
        /// It has learnt that the group failed.
        Failed = "failed",
        /// It is on another host, and its inbox here is only a placeholder.
        Remote = "remote",
    }
}

/// A snapshot of a rank's control block.
///
/// ```
/// use dataflag_core::group::{self, Layout, State, Status};
/// use dataflag_core::{protocol::Protocol, window::Memory};
///
/// const LAYOUT: Layout = Layout::new(2, Protocol::LINE).with_slots(2, 64);
/// let memory = Memory::<{ LAYOUT.window_size() }>::new();
/// group::format(&memory.window(), &LAYOUT)?;
/// assert_eq!(Status::of_rank(&memory.window(), 1)?.state, State::Absent);
/// # Ok::<(), group::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Status {
    /// The inbox's header.
    pub header: Header,
    /// What its owner is doing.
    pub state: State,
    /// Whether it has told its peers that it holds a file lock for as long as it lives.
    pub holds_lock: bool,
    /// The [job](super::Join::set_job) that it last joined as, or 0 for none.
    pub job: u64,
    /// The operation that it is in, or its last.
    pub call: Option<Call>,
    /// The rank that it last had to wait for, while it is joining or busy.
    pub awaited: Option<usize>,
    /// The last failure that it learnt of: in a former life, unless it is [`State::Failed`].
    pub last_failure: Option<Failure>,
}

impl Status {
    /// Reads the inbox at the start of `window`.
    pub fn read<W: Window>(window: &W) -> Result<Self, Error<W::Error>> {
        let header = Header::read(window)?;
        let mut bytes = [0; wire::FAILURE + Failure::SIZE];
        window.read(0, &mut bytes).map_err(Error::window)?;
        let word = |at| word::at(&bytes, at) as usize;
        let state = State::ALL.get(word(wire::STATE)).copied().unwrap_or(State::Absent);
        let call = Call::from_bytes(&bytes[wire::CALL..]);
        let waits = matches!(state, State::Joining | State::Busy);
        let awaited = word(wire::AWAITED).checked_sub(1);
        let mut terms = None;
        if let Some(peer) = (0..header.layout.ranks).find(|&peer| peer != header.rank) {
            let link = link::Status::read(&header.layout.areas(window, header.rank, peer)?.link)?;
            terms = link.terms;
        }
        // A rank that does not offer the extensions leaves a former life's job in place.
        let names_job = state != State::Absent && terms.is_none_or(link::Terms::extends_groups);
        let job = bytes[wire::JOB..].first_chunk().map_or(0, |job| u64::from_le_bytes(*job));
        Ok(Self {
            header,
            state,
            holds_lock: terms.is_some_and(link::Terms::holds_lock),
            job: if names_job { job } else { 0 },
            call: (state != State::Absent && call.number() != 0).then_some(call),
            awaited: awaited.filter(|&rank| waits && rank < header.layout.ranks),
            last_failure: bytes.last_chunk().and_then(|record| Failure::from_bytes(record, 0)),
        })
    }

    /// Reads the inbox of `rank` in a `window` that holds them all.
    pub fn of_rank<W: Window>(window: &W, rank: usize) -> Result<Self, Error<W::Error>> {
        Self::read(&Header::read(window)?.layout.inbox(window, rank)?)
    }
}
