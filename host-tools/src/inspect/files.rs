//! Finding the links and groups in a folder.

use super::host::is_claimed;
use crate::window::{HostWindow, Listing, Mapped, Memory, OpenOptions, Window};
use dataflag_core::link::{Header, Layout, Side};
use dataflag_core::wire::link::RING;
use dataflag_core::{Error, HeaderError, WindowKind};
use std::io::{ErrorKind, Read};
use std::{fs, path::Path};

impl Listing {
    /// The files in `folder` that start with a header, and those that may not be read.
    ///
    /// ```
    /// let folder = tempfile::tempdir()?;
    /// dataflag::Options::new().create(folder.path().join("link0"))?;
    /// let found = dataflag::window::Listing::files(folder.path())?;
    /// assert_eq!(found[0].description, "link: auto, 64 slots of 16384 B; not locked");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn files(folder: &Path) -> std::io::Result<Vec<Self>> {
        let mut paths: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        Ok(paths.iter().filter_map(|path| Self::file(path)).collect())
    }

    fn file(path: &Path) -> Option<Self> {
        // Other programs' files are read and not mapped, since they may shrink at any moment.
        let size = path.metadata().ok().filter(fs::Metadata::is_file)?.len();
        let mut front = [0; RING];
        match fs::File::open(path).and_then(|mut file| file.read_exact(&mut front)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && size >= RING as u64 => {
                let description = format!("may be a link, but cannot be read: {error}");
                return Some(Self::new("file", path.display(), Some(size), description));
            }
            read => read.ok()?,
        }
        let copy = Memory::<RING>::new();
        let Ok(()) = copy.window().write(0, &front);
        let description = match Header::read(&copy.window()) {
            Ok(Header { layout: Layout { protocol, slots, slot_size, .. }, .. }) => {
                format!("link: {protocol}, {slots} slots of {slot_size} B; {}", holders(path)?)
            }
            Err(Error::Header(HeaderError::Kind(WindowKind::GROUP))) => "group".to_owned(),
            Err(Error::Header(HeaderError::Zeros | HeaderError::Ones | HeaderError::Magic(_))) => {
                return None;
            }
            Err(error) => error.to_string(),
        };
        Some(Self::new("file", path.display(), Some(size), description))
    }
}

/// Which sides of the link in the file at `path` are in use by a process.
fn holders(path: &Path) -> Option<&'static str> {
    let file = Mapped::open_part(path, &OpenOptions::new().read_only()).ok()?;
    let files = [file.backing(), None];
    let held = |side| is_claimed(&files, side as u8) == Some(true);
    Some(match [Side::A, Side::B].map(held) {
        [true, true] => "both sides in use",
        [true, false] => "side a in use",
        [false, true] => "side b in use",
        [false, false] => "not locked",
    })
}
