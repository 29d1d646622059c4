//! Several links in one file, which take turns so that each meets the same machine.

use super::pingpong::{self, Player};
use super::{Channel, Duplex, Floor, Latencies, Record, WithChoice, with_choice};
use crate::window::{Guarantees, Mapped, Window};
use crate::{Backoff, Error, ErrorKind, Options, Protocol, Result, Side, protocol::Choice};
use std::{path::Path, time::Duration};

/// The most turns that each contender gets at one size.
const TURNS: u64 = 25;

/// Who takes part, and under what.
#[derive(Clone, Debug)]
pub struct Field {
    /// The links' geometry.
    pub options: Options,
    /// What both directions promise.
    pub guarantees: Guarantees,
    /// The longest wait for the peer.
    pub timeout: Option<Duration>,
    /// The protocols, with `None` for the [`Floor`].
    pub contenders: Vec<Option<Protocol>>,
}

impl Field {
    /// Each contender's options, and the bytes that it takes in the file.
    fn parts(&self) -> impl Iterator<Item = (Option<Options>, usize)> {
        self.contenders.iter().map(|contender| {
            let options =
                self.options.clone().configure(|config| config.guarantees(self.guarantees));
            let options = self.timeout.into_iter().fold(options, Options::timeout);
            let options = contender.map(|protocol| options.protocol(protocol));
            let size =
                options.as_ref().map_or(Floor::SIZE, |options| options.layout().window_size());
            (options, size.next_multiple_of(4096))
        })
    }

    /// Makes the file, which must not exist.
    pub fn create(&self, path: &Path) -> Result<()> {
        for options in self.parts().filter_map(|(options, _)| options) {
            options.layout().check()?;
        }
        let made = Mapped::create(path, self.parts().map(|(_, size)| size).sum(), |file| {
            let mut offset = 0;
            for (options, size) in self.parts() {
                if let (Some(options), Some(window)) = (options, file.part(offset, size)) {
                    dataflag_core::link::format(&window, &options.layout())?;
                }
                offset += size;
            }
            Ok(())
        })?;
        let exists =
            || format!("{} exists; bench makes its own window, and removes it", path.display());
        if made { Ok(()) } else { Err(Error::new(ErrorKind::Io, exists())) }
    }

    /// Attaches to every link in the file, as `side`.
    pub fn join(&self, path: &Path, side: Side) -> Result<Match<'_>> {
        struct Join(Options, Mapped, Side);
        impl WithChoice for Join {
            type Output = Result<Box<dyn Contender>>;

            fn run<P: Choice>(self) -> Self::Output {
                let (tx, rx) = self.0.attach_as::<_, P>(self.1, self.2)?.connect()?;
                Ok(Box::new(Duplex(tx, rx)))
            }
        }
        let (file, mut offset, mut ends) = (Mapped::open(path)?, 0, Vec::new());
        for (options, size) in self.parts() {
            let window = file
                .part(offset, size)
                .ok_or(Error::new(ErrorKind::Io, "the window is too short"))?;
            ends.push(match options {
                Some(options) => {
                    with_choice(options.layout().protocol, Join(options, window, side))?
                }
                None => Box::new(Floor::new(window, side, Backoff::new(self.timeout))),
            });
            offset += size;
        }
        Ok(Match { field: self, side, ends })
    }
}

/// One end of one contender. The dispatch is once a turn, outside the loops.
pub trait Contender {
    /// Plays `rounds` of ping-pong, and returns the wrong bytes that side `a` found.
    fn pingpong(
        &mut self,
        side: Side,
        player: &mut Player,
        rounds: u64,
        times: &mut Latencies,
    ) -> Result<u64>;

    /// Streams `count` messages from `a` to `b`. Side `a` learns the time and the wrong bytes.
    fn stream(&mut self, side: Side, player: &mut Player, count: u64) -> Result<(Duration, u64)>;
}

impl<C: Channel> Contender for C {
    fn pingpong(
        &mut self,
        side: Side,
        player: &mut Player,
        rounds: u64,
        times: &mut Latencies,
    ) -> Result<u64> {
        match side {
            Side::A => player.ping(self, rounds, times),
            Side::B => player.pong(self, rounds).map(|()| 0),
        }
    }

