//! Device memory that the kernel maps: a PCI BAR, a UIO map, physical memory or a driver's own.

#![allow(unsafe_code)]

use super::survey::{REACH, Survey};
use super::{Access, Backing, Guarantees, HostWindow, Mmio, Order, Window};
use crate::{AccessError, Error, ErrorKind, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::{fs::File, io, path::PathBuf, sync::Arc};

pub(super) const PHYSICAL_MEMORY: &str = "/dev/mem";

/// A window on device memory. [`AnyWindow::open`](super::AnyWindow::open) makes one.
///
/// Every access is one aligned 32-bit word, with the architecture's device barriers between them,
/// which also empty write-combining buffers. A device that has gone away reads as all ones, which
/// a link reports as [`Fault::LinkDown`](crate::Fault::LinkDown).
#[derive(Clone, Debug)]
pub struct DeviceMemory {
    mmio: Mmio<'static>,
    map: Arc<Map>,
}

#[derive(Debug)]
struct Map {
    memory: MmapRaw,
    region: Region,
    backing: Backing,
    read_only: bool,
}

/// Where to find some device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Region {
    /// The file to map, and the one to lock, which all ways to map the same memory share.
    pub path: PathBuf,
    pub lock: PathBuf,
    /// Where in the file the mapping starts, and how much of it comes before the window.
    pub start: u64,
    pub skip: usize,
    pub size: usize,
    /// The bytes before the window that belong to the same memory.
    pub before: u64,
    pub order: Order,
    /// Whether the device says that reads have no effect.
    pub prefetchable: bool,
}

impl DeviceMemory {
    pub(super) fn map(region: &Region, read_only: bool) -> Result<Self> {
        let mut open = File::options();
        open.read(true).write(!read_only);
        // This makes a mapping of physical memory uncached.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut open, libc::O_SYNC);
        let file = open.open(&region.path).map_err(|error| explain(region, "open", error))?;

        let mut options = MmapOptions::new();
        options.offset(region.start).len(region.skip.saturating_add(region.size));
        let memory =
            if read_only { options.map_raw_read_only(&file) } else { options.map_raw(&file) };
        let memory = memory.map_err(|error| explain(region, "map", error))?;
        // SAFETY: the range is mapped for as long as `map` lives, which outlasts every copy of
        // `mmio`, as none leaves this module. Each write checks `read_only` first. The memory is a
        // device's, so nothing else in this program lives there.
        let mmio =
            unsafe { Mmio::from_raw(memory.as_mut_ptr().wrapping_add(region.skip), region.size) };

        let lock = region.lock.metadata().map_err(|error| explain(region, "open", error))?;
        let backing = Backing::of_device(&region.lock, &lock, region.start + region.skip as u64);
        let map = Map { memory, region: region.clone(), backing, read_only };
        Ok(Self { mmio, map: Arc::new(map) })
    }

    /// The window's address.
    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.mmio.as_ptr()
    }

    /// Where this part starts in the region that was mapped.
    fn offset(&self) -> usize {
        self.as_ptr().addr() - self.map.memory.as_ptr().addr() - self.map.region.skip
    }

    pub(super) fn is_prefetchable(&self) -> bool {
        self.map.region.prefetchable
    }

    #[inline]
    pub(super) fn check_writable(&self) -> Result<(), AccessError> {
        if self.map.read_only { Err(super::read_only()) } else { Ok(()) }
    }
}

/// Whether the kernel keeps even root away from raw hardware.
fn is_locked_down() -> bool {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown");
    modes.is_ok_and(|modes| !modes.contains("[none]"))
}

/// The error of a failed `action` on a region's file, with advice on how to fix it.
fn explain(region: &Region, action: &str, error: io::Error) -> Error {
    const EPERM: Option<i32> = Some(1);
    const ENODEV: Option<i32> = Some(19);
    let physical = region.path.as_os_str() == PHYSICAL_MEMORY;
    let context = format!("cannot {action} {}", region.path.display());
    let advice = match (action, error.kind(), error.raw_os_error()) {
        (.., EPERM) if is_locked_down() => {
            "kernel lockdown forbids it; turn off Secure Boot or the lockdown= boot option, or bind \
             a UIO driver and use uio:"
        }
        ("map", _, EPERM) if physical => {
            "the kernel keeps RAM, and what a driver has claimed, to itself; reserve the range at \
             boot, or boot with iomem=relaxed"
        }
        (_, io::ErrorKind::PermissionDenied, _) if physical => "run as root",
        (_, io::ErrorKind::PermissionDenied, _) => {
            "run as root, or give your user the file with a udev rule"
        }
        ("open", io::ErrorKind::NotFound, _) if physical => "the kernel needs CONFIG_DEVMEM",
        ("map", _, ENODEV) => "its driver does not let it be mapped",
        ("map", io::ErrorKind::InvalidInput, _)
            if region.path.with_file_name("driver").exists() =>
        {
            "its driver may have claimed the BAR; unbind the driver, or boot with iomem=relaxed"
        }
        ("map", io::ErrorKind::InvalidInput, _) => {
            "the range may be past its end; check the offset and the size"
        }
        _ => return Error::io(context)(error),
    };
    Error::new(ErrorKind::Io, format!("{context}: {error}; {advice}"))
}

impl Window for DeviceMemory {
    type Error = AccessError;

    const MAX_ATOMIC: usize = Mmio::MAX_ATOMIC;

    fn size(&self) -> usize {
        self.mmio.size()
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees::new(4, self.map.region.order).with_access(Access::Word)
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { mmio: self.mmio.part(offset, size)?, map: self.map.clone() })
    }

    #[inline]
    fn load(&self, offset: usize) -> Result<u32, AccessError> {
        Ok(self.mmio.load(offset)?)
    }

    #[inline]
    fn store(&self, offset: usize, word: u32) -> Result<(), AccessError> {
        self.check_writable()?;
        Ok(self.mmio.store(offset, word)?)
    }

    fn fence(&self) -> Result<(), AccessError> {
        Ok(self.mmio.fence()?)
    }

    fn release(&self) -> Result<(), AccessError> {
        Ok(self.mmio.release()?)
    }

    fn acquire(&self) -> Result<(), AccessError> {
        Ok(self.mmio.acquire()?)
    }

    fn complete(&self) -> Result<(), AccessError> {
        // The fence puts earlier writes before the read, which the device answers only once they
        // have landed. The acquire puts that read before the write that follows, such as credit.
        self.fence()?;
        self.load(0)?;
        self.acquire()
    }

    fn notify(&self) -> Result<(), AccessError> {
        Ok(self.mmio.notify()?)
    }
}

impl HostWindow for DeviceMemory {
    fn backing(&self) -> Option<Backing> {
        Some(self.map.backing.further(self.offset() as u64))
    }

    fn survey(&self) -> Result<Survey<'_>> {
        let mut region = self.map.region.clone();
        let start = region.before + self.offset() as u64;
        let back = region.before.min(REACH);
        let skipped = region.skip.min(back as usize);
        region.skip -= skipped;
        region.start -= back - skipped as u64;
        region.size += back as usize;
        Ok(Survey::of_window(Self::map(&region, true)?, region.before - back, start))
    }
}
