//! VFIO's system calls.

#![allow(unsafe_code)]

use crate::window::interrupt::own;
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::{fs::File, io};
use vfio_bindings::bindings::vfio::*;

// Each request's number, counted from `VFIO_BASE`. The bindings lack them, since they are macros.
const SET_IOMMU: u32 = 2;
const GROUP_GET_STATUS: u32 = 3;
const GROUP_SET_CONTAINER: u32 = 4;
const GROUP_GET_DEVICE_FD: u32 = 6;
const DEVICE_GET_REGION_INFO: u32 = 8;
const DEVICE_GET_IRQ_INFO: u32 = 9;
const DEVICE_SET_IRQS: u32 = 10;
const IOMMU_MAP_DMA: u32 = 13;
const IOMMU_UNMAP_DMA: u32 = 14;

/// # Safety
///
/// `argument` must be what `request` takes.
unsafe fn ioctl<T>(file: &File, request: u32, argument: *const T) -> io::Result<libc::c_int> {
    let request = rustix::ioctl::opcode::none(VFIO_TYPE as u8, (VFIO_BASE + request) as u8);
    // SAFETY: the caller vouches for the argument.
    match unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

const fn argsz<T>() -> u32 {
    size_of::<T>() as u32
}

/// Whether no device of the group has a driver that does DMA of its own.
pub(super) fn is_viable(group: &File) -> io::Result<bool> {
    let mut status = vfio_group_status { argsz: argsz::<vfio_group_status>(), flags: 0 };
    // SAFETY: the request fills in this structure.
    unsafe { ioctl(group, GROUP_GET_STATUS, &raw mut status) }?;
    Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
}

/// Gives the group an empty address space of its own.
pub(super) fn isolate(group: &File, container: &File) -> io::Result<()> {
    let descriptor = container.as_raw_fd();
    // SAFETY: the request reads one descriptor.
    unsafe { ioctl(group, GROUP_SET_CONTAINER, &raw const descriptor) }?;
    let kind = std::ptr::without_provenance::<u8>(VFIO_TYPE1v2_IOMMU as usize);
    // SAFETY: the request takes a number.
    unsafe { ioctl(container, SET_IOMMU, kind) }.map(drop)
}

pub(super) fn open_device(group: &File, address: &CStr) -> io::Result<File> {
    // SAFETY: the request reads a string, and returns a new descriptor.
    Ok(unsafe { own(ioctl(group, GROUP_GET_DEVICE_FD, address.as_ptr())?) }?.into())
}

/// Where a region starts in the device's file, and whether it can be mapped.
pub(super) fn region(device: &File, index: u32) -> io::Result<(u64, bool)> {
    let mut info =
        vfio_region_info { argsz: argsz::<vfio_region_info>(), index, ..Default::default() };
    // SAFETY: the request fills in this structure.
    unsafe { ioctl(device, DEVICE_GET_REGION_INFO, &raw mut info) }?;
    Ok((info.offset, info.flags & VFIO_REGION_INFO_FLAG_MMAP != 0))
}

pub(super) fn config_offset(device: &File) -> io::Result<u64> {
    Ok(region(device, VFIO_PCI_CONFIG_REGION_INDEX)?.0)
}

/// Has the first vector of MSI-X, or else of MSI, signal `eventfd`. Says whether there is one.
pub(super) fn route_interrupt(device: &File, eventfd: &File) -> io::Result<bool> {
    for index in [VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_MSI_IRQ_INDEX] {
        let mut info =
            vfio_irq_info { argsz: argsz::<vfio_irq_info>(), index, ..Default::default() };
        // SAFETY: the request fills in this structure.
        unsafe { ioctl(device, DEVICE_GET_IRQ_INFO, &raw mut info) }?;
        if info.count != 0 {
            #[repr(C)]
            struct Request(vfio_irq_set, libc::c_int);
            let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
            let set = vfio_irq_set {
                argsz: argsz::<Request>(),
                flags,
                index,
                count: 1,
                ..Default::default()
            };
            let request = Request(set, eventfd.as_raw_fd());
            // SAFETY: the request reads this structure, and the one descriptor after it.
            return unsafe { ioctl(device, DEVICE_SET_IRQS, &raw const request) }.map(|_| true);
        }
    }
    Ok(false)
}

/// Pins `size` bytes at `memory`, and lets the group read and write them at the bus address `iova`.
///
/// # Safety
///
/// Only windows may touch those pages, for as long as they are mapped here.
pub(super) unsafe fn map_dma(
    container: &File,
    memory: *mut u8,
    iova: u64,
    size: u64,
) -> io::Result<()> {
    let flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE;
    let vaddr = memory.expose_provenance() as u64;
    let map = vfio_iommu_type1_dma_map {
        argsz: argsz::<vfio_iommu_type1_dma_map>(),
        flags,
        vaddr,
        iova,
        size,
    };
    // SAFETY: the request reads this structure, and the caller vouches for the pages.
    unsafe { ioctl(container, IOMMU_MAP_DMA, &raw const map) }.map(drop)
}

pub(super) fn unmap_dma(container: &File, iova: u64, size: u64) -> io::Result<()> {
    let argsz = argsz::<vfio_iommu_type1_dma_unmap>();
    let mut unmap = vfio_iommu_type1_dma_unmap { argsz, iova, size, ..Default::default() };
    // SAFETY: the request reads and updates this structure.
    unsafe { ioctl(container, IOMMU_UNMAP_DMA, &raw mut unmap) }.map(drop)
}
