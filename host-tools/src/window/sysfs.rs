//! What Linux says about PCI BARs and UIO maps. Nothing here touches their memory.

use super::{Listing, OpenOptions, Order, Spec, memory::Region};
use crate::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::{fs, io::Read};

const PCI: &str = "/sys/bus/pci/devices";
const UIO: &str = "/sys/class/uio";

// The kernel's flags of a resource.
const IO_PORTS: u64 = 0x100;
const MEMORY: u64 = 0x200;
const PREFETCHABLE: u64 = 0x2000;
const UNASSIGNED: u64 = 0x3000_0000;
/// In the first byte of a PCI command register.
const MEMORY_ENABLED: u8 = 2;

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// The sorted names in a folder, which may be missing.
fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn page_size() -> u64 {
    #[cfg(unix)]
    return rustix::param::page_size() as u64;
    #[cfg(not(unix))]
    return 4096;
}

fn fail<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Io, message))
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

/// Whether the device in `folder` answers memory accesses.
fn is_enabled(folder: &Path) -> bool {
    let mut config = [0; 5];
    let read = fs::File::open(folder.join("config")).and_then(|mut f| f.read_exact(&mut config));
    // A virtual function's own bit is always clear.
    read.is_err() || config[4] & MEMORY_ENABLED != 0 || folder.join("physfn").exists()
}

pub(super) fn pci(address: &str, index: u8, combining: bool, part: &OpenOptions) -> Result<Region> {
    let folder = Path::new(PCI).join(address);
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
    let prefetchable = bar.flags & PREFETCHABLE != 0;
    Ok(Region { path, lock, start, skip: 0, size, before: part.offset, order, prefetchable })
}

/// How far into a BAR a physical address lies, if it lies in one.
pub(super) fn offset_in_bar(address: u64) -> Option<u64> {
    names(PCI).iter().find_map(|device| {
        let offset = |bar: Bar| address.checked_sub(bar.start).filter(|&at| at < bar.size);
        let folder = Path::new(PCI).join(device);
        Bar::memories(&folder).filter(|(_, bar)| bar.start != 0).find_map(|(_, bar)| offset(bar))
    })
}

/// The bytes of a UIO map's first page that come before it, and its size.
fn uio_map(device: u32, map: u32) -> Option<(u64, u64)> {
    let number = |name| hex(&text(format!("{UIO}/uio{device}/maps/map{map}/{name}"))?);
    let skip = number("offset").unwrap_or(0);
    Some((skip, number("size")?.checked_sub(skip)?))
}

pub(super) fn uio(device: u32, map: u32, part: &OpenOptions) -> Result<Region> {
    let name = format!("map {map} of UIO device {device}");
    let Some((skip, whole)) = uio_map(device, map) else {
        return fail(format!("there is no {name}; bind a UIO driver, and see `dataflag list`"));
    };
    let size = part.size_within(whole, name)?;
    // The offset in the file picks the map, so a mapping always begins at its start.
    let start = u64::from(map) * page_size();
    let skip = (skip + part.offset) as usize;
    let path = PathBuf::from(format!("/dev/uio{device}"));
    let (lock, before, order) = (path.clone(), part.offset, Order::Ordered);
    Ok(Region { path, lock, start, skip, size, before, order, prefetchable: false })
}

pub(super) fn list_pci() -> Vec<Listing> {
    let mut listings = Vec::new();
    for address in names(PCI) {
        let folder = Path::new(PCI).join(&address);
        let id = |name| text(folder.join(name)).and_then(|id| hex(&id)).unwrap_or(0);
        let driver = fs::read_link(folder.join("driver")).ok();
        let driver = driver.as_deref().and_then(Path::file_name);
        for (bar, Bar { start, size, .. }) in Bar::memories(&folder) {
            let notes = [
                Some(format!("{:04x}:{:04x} at {start:#x}", id("vendor"), id("device"))),
                folder.join(format!("resource{bar}_wc")).exists().then(|| "takes ,wc".to_owned()),
                driver.map(|name| format!("driver {}", name.display())),
                (!is_enabled(&folder)).then(|| "not enabled".to_owned()),
            ];
            let notes: Vec<_> = notes.into_iter().flatten().collect();
            let spec = Spec::Pci { address: address.clone(), bar, combining: false };
            listings.push(Listing::new("pci", spec, Some(size), notes.join(", ")));
        }
    }
    listings
}

pub(super) fn list_uio() -> Vec<Listing> {
    let numbers = |folder: &str, prefix: &str| -> Vec<u32> {
        names(folder).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect()
    };
    let mut listings = Vec::new();
    for device in numbers(UIO, "uio") {
        for map in numbers(&format!("{UIO}/uio{device}/maps"), "map") {
            let about = |name: &str| text(format!("{UIO}/uio{device}/{name}")).unwrap_or_default();
            let address = hex(&about(&format!("maps/map{map}/addr"))).unwrap_or(0);
            let label = format!("{} {}", about("name"), about(&format!("maps/map{map}/name")));
            let size = uio_map(device, map).map(|(_, size)| size);
            let description = format!("{} at {address:#x}", label.trim());
            listings.push(Listing::new("uio", Spec::Uio { device, map }, size, description));
        }
    }
    listings
}
