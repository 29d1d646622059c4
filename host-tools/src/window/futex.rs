//! The transport between processes that map one file: sleeping and waking by futex, on Linux.

#![allow(unsafe_code)]

use super::wake::{self, Word};
use super::{HostWindow, Mapped, Transport};
use dataflag_core::wire::link::{BELL, WAKE_FOR_CREDIT, WAKE_FOR_DATA};
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::{sync::Arc, task::Waker, time::Duration};

pub(crate) use sys::{interrupt, sleep_on_all};

/// How many bells one call of [`sleep_on_all`] takes.
pub(crate) const MOST_BELLS: usize = 127;

/// A word of a mapped file, which it keeps mapped.
#[derive(Clone, Debug)]
struct Futex(Mapped);

impl Futex {
    fn new(window: &Mapped, offset: usize) -> Option<Self> {
        window.bare_part(offset, 4).filter(|word| !word.is_read_only()).map(Self)
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the window is one aligned, writable word, which stays mapped for as long as `self`
        // lives. Windows and 32-bit atomics may share memory.
        unsafe { AtomicU32::from_ptr(self.0.as_ptr().cast()) }
    }
}

impl Word for Futex {
    #[inline(always)]
    fn load(&self) -> u32 {
        self.word().load(Ordering::Relaxed)
    }

    fn store(&self, value: u32) {
        self.word().store(value, Ordering::Relaxed);
    }

    fn load_acquire(&self) -> u32 {
        self.word().load(Ordering::Acquire)
    }

    fn ring(&self) {
        self.word().fetch_add(1, Ordering::Release);
        sys::wake(self.word());
    }

    #[inline(always)]
    fn light_barrier() {
        compiler_fence(Ordering::SeqCst);
    }

    fn heavy_barrier() {
        sys::barrier_everywhere();
    }
}

/// Whether an end with these windows can wake its peer and be woken.
pub(crate) fn is_available<W: HostWindow>(inbox: &mut W, outbox: &mut W) -> bool {
    let is_shared = |window: &mut W| window.as_mapped().is_some_and(|file| !file.is_read_only());
    is_shared(inbox) && is_shared(outbox) && sys::register()
}

/// What a window on a peer's inbox needs to wake that peer.
#[derive(Debug)]
pub(super) struct Ringer {
    /// The peer's requests: for data, and for credit.
    requests: [Futex; 2],
    bell: Futex,
}

impl Ringer {
    /// After anything but credit. A peer that waits for credit has to hear of an abort too.
    #[inline(always)]
    pub(super) fn notify(&self) {
        wake::answer(&self.requests, &self.bell);
    }

    #[inline(always)]
    pub(super) fn notify_credit(&self) {
        wake::answer(&self.requests[1..], &self.bell);
    }
}

/// Has `outbox` ring the bell of its inbox whenever that peer has asked. It asks in the link's inbox
/// that lies at `link` in `inbox`.
pub(crate) fn answer_requests<W: HostWindow>(
    outbox: &mut W,
    inbox: &mut W,
    link: usize,
) -> Option<()> {
    let (outbox, inbox) = outbox.as_mapped().zip(inbox.as_mapped())?;
    let request = |offset| Futex::new(inbox, link + offset);
    let requests = [request(WAKE_FOR_DATA)?, request(WAKE_FOR_CREDIT)?];
    let bell = Futex::new(outbox, BELL)?;
    outbox.set_ringer(Ringer { requests, bell });
    Some(())
}

/// Sleeps on the bell of one inbox.
#[derive(Debug)]
pub struct Sleeper {
    requests: Vec<Futex>,
    bell: Futex,
    /// The bell's value when the requests were last set. They stay set until it changes.
    quiet: Option<u32>,
}

impl Sleeper {
    /// One that sleeps on the bell of `inbox`, and asks nobody to ring it yet.
    pub(crate) fn new<W: HostWindow>(inbox: &mut W) -> Option<Self> {
        Some(Self {
            requests: Vec::new(),
            bell: Futex::new(inbox.as_mapped()?, BELL)?,
            quiet: None,
        })
    }

    /// Also asks a peer to ring, by the request word at `offset` in `outbox`.
    pub(crate) fn asking<W: HostWindow>(mut self, outbox: &mut W, offset: usize) -> Option<Self> {
        self.requests.push(Futex::new(outbox.as_mapped()?, offset)?);
        Some(self)
    }

    /// A waker that rings this sleeper's bell.
    pub(crate) fn waker(&self) -> Waker {
        Arc::new(self.bell.clone()).into()
    }

