//! What Linux says about PCI devices. Nothing here touches their memory.

use super::memory::{Lock, Region};
use super::{Listing, OpenOptions, Order, Spec};
use crate::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::{fs, io::Read};

const PCI: &str = "/sys/bus/pci/devices";

// The kernel's flags of a resource.
const IO_PORTS: u64 = 0x100;
const MEMORY: u64 = 0x200;
const PREFETCHABLE: u64 = 0x2000;
const UNASSIGNED: u64 = 0x3000_0000;
/// The first byte of a PCI command register, and two of its bits.
const COMMAND: usize = 4;
const MEMORY_ENABLED: u8 = 2;
const BUS_MASTER: u8 = 4;

pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub(super) fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// The sorted names in a folder, which may be missing.
pub(super) fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub(super) fn page_size() -> u64 {
    #[cfg(unix)]
    return rustix::param::page_size() as u64;
    #[cfg(not(unix))]
    return 4096;
}

pub(super) fn fail<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Io, message))
}

/// The last part of the path that the symbolic link at `path` holds.
pub(super) fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}

/// The driver of the device in `folder`.
pub(super) fn driver(folder: &Path) -> Option<String> {
    link_name(folder.join("driver"))
}

pub(super) fn folder(address: &str) -> PathBuf {
    Path::new(PCI).join(address)
}

/// The folder that describes the character device at `path`.
#[cfg(target_os = "linux")]
pub(super) fn of_char_device(path: &Path) -> Option<PathBuf> {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let number = path.metadata().ok().filter(|file| file.file_type().is_char_device())?.rdev();
    let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
    fs::canonicalize(format!("/sys/dev/char/{major}:{minor}")).ok()
}

/// A line of a PCI device's `resource` file.
struct Bar {
    start: u64,
    size: u64,
    flags: u64,
}

impl Bar {
    /// BAR `index` of the device in `folder`, if it has one.
    fn read(folder: &Path, index: u8) -> Option<Self> {
        let resources = text(folder.join("resource"))?;
        let mut fields = resources.lines().nth(index.into())?.split_whitespace().map(hex);
        let (start, end, flags) = (fields.next()??, fields.next()??, fields.next()??);
        let size = end.checked_sub(start)?.checked_add(1)?;
        (flags & (IO_PORTS | MEMORY) != 0).then_some(Self { start, size, flags })
    }

    /// The device's memory BARs, and their numbers.
    fn memories(folder: &Path) -> impl Iterator<Item = (u8, Self)> {
        let bars = (0..6).filter_map(|index| Some((index, Self::read(folder, index)?)));
        bars.filter(|(_, bar)| bar.flags & MEMORY != 0)
    }
}

/// The first byte of the command register of the device in `folder`.
fn command(folder: &Path) -> Option<u8> {
    let mut config = [0; COMMAND + 1];
    fs::File::open(folder.join("config")).ok()?.read_exact(&mut config).ok()?;
    Some(config[COMMAND])
}

/// Whether the device in `folder` answers memory accesses.
fn is_enabled(folder: &Path) -> bool {
    // A virtual function's own bit is always clear.
    command(folder).is_none_or(|bits| bits & MEMORY_ENABLED != 0) || folder.join("physfn").exists()
}

pub(super) fn is_bus_master(address: &str) -> bool {
    command(&folder(address)).is_none_or(|bits| bits & BUS_MASTER != 0)
}

/// Switches bus mastering in the configuration space at `config` in `file`.
#[cfg(target_os = "linux")]
pub(super) fn set_bus_master(file: &fs::File, config: u64, on: bool) -> std::io::Result<()> {
    use std::os::unix::fs::FileExt;
    let (mut bits, at) = ([0], config + COMMAND as u64);
    file.read_exact_at(&mut bits, at)?;
    file.write_all_at(&[if on { bits[0] | BUS_MASTER } else { bits[0] & !BUS_MASTER }], at)
}

/// Switches bus mastering through sysfs, unless it is as wanted.
#[cfg(target_os = "linux")]
pub(super) fn switch_bus_master(address: &str, on: bool) -> Result<()> {
    if is_bus_master(address) == on {
        return Ok(());
    }
    let config = fs::File::options().read(true).write(true).open(folder(address).join("config"));
    config.and_then(|config| set_bus_master(&config, 0, on)).or_else(|error| {
        fail(format!("cannot switch bus mastering of {address}: {error}; run as root"))
    })
}

/// Whether an IOMMU stands between the device and physical addresses.
#[cfg(target_os = "linux")]
pub(super) fn is_translated(address: &str) -> bool {
    text(folder(address).join("iommu_group/type")).is_some_and(|kind| kind != "identity")
}

