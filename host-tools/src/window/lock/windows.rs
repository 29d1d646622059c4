//! Windows' locks. They belong to a handle, which no child inherits.

#![allow(unsafe_code)]

use std::os::windows::io::AsRawHandle;
use std::{fs::File, fs::Metadata, io, path::PathBuf};
use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

pub(super) type Identity = Option<std::time::SystemTime>;

pub(super) fn identity(metadata: &Metadata) -> Identity {
    metadata.created().ok()
}

/// An open file through which to look at locks.
#[derive(Debug)]
pub(super) struct Descriptor(File);

impl Descriptor {
    pub(super) fn new(file: File) -> io::Result<Self> {
        Ok(Self(file))
    }

    /// Windows programs do not close handles that they did not open.
    pub(super) fn is_intact(&self) -> bool {
        true
    }

    pub(super) fn other_paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The only way to look is to hold a shared lock for a moment.
    pub(super) fn is_locked(&self, byte: u64) -> io::Result<bool> {
        let free = lock(&self.0, byte, 0)?;
        if free {
            unlock(&self.0, byte)?;
        }
        Ok(!free)
    }
}

/// A lock on one byte. Dropping it lets go.
#[derive(Debug)]
pub(super) struct Held {
    file: File,
    byte: u64,
}

impl Held {
    pub(super) fn try_lock(
        open: impl FnOnce() -> io::Result<File>,
        byte: u64,
        _mappable: bool,
    ) -> io::Result<Option<Self>> {
        let file = open()?;
        Ok(lock(&file, byte, LOCKFILE_EXCLUSIVE_LOCK)?.then(|| Self { file, byte }))
    }

    pub(super) fn is_certain(&self) -> bool {
        true
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Closing the handle lets go too, but only when the system gets round to it.
        let _ = unlock(&self.file, self.byte);
    }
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

fn unlock(file: &File, byte: u64) -> io::Result<()> {
    // SAFETY: the handle is open.
    match unsafe { UnlockFile(file.as_raw_handle(), byte as u32, (byte >> 32) as u32, 1, 0) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
