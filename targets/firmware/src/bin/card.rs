//! An echo on a card: it keeps its own inbox, and writes the host's by the bus address that it is given.

#![no_std]
#![no_main]

use dataflag_core::link::{self, Attach, Config, HostAddress, Layout, Side};
use dataflag_core::{Error, protocol::Protocol, wait::Stop, window::Window};
use dataflag_firmware::board::{self, Shared};

const LAYOUT: Layout = Layout::new(Protocol::Auto, 4, 2048);
/// How many polls in a row may find nothing before the core sleeps between them.
const SPINS: u32 = 5_000;

#[board::entry]
fn main() -> ! {
    board::enable_doorbell();
    board::enable_tick();
    let Ok(mut host) = HostAddress::new(board::window());
    defmt::unwrap!(link::format_inbox(&board::window(), Side::B, &LAYOUT));
    loop {
        if let Ok(Some(outbox)) = host.poll(reach)
            && let Err(error) = serve(&host, outbox)
        {
            defmt::info!("session ended: {}", error);
        }
        board::sleep_unless(|| false);
    }
}

/// The host's memory at a bus address. A real card points its outbound aperture there. The emulated
/// boards have no bus, so the rest of their window stands in, and the address's high bits are ignored.
fn reach(address: u64, size: usize) -> Option<Shared> {
    let window = board::window();
    let offset = (address % window.size() as u64) as usize;
    window.part(offset, size).filter(|_| offset >= LAYOUT.inbox_size())
}

/// Runs one session, which ends as soon as the host takes its address back.
fn serve(host: &HostAddress<Shared>, outbox: Shared) -> Result<(), Error> {
    let mut wait = |round| {
        if round >= SPINS {
            board::sleep_unless(|| false);
        }
        if host.is_held() == Ok(true) { Ok(()) } else { Err(Stop::Cancelled) }
    };
    let mut attach = Attach::<_>::split(board::window(), outbox, Side::B, Config::new());
    let (mut tx, mut rx) = attach.connect(&mut wait)?;
    let mut message = [0; LAYOUT.slot_size];
    while host.is_held()? {
        match rx.recv(&mut message, &mut wait) {
            Ok(len) => tx.send(&message[..len], &mut wait)?,
            Err(Error::Closed) => return tx.close(),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
