//! Several links in one file. They are measured in turns, so that all meet the same machine.

use super::driver::{Member, Windows};
use super::modelled;
use crate::measure::player::{Contender, Player};
use crate::measure::{channel::Duplex, with_protocol};
use crate::measure::{floor::Floor, latencies::Latencies, record::Record, simulated};
use dataflag::sim::{Emulated, FabricSpec};
use dataflag::{Backoff, Options, Protocol, Result, Side, window::Guarantees};
use std::{path::Path, time::Duration};

/// The most turns that each link gets at one size.
const TURNS: u64 = 25;

/// Links that differ only in their protocols.
pub(super) struct Links {
    /// Their geometry.
    pub options: Options,
    pub guarantees: Guarantees,
    /// What their writes pass through: in real time on a file, and in virtual time if simulated.
    pub fabric: Option<FabricSpec>,
    pub timeout: Option<Duration>,
    /// `None` stands for the [`Floor`].
    pub protocols: Vec<Option<Protocol>>,
}

impl Links {
    fn options(&self, protocol: Protocol) -> Options {
        let options = self.timeout.into_iter().fold(self.options.clone(), Options::timeout);
        options.configure(|config| config.guarantees(self.guarantees)).protocol(protocol)
    }

    fn windows(&self) -> Windows {
        let size = |protocol| self.options(protocol).layout().window_size();
        Windows(self.protocols.iter().map(|protocol| protocol.map_or(Floor::SIZE, size)).collect())
    }

    /// Makes the file, which must not exist.
    pub(super) fn create(&self, path: &Path) -> Result<()> {
        for &protocol in self.protocols.iter().flatten() {
            self.options(protocol).layout().check()?;
        }
        self.windows().create(path, |windows| {
            for (window, protocol) in windows.iter().zip(&self.protocols) {
                if let Some(protocol) = *protocol {
                    dataflag::core::link::format(window, &self.options(protocol).layout())?;
                }
            }
            Ok(())
        })
    }

    /// Attaches to every link in the file whose protocol is sound. Rank 0 is side `a`.
    pub(super) fn attach(&self, path: &Path, rank: usize) -> Result<Ends<'_>> {
        let side = if rank == 0 { Side::A } else { Side::B };
        let mut ends: Vec<(Option<Protocol>, Box<dyn Contender>)> = Vec::new();
        for (window, protocol) in self.windows().open(path)?.into_iter().zip(&self.protocols) {
            if protocol.is_some_and(|protocol| protocol.check(self.guarantees).is_err()) {
                continue;
            }
            let end: Box<dyn Contender> = match (*protocol, &self.fabric) {
                (Some(protocol), Some(fabric)) => {
                    let window = Emulated::new(window, rank, fabric)?;
                    let (tx, rx) = self.options(protocol).attach(window, side)?.connect()?;
                    Box::new(Duplex(tx, rx))
                }
                (Some(protocol), None) => with_protocol!(protocol, P => {
                    let (tx, rx) = self.options(protocol).attach_as::<_, P>(window, side)?.connect()?;
                    Box::new(Duplex(tx, rx))
                }),
                (None, _) => Box::new(Floor::new(window, side, Backoff::new(self.timeout))),
            };
            ends.push((*protocol, end));
        }
        Ok(Ends { links: self, side, ends })
    }

    /// Like [`Links::attach`], on a network.
    pub(super) fn meet(&self, member: Member<'_>) -> Result<Ends<'_>> {
        // The listener is side `b`, and rank 0 still leads, since it prints.
        let (plays, attaches) =
            if member.rank == 0 { (Side::A, Side::B) } else { (Side::B, Side::A) };
        let connect = |&protocol| -> Result<(_, Box<dyn Contender>)> {
            let (tx, rx) = self.options(protocol).open_at(member.address, attaches)?;
            Ok((Some(protocol), Box::new(Duplex(tx, rx))))
        };
        let ends = self.protocols.iter().flatten().map(connect).collect::<Result<_>>()?;
        Ok(Ends { links: self, side: plays, ends })
    }

    /// Like [`Links::simulate`], with times if there is a fabric.
    pub(super) fn model(
        &self,
        protocol: Option<Protocol>,
        size: usize,
        rounds: usize,
    ) -> Result<Record> {
        let Some((fabric, known)) = self.fabric.zip(protocol) else {
            return self.simulate(protocol, size, rounds);
        };
        let counted = self.simulate(protocol, size, 1)?;
        modelled::pingpong(&fabric, &self.options(known).layout(), rounds, counted)
    }

    /// Counts and checks `rounds` messages of `size` bytes on the simulated fabric.
    fn simulate(&self, protocol: Option<Protocol>, size: usize, rounds: usize) -> Result<Record> {
        let Some(protocol) = protocol else {
            let wire_bytes = size.next_multiple_of(4) as u64 + 4;
            return Ok(Record { wire_bytes, ..Record::new("pingpong", "floor", size) });
        };
        let simulated::Counts { wire_bytes, wrong } =
            simulated::send(&self.options(protocol).layout(), self.guarantees, size, rounds)?;
        Ok(Record { wire_bytes, wrong, ..Record::new("pingpong", protocol.name(), size) })
    }
}

