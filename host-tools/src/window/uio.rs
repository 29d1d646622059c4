//! UIO devices, and what their drivers do when a file is closed.

use super::memory::{DeviceMemory, Lock, Region};
use super::sysfs::{self, fail, hex, names, page_size, text};
use super::{Listing, OpenOptions, Order, Spec};
use crate::Result;
use std::path::{Path, PathBuf};

const UIO: &str = "/sys/class/uio";
/// It turns off bus mastering whenever any process closes the device.
const PCI_GENERIC: &str = "uio_pci_generic";
/// How far apart the locks of two maps are. Lock bytes repeat after 16 MiB, and there are five maps
/// at most. The odd 36 B keep aligned links apart in maps that are longer than this.
const MAP_DISTANCE: u64 = (3 << 20) + 36;

/// A map, as sysfs shows it.
struct Map {
    address: u64,
    /// The bytes of its first page that come before it.
    skip: u64,
    size: u64,
}

impl Map {
    fn read(folder: &Path, map: u32) -> Option<Self> {
        let number = |name| hex(&text(folder.join(format!("maps/map{map}/{name}")))?);
        let skip = number("offset").unwrap_or(0);
        let address = number("addr").unwrap_or(0);
        Some(Self { address, skip, size: number("size")?.checked_sub(skip)? })
    }
}

fn folder(device: u32) -> PathBuf {
    format!("{UIO}/uio{device}").into()
}

/// The name of the PCI device behind the UIO device in `folder`, if there is one.
fn pci_address(folder: &Path) -> Option<String> {
    sysfs::link_name(folder.join("device/subsystem")).filter(|bus| bus == "pci")?;
    sysfs::link_name(folder.join("device"))
}

/// The name of the PCI device behind UIO device `device`, if there is one.
#[cfg(target_os = "linux")]
pub(super) fn pci_device(device: u32) -> Option<String> {
    pci_address(&folder(device))
}

/// Maps part of map `map` of UIO device `device`.
pub(super) fn open(device: u32, map: u32, part: &OpenOptions) -> Result<DeviceMemory> {
    let folder = folder(device);
    let region = region(&folder, device, map, part)?;
    let is_generic = sysfs::driver(&folder.join("device")).is_some_and(|name| name == PCI_GENERIC);
    if let Some(address) = pci_address(&folder).filter(|_| is_generic) {
        // The BAR's own file gives the same memory, and closing it has no effect.
        let start = Map::read(&folder, map).map_or(0, |map| map.address + map.skip);
        let bar = sysfs::bar_at(&address, start).map(|bar| sysfs::pci(&address, bar, false, part));
        if let Some(Ok(memory)) = bar.map(|bar| DeviceMemory::map(&bar?, part)) {
            return Ok(memory);
        }
        if sysfs::is_bus_master(&address) {
            return fail(format!(
                "{PCI_GENERIC} turns off bus mastering whenever /dev/uio{device} is closed, which \
                 would stop the DMA of {address}; run as root, or give your user its resource files"
            ));
        }
    }
    DeviceMemory::map(&region, part)
}

fn region(folder: &Path, device: u32, map: u32, part: &OpenOptions) -> Result<Region> {
    let name = format!("map {map} of UIO device {device}");
    let driver = sysfs::driver(&folder.join("device")).unwrap_or_default();
    let Some(Map { address, skip, size }) = Map::read(folder, map) else {
        return fail(match pci_address(folder).filter(|_| driver == PCI_GENERIC) {
            Some(address) => format!(
                "there is no {name}: {PCI_GENERIC} maps only 32-bit BARs that are not \
                 prefetchable; use pci:{address}/BAR"
            ),
            None => format!("there is no {name}; bind a UIO driver, and see `dataflag list`"),
        });
    };
    let path = PathBuf::from(format!("/dev/uio{device}"));
    if driver == "uio_dmem_genirq" && [u32::MAX.into(), u64::MAX].contains(&address) {
        return fail(format!(
            "{name} exists only while the device is open, so it would be freed when this process \
             ends; keep it open first, with: sleep infinity < {} &",
            path.display()
        ));
    }
    let size = part.size_within(size, name)?;
    let lock =
        Lock { path: path.clone(), offset: u64::from(map) * MAP_DISTANCE + skip + part.offset };
    Ok(Region {
        path,
        lock: Some(lock),
        // The offset in the file picks the map, so a mapping always begins at its start.
        start: u64::from(map) * page_size(),
        skip: usize::try_from(skip + part.offset).unwrap_or(usize::MAX),
        size,
        before: part.offset,
        order: Order::Ordered,
        prefetchable: false,
    })
}

