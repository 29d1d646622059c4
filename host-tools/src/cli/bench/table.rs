//! The table of ping-pong, and that of collectives. The second is laid out as in nccl-tests, so
//! that the same scripts parse it.

use crate::measure::record::Record;

pub(super) const PINGPONG_HEADING: &str = "\
# Times are half a round trip. Every byte is checked in the timed loop.
#       size  protocol               time        p50        p99    algbw        wire  #wrong
#        (B)                         (us)       (us)       (us)   (GB/s)         (B)";

pub(super) fn pingpong_row(record: &Record) -> String {
    let Record { size, protocol, wire_bytes, wrong, .. } = record;
    let shown = |value, digits| shown(value, digits).replace("N/A", "-");
    let [time, p50, p99] = [record.time_us, record.p50_us, record.p99_us].map(|us| shown(us, 3));
    let algbw = shown(record.algbw, 2);
    format!(
        "{size:>12}  {protocol:<16} {time:>10} {p50:>10} {p99:>10} {algbw:>8} {wire_bytes:>11} {wrong:>7}"
    )
}

/// One line of a collective's table, and one result in JSON.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    pub out_of_place: Record,
    /// The elements of a rank's part, or of the buffer where there are no parts.
    pub count: usize,
    #[serde(rename = "type")]
    pub element: &'static str,
    /// The reduction, or `none`.
    pub redop: &'static str,
    /// The root, or −1.
    pub root: i64,
    /// The wire bytes of one operation in the busiest direction of any link.
    pub direction_bytes: u64,
    /// The same in both directions of the busiest link.
    pub link_bytes: u64,
    pub in_place: Option<Record>,
}

impl Row {
    /// The wrong elements, in place and out of place.
    pub(super) fn wrong(&self) -> u64 {
        self.out_of_place.wrong + self.in_place.as_ref().map_or(0, |record| record.wrong)
    }
}

/// The table of a collective, with the totals for its footer.
#[derive(Debug, Default)]
pub(super) struct Table {
    /// Whether it has the columns of `--wire` after the usual 13.
    wire: bool,
    checked: bool,
    wrong: u64,
    busbw: Vec<f64>,
}

impl Table {
    pub(super) fn new(wire: bool, checked: bool) -> Self {
        Self { wire, checked, ..Self::default() }
    }

    /// The names and units of the columns.
    pub(super) fn heading(&self) -> String {
        let names = "     time   algbw   busbw #wrong".repeat(2);
        let names = names + &self.wire_columns(["algo", "wire", "one-way", "two-way"]);
        let units = "     (us)  (GB/s)  (GB/s)       ".repeat(2);
        let units = units + &self.wire_columns(["", "(B)", "(GB/s)", "(GB/s)"]);
        format!(
            "#\n#{:>74}{:>29}
#       size         count      type   redop    root{names}
#        (B)    (elements)                          {}",
            "out-of-place",
            "in-place",
            units.trim_end()
        )
    }

    pub(super) fn row(&mut self, row: &Row) -> String {
        let Row { out_of_place: record, count, element, redop, root, .. } = row;
        let records = [Some(record), row.in_place.as_ref()];
        self.wrong += row.wrong();
        self.busbw.extend(records.iter().flatten().filter_map(|record| record.busbw));
        let [first, second] = records.map(|record| self.time_columns(record));
        let rate = |bytes: u64| shown(record.time_us.map(|time| bytes as f64 / time / 1e3), 2);
        let [one_way, two_way] = [row.direction_bytes, row.link_bytes].map(rate);
        let wire =
            self.wire_columns([record.algo, &record.wire_bytes.to_string(), &one_way, &two_way]);
        let size = record.size;
        format!(
            "{size:>12}  {count:>12}  {element:>8}  {redop:>6}  {root:>6} {first} {second}{wire}"
        )
    }

    pub(super) fn footer(&self) -> String {
        let wrong = self.wrong;
        let verdict = if wrong == 0 { "OK" } else { "FAILED" };
        let mean = self.busbw.iter().sum::<f64>() / self.busbw.len() as f64;
        let mean = shown((!self.busbw.is_empty()).then_some(mean), 4);
        format!("# Out of bounds values : {wrong} {verdict}\n# Avg bus bandwidth    : {mean}\n#")
    }

    fn time_columns(&self, record: Option<&Record>) -> String {
        let time = record.and_then(|record| record.time_us);
        let digits = [1.0, 1000.0, 10_000.0].iter().filter(|&&limit| time < Some(limit)).count();
        let algbw = shown(record.and_then(|record| record.algbw), 2);
        let busbw = shown(record.and_then(|record| record.busbw), 2);
        let wrong = shown(record.filter(|_| self.checked).map(|record| record.wrong), 0);
        format!("{:>8}  {algbw:>6}  {busbw:>6} {wrong:>6}", shown(time, digits))
    }

    fn wire_columns(&self, [algo, wire, one_way, two_way]: [&str; 4]) -> String {
        match self.wire {
            true => format!("  {algo:>6}  {wire:>12}  {one_way:>7}  {two_way:>7}"),
            false => String::new(),
        }
    }
}

/// A number, with `digits` after the point if it is a float, or else `N/A`.
pub(super) fn shown(value: Option<impl std::fmt::Display>, digits: usize) -> String {
    value.map_or("N/A".into(), |value| format!("{value:.digits$}"))
}
