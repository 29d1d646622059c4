//! A GPU, and buffers in its own memory.

#![allow(unsafe_code)]

use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use std::ffi::CStr;
use std::sync::{Arc, atomic::AtomicU32};
use std::{fmt, ptr};

/// Turns the driver's answer to an attempt at `action` into a result.
pub(super) fn check(result: CUresult, action: &'static str) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = ptr::null();
    // SAFETY: the driver leaves the pointer null, or sets it to a static string.
    let text = unsafe {
        sys::cuGetErrorString(result, &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    };
    let reason = text.unwrap_or_else(|| format!("error {}", result as u32));
    Err(Error::new(ErrorKind::Io, format!("cannot {action}: {reason}")))
}

/// What a GPU is. It displays as `dataflag list` shows it.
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
    device: sys::CUdevice,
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
    let mut count = 0;
    // SAFETY: loading NVIDIA's library runs nothing but its own initialisers; `count` is writable.
    unsafe {
        if !sys::is_culib_present() {
            return Err(no_driver());
        }
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
            CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(no_driver()),
            result => check(result, "start the CUDA driver")?,
        }
        check(sys::cuDeviceGetCount(&mut count), "count the GPUs")?;
    }
    Ok(count as usize)
}

fn describe(ordinal: usize) -> Result<Info> {
    const ACTION: &str = "query the GPU";
    let (mut device, mut name) = (0, [0u8; 256]);
    // SAFETY: the results are writable, and the name's last byte stays zero.
    unsafe {
        check(sys::cuDeviceGet(&mut device, ordinal as i32), ACTION)?;
        check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device), ACTION)?;
    }
    let attribute = |which| {
        let mut value = 0;
        // SAFETY: the result is writable.
        check(unsafe { sys::cuDeviceGetAttribute(&mut value, which, device) }, ACTION)?;
        Ok::<_, Error>(value as u32)
    };
    Ok(Info {
        ordinal,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        capability: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        device,
    })
}

/// A cheap handle on a GPU's primary context, which the CUDA runtime uses too.
///
/// The [module's page](super) has an example.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Context>);

#[derive(Debug)]
struct Context {
    info: Info,
    handle: Handle<sys::CUctx_st>,
    /// The blocks of the kernels that are running.
    resident: AtomicU32,
}

/// One of the driver's opaque handles.
#[derive(Debug)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: it is never dereferenced here, and the driver takes calls from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl Gpu {
    /// The oldest compute capability with a memory model.
    const OLDEST: u32 = 70;

    /// Opens `cuda:ordinal`.
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = count()?;
        if ordinal >= count {
            let message = format!("no GPU cuda:{ordinal}: the CUDA driver finds {count}");
            return Err(Error::new(ErrorKind::Io, message));
        }
        let info = describe(ordinal)?;
        if info.capability < Self::OLDEST {
            return Err(Error::new(ErrorKind::Io, format!("{info} is too old: links need sm_70")));
        }
        let mut handle = ptr::null_mut();
        // SAFETY: the result is writable.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, info.device) }, "open the GPU")?;
        Ok(Self(Arc::new(Context { info, handle: Handle(handle), resident: AtomicU32::new(0) })))
    }

    /// What it is.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    /// Copies `bytes` to a new buffer in the GPU's memory.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        // SAFETY: both ranges are `bytes.len()` long.
        self.call("copy to the GPU", || unsafe {
            sys::cuMemcpyHtoD_v2(buffer.address, bytes.as_ptr().cast(), bytes.len())
        })?;
        self.settle().map(|()| buffer)
    }

    /// A new buffer of `len` zeros in the GPU's memory.
    pub fn zeros(&self, len: usize) -> Result<Buffer> {
        let buffer = self.allocate(len)?;
        // SAFETY: the buffer is `len` long.
        self.call("clear GPU memory", || unsafe { sys::cuMemsetD8_v2(buffer.address, 0, len) })?;
        self.settle().map(|()| buffer)
    }

    fn allocate(&self, len: usize) -> Result<Buffer> {
        // The driver aligns to 256 B only, and a block of 512 B must not straddle more.
        const ALIGN: u64 = 512;
        let (mut base, size) = (0, len.saturating_add(ALIGN as usize));
        // SAFETY: the result is writable.
        self.call("allocate GPU memory", || unsafe { sys::cuMemAlloc_v2(&mut base, size) })?;
        Ok(Buffer { gpu: self.clone(), base, address: base.next_multiple_of(ALIGN), len })
    }

    /// Waits for copies and fills, which kernels on streams of their own do not wait for.
    fn settle(&self) -> Result<()> {
        // SAFETY: null names the default stream.
        self.call("copy to the GPU", || unsafe { sys::cuStreamSynchronize(ptr::null_mut()) })
    }

    /// Makes a call into the driver, with this GPU's context current on this thread.
    pub(super) fn call(&self, action: &'static str, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { sys::cuCtxSetCurrent(self.0.handle.0) }, action)?;
        check(call(), action)
    }

    pub(super) fn resident(&self) -> &AtomicU32 {
        &self.0.resident
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference that `open` took.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.info.device) };
    }
}

/// Bytes in a GPU's own memory, aligned to 512 B. Dropping it waits for every running kernel.
#[derive(Debug)]
pub struct Buffer {
    gpu: Gpu,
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
            sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.address, self.len)
        })?;
        Ok(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is this value's own. A failure leaves nothing to do.
        let _ = self.gpu.call("free GPU memory", || unsafe { sys::cuMemFree_v2(self.base) });
    }
}
