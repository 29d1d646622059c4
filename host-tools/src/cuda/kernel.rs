//! Kernels: loading them, launching them, and waiting for their end.

#![allow(unsafe_code)]

use super::{Cubin, Gpu, gpu::Handle};
#[cfg(doc)]
use crate::ErrorKind;
use crate::{Error, Result};
use cudarc::driver::result::{self as driver, stream::StreamKind};
use cudarc::driver::sys::{self, CUresult};
use std::{ptr, sync::Arc};

/// A kernel that is loaded on a GPU.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Module>);

#[derive(Debug)]
struct Module {
    gpu: Gpu,
    module: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
}

impl Kernel {
    /// Queues `blocks` blocks of `threads` threads on any stream of its GPU, and claims nothing for them.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`]. The stream must be valid, and this value must outlive the kernel's run.
    pub unsafe fn launch_on<A: Copy>(
        &self,
        stream: RawStream,
        blocks: u32,
        threads: u32,
        argument: &A,
    ) -> Result<()> {
        let parameters = &mut [ptr::from_ref(argument).cast_mut().cast()];
        // SAFETY: the driver copies the parameter before it returns. The caller promises the rest.
        self.0.gpu.call("launch a kernel", || unsafe {
            driver::launch_kernel(
                self.function(),
                (blocks, 1, 1),
                (threads, 1, 1),
                0,
                stream.handle(),
                parameters,
            )
        })
    }

    pub(super) fn function(&self) -> sys::CUfunction {
        self.0.function.0
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is this value's own. A failure leaves nothing to do.
        let _ =
            self.gpu.call("unload a kernel", || unsafe { driver::module::unload(self.module.0) });
    }
}

/// A CUDA stream by its handle: a `CUstream`, a `cudaStream_t`, or PyTorch's `cuda_stream`. The
/// handle 0 is the default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawStream(pub usize);

