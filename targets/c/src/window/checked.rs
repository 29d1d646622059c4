//! A window that has been checked, of whichever kind the library was built with.

use super::*;
use crate::pointer;
use crate::status::*;
use core::mem::MaybeUninit;
use dataflag_core::window::{Guarantees, Order, Window};

/// Only callbacks fail. Without them, no access needs its result checked.
#[cfg(feature = "callbacks")]
pub(crate) type AccessError = Failure;
#[cfg(not(feature = "callbacks"))]
pub(crate) type AccessError = core::convert::Infallible;

type Access<T = ()> = core::result::Result<T, AccessError>;

#[cfg(feature = "device")]
type Mmio = dataflag_core::window::Mmio<'static>;
#[cfg(feature = "coherent")]
type Ram = dataflag_core::window::Ram<'static>;

#[derive(Clone, Copy)]
enum Backing {
    #[cfg(feature = "cached")]
    Device(dataflag_core::window::Cached<Mmio, cache::Hooks>),
    #[cfg(all(feature = "device", not(feature = "cached")))]
    Device(Mmio),
    #[cfg(feature = "coherent")]
    Coherent(Ram),
    #[cfg(feature = "callbacks")]
    Remote(remote::Remote),
}

/// A [`dataflag_window`] that has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    backing: Backing,
    /// The guarantees' bits, and above them the cache line. One word takes less code to copy.
    guarantees: u32,
    context: *mut c_void,
    notify: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// Evaluates `$local` for either kind of memory, or else `$callbacks`.
macro_rules! either {
    ($self:ident, $memory:ident => $local:expr, $remote:pat => $callbacks:expr) => {
        match &$self.backing {
            #[cfg(feature = "device")]
            Backing::Device($memory) => $local,
            #[cfg(feature = "coherent")]
            Backing::Coherent($memory) => $local,
            #[cfg(feature = "callbacks")]
            Backing::Remote($remote) => $callbacks,
        }
    };
}

/// Like [`either`], for an access, which cannot fail on memory.
macro_rules! access {
    ($self:ident, $memory:ident => $local:expr, $remote:pat => $callbacks:expr) => {
        either!($self, $memory => $local.map_err(|never| match never {}), $remote => $callbacks)
    };
}

impl dataflag_window {
    /// Checks the fields of a window on memory.
    #[inline(always)]
    fn check_memory(&self) -> Result {
        let unused = self.put.is_none() && self.fence.is_none() && self.flush.is_none();
        let unstaged = self.reclaim.is_none() && self.staging.is_null();
        ensure(unused && unstaged, DATAFLAG_ERROR_INVALID)?;
        pointer::check(self.base.cast::<u32>())?;
        let aligned = self.base.addr() & (self.cache_line.max(1) as usize - 1) == 0;
        ensure(aligned, DATAFLAG_ERROR_ALIGNMENT)?;
        ensure(self.base.addr().checked_add(self.size).is_some(), DATAFLAG_ERROR_INVALID)
    }

    #[inline(always)]
    fn check_cache(&self) -> Result {
        let line = self.cache_line;
        let hooks_fit =
            self.clean.is_some() == (line != 0) && self.invalidate.is_some() == (line != 0);
        ensure(hooks_fit, DATAFLAG_ERROR_INVALID)?;
        if line == 0 {
            return Ok(());
        }
        ensure(cfg!(feature = "cached"), DATAFLAG_ERROR_NOT_BUILT)?;
        let fits = self.memory == DATAFLAG_MEMORY_DEVICE && line <= 128 && line.is_power_of_two();
        ensure(fits, DATAFLAG_ERROR_INVALID)
    }

    /// The guarantees that it states, with `default` for those that it leaves out.
    #[inline(always)]
    pub(super) fn stated(&self, default: Guarantees) -> Result<Guarantees> {
        let order = match self.order {
            0 => default.order(),
            DATAFLAG_ORDER_NONE => Order::None,
            DATAFLAG_ORDER_FENCED => Order::Fenced,
            DATAFLAG_ORDER_ORDERED => Order::Ordered,
            DATAFLAG_ORDER_ASCENDING if self.memory == DATAFLAG_MEMORY_CALLBACKS => Order::Ordered,
            _ => return Err(INVALID),
        };
        let atomic = if self.atomic == 0 { default.atomic() } else { self.atomic as usize };
        Guarantees::try_new(atomic, order).map_err(|_| INVALID)
    }
}

impl Checked {
    #[inline(always)]
    pub(crate) unsafe fn new(window: *const dataflag_window) -> Result<Self> {
        let mut checked = MaybeUninit::uninit();
        // SAFETY: the caller keeps the header's rules, and `check` fills in what it accepts.
        unsafe {
            Self::check(window, &mut checked)?;
            Ok(checked.assume_init())
        }
    }

