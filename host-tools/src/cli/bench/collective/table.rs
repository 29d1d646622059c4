//! The table of nccl-tests, so that what parses that parses this.

use crate::output::out;
use dataflag::Result;
use dataflag::bench::{Record, collective::Row};

/// A table that is being printed.
#[derive(Debug, Default)]
pub(crate) struct Table {
    /// Whether it has columns beyond the usual 13.
    wire: bool,
    checked: bool,
    wrong: u64,
    busbw: Vec<f64>,
}

impl Table {
    pub(crate) fn new(wire: bool, checked: bool) -> Self {
        Self { wire, checked, ..Self::default() }
    }

    /// Prints `comments`, and the names and units of the columns.
    pub(crate) fn heading(&self, comments: &[String]) -> Result<()> {
        comments.iter().try_for_each(|comment| out!("# {comment}"))?;
        let line = |[size, count, kind, redop, root]: [&str; 5],
                    [time, algbw, busbw, wrong]: [&str; 4],
                    more: [&str; 4]| {
            let half = format!("{time:>8}  {algbw:>6}  {busbw:>6} {wrong:>6}");
            let line = format!(
                "# {size:>10}  {count:>12}  {kind:>8}  {redop:>6}  {root:>6} {half} {half}"
            );
            out!("{}", (line + &self.more(more)).trim_end())
        };
        out!("#")?;
        out!("#{:>74}{:>29}", "out-of-place", "in-place")?;
        line(
            ["size", "count", "type", "redop", "root"],
            ["time", "algbw", "busbw", "#wrong"],
            ["algo", "wire", "one-way", "two-way"],
        )?;
        line(
            ["(B)", "(elements)", "", "", ""],
            ["(us)", "(GB/s)", "(GB/s)", ""],
            ["", "(B)", "(GB/s)", "(GB/s)"],
        )
    }

    pub(crate) fn row(&mut self, row: &Row) -> Result<()> {
        let Row { out_of_place: record, count, element, redop, root, .. } = row;
        let halves = [Some(record), row.in_place.as_ref()];
        self.wrong += row.wrong();
        self.busbw.extend(halves.iter().flatten().filter_map(|record| record.busbw));
        let [first, second] = halves.map(|record| self.half(record));
        let rate = |bytes: u64| shown(record.time_us.map(|time| bytes as f64 / time / 1e3), 2);
        let (one_way, two_way) = (rate(row.direction_bytes), rate(row.link_bytes));
        let more = self.more([&record.algo, &record.wire_bytes.to_string(), &one_way, &two_way]);
        out!(
            "{:>12}  {count:>12}  {element:>8}  {redop:>6}  {root:>6} {first} {second}{more}",
            record.size
        )
    }

    pub(crate) fn footer(&self) -> Result<()> {
        let verdict = if self.wrong == 0 { "OK" } else { "FAILED" };
        out!("# Out of bounds values : {} {verdict}", self.wrong)?;
        let mean = self.busbw.iter().sum::<f64>() / self.busbw.len() as f64;
        out!("# Avg bus bandwidth    : {}", shown((!self.busbw.is_empty()).then_some(mean), 4))?;
        out!("#")
    }

    fn half(&self, record: Option<&Record>) -> String {
        let time = record.and_then(|record| record.time_us);
        let digits = [1.0, 1000.0, 10_000.0].iter().filter(|&&limit| time < Some(limit)).count();
        let (algbw, busbw) = record.map_or((None, None), |record| (record.algbw, record.busbw));
        let wrong =
            record.filter(|_| self.checked).map_or("N/A".into(), |record| record.wrong.to_string());
        format!(
            "{:>8}  {:>6}  {:>6} {wrong:>6}",
            shown(time, digits),
            shown(algbw, 2),
            shown(busbw, 2)
        )
    }

    fn more(&self, [algo, wire, one_way, two_way]: [&str; 4]) -> String {
        match self.wire {
            true => format!("  {algo:>6}  {wire:>12}  {one_way:>7}  {two_way:>7}"),
            false => String::new(),
        }
    }
}

/// A value with so many `digits` after the point, or `N/A`.
pub(crate) fn shown(value: Option<f64>, digits: usize) -> String {
    value.map_or("N/A".into(), |value| format!("{value:.digits$}"))
}
