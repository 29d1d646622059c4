//! Groups whose ranks are threads, on hosts that are names on loopback.

use crate::reference::{Number, jobs};
use crate::support::{PATIENCE, loopback, threads};
use dataflag::group::{Algorithm, Buffers, Group, Op, Options, Reduction, bf16};
use dataflag::{ErrorKind, WaitMode, window::Net};

fn options() -> Options {
    // There are more ranks than cores.
    Options::new().timeout(PATIENCE).wait(WaitMode::Sleep)
}

/// Runs `work` on a rank for each of `hosts`.
fn on<T: Send>(
    options: &Options,
    hosts: &[usize],
    work: impl Fn(Group<Net>) -> T + Sync,
) -> Vec<T> {
    let address = loopback();
    threads(hosts.len(), |rank| {
        let address = address.clone().host_label(hosts[rank].to_string());
        work(options.join_at(&address, rank, hosts.len()).unwrap())
    })
}

/// Runs every collective with every algorithm, and compares each with its reference.
pub(crate) fn check_collectives<T: Number>(group: &mut Group<Net>, counts: &[usize]) {
    for job in jobs(group.ranks(), counts) {
        let mut task = job.task::<T>(group.rank());
        group.run(task.collective()).unwrap();
        task.check();
    }
}

#[test]
fn every_collective_matches_its_reference_wherever_the_ranks_are() {
    for hosts in [&[0, 1][..], &[0, 1, 2], &[0, 1, 0, 2, 0], &[0, 0, 0]] {
        on(&options().slot_size(4096), hosts, |mut group| {
            assert_eq!(group.hosts(), hosts);
            assert_eq!(group.provider().is_some(), hosts.contains(&1));
            check_collectives::<f32>(&mut group, &[0, 3, 5003]);
            check_collectives::<bf16>(&mut group, &[2500]);
        });
    }
}

#[test]
fn an_all_reduce_crosses_the_network_twice_for_each_further_host() {
    const SIZE: usize = 1 << 20;
    for hosts in [&[0, 1][..], &[0, 0, 1, 1], &[0, 0, 0, 0, 1, 1, 1, 1], &[0, 1, 1, 2, 2, 2]] {
        let bytes = on(&options(), hosts, |mut group| {
            let put = |group: &Group<Net>| {
                (0..hosts.len()).map(|to| group.traffic(to).bytes).sum::<u64>()
            };
            let (before, mut data) = (put(&group), vec![1.0f32; SIZE / 4]);
            group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum).unwrap();
            // Every put has left once all have their results.
            group.barrier().unwrap();
            assert!(data.iter().all(|&sum| sum == hosts.len() as f32));
            put(&group) - before
        });
        // These bytes include proofs, openings and credit. The core's tests count payload alone.
        let (bytes, payload) =
            (bytes.iter().sum::<u64>() as usize, 2 * SIZE * hosts[hosts.len() - 1]);
        assert!((payload..payload + payload / 200).contains(&bytes), "{bytes} B on {hosts:?}");
    }
}

#[test]
fn a_half_precision_sum_rounds_once_across_hosts() {
    on(&options(), &[0, 0, 1, 1], |mut group| {
        assert_eq!(group.resolve(Algorithm::Auto, Op::AllReduce, 8), Algorithm::Hierarchical);
        let mut data = vec![bf16::from_f32([256.0, 1.0, 1.0, 0.0][group.rank()]); 9000];
        group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum).unwrap();
        assert!(data.iter().all(|sum| sum.to_f32() == 258.0));
    });
}

#[test]
fn lla2a_and_sub_groups_span_hosts() {
    on(&options(), &[0, 0, 1, 1], |mut world| {
        let rank = world.rank();
        for epoch in 0..20 {
            let (message, mut heard) = ([rank as u8 + epoch; 124], Vec::new());
            world
                .lla2a_exchange(|to| &message[to..], |_, bytes| heard.push(bytes.to_vec()))
                .unwrap();
            assert_eq!(heard, [0, 1, 2, 3].map(|from| vec![from + epoch; 124 - rank]));
        }
        let across = world.split(Some(rank % 2), 9 - rank).unwrap().unwrap();
        let within = world.split(Some(rank / 2), rank).unwrap().unwrap();
        let three = world.split((rank != 0).then_some(0), rank).unwrap();
        assert_eq!((across.hosts(), within.hosts()), (vec![0, 1], vec![0, 0]));
        drop(world);
        let groups =
            [(Some(across), 2 + rank % 2 * 2), (Some(within), 1 + rank / 2 * 4), (three, 6)];
        for (mut group, expected) in
            groups.into_iter().filter_map(|(group, sum)| Some((group?, sum)))
        {
            let mut sum = [rank as u32];
            group.all_reduce(Buffers::in_place(&mut sum), Reduction::Sum).unwrap();
            assert_eq!(sum, [expected as u32]);
        }
    });
}

#[test]
fn ranks_that_disagree_all_fail() {
    for (odd, op) in [(0, Op::Barrier), (3, Op::AllReduce), (2, Op::Broadcast), (1, Op::AllToAll)] {
        let errors = on(&options(), &[0, 0, 1, 1, 2], |mut group| {
            let mut data = [0u32; 10];
            let result = match op {
                _ if group.rank() != odd => {
                    group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum)
                }
                Op::Barrier => group.barrier(),
                Op::AllReduce => {
                    group.all_reduce(Buffers::in_place(&mut data[1..]), Reduction::Sum)
                }
                Op::Broadcast => group.broadcast(Buffers::in_place(&mut data), odd),
                _ => group.alltoall(Buffers::in_place(&mut data)),
            };
            result.unwrap_err()
        });
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::Usage), "{op}: {errors:?}");
    }
}

#[test]
fn a_rank_sleeps_until_a_peer_on_either_host_comes() {
    let sleeps = || -> u64 {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    on(&options(), &[0, 0, 1, 1], |mut group| {
        for late in [1, 2] {
            let (before, start) = (sleeps(), std::time::Instant::now());
            if group.rank() == late {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            group.barrier().unwrap();
            // One that polled would sleep 250 times a second.
            let most = 50 + start.elapsed().as_millis() as u64 / 10;
            assert!(sleeps() - before < most, "{} sleeps", sleeps() - before);
        }
    });
}