    /// [`Checked::new`] in place, which takes much less code in each caller than a returned one.
    #[inline(never)]
    unsafe fn check(window: *const dataflag_window, checked: &mut MaybeUninit<Self>) -> Result {
        // SAFETY: the caller keeps the header's rules.
        let window = unsafe { pointer::settings(window) }?;
        window.check_cache()?;
        let (backing, guarantees) = match window.memory {
            #[cfg(feature = "device")]
            DATAFLAG_MEMORY_DEVICE => {
                window.check_memory()?;
                // SAFETY: the caller says that this is a window, and outlives its handles.
                let memory = unsafe { Mmio::from_raw(window.base.cast(), window.size) };
                #[cfg(feature = "cached")]
                let memory = dataflag_core::window::Cached::new(memory, cache::Hooks::new(&window));
                (Backing::Device(memory), window.stated(memory.guarantees())?)
            }
            #[cfg(feature = "coherent")]
            DATAFLAG_MEMORY_COHERENT => {
                window.check_memory()?;
                // SAFETY: the caller says that this is a window, and outlives its handles.
                let memory = unsafe { Ram::from_raw(window.base.cast(), window.size) };
                (Backing::Coherent(memory), window.stated(memory.guarantees())?)
            }
            #[cfg(feature = "callbacks")]
            DATAFLAG_MEMORY_CALLBACKS => {
                let guarantees = remote::guarantees(&window)?;
                // SAFETY: the caller keeps the header's rules.
                (Backing::Remote(unsafe { remote::Remote::new(&window, guarantees) }?), guarantees)
            }
            other => {
                return Err(if other <= DATAFLAG_MEMORY_CALLBACKS { NOT_BUILT } else { INVALID });
            }
        };
        let guarantees = guarantees.to_bits() | window.cache_line << 8;
        checked.write(Self { backing, guarantees, context: window.context, notify: window.notify });
        Ok(())
    }

    /// Like [`Checked::new`], for a window that will be read.
    #[inline(always)]
    pub(crate) unsafe fn readable(window: *const dataflag_window) -> Result<Self> {
        // SAFETY: the caller keeps the header's rules.
        let window = unsafe { Self::new(window) }?;
        either!(window, _memory => Ok(window), _ => Err(INVALID))
    }

    /// The guarantees of this end's writes, which are no more atomic than its stores are wide.
    pub(crate) fn outbound(&self) -> Guarantees {
        fn widest<W: Window>(_: &W) -> Guarantees {
            const { Guarantees::new(W::MAX_ATOMIC, Order::Ordered) }
        }
        either!(self, memory => self.guarantees().weaker(widest(memory)), _ => self.guarantees())
    }

    /// The address of the byte at `offset`, or for callbacks the offset that `put` would be given.
    pub(crate) fn locate(&self, offset: usize) -> (*mut c_void, usize) {
        let base = match &self.backing {
            #[cfg(feature = "cached")]
            Backing::Device(memory) => memory.window().as_ptr(),
            #[cfg(all(feature = "device", not(feature = "cached")))]
            Backing::Device(memory) => memory.as_ptr(),
            #[cfg(feature = "coherent")]
            Backing::Coherent(memory) => memory.as_ptr(),
            #[cfg(feature = "callbacks")]
            Backing::Remote(remote) => return (core::ptr::null_mut(), remote.start + offset),
        };
        (base.wrapping_add(offset).cast(), 0)
    }

    /// Gives a receiver's outbox a queue of its own, since another task may drive the sender.
    pub(crate) fn use_receivers_queue(&mut self) {
        #[cfg(feature = "callbacks")]
        if let Backing::Remote(remote) = &mut self.backing {
            remote.use_receivers_queue();
        }
    }

    /// Rings the peer's doorbell, if there is one.
    fn ring(&self) {
        if let Some(notify) = self.notify {
            // SAFETY: the caller gave the callback and its context for this purpose.
            unsafe { notify(self.context) };
        }
    }
}

#[cfg(feature = "callbacks")]
impl Checked {
    /// Whether writes go to callbacks, and have no staging memory to be merged in.
    pub(crate) fn lacks_queue(&self) -> bool {
        matches!(&self.backing, Backing::Remote(remote) if remote.stage.is_null())
    }

    /// Whether both were given the same staging memory.
    #[cfg(feature = "groups")]
    pub(crate) fn shares_queue_with(&self, other: &Self) -> bool {
        matches!((&self.backing, &other.backing), (Backing::Remote(one), Backing::Remote(other))
            if !one.stage.is_null() && one.stage == other.stage)
    }

