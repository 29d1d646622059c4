//! The state of a model: its memory, its ranks, and the events that are to come.
//!
//! Events are handled in order of time. A rank's clock runs ahead of them while it is polled, so it
//! may miss a write that lands meanwhile. That write then has it polled again, when its clock says.

use super::arrivals::{Arrivals, Tearing};
use super::network::{Hop, Network, Next, Pair};
use super::spec::FabricSpec;
use super::transmitter::{Burst, Transmitter};
use super::wire::{Passage, Time, time};
use crate::window::Order;
use dataflag_core::wait::Stop;
use memmap2::MmapMut;
use std::{collections::BTreeMap, ops::Range};

/// A task that is pending this many times in a row, and neither writes nor waits, is taken to wait.
/// One that pauses this often within one poll has made a blocking call, which times out.
const MAX_SPINS: u32 = 100_000;

enum Event {
    /// The first byte of a burst reaches a wire.
    Reach {
        pair: Pair,
        hop: Hop,
        passage: Passage,
        burst: Burst,
    },
    Land(Pair),
    Poll(usize),
}

/// The order of events. At one time, everything lands before any rank looks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    time: Time,
    is_poll: bool,
    number: u64,
}

pub(super) struct Rank {
    pub transmitter: Transmitter,
    /// The rank that its burst goes to.
    receiver: usize,
    /// Whether its task is pending until a write lands in its inbox.
    waits: bool,
    /// Whether nothing is left to wait for, so that its waits time out.
    stalled: bool,
    /// The polls in a row in which it did nothing.
    spins: u32,
}

pub(super) struct State {
    pub spec: FabricSpec,
    pub memory: MmapMut,
    pub inbox_size: usize,
    pub ranks: Vec<Rank>,
    pub tearing: Option<Tearing>,
    /// Whether time passes. If not, writes land at once.
    pub running: bool,
    /// When the last task of the last run ended.
    pub elapsed: Time,
    network: Network,
    /// By sender, and then by receiver.
    arrivals: Vec<Arrivals>,
    events: BTreeMap<Key, Event>,
    scheduled: u64,
    /// What the task that is being polled has done: how often it paused, and whether it wrote.
    pauses: u32,
    wrote: bool,
    /// Whether a write has landed, or a task ended, since the last stall.
    moved: bool,
}

impl State {
    pub(super) fn new(spec: FabricSpec, ranks: usize, inbox_size: usize, memory: MmapMut) -> Self {
        let mut state = Self {
            spec,
            memory,
            inbox_size,
            ranks: Vec::new(),
            tearing: None,
            running: false,
            elapsed: 0,
            network: Network::new(spec, ranks),
            arrivals: (0..ranks * ranks).map(|_| Arrivals::default()).collect(),
            events: BTreeMap::new(),
            scheduled: 0,
            pauses: 0,
            wrote: false,
            moved: false,
        };
        state.reset_clocks(ranks);
        state
    }

    fn reset_clocks(&mut self, ranks: usize) {
        let rank = |receiver| {
            let transmitter = Transmitter::new(self.spec);
            Rank { transmitter, receiver, waits: false, stalled: false, spins: 0 }
        };
        self.ranks = (0..ranks).map(rank).collect();
        self.network = Network::new(self.spec, ranks);
    }

    /// Starts a run at time 0, in which the first `tasks` ranks have a task.
    pub(super) fn start(&mut self, tasks: usize) {
        self.reset_clocks(self.ranks.len());
        self.running = true;
        self.elapsed = 0;
        self.moved = true;
        (0..tasks).for_each(|rank| self.schedule(0, Event::Poll(rank)));
    }

    fn schedule(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        let is_poll = matches!(event, Event::Poll(_));
        self.events.insert(Key { time, is_poll, number: self.scheduled }, event);
    }

    /// Handles events until a rank is to be polled. Gives `None` once nothing more can happen.
    pub(super) fn next_rank(&mut self) -> Option<usize> {
        loop {
            let Some((Key { time, .. }, event)) = self.events.pop_first() else {
                self.stall().then_some(())?;
                continue;
            };
            match event {
                Event::Reach { pair, hop, passage, burst } => self.carry(pair, hop, passage, burst),
                Event::Land(pair) => self.land(pair, time),
                Event::Poll(rank) => {
                    let clock = &mut self.ranks[rank].transmitter.clock;
                    *clock = time.max(*clock);
                    self.pauses = 0;
                    self.wrote = false;
                    return Some(rank);
                }
            }
        }
    }

    /// Makes every wait time out, and says whether that may change anything.
    fn stall(&mut self) -> bool {
        if !std::mem::take(&mut self.moved) {
            return false;
        }
        let now = self.ranks.iter().map(|rank| rank.transmitter.clock).max().unwrap_or(0);
        for rank in 0..self.ranks.len() {
            self.ranks[rank].stalled = true;
            self.wake(rank, now);
        }
        true
    }

    /// Ends the poll of the task of `rank`, which is `done` or pending.
    pub(super) fn end_poll(&mut self, rank: usize, done: bool) {
        self.flush(rank);
        let own = &mut self.ranks[rank];
        let clock = own.transmitter.clock;
        own.spins = if self.wrote || self.pauses != 0 { 0 } else { own.spins + 1 };
        if done {
            self.elapsed = self.elapsed.max(clock);
            self.moved = true;
        } else if self.pauses != 0 || own.spins >= MAX_SPINS {
            own.waits = true;
        } else {
            self.schedule(clock, Event::Poll(rank));
        }
    }

