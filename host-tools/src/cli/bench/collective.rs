//! `dataflag bench` for collectives: measured as in nccl-tests, and with every iteration checked.

use super::args::{Args, OrAll};
use super::crossovers;
use super::data::{self, Case};
use super::driver::{self, Place, Report};
use super::groups::{Groups, SimulatedRank, bytes_put, network_note, over_all_ranks};
use super::table::{Row, Table};
use super::world::World;
use crate::error::bail;
use crate::measure::{latencies::Latencies, record::Effort, record::Record};
use dataflag::group::{Algorithm, Buffers, Group, Op, Reduction, Type};
use dataflag::window::{HostWindow, Mapped, Net};
use dataflag::{Protocol, Result};
use std::cell::{Cell, RefCell};
use std::time::Instant;

/// The most bytes of one buffer, and the most iterations, between two checks.
const BATCH_SIZE: usize = 128 << 10;
const BATCH: usize = 128;
/// Reading the clock takes time, so only one batch in this many times each operation.
const SAMPLE: usize = 8;

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let flags = &args.collective;
    let op: Op = args.op.parse()?;
    let groups = Groups::new(args, &[])?;
    let ranks = groups.ranks;
    let sizes = if op == Op::Barrier { vec![0] } else { args.sizes()? };
    if let Some(root) = flags.root.0.filter(|&root| root >= ranks) {
        bail!(Usage, "-r: a group of {ranks} has no rank {root}");
    }
    let mut cases = Vec::new();
    let elements = flags.datatype.unwrap_or(OrAll(Some(Type::F32)));
    for element in elements.among(Type::ALL.iter().copied(), true) {
        for reduction in flags.reduction.among(Reduction::ALL.iter().copied(), op.reduces()) {
            let case = |root| Case { op, element, reduction, root, algorithm: flags.algo, ranks };
            cases.extend(flags.root.among(0..ranks, op.has_root()).into_iter().map(case));
        }
    }

    driver::run(args, &|path| groups.create(path), &|place, report| {
        let effort = args.effort();
        let has_no_times = args.is_simulated() && !args.is_modelled();
        let setting = report.setting(args, groups.guarantees);
        if args.crossovers {
            return cases.iter().try_for_each(|case| {
                report.print(format!("# {op} of {}: {setting}", case.element))?;
                report.print_fabric(args)?;
                groups.slot_note().map_or(Ok(()), |note| report.print(format!("# {note}")))?;
                compare(Sweep { groups: &groups, index: 0, case, sizes: &sizes, effort }, report)
            });
        }
        for (index, protocol) in groups.protocols.iter().enumerate() {
            let mut table = Table::new(flags.wire || has_no_times, effort.check);
            report.print(format!("# {op} with {protocol}, algo {}: {setting}", flags.algo))?;
            report.print_fabric(args)?;
            let mut met = None;
            if let Place::Net(member) = place {
                report.print(network_note(met.insert(groups.meet(member, index)?)))?;
            }
            let Case { algorithm, .. } = cases[0];
            let here = met.as_ref().map(|group| group.resolve(algorithm, op, 0));
            let runs = here.unwrap_or(algorithm.resolve(op, 0, ranks));
            for note in notes(&cases[0], runs, has_no_times).chain(groups.slot_note()) {
                report.print(format!("# {note}"))?;
            }
            report.print(table.heading())?;
            let mut show = |row: Row| {
                report.add(&row, row.wrong());
                report.print(table.row(&row))
            };
            for case in &cases {
                let sweep = Sweep { groups: &groups, index, case, sizes: &sizes, effort };
                match place {
                    Place::Simulated => sweep.simulate(true, &mut show)?,
                    Place::Net(_) => {
                        met.iter_mut().try_for_each(|group| sweep.measure_net(group, &mut show))?;
                    }
                    Place::Rank { rank, path } => sweep.measure(
                        groups.windows().open(path)?.remove(index),
                        rank,
                        &mut show,
                    )?,
                }
            }
            report.print(table.footer())?;
        }
        Ok(())
    })
}

