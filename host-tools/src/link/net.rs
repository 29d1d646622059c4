//! Links between hosts.

use super::{Options, Receiver, Sender};
use crate::window::Window;
use crate::window::net::meeting::{Kind, Meeting};
use crate::window::net::setup::{self, Inboxes};
use crate::window::net::{Address, Net};
use crate::{Error, ErrorKind, Result, Side};
use dataflag_core::link;

impl Options {
    /// Attaches as `side` of a link over the [network](crate::window::net). Side `b` listens at
    /// `address` until side `a` has come. They may start in either order.
    ///
    /// ```no_run
    /// use dataflag::{Options, Side};
    ///
    /// let (mut tx, mut rx) = Options::new().open_at(&"node1:7400".parse()?, Side::A)?;
    /// tx.send(b"hello")?;
    /// println!("{:?}", rx.recv_vec()?);
    /// # Ok::<(), dataflag::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If libfabric is missing, or has no sound provider. If the two insist on different settings,
    /// side `a` is told which, and side `b` waits on.
    pub fn open_at(&self, address: &Address, side: Side) -> Result<(Sender<Net>, Receiver<Net>)> {
        let (inbox, peer_inbox) = self.meet(address, side)?;
        self.attach_split(inbox, peer_inbox, side)?.connect()
    }

    /// The first step of [`Options::open_at`]: gives this end's inbox and the peer's, formatted.
    #[doc(hidden)]
    pub fn meet(&self, address: &Address, side: Side) -> Result<(Net, Net)> {
        self.settings.check_for_network(&self.layout())?;
        setup::check_library()?;
        let mut request = self.settings.request(address, Kind::Link, side as usize, 2);
        let crate::Layout { cache_line, epoch_bits, start_epoch, .. } = self.layout();
        let rest = format!("lines of {cache_line} B, {epoch_bits}-bit epochs from {start_epoch}");
        request.terms.set("layout", Some(rest));
        let mut meeting = Meeting::gather(request, None)?;

        let layout = self.settings.adopting(&meeting.request.terms).shape(self.layout());
        self.settings.check_for_network(&layout)?;
        let size = layout.inbox_size();
        let format = |window: &_| Ok(link::format(window, &layout)?);
        let inboxes = Inboxes { size, link: layout, link_offset: &|_, _| 0, format: &format };
        let place = setup::find_hosts(&mut meeting)?;
        let window = setup::connect(&mut meeting, place, &inboxes)?;
        setup::adjourn(meeting, &window);
        let inbox = |side: Side| window.part(side as usize * size, size);
        let inboxes = inbox(side).zip(inbox(side.other()));
        inboxes.ok_or_else(|| Error::new(ErrorKind::Io, "the window is too short"))
    }
}
