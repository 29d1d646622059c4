//! The fabric's memory, and when writes reach it. Addresses here count words.

use super::trace::{Event, Trace};
use super::{Counts, Mishap, PortError, Profile, cache::Lines, flight::Flight, rng::Rng};
use std::ops::Range;

pub(super) struct State {
    pub memory: Vec<u32>,
    pub ends: Vec<End>,
    pub rng: Rng,
    pub trace: Trace,
    /// The ports that may have writes in flight.
    busy: Vec<usize>,
    /// How readily writes land at present, from not at all to in floods.
    pace: usize,
}

/// The state of one port.
pub(super) struct End {
    pub profile: Profile,
    pub counts: Counts,
    pub flight: Flight,
    pub cache: Lines,
    /// A mishap to come, after this many accesses.
    pub planned: Option<(u64, Mishap)>,
    pub struck: Option<Mishap>,
    /// Where a write must go to be lost or spoilt.
    pub aim: Range<usize>,
    listed: bool,
}

impl State {
    pub(super) fn new(seed: u64, size: usize) -> Self {
        let (memory, trace) = (vec![0; size / 4], Trace::new(seed));
        Self { memory, ends: Vec::new(), rng: Rng(seed), trace, busy: Vec::new(), pace: 1 }
    }

    /// The new port's number, and the memory's size in bytes.
    pub(super) fn add_port(&mut self, profile: Profile) -> (usize, usize) {
        // A cache writes back whole lines.
        let flight = Flight::new(profile.guarantees.atomic().max(profile.cache_line) / 4);
        let (counts, cache) = Default::default();
        self.ends.push(End {
            profile,
            counts,
            flight,
            cache,
            planned: None,
            struck: None,
            aim: 0..0,
            listed: false,
        });
        (self.ends.len() - 1, self.memory.len() * 4)
    }

    pub(super) fn note(&mut self, port: usize, what: &'static str, at: usize, words: &[u32]) {
        let last = words.last().copied().unwrap_or(0);
        self.trace.push(Event { port, what, at, words: words.len(), last });
    }

