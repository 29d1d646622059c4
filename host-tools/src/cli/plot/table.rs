//! The table that nccl-tests prints, in any of its versions, and that `bench` prints for collectives.

use super::row::{MAX_ROWS, NCCL, Number, Row};
use anyhow::{Result, ensure};

/// The rows of every table in `text`. Other lines, such as NCCL's log, are passed over.
pub(super) fn read(text: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    // What the comments have said of the rows that follow.
    let mut setting = Row { protocol: NCCL.into(), ..Row::default() };
    // Whether the table has a column for the root. `None` before its heading.
    let mut has_root = None;
    for line in text.lines() {
        let line = without_rank_label(line);
        let comment = line.strip_prefix('#');
        let words: Vec<_> = comment.unwrap_or(line).split_whitespace().take(16).collect();
        match (comment, &words[..], has_root) {
            (Some(_), ["Collective", "test", "starting:", program], _) => {
                setting.op = op_of_program(program);
            }
            (Some(_), ["nThread", ..], _) => {
                setting.protocol = NCCL.into();
                setting.ranks = None;
            }
            (Some(_), ["Rank", ..], _) => *setting.ranks.get_or_insert(0) += 1,
            (Some(_), [op, "with", protocol, "algo", _, ranks, ..], _) => {
                setting.op = short(op);
                setting.protocol = short(protocol.trim_end_matches(','));
                setting.ranks = ranks.parse().ok();
            }
            (Some(_), ["size", "count", "type", ..], _) => has_root = Some(words.contains(&"root")),
            (None, [size, rest @ ..], Some(has_root)) if size.parse::<u64>().is_ok() => {
                ensure!(rows.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows");
                rows.push(row(&setting, size, rest, has_root));
            }
            _ => {}
        }
    }
    ensure!(!rows.is_empty(), "it is neither their JSON nor a table of a collective");
    Ok(rows)
}

/// A row whose columns after the size are `rest`: count, type, reduction, root, time and algbw.
fn row(setting: &Row, size: &str, rest: &[&str], has_root: bool) -> Row {
    let number = |word: Option<&str>| Number(word.and_then(|word| word.parse().ok()));
    let mut words = rest.iter().copied().skip(1).peekable();
    let element = words.next().map(short).unwrap_or_default();
    // Older versions leave the reduction blank where there is none.
    let is_name = |word: &&str| word.bytes().all(|byte| byte.is_ascii_lowercase());
    let redop = words.next_if(is_name).map(short).unwrap_or_default();
    let root = number(words.next_if(|_| has_root));
    let time_us = number(words.next());
    // A time that nothing follows may have been cut short.
    let algbw = number(words.next());
    let time_us = Number(algbw.0.and(time_us.0));
    Row { element, redop, root, size: number(Some(size)), time_us, algbw, ..setting.clone() }
}

/// `line` without what `mpirun --tag-output` or `srun --label` puts before it.
fn without_rank_label(line: &str) -> &str {
    let is_label = |label: &str| label.ends_with("<stdout>") || label.trim().parse::<u32>().is_ok();
    line.split_once(':').filter(|(label, _)| is_label(label)).map_or(line, |(_, rest)| rest).trim()
}

/// The operation that a program such as `./build/all_reduce_perf` measures.
pub(super) fn op_of_program(program: &str) -> String {
    let name = program.rsplit('/').next().unwrap_or(program);
    short(name.split_once("_perf").map_or(name, |(op, _)| op))
}

/// A name that is copied into many rows, cut to more than a plot shows.
fn short(name: &str) -> String {
    name.chars().take(40).collect()
}
