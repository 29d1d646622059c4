//! Returns every message, on whichever protocol the header names.

#![no_std]
#![no_main]

use dataflag_core::link::{Header, Layout, Receiver, Sender};
use dataflag_core::{Error, protocol::Protocol, window::Window};
use dataflag_firmware::board::{self, Shared};
use dataflag_firmware::{idle, serve};

const LAYOUT: Layout = Layout::new(Protocol::Auto, 4, 4096);

#[board::entry]
fn main() -> ! {
    // A layout that the host chose with `dataflag init` outlives a warm reset.
    let window = board::window();
    let former = Header::read(&window).map(|header| header.layout).ok();
    let layout = former.filter(|layout| layout.window_size() <= window.size()).unwrap_or(LAYOUT);
    defmt::info!("echo: {=str}, {} slots", layout.protocol.name(), layout.slots);
    serve(&layout, |tx, rx| {
        loop {
            echo(tx, rx)?;
        }
    })
}

/// Passes one message back in pieces, so that its length needs no RAM.
fn echo(tx: &mut Sender<Shared>, rx: &mut Receiver<Shared>) -> Result<(), Error> {
    let mut message = rx.incoming(&mut idle)?;
    let mut reply = tx.reserve(message.len(), &mut idle)?;
    if let Some(value) = message.immediate() {
        reply.set_immediate(value)?;
    }
    let mut piece = [0; 2048];
    while reply.offset() < message.len() {
        let len = message.read(reply.offset(), &mut piece, &mut idle)?;
        reply.write(&piece[..len])?;
    }
    message.release(&mut idle)?;
    reply.commit()
}
