//! The memory and the input of the tests with garbage, for links and groups alike.

use dataflag_core::window::{Guarantees, Ram, Window};
use std::convert::Infallible;

/// RAM on which an access that is out of range or misaligned is a failure, and not just harmless.
#[derive(Clone)]
pub(crate) struct Strict<'a>(pub Ram<'a>);

impl Strict<'_> {
    fn check(&self, offset: usize, len: usize) -> &Ram<'_> {
        assert!(offset.is_multiple_of(4) && offset + len <= self.size(), "{len} B at {offset}");
        &self.0
    }
}

impl Window for Strict<'_> {
    type Error = Infallible;

    fn size(&self) -> usize {
        self.0.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.0.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        self.0.part(offset, size).map(Strict)
    }

    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        self.check(offset, 4).load(offset)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        self.check(offset, 4).store(offset, word)
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), Infallible> {
        self.check(offset, buf.len()).read(offset, buf)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        self.check(offset, data.len()).write(offset, data)
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Infallible> {
        self.check(offset, len).fill(offset, len, word)
    }

    fn fence(&self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// A fuzzer's bytes, and zeros after them.
pub(crate) struct Input<'a>(pub std::slice::Iter<'a, u8>);

impl Input<'_> {
    pub(crate) fn take(&mut self, bytes: usize) -> usize {
        (0..bytes).fold(0, |value, index| {
            value | usize::from(*self.0.next().unwrap_or(&0)) << (8 * index)
        })
    }
}
