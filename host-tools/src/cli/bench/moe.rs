//! `dataflag bench moe`.

use super::collective::table::shown;
use crate::{output::out, parse, usage};
use anyhow::Result;
use dataflag::bench::moe::{BASELINE, Bench, Model, Outcome};
use dataflag::bench::{Machine, Record};
use dataflag::window::Spec;
use dataflag::{Protocol, group::Type};

/// The flags that only this operation takes.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Experts (moe)")]
pub(crate) struct Args {
    /// The tokens of each rank
    #[arg(long, value_name = "N", default_value = "128", value_parser = parse::size::<usize>)]
    tokens: usize,
    /// The experts of all ranks together
    #[arg(long, value_name = "N", default_value = "256", value_parser = parse::count::<usize>)]
    experts: usize,
    /// The elements of a token
    #[arg(long, value_name = "N", default_value = "7168", value_parser = parse::count::<usize>)]
    hidden: usize,
    /// The experts that each token goes to
    #[arg(long, alias = "topk", value_name = "N", default_value = "8", value_parser = parse::count::<usize>)]
    top_k: usize,
    /// How unevenly experts are chosen: the exponent of Zipf's law, so 0 is evenly
    #[arg(long, value_name = "S", default_value = "0", allow_negative_numbers = true)]
    skew: f64,
}

pub(super) fn run(args: &super::Args) -> Result<()> {
    let Args { tokens, experts, hidden, top_k, skew } = args.moe;
    let element = args.collective.datatype.map_or(Some(Type::Bf16), |element| element.0);
    let element = element.ok_or_else(|| usage("moe takes one type at a time"))?;
    let model = Model { tokens, experts, hidden, top_k, skew, element };
    let (mut groups, machine) = (args.groups(&[BASELINE])?, Machine::this());
    model.check(groups.ranks)?;
    if args.protocol.is_empty() {
        groups.protocols = Protocol::ALL.to_vec();
        groups.protocols.retain(|protocol| protocol.check(groups.guarantees).is_ok());
    }
    // Like signal, the baseline needs a fence that works.
    let fenced = Protocol::Signal.check(groups.guarantees).is_ok();
    if !fenced && args.names(BASELINE) {
        return Err(usage(format!(
            "{BASELINE} is unsound with {}: it needs a fence",
            groups.guarantees
        )));
    }
    let protocols = groups.protocols.clone();
    let contenders: Vec<_> =
        fenced.then_some(None).into_iter().chain((0..protocols.len()).map(Some)).collect();
    if protocols.is_empty() {
        // The baseline needs a group for its barriers.
        groups.protocols.push(Protocol::Auto);
    }
    let (ranks, setting) = (groups.ranks, args.setting(&machine, &groups));
    let (bench, simulated) =
        (Bench::new(groups, &model, args.effort()), args.window == Some(Spec::Sim));

    let print = |measure: &dyn Fn(Option<usize>) -> dataflag::Result<Outcome>| {
        let ([least, most], mut results) = (bench.load(), Vec::new());
        if !args.json {
            out!("# moe: {setting}")?;
            out!(
                "# {tokens} tokens a rank of {hidden} {element}, top-{top_k} of {experts} experts, skew {skew}: a rank gets {least} to {most} rows."
            )?;
            if simulated { COUNTS } else { TIMES }.iter().try_for_each(|line| out!("{line}"))?;
            if !fenced {
                out!("# ({BASELINE} is left out: it needs a fence, and there is none.)")?;
            }
        }
        for &contender in &contenders {
            results.push(measure(contender)?);
            if let Some(outcome) = results.last().filter(|_| !args.json) {
                row(outcome, results.first().filter(|_| fenced), args.check != 0)?;
            }
        }
        args.report(&machine, &results, results.iter().map(|outcome| outcome.record.wrong).sum())
    };
    if simulated {
        return print(&|contender| bench.simulate(contender.map(|index| protocols[index])));
    }
    args.processes.run(
        ranks,
        args.chosen_file()?,
        |path| Ok(bench.create(path)?),
        |rank, path| {
            let measure = |contender| bench.measure((path, rank), contender, args.timeout);
            match rank {
                0 => print(&measure),
                _ => {
                    Ok(contenders.iter().try_for_each(|&contender| measure(contender).map(drop))?)
                }
            }
        },
    )
}

const TIMES: &[&str] = &[
    "# First token: from the start of a dispatch until a row from another rank can be used.",
    "#",
    "# protocol         first token    dispatch     combine       total  speed-up    algbw         wire  #wrong",
    "#                         (us)        (us)        (us)        (us)             (GB/s)          (B)",
];

const COUNTS: &[&str] = &[
    "# Counts of all ranks in one dispatch and one combine. A write is at most one atomic unit.",
    "# First token: the writes to a rank until it can use a row from another rank.",
    "#",
    "# protocol              writes         wire   fences         read        reset  first token  #wrong",
    "#                                       (B)                   (B)          (B)     (writes)",
];

fn row(outcome: &Outcome, baseline: Option<&Outcome>, checked: bool) -> dataflag::Result<()> {
    let Outcome { record, writes, fences, reset_bytes, .. } = outcome;
    let Record { protocol, wire_bytes, .. } = record;
    let wrong = shown(checked.then_some(record.wrong as f64), 0);
    if let Some(read) = outcome.read_bytes {
        let first = shown(outcome.first_token_writes.map(|writes| writes as f64), 0);
        return out!(
            "  {protocol:<16} {writes:>11} {wire_bytes:>12} {fences:>8} {read:>12} {reset_bytes:>12} {first:>12} {wrong:>7}"
        );
    }
    let times = [outcome.first_token_us, outcome.dispatch_us, outcome.combine_us, record.time_us];
    let [first, dispatch, combine, total] = times.map(|time| shown(time, 1));
    let both = baseline.and_then(|baseline| baseline.record.time_us).zip(record.time_us);
    let (gain, algbw) =
        (shown(both.map(|(theirs, ours)| theirs / ours), 2), shown(record.algbw, 2));
    out!(
        "  {protocol:<16} {first:>11} {dispatch:>11} {combine:>11} {total:>11} {gain:>9} {algbw:>8} {wire_bytes:>12} {wrong:>7}"
    )
}
