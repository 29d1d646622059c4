//! Being the peer of `dataflag qualify`.

use crate::link::{dataflag_config, side};
use crate::pointer::{self, handle};
use crate::status::*;
use crate::window::Checked;
use dataflag_core::link::{self, Side};
use dataflag_core::qualify::Peer;

/// A handle that answers `dataflag qualify`, which looks for torn and reordered writes.
#[repr(C)]
pub struct dataflag_qualify {
    wide: [u64; 12],
    words: [usize; 44],
}
handle!(dataflag_qualify => Helper, b"DFqu");

pub(crate) struct Helper {
    window: Checked,
    outbox: Option<Checked>,
    side: Side,
    /// Set while a tester asks anything.
    peer: Option<Peer<Checked>>,
}

impl Helper {
    /// A peer on the inboxes as they lie now, unless the window is not formatted.
    fn find_peer(&self) -> Option<Peer<Checked>> {
        let inbox = |side| link::inbox(&self.window, side).ok();
        Some(match self.outbox {
            Some(outbox) => Peer::new(self.window, outbox),
            None => Peer::new(inbox(self.side)?, inbox(self.side.other())?),
        })
    }
}

/// Sets `qualify` up on the `window`, `outbox` and `side` of the end's own `config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_qualify_init(
    qualify: *mut dataflag_qualify,
    config: *const dataflag_config,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let given = pointer::settings(config)?;
        let window = Checked::readable(given.window)?;
        let outbox = (!given.outbox.is_null()).then(|| Checked::new(given.outbox)).transpose()?;
        pointer::store(qualify, Helper { window, outbox, side: side(given.side)?, peer: None })
    })
}

/// Does a short burst of what a tester asks. Call it whenever the link is idle or not attached, as
/// from a `pause`, and from the task that sends. It needs 1.5 KiB of stack.
///
/// It returns `DATAFLAG_OK` if no tester asks anything. While it returns `DATAFLAG_AGAIN`, leave the
/// link alone and keep calling it. It then returns `DATAFLAG_ERROR_RESTARTED` once: the tests have
/// overwritten the slots, so start again at `dataflag_attach_init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_qualify_step(qualify: *mut dataflag_qualify) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let helper = unsafe { pointer::value(qualify) }?;
        let was_asked = helper.peer.is_some();
        let Some(mut peer) = helper.peer.take().or_else(|| helper.find_peer()) else {
            return Ok(());
        };
        if !peer.step()? {
            return ensure(!was_asked, DATAFLAG_ERROR_RESTARTED);
        }
        helper.peer = Some(peer);
        Err(Failure::new(DATAFLAG_AGAIN))
    })
}
