//! Expert dispatch and combine, on each protocol and against a stop-and-wait baseline.

mod baseline;
mod layer;

use super::collective::data::Sample;
use super::collective::meter::{Map, Meter, Traffic};
use super::collective::{Effort, Groups, PATIENCE, summarise};
use super::{Latencies, Record};
use crate::group::{Buffers, Float, Origin, Reduction, Type, bf16, f16, local};
use crate::window::Mapped;
use crate::{Backoff, Error, ErrorKind, Protocol, Result, sim};
use baseline::{Baseline, Geometry};
use layer::{Choices, Layer};
use serde::Serialize;
use std::time::{Duration, Instant};
use std::{cell::Cell, path::Path};

/// The baseline's name, in place of a protocol's.
pub const BASELINE: &str = "stop-and-wait";

/// The shape of an expert layer.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// The tokens of each rank.
    pub tokens: usize,
    /// The experts of all ranks.
    pub experts: usize,
    /// The elements of a token.
    pub hidden: usize,
    /// The experts of each token.
    pub top_k: usize,
    /// Expert `e` is chosen in proportion to 1 / (`e` + 1) to this power.
    pub skew: f64,
    /// The elements' type.
    pub element: Type,
}

impl Model {
    /// The most bytes of rows, and the most pairs of a token and an expert, of all ranks together.
    const MAX_SIZE: usize = 4 << 30;
    const MAX_PAIRS: usize = 1 << 28;

    fn row_size(&self) -> usize {
        self.hidden.saturating_mul(self.element.size())
    }

    /// Refuses a layer that makes no sense, or is too large for `ranks` on one machine.
    pub fn check(&self, ranks: usize) -> Result<()> {
        let Self { tokens, experts, top_k, skew, element, .. } = *self;
        let tokens = tokens.max(1).saturating_mul(ranks);
        let message = if !matches!(element, Type::Bf16 | Type::F16 | Type::F32 | Type::F64) {
            format!("moe takes bfloat16, half, float or double, not {element}")
        } else if top_k > experts {
            format!("top-k must be at most the {experts} experts, not {top_k}")
        } else if !(0.0..=100.0).contains(&skew) {
            format!("the skew must be from 0 to 100, not {skew}")
        } else if tokens.saturating_mul(top_k).saturating_mul(self.row_size().max(64))
            > Self::MAX_SIZE
        {
            "the layer is too large: all ranks' rows must fit in 4 GiB".into()
        } else if tokens.saturating_mul(experts) > Self::MAX_PAIRS || experts > 1 << 20 {
            format!("the layer is too large: {experts} experts are too many for {tokens} tokens")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Usage, message))
    }
}

/// One contender's result. Counts are of all ranks together, in one dispatch and one combine.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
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
    /// The costly fences.
    pub fences: u64,
    /// The bytes that receivers read from their slots, polls included; simulated only.
    pub read_bytes: Option<u64>,
    /// The bytes that they reset there.
    pub reset_bytes: u64,
    /// The mean of the writes to a rank until it can use a peer's token; simulated only.
    pub first_token_writes: Option<u64>,
}

/// Calls a generic method with the model's type.
macro_rules! typed {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match $self.choices.model.element {
            Type::F16 => $self.$method::<f16>($($argument),*),
            Type::F32 => $self.$method::<f32>($($argument),*),
            Type::F64 => $self.$method::<f64>($($argument),*),
            _ => $self.$method::<bf16>($($argument),*),
        }
    };
}

/// A layer, and the groups that carry it.
#[derive(Debug)]
pub struct Bench {
    groups: Groups,
    choices: Choices,
    effort: Effort,
}

impl Bench {
    /// Routes the tokens of a `model` that has passed its check.
    pub fn new(groups: Groups, model: &Model, effort: Effort) -> Self {
        Self { choices: Choices::new(model, groups.ranks), groups, effort }
    }

    /// How many rows the least and the most loaded rank get.
    pub fn load(&self) -> [usize; 2] {
        let rows = || (0..self.groups.ranks).map(|rank| self.choices.received(rank));
        [rows().min(), rows().max()].map(Option::unwrap_or_default)
    }

    /// Makes the file, which must not exist.
    pub fn create(&self, path: &Path) -> Result<()> {
        self.groups.create(path, Geometry::new(&self.choices).size())
    }

