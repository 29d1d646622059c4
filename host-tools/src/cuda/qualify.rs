//! Tests that look for torn and reordered writes between a host and a GPU, and within the GPU.

#![allow(unsafe_code)]

use super::{GUARANTEES, Gpu, Kernel, Pinned, nvrtc::source};
use crate::Result;
use crate::qualify::{Direction, Options, Promise, Report, Trial};
use crate::window::Window;

const SOURCE: &str = source!("kernels/qualify.cu");
const WIDTHS: [usize; 7] = [8, 16, 32, 64, 128, 256, 512];
/// How many accesses the host makes before it checks whether the kernel has ended.
const BURST: u32 = 4096;

/// The kernel's argument: `Probe` of `qualify.cu`.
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
    /// A block counts as torn when one access shows a word that is older than the block's last word,
    /// whether the store or the load was split. Only atomicity and the full fence are tested: a GPU
    /// has no cheaper barrier.
    pub fn qualify(&self, options: &Options) -> Result<Report> {
        let system = self.compile(SOURCE, "probe<System>")?;
        let device = self.compile(SOURCE, "probe<Device>")?;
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

    /// Runs one test. Returns how many writes the reader saw, and how many of them broke `promise`.
    fn trial(
        &self,
        kernel: &Kernel,
        path: Path,
        promise: Promise,
        width: usize,
        options: &Options,
    ) -> Result<[u64; 2]> {
        let pinned = self.pinned(512)?;
        let on_gpu = self.zeros(512)?;
        let counts = self.zeros(16)?;
        let fenced = promise == Promise::Fenced;
        let probe = Probe {
            area: if path == Path::BlockToBlock { on_gpu.address() } else { pinned.address() },
            counts: counts.address(),
            nanoseconds: options.time_per_test.as_nanos().try_into().unwrap_or(u64::MAX),
            width: width as u32,
            fenced: fenced.into(),
            reads: (path != Path::GpuToHost).into(),
        };
        let mut stream = self.stream()?;
        // SAFETY: the kernel takes a probe, and the stream ends before the memory that it names.
        unsafe { stream.launch(kernel, 1 + u32::from(path == Path::BlockToBlock), 32, &probe)? };
        // The kernel accesses at least 16 B, so an 8 B block lies in the last 8 of them.
        let mut host = Host { area: &pinned, end: width.max(16), width, value: 0, counts: [0; 2] };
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
    /// The last number written or seen.
    value: u32,
    /// The writes seen, and those that were torn.
    counts: [u64; 2],
}

impl Host<'_> {
    /// Writes the next number to every word: in one write, or with the last word after a fence.
    fn write(&mut self, fenced: bool) -> Result<()> {
        self.value = self.value.wrapping_add(1);
        let words = [self.value.to_le_bytes(); 128];
        let block = &words.as_flattened()[..self.width];
        let start = self.end - self.width;
        if !fenced {
            return Ok(self.area.write(start, block)?);
        }
        self.area.write(start, &block[4..])?;
        // Orders the other words before the last. Pairs with the kernel's acquiring load of that.
        self.area.fence()?;
        Ok(self.area.store(self.end - 4, self.value)?)
    }

    /// If the last word has changed, checks that no other word is older.
    fn read(&mut self) -> Result<()> {
        let last = self.area.load(self.end - 4)?;
        if std::mem::replace(&mut self.value, last) == last {
            return Ok(());
        }
        // Orders the load of the last word before those of the others. Pairs with the kernel's fence.
        self.area.acquire()?;
        let block = &mut [0; 512][..self.width];
        self.area.read(self.end - self.width, block)?;
        let older = |word: &[u8; 4]| (u32::from_le_bytes(*word).wrapping_sub(last) as i32) < 0;
        self.counts[0] += 1;
        self.counts[1] += u64::from(block.as_chunks().0.iter().any(older));
        Ok(())
    }
}
