//! Ranks that disagree, stay away, give up or restart, on the simulated fabric.

use crate::fabric::{FENCED, PATIENCE, job, join, lla2a, ports, run, tight};
use crate::reference::{Job, OPS, jobs};
use dataflag::core::group::{Error, Group, Join, format};
use dataflag::core::wait::Polls;
use dataflag::group::{Algorithm, Buffers, Cause, Collective, Failure, Op, Reduction, local};
use dataflag::window::{Guarantees, Order};
use dataflag::{Config, Fault, Protocol, sim::Port};
use std::task::{Context, Waker};

/// Runs `job`, and a barrier in which a rank hears of what only others could see.
async fn failure<T: crate::reference::Number>(
    group: &mut Group<Port>,
    job: Job,
    mut wait: Polls,
) -> Failure {
    let mut task = job.task::<T>(group.rank());
    let result = match group.start(task.collective(), &mut wait).await {
        Ok(()) => group.start(Collective::barrier(), &mut wait).await,
        error => error,
    };
    let Err(Error::Failed(failure)) = result else { panic!("{job:?} gave {result:?}") };
    assert_eq!(group.run(Collective::barrier(), &mut Polls(0)), Err(Error::Failed(failure)));
    failure
}

/// What each of four ranks finds when rank 2 runs `odd` as `T` and the others `usual` as `f32`.
fn disagree<T: crate::reference::Number>(usual: Job, odd: Job) -> Vec<Failure> {
    let mut groups = join(&tight(4, Protocol::Auto), FENCED, usual.seed as u64);
    run::<u8>(&mut groups, &[job(Op::Barrier, 4, 0, Algorithm::Auto)]);
    let failures = local::run(groups.iter_mut().map(async |group| match group.rank() {
        2 => failure::<T>(group, odd, PATIENCE).await,
        _ => failure::<f32>(group, usual, PATIENCE).await,
    }));
    for failure in &failures {
        assert!(matches!(failure.cause, Cause::Disagrees(_)), "{usual:?} and {odd:?}: {failure}");
        assert!(
            failure.call.number() == 2 && [failure.rank, failure.witness].contains(&2),
            "{failure}"
        );
    }
    failures
}

#[test]
fn a_disagreement_names_both_ranks_and_both_calls() {
    let usual = job(Op::AllReduce, 4, 1000, Algorithm::Ring);
    assert_eq!(
        disagree::<i32>(usual, Job { count: 999, ..usual })[0].to_string(),
        "ranks disagree on operation 2: rank 0 called all_reduce (sum of 1000 float, ring), \
         but rank 2 called all_reduce (sum of 999 int32, ring)"
    );
    disagree::<f32>(usual, Job { reduction: Reduction::Max, ..usual });
    disagree::<f32>(usual, Job { algorithm: Algorithm::Direct, ..usual });
}

#[test]
fn no_disagreement_hangs_or_passes() {
    for count in [8, 400] {
        for op in OPS {
            let usual = job(op, 4, count, Algorithm::Auto);
            for other in OPS.into_iter().filter(|&other| other != op) {
                disagree::<f32>(usual, Job { op: other, ..usual });
            }
            if op != Op::Barrier {
                disagree::<u32>(usual, usual);
                disagree::<f32>(usual, Job { count: 3 * count, ..usual });
            }
            if op.has_root() {
                disagree::<f32>(usual, Job { seed: usual.seed + 3, ..usual });
            }
        }
    }
}

#[test]
fn lla2a_against_a_collective_is_a_disagreement() {
    let mut groups = join(&tight(2, Protocol::Auto), FENCED, 0);
    for result in local::run(groups.iter_mut().map(async |group| match group.rank() {
        0 => group.lla2a()?.start_exchange(|_| &[], |_, _| (), &mut { PATIENCE }).await,
        _ => group.start(Collective::barrier(), &mut { PATIENCE }).await,
    })) {
        let expected =
            "ranks disagree on operation 1: rank 0 called lla2a, but rank 1 called barrier";
        assert_eq!(result.unwrap_err().to_string(), expected);
    }
}

#[test]
fn every_rank_names_the_one_that_stays_away() {
    for job in jobs(5, &[300]).into_iter().filter(|job| job.in_place == 0) {
        let mut groups = join(&tight(5, Protocol::Auto), FENCED, 0);
        run::<f32>(&mut groups, &[job, job]);
        groups.remove(3);
        for failure in
            local::run(groups.iter_mut().map(|group| failure::<f32>(group, job, Polls(1000))))
        {
            assert_eq!((failure.rank, failure.cause, failure.call.number()), (3, Cause::Absent, 3));
        }
    }
}

