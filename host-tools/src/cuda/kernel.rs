//! Kernels: loading them, launching them, and waiting for their end.

#![allow(unsafe_code)]

use super::{Cubin, Gpu, gpu::cannot};
use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaFunction, CudaStream, result as driver};
use cudarc::nvrtc::Ptx;
use std::ptr;
use std::sync::{Arc, atomic::Ordering};

/// A kernel that is loaded on a GPU.
#[derive(Clone, Debug)]
pub struct Kernel(CudaFunction);

impl Gpu {
    /// Compiles and loads the kernel `name` of `source`, which may include `dataflag.cuh`.
    ///
    /// Loading may wait for running kernels, so load all before launching any.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`], with the compiler's log, if `source` does not compile or has no such
    /// kernel. [`ErrorKind::Io`] if NVRTC is missing, or the driver cannot load the result.
    pub fn compile(&self, source: &str, name: &str) -> Result<Kernel> {
        self.load(&Cubin::compile(source, name, self.info().capability)?)
    }

    /// Loads a kernel that was compiled for this GPU.
    #[doc(hidden)]
    pub fn load(&self, cubin: &Cubin) -> Result<Kernel> {
        let module = self.context().load_module(Ptx::from_binary(cubin.image.clone()));
        let function = module.and_then(|module| module.load_function(&cubin.symbol));
        function.map(Kernel).map_err(cannot("load a kernel"))
    }

    /// A new stream, on which kernels run in order without waiting for any other stream.
    pub fn stream(&self) -> Result<Stream> {
        let queue = self.context().new_stream().map_err(cannot("create a stream"))?;
        Ok(Stream { gpu: self.clone(), queue, claimed: 0, kernels: Vec::new(), used: false })
    }
}

/// The error for a launch of `blocks` blocks when only `room` multiprocessors are free.
fn too_many(blocks: usize, room: u32) -> Error {
    let message =
        format!("{blocks} blocks cannot be resident at once: {room} multiprocessors are free");
    Error::new(ErrorKind::Usage, message)
}

/// A queue of kernels. Dropping it waits for them.
#[derive(Debug)]
pub struct Stream {
    gpu: Gpu,
    queue: Arc<CudaStream>,
    /// The multiprocessors that it has claimed: the blocks of its largest launch since `wait`.
    claimed: u32,
    /// Keeps the kernels loaded while they may be running.
    kernels: Vec<Kernel>,
    /// Whether any kernel was ever launched on it.
    used: bool,
}

impl Stream {
    /// Starts `blocks` blocks of `threads` threads, and passes them `argument`.
    ///
    /// A block that waits for one that is not resident waits for ever. So each block claims a whole
    /// multiprocessor until [`Stream::wait`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`] if too few multiprocessors are free, and [`ErrorKind::Io`] if the driver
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
        // A stream's kernels run one at a time, so they share its claim.
        let more = blocks.saturating_sub(self.claimed);
        let room = self.gpu.info().multiprocessors;
        let claim = |claimed: u32| claimed.checked_add(more).filter(|&total| total <= room);
        self.gpu
            .claimed()
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
            .map_err(|claimed| too_many(blocks as usize, room - claimed + self.claimed))?;
        self.claimed += more;
        self.used = true;
        self.kernels.push(kernel.clone());
        let function = kernel.0.cu_function();
        let stream = self.queue.cu_stream();
        let parameters = &mut [ptr::from_ref(argument).cast_mut().cast()];
        // SAFETY: the driver copies the parameter before it returns. The caller promises the rest.
        self.gpu.call("launch a kernel", || unsafe {
            driver::launch_kernel(function, (blocks, 1, 1), (threads, 1, 1), 0, stream, parameters)
        })
    }

    /// Queues a copy of `len` bytes between two addresses of pinned or GPU memory.
    ///
    /// # Safety
    ///
    /// Both ranges must stay valid until the stream has been waited for.
    #[doc(hidden)]
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        let stream = self.queue.cu_stream();
        // SAFETY: the caller keeps both ranges valid.
        self.gpu.call("copy", || unsafe { sys::cuMemcpyAsync(to, from, len, stream) }.result())
    }

    /// Whether a kernel is still running. Fails if one has crashed.
    pub fn is_busy(&self) -> Result<bool> {
        let stream = self.queue.cu_stream();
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
        let ended = self.queue.synchronize().map_err(cannot("run a kernel"));
        self.gpu.claimed().fetch_sub(std::mem::take(&mut self.claimed), Ordering::Relaxed);
        self.kernels.clear();
        ended
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Whoever cares how the kernels ended has called `wait`.
        let _ = self.wait();
    }
}
