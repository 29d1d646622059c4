//! `inspect` names a rank that is stopped.

#![cfg(unix)]

use crate::children::{Process, say, serve, until};
use dataflag::group::{Buffers, Group, Reduction};
use dataflag::inspect::{Inspector, Kind};
use dataflag::window::Mapped;
use std::{fs::File, time::Duration};

#[test]
fn a_stopped_rank_is_named_live_and_in_a_dump() {
    serve(|role| {
        let (rank, path) = role.split_once(' ').unwrap();
        let mut group = Group::join(path, rank.parse().unwrap(), 5)?;
        say("joined");
        let mut data = vec![0u32; group.ranks() << 12];
        loop {
            group.all_reduce(Buffers::in_place(&mut data[..2]), Reduction::Max)?;
            group.all_reduce(Buffers::in_place(&mut data), Reduction::Max)?;
        }
    });
    let dir = tempfile::tempdir().unwrap();
    let [path, dump] = ["group", "dump"].map(|name| dir.path().join(name));
    let start = |rank| Process::start(&format!("{rank} {}", path.display()), dir.path(), "");
    let mut ranks: Vec<_> = (0..5).map(start).collect();
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear(), "joined"));
    let live = Inspector::new(Mapped::open(&path).unwrap());
    let interval = Duration::from_millis(50);

    // A stop between two operations shows as a rank that is behind, so it may take several rounds.
    let mut within_operations = 0;
    for (stopped, rank) in ranks.iter().enumerate().cycle().take(200) {
        until(|| live.observe(interval).unwrap().diagnosis[0].kind == Kind::Flowing);
        rank.signal("STOP");
        // On a loaded machine, a rank that runs may not poll within one interval either.
        until(|| {
            let seen = live.observe(interval).unwrap().diagnosis.remove(0);
            live.dump(Some(interval), &mut File::create(&dump).unwrap()).unwrap();
            let dumped = Inspector::new(Mapped::open(&dump).unwrap()).image().unwrap();
            let dumped = &dumped.diagnosis[0];
            let named =
                seen.rank == Some(stopped) && (dumped.kind, dumped.rank) == (seen.kind, seen.rank);
            within_operations += usize::from(named && seen.kind == Kind::Hung);
            named
        });
        rank.signal("CONT");
        if within_operations == 5 {
            return;
        }
    }
    panic!("only {within_operations} stops were found within an operation");
}
