//! The fabric's memory, and the older values that a reordered read may return. Addresses here
//! count words.
//!
//! A read that overtakes an earlier one is performed before it, and so misses a write that the
//! earlier read could have seen. The memory therefore keeps the previous value of the words that
//! changed last. Time here counts the writes that have landed.

use super::rng::Rng;
use std::ops::Range;

/// How many previous values are kept. An address shares its entry with those a multiple of this away.
const HISTORY: usize = 4096;

pub(super) struct Memory {
    words: Vec<u32>,
    history: Vec<Change>,
    now: u64,
    /// Every read sees the writes that had landed by this time.
    settled: u64,
}

/// The last change of a word.
#[derive(Clone, Copy, Default)]
struct Change {
    at: usize,
    previous: u32,
    time: u64,
    /// A [`bit`] for each port that has read or written the new value, and so cannot go back.
    seen_by: u64,
}

/// Ports that share a bit only see fewer old values.
fn bit(port: usize) -> u64 {
    1 << (port % 64)
}

/// One port's reads since its last read barrier, which a later read may overtake.
pub(super) struct UnorderedReads {
    /// The times of that barrier and of the last read.
    barrier: u64,
    last: u64,
    /// The smallest range that holds all their addresses.
    range: Option<Range<usize>>,
}

impl Memory {
    pub(super) fn new(len: usize) -> Self {
        let history = vec![Change::default(); len.min(HISTORY)];
        Self { words: vec![0; len], history, now: 0, settled: 0 }
    }

    /// The newest value of every word.
    pub(super) fn words(&self) -> &[u32] {
        &self.words
    }

    /// Lands a write of `port`.
    pub(super) fn write(&mut self, port: usize, start: usize, words: &[u32]) {
        self.now += 1;
        for (at, &word) in (start..).zip(words) {
            let previous = std::mem::replace(&mut self.words[at], word);
            let change = &mut self.history[at % HISTORY];
            if previous != word {
                *change = Change { at, previous, time: self.now, seen_by: bit(port) };
            } else if change.at == at {
                change.seen_by |= bit(port);
            }
        }
    }

    /// The word at `at` as `port` reads it: the previous value half the time that it may be.
    #[inline]
    pub(super) fn read(
        &mut self,
        port: usize,
        earlier: &UnorderedReads,
        at: usize,
        rng: &mut Rng,
    ) -> u32 {
        let change = &mut self.history[at % HISTORY];
        if change.at == at && change.seen_by & bit(port) == 0 {
            let may_miss =
                change.time > earlier.barrier.max(self.settled) && change.time <= earlier.last;
            if may_miss && rng.one_in(2) {
                return change.previous;
            }
            change.seen_by |= bit(port);
        }
        self.words[at]
    }

    /// Makes every later read see what has landed.
    pub(super) fn settle(&mut self) {
        self.settled = self.now;
    }
}

impl UnorderedReads {
    /// No reads yet. The first will count as a barrier too, so a new port sees no old values.
    pub(super) const NONE: Self = Self { barrier: u64::MAX, last: 0, range: None };

    /// Adds a read of `range` that has just ended.
    pub(super) fn add(&mut self, memory: &Memory, range: Range<usize>) {
        self.barrier = self.barrier.min(memory.now);
        self.last = memory.now;
        let before = self.range.take().unwrap_or(range.clone());
        self.range = Some(before.start.min(range.start)..before.end.max(range.end));
    }

    /// A read barrier on `window`. It does nothing if the reads were all to one side of that.
    pub(super) fn barrier(&mut self, memory: &Memory, window: Range<usize>) {
        let in_window =
            |read: &mut Range<usize>| read.start < window.end && window.start < read.end;
        self.range.take_if(in_window);
        if self.range.is_none() {
            self.barrier = memory.now;
        }
    }
}
