//! Delivering one end's writes in real time.
//!
//! An end that polls delivers its own writes, which keeps their times exact even on two cores. A
//! thread delivers them while the end is busy or asleep.

use super::arrivals::{Arrivals, Piece, Tearing};
use super::spec::FabricSpec;
use super::transmitter::Transmitter;
use super::wire::{Passage, Time, Wire, duration, time};
use crate::sim::profile::Mishap;
use crate::window::Order;
use crate::{AccessError, Error, Result};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, mem, thread};

/// A sender is held while more than this many bytes are on their way. A link's credit holds it sooner.
const MAX_IN_FLIGHT: usize = 256 << 20;
/// A sleep may last this much too long, so the end of a hold is spun.
const SLEEP_ERROR: Duration = Duration::from_micros(200);
/// The thread looks for work this many times, a latency apart, before it has to be woken. Waking it
/// for each message would hold up the sender.
const IDLE_LOOKS: u32 = 100;

/// The memory behind the fabric.
pub(super) trait Target: Send {
    /// Writes `piece`, after all that was written before.
    fn land(&self, piece: Piece<'_>) -> Result<(), AccessError>;

    /// Tells the peer of what has landed.
    fn notify(&self) -> Result<(), AccessError>;
}

/// Dropping it waits until every write has landed.
pub(super) struct Courier(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Wakes the thread when there is something to deliver, or the courier has gone.
    work: Condvar,
    start: Instant,
    /// When something lands next, in nanoseconds from `start`, for polls to check without the lock.
    next: AtomicU64,
}

struct State {
    spec: FabricSpec,
    transmitter: Transmitter,
    wire: Wire,
    arrivals: Arrivals,
    tearing: Tearing,
    target: Box<dyn Target>,
    in_flight: usize,
    /// A mishap to come, after this many messages.
    planned: Option<(u64, Mishap)>,
    /// The first access to the target that failed.
    error: Option<AccessError>,
    /// Whether the thread sleeps until it is woken.
    is_parked: bool,
    is_dropped: bool,
}

/// Why a burst leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// It is full, or a fence follows it.
    Part,
    Message,
    Credit,
}

impl Courier {
    pub(super) fn new(spec: FabricSpec, target: Box<dyn Target>) -> Result<Self> {
        let state = State {
            spec,
            transmitter: Transmitter::new(spec),
            wire: Wire::default(),
            arrivals: Arrivals::default(),
            tearing: Tearing::new(&spec, 1),
            target,
            in_flight: 0,
            planned: None,
            error: None,
            is_parked: false,
            is_dropped: false,
        };
        let shared = Arc::new(Shared {
            state: state.into(),
            work: Condvar::new(),
            start: Instant::now(),
            next: u64::MAX.into(),
        });
        let courier = Self(shared.clone());
        let builder = thread::Builder::new().name("dataflag-fabric".into());
        builder.spawn(move || shared.serve()).map_err(Error::io("cannot start a thread"))?;
        Ok(courier)
    }

    pub(super) fn plan(&self, mishap: Mishap, messages: u64) {
        self.0.lock().planned = Some((messages, mishap));
    }

    /// Lands what is due, unless another thread is doing so.
    pub(super) fn poll(&self) {
        let next = self.0.next.load(Relaxed);
        if next != u64::MAX
            && self.0.start.elapsed() >= Duration::from_nanos(next)
            && let Ok(mut state) = self.0.state.try_lock()
        {
            self.0.deliver(&mut state);
        }
    }

    pub(super) fn write(&self, at: usize, data: &[u8]) -> Result<(), AccessError> {
        let mut state = self.0.lock();
        if state.transmitter.is_empty() {
            self.0.catch_up(&mut state);
        }
        if !data.is_empty() {
            state.transmitter.write(at, data);
        }
        if !state.transmitter.is_full() {
            return Ok(());
        }
        self.0.send(&mut state, Cause::Part);
        self.hold(state)
    }

    pub(super) fn release(&self) {
        self.0.lock().transmitter.barrier(Order::Ordered);
    }

    pub(super) fn fence(&self) -> Result<(), AccessError> {
        let mut state = self.0.lock();
        self.0.send(&mut state, Cause::Part);
        let State { spec, transmitter, wire, .. } = &mut *state;
        wire.pause(transmitter.clock, time(spec.fence));
        transmitter.clock += time(spec.fence);
        transmitter.end_write();
        transmitter.barrier(Order::Fenced);
        self.hold(state)
    }