/// Polls rank 1 once in a long operation, which it then drops, or forgets as a crash would.
fn stop_half_way(groups: &mut [Group<Port>], job: Job, crash: bool) {
    let (mut task, mut wait) = (job.task::<f32>(1), PATIENCE);
    let mut started = Box::pin(groups[1].start(task.collective(), &mut wait));
    assert!(started.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    if crash {
        std::mem::forget(started);
    }
}

#[test]
fn a_rank_that_stops_half_way_is_named_with_the_missing_proof() {
    let (mut groups, job) =
        (join(&tight(2, Protocol::LL), FENCED, 0), job(Op::AllToAll, 2, 999, Algorithm::Auto));
    stop_half_way(&mut groups, job, true);
    let words = local::run([failure::<f32>(&mut groups[0], job, Polls(1000))])[0].to_string();
    let start =
        "timed out: rank 0 waited for rank 1 in operation 1, alltoall (999 float): message ";
    assert!(words.starts_with(start), "{words}");
}

#[test]
fn a_dropped_operation_ends_the_group_for_all() {
    let (mut groups, job) =
        (join(&tight(3, Protocol::Auto), FENCED, 0), job(Op::AllReduce, 3, 999, Algorithm::Ring));
    stop_half_way(&mut groups, job, false);
    groups.remove(1);
    for failure in local::run(groups.iter_mut().map(|group| failure::<f32>(group, job, PATIENCE))) {
        assert_eq!((failure.rank, failure.cause), (1, Cause::Abandoned));
    }
}

#[test]
fn a_restart_is_noticed_and_nothing_of_the_former_life_is_delivered() {
    for (seed, order) in (0..12).zip(Order::ALL.into_iter().cycle()) {
        let ports = ports(&tight(3, Protocol::Auto), Guarantees::new(8, order), seed);
        let mut groups = local::join(ports.clone(), Config::new()).unwrap();
        let job = job(Op::AllReduce, 3, 200, Algorithm::Ring);
        // The next life starts with the very epochs that this one leaves behind.
        local::run(groups.iter_mut().map(|group| lla2a(group, 1, 0)));
        stop_half_way(&mut groups, job, true);

        let mut restarted =
            Join::<_, Protocol>::new(ports[1].clone(), 1, 3, Config::new()).unwrap();
        groups.remove(1);
        assert!(restarted.try_join().unwrap().is_none());
        for failure in
            local::run(groups.iter_mut().map(|group| failure::<f32>(group, job, PATIENCE)))
        {
            assert_eq!((failure.rank, failure.cause), (1, Cause::Broken(Fault::Restarted)));
        }

        let mut groups = local::join(ports, Config::new()).unwrap();
        local::run(groups.iter_mut().map(|group| lla2a(group, 4, 9)));
        run::<f32>(&mut groups, &[Job { seed: 1, ..job }]);
    }
}

#[test]
fn a_wrong_argument_is_refused_and_harms_nothing() {
    let mut groups = join(&tight(2, Protocol::Auto), FENCED, 0);
    let (send, mut recv) = ([0u8; 5], [0u8; 5]);
    let mut refusal = |collective: Collective<'_>| {
        groups[0].run(collective, &mut Polls(0)).unwrap_err().to_string()
    };
    let short = Collective::all_reduce(Buffers::new(&send, &mut recv[..4]), Reduction::Sum);
    assert_eq!(refusal(short), "the receive buffer's length must be 5, not 4");
    let rootless = Collective::broadcast(Buffers::in_place(&mut recv), 2);
    assert_eq!(refusal(rootless), "the root must be from 0 to 1, not 2");
    let beyond =
        Collective::alltoallv(Buffers::new(&send, &mut recv), &[0..1, 1..6], &[0..1, 1..2]);
    assert_eq!(refusal(beyond), "a range's end must be from 1 to 5, not 6");
    let overlapping =
        Collective::alltoallv(Buffers::new(&send, &mut recv), &[0..2, 2..4], &[2..4, 1..3]);
    assert_eq!(refusal(overlapping), "the receive ranges must not overlap");
    run::<f32>(&mut groups, &[job(Op::AllGather, 2, 9, Algorithm::Auto)]);
}

#[test]
fn a_refused_call_never_leaves_a_rank_one_call_ahead() {
    let refuse = |group: &mut Group<Port>| {
        let wrong = Collective::all_reduce(Buffers::new(&[1.0f32], &mut []), Reduction::Sum);
        assert!(matches!(group.run(wrong, &mut Polls(0)), Err(Error::Argument(_))));
    };
    for ranks in [2, 3, 7] {
        let mut groups = join(&tight(ranks, Protocol::Auto), FENCED, 0);
        let job = job(Op::AllReduce, ranks, 2, Algorithm::Auto);
        groups.iter_mut().for_each(refuse);
        run::<f32>(&mut groups, &[job]);

        refuse(&mut groups[1]);
        for result in local::run(groups.iter_mut().map(async |group| {
            group.start(job.task::<f32>(group.rank()).collective(), &mut { PATIENCE }).await
        })) {
            let words = result.unwrap_err().to_string();
            assert!(
                words.starts_with("ranks disagree on how many calls they have made"),
                "{words}"
            );
        }
    }
}

