//! Taking a device and its IOMMU group, and mapping memory for it to write.

#![allow(unsafe_code)]

use super::{relay::Relay, sys};
use crate::window::interrupt::Interrupt;
use crate::window::sysfs::{self, fail};
use crate::window::{DeviceMemory, Window};
use crate::{Error, Result};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{ffi::CString, fs::File, io, process, thread};

/// How long a group may stay busy. The kernel takes a while to reset the device of a killed process.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The first bus address that is tried. It is low, for cards with few address bits, and far from 0,
/// so that a card with no address faults.
const FIRST_ADDRESS: u64 = 1 << 20;

/// An IOMMU group with an address space of its own. Only one process can have it open.
#[derive(Debug)]
struct Group {
    number: String,
    file: File,
    container: File,
    /// Where the search for a free bus address starts.
    lowest_address: AtomicU64,
}

/// A device that this process has. The kernel resets it, and ends its DMA, when it is closed.
#[derive(Debug)]
pub(crate) struct Device {
    pub(crate) relay: Relay,
    pub(super) file: File,
    pub(crate) interrupt: Option<Arc<Interrupt>>,
    address: String,
    group: Arc<Group>,
}

/// The devices that this process has, so that several links can share one, or its group.
static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

fn open_file(path: &str) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

impl Group {
    fn open(number: String, address: &str) -> Result<Self> {
        let path = format!("/dev/vfio/{number}");
        let start = Instant::now();
        let file = loop {
            let error = match open_file(&path) {
                Ok(file) => break file,
                Err(error) => error,
            };
            let advice = match error.kind() {
                io::ErrorKind::ResourceBusy if start.elapsed() < RELEASE_TIMEOUT => {
                    thread::sleep(Duration::from_millis(20));
                    continue;
                }
                io::ErrorKind::ResourceBusy => format!(
                    "another process has the group of {address}; only commands that read, such as \
                     inspect and watch, work beside it"
                ),
                io::ErrorKind::PermissionDenied => format!("as root: chown $USER {path}"),
                _ => "without an IOMMU, use pci: with --dma".to_owned(),
            };
            return fail(format!("cannot open {path}: {error}; {advice}"));
        };
        if !sys::is_viable(&file).map_err(Error::io(format!("cannot use {path}")))? {
            let members = sysfs::names(sysfs::folder(address).join("iommu_group/devices"));
            let bound = members.iter().filter_map(|member| {
                let driver = sysfs::driver(&sysfs::folder(member))?;
                (!["vfio-pci", "pcieport"].contains(&&*driver))
                    .then(|| format!("{member} ({driver})"))
            });
            let bound = bound.collect::<Vec<_>>().join(", ");
            return fail(format!(
                "{address} shares IOMMU group {number} with {bound}; unbind that, or move the card to another slot"
            ));
        }
        let container =
            open_file("/dev/vfio/vfio").map_err(Error::io("cannot open /dev/vfio/vfio"))?;
        if let Err(error) = sys::isolate(&file, &container) {
            let advice = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    "turn on interrupt remapping in the firmware's set-up"
                }
                _ => "as root: modprobe vfio_iommu_type1",
            };
            return fail(format!("cannot set up the IOMMU for {address}: {error}; {advice}"));
        }
        Ok(Self { number, file, container, lowest_address: FIRST_ADDRESS.into() })
    }
}

