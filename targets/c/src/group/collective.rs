//! Collectives.

use super::{MAX_RANKS, dataflag_group, joined, watch};
use crate::link::{Policy, dataflag_wait};
use crate::pointer::{self, Settings};
use crate::status::*;
use core::{ffi::c_void, ops::Range};
use dataflag_core::group::{Algorithm, Buffers, Collective, Element, Reduction};

/// Returns on no rank before all have called it. It needs no type and no buffers.
pub const DATAFLAG_OP_BARRIER: u32 = 1;
/// Sends to the rank `to` while it receives from the rank `from`. Every rank calls it.
pub const DATAFLAG_OP_SENDRECV: u32 = 2;
/// Gives every rank the reduction of all ranks' buffers, with the same bits.
pub const DATAFLAG_OP_ALL_REDUCE: u32 = 3;
/// Gives every rank the whole, of which each sends its part.
pub const DATAFLAG_OP_ALL_GATHER: u32 = 4;
/// Gives each rank its part of the reduction of all ranks' buffers.
pub const DATAFLAG_OP_REDUCE_SCATTER: u32 = 5;
/// Gives each rank its part of every rank's buffer, in rank order.
pub const DATAFLAG_OP_ALLTOALL: u32 = 6;
/// Sends each rank its entry of `sends`, and receives from each at its entry of `recvs`.
pub const DATAFLAG_OP_ALLTOALLV: u32 = 7;
/// Gives every rank the buffer of `root`.
pub const DATAFLAG_OP_BROADCAST: u32 = 8;
/// Gives `root` the reduction of all ranks' buffers.
pub const DATAFLAG_OP_REDUCE: u32 = 9;
/// Gives `root` the whole, of which each rank sends its part.
pub const DATAFLAG_OP_GATHER: u32 = 10;
/// Gives each rank its part of the buffer of `root`.
pub const DATAFLAG_OP_SCATTER: u32 = 11;

/// The sum. Integers wrap.
pub const DATAFLAG_REDUCTION_SUM: u32 = 0;
/// The product.
pub const DATAFLAG_REDUCTION_PROD: u32 = 1;
/// The greatest. A NaN wins.
pub const DATAFLAG_REDUCTION_MAX: u32 = 2;
/// The least. A NaN wins.
pub const DATAFLAG_REDUCTION_MIN: u32 = 3;
/// The sum, divided by the number of ranks.
pub const DATAFLAG_REDUCTION_AVG: u32 = 4;

/// One of the other algorithms, by the size and the number of ranks.
pub const DATAFLAG_ALGORITHM_AUTO: u32 = 0;
/// One hop to every peer.
pub const DATAFLAG_ALGORITHM_DIRECT: u32 = 1;
/// From each rank to the next.
pub const DATAFLAG_ALGORITHM_RING: u32 = 2;
/// Half to the next rank, and half to the one before.
pub const DATAFLAG_ALGORITHM_BIRING: u32 = 3;
/// Recursive doubling, or a binomial tree.
pub const DATAFLAG_ALGORITHM_TREE: u32 = 4;
/// An all-reduce as a direct reduce-scatter and then a direct all-gather.
pub const DATAFLAG_ALGORITHM_TWO_SHOT: u32 = 5;

/// As `to` or `from`: this rank takes no part in that direction.
pub const DATAFLAG_NO_RANK: i32 = -1;

type Ranges<'a> = [&'a [Range<usize>]; 2];

/// A type of element, such as `&dataflag_f32`. The arithmetic of those that a program does not name
/// is not linked.
pub struct dataflag_type(
    for<'a> unsafe fn(&dataflag_collective, Ranges<'a>) -> Result<Collective<'a>>,
);

/// `int8_t`.
#[unsafe(no_mangle)]
pub static dataflag_i8: dataflag_type = dataflag_type(typed::<i8>);
/// `uint8_t`, and opaque bytes.
#[unsafe(no_mangle)]
pub static dataflag_u8: dataflag_type = dataflag_type(typed::<u8>);
/// `int32_t`.
#[unsafe(no_mangle)]
pub static dataflag_i32: dataflag_type = dataflag_type(typed::<i32>);
/// `uint32_t`.
#[unsafe(no_mangle)]
pub static dataflag_u32: dataflag_type = dataflag_type(typed::<u32>);
/// `int64_t`.
#[unsafe(no_mangle)]
pub static dataflag_i64: dataflag_type = dataflag_type(typed::<i64>);
/// `uint64_t`.
#[unsafe(no_mangle)]
pub static dataflag_u64: dataflag_type = dataflag_type(typed::<u64>);
/// `float`.
#[unsafe(no_mangle)]
pub static dataflag_f32: dataflag_type = dataflag_type(typed::<f32>);
/// `double`.
#[unsafe(no_mangle)]
pub static dataflag_f64: dataflag_type = dataflag_type(typed::<f64>);
/// IEEE 754's binary16, in a library that was built with the option `half`.
#[cfg(feature = "half")]
#[unsafe(no_mangle)]
pub static dataflag_f16: dataflag_type = dataflag_type(typed::<dataflag_core::group::f16>);
/// bfloat16, in a library that was built with the option `half`.
#[cfg(feature = "half")]
#[unsafe(no_mangle)]
pub static dataflag_bf16: dataflag_type = dataflag_type(typed::<dataflag_core::group::bf16>);

/// Consecutive elements of a buffer.
#[repr(C)]
pub struct dataflag_range {
    /// The index of the first.
    pub start: usize,
    /// How many there are.
    pub count: usize,
}