    /// Makes `call` on `owner` while the window in it, which lacks a queue, has one on the stack.
    #[inline(never)]
    pub(crate) fn with_queue<T>(
        owner: &mut T,
        window: fn(&mut T) -> &mut Self,
        call: &mut dyn FnMut(&mut T) -> Outcome,
    ) -> Outcome {
        let guarantees = window(owner).guarantees();
        let Self { backing: Backing::Remote(remote), context, .. } = *window(owner) else {
            return call(owner);
        };
        let mut outcome = Ok(());
        let sent = remote.with_queue(context, guarantees, |queued| {
            window(owner).backing = Backing::Remote(*queued);
            outcome = call(owner);
            window(owner).backing = Backing::Remote(remote);
            Ok(())
        });
        outcome.and(sent.map_err(Into::into))
    }

    fn notify_remote(&self, remote: &remote::Remote) -> Result {
        let is_ordered = self.guarantees().order() == Order::Ordered;
        let has_flushed = remote.flush(self.context)?;
        let needs_fence = match self.notify {
            // The data arrives before the doorbell rings, as in `notify`.
            Some(_) => !is_ordered,
            // Without `flush`, only a fence is known to send what the caller has queued.
            None => !has_flushed,
        };
        if needs_fence {
            remote.fence(self.context)?;
        }
        self.ring();
        Ok(())
    }
}

impl Window for Checked {
    type Error = AccessError;

    const MAX_ATOMIC: usize = if cfg!(any(feature = "coherent", feature = "callbacks")) {
        dataflag_core::block::MAX_SIZE
    } else {
        4
    };

    fn size(&self) -> usize {
        either!(self, memory => memory.size(), remote => remote.size)
    }

    #[inline(always)]
    fn guarantees(&self) -> Guarantees {
        let line = if cfg!(feature = "cached") { self.guarantees >> 8 } else { 0 };
        Guarantees::from_bits(self.guarantees).with_cache_line(line as usize)
    }

    #[inline(always)]
    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let backing = match self.backing {
            #[cfg(feature = "device")]
            Backing::Device(memory) => Backing::Device(memory.part(offset, size)?),
            #[cfg(feature = "coherent")]
            Backing::Coherent(memory) => Backing::Coherent(memory.part(offset, size)?),
            #[cfg(feature = "callbacks")]
            Backing::Remote(remote) => Backing::Remote(remote.part(offset, size)?),
        };
        Some(Self { backing, ..*self })
    }

    #[inline(never)]
    fn load(&self, offset: usize) -> Access<u32> {
        access!(self, memory => memory.load(offset), _ => Err(Failure::new(DATAFLAG_ERROR_WINDOW)))
    }

    #[inline(never)]
    fn store(&self, offset: usize, word: u32) -> Access {
        access!(self, memory => memory.store(offset, word), _ => self.write(offset, &word.to_le_bytes()))
    }

    #[inline(never)]
    fn read(&self, offset: usize, buf: &mut [u8]) -> Access {
        access!(self, memory => memory.read(offset, buf), _ => Err(Failure::new(DATAFLAG_ERROR_WINDOW)))
    }

    #[inline(never)]
    fn write(&self, offset: usize, data: &[u8]) -> Access {
        access!(self, memory => memory.write(offset, data),
            remote => remote.write(self.context, self.guarantees(), offset, data))
    }

    #[inline(never)]
    fn fill(&self, offset: usize, len: usize, word: u32) -> Access {
        access!(self, memory => memory.fill(offset, len, word),
            remote => remote.fill(self.context, self.guarantees(), offset, len, word))
    }

    fn fence(&self) -> Access {
        access!(self, memory => memory.fence(), remote => remote.fence(self.context))
    }

    fn release(&self) -> Access {
        access!(self, memory => memory.release(), remote => remote.release())
    }

    fn acquire(&self) -> Access {
        access!(self, memory => memory.acquire(), _ => Ok(()))
    }

    fn complete(&self) -> Access {
        access!(self, memory => memory.complete(), remote => remote.fence(self.context))
    }

    #[cfg(feature = "coherent")]
    fn as_ram(&self) -> Option<dataflag_core::window::Ram<'_>> {
        // Accesses and barriers go to coherent memory as they are: only `notify` adds anything.
        either!(self, memory => memory.as_ram(), _ => None)
    }

    #[inline(never)]
    fn notify(&self) -> Access {
        access!(self, memory => {
            // The data arrives before the doorbell rings, or the peer would poll too early and
            // sleep again. Pairs with the barrier in the peer's interrupt handler.
            let sent = if self.notify.is_some() { memory.fence() } else { memory.notify() };
            self.ring();
            sent
        }, remote => self.notify_remote(remote))
    }
}
