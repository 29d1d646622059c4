//! Memory behind a cache that is not coherent with the peer.

use super::{Guarantees, Window};
use crate::word;

/// The maintenance operations of a data cache, on every line that a range of a window touches.
///
/// Each must be finished when it returns.
pub trait Cache<W>: Clone {
    /// The size of a line in bytes, at most 128; or 0 while there is no cache.
    fn line_size(&self) -> usize;

    /// Writes back the lines that are dirty.
    fn clean(&self, window: &W, offset: usize, len: usize);

    /// Drops the lines, after writing back any that is dirty: `DCCIMVAC` on Arm, `cbo.flush` on
    /// RISC-V. Another task of this end may be half way through a write to one of them.
    fn invalidate(&self, window: &W, offset: usize, len: usize);
}

/// Makes a window behind a non-coherent [`Cache`] safe to share.
///
/// It invalidates before every access, so that neither a read nor the rest of a written line is
/// stale, and cleans after every write. No more than a line is atomic. The window must start on a
/// cache line.
///
/// ```
/// use dataflag_core::window::{Cache, Cached, Memory, Ram, Window};
///
/// #[derive(Clone)]
/// struct DataCache;
///
/// impl Cache<Ram<'_>> for DataCache {
///     fn line_size(&self) -> usize { 32 }
///     fn clean(&self, ram: &Ram<'_>, offset: usize, len: usize) { /* at ram.as_ptr() + offset */ }
///     fn invalidate(&self, ram: &Ram<'_>, offset: usize, len: usize) { /* likewise */ }
/// }
///
/// static MEMORY: Memory<1024> = Memory::new();
/// let window = Cached::new(MEMORY.window(), DataCache);
/// assert_eq!(window.guarantees().cache_line(), 32);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Cached<W, C> {
    window: W,
    cache: C,
}

impl<W: Window, C: Cache<W>> Cached<W, C> {
    /// Wraps every access to `window` in the hooks of `cache`.
    pub const fn new(window: W, cache: C) -> Self {
        Self { window, cache }
    }

    /// The window without its hooks.
    pub const fn window(&self) -> &W {
        &self.window
    }

    fn writing(
        &self,
        offset: usize,
        len: usize,
        write: impl FnOnce(&W) -> Result<(), W::Error>,
    ) -> Result<(), W::Error> {
        self.reading(offset, len, write)?;
        if len != 0 {
            self.cache.clean(&self.window, offset, len);
        }
        Ok(())
    }

    fn reading<T>(&self, offset: usize, len: usize, read: impl FnOnce(&W) -> T) -> T {
        if len != 0 {
            self.cache.invalidate(&self.window, offset, len);
        }
        read(&self.window)
    }
}

impl<W: Window, C: Cache<W>> Window for Cached<W, C> {
    type Error = W::Error;

    const MAX_ATOMIC: usize = W::MAX_ATOMIC;

    forward! {
        fn size(&self) -> usize;
        fn fence(&self) -> Result<(), W::Error>;
        fn release(&self) -> Result<(), W::Error>;
        fn acquire(&self) -> Result<(), W::Error>;
        fn complete(&self) -> Result<(), W::Error>;
        fn notify(&self) -> Result<(), W::Error>;
    }

    fn guarantees(&self) -> Guarantees {
        // A line can be evicted before the rest of a write is cleaned.
        let line = self.cache.line_size();
        let atomic = if line == 0 { crate::block::MAX_SIZE } else { line.max(4) };
        self.window.guarantees().at_most(atomic).with_cache_line(line)
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self::new(self.window.part(offset, size)?, self.cache.clone()))
    }

    fn load(&self, offset: usize) -> Result<u32, W::Error> {
        self.reading(offset, 4, |window| window.load(offset))
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), W::Error> {
        self.writing(offset, 4, |window| window.store(offset, word))
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), W::Error> {
        self.reading(offset, word::align(buf.len(), 4), |window| window.read(offset, buf))
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), W::Error> {
        self.writing(offset, word::align(data.len(), 4), |window| window.write(offset, data))
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), W::Error> {
        self.writing(offset, len, |window| window.fill(offset, len, word))
    }
}
