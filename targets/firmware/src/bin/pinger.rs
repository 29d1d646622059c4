//! Side `a` for a second core: streams bytes through the echo, and checks what comes back.
//!
//! One task sends and another receives. It has no timer and never spins, so only the peer's
//! doorbell moves it on. It leaves formatting to the peer.

#![no_std]
#![no_main]

use dataflag_core::Error;
use dataflag_core::link::{
    AsyncWait, Attach, Config, Receiver, Sender, Side, StreamReader, StreamWriter,
};
use dataflag_firmware::board::{self, Shared};
use dataflag_firmware::tasks::{Task, block_on, interrupt};
use embassy_futures::select::{Either, select};
use embassy_sync::{blocking_mutex::raw::CriticalSectionRawMutex, mutex::Mutex};
use embedded_io_async::{Read, Write};

// The halves borrow nothing, so they can live where any task finds them.
static TX: Mutex<CriticalSectionRawMutex, Option<Sender<Shared>>> = Mutex::new(None);
static RX: Mutex<CriticalSectionRawMutex, Option<Receiver<Shared>>> = Mutex::new(None);

/// Progress is logged at this many bytes, and at each doubling after that.
const REPORT: u32 = 1 << 16;

#[board::entry]
fn main() -> ! {
    board::enable_doorbell();
    defmt::info!("pinger");
    loop {
        if let Err(error) = block_on(session()) {
            defmt::warn!("session ended: {}", error);
            // Only the peer can fix a bad header or setting, so wait until it rings.
            if !matches!(error, Error::Broken { .. }) {
                let _ = block_on(interrupt(Task::Receiving).pause(0));
            }
        }
    }
}

async fn session() -> Result<(), Error> {
    let mut attach = Attach::new(board::window(), Side::A, Config::new().sleeps());
    let (tx, rx) = attach.connect_async(&mut interrupt(Task::Receiving)).await?;
    defmt::info!("attached: {=str}", rx.protocol().name());
    *TX.lock().await = Some(tx);
    *RX.lock().await = Some(rx);
    let (Either::First(end) | Either::Second(end)) = select(send(), receive()).await;
    end
}

/// The byte at `position` in each session's stream.
fn pattern(position: u32) -> u8 {
    (position.wrapping_mul(0x9E37_79B1) >> 24) as u8
}

async fn send() -> Result<(), Error> {
    let Some(tx) = &mut *TX.lock().await else { return Ok(()) };
    let mut stream = StreamWriter::new(tx, interrupt(Task::Sending));
    let mut position = 0u32;
    let mut buf = [0; 1500];
    loop {
        // Lengths vary, so that messages end all over their blocks.
        let piece = &mut buf[..1 + usize::from(pattern(position)) * 5];
        for byte in piece.iter_mut() {
            *byte = pattern(position);
            position = position.wrapping_add(1);
        }
        stream.write_all(piece).await?;
        // A peer that keeps up would otherwise starve the other task.
        embassy_futures::yield_now().await;
    }
}

async fn receive() -> Result<(), Error> {
    let Some(rx) = &mut *RX.lock().await else { return Ok(()) };
    let mut stream = StreamReader::new(rx, interrupt(Task::Receiving));
    let mut position = 0u32;
    let mut buf = [0; 1000];
    loop {
        let len = stream.read(&mut buf).await?;
        if len == 0 {
            return Err(Error::Closed);
        }
        for &byte in &buf[..len] {
            if byte != pattern(position) {
                defmt::panic!("wrong byte at {}", position);
            }
            position = position.wrapping_add(1);
            if position >= REPORT && position.is_power_of_two() {
                defmt::info!("verified {} B", position);
            }
        }
    }
}
