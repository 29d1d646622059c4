//! `dataflag bench moe --window cuda:N`: dispatch and combine among streams, in CUDA graphs.

#![allow(unsafe_code)]

use super::layer::{Choices, Model};
use super::measure::Outcome;
use crate::bench::data::{Sample, random};
use crate::bench::{args::Args, driver::Report, gpu_group, table::shown};
use crate::gpu::{group_soak::PROOFS, ranks, ranks::Ranks};
use crate::{error::bail, measure::record::Record};
use dataflag::core::group::kernels::bytes;
use dataflag::cuda::group::{Experts, Routing, Rows};
use dataflag::cuda::{Buffer, GUARANTEES, Gpu};
use dataflag::group::{Type, bf16, f16};
use dataflag::{Protocol, Result};

const HEADING: &str = "\
# signal is the baseline: all rows, a fence, a barrier and a flag. Total is a dispatch and a combine in turn.
#
# protocol            dispatch     combine       total  speed-up    algbw  #wrong
#                         (us)        (us)        (us)             (GB/s)";

pub(super) fn run(ordinal: usize, args: &Args, model: &Model) -> anyhow::Result<()> {
    let Model { tokens, experts, hidden, top_k, skew, element } = *model;
    let ranks = args.ranks();
    model.check(ranks)?;
    if element == Type::F64 {
        bail!(Usage, "a GPU combines half, bfloat16 or float, not {element}");
    }
    let mut protocols = vec![Protocol::Signal];
    let everything = args.protocol.is_empty() || args.names("all");
    let others = if everything {
        PROOFS.into_iter().chain([Protocol::Auto]).collect()
    } else {
        args.protocols(GUARANTEES, &[])?
    };
    protocols.extend(others.into_iter().filter(|&protocol| protocol != Protocol::Signal));
    let options = gpu_group::options(args)?;
    let options_of = |protocol| {
        let mut limits = Experts::new(experts, top_k, tokens.max(1), model.row_size());
        limits.protocol = protocol;
        options.clone().experts(limits)
    };
    protocols.iter().try_for_each(|&protocol| options_of(protocol).check(0, ranks))?;

    let gpu = ranks::open(ordinal)?;
    let choices = Choices::new(model, ranks);
    let mut report = Report::new(args);
    report.machine.cpu += &format!(", with {}", gpu.info().name);
    let mut baseline_us = None;
    for protocol in protocols {
        let mut ranks = Ranks::join_all(&gpu, &options_of(protocol), ranks, None)?;
        if baseline_us.is_none() {
            let [least, most] = choices.load();
            report.print(format!(
                "# moe: {}\n# {tokens} tokens a rank of {hidden} {element}, top-{top_k} of {experts} experts, \
                 skew {skew}: a rank gets {least} to {most} rows.\n{HEADING}",
                gpu_group::setting(&gpu, &ranks)
            ))?;
        }
        let outcome = measure(&gpu, args, &mut ranks, &choices, protocol)?;
        let Outcome { record, dispatch_us, combine_us, .. } = &outcome;
        baseline_us = baseline_us.or(record.time_us);
        let gain = baseline_us.zip(record.time_us).map(|(theirs, ours)| theirs / ours);
        let [dispatch, combine, total, gain, algbw] =
            [*dispatch_us, *combine_us, record.time_us, gain, record.algbw]
                .map(|value| shown(value, 2));
        let wrong = shown((args.check != 0).then_some(record.wrong), 0);
        report.print(format!("  {protocol:<16} {dispatch:>11} {combine:>11} {total:>11} {gain:>9} {algbw:>8} {wrong:>7}"))?;
        report.add(&outcome, record.wrong);
    }
    report.finish(args)
}

/// One rank's buffers. Its experts do no work, so a token comes back times the sum of its weights.
struct Layer {
    tokens: Buffer,
    choices: Buffer,
    weights: Buffer,
    rows: Buffer,
    origins: Buffer,
    counts: Buffer,
    output: Buffer,
}

/// The weight of choice `k`. With these, and whole numbers below 8 as tokens, every sum is exact in `f32`.
fn weight(k: usize) -> f32 {
    (k % 4 + 1) as f32 / 4.0
}