#[test]
fn ranks_of_two_jobs_are_both_refused() {
    for (jobs, order) in [[7, 8], [0, 1 << 40]].into_iter().zip(Order::ALL) {
        let ports = ports(&tight(2, Protocol::Auto), Guarantees::new(8, order), 0);
        let refusals = local::run([0, 1].map(async |rank| {
            let mut join = Join::<_, Protocol>::new(ports[rank].clone(), rank, 2, Config::new())?;
            join.set_job(jobs[rank]);
            for _ in 0..10_000 {
                assert!(join.try_join()?.is_none());
                local::give_way().await;
            }
            Ok(())
        }));
        assert!(
            matches!(
                refusals[..],
                [Err(Error::OtherJob { rank: 1, .. }), Err(Error::OtherJob { rank: 0, .. })]
            ),
            "{refusals:?}"
        );
    }
}

#[test]
fn the_fast_path_for_two_ranks_meets_the_general_way() {
    for op in [Op::AllReduce, Op::AllToAll] {
        // With slots to spare, the first poll of one rank sends all that the other waits for.
        let mut groups = join(&tight(2, Protocol::Auto).with_slots(6, 100), FENCED, 0);
        let [general, short] = &mut groups[..] else { unreachable!() };
        for (count, blocking_count) in (0..25).map(|count| (count, count)).chain([(4, 6)]) {
            let mut first = job(op, 2, count, Algorithm::Auto).task::<f32>(0);
            let mut second = job(op, 2, blocking_count, Algorithm::Auto).task::<f32>(1);
            let (mut wait, mut context) = (PATIENCE, Context::from_waker(Waker::noop()));
            let mut started = Box::pin(general.start(first.collective(), &mut wait));
            assert!(started.as_mut().poll(&mut context).is_pending());
            let results =
                [short.run(second.collective(), &mut { PATIENCE }), local::run([started])[0]];
            if count == blocking_count {
                assert_eq!(results, [Ok(()); 2]);
                first.check();
                second.check();
            } else {
                let [short, general] = results.map(|result| result.unwrap_err().to_string());
                assert!(
                    short == general && short.starts_with("ranks disagree on operation 26"),
                    "{short}"
                );
            }
        }
    }
}

#[test]
fn a_rank_that_starts_over_while_another_still_joins_is_met_again() {
    let ports = ports(&tight(3, Protocol::Auto), FENCED, 0);
    let start = |rank: usize| {
        Join::<_, Protocol, 3>::new(ports[rank].clone(), rank, 3, Config::new()).unwrap()
    };
    let mut joins = [0, 1, 2].map(start);
    // Rank 1 meets the others in turn, so it has voted before they have met each other.
    for other in [0, 2] {
        for _ in 0..200 {
            assert!(joins[other].try_join().unwrap().is_none());
            assert!(joins[1].try_join().unwrap().is_none());
        }
    }
    joins[1] = start(1);
    local::run(joins.iter_mut().map(async |join| {
        for _ in 0..10_000 {
            if let Some(mut group) = join.try_join().unwrap() {
                return group.start(Collective::barrier(), &mut Polls(10_000)).await.unwrap();
            }
            local::give_way().await;
        }
        panic!("still waiting for {:?}", join.missing().collect::<Vec<_>>());
    }));
}

#[test]
fn a_join_does_not_outlive_its_layout() {
    let layout = tight(2, Protocol::Auto);
    let ports = ports(&layout, FENCED, 0);
    let mut join = Join::<_, Protocol, 2>::new(ports[1].clone(), 1, 2, Config::new()).unwrap();
    format(&ports[0], &layout.with_lla2a_size(4)).unwrap();
    let error = join.join(&mut Polls(10_000)).unwrap_err();
    assert_eq!(error.to_string(), "the window was wiped or overwritten");
}

#[test]
fn an_abort_is_heard_whichever_rank_is_awaited() {
    let mut groups = join(&tight(8, Protocol::Auto), FENCED, 0);
    groups[3].abort();
    // Rank 0 waits for rank 1, which never calls.
    let barrier = job(Op::Barrier, 8, 0, Algorithm::Tree);
    let failure = local::run([failure::<u8>(&mut groups[0], barrier, PATIENCE)])[0];
    assert_eq!((failure.rank, failure.cause), (3, Cause::Abandoned));
}

#[test]
fn ranks_that_join_again_and_again_stay_in_step() {
    for seed in 0..20 {
        let ports = ports(&tight(2, Protocol::Auto), FENCED, seed);
        local::run([0, 1].map(async |rank| {
            for life in 0..5 {
                let mut join =
                    Join::<_, Protocol>::new(ports[rank].clone(), rank, 2, Config::new()).unwrap();
                let mut turns = 0..10_000;
                while join.try_join().unwrap().is_none() {
                    assert!(
                        turns.next().is_some(),
                        "seed {seed}: rank {rank} is left in join {life}"
                    );
                    // Rank 1 is slow, so rank 0 is in its next join before rank 1 looks again.
                    for _ in 0..1 + 30 * rank {
                        local::give_way().await;
                    }
                }
            }
        }));
    }
}
