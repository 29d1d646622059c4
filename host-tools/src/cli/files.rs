//! The ordinary files that commands read and write.

use anyhow::{Context, Result};
use dataflag::window::{Mapped, OpenOptions};
use std::io::{self, Read, Write};
use std::{fs::File, path::Path};

/// Creates or empties a file. A new one has mode 0600.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.open(path)
}

/// Makes `text` the contents of a file.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let written = create(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Reads the first `limit` bytes of a file, which may be endless.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    read.map(|_| bytes).with_context(|| format!("cannot read {}", path.display()))
}

/// Maps a file for reading, if that is possible.
pub(crate) fn map(path: &Path) -> Option<Mapped> {
    Mapped::open_part(path, &OpenOptions::new().read_only()).ok()
}

/// The directory that `path` lies in.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref())
}
