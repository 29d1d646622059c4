//! Finding the links and groups in a folder.

use super::host::is_claimed;
use crate::window::{Backing, HostWindow, Listing, Memory, Occupant, Spec, Survey, Window};
use dataflag_core::link::{Header, Side};
use dataflag_core::wire::{gpu, header::IDENTITY, link::RING};
use dataflag_core::{Error, HeaderError, WindowKind};
use std::io::{ErrorKind, Read};
use std::{fmt::Display, fs, path::Path};

impl Listing {
    /// The links and groups in the files of `folder`, and the files that may not be read.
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
        Ok(paths.iter().filter_map(|path| Self::file(path)).flatten().collect())
    }

    /// Every link and group in `window`, which the command line calls `name`.
    #[doc(hidden)]
    pub fn links(name: &Spec, window: &impl HostWindow) -> crate::Result<Vec<Self>> {
        let found = window.survey()?.within(window.size() as u64)?;
        let backing = window.backing();
        Ok(found
            .iter()
            .map(|found| Self::occupant("link", name, found, backing.as_ref()))
            .collect())
    }

    fn occupant(
        kind: &'static str,
        name: impl Display,
        found: &Occupant,
        file: Option<&Backing>,
    ) -> Self {
        let description = match file.filter(|_| found.is_link()) {
            Some(file) => format!("{found}; {}", holders(file.further(found.offset))),
            None => found.to_string(),
        };
        Self { offset: found.offset, ..Self::new(kind, name, Some(found.size), description) }
    }

    fn file(path: &Path) -> Option<Vec<Self>> {
        // Other programs' files are read and not mapped, since they may shrink at any moment.
        let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
        let size = metadata.len();
        let whole = |description| Self::new("file", path.display(), Some(size), description);
        let mut front = [0; RING];
        match fs::File::open(path).and_then(|mut file| file.read_exact(&mut front)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && size >= RING as u64 => {
                return Some(vec![whole(format!("may be a link, but cannot be read: {error}"))]);
            }
            read => read.ok()?,
        }
        let copy = Memory::<RING>::new();
        let Ok(()) = copy.window().write(0, &front);
        if front.starts_with(b"DFLG") && front[IDENTITY + 2] == gpu::KIND {
            return Some(vec![whole("GPU group".to_owned())]);
        }
        let mut listings = Vec::new();
        let mut searched = size;
        match Header::read(&copy.window()) {
            Ok(_) | Err(Error::Header(HeaderError::Kind(WindowKind::GROUP))) => {}
            Err(Error::Header(HeaderError::Zeros | HeaderError::Ones | HeaderError::Magic(_))) => {
                searched = FOREIGN_SEARCH;
            }
            Err(error) => listings.push(whole(error.to_string())),
        }
        let backing = Backing::new(path, &metadata, 0);
        let found = Survey::of_file(path, 0).and_then(|file| file.within(searched)).ok()?;
        // A damaged header is followed by side b's, which is no link of its own.
        let damaged = !listings.is_empty();
        for found in found.iter().filter(|found| !damaged || found.offset != found.size) {
            listings.push(Self::occupant("file", path.display(), found, Some(&backing)));
        }
        if let [only] = &mut listings[..] {
            only.size = Some(size);
        }
        Some(listings)
    }
}

/// How much is searched of a file that does not start with a header.
const FOREIGN_SEARCH: u64 = 64 << 20;

/// Which sides of the link in `file` are in use by a process.
fn holders(file: Backing) -> &'static str {
    let files = [Some(file), None];
    let held = |side| is_claimed(&files, side as u8) == Some(true);
    match [Side::A, Side::B].map(held) {
        [true, true] => "both sides in use",
        [true, false] => "side a in use",
        [false, true] => "side b in use",
        [false, false] => "not locked",
    }
}
