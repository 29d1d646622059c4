//! Many that start together create one window.

use crate::children::{Process, files, linger, say, serve, threads};
use dataflag::window::{Mapped, Window};
use dataflag::{Error, ErrorKind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{path::Path, thread, time::Duration};

/// Has 16 threads create `path`, and returns how many made a draft. The first `failing` drafts fail.
fn race(path: &Path, failing: usize) -> usize {
    let drafts = AtomicUsize::new(0);
    let start = Barrier::new(16);
    let made = threads(16, |_| {
        start.wait();
        let made = Mapped::create(path, 1 << 20, |window| {
            let draft = drafts.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(30));
            window.store(0, 7)?;
            if draft < failing { Err(Error::new(ErrorKind::Io, "failed")) } else { Ok(()) }
        });
        assert!(made.is_err() || Mapped::open(path).unwrap().load(0) == Ok(7));
        made.unwrap_or(false)
    });
    assert_eq!(made.iter().filter(|&&made| made).count(), 1);
    assert_eq!(files(path.parent().unwrap()), ["window"]);
    drafts.into_inner()
}

#[test]
fn one_creator_takes_the_space_and_the_next_only_if_that_fails() {
    for failing in [0, 0, 0, 2] {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(race(&dir.path().join("window"), failing), failing + 1);
    }
}

#[test]
fn a_killed_creator_blocks_nobody_and_leaves_nothing() {
    serve(|path| {
        let hang = |_: &Mapped| {
            say("creating");
            linger()
        };
        Mapped::create(path, 1 << 20, hang).map(|made| made.to_string())
    });
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("window");
    let mut creator = Process::start(path.to_str().unwrap(), dir.path(), "");
    assert_eq!(creator.hear(), "creating");
    assert!(!path.exists());
    thread::scope(|scope| {
        let others = scope.spawn(|| race(&path, 0));
        thread::sleep(Duration::from_millis(50));
        drop(creator);
        assert_eq!(others.join().unwrap(), 1);
    });
}

#[test]
fn a_creator_that_never_ends_is_overtaken() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("window");
    let made = Mapped::create(&path, 4096, |_| {
        assert!(Mapped::create(&path, 4096, |window| Ok(window.store(0, 7)?))?);
        Ok(())
    });
    assert!(!made.unwrap());
    assert_eq!(Mapped::open(&path).unwrap().load(0), Ok(7));
}
