//! How blocking calls pass the time. The core has no clock, so the caller supplies this.

/// Why a wait ends without its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stop {
    /// The deadline has passed.
    Timeout,
    /// The caller no longer wants the result.
    Cancelled,
    /// The peer is known to be dead. What it sent before is still delivered.
    PeerGone,
    /// The policy can no longer tell whether the peer is alive.
    WatchFailed,
}

/// A wait policy: a deadline, and what to do until then.
///
/// A closure with the signature of [`Wait::pause`] is one too.
///
/// ```
/// use dataflag_core::wait::{Stop, Wait};
///
/// struct Deadline { now: fn() -> u64, ticks: u64, start: u64 }
///
/// impl Wait for Deadline {
///     fn pause(&mut self, round: u32) -> Result<(), Stop> {
///         if round == 0 {
///             self.start = (self.now)();
///         }
///         if (self.now)() - self.start < self.ticks { Ok(()) } else { Err(Stop::Timeout) }
///     }
/// }
///
/// # use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// # static CYCLES: AtomicU64 = AtomicU64::new(0);
/// # let cycle_counter = || CYCLES.fetch_add(1, Relaxed);
/// let mut wait = Deadline { now: cycle_counter, ticks: 1000, start: 0 };
/// assert_eq!((0..).find_map(|round| wait.pause(round).err()), Some(Stop::Timeout));
/// ```
pub trait Wait {
    /// Pauses after a poll that found nothing. An error ends the wait.
    ///
    /// `round` counts the pauses of this wait from 0. To sleep on a doorbell, arm it in one round
    /// and sleep in the next: a poll runs in between.
    fn pause(&mut self, round: u32) -> Result<(), Stop>;

    /// How many extra times each round polls for data before it checks the peer's state.
    /// The first round of a wait may poll up to three times as often.
    fn spins(&self) -> u32 {
        0
    }
}

impl<F: FnMut(u32) -> Result<(), Stop>> Wait for F {
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        self(round)
    }
}

/// Spins, and times out after this many polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Polls(pub u32);

impl Wait for Polls {
    #[inline]
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        if round >= self.0 {
            return Err(Stop::Timeout);
        }
        core::hint::spin_loop();
        Ok(())
    }
}
