//! Device memory that the kernel maps: a PCI BAR, a UIO map, physical memory or a driver's own.

#![allow(unsafe_code)]

use super::survey::{REACH, Survey};
use super::{
    Access, Backing, Guarantees, HostWindow, Mmio, OpenOptions, Order, Transport, Window, wide,
};
use crate::{AccessError, Error, ErrorKind, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::{any::Any, fmt, fs::File, io, path::PathBuf, sync::Arc};

pub(super) const PHYSICAL_MEMORY: &str = "/dev/mem";

/// A window on device memory. [`AnyWindow::open`](super::AnyWindow::open) makes one.
///
/// Every access is one aligned 32-bit word, unless writes are [wide](OpenOptions::wide). The
/// barriers are the architecture's device barriers, which also empty write-combining buffers. A
/// device that has gone away reads as all ones, which a link reports as
/// [`Fault::LinkDown`](crate::Fault::LinkDown).
#[derive(Clone, Debug)]
pub struct DeviceMemory {
    mmio: Mmio<'static>,
    map: Arc<Map>,
    /// It is dropped after the mapping, which keeps a device's file open.
    driver: Option<Arc<dyn Driver>>,
}

// A panic leaves a driver as usable as the memory. `dyn Driver` hides that from the compiler.
impl std::panic::UnwindSafe for DeviceMemory {}
impl std::panic::RefUnwindSafe for DeviceMemory {}

#[derive(Debug)]
struct Map {
    memory: MmapRaw,
    region: Region,
    backing: Option<Backing>,
    read_only: bool,
    write_only: bool,
    /// The bytes of the widest store.
    widest: usize,
}

/// What a window needs of its device besides memory. It lives as long as any part of the window.
pub(super) trait Driver: Any + fmt::Debug + Send + Sync {
    fn transport(self: Arc<Self>) -> Option<Box<dyn Transport>>;
}

/// Where to find some device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Region {
    /// The file to map.
    pub path: PathBuf,
    pub lock: Option<Lock>,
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

/// The file to lock, which all ways to map the same memory share, and the window's offset for that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lock {
    pub path: PathBuf,
    pub offset: u64,
}

impl DeviceMemory {
    /// Maps `region`, with the kinds of access that `options` ask for.
    pub(super) fn map(region: &Region, options: &OpenOptions) -> Result<Self> {
        let mut open = File::options();
        open.read(true).write(!options.read_only);
        // This makes a mapping of physical memory uncached.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut open, libc::O_SYNC);
        let file = open.open(&region.path).map_err(|error| explain(region, "open", error))?;
        Self::map_file(&file, region, options)
    }

    /// Like [`DeviceMemory::map`], where the region's file is open already.
    pub(super) fn map_file(file: &File, region: &Region, options: &OpenOptions) -> Result<Self> {
        if region.size < 4 {
            return Err(Error::usage(format!("this part of {} is empty", region.path.display())));
        }
        let OpenOptions { read_only, write_only, .. } = *options;
        let mut range = MmapOptions::new();
        range.offset(region.start).len(region.skip.saturating_add(region.size));
        let memory = if read_only { range.map_raw_read_only(file) } else { range.map_raw(file) };
        let memory = memory.map_err(|error| explain(region, "map", error))?;
        // SAFETY: the range is mapped for as long as `map` lives, which outlasts every copy of
        // `mmio`, as none leaves this module. Each write checks `read_only` first. The memory is a
        // device's, so nothing else in this program lives there.
        let mmio =
            unsafe { Mmio::from_raw(memory.as_mut_ptr().wrapping_add(region.skip), region.size) };

        let backing = region.lock.as_ref().map(|Lock { path, offset }| {
            path.metadata().map(|metadata| Backing::of_device(path, &metadata, *offset))
        });
        let backing = backing.transpose().map_err(|error| explain(region, "open", error))?;
        let widest = if options.wide { wide::widest() } else { 4 };
        let map = Map { memory, region: region.clone(), backing, read_only, write_only, widest };
        Ok(Self { mmio, map: Arc::new(map), driver: None })
    }

