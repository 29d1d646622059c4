//! One participant's window on the fabric.

use super::profile::{Mishap, Profile};
use super::{counts::Counts, error::PortError, state::State};
use crate::window::{Access, Cache, Cached, Guarantees, HostWindow, Order, Window};
use std::cell::{RefCell, RefMut};
use std::{ops::Range, rc::Rc};

/// One participant's window on a [`Fabric`](super::Fabric).
///
/// Its clones and parts are the same participant, but a barrier on a part orders only the earlier
/// accesses to that part.
#[derive(Clone, Debug)]
pub struct Port {
    fabric: Rc<RefCell<State>>,
    id: usize,
    start: usize,
    size: usize,
    write_only: bool,
}

impl Port {
    pub(super) fn new(fabric: Rc<RefCell<State>>, profile: Profile) -> Self {
        let id = fabric.borrow_mut().add_port(profile);
        let size = fabric.borrow().size();
        Self { fabric, id, start: 0, size, write_only: false }
    }

    /// The same window with reads refused, as on a NIC that can only put.
    #[must_use]
    pub fn write_only(self) -> Self {
        Self { write_only: true, ..self }
    }

    /// The same window with its cache cleaned and invalidated around every access.
    pub fn cached(self) -> Cached<Self, Hooks> {
        let line = self.state().ports[self.id].profile.cache_line;
        Cached::new(self, Hooks(line))
    }

    /// This participant's accesses so far.
    pub fn counts(&self) -> Counts {
        self.state().ports[self.id].counts
    }

    /// Makes `mishap` happen after this many more `accesses`, in place of any that is planned.
    /// A lost write or a flipped bit then waits for a write to this part of the memory.
    ///
    /// ```
    /// use dataflag::sim::{Fabric, Mishap, Profile};
    /// use dataflag::window::{Guarantees, Order, Window};
    ///
    /// let port = Fabric::new(1, 64).port(Profile::new(Guarantees::new(4, Order::Ordered)));
    /// port.inject(Mishap::LinkDown, 1);
    /// assert_eq!([port.load(0)?, port.load(0)?], [0, u32::MAX]);
    /// # Ok::<(), dataflag::Error>(())
    /// ```
    pub fn inject(&self, mishap: Mishap, accesses: u64) {
        let port = &mut self.state().ports[self.id];
        port.planned = Some((accesses, mishap));
        port.mishap_range = self.range();
    }

    /// Brings the port back after a reset or a link that went down.
    pub fn recover(&self) {
        self.state().ports[self.id].mishap = None;
    }

    /// Reads `buf`, of 1, 2, 4 or 8 bytes, in one access of that width.
    pub fn peek(&self, offset: usize, buf: &mut [u8]) -> Result<(), PortError> {
        self.accepts(offset, buf.len())?;
        let mut words = [0; 8];
        self.read(offset & !3, &mut words[..buf.len().max(4)])?;
        buf.copy_from_slice(&words[offset % 4..][..buf.len()]);
        Ok(())
    }

    /// Writes `data`, of 1, 2, 4 or 8 bytes, in one access of that width. Part of a word is
    /// written as a read and a write of all of it.
    pub fn poke(&self, offset: usize, data: &[u8]) -> Result<(), PortError> {
        self.accepts(offset, data.len())?;
        if data.len() >= 4 {
            return self.write(offset, data);
        }
        let mut word = Self { write_only: false, ..self.clone() }.load(offset & !3)?.to_le_bytes();
        word[offset % 4..][..data.len()].copy_from_slice(data);
        self.write(offset & !3, &word)
    }

    fn accepts(&self, offset: usize, width: usize) -> Result<(), PortError> {
        match (width, self.guarantees().access()) {
            (4, _) | (1 | 2 | 8, Access::Any) if offset.is_multiple_of(width) => Ok(()),
            (4, _) | (1 | 2 | 8, Access::Any) => Err(PortError::Misaligned(offset)),
            _ => Err(PortError::Width(width)),
        }
    }

