//! Formatting a link, attaching to it, and waiting.

use crate::built::Built;
use crate::half::Half;
use crate::layout::{self, dataflag_layout};
use crate::pointer::{self, Settings, handle};
use crate::status::*;
use crate::transfer::{dataflag_receiver, dataflag_sender};
use crate::window::{AccessError, Checked, dataflag_window};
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

impl Settings for dataflag_config {}
impl Settings for dataflag_wait {}

/// The caller's wait policy, or none.
pub(crate) struct Policy {
    wait: *const dataflag_wait,
    /// Why it ended a wait.
    stop: Failure,
}

impl Policy {
    /// `wait` must stay as it is while the result is used.
    #[inline(always)]
    pub(crate) unsafe fn new(wait: *const dataflag_wait) -> Result<Self> {
        #[inline(never)]
        unsafe fn check(wait: *const dataflag_wait) -> Result {
            // SAFETY: the caller keeps the header's rules.
            let given = unsafe { pointer::optional(wait) }?;
            ensure(given.is_none_or(|wait| wait.pause.is_some()), DATAFLAG_ERROR_NULL)
        }
        // SAFETY: as above.
        unsafe { check(wait) }?;
        Ok(Self { wait, stop: Failure::new(DATAFLAG_AGAIN) })
    }

    /// Whether the caller gave one.
    pub(crate) fn waits(&self) -> bool {
        !self.wait.is_null()
    }

    /// Pauses, or says why the wait ends.
    #[inline(never)]
    pub(crate) fn ask(&self, round: u32) -> Result {
        // SAFETY: `new` has checked the struct.
        let wait = unsafe { self.wait.as_ref() };
        let Some(&dataflag_wait { context, pause: Some(pause), .. }) = wait else {
            return Err(Failure::new(DATAFLAG_AGAIN));
        };
        // SAFETY: the caller gave the callback and its context for this call.
        let code = unsafe { pause(context, round) };
        let is_known = matches!(code, DATAFLAG_ERROR_TIMEOUT | DATAFLAG_ERROR_PEER_GONE);
        ensure(code == DATAFLAG_OK, if is_known { code } else { DATAFLAG_ERROR_CANCELLED })
    }

    /// The code for an error of a call under this policy.
    #[inline(always)]
    pub(crate) fn failure(&self, error: Error<AccessError>) -> Failure {
        match error {
            Error::Cancelled => self.stop,
            _ => Failure::from(error),
        }
    }
}

/// A link is never told of a timeout, since it would work out details that a status has no room for.
impl Wait for Policy {
    #[inline(always)]
    fn pause(&mut self, round: u32) -> core::result::Result<(), Stop> {
        let Err(stop) = self.ask(round) else { return Ok(()) };
        self.stop = stop;
        Err(if stop == Failure::new(DATAFLAG_ERROR_PEER_GONE) {
            Stop::PeerGone
        } else {
            Stop::Cancelled
        })
    }
}

/// A handle on an end that is attaching.
#[repr(C)]
pub struct dataflag_attach {
    wide: [u64; 20],
    words: [usize; 28],
}
handle!(dataflag_attach => Attach<Checked, Built>, b"DFat");

pub(crate) fn side(side: u32) -> Result<Side> {
    match side {
        DATAFLAG_SIDE_A => Ok(Side::A),
        DATAFLAG_SIDE_B => Ok(Side::B),
        _ => Err(INVALID),
    }
}

/// The configuration with `flags` of `DATAFLAG_CONFIG_*`.
#[inline(always)]
pub(crate) fn config(flags: u32, entropy: u64) -> Result<Config> {
    let known = DATAFLAG_CONFIG_SLEEPS | DATAFLAG_CONFIG_FORCE_UNSOUND;
    ensure(flags & !known == 0, DATAFLAG_ERROR_INVALID)?;
    let mut config = Config::new().entropy(entropy as u32 ^ (entropy >> 32) as u32);
    if flags & DATAFLAG_CONFIG_SLEEPS != 0 {
        config = config.sleeps();
    }
    if flags & DATAFLAG_CONFIG_FORCE_UNSOUND != 0 {
        config = config.force_unsound();
    }
    Ok(config)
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
        let (window, layout) = unsafe { (Checked::new(window)?, layout::given(layout)?) };
        converted(link::format_as::<Built, _>(&window, &layout))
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
        let one_window = given.outbox.is_null();
        let outbox = if one_window { given.window } else { given.outbox };
        // SAFETY: as above.
        let (inbox, outbox) = unsafe { (Checked::readable(given.window)?, Checked::new(outbox)?) };
        let mut config = self::config(given.flags, given.entropy)?.outbound(outbox.outbound());
        // SAFETY: as above.
        if let Some(layout) = unsafe { pointer::optional(given.insist) }? {
            if let Some(protocol) = layout.named_protocol()? {
                config = config.protocol(protocol);
            }
            if layout.slots != 0 {
                config = config.slots(layout.slots as usize);
            }
            if layout.slot_size != 0 {
                config = config.slot_size(layout.slot_size as usize);
            }
        }
        let value =
            Attach::split(inbox, outbox, side(given.side)?, config).in_one_window(one_window);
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
        let (value, wait) = unsafe { (pointer::value(attach)?, Policy::new(wait)?) };
        let mut round = 0u32;
        let mut paused = Ok(());
        // SAFETY: both were checked, and the caller keeps the header's rules.
        while !unsafe { try_connect(value, sender, receiver) }? {
            // A wait that has ended is followed by one more attempt.
            paused?;
            paused = wait.ask(round);
            round = round.saturating_add(1);
        }
        // SAFETY: as above.
        unsafe { pointer::clear(attach) }
    })
}

/// Runs the handshake as far as it can go now, and says whether it has set up the two halves.
#[inline(always)]
unsafe fn try_connect(
    attach: &mut Attach<Checked, Built>,
    sender: *mut dataflag_sender,
    receiver: *mut dataflag_receiver,
) -> Result<bool> {
    let mut halves = None;
    converted(attach.try_connect_into(&mut halves))?;
    let Some((tx, mut rx)) = halves else { return Ok(false) };
    rx.windows().1.use_receivers_queue();
    // SAFETY: the caller has checked both.
    unsafe {
        pointer::store_checked(sender, Half::new(tx));
        pointer::store_checked(receiver, Half::new(rx));
    }
    Ok(true)
}

/// Tells the peer which protocols and geometry this end can use, so that it need not time out.
///
/// Call it each time that `dataflag_connect` has returned `DATAFLAG_ERROR_MISMATCH`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_refuse(attach: *mut dataflag_attach) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| converted(unsafe { pointer::value(attach) }?.refuse()))
}