/// Models `sweep` with each protocol and each algorithm, and shows the fastest.
fn compare(sweep: Sweep<'_>, report: &mut Report) -> Result<()> {
    let Case { op, ranks, algorithm: asked, .. } = *sweep.case;
    let records = |index, algorithm| -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let case = &Case { algorithm, ..*sweep.case };
        Sweep { index, case, ..sweep }.simulate(false, &mut |row| {
            records.push(row.out_of_place);
            Ok(())
        })?;
        Ok(records)
    };
    let mut algorithms = Algorithm::ALL.to_vec();
    algorithms.retain(|&algorithm| match asked {
        Algorithm::Auto => algorithm.resolve(op, 0, ranks) == algorithm,
        _ => algorithm == asked,
    });
    let mut choices = Vec::new();
    let mut auto = Vec::new();
    for (index, &protocol) in sweep.groups.protocols.iter().enumerate() {
        if protocol == Protocol::Auto {
            auto = records(index, Algorithm::Auto)?;
        }
        for &algorithm in &algorithms {
            choices.push(records(index, algorithm)?);
        }
    }
    crossovers::show(report, &choices, &auto)
}

/// Comments that explain what may surprise in the table.
fn notes(case: &Case, runs: Algorithm, has_no_times: bool) -> impl Iterator<Item = String> {
    let Case { algorithm, ranks, .. } = *case;
    let alone = match case.bus_factor() {
        0.0 => {
            "busbw is 0: it is algbw times a multiple of (n-1)/n, and with one rank no data crosses a link."
        }
        _ => "With one rank no data crosses a link: this measures a local copy.",
    };
    let notes = [
        (algorithm != Algorithm::Auto && runs != algorithm)
            .then(|| format!("Here {algorithm} is the same as {runs}, which is what runs.")),
        (ranks == 1).then(|| alone.into()),
        has_no_times
            .then(|| "The simulated fabric gives counts, not times. --fabric adds them.".into()),
    ];
    notes.into_iter().flatten()
}

/// One case at each size, on group `index`.
#[derive(Clone, Copy)]
struct Sweep<'a> {
    groups: &'a Groups,
    index: usize,
    case: &'a Case,
    sizes: &'a [usize],
    effort: Effort,
}

