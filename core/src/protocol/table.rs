//! The masks and sums that follow a slot's head.

use crate::window::Window;

/// Writes consecutive words in bursts. The receiver polls their cache line, and would pull it
/// back between single stores.
pub(super) struct Table {
    at: usize,
    burst: heapless::Vec<u32, 32>,
}

impl Table {
    #[inline]
    pub(super) const fn new(at: usize) -> Self {
        Self { at, burst: heapless::Vec::new() }
    }

    #[inline(always)]
    pub(super) fn push<W: Window>(&mut self, window: &W, word: u32) -> Result<(), W::Error> {
        if self.burst.is_full() {
            self.flush(window)?;
        }
        // This cannot fail: a full burst was just flushed.
        let _ = self.burst.push(word);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push_sum<W: Window>(&mut self, window: &W, sum: u64) -> Result<(), W::Error> {
        self.push(window, sum as u32)?;
        self.push(window, (sum >> 32) as u32)
    }

    #[inline]
    pub(super) fn flush<W: Window>(&mut self, window: &W) -> Result<(), W::Error> {
        for word in &self.burst {
            window.store(self.at, *word)?;
            self.at += 4;
        }
        self.burst.clear();
        Ok(())
    }
}

/// Reads what [`Table::push_sum`] wrote.
pub(super) fn load_sum<W: Window>(window: &W, at: usize) -> Result<u64, W::Error> {
    Ok(u64::from(window.load(at)?) | u64::from(window.load(at + 4)?) << 32)
}
