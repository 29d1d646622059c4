//! One line of results.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One measurement, with the keys of the JSON output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The operation's name.
    pub op: String,
    /// The protocol's name.
    pub protocol: String,
    /// The algorithm's name.
    pub algo: String,
    /// How many ranks took part.
    pub ranks: usize,
    /// The larger of one rank's send and receive buffers.
    pub size: usize,
    /// The mean time of one operation; none on the simulated fabric, like the other times and rates.
    pub time_us: Option<f64>,
    /// Its median.
    pub p50_us: Option<f64>,
    /// Its 99th percentile.
    pub p99_us: Option<f64>,
    /// `size` over the mean time, in GB/s.
    pub algbw: Option<f64>,
    /// `algbw` times the operation's factor.
    pub busbw: Option<f64>,
    /// What all ranks wrote to peers' slots in one operation, without flags and padding.
    pub payload_bytes: u64,
    /// The same with flags and padding.
    pub wire_bytes: u64,
    /// How many bytes or elements were wrong.
    pub wrong: u64,
}

impl Record {
    /// Fills in the times, and the rates that follow from `size` and `bus_factor`.
    #[must_use]
    pub fn timed(self, latencies: &Latencies, bus_factor: f64) -> Self {
        let time_us = latencies.mean_us();
        let algbw = if time_us > 0.0 { self.size as f64 / time_us / 1e3 } else { 0.0 };
        Self {
            time_us: Some(time_us),
            p50_us: Some(latencies.quantile_us(0.5)),
            p99_us: Some(latencies.quantile_us(0.99)),
            algbw: Some(algbw),
            busbw: Some(algbw * bus_factor),
            ..self
        }
    }
}

/// The times of many operations, in constant memory.
#[derive(Clone, Debug)]
pub struct Latencies {
    nanoseconds: Histogram<u64>,
    total: Duration,
    /// How many operations each recorded time covers.
    operations: f64,
}

impl Latencies {
    /// For times that each cover `operations` operations: 2 where a round trip is two.
    pub fn new(operations: u32) -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        let nanoseconds = Histogram::new_with_max(HOUR, 3).expect("the bounds are valid");
        Self { nanoseconds, total: Duration::ZERO, operations: operations.into() }
    }

    /// Adds a time.
    #[inline]
    pub fn record(&mut self, time: Duration) {
        self.nanoseconds.saturating_record(time.as_nanos() as u64);
        self.total += time;
    }

    /// How many times were added.
    pub fn count(&self) -> u64 {
        self.nanoseconds.len()
    }

    /// The mean time of one operation.
    pub fn mean_us(&self) -> f64 {
        self.total.as_secs_f64() * 1e6 / self.count().max(1) as f64 / self.operations
    }

    /// The time that this share of the operations stays within.
    pub fn quantile_us(&self, quantile: f64) -> f64 {
        self.nanoseconds.value_at_quantile(quantile) as f64 / 1e3 / self.operations
    }
}