    pub(super) fn flush(&self, cause: Cause) -> Result<(), AccessError> {
        let mut state = self.0.lock();
        self.0.send(&mut state, cause);
        state.transmitter.end_write();
        self.hold(state)
    }

    /// Keeps the sender for as long as it has been charged.
    fn hold(&self, state: MutexGuard<'_, State>) -> Result<(), AccessError> {
        let result = state.error.clone().map_or(Ok(()), Err);
        let clock = state.transmitter.clock;
        let is_flooded = state.in_flight > MAX_IN_FLIGHT;
        drop(state);
        self.pass_time(duration(clock));
        if is_flooded {
            self.drain_to(MAX_IN_FLIGHT);
        }
        result
    }

    fn pass_time(&self, until: Duration) {
        while let Some(left) = until.checked_sub(self.0.start.elapsed()) {
            self.poll();
            match left.checked_sub(SLEEP_ERROR) {
                Some(sleep) => thread::sleep(sleep),
                None => hint::spin_loop(),
            }
        }
    }

    /// Waits until at most `bytes` are on their way.
    fn drain_to(&self, bytes: usize) {
        loop {
            let mut state = self.0.lock();
            let next = self.0.deliver(&mut state).filter(|_| state.in_flight > bytes);
            drop(state);
            let Some(next) = next else { return };
            self.pass_time(duration(next));
        }
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        // Nobody is left to hear of an error.
        let _ = self.flush(Cause::Credit);
        self.drain_to(0);
        self.0.lock().is_dropped = true;
        self.0.work.notify_one();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> Time {
        time(self.start.elapsed())
    }

    /// Moves the sender's clock on to the present.
    fn catch_up(&self, state: &mut State) {
        state.transmitter.clock = state.transmitter.clock.max(self.now());
    }

    /// Puts the open burst on the wire.
    fn send(&self, state: &mut State, cause: Cause) {
        self.catch_up(state);
        if let Some(mut burst) = state.transmitter.take_burst() {
            match state.planned.take_if(|(messages, _)| *messages == 0 && cause != Cause::Credit) {
                Some((_, Mishap::LostWrite)) => {
                    burst.lose_unit(state.spec.guarantees.atomic().max(4))
                }
                Some(_) => burst.flip_bit(),
                None => {}
            }
            let leaves = Passage::at(state.transmitter.clock);
            let passage = state.wire.carry(leaves, burst.wire_bytes, state.spec.bandwidth);
            state.in_flight += burst.len();
            state.arrivals.push(passage.last + time(state.spec.latency), burst);
            if self.deliver(state).is_some() && mem::take(&mut state.is_parked) {
                self.work.notify_one();
            }
        }
        if let Some((messages, _)) = state.planned.as_mut().filter(|_| cause == Cause::Message) {
            *messages = messages.saturating_sub(1);
        }
    }

    /// Lands what is due, and says when something is next.
    fn deliver(&self, state: &mut State) -> Option<Time> {
        let State { arrivals, tearing, target, in_flight, error, .. } = state;
        let now = self.now();
        while arrivals.next_time(Some(tearing)).is_some_and(|time| time <= now) {
            let mut result = Ok(());
            arrivals.land(Some(tearing), &mut |piece| {
                *in_flight -= piece.len();
                if result.is_ok() && error.is_none() {
                    result = target.land(piece);
                }
            });
            *error = error.take().or(result.and_then(|()| target.notify()).err());
        }
        let next = arrivals.next_time(Some(tearing));
        self.next.store(next.map_or(u64::MAX, |time| duration(time).as_nanos() as u64), Relaxed);
        next
    }

    /// The thread's loop.
    fn serve(&self) {
        let mut state = self.lock();
        let mut idle_looks = 0;
        while !state.is_dropped {
            let next = self.deliver(&mut state);
            idle_looks =
                if next.is_some() || idle_looks == IDLE_LOOKS { 0 } else { idle_looks + 1 };
            state.is_parked = idle_looks == IDLE_LOOKS;
            let sleep = match next {
                Some(time) => duration(time.saturating_sub(self.now())),
                None if state.is_parked => Duration::MAX,
                None => state.spec.latency,
            };
            state = self.work.wait_timeout(state, sleep).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
