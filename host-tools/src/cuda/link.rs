//! Links with a kernel at one end or at both. The host shakes hands on a kernel's behalf.

#![allow(unsafe_code)]

use super::{Buffer, GUARANTEES, Gpu, Kernel, Pinned, Stream};
use crate::window::{Claim, Guarantees, HostWindow, Mapped, Order, Window};
use crate::{Backoff, Config, Error, ErrorKind, Layout, Options, Protocol, Result, Side};
use crate::{Receiver, Sender};
use dataflag_core::link::{self, Attach};
use dataflag_core::{protocol::Choice, wait::Stop};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{path::Path, path::PathBuf, time::Duration};

/// An attached end, as a kernel's argument: `dataflag::Port` of `dataflag.cuh`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Port {
    inbox: u64,
    outbox: u64,
    size: u64,
}

impl Port {
    /// The ports of sides `a` and `b` of a link with `layout`, which a GPU sees at `address`.
    pub(super) fn pair(address: u64, layout: &Layout) -> [Self; 2] {
        Self::between(address, layout.inbox_size())
    }

    /// The ports of two inboxes of `size` bytes that lie one after the other.
    pub(super) fn between(address: u64, size: usize) -> [Self; 2] {
        let (a, b, size) = (address, address + size as u64, size as u64);
        [Self { inbox: a, outbox: b, size }, Self { inbox: b, outbox: a, size }]
    }
}

/// How to make a link for a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setup {
    /// The protocol and geometry.
    pub layout: Layout,
    /// The guarantees of both directions. More than [`GUARANTEES`] is observed, not documented.
    pub guarantees: Guarantees,
    /// The host's longest wait. It notices a kernel that has ended in any case.
    pub timeout: Option<Duration>,
    /// A file on tmpfs to keep the link in, where `inspect` and `watch` can see it.
    pub file: Option<PathBuf>,
}

impl Setup {
    /// A link with `layout` in memory of its own, under the documented guarantees.
    pub fn new(layout: Layout) -> Self {
        Self { layout, guarantees: GUARANTEES, timeout: None, file: None }
    }

    /// Refuses what is invalid or unsound, or what `dataflag.cuh` does not speak. It needs no GPU.
    pub fn check(&self) -> Result<()> {
        let (protocol, guarantees) = (self.layout.protocol, self.guarantees);
        self.layout.check()?;
        protocol.check(guarantees)?;
        let spoken = match protocol {
            Protocol::Flagged(shape) => protocol == Protocol::LL || shape.flag() % 8 == 0,
            Protocol::Auto => guarantees.order() != Order::None,
            _ => matches!(protocol, Protocol::Checksum | Protocol::Sentinel | Protocol::Signal),
        };
        let refusal = || format!("a GPU kernel does not speak {protocol} with {guarantees}");
        if spoken { Ok(()) } else { Err(Error::new(ErrorKind::Usage, refusal())) }
    }

    fn config(&self) -> Config {
        let config = Config::new().guarantees(self.guarantees);
        // A kernel dies with its host, so the host's locks speak for both.
        if self.file.is_some() { config.holds_lock() } else { config }
    }

    /// Formats the file, unless it is something else or in use, and claims both its sides.
    fn claim(&self, path: &Path) -> Result<(Mapped, Vec<Claim>)> {
        let options = Options::new().with_layout(self.layout).configure(|_| self.config());
        options.format_file(path)?;
        let file = Mapped::open(path)?;
        let mut claims = Vec::new();
        for side in [Side::A, Side::B] {
            claims.extend(file.backing().map(|backing| backing.lock_side(side)).transpose()?);
        }
        Ok((file, claims))
    }
}

/// The host's halves, and what stands for the other end.
pub(super) type Ends<P, Other> = (Sender<Pinned, P>, Receiver<Pinned, P>, Other);

