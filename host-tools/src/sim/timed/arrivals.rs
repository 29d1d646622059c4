//! The receiving side of one direction: bursts that are on their way, and how they land.

use super::spec::FabricSpec;
use super::transmitter::Burst;
use super::wire::{Time, time};
use crate::sim::{queue::Queue, rng::Rng};
use std::collections::VecDeque;

/// A torn burst starts to land this fraction of the latency before it is due.
const SKEW: Time = 32;
/// Bursts are no longer added to those that land together once they have this many bytes.
const TOGETHER: usize = 16 << 10;
const EVERYWHERE: std::ops::Range<usize> = 0..usize::MAX / 8;

/// Takes each piece that lands.
pub(super) type Sink<'a> = &'a mut dyn FnMut(Piece<'_>);

/// Whole words that land at once, or some bytes of one word.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub at: usize,
    pub data: &'a [u8],
    /// The bits of each word that it writes.
    mask: u32,
}

impl Piece<'_> {
    /// How many bytes it writes.
    pub(super) fn len(&self) -> usize {
        self.data.len() / 4 * (self.mask.count_ones() as usize / 8)
    }

    /// If it is part of one word, the bits that it leaves alone and those that it sets.
    pub(super) fn torn_word(&self) -> Option<[u32; 2]> {
        let word = u32::from_le_bytes(*self.data.first_chunk()?);
        (self.mask != u32::MAX).then_some([!self.mask, word & self.mask])
    }
}

#[derive(Default)]
pub(super) struct Arrivals {
    /// Each burst with the time by which all of it is visible, earliest first.
    bursts: VecDeque<(Time, Burst)>,
    /// What has begun to land, and when the rest is due.
    torn: Option<Box<(Time, Queue)>>,
}

/// How bursts are torn and reordered.
pub(super) struct Tearing {
    rng: Rng,
    atomic: usize,
    skew: Time,
}

impl Tearing {
    pub(super) fn new(spec: &FabricSpec, seed: u64) -> Self {
        Self { rng: Rng(seed), atomic: spec.guarantees.atomic(), skew: time(spec.latency) / SKEW }
    }

    /// Splits `bursts` into units. Long accesses mostly get larger units than the atomic size, which
    /// is many times faster.
    fn split(&mut self, bursts: &[Burst]) -> Queue {
        let bytes: usize = bursts.iter().map(Burst::len).sum();
        let accesses: usize = bursts.iter().map(|burst| burst.accesses().len()).sum();
        let coarse = (bytes / accesses / 16).next_power_of_two().min(4096);
        let unit = if self.rng.one_in(32) { self.atomic } else { self.atomic.max(coarse) };
        let mut queue = Queue::new(unit);
        let mut barriers = 0;
        let mut words = Vec::new();
        for (access, data) in bursts.iter().flat_map(Burst::accesses) {
            if std::mem::replace(&mut barriers, access.barriers) != access.barriers {
                queue.barrier(EVERYWHERE);
            }
            words.clear();
            words.extend(data.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            queue.push(access.at / 4, &words, None, &mut self.rng);
        }
        queue
    }

    /// Lands units in any order that the barriers allow, until `keep` are left.
    fn land(&mut self, queue: &mut Queue, keep: usize, sink: Sink<'_>) {
        let mut bytes = Vec::new();
        while queue.len() > keep {
            queue.land_any(&mut self.rng, &mut |at, words, mask| {
                bytes.clear();
                bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
                sink(Piece { at: at * 4, data: &bytes, mask });
            });
        }
    }
}

impl Arrivals {
    /// Adds a burst that is `due` no earlier than those before it.
    pub(super) fn push(&mut self, due: Time, burst: Burst) {
        self.bursts.push_back((due, burst));
    }

    /// When [`Arrivals::land`] is to be called next.
    pub(super) fn next_time(&self, tearing: Option<&Tearing>) -> Option<Time> {
        let skew = tearing.map_or(0, |tearing| tearing.skew);
        let rest = self.torn.as_ref().map(|torn| torn.0);
        rest.or(self.bursts.front().map(|(due, _)| due.saturating_sub(skew)))
    }

    /// Lands the next burst whole. With `tearing`, one call lands some of the next few bursts, and
    /// the next call the rest.
    pub(super) fn land(&mut self, tearing: Option<&mut Tearing>, sink: Sink<'_>) {
        let Some(tearing) = tearing else {
            if let Some((_, burst)) = self.bursts.pop_front() {
                for (access, data) in burst.accesses() {
                    sink(Piece { at: access.at, data, mask: u32::MAX });
                }
            }
            return;
        };
        if let Some(mut torn) = self.torn.take() {
            return tearing.land(&mut torn.1, 0, sink);
        }
        let Some(&(first_due, _)) = self.bursts.front() else { return };
        let mut bursts = Vec::new();
        let mut last_due = first_due;
        let mut bytes = 0;
        while let Some((due, burst)) = self.bursts.pop_front() {
            if due > first_due + tearing.skew || bytes >= TOGETHER {
                self.bursts.push_front((due, burst));
                break;
            }
            last_due = due;
            bytes += burst.len();
            bursts.push(burst);
        }
        let mut queue = tearing.split(&bursts);
        // A message that lacks only a few units is the likeliest to be taken for whole.
        let most = if tearing.rng.one_in(2) { queue.len().min(4) } else { queue.len() };
        let keep = 1 + tearing.rng.below(most);
        tearing.land(&mut queue, keep, sink);
        self.torn = Some(Box::new((last_due, queue)));
    }
}
