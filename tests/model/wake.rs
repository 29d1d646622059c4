//! Model checks of sleeping and waking: loom runs the shipped requests and answers on its atomics.
//!
//! The kernel's barrier on the peer's thread is modelled as a full fence where the peer has its
//! light one. A futex sleeps only while the bell has the value that it was given, and every change
//! of the bell wakes it. So a wake-up is lost if a sleeper is left with a message and a quiet bell.

#[path = "../../host-tools/src/window/wake.rs"]
mod wake;

use loom::sync::atomic::{AtomicU32, Ordering, fence};
use std::sync::{Arc, atomic::AtomicBool};

/// `BARRIERS` says whether the sleeper has the kernel run its barrier.
#[derive(Default)]
struct Word<const BARRIERS: bool>(AtomicU32);

impl<const BARRIERS: bool> wake::Word for Word<BARRIERS> {
    fn load(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    fn store(&self, value: u32) {
        // Loom keeps no single order of plain stores from two threads, as a processor does.
        self.0.swap(value, Ordering::Relaxed);
    }

    fn load_acquire(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    fn ring(&self) {
        self.0.fetch_add(1, Ordering::Release);
    }

    fn light_barrier() {
        Self::heavy_barrier();
    }

    fn heavy_barrier() {
        if BARRIERS {
            fence(Ordering::SeqCst);
        }
    }
}

#[derive(Default)]
struct Shared<const BARRIERS: bool> {
    /// How many messages each peer has sent.
    sent: [AtomicU32; 2],
    requests: [Word<BARRIERS>; 2],
    bell: Word<BARRIERS>,
}

/// Whether any interleaving loses a wake-up, where each peer sends so many `messages`.
fn loses_a_wake_up<const BARRIERS: bool>(messages: &'static [u32]) -> bool {
    let lost = Arc::new(AtomicBool::new(false));
    let found = lost.clone();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let shared = Arc::new(Shared::<BARRIERS>::default());
        let send = |(peer, &count): (usize, &u32)| {
            let shared = shared.clone();
            loom::thread::spawn(move || {
                for sent in 1..=count {
                    shared.sent[peer].store(sent, Ordering::Relaxed);
                    wake::answer(&shared.requests[peer..=peer], &shared.bell);
                }
            })
        };
        let peers: Vec<_> = messages.iter().enumerate().map(send).collect();

        // The sleeper goes on until it has every message, or would sleep.
        let mut quiet = None;
        let asleep_on = loop {
            let has =
                |(peer, &count): (usize, &u32)| shared.sent[peer].load(Ordering::Relaxed) == count;
            if messages.iter().enumerate().all(has) {
                break None;
            }
            let requests = &shared.requests[..messages.len()];
            if let Some(quiet) = wake::request(requests, &shared.bell, &mut quiet) {
                break Some(quiet);
            }
        };
        peers.into_iter().for_each(|peer| peer.join().unwrap());
        if asleep_on == Some(shared.bell.0.load(Ordering::Relaxed)) {
            found.store(true, Ordering::Relaxed);
        }
    });
    lost.load(Ordering::Relaxed)
}

#[test]
fn no_wake_up_is_lost_on_a_link() {
    assert!(!loses_a_wake_up::<true>(&[3]));
}

#[test]
fn no_wake_up_is_lost_where_two_ranks_ring_one_bell() {
    assert!(!loses_a_wake_up::<true>(&[1, 1]));
}

#[test]
fn without_the_barrier_one_is_lost() {
    assert!(loses_a_wake_up::<false>(&[1]));
}