    /// Runs `land` on the port's writes in flight, with the memory as their ground.
    fn landing(
        &mut self,
        port: usize,
        land: impl FnOnce(&mut Flight, &mut Rng, super::flight::Ground<'_>),
    ) {
        let Self { memory, ends, rng, trace, .. } = self;
        land(&mut ends[port].flight, rng, &mut |at, words| {
            memory[at..at + words.len()].copy_from_slice(words);
            trace.push(Event {
                port,
                what: "lands",
                at,
                words: words.len(),
                last: words[words.len() - 1],
            });
        });
    }

    pub(super) fn land_within(&mut self, port: usize, range: Range<usize>) {
        self.landing(port, |flight, _, ground| flight.land_within(range, ground));
    }

    pub(super) fn settle(&mut self) {
        (0..self.ends.len()).for_each(|port| self.land_within(port, 0..self.memory.len()));
    }

    /// Lets a moment pass, in which some writes may land.
    fn tick(&mut self) {
        if self.busy.is_empty() {
            return;
        }
        if self.rng.one_in(24) {
            self.pace = self.rng.below(5);
        }
        let index = self.rng.below(self.busy.len());
        let port = self.busy[index];
        let chances = match self.pace {
            0 => 0,
            1 => self.rng.below(2),
            2 => self.rng.below(4),
            _ => self.rng.below(4 + self.ends[port].flight.len() / 2),
        };
        self.landing(port, |flight, rng, ground| {
            (0..chances).for_each(|_| flight.land_any(rng, ground))
        });
        if self.ends[port].flight.len() == 0 {
            self.ends[port].listed = false;
            self.busy.swap_remove(index);
        }
    }

    /// Starts an access, and says whether the port's link is up.
    pub(super) fn begin(&mut self, port: usize) -> Result<bool, PortError> {
        self.tick();
        match &mut self.ends[port].planned {
            Some((0, mishap)) => {
                let mishap = *mishap;
                let end = &mut self.ends[port];
                (end.planned, end.struck) = (None, Some(mishap));
                if mishap == Mishap::Reset {
                    end.cache.clear();
                    self.ends.iter_mut().for_each(|end| end.flight.linger(&mut self.rng));
                }
                let what = match mishap {
                    Mishap::LostWrite => "will lose a write",
                    Mishap::FlippedBit => "will flip a bit",
                    Mishap::LinkDown => "goes down",
                    Mishap::Reset => "is reset",
                };
                self.note(port, what, 0, &[]);
            }
            Some((accesses, _)) => *accesses -= 1,
            None => {}
        }
        match self.ends[port].struck {
            Some(Mishap::Reset) => Err(PortError::Reset),
            struck => Ok(struck != Some(Mishap::LinkDown)),
        }
    }

    pub(super) fn read(
        &mut self,
        port: usize,
        at: usize,
        words: &mut [u32],
    ) -> Result<(), PortError> {
        let up = self.begin(port)?;
        let end = &mut self.ends[port];
        end.counts.reads += 1;
        end.counts.read_bytes += 4 * words.len() as u64;
        if !up {
            words.fill(u32::MAX);
        } else if end.profile.cache_line != 0 {
            (at..)
                .zip(words.iter_mut())
                .for_each(|(at, word)| *word = *self.cached_word(port, at, false));
            self.stray(port, at);
        } else {
            // A port sees its own writes.
            self.land_within(port, at..at + words.len());
            self.sample(at, words);
        }
        self.note(port, "reads", at, words);
        Ok(())
    }

    /// Copies words out in a random order, while writes go on landing.
    fn sample(&mut self, at: usize, words: &mut [u32]) {
        if self.busy.is_empty() || words.len() == 1 {
            return words.copy_from_slice(&self.memory[at..at + words.len()]);
        }
        let cycle = words.len().next_power_of_two();
        let (start, stride) = (self.rng.below(cycle), self.rng.below(cycle) | 1);
        let pause = self.rng.below(cycle.min(64)) + 1;
        for step in 0..cycle {
            let index = start.wrapping_add(step.wrapping_mul(stride)) & (cycle - 1);
            if let Some(word) = words.get_mut(index) {
                *word = self.memory[at + index];
            }
            if step % 64 == pause - 1 {
                self.tick();
            }
        }
    }

    pub(super) fn write(
        &mut self,
        port: usize,
        at: usize,
        words: &mut [u32],
    ) -> Result<(), PortError> {
        let up = self.begin(port)?;
        self.note(port, "writes", at, words);
        let end = &mut self.ends[port];
        end.counts.writes += 1;
        end.counts.written_bytes += 4 * words.len() as u64;
        if up && end.profile.cache_line != 0 {
            (at..)
                .zip(words.iter())
                .for_each(|(at, word)| *self.cached_word(port, at, true) = *word);
            self.stray(port, at);
        } else if up {
            self.launch(port, at, words);
        }
        Ok(())
    }

    /// Puts words in flight.
    pub(super) fn launch(&mut self, port: usize, at: usize, words: &mut [u32]) {
        if words.is_empty() {
            return;
        }
        if self.ends[port].flight.is_bloated() {
            self.land_within(port, 0..self.memory.len());
        }
        let (end, mut lost) = (&mut self.ends[port], None);
        let aimed = end.aim.contains(&at);
        match end
            .struck
            .take_if(|mishap| aimed && matches!(mishap, Mishap::LostWrite | Mishap::FlippedBit))
        {
            Some(Mishap::LostWrite) => lost = Some(at + self.rng.below(words.len())),
            Some(_) => words[self.rng.below(words.len())] ^= 1 << self.rng.below(32),
            None => {}
        }
        end.flight.launch(at, words, lost, &mut self.rng);
        if !std::mem::replace(&mut end.listed, true) {
            self.busy.push(port);
        }
    }
}
