//! A rank of a GPU group that leaves, skips a call or disagrees is named, and no kernel spins on.

#![allow(unsafe_code)]

use crate::ranks::{RANKS, Ranks, options};
use dataflag::cuda::group::{Cause, Group};
use dataflag::cuda::{Gpu, RawStream};
use dataflag::group::{Reduction, Type};
use dataflag::inspect::{Inspector, Kind, Report};
use dataflag::window::Mapped;
use dataflag::{Error, ErrorKind, Result};
use std::path::Path;
use std::time::{Duration, Instant};

fn barrier(group: &mut Group, stream: RawStream) -> Result<()> {
    // SAFETY: a barrier has no buffers.
    unsafe { group.barrier(stream) }
}

fn assert_blames(result: &Result<()>, cause: Cause, rank: usize, words: &str) {
    let Err(Error::GpuGroup(failure)) = result else { panic!("{result:?}") };
    assert_eq!((failure.cause, failure.rank), (cause, rank), "{failure}");
    assert!(failure.to_string().contains(words), "{failure}");
}

/// Looks at the group until `inspect` finds `kind`.
fn inspect_until(path: &Path, kind: Kind) -> Report {
    let start = Instant::now();
    loop {
        let report =
            Inspector::new(Mapped::open(path).unwrap()).observe(Duration::from_millis(10)).unwrap();
        if report.diagnosis[0].kind == kind {
            return report;
        }
        assert!(start.elapsed().as_secs() < 60, "{report}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_rank_that_skips_a_call_is_named_at_the_deadline() {
    // The first group compiles the kernels, so that the second can join within its short timeout.
    drop(Ranks::join(&options()));
    let mut ranks = Ranks::join(&options().timeout(Duration::from_secs(2)));
    ranks.each(|_, group, stream| barrier(group, stream));
    let results = ranks
        .try_each(|rank, group, stream| if rank == 1 { Ok(()) } else { barrier(group, stream) });
    for rank in [0, 2] {
        assert_blames(&results[rank], Cause::Timeout, 1, "timed out waiting for rank 1 in barrier");
        assert!(results[rank].as_ref().is_err_and(|error| error.is_timeout() && error.to_string().contains("operation 2")));
    }
    assert_eq!(inspect_until(&ranks.path, Kind::Fault).diagnosis[0].rank, Some(1));
    // The late rank finds the data of its call, and learns of the failure in its next.
    let results = ranks
        .try_each(|_, group, stream| barrier(group, stream).and_then(|()| barrier(group, stream)));
    results.iter().for_each(|result| assert_blames(result, Cause::Timeout, 1, "barrier"));
}

#[test]
fn inspect_names_a_rank_that_is_behind_and_the_group_then_goes_on() {
    let mut ranks = Ranks::join(&options());
    inspect_until(&ranks.path, Kind::Idle);
    (1..RANKS)
        .for_each(|rank| barrier(&mut ranks.groups[rank], ranks.streams[rank].raw()).unwrap());
    let mut report = inspect_until(&ranks.path, Kind::RankBehind);
    while !report.to_string().contains("waits for rank 0 in operation 1, barrier: rank 0 has not") {
        report = inspect_until(&ranks.path, Kind::RankBehind);
    }
    ranks.each(|rank, group, stream| if rank == 0 { barrier(group, stream) } else { Ok(()) });
    inspect_until(&ranks.path, Kind::Idle);
    ranks.groups.clear();
    inspect_until(&ranks.path, Kind::Closed);
}

#[test]
fn a_rank_that_leaves_or_aborts_is_named_at_once_and_all_can_join_again() {
    let mut ranks = Ranks::join(&options());
    ranks.groups.pop();
    for result in ranks.try_each(|_, group, stream| barrier(group, stream)) {
        assert_blames(&result, Cause::Gone, 2, "rank 2 died, left or aborted");
    }
    ranks.groups.clear();
    ranks.groups = options().join_all(&vec![ranks.gpu.clone(); RANKS], &ranks.path).unwrap();
    ranks.each(|_, group, stream| barrier(group, stream));
    // An abort also ends the rank's own wait.
    let results = ranks.try_each(|rank, group, stream| match rank {
        0 => Ok(()),
        1 => barrier(group, stream).map(|()| group.abort()),
        _ => barrier(group, stream),
    });
    results[1..].iter().for_each(|result| assert_blames(result, Cause::Gone, 1, "rank 1"));
}

#[test]
fn every_rank_blames_the_one_that_disagrees() {
    for (count, reduction, words) in [
        (
            5,
            Reduction::Sum,
            "rank 0 called all_reduce (sum) of 5 float, and the others all_reduce (sum) of 4 float",
        ),
        (4, Reduction::Max, "rank 0 called all_reduce (max) of 4 float"),
        (50_000, Reduction::Sum, "of 50000 float"),
    ] {
        let mut ranks = Ranks::join(&options());
        let data: Vec<_> = (0..RANKS).map(|_| ranks.gpu.zeros(200_000).unwrap()).collect();
        let results = ranks.try_each(|rank, group, stream| {
            let (count, reduction) =
                if rank == 0 { (count, reduction) } else { (4, Reduction::Sum) };
            let at = data[rank].address();
            // SAFETY: the buffer holds the longest count, and `try_each` waits.
            unsafe { group.all_reduce(at, at, count, Type::F32, reduction, stream) }
        });
        results.iter().for_each(|result| assert_blames(result, Cause::Disagrees, 0, words));
    }
}

#[test]
fn a_refused_call_loses_nothing_unless_only_one_rank_made_it() {
    let mut ranks = Ranks::join(&options());
    // SAFETY: each of these calls is refused, so no address is used.
    let refusals = |group: &mut Group, stream| unsafe {
        [
            (
                group.all_gather(0, 4096, 1, Type::U8, stream),
                "the input cannot have 1 B at the address 0x0",
            ),
            (group.alltoall(4096, 4097, 1, Type::U8, stream), "overlap"),
            (group.broadcast(4096, 4096, 1, Type::U8, RANKS, stream), "no rank 3"),
            (
                group.all_reduce(4096, 4096, usize::MAX, Type::F64, Reduction::Sum, stream),
                "fewer than 2^40",
            ),
            (group.dispatch(Default::default(), 0, Default::default(), stream), "without experts"),
        ]
    };
    ranks.each(|_, group, stream| {
        for (result, words) in refusals(group, stream) {
            assert!(
                result
                    .as_ref()
                    .is_err_and(|error| error.kind() == ErrorKind::Usage
                        && error.to_string().contains(words)),
                "{result:?}"
            );
        }
        barrier(group, stream)
    });
    let results = ranks.try_each(|rank, group, stream| {
        if rank == 2 {
            drop(refusals(group, stream));
        }
        barrier(group, stream)
    });
    results.iter().for_each(|result| {
        assert_blames(result, Cause::Disagrees, 2, "10 of its calls were refused, and 5")
    });
}

#[test]
fn a_join_that_cannot_work_says_why() {
    let gpu = Gpu::open(0).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("group");
    let brief = options().timeout(Duration::from_millis(20));
    let refusal = |result: Result<Group>| result.unwrap_err().to_string();
    assert_eq!(
        refusal(brief.join(&gpu, &path, 0, 2)),
        "timed out waiting for rank 1 to join the GPU group"
    );
    assert!(
        refusal(brief.join(&gpu, &path, 0, 3)).ends_with("holds a GPU group of 2 ranks, not 3")
    );
    let cancelled = options().cancel_on(std::sync::Arc::new(true.into()));
    assert_eq!(cancelled.join(&gpu, &path, 0, 2).unwrap_err().kind(), ErrorKind::Cancelled);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| refusal(options().job("other").join(&gpu, &path, 1, 2)));
        assert!(refusal(options().join(&gpu, &path, 0, 2)).starts_with("rank 1 joined"));
        assert!(other.join().unwrap().contains("another job's name"));
    });
    let crowded = options().blocks(128).join_all(&[gpu.clone(), gpu.clone()], &path);
    assert!(
        crowded.unwrap_err().to_string().starts_with("2 ranks of 128 blocks cannot be resident")
    );
    std::fs::write(&path, [7; 4096]).unwrap();
    assert!(refusal(brief.join(&gpu, &path, 0, 2)).ends_with("does not hold a GPU group"));
    assert_eq!(std::fs::read(&path).unwrap(), [7; 4096]);
}
