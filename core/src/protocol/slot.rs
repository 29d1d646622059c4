//! One slot in one epoch, and the operations that every protocol answers.
//!
//! This is the only place that dispatches on the protocol. For a fixed [`Choice`] each `match`
//! folds to one arm.

use super::{Choice, Found, Proof, Protocol, auto, checksum, flagged, markers, sentinel, signal};
use crate::block::{self, Shape};
use crate::window::{Guarantees, Order, Ram, Window};
use crate::{checksum::Batch, word};

/// Where a message lies, and what its proofs must say.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    /// The offset of what the receiver polls first.
    pub head: usize,
    /// The offset of the payload.
    pub body: usize,
    /// The most payload that it holds.
    pub capacity: usize,
    pub epoch: u32,
    pub guarantees: Guarantees,
}

/// What a message's head announces.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    /// Its length, which is untrusted until compared with the slot's capacity.
    pub len: usize,
    /// The immediate value of `signal`, or the encoding that `auto` chose.
    pub value: u32,
}

/// A message that is being written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draft {
    pub len: usize,
    /// The immediate value of `signal`.
    pub value: u32,
    /// The running checksum, if the last write ended inside a batch.
    pub batch: Option<Batch>,
}

impl Draft {
    #[inline]
    pub(crate) const fn new(len: usize) -> Self {
        Self { len, value: 0, batch: None }
    }
}

/// The distances from one slot's head and body to the next's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strides {
    /// Zero where the body's first block is the head.
    pub head: u32,
    pub body: u32,
}

impl Strides {
    /// The strides for slots of `capacity` bytes that share no cache `line`.
    #[inline]
    pub(crate) const fn new(protocol: Protocol, capacity: usize, line: usize) -> Self {
        let blocks = word::align(capacity, block::MAX_SIZE);
        let (head, body) = match protocol {
            Protocol::Flagged(shape) => (0, shape.blocks(capacity) * shape.size()),
            Protocol::Checksum => (checksum::head_size(capacity), capacity),
            Protocol::ChecksumMarkers => (markers::head_size(capacity), blocks),
            Protocol::Sentinel => (sentinel::head_size(capacity), blocks),
            Protocol::Signal => (signal::HEAD_SIZE, capacity),
            Protocol::Auto => (auto::HEAD_SIZE, auto::body_size(capacity)),
        };
        Self { head: word::align(head, line) as u32, body: word::align(body, line) as u32 }
    }
}

/// Evaluates `$body` with `$shape` as a constant where it is a named one, which unrolls the copies.
macro_rules! specialised {
    ($shape:ident => $body:expr) => {
        specialised!($shape => $body; LL LINE LL128 TFF)
    };
    ($shape:ident => $body:expr; $($named:ident)+) => {
        match $shape {
            $(Shape::$named => {
                let $shape = Shape::$named;
                $body
            })+
            _ => $body,
        }
    };
}

impl Slot {
    /// A slot whose direction is known to be ordered, so that the code for other orders folds away.
    #[inline]
    pub(crate) const fn ordered(head: usize, body: usize, capacity: usize, epoch: u32) -> Self {
        let guarantees = const { Guarantees::new(4, Order::Ordered) };
        Self { head, body, capacity, epoch, guarantees }
    }

    /// Every write of a message but its last must be a multiple of this many bytes. At most 512.
    pub(crate) fn granule<P: Choice>(&self, choice: P, len: usize) -> usize {
        match choice.protocol() {
            Protocol::Flagged(shape) => shape.payload(),
            Protocol::Checksum | Protocol::Signal => 4,
            Protocol::ChecksumMarkers | Protocol::Sentinel => block::MAX_SIZE,
            Protocol::Auto => auto::granule(self, len),
        }
    }

