//! The wait policy of a rank on a host.

use crate::window::{Backing, Claim, HostWindow};
use crate::{Backoff, settings::Settings};
use dataflag_core::group::{Status, Watch};
use dataflag_core::wait::{Stop, Wait};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A [`Backoff`] that now and then looks at the locks of the ranks that it waits for.
#[derive(Debug)]
pub(super) struct Watcher<W> {
    backoff: Backoff,
    window: W,
    /// Set by the backoff when it is time to look.
    due: Arc<AtomicBool>,
    /// What the last look found, for each rank that it has reached.
    gone: Vec<Option<bool>>,
    /// This rank's lock. Its open file shows the other ranks' locks, even once it is unlinked.
    claim: Option<Claim>,
    reveals_death: bool,
    rank: usize,
}

impl<W: HostWindow> Watcher<W> {
    pub(super) fn new(
        window: W,
        rank: usize,
        ranks: usize,
        claim: Option<Claim>,
        settings: &Settings,
    ) -> Self {
        let due = Arc::new(AtomicBool::new(false));
        let alarm = due.clone();
        let backoff = settings.backoff(move || {
            alarm.store(true, Relaxed);
            Ok(())
        });
        let reveals_death = window.backing().as_ref().is_some_and(Backing::reveals_death);
        Self { backoff, window, due, gone: vec![None; ranks], claim, reveals_death, rank }
    }

    pub(super) fn window(&self) -> &W {
        &self.window
    }

    /// Whether a process holds the lock of `rank`, where the window has locks that all can see.
    pub(super) fn is_running(&self, rank: usize) -> Option<bool> {
        let claim = self.claim.as_ref().filter(|_| self.reveals_death)?;
        // An open file does not see its own lock.
        Some(rank == self.rank || claim.is_end_locked(rank as u8).ok()?)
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
        if !self.is_due() {
            return false;
        }
        let gone = self.gone[rank].unwrap_or_else(|| {
            self.is_running(rank) == Some(false)
                && Status::of_rank(&self.window, rank).is_ok_and(|status| status.holds_lock)
        });
        self.gone[rank] = Some(gone);
        gone
    }
}
