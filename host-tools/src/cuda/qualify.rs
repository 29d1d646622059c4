//! Tests that look for torn and reordered writes between a host and a GPU, and within the GPU.

#![allow(unsafe_code)]

use super::{GUARANTEES, Gpu, Kernel, Pinned, nvrtc::source};
use crate::Result;
use crate::qualify::{Direction, Options, Promise, Report, Trial};
use crate::window::Window;

const SOURCE: &str = source!("kernels/qualify.cu");
const WIDTHS: [usize; 7] = [8, 16, 32, 64, 128, 256, 512];
/// The host's accesses between two looks at the kernel.
const BURST: u32 = 4096;

/// The kernel's argument.
#[derive(Clone, Copy)]
#[repr(C)]
struct Probe {
    area: u64,
    counts: u64,
    nanoseconds: u64,
    width: u32,
    fenced: u32,
    reads: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Path {
    HostToGpu,
    GpuToHost,
    BlockToBlock,
}

impl Gpu {
    /// Tries to refute the guarantees of each direction, as `dataflag qualify cuda:N` does.
    ///
    /// A block counts as torn when one access of it shows a word older than its last word. That
    /// includes a warp's load that is no snapshot. A GPU has no cheap barrier to test.
    pub fn qualify(&self, options: &Options) -> Result<Report> {
        let (system, device) =
            (self.compile(SOURCE, "probe<System>")?, self.compile(SOURCE, "probe<Device>")?);
        let paths = [
            (Path::HostToGpu, "host to GPU", &system),
            (Path::GpuToHost, "GPU to host", &system),
            (Path::BlockToBlock, "block to block", &device),
        ];
        let mut directions = Vec::new();
        for (path, name, kernel) in paths {
            let mut trials = Vec::new();
            for width in WIDTHS {
                for promise in [Promise::Atomic, Promise::Fenced] {
                    let [samples, violations] =
                        self.trial(kernel, path, promise, width, options)?;
                    trials.push(Trial::new(promise, width, samples, violations));
                }
            }
            directions.push(Direction::new(name, options.stated.unwrap_or(GUARANTEES), trials));
        }
        Ok(Report::new(directions))
    }

    /// The writes that the reader caught, and those of them that broke the promise.
    fn trial(
        &self,
        kernel: &Kernel,
        path: Path,
        promise: Promise,
        width: usize,
        options: &Options,
    ) -> Result<[u64; 2]> {
        let (shared, own, counts) = (self.pinned(512)?, self.zeros(512)?, self.zeros(16)?);
        let fenced = promise == Promise::Fenced;
        let probe = Probe {
            area: if path == Path::BlockToBlock { own.address() } else { shared.address() },
            counts: counts.address(),
            nanoseconds: options.time_per_test.as_nanos().try_into().unwrap_or(u64::MAX),
            width: width as u32,
            fenced: fenced.into(),
            reads: (path != Path::GpuToHost).into(),
        };
        let mut stream = self.stream()?;
        // SAFETY: the kernel takes a probe, and the stream ends before the memory that it names.
        unsafe { stream.launch(kernel, 1 + u32::from(path == Path::BlockToBlock), 32, &probe)? };
        // The kernel's narrowest block is the second half of its 16 B access.
        let mut host = Host { area: &shared, end: width.max(16), width, value: 0, counts: [0; 2] };
        while path != Path::BlockToBlock && stream.is_busy()? {
            for _ in 0..BURST {
                if path == Path::HostToGpu { host.write(fenced)? } else { host.read()? }
            }
        }
        stream.wait()?;
        if path == Path::GpuToHost {
            return Ok(host.counts);
        }
        let bytes = counts.download()?;
        Ok([0, 1].map(|index| u64::from_le_bytes(bytes.as_chunks().0[index])))
    }
}

/// The host's part in a test, on the `width` bytes before `end`.
struct Host<'a> {
    area: &'a Pinned,
    end: usize,
    width: usize,
    value: u32,
    counts: [u64; 2],
}

impl Host<'_> {
    fn write(&mut self, fenced: bool) -> Result<()> {
        self.value = self.value.wrapping_add(1);
        let words = [self.value.to_le_bytes(); 128];
        let (start, block) = (self.end - self.width, &words.as_flattened()[..self.width]);
        if !fenced {
            return Ok(self.area.write(start, block)?);
        }
        self.area.write(start, &block[4..])?;
        self.area.fence()?;
        Ok(self.area.store(self.end - 4, self.value)?)
    }

    fn read(&mut self) -> Result<()> {
        let last = self.area.load(self.end - 4)?;
        if std::mem::replace(&mut self.value, last) == last {
            return Ok(());
        }
        self.area.acquire()?;
        let block = &mut [0; 512][..self.width];
        self.area.read(self.end - self.width, block)?;
        let older = |word: &[u8; 4]| (u32::from_le_bytes(*word).wrapping_sub(last) as i32) < 0;
        self.counts[0] += 1;
        self.counts[1] += u64::from(block.as_chunks().0.iter().any(older));
        Ok(())
    }
}
