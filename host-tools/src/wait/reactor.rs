//! A thread that sleeps for tasks, since neither an executor nor `epoll` can wait on a futex.

use super::backoff::until_next_tick;
use crate::window::futex::{self, Armed};
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How late an alarm may be. Within this, a new one need not disturb the thread.
const SLACK: Duration = Duration::from_micros(20);

/// Wakes one task when a bell rings or a time has passed. Setting it again replaces that.
#[derive(Default)]
pub(super) struct Alarm {
    /// Its reactor and its key there, from its first use on.
    place: Option<(Arc<Reactor>, u64)>,
}

impl Alarm {
    pub(super) fn set(&mut self, bell: Option<Armed>, after: Duration, waker: &Waker) {
        // A forked child has its parent's alarms, but not its threads.
        if self.place.as_ref().is_none_or(|(reactor, _)| !reactor.is_in_this_process()) {
            self.place = Reactor::with_room().map(|reactor| {
                let key = reactor.shared.keys.fetch_add(1, Relaxed);
                (reactor, key)
            });
        }
        let Some((reactor, key)) = &self.place else {
            // With no thread to be had, the task polls.
            return waker.wake_by_ref();
        };
        let due = Instant::now() + after;
        let mut state = reactor.shared.state();
        let entry = Entry { bell: bell.clone(), due: Some(due), waker: waker.clone() };
        let old = state.entries.insert(*key, entry);
        let has_bell = bell.is_none() || old.as_ref().is_some_and(|old| old.bell == bell);
        let in_time = state.sleeps_until.is_some_and(|until| until <= due + SLACK);
        // Dropping a waker may drop a task, and with it another alarm, which needs the lock.
        drop(state);
        if !has_bell || !in_time {
            reactor.interrupt();
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some((reactor, key)) = self.place.take().filter(|place| place.0.is_in_this_process())
        {
            let entry = reactor.shared.state().entries.remove(&key);
            drop(entry);
        }
    }
}

/// A handle on the thread, which ends when the last alarm is dropped.
struct Reactor {
    shared: Arc<Shared>,
    thread: Thread,
    process: u32,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// A futex that changes whenever the thread has to look at the state again.
    changes: AtomicU32,
    keys: AtomicU64,
}

#[derive(Default)]
struct State {
    entries: HashMap<u64, Entry>,
    sleeps_until: Option<Instant>,
    ended: bool,
}

struct Entry {
    /// It stays after the time has passed, since an idle task sets the same bell again.
    bell: Option<Armed>,
    due: Option<Instant>,
    waker: Waker,
}

impl Reactor {
    /// This thread's latest reactor, or a new one if that has as many alarms as it can wait on.
    fn with_room() -> Option<Arc<Self>> {
        thread_local!(static LATEST: RefCell<Weak<Reactor>> = const { RefCell::new(Weak::new()) });
        let has_room = |reactor: &Arc<Self>| {
            reactor.is_in_this_process() && Arc::strong_count(reactor) <= futex::MOST_BELLS
        };
        LATEST.with_borrow_mut(|latest| {
            let reactor = latest.upgrade().filter(has_room).or_else(Self::spawn)?;
            *latest = Arc::downgrade(&reactor);
            Some(reactor)
        })
    }

    fn spawn() -> Option<Arc<Self>> {
        let shared = Arc::new(Shared::default());
        let run = {
            let shared = shared.clone();
            move || shared.run()
        };
        let thread = thread::Builder::new().name("dataflag-wake".into()).spawn(run).ok()?;
        Some(Arc::new(Self {
            shared,
            thread: thread.thread().clone(),
            process: std::process::id(),
        }))
    }

    fn is_in_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    fn interrupt(&self) {
        self.shared.changes.fetch_add(1, Relaxed);
        futex::interrupt(&self.shared.changes, &self.thread);
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        if self.is_in_this_process() {
            self.shared.state().ended = true;
            self.interrupt();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        let mut bells = Vec::new();
        loop {
            // The lock orders this read before any change that the look at the state misses.
            let changes = self.changes.load(Relaxed);
            let mut state = self.state();
            if state.ended {
                return;
            }
            let now = Instant::now();
            let due: Vec<_> =
                state.entries.values_mut().filter_map(|entry| entry.fire(now)).collect();
            bells.clear();
            bells.extend(state.entries.values().filter_map(|entry| entry.bell.clone()));
            // Idle tasks will ask for the next tick, and then need not interrupt this sleep.
            let tick = (!bells.is_empty()).then(|| now + until_next_tick());
            let until = state.entries.values().filter_map(|entry| entry.due).chain(tick).min();
            state.sleeps_until = until;
            drop(state);
            due.into_iter().for_each(Waker::wake);
            let limit = until.map(|until| until.saturating_duration_since(Instant::now()));
            futex::sleep_on_all(&bells, &self.changes, changes, limit);
        }
    }
}

impl Entry {
    /// Its waker, once for each time that it is set, if its bell has rung or its time has come.
    fn fire(&mut self, now: Instant) -> Option<Waker> {
        let rung = self.bell.take_if(|bell| bell.has_rung()).is_some();
        self.due.take_if(|due| rung || *due <= now + SLACK).map(|_| self.waker.clone())
    }
}
