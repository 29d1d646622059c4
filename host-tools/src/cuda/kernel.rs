//! Kernels: loading them, launching them, and waiting for their end.

#![allow(unsafe_code)]

use super::gpu::Handle;
use super::{Cubin, Gpu};
use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUresult};
use std::ptr;
use std::sync::{Arc, atomic::Ordering};

/// A kernel that is loaded on a GPU.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Module>);

#[derive(Debug)]
struct Module {
    gpu: Gpu,
    module: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
}

impl Gpu {
    /// Compiles and loads the kernel `name` of `source`, which may include `dataflag.cuh`.
    ///
    /// Loading may wait for running kernels, so load all before launching any.
    pub fn compile(&self, source: &str, name: &str) -> Result<Kernel> {
        self.load(&Cubin::compile(source, name, self.info().capability)?)
    }

    /// Loads a kernel that was compiled for this GPU.
    #[doc(hidden)]
    pub fn load(&self, cubin: &Cubin) -> Result<Kernel> {
        let (mut module, image) = (ptr::null_mut(), cubin.image.as_ptr().cast());
        // SAFETY: the image is a whole one, as NVRTC made it.
        self.call("load a kernel", || unsafe { sys::cuModuleLoadData(&mut module, image) })?;
        let (gpu, function) = (self.clone(), Handle(ptr::null_mut()));
        let mut loaded = Module { gpu, module: Handle(module), function };
        // SAFETY: the module is loaded, and the result is writable.
        self.call("load a kernel", || unsafe {
            sys::cuModuleGetFunction(&mut loaded.function.0, module, cubin.symbol.as_ptr())
        })?;
        Ok(Kernel(Arc::new(loaded)))
    }

    /// A new stream, on which kernels run one after another and apart from all other work.
    pub fn stream(&self) -> Result<Stream> {
        let mut handle = ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the result is writable.
        self.call("create a stream", || unsafe { sys::cuStreamCreate(&mut handle, flags) })?;
        Ok(Stream {
            gpu: self.clone(),
            handle: Handle(handle),
            blocks: 0,
            used: false,
            kernels: Vec::new(),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is this value's own, and a stream keeps it while a kernel of it runs.
        let _ = self.gpu.call("unload a kernel", || unsafe { sys::cuModuleUnload(self.module.0) });
    }
}

/// The refusal of `blocks` that would wait for each other, where there is `room` for fewer.
pub(super) fn too_many(blocks: usize, room: u32) -> Error {
    let message =
        format!("{blocks} blocks cannot be resident at once: {room} multiprocessors are free");
    Error::new(ErrorKind::Usage, message)
}

/// A queue of kernels. Dropping it waits for them.
#[derive(Debug)]
pub struct Stream {
    gpu: Gpu,
    handle: Handle<sys::CUstream_st>,
    /// The multiprocessors that it has claimed, and the kernels that may still be running.
    blocks: u32,
    kernels: Vec<Kernel>,
    /// Whether any kernel was ever launched on it.
    used: bool,
}

impl Stream {
    /// Starts `blocks` blocks of `threads` threads, and passes them `argument`.
    ///
    /// A block that waits for one that is not resident waits for ever. So each block claims a whole
    /// multiprocessor until [`Stream::wait`], and a launch that finds too few free is refused.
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
        let (more, room) = (blocks.saturating_sub(self.blocks), self.gpu.info().multiprocessors);
        let claim = |taken: u32| taken.checked_add(more).filter(|&total| total <= room);
        self.gpu
            .resident()
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
            .map_err(|taken| too_many(blocks as usize, room - taken + self.blocks))?;
        (self.blocks, self.used) = (self.blocks + more, true);
        self.kernels.push(kernel.clone());
        let mut parameters = [ptr::from_ref(argument).cast_mut().cast()];
        let (function, stream, extra) = (kernel.0.function.0, self.handle.0, ptr::null_mut());
        // SAFETY: the driver copies the parameter before it returns; the rest is the caller's word.
        self.gpu.call("launch a kernel", || unsafe {
            let parameters = parameters.as_mut_ptr();
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, extra)
        })
    }

    /// Queues a copy of `len` bytes between two addresses of pinned or GPU memory.
    ///
    /// # Safety
    ///
    /// Both ranges must stay valid until the stream has been waited for.
    #[cfg(feature = "bench")]
    pub(super) unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the caller's word.
        self.gpu.call("copy", || unsafe { sys::cuMemcpyAsync(to, from, len, self.handle.0) })
    }

    /// Whether a kernel is still running. Fails if one has crashed.
    pub fn is_busy(&self) -> Result<bool> {
        let mut busy = false;
        // SAFETY: the stream is this value's own.
        self.gpu.call("run a kernel", || match unsafe { sys::cuStreamQuery(self.handle.0) } {
            CUresult::CUDA_ERROR_NOT_READY => {
                busy = true;
                CUresult::CUDA_SUCCESS
            }
            result => result,
        })?;
        Ok(busy)
    }

    /// Whether kernels were launched, and all have ended or crashed.
    pub(super) fn is_spent(&self) -> bool {
        self.used && !self.is_busy().unwrap_or(false)
    }

    /// Waits until every kernel has ended. Fails if one has crashed.
    pub fn wait(&mut self) -> Result<()> {
        // SAFETY: the stream is this value's own.
        let ended =
            self.gpu.call("run a kernel", || unsafe { sys::cuStreamSynchronize(self.handle.0) });
        self.gpu.resident().fetch_sub(std::mem::take(&mut self.blocks), Ordering::Relaxed);
        self.kernels.clear();
        ended
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Whoever cares how the kernels ended has called `wait`.
        let _ = self.wait();
        // SAFETY: the stream is this value's own, and idle.
        let _ = self.gpu.call("end a stream", || unsafe { sys::cuStreamDestroy_v2(self.handle.0) });
    }
}
