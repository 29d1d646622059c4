//! Windows: memory, or the caller's own way to write to the peer.

#[cfg(feature = "cached")]
mod cache;
mod checked;
#[cfg(feature = "callbacks")]
mod remote;

pub(crate) use checked::{AccessError, Checked};

use crate::pointer::Settings;
use core::ffi::c_void;

/// Device memory, or RAM shared with another kind of processor: 32-bit accesses, device barriers.
pub const DATAFLAG_MEMORY_DEVICE: u32 = 0;
/// RAM that is coherent between the two ends: the widest copies, and the language's barriers.
pub const DATAFLAG_MEMORY_COHERENT: u32 = 1;
/// No memory that this end can address: writes go to `put`. It can only be the peer's inbox.
pub const DATAFLAG_MEMORY_CALLBACKS: u32 = 2;

/// Nothing orders writes, except that those to one address keep their order.
pub const DATAFLAG_ORDER_NONE: u32 = 1;
/// Only a costly barrier, or the `fence` callback, orders writes.
pub const DATAFLAG_ORDER_FENCED: u32 = 2;
/// Writes become visible in the order of issue.
pub const DATAFLAG_ORDER_ORDERED: u32 = 3;
/// For callbacks: ordered, and the words of one put also become visible in ascending order. A flag
/// can then share a put with its payload, whatever the atomic size.
pub const DATAFLAG_ORDER_ASCENDING: u32 = 4;

/// The least `staging_size`.
pub const DATAFLAG_MIN_STAGING: usize = 1024;

/// Memory that a peer can see, and what the hardware promises about it. Calls copy this struct.
#[repr(C)]
pub struct dataflag_window {
    /// `sizeof(dataflag_window)`.
    pub struct_size: usize,
    /// The address: a multiple of 4, and of `cache_line` if that is set. Callbacks need none.
    pub base: *mut c_void,
    /// The size in bytes.
    pub size: usize,
    /// One of `DATAFLAG_MEMORY_*`.
    pub memory: u32,
    /// The size of an aligned write that becomes visible whole: a power of two from 4 to 512.
    /// By default 4, or 8 for coherent RAM on x86-64.
    pub atomic: u32,
    /// One of `DATAFLAG_ORDER_*`. By default memory is ordered, and callbacks are fenced if there
    /// is a `fence` and unordered otherwise.
    pub order: u32,
    /// For device memory behind a cache that is not coherent: its line size, at most 128.
    /// `clean` and `invalidate` are then required.
    pub cache_line: u32,
    /// The first argument of every callback.
    pub context: *mut c_void,
    /// Writes `len` bytes at `offset`, both multiples of 4, and returns zero unless it failed.
    /// `data` may be misaligned. It is valid only during the call, unless there is a `reclaim`.
    pub put: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            offset: usize,
            data: *const c_void,
            len: usize,
        ) -> i32,
    >,
    /// Optional: makes every earlier put visible before any later one. Zero unless it failed.
    pub fence: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
    /// Optional: called after data, credit, attach, close and abort, to ring the peer's doorbell.
    /// On coherent RAM it needs its own device barrier before it writes a register. With no order,
    /// a ring can overtake its data, so a peer that sleeps also needs a timer. With callbacks that
    /// are only fenced, `fence` runs first.
    pub notify: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Writes back the dirty cache lines of a range, and returns once that is done.
    pub clean: Option<unsafe extern "C" fn(context: *mut c_void, address: *mut c_void, len: usize)>,
    /// Writes back the dirty cache lines of a range, and then drops all of its lines. On Cortex-M
    /// that is `SCB_CleanInvalidateDCache_by_Addr`; `SCB_InvalidateDCache_by_Addr` loses writes.
    pub invalidate:
        Option<unsafe extern "C" fn(context: *mut c_void, address: *mut c_void, len: usize)>,
    /// Optional: starts any puts that are still queued, without waiting for them or ordering them.
    /// Zero unless it failed. It runs after data and credit; if no put is ever queued, it can be empty.
    ///
    /// Set it, so that `fence` runs only where a protocol needs order. Without it `fence` has to do
    /// this job, after every message, unless puts are ordered and `notify` does.
    pub flush: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
    /// Optional: returns once no put reads its `data` any more. Zero unless it failed.
    ///
    /// With it, `put` may return as soon as a transfer is queued. It requires `staging`, and every
    /// put's `data` then points into that. It runs when `staging` is full, and at set-up.
    pub reclaim: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
    /// Optional: memory in which adjacent writes are merged into one put. Without it only a link's
    /// sender merges, on its stack, up to 512 B at a time.
    ///
    /// It serves one peer's window, must outlive the puts and the handles, and must not move. A call
    /// that is given this window must not run at the same time as another that uses the memory.
    pub staging: *mut c_void,
    /// Its size: at least `DATAFLAG_MIN_STAGING`. All but 256 B and an eighth of it holds messages.
    pub staging_size: usize,
}

impl Settings for dataflag_window {
    const LEAST_SIZE: usize = core::mem::offset_of!(Self, flush);
}
