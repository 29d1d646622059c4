//! The host's wait policy.

use dataflag_core::wait::{Stop, Wait};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// The bare polls between two looks at the clock: a few microseconds' worth.
const SPINS: u32 = 150;
/// How long a wait spins, and how long it yields, before it sleeps.
const SPIN: Duration = Duration::from_micros(8);
const YIELD: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);
/// A yield that takes longer than this let another thread run.
const BARE_YIELD: Duration = Duration::from_micros(2);
/// How often the watch runs.
const WATCH: Duration = Duration::from_millis(20);

/// The host's wait policy: it spins, then yields, then sleeps.
///
/// A peer that keeps up costs no system call, one on the same core is let run at once, and an idle
/// one costs almost no processor time.
///
/// ```
/// use dataflag::{Backoff, core::wait::{Stop, Wait}};
/// use std::time::Duration;
///
/// let mut wait = Backoff::new(Some(Duration::from_millis(1)));
/// assert_eq!((0..).find_map(|round| wait.pause(round).err()), Some(Stop::Timeout));
/// ```
pub struct Backoff {
    timeout: Option<Duration>,
    watch: Option<Box<dyn FnMut() -> Result<(), Stop> + Send>>,
    started: Instant,
    watched: Instant,
    /// Whether the last yield let another thread run, so that spinning would only keep it waiting.
    crowded: bool,
}

impl Backoff {
    /// A policy under which each wait lasts at most `timeout`, or for ever.
    pub fn new(timeout: Option<Duration>) -> Self {
        let now = Instant::now();
        Self { timeout, watch: None, started: now, watched: now, crowded: false }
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
}

impl Wait for Backoff {
    #[inline(never)]
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        let now = Instant::now();
        if round == 0 {
            self.started = now;
        }
        let waited = now - self.started;
        let left = self.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited));
        if waited < SPIN && !self.crowded && !left.is_zero() {
            return Ok(());
        }
        if let Some(watch) = self.watch.as_mut().filter(|_| now - self.watched >= WATCH) {
            self.watched = now;
            watch()?;
        }
        if left.is_zero() {
            return Err(Stop::Timeout);
        }
        if waited < YIELD {
            thread::yield_now();
            self.crowded = now.elapsed() > BARE_YIELD;
        } else {
            thread::sleep((waited / 16).min(LONGEST_SLEEP).min(left));
            self.crowded = true;
        }
        Ok(())
    }

    #[inline(always)]
    fn spins(&self) -> u32 {
        if self.crowded { 0 } else { SPINS }
    }
}

impl dataflag_core::group::Watch for Backoff {}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