    /// The bell to sleep on if the requests are set. Otherwise it sets them, and a poll must follow.
    pub(crate) fn arm(&mut self) -> Option<Armed> {
        let quiet = wake::request(&self.requests, &self.bell, &mut self.quiet)?;
        Some(Armed { bell: self.bell.clone(), quiet })
    }
}

impl std::task::Wake for Futex {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

impl Transport for Sleeper {
    fn wakes(&self) -> bool {
        true
    }

    fn sleep(&mut self, limit: Duration) {
        if let Some(quiet) = wake::request(&self.requests, &self.bell, &mut self.quiet) {
            sys::sleep(self.bell.word(), quiet, Some(limit));
        }
    }

    fn as_futex(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}

/// A bell that a peer has been asked to ring, and its value until then.
#[derive(Clone, Debug)]
pub(crate) struct Armed {
    bell: Futex,
    quiet: u32,
}

impl Armed {
    pub(crate) fn has_rung(&self) -> bool {
        self.bell.load() != self.quiet
    }
}

impl PartialEq for Armed {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.bell.word(), other.bell.word()) && self.quiet == other.quiet
    }
}

// A sleep may end for any reason, and is followed by a poll. So its errors need no handling.
#[cfg(target_os = "linux")]
mod sys {
    use super::Armed;
    use rustix::thread::futex::{self, ClockId, Flags, Wait, WaitFlags, WaitPtr, WaitvFlags};
    use rustix::thread::{MembarrierCommand, membarrier};
    use rustix::time::{Timespec, clock_gettime};
    use std::{sync::atomic::AtomicU32, thread::Thread, time::Duration};

    /// Lets other processes run a barrier on this one's threads, and says whether the kernel can.
    pub(super) fn register() -> bool {
        membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
    }

    /// Runs a full barrier on every running thread of every process that has registered.
    pub(super) fn barrier_everywhere() {
        // Only a filter that was installed since could refuse it. A wake-up that is lost by that
        // comes at the next tick.
        let _ = membarrier(MembarrierCommand::GlobalExpedited);
    }

    pub(super) fn wake(word: &AtomicU32) {
        let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
    }

    pub(super) fn sleep(word: &AtomicU32, quiet: u32, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let _ = futex::wait(word, Flags::empty(), quiet, limit.as_ref());
    }

    /// Sleeps until any of `bells` rings, `word` is no longer `quiet`, or `limit` has passed.
    pub(crate) fn sleep_on_all(
        bells: &[Armed],
        word: &AtomicU32,
        quiet: u32,
        limit: Option<Duration>,
    ) {
        let words =
            bells.iter().map(|armed| (armed.bell.word(), armed.quiet)).chain([(word, quiet)]);
        let entry = |(word, quiet): (&AtomicU32, u32)| {
            let mut wait = Wait::new();
            wait.val = quiet.into();
            wait.uaddr = WaitPtr::new(word.as_ptr().cast());
            wait.flags = WaitFlags::SIZE_U32;
            wait
        };
        let waits: Vec<_> = words.map(entry).collect();
        let end = limit.and_then(|limit| {
            clock_gettime(ClockId::Monotonic).checked_add(limit.try_into().ok()?)
        });
        let slept = futex::waitv(&waits, WaitvFlags::empty(), end.as_ref(), ClockId::Monotonic);
        use rustix::io::Errno;
        if slept.is_err_and(|error| ![Errno::AGAIN, Errno::TIMEDOUT, Errno::INTR].contains(&error))
        {
            // Linux before 5.16 sleeps on one futex at a time, so the bells are polled.
            const POLL: Duration = Duration::from_millis(1);
            sleep(word, quiet, if bells.is_empty() { limit } else { limit.min(Some(POLL)) });
        }
    }

    /// Ends a [`sleep_on_all`] of `_thread` on `word`, which has been changed.
    pub(crate) fn interrupt(word: &AtomicU32, _thread: &Thread) {
        wake(word);
    }
}

// Elsewhere nothing registers, so no end offers to wake its peer and there are no bells.
#[cfg(not(target_os = "linux"))]
mod sys {
    use std::{sync::atomic::AtomicU32, thread, time::Duration};

    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn barrier_everywhere() {}

    pub(super) fn wake(_: &AtomicU32) {}

    pub(super) fn sleep(_: &AtomicU32, _: u32, limit: Option<Duration>) {
        thread::park_timeout(limit.unwrap_or(Duration::MAX));
    }

    pub(crate) fn sleep_on_all(
        _: &[super::Armed],
        word: &AtomicU32,
        quiet: u32,
        limit: Option<Duration>,
    ) {
        sleep(word, quiet, limit);
    }

    pub(crate) fn interrupt(_: &AtomicU32, thread: &thread::Thread) {
        thread.unpark();
    }
}
