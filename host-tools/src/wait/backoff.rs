//! The host's wait policy.

use super::WaitMode;
use super::patience::{Patience, SHORT};
use super::reactor::Alarm;
use crate::window::{Polling, Transport};
use dataflag_core::link::AsyncWait;
use dataflag_core::wait::{Stop, Wait};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, future, thread};

/// The bare polls between two looks at the clock: a few microseconds' worth.
const SPINS: u32 = 150;
/// How long a wait spins where each poll takes progress: a round trip of a network.
const NETWORK_SPIN: Duration = Duration::from_micros(50);
/// How long a wait yields, and the longest that it then sleeps, for a peer that wakes nobody.
const YIELD: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(4);
/// A yield that takes longer than this let another thread run.
const BARE_YIELD: Duration = Duration::from_micros(2);
/// The least time between two runs of the watch.
const WATCH: Duration = Duration::from_millis(20);
/// The longest sleep. A peer that dies wakes nobody, so a sleeper has to look now and then.
const TICK: Duration = Duration::from_millis(64);

/// The host's wait policy: it spins, then yields, then sleeps.
///
/// A peer that keeps up costs no system call, one on the same core is let run at once, and an idle
/// one costs almost no processor time. The policy that comes with a link or a group sleeps until the
/// peer wakes it. One that is made here cannot be woken, and polls at least every 4 ms.
///
/// ```
/// use dataflag::{Backoff, core::wait::{Stop, Wait}};
/// use std::time::Duration;
///
/// let mut wait = Backoff::new(Some(Duration::from_millis(1)));
/// assert_eq!((0..).find_map(|round| wait.pause(round).err()), Some(Stop::Timeout));
/// ```
pub struct Backoff {
    /// What [`Wait::spins`] answers.
    spins: u32,
    /// Whether the transport needs progress after every poll.
    needs_progress: bool,
    policy: WaitMode,
    timeout: Option<Duration>,
    cancel: Option<Arc<AtomicBool>>,
    watch: Option<Box<dyn FnMut() -> Result<(), Stop> + Send>>,
    transport: Box<dyn Transport>,
    /// The side of a link's peer, whose death ends a wait.
    peer: Option<usize>,
    started: Instant,
    watched: Instant,
    /// Whether the last yield let another thread run, so that spinning would only keep it waiting.
    crowded: bool,
    patience: Patience,
    /// Whether [`Backoff::poll_until`] last found nothing.
    pending: bool,
    alarm: Alarm,
}

impl Backoff {
    /// A policy under which each wait lasts at most `timeout`, or for ever.
    pub fn new(timeout: Option<Duration>) -> Self {
        let now = Instant::now();
        Self {
            spins: SPINS,
            needs_progress: false,
            policy: WaitMode::Auto,
            timeout,
            cancel: None,
            watch: None,
            transport: Box::new(Polling),
            peer: None,
            started: now,
            watched: now,
            crowded: false,
            patience: Patience::default(),
            pending: false,
            alarm: Alarm::default(),
        }
    }

    /// Calls `watch` every 20 ms of waiting. It can end the wait: to cancel, or for a dead peer.
    #[must_use]
    pub fn with_watch(self, watch: impl FnMut() -> Result<(), Stop> + Send + 'static) -> Self {
        Self { watch: Some(Box::new(watch)), ..self }
    }

