//! How often an operation is measured, and the result.

use serde::Serialize;

/// The flags `-n`, `-w` and `-c`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    pub iterations: Option<u64>,
    pub warmup: Option<u64>,
    pub check: bool,
}

impl Effort {
    /// The numbers of warm-up and of timed iterations. Unless the user chose them, `default` are
    /// timed, after a tenth as many.
    pub(crate) fn rounds(&self, default: usize) -> [usize; 2] {
        let timed = self.iterations.map_or(default, |count| count as usize);
        [self.warmup.map_or(timed.div_ceil(10), |count| count as usize), timed]
    }
}

/// One measurement, with the keys of the JSON output. Those of the hostile fabric have no times or
/// rates.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Record {
    pub op: &'static str,
    pub protocol: &'static str,
    pub algo: &'static str,
    pub ranks: usize,
    /// The larger of one rank's send and receive buffers.
    pub size: usize,
    /// The mean time of one operation.
    pub time_us: Option<f64>,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    /// `size` over the mean time, in GB/s.
    pub algbw: Option<f64>,
    /// `algbw` times the operation's bus factor.
    pub busbw: Option<f64>,
    /// What all ranks wrote to peers' slots in one operation, without flags and padding.
    pub payload_bytes: u64,
    /// The same with flags and padding.
    pub wire_bytes: u64,
    /// How many bytes or elements were wrong.
    pub wrong: u64,
    /// Whether the times are a model's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub modelled: bool,
}

impl Record {
    /// One message of `size` bytes between two ranks, with no flags counted and no times yet.
    pub(crate) fn new(op: &'static str, protocol: &'static str, size: usize) -> Self {
        let mut record = Self { op, protocol, algo: "direct", ranks: 2, size, ..Self::default() };
        record.payload_bytes = size as u64;
        record.wire_bytes = size as u64;
        record
    }

    /// Fills in the times of operations on a model that ran back to back from time 0, and ended at
    /// `ends_us`. Without any, there is no model, and it stays as it is.
    pub(crate) fn modelled(self, ends_us: &[f64], bus_factor: f64) -> Self {
        let Some(last) = ends_us.last() else { return self };
        let starts = std::iter::once(&0.0).chain(ends_us);
        let mut times: Vec<_> =
            ends_us.iter().zip(starts).map(|(end, start)| end - start).collect();
        times.sort_by(f64::total_cmp);
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        let times_us = [last / times.len() as f64, percentile(50), percentile(99)];
        Self { modelled: true, ..self }.timed(times_us, bus_factor)
    }

    /// Fills in the mean, median and 99th percentile, and the rates that follow from them.
    pub(crate) fn timed(self, times_us: [f64; 3], bus_factor: f64) -> Self {
        let algbw = if times_us[0] > 0.0 { self.size as f64 / times_us[0] / 1e3 } else { 0.0 };
        let [time_us, p50_us, p99_us] = times_us.map(Some);
        Self {
            time_us,
            p50_us,
            p99_us,
            algbw: Some(algbw),
            busbw: Some(algbw * bus_factor),
            ..self
        }
    }
}
