//! How to join a group.

use super::{Algorithm, Group, Layout, watch::Watcher};
use crate::window::{Backing, HostWindow, Mapped};
use crate::{Config, Error, ErrorKind, Protocol, Result, protocol::Choice};
use dataflag_core::group::{self as bare, Header, Join};
use dataflag_core::wait::{Stop, Wait};
use dataflag_core::{Error as CoreError, HeaderError};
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
    config: Config,
    protocol: Protocol,
    slots: Option<usize>,
    slot_size: Option<usize>,
    lla2a_size: Option<usize>,
    algorithm: Algorithm,
    timeout: Option<Duration>,
    cancel: Option<Arc<AtomicBool>>,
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
        let (path, mut layout) = (path.as_ref(), self.layout(ranks));
        layout.link = crate::link::layout_for::<P>(layout.link);
        layout.check()?;
        check_rank(rank, ranks)?;
        Mapped::create(path, layout.window_size(), |window| Ok(bare::format(window, &layout)?))?;
        let window = Mapped::open(path)?;
        if let Err(bare::Error::Link(CoreError::Header(why))) = Header::read(&window) {
            let message = match why {
                HeaderError::Kind(kind) => format!("{} holds {kind}, not a group", path.display()),
                _ => format!("{}: {why}", path.display()),
            };
            return Err(Error::new(ErrorKind::Io, message));
        }
        self.join_window_as(window, rank, ranks)
    }

    /// Joins as `rank` of `ranks` in any `window` that is [formatted](bare::format) as a group.
    pub fn join_window<W: HostWindow>(
        &self,
        window: W,
        rank: usize,
        ranks: usize,
    ) -> Result<Group<W>> {
        self.join_window_as(window, rank, ranks)
    }

    fn join_window_as<W: HostWindow, P: Choice>(
        &self,
        window: W,
        rank: usize,
        ranks: usize,
    ) -> Result<Group<W, P>> {
        let layout = Header::read(&window)?.layout;
        let lla2a_size = self.lla2a_size.unwrap_or(layout.lla2a_size);
        for (setting, ours, header) in
            [("group size", ranks, layout.ranks), ("LLA2A size", lla2a_size, layout.lla2a_size)]
        {
            if ours != header {
                let message = format!(
                    "{setting} mismatch: this rank wants {ours}, but the window has {header}"
                );
                return Err(Error::new(ErrorKind::Usage, message));
            }
        }
        check_rank(rank, ranks)?;

        let (backing, mut config) = (window.backing(), self.config.entropy(crate::link::entropy()));
        let claim = backing.as_ref().map(|file| file.claim(rank as u8)).transpose()?;
        if let (Some(file), Some(claim)) = (&backing, &claim)
            && !claim.try_take()?
        {
            let message = format!("rank {rank} of {} is already in use", file.path().display());
            return Err(Error::new(ErrorKind::Usage, message));
        }
        if backing.as_ref().is_some_and(Backing::reveals_death) {
            config = config.holds_lock();
        }
        let mut join = Box::new(Join::new(window.clone(), rank, ranks, config)?);
        let mut watch = Watcher::new(window, ranks, claim, self.timeout, self.cancel.clone());
        let mut still_there = Ok(());
        let joined = join.join(&mut |round| {
            if let Some(file) = backing.as_ref().filter(|_| watch.is_due()) {
                still_there = file.check_still_there();
            }
            if still_there.is_ok() { watch.pause(round) } else { Err(Stop::Cancelled) }
        });
        let group = joined.map_err(|error| still_there.err().unwrap_or(error.into()))?;
        Ok(Group { group: Box::new(group), watch, algorithm: self.algorithm })
    }
}

fn check_rank(rank: usize, ranks: usize) -> Result<()> {
    if rank < ranks {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Usage, format!("a group of {ranks} has no rank {rank}")))
}
