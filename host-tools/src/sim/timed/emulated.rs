//! A real window behind a fabric in real time.

use super::arrivals::Piece;
use super::courier::{Cause, Courier, Target};
use super::spec::FabricSpec;
use crate::sim::{error::PortError, profile::Mishap};
use crate::window::{Backing, Guarantees, HostWindow, Order, Polling, Survey, Transport, Window};
use crate::{AccessError, Error, Result};
use std::{fmt, sync::Arc, time::Duration};

/// A window whose writes to a peer pass through a fabric in real time.
///
/// They are delayed, limited in rate, and as torn and reordered as the fabric's guarantees allow.
/// The peer needs no support for this, so it may be firmware or hardware. Its own writes come
/// straight back, unless it wraps its window too. The topology is ignored: all writes share one wire.
///
/// A thread delivers while this end does not poll, so the window does not work in a forked child.
/// Dropping its last clone waits until every write has landed.
///
/// ```
/// use dataflag::{Options, Side, sim::Emulated, window::Mapped};
/// use std::time::{Duration, Instant};
///
/// # let dir = tempfile::tempdir()?;
/// # let (path, echo_path) = (dir.path().join("link"), dir.path().join("link"));
/// Options::new().create(&path)?;
/// let echo = std::thread::spawn(move || -> dataflag::Result<()> {
///     let (mut tx, mut rx) = Options::new().open(echo_path, Side::B)?;
///     tx.send(&rx.recv_vec()?)
/// });
///
/// let window = Emulated::new(Mapped::open(&path)?, Side::A as usize, &"latency=2ms".parse()?)?;
/// let (mut tx, mut rx) = Options::new().attach(window, Side::A)?.connect()?;
/// let start = Instant::now();
/// tx.send(b"hello")?;
/// assert_eq!(rx.recv_vec()?, b"hello");
/// assert!(start.elapsed() > Duration::from_micros(1900));
/// # echo.join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Emulated<W> {
    window: W,
    route: Route,
    guarantees: Guarantees,
    courier: Arc<Courier>,
}

/// Where the writes to a window go.
#[derive(Clone, Copy, Debug)]
enum Route {
    Direct,
    /// Through the fabric, to this offset of its target.
    Fabric(usize),
    /// The window holds every inbox, of which this end's has this index. Its own writes, which
    /// format it, are direct.
    Inboxes(usize),
}

impl<W: Window<Error: fmt::Display> + Send + 'static> Emulated<W> {
    /// Wraps a `window` that holds every inbox of a link or a group. `own` is this end's rank, or 0
    /// and 1 for sides `a` and `b`.
    ///
    /// An end takes each inbox as a [part](Window::part). Writes to the others' pass through the fabric.
    ///
    /// # Errors
    ///
    /// If a setting is out of its range, or no thread can be started.
    pub fn new(window: W, own: usize, spec: &FabricSpec) -> Result<Self> {
        spec.check()?;
        let real = window.guarantees();
        // Plain RAM shows a wide write's flag last, which is all that a protocol needs of an atomic one.
        let widest = if window.as_ram().is_some() { W::MAX_ATOMIC } else { real.atomic() };
        let atomic = spec.guarantees.atomic().min(widest);
        let guarantees = Guarantees::new(atomic, spec.guarantees.order().min(real.order()))
            .with_access(real.access())
            .with_cache_line(real.cache_line());
        let mut spec = *spec;
        // Tearing a word takes a read of the peer's inbox, which only RAM is sure to allow.
        let unit = if window.as_ram().is_some() { atomic } else { atomic.max(4) };
        spec.guarantees = Guarantees::new(unit, guarantees.order());
        let courier = Arc::new(Courier::new(spec, Box::new(Behind(window.clone())))?);
        Ok(Self { window, route: Route::Inboxes(own), guarantees, courier })
    }

    /// Like [`Emulated::new`], for inboxes in different windows. Every write to `peer_inbox` passes
    /// through the fabric. Both come back in the order that they were given.
    pub fn split(inbox: W, peer_inbox: W, spec: &FabricSpec) -> Result<[Self; 2]> {
        let outbox = Self { route: Route::Fabric(0), ..Self::new(peer_inbox, 0, spec)? };
        let real = inbox.guarantees();
        let guarantees = if inbox.as_ram().is_some() {
            Guarantees::new(real.atomic().max(spec.guarantees.atomic()), real.order())
        } else {
            real
        };
        let courier = outbox.courier.clone();
        Ok([Self { window: inbox, route: Route::Direct, guarantees, courier }, outbox])
    }
}

impl<W: Window> Emulated<W> {
    /// Spoils one message, after this many more `messages` have gone through unharmed. Call it once
    /// the end is attached, since each step of a handshake counts as a message.
    ///
    /// # Errors
    ///
    /// Unless `mishap` is [`Mishap::LostWrite`] or [`Mishap::FlippedBit`].
    pub fn inject(&self, mishap: Mishap, messages: u64) -> Result<()> {
        if !matches!(mishap, Mishap::LostWrite | Mishap::FlippedBit) {
            return Err(Error::usage("a fabric in real time can only lose a write or flip a bit"));
        }
        self.courier.plan(mishap, messages);
        Ok(())
    }

