//! A GPU, and buffers in its own memory.

#![allow(unsafe_code)]

use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError, result as driver};
use std::fmt;
use std::sync::{Arc, atomic::AtomicU32};

/// Turns a driver error into one that says which `action` failed.
pub(super) fn cannot(action: &'static str) -> impl Fn(DriverError) -> Error + Copy {
    move |error| {
        let reason = match error.error_string() {
            Ok(text) => text.to_string_lossy().into_owned(),
            Err(_) => format!("error {}", error.0 as u32),
        };
        Error::new(ErrorKind::Io, format!("cannot {action}: {reason}"))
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
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, capability, multiprocessors, .. } = self;
        write!(f, "{name}, sm_{capability}, {multiprocessors} multiprocessors")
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
    })
}

/// A cheap handle on a GPU's primary context, which the CUDA runtime uses too.
///
/// The [module's page](super) has an example.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    info: Info,
    context: Arc<CudaContext>,
    /// The multiprocessors that running kernels have claimed, one for each block.
    claimed: AtomicU32,
}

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
        let context = CudaContext::new(ordinal).map_err(cannot("open the GPU"))?;
        // With tracking on, cudarc would wait for every running kernel before it creates a stream.
        // SAFETY: tracking only guards cudarc's own buffers, and none is made on this context.
        unsafe { context.disable_event_tracking() };
        Ok(Self(Arc::new(Shared { info, context, claimed: AtomicU32::new(0) })))
    }

    /// Its name, compute capability and number of multiprocessors.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    /// Copies `bytes` to a new buffer in the GPU's memory.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        // SAFETY: the buffer is as long as `bytes`.
        self.call("copy to the GPU", || unsafe {
            driver::memcpy_htod_sync(buffer.address, bytes)
        })?;
        self.wait_for_copies().map(|()| buffer)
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

    /// Allocates synchronously. cudarc's own buffers are freed in stream order instead, which would
    /// not wait for a kernel that uses them on another stream.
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
        self.context().default_stream().synchronize().map_err(cannot("copy to the GPU"))
    }

    /// Makes a call into the driver, with this GPU's context current on this thread.
    pub(super) fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T> {
        self.context().bind_to_thread().and_then(|()| call()).map_err(cannot(action))
    }

    pub(super) fn context(&self) -> &Arc<CudaContext> {
        &self.0.context
    }

    pub(super) fn claimed(&self) -> &AtomicU32 {
        &self.0.claimed
    }
}

/// Bytes in a GPU's own memory, aligned to 512 B. Dropping it waits for every running kernel.
#[derive(Debug)]
pub struct Buffer {
    gpu: Gpu,
    /// What the driver allocated. `address` is this, rounded up.
    base: u64,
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
