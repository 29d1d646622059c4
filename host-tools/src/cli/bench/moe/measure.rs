//! Timing and counting one dispatch and one combine.

use super::baseline::{self, Baseline, Geometry};
use super::layer::{Choices, Layer, remote};
use super::simulated::{self, Ranks};
use crate::bench::groups::{Groups, bytes_put, over_all_ranks};
use crate::bench::{data::Sample, driver::Member, driver::Place, meter::Traffic};
use crate::measure::{latencies::Latencies, record::Effort, record::Record};
use dataflag::group::{Buffers, Float, Group, Reduction, Type, bf16, f16, local};
use dataflag::window::{HostWindow, Mapped};
use dataflag::{Backoff, Result};
use std::{path::Path, time::Duration, time::Instant};

/// The result of one protocol. Counts are of all ranks together, in one dispatch and one combine.
#[derive(Default, serde::Serialize)]
pub(super) struct Outcome {
    /// Both together. Its size is the most bytes of rows that any rank sends or receives.
    #[serde(flatten)]
    pub record: Record,
    /// The mean time of a dispatch.
    pub dispatch_us: Option<f64>,
    /// The mean time of a combine.
    pub combine_us: Option<f64>,
    /// The mean time from a dispatch's start until a peer's token can be used.
    pub first_token_us: Option<f64>,
    /// The writes to peers' slots, of one atomic unit at most.
    pub writes: u64,
    /// The calls of `fence`.
    pub fences: u64,
    /// The bytes that receivers read from their slots, polls included; on the hostile fabric only.
    pub read_bytes: Option<u64>,
    /// The bytes that they scrubbed there.
    pub reset_bytes: u64,
    /// The mean of the writes to a rank until it can use a peer's token; simulated only.
    pub first_token_writes: Option<u64>,
}

/// A layer, and the groups that carry it. An `index` is that of a group, or `None` for the baseline.
pub(super) struct Bench<'a> {
    pub groups: &'a Groups,
    pub choices: &'a Choices,
    pub effort: Effort,
    pub timeout: Option<Duration>,
}

