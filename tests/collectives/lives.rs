//! What ranks do in the tests of restarts, with data that shows which life of each rank took part.
//!
//! A *life* lasts from the start of a join to the next error or death. A group's first operation
//! is a [`Census`], which tells each rank the lives of all. Those lives seed every later operation
//! and its data, so nothing that another life sent can pass for the right result.

use crate::reference::{Job, OPS, random};
use dataflag::group::{Algorithm, Buffers, Collective, Op, Reduction, part};
use std::{cell::Cell, collections::HashMap, env, ops::Range, thread};

/// Seeded choices.
pub(crate) struct Dice {
    seed: usize,
    rolls: Cell<usize>,
}

impl Dice {
    pub(crate) fn new(seed: usize) -> Self {
        Self { seed, rolls: Cell::new(0) }
    }

    pub(crate) fn below(&self, bound: usize) -> usize {
        random(self.seed, self.rolls.replace(self.rolls.get() + 1)) % bound
    }

    pub(crate) fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub(crate) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A number below one of `bounds`, so that small and large ones are both common.
    pub(crate) fn below_any(&self, bounds: &[usize]) -> usize {
        self.below(self.pick(bounds))
    }
}

/// The `quick` number of seeds, or the `long` one for `tests/long`, from `DATAFLAG_SEED` on.
pub(crate) fn seeds(quick: usize, long: usize) -> Range<usize> {
    let first = env::var("DATAFLAG_SEED").map_or(0, |seed| seed.parse().unwrap());
    first..first + if is_long() { long } else { quick }
}

/// Whether `tests/long` runs the tests.
pub(crate) fn is_long() -> bool {
    env::var_os("DATAFLAG_LONG").is_some()
}

/// Prints its seed if the test fails.
pub(crate) struct Replay(pub usize);

impl Drop for Replay {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("to start with this run, set DATAFLAG_SEED={}", self.0);
        }
    }
}

/// A collective whose result has the life of every rank, several times over.
pub(crate) struct Census {
    op: Op,
    algorithm: Algorithm,
    copies: usize,
    data: Vec<u64>,
}

impl Census {
    pub(crate) fn new(seed: usize, rank: usize, ranks: usize, life: u64) -> Self {
        let dice = Dice::new(random(seed, ranks));
        let op = dice.pick(&[Op::AllReduce, Op::AllGather, Op::AllToAll]);
        let algorithm = algorithm(&dice);
        let copies = dice.pick(&[1, 1, 20]);
        let mut data = vec![if op == Op::AllToAll { life } else { 0 }; ranks * copies];
        data[part(ranks * copies, ranks, rank)].fill(life);
        Self { op, algorithm, copies, data }
    }

    pub(crate) fn collective(&mut self) -> Collective<'_> {
        let buffers = Buffers::in_place(&mut self.data);
        let collective = match self.op {
            Op::AllReduce => Collective::all_reduce(buffers, Reduction::Sum),
            Op::AllGather => Collective::all_gather(buffers),
            _ => Collective::alltoall(buffers),
        };
        collective.algorithm(self.algorithm)
    }

    /// Each rank's life, once the collective has run.
    pub(crate) fn lives(&self) -> Vec<u64> {
        let life = |copies: &[u64]| {
            assert!(copies.iter().all(|&life| life == copies[0]), "mixed lives: {:?}", self.data);
            copies[0]
        };
        self.data.chunks(self.copies).map(life).collect()
    }
}

fn algorithm(dice: &Dice) -> Algorithm {
    if dice.one_in(2) { Algorithm::Auto } else { dice.pick(Algorithm::ALL) }
}

/// The group that each life of each rank has been seen in.
#[derive(Default)]
pub(crate) struct Ledger(HashMap<(usize, u64), Vec<u64>>);

impl Ledger {
    /// Notes that a census gave `lives`. Fails if one of them is known from another group.
    pub(crate) fn record(&mut self, lives: &[u64]) {
        for (rank, &life) in lives.iter().enumerate() {
            let known = self.0.entry((rank, life)).or_insert_with(|| lives.to_vec());
            assert_eq!(known, lives, "life {life} of rank {rank} got into two groups");
        }
    }
}

/// An operation after the census.
pub(crate) enum Work {
    Collective(Job),
    /// An LLA2A epoch, with the seed of its [`message`]s.
    Lla2a(usize),
    /// A dispatch and a combine, with the seed of their tokens.
    Experts(usize),
}

impl Work {
    /// What comes as `number` in the group of `lives`. A long collective has `long` elements.
    pub(crate) fn new(seed: usize, lives: &[u64], number: usize, long: usize) -> Self {
        let group = lives.iter().fold(seed, |hash, &life| random(hash, life as usize));
        let seed = random(group, number);
        let dice = Dice::new(seed);
        let op = match dice.below(8) {
            0 => return Self::Lla2a(seed),
            1 => return Self::Experts(seed),
            2 => Op::AllReduce,
            _ => dice.pick(&OPS),
        };
        Self::Collective(Job {
            op,
            ranks: lives.len(),
            count: if dice.one_in(40) { long } else { dice.below_any(&[3, 20, 200]) },
            reduction: dice.pick(Reduction::ALL),
            algorithm: algorithm(&dice),
            seed,
            in_place: dice.pick(&[0, 0x55, 0xFF]),
        })
    }
}

/// An LLA2A message of up to 20 B.
pub(crate) fn message(seed: usize, from: usize, to: usize) -> Vec<u8> {
    let dice = Dice::new(random(seed, from * 256 + to));
    (0..dice.below(21)).map(|_| dice.below(256) as u8).collect()
}
