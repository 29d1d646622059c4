//! The sending side: what writes and barriers cost, and the bursts that they leave in.

use super::spec::FabricSpec;
use super::wire::{Time, time};
use crate::window::Order;

/// A burst leaves once it has this many bytes, so that a long message arrives in parts.
const FULL: usize = 16 << 10;

/// Writes to one peer that travel together: usually one message, or one credit.
#[derive(Default)]
pub(super) struct Burst {
    accesses: Vec<Access>,
    /// The bytes of all accesses, one after another.
    data: Vec<u8>,
    /// Those bytes and the headers of their packets.
    pub wire_bytes: usize,
}

/// One call that wrote to a window.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub at: usize,
    len: usize,
    /// How many barriers its sender had passed. Accesses that differ in this land in order.
    pub barriers: u64,
}

impl Burst {
    pub(super) fn len(&self) -> usize {
        self.data.len()
    }

    pub(super) fn accesses(&self) -> impl ExactSizeIterator<Item = (Access, &[u8])> {
        let mut rest = &self.data[..];
        self.accesses.iter().map(move |&access| {
            let data;
            (data, rest) = rest.split_at(access.len);
            (access, data)
        })
    }

    /// Where in the data the first of the longest accesses starts, and its index. That access holds
    /// payload, unless the message is shorter than its own proof.
    fn longest(&self) -> (usize, usize) {
        let longest = self.accesses.iter().map(|access| access.len).max();
        let index = self.accesses.iter().position(|access| Some(access.len) == longest);
        let index = index.expect("a burst is not empty");
        (self.accesses[..index].iter().map(|access| access.len).sum(), index)
    }

    /// Flips the first bit of the longest access.
    pub(super) fn flip_bit(&mut self) {
        let (start, _) = self.longest();
        self.data[start] ^= 1;
    }

    /// Drops the first unit of `atomic` bytes of the longest access.
    pub(super) fn lose_unit(&mut self, atomic: usize) {
        let (start, index) = self.longest();
        let access = &mut self.accesses[index];
        let lost = access.len.min(atomic - access.at % atomic);
        access.at += lost;
        access.len -= lost;
        self.data.drain(start..start + lost);
    }
}

/// One sender's clock, and the burst that it is filling.
pub(super) struct Transmitter {
    spec: FabricSpec,
    /// When the sender has done all that it has been charged for.
    pub clock: Time,
    burst: Burst,
    /// The address that would continue the last write, and that write's length so far.
    write_end: Option<usize>,
    write_len: usize,
    barriers: u64,
}

impl Transmitter {
    pub(super) fn new(spec: FabricSpec) -> Self {
        let burst = Burst::default();
        Self { spec, clock: 0, burst, write_end: None, write_len: 0, barriers: 0 }
    }

    /// Adds `data`, padded with zeros to whole words, to the burst.
    pub(super) fn write(&mut self, at: usize, data: &[u8]) {
        let len = data.len().next_multiple_of(4);
        if self.write_end != Some(at) {
            self.clock += time(self.spec.per_write);
            self.write_len = 0;
        }
        let packets_before = self.write_len.div_ceil(self.spec.packet);
        self.write_len += len;
        self.write_end = Some(at + len);
        let packets = self.write_len.div_ceil(self.spec.packet) - packets_before;

        let burst = &mut self.burst;
        burst.wire_bytes += len + packets * self.spec.header;
        burst.accesses.push(Access { at, len, barriers: self.barriers });
        burst.data.extend_from_slice(data);
        burst.data.resize(burst.data.len().next_multiple_of(4), 0);
    }

    /// Orders earlier writes before later ones, if the fabric's order is at least `needs`.
    pub(super) fn barrier(&mut self, needs: Order) {
        self.barriers += u64::from(self.spec.guarantees.order() >= needs);
    }

    /// Makes the next access a new write, whatever its address.
    pub(super) fn end_write(&mut self) {
        self.write_end = None;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.burst.accesses.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.burst.len() >= FULL
    }

    pub(super) fn take_burst(&mut self) -> Option<Burst> {
        (!self.is_empty()).then(|| std::mem::take(&mut self.burst))
    }
}
