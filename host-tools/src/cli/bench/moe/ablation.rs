//! `dataflag bench ablation`: UBEP's three proofs against fence, barrier and flag, on a model.

use super::layer::{Choices, Model};
use super::{baseline, simulated, simulated::Ranks};
use crate::bench::{args::Args, driver::Report, groups::Groups};
use crate::error::{bail, usage};
use crate::measure::record::Record;
use dataflag::group::{Type, bf16};
use dataflag::{Protocol, Result};

/// The paper's TFF, DC and SP.
const PROOFS: [Protocol; 3] = [Protocol::TFF, Protocol::Checksum, Protocol::Sentinel];
const RANKS: [usize; 3] = [16, 64, 256];
const SIZES: [usize; 5] = [128, 512, 2 << 10, 5 << 10, 10 << 10];

const HEADING: &str = "\
# Each rank dispatches one token of this size to each of its experts. The time is until the last rank
# has all its rows. Stop-and-wait sends everything, fences, flags every peer and waits for all flags.
#
# ranks         size  protocol                time       saved    saved  #wrong
#                (B)                          (us)        (us)      (%)";

#[derive(serde::Serialize)]
struct Row {
    #[serde(flatten)]
    record: Record,
    /// How much less time it takes than the baseline.
    saved_us: Option<f64>,
    saved_percent: Option<f64>,
}

pub(in crate::bench) fn run(args: &Args) -> anyhow::Result<()> {
    let has_sweep = args.minbytes.is_some() || args.maxbytes.is_some();
    let sizes = if has_sweep { args.sizes()? } else { SIZES.to_vec() };
    let mut setups = Vec::new();
    for ranks in args.ranks.map_or(RANKS.to_vec(), |ranks| vec![ranks]) {
        if ranks < 2 {
            bail!(Usage, "ablation takes at least 2 ranks");
        }
        let mut groups = Groups::of(ranks, args, &[])?;
        if args.protocol.is_empty() {
            groups.protocols = PROOFS.to_vec();
        }
        for protocol in groups.protocols.iter().chain([&Protocol::Signal]) {
            protocol.check(groups.guarantees).map_err(usage)?;
        }
        let layers = sizes.iter().map(|&size| layer(args, size, ranks));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        // Like the baseline, a group gets room for all of a dispatch, and its manifest.
        let largest = &layers[layers.len() - 1];
        let to_peers = |from: usize| {
            (0..ranks).filter(move |&to| to != from).map(move |to| largest.rows[from][to])
        };
        let slots = 1 + (0..ranks).flat_map(to_peers).max().unwrap_or(0).max(1);
        let slot_size = largest.model.row_size().next_multiple_of(512);
        groups.set_slots(args.slots.unwrap_or(slots), args.slot_size.unwrap_or(slot_size))?;
        setups.push((groups, layers));
    }

    let mut report = Report::new(args);
    let Model { top_k, experts, .. } = setups[0].1[0].model;
    report.print(format!("# ablation: dispatch to the top {top_k} of {experts} experts"))?;
    report.print_fabric(args)?;
    report.print(HEADING)?;
    for (groups, layers) in &setups {
        sweep(groups, layers, &mut report)?;
    }
    report.finish(args)
}

/// A layer in which each of `ranks` has one token of `size` bytes.
fn layer(args: &Args, size: usize, ranks: usize) -> Result<Choices> {
    let flags = &args.moe;
    let model = Model {
        tokens: 1,
        experts: flags.experts,
        hidden: size.div_ceil(size_of::<bf16>()).max(1),
        top_k: flags.top_k,
        skew: flags.skew,
        element: Type::Bf16,
    };
    model.check(ranks).map(|()| Choices::new(&model, ranks))
}

/// Times the baseline, and then each protocol, on each of `layers`.
fn sweep(groups: &Groups, layers: &[Choices], report: &mut Report) -> Result<()> {
    let mut baselines_us = Vec::new();
    for choices in layers {
        let record = dispatch(&mut Ranks::new(groups, None, choices)?, baseline::NAME, choices)?;
        baselines_us.push(record.time_us);
        show(report, record, None)?;
    }
    for (index, protocol) in groups.protocols.iter().enumerate() {
        let mut ranks = Ranks::new(groups, Some(index), &layers[0])?;
        for (choices, &baseline_us) in layers.iter().zip(&baselines_us) {
            show(report, dispatch(&mut ranks, protocol.name(), choices)?, baseline_us)?;
        }
    }
    Ok(())
}

fn dispatch(ranks: &mut Ranks, protocol: &'static str, choices: &Choices) -> Result<Record> {
    let mut layers = simulated::layers::<bf16>(choices)?;
    let payload =
        |ranks: &Ranks| (0..choices.rows.len()).map(|rank| ranks.payload(rank)).sum::<u64>();
    let payload_before = payload(ranks);
    ranks.dispatch(&mut layers)?;
    let to_peers = |rank: usize| {
        let bytes = ranks.world.meters[rank].reset().bytes;
        bytes.iter().sum::<u64>() - bytes[rank]
    };
    let record = Record {
        ranks: layers.len(),
        payload_bytes: payload(ranks) - payload_before,
        wire_bytes: (0..layers.len()).map(to_peers).sum(),
        wrong: layers.iter().map(|layer| layer.wrong_rows(0)).sum(),
        ..Record::new("ablation", protocol, choices.model.row_size())
    };
    Ok(record.modelled(ranks.world.elapsed_us().as_slice(), 1.0))
}

fn show(report: &mut Report, record: Record, baseline_us: Option<f64>) -> Result<()> {
    let Record { ranks, size, protocol, wrong, .. } = record;
    let time_us = record.time_us.unwrap_or_default();
    let saved_us = baseline_us.map(|baseline| baseline - time_us);
    let saved_percent = saved_us.zip(baseline_us).map(|(saved, baseline)| 100.0 * saved / baseline);
    let saved = saved_us.map_or("-".into(), |saved| format!("{saved:.3}"));
    let percent = saved_percent.map_or("-".into(), |percent| format!("{percent:.1}"));
    report.print(format!(
        "{ranks:>7} {size:>12}  {protocol:<16} {time_us:>11.3} {saved:>11} {percent:>8} {wrong:>7}"
    ))?;
    report.add(&Row { record, saved_us, saved_percent }, wrong);
    Ok(())
}
