//! What every measurement of a link is made of, on a CPU or a GPU.
//!
//! `tests/race` compiles all its files but `record` and `simulated`, so that it runs the same loops.

pub(crate) mod channel;
pub(crate) mod floor;
pub(crate) mod latencies;
pub(crate) mod machine;
pub(crate) mod player;
pub(crate) mod record;
pub(crate) mod simulated;

/// Evaluates `$work` with `$protocol` fixed at compile time as the type `$P`.
///
/// This picks the code once, outside the timed loops. `$work` is compiled for each protocol, or
/// for those listed after it. The others are served by code that decides at run time.
macro_rules! with_protocol {
    ($protocol:expr, $P:ident => $work:expr) => {
        with_protocol!($protocol, $P => $work; LL Ll, LINE Line, LL128 Ll128, TFF Tff, Checksum Checksum,
            ChecksumMarkers ChecksumMarkers, Sentinel Sentinel, Signal Signal, Auto Auto)
    };
    ($protocol:expr, $P:ident => $work:expr; $($value:ident $type:ident),+) => {
        match $protocol {
            $(dataflag::Protocol::$value => {
                type $P = dataflag::protocol::$type;
                $work
            })+
            _ => {
                type $P = dataflag::Protocol;
                $work
            }
        }
    };
}
pub(crate) use with_protocol;
