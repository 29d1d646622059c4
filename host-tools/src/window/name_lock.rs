//! A lock on a file's name, so that one process at a time creates or removes the file.

use crate::hash::stable_hash;
use std::{fs::File, io, path::Path, thread, time::Duration};

#[cfg(unix)]
use super::lock::Held;
#[cfg(windows)]
type Held = File;

/// The lock of a name, whether or not a file has it. It leaves nothing behind if its holder dies.
#[derive(Debug)]
pub(crate) struct NameLock {
    _held: Option<Held>,
}

impl NameLock {
    /// Locks the name `path`, and waits for as long as `keep_waiting` says.
    ///
    /// Where the folder allows no locks, every caller gets one at once.
    pub(crate) fn lock(path: &Path, mut keep_waiting: impl FnMut() -> bool) -> Option<Self> {
        loop {
            match try_lock(folder_of(path), name_hash(path)) {
                Ok(None) if keep_waiting() => {}
                Ok(None) => return None,
                locked => return Some(Self { _held: locked.ok().flatten() }),
            }
            // Two that try at the same moment can both lose, so each waits a different time.
            thread::sleep(Duration::from_micros(u64::from(200 + crate::hash::entropy() % 4000)));
        }
    }
}

/// The folder that holds `path`.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(".".as_ref())
}

/// A number below 2³⁰ for the last part of `path`, which fits a 32-bit host's file offsets.
pub(super) fn name_hash(path: &Path) -> u64 {
    stable_hash(path.file_name().unwrap_or_default().as_encoded_bytes()) % (1 << 30)
}

/// Locks one byte of the folder.
#[cfg(unix)]
fn try_lock(folder: &Path, name: u64) -> io::Result<Option<Held>> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    Held::try_lock_folder(|| Ok(File::from(rustix::fs::open(folder, flags, Mode::empty())?)), name)
}

/// Opens, without sharing, a file that the system deletes when it is closed.
#[cfg(windows)]
fn try_lock(folder: &Path, name: u64) -> io::Result<Option<Held>> {
    use std::os::windows::fs::OpenOptionsExt;
    use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
    use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_DELETE_ON_CLOSE;
    let mut options = File::options();
    options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
    match options.open(folder.join(format!(".dataflag-{name:08x}.lock"))) {
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32) => Ok(None),
        opened => opened.map(Some),
    }
}
