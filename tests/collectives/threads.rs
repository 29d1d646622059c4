//! Groups of threads over a mapped file. This is a test binary of its own, which needs no feature
//! and starts no process, so that it runs under qemu-user too.

#[allow(dead_code, reason = "the other tests of groups use the rest")]
mod reference;

use dataflag::Protocol;
use dataflag::group::{Group, Options, bf16, f16};
use reference::{Number, jobs};
use std::{thread, time::Duration};

/// Runs `work` on a thread for each rank of a new group.
fn on_each_rank(ranks: usize, protocol: Protocol, work: impl Fn(&mut Group) + Sync) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("group");
    let rank = &|rank| {
        let options = Options::new().timeout(Duration::from_secs(120));
        let options = options.protocol(protocol).slots(2).slot_size(2000);
        work(&mut options.join(&path, rank, ranks).unwrap());
    };
    thread::scope(|scope| (0..ranks).for_each(|index| drop(scope.spawn(move || rank(index)))));
}

fn run_every_collective<T: Number>(group: &mut Group, counts: &[usize]) {
    for job in jobs(group.ranks(), counts) {
        let mut task = job.task::<T>(group.rank());
        group.run(task.collective()).unwrap();
        task.check();
    }
}

#[test]
fn every_collective_matches_the_reference() {
    for ranks in [1, 2, 3, 5] {
        on_each_rank(ranks, Protocol::Auto, |group| {
            run_every_collective::<f32>(group, &[0, 1, 120, 1301]);
            let mut lens = Vec::new();
            group
                .lla2a_exchange(|to| &b"abcdefgh"[to..], |_, bytes| lens.push(bytes.len()))
                .unwrap();
            assert_eq!(lens, vec![8 - group.rank(); ranks]);
        });
    }
}

#[test]
fn every_protocol_carries_them() {
    for &protocol in Protocol::ALL {
        on_each_rank(2, protocol, |group| run_every_collective::<i32>(group, &[701]));
    }
}

#[test]
fn every_width_of_element_reduces() {
    on_each_rank(2, Protocol::Auto, |group| {
        run_every_collective::<u8>(group, &[301]);
        run_every_collective::<f16>(group, &[301]);
        run_every_collective::<bf16>(group, &[301]);
        run_every_collective::<f64>(group, &[301]);
    });
}
