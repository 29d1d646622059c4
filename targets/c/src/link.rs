//! Formatting a link, attaching to it, and waiting.

use crate::layout::{self, dataflag_layout};
use crate::pointer::{self, handle};
use crate::status::*;
use crate::transfer::{Half, dataflag_receiver, dataflag_sender};
use crate::window::{Checked, dataflag_window};
use core::ffi::c_void;
use dataflag_core::Error;
use dataflag_core::link::{self, Attach, Config, Side};
use dataflag_core::wait::{Stop, Wait};

/// The end whose inbox comes first. By convention, the host.
pub const DATAFLAG_SIDE_A: u32 = 1;
/// The end whose inbox comes second. By convention, the device.
pub const DATAFLAG_SIDE_B: u32 = 2;

/// Tells debuggers that this end sleeps when idle, so a still heartbeat is no sign of a hang.
pub const DATAFLAG_CONFIG_SLEEPS: u32 = 1;
/// Accepts a protocol that is unsound under the guarantees. It may deliver wrong data.
pub const DATAFLAG_CONFIG_FORCE_UNSOUND: u32 = 2;

/// How an end attaches.
#[repr(C)]
pub struct dataflag_config {
    /// `sizeof(dataflag_config)`.
    pub struct_size: usize,
    /// The window that holds both inboxes or, if there is an `outbox`, this end's.
    pub window: *const dataflag_window,
    /// Optional: the peer's inbox, where that lies in other memory. It is never read.
    pub outbox: *const dataflag_window,
    /// Optional: the protocol, slots and slot size to insist on. Zeros are taken from the header.
    pub insist: *const dataflag_layout,
    /// One of `DATAFLAG_SIDE_*`. It has no default.
    pub side: u32,
    /// Any of `DATAFLAG_CONFIG_*`.
    pub flags: u32,
    /// A random number, if you have one, to tell this start from earlier ones.
    pub entropy: u64,
}

/// How a call passes the time. A call that is given none returns `DATAFLAG_AGAIN` instead.
#[repr(C)]
pub struct dataflag_wait {
    /// `sizeof(dataflag_wait)`.
    pub struct_size: usize,
    /// The first argument of `pause`.
    pub context: *mut c_void,
    /// Runs after each poll that found nothing; `round` counts those of this call from 0.
    /// Returns `DATAFLAG_OK` to poll again, or else `DATAFLAG_ERROR_TIMEOUT`,
    /// `DATAFLAG_ERROR_PEER_GONE` or `DATAFLAG_ERROR_CANCELLED`.
    pub pause: Option<unsafe extern "C" fn(context: *mut c_void, round: u32) -> dataflag_status>,
}

/// The caller's wait policy, or none.
pub(crate) struct Policy(Option<dataflag_wait>);

impl Policy {
    pub(crate) unsafe fn new(wait: *const dataflag_wait) -> Result<Self> {
        // SAFETY: the caller keeps the header's rules.
        let wait = unsafe { pointer::optional(wait) }?;
        ensure(wait.as_ref().is_none_or(|wait| wait.pause.is_some()), DATAFLAG_ERROR_NULL)?;
        Ok(Self(wait))
    }

    /// The code for an error of a call under this policy.
    pub(crate) fn failure(&self, error: Error<Failure>) -> Failure {
        match error {
            Error::Cancelled if self.0.is_none() => Failure(DATAFLAG_AGAIN),
            _ => error.into(),
        }
    }
}

impl Wait for Policy {
    fn pause(&mut self, round: u32) -> core::result::Result<(), Stop> {
        let Some(dataflag_wait { context, pause: Some(pause), .. }) = self.0 else {
            return Err(Stop::Cancelled);
        };
        // SAFETY: the caller gave the callback and its context for this call.
        match unsafe { pause(context, round) } {
            DATAFLAG_OK => Ok(()),
            DATAFLAG_ERROR_TIMEOUT => Err(Stop::Timeout),
            DATAFLAG_ERROR_PEER_GONE => Err(Stop::PeerGone),
            _ => Err(Stop::Cancelled),
        }
    }
}

