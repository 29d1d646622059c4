//! Who makes progress on a port: the halves and ranks that wait, and in between a thread of its own.
//!
//! Most providers move nothing unless they are called. So that thread, the *keeper*, calls them while
//! the program is busy elsewhere. It also sends credit that no put of data has carried, and pulses.

use super::{life, port::Port, sys::Bell};
use crate::window::{Transport, futex::Sleeper};
use crate::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{ffi::c_int, process, task::Waker};

/// How often the keeper looks at a port that is in use.
const TICK: Duration = Duration::from_millis(4);
/// The longest sleep while the provider refuses puts, since it need not say when it takes them.
pub(super) const RETRY: Duration = Duration::from_micros(500);

struct Shared {
    port: Mutex<Port>,
    descriptor: Option<c_int>,
    keeper: Bell,
    /// Whether the keeper has to be rung for any work. It changes under the lock.
    keeper_rests: AtomicBool,
    /// Whether it sleeps on the provider's descriptor, or has been rung to do so.
    is_asked_to_watch: AtomicBool,
    is_closing: AtomicBool,
}

impl Shared {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Port> {
        self.port.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self) {
        let mut seen = 0;
        while !self.is_closing.load(Relaxed) {
            let (descriptor, limit) = match self.port.try_lock() {
                Ok(mut port) => self.take_turn(&mut port, &mut seen),
                Err(_) => (None, if self.is_asked_to_watch.load(Relaxed) { RETRY } else { TICK }),
            };
            self.keeper.sleep(descriptor, limit);
        }
    }

    /// Does the keeper's work, and says on what and for how long it is to sleep. `seen` is the
    /// port's news at its last turn.
    fn take_turn(&self, port: &mut Port, seen: &mut u64) -> (Option<c_int>, Duration) {
        let is_in_use = port.news != *seen || port.has_work();
        port.progress();
        port.flush_all();
        let until_pulse = port.watch_and_pulse();
        *seen = port.news;

        // While the program makes progress itself, the keeper does not race it for each arrival.
        let watches = port.needs_watching || !is_in_use && port.sleepers.is_empty();
        let descriptor = self.descriptor.filter(|_| watches);
        let limit = match descriptor {
            Some(_) if !port.endpoint.may_sleep() => RETRY,
            Some(_) if port.has_backlog() => RETRY,
            Some(_) => until_pulse,
            None if is_in_use || watches => TICK,
            None => until_pulse,
        };
        self.keeper_rests.store(limit > TICK, Relaxed);
        self.is_asked_to_watch.store(descriptor.is_some(), Relaxed);
        (descriptor, limit.min(until_pulse))
    }
}

/// A port and its keeper. Dropping it waits until the peers that live have got all its puts.
pub(super) struct Driver {
    shared: Arc<Shared>,
    keeper: Option<JoinHandle<()>>,
    process: u32,
}

impl Driver {
    pub(super) fn start(port: Port) -> Result<Self> {
        let cannot_start = || Error::io("cannot start the network's thread");
        let shared = Arc::new(Shared {
            descriptor: port.endpoint.descriptor,
            port: Mutex::new(port),
            keeper: Bell::new().map_err(cannot_start())?,
            keeper_rests: AtomicBool::new(false),
            is_asked_to_watch: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
        });
        let kept = shared.clone();
        let keeper = thread::Builder::new().name("dataflag-net".into()).spawn(move || kept.keep());
        Ok(Self { shared, keeper: Some(keeper.map_err(cannot_start())?), process: process::id() })
    }

