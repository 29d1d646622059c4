//! The fast path: short messages between two cores that share plain RAM.
//!
//! Such a message crosses in less time than the general path takes to dispatch on its protocol and
//! guarantees. So a half decides once, when it attaches, whether its short messages are ordered
//! `line` blocks, and this file moves them with all of that as constants. It writes the same bytes
//! as the general path, which deals with whatever is declined here. Firmware leaves it out.
//!
//! This file only moves bytes. Credit, the session and the counters are up to the caller.

use super::Ring;
use crate::block::Shape;
use crate::protocol::{Choice, Draft, Flagged, Line, Message, Slot};
use crate::window::{Ram, Window};
use crate::wire::link as wire;

const LINE: Line = Flagged;
/// The longest message that fits in its slot's first cache line, the head.
pub(super) const ONE_LINE: usize = Shape::LINE.payload();

/// Where a ring's slots lie when they hold `line` blocks, worked out once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    first_head: u32,
    first_body: u32,
    head_stride: u32,
    body_stride: u32,
    /// The longest message that counts as short.
    capacity: u32,
}

impl Geometry {
    /// The geometry of `ring`, if its short messages go in ordered `line` blocks.
    #[cfg_attr(target_os = "none", expect(dead_code))]
    pub(super) fn of<P: Choice>(ring: &Ring<P>) -> Option<Self> {
        let first = ring.slot_at(0).as_lines(ring.choice)?;
        let second = ring.slot_at(1).as_lines(ring.choice)?;
        Some(Self {
            first_head: first.head as u32,
            first_body: first.body as u32,
            head_stride: (second.head - first.head) as u32,
            body_stride: (second.body - first.body) as u32,
            capacity: first.capacity as u32,
        })
    }
}

/// The fast path to the next slot of a ring.
#[derive(Clone, Copy)]
pub(super) struct FastPath<'a, P> {
    /// The inbox that holds the ring: the peer's for a sender, and its own for a receiver.
    pub ram: Ram<'a>,
    pub ring: &'a Ring<P>,
    pub geometry: &'a Geometry,
}

impl<'a, P: Choice> FastPath<'a, P> {
    /// Slot number `index`, in the next message's epoch.
    #[inline]
    fn slot_at(self, index: u16) -> Slot {
        // The mask changes nothing, but lets the compiler drop each access's alignment check.
        let offset = |first: u32, stride: u32| (first + u32::from(index) * stride) as usize & !3;
        let head = offset(self.geometry.first_head, self.geometry.head_stride);
        let body = offset(self.geometry.first_body, self.geometry.body_stride);
        Slot::ordered(head, body, self.geometry.capacity as usize, self.ring.slot().epoch)
    }

    /// The next message's slot.
    #[inline]
    pub(super) fn slot(self) -> Slot {
        self.slot_at(self.ring.index())
    }

    /// The offset of the head that is `steps` slots after the next.
    #[inline]
    pub(super) fn head_after(self, steps: u16) -> usize {
        self.slot_at(self.ring.index_after(steps)).head
    }

    /// A window on only the next slot's head, and the slot as that window sees it.
    ///
    /// The window's size is a constant, so the compiler drops each access's bounds check.
    #[inline]
    fn head_line(self) -> Option<(Ram<'a>, Slot)> {
        let Slot { head, capacity, epoch, .. } = self.slot();
        Some((self.ram.part(head, Shape::LINE.size())?, Slot::ordered(0, 0, capacity, epoch)))
    }

    /// Whether a message of `len` bytes may use the fast path.
    #[inline]
    pub(super) fn is_short(self, len: usize) -> bool {
        len <= self.geometry.capacity as usize
    }

    /// Writes a short message to the next slot, which must be free. `None` if that is out of range.
    #[inline(always)]
    pub(super) fn write(self, data: &[u8]) -> Option<()> {
        let (line, slot) = self.head_line()?;
        if data.len() <= ONE_LINE {
            return slot.write(LINE, &line, &mut Draft::new(data.len()), 0, data).ok();
        }
        Self::write_lines(self.ram, self.ring, self.geometry, data);
        Some(())
    }

    /// Writes a message of several lines. It is not inlined, to keep the one-line case small, and
    /// takes the fields one by one, so that the caller need not put them on its stack.
    #[inline(never)]
    fn write_lines(ram: Ram<'_>, ring: &Ring<P>, geometry: &Geometry, data: &[u8]) {
        let slot = FastPath { ram, ring, geometry }.slot();
        let Ok(()) = slot.write(LINE, &ram, &mut Draft::new(data.len()), 0, data);
    }

    /// Copies the next message to `buf` and returns its length, if it is short, fits, and arrives
    /// within `spins` more polls. `outbox` is the peer's inbox, where a reply would go.
    #[inline(always)]
    pub(super) fn read(self, buf: &mut [u8], spins: u32, outbox: Ram<'_>) -> Option<usize> {
        let (line, slot) = self.head_line()?;
        let poll = || slot.poll(LINE, &line).ok()?;
        let message = match poll() {
            Some(message) => {
                // It was already there, so more may be queued: prefetch the head of a later one.
                self.ram.prefetch(self.head_after(4));
                message
            }
            None if spins == 0 => return None,
            None => {
                let Ok(reply_head) = self.ram.load(wire::NEXT_HEAD);
                let message = spin(spins, poll)?;
                // A short message that was waited for is usually answered at once. Prefetch the
                // reply's cache line now, so that it travels while the caller makes the reply.
                if message.len <= ONE_LINE {
                    outbox.prefetch_to_write(reply_head as usize);
                }
                message
            }
        };
        let buf = buf.get_mut(..message.len).filter(|buf| self.is_short(buf.len()))?;
        if buf.len() <= ONE_LINE {
            return line.read(0, buf).ok().map(|()| buf.len());
        }
        // Prefetch all the other lines, so that their cache misses overlap.
        let body = self.slot().body;
        for block in 1..Shape::LINE.blocks(buf.len()) {
            self.ram.prefetch(body + block * Shape::LINE.size());
        }
        self.read_lines(buf, spins)
    }

    /// Reads a message of several lines, which is exactly as long as `buf`.
    #[inline(never)]
    fn read_lines(self, buf: &mut [u8], spins: u32) -> Option<usize> {
        let slot = self.slot();
        let message = Message { len: buf.len(), value: 0 };
        spin(spins, || {
            slot.read(LINE, &self.ram, message, 0, buf).ok().filter(|&read| read == message.len)
        })
    }
}

/// Calls `attempt` until it gives a result, but at most `spins + 1` times.
#[inline]
fn spin<T>(mut spins: u32, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        if let Some(result) = attempt() {
            return Some(result);
        }
        spins = spins.checked_sub(1)?;
        core::hint::spin_loop();
    }
}
