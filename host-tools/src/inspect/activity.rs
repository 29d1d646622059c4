//! What moved while a window was watched, and its record at the end of a dump.

use dataflag_core::{link::Status, window::Window};
use std::time::Duration;

const MAGIC: [u8; 8] = *b"DFLGDUMP";
const RECORD_SIZE: usize = 80;
/// A bit for each rank, which comes before the record where that says so.
const RANK_BITS_SIZE: usize = RANKS / 8;
const RANKS: usize = dataflag_core::group::Layout::MAX_RANKS;

/// What one end did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct EndActivity {
    /// Whether a process held its lock, where that can be told.
    pub claimed: Option<bool>,
    /// Whether any word of its control block changed.
    pub moved: bool,
    /// Whether its receiver polled and found nothing.
    pub polled_empty: bool,
    pub sent: u32,
    pub consumed: u32,
}

/// What a link's ends, or a group's ranks, did in a span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Activity {
    /// `None` for memory in which nothing could have moved.
    pub millis: Option<u32>,
    pub ends: [EndActivity; 2],
    /// How many operations the group began.
    pub operations: u32,
    /// Which ranks held their locks, where that can be told.
    pub locked_ranks: Option<[bool; RANKS]>,
    /// Which ranks polled, sent or received, where that was recorded.
    pub moved_ranks: Option<[bool; RANKS]>,
}

/// The counters and the locks at one moment.
#[derive(Debug, Default)]
pub(super) struct Sample {
    pub ends: [Option<Status>; 2],
    /// A group's latest operation.
    pub operation: Option<u64>,
    /// For each rank, a number that changes whenever it polls, sends or receives.
    pub heartbeats: Vec<u64>,
    /// The lock of each side, or of each rank.
    pub claimed: Vec<Option<bool>>,
}

impl Activity {
    pub(super) fn between(before: &Sample, after: &Sample, elapsed: Duration) -> Self {
        let growth = |old: u64, new: u64| new.saturating_sub(old).try_into().unwrap_or(u32::MAX);
        // An end that came or went meanwhile counts as alive.
        let claimed = |end: usize| *before.claimed.get(end).max(after.claimed.get(end))?;
        let ends = [0, 1].map(|side| match (before.ends[side], after.ends[side]) {
            (Some(old), Some(new)) => EndActivity {
                claimed: claimed(side),
                moved: (old.session, old.sender, old.receiver)
                    != (new.session, new.sender, new.receiver),
                polled_empty: old.receiver.heartbeat != new.receiver.heartbeat,
                sent: growth(old.sender.count, new.sender.count),
                consumed: growth(old.receiver.count, new.receiver.count),
            },
            _ => EndActivity::default(),
        });
        let operations = before.operation.zip(after.operation);
        Self {
            millis: Some(elapsed.as_millis().clamp(1, u32::MAX.into()) as u32),
            ends,
            operations: operations.map_or(0, |(old, new)| growth(old, new)),
            locked_ranks: (operations.and(claimed(0)))
                .map(|_| std::array::from_fn(|rank| claimed(rank) == Some(true))),
            moved_ranks: operations.map(|_| {
                std::array::from_fn(|rank| {
                    before.heartbeats.get(rank) != after.heartbeats.get(rank)
                })
            }),
        }
    }

    /// Whether nothing moved, and no side held its lock.
    pub(super) fn is_still(&self) -> bool {
        self.operations == 0 && self.ends.iter().all(|end| !end.moved && end.claimed != Some(true))
    }

    /// The magic, the version, the time, three words for each end, and ten for a group. The
    /// ranks that moved come before all that, where a reader that does not know them never looks.
    pub(super) fn record(&self) -> Vec<u8> {
        let bits =
            |flags: &[bool]| flags.iter().rfold(0, |bits, &flag| bits << 1 | u32::from(flag));
        let mut words = vec![1, self.millis.unwrap_or(0)];
        for end in self.ends {
            let flags =
                [end.claimed.is_some(), end.claimed == Some(true), end.moved, end.polled_empty];
            words.extend([bits(&flags), end.sent, end.consumed]);
        }
        words.extend([
            self.operations,
            bits(&[self.locked_ranks.is_some(), self.moved_ranks.is_some()]),
        ]);
        words.extend(self.locked_ranks.unwrap_or([false; RANKS]).chunks(32).map(bits));
        let moved = self.moved_ranks.iter().flat_map(|moved| moved.chunks(32).map(bits));
        let record = MAGIC.into_iter().chain(words.into_iter().flat_map(u32::to_le_bytes));
        moved.flat_map(u32::to_le_bytes).chain(record).collect()
    }

    /// Reads the [record](Self::record) that `window` ends in, if it does.
    pub(super) fn recorded<W: Window>(window: &W) -> Result<Option<Self>, W::Error> {
        let Some(at) = window.size().checked_sub(RECORD_SIZE) else { return Ok(None) };
        let mut record = [0; RECORD_SIZE];
        window.read(at, &mut record)?;
        let word = |index: usize| u32::from_le_bytes(record.as_chunks().0[index]);
        let bit = |first: usize, bit: usize| word(first + bit / 32) >> (bit % 32) & 1 != 0;
        if !record.starts_with(&MAGIC) || word(2) != 1 {
            return Ok(None);
        }
        let mut moved_ranks = None;
        if let Some(at) = at.checked_sub(RANK_BITS_SIZE).filter(|_| bit(11, 1)) {
            let mut bytes = [0; RANK_BITS_SIZE];
            window.read(at, &mut bytes)?;
            moved_ranks = Some(std::array::from_fn(|rank| bytes[rank / 8] >> (rank % 8) & 1 != 0));
        }
        Ok(Some(Self {
            millis: Some(word(3)).filter(|&millis| millis != 0),
            ends: [4, 7].map(|first| EndActivity {
                claimed: bit(first, 0).then_some(bit(first, 1)),
                moved: bit(first, 2),
                polled_empty: bit(first, 3),
                sent: word(first + 1),
                consumed: word(first + 2),
            }),
            operations: word(10),
            locked_ranks: bit(11, 0).then(|| std::array::from_fn(|rank| bit(12, rank))),
            moved_ranks,
        }))
    }
}