    /// Notes that `rank` has found nothing, and fails if nothing can come.
    pub(super) fn pause(&mut self, rank: usize) -> Result<(), Stop> {
        if !self.running || self.ranks[rank].stalled {
            return Err(Stop::Timeout);
        }
        self.pauses += 1;
        if self.pauses < MAX_SPINS { Ok(()) } else { Err(Stop::Timeout) }
    }

    fn wake(&mut self, rank: usize, now: Time) {
        if std::mem::take(&mut self.ranks[rank].waits) {
            self.schedule(now.max(self.ranks[rank].transmitter.clock), Event::Poll(rank));
        }
    }

    /// Whether the byte `at` can be read, and is written at once, by `rank`.
    #[inline]
    pub(super) fn is_local(&self, rank: usize, at: usize) -> bool {
        !self.running || at.wrapping_sub(rank * self.inbox_size) < self.inbox_size
    }

    /// Writes `data`, padded with zeros to whole words.
    pub(super) fn write(&mut self, rank: usize, mut at: usize, mut data: &[u8]) {
        while !data.is_empty() {
            let owner = at / self.inbox_size;
            let (piece, rest) = data.split_at(data.len().min((owner + 1) * self.inbox_size - at));
            if self.is_local(rank, at) {
                let padded = &mut self.memory[at..at + piece.len().next_multiple_of(4)];
                let (bytes, padding) = padded.split_at_mut(piece.len());
                bytes.copy_from_slice(piece);
                padding.fill(0);
            } else {
                self.send(Pair { from: rank, to: owner }, at, piece);
            }
            at += piece.len();
            data = rest;
        }
    }

    fn send(&mut self, Pair { from, to }: Pair, at: usize, data: &[u8]) {
        if self.ranks[from].receiver != to {
            self.flush(from);
            self.ranks[from].receiver = to;
        }
        self.wrote = true;
        self.ranks[from].transmitter.write(at, data);
        if self.ranks[from].transmitter.is_full() {
            self.send_burst(from);
        }
    }

    /// Sends what `rank` has written so far.
    pub(super) fn flush(&mut self, rank: usize) {
        self.ranks[rank].transmitter.end_write();
        self.send_burst(rank);
    }

    fn send_burst(&mut self, from: usize) {
        let Rank { transmitter, receiver, .. } = &mut self.ranks[from];
        if let Some(burst) = transmitter.take_burst() {
            let pair = Pair { from, to: *receiver };
            // Only this rank uses its first wire, so that can be booked ahead of the events.
            let passage = Passage::at(transmitter.clock);
            self.carry(pair, Hop::Out, passage, burst);
        }
    }

    /// A fence of `rank` on the bytes `window`. It is free if they are all its own.
    pub(super) fn fence(&mut self, rank: usize, window: Range<usize>) {
        let owners = window.start / self.inbox_size..window.end.div_ceil(self.inbox_size);
        if !self.running || owners.is_empty() || owners == (rank..rank + 1) {
            return;
        }
        self.flush(rank);
        let transmitter = &mut self.ranks[rank].transmitter;
        self.network.fence(rank, owners, transmitter.clock);
        transmitter.clock += time(self.spec.fence);
        transmitter.barrier(Order::Fenced);
    }

    /// Keeps `rank` busy for `work`.
    pub(super) fn spend(&mut self, rank: usize, work: Time) {
        self.flush(rank);
        self.wrote |= work != 0;
        self.ranks[rank].transmitter.clock += work;
    }

    fn carry(&mut self, pair: Pair, hop: Hop, passage: Passage, burst: Burst) {
        match self.network.carry(pair, hop, passage, burst.wire_bytes) {
            Next::Hop(hop, passage) => {
                self.schedule(passage.first, Event::Reach { pair, hop, passage, burst });
            }
            Next::Due(due) => {
                let arrivals = &mut self.arrivals[pair.from * self.ranks.len() + pair.to];
                let was_idle = arrivals.next_time(None).is_none();
                arrivals.push(due, burst);
                if let Some(time) = arrivals.next_time(self.tearing.as_ref()).filter(|_| was_idle) {
                    self.schedule(time, Event::Land(pair));
                }
            }
        }
    }

    fn land(&mut self, pair: Pair, now: Time) {
        let arrivals = &mut self.arrivals[pair.from * self.ranks.len() + pair.to];
        let memory = &mut self.memory;
        arrivals.land(self.tearing.as_mut(), &mut |piece| {
            let bytes = &mut memory[piece.at..][..piece.data.len()];
            match (piece.torn_word(), bytes.first_chunk_mut()) {
                (Some([kept, set]), Some(word)) => {
                    *word = (u32::from_le_bytes(*word) & kept | set).to_le_bytes();
                }
                _ => bytes.copy_from_slice(piece.data),
            }
        });
        if let Some(time) = arrivals.next_time(self.tearing.as_ref()) {
            self.schedule(time.max(now), Event::Land(pair));
        }
        self.moved = true;
        self.ranks[pair.to].stalled = false;
        self.wake(pair.to, now);
    }
}
