//! A free side is never refused as in use.

#![allow(unsafe_code)]

use crate::deaths::{is_locked, link, options};
use crate::forked::{Forked, fork, linger};
use dataflag::{Side, window::Mapped};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs::File, os::fd::AsRawFd, path::Path, process::Command, thread, time::Duration};

#[test]
fn forking_while_another_thread_claims_leaks_no_lock() {
    let (_dir, path) = link();
    let child = Forked::new(|| {
        let window = Mapped::open(&path).unwrap();
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    options().attach(window.clone(), Side::A).unwrap();
                }
            });
            if (0..100).any(|_| fork()) {
                linger();
            }
            done.store(true, Relaxed);
        });
    });
    child.join();
    options().attach(Mapped::open(&path).unwrap(), Side::A).unwrap();
}

#[test]
fn a_free_side_is_not_refused_beside_spawning_looking_or_formatting() {
    let (_dir, path) = link();
    let window = Mapped::open(&path).unwrap();
    let done = AtomicBool::new(false);
    let disturbances: [&(dyn Fn() + Sync); 3] = [
        &|| assert!(Command::new("true").status().unwrap().success()),
        &|| _ = is_locked(&path, Side::A),
        &|| {
            options().overwrite().format(&window).unwrap();
            thread::sleep(Duration::from_millis(5));
        },
    ];
    thread::scope(|scope| {
        for disturb in disturbances {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    disturb();
                }
            });
        }
        let refusal = (0..3000).find_map(|_| options().attach(window.clone(), Side::A).err());
        done.store(true, Relaxed);
        assert!(refusal.is_none(), "{refusal:?}");
    });
}

/// Locks `byte` as the wire format says, if it is free.
fn plain_lock(path: &Path, byte: i64) -> Option<File> {
    let file = File::options().write(true).open(path).unwrap();
    // SAFETY: zero is a valid `flock`, and the command takes a pointer to one.
    let code = unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        lock.l_type = libc::F_WRLCK as _;
        lock.l_start = byte as _;
        lock.l_len = 1;
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock)
    };
    (code == 0).then_some(file)
}

#[test]
fn the_locks_are_those_of_the_wire_format_and_an_end_outwaits_a_slow_format() {
    let (_dir, path) = link();
    // No other test's fork may copy the descriptors.
    Forked::new(|| {
        let attach = |side| options().attach(Mapped::open(&path).unwrap(), side);
        let _b = attach(Side::B).unwrap();
        assert!(plain_lock(&path, 0x4000_0001).is_none());
        let side = plain_lock(&path, 0x4000_0000).unwrap();
        assert!(attach(Side::A).unwrap_err().to_string().ends_with("is already in use"));

        let formatting = plain_lock(&path, 0x7FFF_FD00).unwrap();
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(1));
            drop((side, formatting));
        });
        attach(Side::A).unwrap();
    })
    .join();
}
