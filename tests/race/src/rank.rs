//! One rank of one contender: it does what the conductor says, and answers with the time.

use crate::measure::player::{Contender, Player};
use crate::measure::{latencies::Latencies, machine};
use anyhow::{Context, Result, bail, ensure};
use dataflag::Side;
use std::io::{BufRead, BufReader, Write};
use std::{os::unix::net::UnixStream, path::Path, time::Instant};

/// The collectives of two ranks.
pub trait Collectives {
    fn all_reduce(&mut self, input: &[f32], output: &mut [f32]) -> Result<()>;
    fn alltoall(&mut self, input: &[f32], output: &mut [f32]) -> Result<()>;
}

/// Runs `count` collectives on `size` bytes, and returns the nanoseconds of one.
///
/// Both ends of the input change every time and are checked every time. The rest is checked last.
/// In `alltoall-fresh` all of the input is written anew every time, as a computation would do.
pub fn collective(
    group: &mut impl Collectives,
    op: &str,
    rank: usize,
    size: usize,
    count: u64,
) -> Result<f64> {
    let len = size / 4;
    let reduce = op == "all_reduce";
    let value = |rank: usize, index: usize, turn: u64| {
        let changes = index == 0 || index == len - 1;
        (rank * 3 + index % 1000 + if changes { turn as usize % 4096 } else { 0 }) as f32
    };
    let expected = |index: usize, turn: u64| match (reduce, index < len / 2) {
        (true, _) => value(0, index, turn) + value(1, index, turn),
        (false, true) => value(0, rank * len / 2 + index, turn),
        (false, false) => value(1, rank * len / 2 + index - len / 2, turn),
    };
    let mut input: Vec<f32> = (0..len).map(|index| value(rank, index, 0)).collect();
    let fresh = op == "alltoall-fresh";
    let original = input.clone();
    let mut output = vec![0.0; len];
    let mut start = Instant::now();
    let warm = count.div_ceil(8);
    let changing =
        if reduce { [0, len - 1] } else { [0, len / 2].map(|at| at + rank * (len / 2 - 1)) };
    for turn in 0..warm + count {
        if turn == warm {
            start = Instant::now();
        }
        if fresh {
            input.copy_from_slice(&original);
        }
        (input[0], input[len - 1]) = (value(rank, 0, turn), value(rank, len - 1, turn));
        if reduce {
            group.all_reduce(&input, &mut output)?
        } else {
            group.alltoall(&input, &mut output)?
        }
        ensure!(changing.iter().all(|&index| output[index] == expected(index, turn)), "wrong data");
    }
    let time = start.elapsed().as_secs_f64() * 1e9 / count as f64;
    ensure!((0..len).all(|index| output[index] == expected(index, warm + count - 1)), "wrong data");
    Ok(time)
}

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
