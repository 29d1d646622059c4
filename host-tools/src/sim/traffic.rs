//! One end of a trial: it sends what its peer can predict, and checks what it receives.

use super::{error::PortError, rng::Rng};
use crate::window::Window;
use dataflag_core::link::{Halves, Receiver, Sender};
use dataflag_core::{Error, sentinel::SENTINEL};

type Result<T> = std::result::Result<T, Error<PortError>>;

/// Message `number` of the stream `key`: of any length, and often made to look like a proof.
fn message(key: u64, number: u64, capacity: usize, first_epoch: u32, data: &mut Vec<u8>) {
    // Runs of messages share a kind, so that a slot often gets again what it already holds.
    let kind = Rng(key ^ (number / 8)).below(10);
    let mut rng = Rng(key.rotate_left(32) ^ number);
    let len = match rng.below(8) {
        0 => capacity - rng.below(capacity.min(3)),
        1 => (rng.pick(&[0, 4, 56, 120, 480, 512, 2048]) + rng.below(3)).saturating_sub(1),
        2 | 3 => rng.below(capacity + 1),
        _ => rng.below(130),
    };
    let noisy_index = rng.below(len / 4 + 1);
    let noise = rng.next() as u32;
    data.clear();
    for index in 0..len.div_ceil(4) {
        let word = match kind {
            0 => 0,
            1 => u32::MAX,
            2 => SENTINEL,
            // What the first masks would turn into a sentinel, zero or all ones.
            3 => rng.pick(&[SENTINEL, 0, u32::MAX]) ^ 0x5A5A_5A00 ^ rng.below(4) as u32,
            // Epochs that are about to be used, wide or narrow.
            4 => first_epoch.wrapping_add(number as u32 + rng.below(8) as u32),
            5 => rng.below(15) as u32,
            // The same words as the message before, except for one.
            6 if index == noisy_index => noise,
            6 => index as u32,
            _ => rng.next() as u32,
        };
        data.extend(word.to_le_bytes());
    }
    data.truncate(len.min(capacity));
}

/// An attached end.
pub(super) struct Traffic<W> {
    tx: Sender<W>,
    rx: Receiver<W>,
    /// The keys of the outgoing and the incoming stream.
    keys: [u64; 2],
    first_epoch: u32,
    outgoing: Vec<u8>,
    expected: Vec<u8>,
    buffer: Vec<u8>,
    /// The wrong bytes that were delivered since the trial last collected them.
    pub wrong: u64,
}

impl<W: Window<Error = PortError>> Traffic<W> {
    pub(super) fn new((tx, rx): Halves<W>, keys: [u64; 2], first_epoch: u32) -> Self {
        let buffer = vec![0; rx.capacity()];
        let mut outgoing = Vec::new();
        let mut expected = Vec::new();
        message(keys[0], 0, buffer.len(), first_epoch, &mut outgoing);
        message(keys[1], 0, buffer.len(), first_epoch, &mut expected);
        Self { tx, rx, keys, first_epoch, outgoing, expected, buffer, wrong: 0 }
    }

    /// Tries to send the next message, whole or in pieces.
    pub(super) fn send(&mut self, rng: &mut Rng) -> Result<()> {
        if rng.one_in(4) {
            let Some(mut slot) = self.tx.try_reserve(self.outgoing.len())? else { return Ok(()) };
            self.outgoing.chunks(1 + rng.below(700)).try_for_each(|piece| slot.write(piece))?;
            slot.commit()?;
        } else if !self.tx.try_send(&self.outgoing)? {
            return Ok(());
        }
        message(
            self.keys[0],
            self.tx.sent(),
            self.buffer.len(),
            self.first_epoch,
            &mut self.outgoing,
        );
        Ok(())
    }

    /// Tries to receive the next message, or some part of it. Says whether one was consumed.
    pub(super) fn receive(&mut self, rng: &mut Rng) -> Result<bool> {
        let differing =
            |got: &[u8], expected: &[u8]| got.iter().zip(expected).filter(|(a, b)| a != b).count();
        let consumed = if rng.one_in(4) {
            let Some(mut incoming) = self.rx.try_incoming()? else { return Ok(false) };
            let offset = rng.below(incoming.len() + 1);
            let room = rng.below(self.buffer.len() + 1);
            self.wrong += incoming.len().abs_diff(self.expected.len()) as u64;
            let read = incoming.try_read(offset, &mut self.buffer[..room])?;
            self.wrong +=
                differing(&self.buffer[..read], self.expected.get(offset..).unwrap_or(&[])) as u64;
            rng.one_in(2) && incoming.try_release()?
        } else {
            let Some(len) = self.rx.try_recv(&mut self.buffer)? else { return Ok(false) };
            self.wrong += (differing(&self.buffer[..len], &self.expected)
                + len.abs_diff(self.expected.len())) as u64;
            true
        };
        if consumed {
            message(
                self.keys[1],
                self.rx.consumed(),
                self.buffer.len(),
                self.first_epoch,
                &mut self.expected,
            );
        }
        Ok(consumed)
    }
}
