//! Groups that mix ranks of the first release with today's.
//!
//! Such a group must give the very bits that a group of released ranks gives, with `auto` too.

use crate::support::{Calls, Failure, Job, Joining, Memory, Outcome, RELEASES, Rank, Release};
use crate::support::{Setup, Type, in_turns, lla2a_message, retry};
use crate::{current, released};
use std::thread;

/// Slots that any data outgrows.
const TIGHT: Setup =
    Setup { protocol: "auto", slots: 2, slot_size: 100, atomic: 8, order: "ordered" };
/// Slots that are larger than the limits on pieces.
const ROOMY: Setup = Setup { slots: 4, slot_size: 16 << 10, ..TIGHT };

const SUM: Job =
    Job { op: "all_reduce", algorithm: "auto", reduction: "sum", count: 7, root: 0, seed: 0 };
const BARRIER: Job = Job { op: "barrier", ..SUM };

const REDUCING: [&str; 3] = ["all_reduce", "reduce_scatter", "reduce"];
const SHARING: [&str; 2] = ["all_gather", "broadcast"];
const DIRECT: [&str; 6] = ["barrier", "sendrecv", "alltoall", "alltoallv", "gather", "scatter"];
const ALGORITHMS: [&str; 4] = ["auto", "direct", "ring", "biring"];

type Ranks<'m> = Vec<Box<dyn Rank + 'm>>;

/// The releases of `ranks` ranks, of which those with a bit in `current` are today's.
fn mix(ranks: usize, current: usize) -> Vec<Release> {
    (0..ranks).map(|rank| RELEASES[current >> rank & 1]).collect()
}

/// Every mix of both releases on 2 and 3 ranks, and a few on 5 and 9.
fn mixes(ranks: usize) -> Vec<Vec<Release>> {
    let all = (1 << ranks) - 1;
    let masks = match ranks {
        ..=3 => (1..all).collect(),
        _ => vec![1, all - 1, all >> 1, 0b1_0101_0110 & all],
    };
    masks.into_iter().map(|mask| mix(ranks, mask)).collect()
}

fn all_mixes() -> impl Iterator<Item = Vec<Release>> {
    [2, 3, 5, 9].into_iter().flat_map(mixes)
}

struct Window {
    memory: Memory,
    setup: Setup,
    ranks: usize,
}

impl Window {
    /// A window for `mix`, which rank 0 has formatted.
    fn new(setup: Setup, mix: &[Release]) -> Self {
        let memory = match mix[0] {
            Release::Released => released::format_group(&setup, mix.len()),
            Release::Current => current::format_group(&setup, mix.len()),
        };
        Self { memory, setup, ranks: mix.len() }
    }

    fn start(&self, rank: usize, release: Release) -> Box<dyn Joining<'_> + '_> {
        match release {
            Release::Released => released::join(&self.memory, &self.setup, rank, self.ranks),
            Release::Current => current::join(&self.memory, &self.setup, rank, self.ranks),
        }
    }

    fn join(&self, mix: &[Release]) -> Ranks<'_> {
        let joins = mix.iter().enumerate().map(|(rank, &release)| self.start(rank, release));
        in_turns(joins.map(|mut join| retry("join", move || join.try_join())))
    }
}

