//! Formatting windows without harming what they hold.

use super::{Options, neighbours};
use crate::window::{Backing, Claim, HostWindow, Mapped, Memory, Window};
use crate::{Error, ErrorKind, Layout, Result, Side};
use dataflag_core::Error as CoreError;
use dataflag_core::link::{self, Header, Status};
use dataflag_core::wire;
use std::path::Path;

impl Options {
    /// Makes a link in a new file at `path` unless the name is taken, and says whether it did.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<bool> {
        self.create_as(path.as_ref(), &self.layout())
    }

    pub(super) fn create_as(&self, path: &Path, layout: &Layout) -> Result<bool> {
        if path.symlink_metadata().is_ok() {
            return Ok(false);
        }
        self.check(layout)?;
        Mapped::create(path, layout.window_size(), |window| Ok(link::format(window, layout)?))
    }

    /// Makes the file at `path` a link, and creates or resizes it as needed.
    ///
    /// Without [`Options::overwrite`], a file that is not a window, or whose link is in use, is
    /// left alone.
    ///
    /// ```
    /// use dataflag::{Error, Options};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("notes");
    /// std::fs::write(&path, "not a window")?;
    /// assert!(matches!(Options::new().format_file(&path), Err(Error::Occupied { .. })));
    /// Options::new().overwrite().format_file(&path)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn format_file(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.check(&self.layout())?;
        if self.create(path)? {
            return Ok(());
        }
        let size = self.layout().window_size();
        let window = Mapped::open(path)?;
        let formatting = Formatting::begin(&[&window], size, self)?;
        // A longer file may be a RAM image, of which the window is only the start.
        let whole =
            Header::read(&window).is_ok_and(|old| old.layout.window_size() == window.size());
        if window.size() < size || whole && formatting.idle {
            drop(window);
            Mapped::resize(path, size)?;
        }
        let window = Mapped::open(path)?;
        self.check_fits(&window, size)?;
        self.write_link(&window)
    }

    /// Formats any window as a link, which ends any session in it.
    ///
    /// Without [`Options::overwrite`], a link in use is left alone, and so is a file that is not a
    /// window. Even with it, a link that would overlap a neighbour is [refused](Error::Neighbour).
    pub fn format<W: HostWindow>(&self, window: &W) -> Result<()> {
        self.check_fits(window, self.layout().window_size())?;
        let _formatting = Formatting::begin(&[window], self.layout().window_size(), self)?;
        self.write_link(window)
    }

    fn write_link<W: HostWindow>(&self, window: &W) -> Result<()> {
        // What follows a lone inbox may be a neighbour.
        let old = Header::read_link(window).map_or(0, |old| old.layout.inbox_size());
        for offset in [0, old, self.layout().inbox_size()] {
            if let Some(inbox) = window.part(offset, wire::link::RING) {
                clear(&inbox)?;
            }
        }
        Ok(link::format(window, &self.layout())?)
    }

    /// Like [`Options::format`], for a link whose inboxes lie in different windows.
    pub fn format_split<W: HostWindow>(&self, a: &W, b: &W) -> Result<()> {
        self.check_fits(a, self.layout().inbox_size())?;
        self.check_fits(b, self.layout().inbox_size())?;
        let _formatting = Formatting::begin(&[a, b], self.layout().inbox_size(), self)?;
        for (inbox, side) in [(b, Side::B), (a, Side::A)] {
            clear(inbox)?;
            link::format_inbox(inbox, side, &self.layout())?;
        }
        Ok(())
    }

    /// Like [`Options::format`], for the inbox of `side` alone.
    pub fn format_inbox<W: HostWindow>(&self, inbox: &W, side: Side) -> Result<()> {
        self.check_fits(inbox, self.layout().inbox_size())?;
        let _formatting = Formatting::begin(&[inbox], self.layout().inbox_size(), self)?;
        clear(inbox)?;
        Ok(link::format_inbox(inbox, side, &self.layout())?)
    }

    /// Refuses a layout that no file could hold, or that these very options could not attach to.
    fn check(&self, layout: &Layout) -> Result<()> {
        layout.check()?;
        let memory = Memory::<0>::new();
        Ok(self.settings.config.check(layout, &memory.window(), &memory.window())?)
    }

    fn check_fits<W: HostWindow>(&self, window: &W, needed: usize) -> Result<()> {
        let Layout { slots, slot_size, .. } = self.layout();
        self.layout().check()?;
        if window.size() < needed {
            let size = window.size();
            let message = format!(
                "{slots} slots of {slot_size} B need {needed} B, but the window has {size} B; \
                 choose fewer or smaller slots"
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        Ok(())
    }
}

/// Clears an inbox's header and state, magic first. An end that still uses it finds it wiped.
fn clear<W: HostWindow>(inbox: &W) -> Result<()> {
    let cleared = inbox.store(wire::header::MAGIC, 0).and_then(|()| inbox.fence());
    cleared.and_then(|()| inbox.fill(0, wire::link::RING, 0)).map_err(Into::into)
}

/// The right to format some windows.
struct Formatting {
    /// Their sides. Ends wait for these while `_files` is held, so they are dropped first.
    sides: Vec<Claim>,
    _files: Vec<Claim>,
    /// Whether nobody uses the windows.
    idle: bool,
}

impl Formatting {
    /// Claims both sides of each window if it may be formatted, and allocates its first `len` bytes.
    fn begin<W: HostWindow>(windows: &[&W], len: usize, options: &Options) -> Result<Self> {
        let overwrite = options.overwrite;
        let backings: Vec<_> = windows.iter().filter_map(|window| window.backing()).collect();
        let mut formatting = Self {
            sides: Vec::new(),
            _files: Backing::lock_for_formatting(&backings)?,
            idle: true,
        };
        if !options.ignore_neighbours {
            neighbours::check(windows, len)?;
        }
        let reserve = || {
            windows.iter().try_for_each(|window| {
                window.backing().map_or(Ok(()), |file| file.reserve(len.min(window.size())))
            })
        };
        // On a full tmpfs even reading a hole faults. But a file that may be refused is left alone.
        if overwrite {
            reserve()?;
        }
        for window in windows {
            formatting.idle &= lock_both_sides(*window, overwrite, &mut formatting.sides)?;
        }
        if !overwrite {
            reserve()?;
        }
        Ok(formatting)
    }
}

/// Adds both sides to `claims`, if the window may be formatted. Says whether nobody uses it.
fn lock_both_sides<W: HostWindow>(
    window: &W,
    overwrite: bool,
    claims: &mut Vec<Claim>,
) -> Result<bool> {
    let backing = window.backing();
    let name =
        backing.as_ref().map_or("the window".into(), |file| file.path().display().to_string());
    let mut idle = true;
    match Header::read(window) {
        Ok(header) => {
            // An end that holds no lock is in use for all that anyone can tell.
            let size = header.layout.inbox_size();
            let second = window.part(size, size).filter(|_| Header::read_link(window).is_ok());
            for inbox in [window.part(0, size), second].into_iter().flatten() {
                let terms = Status::read(&inbox).ok().and_then(|status| status.terms);
                idle &= terms.is_none_or(|terms| terms.holds_lock());
            }
        }
        Err(CoreError::Header(why))
            if !overwrite && backing.as_ref().is_some_and(|file| file.reveals_death()) =>
        {
            return Err(Error::Occupied { in_use: false, reason: format!("{name}: {why}") });
        }
        Err(CoreError::Header(_)) => {}
        Err(error) => return Err(error.into()),
    }
    if let Some(backing) = &backing {
        let sides = [backing.claim(Side::A as u8)?, backing.claim(Side::B as u8)?];
        if overwrite {
            for side in &sides {
                idle &= side.try_lock()?;
            }
        } else {
            // Look first: holding a dead end's side would hide its death from a peer that lives.
            for side in &sides {
                idle = idle && side.is_free_soon()?;
            }
            for side in &sides {
                idle = idle && side.lock_unless_in_use()?;
            }
        }
        claims.extend(sides);
    }
    if !idle && !overwrite {
        let reason = format!("{name} holds a link that is in use");
        return Err(Error::Occupied { in_use: true, reason });
    }
    Ok(idle)
}

/// Fails unless a whole file starts with a valid link. Nobody else is going to format it.
pub(super) fn check_file(window: &Mapped) -> Result<()> {
    Header::read_link(window).map(drop).map_err(|error| match (error, window.backing()) {
        (CoreError::Header(why), Some(file)) => {
            Error::new(ErrorKind::Io, format!("{}: {why}", file.path().display()))
        }
        (error, _) => error.into(),
    })
}
