//! The peer's inbox behind the caller's `put`, and the queue that merges writes in front of that.

use super::{DATAFLAG_MIN_STAGING, DATAFLAG_ORDER_ASCENDING, dataflag_window};
use crate::status::*;
use core::{ffi::c_void, ptr, slice};
use dataflag_core::block;
use dataflag_core::window::queue::{Queue, Sink};
use dataflag_core::window::{Guarantees, Order};

type Callback = Option<unsafe extern "C" fn(*mut c_void) -> i32>;

/// The bytes at the start of the staging memory that hold its two [`Stage`]s.
const STAGES_SIZE: usize = 256;
const _: () = assert!(2 * size_of::<Stage>() + align_of::<Stage>() <= STAGES_SIZE);

/// A queue. It lies in the caller's staging memory, or on the stack for the time of one call.
pub(super) struct Stage {
    queue: Queue<&'static mut [u8]>,
    reclaim: Callback,
    /// The queue for a receiver's credit, which another task may write.
    receivers: *mut Stage,
}

/// A range that the caller's callbacks write to.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub start: usize,
    pub size: usize,
    put: unsafe extern "C" fn(*mut c_void, usize, *const c_void, usize) -> i32,
    fence: Callback,
    flush: Callback,
    /// Null, or a stage that no other task uses.
    pub stage: *mut Stage,
    ascending: bool,
}

/// The guarantees of a window of callbacks.
pub(super) fn guarantees(window: &dataflag_window) -> Result<Guarantees> {
    ensure(window.put.is_some(), DATAFLAG_ERROR_NULL)?;
    let default = match window.fence {
        Some(_) => const { Guarantees::new(4, Order::Fenced) },
        None => const { Guarantees::new(4, Order::None) },
    };
    let stated = window.stated(default)?;
    ensure(stated.order() != Order::Fenced || window.fence.is_some(), DATAFLAG_ERROR_INVALID)?;
    Ok(stated)
}

fn call(callback: Callback, context: *mut c_void) -> Result {
    // SAFETY: the caller gave the callback and its context for this purpose.
    ensure(callback.is_none_or(|callback| unsafe { callback(context) } == 0), DATAFLAG_ERROR_WINDOW)
}

/// The callbacks, as a queue sees them.
struct Callbacks<'a> {
    remote: &'a Remote,
    context: *mut c_void,
    reclaim: Callback,
}

impl Sink for Callbacks<'_> {
    type Error = Failure;

    fn put(&mut self, address: u64, data: &[u8]) -> Result {
        let put = self.remote.put;
        // SAFETY: the caller gave the callback for this range, and `data` lives as the header says.
        let code = unsafe { put(self.context, address as usize, data.as_ptr().cast(), data.len()) };
        ensure(code == 0, DATAFLAG_ERROR_WINDOW)
    }

    fn reclaim(&mut self) -> Result {
        // A put that has not been started would never finish.
        if self.reclaim.is_some() {
            call(self.remote.flush, self.context)?;
        }
        call(self.reclaim, self.context)
    }
}

impl Remote {
    /// Checks a window of callbacks, and sets up its staging memory.
    pub(super) unsafe fn new(window: &dataflag_window, guarantees: Guarantees) -> Result<Self> {
        let &dataflag_window { size, fence, flush, reclaim, context, .. } = window;
        let put = window.put.ok_or(Failure::new(DATAFLAG_ERROR_NULL))?;
        let ascending = window.order == DATAFLAG_ORDER_ASCENDING;
        let remote = Self { start: 0, size, put, fence, flush, stage: ptr::null_mut(), ascending };
        if window.staging.is_null() {
            ensure(reclaim.is_none() && window.staging_size == 0, DATAFLAG_ERROR_NULL)?;
            return Ok(remote);
        }
        ensure(window.staging_size >= DATAFLAG_MIN_STAGING, DATAFLAG_ERROR_SHORT)?;
        ensure(isize::try_from(window.staging_size).is_ok(), DATAFLAG_ERROR_INVALID)?;
        // Puts from an earlier session may still be reading the memory.
        Callbacks { remote: &remote, context, reclaim }.reclaim()?;

        let staging = window.staging.cast::<u8>();
        let senders =
            staging.wrapping_add(staging.align_offset(align_of::<Stage>())).cast::<Stage>();
        let receivers = senders.wrapping_add(1);
        // SAFETY: the caller gave this memory to the library, and no put or other call uses it now.
        let bytes = unsafe {
            slice::from_raw_parts_mut(staging.add(STAGES_SIZE), window.staging_size - STAGES_SIZE)
        };
        let (for_credit, for_data) =
            bytes.split_at_mut_checked((window.staging_size / 8) & !3).ok_or(INVALID)?;
        let stage = |storage, atomic| {
            let queue = remote.queue(storage, atomic, reclaim)?;
            Ok::<_, Failure>(Stage { queue, reclaim, receivers })
        };
        // SAFETY: both are aligned, and lie before those bytes. A receiver writes single words.
        unsafe {
            senders.write(stage(for_data, guarantees.atomic())?);
            receivers.write(stage(for_credit, 4)?);
        }
        Ok(Self { stage: senders, ..remote })
    }