impl RawStream {
    pub(super) fn handle(self) -> sys::CUstream {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Gpu {
    /// Compiles and loads the kernel `name` of `source`, which may include `dataflag.cuh`.
    ///
    /// Loading may wait for running kernels, so load all before launching any.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`], with the compiler's log, if `source` does not compile or has no such
    /// kernel. [`ErrorKind::Io`] if NVRTC is missing, does not know this GPU, or is too new for the driver.
    pub fn compile(&self, source: &str, name: &str) -> Result<Kernel> {
        self.load(&Cubin::compile(source, name, self.info().capability)?)
    }

    /// Loads a kernel that was compiled for this GPU.
    #[doc(hidden)]
    pub fn load(&self, cubin: &Cubin) -> Result<Kernel> {
        let mut driver_version = 0;
        // SAFETY: the result is writable.
        self.call("query the driver", || unsafe {
            sys::cuDriverGetVersion(&mut driver_version).result()
        })?;
        cubin.check_driver(driver_version)?;
        // SAFETY: the image is what NVRTC made.
        let module = self.call("load a kernel", || unsafe {
            driver::module::load_data(cubin.image.as_ptr().cast())
        })?;
        let mut loaded =
            Module { gpu: self.clone(), module: Handle(module), function: Handle(ptr::null_mut()) };
        // SAFETY: the module is loaded.
        loaded.function.0 = self.call("load a kernel", || unsafe {
            driver::module::get_function(module, cubin.symbol.clone())
        })?;
        Ok(Kernel(Arc::new(loaded)))
    }

    /// A new stream, on which kernels run in order without waiting for any other stream.
    pub fn stream(&self) -> Result<Stream> {
        let queue =
            self.call("create a stream", || driver::stream::create(StreamKind::NonBlocking))?;
        Ok(Stream {
            gpu: self.clone(),
            queue: Handle(queue),
            claimed: 0,
            kernels: Vec::new(),
            used: false,
        })
    }

    /// The most kernels that run at once, from the table of compute capabilities in CUDA's guide.
    fn resident_grids(&self) -> u32 {
        if self.info().capability == 72 { 16 } else { 128 }
    }
}

/// A queue of kernels. Dropping it waits for them.
#[derive(Debug)]
pub struct Stream {
    pub(super) gpu: Gpu,
    queue: Handle<sys::CUstream_st>,
    /// The multiprocessors that it has claimed: the blocks of its largest launch since `wait`.
    claimed: u32,
    /// Keeps the kernels loaded while they may be running.
    kernels: Vec<Kernel>,
    /// Whether any kernel was ever launched on it.
    used: bool,
}

impl Stream {
    /// Its handle, which is valid for as long as it lives.
    pub fn raw(&self) -> RawStream {
        RawStream(self.queue.0.expose_provenance())
    }

    /// Claims what `blocks` blocks need. A stream's kernels run one at a time, so they share its claim.
    fn claim(&mut self, blocks: u32) -> Result<()> {
        let mut claims = self.gpu.claims();
        let room = self.gpu.info().multiprocessors - claims.multiprocessors + self.claimed;
        if blocks > room {
            return Err(Error::usage(format!(
                "{blocks} blocks cannot be resident at once: {room} multiprocessors are free"
            )));
        }
        if self.claimed == 0 && blocks != 0 {
            if claims.grids == self.gpu.resident_grids() {
                return Err(Error::usage(format!(
                    "no more than {} kernels can be resident at once",
                    claims.grids
                )));
            }
            claims.grids += 1;
        }
        claims.multiprocessors += blocks.saturating_sub(self.claimed);
        self.claimed = self.claimed.max(blocks);
        Ok(())
    }

    /// Starts `blocks` blocks of `threads` threads, and passes them `argument`.
    ///
    /// A block that waits for one that is not resident waits for ever. So each block claims a whole
    /// multiprocessor until [`Stream::wait`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`] if too few multiprocessors are free or 128 kernels are running, and [`ErrorKind::Io`] if the driver
    /// refuses the launch. A kernel that crashes later fails [`Stream::wait`].
    ///
    /// # Safety
    ///
    /// The kernel must take one parameter, with the layout of `A`. The memory that it touches must
    /// outlive it, and this program may meanwhile touch that only through windows.
    pub unsafe fn launch<A: Copy>(
        &mut self,
        kernel: &Kernel,
        blocks: u32,
        threads: u32,
        argument: &A,
    ) -> Result<()> {
        self.claim(blocks)?;
        self.used = true;
        self.kernels.push(kernel.clone());
        // SAFETY: `self` keeps the stream and the kernel. The caller promises the rest.
        unsafe { kernel.launch_on(self.raw(), blocks, threads, argument) }
    }

    /// Queues a copy of `len` bytes between two addresses of pinned or GPU memory.
    ///
    /// # Safety
    ///
    /// Both ranges must stay valid until the stream has been waited for.
    #[doc(hidden)]
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        let stream = self.queue.0;
        // SAFETY: the caller keeps both ranges valid.
        self.gpu.call("copy", || unsafe { sys::cuMemcpyAsync(to, from, len, stream) }.result())
    }

    /// Whether a kernel is still running. Fails if one has crashed.
    pub fn is_busy(&self) -> Result<bool> {
        let stream = self.queue.0;
        // SAFETY: the stream lives as long as `self`.
        self.gpu.call("run a kernel", || match unsafe { sys::cuStreamQuery(stream) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(true),
            status => status.result().map(|()| false),
        })
    }

    /// Whether kernels were launched, and all have ended or crashed.
    pub(super) fn has_finished(&self) -> bool {
        self.used && !self.is_busy().unwrap_or(false)
    }

    /// Waits until every kernel has ended. Fails if one has crashed.
    pub fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        let ended =
            self.gpu.call("run a kernel", || unsafe { driver::stream::synchronize(self.queue.0) });
        let mut claims = self.gpu.claims();
        claims.grids -= u32::from(self.claimed != 0);
        claims.multiprocessors -= std::mem::take(&mut self.claimed);
        drop(claims);
        self.kernels.clear();
        ended
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Whoever cares how the kernels ended has called `wait`.
        let _ = self.wait();
        // SAFETY: the stream is this value's own. A failure leaves nothing to do.
        let _ =
            self.gpu.call("destroy a stream", || unsafe { driver::stream::destroy(self.queue.0) });
    }
}
