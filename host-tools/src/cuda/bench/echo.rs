//! Round trips between the host and a resident kernel, and the launches that those replace.

#![allow(unsafe_code)]

use super::job::{Instance, Job};
use super::{Point, Rig, noise};
use crate::Result;
use crate::bench::pingpong::{self, Player};
use crate::bench::{Channel, Duplex, Latencies, Record, WithChoice, with_choice};
use crate::cuda::{Buffer, Kernel, KernelEnd, Pinned, Port, Setup, Stream, link::Ends};
use crate::window::Window;
use dataflag_core::protocol::Choice;

/// A kernel that serves one end of a link, with the buffers that it needs.
#[derive(Debug)]
pub struct Served {
    // Before the buffers, so that the kernel has ended when they are freed.
    pub(super) end: KernelEnd,
    pub(super) job: Job,
    kernel: Kernel,
    threads: u32,
    _buffers: Buffer,
}

impl Served {
    /// Starts the kernel, which runs until the link is closed.
    pub fn start(&self) -> Result<()> {
        // SAFETY: the built-in kernels take a job, whose port and buffers this value keeps.
        unsafe { self.end.launch(&self.kernel, self.threads, &self.job) }
    }

    /// Waits until the kernel has ended. Fails if it crashed.
    pub fn wait(&mut self) -> Result<()> {
        self.end.wait()
    }
}

impl Rig {
    /// A link whose other end is `instance`, with `depth` buffers for messages of up to `len` bytes.
    pub(super) fn serve<P: Choice>(
        &mut self,
        setup: &Setup,
        instance: &Instance,
        len: usize,
        depth: u32,
    ) -> Result<Ends<P, Served>> {
        let kernel = self.kernel(instance)?;
        let job = Job::new(len, self.timeout);
        let buffers = self.gpu.zeros(job.pitch as usize * depth as usize)?;
        let (tx, rx, end) = self.gpu.connect_as(setup)?;
        let job = Job { ports: [end.port(); 2], buffers: buffers.address(), depth, ..job };
        Ok((tx, rx, Served { end, job, kernel, threads: instance.threads, _buffers: buffers }))
    }

    /// A link to a kernel that, once started, returns each message of up to `len` bytes.
    pub fn echo<P: Choice>(&mut self, setup: &Setup, len: usize) -> Result<Ends<P, Served>> {
        setup.check()?;
        let len = len.min(setup.layout.slot_size);
        let wire = pingpong::simulate(&setup.layout, setup.guarantees, len, 1)?.0 as usize;
        self.serve(setup, &Instance::echo(setup.layout.protocol, wire), len, 1)
    }

    /// Ping-pong between the host and a resident kernel.
    pub fn host_pingpong(&mut self, point: &Point) -> Result<Record> {
        struct Play<'a>(&'a mut Rig, &'a Point);

        impl WithChoice for Play<'_> {
            type Output = Result<Record>;

            fn run<P: Choice>(self) -> Result<Record> {
                let Self(rig, point) = self;
                let setup = Setup { timeout: rig.timeout, ..point.setup() };
                let (tx, rx, mut served) = rig.echo::<P>(&setup, point.size)?;
                served.start()?;
                let mut link = Duplex(tx, rx);
                let record = play(&mut link, point, point.record("pingpong", "host", 2, 1)?)?;
                link.0.close()?;
                served.wait().map(|()| record)
            }
        }
        with_choice(point.protocol, Play(self, point))
    }

    /// The same with one launch for each message, which copies it from pinned memory to pinned.
    pub fn launch_pingpong(&mut self, point: &Point) -> Result<Record> {
        let (instance, half) = (Instance::copy_once(), point.size.max(1).next_multiple_of(4096));
        let memory = self.gpu.pinned(2 * half)?;
        memory.write(half, &noise(0, half))?;
        let job =
            Job { ports: Port::between(memory.address(), half), ..Job::new(point.size, None) };
        let (kernel, chunks) = (self.kernel(&instance)?, job.pitch / 16);
        let threads = chunks.next_multiple_of(32).min(instance.threads);
        let blocks = chunks.div_ceil(threads).min(self.gpu.info().multiprocessors);
        let mut launches =
            Launches { stream: self.gpu.stream()?, kernel, blocks, threads, job, memory };
        play(&mut launches, point, point.baseline("pingpong", "launch", "host"))
    }
}

fn play(channel: &mut impl Channel, point: &Point, record: Record) -> Result<Record> {
    let (mut player, mut latencies) = (Player::new(point.size), Latencies::new(2));
    let wrong = player.ping(channel, point.warmup.into(), &mut Latencies::new(2))?
        + player.ping(channel, point.rounds.into(), &mut latencies)?;
    Ok(Record { wrong, ..record }.timed(&latencies, 1.0))
}

/// A channel on which sending is a launch, and receiving is waiting for it.
struct Launches {
    // Before the memory, so that the kernel has ended when that is freed.
    stream: Stream,
    kernel: Kernel,
    blocks: u32,
    threads: u32,
    job: Job,
    memory: Pinned,
}

impl Channel for Launches {
    fn send(&mut self, data: &[u8]) -> Result<()> {
        self.memory.write(0, data)?;
        // SAFETY: the kernel takes a job, and copies within the memory that this value keeps.
        unsafe { self.stream.launch(&self.kernel, self.blocks, self.threads, &self.job) }
    }

    fn recv(&mut self, buf: &mut [u8]) -> Result<()> {
        self.stream.wait()?;
        Ok(self.memory.read(self.memory.size() / 2, buf)?)
    }
}
