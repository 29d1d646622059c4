//! Host memory for a card to write, and its bus address.

use crate::window::memory::{DeviceMemory, Region};
use crate::window::sysfs::{self, fail};
use crate::window::{AnyWindow, OpenOptions, Order, Spec, Window, allocate};
use crate::{Error, Result};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::{fs::File, path::Path};

/// `size` bytes, a whole number of pages, that go when the process does.
pub(super) fn anonymous(size: usize) -> Result<DeviceMemory> {
    let create = || {
        let file = File::from(rustix::fs::memfd_create(
            "dataflag-inbox",
            rustix::fs::MemfdFlags::CLOEXEC,
        )?);
        allocate::resize(&file, size as u64).map(|()| file)
    };
    let file = create().map_err(Error::io(format!("cannot allocate an inbox of {size} B")))?;
    DeviceMemory::map_file(&file, &region("the inbox".as_ref(), size), &OpenOptions::new())
}

fn region(path: &Path, size: usize) -> Region {
    let order = Order::Ordered;
    Region {
        path: path.into(),
        lock: None,
        start: 0,
        skip: 0,
        size,
        before: 0,
        order,
        prefetchable: true,
    }
}

/// `size` bytes of memory that outlives the process, and their address as a device sees it.
pub(super) fn lasting(spec: &Spec, size: usize) -> Result<(DeviceMemory, u64)> {
    let address = match spec {
        Spec::Mem(address) => Some(*address),
        Spec::Path(path) if spec.has_size() => return huge_pages(path, size),
        Spec::Path(path) => sysfs::of_char_device(path)
            .map(|folder| u_dma_buf(&folder, size))
            .transpose()?
            .flatten(),
        _ => None,
    };
    let Some(address) = address else { return Err(unsuitable(spec)) };
    let AnyWindow::Memory(memory) = AnyWindow::open(spec, &OpenOptions::new().size(size))? else {
        return Err(unsuitable(spec));
    };
    Ok((memory, address))
}

fn unsuitable(name: impl std::fmt::Display) -> Error {
    Error::usage(format!(
        "{name} could be moved or freed while the card writes to it; use a file on hugetlbfs, a \
         u-dma-buf device, or reserved memory as mem:ADDRESS"
    ))
}

/// The address of the u-dma-buf buffer that sysfs describes in `folder`, if it is one.
fn u_dma_buf(folder: &Path, size: usize) -> Result<Option<u64>> {
    let address = sysfs::text(folder.join("phys_addr")).and_then(|text| sysfs::hex(&text));
    let whole = sysfs::text(folder.join("size")).and_then(|text| text.parse::<u64>().ok());
    match address.zip(whole) {
        Some((_, whole)) if whole < size as u64 => {
            fail(format!("the inbox needs {size} B, but the buffer has {whole} B"))
        }
        found => Ok(found.map(|(address, _)| address)),
    }
}

/// The start of a file on hugetlbfs, which is made if it is missing.
fn huge_pages(path: &Path, size: usize) -> Result<(DeviceMemory, u64)> {
    let cannot = |action| Error::io(format!("cannot {action} {}", path.display()));
    let folder = File::open(crate::window::folder_of(path)).map_err(cannot("create"))?;
    let Some(page) = allocate::huge_page_size(&folder) else {
        return Err(unsuitable(path.display()));
    };
    // Two huge pages need not be next to each other.
    if size as u64 > page {
        return Err(Error::usage(format!(
            "the inbox needs {size} B, but a huge page has {page} B; use fewer or smaller slots, or larger pages"
        )));
    }
    let file =
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    let file = file.map_err(cannot("create"))?;
    allocate::allocate(&file, 0..page).map_err(cannot("allocate"))?;
    let lock = Some(crate::window::memory::Lock { path: path.into(), offset: 0 });
    let whole = DeviceMemory::map_file(
        &file,
        &Region { lock, ..region(path, page as usize) },
        &OpenOptions::new(),
    )?;
    // The page is in the page table only once it has been touched.
    whole.load(0)?;
    let address = physical_address(whole.as_ptr())?;
    Ok((whole.part(0, size).unwrap_or(whole), address))
}

fn physical_address(memory: *mut u8) -> Result<u64> {
    const PRESENT: u64 = 1 << 63;
    const FRAME: u64 = (1 << 55) - 1;
    let mut entry = [0; 8];
    let at = memory.addr() as u64 / sysfs::page_size() * 8;
    let read =
        File::open("/proc/self/pagemap").and_then(|pages| pages.read_exact_at(&mut entry, at));
    read.map_err(Error::io("cannot read /proc/self/pagemap"))?;
    match u64::from_ne_bytes(entry) {
        entry if entry & PRESENT != 0 && entry & FRAME != 0 => {
            Ok((entry & FRAME) * sysfs::page_size())
        }
        _ => fail("the kernel hides physical addresses from this user; run as root".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_u_dma_buf_gives_its_address_and_bounds_the_inbox() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(super::u_dma_buf(folder.path(), 4096).unwrap(), None);
        std::fs::write(folder.path().join("phys_addr"), "0x000000001f100000\n").unwrap();
        std::fs::write(folder.path().join("size"), "8192\n").unwrap();
        assert_eq!(super::u_dma_buf(folder.path(), 8192).unwrap(), Some(0x1F10_0000));
        assert!(super::u_dma_buf(folder.path(), 12288).is_err());
    }
}
