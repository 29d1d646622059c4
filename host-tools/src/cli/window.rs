//! The WINDOW argument, and the flags that go with it.

use crate::card::Wanted;
use crate::error::bail;
use crate::{files, parse};
use anyhow::Result;
use dataflag::Side;
use dataflag::core::{Error as CoreError, HeaderError, group, link::Header, link::Status};
use dataflag::inspect::Inspector;
use dataflag::window::{Access, AnyWindow, Guarantees, Memory, OpenOptions, Order, Spec, Window};
use dataflag::window::{Mapped, net, net::Address};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a card has to answer, for a command that has no timeout of its own for that.
const CARD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct WindowArgs {
    /// The memory: PATH, pci:03:00.0/2[,wc], vfio:03:00.0/2[,wc], uio:0/1, mem:0x80000000, probe:CHIP@0x20000000 or net:HOST:PORT
    pub window: Spec,
    /// Where the link starts in the window
    #[arg(long, value_name = "BYTES", value_parser = parse::size::<u64>, help_heading = "Window")]
    pub offset: Option<u64>,
    /// How much of the window to use
    #[arg(long, value_name = "BYTES", value_parser = parse::size::<usize>, help_heading = "Window")]
    pub size: Option<usize>,
    /// The peer's inbox, where it lives in other memory; WINDOW is then this end's inbox alone
    #[arg(long, value_name = "WINDOW", help_heading = "Window")]
    pub peer_window: Option<Spec>,
    /// Where the peer's inbox starts in its window
    #[arg(long, value_name = "BYTES", value_parser = parse::size::<u64>, requires = "peer_window", help_heading = "Window")]
    pub peer_offset: Option<u64>,
    /// libfabric's provider for net:, such as tcp, verbs, efa or cxi [default: the best]
    #[arg(long, value_name = "NAME", help_heading = "Window")]
    provider: Option<String>,
    /// Give the card in WINDOW this memory as the host's inbox: a file on hugetlbfs, /dev/udmabuf0 or mem:ADDRESS
    #[arg(long, value_name = "MEMORY", conflicts_with = "peer_window", help_heading = "Window")]
    pub dma: Option<Spec>,
    /// The peer's memory accepts aligned stores of up to 64 B
    #[arg(long, help_heading = "Window")]
    wide: bool,
    /// The peer's memory cannot be read, so do not check that it holds an inbox
    #[arg(long, help_heading = "Window")]
    pub write_only: bool,
    /// Sleep on the interrupt of WINDOW's UIO device
    #[arg(long, help_heading = "Window")]
    interrupt: bool,
    /// Which debug probe, if there are several: VID:PID or VID:PID:SERIAL
    #[arg(long, value_name = "SELECTOR", help_heading = "Window")]
    probe: Option<String>,
    /// The probe's access port [default: that of the chip's first core, if it is a Cortex-M]
    #[arg(long, value_name = "N", value_parser = parse::size::<u64>, help_heading = "Window")]
    ap: Option<u64>,
    /// The probe's clock
    #[arg(long, value_name = "KHZ", value_parser = clap::value_parser!(u32).range(10..=1_000_000), help_heading = "Window")]
    speed: Option<u32>,
    /// How the probe is wired to the chip [default: the probe's own choice]
    #[arg(long, value_enum, help_heading = "Window")]
    wire: Option<WireArg>,
    /// Your own description of the chip, in probe-rs's YAML
    #[arg(long, value_name = "FILE", help_heading = "Window")]
    chip_description: Option<std::path::PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum WireArg {
    Swd,
    Jtag,
}

impl WindowArgs {
    /// The path, if the link is to be the whole of a regular file, or of one that is missing.
    pub(crate) fn whole_file(&self) -> Option<&Path> {
        let whole = self.offset.unwrap_or(0) == 0
            && self.size.is_none()
            && self.peer_window.is_none()
            && self.dma.is_none();
        match &self.window {
            Spec::Path(path) if whole && path.metadata().ok().is_none_or(|file| file.is_file()) => {
                Some(path)
            }
            _ => None,
        }
    }

    /// Where to meet the peer, if the window is on a network.
    pub(crate) fn address(&self) -> Result<Option<Address>> {
        let address = address(Some(&self.window), self.provider.as_deref())?;
        let is_part = self.offset.is_some() || self.size.is_some() || self.peer_window.is_some();
        if address.is_some() && is_part {
            bail!(Usage, "--offset, --size and --peer-window do not go with a net: window");
        }
        Ok(address)
    }

    /// The window, and the peer's if it has one of its own.
    pub(crate) fn specs(&self) -> impl Iterator<Item = &Spec> {
        [&self.window].into_iter().chain(&self.peer_window)
    }

    /// Opens the window, and the peer's if it has one of its own.
    pub(crate) fn open(&self, read_only: bool) -> Result<(AnyWindow, Option<AnyWindow>)> {
        match (self.is_card(), read_only) {
            (true, true) => self.observe_card(),
            (true, false) => {
                self.open_card(Wanted { timeout: Some(CARD_TIMEOUT), ..Wanted::default() })
            }
            (false, _) => self.open_for(None, read_only),
        }
    }

    /// What the flags say about every window.
    pub(crate) fn options(&self, read_only: bool) -> OpenOptions {
        let mut options = OpenOptions::default();
        options.read_only = read_only;
        options.probe = self.probe.clone();
        options.access_port = self.ap;
        options.speed_khz = self.speed;
        options.wire = self.wire.map(|wire| match wire {
            WireArg::Swd => dataflag::window::ProbeWire::Swd,
            WireArg::Jtag => dataflag::window::ProbeWire::Jtag,
        });
        options.chip_description = self.chip_description.clone();
        options
    }

    /// Whether `data`, a file to send, is the window, or seems to have changed places with it.
    pub(crate) fn mistakes_data_for_window(&self, data: &Path) -> bool {
        let missing = self.whole_file().is_some_and(|window| !window.exists());
        files::is_among(data, self.specs()) || missing && crate::outfile::is_window(data)
    }

    /// Fails if the window is a dump, which holds a link but is not to be written to.
    pub(crate) fn refuse_dump(&self) -> Result<()> {
        let Spec::Path(path) = &self.window else { return Ok(()) };
        let file = path.is_file().then(|| files::map(path)).flatten();
        if file.is_some_and(|file| Inspector::new(file).is_dump() == Ok(true)) {
            bail!(Io, "{} is a dump, not a live link; try inspect", self.window);
        }
        Ok(())
    }

    /// Like [`Self::open`]. Of memory with no size of its own it maps `needed` bytes, or else the
    /// link that it finds there.
    pub(crate) fn open_for(
        &self,
        needed: Option<usize>,
        read_only: bool,
    ) -> Result<(AnyWindow, Option<AnyWindow>)> {
        if let Some(address) = self.address()?.filter(|_| read_only) {
            return Ok((AnyWindow::File(memory_of(&address)?), None));
        }
        let tuned = self.probe.is_some() || self.ap.is_some() || self.speed.is_some();
        let tuned = tuned || self.wire.is_some() || self.chip_description.is_some();
        if tuned && !self.specs().any(|spec| matches!(spec, Spec::Probe { .. })) {
            bail!(
                Usage,
                "--probe, --ap, --speed, --wire and --chip-description need a probe:CHIP@ADDRESS window"
            );
        }
        let is_split = self.peer_window.is_some() || self.is_card();
        if self.write_only && !is_split {
            bail!(Usage, "--write-only needs --peer-window, --dma or a vfio: window");
        }
        let mut own = self.options(read_only).offset(self.offset.unwrap_or(0));
        own.size = self.size;
        own.interrupt = self.interrupt;
        let mut peers = self.options(read_only).offset(self.peer_offset.unwrap_or(0));
        let written = if self.peer_window.is_some() { &mut peers } else { &mut own };
        written.wide = self.wide;
        written.write_only = self.write_only;

        if own.size.is_none() && !self.window.has_size() {
            own.size = Some(needed.map_or_else(|| self.link_size(&self.window, &own), Ok)?);
        }
        let window = AnyWindow::open(&self.window, &own)?;
        let Some(peer) = &self.peer_window else { return Ok((window, None)) };
        if !peer.has_size() {
            let like_own = Header::read(&window).ok().filter(|_| self.write_only);
            let needed = needed.or(like_own.map(|header| header.layout.inbox_size()));
            peers.size = Some(needed.map_or_else(|| self.link_size(peer, &peers), Ok)?);
        }
        let peer = window.open_beside(peer, &peers)?;
        Ok((window, Some(peer)))
    }

    /// Waits until the peer's window holds an inbox: that of `side`, if one is given.
    ///
    /// An end never reads that window, so it would not notice that it is the wrong memory.
    pub(crate) fn await_peer_header(
        &self,
        peer: &AnyWindow,
        side: Option<Side>,
        timeout: Option<Duration>,
    ) -> Result<Header> {
        const HINT: &str = "if it cannot be read, give --write-only";
        let start = Instant::now();
        loop {
            let why = match Header::read(peer) {
                Ok(header) if side.is_none_or(|side| header.side == side) => return Ok(header),
                Ok(header) => HeaderError::Side(header.side),
                Err(CoreError::Header(why)) => why,
                Err(error) => return Err(dataflag::Error::from(error).into()),
            };
            let name = self.peer_window.as_ref().unwrap_or(&self.window);
            match why {
                HeaderError::Zeros if timeout.is_none_or(|timeout| start.elapsed() < timeout) => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                HeaderError::Zeros => {
                    bail!(Peer, "timed out waiting for {name} to be formatted; {HINT}")
                }
                HeaderError::Ones => bail!(Peer, "{name}: {why}; {HINT}"),
                _ => bail!(Io, "{name}: {why}"),
            }
        }
    }

    /// The bytes that the header at the start of `part` stands for, or else room for a header.
    fn link_size(&self, spec: &Spec, part: &OpenOptions) -> Result<usize> {
        const FRONT: usize = dataflag::core::wire::link::RING;
        let front = AnyWindow::open(spec, &part.clone().size(FRONT).read_only())?;
        Ok(match Header::read(&front) {
            Ok(Header { side: Side::A, layout, .. })
                if self.peer_window.is_none() && !self.is_card() =>
            {
                layout.window_size()
            }
            Ok(header) => header.layout.inbox_size(),
            Err(_) => group::Header::read(&front).map_or(FRONT, |group| group.layout.window_size()),
        })
    }
}

/// The address of a `net:` window, with the `provider` that the user has named.
pub(crate) fn address(window: Option<&Spec>, provider: Option<&str>) -> Result<Option<Address>> {
    match (window, provider) {
        (Some(Spec::Net(address)), _) => {
            Ok(Some(provider.into_iter().fold(address.clone(), Address::provider)))
        }
        (_, None) => Ok(None),
        (_, Some(_)) => bail!(Usage, "--provider needs a net:HOST:PORT window"),
    }
}

/// What this host holds of the link or group that met at `address`. Of a link, that is one inbox.
fn memory_of(address: &Address) -> Result<Mapped> {
    let files = net::files_of(address);
    let Some(path) = files.first() else {
        bail!(Io, "no process of yours on this host has met at net:{address}");
    };
    for other in &files[1..] {
        crate::output::say(format_args!("this host has more that met there: {}", other.display()));
    }
    let window = Mapped::open_part(path, &OpenOptions::new().read_only())?;
    let Ok(header) = Header::read(&window) else { return Ok(window) };
    let size = header.layout.inbox_size();
    let mut inboxes = [0, size].into_iter().filter_map(|offset| window.part(offset, size));
    let own = inboxes.find(|inbox| Status::read(inbox).is_ok_and(|status| status.terms.is_some()));
    Ok(own.unwrap_or(window))
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct GuaranteeArgs {
    /// The size of an aligned write that becomes visible whole, in place of the window's default
    #[arg(long, value_name = "BYTES", value_parser = parse::atomic, help_heading = "Window")]
    pub atomic: Option<usize>,
    /// What orders writes, in place of the window's default: ordered, fenced or none
    #[arg(long, value_parser = parse::order, help_heading = "Window")]
    pub order: Option<Order>,
}

impl GuaranteeArgs {
    /// The guarantees of a mapped file, with what the user overrides.
    pub(crate) fn of_file(&self) -> Guarantees {
        self.over(Memory::<0>::new().window().guarantees())
    }

    /// Fails if the user claims atomic writes of a size that `windows` are not aligned to.
    pub(crate) fn check_alignment<'a>(
        &self,
        windows: impl IntoIterator<Item = &'a AnyWindow>,
    ) -> Result<()> {
        for window in windows {
            dataflag::window::check_alignment(window, self.over(window.guarantees()).atomic())?;
        }
        Ok(())
    }

    /// A window's `default` guarantees, with what the user overrides.
    pub(crate) fn over(&self, default: Guarantees) -> Guarantees {
        // A window that stores single words makes nothing wider atomic.
        let atomic = self.atomic.filter(|_| default.access() != Access::Word);
        Guarantees::new(atomic.unwrap_or(default.atomic()), self.order.unwrap_or(default.order()))
    }
}
