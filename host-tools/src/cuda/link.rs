//! Links with a kernel at one end or at both. The host does the handshake for a kernel.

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
    #[doc(hidden)]
    pub fn between(address: u64, size: usize) -> [Self; 2] {
        let size = size as u64;
        let (a, b) = (address, address + size);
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
    /// The host's longest wait. Even without one, a wait fails once the kernel has ended.
    pub timeout: Option<Duration>,
    /// A file on tmpfs to keep the link in, where `inspect` and `watch` can see it.
    pub file: Option<PathBuf>,
}

impl Setup {
    /// A link with `layout` in memory of its own, under the documented guarantees.
    pub fn new(layout: Layout) -> Self {
        Self { layout, guarantees: GUARANTEES, timeout: None, file: None }
    }

    /// Checks that a kernel can use this link. It needs no GPU.
    ///
    /// # Errors
    ///
    /// If the layout is invalid, the protocol is unsound under the guarantees, or `dataflag.cuh` does
    /// not implement it, as with `checksum-markers` and with `auto` under [`Order::None`].
    pub fn check(&self) -> Result<()> {
        let protocol = self.layout.protocol;
        let guarantees = self.guarantees;
        self.layout.check()?;
        protocol.check(guarantees)?;
        let supported = match protocol {
            Protocol::Flagged(shape) => protocol == Protocol::LL || shape.flag() % 8 == 0,
            Protocol::Auto => guarantees.order() != Order::None,
            _ => matches!(protocol, Protocol::Checksum | Protocol::Sentinel | Protocol::Signal),
        };
        let refusal = || format!("a GPU kernel does not speak {protocol} with {guarantees}");
        if supported { Ok(()) } else { Err(Error::new(ErrorKind::Usage, refusal())) }
    }

    fn config(&self) -> Config {
        let config = Config::new().guarantees(self.guarantees);
        // A kernel dies with its host, so the host holds the file locks of both ends.
        if self.file.is_some() { config.holds_lock() } else { config }
    }

    /// Formats the file and locks both its sides. Fails if it holds other data or is in use.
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

/// The host's sender and receiver, and a handle on the other end.
pub(super) type Ends<P, Other> = (Sender<Pinned, P>, Receiver<Pinned, P>, Other);

/// Formats `window`, and does the handshake for both the host (`a`) and the kernel (`b`).
fn attach<P: Choice>(window: &Pinned, setup: &Setup) -> Result<Ends<P, link::Sender<Pinned>>> {
    link::format(window, &setup.layout)?;
    let options = Options::new().configure(|_| setup.config()).timeout(Duration::ZERO);
    let mut host = options.attach_as::<_, P>(window.clone(), Side::A)?;
    let mut kernel = Attach::new(window.clone(), Side::B, setup.config());
    let mut host_end = None;
    let mut kernel_end = None;
    // Poll the two sides in turn. The handshake has three steps, so eight turns are plenty.
    for _ in 0..8 {
        kernel_end = kernel_end.or(kernel.try_connect()?);
        if host_end.is_none() {
            host_end = host
                .connect()
                .map(Some)
                .or_else(|e| if e.is_timeout() { Ok(None) } else { Err(e) })?;
        }
    }
    let halves = host_end.zip(kernel_end).map(|((tx, rx), (kernel, _))| (tx, rx, kernel));
    halves.ok_or_else(|| Error::new(ErrorKind::Peer, "something else writes to the GPU's window"))
}

/// A wait policy that fails with "the peer is gone" once the kernels on `stream` have ended.
fn wait_for_kernel(stream: &Arc<Mutex<Stream>>, timeout: Option<Duration>) -> Backoff {
    let stream = Arc::downgrade(stream);
    Backoff::new(timeout).with_watch(move || {
        let stream = stream.upgrade().ok_or(Stop::PeerGone)?;
        // While the stream is locked, another thread is launching a kernel or waiting for one.
        let finished = stream.try_lock().is_ok_and(|stream| stream.has_finished());
        if finished { Err(Stop::PeerGone) } else { Ok(()) }
    })
}

impl Gpu {
    /// Makes a link in pinned memory, with the host as side `a`. Launch a kernel to serve side `b`.
    ///
    /// The [module's page](super) has an example.
    ///
    /// # Errors
    ///
    /// As for [`Setup::check`], and if [`Setup::file`] is in use, holds other data or is not on tmpfs.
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
        let (mut tx, mut rx, kernel_tx) = attach(&window, setup)?;
        let stream = Arc::new(Mutex::new(self.stream()?));
        tx.set_wait(wait_for_kernel(&stream, setup.timeout));
        rx.set_wait(wait_for_kernel(&stream, setup.timeout));
        let port = Port::pair(window.address(), &setup.layout)[1];
        Ok((tx, rx, KernelEnd { stream, kernel_tx, window, port, _claims: claims }))
    }

    /// Makes a link in the GPU's own memory. Returns that memory, and a port for each of two blocks.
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

/// A kernel's end of a link. Dropping it while the kernel runs aborts the link, and waits for the
/// kernel to end.
#[derive(Debug)]
pub struct KernelEnd {
    stream: Arc<Mutex<Stream>>,
    /// The kernel's sender, which the host uses only to abort the link.
    kernel_tx: link::Sender<Pinned>,
    window: Pinned,
    port: Port,
    _claims: Vec<Claim>,
}

impl KernelEnd {
    /// The argument from which the kernel constructs its `Sender` and `Receiver`.
    pub fn port(&self) -> Port {
        self.port
    }

    /// The memory of the link: the inbox of side `a`, and then the kernel's.
    #[doc(hidden)]
    pub fn window(&self) -> &Pinned {
        &self.window
    }

    /// Starts one block of `threads` threads to serve this end, from where the last kernel stopped.
    /// It fails as [`Stream::launch`] does.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`]. This value keeps the link's memory alive.
    pub unsafe fn launch<A: Copy>(
        &self,
        kernel: &Kernel,
        threads: u32,
        argument: &A,
    ) -> Result<()> {
        // SAFETY: the caller promises what `Stream::launch` needs.
        unsafe { self.stream().launch(kernel, 1, threads, argument) }
    }

    /// Waits until the kernel has ended, so close the link first. Fails if the kernel crashed.
    pub fn wait(&mut self) -> Result<()> {
        self.stream().wait()
    }

    fn stream(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for KernelEnd {
    fn drop(&mut self) {
        // A drop cannot report errors.
        if self.stream().is_busy().unwrap_or(false) {
            let _ = self.kernel_tx.abort(0);
        }
        let _ = self.wait();
    }
}