    fn queue(
        &self,
        storage: &'static mut [u8],
        atomic: usize,
        reclaim: Callback,
    ) -> Result<Queue<&'static mut [u8]>> {
        // A put that completes later must not read the caller's buffer, which is free on return.
        let direct = if reclaim.is_some() { usize::MAX } else { storage.len() };
        Ok(Queue::new(storage, atomic.max(4))
            .ok_or(INVALID)?
            .ascending(self.ascending)
            .direct_from(direct))
    }

    /// Lends `call` a copy of this range that has a queue on the stack, and then empties that.
    #[inline(always)]
    pub(super) fn with_queue(
        &self,
        context: *mut c_void,
        guarantees: Guarantees,
        call: impl FnOnce(&Self) -> Result,
    ) -> Result {
        let mut storage = [0; block::MAX_SIZE];
        // SAFETY: the queue does not outlive this call, and nothing else touches the storage.
        let storage = unsafe { slice::from_raw_parts_mut(storage.as_mut_ptr(), storage.len()) };
        let queue = self.queue(storage, guarantees.atomic(), None)?;
        let mut stage = Stage { queue, reclaim: None, receivers: ptr::null_mut() };
        let queued = Self { stage: &raw mut stage, ..*self };
        call(&queued)?;
        queued.put_queued(context)
    }

    /// The queue and its sink, if there is a queue.
    #[expect(clippy::mut_from_ref, reason = "the stage is not part of this window")]
    fn staged(
        &self,
        context: *mut c_void,
    ) -> Option<(&mut Queue<&'static mut [u8]>, Callbacks<'_>)> {
        // SAFETY: a stage outlives the windows that point to it, and one task uses it. No caller
        // keeps the result while it asks again.
        let stage = unsafe { self.stage.as_mut() }?;
        Some((&mut stage.queue, Callbacks { remote: self, context, reclaim: stage.reclaim }))
    }

    pub(super) fn use_receivers_queue(&mut self) {
        // SAFETY: a stage outlives the windows that point to it.
        self.stage =
            unsafe { self.stage.as_ref() }.map_or(ptr::null_mut(), |stage| stage.receivers);
    }

    /// The offset in the whole window of `len` bytes at `offset`.
    fn at(&self, offset: usize, len: usize) -> Result<u64> {
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.size);
        ensure(offset.is_multiple_of(4) && inside, DATAFLAG_ERROR_WINDOW)?;
        Ok((self.start + offset) as u64)
    }

    pub(super) fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { start: self.at(offset, size).ok()? as usize, size, ..*self })
    }

    pub(super) fn write(
        &self,
        context: *mut c_void,
        guarantees: Guarantees,
        offset: usize,
        data: &[u8],
    ) -> Result {
        let at = self.at(offset, data.len())?;
        match self.staged(context) {
            Some((queue, mut sink)) => queue.write(&mut sink, at, data),
            None if data.is_empty() => Ok(()),
            None if data.len().is_multiple_of(4) => {
                Callbacks { remote: self, context, reclaim: None }.put(at, data)
            }
            None => self.briefly_queued(context, guarantees, &|queued| {
                queued.write(context, guarantees, offset, data)
            }),
        }
    }

    pub(super) fn fill(
        &self,
        context: *mut c_void,
        guarantees: Guarantees,
        offset: usize,
        len: usize,
        word: u32,
    ) -> Result {
        match self.staged(context) {
            Some((queue, mut sink)) => queue.fill(&mut sink, self.at(offset, len)?, len, word),
            None => self.briefly_queued(context, guarantees, &|queued| {
                queued.fill(context, guarantees, offset, len, word)
            }),
        }
    }

    /// [`Remote::with_queue`] in a frame of its own, so that other writes take none of its stack.
    #[inline(never)]
    fn briefly_queued(
        &self,
        context: *mut c_void,
        guarantees: Guarantees,
        call: &dyn Fn(&Self) -> Result,
    ) -> Result {
        self.with_queue(context, guarantees, call)
    }

    pub(super) fn release(&self) -> Result {
        if let Some((queue, _)) = self.staged(ptr::null_mut()) {
            queue.release();
        }
        Ok(())
    }

    fn put_queued(&self, context: *mut c_void) -> Result {
        self.staged(context).map_or(Ok(()), |(queue, mut sink)| queue.flush(&mut sink))
    }

    /// Starts every write, as far as the callbacks can. Says whether there is a `flush` among them.
    pub(super) fn flush(&self, context: *mut c_void) -> Result<bool> {
        self.put_queued(context)?;
        call(self.flush, context).map(|()| self.flush.is_some())
    }

    pub(super) fn fence(&self, context: *mut c_void) -> Result {
        self.put_queued(context)?;
        call(self.fence, context)
    }
}
