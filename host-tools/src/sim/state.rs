//! What all ports share, and what happens on each access. Addresses here count words.

use super::memory::{Memory, UnorderedReads};
use super::profile::{Mishap, Profile};
use super::queue::{Queue, Sink};
use super::trace::{Event, Trace};
use super::{cache::Cache, counts::Counts, error::PortError, rng::Rng};
use std::{fmt, ops::Range};

pub(super) struct State {
    pub ports: Vec<PortState>,
    pub trace: Trace,
    memory: Memory,
    rng: Rng,
    /// The ports that may have writes in flight.
    busy: Vec<usize>,
    /// How fast writes land at present: from 0, not at all, to 4, up to half of a queue at once.
    pace: usize,
}

pub(super) struct PortState {
    pub profile: Profile,
    pub counts: Counts,
    pub queue: Queue,
    /// A mishap to come, after this many accesses.
    pub planned: Option<(u64, Mishap)>,
    /// The mishap that is in effect.
    pub mishap: Option<Mishap>,
    /// Where a write must go to be lost, or to have a bit flipped.
    pub mishap_range: Range<usize>,
    reads: UnorderedReads,
    cache: Cache,
    /// Whether [`State::busy`] lists it.
    is_busy: bool,
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").finish_non_exhaustive()
    }
}

impl State {
    pub(super) fn new(seed: u64, size: usize) -> Self {
        Self {
            ports: Vec::new(),
            trace: Trace::new(seed),
            memory: Memory::new(size / 4),
            rng: Rng(seed),
            busy: Vec::new(),
            pace: 1,
        }
    }

    /// The memory's size in bytes.
    pub(super) fn size(&self) -> usize {
        self.memory.words().len() * 4
    }

    /// Adds a port, and returns its number.
    pub(super) fn add_port(&mut self, profile: Profile) -> usize {
        self.ports.push(PortState {
            profile,
            counts: Counts::default(),
            // A cache writes back whole lines.
            queue: Queue::new(profile.guarantees.atomic().max(profile.cache_line)),
            planned: None,
            mishap: None,
            mishap_range: 0..0,
            reads: UnorderedReads::NONE,
            cache: Cache::new(profile.cache_line),
            is_busy: false,
        });
        self.ports.len() - 1
    }

    /// Adds an event to the trace.
    pub(super) fn record(&mut self, port: usize, what: &'static str, at: usize, words: &[u32]) {
        self.trace.push(Event::new(port, what, at, words));
    }