/// Formats `window`, and takes both sides through the handshake.
fn attach<P: Choice>(window: &Pinned, setup: &Setup) -> Result<Ends<P, link::Sender<Pinned>>> {
    link::format(window, &setup.layout)?;
    let options = Options::new().configure(|_| setup.config()).timeout(Duration::ZERO);
    let mut host = options.attach_as::<_, P>(window.clone(), Side::A)?;
    let mut kernel = Attach::new(window.clone(), Side::B, setup.config());
    let (mut ours, mut theirs) = (None, None);
    // Each turn answers the other's last, and the handshake has three steps.
    for _ in 0..8 {
        theirs = theirs.or(kernel.try_connect()?);
        if ours.is_none() {
            ours = host
                .connect()
                .map(Some)
                .or_else(|e| if e.is_timeout() { Ok(None) } else { Err(e) })?;
        }
    }
    let halves = ours.zip(theirs).map(|((tx, rx), (kernel, _))| (tx, rx, kernel));
    halves.ok_or_else(|| Error::new(ErrorKind::Peer, "something else writes to the GPU's window"))
}

impl Gpu {
    /// Makes a link in pinned memory, with the host as side `a` and a kernel to come as side `b`.
    ///
    /// The [module's page](super) has an example.
    pub fn connect(&self, setup: &Setup) -> Result<(Sender<Pinned>, Receiver<Pinned>, KernelEnd)> {
        self.connect_as(setup)
    }

    /// Like [`Gpu::connect`], with the protocol fixed at compile time.
    pub fn connect_as<P: Choice>(&self, setup: &Setup) -> Result<Ends<P, KernelEnd>> {
        setup.check()?;
        let (window, claims) = match &setup.file {
            None => (self.pinned(setup.layout.window_size())?, Vec::new()),
            Some(path) => {
                let (file, claims) = setup.claim(path)?;
                (self.register(file)?, claims)
            }
        };
        let (mut tx, mut rx, half) = attach(&window, setup)?;
        let stream = Arc::new(Mutex::new(self.stream()?));
        for wait in [&mut tx.wait, &mut rx.wait] {
            let stream = Arc::downgrade(&stream);
            *wait = Backoff::new(setup.timeout).with_watch(move || {
                // A stream that is locked is being launched on, or waited for.
                let busy = stream.upgrade().is_some_and(|stream| {
                    stream.try_lock().map_or(true, |stream| !stream.is_spent())
                });
                if busy { Ok(()) } else { Err(Stop::PeerGone) }
            });
        }
        let port = Port::pair(window.address(), &setup.layout)[1];
        Ok((tx, rx, KernelEnd { stream, half, window, port, _claims: claims }))
    }

    /// Makes a link in the GPU's own memory, and returns that and the ports of two thread blocks.
    pub fn connect_blocks(&self, setup: &Setup) -> Result<(Buffer, [Port; 2])> {
        setup.check()?;
        let mut image = vec![0; setup.layout.window_size()];
        let staging = self.pinned(image.len())?;
        attach::<Protocol>(&staging, setup)?;
        staging.read(0, &mut image)?;
        let memory = self.upload(&image)?;
        let ports = Port::pair(memory.address(), &setup.layout);
        Ok((memory, ports))
    }
}

/// A kernel's end of a link. Dropping it aborts the link under a running kernel, and waits for that.
#[derive(Debug)]
pub struct KernelEnd {
    stream: Arc<Mutex<Stream>>,
    /// It can abort in the kernel's name.
    half: link::Sender<Pinned>,
    #[cfg_attr(not(feature = "bench"), expect(dead_code))]
    window: Pinned,
    port: Port,
    _claims: Vec<Claim>,
}

impl KernelEnd {
    /// What the kernel opens its `Sender` and `Receiver` on.
    pub fn port(&self) -> Port {
        self.port
    }

    /// The memory of the link: the inbox of side `a`, and then the kernel's.
    #[cfg(feature = "bench")]
    pub(super) fn window(&self) -> &Pinned {
        &self.window
    }

    /// Starts one block of `threads` threads to serve this end. It carries on after any earlier one.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`]. This value keeps the link's own memory.
    pub unsafe fn launch<A: Copy>(
        &self,
        kernel: &Kernel,
        threads: u32,
        argument: &A,
    ) -> Result<()> {
        // SAFETY: the caller's word.
        unsafe { self.stream().launch(kernel, 1, threads, argument) }
    }

    /// Waits until the kernel has ended, as one does once the link is closed. Fails if it crashed.
    pub fn wait(&mut self) -> Result<()> {
        self.stream().wait()
    }

    fn stream(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for KernelEnd {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        if self.stream().is_busy().unwrap_or(false) {
            let _ = self.half.abort(0);
        }
        let _ = self.wait();
    }
}
