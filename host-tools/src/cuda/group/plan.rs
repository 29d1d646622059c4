//! Which proof, how many hops and how many blocks an operation takes.
//!
//! A plan follows from the call and the options alone, so all ranks arrive at the same. The thresholds
//! were measured with ranks as streams of one H100.

use super::{Member, Options};
use crate::{Protocol, group::Algorithm};
use dataflag_core::wire::gpu::*;

/// The most threads of a block. One of its warps is for the calls.
const THREADS: u64 = 512;
const WARP: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub op: u8,
    pub fenced: bool,
    pub two_hops: bool,
    /// Whether a specialised kernel will do: this rank's addresses and lengths are whole units, and
    /// any reduction is a float sum or average. Ranks may differ in this.
    pub fast: bool,
    pub blocks: u32,
    pub threads: u32,
    /// The bytes of the data, or of each part, that one block moves.
    pub share: u64,
}

impl Plan {
    /// The plan of a collective on `len` bytes, or on parts of that length, at `addresses`.
    pub(super) fn collective(
        options: &Options,
        member: &Member,
        op: u8,
        len: u64,
        addresses: [u64; 2],
    ) -> Self {
        let ranks = u64::from(member.ranks);
        let channels = u64::from(member.channels);
        let sent_directly = len * (ranks - 1);
        let wants_two_hops = match options.algorithm {
            Algorithm::Auto if op == OP_BROADCAST => ranks > 2 && len > 1 << 20,
            Algorithm::Auto => ranks > 2 && sent_directly > channels * (16 << 10),
            fixed => fixed == Algorithm::TwoShot,
        };
        let sent = if wants_two_hops && op == OP_ALL_REDUCE {
            sent_directly / ranks
        } else {
            sent_directly
        };
        let fenced = match options.protocol {
            Protocol::Auto => sent > channels * (8 << 10) * (ranks - 1).clamp(1, 2),
            fixed => fixed == Protocol::Signal,
        };
        let two_hops = wants_two_hops && (op == OP_ALL_REDUCE || op == OP_BROADCAST && fenced);
        let unit = if fenced { 16 } else { 8 };
        let parts = if two_hops { ranks } else { 1 };
        // Short data is spread thinly, since a block's loads and stores take turns.
        let share = len.div_ceil(channels).next_multiple_of(128).max(parts * 4 * WARP * unit);
        let workers = share
            .min(len)
            .div_ceil(parts * unit)
            .next_multiple_of(WARP)
            .clamp(WARP, THREADS - WARP);
        Self {
            op,
            fenced,
            two_hops,
            fast: (addresses[0] | addresses[1] | len).is_multiple_of(unit),
            blocks: len.div_ceil(share).max(1) as u32,
            threads: (workers + WARP) as u32,
            share,
        }
    }

    /// The plan of a dispatch or a combine of rows of `size` bytes.
    pub(super) fn experts(member: &Member, op: u8, size: u32) -> Self {
        let blocks = size.div_ceil(member.pieces * PIECE_SIZE as u32);
        let threads = THREADS as u32;
        Self { op, fenced: false, two_hops: false, fast: true, blocks, threads, share: 0 }
    }

    /// The path, as a call states it.
    pub(super) fn path(&self) -> u8 {
        u8::from(self.fenced) * PATH_FENCED + u8::from(self.two_hops) * PATH_TWO_HOPS
    }
}