    /// Calls `land` with the port's queue, and a sink that writes to the memory.
    fn with_queue(&mut self, port: usize, land: impl FnOnce(&mut Queue, &mut Rng, Sink<'_>)) {
        let Self { memory, ports, rng, trace, .. } = self;
        land(&mut ports[port].queue, rng, &mut |at, words, mask| {
            let torn = [memory.words()[at] & !mask | words[0] & mask];
            let (what, words) =
                if mask == u32::MAX { ("lands", words) } else { ("tears", &torn[..]) };
            memory.write(port, at, words);
            trace.push(Event::new(port, what, at, words));
        });
    }

    /// Lands the port's writes to `range`.
    pub(super) fn land_within(&mut self, port: usize, range: Range<usize>) {
        self.with_queue(port, |queue, _, sink| queue.land_within(range, sink));
    }

    fn land_all(&mut self, port: usize) {
        self.land_within(port, 0..self.memory.words().len());
    }

    pub(super) fn settle(&mut self) {
        (0..self.ports.len()).for_each(|port| self.land_all(port));
        self.memory.settle();
    }

    /// Keeps the port's later reads from overtaking its earlier reads of `window`.
    pub(super) fn order_reads(&mut self, port: usize, window: Range<usize>) {
        self.ports[port].reads.barrier(&self.memory, window);
    }

    /// Lets a moment pass, in which some writes of one port may land.
    fn tick(&mut self) {
        if self.busy.is_empty() {
            return;
        }
        if self.rng.one_in(24) {
            self.pace = self.rng.below(5);
        }
        let index = self.rng.below(self.busy.len());
        let port = self.busy[index];
        let attempts = match self.pace {
            0 => 0,
            1 => self.rng.below(2),
            2 => self.rng.below(4),
            _ => self.rng.below(4 + self.ports[port].queue.len() / 2),
        };
        self.with_queue(port, |queue, rng, sink| {
            (0..attempts).for_each(|_| queue.land_any(rng, sink))
        });
        if self.ports[port].queue.len() == 0 {
            self.ports[port].is_busy = false;
            self.busy.swap_remove(index);
        }
    }

    /// Starts an access, and says whether the port's link is up.
    pub(super) fn begin_access(&mut self, port: usize) -> Result<bool, PortError> {
        self.tick();
        match self.ports[port].planned {
            Some((0, mishap)) => self.begin_mishap(port, mishap),
            Some((accesses, mishap)) => self.ports[port].planned = Some((accesses - 1, mishap)),
            None => {}
        }
        match self.ports[port].mishap {
            Some(Mishap::Reset) => Err(PortError::Reset),
            mishap => Ok(mishap != Some(Mishap::LinkDown)),
        }
    }

    fn begin_mishap(&mut self, port: usize, mishap: Mishap) {
        self.ports[port].planned = None;
        self.ports[port].mishap = Some(mishap);
        if mishap == Mishap::Reset {
            self.ports[port].cache.clear();
            self.ports[port].reads = UnorderedReads::NONE;
            self.ports.iter_mut().for_each(|port| port.queue.delay_some(&mut self.rng));
        }
        let what = match mishap {
            Mishap::LostWrite => "will lose a write",
            Mishap::FlippedBit => "will flip a bit",
            Mishap::LinkDown => "goes down",
            Mishap::Reset => "is reset",
        };
        self.record(port, what, 0, &[]);
    }

    pub(super) fn read(
        &mut self,
        port: usize,
        start: usize,
        words: &mut [u32],
    ) -> Result<(), PortError> {
        let is_up = self.begin_access(port)?;
        let counts = &mut self.ports[port].counts;
        counts.reads += 1;
        counts.read_bytes += 4 * words.len() as u64;
        if !is_up {
            words.fill(u32::MAX);
        } else if self.has_cache(port) {
            for (at, word) in (start..).zip(words.iter_mut()) {
                *word = *self.cached_word(port, at, false);
            }
            self.evict_or_prefetch(port, start);
        } else {
            let range = start..start + words.len();
            // A port sees its own writes.
            self.land_within(port, range.clone());
            self.sample(port, start, words);
            self.ports[port].reads.add(&self.memory, range);
        }
        self.record(port, "reads", start, words);
        Ok(())
    }

    #[inline]
    fn sample_word(&mut self, port: usize, at: usize) -> u32 {
        self.memory.read(port, &self.ports[port].reads, at, &mut self.rng)
    }

    /// Copies words out in a random order, while writes go on landing.
    fn sample(&mut self, port: usize, start: usize, words: &mut [u32]) {
        if self.busy.is_empty() || words.len() == 1 {
            return (start..).zip(words).for_each(|(at, word)| *word = self.sample_word(port, at));
        }
        // An odd stride visits every index below a power of two once.
        let cycle = words.len().next_power_of_two();
        let first = self.rng.below(cycle);
        let stride = self.rng.below(cycle) | 1;
        let tick_at = self.rng.below(cycle.min(64));
        for step in 0..cycle {
            let index = first.wrapping_add(step.wrapping_mul(stride)) & (cycle - 1);
            if let Some(word) = words.get_mut(index) {
                *word = self.sample_word(port, start + index);
            }
            if step % 64 == tick_at {
                self.tick();
            }
        }
    }

    pub(super) fn write(
        &mut self,
        port: usize,
        start: usize,
        words: &mut [u32],
    ) -> Result<(), PortError> {
        let is_up = self.begin_access(port)?;
        self.record(port, "writes", start, words);
        let counts = &mut self.ports[port].counts;
        counts.writes += 1;
        counts.written_bytes += 4 * words.len() as u64;
        if is_up && self.has_cache(port) {
            for (at, &word) in (start..).zip(words.iter()) {
                *self.cached_word(port, at, true) = word;
            }
            self.evict_or_prefetch(port, start);
        } else if is_up {
            self.issue(port, start, words);
        }
        Ok(())
    }

    /// Puts a write in flight, after any mishap that waits for one has spoilt it.
    fn issue(&mut self, port: usize, at: usize, words: &mut [u32]) {
        if self.ports[port].queue.is_full() {
            self.land_all(port);
        }
        let state = &mut self.ports[port];
        let in_range = state.mishap_range.contains(&at);
        let spoils_write = |mishap: &mut Mishap| {
            in_range && matches!(mishap, Mishap::LostWrite | Mishap::FlippedBit)
        };
        let mut lost = None;
        match state.mishap.take_if(spoils_write) {
            Some(Mishap::LostWrite) => lost = Some(at + self.rng.below(words.len())),
            Some(_) => words[self.rng.below(words.len())] ^= 1 << self.rng.below(32),
            None => {}
        }
        state.queue.push(at, words, lost, &mut self.rng);
        if !std::mem::replace(&mut state.is_busy, true) {
            self.busy.push(port);
        }
    }

    fn has_cache(&self, port: usize) -> bool {
        self.ports[port].profile.cache_line != 0
    }

    /// The word at `at` in the port's cache, which fetches its line if it has to.
    fn cached_word(&mut self, port: usize, at: usize, dirty: bool) -> &mut u32 {
        if let Some(line) = self.ports[port].cache.miss(at) {
            let line = line.start..line.end.min(self.memory.words().len());
            self.land_within(port, line.clone());
            self.ports[port].cache.insert(line.start, &self.memory.words()[line]);
        }
        self.ports[port].cache.word(at, dirty)
    }

    /// Writes back the dirty lines that `range` touches. With `invalidate`, it drops all of them.
    pub(super) fn clean(&mut self, port: usize, range: Range<usize>, invalidate: bool) {
        for mut run in self.ports[port].cache.clean(range, invalidate) {
            self.issue(port, run.at, &mut run.words);
        }
    }

    /// Now and then evicts or prefetches a line, more often one that is `near` an access.
    fn evict_or_prefetch(&mut self, port: usize, near: usize) {
        let len = self.memory.words().len();
        let nearby = (near + self.rng.below(512)).saturating_sub(128);
        let at = if self.rng.one_in(4) { self.rng.below(len) } else { nearby };
        match self.rng.below(8) {
            _ if at >= len => {}
            0 => self.clean(port, at..at + 1, true),
            1 => _ = self.cached_word(port, at, false),
            _ => {}
        }
    }
}
