//! What a kind of window provides besides its memory: a way to wait, to make progress, and to tell
//! whether a peer lives.

use std::time::Duration;

/// How a waiting half or rank makes progress, sleeps, and detects a dead peer.
///
/// [`HostWindow::transport`](super::HostWindow::transport) makes one. The provided methods suit
/// memory that changes by itself, and has no interrupt.
pub trait Transport: Send {
    /// Moves data along, where that takes calls. It runs after every round of polls that finds
    /// nothing.
    fn progress(&mut self) {}

    /// Whether nothing arrives without [progress](Transport::progress), which then follows each poll.
    fn needs_progress(&self) -> bool {
        false
    }

    /// Whether a peer's writes end a [sleep](Transport::sleep). If not, sleeps last 4 ms at most.
    fn wakes(&self) -> bool {
        false
    }

    /// Blocks for at most `limit`, and may return early for any reason.
    ///
    /// A poll comes between any two calls. So to lose no wake-up, enable the interrupt in one call
    /// and return at once, and block in the next.
    fn sleep(&mut self, limit: Duration) {
        std::thread::sleep(limit);
    }

    /// Whether `peer` is known to be dead. It is a rank, or 0 and 1 for sides `a` and `b`. This is
    /// asked about every 20 ms at most.
    fn is_gone(&mut self, peer: usize) -> bool {
        let _ = peer;
        false
    }

    /// Offers the futex that peers on this host use to wake this end. Returns `None` if this
    /// transport keeps it. Otherwise the caller sleeps on the futex instead of this transport.
    #[doc(hidden)]
    fn add_futex(&mut self, futex: super::futex::Sleeper) -> Option<super::futex::Sleeper> {
        Some(futex)
    }

    /// This transport, if it is one that a single thread can sleep on together with many others.
    #[doc(hidden)]
    fn as_futex(&mut self) -> Option<&mut super::futex::Sleeper> {
        None
    }
}

/// The transport of a window that provides none.
pub(crate) struct Polling;

impl Transport for Polling {}
