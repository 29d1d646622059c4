//! What `send`, `recv`, `echo`, `ping` and `call` share: opening an end, and waiting for its peer.

use crate::capture::{Capture, CaptureArgs, Direction};
use crate::error::fail;
use crate::fabric::{self, FabricArgs};
use crate::window::{GuaranteeArgs, WindowArgs};
use crate::{card::Wanted, doorbell, parse};
use anyhow::Result;
use dataflag::core::{Error as CoreError, HeaderError, link::Header};
use dataflag::window::{AnyWindow, HostWindow, Window, net};
use dataflag::{Error, ErrorKind, Options, Protocol, Receiver, Sender, Side, WaitMode};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::{path::Path, time::Duration};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct LayoutArgs {
    /// ll, line, ll128, tff, checksum, checksum-markers, sentinel, signal or auto [default: auto]
    #[arg(long, value_name = "P")]
    pub protocol: Option<Protocol>,
    /// How many messages can be in flight each way [default: 64]
    #[arg(long, value_name = "N", value_parser = parse::count::<usize>)]
    pub slots: Option<usize>,
    /// The longest message [default: 16K]
    #[arg(long, value_name = "BYTES", value_parser = parse::size::<usize>)]
    pub slot_size: Option<usize>,
}

impl LayoutArgs {
    pub(crate) fn options(&self) -> Options {
        let options = Options::new();
        let options = self.protocol.into_iter().fold(options, Options::protocol);
        let options = self.slots.into_iter().fold(options, Options::slots);
        self.slot_size.into_iter().fold(options, Options::slot_size)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct EndArgs {
    /// The side to take: a or b [default: a for send, ping and call, b for recv and echo]
    #[arg(long, value_parser = parse::side)]
    pub side: Option<Side>,
    #[command(flatten)]
    pub layout: LayoutArgs,
    /// While it waits: auto spins briefly and then sleeps; spin and sleep do only that
    #[arg(long, value_name = "POLICY", default_value = "auto", value_parser = parse::wait_policy)]
    pub wait: WaitMode,
    /// The longest wait for the peer, such as 500ms or 2s [default: as long as it lives]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    pub timeout: Option<Duration>,
    /// Accept a protocol that is unsound under the guarantees; it may deliver wrong data
    #[arg(long, visible_alias = "force")]
    pub force_unsound: bool,
    /// After data and credit, write VALUE [default: 1] at this offset from the start of the peer's window
    #[arg(long, value_name = "OFFSET[=VALUE]", value_parser = doorbell::register, conflicts_with = "fabric")]
    pub doorbell: Option<doorbell::Register>,
    #[command(flatten)]
    capture: CaptureArgs,
    #[command(flatten)]
    pub window: WindowArgs,
    #[command(flatten)]
    pub guarantees: GuaranteeArgs,
    #[command(flatten)]
    pub fabric: FabricArgs,
    /// Whether this end has had a session here. A header that is not valid is then being rewritten.
    #[arg(skip)]
    pub has_served: bool,
}

/// What a command does once it is attached.
pub(crate) trait Session {
    fn run<W: HostWindow + Send + 'static>(
        self,
        tx: Sender<W>,
        rx: Receiver<W>,
        waiter: &Waiter,
    ) -> Result<()>;
}

impl EndArgs {
    /// Runs a `command` with its waiter and its capture. `data` is a file that it reads or writes.
    pub(crate) fn with_waiter(
        &self,
        data: Option<&Path>,
        command: impl FnOnce(&Waiter) -> Result<()>,
    ) -> Result<()> {
        let waiter = Waiter::new(self.timeout, self.capture.start(&self.window, data)?);
        let result = command(&waiter);
        let finished = waiter.capture.map_or(Ok(()), |capture| capture.finish(result.is_ok()));
        result.and(finished)
    }