    /// Changes how long each wait may last.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    pub(crate) fn with_policy(self, policy: WaitMode, cancel: Option<Arc<AtomicBool>>) -> Self {
        let spins = if policy == WaitMode::Sleep { 0 } else { SPINS };
        Self { spins, policy, cancel, ..self }
    }

    /// Sleeps and makes progress through `transport`, which is also asked about a link's `peer`.
    pub(crate) fn set_transport(&mut self, transport: Box<dyn Transport>, peer: Option<usize>) {
        self.needs_progress = transport.needs_progress();
        if self.needs_progress {
            self.spins = 0;
        }
        self.transport = transport;
        self.peer = peer;
    }

    pub(crate) fn transport(&mut self) -> &mut dyn Transport {
        &mut *self.transport
    }

    /// What a call that never blocks does when it finds nothing: it makes progress, and fails if
    /// the peer is dead or cannot be watched.
    pub(crate) fn check_peer(&mut self) -> Result<(), Stop> {
        self.transport.progress();
        match self.run_watch() {
            Err(stop @ (Stop::PeerGone | Stop::WatchFailed)) => Err(stop),
            _ => Ok(()),
        }
    }

    /// Whether it is time to look for dead peers again. If so, the caller must.
    pub(crate) fn is_time_to_look(&mut self) -> bool {
        let now = Instant::now();
        let due = now - self.watched >= WATCH;
        if due {
            self.watched = now;
        }
        due
    }

    fn run_watch(&mut self) -> Result<(), Stop> {
        let has_watch = self.watch.is_some() || self.peer.is_some();
        if !has_watch || self.watched.elapsed() < WATCH {
            return Ok(());
        }
        if self.peer.is_some_and(|peer| self.transport.is_gone(peer)) {
            return Err(Stop::PeerGone);
        }
        self.watch.as_mut().map_or(Ok(()), |watch| watch())?;
        // The interval restarts only on success, so that the call after a poll sees the same failure.
        self.watched = Instant::now();
        Ok(())
    }

    /// Begins pause number `round`, and returns how long the wait has lasted.
    fn begin_pause(&mut self, round: u32) -> Duration {
        let now = Instant::now();
        if round == 0 {
            self.started = now;
            self.patience.next_wait();
        }
        self.transport.progress();
        now - self.started
    }

    /// Ends a wait that has lasted `waited` if there is a reason to, or else says how much is left.
    fn time_left(&mut self, waited: Duration) -> Result<Duration, Stop> {
        if crate::cancel::is_cancelled(self.cancel.as_deref()) {
            return Err(Stop::Cancelled);
        }
        self.run_watch()?;
        let left = self.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited));
        if left.is_zero() { Err(Stop::Timeout) } else { Ok(left) }
    }

    fn yield_core(&mut self) {
        let before = Instant::now();
        thread::yield_now();
        let took = before.elapsed();
        self.crowded = took > BARE_YIELD;
        self.patience.yielded(took);
    }

    /// Passes some time for a peer that wakes this end, and says whether it slept.
    fn pause_until_woken(&mut self, waited: Duration, left: Duration) -> bool {
        if self.policy == WaitMode::Auto && self.patience.stays_awake(waited) {
            match self.patience.yields() {
                true => self.yield_core(),
                false => self.crowded = false,
            }
            return false;
        }
        self.transport.sleep(left.min(until_next_tick()));
        self.patience.slept(self.started.elapsed());
        self.crowded = false;
        true
    }

    /// Passes some time for a peer that wakes nobody: the longer it has been quiet, the more.
    fn pause_between_polls(&mut self, waited: Duration, left: Duration) {
        if self.policy == WaitMode::Auto && waited < YIELD {
            self.yield_core();
        } else {
            self.transport.sleep(poll_interval(waited).min(left));
            self.crowded = true;
        }
    }

    /// Polls a half. `is_ready` polls once, with a wait that stops at once with the given `Stop`.
    pub(crate) fn poll_until(
        &mut self,
        context: &mut Context<'_>,
        is_ready: impl FnOnce(Stop) -> bool,
    ) -> Poll<()> {
        let stop = self.check_peer().err().unwrap_or(Stop::Timeout);
        let was_pending = std::mem::replace(&mut self.pending, !is_ready(stop));
        if !self.pending {
            return Poll::Ready(());
        }
        let waited = self.begin_pause(was_pending.into());
        self.wake_later(waited, Duration::MAX, context.waker());
        Poll::Pending
    }

    /// Has `waker` woken when the next poll is due, in a wait that has lasted `waited`.
    fn wake_later(&mut self, waited: Duration, left: Duration, waker: &Waker) {
        let Some(sleeper) = self.transport.as_futex() else {
            return self.alarm.set(None, poll_interval(waited).min(left), waker);
        };
        match sleeper.arm() {
            Some(bell) => self.alarm.set(Some(bell), left.min(until_next_tick()), waker),
            None => waker.wake_by_ref(),
        }
    }
}

fn poll_interval(waited: Duration) -> Duration {
    (waited / 16).min(LONGEST_POLL)
}

/// Ticks fall at the same moments for every sleeper, so that one timer interrupt serves them all.
pub(super) fn until_next_tick() -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    TICK - Duration::from_nanos((now.as_nanos() % TICK.as_nanos()) as u64)
}

impl Wait for Backoff {
    #[inline(never)]
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        let waited = self.begin_pause(round);
        let spinning = !self.crowded && self.policy != WaitMode::Sleep;
        let mut slept = false;
        let spin = if self.needs_progress { NETWORK_SPIN } else { SHORT };
        if !spinning || waited >= spin || self.timeout.is_some_and(|timeout| waited >= timeout) {
            let left = self.time_left(waited)?;
            match self.policy {
                WaitMode::Spin => {}
                _ if self.transport.wakes() => slept = self.pause_until_woken(waited, left),
                _ => self.pause_between_polls(waited, left),
            }
        }
        let rests = slept || self.crowded || self.policy == WaitMode::Sleep;
        self.spins = if rests || self.needs_progress { 0 } else { SPINS };
        Ok(())
    }

    #[inline(always)]
    fn spins(&self) -> u32 {
        self.spins
    }
}

/// A [`Backoff`] as the policy of async calls.
pub(crate) struct InTask<'a>(pub &'a mut Backoff);

impl AsyncWait for InTask<'_> {
    fn pause(&mut self, round: u32) -> impl Future<Output = Result<(), Stop>> {
        let mut pending = false;
        future::poll_fn(move |context| {
            if std::mem::replace(&mut pending, true) {
                return Poll::Ready(Ok(()));
            }
            let waited = self.0.begin_pause(round);
            let left = self.0.time_left(waited)?;
            self.0.wake_later(waited, left, context.waker());
            Poll::Pending
        })
    }
}

impl dataflag_core::group::Watch for Backoff {}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
