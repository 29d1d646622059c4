//! Making a window file that appears whole or not at all.

use super::allocate::resize;
use super::name_lock::{NameLock, folder_of, name_hash};
use super::{Mapped, OpenOptions};
use crate::{Error, Result};
use std::time::{Duration, Instant};
use std::{fs, fs::File, io, path::Path, path::PathBuf, thread};

/// How long to wait for another process to create a window: this, and a second for each 64 MiB.
/// One that takes longer is probably stopped.
const CREATOR_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait on a full disk, in case a killed creator's space is about to be freed.
const RECLAIM_DELAY: Duration = Duration::from_millis(250);

impl Mapped {
    /// Makes a file of `size` zero bytes with mode 0600, and lets `prepare` fill it in.
    ///
    /// It gets its name only after that, and only if the name is free, so nobody sees half a window.
    /// Of processes that race, one makes the file and the others wait for it, so that the space is
    /// allocated once. Returns whether this call made the file.
    pub fn create(
        path: impl AsRef<Path>,
        size: usize,
        prepare: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<bool> {
        let path = path.as_ref();
        if exists(path) {
            return Ok(false);
        }
        let deadline = Instant::now() + CREATOR_TIMEOUT + Duration::from_secs(size as u64 >> 26);
        let _lock = NameLock::lock(path, || !exists(path) && Instant::now() < deadline);
        Self::create_locked(path, size, prepare)
    }

    /// Like [`Mapped::create`], for a caller that holds the [`NameLock`] or has given up on it.
    pub(crate) fn create_locked(
        path: &Path,
        size: usize,
        prepare: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<bool> {
        let cannot_create = || Error::io(format!("cannot create {}", path.display()));
        if exists(path) {
            return Ok(false);
        }
        let draft = Draft::beside(path).map_err(cannot_create())?;
        let allocated = resize(&draft.file, size as u64).or_else(|error| {
            if error.kind() != io::ErrorKind::StorageFull {
                return Err(error);
            }
            // A killed process may lose its lock a moment before its space.
            thread::sleep(RECLAIM_DELAY);
            resize(&draft.file, size as u64)
        });
        allocated.map_err(cannot_create())?;
        prepare(&Self::map(&draft.file, path, &OpenOptions::default())?)?;
        match draft.publish(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists || exists(path) => Ok(false),
            named => named.map(|()| true).map_err(cannot_create()),
        }
    }

    /// Gives an existing file the length `size`. Nobody may have more than that of it mapped.
    pub(crate) fn resize(path: &Path, size: usize) -> Result<()> {
        let file = File::options().read(true).write(true).open(path);
        let resized = file.and_then(|file| resize(&file, size as u64));
        resized.map_err(Error::io(format!("cannot resize {}", path.display())))
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// A file that does not have its name yet.
struct Draft {
    file: File,
    /// Its temporary name, on systems that have no nameless files.
    temporary: Option<PathBuf>,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Self> {
        let folder = folder_of(path);
        // A nameless file leaves nothing behind if this process is killed.
        #[cfg(target_os = "linux")]
        if Path::new("/proc/self/fd").exists() {
            use rustix::fs::{Mode, OFlags};
            let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
            if let Ok(file) = rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR) {
                return Ok(Self { file: file.into(), temporary: None });
            }
        }
        // Any earlier draft of this window is that of a creator that was killed.
        let prefix = format!(".dataflag-{:08x}-", name_hash(path));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(&prefix) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let temporary = folder.join(format!("{prefix}{:08x}", crate::hash::entropy()));
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Self { file: options.open(&temporary)?, temporary: Some(temporary) })
    }

    /// Links the file to `path`, unless that exists.
    fn publish(&self, path: &Path) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if self.temporary.is_none() {
            use rustix::fs::{AtFlags, CWD, linkat};
            let own = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.file));
            return Ok(linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        }
        fs::hard_link(self.temporary.as_ref().ok_or(io::ErrorKind::NotFound)?, path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            // There is nothing more to do about a name that cannot be removed.
            let _ = fs::remove_file(temporary);
        }
    }
}
