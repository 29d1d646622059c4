//! How a host waits: by blocking a thread, in a task, or in an event loop.

mod backoff;
#[cfg(unix)]
mod evented;
mod patience;
mod reactor;
mod ready;

pub use backoff::Backoff;
pub(crate) use backoff::InTask;
#[cfg(unix)]
pub use evented::Evented;
pub(crate) use ready::sealed;
pub use ready::{Ready, wait_any};

/// What an end does while it waits for its peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitMode {
    /// Spins while the peer has lately been quick, and then sleeps until it is woken.
    #[default]
    Auto,
    /// Never gives up its core. The fastest, where the end has a core to itself.
    Spin,
    /// Sleeps as soon as a poll finds nothing.
    Sleep,
}
