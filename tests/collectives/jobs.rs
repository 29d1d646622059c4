//! Two jobs on one path.

use crate::children::threads;
use dataflag::ErrorKind;
use dataflag::group::Options;
use dataflag::window::{HostWindow, Mapped};
use std::{fs, time::Duration};

#[test]
fn a_rank_of_another_job_is_refused_before_it_writes() {
    let named = |name| Options::new().job(name);
    for (running, newcomer) in
        [(named("a"), named("b")), (named("a"), Options::new()), (Options::new(), named(""))]
    {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("group");
        let mut groups = threads(3, |rank| running.join(&path, rank, 3).unwrap());
        // Rank 0 is free now, so only the job stands in the newcomer's way.
        groups.remove(0);
        let before = fs::read(&path).unwrap();
        for (rank, ranks) in [(0, 3), (1, 3), (0, 2)] {
            let error = newcomer.join(&path, rank, ranks).unwrap_err();
            let words = format!("rank 1 of {} belongs to another job", path.display());
            assert!(error.to_string().starts_with(&words), "{error}");
            assert_eq!(error.kind().exit_code(), 2);
        }
        assert!(fs::read(&path).unwrap() == before);

        drop(groups);
        threads(3, |rank| newcomer.join(&path, rank, 3).unwrap().barrier().unwrap());
    }
}

#[test]
fn a_rank_that_has_only_just_taken_its_lock_is_not_taken_for_the_former_job() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("group");
    threads(2, |rank| Options::new().job("former").join(&path, rank, 2).unwrap());
    let starting = Mapped::open(&path).unwrap().backing().unwrap().claim(1).unwrap();
    assert!(starting.try_lock().unwrap());
    let error = Options::new().job("next").timeout(Duration::ZERO).join(&path, 0, 2).unwrap_err();
    assert!(error.is_timeout() && error.kind() == ErrorKind::Peer, "{error}");
}
