//! Sub-groups.

use crate::children::{Process, files, say, serve, threads};
use dataflag::group::{Buffers, Group, Options};
use dataflag::{ErrorKind, Protocol};
use std::{fs, thread, time::Duration};

/// What each rank of `group` gives as `own`.
fn members(group: &mut Group, own: usize) -> Vec<u32> {
    let mut all = vec![0; group.ranks()];
    group.all_gather(Buffers::new(&[own as u32], &mut all)).unwrap();
    all
}

#[test]
fn ranks_are_ordered_by_key_and_sub_groups_nest_and_outlive_their_parent() {
    let dir = tempfile::tempdir().unwrap();
    let seen = threads(7, |rank| {
        let mut world = Group::join(dir.path().join("world"), rank, 7).unwrap();
        let color = (rank != 3).then_some(rank % 2 * usize::MAX);
        let half = world.split(color, [9, 5, 1, 0, 1, 4, 0][rank]).unwrap();
        assert_eq!(files(dir.path()), ["world"]);
        world.barrier().unwrap();
        drop(world);
        let mut half = half?;
        let mut quarter = half.split(Some(half.rank() / 3), 0).unwrap().unwrap();
        Some([members(&mut half, rank), members(&mut quarter, rank)])
    });
    let even = Some([vec![6, 2, 4, 0], vec![6, 2, 4]]);
    let odd = Some([vec![5, 1], vec![5, 1]]);
    let last = Some([vec![6, 2, 4, 0], vec![0]]);
    assert_eq!(seen, [last, odd.clone(), even.clone(), None, even.clone(), odd, even]);
    assert_eq!(files(dir.path()), ["world"]);
}

#[test]
fn sub_groups_work_at_once_on_different_threads_and_fail_alone() {
    let dir = tempfile::tempdir().unwrap();
    threads(4, |rank| {
        let mut world = Group::join(dir.path().join("world"), rank, 4).unwrap();
        let mut row = world.split(Some(rank / 2), 0).unwrap().unwrap();
        let mut column = world.split(Some(rank % 2), 0).unwrap().unwrap();
        let mut twin = world.split(Some(rank % 2), 0).unwrap().unwrap();
        twin.abort();
        let check = |group: &mut Group, expected: [usize; 2]| {
            for round in 0..100 {
                assert_eq!(members(group, rank + round), expected.map(|one| (one + round) as u32));
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| check(&mut row, [rank & 2, rank | 1]));
            scope.spawn(|| check(&mut column, [rank & 1, rank | 2]));
            world.barrier().unwrap();
        });
    });
}

#[test]
fn a_sub_group_inherits_what_its_parent_set_or_adopted() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("world");
    let stated = Options::new().protocol(Protocol::LL128).slots(3).slot_size(512).lla2a_size(60);
    stated.clone().timeout(Duration::ZERO).join(&path, 0, 3).unwrap_err();
    threads(3, |rank| {
        let cancel = std::sync::Arc::default();
        let options = if rank == 0 { stated.clone() } else { Options::new() };
        let options = options.cancel_on(std::sync::Arc::clone(&cancel));
        let mut world = options.join(&path, rank, 3).unwrap();
        let mut part = world.split(Some(rank / 2), 0).unwrap().unwrap();
        assert_eq!(*part.layout(), stated.layout(part.ranks()));
        if rank == 0 {
            cancel.store(true, std::sync::atomic::Ordering::Relaxed);
            assert!(part.barrier().unwrap_err().to_string().starts_with("rank 0 gave up"));
            cancel.store(false, std::sync::atomic::Ordering::Relaxed);
        }
        world.barrier().unwrap();
    });
}

#[cfg(unix)]
#[test]
fn a_rank_that_cannot_make_its_window_fails_the_split_and_not_the_parent() {
    let dir = tempfile::tempdir().unwrap();
    let [real, alias] = ["real", "alias"].map(|name| dir.path().join(name));
    fs::create_dir(&real).unwrap();
    std::os::unix::fs::symlink(&real, &alias).unwrap();
    threads(4, |rank| {
        let folder = if rank == 2 { &alias } else { &real };
        let mut world = Group::join(folder.join("world"), rank, 4).unwrap();
        if rank == 2 {
            fs::remove_file(&alias).unwrap();
        }
        let error = world.split((rank > 0).then_some(0), 0).unwrap_err();
        match rank {
            2 => assert_eq!(error.kind(), ErrorKind::Io),
            _ => assert_eq!(error.to_string(), "rank 2 could not create or join its sub-group"),
        }
        world.barrier().unwrap();
    });
    assert_eq!(files(&real), ["world"]);
}

#[test]
fn a_kill_at_any_moment_of_a_split_gives_errors_and_leaves_no_file() {
    serve(|role| {
        let (rank, path) = role.split_once(' ').unwrap();
        let mut world = Options::new().slot_size(256).join(path, rank.parse().unwrap(), 4)?;
        world.barrier()?;
        say("joined");
        loop {
            world.split(Some(world.rank() % 2), 0)?;
        }
    });
    for round in 0..30 {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("world");
        let start = |rank| Process::start(&format!("{rank} {}", path.display()), dir.path(), "");
        let mut ranks: Vec<_> = (0..4).map(start).collect();
        ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "joined"));
        thread::sleep(Duration::from_micros(700 * round as u64));
        drop(ranks.remove(round % 4));
        for said in ranks.iter_mut().map(Process::hear) {
            assert!(said.starts_with(&format!("Peer: rank {} is gone", round % 4)), "{said}");
        }
        // A file outlasts the split only if its last claim was the victim's. The next split finds it.
        Group::join(dir.path().join("next"), 0, 1).unwrap().split(Some(0), 0).unwrap();
        assert_eq!(files(dir.path()).len(), 2, "{:?}", files(dir.path()));
    }
}
