//! The slots of one ring, and the proofs in them.

use dataflag_core::link::Status;
use dataflag_core::protocol::{Evidence, Part, Proof};
use dataflag_core::{Error, window::Window};

/// The most runs that a slot lists. The last then stands for all that follows.
const MAX_RUNS: usize = 256;

/// A slot, and the next message that it is to deliver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Slot {
    /// Its place in the ring.
    pub index: usize,
    /// The message's number, counted from 0.
    pub message: u64,
    /// How far the message has come.
    pub state: SlotState,
    /// The message's head, blocks or batches. Of a free slot, only the first.
    pub blocks: Vec<Run>,
}

/// How far a slot's message has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum SlotState {
    /// It has not been sent.
    Free,
    /// It was on its way when the slot was read.
    InFlight,
    /// It has been sent, and shows no proof.
    Missing,
    /// Some of its proofs hold.
    Partial,
    /// All of its proofs hold, and it waits to be consumed.
    Arrived,
}

/// Neighbouring parts of a message that have all arrived, or are all missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The proof of the first.
    pub first: Proof,
    /// How many there are.
    pub count: usize,
}

impl Run {
    /// Whether `proof`, which comes next, belongs to the run.
    fn admits(&self, proof: &Proof) -> bool {
        self.first.holds() == proof.holds() && self.first.part != Part::Head
    }

    pub(super) fn is_bad_sum(&self) -> bool {
        !self.first.holds() && matches!(self.first.evidence, Evidence::Checksum { .. })
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Run {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (part, first) = name_of(self.first.part);
        let (expected, seen) = match self.first.evidence {
            Evidence::Epoch { expected, seen, .. } | Evidence::Checksum { expected, seen, .. } => {
                (Some(expected), Some(seen))
            }
            Evidence::Probe { seen, .. } => (None, Some(seen)),
            _ => (None, None),
        };
        crate::json::object!(serializer,
            part: part, first: first, count: self.count,
            arrived: self.first.holds(), expected: expected, seen: seen,
        )
    }
}

/// What a part is called, and its number.
pub(super) fn name_of(part: Part) -> (&'static str, u32) {
    match part {
        Part::Block(index) => ("block", index),
        Part::Batch(index) => ("batch", index),
        _ => ("head", 0),
    }
}

/// Reads the ring of the receiver whose `status` this is. `sent` is its peer's count, if in view.
pub(super) fn read<W: Window>(
    status: &Status,
    inbox: &W,
    sent: Option<u64>,
) -> Result<Vec<Slot>, Error<W::Error>> {
    let count = status.header.layout.slots as u64;
    let consumed = status.receiver.count;
    let mut slots = Vec::new();
    for message in (0..count).map_while(|ahead| consumed.checked_add(ahead)) {
        // The message after the last one sent may be half written.
        let begun = message <= sent.unwrap_or(consumed);
        let mut blocks: Vec<Run> = Vec::new();
        for index in 0.. {
            let Some(proof) = status.proof(inbox, message, index)? else { break };
            let full = blocks.len() == MAX_RUNS;
            match blocks.last_mut() {
                Some(run) if full || run.admits(&proof) => run.count += 1,
                _ => blocks.push(Run { first: proof, count: 1 }),
            }
            if !begun && index == 0 && !proof.holds() {
                break;
            }
        }
        // Without its first block a message has no length, so later blocks may not belong to it.
        if blocks.first().is_some_and(|run| !run.first.holds()) {
            match blocks.iter().rposition(|run| run.first.holds()) {
                Some(last) => blocks.truncate(last + 1),
                None => blocks[0].count = 1,
            }
        }
        let arrived = blocks.iter().filter(|run| run.first.holds()).count();
        let state = match arrived {
            0 if blocks.iter().any(Run::is_bad_sum) => SlotState::Partial,
            0 if sent.is_some_and(|sent| message < sent) => SlotState::Missing,
            0 => SlotState::Free,
            _ if arrived == blocks.len() => SlotState::Arrived,
            _ => SlotState::Partial,
        };
        slots.push(Slot { index: (message % count) as usize, message, state, blocks });
    }
    slots.sort_by_key(|slot| slot.index);
    Ok(slots)
}
