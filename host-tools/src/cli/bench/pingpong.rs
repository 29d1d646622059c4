//! `dataflag bench pingpong`.

use super::Args;
use crate::{end::LayoutArgs, output::out, usage};
use anyhow::Result;
use dataflag::Side;
use dataflag::bench::{Field, Floor, Machine, Record};
use dataflag::window::{Memory, Spec, Window};

pub(super) fn run(args: &Args) -> Result<()> {
    if args.ranks() != 2 {
        return Err(usage(format!("pingpong takes 2 ranks, not {}", args.ranks())));
    }
    let simulated = args.window == Some(Spec::Sim);
    let guarantees = args.guarantees.over(Memory::<0>::new().window().guarantees());
    let mut sizes = args.sizes()?;
    let protocols = args.protocols(guarantees, if simulated { &[] } else { &["floor"] })?;
    let mut contenders: Vec<_> = protocols.into_iter().map(Some).collect();
    if args.names("floor") {
        if sizes[0] > Floor::CAPACITY {
            return Err(usage(format!(
                "floor carries at most {} B, not {}",
                Floor::CAPACITY,
                sizes[0]
            )));
        }
        sizes.retain(|&size| size <= Floor::CAPACITY || !contenders.is_empty());
        contenders.push(None);
    }
    let options =
        LayoutArgs { protocol: None, slots: args.slots, slot_size: args.slot_size }.options();
    options.layout().check().map_err(dataflag::Error::from)?;
    let (field, machine) =
        (Field { options, guarantees, timeout: args.timeout, contenders }, Machine::this());

    let sweep = |measure: &mut dyn FnMut(usize) -> dataflag::Result<Vec<Record>>| {
        let on = if simulated { "the simulated fabric" } else { &machine.cpu };
        if !args.json {
            heading(&format!("{on}; {guarantees}"))?;
        }
        let mut results = Vec::new();
        for &size in &sizes {
            let records = measure(size)?;
            records.iter().filter(|_| !args.json).try_for_each(row)?;
            results.extend(records);
        }
        args.report(&machine, &results, results.iter().map(|record| record.wrong).sum())
    };
    if simulated {
        return sweep(&mut |size| field.simulate(size, args.iters.unwrap_or(4)));
    }
    args.processes.run(
        2,
        args.chosen_file()?,
        |path| Ok(field.create(path)?),
        |rank, path| {
            let mut game = field.join(path, if rank == 0 { Side::A } else { Side::B })?;
            let mut measure = |size: usize| {
                let rounds =
                    args.iters.unwrap_or(((128 << 20) / size.max(1) as u64).clamp(20, 50_000));
                game.pingpong(size, args.warmup_iters.unwrap_or(rounds.div_ceil(10)), rounds)
            };
            match rank {
                0 => sweep(&mut measure),
                _ => Ok(sizes.iter().try_for_each(|&size| measure(size).map(drop))?),
            }
        },
    )
}

/// Prints the table's heading, for a run `on` this.
pub(crate) fn heading(on: &str) -> dataflag::Result<()> {
    out!("# pingpong on {on}")?;
    out!("# Times are half a round trip. Every byte is checked in the timed loop.")?;
    out!(
        "#       size  protocol               time        p50        p99    algbw        wire  #wrong"
    )?;
    out!("#        (B)                         (us)       (us)       (us)   (GB/s)         (B)")
}

/// Prints one line of the table.
pub(crate) fn row(record: &Record) -> dataflag::Result<()> {
    let Record { size, protocol, wire_bytes, wrong, .. } = record;
    let shown =
        |value: Option<f64>, digits| value.map_or("-".into(), |value| format!("{value:.digits$}"));
    let [time, p50, p99] =
        [record.time_us, record.p50_us, record.p99_us].map(|time| shown(time, 3));
    let algbw = shown(record.algbw, 2);
    out!(
        "{size:>12}  {protocol:<16} {time:>10} {p50:>10} {p99:>10} {algbw:>8} {wire_bytes:>11} {wrong:>7}"
    )
}