    fn is_behind_fabric(&self) -> bool {
        matches!(self.route, Route::Fabric(_))
    }
}

impl<W: Window<Error: fmt::Display>> Window for Emulated<W> {
    type Error = AccessError;

    const MAX_ATOMIC: usize = W::MAX_ATOMIC;

    fn size(&self) -> usize {
        self.window.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.guarantees
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let route = match self.route {
            Route::Inboxes(own) if own.checked_mul(size) == Some(offset) => Route::Direct,
            Route::Inboxes(_) => Route::Fabric(offset),
            Route::Fabric(start) => Route::Fabric(start.checked_add(offset)?),
            Route::Direct => Route::Direct,
        };
        let window = self.window.part(offset, size)?;
        Some(Self { window, route, guarantees: self.guarantees, courier: self.courier.clone() })
    }

    #[inline(never)]
    fn load(&self, offset: usize) -> Result<u32, AccessError> {
        self.courier.poll();
        self.window.load(offset).map_err(AccessError::new)
    }

    #[inline(never)]
    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), AccessError> {
        self.window.read(offset, buf).map_err(AccessError::new)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), AccessError> {
        self.write(offset, &word.to_le_bytes())
    }

    #[inline(never)]
    fn write(&self, offset: usize, data: &[u8]) -> Result<(), AccessError> {
        match self.route {
            Route::Fabric(_) if !offset.is_multiple_of(4) => {
                Err(AccessError::new(PortError::Misaligned(offset)))
            }
            Route::Fabric(_) if offset.saturating_add(data.len()) > self.size() => {
                Err(AccessError::new(PortError::OutOfRange(offset)))
            }
            Route::Fabric(start) => self.courier.write(start + offset, data),
            _ => self.window.write(offset, data).map_err(AccessError::new),
        }
    }

    #[inline(never)]
    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), AccessError> {
        match self.route {
            Route::Fabric(_) if len > self.size() => {
                Err(AccessError::new(PortError::OutOfRange(offset)))
            }
            Route::Fabric(_) => self.write(offset, &word.to_le_bytes().repeat(len / 4)),
            _ => self.window.fill(offset, len, word).map_err(AccessError::new),
        }
    }

    #[inline(never)]
    fn fence(&self) -> Result<(), AccessError> {
        if self.is_behind_fabric() {
            self.courier.fence()?;
        }
        self.window.fence().map_err(AccessError::new)
    }

    #[inline(never)]
    fn release(&self) -> Result<(), AccessError> {
        if self.is_behind_fabric() {
            self.courier.release();
            return Ok(());
        }
        self.window.release().map_err(AccessError::new)
    }

    #[inline(never)]
    fn acquire(&self) -> Result<(), AccessError> {
        self.window.acquire().map_err(AccessError::new)
    }

    #[inline(never)]
    fn complete(&self) -> Result<(), AccessError> {
        self.window.complete().map_err(AccessError::new)
    }

    fn notify(&self) -> Result<(), AccessError> {
        self.courier.flush(Cause::Message)
    }

    fn notify_credit(&self) -> Result<(), AccessError> {
        self.courier.flush(Cause::Credit)
    }
}

impl<W: HostWindow> HostWindow for Emulated<W> {
    fn backing(&self) -> Option<Backing> {
        self.window.backing()
    }

    fn survey(&self) -> Result<Survey<'_>> {
        self.window.survey()
    }

    fn transport(&self) -> Option<Box<dyn Transport>> {
        Some(Box::new(Attentive(self.window.transport().unwrap_or(Box::new(Polling)))))
    }
}

impl<W: fmt::Debug> fmt::Debug for Emulated<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Emulated");
        fields.field("window", &self.window).field("route", &self.route).finish_non_exhaustive()
    }
}

/// The real window that writes land in.
struct Behind<W>(W);

impl<W: Window<Error: fmt::Display> + Send> Target for Behind<W> {
    fn land(&self, piece: Piece<'_>) -> Result<(), AccessError> {
        let window = &self.0;
        // The fabric has chosen the order, and the real memory must keep it. Pairs with the peer's
        // acquire after it has seen a proof.
        let ordered = match window.guarantees().order() {
            Order::Ordered => window.release(),
            _ => window.fence(),
        };
        let write = |()| match piece.torn_word() {
            Some([kept, set]) => window.store(piece.at, window.load(piece.at)? & kept | set),
            None => window.write(piece.at, piece.data),
        };
        ordered.and_then(write).map_err(AccessError::new)
    }

    fn notify(&self) -> Result<(), AccessError> {
        self.0.notify().map_err(AccessError::new)
    }
}

/// Polls four times as often as usual, so that sleeping adds under 2% to the time of a wait.
struct Attentive(Box<dyn Transport>);

impl Transport for Attentive {
    fn progress(&mut self) {
        self.0.progress();
    }

    fn needs_progress(&self) -> bool {
        self.0.needs_progress()
    }

    fn wakes(&self) -> bool {
        self.0.wakes()
    }

    fn sleep(&mut self, limit: Duration) {
        self.0.sleep(if self.0.wakes() { limit } else { limit / 4 });
    }

    fn is_gone(&mut self, peer: usize) -> bool {
        self.0.is_gone(peer)
    }
}
