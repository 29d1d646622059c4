//! File locks that give each end an exclusive claim, and reveal its death at once.

#![allow(unsafe_code)]

use crate::{Error, ErrorKind, Result, Side};
use dataflag_core::wire;
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

/// The file behind a window, and where the window starts in it.
#[derive(Clone, Debug)]
pub struct Backing {
    path: PathBuf,
    identity: sys::Identity,
    offset: u64,
    regular: bool,
}

impl Backing {
    pub(crate) fn new(path: &Path, metadata: &Metadata, offset: u64) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self { path, identity: sys::identity(metadata), offset, regular: metadata.is_file() }
    }

    /// The backing of device memory, even where its file looks like a regular one, as in sysfs.
    pub(super) fn of_device(path: &Path, metadata: &Metadata, offset: u64) -> Self {
        Self { regular: false, ..Self::new(path, metadata, offset) }
    }

    /// The backing of a window that starts `bytes` further on.
    pub(crate) fn further(&self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self.clone() }
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether every process that shares the memory sees the same locks. Behind a device file the
    /// peer may be on another machine, so there locks only keep this host's processes apart.
    pub(crate) fn reveals_death(&self) -> bool {
        self.regular
    }

    /// Fails if the path no longer leads to this file, so that no peer will ever find it.
    pub(crate) fn check_still_there(&self) -> Result<()> {
        if self.path.metadata().is_ok_and(|now| sys::identity(&now) == self.identity) {
            return Ok(());
        }
        Err(self.replaced())
    }

    fn replaced(&self) -> Error {
        Error::new(ErrorKind::Io, format!("{} was deleted or replaced", self.path.display()))
    }

    /// Claims `side` of the link, unless another process has.
    pub(crate) fn lock_side(&self, side: Side) -> Result<Claim> {
        self.claim(side as u8)?.lock(format_args!("side {side}"))
    }

    /// A handle on the claim of `end`, a side or a rank. It holds nothing yet.
    #[doc(hidden)]
    pub fn claim(&self, end: u8) -> Result<Claim> {
        let cannot_lock = || Error::io(format!("cannot lock {}", self.path.display()));
        // Locks belong to an open file, so each handle opens its own. Looking needs no writing.
        let file = File::options().read(true).write(true).open(&self.path);
        let file = file.or_else(|_| File::open(&self.path)).map_err(cannot_lock())?;
        if sys::identity(&file.metadata().map_err(cannot_lock())?) != self.identity {
            return Err(self.replaced());
        }
        let byte = wire::lock_byte(self.offset, end);
        Ok(Claim { file, byte, path: self.path.clone() })
    }
}

/// The lock of one end of a window. Dropping it, or dying, lets go of it.
#[derive(Debug)]
#[doc(hidden)]
pub struct Claim {
    file: File,
    byte: u64,
    path: PathBuf,
}

impl Claim {
    /// Locks the end, which the error calls `name` if another handle has it.
    pub(crate) fn lock(self, name: std::fmt::Arguments<'_>) -> Result<Self> {
        if self.try_lock()? {
            return Ok(self);
        }
        let message = format!("{name} of {} is already in use", self.path.display());
        Err(Error::new(ErrorKind::Usage, message))
    }

    /// Locks the end if it is free, and says whether it was.
    pub fn try_lock(&self) -> Result<bool> {
        sys::try_lock(&self.file, self.byte).map_err(|error| self.failed(error))
    }

    /// Whether another handle, in any process, holds the lock.
    pub fn is_locked(&self) -> Result<bool> {
        sys::is_locked(&self.file, self.byte).map_err(|error| self.failed(error))
    }

    /// Like [`Claim::is_locked`], for any `end` of the same window. It does not need the path.
    pub(crate) fn is_end_locked(&self, end: u8) -> Result<bool> {
        sys::is_locked(&self.file, self.byte_of(end)).map_err(|error| self.failed(error))
    }

    /// Takes a second lock, which says that the window now shows this holder's state, and no longer
    /// that of an earlier holder.
    pub(crate) fn announce(&self) -> Result<()> {
        let byte = self.byte ^ wire::LOCK_ANNOUNCED;
        sys::try_lock(&self.file, byte).map(drop).map_err(|error| self.failed(error))
    }

