//! The host's blocking link, between threads.

#![allow(unsafe_code)]

use dataflag::core::link::{Header, Status};
use dataflag::protocol::{Fixed, Line, Tff};
use dataflag::window::{Doorbell, Mapped};
use dataflag::{ErrorKind, Fault, Options, Protocol, Receiver, Sender, Side};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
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
fn two_threads_lose_nothing_on_one_slot_nor_past_the_caches() {
    // Short messages take the shortcut. Of a few thousand long ones, some go past the caches.
    for (slots, longest, count) in [(1, 1000, 30_000), (3, 9000, 12_000)] {
        let dir = tempfile::tempdir().unwrap();
        let layout = dataflag::Layout::new(Protocol::Auto, slots, longest).with_epochs(3, 5);
        let [(mut tx, _), (_, mut rx)] =
            pair(&dir.path().join("w"), &Options::new().with_layout(layout));
        let data = crate::support::noise(longest + 256, 1);
        let message = |number: usize| &data[number % 256..][..number * 7919 % (longest + 1)];
        thread::scope(|scope| {
            scope.spawn(|| (0..count).for_each(|number| tx.send(message(number)).unwrap()));
            let mut buf = vec![0; longest];
            let wrong = (0..count).filter(|&number| {
                rx.recv(&mut buf).map(|len| buf[..len] != *message(number)).unwrap()
            });
            assert_eq!(wrong.count(), 0);
        });
    }
}

#[test]
fn a_doorbell_rings_for_data_and_for_credit_and_keeps_its_file_lock() {
    let dir = tempfile::tempdir().unwrap();
    let (path, options, rings) = (dir.path().join("w"), Options::new(), AtomicU32::new(0));
    options.create(&path).unwrap();
    let window = Doorbell::new(Mapped::open(&path).unwrap(), || _ = rings.fetch_add(1, Relaxed));
    let (mut ours, mut theirs) = thread::scope(|scope| {
        let peer = scope.spawn(|| options.open(&path, Side::B).unwrap());
        (options.attach(window, Side::A).unwrap().connect().unwrap(), peer.join().unwrap())
    });
    rings.store(0, Relaxed);
    ours.0.send(b"ping").unwrap();
    assert_eq!(rings.load(Relaxed), 1);
    theirs.0.send(&theirs.1.recv_vec().unwrap()).unwrap();
    assert_eq!((ours.1.recv(&mut [0; 4]).unwrap(), rings.load(Relaxed)), (4, 2));
    drop(ours);
    assert_eq!(theirs.1.recv_vec().unwrap_err().fault(), Some(Fault::PeerGone));
}

#[test]
fn a_fixed_layout_shapes_a_new_window() {
    let dir = tempfile::tempdir().unwrap();
    let (path, options) = (dir.path().join("w"), Options::new().timeout(std::time::Duration::ZERO));
    assert!(options.open_as::<Fixed<Line, 3, 100, 32>>(&path, Side::A).unwrap_err().is_timeout());
    let header = Header::read(&Mapped::open(&path).unwrap()).unwrap();
    assert_eq!(header.layout, Fixed::<Line, 3, 100, 32>::LAYOUT);
}

#[test]
fn a_beat_shows_in_the_heartbeat() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("w");
    let [(_tx, mut rx), _peer] = pair(&path, &Options::new());
    let heartbeat = || Status::read(&Mapped::open(&path).unwrap()).unwrap().receiver.heartbeat;
    let before = heartbeat();
    rx.parts().0.beat().unwrap();
    assert_eq!(heartbeat(), before + 1);
}

#[test]
fn ends_groups_and_errors_can_move_between_threads() {
    fn send<T: Send + 'static>() {}
    fn share<T: Send + Sync + 'static>() {}
    send::<(Sender, Receiver, dataflag::Attaching<Mapped>, dataflag::group::Group)>();
    share::<(Options, dataflag::Error, Mapped, dataflag::window::AnyWindow)>();
}

#[test]
fn a_wait_can_be_cancelled() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::new().cancel_on(Arc::new(AtomicBool::new(true)));
    let error = options.open(dir.path().join("w"), Side::A).unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Cancelled, "cancelled"));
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
