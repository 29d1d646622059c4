//! What the operating system knows about a window's users.

use crate::window::Backing;

/// Whether a process holds the lock of a side or a rank, which lies in the file of its own inbox.
pub(super) fn is_claimed(files: &[Option<Backing>; 2], end: u8) -> Option<bool> {
    let taken = |file: &Backing| file.claim(end).and_then(|claim| claim.is_locked()).ok();
    // An end that is reached through a device locks a file of another machine, if any.
    let known = |file: &Backing| taken(file).filter(|&taken| taken || file.reveals_death());
    files.iter().flatten().filter_map(known).max()
}

/// Whether it is a plain file that no process in view maps for writing, as an emulator would.
#[cfg(target_os = "linux")]
pub(super) fn is_unshared(file: &Backing) -> bool {
    use std::{fs, os::unix::fs::MetadataExt};
    let (Ok(metadata), Ok(processes)) = (file.path().metadata(), fs::read_dir("/proc")) else {
        return false;
    };
    let inode = metadata.ino().to_string();
    let shares = |line: &str| {
        let mut fields = line.split_whitespace();
        fields.nth(1).is_some_and(|mode| mode.contains('w') && mode.ends_with('s'))
            && fields.nth(2) == Some(&inode)
    };
    let mut maps = processes.flatten().filter_map(|entry| fs::read(entry.path().join("maps")).ok());
    file.reveals_death() && !maps.any(|maps| String::from_utf8_lossy(&maps).lines().any(shares))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_unshared(_: &Backing) -> bool {
    false
}