impl Sweep<'_> {
    /// Counts the bytes at every size, and then times each. Only the rows of rank 0 are complete.
    fn measure(
        &self,
        window: Mapped,
        rank: usize,
        show: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let meter = self.groups.group_meter(&window, self.index);
        let mut group = self.groups.join(meter.clone(), rank)?;
        let rows = self.count(&mut group, |_| meter.reset().bytes)?;
        drop(group);
        self.time_all(&mut self.groups.join(window, rank)?, rows, show)
    }

    /// Like [`Sweep::measure`], on a network, which counts its own bytes.
    fn measure_net(
        &self,
        group: &mut Group<Net>,
        show: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut last = bytes_put(group);
        let rows = self.count(group, |group| {
            let before = std::mem::replace(&mut last, bytes_put(group));
            last.iter().zip(before).map(|(now, before)| now - before).collect()
        })?;
        self.time_all(group, rows, show)
    }

    /// A row without times for each size. `bytes` gives those to each rank since its last call.
    fn count<W: HostWindow>(
        &self,
        group: &mut Group<W>,
        mut bytes: impl FnMut(&Group<W>) -> Vec<u64>,
    ) -> Result<Vec<Row>> {
        let Case { op, algorithm, ranks, .. } = *self.case;
        let mut rows = Vec::new();
        for &size in self.sizes {
            let before = group.payload_sent();
            bytes(group);
            group.run(data::work(self.case, group.rank(), size, false, 1).collective(0))?;
            let own = [vec![group.payload_sent() - before], bytes(group)].concat();
            let mut all = vec![0; own.len() * ranks];
            group.gather(Buffers::new(&own, &mut all), 0)?;
            let runs = group.resolve(algorithm, op, self.case.size(size));
            rows.push(self.row(size, runs, &all));
        }
        Ok(rows)
    }

    fn time_all<W: HostWindow>(
        &self,
        group: &mut Group<W>,
        rows: Vec<Row>,
        show: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        for (mut row, &size) in rows.into_iter().zip(self.sizes) {
            let mut time = |record, in_place| self.time(group, size, in_place, record);
            row.out_of_place = time(row.out_of_place, false)?;
            row.in_place = row.in_place.map(|record| time(record, true)).transpose()?;
            show(row)?;
        }
        Ok(())
    }

    /// Counts and checks every size on the simulated fabric, and times it if that is a model.
    fn simulate(&self, in_place_too: bool, show: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let (mut ranks, world) = self.groups.simulated(self.index)?;
        for &size in self.sizes {
            let mut run = |in_place| self.simulate_size(&mut ranks, &world, size, in_place);
            let in_place = in_place_too.then(|| run(true)).transpose()?;
            show(Row { in_place: in_place.map(|row| row.out_of_place), ..run(false)? })?;
        }
        Ok(())
    }

    /// Runs one size on all `ranks`. The row has the result as that out of place.
    fn simulate_size(
        &self,
        ranks: &mut [SimulatedRank],
        world: &World,
        size: usize,
        in_place: bool,
    ) -> Result<Row> {
        let wrong = Cell::new(0);
        // When the last rank ended each iteration.
        let ends_us = RefCell::new(Vec::new());
        let counts =
            world.run(ranks.iter_mut().zip(&world.meters).map(async |(group, meter)| {
                let rank = group.rank();
                let mut work = data::work(self.case, rank, size, in_place, 1);
                let mut counts = Vec::new();
                for iteration in 0..self.effort.rounds(1)[1] {
                    work.prepare(0, iteration);
                    let before = group.payload_sent();
                    meter.reset();
                    group.start(work.collective(0), &mut world.wait(rank)).await?;
                    counts = [vec![group.payload_sent() - before], meter.reset().bytes].concat();
                    if self.effort.check {
                        wrong.set(wrong.get() + work.wrong(0, iteration));
                    }
                    if let Some(now) = world.now_us(rank) {
                        let mut ends_us = ends_us.borrow_mut();
                        match ends_us.get_mut(iteration) {
                            Some(end) => *end = now.max(*end),
                            None => ends_us.push(now),
                        }
                    }
                }
                Ok(counts)
            }))?;
        let runs = ranks[0].resolve(self.case.algorithm, self.case.op, self.case.size(size));
        let row = self.row(size, runs, &counts.concat());
        let record = Record { wrong: wrong.get(), ..row.out_of_place };
        Ok(Row { out_of_place: record.modelled(&ends_us.take(), self.case.bus_factor()), ..row })
    }

    /// A row without times. For each rank, `counts` has its payload and then its bytes to each rank.
    fn row(&self, size: usize, runs: Algorithm, counts: &[u64]) -> Row {
        let case = self.case;
        let Case { op, ranks, .. } = *case;
        let between = |from: usize, to: usize| counts[from * (ranks + 1) + 1 + to];
        let links = || (0..ranks).flat_map(|a| (0..a).map(move |b| [between(a, b), between(b, a)]));
        let record = Record {
            algo: runs.name(),
            ranks,
            payload_bytes: counts.iter().step_by(ranks + 1).sum(),
            wire_bytes: links().flatten().sum(),
            ..Record::new(op.name(), self.groups.protocols[self.index].name(), case.size(size))
        };
        Row {
            in_place: Some(record.clone()),
            out_of_place: record,
            count: case.count(size),
            element: case.element.name(),
            redop: if op.reduces() { case.reduction.name() } else { "none" },
            root: if op.has_root() { case.root as i64 } else { -1 },
            direction_bytes: links().flatten().max().unwrap_or(0),
            link_bytes: links().map(|[there, back]| there + back).max().unwrap_or(0),
        }
    }

    /// Times batches of operations back to back. Inputs are made, and results checked, in between.
    fn time<W: HostWindow>(
        &self,
        group: &mut Group<W>,
        size: usize,
        in_place: bool,
        record: Record,
    ) -> Result<Record> {
        let Self { case, effort, .. } = *self;
        // The work grows with the square of the ranks, so many ranks get fewer iterations.
        let divisor = (case.ranks * case.ranks / 4).max(1);
        let [warmup, timed] = effort.rounds(((64 << 20) / size.max(4096) / divisor).max(20));
        let places = (BATCH_SIZE / size.max(1)).clamp(1, BATCH).min(timed.max(warmup));
        let mut work = data::work(case, group.rank(), size, in_place, places);
        let (mut iteration, mut wrong) = (0, 0);
        let mut run = |rounds: usize| -> Result<[f64; 3]> {
            let mut times = Latencies::new(1);
            let mut seconds = 0.0;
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
                    // Wait for all: a rank that checks would slow a rank on its core that is still timed.
                    group.barrier()?;
                    wrong += places
                        .clone()
                        .map(|place| work.wrong(place, iteration + place))
                        .sum::<u64>();
                }
                iteration += places.len();
            }
            Ok([seconds * 1e6 / rounds as f64, times.quantile_us(0.5), times.quantile_us(0.99)])
        };
        run(warmup)?;
        let times_us = run(timed)?;
        over_all_ranks(group, Record { wrong, ..record }, times_us, case.bus_factor())
    }
}
