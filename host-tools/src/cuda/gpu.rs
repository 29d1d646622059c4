//! A GPU, and buffers in its own memory.

#![allow(unsafe_code)]

use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result as driver};
use std::sync::{Arc, Mutex};
use std::{fmt, ptr};

/// Turns a driver error into one that says which `action` failed.
pub(super) fn cannot(action: &'static str) -> impl Fn(DriverError) -> Error + Copy {
    move |error| {
        let reason = match error.error_string() {
            Ok(text) => text.to_string_lossy().into_owned(),
            Err(_) => format!("error {}", error.0 as u32),
        };
        let hint = match error.0 {
            CUresult::CUDA_ERROR_LAUNCH_TIMEOUT => {
                " (the GPU drives a display, whose watchdog ends long kernels)"
            }
            _ => "",
        };
        Error::new(ErrorKind::Io, format!("cannot {action}: {reason}{hint}"))
    }
}

/// A description of a GPU. It displays as `dataflag list` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The `N` of `cuda:N`.
    pub ordinal: usize,
    /// The product's name.
    pub name: String,
    /// The compute capability, such as 90 for 9.0.
    pub capability: u32,
    /// Its multiprocessors: the most blocks that may wait at once.
    pub multiprocessors: u32,
    /// Whether it drives a display, whose watchdog ends any kernel that runs for a few seconds.
    pub watchdog: bool,
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, capability, multiprocessors, .. } = self;
        write!(f, "{name}, sm_{capability}, {multiprocessors} multiprocessors")?;
        if self.watchdog { f.write_str(", with a display's watchdog") } else { Ok(()) }
    }
}

/// This machine's GPUs. There are none without a driver.
///
/// ```
/// for gpu in dataflag::cuda::list() {
///     println!("cuda:{}  {gpu}", gpu.ordinal);
/// }
/// ```
pub fn list() -> Vec<Info> {
    (0..count().unwrap_or(0)).filter_map(|ordinal| describe(ordinal).ok()).collect()
}

/// Starts the driver, and counts the GPUs. No other call into it may come first.
fn count() -> Result<usize> {
    let no_driver = || Error::new(ErrorKind::Io, "no GPU: NVIDIA's CUDA driver is not installed");
    // SAFETY: loading NVIDIA's library runs nothing but its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_driver());
    }
    match driver::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => return Ok(0),
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => return Err(no_driver()),
        started => started.map_err(cannot("start the CUDA driver"))?,
    }
    Ok(driver::device::get_count().map_err(cannot("count the GPUs"))? as usize)
}

/// Queries a GPU without opening a context, which would cost time and GPU memory.
fn describe(ordinal: usize) -> Result<Info, DriverError> {
    let device = driver::device::get(ordinal as i32)?;
    // SAFETY: the driver has just returned the device.
    let attribute = |which| unsafe { driver::device::get_attribute(device, which) };
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(Info {
        ordinal,
        name: driver::device::get_name(device)?,
        capability: (major * 10 + minor) as u32,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
        watchdog: attribute(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
    })
}

/// A cheap handle on a GPU's primary context, which the CUDA runtime uses too.
///
/// Every call leaves the thread's current context as it found it.
///
/// The [module's page](super) has an example.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    info: Info,
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    claims: Mutex<Claims>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: `open` retained the context once. A failure leaves nothing to do.
        let _ = unsafe { driver::primary_ctx::release(self.device) };
    }
}

/// What the running kernels of a [`Gpu`] and its clones have claimed.
#[derive(Debug, Default)]
pub(super) struct Claims {
    /// One for each block.
    pub multiprocessors: u32,
    /// One for each stream.
    pub grids: u32,
}