    /// Whether another handle holds `end`, and has [announced](Claim::announce) itself.
    pub(crate) fn is_end_announced(&self, end: u8) -> Result<bool> {
        sys::is_locked(&self.file, self.byte_of(end) ^ wire::LOCK_ANNOUNCED)
            .map_err(|error| self.failed(error))
    }

    fn byte_of(&self, end: u8) -> u64 {
        self.byte & !0xFF | u64::from(end)
    }

    fn failed(&self, error: std::io::Error) -> Error {
        Error::io(format!("cannot lock {}", self.path.display()))(error)
    }
}

#[cfg(unix)]
pub(super) mod sys {
    use std::os::{fd::AsRawFd, unix::fs::MetadataExt};
    use std::{fs::File, fs::Metadata, io};

    pub(super) type Identity = (u64, u64);

    pub(super) fn identity(metadata: &Metadata) -> Identity {
        (metadata.dev(), metadata.ino())
    }

    /// Runs a command of the locks that belong to an open file, rather than to a process.
    fn control(
        file: &File,
        command: libc::c_int,
        kind: libc::c_short,
        byte: u64,
    ) -> io::Result<libc::flock> {
        // SAFETY: `flock` is plain integers, for which zero is valid.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind;
        lock.l_whence = libc::SEEK_SET as _;
        (lock.l_start, lock.l_len) = (byte as _, 1);
        // SAFETY: the descriptor is open, and both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        }
    }

    pub(super) fn try_lock(file: &File, byte: u64) -> io::Result<bool> {
        match control(file, libc::F_OFD_SETLK, libc::F_WRLCK as _, byte) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            locked => locked.map(|_| true),
        }
    }

    pub(crate) fn share_lock(file: &File, byte: u64) -> io::Result<()> {
        control(file, libc::F_OFD_SETLK, libc::F_RDLCK as _, byte).map(drop)
    }

    pub(crate) fn is_locked(file: &File, byte: u64) -> io::Result<bool> {
        let other = control(file, libc::F_OFD_GETLK, libc::F_WRLCK as _, byte)?;
        Ok(other.l_type != libc::F_UNLCK as libc::c_short)
    }
}

#[cfg(windows)]
mod sys {
    use std::os::windows::io::AsRawHandle;
    use std::{fs::File, fs::Metadata, io, time::Duration};
    use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
    use windows_sys::Win32::Storage::FileSystem::{
        LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
    };
    use windows_sys::Win32::System::IO::OVERLAPPED;

    pub(super) type Identity = Option<std::time::SystemTime>;

    pub(super) fn identity(metadata: &Metadata) -> Identity {
        metadata.created().ok()
    }

    fn lock(file: &File, byte: u64, flags: u32) -> io::Result<bool> {
        let mut at = OVERLAPPED::default();
        at.Anonymous.Anonymous.Offset = byte as u32;
        at.Anonymous.Anonymous.OffsetHigh = (byte >> 32) as u32;
        let flags = flags | LOCKFILE_FAIL_IMMEDIATELY;
        // SAFETY: the handle is open and synchronous, so `at` is not used after the call.
        if unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &raw mut at) } != 0 {
            return Ok(true);
        }
        match io::Error::last_os_error() {
            error if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION as i32) => Ok(false),
            error => Err(error),
        }
    }

    /// Tries more than once, because [`is_locked`] holds the lock for a moment.
    pub(super) fn try_lock(file: &File, byte: u64) -> io::Result<bool> {
        for _ in 0..10 {
            if lock(file, byte, LOCKFILE_EXCLUSIVE_LOCK)? {
                return Ok(true);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(false)
    }

    pub(super) fn is_locked(file: &File, byte: u64) -> io::Result<bool> {
        let free = lock(file, byte, 0)?;
        let (handle, low, high) = (file.as_raw_handle(), byte as u32, (byte >> 32) as u32);
        // SAFETY: the handle is open.
        if free && unsafe { UnlockFile(handle, low, high, 1, 0) } == 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(!free)
    }
}