    /// Attaches, as `side` unless the user chose one, and runs `session`.
    pub(crate) fn run(&self, side: Side, waiter: &Waiter, session: impl Session) -> Result<()> {
        self.window.refuse_dump()?;
        let mut side = self.side.unwrap_or(side);
        let mut options = self.layout.options().wait(self.wait).timeout(waiter.slice);
        if self.force_unsound {
            options = options.configure(dataflag::Config::force_unsound);
        }
        let fabric = self.fabric.fabric.map(|spec| fabric::with_guarantees(spec, &self.guarantees));
        if let Some(path) = self.window.whole_file() {
            let guarantees = fabric.map_or(self.guarantees.of_file(), |fabric| fabric.guarantees);
            options.clone().configure(|config| config.guarantees(guarantees)).create(path)?;
        }
        let (window, peer) = match self.window.address()? {
            Some(address) => self.meet(&options, &address, side, waiter)?,
            None if self.window.is_card() => self.open_card(&mut side)?,
            None => self.window.open(false)?,
        };
        if !self.has_served {
            self.check_header(&window, peer.is_some())?;
            if let Some(peer) = peer.as_ref().filter(|_| !self.window.write_only) {
                self.window.await_peer_header(peer, Some(side.other()), self.timeout)?;
            }
        }
        if let Some(fabric) = &fabric {
            let (window, peer) = fabric::wrap(window, peer, side, fabric)?;
            let mut attaching = match peer {
                Some(peer) => options.attach_split(window.clone(), peer, side)?,
                None => options.attach(window.clone(), side)?,
            };
            let (tx, rx) = waiter.wait(|| attaching.connect())?;
            self.fabric.inject(&window)?;
            // The halves must be the last to hold the fabric, so that it drains before they unlock.
            drop((attaching, window));
            return session.run(tx, rx, waiter);
        }
        let inbound = self.guarantees.over(window.guarantees());
        let outbound = self.guarantees.over(peer.as_ref().unwrap_or(&window).guarantees());
        let options = options.configure(|config| config.inbound(inbound).outbound(outbound));

        fn attached<W: HostWindow + Send + 'static>(
            mut attaching: dataflag::Attaching<W>,
            waiter: &Waiter,
            session: impl Session,
        ) -> Result<()> {
            let (tx, rx) = waiter.wait(|| attaching.connect())?;
            // From here on, only the sender and the receiver keep this side's lock.
            drop(attaching);
            session.run(tx, rx, waiter)
        }
        if let Some(register) = self.doorbell {
            let ringing = self.window.with_doorbell(
                register,
                &window,
                peer.clone().unwrap_or(window.clone()),
            )?;
            let attaching = match peer {
                Some(_) => options.attach_split(doorbell::silent(window), ringing, side)?,
                None => options.attach(ringing, side)?,
            };
            return attached(attaching, waiter, session);
        }
        // A plain file gets code of its own, with no dispatch on the kind of window.
        match (window, peer) {
            (AnyWindow::File(file), None) => attached(options.attach(file, side)?, waiter, session),
            (window, Some(peer)) => {
                attached(options.attach_split(window, peer, side)?, waiter, session)
            }
            #[allow(unreachable_patterns)]
            (window, None) => attached(options.attach(window, side)?, waiter, session),
        }
    }

    /// Meets the peer on a network, and gives this end's inbox and the peer's.
    fn meet(
        &self,
        options: &Options,
        address: &net::Address,
        side: Side,
        waiter: &Waiter,
    ) -> Result<(AnyWindow, Option<AnyWindow>)> {
        let guarantees = self.guarantees.over(net::GUARANTEES);
        let options = options.clone().configure(|config| config.guarantees(guarantees));
        waiter.bar.set_message(format!("waiting for side {} at {address}", side.other()));
        let (inbox, peer) =
            options.timeout(self.timeout.unwrap_or(Duration::MAX)).meet(address, side)?;
        waiter.bar.set_message("");
        Ok((AnyWindow::Net(inbox), Some(AnyWindow::Net(peer))))
    }

