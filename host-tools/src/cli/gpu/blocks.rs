//! Thread blocks as ranks: ping-pong and all-to-all in the GPU's own memory.

#![allow(unsafe_code)]

use super::instance::Instance;
use super::job::{Group, Job};
use super::kernels::{Kernels, Point};
use crate::error::bail;
use crate::measure::{latencies::Latencies, record::Record};
use dataflag::cuda::{Buffer, Kernel, Setup, Stream};
use dataflag::window::{Guarantees, Order};
use dataflag::{Protocol, Result};
use std::time::Duration;

/// The most rounds that are checked after a timed run.
const CHECKED: u32 = 2000;

/// A grid whose blocks talk among themselves for a number of rounds.
pub(super) struct Grid {
    // Before the memory, so that the kernel has ended when that is freed.
    stream: Stream,
    kernel: Kernel,
    blocks: u32,
    threads: u32,
    pub job: Job,
    outcome: Buffer,
    _memory: [Buffer; 2],
}

/// `Outcome` of the kernels.
pub(super) struct Outcome {
    pub wrong: u64,
    nanoseconds_per_cycle: f64,
}

impl Grid {
    pub(super) fn run(&mut self) -> Result<Outcome> {
        // SAFETY: the built-in kernels take a job, whose memory outlives the stream.
        unsafe { self.stream.launch(&self.kernel, self.blocks, self.threads, &self.job)? };
        // The driver's own wait spins, on a core that a soak's host ends need.
        while self.stream.is_busy()? {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.stream.wait()?;
        let bytes = self.outcome.download()?;
        let [status, wrong, nanoseconds, cycles] =
            std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        let nanoseconds_per_cycle = nanoseconds as f64 / cycles.max(1) as f64;
        match status {
            0 => Ok(Outcome { wrong, nanoseconds_per_cycle }),
            2 => bail!(Peer, "a thread block timed out waiting for another"),
            _ => bail!(Peer, "a thread block failed with status {status}"),
        }
    }
}

impl Point {
    /// Refuses what [`Kernels::all_to_all`] cannot run among `ranks`. It needs no GPU.
    pub(crate) fn check_group(&self, ranks: usize) -> Result<()> {
        self.setup().check()?;
        if matches!(self.protocol, Protocol::Sentinel | Protocol::Auto) {
            bail!(Usage, "all-to-all among blocks does not run on {}", self.protocol);
        }
        // Nothing but a fence orders the writes of a group.
        let guarantees = Guarantees::new(self.guarantees.atomic(), Order::Fenced);
        Self { guarantees, ..*self }.setup().check()?;
        match self.group_size(ranks) {
            _ if ranks < 2 => bail!(Usage, "all-to-all takes at least 2 ranks"),
            size if size >> 32 != 0 => {
                bail!(Usage, "{ranks} ranks need {size} B of inboxes, which is 4 GiB or more")
            }
            _ => Ok(()),
        }
    }

    /// `AllToAll::size`: a control area, and a ring of two slots for each pair.
    fn group_size(&self, ranks: usize) -> u64 {
        let pair = Self { slots: 2, ..*self }.setup().layout.ring_size() as u64;
        pair.saturating_mul(ranks as u64).saturating_mul(ranks as u64).saturating_add(512)
    }
}

impl Kernels {
    /// Two blocks with a link between them.
    pub(super) fn pair(&mut self, setup: &Setup, instance: &Instance) -> Result<Grid> {
        let (memory, ports) = self.gpu.connect_blocks(setup)?;
        let job = Job { ports, ..Job::new(setup.layout.slot_size, self.timeout) };
        self.grid(instance, 2, job, memory, 2)
    }

