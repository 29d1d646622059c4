//! The ordinary files that commands read. `outfile` writes them.

use anyhow::{Context, Result};
use dataflag::window::{Mapped, OpenOptions, Spec};
use std::io::Read;
use std::{fs::File, path::Path};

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

/// Whether `path` is one of `windows`. It need not exist yet.
pub(crate) fn is_among<'a>(path: &Path, windows: impl IntoIterator<Item = &'a Spec>) -> bool {
    let resolve = |path: &Path| {
        let in_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_folder)
    };
    let Some(path) = resolve(path) else { return false };
    windows
        .into_iter()
        .any(|spec| matches!(spec, Spec::Path(own) if resolve(own).as_ref() == Some(&path)))
}