/// The tokens of `rank` in an `iteration`, each element times `factor`.
fn tokens(model: &Model, rank: usize, iteration: usize, factor: f64) -> Vec<u8> {
    fn typed<T: Sample>(values: impl Iterator<Item = f64>) -> Vec<u8> {
        bytes(&values.map(T::of).collect::<Vec<_>>()).to_vec()
    }
    let mut numbers = fastrand::Rng::with_seed(random(rank, iteration) as u64);
    let values = (0..model.tokens * model.hidden).map(|_| f64::from(numbers.u8(..8)) * factor);
    match model.element {
        Type::F16 => typed::<f16>(values),
        Type::Bf16 => typed::<bf16>(values),
        _ => typed::<f32>(values),
    }
}

impl Layer {
    fn new(gpu: &Gpu, choices: &Choices, rank: usize) -> Result<Self> {
        let model = &choices.model;
        let weights: Vec<_> =
            (0..model.tokens * model.top_k).map(|index| weight(index % model.top_k)).collect();
        Ok(Self {
            tokens: gpu.upload(&tokens(model, rank, 0, 1.0))?,
            choices: gpu.upload(bytes(&choices.of_rank[rank]))?,
            weights: gpu.upload(bytes(&weights))?,
            rows: gpu.zeros(choices.received(rank) * model.row_size())?,
            origins: gpu.zeros(choices.received(rank) * 4)?,
            counts: gpu.zeros(model.experts * 4)?,
            output: gpu.zeros(model.tokens * model.row_size())?,
        })
    }
}

fn measure(
    gpu: &Gpu,
    args: &Args,
    ranks: &mut Ranks,
    choices: &Choices,
    protocol: Protocol,
) -> Result<Outcome> {
    let model = &choices.model;
    let count = choices.of_rank.len();
    let layers =
        (0..count).map(|rank| Layer::new(gpu, choices, rank)).collect::<Result<Vec<_>>>()?;
    let size = choices.load()[1].max(model.tokens * model.top_k) * model.row_size();
    let iterations = gpu_group::iterations(args, size / 4);
    let mut capture = |iterations: usize, dispatches: bool, combines: bool| {
        ranks.capture(|rank, group, stream| {
            let layer = &layers[rank];
            let routing = Routing { choices: layer.choices.address(), tokens: model.tokens as u32 };
            let rows = Rows {
                data: layer.rows.address(),
                origins: layer.origins.address(),
                counts: layer.counts.address(),
                capacity: choices.received(rank) as u32,
                size: model.row_size() as u32,
            };
            for _ in 0..iterations {
                if dispatches {
                    // SAFETY: the layers are freed at the end of this function, which waits for running kernels.
                    unsafe { group.dispatch(routing, layer.tokens.address(), rows, stream)? };
                }
                if combines {
                    let (weights, output) = (layer.weights.address(), layer.output.address());
                    // SAFETY: as above.
                    unsafe {
                        group.combine(routing, weights, rows, model.element, output, stream)?
                    };
                }
            }
            Ok(())
        })
    };
    let graphs = [
        capture(iterations, true, false)?,
        capture(iterations, false, true)?,
        capture(iterations, true, true)?,
    ];
    let checked = capture(1, true, true)?;
    // SAFETY: as above.
    let [dispatch, combine, both] = graphs.map(|graphs| unsafe { ranks.time(&graphs, iterations) });
    let mut wrong = 0;
    if args.check != 0 {
        layers
            .iter()
            .enumerate()
            .try_for_each(|(rank, layer)| layer.tokens.write(0, &tokens(model, rank, 1, 1.0)))?;
        // SAFETY: as above.
        unsafe { ranks.launch(&checked)? };
        ranks.wait()?;
        let factor = (0..model.top_k).map(|k| f64::from(weight(k))).sum();
        for (rank, layer) in layers.iter().enumerate() {
            let (output, expected) = (layer.output.download()?, tokens(model, rank, 1, factor));
            let elements =
                output.chunks(model.element.size()).zip(expected.chunks(model.element.size()));
            wrong += elements.filter(|(seen, expected)| seen != expected).count() as u64;
        }
    }
    let record = Record {
        ranks: count,
        wrong,
        payload_bytes: 0,
        wire_bytes: 0,
        ..Record::new("moe", protocol.name(), size)
    };
    Ok(Outcome {
        dispatch_us: Some(dispatch?[0]),
        combine_us: Some(combine?[0]),
        record: record.timed(both?, 1.0),
        ..Outcome::default()
    })
}
