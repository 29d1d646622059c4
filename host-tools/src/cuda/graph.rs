//! CUDA graphs and events, as far as the GPU group, its benchmarks and its tests need them.

#![allow(unsafe_code)]

use super::{Gpu, RawStream, Stream, gpu::Handle};
use crate::Result;
use cudarc::driver::{result as driver, sys};
use std::{ptr, time::Duration};

/// Work that was captured from a stream, to be launched again and again.
#[derive(Debug)]
pub struct Graph {
    gpu: Gpu,
    handle: Handle<sys::CUgraphExec_st>,
}

impl Stream {
    /// Captures what `enqueue` puts on this stream, without running it.
    #[doc(hidden)]
    pub fn capture(&self, enqueue: impl FnOnce(RawStream) -> Result<()>) -> Result<Graph> {
        let (action, stream) = ("capture a graph", self.raw().handle());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream lives as long as `self`.
        self.gpu.call(action, || unsafe { sys::cuStreamBeginCapture_v2(stream, mode).result() })?;
        let enqueued = enqueue(self.raw());
        let (mut captured, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the results are writable, and an instance does not need the graph that it came from.
        let instantiated = self.gpu.call(action, || unsafe {
            sys::cuStreamEndCapture(stream, &mut captured).result()?;
            let instantiated = sys::cuGraphInstantiateWithFlags(&mut handle, captured, 0).result();
            sys::cuGraphDestroy(captured).result().and(instantiated)
        });
        let graph = instantiated.map(|()| Graph { gpu: self.gpu.clone(), handle: Handle(handle) });
        let graph = enqueued.and(graph)?;
        // SAFETY: both handles are valid. Without this the first launch would do it.
        self.gpu.call(action, || unsafe { sys::cuGraphUpload(handle, stream).result() })?;
        Ok(graph)
    }
}

impl Graph {
    /// Queues the graph's work on `stream`.
    ///
    /// # Safety
    ///
    /// The memory that it touches must outlive it.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        let stream = stream.raw().handle();
        // SAFETY: both handles are valid, and the caller promises the rest.
        self.gpu.call("launch a graph", || unsafe {
            sys::cuGraphLaunch(self.handle.0, stream).result()
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own. A failure leaves nothing to do.
        let _ = self
            .gpu
            .call("destroy a graph", || unsafe { sys::cuGraphExecDestroy(self.handle.0).result() });
    }
}

/// A point in a stream's work.
#[derive(Debug)]
pub struct Event {
    gpu: Gpu,
    pub(super) handle: Handle<sys::CUevent_st>,
}

impl Gpu {
    /// A new event, which notes the time if it is `timed`.
    pub(super) fn event(&self, timed: bool) -> Result<Event> {
        use sys::CUevent_flags::{CU_EVENT_DEFAULT, CU_EVENT_DISABLE_TIMING};
        let flags = if timed { CU_EVENT_DEFAULT } else { CU_EVENT_DISABLE_TIMING };
        let handle = self.call("create an event", || driver::event::create(flags))?;
        Ok(Event { gpu: self.clone(), handle: Handle(handle) })
    }
}

impl Stream {
    /// The point after all that has been queued so far.
    #[doc(hidden)]
    pub fn mark(&self) -> Result<Event> {
        let event = self.gpu.event(true)?;
        // SAFETY: both handles are valid.
        self.gpu.call("record an event", || unsafe {
            driver::event::record(event.handle.0, self.raw().handle())
        })?;
        Ok(event)
    }
}

impl Event {
    /// Waits until its stream has reached it.
    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the handle is valid.
        self.gpu.call("run a kernel", || unsafe { driver::event::synchronize(self.handle.0) })
    }

    /// Waits for it, and returns the GPU's time since `earlier`.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.wait()?;
        let mut millis = 0.0;
        // SAFETY: both handles are valid, and the result is writable.
        self.gpu.call("time a kernel", || unsafe {
            sys::cuEventElapsedTime_v2(&mut millis, earlier.handle.0, self.handle.0).result()
        })?;
        Ok(Duration::from_secs_f64(f64::from(millis).max(0.0) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own. A failure leaves nothing to do.
        let _ =
            self.gpu.call("destroy an event", || unsafe { driver::event::destroy(self.handle.0) });
    }
}
