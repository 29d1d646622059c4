//! A PCI BAR through VFIO, which also gives DMA behind the IOMMU, and message interrupts.

mod group;
mod relay;
mod sys;

pub(super) use group::{Device, Mapping};
pub use relay::Relayed;
pub(super) use relay::{Place, Published};

use super::memory::{DeviceMemory, Driver, Region};
use super::{OpenOptions, Transport, sysfs};
use crate::Result;
use std::sync::Arc;

/// What a window on a BAR holds on to.
#[derive(Debug)]
pub(super) struct Bar {
    /// It is dropped first, so that no other process is told of a device that is closed.
    _published: Published,
    pub device: Arc<Device>,
    pub place: Place,
}

impl Driver for Bar {
    fn transport(self: Arc<Self>) -> Option<Box<dyn Transport>> {
        self.device.interrupt.clone()?.transport()
    }
}

/// Takes the device at `address`, which resets it unless this process has it already, and maps part
/// of BAR `index`.
pub(super) fn open(
    address: &str,
    index: u8,
    combining: bool,
    part: &OpenOptions,
) -> Result<DeviceMemory> {
    sysfs::check_bar(address, index)?;
    let device = Device::open(address)?;
    let mut region = sysfs::pci(address, index, combining, part)?;
    // Mapped from the BAR's start, it shows the earlier links too.
    region.start -= part.offset;
    region.skip = usize::try_from(part.offset).unwrap_or(usize::MAX);
    region.lock = None;
    // VFIO maps a BAR uncached only. Until it has, sysfs may map it.
    let memory = match combining {
        true => DeviceMemory::map(&region, part)?,
        false => {
            let start = device.bar_offset(index)?;
            let region =
                Region { path: format!("BAR {index} of {address}").into(), start, ..region };
            DeviceMemory::map_file(&device.file, &region, part)?
        }
    };
    let whole = memory.with_all_before();
    let published = device.relay.publish(Place::Bar(index), whole);
    let place = Place::Inbox { bar: index, offset: part.offset };
    Ok(memory.driven_by(Arc::new(Bar { _published: published, device, place })))
}

/// Maps a BAR for reading while no process has the device. Taking it would reset the card.
pub(super) fn open_unheld(address: &str, index: u8, part: &OpenOptions) -> Result<DeviceMemory> {
    sysfs::check_bar(address, index)?;
    let memory =
        sysfs::pci(address, index, false, part).and_then(|bar| DeviceMemory::map(&bar, part));
    memory.or_else(|error| {
        sysfs::fail(format!(
            "no dataflag process of yours has {address} open, and opening it would reset it; \
             without VFIO: {error}"
        ))
    })
}
