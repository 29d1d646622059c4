//! A death is noticed and a life is not mistaken for one, whatever a process forks or closes.
//!
//! A death that goes unnoticed shows as a timeout.

#![allow(unsafe_code)]

use crate::forked::{Forked, finish, fork, linger, mount, raw_fork};
use dataflag::core::Error as CoreError;
use dataflag::window::{HostWindow, Mapped, Window, keep_claims};
use dataflag::{Error, ErrorKind, Fault, Options, Receiver, Result, Sender, Side, wait_any};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll, Waker};
use std::{fs, fs::File, pin::pin, thread, time::Duration};

const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for a waiting end to look at its peer's lock.
const A_LOOK: Duration = Duration::from_millis(200);

pub(crate) fn options() -> Options {
    Options::new().slots(4).slot_size(64).timeout(PATIENCE)
}

fn open(path: &Path, side: Side) -> (Sender, Receiver) {
    options().open(path, side).unwrap()
}

/// A link in a folder on tmpfs, where a lock needs no descriptor.
pub(crate) fn link() -> (tempfile::TempDir, PathBuf) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = dir.path().join("link");
    options().create(&path).unwrap();
    (dir, path)
}

pub(crate) fn is_locked(path: &Path, side: Side) -> bool {
    let claim = Mapped::open(path).unwrap().backing().unwrap().claim(side as u8).unwrap();
    claim.is_locked().unwrap()
}

#[track_caller]
fn assert_gone(rx: &mut Receiver) {
    rx.set_timeout(Some(PATIENCE));
    let error = rx.recv_vec().unwrap_err();
    assert_eq!(error.fault(), Some(Fault::PeerGone), "{error}");
}

#[track_caller]
fn assert_alive(rx: &mut Receiver) {
    rx.set_timeout(Some(A_LOOK));
    let error = rx.recv_vec().unwrap_err();
    assert!(error.is_timeout(), "{error}");
    rx.set_timeout(Some(PATIENCE));
}

fn close_descriptors() {
    for descriptor in 3..1024 {
        // SAFETY: the callers use none of their files again.
        unsafe { libc::close(descriptor) };
    }
}

fn forbid_opening() {
    let limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) }, 0);
}

/// Starts side a in a child, which runs `work` and then lingers. Returns once `work` has.
fn peer(path: &Path, work: impl FnOnce(&mut Sender)) -> (Forked, (Sender, Receiver)) {
    let child = Forked::new(|| {
        let (mut tx, _rx) = open(path, Side::A);
        work(&mut tx);
        tx.send(b"ready").unwrap();
        linger();
    });
    let mut end = open(path, Side::B);
    assert_eq!(end.1.recv_vec().unwrap(), b"ready");
    (child, end)
}

fn assert_a_worker_hides_no_death(path: &Path, fork: fn() -> bool) {
    let (child, (_tx, mut rx)) = peer(path, |_| {
        if fork() {
            linger();
        }
    });
    assert_alive(&mut rx);
    child.kill();
    assert_gone(&mut rx);
}

#[test]
fn a_forked_worker_hides_no_death() {
    assert_a_worker_hides_no_death(&link().1, fork);
    assert_a_worker_hides_no_death(&link().1, raw_fork);
}

#[test]
fn on_overlayfs_an_end_keeps_its_lock_and_a_worker_hides_no_death() {
    let dir = link().0;
    let folders = ["lower", "upper", "work", "merged"].map(|name| dir.path().join(name));
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let [lower, upper, work, _] = folders.each_ref().map(|folder| folder.display());
    let layers = format!("lowerdir={lower},upperdir={upper},workdir={work}");
    Forked::new(|| {
        if mount("overlay", &folders[3], &layers) {
            assert_a_worker_hides_no_death(&folders[3].join("link"), fork);
        }
    })
    .join();
}

