//! Groups on the hostile simulated fabric.

use crate::reference::{Job, Number, jobs, random};
use dataflag::core::group::{Error, Group, format};
use dataflag::core::wait::Polls;
use dataflag::group::{Algorithm, Buffers, Collective, Layout, Op, Reduction, bf16, f16, local};
use dataflag::sim::{Fabric, Port, Profile};
use dataflag::window::{Guarantees, Order};
use dataflag::{Config, Protocol};

pub(crate) const PATIENCE: Polls = Polls(1_000_000);
pub(crate) const FENCED: Guarantees = Guarantees::new(8, Order::Fenced);

/// A layout with slots that any data outgrows, and epochs that soon wrap.
pub(crate) fn tight(ranks: usize, protocol: Protocol) -> Layout {
    Layout::new(ranks, protocol).with_slots(2, 100).with_lla2a_size(20).with_epochs(3, 5)
}

/// Each rank's port on a fabric that is formatted for `layout`.
pub(crate) fn ports(layout: &Layout, guarantees: Guarantees, seed: u64) -> Vec<Port> {
    let fabric = Fabric::new(seed, layout.window_size());
    let ports: Vec<_> = (0..layout.ranks).map(|_| fabric.port(Profile::new(guarantees))).collect();
    format(&fabric.port(Profile::new(Guarantees::new(8, Order::Ordered))), layout).unwrap();
    fabric.settle();
    ports
}

pub(crate) fn join(layout: &Layout, guarantees: Guarantees, seed: u64) -> Vec<Group<Port>> {
    local::join(ports(layout, guarantees, seed), Config::new()).unwrap()
}

/// Runs `jobs` with no barrier in between, so that fast ranks run ahead.
pub(crate) fn run<T: Number>(groups: &mut [Group<Port>], jobs: &[Job]) {
    local::run(groups.iter_mut().map(async |group| {
        for job in jobs {
            let mut task = job.task::<T>(group.rank());
            let result = group.start(task.collective(), &mut { PATIENCE }).await;
            result.unwrap_or_else(|error| panic!("{job:?} in {:?}: {error}", group.layout()));
            task.check();
        }
    }));
}

pub(crate) fn job(op: Op, ranks: usize, count: usize, algorithm: Algorithm) -> Job {
    Job { op, ranks, count, reduction: Reduction::Sum, algorithm, seed: count, in_place: 0x0F }
}

#[test]
fn every_collective_matches_the_reference() {
    for ranks in [1, 2, 3, 5, 8] {
        let mut groups = join(&tight(ranks, Protocol::Auto), FENCED, ranks as u64);
        run::<i32>(&mut groups, &jobs(ranks, &[0, 1, 7, 120, 331]));
    }
}

#[test]
fn every_sound_protocol_carries_them() {
    for (seed, &protocol) in Protocol::ALL.iter().enumerate() {
        for order in Order::ALL {
            // The least that the protocol can do with.
            let all = [4, 8, 64, 128, 512].map(|atomic| Guarantees::new(atomic, order));
            let Some(guarantees) = all.into_iter().find(|&weak| protocol.check(weak).is_ok())
            else {
                assert_eq!((protocol, order), (Protocol::Signal, Order::None));
                continue;
            };
            let layout = tight(3, protocol).with_slots(2, 600);
            run::<f64>(&mut join(&layout, guarantees, seed as u64), &jobs(3, &[5, 301]));
        }
    }
}

#[test]
fn every_type_reduces() {
    let mut groups = join(&Layout::new(3, Protocol::Auto).with_slots(2, 5000), FENCED, 1);
    let mut jobs = jobs(3, &[3, 1301]);
    jobs.retain(|job| job.op.reduces() && job.algorithm != Algorithm::Auto && job.in_place == 0x55);
    let each = |job: Job| Reduction::ALL.iter().map(move |&reduction| Job { reduction, ..job });
    let jobs: Vec<_> = jobs.into_iter().flat_map(each).collect();
    macro_rules! types {
        ($($type:ty),+) => { $(run::<$type>(&mut groups, &jobs);)+ };
    }
    types!(i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64);
}

#[test]
fn many_ranks_reduce_and_exchange() {
    for ranks in [64, if crate::lives::is_long() { 256 } else { 100 }] {
        let layout = Layout::new(ranks, Protocol::LINE).with_slots(2, 56).with_lla2a_size(4);
        let mut groups = join(&layout, Guarantees::new(64, Order::Fenced), 7);
        let jobs = [
            job(Op::AllToAll, ranks, 9 * ranks, Algorithm::Auto),
            job(Op::AllReduce, ranks, 5, Algorithm::Direct),
            job(Op::AllReduce, ranks, ranks + 3, Algorithm::Ring),
            job(Op::AllReduce, ranks, 2 * ranks - 1, Algorithm::Biring),
        ];
        run::<f32>(&mut groups, &jobs);
    }
}

