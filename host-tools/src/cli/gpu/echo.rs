//! Round trips between the host and a resident kernel, and the baseline of a launch each.

#![allow(unsafe_code)]

use super::kernels::{Kernels, Point, noise};
use super::{instance::Instance, job::Job};
use crate::measure::{channel::Channel, channel::Duplex, with_protocol};
use crate::measure::{latencies::Latencies, player::Player, record::Record, simulated};
use dataflag::cuda::{Buffer, Kernel, KernelEnd, Pinned, Port, Setup, Stream};
use dataflag::{Protocol, Receiver, Result, Sender, protocol::Choice, window::Window};

/// A link between the host and a kernel.
pub(crate) struct Link<P = Protocol> {
    pub tx: Sender<Pinned, P>,
    pub rx: Receiver<Pinned, P>,
    pub server: Server,
}

/// A kernel that serves one end of a link, with the buffers that it needs.
#[derive(Debug)]
pub(crate) struct Server {
    // Before the buffers, so that the kernel has ended when they are freed.
    pub(super) end: KernelEnd,
    pub(super) job: Job,
    kernel: Kernel,
    threads: u32,
    _buffers: Buffer,
}

impl Server {
    /// Starts the kernel, which runs until the link is closed.
    pub(crate) fn start(&self) -> Result<()> {
        // SAFETY: the built-in kernels take a job, whose port and buffers this value keeps.
        unsafe { self.end.launch(&self.kernel, self.threads, &self.job) }
    }

    /// Waits until the kernel has ended. Fails if it crashed.
    pub(crate) fn wait(&mut self) -> Result<()> {
        self.end.wait()
    }
}

impl Kernels {
    /// A link whose other end is `instance`, with `depth` buffers for messages of up to `len` bytes.
    pub(super) fn serve<P: Choice>(
        &mut self,
        setup: &Setup,
        instance: &Instance,
        len: usize,
        depth: u32,
    ) -> Result<Link<P>> {
        let kernel = self.kernel(instance)?;
        let job = Job::new(len, self.timeout);
        let buffers = self.gpu.zeros(job.pitch as usize * depth as usize)?;
        let (tx, rx, end) = self.gpu.connect_as(setup)?;
        let job = Job { ports: [end.port(); 2], buffers: buffers.address(), depth, ..job };
        let server = Server { end, job, kernel, threads: instance.threads, _buffers: buffers };
        Ok(Link { tx, rx, server })
    }

    /// A link to a kernel that, once started, returns each message of up to `len` bytes.
    pub(crate) fn echo<P: Choice>(&mut self, setup: &Setup, len: usize) -> Result<Link<P>> {
        setup.check()?;
        let len = len.min(setup.layout.slot_size);
        let wire = simulated::send(&setup.layout, setup.guarantees, len, 1)?.wire_bytes as usize;
        self.serve(setup, &Instance::echo(setup.layout.protocol, wire), len, 1)
    }

    /// Ping-pong between the host and a resident kernel.
    pub(crate) fn host_pingpong(&mut self, point: &Point) -> Result<Record> {
        // A kernel does not speak `checksum-markers`.
        with_protocol!(point.protocol, P => self.host_pingpong_as::<P>(point); LL Ll, LINE Line,
            LL128 Ll128, TFF Tff, Checksum Checksum, Sentinel Sentinel, Signal Signal, Auto Auto)
    }

    fn host_pingpong_as<P: Choice>(&mut self, point: &Point) -> Result<Record> {
        let mut setup = point.setup();
        setup.timeout = self.timeout;
        let Link { tx, rx, mut server } = self.echo::<P>(&setup, point.size)?;
        server.start()?;
        let mut link = Duplex(tx, rx);
        let record = play(&mut link, point, point.record("pingpong", "host", 1)?)?;
        link.0.close()?;
        server.wait().map(|()| record)
    }

    /// The same with one launch for each message, which copies it from pinned memory to pinned.
    pub(crate) fn launch_pingpong(&mut self, point: &Point) -> Result<Record> {
        let instance = Instance::copy_once();
        let inbox = point.size.max(1).next_multiple_of(4096);
        let memory = self.gpu.pinned(2 * inbox)?;
        memory.write(inbox, &noise(0, inbox))?;
        let job =
            Job { ports: Port::between(memory.address(), inbox), ..Job::new(point.size, None) };
        let kernel = self.kernel(&instance)?;
        let chunks = job.pitch / 16;
        let threads = chunks.next_multiple_of(32).min(instance.threads);
        let blocks = chunks.div_ceil(threads).min(self.gpu.info().multiprocessors);
        let mut launches =
            Launches { stream: self.gpu.stream()?, kernel, blocks, threads, job, memory };
        let record = Record { algo: "host", ..Record::new("pingpong", "launch", point.size) };
        play(&mut launches, point, record)
    }
}

fn play(channel: &mut impl Channel, point: &Point, record: Record) -> Result<Record> {
    let mut player = Player::new(point.size);
    let mut latencies = Latencies::new(2);
    let wrong = player.ping(channel, point.warmup.into(), &mut Latencies::new(2))?
        + player.ping(channel, point.rounds.into(), &mut latencies)?;
    Ok(Record { wrong, ..record }.timed(latencies.summary_us(), 1.0))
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
