//! A half with a file descriptor, for `poll`, `epoll` and the event loops built on them.

use super::Ready;
use crate::{Error, Result};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::task::{Context, Wake, Waker};

/// A half, and a descriptor that is readable exactly while the half is [`Ready`].
///
/// Wait for the descriptor to be readable, for a sender too, and never read from it. It also suits
/// an edge-triggered `epoll`, if each event is followed by calls until one finds nothing.
///
/// ```
/// use dataflag::{Evented, Options, Side};
/// use rustix::event::{PollFd, PollFlags, poll};
///
/// # let dir = tempfile::tempdir()?;
/// # let (path, peer) = (dir.path().join("link"), dir.path().join("link"));
/// # std::thread::spawn(move || Options::new().open(peer, Side::B)?.0.send(b"hello"));
/// let (_tx, rx) = Options::new().open(path, Side::A)?;
/// let mut rx = Evented::new(rx)?;
/// poll(&mut [PollFd::new(&rx, PollFlags::IN)], None)?;
/// assert_eq!(rx.with(|rx| rx.recv_vec())?, b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Evented<H>(Arc<Shared<H>>);

/// The thread that sleeps for the half also polls it, so the descriptor never reports a false event.
#[derive(Debug)]
struct Shared<H> {
    /// `None` once the half has been taken back or dropped.
    state: Mutex<Option<State<H>>>,
    /// Whether the half is due to be polled again.
    woken: AtomicBool,
    reader: PipeReader,
    writer: PipeWriter,
}

#[derive(Debug)]
struct State<H> {
    half: H,
    /// Whether the pipe holds its one byte.
    readable: bool,
}

impl<H: Ready + Send + 'static> Evented<H> {
    /// Gives `half` a descriptor.
    ///
    /// # Errors
    ///
    /// Fails if the process has no two descriptors to spare.
    pub fn new(half: H) -> Result<Self> {
        let (reader, writer) = io::pipe().map_err(Error::io("cannot make a pipe"))?;
        let state = Mutex::new(Some(State { half, readable: false }));
        let shared = Arc::new(Shared { state, woken: AtomicBool::new(false), reader, writer });
        shared.wake_by_ref();
        Ok(Self(shared))
    }

    /// Lends the half to `calls`, and then brings the descriptor up to date.
    pub fn with<T>(&mut self, calls: impl FnOnce(&mut H) -> T) -> T {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        let result = calls(&mut state.as_mut().expect("the half is there until `self` goes").half);
        drop(state);
        self.0.wake_by_ref();
        result
    }

    /// Gives the half back.
    pub fn into_inner(self) -> H {
        self.0.remove().expect("the half is there until `self` goes")
    }
}

impl<H> Shared<H> {
    fn remove(&self) -> Option<H> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner).take();
        state.map(|state| state.half)
    }
}

impl<H: Ready + Send + 'static> Wake for Shared<H> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, SeqCst);
        loop {
            // Pairs with itself on another thread: of one that has just unlocked the state and one
            // that has just set `woken`, at least one sees what the other did.
            std::sync::atomic::fence(SeqCst);
            if !self.woken.load(SeqCst) {
                return;
            }
            let mut state = match self.state.try_lock() {
                Ok(state) => state,
                Err(TryLockError::Poisoned(state)) => state.into_inner(),
                // Whoever has the lock comes here after it.
                Err(TryLockError::WouldBlock) => return,
            };
            self.woken.store(false, SeqCst);
            let Some(State { half, readable }) = &mut *state else { return };
            let ready = half.poll_ready(&mut Context::from_waker(&Waker::from(self.clone())));
            // A half that is still ready gets a new byte, and so a new edge: a call that found only
            // the start of a message must be made again. Both ends of the pipe are open and it
            // holds one byte at most, so neither call can fail.
            if std::mem::replace(readable, ready.is_ready()) {
                let _ = (&self.reader).read_exact(&mut [0]);
            }
            if ready.is_ready() {
                let _ = (&self.writer).write_all(&[0]);
            }
        }
    }
}

impl<H> Drop for Evented<H> {
    /// The half's alarm holds a waker that holds the half, so that would never be dropped by itself.
    fn drop(&mut self) {
        self.0.remove();
    }
}

impl<H> AsFd for Evented<H> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.reader.as_fd()
    }
}

impl<H> AsRawFd for Evented<H> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }
}