/// Fails unless the device has such a BAR, and that is memory with an address.
#[cfg(target_os = "linux")]
pub(super) fn check_bar(address: &str, index: u8) -> Result<()> {
    memory_bar(address, index).map(drop)
}

fn memory_bar(address: &str, index: u8) -> Result<Bar> {
    let folder = folder(address);
    if !folder.exists() {
        return fail(format!("there is no PCI device {address}; `dataflag list` shows the BARs"));
    }
    let name = format!("BAR {index} of {address}");
    let choices = || {
        let indices: Vec<_> = Bar::memories(&folder).map(|(index, _)| index.to_string()).collect();
        match indices.is_empty() {
            true => "the device has no memory BAR".to_owned(),
            false => format!("choose a memory BAR: {}", indices.join(", ")),
        }
    };
    let Some(bar) = Bar::read(&folder, index) else {
        return fail(format!("there is no {name}; {}", choices()));
    };
    if bar.flags & MEMORY == 0 {
        return fail(format!("{name} is an I/O-port BAR, which cannot be mapped; {}", choices()));
    }
    if bar.flags & UNASSIGNED != 0 || bar.start == 0 {
        return fail(format!("{name} has no address; rescan the bus, or boot with pci=realloc"));
    }
    Ok(bar)
}

pub(super) fn pci(address: &str, index: u8, combining: bool, part: &OpenOptions) -> Result<Region> {
    let bar = memory_bar(address, index)?;
    let (folder, name) = (folder(address), format!("BAR {index} of {address}"));
    if !is_enabled(&folder) {
        let enable = folder.join("enable");
        return fail(format!("{address} is not enabled; as root: echo 1 > {}", enable.display()));
    }
    let lock = folder.join(format!("resource{index}"));
    let path = if combining { folder.join(format!("resource{index}_wc")) } else { lock.clone() };
    if combining && !path.exists() {
        return fail(format!(
            "{name} cannot be write-combining unless it is prefetchable; drop ,wc"
        ));
    }
    let size = part.size_within(bar.size, name)?;
    // The file starts at the page that a small BAR lies in.
    let start = bar.start % page_size() + part.offset;
    let order = if combining { Order::Fenced } else { Order::Ordered };
    let lock = Some(Lock { path: lock, offset: start });
    let prefetchable = bar.flags & PREFETCHABLE != 0;
    Ok(Region { path, lock, start, skip: 0, size, before: part.offset, order, prefetchable })
}

/// The number of the device's memory BAR that starts at the physical address `start`.
pub(super) fn bar_at(address: &str, start: u64) -> Option<u8> {
    Bar::memories(&folder(address)).find(|(_, bar)| bar.start == start).map(|(index, _)| index)
}

/// How far into a BAR a physical address lies, if it lies in one.
pub(super) fn offset_in_bar(address: u64) -> Option<u64> {
    names(PCI).iter().find_map(|device| {
        let offset = |bar: Bar| address.checked_sub(bar.start).filter(|&at| at < bar.size);
        let folder = Path::new(PCI).join(device);
        Bar::memories(&folder).filter(|(_, bar)| bar.start != 0).find_map(|(_, bar)| offset(bar))
    })
}

pub(super) fn list_pci() -> Vec<Listing> {
    let mut listings = Vec::new();
    for address in names(PCI) {
        let folder = Path::new(PCI).join(&address);
        let id = |name| text(folder.join(name)).and_then(|id| hex(&id)).unwrap_or(0);
        let driver = driver(&folder);
        let is_vfio = driver.as_ref().is_some_and(|name| name.contains("vfio"));
        let group = link_name(folder.join("iommu_group")).map(|number| {
            let mut others = names(folder.join("iommu_group/devices"));
            others.retain(|other| *other != address);
            match others.is_empty() {
                true => format!("IOMMU group {number}"),
                false => format!("IOMMU group {number} with {}", others.join(" and ")),
            }
        });
        for (bar, Bar { start, size, .. }) in Bar::memories(&folder) {
            let notes = [
                Some(format!("{:04x}:{:04x} at {start:#x}", id("vendor"), id("device"))),
                folder.join(format!("resource{bar}_wc")).exists().then(|| "takes ,wc".to_owned()),
                driver.as_ref().map(|name| format!("driver {name}")),
                group.clone(),
                (!is_vfio && !is_enabled(&folder)).then(|| "not enabled".to_owned()),
            ];
            let notes: Vec<_> = notes.into_iter().flatten().collect();
            let address = address.clone();
            let spec = match is_vfio {
                true => Spec::Vfio { address, bar, combining: false },
                false => Spec::Pci { address, bar, combining: false },
            };
            listings.push(Listing::new("pci", spec, Some(size), notes.join(", ")));
        }
    }
    listings
}
