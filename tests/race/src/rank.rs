//! One rank of one contender: it does what the conductor says, and answers with the time.

use crate::measure::player::{Contender, Player};
use crate::measure::{latencies::Latencies, machine};
use anyhow::{Context, Result, bail, ensure};
use dataflag::Side;
use std::io::{BufRead, BufReader, Write};
use std::{os::unix::net::UnixStream, path::Path};

/// Plays ping-pong or streams, and returns the mean, median and 99th percentile in nanoseconds.
pub fn messages(
    end: &mut dyn Contender,
    op: &str,
    rank: usize,
    size: usize,
    count: u64,
) -> Result<[f64; 3]> {
    let side = [Side::A, Side::B][rank];
    let mut player = Player::new(size);
    let (times, wrong) = match op {
        "pingpong" => {
            let mut times = Latencies::new(2);
            let wrong =
                end.pingpong(side, &mut player, count.div_ceil(8), &mut Latencies::new(2))?
                    + end.pingpong(side, &mut player, count, &mut times)?;
            (times.summary_us().map(|us| us * 1e3), wrong)
        }
        "stream" => {
            let wrong = end.stream(side, &mut player, count.div_ceil(8))?.1;
            let (time, more) = end.stream(side, &mut player, count)?;
            ([time.as_secs_f64() * 1e9 / count as f64; 3], wrong + more)
        }
        _ => bail!("this contender has no {op}"),
    };
    ensure!(wrong == 0, "wrong data");
    Ok(times)
}

/// Answers each line `OP SIZE COUNT` with what `work` measured, until the conductor hangs up.
pub fn serve(
    folder: &Path,
    rank: usize,
    mut work: impl FnMut(&str, usize, u64) -> Result<[f64; 3]>,
) -> Result<()> {
    ensure!(machine::pin(rank, 2), "the race needs two cores to pin to");
    let mut socket = UnixStream::connect(folder.join("conductor"))?;
    writeln!(socket, "{rank}")?;
    for line in BufReader::new(socket.try_clone()?).lines() {
        let line = line?;
        let mut words = line.split(' ');
        let mut word = || words.next().context("a short order");
        let [mean, p50, p99] = work(word()?, word()?.parse()?, word()?.parse()?)?;
        socket.write_all(format!("{mean} {p50} {p99}\n").as_bytes())?;
    }
    Ok(())
}