#[test]
fn a_child_that_drops_its_copy_harms_neither_its_parent_nor_itself() {
    for fork in [fork, raw_fork] {
        let (_dir, path) = link();
        let drop_in_child = || {
            let end = options().attach(Mapped::open(&path).unwrap(), Side::A).unwrap();
            if fork() {
                finish(|| {
                    // These fill the gaps in the address space, and so the place of the parent's lock.
                    let small = dataflag::window::OpenOptions::new().size(4);
                    let pages: Vec<_> =
                        (0..2000).map(|_| Mapped::open_part(&path, &small).unwrap()).collect();
                    drop(end);
                    assert!(pages.iter().all(|page| page.load(0) == pages[0].load(0)));
                });
            }
            let mut status = 1;
            // SAFETY: the pointer is to an integer.
            unsafe { libc::wait(&raw mut status) };
            assert_eq!(status, 0);
            assert!(is_locked(&path, Side::A));
        };
        Forked::new(drop_in_child).join();
    }
}

#[test]
fn a_format_that_is_refused_hides_no_death() {
    let (_dir, path) = link();
    let (child, _end) = peer(&path, |_| {});
    child.kill();
    thread::scope(|scope| {
        let format = scope.spawn(|| options().format_file(&path));
        while !format.is_finished() {
            assert!(!is_locked(&path, Side::A));
            thread::sleep(Duration::from_millis(5));
        }
        assert!(matches!(format.join().unwrap(), Err(Error::Occupied { in_use: true, .. })));
    });
}

#[test]
fn an_end_that_closes_its_descriptors_lives() {
    let (_dir, path) = link();
    let (child, (_tx, mut rx)) = peer(&path, |_| close_descriptors());
    assert_alive(&mut rx);
    child.kill();
    assert_gone(&mut rx);
}

#[test]
fn a_watcher_sees_life_and_death_whatever_happens_to_the_path_or_its_descriptors() {
    let upsets: [fn(&Path); 8] = [
        |path| fs::remove_file(path).unwrap(),
        |path| {
            fs::remove_file(path).unwrap();
            options().create(path).unwrap();
        },
        |path| fs::set_permissions(path, fs::Permissions::from_mode(0o0)).unwrap(),
        |_| forbid_opening(),
        |_| close_descriptors(),
        |_| {
            close_descriptors();
            std::env::set_current_dir("/").unwrap();
        },
        |path| {
            close_descriptors();
            fs::rename(path, path.with_extension("moved")).unwrap();
            fs::write(path, "another file").unwrap();
        },
        |path| {
            close_descriptors();
            let other = path.with_extension("other");
            (0..20).for_each(|_| std::mem::forget(File::create(&other).unwrap()));
        },
    ];
    let watchers = upsets.map(|upset| {
        let dir = link().0;
        let watcher = Forked::new(|| {
            std::env::set_current_dir(dir.path()).unwrap();
            let (child, (_tx, mut rx)) = peer("link".as_ref(), |_| {});
            upset("link".as_ref());
            assert_alive(&mut rx);
            child.kill();
            assert_gone(&mut rx);
        });
        (watcher, dir)
    });
    watchers.iter().for_each(|(watcher, _)| watcher.join());
}

#[test]
fn a_dropped_end_does_not_close_a_descriptor_that_was_reused() {
    let (_dir, path) = link();
    Forked::new(|| {
        close_descriptors();
        let end = options().attach(Mapped::open(&path).unwrap(), Side::A).unwrap();
        close_descriptors();
        let files = [(); 8].map(|()| File::open(&path).unwrap());
        drop(end);
        assert!(files.iter().all(|file| file.metadata().is_ok()));
        assert!(!is_locked(&path, Side::A));
    })
    .join();
}

#[track_caller]
fn assert_watch_failed(error: Error) {
    assert!(matches!(error, Error::Link(CoreError::WatchFailed)), "{error}");
    assert_eq!(error.kind(), ErrorKind::Io);
}

/// Makes `call` until it fails.
fn first_error<T>(mut call: impl FnMut() -> Result<T>) -> Error {
    let attempt = |_| {
        thread::sleep(PATIENCE / 10_000);
        call().err()
    };
    (0..10_000).find_map(attempt).expect("no call failed")
}

