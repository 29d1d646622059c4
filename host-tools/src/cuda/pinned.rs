//! Host memory that a GPU can reach.

#![allow(unsafe_code)]

use super::{GUARANTEES, Gpu};
use crate::Result;
use crate::window::{Guarantees, HostWindow, Mapped, Mmio, Ram, Window, forward_window};
use cudarc::driver::sys;
use std::{convert::Infallible, ptr, sync::Arc};

/// A window on host memory that a GPU reads and writes across its bus.
///
/// Dropping the last window on the memory waits for every running kernel.
#[derive(Clone, Debug)]
pub struct Pinned {
    ram: Ram<'static>,
    pages: Arc<Pages>,
}

#[derive(Debug)]
struct Pages {
    gpu: Gpu,
    whole: Ram<'static>,
    /// Where the GPU sees them.
    address: u64,
    /// The file that they belong to, unless the driver allocated them.
    file: Option<Mapped>,
}

impl Gpu {
    /// A new window of `size` zero bytes.
    pub fn pinned(&self, size: usize) -> Result<Pinned> {
        let (mut base, flags) = (ptr::null_mut(), sys::CU_MEMHOSTALLOC_DEVICEMAP);
        // The driver aligns small allocations to less than a page.
        let pages = size.max(1).checked_next_multiple_of(4096).unwrap_or(usize::MAX);
        // SAFETY: the result is writable.
        self.call("pin memory", || unsafe { sys::cuMemHostAlloc(&mut base, pages, flags) })?;
        // SAFETY: the bytes are new and unshared, and stay until `Pages` frees them.
        unsafe {
            base.cast::<u8>().write_bytes(0, size);
            self.adopt(base.cast(), size, None)
        }
    }

    /// Pins a mapped `file`, which must be on tmpfs. Other processes can then watch it.
    pub(super) fn register(&self, file: Mapped) -> Result<Pinned> {
        let (base, size, flags) = (file.as_ptr(), file.size(), sys::CU_MEMHOSTREGISTER_DEVICEMAP);
        let action = "share the file with the GPU, which takes one on tmpfs (/dev/shm) only";
        // SAFETY: the range is mapped, and `Pages` keeps it so until it has unregistered it.
        self.call(action, || unsafe { sys::cuMemHostRegister_v2(base.cast(), size, flags) })?;
        // SAFETY: as above, and a mapped file is reached through windows only.
        unsafe { self.adopt(base, size, Some(file)) }
    }

    /// # Safety
    ///
    /// The bytes are pinned, for `Pages` to release, and nothing but windows reaches them.
    unsafe fn adopt(&self, base: *mut u8, size: usize, file: Option<Mapped>) -> Result<Pinned> {
        // SAFETY: the bytes live in `pages` for as long as any copy of `ram`, none of which leaves
        // this module.
        let ram = unsafe { Ram::from_raw(base, size) };
        let mut pages = Pages { gpu: self.clone(), whole: ram, address: 0, file };
        // SAFETY: the result is writable.
        self.call("map memory for the GPU", || unsafe {
            sys::cuMemHostGetDevicePointer_v2(&mut pages.address, base.cast(), 0)
        })?;
        Ok(Pinned { ram, pages: Arc::new(pages) })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let base = self.whole.as_ptr().cast();
        // SAFETY: no window is left on the pages. A failure leaves nothing to do.
        let _ = self.gpu.call("unpin memory", || unsafe {
            match self.file {
                None => sys::cuMemFreeHost(base),
                Some(_) => sys::cuMemHostUnregister(base),
            }
        });
    }
}

impl Pinned {
    /// Where the GPU sees the window, for a kernel's argument.
    pub fn address(&self) -> u64 {
        self.pages.address + (self.ram.as_ptr().addr() - self.pages.whole.as_ptr().addr()) as u64
    }
}

macro_rules! through_ram {
    ($self:ident, $($call:tt)+) => { $self.ram.$($call)+ };
}

/// Only on x86 do the barriers between processors reach a device too.
macro_rules! barrier {
    ($self:ident, $($call:tt)+) => {
        if cfg!(target_arch = "x86_64") { $self.ram.$($call)+ } else { no_device().$($call)+ }
    };
}

/// A device window that is good for its barriers alone.
fn no_device() -> Mmio<'static> {
    // SAFETY: it has no bytes.
    unsafe { Mmio::from_raw(ptr::dangling_mut::<u32>().cast(), 0) }
}

impl Window for Pinned {
    type Error = Infallible;

    const MAX_ATOMIC: usize = Ram::MAX_ATOMIC;

    #[inline(always)]
    fn size(&self) -> usize {
        self.ram.size()
    }

    fn guarantees(&self) -> Guarantees {
        GUARANTEES.weaker(self.ram.guarantees())
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { ram: self.ram.part(offset, size)?, pages: self.pages.clone() })
    }

    forward_window! { through_ram:
        load(offset: usize) -> u32;
        store(offset: usize, word: u32) -> ();
        read(offset: usize, buf: &mut [u8]) -> ();
        write(offset: usize, data: &[u8]) -> ();
        fill(offset: usize, len: usize, word: u32) -> ();
    }

    forward_window! { barrier:
        fence() -> ();
        release() -> ();
        acquire() -> ();
        complete() -> ();
    }
}

impl HostWindow for Pinned {}
