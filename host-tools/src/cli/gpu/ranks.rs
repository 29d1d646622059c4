//! The ranks of a GPU group as streams of this process, for `bench` and `soak`.

#![allow(unsafe_code)]

use crate::error::bail;
use dataflag::cuda::group::{Group, Options};
use dataflag::cuda::{Gpu, Graph, RawStream, Stream};
use dataflag::group::{Op, Reduction, Type};
use dataflag::{Error, Result};
use std::path::Path;

/// The operations of a GPU group, but for the experts'.
pub(crate) const OPS: [Op; 6] =
    [Op::AllReduce, Op::AllGather, Op::ReduceScatter, Op::AllToAll, Op::Broadcast, Op::Barrier];

/// Opens a GPU with enough of the driver's queues for 16 ranks, unless the user chose their number.
///
/// It must be called while the process has one thread that could read the environment.
pub(crate) fn open(ordinal: usize) -> Result<Gpu> {
    const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if std::env::var_os(QUEUES).is_none() {
        // SAFETY: the command's only other thread waits for signals, and reads no variable.
        unsafe { std::env::set_var(QUEUES, "32") };
    }
    Gpu::open(ordinal)
}

/// A rank and its stream.
pub(crate) struct Rank {
    // Before the group, so that its graphs have ended when that is dropped.
    pub stream: Stream,
    pub group: Group,
}

/// One collective on one rank's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub op: Op,
    pub input: u64,
    pub output: u64,
    pub count: usize,
    pub element: Type,
    pub reduction: Reduction,
    pub root: usize,
}

impl Call {
    /// # Safety
    ///
    /// As for the operations of [`Group`].
    pub(crate) unsafe fn enqueue(&self, group: &mut Group, stream: RawStream) -> Result<()> {
        let Self { op, input, output, count, element, reduction, root } = *self;
        // SAFETY: the caller promises what the operations need.
        unsafe {
            match op {
                Op::AllReduce => group.all_reduce(input, output, count, element, reduction, stream),
                Op::AllGather => group.all_gather(input, output, count, element, stream),
                Op::ReduceScatter => {
                    group.reduce_scatter(input, output, count, element, reduction, stream)
                }
                Op::AllToAll => group.alltoall(input, output, count, element, stream),
                Op::Broadcast => group.broadcast(input, output, count, element, root, stream),
                Op::Barrier => group.barrier(stream),
                _ => bail!(Usage, "a GPU group has no {op}"),
            }
        }
    }
}

/// The ranks of a group that this process runs.
pub(crate) struct Ranks(pub Vec<Rank>);

impl Ranks {
    /// Joins as all `ranks`, at `path` or else at a file that is removed at once.
    pub(crate) fn join_all(
        gpu: &Gpu,
        options: &Options,
        ranks: usize,
        path: Option<&Path>,
    ) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(Error::io("cannot make a temporary folder"))?;
        let temporary = folder.path().join("group");
        Self::of(gpu, options.join_all(&vec![gpu.clone(); ranks], path.unwrap_or(&temporary))?)
    }

    pub(crate) fn of(gpu: &Gpu, groups: Vec<Group>) -> Result<Self> {
        groups
            .into_iter()
            .map(|group| Ok(Rank { stream: gpu.stream()?, group }))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Captures what `enqueue` does with each rank, and the index that it has here.
    pub(crate) fn capture(
        &mut self,
        mut enqueue: impl FnMut(usize, &mut Group, RawStream) -> Result<()>,
    ) -> Result<Vec<Graph>> {
        let ranks = self.0.iter_mut().enumerate();
        ranks
            .map(|(index, Rank { stream, group })| stream.capture(|raw| enqueue(index, group, raw)))
            .collect()
    }

    /// Waits for every stream, and fails if the group has.
    pub(crate) fn wait(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|rank| rank.stream.wait())?;
        self.0.iter().try_for_each(|rank| rank.group.check())
    }

    /// Queues each rank's graph.
    ///
    /// # Safety
    ///
    /// The graphs' buffers outlive them.
    pub(crate) unsafe fn launch(&self, graphs: &[Graph]) -> Result<()> {
        // SAFETY: the caller keeps the buffers.
        self.0
            .iter()
            .zip(graphs)
            .try_for_each(|(rank, graph)| unsafe { graph.launch(&rank.stream) })
    }

    /// The mean, the median and the longest time of one of the `operations` in `graphs`, in µs.
    ///
    /// Each of nine samples is the slowest rank's time for a replay. That follows another replay, which
    /// brings the ranks into step. `tests/gpu/nccl.cu` times NCCL in the same way.
    ///
    /// # Safety
    ///
    /// As for [`Ranks::launch`].
    pub(crate) unsafe fn time(&mut self, graphs: &[Graph], operations: usize) -> Result<[f64; 3]> {
        const SAMPLES: usize = 9;
        let mut samples = [0.0; SAMPLES];
        for sample in &mut samples {
            let marks = |ranks: &Self| {
                ranks.0.iter().map(|rank| rank.stream.mark()).collect::<Result<Vec<_>>>()
            };
            // SAFETY: the caller keeps the buffers.
            unsafe { self.launch(graphs)? };
            let starts = marks(self)?;
            // SAFETY: as above.
            unsafe { self.launch(graphs)? };
            let ends = marks(self)?;
            self.wait()?;
            for (start, end) in starts.iter().zip(&ends) {
                *sample =
                    f64::max(*sample, end.since(start)?.as_secs_f64() * 1e6 / operations as f64);
            }
        }
        samples.sort_by(f64::total_cmp);
        Ok([
            samples.iter().sum::<f64>() / SAMPLES as f64,
            samples[SAMPLES / 2],
            samples[SAMPLES - 1],
        ])
    }
}