    /// Times group `index`, or the baseline, as `rank`.
    pub fn measure(
        &self,
        (path, rank): (&Path, usize),
        index: Option<usize>,
        timeout: Option<Duration>,
    ) -> Result<Outcome> {
        typed!(self.measure_as(&Mapped::open(path)?, rank, index, &mut Backoff::new(timeout)))
    }

    /// Counts and checks `protocol`, or the baseline, on the simulated fabric.
    pub fn simulate(&self, protocol: Option<Protocol>) -> Result<Outcome> {
        typed!(self.simulate_as(protocol))
    }

    /// The outcome of all ranks' [`counts`].
    fn outcome(&self, protocol: Option<Protocol>, counts: [u64; 5], wrong: u64) -> Outcome {
        let ([payload_bytes, wire_bytes, writes, fences, reset_bytes], model) =
            (counts, self.choices.model);
        let record = Record {
            op: "moe".into(),
            protocol: protocol.map_or(BASELINE, Protocol::name).into(),
            algo: "direct".into(),
            ranks: self.groups.ranks,
            size: self.load()[1].max(model.tokens * model.top_k) * model.row_size(),
            payload_bytes,
            wire_bytes,
            wrong,
            ..Record::default()
        };
        Outcome { record, writes, fences, reset_bytes, ..Outcome::default() }
    }

    fn measure_as<T: Float + Sample>(
        &self,
        file: &Mapped,
        rank: usize,
        index: Option<usize>,
        wait: &mut Backoff,
    ) -> Result<Outcome> {
        let (groups, geometry) = (&self.groups, Geometry::new(&self.choices));
        // The baseline borrows the first group for its barriers, and uses the spare bytes.
        let (window, spare) = (
            groups.window(file, index.unwrap_or(0))?,
            groups.window(file, groups.protocols.len())?,
        );
        let mut layer = Layer::<T>::new(&self.choices, rank)?;
        let mut counted = if index.is_some() {
            let meter = groups.meter(
                window.clone(),
                Map::of(&dataflag_core::group::Header::read(&window)?.layout),
            );
            let mut group = groups.join(meter.clone(), rank)?;
            meter.take();
            group.dispatch(layer.dispatch(), |_, _, _| ())?;
            layer.combine_on(&mut group)?;
            counts(rank, group.payload_sent(), &meter.take())
        } else {
            let meter = groups.meter(spare.clone(), geometry.map());
            let mut baseline = Baseline::new(meter.clone(), geometry, rank);
            block_on(baseline.dispatch(&mut layer, || (), wait))?;
            block_on(baseline.combine(&mut layer, wait))?;
            counts(rank, baseline.payload, &meter.take())
        };

        let (mut group, mut baseline) =
            (groups.join(window, rank)?, Baseline::new(spare, geometry, rank));
        // The counted run has used the first epoch.
        baseline.epoch = 1;
        let [warmup, timed] = self.effort.rounds(20);
        let (mut times, mut wrong) = ([(); 4].map(|()| Latencies::new(1)), 0);
        for iteration in 1..=warmup.saturating_add(timed) {
            layer.prepare(iteration);
            group.barrier()?;
            let (start, mut first) = (Instant::now(), None);
            let mut arrived = || first = first.or_else(|| Some(start.elapsed()));
            if index.is_some() {
                group.dispatch(layer.dispatch(), remote(rank, &mut arrived))?;
            } else {
                block_on(baseline.dispatch(&mut layer, &mut arrived, wait))?;
            }
            let dispatched = start.elapsed();
            match index {
                Some(_) => layer.combine_on(&mut group)?,
                None => block_on(baseline.combine(&mut layer, wait))?,
            }
            let total = start.elapsed();
            let taken = [Some(total), Some(dispatched), Some(total - dispatched), first];
            for (times, time) in times.iter_mut().zip(taken).filter(|_| iteration > warmup) {
                time.into_iter().for_each(|time| times.record(time));
            }
            group.barrier()?;
            wrong += if self.effort.check { layer.wrong(iteration) } else { 0 };
        }

        let [total, dispatch, combine, first] = times;
        let mut sums =
            [dispatch.mean_us(), combine.mean_us(), first.mean_us(), first.count().min(1) as f64];
        group.all_reduce(Buffers::in_place(&mut sums), Reduction::Sum)?;
        group.all_reduce(Buffers::in_place(&mut counted), Reduction::Sum)?;
        let outcome = self.outcome(index.map(|index| groups.protocols[index]), counted, wrong);
        let total = [total.mean_us(), total.quantile_us(0.5), total.quantile_us(0.99)];
        Ok(Outcome {
            record: summarise(&mut group, outcome.record, total, 1.0)?,
            dispatch_us: Some(sums[0] / groups.ranks as f64),
            combine_us: Some(sums[1] / groups.ranks as f64),
            first_token_us: (sums[3] > 0.0).then(|| sums[2] / sums[3]),
            ..outcome
        })
    }

