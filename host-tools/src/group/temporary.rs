//! A job's window that has a name only until all its ranks have found it.
//!
//! Creating the file and claiming a rank in it happen under the lock of its name, and so does
//! removing it. So whoever holds that lock and finds no rank claimed has found a leftover.

use super::Options;
use super::join::{self, Claimed};
use crate::window::{Backing, HostWindow, Mapped, NameLock};
use crate::{Error, ErrorKind, Result, protocol::Choice};
use dataflag_core::Error as CoreError;
use dataflag_core::group::{self as bare, Header};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

/// How long a removal waits for the lock of the name. A later job removes what that leaves.
const PATIENCE: Duration = Duration::from_secs(5);

/// The name of a job's window. Dropping it removes the file, unless a rank is still claimed there.
#[derive(Debug)]
pub(super) struct Temporary {
    path: PathBuf,
    /// The file in which this rank is claimed.
    file: Option<Backing>,
}

impl Temporary {
    /// The name in `folder` of the window of the job of `options`.
    pub(super) fn new(folder: &Path, options: &Options) -> Self {
        Self { path: folder.join(format!("{}{:016x}", prefix(), options.job)), file: None }
    }

    /// Creates the window unless another rank has, and claims `rank` in it.
    pub(super) fn claim<W: HostWindow + From<Mapped>, P: Choice>(
        &mut self,
        options: &Options,
        rank: usize,
        ranks: usize,
    ) -> Result<Claimed<W>> {
        let layout = join::new_layout::<P>(options, rank, ranks)?;
        if rank == 0 {
            remove_leftovers(crate::window::folder_of(&self.path));
        }
        let _lock = self.lock(options)?;
        // An earlier run of the job may have left a window with another layout.
        remove_if_leftover(&self.path);
        Mapped::create_locked(&self.path, layout.window_size(), |window| {
            Ok(bare::format(window, &layout)?)
        })?;
        if !is_private(&self.path) {
            let message = format!("{} is not a private file of this user", self.path.display());
            return Err(Error::new(ErrorKind::Io, message));
        }
        let window = join::open(&self.path)?;
        let file = window.backing();
        let claimed = Claimed::new(options, window.into(), rank, ranks)?;
        self.file = file;
        Ok(claimed)
    }

    /// Takes the name from the file in which this rank is claimed. The window lives on.
    pub(super) fn unlink(&self) {
        // The name may already belong to the window of the job's next join.
        let has_name = || self.file.as_ref().is_some_and(|file| file.check_still_there().is_ok());
        let start = Instant::now();
        let lock = NameLock::lock(&self.path, || has_name() && start.elapsed() < PATIENCE);
        if lock.is_some() && has_name() {
            // A name that cannot be removed harms no rank.
            let _ = fs::remove_file(&self.path);
        }
    }

    fn lock(&self, options: &Options) -> Result<NameLock> {
        let start = Instant::now();
        let cancelled = || options.settings.is_cancelled();
        let in_time = || options.settings.timeout.is_none_or(|timeout| start.elapsed() < timeout);
        match NameLock::lock(&self.path, || !cancelled() && in_time()) {
            Some(lock) => Ok(lock),
            None if cancelled() => Err(Error::Link(CoreError::Cancelled)),
            None => {
                let path = self.path.display();
                let message = format!("timed out waiting for another rank to create {path}");
                Err(Error::new(ErrorKind::Peer, message))
            }
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let start = Instant::now();
        let keep_waiting = || self.path.exists() && start.elapsed() < PATIENCE;
        if let Some(_lock) = NameLock::lock(&self.path, keep_waiting) {
            remove_if_leftover(&self.path);
        }
    }
}

/// Where the window of a launcher's job goes.
pub(super) fn default_folder() -> PathBuf {
    let memory = Path::new("/dev/shm");
    match env::var_os("DATAFLAG_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => folder.into(),
        None if memory.is_dir() => memory.into(),
        None => env::temp_dir(),
    }
}

/// Removes this user's windows whose ranks were all killed before they had joined.
fn remove_leftovers(folder: &Path) {
    let prefix = prefix();
    let is_job = |job: &str| job.len() == 16 && job.bytes().all(|digit| digit.is_ascii_hexdigit());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix(&prefix))
            .is_some_and(is_job)
            && let Some(_lock) = NameLock::lock(&entry.path(), || false)
        {
            remove_if_leftover(&entry.path());
        }
    }
}

/// Removes the file if it is this user's, and holds a group in which no rank is claimed.
fn remove_if_leftover(path: &Path) {
    let is_unclaimed = || {
        let window = Mapped::open(path).ok()?;
        let ranks = Header::read(&window).ok()?.layout.ranks;
        let locks = window.backing()?.claim(0).ok()?;
        Some((0..ranks).all(|rank| locks.is_end_locked(rank as u8).is_ok_and(|taken| !taken)))
    };
    if is_private(path) && is_unclaimed() == Some(true) {
        // A name that cannot be removed harms no rank.
        let _ = fs::remove_file(path);
    }
}

/// How the names of this user's windows start.
fn prefix() -> String {
    #[cfg(unix)]
    return format!("dataflag-job-{}-", rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    "dataflag-job-".into()
}

/// Whether `path` is a plain file that only this user can open.
fn is_private(path: &Path) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return false };
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
            return false;
        }
    }
    metadata.is_file()
}