impl Device {
    pub(super) fn open(address: &str) -> Result<Arc<Self>> {
        let folder = sysfs::folder(address);
        let Some(number) = sysfs::link_name(folder.join("iommu_group")) else {
            return fail(format!(
                "{address} is behind no IOMMU; turn it on in the firmware's set-up and boot with \
                 intel_iommu=on, or use pci: with --dma"
            ));
        };
        let driver = sysfs::driver(&folder);
        if !driver.as_ref().is_some_and(|driver| driver.contains("vfio")) {
            let folder = folder.display();
            let unbind = driver.map(|_| format!("echo {address} > {folder}/driver/unbind; "));
            return fail(format!(
                "{address} is not bound to vfio-pci; as root: modprobe vfio-pci; echo vfio-pci > \
                 {folder}/driver_override; {}echo {address} > /sys/bus/pci/drivers_probe",
                unbind.unwrap_or_default()
            ));
        }

        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|device| device.strong_count() != 0);
        let devices: Vec<_> = open.iter().filter_map(Weak::upgrade).collect();
        if let Some(device) = devices.iter().find(|device| device.address == address) {
            return Ok(device.clone());
        }
        let group = match devices.iter().find(|device| device.group.number == number) {
            Some(sibling) => sibling.group.clone(),
            None => Arc::new(Group::open(number, address)?),
        };
        let take = || -> io::Result<Self> {
            let file = sys::open_device(&group.file, &CString::new(address)?)?;
            let interrupt = Interrupt::eventfd()?;
            let interrupt =
                sys::route_interrupt(&file, &interrupt.file)?.then(|| Arc::new(interrupt));
            let relay = Relay::start(address)?;
            Ok(Self { relay, file, interrupt, address: address.to_owned(), group })
        };
        let device =
            Arc::new(take().map_err(Error::io(format!("cannot open {address} through VFIO")))?);
        open.push(Arc::downgrade(&device));
        Ok(device)
    }

    /// Where BAR `index` starts in the device's file.
    pub(super) fn bar_offset(&self, index: u8) -> Result<u64> {
        let name = format!("BAR {index} of {}", self.address);
        match sys::region(&self.file, index.into())
            .map_err(Error::io(format!("cannot find {name}")))?
        {
            (offset, true) => Ok(offset),
            (_, false) => fail(format!(
                "VFIO cannot map {name}, which shares a page; make the BAR a page or larger"
            )),
        }
    }

    /// Lets the device write to memory and send message interrupts.
    pub(crate) fn enable_bus_mastering(&self) -> Result<()> {
        let enabled = sys::config_offset(&self.file)
            .and_then(|config| sysfs::set_bus_master(&self.file, config, true));
        enabled.map_err(Error::io(format!("cannot enable bus mastering of {}", self.address)))
    }

    /// Lets the device write to `memory`, which is whole pages: at `address`, or wherever there is room.
    pub(crate) fn map(&self, memory: &DeviceMemory, address: Option<u64>) -> Result<Mapping> {
        let size = memory.size() as u64;
        let mut at = address.unwrap_or(self.group.lowest_address.load(Relaxed));
        loop {
            // SAFETY: the pages are a window's. They stay pinned even once that is unmapped.
            let Err(error) =
                (unsafe { sys::map_dma(&self.group.container, memory.as_ptr(), at, size) })
            else {
                return Ok(Mapping {
                    group: self.group.clone(),
                    address: at,
                    size,
                    owner: process::id(),
                });
            };
            // The range is in use, or the platform reserves it.
            let is_taken = matches!(error.raw_os_error(), Some(libc::EEXIST | libc::EINVAL));
            if is_taken && address.is_none() && at < 1 << 40 {
                at += size.next_multiple_of(FIRST_ADDRESS);
                continue;
            }
            let advice = match error.kind() {
                io::ErrorKind::OutOfMemory => "; raise the limit on locked memory (ulimit -l)",
                _ => "",
            };
            return fail(format!(
                "cannot map {size} B for {} to write: {error}{advice}",
                self.address
            ));
        }
    }
}

/// Memory that a device can reach through the IOMMU, until this is dropped.
#[derive(Debug)]
pub(crate) struct Mapping {
    group: Arc<Group>,
    pub(crate) address: u64,
    size: u64,
    /// A forked child shares the address space, and must leave it alone.
    owner: u32,
}

impl Mapping {
    /// Keeps the address from being chosen again, because the device may still write to it.
    pub(crate) fn retire_address(&self) {
        let end = (self.address + self.size).next_multiple_of(FIRST_ADDRESS);
        self.group.lowest_address.fetch_max(end, Relaxed);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.owner == process::id() {
            // If this fails, the pages stay pinned until the group is closed.
            let _ = sys::unmap_dma(&self.group.container, self.address, self.size);
        }
    }
}