    /// The shape of the blocks in which a message of `len` bytes is sent, unless its payload is raw.
    pub(crate) fn shape_for<P: Choice>(&self, choice: P, len: usize) -> Option<Shape> {
        match choice.protocol() {
            Protocol::Flagged(shape) => Some(shape),
            Protocol::Auto => auto::shape_for(self, len),
            _ => None,
        }
    }

    /// The offset of the first payload byte of `message`.
    pub(crate) fn payload_at<P: Choice>(&self, choice: P, message: Message) -> usize {
        let shape = match choice.protocol() {
            Protocol::Auto => auto::shape_of(self, message),
            _ => self.shape_for(choice, message.len),
        };
        shape.map_or(self.body, |shape| self.head + shape.length_blocks() * shape.size())
    }

    /// Writes the next `data` of a message, from `offset` on.
    ///
    /// Calls ascend without gaps in whole [granules](Self::granule). Only the last may be empty,
    /// and it publishes the message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
        draft: &mut Draft,
        offset: usize,
        data: &[u8],
    ) -> Result<(), W::Error> {
        match choice.protocol() {
            Protocol::Flagged(shape) => {
                specialised!(shape => flagged::write(shape, window, self, draft.len, offset, data))
            }
            Protocol::Checksum => checksum::write(window, self, draft, offset, data),
            Protocol::ChecksumMarkers => markers::write(window, self, draft, offset, data),
            Protocol::Sentinel => sentinel::write(window, self, draft.len, offset, data),
            Protocol::Signal => signal::write(window, self, draft, offset, data),
            Protocol::Auto => auto::write(window, self, draft, offset, data),
        }
    }

    /// Whether a payload may lie unchanged at the start of the body, with a proof that does not
    /// depend on its bytes.
    pub(crate) fn takes_raw<P: Choice>(&self, choice: P) -> bool {
        match choice.protocol() {
            Protocol::Signal => true,
            Protocol::Auto => !auto::uses_sentinel(self) && !auto::is_summed(self),
            _ => false,
        }
    }

    /// Whether `message` is such a payload. All of it has then arrived before its head.
    pub(crate) fn holds_raw<P: Choice>(&self, choice: P, message: Message) -> bool {
        self.takes_raw(choice)
            && (choice.protocol() == Protocol::Signal || message.value == auto::RAW)
    }

    /// Publishes the payload that lies in the body of a slot that [takes it raw](Self::takes_raw).
    pub(crate) fn publish_raw<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
        draft: &Draft,
    ) -> Result<(), W::Error> {
        match choice.protocol() {
            Protocol::Auto => auto::publish_raw(window, self, draft),
            _ => signal::publish(window, self, draft),
        }
    }

    /// The message, once its head has arrived.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn poll<P: Choice, W: Window>(&self, choice: P, window: &W) -> Found<Message, W> {
        match choice.protocol() {
            Protocol::Flagged(shape) => flagged::poll(shape, window, self),
            Protocol::Checksum => checksum::poll(window, self),
            Protocol::ChecksumMarkers | Protocol::Sentinel => sentinel::poll(window, self),
            Protocol::Signal => signal::poll(window, self),
            Protocol::Auto => auto::poll(window, self),
        }
    }

    /// The same slot as one of [`Protocol::LINE`], if short messages use such blocks and writes are
    /// ordered. Its capacity is that of the longest short message.
    pub(crate) fn as_lines<P: Choice>(&self, choice: P) -> Option<Self> {
        let slot = match choice.protocol() {
            _ if !self.is_ordered() => return None,
            Protocol::Auto => auto::flagged_slot(Shape::LINE, self),
            Protocol::LINE => *self,
            _ => return None,
        };
        Some(Self { capacity: self.capacity.min(auto::SHORT), ..slot })
    }

    /// Prefetches the cache lines after the head that a message of `len` bytes will be written to.
    #[inline(always)]
    pub(crate) fn prefetch_body<P: Choice>(&self, choice: P, ram: Ram<'_>, len: usize) {
        let extent = match choice.protocol() {
            Protocol::Flagged(shape) => flagged::extent(shape, self, len),
            Protocol::Auto => auto::extent(self, len),
            _ => self.body..self.body + len,
        };
        extent.step_by(64).for_each(|offset| ram.prefetch_to_write(offset));
    }

    /// Copies out the bytes from `offset` on, and returns how many of them are proven.
    ///
    /// `buf` is not empty and ends within the message. The rest of it may be left with anything.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn read<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
        message: Message,
        offset: usize,
        buf: &mut [u8],
    ) -> Result<usize, W::Error> {
        match choice.protocol() {
            Protocol::Flagged(shape) => {
                specialised!(shape => flagged::read(shape, window, self, message.len, offset, buf))
            }
            Protocol::Checksum => checksum::read(window, self, message.len, offset, buf),
            Protocol::ChecksumMarkers => markers::read(window, self, message.len, offset, buf),
            Protocol::Sentinel => sentinel::read(window, self, message.len, offset, buf),
            Protocol::Signal => signal::read(window, self, offset, buf),
            Protocol::Auto => auto::read(window, self, message, offset, buf),
        }
    }

    /// Whether to start reading now. Reading a long message just behind its writer slows both, as
    /// they pull the same cache lines back and forth.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn worth_reading<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
        len: usize,
    ) -> Result<bool, W::Error> {
        match choice.protocol() {
            Protocol::Flagged(shape) => flagged::worth_reading(shape, window, self, len),
            _ => Ok(true),
        }
    }

    /// Presets the sentinels that a consumed message overwrote, and says whether there were any.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn restore<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
        message: Message,
    ) -> Result<bool, W::Error> {
        match choice.protocol() {
            Protocol::ChecksumMarkers => markers::reset(window, self, message.len).map(|()| true),
            Protocol::Sentinel => sentinel::reset(window, self, message.len).map(|()| true),
            Protocol::Auto => auto::restore(window, self, message),
            _ => Ok(false),
        }
    }

    /// Removes every trace of a proof from the slot, whatever it held.
    #[inline(never)]
    pub(crate) fn scrub<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
    ) -> Result<(), W::Error> {
        match choice.protocol() {
            Protocol::Flagged(shape) => {
                window.fill(self.body, shape.blocks(self.capacity) * shape.size(), 0)
            }
            Protocol::Checksum => window.fill(self.head, checksum::head_size(self.capacity), 0),
            Protocol::ChecksumMarkers => markers::reset(window, self, self.capacity),
            Protocol::Sentinel => sentinel::reset(window, self, self.capacity),
            Protocol::Signal => window.fill(self.head, signal::HEAD_SIZE, 0),
            Protocol::Auto => auto::scrub(window, self),
        }
    }

    /// The state of the message's proof number `index`, if it has that many.
    #[inline]
    pub(crate) fn proof<P: Choice, W: Window>(
        &self,
        choice: P,
        window: &W,
        index: usize,
    ) -> Found<Proof, W> {
        match choice.protocol() {
            Protocol::Flagged(shape) => flagged::proof(shape, window, self, index),
            Protocol::Checksum => checksum::proof(window, self, index),
            Protocol::ChecksumMarkers => markers::proof(window, self, index),
            Protocol::Sentinel => sentinel::proof(window, self, index),
            Protocol::Signal => signal::proof(window, self, index),
            Protocol::Auto => auto::proof(window, self, index),
        }
    }

    /// Whether a cheap barrier orders this direction's writes.
    #[inline]
    pub(super) fn is_ordered(&self) -> bool {
        self.guarantees.order() == Order::Ordered
    }

    /// Orders earlier writes before later ones, as cheaply as this direction allows.
    pub(super) fn order_writes<W: Window>(&self, window: &W) -> Result<(), W::Error> {
        if self.is_ordered() { window.release() } else { window.fence() }
    }
}
