//! The built-in kernels, and which instance of their templates suits a message.
//!
//! `tests/nvrtc` includes this file, to compile the same instances.

use dataflag::Protocol;

/// The source of the kernels.
pub(crate) const SOURCE: &str = include_str!(concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/",
    env!("DATAFLAG_CUDA_SOURCES"),
    "/kernels/links.cu"
));

/// The longest message that a single warp keeps in shared memory.
pub(super) const WARP_BUFFER: usize = 16 << 10;

/// The bytes of one load by a warp, and the most such rows that a single warp is given.
const ROW: usize = 512;
const MOST_ROWS: usize = 8;

/// An instance of one of the kernels' templates, and the threads of each of its blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Instance {
    /// Its name in [`SOURCE`].
    pub name: String,
    pub(super) threads: u32,
}

impl Instance {
    /// The echo for a host, best for messages of `wire` bytes with their flags.
    pub(crate) fn echo(protocol: Protocol, wire: usize) -> Self {
        let (plan, threads) = plan("System", wire);
        Self { name: format!("echo<{}, {plan}>", type_of(protocol)), threads }
    }

    /// Ping-pong between two blocks, either checked or timed.
    pub(crate) fn bounce(protocol: Protocol, wire: usize, check: bool) -> Self {
        let (plan, threads) = plan("Device", wire);
        Self { name: format!("bounce<{}, {plan}, {check}>", type_of(protocol)), threads }
    }

    /// The far end of a stream.
    pub(crate) fn stream(protocol: Protocol) -> Self {
        Self {
            name: format!("stream<{}, Plan<System, Block, 4>>", type_of(protocol)),
            threads: 1024,
        }
    }

    /// All-to-all among `ranks` blocks, with `len` bytes a pair that are `wire` with their flags.
    pub(crate) fn all_to_all(
        protocol: Protocol,
        ranks: usize,
        len: usize,
        wire: usize,
        check: bool,
    ) -> Self {
        let rows = wire.div_ceil(ROW).clamp(1, 4);
        let shared = ranks * len.max(1).next_multiple_of(16) <= WARP_BUFFER;
        let name = format!("all_to_all<{}, {rows}, {shared}, {check}>", type_of(protocol));
        Self { name, threads: 32 * ranks.min(32) as u32 }
    }

    /// The baseline of one launch for each message.
    pub(crate) fn copy_once() -> Self {
        Self { name: "copy_once".into(), threads: 256 }
    }
}

/// The `Plan` and its threads: one warp if it can load all `wire` bytes at once, else a block.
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
