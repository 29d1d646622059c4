//! `dataflag plot`.

mod chart;
mod results;
mod row;
mod savings;
mod table;

use crate::error::bail;
use crate::{outfile, output};
use anyhow::Result;
use chart::{Line, Point};
use results::read;
use row::Row;
use savings::Saving;
use std::{path::Path, path::PathBuf};

/// The most lines that a legend can tell apart.
const MAX_LINES: usize = 24;

/// Indices into [`Row::traits`]. The algorithm is last and starts no new line, since `auto`
/// changes it with the size.
const PROTOCOL: usize = 1;
const ALGO: usize = 6;

const NOTHING: &str = "nothing to plot: no result has both a size and a time (sim: gives only counts without --fabric)";
const MODELLED: &str = " (modelled)";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Results of `bench` or of nccl-tests: JSON, or the table of a collective
    #[arg(value_name = "RESULTS", required = true)]
    results: Vec<PathBuf>,
    /// The SVG file to write [default: stdout]
    #[arg(short, long, value_name = "OUT.svg")]
    output: Option<PathBuf>,
    /// The title [default: what all the results have in common]
    #[arg(long)]
    title: Option<String>,
}

impl Row {
    /// The words that may tell its line from others, with [`PROTOCOL`] and [`ALGO`] among them.
    fn traits(&self) -> [String; 7] {
        let ranks =
            self.ranks.map(|ranks| format!("{ranks} rank{}", if ranks == 1 { "" } else { "s" }));
        let root = self.root.0.filter(|&root| root >= 0.0).map(|root| format!("root {root}"));
        let redop = if self.redop == "none" { "" } else { &self.redop };
        let [ranks, root] = [ranks, root].map(Option::unwrap_or_default);
        let op = self.op.clone() + if self.modelled { MODELLED } else { "" };
        [&op, &self.protocol, &ranks, &self.element, redop, &root, &self.algo]
            .map(|text: &str| shown(text, 32))
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if let Some(output) = args.output.as_deref().filter(|path| path.is_file() && read(path).is_ok())
    {
        bail!(Usage, "-o {} would overwrite results", output.display());
    }
    args.output.as_deref().map_or(Ok(()), outfile::check)?;
    let files = args.results.iter().map(|path| Ok((path.as_path(), read(path)?)));
    let files = files.collect::<Result<Vec<_>>>()?;
    let rows = || files.iter().flat_map(|(_, rows)| rows);
    let mark = if rows().all(|row| row.modelled) { MODELLED } else { "" };
    let title = args.title.as_deref().map(|title| shown(title, 100) + mark);
    let is_ablation = rows().all(|row| row.op == "ablation");
    let svg = if is_ablation { draw_savings(rows(), title)? } else { draw_times(&files, title)? };
    let Some(path) = &args.output else { return Ok(output::out!("{}", svg.trim_end())?) };
    outfile::write(path, svg.as_bytes())
}

/// What each protocol saves in `bench ablation`, with a line for each size of group.
fn draw_savings<'a>(rows: impl Iterator<Item = &'a Row>, title: Option<String>) -> Result<String> {
    let mut lines: Vec<(String, Vec<Saving>)> = Vec::new();
    for row in rows {
        let saving = || {
            Some(Saving { size: row.size.0?, percent: row.saved_percent.0?, us: row.saved_us.0? })
        };
        let Some(saving) = saving().filter(Saving::is_sane) else { continue };
        let [_, protocol, ranks, ..] = row.traits();
        let label = format!("{protocol}, {ranks}");
        match lines.iter().position(|line| line.0 == label) {
            Some(index) => lines[index].1.push(saving),
            None if lines.len() == MAX_LINES => {
                bail!(Usage, "a plot can have at most {MAX_LINES} lines")
            }
            None => lines.push((label, vec![saving])),
        }
    }
    if lines.is_empty() {
        bail!(Io, "{NOTHING}");
    }
    let default = || format!("Dispatch against fence, barrier and flag{MODELLED}");
    savings::draw(&title.unwrap_or_else(default), lines)
}

/// Latency and bandwidth against size.
fn draw_times(files: &[(&Path, Vec<Row>)], title: Option<String>) -> Result<String> {
    // Each line's traits, the file that it is from, and its points.
    let mut lines: Vec<([String; 7], &Path, Vec<Point>)> = Vec::new();
    let mut left_out = Vec::new();
    for &(path, ref rows) in files {
        let point = |row: &Row| Point::new(row.size.0?, row.time_us.0, row.algbw.0);
        if let Some(first) = rows.iter().position(|row| point(row).is_none()) {
            let count = rows.iter().filter(|row| point(row).is_none()).count();
            left_out.push(format!(
                "{}: left out {count} of {} rows, from row {} on, for want of a size or a time above 0",
                path.display(),
                rows.len(),
                first + 1
            ));
        }
        for row in rows {
            let Some(point) = point(row) else { continue };
            let traits = row.traits();
            match lines.iter_mut().find(|line| line.0[..ALGO] == traits[..ALGO] && line.1 == path) {
                Some(line) => {
                    if line.0[ALGO] != traits[ALGO] {
                        line.0[ALGO] = "auto".into();
                    }
                    line.2.push(point);
                }
                None => lines.push((traits, path, vec![point])),
            }
            if lines.len() > MAX_LINES {
                bail!(Usage, "a plot can have at most {MAX_LINES} lines");
            }
        }
    }
    if lines.is_empty() {
        bail!(Io, "{NOTHING}");
    }
    left_out.iter().for_each(output::say);

    let first = &lines[0].0;
    let shared = |index: usize| lines.iter().all(|line| line.0[index] == first[index]);
    let words = |traits: &[String; 7], wanted: &dyn Fn(usize) -> bool| {
        let picked = (0..7).filter(|&index| wanted(index) && !traits[index].is_empty());
        picked.map(|index| traits[index].as_str()).collect::<Vec<_>>().join(", ")
    };
    let common = || words(first, &|index| shared(index) && !matches!(index, PROTOCOL | ALGO));
    let title = title.unwrap_or_else(common);
    let line = |(traits, path, points): &([String; 7], &Path, Vec<Point>)| {
        let mut label = words(traits, &|index| index == PROTOCOL || !shared(index));
        if lines.iter().filter(|line| line.0 == *traits).count() > 1 {
            label += &format!(
                " ({})",
                shown(&path.file_stem().unwrap_or_default().to_string_lossy(), 32)
            );
        }
        Line { label, points: points.clone() }
    };
    chart::draw(&title, lines.iter().map(line).collect())
}

/// At most `len` characters of `text`, with those that XML cannot hold spelled out.
fn shown(text: &str, len: usize) -> String {
    let text = output::plain(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}");
    let more = if text.chars().count() > len { "…" } else { "" };
    text.chars().take(len).collect::<String>() + more
}
