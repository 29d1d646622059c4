//! A link to a card that writes the host's inbox by DMA: `vfio:`, or any window with `--dma`.

use crate::doorbell;
use crate::error::bail;
use crate::window::WindowArgs;
use anyhow::Result;
use dataflag::core::link::Header;
use dataflag::window::{AnyWindow, Spec};
use dataflag::{Layout, Side};
use std::time::Duration;

/// What a command that attaches knows about its link.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    /// The layout and the host's side, for a card whose header cannot be read.
    pub layout: Option<Layout>,
    pub side: Option<Side>,
    pub timeout: Option<Duration>,
    pub doorbell: Option<doorbell::Register>,
}

impl WindowArgs {
    /// Whether WINDOW is a card's inbox, and the host's is in memory that the card writes.
    pub(crate) fn is_card(&self) -> bool {
        self.dma.is_some() || matches!(self.window, Spec::Vfio { .. }) && self.peer_window.is_none()
    }

    /// Gives the card an inbox to write. Returns that and the card's, unless the card holds both.
    pub(crate) fn open_card(&self, wanted: Wanted) -> Result<(AnyWindow, Option<AnyWindow>)> {
        let (card, _) = self.open_for(wanted.layout.map(|layout| layout.inbox_size()), false)?;
        let (side, layout) = match (self.write_only, wanted.layout) {
            (true, Some(layout)) => (wanted.side.unwrap_or(Side::A), layout),
            (true, None) => {
                bail!(Usage, "--write-only needs --protocol, --slots and --slot-size here")
            }
            (false, _) => {
                let header = self.await_peer_header(&card, None, wanted.timeout)?;
                (header.side.other(), header.layout)
            }
        };
        if self.dma.is_none() && Header::read_link(&card).is_ok() {
            return Ok((card, None));
        }
        let inbox = self.offer_inbox(&card, side, layout, wanted)?;
        Ok((inbox, Some(card)))
    }

    #[cfg(target_os = "linux")]
    fn offer_inbox(
        &self,
        card: &AnyWindow,
        side: Side,
        layout: Layout,
        wanted: Wanted,
    ) -> Result<AnyWindow> {
        use dataflag::window::{DmaInbox, Window};
        let size = layout.inbox_size();
        if card.size() < size {
            bail!(Io, "{} has {} B, but the inbox there needs {size} B", self.window, card.size());
        }
        let inbox = match &self.dma {
            None => DmaInbox::new(card, size)?,
            Some(memory) => DmaInbox::at_physical_address(&self.window, card, memory, size)?,
        };
        if let Some(memory) =
            self.dma.as_ref().filter(|_| !matches!(self.window, Spec::Vfio { .. }))
        {
            crate::output::say(format_args!(
                "warning: if this process is killed, the card may go on writing to {memory}; do \
                 not free that before the card is reset or used again"
            ));
        }
        let options = dataflag::Options::new().with_layout(layout).overwrite();
        options.format_inbox(&inbox.window(), side)?;
        Ok(match wanted.doorbell {
            Some(register) => {
                inbox.offer(self.with_doorbell(register, card, card.clone())?, wanted.timeout)?
            }
            None => inbox.offer(card.clone(), wanted.timeout)?,
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn offer_inbox(&self, _: &AnyWindow, _: Side, _: Layout, _: Wanted) -> Result<AnyWindow> {
        bail!(Usage, "--dma needs Linux")
    }

    /// Opens both inboxes for reading, or the card's alone while no host has one.
    pub(crate) fn observe_card(&self) -> Result<(AnyWindow, Option<AnyWindow>)> {
        let (card, _) = self.open_for(None, true)?;
        let inbox = match (&self.window, &self.dma, Header::read(&card)) {
            (Spec::Vfio { .. }, ..) => {
                AnyWindow::open_dma_inbox(&self.window, self.offset.unwrap_or(0))?
            }
            (_, Some(memory), Ok(header)) => {
                let part = dataflag::window::OpenOptions::new().read_only();
                Some(AnyWindow::open(memory, &part.size(header.layout.inbox_size()))?)
            }
            _ => None,
        };
        Ok(match inbox {
            Some(inbox) if self.write_only => (inbox, None),
            Some(inbox) => (inbox, Some(card)),
            None => (card, None),
        })
    }
}
