//! Collectives, measured as nccl-tests measures them, and with every iteration checked.

pub(super) mod data;
pub(super) mod meter;

use super::{Latencies, Record};
use crate::group::{Algorithm, Buffers, Group, Layout, Op, Options, Reduction, Type, local};
use crate::window::{Guarantees, HostWindow, Mapped, Window};
use crate::{Config, Error, ErrorKind, Protocol, Result, sim};
use dataflag_core::{group as bare, wait::Polls};
use meter::{Map, Meter};
use serde::Serialize;
use std::{path::Path, time::Instant};

/// The most bytes of one buffer, and the most iterations, between two checks.
const BATCH_SIZE: usize = 128 << 10;
const BATCH: usize = 128;
/// One batch in so many has each operation timed, which the others are spared.
const SAMPLE: usize = 8;
/// How long a simulated rank waits.
pub(super) const PATIENCE: Polls = Polls(10_000_000);

/// A collective to measure, at any size.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The operation.
    pub op: Op,
    /// Its elements.
    pub element: Type,
    /// Its reduction, if it takes one.
    pub reduction: Reduction,
    /// Its root, if it takes one.
    pub root: usize,
    /// The algorithm to ask for.
    pub algorithm: Algorithm,
    /// How many ranks take part.
    pub ranks: usize,
}

impl Case {
    /// How many parts the larger buffer has.
    fn parts(&self) -> usize {
        let whole = matches!(self.op, Op::SendRecv | Op::AllReduce | Op::Broadcast | Op::Reduce);
        if whole { 1 } else { self.ranks }
    }

    /// The elements of each part, where the sweep asks for `size` bytes.
    fn count(&self, size: usize) -> usize {
        if self.op == Op::Barrier { 0 } else { size / self.element.size() / self.parts() }
    }

    /// `size`, rounded down to equal parts of whole elements.
    fn size(&self, size: usize) -> usize {
        self.count(size) * self.parts() * self.element.size()
    }

    /// busbw over algbw.
    pub fn bus_factor(&self) -> f64 {
        let others = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.op {
            Op::AllReduce => 2.0 * others,
            Op::SendRecv | Op::Broadcast | Op::Reduce => 1.0,
            _ => others,
        }
    }

    /// What is known without timing, from each rank's payload and then its bytes to each rank.
    fn row(&self, protocol: Protocol, size: usize, counts: &[u64], wrong: [u64; 2]) -> Row {
        let ranks = self.ranks;
        let between = |from: usize, to: usize| counts[from * (ranks + 1) + 1 + to];
        let links = || (0..ranks).flat_map(|a| (0..a).map(move |b| [between(a, b), between(b, a)]));
        let record = Record {
            op: self.op.name().into(),
            protocol: protocol.name().into(),
            algo: self.algorithm.resolve(self.op, self.size(size), ranks).name().into(),
            ranks,
            size: self.size(size),
            payload_bytes: counts.iter().step_by(ranks + 1).sum(),
            wire_bytes: links().flatten().sum(),
            ..Record::default()
        };
        Row {
            in_place: Some(Record { wrong: wrong[1], ..record.clone() }),
            out_of_place: Record { wrong: wrong[0], ..record },
            count: self.count(size),
            element: self.element.name(),
            redop: if self.op.reduces() { self.reduction.name() } else { "none" },
            root: if self.op.has_root() { self.root as i64 } else { -1 },
            direction_bytes: links().flatten().max().unwrap_or(0),
            link_bytes: links().map(|[there, back]| there + back).max().unwrap_or(0),
        }
    }
}

/// One line of the table, and one result in JSON.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The measurement out of place.
    #[serde(flatten)]
    pub out_of_place: Record,
    /// The elements of a rank's part, or of the buffer where there are no parts.
    pub count: usize,
    /// Their type.
    #[serde(rename = "type")]
    pub element: &'static str,
    /// The reduction, or `none`.
    pub redop: &'static str,
    /// The root, or −1.
    pub root: i64,
    /// The wire bytes of one operation in the busiest direction of any link.
    pub direction_bytes: u64,
    /// The same in both directions of the busiest link.
    pub link_bytes: u64,
    /// The measurement in place, if there is one.
    pub in_place: Option<Record>,
}

impl Row {
    /// The wrong elements, in place and out of place.
    pub fn wrong(&self) -> u64 {
        self.out_of_place.wrong + self.in_place.as_ref().map_or(0, |record| record.wrong)
    }
}

/// How often to run an operation.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// The timed iterations, if not by size.
    pub iterations: Option<u64>,
    /// Those before them, if not a tenth as many.
    pub warmup: Option<u64>,
    /// Whether to check their results.
    pub check: bool,
}

