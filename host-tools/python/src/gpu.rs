//! A GPU's group, for the backend of torch, and a link to a kernel.

#![allow(unsafe_code)]

use crate::error::{exception, usage};
use crate::{guarded::Guarded, halves::End, interrupt, parse};
use dataflag::cuda::{Gpu, RawStream, Setup, group};
use dataflag::group::Op;
use dataflag::{Layout, window::Guarantees};
use pyo3::prelude::*;
use std::{path::PathBuf, sync::Arc};

/// Makes a link with `layout`, and starts the kernel `serve` of `source` as its side `b`.
pub(crate) fn serve(
    gpu: usize,
    source: &str,
    threads: u32,
    layout: Layout,
    guarantees: Guarantees,
) -> dataflag::Result<End> {
    let mut setup = Setup::new(layout);
    setup.guarantees = guarantees;
    setup.check()?;
    let gpu = Gpu::open(gpu)?;
    let kernel = gpu.compile(source, "serve")?;
    let (tx, rx, end) = gpu.connect(&setup)?;
    // SAFETY: the documentation asks for a kernel that takes a port, and it is given no other memory.
    unsafe { end.launch(&kernel, threads, &end.port())? };
    Ok(End::new((tx, rx), (end, kernel)))
}

#[pyclass(frozen, module = "dataflag._native")]
pub(crate) struct GpuGroup(Guarded<group::Group>);

#[pymethods]
impl GpuGroup {
    #[new]
    fn new(
        py: Python<'_>,
        gpu: usize,
        path: PathBuf,
        rank: usize,
        ranks: usize,
        timeout: f64,
    ) -> PyResult<Self> {
        let options = parse::timeout(Some(timeout))?
            .into_iter()
            .fold(group::Options::new(), group::Options::timeout);
        let join = || options.join(&Gpu::open(gpu)?, path, rank, ranks);
        let member = interrupt::blocking(py, &Arc::default(), join)?.map_err(exception)?;
        Ok(Self(Guarded::new("group", member)))
    }

    /// Queues the collective `name` on `stream`. `count` is that of one part, where it has parts.
    #[pyo3(signature = (name, data, out, count, dtype, stream, op="sum", root=0))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn enqueue(
        &self,
        py: Python<'_>,
        name: &str,
        data: u64,
        out: u64,
        count: usize,
        dtype: &str,
        stream: usize,
        op: &str,
        root: usize,
    ) -> PyResult<()> {
        let collective = parse::named("collective", name)?;
        let element = parse::named("dtype", dtype)?;
        let reduction = parse::named("op", op)?;
        let stream = RawStream(stream);
        // SAFETY: the backend gives the addresses and lengths of tensors on this GPU, and torch keeps
        // their memory from other uses until the stream has passed the operation.
        let queued = self.0.run(py, |member| unsafe {
            Ok(match collective {
                Op::AllReduce => {
                    Some(member.all_reduce(data, out, count, element, reduction, stream)?)
                }
                Op::ReduceScatter => {
                    Some(member.reduce_scatter(data, out, count, element, reduction, stream)?)
                }
                Op::AllGather => Some(member.all_gather(data, out, count, element, stream)?),
                Op::AllToAll => Some(member.alltoall(data, out, count, element, stream)?),
                Op::Broadcast => Some(member.broadcast(data, out, count, element, root, stream)?),
                _ => None,
            })
        });
        queued?.ok_or_else(|| usage(format!("a GPU group has no {collective}")))
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.0.run(py, |member| member.check())
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py, |mut member| {
            member.abort();
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.0.discard(py)
    }
}
