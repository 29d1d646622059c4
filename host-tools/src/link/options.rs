//! How to open a link.

use super::{Attaching, Receiver, Sender};
use crate::settings::{Settings, layout_for, setters};
use crate::window::{HostWindow, Mapped};
use crate::{Layout, Protocol, Result, Side};
use dataflag_core::protocol::Choice;
use std::path::Path;

/// How to open a link.
///
/// The protocol and geometry shape a window that has to be created, and are insisted on in one
/// that exists. Whatever is left out is adopted from the header, or else is the default: `auto`,
/// with 64 slots of 16 KiB.
///
/// ```
/// use dataflag::{Options, Protocol, Side};
/// use std::time::Duration;
///
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("link");
/// let options = Options::new().protocol(Protocol::TFF).timeout(Duration::from_millis(1));
/// let error = options.open(path, Side::A).unwrap_err();
/// assert_eq!(error.to_string(), "timed out waiting for side b to attach");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) settings: Settings,
    /// The layout that the settings change.
    base: Layout,
    pub(super) overwrite: bool,
    pub(super) ignore_neighbours: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// Options that adopt everything, and wait for as long as the peer lives.
    pub fn new() -> Self {
        let base = Layout::new(Protocol::Auto, 64, 16 << 10);
        Self { settings: Settings::default(), base, overwrite: false, ignore_neighbours: false }
    }

    setters!();

    /// Sets the whole layout. Its cache line and epochs only shape a window that is formatted.
    pub fn with_layout(self, layout: Layout) -> Self {
        let options = Self { base: layout, ..self };
        options.protocol(layout.protocol).slots(layout.slots).slot_size(layout.slot_size)
    }

    /// Lets the calls that format end a link that is in use, and overwrite a file that is no link.
    pub fn overwrite(self) -> Self {
        Self { overwrite: true, ..self }
    }

    /// Keeps the calls that format from looking for other links in the same file or device.
    ///
    /// They then overwrite any that are in the way, and read nothing before the window, where a
    /// device may have registers.
    pub fn ignore_neighbours(self) -> Self {
        Self { ignore_neighbours: true, ..self }
    }

    /// The layout of a window that these options create.
    pub fn layout(&self) -> Layout {
        self.settings.shape(self.base)
    }

    /// Attaches as `side` of the link in the file at `path`, which is created if it is missing.
    ///
    /// The two ends may start in either order. A file that is not a window is left alone.
    pub fn open(&self, path: impl AsRef<Path>, side: Side) -> Result<(Sender, Receiver)> {
        self.open_as(path, side)
    }

    /// Like [`Options::open`], with the protocol, or the [whole layout](crate::protocol::Fixed),
    /// fixed at compile time.
    pub fn open_as<P: Choice>(
        &self,
        path: impl AsRef<Path>,
        side: Side,
    ) -> Result<(Sender<Mapped, P>, Receiver<Mapped, P>)> {
        self.create_as(path.as_ref(), &layout_for::<P>(self.layout()))?;
        let window = Mapped::open(path)?;
        super::format::check_file(&window)?;
        self.attach_as(window, side)?.connect()
    }

    /// Claims `side` of the link in any `window`, and gets ready to attach.
    ///
    /// ```
    /// use dataflag::window::{AnyWindow, OpenOptions};
    /// use dataflag::{Options, Side};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let name = dir.path().join("link").display().to_string();
    /// # let peer = name.clone();
    /// # Options::new().create(&name)?;
    /// # std::thread::spawn(move || Options::new().open(peer, Side::B)?.0.send(b"hello"));
    /// // The name could as well be "pci:03:00.0/2", with firmware as side b.
    /// let window = AnyWindow::open(&name.parse()?, &OpenOptions::new())?;
    /// let (_tx, mut rx) = Options::new().attach(window, Side::A)?.connect()?;
    /// assert_eq!(rx.recv_vec()?, b"hello");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn attach<W: HostWindow>(&self, window: W, side: Side) -> Result<Attaching<W>> {
        self.attach_as(window, side)
    }

    /// Like [`Options::attach`], with the protocol fixed at compile time.
    pub fn attach_as<W: HostWindow, P: Choice>(
        &self,
        window: W,
        side: Side,
    ) -> Result<Attaching<W, P>> {
        Attaching::new(self, window, None, side)
    }

    /// Like [`Options::attach`], where the peer's inbox lies in other memory.
    ///
    /// ```
    /// use dataflag::{Options, Side, window::Memory};
    ///
    /// static MEMORIES: [Memory<4096>; 2] = [const { Memory::new() }; 2];
    /// let [a, b] = MEMORIES.each_ref().map(Memory::window);
    /// Options::new().slots(2).slot_size(64).format_split(&a, &b)?;
    ///
    /// std::thread::spawn(move || Options::new().attach_split(b, a, Side::B)?.connect()?.0.send(b"hi"));
    /// let (_tx, mut rx) = Options::new().attach_split(a, b, Side::A)?.connect()?;
    /// assert_eq!(rx.recv_vec()?, b"hi");
    /// # Ok::<(), dataflag::Error>(())
    /// ```
    pub fn attach_split<W: HostWindow>(
        &self,
        inbox: W,
        peer_inbox: W,
        side: Side,
    ) -> Result<Attaching<W>> {
        Attaching::new(self, inbox, Some(peer_inbox), side)
    }
}
