//! What an inspection saw.

#[cfg(feature = "serde")]
use super::json;
use super::slots::{self, Slot, SlotState};
use super::{Activity, Finding, Group, Inboxes};
use dataflag_core::link::{Layout, Side, Status};
use dataflag_core::window::{Guarantees, Window};
use dataflag_core::{Error, Fault};

/// What a window holds, and what that means. It displays as `dataflag inspect` prints it.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The link, if the window holds a valid one.
    pub link: Option<Link>,
    /// The group, if it holds one of those.
    pub group: Option<Group>,
    /// The GPU group, if it holds the file of one.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub gpu_group: Option<super::GpuGroup>,
    /// At least one finding. The first is the likeliest cause of the others.
    pub diagnosis: Vec<Finding>,
}

/// The state of a link.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Link {
    /// What its headers say.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "header", serialize_with = "crate::json::layout")
    )]
    pub layout: Layout,
    /// For how many milliseconds it was watched; not at all, if it is a raw image.
    pub watched_ms: Option<u32>,
    /// The ends whose inboxes are in view, side `a` first.
    pub ends: Vec<End>,
    /// The directions whose receivers are in view and in a session.
    pub directions: Vec<Direction>,
}

/// One end of a link.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct End {
    /// Which one.
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::text"))]
    pub side: Side,
    /// What it last did.
    pub state: State,
    /// Whether it still runs.
    pub life: Life,
    /// What ended its latest session, if anything did.
    #[cfg_attr(feature = "serde", serde(flatten, serialize_with = "json::fault"))]
    pub fault: Option<Fault>,
    /// The words of its inbox.
    #[cfg_attr(feature = "serde", serde(flatten, serialize_with = "json::status"))]
    pub status: Status,
    /// Whether its receiver polled and found nothing while it was watched.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) polled_empty: bool,
}

/// What an end last did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum State {
    /// It has done nothing.
    NeverAttached,
    /// It began the handshake.
    Attaching,
    /// It finished the handshake.
    Attached,
    /// It closed its direction.
    Closed,
    /// A fault ended its session.
    Faulted,
}

/// Whether an end still runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Life {
    /// Its heartbeat or its counters move.
    Alive,
    /// Its process holds its lock, and did not poll.
    NotPolling,
    /// It sleeps when idle, and did not poll.
    Asleep,
    /// It holds no lock, and its heartbeat stands still.
    Still,
    /// Its process has ended.
    Gone,
    /// There is no evidence either way.
    Unknown,
}

/// The messages from one end to the other.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Direction {
    /// The sender.
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::text"))]
    pub from: Side,
    /// What the two ends agreed on.
    #[cfg_attr(feature = "serde", serde(flatten, serialize_with = "crate::json::guarantees"))]
    pub guarantees: Guarantees,
    /// The sender's count, if its inbox is in view and it keeps a control block.
    pub sent: Option<u64>,
    /// The receiver's count.
    pub consumed: u64,
    /// How many messages the sender has credit for, if its inbox is in view.
    pub credited: Option<u64>,
    /// Messages a second while it was watched.
    pub rate: Option<f64>,
    /// The receiver's slots.
    pub slots: Vec<Slot>,
}

impl Direction {
    pub(super) fn flows(&self) -> bool {
        self.rate.is_some_and(|rate| rate > 0.0)
    }
}

impl End {
    fn new(side: Side, status: Status, peer: Option<&Status>) -> Self {
        let faults = [status.receiver.last_fault, status.sender.last_fault].into_iter().flatten();
        let mut faults = faults.filter(|record| Some(record.session) == status.session);
        let fault = faults.next().map(|record| record.fault);
        let state = match (status.terms, status.session) {
            (None, _) => State::NeverAttached,
            (_, None) => State::Attaching,
            _ if fault.is_some() => State::Faulted,
            _ if peer.is_some_and(|peer| status.has_closed(peer)) => State::Closed,
            _ => State::Attached,
        };
        Self { side, state, life: Life::Unknown, fault, status, polled_empty: false }
    }
}

impl Link {
    /// Reads the state of both ends and directions once.
    pub(super) fn read<W: Window>(inboxes: &Inboxes<W>) -> Result<Self, Error<W::Error>> {
        let statuses = inboxes.statuses()?;
        let mut ends = Vec::new();
        let mut directions = Vec::new();
        for side in [Side::A, Side::B] {
            let (Some(status), Some(inbox)) = (statuses[side as usize], &inboxes.of[side as usize])
            else {
                continue;
            };
            let peer = statuses[side.other() as usize];
            ends.push(End::new(side, status, peer.as_ref()));
            let shared = peer.map_or(status.peer_in_session, |peer| peer.session == status.session);
            let terms = status.terms.zip(status.peer_terms);
            if let Some((own, theirs)) = terms.filter(|_| status.session.is_some() && shared) {
                let sent = peer.filter(|peer| !peer.inferred).map(|peer| peer.sender.count);
                directions.push(Direction {
                    from: side.other(),
                    guarantees: theirs.towards(own),
                    sent,
                    consumed: status.receiver.count,
                    credited: peer.map(|peer| peer.credited),
                    rate: None,
                    slots: slots::read(&status, inbox, sent)?,
                });
            }
        }
        directions.reverse();
        Ok(Self { layout: inboxes.layout, watched_ms: None, ends, directions })
    }

    /// Adds each end's life and each direction's rate, from what moved during the interval.
    pub(super) fn add_activity(&mut self, activity: Option<&Activity>) {
        let Some(activity) = activity else { return };
        self.watched_ms = activity.millis;
        for end in &mut self.ends {
            let motion = activity.ends[end.side as usize];
            let Some(terms) = end.status.terms else { continue };
            // An end that is attaching has no heartbeat yet.
            let attaching = end.state == State::Attaching;
            end.polled_empty = motion.polled_empty;
            end.life = match motion.claimed {
                _ if motion.moved => Life::Alive,
                Some(true) if attaching => Life::Alive,
                Some(true) => Life::NotPolling,
                Some(false) if terms.holds_lock() => Life::Gone,
                _ if attaching || terms.holds_lock() || activity.millis.is_none() => Life::Unknown,
                _ if end.status.inferred => Life::Unknown,
                _ if terms.sleeps() => Life::Asleep,
                _ => Life::Still,
            };
        }
        for direction in &mut self.directions {
            let [sender, receiver] =
                [direction.from, direction.from.other()].map(|side| activity.ends[side as usize]);
            let messages = f64::from(sender.sent.max(receiver.consumed));
            direction.rate = activity.millis.map(|millis| messages * 1000.0 / f64::from(millis));
            for slot in direction.slots.iter_mut().filter(|_| messages > 0.0) {
                if matches!(slot.state, SlotState::Missing | SlotState::Partial) {
                    slot.state = SlotState::InFlight;
                }
            }
        }
    }

    pub(super) fn end(&self, side: Side) -> Option<&End> {
        self.ends.iter().find(|end| end.side == side)
    }
}
