//! A NIC's checksum offload.
//!
//! Each request is an Ethernet frame without its FCS. Each reply is a little-endian 32-bit
//! [`Status`](offload::Status), and then the frame: filled in if it is good, and as it came if not.

#![no_std]
#![no_main]

mod offload;

use dataflag_core::{Error, link::Layout, protocol::Protocol};
use dataflag_firmware::{board, idle, serve};

/// A jumbo frame, and the status before it.
const SLOT_SIZE: usize = 9216 + 4;

#[board::entry]
fn main() -> ! {
    defmt::info!("nic: frames up to {} B", SLOT_SIZE - 4);
    let mut reply = [0; SLOT_SIZE];
    serve::<Protocol>(&Layout::new(Protocol::Auto, 8, SLOT_SIZE), |tx, rx| {
        loop {
            let (word, frame) = reply.split_at_mut(4);
            let room = frame.len().min(tx.capacity().saturating_sub(4));
            let (status, len) = match rx.recv(&mut frame[..room], &mut idle) {
                Ok(len) => (offload::fill_in(&mut frame[..len]), len),
                Err(Error::TooLong { .. }) => {
                    rx.incoming(&mut idle)?.release(&mut idle)?;
                    (offload::Status::TooLong, 0)
                }
                Err(error) => return Err(error),
            };
            if status.is_bad() {
                defmt::warn!("frame {}: {}", rx.consumed(), status);
            }
            word.copy_from_slice(&(status as u32).to_le_bytes());
            tx.send(&reply[..4 + len], &mut idle)?;
        }
    })
}