    fn state(&self) -> RefMut<'_, State> {
        self.fabric.borrow_mut()
    }

    /// The fabric's words that this window covers.
    fn range(&self) -> Range<usize> {
        self.start / 4..(self.start + self.size) / 4
    }

    /// The fabric's words that `len` bytes at `offset` cover.
    fn words(&self, offset: usize, len: usize) -> Result<Range<usize>, PortError> {
        if !offset.is_multiple_of(4) {
            return Err(PortError::Misaligned(offset));
        }
        if offset.checked_add(len).is_none_or(|end| end > self.size) {
            return Err(PortError::OutOfRange(offset));
        }
        let start = (self.start + offset) / 4;
        Ok(start..start + len.div_ceil(4))
    }

    fn read_words(&self, offset: usize, words: &mut [u32]) -> Result<(), PortError> {
        let at = self.words(offset, words.len() * 4)?.start;
        if self.write_only {
            return Err(PortError::WriteOnly(offset));
        }
        if words.is_empty() { Ok(()) } else { self.state().read(self.id, at, words) }
    }

    fn write_words(&self, offset: usize, words: &mut [u32]) -> Result<(), PortError> {
        let at = self.words(offset, words.len() * 4)?.start;
        if words.is_empty() { Ok(()) } else { self.state().write(self.id, at, words) }
    }

    /// Orders this window's earlier writes before all later ones, if the order is at least `needs`.
    fn order_writes(&self, needs: Order) -> Result<(), PortError> {
        let mut state = self.state();
        state.begin_access(self.id)?;
        let port = &mut state.ports[self.id];
        if port.profile.guarantees.order() >= needs {
            port.queue.barrier(self.range());
        }
        Ok(())
    }
}

impl Window for Port {
    type Error = PortError;

    fn size(&self) -> usize {
        self.size
    }

    fn guarantees(&self) -> Guarantees {
        self.state().ports[self.id].profile.guarantees
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        self.words(offset, size).ok()?;
        Some(Self { start: self.start + offset, size: size & !3, ..self.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, PortError> {
        let mut word = [0];
        self.read_words(offset, &mut word).map(|()| word[0])
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), PortError> {
        self.write_words(offset, &mut [word])
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), PortError> {
        let mut words = vec![0; buf.len().div_ceil(4)];
        self.read_words(offset, &mut words)?;
        for (bytes, word) in buf.chunks_mut(4).zip(words) {
            bytes.copy_from_slice(&word.to_le_bytes()[..bytes.len()]);
        }
        Ok(())
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), PortError> {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        self.write_words(offset, &mut data.chunks(4).map(word).collect::<Vec<_>>())
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), PortError> {
        let words = self.words(offset, len & !3)?;
        self.write_words(offset, &mut vec![word; words.len()])
    }

    fn fence(&self) -> Result<(), PortError> {
        self.order_writes(Order::Fenced)?;
        let mut state = self.state();
        state.order_reads(self.id, self.range());
        state.ports[self.id].counts.fences += 1;
        state.record(self.id, "fences", 0, &[]);
        Ok(())
    }

    fn release(&self) -> Result<(), PortError> {
        self.order_writes(Order::Ordered)
    }

    fn acquire(&self) -> Result<(), PortError> {
        self.state().order_reads(self.id, self.range());
        Ok(())
    }

    fn complete(&self) -> Result<(), PortError> {
        let mut state = self.state();
        state.begin_access(self.id)?;
        state.land_within(self.id, self.range());
        Ok(())
    }
}

impl HostWindow for Port {}

/// The clean and invalidate operations of a port's simulated cache.
#[derive(Clone, Copy, Debug)]
pub struct Hooks(usize);

impl Hooks {
    fn maintain(port: &Port, offset: usize, len: usize, invalidate: bool) {
        if let Ok(words) = port.words(offset, len) {
            port.state().clean(port.id, words, invalidate);
        }
    }
}

impl Cache<Port> for Hooks {
    fn line_size(&self) -> usize {
        self.0
    }

    fn clean(&self, port: &Port, offset: usize, len: usize) {
        Self::maintain(port, offset, len, false);
    }

    fn invalidate(&self, port: &Port, offset: usize, len: usize) {
        Self::maintain(port, offset, len, true);
    }
}