    /// Opens a link to a card. Unless the user chose a `side`, it becomes the one that the card leaves.
    fn open_card(&self, side: &mut Side) -> Result<(AnyWindow, Option<AnyWindow>)> {
        let LayoutArgs { protocol, slots, slot_size } = self.layout;
        let is_whole = protocol.is_some() && slots.is_some() && slot_size.is_some();
        let layout = is_whole.then(|| self.layout.options().layout());
        let Self { timeout, doorbell, .. } = *self;
        let (inbox, card) =
            self.window.open_card(Wanted { layout, side: self.side, timeout, doorbell })?;
        if let (None, Some(_), Ok(header)) = (self.side, &card, Header::read(&inbox)) {
            *side = header.side;
        }
        Ok((inbox, card))
    }

    /// Refuses memory that is no link, unless it is blank and firmware may yet format it.
    fn check_header(&self, window: &AnyWindow, split: bool) -> Result<()> {
        let whole_file = self.window.whole_file().is_some() && self.window.offset.is_none();
        let checked = if split { Header::read(window) } else { Header::read_link(window) };
        match checked {
            Err(CoreError::Header(HeaderError::Zeros)) if !whole_file => Ok(()),
            Err(CoreError::Header(why)) => {
                let down = why == HeaderError::Ones && !whole_file;
                let kind = if down { ErrorKind::Peer } else { ErrorKind::Io };
                Err(fail(kind, format!("{}: {why}", self.window.window)))
            }
            other => Ok(other.map(drop).map_err(Error::from)?),
        }
    }
}

/// Waits for the peer in short slices, so that a terminal can show what is awaited. Messages
/// pass through it on their way to the capture.
#[derive(Clone)]
pub(crate) struct Waiter {
    /// The timeout of the link's own calls.
    pub slice: Duration,
    /// How many slices make up the user's timeout.
    slices: Option<u32>,
    /// The line on stderr, which shows only on a terminal.
    pub bar: ProgressBar,
    capture: Option<Capture>,
}

impl Waiter {
    const SLICE: Duration = Duration::from_millis(250);

    fn new(timeout: Option<Duration>, capture: Option<Capture>) -> Self {
        let slices =
            timeout.map(|timeout| (timeout.div_duration_f64(Self::SLICE).ceil() as u32).max(1));
        let slice = timeout.zip(slices).map_or(Self::SLICE, |(timeout, slices)| timeout / slices);
        let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        let waiter = Self { slice, slices, bar, capture };
        waiter.show("{wide_msg}");
        waiter
    }

    /// Changes the line's template.
    pub(crate) fn show(&self, template: &str) {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        self.bar.set_style(style.progress_chars("=> "));
    }

    /// Adds a message to the capture, if there is one.
    #[inline]
    pub(crate) fn record(&self, direction: Direction, message: &[u8]) -> dataflag::Result<()> {
        self.capture.as_ref().map_or(Ok(()), |capture| capture.record(direction, message))
    }

    #[inline]
    pub(crate) fn send<W: HostWindow>(
        &self,
        tx: &mut Sender<W>,
        message: &[u8],
    ) -> dataflag::Result<()> {
        self.wait(|| tx.send(message))?;
        self.record(Direction::Sent, message)
    }

    #[inline]
    pub(crate) fn recv<W: HostWindow>(
        &self,
        rx: &mut Receiver<W>,
        buf: &mut [u8],
    ) -> dataflag::Result<usize> {
        let len = self.wait(|| rx.recv(buf))?;
        self.record(Direction::Received, &buf[..len]).map(|()| len)
    }

    /// Repeats `call` until it ends otherwise than in a timeout, or the user's timeout has passed.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        mut call: impl FnMut() -> dataflag::Result<T>,
    ) -> dataflag::Result<T> {
        let mut passed = 0u32;
        loop {
            let result = call();
            passed = passed.saturating_add(1);
            match &result {
                Err(Error::Link(CoreError::Timeout(stall)))
                    if self.slices.is_none_or(|most| passed < most) =>
                {
                    self.bar.set_message(format!("waiting for {stall}"));
                }
                _ if passed == 1 => return result,
                _ => {
                    self.bar.set_message("");
                    return result;
                }
            }
        }
    }
}

/// The code with which a command aborts when its own input or output fails.
pub(crate) const IO_FAILED: u8 = 1;
