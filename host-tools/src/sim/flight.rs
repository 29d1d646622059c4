//! One port's writes on their way to memory. Addresses here count words.

use super::rng::Rng;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

/// A write that lands whole.
#[derive(Clone, Copy, Debug)]
struct Unit {
    at: usize,
    len: usize,
    /// Where its words lie in [`Flight::words`], which also orders units by issue.
    data: usize,
    /// It takes one in this many of its chances to land, so that others overtake it.
    reluctance: usize,
}

impl Unit {
    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.at < range.end && range.start < self.at + self.len
    }
}

/// Hashes an address, the same way in every run.
#[derive(Default)]
pub(super) struct Address(u64);

impl Hasher for Address {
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
pub(super) struct Flight {
    /// The units between one barrier and the next. Only those of the first group may land.
    groups: VecDeque<Vec<Unit>>,
    barrier: bool,
    words: Vec<u32>,
    /// The words of a unit, which is aligned to that.
    unit: usize,
    /// How many units are on their way to each aligned place.
    places: HashMap<usize, u32, BuildHasherDefault<Address>>,
    len: usize,
}

/// Where landing words go.
pub(super) type Ground<'a> = &'a mut dyn FnMut(usize, &[u32]);

impl Flight {
    pub(super) fn new(unit: usize) -> Self {
        Self {
            groups: VecDeque::new(),
            barrier: false,
            words: Vec::new(),
            unit,
            places: HashMap::default(),
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether so much has been written since it was last empty that it is time to be so again.
    pub(super) fn is_bloated(&self) -> bool {
        self.words.len() > 1 << 22
    }

    /// Makes everything so far land before anything later.
    pub(super) fn barrier(&mut self) {
        self.barrier = true;
    }

    /// Makes some of what is in flight take far longer, so that it outlasts a restart.
    pub(super) fn linger(&mut self, rng: &mut Rng) {
        for unit in self.groups.iter_mut().flatten().filter(|_| rng.one_in(3)) {
            unit.reluctance = 500;
        }
    }

    /// Sends `words` off in units, but for the one that has the word `lost`.
    pub(super) fn launch(
        &mut self,
        mut at: usize,
        mut words: &[u32],
        lost: Option<usize>,
        rng: &mut Rng,
    ) {
        while !words.is_empty() {
            let len = words.len().min(self.unit - at % self.unit);
            if lost.is_none_or(|lost| !(at..at + len).contains(&lost)) {
                if std::mem::take(&mut self.barrier) || self.groups.is_empty() {
                    self.groups.push_back(Vec::new());
                }
                let unit = Unit {
                    at,
                    len,
                    data: self.words.len(),
                    reluctance: if rng.one_in(24) { 32 } else { 1 },
                };
                self.groups.back_mut().expect("there is a group").push(unit);
                self.words.extend_from_slice(&words[..len]);
                *self.places.entry(at / self.unit).or_default() += 1;
                self.len += 1;
            }
            (at, words) = (at + len, &words[len..]);
        }
    }

    /// Gives one unit the chance to land.
    pub(super) fn land_any(&mut self, rng: &mut Rng, ground: Ground<'_>) {
        let Some(group) = self.groups.front() else { return };
        let index = rng.below(group.len());
        if rng.one_in(group[index].reluctance) {
            self.land(index, ground);
        }
    }

    /// Lands the unit `index` of the first group, or one to the same address that must go first.
    fn land(&mut self, mut index: usize, ground: Ground<'_>) {
        let group = &mut self.groups[0];
        let place = group[index].at / self.unit;
        let bound = self.places.get_mut(&place).expect("every unit is counted");
        let mut alone = *bound == 1;
        while !alone {
            let Unit { at, len, data, .. } = group[index];
            match group.iter().position(|unit| unit.data < data && unit.overlaps(&(at..at + len))) {
                Some(earlier) => index = earlier,
                None => alone = true,
            }
        }
        *bound -= 1;
        if *bound == 0 {
            self.places.remove(&place);
        }
        let unit = group.swap_remove(index);
        ground(unit.at, &self.words[unit.data..][..unit.len]);
        if group.is_empty() {
            self.groups.pop_front();
        }
        self.len -= 1;
        if self.len == 0 {
            self.words.clear();
        }
    }

    /// Lands everything that is bound for `range`, and whatever must go before that.
    pub(super) fn land_within(&mut self, range: Range<usize>, ground: Ground<'_>) {
        let mut places = range.start / self.unit..range.end.div_ceil(self.unit);
        if self.len == 0
            || places.len() < self.len && !places.any(|place| self.places.contains_key(&place))
        {
            return;
        }
        let bound = |group: &Vec<Unit>| group.iter().any(|unit| unit.overlaps(&range));
        let Some(last) = self.groups.iter().rposition(bound) else { return };
        let keep = self.groups.len() - last;
        while self.groups.len() > keep {
            self.land(self.groups[0].len() - 1, ground);
        }
        // Landing moves the group's last unit, so go backwards and look at a place until it is clear.
        let mut index = self.groups[0].len();
        while self.groups.len() == keep && index > 0 {
            match self.groups[0].get(index - 1) {
                Some(unit) if unit.overlaps(&range) => self.land(index - 1, ground),
                _ => index -= 1,
            }
        }
    }
}
