//! The wait policy of a rank on a host.

use crate::Backoff;
use crate::window::{Backing, Claim, HostWindow};
use dataflag_core::group::{Status, Watch};
use dataflag_core::wait::{Stop, Wait};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// A [`Backoff`] that now and then looks at the locks of the ranks that it waits for.
#[derive(Debug)]
pub(super) struct Watcher<W> {
    backoff: Backoff,
    window: W,
    /// Set by the backoff when it is time to look.
    due: Arc<AtomicBool>,
    /// What the last look found, for each rank that it has reached.
    gone: Vec<Option<bool>>,
    _claim: Option<Claim>,
}

impl<W: HostWindow> Watcher<W> {
    pub(super) fn new(
        window: W,
        ranks: usize,
        claim: Option<Claim>,
        timeout: Option<Duration>,
        cancel: Option<Arc<AtomicBool>>,
    ) -> Self {
        let due = Arc::new(AtomicBool::new(false));
        let alarm = due.clone();
        let backoff = Backoff::new(timeout).with_watch(move || {
            alarm.store(true, Relaxed);
            let cancelled = cancel.as_ref().is_some_and(|flag| flag.load(Relaxed));
            if cancelled { Err(Stop::Cancelled) } else { Ok(()) }
        });
        Self { backoff, window, due, gone: vec![None; ranks], _claim: claim }
    }

    pub(super) fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }
}

impl<W: HostWindow> Wait for Watcher<W> {
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        if self.is_due() {
            self.due.store(false, Relaxed);
            self.gone.fill(None);
        }
        self.backoff.pause(round)
    }

    #[inline(always)]
    fn spins(&self) -> u32 {
        self.backoff.spins()
    }
}

impl<W: HostWindow> Watch for Watcher<W> {
    fn is_gone(&mut self, rank: usize) -> bool {
        let window = &self.window;
        let look = || {
            is_running(window, rank) == Some(false)
                && Status::of_rank(window, rank).is_ok_and(|status| status.holds_lock)
        };
        self.is_due() && *self.gone[rank].get_or_insert_with(look)
    }
}

/// Whether a process holds the lock of `rank`, where the window has locks that all can see.
fn is_running<W: HostWindow>(window: &W, rank: usize) -> Option<bool> {
    window.backing().filter(Backing::reveals_death)?.claim(rank as u8).ok()?.is_taken().ok()
}
