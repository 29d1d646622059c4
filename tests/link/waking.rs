//! Ends that sleep and are woken, on threads, in tasks and in event loops.
//!
//! A sleeper also wakes by itself now and then, so these tests look at its bell, and not at a clock.

use dataflag::core::link::{self, Attach};
use dataflag::group::{self, Buffers, Reduction};
use dataflag::window::{Guarantees, HostWindow, Mapped, Memory, Ram, Transport, Window};
use dataflag::{Backoff, Config, Evented, Fault, Options, Protocol, Ready, Receiver, Sender, Side};
use dataflag::{WaitMode, wait_any};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{convert::Infallible, os::fd::AsFd, path::Path, thread};

// As docs/wire-format.md has them.
const WAKE_FOR_DATA: usize = 284;
const WAKE_FOR_CREDIT: usize = 288;
const BELL: usize = 292;

const POLICIES: [WaitMode; 3] = [WaitMode::Auto, WaitMode::Spin, WaitMode::Sleep];

fn small() -> Options {
    Options::new().slots(2).slot_size(64)
}

fn pair(path: &Path, options: &Options) -> [(Sender, Receiver); 2] {
    thread::scope(|scope| {
        let open = |side| scope.spawn(move || options.open(path, side).unwrap());
        [Side::A, Side::B].map(open).map(|end| end.join().unwrap())
    })
}

fn word(path: &Path, side: Side, offset: usize) -> u32 {
    link::inbox(&Mapped::open(path).unwrap(), side).unwrap().load(offset).unwrap()
}

/// Waits for `condition`. The deadline only keeps a failure from hanging.
#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

fn is_readable(fd: &impl AsFd, seconds: f64) -> bool {
    let limit = Timespec::try_from(Duration::from_secs_f64(seconds)).unwrap();
    poll(&mut [PollFd::new(fd, PollFlags::IN)], Some(&limit)).unwrap() == 1
}

fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

#[test]
fn a_sleeper_is_rung_once_for_data_credit_close_and_abort() {
    let dir = tempfile::tempdir().unwrap();
    let path = &dir.path().join("link");
    let [(mut tx, _), (_, mut rx)] = pair(path, &small());
    for _ in 0..100 {
        tx.send(b"keeps up").unwrap();
        rx.recv_vec().unwrap();
    }
    assert_eq!([word(path, Side::A, BELL), word(path, Side::B, BELL)], [0, 0]);

    thread::scope(|scope| {
        let asleep = scope.spawn(|| rx.recv_vec().unwrap());
        until(|| word(path, Side::A, WAKE_FOR_DATA) == 1);
        tx.send(b"data").and_then(|()| tx.send(b"more")).unwrap();
        assert_eq!(word(path, Side::B, BELL), 1);
        assert_eq!(asleep.join().unwrap(), b"data");
    });
    thread::scope(|scope| {
        scope.spawn(|| tx.flush().unwrap());
        until(|| word(path, Side::B, WAKE_FOR_CREDIT) == 1);
        rx.recv_vec().unwrap();
        assert_eq!(word(path, Side::A, BELL), 1);
    });

    for (name, abort) in [("closed", false), ("aborted", true)] {
        let path = &dir.path().join(name);
        let [(mut tx, _), (_, mut rx)] = pair(path, &small());
        thread::scope(|scope| {
            let asleep = scope.spawn(|| rx.recv_vec().unwrap_err());
            until(|| word(path, Side::A, WAKE_FOR_DATA) == 1);
            if abort { tx.abort(7) } else { tx.close() }.unwrap();
            assert_eq!(word(path, Side::B, BELL), 1);
            assert_eq!(asleep.join().unwrap().fault(), abort.then_some(Fault::PeerAborted(7)));
        });
    }
}

#[test]
fn every_policy_talks_to_every_other() {
    let dir = tempfile::tempdir().unwrap();
    for (a, b) in POLICIES.into_iter().flat_map(|a| POLICIES.map(|b| (a, b))) {
        let path = &dir.path().join(format!("{a:?}-{b:?}"));
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut tx, mut rx) = small().wait(b).open(path, Side::B).unwrap();
                (0..100).for_each(|_| tx.send(&rx.recv_vec().unwrap()).unwrap());
            });
            let (mut tx, mut rx) = small().wait(a).open(path, Side::A).unwrap();
            for number in 0..100u8 {
                thread::sleep(Duration::from_micros(u64::from(number % 8) * 100));
                tx.send(&[number]).unwrap();
                assert_eq!(rx.recv_vec().unwrap(), [number]);
            }
        });
        assert_eq!(word(path, Side::B, BELL) == 0, b == WaitMode::Spin, "{a:?} and {b:?}");
    }
}

