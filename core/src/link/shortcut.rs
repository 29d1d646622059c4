//! Short messages between two cores, with nothing else on the way.
//!
//! Such a message crosses in less time than the general calls take to work out what to do with it.
//! This settles on ordered `line` blocks in plain RAM when the end attaches, and leaves whatever is
//! unusual to those calls. Firmware goes without, to stay small.

use super::end::{End, Ring};
use crate::protocol::{Choice, Draft, Flagged, Line, Message, Slot};
use crate::window::{self, Ram, Window};
use crate::wire::link as wire;
use crate::{Error, block::Shape};

const LINE: Line = Flagged;
/// The longest message that is all in its head line.
pub(super) const ONE_LINE: usize = Shape::LINE.payload();

/// Where a ring's slots lie as `line` blocks see them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortcut {
    /// The first slot's head and body, and the steps from one slot's to the next's.
    first: (u32, u32),
    step: (u32, u32),
    capacity: u32,
}

impl Shortcut {
    /// The shortcut of `ring`, if its short messages go in ordered `line` blocks.
    #[cfg_attr(target_os = "none", expect(dead_code))]
    pub(super) fn of<P: Choice>(ring: &Ring<P>) -> Option<Self> {
        let [first, second] = [0, 1].map(|index| ring.slot_at(index).as_lines(ring.choice));
        let (first, second) = (first?, second?);
        Some(Self {
            first: (first.head as u32, first.body as u32),
            step: ((second.head - first.head) as u32, (second.body - first.body) as u32),
            capacity: first.capacity as u32,
        })
    }

    #[inline(always)]
    fn slot<P: Choice>(&self, ring: &Ring<P>, index: u16) -> Slot {
        // Offsets that are plainly aligned need no check for it.
        let at = |first: u32, step: u32| (first + u32::from(index) * step) as usize & !3;
        let (head, body) = (at(self.first.0, self.step.0), at(self.first.1, self.step.1));
        Slot::ordered(head, body, self.capacity as usize, ring.slot().epoch)
    }
}

/// The head line of `slot` alone. Its size is a constant, which folds away each access's checks.
#[inline(always)]
fn head_line<'a>(ram: Ram<'a>, slot: Slot) -> Option<(Ram<'a>, Slot)> {
    Some((ram.part(slot.head, Shape::LINE.size())?, Slot { head: 0, body: 0, ..slot }))
}

/// Makes an attempt, and up to `spins` more.
#[inline(always)]
fn spin<T>(mut spins: u32, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        if let Some(result) = attempt() {
            return Some(result);
        }
        spins = spins.checked_sub(1)?;
        core::hint::spin_loop();
    }
}

impl<W: Window, P: Choice, const HALF: usize> End<W, P, HALF> {
    /// The memory of `window` and the next slot in it, if the shortcut is open.
    #[inline(always)]
    fn short_slot<'a>(&self, window: &'a W) -> Option<(Ram<'a>, Slot)> {
        let ram = window::cached_ram(window).filter(|_| self.fault.is_none())?;
        Some((ram, self.shortcut()?.slot(&self.ring, self.ring.index())))
    }
}

impl<W: Window, P: Choice> End<W, P, { wire::SENDER }> {
    /// Sends `data` if it is short and nothing is in its way, and says whether it did.
    #[inline(always)]
    pub(super) fn send_short(&mut self, data: &[u8]) -> Result<bool, Error<W::Error>> {
        let next = self.short_slot(&self.outbox).filter(|(_, slot)| data.len() <= slot.capacity);
        let Some((line, slot)) = next.and_then(|(ram, slot)| head_line(ram, slot)) else {
            return Ok(false);
        };
        if self.closed || !self.has_credit() || self.unsealed()?.is_some() {
            return Ok(false);
        }
        if data.len() <= ONE_LINE {
            let Ok(()) = slot.write(LINE, &line, &mut Draft::new(data.len()), 0, data);
        } else {
            self.write_lines(data);
        }
        self.published(Ok(()), data.len()).map(|()| true)
    }

    #[inline(never)]
    fn write_lines(&self, data: &[u8]) {
        if let Some((ram, slot)) = self.short_slot(&self.outbox) {
            let Ok(()) = slot.write(LINE, &ram, &mut Draft::new(data.len()), 0, data);
        }
    }

    /// Gets ready for the messages to come, since writes are fastest to lines that this core has.
    ///
    /// The peer polls the next head, so taking that would be in vain until an answer is due.
    #[inline(always)]
    pub(super) fn take_heads(&self) -> Result<(), W::Error> {
        let (Some((ram, next)), Some(shortcut)) = (self.short_slot(&self.outbox), self.shortcut())
        else {
            return Ok(());
        };
        if self.pending + 2 <= self.ring.slots().into() {
            ram.prefetch_to_write(shortcut.slot(&self.ring, self.ring.index_after(1)).head);
        }
        self.inbox.store(wire::NEXT_HEAD, next.head as u32)
    }
}

impl<W: Window, P: Choice> End<W, P, { wire::RECEIVER }> {
    /// Consumes the next message if it is short, and comes within `spins` more polls.
    #[inline(always)]
    pub(super) fn recv_short(
        &mut self,
        buf: &mut [u8],
        spins: u32,
    ) -> Result<Option<usize>, Error<W::Error>> {
        let Some(len) = self.read_short(buf, spins) else { return Ok(None) };
        self.check_seal()?;
        self.release(None).map(|()| Some(len))
    }

    #[inline(always)]
    fn read_short(&self, buf: &mut [u8], spins: u32) -> Option<usize> {
        let ((ram, slot), outbox) = (self.short_slot(&self.inbox)?, self.outbox.as_ram()?);
        let body = slot.body;
        let (line, slot) = head_line(ram, slot)?;
        let poll = || slot.poll(LINE, &line).ok()?;
        let message = match poll() {
            Some(message) => {
                // This end may be behind, with more messages waiting in the peer's cache.
                ram.prefetch(self.shortcut()?.slot(&self.ring, self.ring.index_after(4)).head);
                message
            }
            None if spins == 0 => return None,
            None => {
                let Ok(answer) = ram.load(wire::NEXT_HEAD);
                let message = spin(spins, poll)?;
                // A short message that was waited for tends to be answered at once. Taking the
                // answer's cache line now hides the time until then behind its transfer.
                if message.len <= ONE_LINE {
                    outbox.prefetch_to_write(answer as usize);
                }
                message
            }
        };
        let buf = buf.get_mut(..message.len).filter(|buf| buf.len() <= slot.capacity)?;
        if buf.len() > ONE_LINE {
            let size = Shape::LINE.size();
            (1..Shape::LINE.blocks(buf.len())).for_each(|line| ram.prefetch(body + line * size));
            return self.read_lines(buf, spins);
        }
        line.read(0, buf).ok().map(|()| buf.len())
    }

    /// Fills `buf` with the next message, which is as long.
    #[inline(never)]
    fn read_lines(&self, buf: &mut [u8], spins: u32) -> Option<usize> {
        let ((ram, slot), len) = (self.short_slot(&self.inbox)?, buf.len());
        let message = Message { len, value: 0 };
        spin(spins, || slot.read(LINE, &ram, message, 0, buf).ok().filter(|&read| read == len))
    }
}
