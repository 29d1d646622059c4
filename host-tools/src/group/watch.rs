//! The wait policy of a rank on a host.

use crate::window::futex::Sleeper;
use crate::window::{Backing, Claim, HostWindow};
use crate::{Backoff, settings::Settings};
use dataflag_core::group::{Layout, Status, Watch};
use dataflag_core::wait::{Stop, Wait};
use dataflag_core::{link, wire};
use std::cell::Cell;

/// A [`Backoff`] that now and then looks at the locks of the ranks that it waits for.
#[derive(Debug)]
pub(super) struct Watcher<W> {
    backoff: Backoff,
    window: W,
    /// Whether it is time to look, until the next pause.
    due: bool,
    /// What the last look found, for each rank that it has reached.
    gone: Vec<Option<bool>>,
    /// This rank's lock. Its handle shows the other ranks' locks, even once it is unlinked.
    claim: Option<Claim>,
    /// Whether a look at a lock has failed since the last pause.
    look_failed: Cell<bool>,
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
        let mut backoff = settings.backoff();
        if let Some(transport) = window.transport() {
            backoff.set_transport(transport, None);
        }
        let reveals_death = window.backing().as_ref().is_some_and(Backing::reveals_death);
        Self {
            backoff,
            window,
            due: false,
            gone: vec![None; ranks],
            claim,
            look_failed: Cell::new(false),
            reveals_death,
            rank,
        }
    }

    /// Sleeps on this rank's bell from now on, if every peer has offered to ring it.
    pub(super) fn sleep_until_woken(&mut self, layout: &Layout) -> Option<()> {
        let size = layout.inbox_size();
        let mut inbox = self.window.part(self.rank * size, size)?;
        let mut sleeper = Sleeper::new(&mut inbox)?;
        for peer in (0..layout.ranks).filter(|&peer| peer != self.rank) {
            // A peer on another host has its own way to wake this rank.
            if self.window.part(peer * size, size)?.as_mapped().is_none() {
                continue;
            }
            let link = inbox.part(layout.link_offset(self.rank, peer), layout.link.inbox_size())?;
            link::Status::read(&link).ok()?.peer_terms.filter(|terms| terms.wakes())?;
            // A rank waits for data and credit alike.
            let request = layout.link_offset(peer, self.rank) + wire::link::WAKE_FOR_CREDIT;
            sleeper = sleeper.asking(&mut self.window, peer * size + request)?;
        }
        let sleeper = self.backoff.transport().add_futex(sleeper)?;
        self.backoff.set_transport(Box::new(sleeper), None);
        Some(())
    }

    pub(super) fn set_timeout(&mut self, timeout: Option<std::time::Duration>) {
        self.backoff.set_timeout(timeout);
    }

    pub(super) fn window(&self) -> &W {
        &self.window
    }

    /// Whether a process holds the lock of `rank`, where the window has locks that all can see.
    pub(super) fn is_running(&self, rank: usize) -> Option<bool> {
        let claim = self.claim.as_ref().filter(|_| self.reveals_death)?;
        claim.renew();
        let look = || claim.is_end_locked(rank as u8).inspect_err(|_| self.look_failed.set(true));
        Some(rank == self.rank || look().ok()?)
    }

    /// Finds out whether `rank` is gone.
    pub(super) fn look_at(&mut self, rank: usize) -> bool {
        self.backoff.transport().is_gone(rank)
            || self.is_running(rank) == Some(false)
                && Status::of_rank(&self.window, rank).is_ok_and(|status| status.holds_lock)
    }

    pub(super) fn is_due(&self) -> bool {
        self.due
    }
}

impl<W: HostWindow> Wait for Watcher<W> {
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        if self.look_failed.take() {
            return Err(Stop::WatchFailed);
        }
        let paused = self.backoff.pause(round);
        self.due = self.backoff.is_time_to_look();
        if self.due {
            self.gone.fill(None);
        }
        paused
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
        let gone = self.gone[rank].unwrap_or_else(|| self.look_at(rank));
        self.gone[rank] = Some(gone);
        gone
    }
}
