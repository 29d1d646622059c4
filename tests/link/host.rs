//! The host's blocking link, between threads.

#![allow(unsafe_code)]

use dataflag::protocol::{Line, Tff};
use dataflag::{ErrorKind, Fault, Options, Protocol, Receiver, Sender, Side};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Arc, atomic::AtomicBool};
use std::{cell::Cell, io::Read, path::Path, thread};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn pair(path: &Path, options: &Options) -> [(Sender, Receiver); 2] {
    thread::scope(|scope| {
        let ends =
            [Side::A, Side::B].map(|side| scope.spawn(move || options.open(path, side).unwrap()));
        ends.map(|end| end.join().unwrap())
    })
}

#[test]
fn a_message_allocates_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for &protocol in Protocol::ALL {
        let [(mut tx, _), (_, mut rx)] =
            pair(&dir.path().join(protocol.name()), &Options::new().protocol(protocol));
        let (mut buf, before) = ([7; 8000], ALLOCATIONS.get());
        for len in (0..8000).step_by(37) {
            tx.send(&buf[..len]).and_then(|()| rx.recv(&mut buf)).unwrap();
        }
        assert_eq!(ALLOCATIONS.get(), before, "{protocol}");
    }
}

#[test]
fn what_was_sent_outlives_its_sender_and_a_death_is_no_end_of_stream() {
    let dir = tempfile::tempdir().unwrap();
    let [mut a, (_, mut rx)] = pair(&dir.path().join("w"), &Options::new());
    a.0.send(b"parting words").unwrap();
    drop(a);
    let mut got = Vec::new();
    assert_eq!(rx.read_to_end(&mut got).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    assert_eq!(got, b"parting words");
    assert_eq!(rx.recv_vec().unwrap_err().fault(), Some(Fault::PeerGone));
}

#[test]
fn an_end_is_claimed_until_both_halves_are_gone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("w");
    let [(tx, rx), b] = pair(&path, &Options::new());
    drop(tx);
    assert_eq!(Options::new().open(&path, Side::A).unwrap_err().kind(), ErrorKind::Usage);
    drop((rx, b));
    pair(&path, &Options::new());
}

#[test]
fn a_wait_can_be_cancelled() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::new().cancel_on(Arc::new(AtomicBool::new(true)));
    assert_eq!(options.open(dir.path().join("w"), Side::A).unwrap_err().to_string(), "cancelled");
}

#[test]
fn a_fixed_protocol_shapes_a_new_window_and_refuses_another() {
    let dir = tempfile::tempdir().unwrap();
    let (path, options) = (dir.path().join("w"), Options::new().timeout(std::time::Duration::ZERO));
    assert!(options.open_as::<Tff>(&path, Side::A).unwrap_err().is_timeout());
    assert_eq!(
        options.open_as::<Line>(&path, Side::A).unwrap_err().to_string(),
        "protocol mismatch: this end wants line, but the window has tff"
    );
}