#[test]
fn a_peer_that_wakes_nobody_is_polled_and_asked_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let path = &dir.path().join("link");
    small().create(path).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let wait = &mut Backoff::new(None);
            let mut firmware =
                Attach::<_>::new(Mapped::open(path).unwrap(), Side::B, Config::new());
            let (mut tx, _) = firmware.connect(wait).unwrap();
            for message in [b"blocking", b"in async", b"evented!"] {
                thread::sleep(Duration::from_millis(30));
                tx.send(message, wait).unwrap();
            }
        });
        let (_tx, mut rx) = small().wait(WaitMode::Sleep).open(path, Side::A).unwrap();
        assert_eq!(rx.recv_vec().unwrap(), b"blocking");
        assert_eq!(block_on(rx.recv_async(&mut [0; 8])).unwrap(), 8);
        let mut rx = Evented::new(rx).unwrap();
        assert!(is_readable(&rx, 60.0));
        assert_eq!(rx.with(Receiver::recv_vec).unwrap(), b"evented!");
    });
    assert_eq!(word(path, Side::B, WAKE_FOR_DATA), 0);
}

#[test]
fn a_late_rank_rings_every_rank_that_waits_for_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = &dir.path().join("group");
    let size = group::Options::new().layout(3).inbox_size();
    let word =
        |rank: usize, offset| Mapped::open(path).unwrap().load(rank * size + offset).unwrap();
    let work = |rank: usize| {
        let mut group = group::Options::new().join(path, rank, 3).unwrap();
        if rank == 2 {
            // Its first lane is rank 0's.
            until(|| word(2, 512 + WAKE_FOR_CREDIT) == 1);
        }
        let mut data = [rank as u32];
        group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum).unwrap();
        assert_eq!(data, [3]);
    };
    thread::scope(|scope| (0..3).for_each(|rank| drop(scope.spawn(move || work(rank)))));
    assert_ne!(word(0, BELL), 0);
}

#[test]
fn every_way_of_waiting_gets_what_was_sent_and_then_learns_of_the_death() {
    type Way = fn(Sender, Receiver) -> dataflag::Result<()>;
    let ways: [Way; 7] = [
        |_, mut rx| loop {
            rx.try_recv(&mut [0; 64])?;
        },
        |mut tx, _| loop {
            tx.try_send(b"unread")?;
        },
        |_, mut rx| block_on(async { rx.recv_async(&mut [0; 64]).await.map(drop) }),
        |mut tx, _| {
            block_on(async {
                tx.send_async(b"unread").await?;
                tx.flush_async().await
            })
        },
        |_, mut rx| {
            assert_eq!(wait_any(&mut [&mut rx], None), [0]);
            rx.try_recv(&mut [0; 64]).map(drop)
        },
        |_, rx| {
            let mut rx = Evented::new(rx)?;
            assert!(is_readable(&rx, 60.0));
            rx.with(|rx| rx.try_recv(&mut [0; 64]).map(drop))
        },
        |mut tx, _| {
            while tx.try_send(b"unread")? {}
            let mut tx = Evented::new(tx)?;
            assert!(is_readable(&tx, 60.0));
            tx.with(|tx| tx.try_send(b"unread").map(drop))
        },
    ];
    let dir = tempfile::tempdir().unwrap();
    for (index, way) in ways.into_iter().enumerate() {
        let [mut dying, (tx, mut rx)] = pair(&dir.path().join(index.to_string()), &small());
        dying.0.send(b"last words").unwrap();
        drop(dying);
        thread::sleep(Duration::from_millis(25));
        assert_eq!(rx.try_recv(&mut [0; 64]).unwrap(), Some(10));
        assert_eq!(way(tx, rx).unwrap_err().fault(), Some(Fault::PeerGone), "way {index}");
    }
}

#[test]
fn tasks_stream_through_a_full_ring_and_a_dropped_future_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let [(mut tx, _), (_, mut rx)] = pair(&dir.path().join("link"), &small());
    block_on(async {
        // Spawning shows that the futures are `Send`.
        let sender = tokio::spawn(async move {
            for number in 0..2000u16 {
                if number % 500 == 0 {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                tx.send_async(&number.to_le_bytes()).await.unwrap();
            }
            tx.flush_async().await.unwrap();
            tx
        });
        let mut buf = [0; 2];
        for number in 0..2000 {
            while tokio::time::timeout(Duration::ZERO, rx.recv_async(&mut buf)).await.is_err() {}
            assert_eq!(u16::from_le_bytes(buf), number);
        }
        let _tx = sender.await.unwrap();
        rx.set_timeout(Some(Duration::from_millis(5)));
        assert!(rx.recv_async(&mut buf).await.unwrap_err().is_timeout());
    });
}

