//! The argument that all the built-in kernels take.

use dataflag::cuda::Port;
use std::time::Duration;

/// `Job` of `links.cu`, which describes the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Job {
    pub ports: [Port; 2],
    pub timeout: u64,
    pub buffers: u64,
    pub outcome: u64,
    pub samples: u64,
    pub pitch: u32,
    pub depth: u32,
    pub len: u32,
    pub warmup: u32,
    pub rounds: u32,
    pub mixed: u32,
    pub group: Group,
}

/// `dataflag::Group`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Group {
    pub memory: u64,
    pub ranks: u32,
    pub capacity: u32,
    pub atomic: u32,
    pub first_epoch: u32,
    pub last_epoch: u32,
}

impl Job {
    /// A job with messages of up to `len` bytes.
    pub(super) fn new(len: usize, timeout: Option<Duration>) -> Self {
        let timeout = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
        let pitch = len.max(1).next_multiple_of(16) as u32;
        Self { timeout: timeout.unwrap_or(u64::MAX), len: len as u32, pitch, ..Self::default() }
    }
}
