//! A mapped file.

#![allow(unsafe_code)]

use super::futex::Ringer;
use super::{Backing, Guarantees, HostWindow, OpenOptions, Ram, Window, forward_window};
use crate::{Error, ErrorKind, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::{convert::Infallible, fs::File, path::Path, sync::Arc};

/// A window on a mapped file, which is coherent RAM between the processes that map it.
///
/// **If the file is truncated while it is mapped, an access kills the process with `SIGBUS`.** This
/// library installs no handler. Keep windows where only their ends can write, as the mode 0600 of
/// new ones does.
///
/// ```
/// use dataflag::window::{Mapped, Window};
///
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("memory");
/// Mapped::create(&path, 4096, |window| Ok(window.store(0, 7)?))?;
/// assert_eq!(Mapped::open(&path)?.load(0)?, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mapped {
    ram: Ram<'static>,
    read_only: bool,
    map: Arc<Map>,
    /// Set on a peer's inbox, if that peer may sleep.
    ringer: Option<Arc<Ringer>>,
    #[cfg(target_arch = "x86_64")]
    long_writes: super::long_write::LongWrites,
}

#[derive(Debug)]
struct Map {
    memory: MmapRaw,
    backing: Backing,
}

impl Mapped {
    /// Maps the whole of an existing file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_part(path, &OpenOptions::default())
    }

    /// Maps part of an existing file.
    pub fn open_part(path: impl AsRef<Path>, selection: &OpenOptions) -> Result<Self> {
        let path = path.as_ref();
        let cannot_open = || Error::io(format!("cannot open {}", path.display()));
        // Opening a pipe would wait for its other end.
        if !path.metadata().map_err(cannot_open())?.is_file() {
            let message = format!("{} is not a window: it is not a regular file", path.display());
            return Err(Error::new(ErrorKind::Io, message));
        }
        let name = super::Spec::Path(path.into()).resolved();
        if !matches!(name, super::Spec::Path(_)) {
            let path = path.display();
            return Err(Error::usage(format!(
                "{path} is device memory; open it as {name}, with AnyWindow"
            )));
        }
        let file = File::options().read(true).write(!selection.read_only).open(path);
        Self::map(&file.map_err(cannot_open())?, path, selection)
    }

    /// Maps part of `file`, which is or will be found at `path`.
    pub(super) fn map(file: &File, path: &Path, selection: &OpenOptions) -> Result<Self> {
        let cannot_map = || Error::io(format!("cannot map {}", path.display()));
        let metadata = file.metadata().map_err(cannot_map())?;
        let size = selection.size_within(metadata.len(), path.display())?;
        let mut options = MmapOptions::new();
        let page = super::allocate::huge_page_size(file).unwrap_or(1);
        let skip = (selection.offset % page) as usize;
        let start = selection.offset - skip as u64;
        options.offset(start).len((skip + size).next_multiple_of(page as usize));
        let read_only = selection.read_only;
        let memory =
            if read_only { options.map_raw_read_only(file) } else { options.map_raw(file) };
        let memory = memory.map_err(cannot_map())?;
        // SAFETY: the mapping is reached through windows only, and lives in `map` for as long as any
        // copy of `ram`. Those that leave this module borrow the window. Unless the mapping is
        // writable, none leaves and none is written.
        let ram = unsafe { Ram::from_raw(memory.as_mut_ptr().wrapping_add(skip), size) };
        let backing = Backing::new(path, &metadata, start).read_only(read_only);
        Ok(Self {
            ram,
            read_only,
            map: Arc::new(Map { memory, backing }),
            ringer: None,
            #[cfg(target_arch = "x86_64")]
            long_writes: Default::default(),
        })
    }

    /// Whether writes go nowhere.
    pub(super) fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Like [`Window::part`], without the means to wake a peer.
    pub(super) fn bare_part(&self, offset: usize, size: usize) -> Option<Self> {
        self.part(offset, size).map(|part| Self { ringer: None, ..part })
    }

    pub(super) fn set_ringer(&mut self, ringer: Ringer) {
        self.ringer = Some(Arc::new(ringer));
    }

    /// The window's address, to register it with a device. A write there faults if the window is
    /// read-only.
    pub fn as_ptr(&self) -> *mut u8 {
        self.ram.as_ptr()
    }
}

macro_rules! through_ram {
    ($self:ident, $($call:tt)+) => { $self.ram.$($call)+ };
}

impl Window for Mapped {
    type Error = Infallible;

    const MAX_ATOMIC: usize = Ram::MAX_ATOMIC;

    #[inline(always)]
    fn size(&self) -> usize {
        self.ram.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.ram.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { ram: self.ram.part(offset, size)?, ..self.clone() })
    }

    #[inline(always)]
    fn as_ram(&self) -> Option<Ram<'_>> {
        (!self.read_only).then_some(self.ram)
    }

    #[inline(always)]
    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        self.as_ram().map_or(Ok(()), |ram| ram.store(offset, word))
    }

    #[inline(always)]
    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Infallible> {
        self.as_ram().map_or(Ok(()), |ram| ram.fill(offset, len, word))
    }

    #[inline(always)]
    fn write(&self, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        let Some(ram) = self.as_ram() else { return Ok(()) };
        #[cfg(target_arch = "x86_64")]
        return self.long_writes.write(ram, offset, data);
        #[cfg(not(target_arch = "x86_64"))]
        ram.write(offset, data)
    }

    #[inline(always)]
    fn notify(&self) -> Result<(), Infallible> {
        if let Some(ringer) = &self.ringer {
            ringer.notify();
        }
        Ok(())
    }

    #[inline(always)]
    fn notify_credit(&self) -> Result<(), Infallible> {
        if let Some(ringer) = &self.ringer {
            ringer.notify_credit();
        }
        Ok(())
    }

    forward_window! { through_ram:
        load(offset: usize) -> u32;
        read(offset: usize, buf: &mut [u8]) -> ();
        fence() -> ();
        release() -> ();
        acquire() -> ();
        complete() -> ();
    }
}

impl HostWindow for Mapped {
    fn backing(&self) -> Option<Backing> {
        let offset = self.as_ptr().addr() - self.map.memory.as_ptr().addr();
        Some(self.map.backing.further(offset as u64))
    }

    fn as_mapped(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}