/// One side's ends of all the links. Both sides make the same calls, and side `a` gets the results.
pub(super) struct Ends<'a> {
    links: &'a Links,
    side: Side,
    ends: Vec<(Option<Protocol>, Box<dyn Contender>)>,
}

impl Ends<'_> {
    /// Measures half a round trip of `size` bytes.
    pub(super) fn pingpong(
        &mut self,
        size: usize,
        [warmup, timed]: [usize; 2],
    ) -> Result<Vec<Record>> {
        let (side, timed) = (self.side, timed as u64);
        let turns = (timed / 100).clamp(1, TURNS);
        // Turn 0 is the warm-up, and the others share the timed rounds.
        self.in_turns(size, turns + 1, 2, |end, player, turn, times| match turn {
            0 => end.pingpong(side, player, warmup as u64, &mut Latencies::new(2)),
            _ => end.pingpong(side, player, (timed + turn - 1) / turns, times),
        })
    }

    /// Measures a one-way stream of `count` messages of `size` bytes.
    pub(super) fn stream(&mut self, size: usize, count: u64) -> Result<Vec<Record>> {
        let side = self.side;
        let burst = count.div_ceil(TURNS);
        self.in_turns(size, TURNS, burst as u32, |end, player, _, times| {
            let (time, wrong) = end.stream(side, player, burst)?;
            times.record(time);
            Ok(wrong)
        })
    }

    /// Gives `turns` turns to each link that can carry `size` bytes. In a turn, `play` records times
    /// that each cover `operations` operations, and returns how many bytes were wrong.
    fn in_turns(
        &mut self,
        size: usize,
        turns: u64,
        operations: u32,
        play: impl Fn(&mut dyn Contender, &mut Player, u64, &mut Latencies) -> Result<u64>,
    ) -> Result<Vec<Record>> {
        let mut player = Player::new(size);
        let mut tallies: Vec<_> = (self.ends.iter_mut())
            .filter(|(protocol, _)| protocol.is_some() || size <= Floor::CAPACITY)
            .map(|(protocol, end)| (end, *protocol, Latencies::new(operations), 0))
            .collect();
        for turn in 0..turns {
            for (end, _, times, wrong) in &mut tallies {
                *wrong += play(end.as_mut(), &mut player, turn, times)?;
            }
        }
        let records = tallies.into_iter().map(|(_, protocol, times, wrong)| {
            let counted = self.links.simulate(protocol, size, 1)?;
            Ok(Record { wrong, ..counted }.timed(times.summary_us(), 1.0))
        });
        records.collect()
    }
}
