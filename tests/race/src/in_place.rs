//! Ping-pong with no copy: each end makes every byte in shared memory, and checks every byte there.

use crate::{measure::latencies::Latencies, rank};
use anyhow::{Result, ensure};
use dataflag::{Options, Receiver, Sender, Side};
use std::{mem::MaybeUninit, path::Path, ptr, time::Instant};

/// The longest message.
const CAPACITY: usize = 1 << 20;

/// An end that lends out the memory of its messages.
pub trait Lender {
    /// Sends message `number`, of `size` bytes, which [`fill`] makes in place.
    fn send(&mut self, size: usize, number: u64) -> Result<()>;

    /// Receives a message, and has [`check`] compare it in place with message `number`.
    fn recv(&mut self, size: usize, number: u64) -> Result<()>;
}

/// Every word of a message differs from the one that any other message has there.
fn first_word(number: u64) -> u64 {
    number.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Writes all of message `number`. It is not inlined, so that every contender runs the same code.
#[inline(never)]
pub fn fill(message: &mut [MaybeUninit<u8>], number: u64) {
    let (words, []) = message.as_chunks_mut::<8>() else { panic!("a size is a multiple of 8") };
    let mut value = first_word(number);
    for word in words {
        // SAFETY: the word has 8 bytes, and any bytes may be written to it.
        unsafe { word.as_mut_ptr().cast::<u64>().write_unaligned(value) };
        value = value.wrapping_add(1);
    }
}

/// Reads all of `message`, and fails unless [`fill`] made it for `number` and `size`.
#[inline(never)]
pub fn check(message: &[u8], size: usize, number: u64) -> Result<()> {
    let mut value = first_word(number);
    let mut wrong_bits = 0;
    for word in message.as_chunks().0 {
        wrong_bits |= u64::from_ne_bytes(*word) ^ value;
        value = value.wrapping_add(1);
    }
    ensure!(message.len() == size && wrong_bits == 0, "wrong data");
    Ok(())
}

pub struct Link(Sender, Receiver);

impl Link {
    pub fn open(path: &Path, side: Side) -> Result<Self> {
        // The shortest queue is the fastest for ping-pong, as it is for iceoryx2.
        let (tx, rx) = Options::new().slots(1).slot_size(CAPACITY).open(path, side)?;
        Ok(Self(tx, rx))
    }
}

impl Lender for Link {
    fn send(&mut self, size: usize, number: u64) -> Result<()> {
        let mut slot = self.0.reserve(size)?;
        // SAFETY: only the two ranks use the link, and each attaches once.
        let bytes = unsafe { slot.as_mut_slice() }?;
        // SAFETY: the two types have one layout, and `fill` writes only initialised bytes.
        fill(unsafe { &mut *(ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) }, number);
        Ok(slot.commit_raw()?)
    }

    fn recv(&mut self, size: usize, number: u64) -> Result<()> {
        let mut message = self.1.incoming()?;
        ensure!(message.is_in_place(), "the message would be copied");
        // SAFETY: only the two ranks use the link, and each attaches once.
        check(unsafe { message.as_slice() }?, size, number)?;
        Ok(message.release()?)
    }
}

/// Runs one rank. A time is half a round trip: one fill, one crossing and one check.
pub fn play(mut end: impl Lender, folder: &Path, rank: usize) -> Result<()> {
    let mut number = 0;
    rank::serve(folder, rank, |_, size, count| {
        let mut times = Latencies::new(2);
        let warm = count.div_ceil(8);
        for turn in 0..warm + count {
            let start = Instant::now();
            if rank == 0 {
                end.send(size, number)?;
                end.recv(size, number + 1)?;
            } else {
                end.recv(size, number)?;
                end.send(size, number + 1)?;
            }
            number += 2;
            if turn >= warm {
                times.record(start.elapsed());
            }
        }
        Ok(times.summary_us().map(|us| us * 1e3))
    })
}
