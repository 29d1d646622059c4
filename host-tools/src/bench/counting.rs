//! A window that counts what is written to it.

use crate::window::{Guarantees, Window};
use std::{cell::Cell, rc::Rc};

/// What was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The calls that wrote anything.
    pub writes: u64,
    /// Their bytes, padded to words.
    pub bytes: u64,
    /// The costly fences.
    pub fences: u64,
}

/// Counts the writes to a window and to every part of it.
#[derive(Clone, Debug)]
pub struct Counting<W> {
    window: W,
    tally: Rc<Cell<Tally>>,
}

impl<W: Window> Counting<W> {
    /// Starts from zero.
    pub fn new(window: W) -> Self {
        Self { window, tally: Rc::default() }
    }

    /// The counts so far, which then start from zero again.
    pub fn take(&self) -> Tally {
        self.tally.take()
    }

    fn wrote(&self, len: usize) {
        let (old, len) = (self.tally.get(), len.next_multiple_of(4) as u64);
        self.tally.set(Tally { writes: old.writes + len.min(1), bytes: old.bytes + len, ..old });
    }
}

macro_rules! uncounted {
    ($self:ident, $($call:tt)+) => { $self.window.$($call)+ };
}

impl<W: Window> Window for Counting<W> {
    type Error = W::Error;

    const MAX_ATOMIC: usize = W::MAX_ATOMIC;

    fn size(&self) -> usize {
        self.window.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.window.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { window: self.window.part(offset, size)?, tally: self.tally.clone() })
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), W::Error> {
        self.wrote(4);
        self.window.store(offset, word)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), W::Error> {
        self.wrote(data.len());
        self.window.write(offset, data)
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), W::Error> {
        self.wrote(len);
        self.window.fill(offset, len, word)
    }

    fn fence(&self) -> Result<(), W::Error> {
        self.tally.set(Tally { fences: self.tally.get().fences + 1, ..self.tally.get() });
        self.window.fence()
    }

    crate::window::forward_window! { uncounted:
        load(offset: usize) -> u32;
        read(offset: usize, buf: &mut [u8]) -> ();
        release() -> ();
        acquire() -> ();
        complete() -> ();
        notify() -> ();
    }
}