/// A collective and its arguments. Those that its operation does not take are ignored.
///
/// Counts are in elements. A rank's *part* of a buffer is its share in rank order; where the ranks
/// do not divide the count, the first have one element more.
#[repr(C)]
pub struct dataflag_collective {
    /// `sizeof(dataflag_collective)`.
    pub struct_size: usize,
    /// One of `DATAFLAG_OP_*`. It has no default.
    pub op: u32,
    /// One of `DATAFLAG_REDUCTION_*`. By default the sum.
    pub reduction: u32,
    /// One of `DATAFLAG_ALGORITHM_*`. By default `auto`.
    pub algorithm: u32,
    /// The rank that has, or gets, the whole.
    pub root: u32,
    /// The rank to send to, or `DATAFLAG_NO_RANK`.
    pub to: i32,
    /// The rank to receive from, or `DATAFLAG_NO_RANK`.
    pub from: i32,
    /// The type of the elements.
    pub element: *const dataflag_type,
    /// What this rank sends. If it is `recv` itself, the collective is in place: that one buffer
    /// is then the whole on every rank, and a part lies at its place in it.
    pub send: *const c_void,
    /// Its length. In place, it is ignored.
    pub send_count: usize,
    /// Where the result goes. After an error it may hold anything.
    pub recv: *mut c_void,
    /// Its length.
    pub recv_count: usize,
    /// A range of `send` for each rank.
    pub sends: *const dataflag_range,
    /// A range of `recv` for each rank. They must not overlap.
    pub recvs: *const dataflag_range,
}

impl Settings for dataflag_collective {}

/// The collective that `given` describes, on elements of type `T`.
unsafe fn typed<'a, T: Element>(
    given: &dataflag_collective,
    ranges: Ranges<'a>,
) -> Result<Collective<'a>> {
    // SAFETY: the caller keeps the header's rules, so the buffers are the same or do not overlap.
    let buffers = unsafe {
        let recv = pointer::array_mut(given.recv.cast::<T>(), given.recv_count)?;
        match given.send == given.recv && !given.recv.is_null() {
            true => Buffers::in_place(recv),
            false => Buffers::new(pointer::array(given.send.cast(), given.send_count)?, recv),
        }
    };
    let reduction = Reduction::ALL.get(given.reduction as usize).copied().ok_or(INVALID);
    let root = given.root as usize;
    let rank = |rank: i32| (rank != DATAFLAG_NO_RANK).then_some(rank as usize);
    Ok(match given.op {
        DATAFLAG_OP_SENDRECV => Collective::sendrecv(buffers, rank(given.to), rank(given.from)),
        DATAFLAG_OP_ALL_REDUCE => Collective::all_reduce(buffers, reduction?),
        DATAFLAG_OP_ALL_GATHER => Collective::all_gather(buffers),
        DATAFLAG_OP_REDUCE_SCATTER => Collective::reduce_scatter(buffers, reduction?),
        DATAFLAG_OP_ALLTOALL => Collective::alltoall(buffers),
        DATAFLAG_OP_ALLTOALLV => Collective::alltoallv(buffers, ranges[0], ranges[1]),
        DATAFLAG_OP_BROADCAST => Collective::broadcast(buffers, root),
        DATAFLAG_OP_REDUCE => Collective::reduce(buffers, reduction?, root),
        DATAFLAG_OP_GATHER => Collective::gather(buffers, root),
        DATAFLAG_OP_SCATTER => Collective::scatter(buffers, root),
        _ => return Err(INVALID),
    })
}

/// Runs a collective. Every rank must run the same ones in the same order.
///
/// `wait` is required, and bounds each wait for a peer. If it ends the wait, the group has failed.
/// After `DATAFLAG_ERROR_INVALID` nothing was sent, and the group goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_run(
    group: *mut dataflag_group,
    collective: *const dataflag_collective,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (group, given, wait) =
            (joined(group)?, pointer::settings(collective)?, Policy::new(wait)?);
        ensure(wait.waits(), DATAFLAG_ERROR_NULL)?;
        let mut lists = [const { [const { 0..0 }; MAX_RANKS] }; 2];
        let described = describe(&given, group.ranks(), &mut lists);
        let collective = described.inspect_err(|_| refuse(group, given.op))?;
        Ok(group.run(collective, &mut watch(&wait))?)
    })
}

/// Counts a call that is refused here as the core counts those that it refuses.
fn refuse(group: &mut super::Rank, op: u32) {
    if let Some(&op) = dataflag_core::group::Op::ALL.get(op.wrapping_sub(1) as usize) {
        group.count_refusal(op);
    }
}

/// The collective that `given` describes. Its ranges, if it has any, go in `lists`.
unsafe fn describe<'a>(
    given: &dataflag_collective,
    ranks: usize,
    lists: &'a mut [[Range<usize>; MAX_RANKS]; 2],
) -> Result<Collective<'a>> {
    let algorithm = *Algorithm::ALL.get(given.algorithm as usize).ok_or(INVALID)?;
    if given.op == DATAFLAG_OP_BARRIER {
        return Ok(Collective::barrier().algorithm(algorithm));
    }
    let count = if given.op == DATAFLAG_OP_ALLTOALLV { ranks } else { 0 };
    for (list, first) in lists.iter_mut().zip([given.sends, given.recvs]) {
        // SAFETY: the caller gives a range for each rank.
        for (range, given) in list.iter_mut().zip(unsafe { pointer::array(first, count) }?) {
            *range = given.start..given.start.checked_add(given.count).ok_or(INVALID)?;
        }
    }
    let ranges = lists.each_ref().map(|list| list.get(..count).unwrap_or_default());
    pointer::check(given.element)?;
    // SAFETY: the type is one of this library's, and the caller keeps the header's rules.
    Ok(unsafe { ((*given.element).0)(given, ranges) }?.algorithm(algorithm))
}
