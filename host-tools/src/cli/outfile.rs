//! The file behind an output flag. Every command writes through it, so that none destroys data.
//!
//! A window is refused. A file that has contents is replaced only by a whole result, which grows in
//! a draft beside it. A new or empty file, a pipe and a device are written directly.

use crate::error::bail;
use crate::files;
use anyhow::{Context, Result};
use dataflag::core::{Error as CoreError, HeaderError, link::Header};
use dataflag::{inspect::Inspector, window::Spec};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

/// An output that is being written. If it is dropped, what it has so far is kept.
#[derive(Debug)]
pub(crate) struct OutFile {
    file: File,
    path: PathBuf,
    /// Where `file` is, if it is a draft.
    draft: Option<PathBuf>,
    /// Whether it may replace a window that no process uses.
    force: bool,
}

/// Fails if `path` is one of the command's own `windows`, which need not exist yet.
pub(crate) fn check_not_among<'a>(
    path: &Path,
    windows: impl IntoIterator<Item = &'a Spec>,
) -> Result<()> {
    if files::is_among(path, windows) {
        bail!(
            Usage,
            "{} is a window, and the output would replace the window itself",
            path.display()
        );
    }
    Ok(())
}

/// Fails if `path` cannot or must not be written. It changes nothing, so call it before the work.
pub(crate) fn check(path: &Path) -> Result<()> {
    check_with(path, false)
}

fn check_with(path: &Path, force: bool) -> Result<()> {
    let name = path.display();
    if path.is_dir() {
        bail!(Io, "cannot write {name}: it is a directory");
    }
    if !files::folder_of(path).is_dir() {
        bail!(Io, "cannot write {name}: its directory does not exist");
    }
    if !path.is_file() {
        return Ok(());
    }
    if !force && is_window(path) {
        bail!(Usage, "{name} is a window; name another file for the output");
    }
    let file = File::options().write(true).open(path).with_context(|| cannot_write(path))?;
    if is_locked(&file) {
        bail!(Usage, "{name} is in use by another process; name another file for the output");
    }
    Ok(())
}

/// Whether a file starts with the header of a link or a group, and is no dump.
pub(crate) fn is_window(path: &Path) -> bool {
    use HeaderError::{Features, Kind, Version};
    files::map(path).is_some_and(|file| {
        matches!(
            Header::read(&file),
            Ok(_) | Err(CoreError::Header(Kind(_) | Version(_) | Features(_)))
        ) && Inspector::new(file).is_dump() != Ok(true)
    })
}

/// Whether an end holds its lock, for a window at any offset in the file.
#[cfg(unix)]
fn is_locked(file: &File) -> bool {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    let start = dataflag::core::wire::lock_byte(0, 0);
    let ends = Flock { start, ..FlockType::WriteLock.into() };
    fcntl_getlk(file, &ends).is_ok_and(|holder| holder.is_some())
}

/// Windows itself refuses to replace a file that is mapped.
#[cfg(not(unix))]
fn is_locked(_: &File) -> bool {
    false
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Makes `bytes` the contents of the file at `path`. They are a report, so the umask decides who may read a new one.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut output = OutFile::open(path, false, 0o666)?;
    match output.write_all(bytes) {
        Ok(()) => output.finish(),
        Err(error) => {
            output.discard();
            Err(error).context(cannot_write(path))
        }
    }
}

impl OutFile {
    /// Starts an output that passes [`check`]. A new file has mode 0600.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Self::create_with(path, false)
    }

    /// With `force`, it replaces even a window, if no process uses that.
    pub(crate) fn create_with(path: &Path, force: bool) -> Result<Self> {
        Self::open(path, force, 0o600)
    }

    fn open(path: &Path, force: bool, #[allow(unused_variables)] mode: u32) -> Result<Self> {
        check_with(path, force)?;
        let mut options = File::options();
        options.write(true).create(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        let start = || -> io::Result<Self> {
            let file = options.open(path)?;
            let old = file.metadata()?;
            if !old.is_file() || old.len() == 0 {
                return Ok(Self { file, path: path.into(), draft: None, force });
            }
            let (file, draft) = draft_for(&path.canonicalize()?)?;
            Ok(Self { file, path: path.into(), draft: Some(draft), force })
        };
        start().with_context(|| cannot_write(path))
    }

    /// Whether this is a regular file, so that a write never blocks for long.
    pub(crate) fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// Declares the result whole, and lets it replace the old file.
    pub(crate) fn finish(mut self) -> Result<()> {
        let Some(draft) = self.draft.clone() else { return Ok(()) };
        // The path may have become a window meanwhile.
        let replaced =
            check_with(&self.path, self.force).and_then(|()| Ok(self.replace_with(&draft)?));
        replaced.with_context(|| {
            format!("cannot replace {}; the result is in {}", self.path.display(), draft.display())
        })
    }

    fn replace_with(&mut self, draft: &Path) -> io::Result<()> {
        // A symbolic link stays, and its target is replaced.
        let target = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        if let Ok(old) = target.metadata() {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away.
                let _ = fchown(&self.file, Some(old.uid()), Some(old.gid()));
            }
            self.file.set_permissions(old.permissions())?;
        }
        self.file.sync_all()?;
        if fs::rename(draft, &target).is_ok() {
            return Ok(());
        }
        // The file is a mount point, or its folder is read-only. The draft outlasts the copying.
        self.file.rewind()?;
        let mut old = File::create(&target)?;
        io::copy(&mut self.file, &mut old)?;
        old.sync_all()?;
        fs::remove_file(draft)
    }

    /// Ends an output whose source failed with `error`, and adds where its bytes are kept.
    pub(crate) fn keep_partial(self, error: anyhow::Error) -> anyhow::Error {
        let written = self.file.metadata().ok().filter(fs::Metadata::is_file);
        let Some(len) = written.map(|file| file.len()).filter(|&len| len != 0) else {
            self.discard();
            return error;
        };
        let path = self.path.display();
        error.context(match &self.draft {
            None => format!("{path} has only the first {len} B"),
            Some(draft) => {
                format!("{path} is unchanged, and {} has the first {len} B", draft.display())
            }
        })
    }

    /// Ends an output of which a part is worth nothing.
    pub(crate) fn discard(self) {
        if let Some(draft) = &self.draft {
            // The caller has an error to report already.
            let _ = fs::remove_file(draft);
        }
    }
}

/// Makes `NAME.XXXXXX.partial` beside `target`, or else in the temporary folder.
fn draft_for(target: &Path) -> io::Result<(File, PathBuf)> {
    // A name has at most 255 bytes.
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let prefix: String = name.chars().take(48).chain(['.']).collect();
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix).suffix(".partial");
    let draft = builder.tempfile_in(files::folder_of(target)).or_else(|_| builder.tempfile())?;
    Ok(draft.keep()?)
}

impl Write for OutFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