    /// Runs `work` on the port, and sees to it that what it leaves queued goes out.
    #[inline]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Port) -> T) -> T {
        let shared = &*self.shared;
        let mut port = shared.lock();
        let result = work(&mut port);
        if shared.keeper_rests.load(Relaxed) && port.has_work() {
            shared.keeper_rests.store(false, Relaxed);
            shared.keeper.ring();
        }
        result
    }

    pub(super) fn has_lost(&self, peer: usize) -> bool {
        self.with(|port| {
            port.watch_and_pulse();
            port.peers.get(peer).and_then(Option::as_ref).is_some_and(|peer| peer.life.is_gone)
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if process::id() != self.process {
            // After a fork the connections are the parent's, and the keeper is not here.
            return std::mem::forget((self.shared.clone(), self.keeper.take()));
        }
        let shared = &*self.shared;
        shared.is_closing.store(true, Relaxed);
        shared.keeper.ring();
        // A keeper that panicked has left nothing to clean up.
        let _ = self.keeper.take().map(JoinHandle::join);

        let mut port = shared.lock();
        port.say_goodbye();
        let start = Instant::now();
        while !port.is_drained() && start.elapsed() < life::FIRST_SILENCE {
            shared.keeper.sleep(shared.descriptor.filter(|_| port.endpoint.may_sleep()), RETRY);
            port.progress();
            port.watch_peers(Instant::now());
        }
    }
}

/// How a half or a rank waits on a port.
pub(super) struct Waiter {
    driver: Arc<Driver>,
    /// What it sleeps on, and what ends that sleep.
    bed: Option<(Bed, Waker)>,
    /// Whether a put to this end wakes the provider's descriptor.
    hears_network: bool,
    /// Whether every peer writes through the port, or else rings the futex.
    hears_all: bool,
    /// The port's news when the last sleep ended, which a poll has followed.
    seen: u64,
}

enum Bed {
    /// The provider's descriptor, and a bell for news that another thread has taken from that.
    Descriptor(Arc<Bell>),
    /// The futex that peers on this host ring. The keeper rings it for the others.
    Futex(Sleeper),
}

impl Waiter {
    /// `is_alone` says whether every peer writes through the port.
    pub(super) fn new(driver: Arc<Driver>, is_alone: bool) -> Self {
        let bell = Bell::new().ok().map(Arc::new);
        let announces = driver.with(|port| port.endpoint.traits.announces);
        Self {
            bed: bell.map(|bell| (Bed::Descriptor(bell.clone()), bell.into())),
            hears_network: announces && driver.shared.descriptor.is_some(),
            hears_all: is_alone,
            seen: 0,
            driver,
        }
    }
}

impl Transport for Waiter {
    #[inline]
    fn progress(&mut self) {
        self.driver.with(Port::idle);
    }

    fn needs_progress(&self) -> bool {
        true
    }

    fn wakes(&self) -> bool {
        self.hears_network && self.hears_all && self.bed.is_some()
    }

    fn add_futex(&mut self, futex: Sleeper) -> Option<Sleeper> {
        if self.hears_network {
            let waker = futex.waker();
            self.bed = Some((Bed::Futex(futex), waker));
            self.hears_all = true;
        }
        None
    }

    fn sleep(&mut self, limit: Duration) {
        let shared = &*self.driver.shared;
        let Some((bed, waker)) = &mut self.bed else { return thread::sleep(limit) };
        if let Bed::Futex(futex) = bed
            && futex.arm().is_none()
        {
            return;
        }
        let on_futex = matches!(bed, Bed::Futex(_));
        let limit = self.driver.with(|port| {
            port.flush_all();
            let has_news = std::mem::replace(&mut self.seen, port.news) != port.news;
            if has_news || shared.descriptor.is_some() && !port.endpoint.may_sleep() {
                return None;
            }
            port.sleepers.push(waker.clone());
            port.needs_watching |= on_futex;
            Some(if port.has_backlog() { limit.min(RETRY) } else { limit })
        });
        let Some(limit) = limit else { return };
        match bed {
            Bed::Descriptor(bell) => bell.sleep(shared.descriptor, limit),
            Bed::Futex(futex) => {
                if !shared.is_asked_to_watch.swap(true, Relaxed) {
                    shared.keeper.ring();
                }
                futex.sleep(limit);
            }
        }
        self.driver.with(|port| {
            port.sleepers.retain(|other| other.data() != waker.data());
            port.needs_watching = false;
            port.progress();
            self.seen = port.news;
        });
    }

    fn is_gone(&mut self, peer: usize) -> bool {
        self.driver.has_lost(peer)
    }
}
