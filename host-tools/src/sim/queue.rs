//! One port's writes in flight: issued, but not yet *landed* in memory. Addresses here count words.

use super::rng::Rng;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

/// A write that lands whole.
#[derive(Clone, Copy, Debug)]
struct Unit {
    at: usize,
    len: usize,
    /// Where its words lie in [`Queue::words`], which also orders units by issue.
    data: usize,
    /// When it is picked, it lands only one time in this many, so that others overtake it.
    delay: usize,
    /// The bits of each word that it writes: all, unless it is part of a word that tore.
    mask: u32,
}

impl Unit {
    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.at < range.end && range.start < self.at + self.len
    }
}

/// Hashes an address, the same way in every run.
#[derive(Default)]
pub(super) struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(self.0 as usize ^ usize::from(byte)));
    }

    fn write_usize(&mut self, address: usize) {
        self.0 = (address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(26);
    }
}

#[derive(Debug)]
pub(super) struct Queue {
    /// The units between one barrier and the next. Only those of the first group may land.
    groups: VecDeque<Vec<Unit>>,
    /// Whether a barrier follows the last group, so that the next unit starts a new one.
    barrier: bool,
    words: Vec<u32>,
    /// The atomic size in words. No unit crosses a multiple of it.
    unit: usize,
    /// Whether the bytes of a word may land apart.
    tears: bool,
    /// How many units are in flight to each place, which is an address divided by the atomic size.
    places: HashMap<usize, u32, BuildHasherDefault<AddressHasher>>,
    len: usize,
}

/// Takes the address, the words and the mask of each unit that lands.
pub(super) type Sink<'a> = &'a mut dyn FnMut(usize, &[u32], u32);

impl Queue {
    /// A queue for writes of which aligned units of `atomic` bytes land whole.
    pub(super) fn new(atomic: usize) -> Self {
        Self {
            groups: VecDeque::new(),
            barrier: false,
            words: Vec::new(),
            unit: atomic.div_ceil(4),
            tears: atomic < 4,
            places: HashMap::default(),
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether it should be drained. It frees the words of its units only when it is empty.
    pub(super) fn is_full(&self) -> bool {
        self.words.len() > 1 << 22
    }

    /// Makes the writes so far to `range` land before any later write. Writes to other addresses
    /// move behind the barrier, where later writes can overtake them.
    pub(super) fn barrier(&mut self, range: Range<usize>) {
        let Some(group) = self.groups.back_mut().filter(|_| !self.barrier) else { return };
        // Whole places stay or move, so writes to one address keep their order.
        let range = range.start - range.start % self.unit..range.end.next_multiple_of(self.unit);
        if !group.iter().any(|unit| unit.overlaps(&range)) {
            return;
        }
        let others: Vec<_> = group.extract_if(.., |unit| !unit.overlaps(&range)).collect();
        if others.is_empty() {
            self.barrier = true;
        } else {
            self.groups.push_back(others);
        }
    }

    /// Makes some of what is in flight take far longer, so that it outlasts a restart.
    pub(super) fn delay_some(&mut self, rng: &mut Rng) {
        for unit in self.groups.iter_mut().flatten().filter(|_| rng.one_in(3)) {
            unit.delay = 500;
        }
    }

    /// Splits a write into units and queues them, except the one that holds the address `lost`.
    pub(super) fn push(
        &mut self,
        mut at: usize,
        mut words: &[u32],
        lost: Option<usize>,
        rng: &mut Rng,
    ) {
        let is_long = words.len() > 4;
        while !words.is_empty() {
            let len = words.len().min(self.unit - at % self.unit);
            if lost.is_none_or(|lost| !(at..at + len).contains(&lost)) {
                if std::mem::take(&mut self.barrier) || self.groups.is_empty() {
                    self.groups.push_back(Vec::new());
                }
                // A long write tears in only some of its words, which keeps the queue short.
                let mut first = u32::MAX;
                if self.tears && rng.one_in(if is_long { 8 } else { 2 }) {
                    let bytes = 1 + rng.below(14);
                    first = u32::from_le_bytes(
                        [1, 2, 4, 8].map(|bit| u8::from(bytes & bit != 0) * 0xFF),
                    );
                }
                for mask in [first, !first].into_iter().filter(|&mask| mask != 0) {
                    let delay = if rng.one_in(24) { 32 } else { 1 };
                    let unit = Unit { at, len, data: self.words.len(), delay, mask };
                    self.groups.back_mut().expect("there is a group").push(unit);
                    *self.places.entry(at / self.unit).or_default() += 1;
                    self.len += 1;
                }
                self.words.extend_from_slice(&words[..len]);
            }
            at += len;
            words = &words[len..];
        }
    }

    /// Picks a unit that may land, and lands it unless it is delayed.
    pub(super) fn land_any(&mut self, rng: &mut Rng, sink: Sink<'_>) {
        let Some(group) = self.groups.front() else { return };
        let index = rng.below(group.len());
        if rng.one_in(group[index].delay) {
            self.land(index, sink);
        }
    }

    /// Lands the unit `index` of the first group, or one to the same address that must go first.
    fn land(&mut self, mut index: usize, sink: Sink<'_>) {
        let group = &mut self.groups[0];
        let place = group[index].at / self.unit;
        let in_flight = self.places.get_mut(&place).expect("every unit is counted");
        let mut is_oldest = *in_flight == 1;
        while !is_oldest {
            let Unit { at, len, data, mask, .. } = group[index];
            let shares_bytes =
                |unit: &Unit| unit.overlaps(&(at..at + len)) && unit.mask & mask != 0;
            match group.iter().position(|unit| unit.data < data && shares_bytes(unit)) {
                Some(earlier) => index = earlier,
                None => is_oldest = true,
            }
        }
        *in_flight -= 1;
        if *in_flight == 0 {
            self.places.remove(&place);
        }
        let unit = group.swap_remove(index);
        sink(unit.at, &self.words[unit.data..][..unit.len], unit.mask);
        if group.is_empty() {
            self.groups.pop_front();
        }
        self.len -= 1;
        if self.len == 0 {
            self.words.clear();
        }
    }

    /// Lands every write to `range`, and whatever must land before those.
    pub(super) fn land_within(&mut self, range: Range<usize>, sink: Sink<'_>) {
        let mut places = range.start / self.unit..range.end.div_ceil(self.unit);
        if self.len == 0
            || places.len() < self.len && !places.any(|place| self.places.contains_key(&place))
        {
            return;
        }
        let touches_range = |group: &Vec<Unit>| group.iter().any(|unit| unit.overlaps(&range));
        let Some(last) = self.groups.iter().rposition(touches_range) else { return };
        let keep = self.groups.len() - last;
        while self.groups.len() > keep {
            self.land(self.groups[0].len() - 1, sink);
        }
        // Landing a unit moves the group's last one into its index, so go backwards, and look at an
        // index again after each landing.
        let mut index = self.groups[0].len();
        while self.groups.len() == keep && index > 0 {
            match self.groups[0].get(index - 1) {
                Some(unit) if unit.overlaps(&range) => self.land(index - 1, sink),
                _ => index -= 1,
            }
        }
    }
}