    fn stream(&mut self, side: Side, player: &mut Player, count: u64) -> Result<(Duration, u64)> {
        match side {
            Side::A => player.stream(self, count),
            Side::B => player.sink(self, count).map(|()| (Duration::ZERO, 0)),
        }
    }
}

/// One side's ends of a [`Field`]. Both sides make the same calls, and side `a` gets the results.
pub struct Match<'a> {
    field: &'a Field,
    side: Side,
    ends: Vec<Box<dyn Contender>>,
}

impl Match<'_> {
    /// Measures half a round trip of `size` bytes, for each contender that can carry them.
    pub fn pingpong(&mut self, size: usize, warmup: u64, rounds: u64) -> Result<Vec<Record>> {
        let (side, mut player) = (self.side, Player::new(size));
        let mut lanes: Vec<_> = (self.ends.iter_mut().zip(&self.field.contenders))
            .filter(|(_, contender)| contender.is_some() || size <= Floor::CAPACITY)
            .map(|(end, contender)| (end, *contender, Latencies::new(2), 0))
            .collect();
        for (end, _, _, wrong) in &mut lanes {
            *wrong += end.pingpong(side, &mut player, warmup, &mut Latencies::new(2))?;
        }
        let turns = (rounds / 100).clamp(1, TURNS);
        for turn in 0..turns {
            for (end, _, times, wrong) in &mut lanes {
                *wrong += end.pingpong(side, &mut player, (rounds + turn) / turns, times)?;
            }
        }
        let record = |(_, contender, times, wrong): (_, Option<Protocol>, Latencies, u64)| {
            Ok(Record { wrong, ..self.field.record(contender, size)? }.timed(&times, 1.0))
        };
        lanes.into_iter().map(record).collect()
    }

    /// Measures a one-way stream of `count` messages of `size` bytes, for each link.
    pub fn stream(&mut self, size: usize, count: u64) -> Result<Vec<Record>> {
        let (side, mut player) = (self.side, Player::new(size));
        let each = count.div_ceil(TURNS);
        let mut lanes: Vec<_> = (self.ends.iter_mut().zip(&self.field.contenders))
            .filter(|(_, contender)| contender.is_some())
            .map(|(end, contender)| (end, *contender, Latencies::new(each as u32), 0))
            .collect();
        for _ in 0..TURNS {
            for (end, _, times, wrong) in &mut lanes {
                let (time, spoilt) = end.stream(side, &mut player, each)?;
                times.record(time);
                *wrong += spoilt;
            }
        }
        let record = |(_, contender, times, wrong): (_, Option<Protocol>, Latencies, u64)| {
            let record = self.field.record(contender, size)?;
            Ok(Record { op: "stream".into(), wrong, ..record }.timed(&times, 1.0))
        };
        lanes.into_iter().map(record).collect()
    }
}

impl Field {
    /// Sends `rounds` messages of `size` bytes across the simulated fabric, and checks them.
    pub fn simulate(&self, size: usize, rounds: u64) -> Result<Vec<Record>> {
        let simulate = |&protocol: &Protocol| {
            let layout = self.options.clone().protocol(protocol).layout();
            let (_, wrong) = pingpong::simulate(&layout, self.guarantees, size, rounds)?;
            Ok(Record { wrong, ..self.record(Some(protocol), size)? })
        };
        self.contenders.iter().flatten().map(simulate).collect()
    }

    /// What is known of one message of `size` bytes without timing it.
    pub fn record(&self, contender: Option<Protocol>, size: usize) -> Result<Record> {
        let wire_bytes = match contender {
            Some(protocol) => {
                let layout = self.options.clone().protocol(protocol).layout();
                pingpong::simulate(&layout, self.guarantees, size, 1)?.0
            }
            None => size.next_multiple_of(4) as u64 + 4,
        };
        Ok(Record {
            op: "pingpong".into(),
            protocol: contender.map_or("floor", Protocol::name).into(),
            algo: "direct".into(),
            ranks: 2,
            size,
            payload_bytes: size as u64,
            wire_bytes,
            ..Record::default()
        })
    }
}

impl std::fmt::Debug for Match<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Match").field("side", &self.side).finish_non_exhaustive()
    }
}