#[test]
fn one_thread_waits_on_more_links_than_one_system_call_takes() {
    let dir = tempfile::tempdir().unwrap();
    let path = |index: usize| dir.path().join(index.to_string());
    let link = |index| {
        let [(tx, _), (_, rx)] = pair(&path(index), &small());
        (tx, rx)
    };
    let (mut senders, mut receivers): (Vec<_>, Vec<_>) = (0..140).map(link).unzip();
    for index in [139, 0, 126, 127, 139] {
        let mut halves: Vec<_> = receivers.iter_mut().map(|rx| rx as &mut dyn Ready).collect();
        assert!(wait_any(&mut halves, Some(Duration::from_millis(5))).is_empty());
        let rung = word(&path(index), Side::B, BELL);
        thread::scope(|scope| {
            scope.spawn(|| senders[index].send(b"this one").unwrap());
            assert_eq!(wait_any(&mut halves, None), [index]);
        });
        assert_eq!(word(&path(index), Side::B, BELL), rung + 1);
        receivers[index].recv_vec().unwrap();
    }
}

#[test]
fn a_descriptor_is_readable_exactly_while_its_half_is_ready() {
    let dir = tempfile::tempdir().unwrap();
    let path = &dir.path().join("link");
    let [(tx, _), (_, rx)] = pair(path, &small());
    let mut tx = Evented::new(tx).unwrap();
    let mut rx = Evented::new(rx).unwrap();
    assert!(!is_readable(&rx, 0.2), "an idle link has no events");
    for _ in 0..100 {
        while is_readable(&tx, 0.0) {
            assert!(tx.with(|tx| tx.try_send(b"event")).unwrap());
        }
        for _ in 0..2 {
            assert!(is_readable(&rx, 60.0));
            assert_eq!(rx.with(|rx| rx.try_recv(&mut [0; 5])).unwrap(), Some(5));
        }
        assert!(!is_readable(&rx, 0.0) && is_readable(&tx, 60.0));
    }
    // The halves go with their descriptors, and leave their sides free.
    drop((tx, rx.into_inner()));
    pair(path, &small());
}

#[test]
fn an_edge_follows_a_call_that_finds_only_the_start_of_a_message() {
    let dir = tempfile::tempdir().unwrap();
    let options = small().slot_size(256).protocol(Protocol::LINE);
    let [(mut tx, _), (_, rx)] = pair(&dir.path().join("link"), &options);
    let mut rx = Evented::new(rx).unwrap();
    let events = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(&events, &rx, epoll::EventData::new_u64(0), edges).unwrap();
    let await_edge = || {
        let (mut found, limit) = (Vec::with_capacity(1), Timespec { tv_sec: 60, tv_nsec: 0 });
        let room = rustix::buffer::spare_capacity(&mut found);
        assert_eq!(epoll::wait(&events, room, Some(&limit)), Ok(1));
    };

    let mut message = tx.reserve(256).unwrap();
    message.write(&[1; 128]).unwrap();
    await_edge();
    assert_eq!(rx.with(|rx| rx.try_recv(&mut [0; 256])).unwrap(), None);
    message.write(&[1; 128]).unwrap();
    message.commit().unwrap();
    await_edge();
    assert_eq!(rx.with(|rx| rx.try_recv(&mut [0; 256])).unwrap(), Some(256));
}

/// Memory with a transport of its own, which counts calls of progress and sleep.
#[derive(Clone)]
struct Custom(Ram<'static>);
struct Counts;
static CALLS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

impl Window for Custom {
    type Error = Infallible;

    fn size(&self) -> usize {
        self.0.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.0.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        self.0.part(offset, size).map(Self)
    }

    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        self.0.load(offset)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        self.0.store(offset, word)
    }

    fn fence(&self) -> Result<(), Infallible> {
        self.0.fence()
    }
}

impl HostWindow for Custom {
    fn transport(&self) -> Option<Box<dyn Transport>> {
        Some(Box::new(Counts))
    }
}

impl Transport for Counts {
    fn progress(&mut self) {
        CALLS[0].fetch_add(1, Relaxed);
    }

    fn wakes(&self) -> bool {
        true
    }

    fn sleep(&mut self, _: Duration) {
        CALLS[1].fetch_add(1, Relaxed);
    }

    fn is_gone(&mut self, peer: usize) -> bool {
        peer == Side::B as usize && CALLS[1].load(Relaxed) > 0
    }
}

#[test]
fn a_window_provides_waiting_progress_and_liveness() {
    static MEMORY: Memory<4096> = Memory::new();
    let options = small().protocol(Protocol::LINE);
    options.format(&MEMORY.window()).unwrap();
    let peer = options.clone();
    thread::spawn(move || peer.attach(MEMORY.window(), Side::B)?.connect().map(drop));
    let (_tx, mut rx) =
        options.attach(Custom(MEMORY.window()), Side::A).unwrap().connect().unwrap();
    assert_eq!(rx.recv_vec().unwrap_err().fault(), Some(Fault::PeerGone));
    assert!(CALLS.iter().all(|calls| calls.load(Relaxed) > 0));
}
