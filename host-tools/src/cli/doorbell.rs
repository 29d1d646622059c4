//! `--doorbell`: a register in the peer's window that wakes it.

use crate::error::bail;
use crate::{parse, window::WindowArgs};
use anyhow::Result;
use dataflag::core::link::Header;
use dataflag::window::{AnyWindow, Bell, Doorbell, Window};

/// Where to write in the peer's window, counted from its very start, and what.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Register {
    offset: u64,
    value: u32,
}

pub(crate) fn register(text: &str) -> Result<Register, String> {
    let (offset, value) = text.split_once('=').unwrap_or((text, "1"));
    let register = Register { offset: parse::size(offset)?, value: parse::size(value)? };
    match register.offset.is_multiple_of(4) {
        true => Ok(register),
        false => Err("the offset must be a multiple of 4".into()),
    }
}

/// An open register.
#[derive(Clone, Debug)]
pub(crate) struct Ringer {
    word: Option<AnyWindow>,
    value: u32,
}

impl Bell for Ringer {
    fn ring(&self) {
        if let Some(word) = &self.word {
            // A window that fails here fails the link's next access too.
            let _ = word.store(0, self.value).and_then(|()| word.notify());
        }
    }
}

/// This end's own inbox, as the same type as a peer's that has a doorbell.
pub(crate) fn silent(inbox: AnyWindow) -> Doorbell<AnyWindow, Ringer> {
    Doorbell::new(inbox, Ringer { word: None, value: 0 })
}

impl WindowArgs {
    /// Adds `register` to the `peer`'s window. `inbox` has the link's header, if it is formatted.
    pub(crate) fn with_doorbell(
        &self,
        register: Register,
        inbox: &AnyWindow,
        peer: AnyWindow,
    ) -> Result<Doorbell<AnyWindow, Ringer>> {
        let Register { offset, value } = register;
        let (spec, start) = match &self.peer_window {
            Some(spec) => (spec, self.peer_offset),
            None => (&self.window, self.offset),
        };
        let size = match (Header::read_link(inbox), Header::read(inbox)) {
            (Ok(header), _) if self.peer_window.is_none() => header.layout.window_size(),
            (_, Ok(header)) => header.layout.inbox_size(),
            _ => dataflag::core::wire::link::RING,
        };
        let start = start.unwrap_or(0);
        let link = start..start.saturating_add(size as u64);
        if link.contains(&offset) {
            bail!(
                Usage,
                "the doorbell at {offset:#x} lies inside the link, which ends at {:#x}",
                link.end
            );
        }
        let word = peer.open_beside(spec, &self.options(false).offset(offset).size(4))?;
        Ok(Doorbell::new(peer, Ringer { word: Some(word), value }))
    }
}
