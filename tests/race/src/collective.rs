//! The loop in which every contender runs its collectives.

use anyhow::{Result, ensure};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    AllReduce,
    AllToAll,
    AllGather,
    ReduceScatter,
}

impl Op {
    /// The collective of a row, such as `alltoall` or `alltoall-fresh`.
    pub fn of(row: &str) -> Option<Self> {
        match row.trim_end_matches("-fresh") {
            "all_reduce" => Some(Self::AllReduce),
            "alltoall" => Some(Self::AllToAll),
            "all_gather" => Some(Self::AllGather),
            "reduce_scatter" => Some(Self::ReduceScatter),
            _ => None,
        }
    }
}

/// The collectives of two ranks. Reductions are sums.
pub trait Collectives {
    fn run(&mut self, op: Op, input: &[f32], output: &mut [f32]) -> Result<()>;
}

/// Runs `count` collectives whose larger buffer has `size` bytes, and returns the nanoseconds of one.
///
/// Both ends of the input change every time and are checked every time. The rest is checked last.
/// If it is `fresh`, all of the input is written anew every time, as a computation would do.
pub fn run(
    group: &mut impl Collectives,
    op: Op,
    fresh: bool,
    rank: usize,
    size: usize,
    count: u64,
) -> Result<f64> {
    let len = size / 4;
    let half = len / 2;
    let inputs = if op == Op::AllGather { half } else { len };
    let outputs = if op == Op::ReduceScatter { half } else { len };
    let value = |rank: usize, index: usize, turn: u64| {
        let changes = index == 0 || index == inputs - 1;
        (rank * 3 + index % 1000 + if changes { turn as usize % 4096 } else { 0 }) as f32
    };
    let sum = |index: usize, turn: u64| value(0, index, turn) + value(1, index, turn);
    let expected = |index: usize, turn: u64| {
        let from = usize::from(index >= half);
        match op {
            Op::AllReduce => sum(index, turn),
            Op::AllToAll => value(from, rank * half + index - from * half, turn),
            Op::AllGather => value(from, index - from * half, turn),
            Op::ReduceScatter => sum(rank * half + index, turn),
        }
    };
    let changing = match op {
        Op::AllReduce | Op::AllGather => [0, len - 1],
        Op::AllToAll => [0, half].map(|at| at + rank * (half - 1)),
        Op::ReduceScatter => [rank * (half - 1); 2],
    };
    let mut input: Vec<f32> = (0..inputs).map(|index| value(rank, index, 0)).collect();
    let original = input.clone();
    let mut output = vec![0.0; outputs];
    let mut start = Instant::now();
    let warm = count.div_ceil(8);
    for turn in 0..warm + count {
        if turn == warm {
            start = Instant::now();
        }
        if fresh {
            input.copy_from_slice(&original);
        }
        input[0] = value(rank, 0, turn);
        input[inputs - 1] = value(rank, inputs - 1, turn);
        group.run(op, &input, &mut output)?;
        ensure!(changing.iter().all(|&index| output[index] == expected(index, turn)), "wrong data");
    }
    let time = start.elapsed().as_secs_f64() * 1e9 / count as f64;
    let last = warm + count - 1;
    ensure!((0..outputs).all(|index| output[index] == expected(index, last)), "wrong data");
    Ok(time)
}
