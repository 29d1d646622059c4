//! How long to stay awake for a peer, learnt from the last waits.
//!
//! A wake-up takes some tens of microseconds, so it pays to stay awake for a peer that is in the
//! middle of a long message. For one that is idle, staying awake only burns the core.

use std::time::Duration;

/// The least and the most that a wait stays awake.
pub(super) const SHORT: Duration = Duration::from_micros(8);
const LONG: Duration = Duration::from_micros(400);
/// For how many waits there is no yielding, once a yield has given the core to a busy thread.
const WAITS_WITHOUT_YIELDS: u16 = 1024;

#[derive(Debug, Default)]
pub(super) struct Patience {
    /// How many more waits must end within [`LONG`] before one stays awake for that long again.
    skips: u8,
    /// What the next failure sets `skips` to. It doubles with each, so that they stay rare.
    penalty: u8,
    waits_without_yields: u16,
    wait: Wait,
}

/// How far the present wait has come.
#[derive(Clone, Copy, Debug, Default)]
enum Wait {
    #[default]
    Short,
    /// It has outlasted [`SHORT`], and is still awake.
    Long,
    /// It has slept, and had lasted this long when it woke.
    Slept(Duration),
}

impl Patience {
    /// Learns from the wait that has ended.
    pub(super) fn next_wait(&mut self) {
        match std::mem::take(&mut self.wait) {
            Wait::Short => return,
            Wait::Long => self.penalty = 0,
            Wait::Slept(_) if self.skips == 0 => {
                self.penalty = self.penalty.saturating_mul(2).max(1);
                self.skips = self.penalty;
            }
            Wait::Slept(lasted) => self.skips -= u8::from(lasted < LONG),
        }
        self.waits_without_yields = self.waits_without_yields.saturating_sub(1);
    }

    /// Whether a wait that has lasted `waited`, which is more than [`SHORT`], should stay awake.
    pub(super) fn stays_awake(&mut self, waited: Duration) -> bool {
        let awake = self.skips == 0 && waited < LONG;
        if awake {
            self.wait = Wait::Long;
        }
        awake
    }

    pub(super) fn slept(&mut self, waited: Duration) {
        self.wait = Wait::Slept(waited);
    }

    /// Whether to yield while awake, which lets a peer on the same core run at once.
    pub(super) fn yields(&self) -> bool {
        self.waits_without_yields == 0
    }

    /// Notes how long a yield took. A thread that has yielded cannot be woken, so beside a busy
    /// process each yield loses a whole time slice.
    pub(super) fn yielded(&mut self, took: Duration) {
        if took > LONG {
            self.waits_without_yields = WAITS_WITHOUT_YIELDS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs waits of these lengths in µs, and returns the time awake beyond `SHORT`, and the sleeps.
    fn run(patience: &mut Patience, waits: impl Iterator<Item = u64>) -> (Duration, usize) {
        let mut awake = Duration::ZERO;
        let mut sleeps = 0;
        for lasts in waits.map(Duration::from_micros) {
            patience.next_wait();
            let stays_awake = patience.stays_awake(SHORT);
            if stays_awake {
                awake += lasts.min(LONG);
            }
            if !stays_awake || !patience.stays_awake(lasts) {
                patience.slept(lasts);
                sleeps += 1;
            }
        }
        (awake, sleeps)
    }

    #[test]
    fn it_sleeps_for_an_idle_peer_and_soon_stays_awake_for_a_busy_one() {
        let mut patience = Patience::default();
        assert_eq!(run(&mut patience, std::iter::repeat_n(1000, 1000)), (LONG, 1000));
        assert_eq!(run(&mut patience, std::iter::repeat_n(100, 1000)).1, 1);
    }

    #[test]
    fn short_waits_between_long_ones_do_not_keep_it_awake() {
        let (awake, _) = run(&mut Patience::default(), [950, 50].into_iter().cycle().take(2000));
        assert!(awake < 15 * LONG, "{awake:?}");
    }
}