impl Effort {
    /// The warm-up and the timed iterations, where there would be `default` of those.
    pub(super) fn rounds(&self, default: usize) -> [usize; 2] {
        let timed = self.iterations.map_or(default, |count| count as usize);
        [self.warmup.map_or(timed.div_ceil(10), |count| count as usize), timed]
    }
}

/// Groups that differ only in their protocols, side by side in one file.
#[derive(Clone, Debug)]
pub struct Groups {
    /// Their geometry and timeout.
    pub options: Options,
    /// What the window promises.
    pub guarantees: Guarantees,
    /// Their protocols.
    pub protocols: Vec<Protocol>,
    /// Their size.
    pub ranks: usize,
}

impl Groups {
    fn layout(&self, protocol: Protocol) -> Layout {
        self.options.clone().protocol(protocol).layout(self.ranks)
    }

    /// Refuses a geometry that is outside its limits.
    pub fn check(&self) -> Result<()> {
        Ok(self.protocols.iter().try_for_each(|&protocol| self.layout(protocol).check())?)
    }

    /// Where group `index` starts, or for one past the last, where they end.
    fn offset(&self, index: usize) -> usize {
        let size = |&protocol| self.layout(protocol).window_size().next_multiple_of(4096);
        self.protocols[..index].iter().map(size).sum()
    }

    /// Makes the file, which must not exist, with `spare` bytes of zeros after the groups.
    pub fn create(&self, path: &Path, spare: usize) -> Result<()> {
        let made = Mapped::create(path, self.offset(self.protocols.len()) + spare, |file| {
            self.protocols.iter().enumerate().try_for_each(|(index, &protocol)| {
                Ok(bare::format(&self.window(file, index)?, &self.layout(protocol))?)
            })
        })?;
        let exists =
            || format!("{} exists; bench makes its own window, and removes it", path.display());
        if made { Ok(()) } else { Err(Error::new(ErrorKind::Io, exists())) }
    }

    /// The rest of `file` from group `index` on, or for one past the last, the spare bytes.
    pub(super) fn window(&self, file: &Mapped, index: usize) -> Result<Mapped> {
        let offset = self.offset(index);
        let window = file.part(offset, file.size().saturating_sub(offset));
        window.ok_or_else(|| Error::new(ErrorKind::Io, "the window is too short"))
    }

    pub(super) fn join<W: HostWindow>(&self, window: W, rank: usize) -> Result<Group<W>> {
        let options = self.options.clone().configure(|config| config.guarantees(self.guarantees));
        options.join_window(window, rank, self.ranks)
    }

    pub(super) fn meter<W: Window>(&self, window: W, map: Map) -> Meter<W> {
        Meter::new(window, map, self.ranks, self.guarantees.atomic())
    }

    /// Each rank's port on a new simulated fabric of `size` bytes.
    pub(super) fn ports(&self, size: usize, map: &Map) -> Vec<Meter<sim::Port>> {
        let fabric = sim::Fabric::new(1, size);
        let port = |_| self.meter(fabric.port(sim::Profile::new(self.guarantees)), map.clone());
        (0..self.ranks).map(port).collect()
    }

    /// Every rank of a simulated group, with its port.
    pub(super) fn simulated(&self, protocol: Protocol) -> Result<Vec<Simulated>> {
        let layout = self.layout(protocol);
        let ports = self.ports(layout.window_size(), &Map::of(&layout));
        bare::format(&ports[0], &layout)?;
        Ok(local::join(ports.clone(), Config::new())?.into_iter().zip(ports).collect())
    }

    /// Measures `case` at each of `sizes` as `rank` of group `index`. Rank 0's rows are complete.
    pub fn sweep(
        &self,
        (path, index, rank): (&Path, usize, usize),
        (case, sizes, effort): (&Case, &[usize], Effort),
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let (window, protocol) = (self.window(&Mapped::open(path)?, index)?, self.protocols[index]);
        // Counting would slow the timed runs, so it has a session of its own.
        let meter = self.meter(window.clone(), Map::of(&self.layout(protocol)));
        let (mut group, mut rows) = (self.join(meter.clone(), rank)?, Vec::new());
        for &size in sizes {
            let (mut work, before) = (data::work(case, rank, size, false, 1), group.payload_sent());
            meter.take();
            group.run(work.collective(0))?;
            let own = [vec![group.payload_sent() - before], meter.take().bytes].concat();
            let mut all = vec![0; own.len() * self.ranks];
            group.gather(Buffers::new(&own, &mut all), 0)?;
            rows.push(case.row(protocol, size, &all, [0; 2]));
        }
        drop(group);

        let mut group = self.join(window, rank)?;
        for (mut row, &size) in rows.into_iter().zip(sizes) {
            let mut time =
                |record, in_place| time(&mut group, case, size, effort, in_place, record);
            row.out_of_place = time(row.out_of_place, false)?;
            row.in_place = row.in_place.map(|record| time(record, true)).transpose()?;
            each(row)?;
        }
        Ok(())
    }