/// A handle on an end that is attaching.
#[repr(C)]
pub struct dataflag_attach {
    wide: [u64; 20],
    words: [usize; 28],
}
handle!(dataflag_attach => Attach<Checked>, b"DFattach");

fn side(side: u32) -> Result<Side> {
    match side {
        DATAFLAG_SIDE_A => Ok(Side::A),
        DATAFLAG_SIDE_B => Ok(Side::B),
        _ => Err(INVALID),
    }
}

/// Formats `window` as a link: the inbox of side a, and after it that of side b.
///
/// One end formats, and may do so at every start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_format(
    window: *const dataflag_window,
    layout: *const dataflag_layout,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (window, layout) = unsafe { (Checked::new(window)?, layout::checked(layout)?) };
        Ok(link::format(&window, &layout)?)
    })
}

/// Formats `window` as the inbox of `side`, for a link whose inboxes lie in different memories.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_format_inbox(
    window: *const dataflag_window,
    side: u32,
    layout: *const dataflag_layout,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (window, layout) = unsafe { (Checked::new(window)?, layout::checked(layout)?) };
        Ok(link::format_inbox(&window, self::side(side)?, &layout)?)
    })
}

/// Sets `attach` up. No window is accessed yet. Do so again after a session has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_attach_init(
    attach: *mut dataflag_attach,
    config: *const dataflag_config,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let given = unsafe { pointer::settings(config) }?;
        // SAFETY: as above.
        let (inbox, insist) =
            unsafe { (Checked::readable(given.window)?, pointer::optional(given.insist)?) };
        // SAFETY: as above.
        let outbox =
            (!given.outbox.is_null()).then(|| unsafe { Checked::new(given.outbox) }).transpose()?;
        let side = side(given.side)?;
        ensure(
            given.flags & !(DATAFLAG_CONFIG_SLEEPS | DATAFLAG_CONFIG_FORCE_UNSOUND) == 0,
            DATAFLAG_ERROR_INVALID,
        )?;

        let entropy = given.entropy as u32 ^ (given.entropy >> 32) as u32;
        let mut config =
            Config::new().entropy(entropy).outbound(outbox.unwrap_or(inbox).outbound());
        if given.flags & DATAFLAG_CONFIG_SLEEPS != 0 {
            config = config.sleeps();
        }
        if given.flags & DATAFLAG_CONFIG_FORCE_UNSOUND != 0 {
            config = config.force_unsound();
        }
        if let Some(layout) = insist {
            config = layout.named_protocol()?.map_or(config, |protocol| config.protocol(protocol));
            if layout.slots != 0 {
                config = config.slots(layout.slots as usize);
            }
            if layout.slot_size != 0 {
                config = config.slot_size(layout.slot_size as usize);
            }
        }
        let value = match outbox {
            Some(outbox) => Attach::split(inbox, outbox, side, config),
            None => Attach::new(inbox, side, config),
        };
        // SAFETY: as above.
        unsafe { pointer::store(attach, value) }
    })
}

/// Shakes hands with the peer, in either order. `wait` is optional.
///
/// On success it uses `attach` up, and sets up the two halves, which different tasks may drive.
/// Otherwise it can be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_connect(
    attach: *mut dataflag_attach,
    sender: *mut dataflag_sender,
    receiver: *mut dataflag_receiver,
    wait: *const dataflag_wait,
) -> dataflag_status {
    status(|| {
        pointer::check(sender)?;
        pointer::check(receiver)?;
        // SAFETY: the caller keeps the header's rules.
        let (value, mut wait) = unsafe { (pointer::value(attach)?, Policy::new(wait)?) };
        let attached = value.connect(&mut wait);
        if let Err(Error::ProtocolMismatch { .. } | Error::Mismatch { .. }) = attached {
            // If this fails, the peer only times out.
            let _ = value.refuse();
        }
        let (tx, rx) = attached.map_err(|error| wait.failure(error))?;
        // SAFETY: as above.
        unsafe {
            pointer::clear(attach)?;
            pointer::store(sender, Half::new(tx))?;
            pointer::store(receiver, Half::new(rx))
        }
    })
}