    fn simulate_as<T: Float + Sample>(&self, protocol: Option<Protocol>) -> Result<Outcome> {
        let geometry = Geometry::new(&self.choices);
        let (groups, meters): (Vec<_>, Vec<Meter<sim::Port>>) = match protocol {
            Some(protocol) => self
                .groups
                .simulated(protocol)?
                .into_iter()
                .map(|(group, meter)| (Some(group), meter))
                .unzip(),
            None => self
                .groups
                .ports(geometry.size(), &geometry.map())
                .into_iter()
                .map(|meter| (None, meter))
                .unzip(),
        };
        meters.iter().for_each(|meter| drop(meter.take()));
        // Whole turns would let one rank's combine count against another's first token.
        let dispatched = Cell::new(0);
        let all_dispatched = async || {
            dispatched.set(dispatched.get() + 1);
            for _ in (0..PATIENCE.0).take_while(|_| dispatched.get() < meters.len()) {
                local::give_way().await;
            }
        };
        let ranks = local::run(groups.into_iter().enumerate().map(async |(rank, group)| {
            let (mut layer, mut first, mut wait) =
                (Layer::<T>::new(&self.choices, rank)?, None, PATIENCE);
            let peers = || meters.iter().enumerate().filter(|&(peer, _)| peer != rank);
            let written = || peers().map(|(_, meter)| meter.traffic().writes[rank]).sum::<u64>();
            let mut arrived = || first = first.or_else(|| Some(written()));
            layer.prepare(0);
            let payload = if let Some(mut group) = group {
                group
                    .start_dispatch(layer.dispatch(), remote(rank, &mut arrived), &mut wait)
                    .await?;
                all_dispatched().await;
                group.start_combine(layer.combine(), &mut wait).await?;
                group.payload_sent()
            } else {
                let mut baseline = Baseline::new(meters[rank].clone(), geometry, rank);
                baseline.dispatch(&mut layer, &mut arrived, &mut wait).await?;
                all_dispatched().await;
                baseline.combine(&mut layer, &mut wait).await?;
                baseline.payload
            };
            Ok::<_, Error>((payload, first, if self.effort.check { layer.wrong(0) } else { 0 }))
        }));
        let (mut total, mut read, mut wrong, mut firsts) = ([0; 5], 0, 0, Vec::new());
        for (rank, result) in ranks.into_iter().enumerate() {
            let ((payload, first, spoilt), traffic) = (result?, meters[rank].take());
            total
                .iter_mut()
                .zip(counts(rank, payload, &traffic))
                .for_each(|(total, count)| *total += count);
            (read, wrong) = (read + traffic.read, wrong + spoilt);
            firsts.extend(first);
        }
        let first_token_writes = firsts.iter().sum::<u64>().checked_div(firsts.len() as u64);
        Ok(Outcome {
            read_bytes: Some(read),
            first_token_writes,
            ..self.outcome(protocol, total, wrong)
        })
    }
}

/// Runs a step of the baseline, whose wait policy passes the time.
fn block_on(step: impl Future<Output = Result<()>>) -> Result<()> {
    local::run([step]).into_iter().collect()
}

/// The payload, wire bytes, writes, fences and reset bytes of `rank`.
fn counts(rank: usize, payload: u64, traffic: &Traffic) -> [u64; 5] {
    let to_peers = |counts: &[u64]| counts.iter().sum::<u64>() - counts[rank];
    [
        payload,
        to_peers(&traffic.bytes),
        to_peers(&traffic.writes),
        traffic.fences,
        traffic.bytes[rank],
    ]
}

/// Calls `arrived` for each row that is not from `rank` itself.
fn remote<T>(rank: usize, mut arrived: impl FnMut()) -> impl FnMut(usize, Origin, &mut [T]) {
    move |_, origin, _| {
        if origin.rank != rank {
            arrived();
        }
    }
}
