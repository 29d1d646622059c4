//! `dataflag bench moe`: expert dispatch and combine, against a stop-and-wait baseline.

pub(super) mod ablation;
mod baseline;
#[cfg(feature = "cuda")]
mod gpu;
mod layer;
mod measure;
mod simulated;

use super::driver;
use super::{args::Args, args::MoeArgs, groups::Groups, table::shown};
use crate::error::{bail, usage};
use dataflag::{Protocol, group::Type};
use layer::{Choices, Model};
use measure::{Bench, Outcome};

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let MoeArgs { tokens, experts, hidden, top_k, skew } = args.moe;
    let element = args.collective.datatype.map_or(Some(Type::Bf16), |element| element.0);
    let element = element.ok_or_else(|| usage("moe takes one type at a time"))?;
    let model = Model { tokens, experts, hidden, top_k, skew, element };
    #[cfg(feature = "cuda")]
    if let Some(dataflag::window::Spec::Cuda(ordinal)) = args.window {
        return gpu::run(ordinal, args, &model);
    }
    let mut groups = Groups::new(args, &[baseline::NAME])?;
    let guarantees = groups.guarantees;
    model.check(groups.ranks)?;
    if args.protocol.is_empty() {
        groups.protocols = Protocol::ALL.to_vec();
        groups.protocols.retain(|protocol| protocol.check(guarantees).is_ok());
    }
    // Like signal, the baseline needs a fence that works.
    let fenced = Protocol::Signal.check(guarantees).is_ok();
    if !fenced && args.names(baseline::NAME) {
        bail!(Usage, "{} is unsound with {guarantees}: it needs a fence", baseline::NAME);
    }
    if args.is_networked() && args.names(baseline::NAME) {
        bail!(Usage, "{} runs on one host only", baseline::NAME);
    }
    // The index of each group to measure, after `None` for the baseline.
    let mut indices: Vec<_> =
        (fenced && !args.is_networked()).then_some(None).into_iter().collect();
    indices.extend((0..groups.protocols.len()).map(Some));
    if groups.protocols.is_empty() {
        // The baseline needs a group for its barriers.
        groups.protocols.push(Protocol::Auto);
    }
    let choices = Choices::new(&model, groups.ranks);
    groups.spare = Some(baseline::Geometry::new(&choices).size());
    let bench =
        Bench { groups: &groups, choices: &choices, effort: args.effort(), timeout: args.timeout };

    driver::run(args, &|path| groups.create(path), &|place, report| {
        let [least, most] = choices.load();
        report.print(format!("# moe: {}", report.setting(args, guarantees)))?;
        report.print(format!(
            "# {tokens} tokens a rank of {hidden} {element}, top-{top_k} of {experts} experts, \
             skew {skew}: a rank gets {least} to {most} rows."
        ))?;
        report.print_fabric(args)?;
        groups.slot_note().map_or(Ok(()), |note| report.print(format!("# {note}")))?;
        report.print(if args.is_simulated() && !args.is_modelled() { COUNTS } else { TIMES })?;
        if !fenced {
            report.print("# (stop-and-wait is left out: it needs a fence, and there is none.)")?;
        }
        let mut baseline_us = None;
        for &index in &indices {
            let outcome = bench.run(place, index)?;
            if index.is_none() {
                baseline_us = outcome.record.time_us;
            }
            report.print(row(&outcome, baseline_us, bench.effort.check))?;
            report.add(&outcome, outcome.record.wrong);
        }
        Ok(())
    })
}

const TIMES: &str = "\
# First token: from the start of a dispatch until a row from another rank can be used.
#
# protocol         first token    dispatch     combine       total  speed-up    algbw         wire  #wrong
#                         (us)        (us)        (us)        (us)             (GB/s)          (B)";

const COUNTS: &str = "\
# Counts of all ranks in one dispatch and one combine. A write is at most one atomic unit.
# First token: the writes to a rank until it can use a row from another rank.
#
# protocol              writes         wire   fences         read        reset  first token  #wrong
#                                       (B)                   (B)          (B)     (writes)";

fn row(outcome: &Outcome, baseline_us: Option<f64>, checked: bool) -> String {
    let Outcome { record, writes, fences, reset_bytes, .. } = outcome;
    let (protocol, wire) = (record.protocol, record.wire_bytes);
    let wrong = shown(checked.then_some(record.wrong), 0);
    if let Some(read) = outcome.read_bytes {
        let first = shown(outcome.first_token_writes, 0);
        return format!(
            "  {protocol:<16} {writes:>11} {wire:>12} {fences:>8} {read:>12} {reset_bytes:>12} {first:>12} {wrong:>7}"
        );
    }
    let times = [outcome.first_token_us, outcome.dispatch_us, outcome.combine_us, record.time_us];
    let [first, dispatch, combine, total] = times.map(|time| shown(time, 1));
    let gain = shown(baseline_us.zip(record.time_us).map(|(theirs, ours)| theirs / ours), 2);
    let algbw = shown(record.algbw, 2);
    format!(
        "  {protocol:<16} {first:>11} {dispatch:>11} {combine:>11} {total:>11} {gain:>9} {algbw:>8} {wire:>12} {wrong:>7}"
    )
}
