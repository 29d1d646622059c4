//! The built-in kernels: which instance suits a message, and the argument that they all take.

use crate::Protocol;
use crate::cuda::{Port, nvrtc::source};
use std::time::Duration;

/// The source of the kernels.
pub const SOURCE: &str = source!("kernels/links.cu");

/// The longest message that a lone warp keeps in shared memory.
pub(super) const WARP_BUFFER: usize = 16 << 10;

/// The bytes of one load by a warp, and the most such rows that a lone warp is given.
const ROW: usize = 512;
const MOST_ROWS: usize = 8;

/// `Job` of the kernels.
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
        let (len, pitch) = (len as u32, len.max(1).next_multiple_of(16) as u32);
        Self { timeout: timeout.unwrap_or(u64::MAX), len, pitch, ..Self::default() }
    }
}

/// An instance of one of the kernels' templates, and the threads of each of its blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Its name in [`SOURCE`].
    pub name: String,
    pub(super) threads: u32,
}

impl Instance {
    /// The echo for a host, best for messages of `wire` bytes with their flags.
    pub fn echo(protocol: Protocol, wire: usize) -> Self {
        let (plan, threads) = plan("System", wire);
        Self { name: format!("echo<{}, {plan}>", type_of(protocol)), threads }
    }

    /// Ping-pong between two blocks, either checked or timed.
    pub fn bounce(protocol: Protocol, wire: usize, check: bool) -> Self {
        let (plan, threads) = plan("Device", wire);
        Self { name: format!("bounce<{}, {plan}, {check}>", type_of(protocol)), threads }
    }

    /// The far end of a stream.
    pub fn stream(protocol: Protocol) -> Self {
        Self {
            name: format!("stream<{}, Plan<System, Block, 4>>", type_of(protocol)),
            threads: 1024,
        }
    }

    /// All-to-all among `ranks` blocks, with `len` bytes a pair that are `wire` with their flags.
    pub fn all_to_all(
        protocol: Protocol,
        ranks: usize,
        len: usize,
        wire: usize,
        check: bool,
    ) -> Self {
        let (rows, shared) = (
            wire.div_ceil(ROW).clamp(1, 4),
            ranks * len.max(1).next_multiple_of(16) <= WARP_BUFFER,
        );
        let name = format!("all_to_all<{}, {rows}, {shared}, {check}>", type_of(protocol));
        Self { name, threads: 32 * ranks.min(32) as u32 }
    }

    /// The baseline of one launch for each message.
    pub fn copy_once() -> Self {
        Self { name: "copy_once".into(), threads: 256 }
    }
}

/// A lone warp where it can hold all of `wire` bytes in flight, and otherwise a block.
fn plan(scope: &str, wire: usize) -> (String, u32) {
    match wire.div_ceil(ROW).max(1) {
        rows @ ..=MOST_ROWS => (format!("Plan<{scope}, Warp, {rows}>"), 32),
        _ => (format!("Plan<{scope}, Block, 4>"), 512),
    }
}

/// The protocol's type in `dataflag.cuh`.
fn type_of(protocol: Protocol) -> String {
    match protocol {
        Protocol::Flagged(shape) => format!("Flagged<{}, {}>", shape.size(), shape.flag()),
        named => format!("{named:?}"),
    }
}
