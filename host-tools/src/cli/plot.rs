//! `dataflag plot`.

mod chart;
mod results;
mod row;
mod table;

use crate::error::bail;
use crate::{outfile, output};
use anyhow::Result;
use chart::{Line, Point};
use results::read;
use row::Row;
use std::{path::Path, path::PathBuf};

/// The most lines that a legend can tell apart.
const MAX_LINES: usize = 24;

/// Indices into [`Row::traits`]. The algorithm is last and starts no new line, since `auto`
/// changes it with the size.
const PROTOCOL: usize = 1;
const ALGO: usize = 6;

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
        [&self.op, &self.protocol, &ranks, &self.element, redop, &root, &self.algo]
            .map(|text: &str| shown(text, 32))
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if let Some(output) = args.output.as_deref().filter(|path| path.is_file() && read(path).is_ok())
    {
        bail!(Usage, "-o {} would overwrite results", output.display());
    }
    args.output.as_deref().map_or(Ok(()), outfile::check)?;
    // Each line's traits, the file that it is from, and its points.
    let mut lines: Vec<([String; 7], &Path, Vec<Point>)> = Vec::new();
    let mut left_out = Vec::new();
    for path in &args.results {
        let rows = read(path)?;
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
        for row in &rows {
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
        bail!(Io, "nothing to plot: no result has both a size and a time (sim: gives only counts)");
    }
    left_out.iter().for_each(output::say);

    let first = &lines[0].0;
    let shared = |index: usize| lines.iter().all(|line| line.0[index] == first[index]);
    let words = |traits: &[String; 7], wanted: &dyn Fn(usize) -> bool| {
        let picked = (0..7).filter(|&index| wanted(index) && !traits[index].is_empty());
        picked.map(|index| traits[index].as_str()).collect::<Vec<_>>().join(", ")
    };
    let common = || words(first, &|index| shared(index) && !matches!(index, PROTOCOL | ALGO));
    let title = args.title.as_deref().map_or_else(common, |title| shown(title, 100));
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
    let svg = chart::draw(&title, lines.iter().map(line).collect())?;
    let Some(path) = &args.output else { return Ok(output::out!("{}", svg.trim_end())?) };
    outfile::write(path, svg.as_bytes())
}

/// At most `len` characters of `text`, with those that XML cannot hold spelled out.
fn shown(text: &str, len: usize) -> String {
    let text = output::plain(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}");
    let more = if text.chars().count() > len { "…" } else { "" };
    text.chars().take(len).collect::<String>() + more
}
