//! Who makes progress on a port: the halves and ranks that wait, and in between a thread of its own.
//!
//! Most providers move nothing unless they are called. So the *keeper* calls them while the program
//! is busy elsewhere, sends the credit that has found no company, and keeps up the pulse.

use super::{life, port::Port, sys::Bell};
use crate::window::Transport;
use crate::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{ffi::c_int, process};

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
            let Ok(mut port) = self.port.try_lock() else {
                self.keeper.sleep(None, TICK);
                continue;
            };
            // While the program makes progress itself, it is not to be raced for each arrival.
            let is_in_use = port.news != seen || port.has_work();
            port.progress();
            port.flush_all();
            let until_pulse = port.tend();
            seen = port.news;
            let is_watched = !port.sleepers.is_empty();
            let watches = !is_in_use && !is_watched && self.descriptor.is_some();
            let rests = !is_in_use
                && !port.has_backlog()
                && (is_watched || watches && port.endpoint.may_sleep());
            self.keeper_rests.store(rests, Relaxed);
            drop(port);
            match rests {
                true => self.keeper.sleep(self.descriptor.filter(|_| watches), until_pulse),
                false => self.keeper.sleep(None, TICK),
            }
        }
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
            port.tend();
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
    bell: Option<Arc<Bell>>,
    wakes: bool,
    /// The port's news when the last sleep ended, which a poll has followed.
    seen: u64,
}

impl Waiter {
    /// `hears_all` says whether every peer writes through the port.
    pub(super) fn new(driver: Arc<Driver>, hears_all: bool) -> Self {
        let bell = Bell::new().ok().map(Arc::new);
        let announces = driver.with(|port| port.endpoint.traits.announces);
        let wakes = hears_all && announces && bell.is_some() && driver.shared.descriptor.is_some();
        Self { driver, bell, wakes, seen: 0 }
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
        self.wakes
    }

    fn sleep(&mut self, limit: Duration) {
        let descriptor = self.driver.shared.descriptor;
        let limit = self.driver.with(|port| {
            port.flush_all();
            let has_news = std::mem::replace(&mut self.seen, port.news) != port.news;
            if has_news || descriptor.is_some() && !port.endpoint.may_sleep() {
                return None;
            }
            // Another thread's progress may take the event that would end this sleep.
            port.sleepers.extend(self.bell.clone());
            Some(if port.has_backlog() { limit.min(RETRY) } else { limit })
        });
        let Some(limit) = limit else { return };
        let Some(bell) = &self.bell else { return thread::sleep(limit) };
        bell.sleep(descriptor, limit);
        self.driver.with(|port| {
            port.sleepers.retain(|other| !Arc::ptr_eq(other, bell));
            port.progress();
            self.seen = port.news;
        });
    }

    fn is_gone(&mut self, peer: usize) -> bool {
        self.driver.has_lost(peer)
    }
}