/// Each rank's outputs of `jobs`, which run with no barrier in between.
fn run(ranks: &mut Ranks<'_>, jobs: &[Job], element: Type, calls: Calls) -> Vec<Vec<Outcome>> {
    let all = async |rank: &mut Box<dyn Rank + '_>| {
        let mut outcomes = Vec::new();
        for &job in jobs {
            outcomes.push(rank.collective(job, element, calls).await);
        }
        outcomes
    };
    if calls == Calls::Futures {
        return in_turns(ranks.iter_mut().map(all));
    }
    thread::scope(|scope| {
        let spawn = |rank| scope.spawn(|| in_turns([all(rank)]));
        let threads: Vec<_> = ranks.iter_mut().map(spawn).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// What a group of released ranks makes of `jobs`.
fn reference(setup: Setup, ranks: usize, jobs: &[Job], element: Type) -> Vec<Vec<Outcome>> {
    let mix = mix(ranks, 0);
    run(&mut Window::new(setup, &mix).join(&mix), jobs, element, Calls::Futures)
}

fn compare(found: &[Vec<Outcome>], expected: &[Vec<Outcome>], jobs: &[Job], context: &str) {
    for (index, job) in jobs.iter().enumerate() {
        for (rank, outcomes) in found.iter().enumerate() {
            let outcome = &outcomes[index];
            assert_eq!(outcome.as_ref().err(), None, "rank {rank} in {job:?}: {context}");
            assert!(*outcome == expected[rank][index], "rank {rank} in {job:?}: {context}");
            if job.op == "all_reduce" {
                assert!(*outcome == found[0][index], "ranks 0 and {rank} in {job:?}: {context}");
            }
        }
    }
}

/// Checks that every mix on `ranks` gives the released results.
fn check(setup: Setup, ranks: usize, jobs: &[Job], element: Type, calls: Calls) {
    let expected = reference(setup, ranks, jobs, element);
    for mix in mixes(ranks) {
        let found = run(&mut Window::new(setup, &mix).join(&mix), jobs, element, calls);
        compare(&found, &expected, jobs, &format!("{element:?} among {mix:?} on {setup:?}"));
    }
}

/// Each of `ops` with each of `algorithms` at each of `counts`, with roots and data that vary.
fn jobs(
    ranks: usize,
    ops: &[&'static str],
    algorithms: &[&'static str],
    counts: &[usize],
) -> Vec<Job> {
    let mut jobs = Vec::new();
    for &op in ops {
        for &algorithm in algorithms {
            for &count in counts {
                let seed = jobs.len();
                jobs.push(Job { op, algorithm, count, root: seed % ranks, seed, ..SUM });
            }
        }
    }
    jobs
}

fn every_op() -> Vec<&'static str> {
    [&REDUCING[..], &SHARING, &DIRECT].concat()
}

#[test]
fn every_collective_gives_the_released_bits() {
    for ranks in [2, 3, 5, 9] {
        let jobs = jobs(ranks, &every_op(), &ALGORITHMS, &[0, 1, 2, 18, 331]);
        check(TIGHT, ranks, &jobs, Type::F32, Calls::Futures);
    }
}

#[test]
fn the_calls_that_block_do_too() {
    for ranks in [2, 3] {
        let jobs = jobs(ranks, &every_op(), &["auto", "ring"], &[2, 512, 514]);
        check(ROOMY, ranks, &jobs, Type::F32, Calls::Blocking);
        check(ROOMY, ranks, &jobs, Type::Bf16, Calls::Blocking);
    }
}

#[test]
fn auto_makes_the_released_choices() {
    // The released choice changes at 64 KiB: in all, to all peers together, and in each rank's part.
    const LIMIT: usize = (64 << 10) / size_of::<f32>();
    for ranks in [2, 3, 5, 9] {
        let edge = LIMIT / (ranks - 1);
        let counts = [edge, edge + 1, LIMIT - 1, LIMIT + 1, LIMIT * ranks - 1, LIMIT * ranks];
        let jobs = jobs(ranks, &[&REDUCING[..], &SHARING].concat(), &["auto"], &counts);
        check(ROOMY, ranks, &jobs, Type::F32, Calls::Futures);
    }
}

#[test]
fn sums_and_averages_round_and_overflow_as_released() {
    for ranks in [2, 3, 5, 9] {
        let mut sums = jobs(ranks, &REDUCING, &ALGORITHMS, &[4, 2500]);
        sums.extend(jobs(ranks, &REDUCING, &["auto"], &[40_000]));
        let averages = sums.iter().map(|&job| Job { reduction: "avg", ..job });
        let jobs: Vec<_> = averages.chain(sums.iter().copied()).collect();
        check(ROOMY, ranks, &jobs, Type::Bf16, Calls::Futures);
        check(ROOMY, ranks, &jobs, Type::I32, Calls::Futures);
    }
}

#[test]
fn every_protocol_carries_a_mixed_group() {
    let jobs = jobs(3, &every_op(), &["auto"], &[2, 331]);
    for protocol in released_core::protocol::Protocol::ALL {
        let setup = Setup { protocol: protocol.to_string().leak(), slot_size: 600, ..TIGHT };
        check(setup, 3, &jobs, Type::F32, Calls::Futures);
    }
}

#[test]
fn dispatch_and_combine_give_the_released_rows() {
    for (setup, tokens, width) in [(TIGHT, 0, 1), (TIGHT, 5, 3), (TIGHT, 30, 70), (ROOMY, 300, 9)] {
        let run = |mix: &[Release]| {
            let window = Window::new(setup, mix);
            let mut ranks = window.join(mix);
            let outcomes = in_turns(ranks.iter_mut().map(|rank| rank.experts(tokens, width)));
            outcomes.into_iter().collect::<Result<Vec<_>, _>>().unwrap()
        };
        for ranks in [2, 3, 5, 9] {
            let expected = run(&mix(ranks, 0));
            for mix in mixes(ranks) {
                assert!(run(&mix) == expected, "{tokens} tokens of {width} among {mix:?}");
            }
        }
    }
}

#[test]
fn lla2a_delivers_across_wraps_and_between_collectives() {
    for mix in all_mixes() {
        // Without order, joining has to wash the halves.
        for order in ["ordered", "fenced", "none"] {
            let window = Window::new(Setup { order, ..TIGHT }, &mix);
            in_turns(window.join(&mix).iter_mut().enumerate().map(async |(to, rank)| {
                for epoch in 0..40 {
                    let mut expected = Vec::new();
                    for message in (0..mix.len()).map(|from| lla2a_message(epoch, from, to)) {
                        expected.push(message.len() as u32);
                        expected.extend(message.into_iter().map(u32::from));
                    }
                    assert_eq!(rank.lla2a(epoch).await, Ok(expected), "{epoch} among {mix:?}");
                    if epoch % 7 == 3 {
                        rank.collective(BARRIER, Type::F32, Calls::Futures).await.unwrap();
                    }
                }
            }));
        }
    }
}

/// How `job` fails on `rank`, or else a barrier, in which it hears of what only others could see.
async fn failure(rank: &mut dyn Rank, job: Job, element: Type) -> Failure {
    match rank.collective(job, element, Calls::Futures).await {
        Ok(_) => rank.collective(BARRIER, element, Calls::Futures).await.unwrap_err(),
        Err(failure) => failure,
    }
}

#[test]
fn a_disagreement_is_named_on_every_rank() {
    let broadcast = Job { op: "broadcast", ..SUM };
    let cases = [
        (SUM, BARRIER, Type::F32),
        (SUM, SUM, Type::I32),
        (SUM, Job { count: 400, ..SUM }, Type::F32),
        (SUM, Job { reduction: "max", ..SUM }, Type::F32),
        (SUM, Job { algorithm: "ring", ..SUM }, Type::F32),
        (broadcast, Job { root: 1, ..broadcast }, Type::F32),
    ];
    for mix in all_mixes() {
        for (usual, unusual, element) in cases {
            for odd in 0..mix.len() {
                let window = Window::new(TIGHT, &mix);
                let mut ranks = window.join(&mix);
                let calls =
                    ranks.iter_mut().enumerate().map(|(number, rank)| match number == odd {
                        true => failure(&mut **rank, unusual, element),
                        false => failure(&mut **rank, usual, Type::F32),
                    });
                for found in in_turns(calls) {
                    let context = format!("{found:?} when {odd} of {mix:?} calls {unusual:?}");
                    assert_eq!((found.cause, found.operation), ("disagrees", 1), "{context}");
                    assert!([found.rank, found.witness].contains(&odd), "{context}");
                    assert!(!found.text.contains("unknown"), "{context}");
                }
            }
        }
    }
}

/// Checks that each of `ranks` fails a sum, and blames `culprit` for `cause`.
fn all_blame(ranks: &mut Ranks<'_>, culprit: usize, cause: &str, mix: &[Release]) {
    let calls = ranks.iter_mut().map(|rank| rank.collective(SUM, Type::F32, Calls::Futures));
    for outcome in in_turns(calls) {
        let found = outcome.unwrap_err();
        assert_eq!((found.rank, found.cause), (culprit, cause), "{} among {mix:?}", found.text);
    }
}

#[test]
fn a_rank_that_aborts_or_stays_away_is_named() {
    for mix in [2, 3, 5].into_iter().flat_map(mixes) {
        for culprit in 0..mix.len() {
            let window = Window::new(TIGHT, &mix);
            let mut ranks = window.join(&mix);
            ranks.remove(culprit).abort();
            all_blame(&mut ranks, culprit, "abandoned", &mix);

            let mut ranks = window.join(&mix);
            ranks.remove(culprit);
            all_blame(&mut ranks, culprit, "absent", &mix);
        }
    }
}

#[test]
fn a_rank_restarts_as_either_release() {
    for ranks in [2, 3, 5] {
        // With one kind of rank alone, a restart starts or ends the mixing.
        for before in mixes(ranks).into_iter().chain([mix(ranks, 0), mix(ranks, usize::MAX)]) {
            for culprit in 0..ranks {
                for release in RELEASES {
                    restart(&before, culprit, release);
                }
            }
        }
    }
}

fn restart(before: &[Release], culprit: usize, release: Release) {
    let window = Window::new(TIGHT, before);
    let mut ranks = window.join(before);
    let outcomes = run(&mut ranks, &[SUM], Type::Bf16, Calls::Futures);
    assert!(outcomes.iter().flatten().all(Result::is_ok), "{outcomes:?}");
    ranks.remove(culprit);
    assert!(window.start(culprit, release).try_join().is_none());
    all_blame(&mut ranks, culprit, "restarted", before);

    let mut after = before.to_vec();
    after[culprit] = release;
    // Today's ranks have an `auto` of their own once they are among themselves.
    let algorithm = if after.contains(&Release::Released) { "auto" } else { "ring" };
    let jobs = [Job { algorithm, seed: 1, count: 100, ..SUM }, BARRIER];
    let found = run(&mut window.join(&after), &jobs, Type::Bf16, Calls::Futures);
    let expected = reference(TIGHT, after.len(), &jobs, Type::Bf16);
    compare(&found, &expected, &jobs, &format!("{before:?} and then {after:?}"));
}
