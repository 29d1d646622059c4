//! Files of results: the JSON of `bench` and of nccl-tests, and their tables.

use super::row::{MAX_ROWS, NCCL, NcclTime, Row};
use super::table;
use crate::{error::bail, files};
use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, SeqAccess, Visitor};
use std::{fmt, path::Path};

const MAX_FILE: u64 = 64 << 20;

#[derive(Deserialize)]
struct Document {
    #[serde(deserialize_with = "bounded")]
    results: Vec<Row>,
    // The rest is in the files of nccl-tests alone.
    nccl_version: Option<IgnoredAny>,
    #[serde(default, deserialize_with = "bounded")]
    args: Vec<String>,
    #[serde(default)]
    config: NcclConfig,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NcclConfig {
    /// One entry for each process.
    devices: Vec<IgnoredAny>,
    nthreads: u16,
    /// The ranks of each thread.
    ngpus: u16,
}

pub(super) fn read(path: &Path) -> Result<Vec<Row>> {
    let bytes = files::read(path, MAX_FILE + 1)?;
    if bytes.len() as u64 > MAX_FILE {
        bail!(Io, "{} is larger than 64 MiB", path.display());
    }
    if bytes.starts_with(b"\xFF\xFE") || bytes.starts_with(b"\xFE\xFF") {
        bail!(Io, "{} is UTF-16; save it as UTF-8", path.display());
    }
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{FEFF}');
    let rows = if text.trim_start().starts_with('{') { from_json(text) } else { from_table(text) };
    rows.with_context(|| format!("{} holds no results of bench or nccl-tests", path.display()))
}

fn from_table(text: &str) -> Result<Vec<Row>> {
    let modelled = text.lines().any(|line| line.starts_with("# Modelled"));
    Ok(table::read(text)?.into_iter().map(|row| Row { modelled, ..row }).collect())
}

fn from_json(text: &str) -> Result<Vec<Row>> {
    let Document { mut results, nccl_version, args, config } = serde_json::from_str(text)?;
    if nccl_version.is_some() {
        let op = args.first().map(|program| table::op_of_program(program)).unwrap_or_default();
        let ranks =
            config.devices.len() as u64 * u64::from(config.nthreads) * u64::from(config.ngpus);
        for row in &mut results {
            let NcclTime { time, alg_bw } = row.out_of_place.take().unwrap_or_default();
            row.op.clone_from(&op);
            row.protocol = NCCL.into();
            row.ranks = (ranks != 0).then_some(ranks);
            row.time_us = time;
            row.algbw = alg_bw;
        }
    }
    Ok(results)
}

/// A list that is refused as soon as it is too long, before it takes much memory.
fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    struct Items<T>(Vec<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                if self.0.len() == MAX_ROWS {
                    return Err(de::Error::custom(format!("it has more than {MAX_ROWS} rows")));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }
    list.deserialize_seq(Items(Vec::new()))
}
