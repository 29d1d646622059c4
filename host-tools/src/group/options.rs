//! How to join a group.

use super::join::{self, Claimed};
use super::{Algorithm, Group, Layout};
use crate::window::{HostWindow, Mapped};
use crate::{Config, Protocol, Result, hash::stable_hash, protocol::Choice};
use dataflag_core::group as bare;
use std::sync::{Arc, atomic::AtomicBool};
use std::{path::Path, time::Duration};

/// How to join a group.
///
/// The protocol and geometry shape a window that has to be created, and are insisted on in one
/// that exists. Whatever is left out is adopted from the header, or else is [`Layout::new`]'s.
///
/// ```
/// use dataflag::{Protocol, group::Options};
/// use std::time::Duration;
///
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("group");
/// let options = Options::new().protocol(Protocol::LL128).timeout(Duration::from_millis(1));
/// let error = options.join(path, 0, 2).unwrap_err();
/// assert_eq!(error.to_string(), "timed out waiting for rank 1 to join");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(super) config: Config,
    protocol: Protocol,
    slots: Option<usize>,
    slot_size: Option<usize>,
    pub(super) lla2a_size: Option<usize>,
    pub(super) algorithm: Algorithm,
    pub(super) timeout: Option<Duration>,
    pub(super) cancel: Option<Arc<AtomicBool>>,
    /// The hash of the job's name, or 0 for none.
    pub(super) job: u64,
}

impl Options {
    /// Options that adopt everything, and wait for as long as the other ranks live.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the protocol.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, config: self.config.protocol(protocol), ..self }
    }

    /// Sets how many messages can be in flight from each rank to each other.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots: Some(slots), config: self.config.slots(slots), ..self }
    }

    /// Sets the size of the pieces in which data goes.
    pub fn slot_size(self, bytes: usize) -> Self {
        Self { slot_size: Some(bytes), config: self.config.slot_size(bytes), ..self }
    }

    /// Sets the length of the longest LLA2A message.
    pub fn lla2a_size(self, bytes: usize) -> Self {
        Self { lla2a_size: Some(bytes), ..self }
    }

    /// Sets the algorithm of the collectives that [`Group`] has a method for.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Names the job. Every rank of a group must give the same name, or none.
    ///
    /// A rank that finds a live rank of another job in the window is refused before it writes
    /// anything. Of two jobs that start at the same moment, both may be refused.
    pub fn job(self, name: impl AsRef<[u8]>) -> Self {
        Self { job: stable_hash(name.as_ref()).max(1), ..self }
    }

    /// Bounds each wait for another rank.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Cancels any wait while `flag` is set, from another thread or a signal handler.
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Changes the configuration of the links, to state guarantees for one.
    pub fn configure(self, change: impl FnOnce(Config) -> Config) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// The layout of a window that these options create for `ranks`.
    pub fn layout(&self, ranks: usize) -> Layout {
        let layout = Layout::new(ranks, self.protocol);
        let slots = self.slots.unwrap_or(layout.link.slots);
        layout
            .with_slots(slots, self.slot_size.unwrap_or(layout.link.slot_size))
            .with_lla2a_size(self.lla2a_size.unwrap_or(layout.lla2a_size))
    }

    /// Joins as `rank` of `ranks` in the file at `path`, which is created if it is missing.
    ///
    /// Ranks may start in any order. A file that does not hold such a group is left alone.
    pub fn join(&self, path: impl AsRef<Path>, rank: usize, ranks: usize) -> Result<Group> {
        self.join_as(path, rank, ranks)
    }

    /// Like [`Options::join`], with the protocol fixed at compile time.
    pub fn join_as<P: Choice>(
        &self,
        path: impl AsRef<Path>,
        rank: usize,
        ranks: usize,
    ) -> Result<Group<Mapped, P>> {
        let path = path.as_ref();
        let layout = join::new_layout::<P>(self, rank, ranks)?;
        Mapped::create(path, layout.window_size(), |window| Ok(bare::format(window, &layout)?))?;
        Claimed::new(self, join::open(path)?, rank, ranks)?.join(self)
    }

    /// Joins as `rank` of `ranks` in any `window` that is [formatted](bare::format) as a group.
    pub fn join_window<W: HostWindow>(
        &self,
        window: W,
        rank: usize,
        ranks: usize,
    ) -> Result<Group<W>> {
        Claimed::new(self, window, rank, ranks)?.join(self)
    }
}
