//! What the applications in `src/bin` share: the board, the log, and serving one peer after another.

#![no_std]

pub mod board;
pub mod tasks;

use board::Shared;
use dataflag_core::link::{self, Attach, Config, Halves, Layout, Receiver, Sender, Side};
use dataflag_core::{Error, protocol::Choice, qualify, wait::Stop};
use defmt_rtt as _;

/// How many polls in a row may find nothing before the core sleeps between them.
const SPINS: u32 = 5_000;

/// The wait policy of a server: it spins while its peer is busy, and sleeps otherwise.
///
/// It gives up only after `dataflag qualify` has used the window, which ends the session.
pub fn idle(round: u32) -> Result<(), Stop> {
    if round < SPINS {
        return Ok(());
    }
    if help_to_qualify() == Some(true) {
        return Err(Stop::Cancelled);
    }
    // A doorbell that rang just before this is noticed at the next tick.
    board::sleep_unless(|| false);
    Ok(())
}

/// Follows `dataflag qualify` until it is done, and says whether it was there.
fn help_to_qualify() -> Option<bool> {
    let window = *board::window().window();
    let inbox = |side| link::inbox(&window, side).ok();
    let mut peer = qualify::Peer::new(inbox(Side::B)?, inbox(Side::A)?);
    let asked = peer.step() == Ok(true);
    while asked && peer.step() == Ok(true) {}
    Some(asked)
}

/// Formats the window, and runs `session` as side `b` for each peer that attaches.
///
/// `session` returns only with an error, which is [`Error::Closed`] once the peer has finished.
pub fn serve<P: Choice>(
    layout: &Layout,
    mut session: impl FnMut(&mut Sender<Shared, P>, &mut Receiver<Shared, P>) -> Result<(), Error>,
) -> ! {
    board::enable_doorbell();
    board::enable_tick();
    defmt::unwrap!(link::format(&board::window(), layout));
    loop {
        let (mut tx, mut rx) = attach();
        defmt::info!("attached: {=str}, messages up to {} B", rx.protocol().name(), rx.capacity());
        match session(&mut tx, &mut rx) {
            Err(Error::Closed) => {
                defmt::info!("the peer closed after {} messages", rx.consumed());
                // If this fails, there is nobody left to tell.
                let _ = tx.close();
            }
            Err(error) => defmt::warn!("session ended: {}", error),
            Ok(()) => {}
        }
    }
}

/// Attaches under whatever header the window has now: a host may have formatted it anew.
fn attach<P: Choice>() -> Halves<Shared, P> {
    let start = || Attach::new(board::window(), Side::B, Config::new());
    let mut attach = start();
    let mut reported = None;
    loop {
        let attached = attach.connect(&mut idle);
        if let Err(Error::ProtocolMismatch { .. } | Error::Mismatch { .. }) = attached {
            // If this fails, the host only times out.
            let _ = attach.refuse();
        }
        match attached {
            Ok(halves) => return halves,
            Err(Error::Cancelled) => attach = start(),
            Err(error) if reported.replace(error) != Some(error) => {
                defmt::warn!("cannot attach yet: {}", error);
            }
            Err(_) => board::sleep_unless(|| false),
        }
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    if let Some(location) = info.location() {
        defmt::error!("panicked at {=str}:{}", location.file(), location.line());
    }
    loop {
        board::sleep_unless(|| false);
    }
}