/// The interrupt of the UIO device that `spec` names, or that drives the PCI device that it names.
#[cfg(target_os = "linux")]
pub(super) fn interrupt(spec: &Spec) -> Result<super::interrupt::Interrupt> {
    use super::interrupt::{Interrupt, Unmask};
    let device = match spec {
        Spec::Uio { device, .. } => Some(*device),
        Spec::Pci { address, .. } => numbers(sysfs::folder(address).join("uio"), "uio").pop(),
        _ => None,
    };
    let Some(device) = device else {
        return fail(format!("{spec} has no interrupt; bind a UIO driver, or use vfio:"));
    };
    let open = |path: PathBuf| {
        let file = std::fs::File::options().read(true).write(true).open(&path);
        file.map_err(crate::Error::io(format!("cannot open {}", path.display())))
    };
    let parent = folder(device).join("device");
    let unmask = match sysfs::driver(&parent).as_deref() {
        Some(PCI_GENERIC) => Unmask::Config(open(parent.join("config"))?),
        _ => Unmask::Uio,
    };
    Ok(Interrupt { file: open(format!("/dev/uio{device}").into())?, unmask })
}

/// The numbers that follow `prefix` in the names in `folder`.
fn numbers(folder: impl AsRef<Path>, prefix: &str) -> Vec<u32> {
    names(folder).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect()
}

pub(super) fn list() -> Vec<Listing> {
    let mut listings = Vec::new();
    for device in numbers(UIO, "uio") {
        let folder = folder(device);
        for map in numbers(folder.join("maps"), "map") {
            let about = |name: &str| text(folder.join(name)).unwrap_or_default();
            let label = format!("{} {}", about("name"), about(&format!("maps/map{map}/name")));
            let Some(Map { address, size, .. }) = Map::read(&folder, map) else { continue };
            let description = format!("{} at {address:#x}", label.trim());
            listings.push(Listing::new("uio", Spec::Uio { device, map }, Some(size), description));
        }
    }
    listings
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use dataflag_core::wire::lock_byte;
    use std::fs;

    /// What sysfs shows of a device of `uio_dmem_genirq` whose maps have these addresses.
    fn device(addresses: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("device")).unwrap();
        std::os::unix::fs::symlink("uio_dmem_genirq", folder.path().join("device/driver")).unwrap();
        for (index, address) in addresses.iter().enumerate() {
            let map = folder.path().join(format!("maps/map{index}"));
            fs::create_dir_all(&map).unwrap();
            fs::write(map.join("addr"), address).unwrap();
            fs::write(map.join("size"), "0x100000").unwrap();
        }
        folder
    }

    #[test]
    fn two_maps_do_not_share_a_lock() {
        let device = device(&["0x40000000", "0x50000000"]);
        let byte = |map, offset| {
            let region = region(device.path(), 0, map, &OpenOptions::new().offset(offset));
            lock_byte(region.unwrap().lock.unwrap().offset, 0)
        };
        assert!((0..1 << 20).step_by(512).all(|offset| byte(0, offset) != byte(1, 0)));
    }

    #[test]
    fn memory_that_the_last_close_would_free_is_refused() {
        let device = device(&["0xffffffff"]);
        let refusal = region(device.path(), 0, 0, &OpenOptions::new()).unwrap_err();
        assert!(refusal.to_string().contains("keep it open first"), "{refusal}");
    }
}
