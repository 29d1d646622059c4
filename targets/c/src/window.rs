//! Windows: memory, or the caller's own way to write to the peer.

use crate::pointer;
use crate::status::{
    DATAFLAG_ERROR_INVALID, DATAFLAG_ERROR_WINDOW, Failure, INVALID, Result, ensure,
};
use core::ffi::c_void;
use dataflag_core::block;
use dataflag_core::window::{Cache, Cached, Guarantees, Mmio, Order, Ram, Window};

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
    /// `data` may be misaligned, and is valid only during the call.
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
    /// a ring can overtake its data, so a peer that sleeps also needs a timer.
    ///
    /// With callbacks, `fence` runs first, and also where there is no `notify`. Only ordered puts
    /// with a `notify` go without, and it must then send any that are queued.
    pub notify: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Writes back the dirty cache lines of a range, and returns once that is done.
    pub clean: Option<unsafe extern "C" fn(context: *mut c_void, address: *mut c_void, len: usize)>,
    /// Drops the cache lines of a range, after writing back any that is dirty.
    pub invalidate:
        Option<unsafe extern "C" fn(context: *mut c_void, address: *mut c_void, len: usize)>,
}

type Maintain = Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize)>;

/// The caller's cache maintenance. Without a cache, `line` is zero and there are no hooks.
#[derive(Clone, Copy)]
struct Hooks {
    context: *mut c_void,
    line: u8,
    clean: Maintain,
    invalidate: Maintain,
}

impl Hooks {
    fn call(&self, hook: Maintain, window: &Mmio<'_>, offset: usize, len: usize) {
        if let Some(hook) = hook {
            // SAFETY: the caller gave the hook and its context for this purpose.
            unsafe { hook(self.context, window.as_ptr().wrapping_add(offset).cast(), len) };
        }
    }
}

impl Cache<Mmio<'_>> for Hooks {
    fn line_size(&self) -> usize {
        self.line.into()
    }

    fn clean(&self, window: &Mmio<'_>, offset: usize, len: usize) {
        self.call(self.clean, window, offset, len);
    }

    fn invalidate(&self, window: &Mmio<'_>, offset: usize, len: usize) {
        self.call(self.invalidate, window, offset, len);
    }
}

/// A range that the caller's callbacks write to.
#[derive(Clone, Copy)]
struct Remote {
    start: usize,
    size: usize,
    put: unsafe extern "C" fn(*mut c_void, usize, *const c_void, usize) -> i32,
    fence: Option<unsafe extern "C" fn(*mut c_void) -> i32>,
}

impl Remote {
    fn holds(&self, offset: usize, len: usize) -> bool {
        offset.is_multiple_of(4) && offset.checked_add(len).is_some_and(|end| end <= self.size)
    }

    fn put(&self, context: *mut c_void, offset: usize, data: &[u8]) -> Result {
        ensure(self.holds(offset, data.len()), DATAFLAG_ERROR_WINDOW)?;
        if data.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller gave the callback for this range, and `data` outlives the call.
        let code =
            unsafe { (self.put)(context, self.start + offset, data.as_ptr().cast(), data.len()) };
        ensure(code == 0, DATAFLAG_ERROR_WINDOW)
    }

    /// Pads `data` to whole words, and never splits a unit of `atomic` bytes between two puts.
    fn write(&self, context: *mut c_void, atomic: usize, offset: usize, data: &[u8]) -> Result {
        if data.len().is_multiple_of(4) {
            return self.put(context, offset, data);
        }
        let tail = (offset.wrapping_add(data.len()) & (atomic - 1)).min(data.len());
        let (whole, rest) = data.split_at(data.len() - tail);
        self.put(context, offset, whole)?;
        let mut padded = [0; block::MAX_SIZE];
        padded[..tail].copy_from_slice(rest);
        self.put(context, offset + whole.len(), &padded[..tail.next_multiple_of(4)])
    }

