//! A histogram of times.

use hdrhistogram::Histogram;
use std::time::Duration;

/// The times of many operations, in constant memory.
#[derive(Clone, Debug)]
pub(crate) struct Latencies {
    nanoseconds: Histogram<u64>,
    total: Duration,
    /// How many operations each recorded time covers.
    operations: f64,
}

impl Latencies {
    /// For times that each cover `operations` operations: 2 where a round trip is two.
    pub(crate) fn new(operations: u32) -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        let nanoseconds = Histogram::new_with_max(HOUR, 3).expect("the bounds are valid");
        Self { nanoseconds, total: Duration::ZERO, operations: operations.into() }
    }

    /// Adds a time.
    #[inline]
    pub(crate) fn record(&mut self, time: Duration) {
        self.nanoseconds.saturating_record(time.as_nanos() as u64);
        self.total += time;
    }

    /// How many times were added.
    pub(crate) fn count(&self) -> u64 {
        self.nanoseconds.len()
    }

    /// The mean time of one operation.
    pub(crate) fn mean_us(&self) -> f64 {
        self.total.as_secs_f64() * 1e6 / self.count().max(1) as f64 / self.operations
    }

    /// The mean, the median and the 99th percentile.
    pub(crate) fn summary_us(&self) -> [f64; 3] {
        [self.mean_us(), self.quantile_us(0.5), self.quantile_us(0.99)]
    }

    /// The time that this share of the operations stays within.
    pub(crate) fn quantile_us(&self, quantile: f64) -> f64 {
        self.nanoseconds.value_at_quantile(quantile) as f64 / 1e3 / self.operations
    }
}