    #[cfg(target_os = "linux")]
    pub(super) fn driven_by(self, driver: Arc<dyn Driver>) -> Self {
        Self { driver: Some(driver), ..self }
    }

    /// The window's driver, if it is a `D`.
    #[cfg(target_os = "linux")]
    pub(super) fn driver<D: Driver>(&self) -> Option<Arc<D>> {
        let driver: Arc<dyn Any + Send + Sync> = self.driver.clone()?;
        driver.downcast().ok()
    }

    /// All of the mapping: what comes before the window, and the window as it was opened.
    pub(super) fn with_all_before(&self) -> Self {
        // SAFETY: as in `map_file`.
        let mmio = unsafe { Mmio::from_raw(self.map.memory.as_mut_ptr(), self.map.memory.len()) };
        Self { mmio, ..self.clone() }
    }

    /// The window's address.
    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.mmio.as_ptr()
    }

    /// Where this part starts in the window that was opened. It wraps for a part before that.
    fn offset(&self) -> u64 {
        let in_mapping = self.as_ptr().addr() - self.map.memory.as_ptr().addr();
        (in_mapping as u64).wrapping_sub(self.map.region.skip as u64)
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

    // Only a caller can claim so much, and only of wide writes.
    const MAX_ATOMIC: usize = 64;

    fn size(&self) -> usize {
        self.mmio.size()
    }

    fn guarantees(&self) -> Guarantees {
        let order = self.map.region.order.min(self.mmio.guarantees().order());
        let access = if self.map.widest == 4 { Access::Word } else { Access::Any };
        Guarantees::new(4, order).with_access(access)
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { mmio: self.mmio.part(offset, size)?, ..self.clone() })
    }

    #[inline]
    fn load(&self, offset: usize) -> Result<u32, AccessError> {
        Ok(if self.map.write_only { 0 } else { self.mmio.load(offset)? })
    }

    #[inline]
    fn store(&self, offset: usize, word: u32) -> Result<(), AccessError> {
        self.check_writable()?;
        Ok(self.mmio.store(offset, word)?)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), AccessError> {
        self.check_writable()?;
        match self.mmio.part(offset, data.len().next_multiple_of(4)) {
            // SAFETY: those words are inside the mapping, which is writable. `widest` is 4 unless
            // it came from `wide::widest`.
            Some(words) => unsafe { wide::write(words.as_ptr(), data, self.map.widest) },
            None => self.mmio.write(offset, data)?,
        }
        Ok(())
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
        if self.map.write_only { self.fence() } else { Ok(self.mmio.complete()?) }
    }

    fn notify(&self) -> Result<(), AccessError> {
        Ok(self.mmio.notify()?)
    }
}

impl HostWindow for DeviceMemory {
    fn backing(&self) -> Option<Backing> {
        self.map.backing.as_ref().map(|backing| backing.further(self.offset()))
    }

    fn transport(&self) -> Option<Box<dyn Transport>> {
        self.driver.clone()?.transport()
    }

    fn start(&self) -> u64 {
        let in_file = self.backing().map(|file| file.offset());
        in_file.unwrap_or(self.map.region.before.wrapping_add(self.offset()))
    }

    fn survey(&self) -> Result<Survey<'_>> {
        let mut region = self.map.region.clone();
        let start = region.before.wrapping_add(self.offset());
        let back = region.before.min(REACH) as usize;
        let first = region.before - back as u64;
        region.size = region.size.saturating_add(back);
        let mapped = region
            .skip
            .checked_sub(back)
            .and_then(|at| self.with_all_before().part(at, region.size));
        let memory = mapped.map_or_else(
            || {
                region.start -= back.saturating_sub(region.skip) as u64;
                region.skip = 0;
                let write_only = self.map.write_only;
                Self::map(&region, &OpenOptions { write_only, ..OpenOptions::new().read_only() })
            },
            Ok,
        );
        Ok(Survey::of_window(memory?, first, start, true))
    }
}