#[test]
fn payload_equals_the_theory() {
    for n in [2, 3, 5, 8] {
        let (mut groups, count) = (join(&tight(n, Protocol::Auto), FENCED, 3), 240);
        let size = 4 * count;
        for (op, algorithm, theory) in [
            (Op::AllGather, Algorithm::Ring, size * (n - 1)),
            (Op::ReduceScatter, Algorithm::Ring, size * (n - 1)),
            (Op::AllReduce, Algorithm::Ring, 2 * size * (n - 1)),
            (Op::AllReduce, Algorithm::Biring, 2 * size * (n - 1)),
            (Op::AllReduce, Algorithm::Direct, n * size * (n - 1)),
            (Op::AllToAll, Algorithm::Auto, size * (n - 1)),
        ] {
            let before: u64 = groups.iter().map(Group::payload_sent).sum();
            run::<u32>(&mut groups, &[job(op, n, count, algorithm)]);
            let after: u64 = groups.iter().map(Group::payload_sent).sum();
            assert_eq!(after - before, theory as u64, "{algorithm} {op} on {n} ranks");
        }
    }
}

#[test]
fn inexact_sums_have_the_same_bits_on_every_rank_in_every_run() {
    let input = |rank, index| match random(rank, index) {
        random if random % 97 == 0 => f32::from_bits(0x7FC0_0000 | random as u32 & 0xFFFF),
        random => (random % 2001) as f32 * 10f32.powi(random as i32 % 9 - 4) - 1.1,
    };
    for (ranks, &algorithm) in
        [2, 5].into_iter().flat_map(|n| Algorithm::ALL.iter().map(move |a| (n, a)))
    {
        let runs = (0..3).flat_map(|seed| {
            let mut groups = join(&tight(ranks, Protocol::LL), FENCED, seed);
            local::run(groups.iter_mut().map(async |group| {
                let mut data: Vec<_> = (0..500).map(|index| input(group.rank(), index)).collect();
                let sum = Collective::all_reduce(Buffers::in_place(&mut data), Reduction::Sum);
                group.start(sum.algorithm(algorithm), &mut { PATIENCE }).await.unwrap();
                data.into_iter().map(f32::to_bits).collect::<Vec<_>>()
            }))
        });
        let runs: Vec<_> = runs.collect();
        assert!(runs.iter().all(|bits| *bits == runs[0]), "{algorithm} on {ranks} ranks");
    }
}

/// Runs `epochs` of LLA2A whose messages shrink and grow, so that lines lie untouched for long.
pub(crate) async fn lla2a(group: &mut Group<Port>, epochs: usize, salt: usize) {
    let (rank, ranks) = (group.rank(), group.ranks());
    let message = |epoch: usize, from: usize, to: usize| -> Vec<u8> {
        let len = if epoch % 6 == (from + epoch / 12) % 6 { 20 } else { random(epoch, to) % 5 };
        (0..len).map(|index| random(epoch + salt, from * 999 + to * 31 + index) as u8).collect()
    };
    for epoch in 0..epochs {
        let (sends, mut next) =
            ((0..ranks).map(|to| message(epoch, rank, to)).collect::<Vec<_>>(), 0);
        let check = |from, bytes: &[u8]| {
            assert_eq!((from, bytes), (next, &message(epoch, from, rank)[..]), "epoch {epoch}");
            next += 1;
        };
        let mut session = group.lla2a().unwrap();
        session.start_exchange(|to| &sends[to], check, &mut { PATIENCE }).await.unwrap();
        assert_eq!(next, ranks);
    }
}

#[test]
fn lla2a_survives_wraps_without_order() {
    for (bits, start) in [(2, 1), (3, 6), (32, (1 << 31) - 3), (32, u32::MAX - 4)] {
        let layout = tight(4, Protocol::Auto).with_epochs(bits, start);
        let mut groups = join(&layout, Guarantees::new(8, Order::None), bits.into());
        local::run(groups.iter_mut().map(async |group| {
            lla2a(group, 100, 0).await;
            group.start(Collective::barrier(), &mut { PATIENCE }).await.unwrap();
            lla2a(group, 7, 1).await;
        }));
    }
}

#[test]
fn lla2a_is_refused_where_it_is_unsound_or_too_long() {
    let mut groups = join(&tight(2, Protocol::Auto), Guarantees::new(4, Order::Fenced), 0);
    let refusal = groups[0].lla2a().unwrap_err().to_string();
    assert!(refusal.starts_with("ll is unsound with atomic 4 B"), "{refusal}");

    let mut groups = join(&tight(2, Protocol::Auto), FENCED, 0);
    let long = groups[0].lla2a().unwrap().exchange(|_| &[0; 21], |_, _| (), &mut Polls(0));
    assert!(matches!(long, Err(Error::Argument(_))), "{long:?}");
    local::run(groups.iter_mut().map(|group| lla2a(group, 3, 0)));
}
