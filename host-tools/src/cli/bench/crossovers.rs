//! `bench --crossovers`: the fastest protocol and algorithm at each size, and where that changes.

use super::driver::Report;
use crate::measure::record::Record;
use dataflag::Result;
use serde::Serialize;

/// The choice at one size stays at the next, unless another is faster by more than this factor.
const MARGIN: f64 = 1.01;

/// The fastest choice at one size.
#[derive(Serialize)]
struct Best<'a> {
    #[serde(flatten)]
    record: &'a Record,
    /// The time when both the protocol and the algorithm are `auto`.
    auto_us: Option<f64>,
    /// The fastest choice with another protocol.
    runner_up: Option<&'a Record>,
    /// Whether the choice differs from that of the size before.
    crossover: bool,
}

fn time(record: &Record) -> f64 {
    record.time_us.unwrap_or(f64::INFINITY)
}

fn fastest<'a>(records: impl Iterator<Item = &'a Record>) -> Option<&'a Record> {
    records.min_by(|a, b| time(a).total_cmp(&time(b)))
}

fn is_same_choice(a: &Record, b: &Record) -> bool {
    a.protocol == b.protocol && a.algo == b.algo
}

/// The best of `choices` at each size. Each of them, like `auto`, has a record for every size.
fn choose<'a>(choices: &'a [Vec<Record>], auto: &[Record]) -> Vec<Best<'a>> {
    let mut rows: Vec<Best<'_>> = Vec::new();
    for (index, auto) in auto.iter().enumerate() {
        let records = || choices.iter().map(|choice| &choice[index]);
        let Some(best) = fastest(records()) else { break };
        let before = rows.last().map(|row| row.record);
        let kept = records().find(|record| {
            before.is_some_and(|before| is_same_choice(before, record))
                && time(record) <= time(best) * MARGIN
        });
        let record = kept.unwrap_or(best);
        rows.push(Best {
            record,
            auto_us: auto.time_us,
            runner_up: fastest(records().filter(|other| other.protocol != record.protocol)),
            crossover: before.is_some() && kept.is_none(),
        });
    }
    rows
}

/// Prints the table of the best `choices`, and then the range of sizes that each wins.
pub(super) fn show(report: &mut Report, choices: &[Vec<Record>], auto: &[Record]) -> Result<()> {
    let rows = choose(choices, auto);
    report.print(
        "# Only the fabric takes time: copying, checksums and reductions are free.
#
#       size  fastest                          time  next protocol                    time        auto
#        (B)                                   (us)                                   (us)        (us)",
    )?;
    let columns = |record: &Record| {
        format!("{:<16} {:<8} {:>11.3}", record.protocol, record.algo, time(record))
    };
    for row in &rows {
        let next = row.runner_up.map(columns).unwrap_or_default();
        let auto = row.auto_us.unwrap_or_default();
        let size = row.record.size;
        report.print(format!("{size:>12}  {}  {next:<37} {auto:>11.3}", columns(row.record)))?;
        report.add(row, 0);
    }
    report.print("#")?;
    for range in rows.chunk_by(|_, next| !next.crossover) {
        let Record { size: first, protocol, algo, .. } = range[0].record;
        let last = range[range.len() - 1].record.size;
        report.print(format!("# From {first} to {last} B: {protocol}, {algo}"))?;
    }
    report.add_wrong(choices.iter().flatten().chain(auto).map(|record| record.wrong).sum());
    Ok(())
}