    fn fence(&self, context: *mut c_void) -> Result {
        // SAFETY: the caller gave the callback and its context for this purpose.
        ensure(self.fence.is_none_or(|fence| unsafe { fence(context) } == 0), DATAFLAG_ERROR_WINDOW)
    }
}

#[derive(Clone, Copy)]
enum Backing {
    Device(Cached<Mmio<'static>, Hooks>),
    Coherent(Ram<'static>),
    Remote(Remote),
}

/// A [`dataflag_window`] that has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    backing: Backing,
    guarantees: Guarantees,
    context: *mut c_void,
    notify: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// Evaluates `$local` for either kind of memory, or else `$callbacks`.
macro_rules! either {
    ($self:ident, $memory:ident => $local:expr, $remote:pat => $callbacks:expr) => {
        match &$self.backing {
            Backing::Device($memory) => $local.map_err(|never| -> Failure { match never {} }),
            Backing::Coherent($memory) => $local.map_err(|never| -> Failure { match never {} }),
            Backing::Remote($remote) => $callbacks,
        }
    };
}

impl Checked {
    pub(crate) unsafe fn new(window: *const dataflag_window) -> Result<Self> {
        // SAFETY: the caller keeps the header's rules.
        let window = unsafe { pointer::settings(window) }?;
        let dataflag_window { base, size, context, clean, invalidate, fence, notify, .. } = window;
        let line = window.cache_line;
        let remote = window.memory == DATAFLAG_MEMORY_CALLBACKS;
        let hooks_fit = clean.is_some() == (line != 0) && invalidate.is_some() == (line != 0);
        let cache_fits = line == 0
            || window.memory == DATAFLAG_MEMORY_DEVICE && line <= 128 && line.is_power_of_two();
        let callbacks_fit = remote || window.put.is_none() && fence.is_none();
        ensure(hooks_fit && cache_fits && callbacks_fit, DATAFLAG_ERROR_INVALID)?;
        if !remote {
            pointer::check(base.cast::<u32>())?;
            let aligned = base.addr() & (line.max(1) as usize - 1) == 0;
            ensure(aligned, crate::status::DATAFLAG_ERROR_ALIGNMENT)?;
            ensure(base.addr().checked_add(size).is_some(), DATAFLAG_ERROR_INVALID)?;
        }

        let (backing, default) = match window.memory {
            DATAFLAG_MEMORY_DEVICE => {
                let hooks = Hooks { context, line: line as u8, clean, invalidate };
                // SAFETY: the caller says that this is a window, and outlives its handles.
                let memory = Cached::new(unsafe { Mmio::from_raw(base.cast(), size) }, hooks);
                (Backing::Device(memory), memory.guarantees())
            }
            DATAFLAG_MEMORY_COHERENT => {
                // SAFETY: as above.
                let memory = unsafe { Ram::from_raw(base.cast(), size) };
                (Backing::Coherent(memory), memory.guarantees())
            }
            DATAFLAG_MEMORY_CALLBACKS => {
                let put = window.put.ok_or(Failure(crate::status::DATAFLAG_ERROR_NULL))?;
                let order = if fence.is_some() { Order::Fenced } else { Order::None };
                (Backing::Remote(Remote { start: 0, size, put, fence }), Guarantees::new(4, order))
            }
            _ => return Err(INVALID),
        };
        let order = match window.order {
            0 => default.order(),
            DATAFLAG_ORDER_NONE => Order::None,
            // There is no callback to fence with.
            DATAFLAG_ORDER_FENCED if remote && fence.is_none() => return Err(INVALID),
            DATAFLAG_ORDER_FENCED => Order::Fenced,
            DATAFLAG_ORDER_ORDERED => Order::Ordered,
            _ => return Err(INVALID),
        };
        let atomic = if window.atomic == 0 { default.atomic() } else { window.atomic as usize };
        let guarantees = Guarantees::try_new(atomic, order)?.with_cache_line(line as usize);
        Ok(Self { backing, guarantees, context, notify })
    }

    /// Like [`Checked::new`], for a window that will be read.
    pub(crate) unsafe fn readable(window: *const dataflag_window) -> Result<Self> {
        // SAFETY: the caller keeps the header's rules.
        let window = unsafe { Self::new(window) }?;
        ensure(!matches!(window.backing, Backing::Remote(_)), DATAFLAG_ERROR_INVALID)?;
        Ok(window)
    }

    /// The guarantees of this end's writes, which are no more atomic than its stores are wide.
    pub(crate) fn outbound(&self) -> Guarantees {
        let widest = match self.backing {
            Backing::Device(_) => const { Guarantees::new(Mmio::MAX_ATOMIC, Order::Ordered) },
            Backing::Coherent(_) => const { Guarantees::new(Ram::MAX_ATOMIC, Order::Ordered) },
            Backing::Remote(_) => return self.guarantees,
        };
        self.guarantees.weaker(widest)
    }
}

impl Window for Checked {
    type Error = Failure;

    fn size(&self) -> usize {
        match &self.backing {
            Backing::Device(memory) => memory.size(),
            Backing::Coherent(memory) => memory.size(),
            Backing::Remote(remote) => remote.size,
        }
    }

    fn guarantees(&self) -> Guarantees {
        self.guarantees
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let backing = match self.backing {
            Backing::Device(memory) => Backing::Device(memory.part(offset, size)?),
            Backing::Coherent(memory) => Backing::Coherent(memory.part(offset, size)?),
            Backing::Remote(remote) if remote.holds(offset, size) => {
                Backing::Remote(Remote { start: remote.start + offset, size, ..remote })
            }
            Backing::Remote(_) => return None,
        };
        Some(Self { backing, ..*self })
    }

    #[inline(never)]
    fn load(&self, offset: usize) -> Result<u32> {
        either!(self, memory => memory.load(offset), _ => Err(Failure(DATAFLAG_ERROR_WINDOW)))
    }

    #[inline(never)]
    fn store(&self, offset: usize, word: u32) -> Result {
        either!(self, memory => memory.store(offset, word),
            remote => remote.put(self.context, offset, &word.to_le_bytes()))
    }

    #[inline(never)]
    fn read(&self, offset: usize, buf: &mut [u8]) -> Result {
        either!(self, memory => memory.read(offset, buf), _ => Err(Failure(DATAFLAG_ERROR_WINDOW)))
    }

    #[inline(never)]
    fn write(&self, offset: usize, data: &[u8]) -> Result {
        either!(self, memory => memory.write(offset, data),
            remote => remote.write(self.context, self.guarantees.atomic(), offset, data))
    }

    #[inline(never)]
    fn fence(&self) -> Result {
        either!(self, memory => memory.fence(), remote => remote.fence(self.context))
    }

    fn release(&self) -> Result {
        either!(self, memory => memory.release(), _ => Ok(()))
    }

    fn acquire(&self) -> Result {
        either!(self, memory => memory.acquire(), _ => Ok(()))
    }

    fn as_ram(&self) -> Option<Ram<'_>> {
        // Accesses and barriers go to coherent memory as they are: only `notify` adds anything.
        if let Backing::Coherent(memory) = self.backing { Some(memory) } else { None }
    }

    #[inline(never)]
    fn notify(&self) -> Result {
        let Some(notify) = self.notify else {
            return either!(self, memory => memory.notify(), remote => remote.fence(self.context));
        };
        // The data arrives before the doorbell rings, or the peer would poll too early and sleep
        // again. Pairs with the barrier in the peer's interrupt handler.
        if self.guarantees.order() != Order::Ordered || !matches!(self.backing, Backing::Remote(_))
        {
            self.fence()?;
        }
        // SAFETY: the caller gave the callback and its context for this purpose.
        unsafe { notify(self.context) };
        Ok(())
    }
}