/// Runs a task on this thread, without the descriptors that tokio needs.
fn block_on<T>(task: impl Future<Output = T>) -> T {
    let mut task = pin!(task);
    loop {
        match task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Every way to wait for a silent peer, each until it fails.
const CALLS: [fn(&mut Sender, &mut Receiver) -> Error; 11] = [
    |_, rx| rx.recv_vec().unwrap_err(),
    |tx, _| first_error(|| tx.send(b"never read")),
    |tx, _| tx.send(b"never read").and_then(|()| tx.flush()).unwrap_err(),
    |_, rx| first_error(|| rx.try_recv(&mut [0; 64])),
    |tx, _| first_error(|| tx.try_send(b"never read")),
    |tx, _| first_error(|| tx.try_send_vectored(&[&b"never read"[..]])),
    |tx, _| {
        while tx.try_send(b"never read").unwrap_or(false) {}
        first_error(|| tx.try_reserve(4).map(drop))
    },
    |_, rx| first_error(|| rx.try_incoming().map(drop)),
    |_, rx| block_on(rx.recv_async(&mut [0; 64])).unwrap_err(),
    |tx, _| first_error(|| block_on(tx.send_async(b"never read"))),
    |_, rx| {
        assert_eq!(wait_any(&mut [rx], Some(PATIENCE)), [0]);
        rx.try_recv(&mut [0; 64]).unwrap_err()
    },
];

#[test]
fn every_call_notices_a_death_behind_a_worker() {
    for call in CALLS {
        let (_dir, path) = link();
        let (child, (mut tx, mut rx)) = peer(&path, |_| {
            if fork() {
                linger();
            }
        });
        child.kill();
        let error = call(&mut tx, &mut rx);
        assert_eq!(error.fault(), Some(Fault::PeerGone), "{error}");
    }
}

#[test]
fn every_call_says_when_it_cannot_look() {
    for call in CALLS {
        let (_dir, path) = link();
        Forked::new(|| {
            let (_child, (mut tx, mut rx)) = peer(&path, |_| {});
            close_descriptors();
            forbid_opening();
            assert_watch_failed(call(&mut tx, &mut rx));
        })
        .join();
    }
}

#[test]
fn a_rank_notices_a_death_behind_a_worker_or_says_that_it_cannot_look() {
    for can_look in [true, false] {
        let dir = link().0;
        let join = |rank| {
            let options = dataflag::group::Options::new().timeout(PATIENCE);
            options.join(dir.path().join("group"), rank, 2).unwrap()
        };
        Forked::new(|| {
            let other = Forked::new(|| {
                let mut group = join(1);
                if !fork() {
                    group.barrier().unwrap();
                }
                linger();
            });
            let mut group = join(0);
            group.barrier().unwrap();
            other.kill();
            close_descriptors();
            if can_look {
                let error = group.barrier().unwrap_err();
                assert_eq!(error.fault(), Some(Fault::PeerGone), "{error}");
            } else {
                forbid_opening();
                assert_watch_failed(group.barrier().unwrap_err());
            }
        })
        .join();
    }
}

#[test]
fn a_daemon_keeps_its_claim_and_its_own_workers_do_not() {
    let (_dir, path) = link();
    let starter = Forked::new(|| {
        let (mut tx, mut rx) = open(&path, Side::A);
        if !keep_claims(fork) {
            return;
        }
        close_descriptors();
        if fork() {
            linger();
        }
        tx.send(&rx.recv_vec().unwrap()).unwrap();
    });
    let (mut tx, mut rx) = open(&path, Side::B);
    starter.join();
    assert_alive(&mut rx);
    tx.send(b"echo").unwrap();
    assert_eq!(rx.recv_vec().unwrap(), b"echo");
    assert_gone(&mut rx);
}

#[test]
fn a_child_that_waits_claims_the_side_that_its_parent_left() {
    let (_dir, path) = link();
    let starter = Forked::new(|| {
        let (mut tx, mut rx) = open(&path, Side::A);
        if fork() {
            tx.send(&rx.recv_vec().unwrap()).unwrap();
        }
    });
    let (mut tx, mut rx) = open(&path, Side::B);
    starter.join();
    let is_claimed = |_| {
        thread::sleep(PATIENCE / 3000);
        is_locked(&path, Side::A)
    };
    assert!((0..3000).any(is_claimed));
    assert_alive(&mut rx);
    tx.send(b"echo").unwrap();
    assert_eq!(rx.recv_vec().unwrap(), b"echo");
    assert_gone(&mut rx);
}
