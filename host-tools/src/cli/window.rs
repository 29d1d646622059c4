//! The WINDOW argument, and the flags that go with it.

use crate::parse;
use anyhow::Result;
use dataflag::window::{Device, Guarantees, Order, Selection, Spec};
use std::path::Path;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct WindowArgs {
    /// The memory: a file such as /dev/shm/link0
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
}

impl WindowArgs {
    /// The path, if the link is to be the whole of a regular file, or of one that is missing.
    pub(crate) fn whole_file(&self) -> Option<&Path> {
        let whole =
            self.offset.unwrap_or(0) == 0 && self.size.is_none() && self.peer_window.is_none();
        match &self.window {
            Spec::Path(path) if whole && path.metadata().ok().is_none_or(|file| file.is_file()) => {
                Some(path)
            }
            _ => None,
        }
    }

    /// Opens the window, and the peer's if it has one of its own.
    pub(crate) fn open(&self, read_only: bool) -> Result<(Device, Option<Device>)> {
        let open = |spec, offset: Option<u64>, size| {
            let mut selection = Selection::default();
            (selection.offset, selection.size, selection.read_only) =
                (offset.unwrap_or(0), size, read_only);
            Device::open(spec, &selection)
        };
        let window = open(&self.window, self.offset, self.size)?;
        let peer = self.peer_window.as_ref().map(|peer| open(peer, self.peer_offset, None));
        Ok((window, peer.transpose()?))
    }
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
    /// A window's `default` guarantees, with what the user overrides.
    pub(crate) fn over(&self, default: Guarantees) -> Guarantees {
        Guarantees::new(
            self.atomic.unwrap_or(default.atomic()),
            self.order.unwrap_or(default.order()),
        )
    }
}
