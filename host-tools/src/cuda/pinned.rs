//! Host memory that a GPU can reach.

#![allow(unsafe_code)]

use super::{GUARANTEES, Gpu};
use crate::Result;
use crate::window::{Guarantees, HostWindow, Mapped, Mmio, Ram, Window, forward_window};
use cudarc::driver::{result as driver, sys};
use std::{convert::Infallible, ptr, sync::Arc};

/// A window on host memory that a GPU reads and writes across its bus.
///
/// Dropping the last window on the memory waits for every running kernel.
#[derive(Clone, Debug)]
pub struct Pinned {
    ram: Ram<'static>,
    pages: Arc<Pages>,
}

/// Pinned memory, which is released when the last window on it is dropped.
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
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // Ask for whole pages, because the driver aligns smaller allocations to less.
        let pages = size.max(1).checked_next_multiple_of(4096).unwrap_or(usize::MAX);
        // SAFETY: the bytes are cleared below, before anything reads them.
        let base = self.call("pin memory", || unsafe { driver::malloc_host(pages, flags) })?;
        // SAFETY: the bytes are new and unshared, and stay until `Pages` frees them.
        unsafe {
            base.cast::<u8>().write_bytes(0, size);
            self.window_on(base.cast(), size, None)
        }
    }

    /// Pins a mapped `file`, which must be on tmpfs. Other processes can then watch it.
    pub(super) fn register(&self, file: Mapped) -> Result<Pinned> {
        let (base, size) = (file.as_ptr(), file.size());
        let flags = sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        let action = "share the file with the GPU, which takes one on tmpfs (/dev/shm) only";
        // SAFETY: the range is mapped, and `Pages` keeps it so until it has unregistered it.
        self.call(action, || unsafe {
            sys::cuMemHostRegister_v2(base.cast(), size, flags).result()
        })?;
        // SAFETY: as above, and a mapped file is reached through windows only.
        unsafe { self.window_on(base, size, Some(file)) }
    }

    /// Makes a window on pinned bytes, and releases them when its last clone is dropped.
    ///
    /// # Safety
    ///
    /// The bytes are pinned, nothing else releases them, and only windows access them.
    unsafe fn window_on(&self, base: *mut u8, size: usize, file: Option<Mapped>) -> Result<Pinned> {
        // SAFETY: the bytes live in `pages` for as long as any copy of `ram`, none of which leaves
        // this module.
        let ram = unsafe { Ram::from_raw(base, size) };
        let mut pages = Pages { gpu: self.clone(), whole: ram, address: 0, file };
        // SAFETY: the result is writable.
        self.call("map memory for the GPU", || unsafe {
            sys::cuMemHostGetDevicePointer_v2(&mut pages.address, base.cast(), 0).result()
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
                None => driver::free_host(base),
                Some(_) => sys::cuMemHostUnregister(base).result(),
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

/// On x86 the barriers between processors also order what a GPU sees. Elsewhere that needs a
/// device's barriers.
macro_rules! barrier {
    ($self:ident, $($call:tt)+) => {
        if cfg!(target_arch = "x86_64") { $self.ram.$($call)+ } else { device_barriers().$($call)+ }
    };
}

/// An empty device window, used only to issue its barriers.
fn device_barriers() -> Mmio<'static> {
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

    /// Only on x86 is the memory known to be coherent, with the barriers of plain RAM.
    #[inline(always)]
    fn as_ram(&self) -> Option<Ram<'_>> {
        cfg!(target_arch = "x86_64").then_some(self.ram)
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
