//! How to join a group.

use super::join::{self, Claimed};
use super::{Algorithm, Group, Layout};
use crate::settings::{Settings, setters};
use crate::window::{HostWindow, Mapped};
use crate::{Protocol, Result, hash::stable_hash, protocol::Choice};
use dataflag_core::group as bare;
use std::path::Path;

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
    pub(super) settings: Settings,
    pub(super) lla2a_size: Option<usize>,
    pub(super) algorithm: Algorithm,
    /// The hash of the job's name, or 0 for none.
    pub(super) job: u64,
}

impl Options {
    /// Options that adopt everything, and wait for as long as the other ranks live.
    pub fn new() -> Self {
        Self::default()
    }

    setters!();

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

    /// The layout of a window that these options create for `ranks`.
    pub fn layout(&self, ranks: usize) -> Layout {
        let mut layout = Layout::new(ranks, Protocol::Auto);
        layout.link = self.settings.shape(layout.link);
        layout.with_lla2a_size(self.lla2a_size.unwrap_or(layout.lla2a_size))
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
        self.join_file(path.as_ref(), rank, ranks)
    }

    /// Like [`Options::join_as`], as a group of any kind of window that can hold a file.
    #[doc(hidden)]
    pub fn join_file<W: HostWindow + From<Mapped>, P: Choice>(
        &self,
        path: &Path,
        rank: usize,
        ranks: usize,
    ) -> Result<Group<W, P>> {
        let layout = join::new_layout::<P>(self, rank, ranks)?;
        Mapped::create(path, layout.window_size(), |window| Ok(bare::format(window, &layout)?))?;
        Claimed::new(self, join::open(path)?.into(), rank, ranks)?.join(self)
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