/// A pointer to one of the driver's objects.
#[derive(Debug)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: only the driver follows the pointer, and its calls may be made from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl Gpu {
    /// The oldest compute capability with a memory model.
    const OLDEST: u32 = 70;

    /// Opens `cuda:ordinal`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Io`] if there is no driver or no such GPU, or if the GPU is older than sm_70.
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = count()?;
        if ordinal >= count {
            let message = format!("no GPU cuda:{ordinal}: the CUDA driver finds {count}");
            return Err(Error::new(ErrorKind::Io, message));
        }
        let info = describe(ordinal).map_err(cannot("query the GPU"))?;
        if info.capability < Self::OLDEST {
            return Err(Error::new(ErrorKind::Io, format!("{info} is too old: links need sm_70")));
        }
        let device = driver::device::get(ordinal as i32).map_err(cannot("open the GPU"))?;
        // SAFETY: the driver has just returned the device.
        let context = unsafe { driver::primary_ctx::retain(device) };
        let context = Handle(context.map_err(cannot("open the GPU"))?);
        Ok(Self(Arc::new(Shared { info, device, context, claims: Mutex::default() })))
    }

    /// Its name, compute capability and number of multiprocessors.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    /// Copies `bytes` to a new buffer in the GPU's memory.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        buffer.write(0, bytes).map(|()| buffer)
    }

    /// A new buffer of `len` zeros in the GPU's memory.
    pub fn zeros(&self, len: usize) -> Result<Buffer> {
        let buffer = self.allocate(len)?;
        // SAFETY: the buffer is `len` long.
        self.call("clear GPU memory", || unsafe {
            driver::memset_d8_sync(buffer.address, 0, len)
        })?;
        self.wait_for_copies().map(|()| buffer)
    }

    /// Allocates synchronously. Memory that is freed in stream order instead would not wait for a
    /// kernel that uses it on another stream.
    fn allocate(&self, len: usize) -> Result<Buffer> {
        // The driver aligns to 256 B only, and a flagged block of 512 B must be aligned to its size.
        const ALIGN: u64 = 512;
        let size = len.saturating_add(ALIGN as usize);
        // SAFETY: both callers fill the memory before anything reads it.
        let base = self.call("allocate GPU memory", || unsafe { driver::malloc_sync(size) })?;
        Ok(Buffer { gpu: self.clone(), base, address: base.next_multiple_of(ALIGN), len })
    }

    /// Waits for copies and fills. They run on the default stream, which kernels do not wait for.
    fn wait_for_copies(&self) -> Result<()> {
        // SAFETY: null is the default stream.
        self.call("copy to the GPU", || unsafe { driver::stream::synchronize(ptr::null_mut()) })
    }

    /// Makes a call into the driver, with this GPU's context current on this thread meanwhile.
    pub(super) fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        unsafe { sys::cuCtxPushCurrent_v2(self.context()) }.result().map_err(cannot(action))?;
        let result = call();
        // SAFETY: this pops what was pushed above, into a place that is writable.
        let popped = unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) }.result();
        result.and_then(|value| popped.map(|()| value)).map_err(cannot(action))
    }

    pub(super) fn context(&self) -> sys::CUcontext {
        self.0.context.0
    }

    /// What names this GPU in every process, whichever GPUs each can see.
    pub(super) fn uuid(&self) -> Result<[u8; 16]> {
        let uuid = driver::device::get_uuid(self.0.device).map_err(cannot("query the GPU"))?;
        Ok(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
    }

    pub(super) fn claims(&self) -> std::sync::MutexGuard<'_, Claims> {
        self.0.claims.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// Bytes in a GPU's own memory, aligned to 512 B. Dropping it waits for every running kernel.
#[derive(Debug)]
pub struct Buffer {
    pub(super) gpu: Gpu,
    /// What the driver allocated. `address` is this, rounded up.
    pub(super) base: u64,
    address: u64,
    len: usize,
}

impl Buffer {
    /// Its address, for a kernel's argument.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies `bytes` into it at `offset`. It does not wait for kernels.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`] if they do not fit.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        if offset.checked_add(bytes.len()).is_none_or(|end| end > self.len) {
            let (count, len) = (bytes.len(), self.len);
            return Err(Error::usage(format!(
                "{count} B at {offset} do not fit a buffer of {len} B"
            )));
        }
        // SAFETY: the range lies within the buffer.
        self.gpu.call("copy to the GPU", || unsafe {
            driver::memcpy_htod_sync(self.address + offset as u64, bytes)
        })?;
        self.gpu.wait_for_copies()
    }

    /// Sets every word from `offset`, a multiple of 4 within the buffer, to its end.
    pub(super) fn fill_from(&self, offset: usize, word: u32) -> Result<()> {
        // SAFETY: the range lies within the buffer.
        self.gpu.call("clear GPU memory", || unsafe {
            sys::cuMemsetD32_v2(self.address + offset as u64, word, (self.len - offset) / 4)
                .result()
        })?;
        self.gpu.wait_for_copies()
    }

    /// Copies it to the host.
    pub fn download(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; self.len];
        // SAFETY: both ranges are `self.len` long, and the copy is done when the call returns.
        self.gpu.call("copy from the GPU", || unsafe {
            driver::memcpy_dtoh_sync(&mut bytes, self.address)
        })?;
        Ok(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is this value's own. A failure leaves nothing to do.
        let _ = self.gpu.call("free GPU memory", || unsafe { driver::free_sync(self.base) });
    }
}