impl Bench<'_> {
    pub(super) fn run(&self, place: Place<'_>, index: Option<usize>) -> Result<Outcome> {
        match self.choices.model.element {
            Type::F16 => self.run_as::<f16>(place, index),
            Type::F32 => self.run_as::<f32>(place, index),
            Type::F64 => self.run_as::<f64>(place, index),
            _ => self.run_as::<bf16>(place, index),
        }
    }

    fn run_as<T: Float + Sample>(&self, place: Place<'_>, index: Option<usize>) -> Result<Outcome> {
        match place {
            Place::Simulated => self.simulate::<T>(index),
            Place::Rank { rank, path } => self.measure::<T>(path, rank, index),
            Place::Net(member) => self.measure_net::<T>(member, index.unwrap_or(0)),
        }
    }

    /// An outcome without times, from the sum of all ranks' [`counts`].
    fn outcome(&self, index: Option<usize>, counts: [u64; 5], wrong: u64) -> Outcome {
        let [payload_bytes, wire_bytes, writes, fences, reset_bytes] = counts;
        let model = self.choices.model;
        let size = self.choices.load()[1].max(model.tokens * model.top_k) * model.row_size();
        let name = index.map_or(baseline::NAME, |index| self.groups.protocols[index].name());
        let ranks = self.groups.ranks;
        let record =
            Record { ranks, payload_bytes, wire_bytes, wrong, ..Record::new("moe", name, size) };
        Outcome { record, writes, fences, reset_bytes, ..Outcome::default() }
    }

    /// Counts one run, and then times many, as `rank` of the file at `path`.
    fn measure<T: Float + Sample>(
        &self,
        path: &Path,
        rank: usize,
        index: Option<usize>,
    ) -> Result<Outcome> {
        let groups = self.groups;
        let geometry = Geometry::new(self.choices);
        let wait = &mut Backoff::new(self.timeout);
        // The baseline sends through the spare window, and uses the first group for its barriers.
        let mut windows = groups.windows().open(path)?;
        let spare = windows.remove(groups.protocols.len());
        let window = windows.remove(index.unwrap_or(0));
        let mut layer = Layer::<T>::new(self.choices, rank)?;
        let counted = if let Some(index) = index {
            let meter = groups.group_meter(&window, index);
            let mut group = groups.join(meter.clone(), rank)?;
            meter.reset();
            group.dispatch(layer.dispatch(), |_, _, _| ())?;
            layer.combine_on(&mut group)?;
            counts(rank, group.payload_sent(), &meter.reset())
        } else {
            let meter = groups.meter(spare.clone(), geometry.map());
            let mut baseline = Baseline::new(meter.clone(), geometry, rank);
            block_on(baseline.dispatch(&mut layer, || (), wait))?;
            block_on(baseline.combine(&mut layer, wait))?;
            counts(rank, baseline.payload, &meter.reset())
        };

        let mut group = groups.join(window, rank)?;
        let mut baseline = Baseline::new(spare, geometry, rank);
        // The counted run has used the first epoch.
        baseline.epoch = 1;
        self.time(&mut group, index.ok_or(baseline), layer, counted)
    }

    /// Like [`Bench::measure`], on a network. Its writes are puts.
    fn measure_net<T: Float + Sample>(&self, member: Member<'_>, index: usize) -> Result<Outcome> {
        let mut group = self.groups.meet(member, index)?;
        let mut layer = Layer::<T>::new(self.choices, member.rank)?;
        let totals = |group: &Group<_>| -> [u64; 2] {
            let puts = (0..group.ranks()).map(|rank| group.traffic(rank).puts).sum();
            [bytes_put(group).iter().sum(), puts]
        };
        let before = totals(&group);
        group.dispatch(layer.dispatch(), |_, _, _| ())?;
        layer.combine_on(&mut group)?;
        let [bytes, puts] = totals(&group);
        let counted = [group.payload_sent(), bytes - before[0], puts - before[1], 0, 0];
        self.time(&mut group, Ok(index), layer, counted)
    }

    /// Times the group that has an index, or else the baseline, and adds what was `counted`.
    fn time<T: Float + Sample, W: HostWindow>(
        &self,
        group: &mut Group<W>,
        mut subject: Result<usize, Baseline<Mapped>>,
        mut layer: Layer<'_, T>,
        mut counted: [u64; 5],
    ) -> Result<Outcome> {
        let (groups, rank) = (self.groups, group.rank());
        let wait = &mut Backoff::new(self.timeout);
        // Ranks that share a core take turns, so they get fewer iterations.
        let [warmup, timed] = self.effort.rounds((40 / groups.ranks).clamp(3, 20));
        let [mut total, mut dispatch, mut combine, mut first] = [1; 4].map(Latencies::new);
        let mut wrong = 0;
        for iteration in 1..=warmup.saturating_add(timed) {
            layer.prepare(iteration);
            group.barrier()?;
            let start = Instant::now();
            let mut first_row = None;
            let mut arrived = || first_row = first_row.or_else(|| Some(start.elapsed()));
            match &mut subject {
                Ok(_) => drop(group.dispatch(layer.dispatch(), remote(rank, &mut arrived))?),
                Err(baseline) => block_on(baseline.dispatch(&mut layer, &mut arrived, wait))?,
            }
            let dispatched = start.elapsed();
            match &mut subject {
                Ok(_) => layer.combine_on(group)?,
                Err(baseline) => block_on(baseline.combine(&mut layer, wait))?,
            }
            let combined = start.elapsed();
            if iteration > warmup {
                total.record(combined);
                dispatch.record(dispatched);
                combine.record(combined - dispatched);
                first_row.into_iter().for_each(|time| first.record(time));
            }
            group.barrier()?;
            wrong += if self.effort.check { layer.wrong(iteration) } else { 0 };
        }

        // A rank that gets no row from a peer has no first token, and is left out of that mean.
        let mut sums =
            [dispatch.mean_us(), combine.mean_us(), first.mean_us(), first.count().min(1) as f64];
        group.all_reduce(Buffers::in_place(&mut sums), Reduction::Sum)?;
        group.all_reduce(Buffers::in_place(&mut counted), Reduction::Sum)?;
        let [dispatch_us, combine_us, first_us, ranks_with_first] = sums;
        let outcome = self.outcome(subject.ok(), counted, wrong);
        Ok(Outcome {
            record: over_all_ranks(group, outcome.record, total.summary_us(), 1.0)?,
            dispatch_us: Some(dispatch_us / groups.ranks as f64),
            combine_us: Some(combine_us / groups.ranks as f64),
            first_token_us: (ranks_with_first > 0.0).then(|| first_us / ranks_with_first),
            ..outcome
        })
    }

    /// Counts and checks one run of all ranks on the simulated fabric, and times it on a model.
    fn simulate<T: Float + Sample>(&self, index: Option<usize>) -> Result<Outcome> {
        let mut ranks = Ranks::new(self.groups, index, self.choices)?;
        let mut layers = simulated::layers::<T>(self.choices)?;
        let firsts = ranks.dispatch(&mut layers)?;
        let dispatch_us = ranks.world.elapsed_us();
        ranks.combine(&mut layers)?;
        let combine_us = ranks.world.elapsed_us();

        let mut total = [0; 5];
        let mut read = 0;
        for (rank, meter) in ranks.world.meters.iter().enumerate() {
            let traffic = meter.reset();
            let counts = counts(rank, ranks.payload(rank), &traffic);
            total = std::array::from_fn(|at| total[at] + counts[at]);
            read += traffic.read;
        }
        let wrong = layers.iter().filter(|_| self.effort.check).map(|layer| layer.wrong(0)).sum();
        let outcome = self.outcome(index, total, wrong);
        let Some(total_us) = dispatch_us.zip(combine_us).map(|(first, second)| first + second)
        else {
            let writes = firsts.iter().map(|first| first.writes).sum::<u64>();
            let first_token_writes = writes.checked_div(firsts.len() as u64);
            return Ok(Outcome { read_bytes: Some(read), first_token_writes, ..outcome });
        };
        let firsts_us = firsts.iter().filter_map(|first| first.time_us).sum::<f64>();
        let first_token_us = (!firsts.is_empty()).then(|| firsts_us / firsts.len() as f64);
        let record = outcome.record.modelled(&[total_us], 1.0);
        Ok(Outcome { record, dispatch_us, combine_us, first_token_us, ..outcome })
    }
}

/// Runs a step of the baseline to its end. Its `Backoff` spins and sleeps, so no executor is needed.
fn block_on(step: impl Future<Output = Result<()>>) -> Result<()> {
    local::run([step]).into_iter().collect()
}

/// The payload, wire bytes, writes, fences and scrubbed bytes of `rank`.
fn counts(rank: usize, payload: u64, traffic: &Traffic) -> [u64; 5] {
    let Traffic { bytes, writes, fences, .. } = traffic;
    let to_peers = |counts: &[u64]| counts.iter().sum::<u64>() - counts[rank];
    [payload, to_peers(bytes), to_peers(writes), *fences, bytes[rank]]
}
