//! Unix's locks that belong to an open file, and a descriptor that the program may close.

#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::os::{fd::AsRawFd, unix::fs::MetadataExt};
use std::path::PathBuf;

pub(super) type Identity = (u64, u64);

pub(super) fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// An open file whose descriptor the program may close or reuse, as with `close_range`.
#[derive(Debug)]
pub(super) struct Descriptor {
    file: ManuallyDrop<File>,
    identity: Identity,
    /// A random position, which tells this open file from any other, even of the same file.
    position: Option<u64>,
}

impl Descriptor {
    pub(super) fn new(mut file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        // It is odd, unlike that of a file that is read in blocks, and fits every file system.
        let wanted = u64::from(crate::hash::entropy() >> 1 | 1 << 30 | 1);
        let moved = metadata.is_file()
            && file.seek(SeekFrom::Start(wanted)).is_ok()
            && file.stream_position().is_ok_and(|position| position == wanted);
        let file = ManuallyDrop::new(file);
        Ok(Self { file, identity: identity(&metadata), position: moved.then_some(wanted) })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Whether the descriptor still stands for this file.
    pub(super) fn is_intact(&self) -> bool {
        match self.position {
            Some(position) => self.file().stream_position().is_ok_and(|now| now == position),
            None => self.file.metadata().is_ok_and(|now| identity(&now) == self.identity),
        }
    }

    /// Paths that may lead to the file after it was renamed or unlinked. Only Linux has any.
    pub(super) fn other_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()];
        let inode = self.identity.1.to_string();
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        for line in String::from_utf8_lossy(&maps).lines() {
            let mut fields = line.split_whitespace();
            if let Some((start, end)) = fields.next().and_then(|range| range.split_once('-'))
                && fields.nth(3) == Some(&inode)
            {
                let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
                // Anyone may read this link, which shows a new name. Following it takes privilege.
                let link = PathBuf::from(format!("/proc/self/map_files/{start}-{end}"));
                paths.extend(link.read_link());
                paths.push(link);
            }
        }
        paths
    }

    /// Whether another open file holds a lock on `byte`.
    pub(super) fn is_locked(&self, byte: u64) -> io::Result<bool> {
        let other = self.control(libc::F_OFD_GETLK, libc::F_WRLCK as _, byte)?;
        Ok(other.l_type != libc::F_UNLCK as libc::c_short)
    }

    pub(super) fn try_lock(&self, byte: u64) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, libc::F_WRLCK as _, byte) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            locked => locked.map(|_| true),
        }
    }

    pub(super) fn share_lock(&self, byte: u64) -> io::Result<()> {
        self.control(libc::F_OFD_SETLK, libc::F_RDLCK as _, byte).map(drop)
    }

    pub(super) fn unlock(&self, byte: u64) -> io::Result<()> {
        self.control(libc::F_OFD_SETLK, libc::F_UNLCK as _, byte).map(drop)
    }

    fn control(
        &self,
        command: libc::c_int,
        kind: libc::c_short,
        byte: u64,
    ) -> io::Result<libc::flock> {
        // SAFETY: `flock` is plain integers, for which zero is valid.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind;
        lock.l_whence = libc::SEEK_SET as _;
        lock.l_start = byte as _;
        lock.l_len = 1;
        // SAFETY: both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // Otherwise the number is free, or stands for a file of the program's.
        if self.is_intact() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) }
        }
    }
}
