//! Time, and one direction of a link or port.

use std::time::Duration;

/// Picoseconds. A small packet on a fast link takes less than a nanosecond.
pub(super) type Time = u128;

pub(super) fn time(duration: Duration) -> Time {
    duration.as_nanos() * 1000
}

pub(super) fn duration(time: Time) -> Duration {
    Duration::from_nanos(((time + 500) / 1000).try_into().unwrap_or(u64::MAX))
}

/// When the first and the last byte of a burst pass some point.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    pub first: Time,
    pub last: Time,
}

impl Passage {
    /// All of the burst is there at `time`.
    pub(super) fn at(time: Time) -> Self {
        Self { first: time, last: time }
    }
}

/// Carries bursts one after another, in the order in which their first bytes come.
#[derive(Clone, Copy, Default)]
pub(super) struct Wire {
    /// When it has carried all that it was given.
    free: Time,
}

impl Wire {
    /// Carries `bytes` at `bandwidth`. They start to leave before the last of them has come in.
    pub(super) fn carry(&mut self, incoming: Passage, bytes: usize, bandwidth: f64) -> Passage {
        let first = incoming.first.max(self.free);
        self.free = first + (bytes as f64 * 1e12 / bandwidth) as Time;
        Passage { first, last: incoming.last.max(self.free) }
    }

    /// Stays idle for `pause`, from `now` or from when it has carried what it was given.
    pub(super) fn pause(&mut self, now: Time, pause: Time) {
        self.free = self.free.max(now) + pause;
    }
}
