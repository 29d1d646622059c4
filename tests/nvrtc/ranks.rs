//! The ranks of a GPU group as streams of the test's process.

use dataflag::cuda::group::{Group, Options};
use dataflag::cuda::{Gpu, RawStream, Stream};
use std::path::PathBuf;
use std::time::Duration;

/// All tests have this many, so that the emulator compiles one set of kernels.
pub(crate) const RANKS: usize = 3;

pub(crate) struct Ranks {
    pub gpu: Gpu,
    pub streams: Vec<Stream>,
    pub groups: Vec<Group>,
    pub path: PathBuf,
    _folder: tempfile::TempDir,
}

/// Two blocks a rank, short slots, and epochs that wrap after every six steps.
pub(crate) fn options() -> Options {
    Options::new().blocks(2).slot_size(1024).epoch_bits(3).timeout(Duration::from_secs(120))
}

impl Ranks {
    pub(crate) fn join(options: &Options) -> Self {
        let gpu = Gpu::open(0).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("group");
        let groups = options.join_all(&vec![gpu.clone(); RANKS], &path).unwrap();
        let streams = (0..RANKS).map(|_| gpu.stream().unwrap()).collect();
        Self { gpu, streams, groups, path, _folder: folder }
    }

    /// Makes `call` on each rank that is left, and returns what each gets from waiting.
    pub(crate) fn try_each(
        &mut self,
        mut call: impl FnMut(usize, &mut Group, RawStream) -> dataflag::Result<()>,
    ) -> Vec<dataflag::Result<()>> {
        let queue =
            |(group, stream): (&mut Group, &Stream)| call(group.rank(), group, stream.raw());
        let queued: Vec<_> = self.groups.iter_mut().zip(&self.streams).map(queue).collect();
        self.streams.iter_mut().for_each(|stream| stream.wait().unwrap());
        queued
            .into_iter()
            .zip(&self.groups)
            .map(|(queued, group)| queued.and(group.wait()))
            .collect()
    }

    pub(crate) fn each(
        &mut self,
        call: impl FnMut(usize, &mut Group, RawStream) -> dataflag::Result<()>,
    ) {
        self.try_each(call)
            .into_iter()
            .for_each(|result| result.unwrap_or_else(|error| panic!("{error}")));
    }
}