    /// A group of `ranks` blocks, whose epochs run up to `last_epoch`.
    pub(super) fn group(
        &mut self,
        point: &Point,
        ranks: usize,
        instance: &Instance,
        last_epoch: u32,
    ) -> Result<Grid> {
        point.check_group(ranks)?;
        self.check_resident(ranks)?;
        let memory = self.gpu.zeros(point.group_size(ranks) as usize)?;
        let group = Group {
            memory: memory.address(),
            ranks: ranks as u32,
            capacity: point.size.max(1) as u32,
            atomic: point.guarantees.atomic() as u32,
            first_epoch: 1,
            last_epoch,
        };
        let job = Job { group, ..Job::new(point.size, self.timeout) };
        self.grid(instance, ranks, job, memory, 2 * ranks * ranks)
    }

    fn grid(
        &mut self,
        instance: &Instance,
        blocks: usize,
        job: Job,
        memory: Buffer,
        buffers: usize,
    ) -> Result<Grid> {
        let kernel = self.kernel(instance)?;
        let stream = self.gpu.stream()?;
        let buffers = self.gpu.zeros(buffers * job.pitch as usize)?;
        let outcome = self.gpu.zeros(32)?;
        let job = Job { buffers: buffers.address(), outcome: outcome.address(), ..job };
        let blocks = blocks as u32;
        let threads = instance.threads;
        Ok(Grid { stream, kernel, blocks, threads, job, outcome, _memory: [memory, buffers] })
    }

    /// Ping-pong between two blocks, timed on the GPU's clock.
    pub(crate) fn block_pingpong(&mut self, point: &Point) -> Result<Record> {
        let wire = point.wire()?;
        let instances = [false, true].map(|check| Instance::bounce(point.protocol, wire, check));
        let (times, wrong) = self.measure(point, 2, &instances, |kernels, instance| {
            kernels.pair(&point.setup(), instance)
        })?;
        Ok(Record { wrong, ..point.record("pingpong", "blocks", 1)? }.timed(times, 1.0))
    }

    /// All-to-all among `ranks` blocks, with `point.size` bytes for each pair.
    pub(crate) fn all_to_all(&mut self, point: &Point, ranks: usize) -> Result<Record> {
        let wire = point.wire()?;
        let instances = [false, true]
            .map(|check| Instance::all_to_all(point.protocol, ranks, point.size, wire, check));
        let (times, wrong) = self.measure(point, 1, &instances, |kernels, instance| {
            kernels.group(point, ranks, instance, u32::MAX - 1)
        })?;
        let algo = if point.protocol == Protocol::Signal { "fence-and-flag" } else { "lla2a" };
        let record = point.record("alltoall", algo, ranks * (ranks - 1))?;
        let bus_factor = (ranks - 1) as f64 / ranks as f64;
        Ok(Record { size: point.size * ranks, ranks, wrong, ..record }.timed(times, bus_factor))
    }

    /// Runs the timed instance, whose rounds are `operations` each, and then the checked one.
    /// Returns the times and the wrong bytes.
    fn measure(
        &mut self,
        point: &Point,
        operations: u32,
        [timed, checked]: &[Instance; 2],
        make: impl Fn(&mut Self, &Instance) -> Result<Grid>,
    ) -> Result<([f64; 3], u64)> {
        self.prepare([timed].into_iter().chain(point.check.then_some(checked)))?;
        let samples = self.gpu.zeros(4 * (point.rounds as usize + 1))?;
        let mut grid = make(self, timed)?;
        let Point { warmup, rounds, .. } = *point;
        grid.job =
            Job { len: point.size as u32, warmup, rounds, samples: samples.address(), ..grid.job };
        let Outcome { mut wrong, nanoseconds_per_cycle } = grid.run()?;
        let mut times = Latencies::new(operations);
        for lap in samples.download()?.as_chunks().0.windows(2) {
            let cycles = u32::from_le_bytes(lap[1]).wrapping_sub(u32::from_le_bytes(lap[0]));
            let nanoseconds = f64::from(cycles) * nanoseconds_per_cycle;
            times.record(Duration::from_nanos(nanoseconds.round() as u64));
        }
        if point.check {
            let mut grid = make(self, checked)?;
            grid.job = Job { len: point.size as u32, rounds: rounds.min(CHECKED), ..grid.job };
            wrong += grid.run()?.wrong;
        }
        Ok((times.summary_us(), wrong))
    }
}