    /// Counts and checks `case` at each of `sizes` on the simulated fabric.
    pub fn simulate(
        &self,
        protocol: Protocol,
        (case, sizes, effort): (&Case, &[usize], Effort),
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut ranks = self.simulated(protocol)?;
        for &size in sizes {
            let results = local::run(ranks.iter_mut().map(async |(group, meter)| {
                let (mut counts, mut wrong) = (Vec::new(), [0; 2]);
                for in_place in [true, false] {
                    let mut work = data::work(case, group.rank(), size, in_place, 1);
                    for iteration in 0..effort.rounds(1)[1] {
                        work.prepare(0, iteration);
                        let (before, _) = (group.payload_sent(), meter.take());
                        group.start(work.collective(0), &mut { PATIENCE }).await?;
                        counts = [vec![group.payload_sent() - before], meter.take().bytes].concat();
                        wrong[usize::from(in_place)] +=
                            if effort.check { work.wrong(0, iteration) } else { 0 };
                    }
                }
                Ok((counts, wrong))
            }));
            let (counts, wrong): (Vec<_>, Vec<_>) = results.into_iter().collect::<Result<_>>()?;
            let wrong = [0, 1].map(|place| wrong.iter().map(|wrong| wrong[place]).sum());
            each(case.row(protocol, size, &counts.concat(), wrong))?;
        }
        Ok(())
    }
}

pub(super) type Simulated = (bare::Group<Meter<sim::Port>>, Meter<sim::Port>);

/// Times `case` in batches that run back to back. Inputs are made, and results checked, in between.
fn time(
    group: &mut Group,
    case: &Case,
    size: usize,
    effort: Effort,
    in_place: bool,
    record: Record,
) -> Result<Record> {
    let crowd = (case.ranks * case.ranks / 4).max(1);
    let [warmup, timed] = effort.rounds(((64 << 20) / size.max(4096) / crowd).max(20));
    let places = (BATCH_SIZE / size.max(1)).clamp(1, BATCH).min(timed.max(warmup));
    let mut work = data::work(case, group.rank(), size, in_place, places);
    let (mut iteration, mut wrong, mut times, mut seconds) = (0, 0, Latencies::new(1), 0.0);
    for rounds in [warmup, timed] {
        (times, seconds) = (Latencies::new(1), 0.0);
        for (batch, done) in (0..rounds).step_by(places).enumerate() {
            let places = 0..places.min(rounds - done);
            if effort.check || iteration == 0 {
                places.clone().for_each(|place| work.prepare(place, iteration + place));
            }
            group.barrier()?;
            let sampled = batch % SAMPLE == 0 || places.len() < SAMPLE;
            let start = Instant::now();
            let mut last = start;
            for place in places.clone() {
                group.run(work.collective(place))?;
                if sampled {
                    let now = Instant::now();
                    times.record(now - std::mem::replace(&mut last, now));
                }
            }
            seconds += if sampled { last - start } else { start.elapsed() }.as_secs_f64();
            if effort.check {
                // Where ranks share a core, one that checks would hold up one that is still timed.
                group.barrier()?;
                wrong +=
                    places.clone().map(|place| work.wrong(place, iteration + place)).sum::<u64>();
            }
            iteration += places.len();
        }
    }
    let times = [seconds * 1e6 / timed as f64, times.quantile_us(0.5), times.quantile_us(0.99)];
    summarise(group, Record { wrong, ..record }, times, case.bus_factor())
}

/// `record` with all ranks' wrong elements, and the means over ranks of their mean, p50 and p99.
pub(super) fn summarise(
    group: &mut Group,
    record: Record,
    mut times: [f64; 3],
    bus_factor: f64,
) -> Result<Record> {
    let mut wrong = [record.wrong];
    group.all_reduce(Buffers::in_place(&mut wrong), Reduction::Sum)?;
    group.all_reduce(Buffers::in_place(&mut times), Reduction::Avg)?;
    let algbw = if times[0] > 0.0 { record.size as f64 / times[0] / 1e3 } else { 0.0 };
    let [time_us, p50_us, p99_us] = times.map(Some);
    let (algbw, busbw) = (Some(algbw), Some(algbw * bus_factor));
    Ok(Record { time_us, p50_us, p99_us, algbw, busbw, wrong: wrong[0], ..record })
}
