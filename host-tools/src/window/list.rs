//! The windows that a host has.

use super::{HostWindow, Mapped, Memory, OpenOptions, Window, sysfs};
use crate::Side;
use dataflag_core::{Error, HeaderError, WindowKind, link::Header};
use std::{fmt::Display, fs, io::Read, path::Path};

/// A window that was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Listing {
    /// `pci`, `uio`, `probe`, `cuda` or `file`.
    pub kind: &'static str,
    /// What to write on the command line.
    pub window: String,
    /// Its bytes, where it has a size of its own.
    pub size: Option<u64>,
    /// What it is. Drivers and devices choose parts of this text.
    pub description: String,
}

impl Listing {
    /// A listing with these fields.
    #[doc(hidden)]
    pub fn new(
        kind: &'static str,
        window: impl Display,
        size: Option<u64>,
        description: String,
    ) -> Self {
        Self { kind, window: window.to_string(), size, description }
    }

    /// This host's PCI BARs, UIO maps and debug probes. Their memory is not touched.
    pub fn devices() -> Vec<Self> {
        let listings = sysfs::list_pci().into_iter().chain(sysfs::list_uio());
        #[cfg(feature = "probe")]
        let listings = listings.chain(super::probe::list());
        listings.collect()
    }

    /// The files in `folder` that start with a header.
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
        let (mut front, copy) = ([0; 512], Memory::<512>::new());
        fs::File::open(path).ok()?.read_exact(&mut front).ok()?;
        let Ok(()) = copy.window().write(0, &front);
        let description = match Header::read(&copy.window()) {
            Ok(Header { layout, .. }) => {
                let (protocol, slots, bytes) = (layout.protocol, layout.slots, layout.slot_size);
                format!("link: {protocol}, {slots} slots of {bytes} B; {}", holders(path)?)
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
    let selection = OpenOptions::new().read_only();
    let backing = Mapped::open_part(path, &selection).ok()?.backing()?;
    let held =
        |side| backing.claim(side as u8).and_then(|claim| claim.is_locked()).unwrap_or(false);
    Some(match [Side::A, Side::B].map(held) {
        [true, true] => "both sides in use",
        [true, false] => "side a in use",
        [false, true] => "side b in use",
        [false, false] => "not locked",
    })
}
