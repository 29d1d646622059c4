//! The queue of writes in front of memory that is reached by *puts*, each of which is costly: a
//! debug probe, a NIC or a network.
//!
//! Protocols write a message in many small pieces. The queue joins adjacent ones into a *run*, and
//! hands each run to a [`Sink`] as one put. Runs leave in the order in which they were written.
//!
//! A window on top of it maps its methods like this:
//!
//! | [`Window`](super::Window) | [`Queue`] |
//! |---|---|
//! | `store`, `write`, `fill` | [`Queue::write`], [`Queue::fill`] |
//! | `release` | [`Queue::release`] |
//! | `notify`, `fence`, and any read of the same memory | [`Queue::flush`] first |

use crate::word;

/// What takes the puts of a [`Queue`].
pub trait Sink {
    /// Why a put failed.
    type Error;

    /// Starts to write `data`, whole words and at least one, at `address`.
    ///
    /// It may return early: `data` stays as it is until [`Sink::reclaim`] has returned, provided
    /// that the queue's storage does not move. If either fails, it must no longer read any data.
    fn put(&mut self, address: u64, data: &[u8]) -> Result<(), Self::Error>;

    /// Returns once no put reads its data any more.
    fn reclaim(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// Merges adjacent writes, in storage that its owner provides.
///
/// What one write puts in one aligned atomic unit is never split between two puts. A run whose put
/// fails is dropped.
#[derive(Debug)]
pub struct Queue<S> {
    storage: S,
    /// The open run is `storage[start..end]`. Puts may still be reading what lies before it.
    start: usize,
    end: usize,
    /// Where the open run goes.
    address: u64,
    /// Whether a [`Queue::release`] came since the open run began.
    released: bool,
    atomic: usize,
    ascending: bool,
    direct: usize,
}

impl<S: AsMut<[u8]>> Queue<S> {
    /// A queue for puts whose aligned units of `atomic` bytes become visible whole.
    ///
    /// Gives `None` unless `atomic` is a power of two from 4 up to the size of `storage`.
    pub fn new(mut storage: S, atomic: usize) -> Option<Self> {
        let fits = atomic.is_power_of_two() && (4..=storage.as_mut().len()).contains(&atomic);
        fits.then_some(Self {
            storage,
            start: 0,
            end: 0,
            address: 0,
            released: false,
            atomic,
            ascending: false,
            direct: usize::MAX,
        })
    }

    /// States whether the words of one put become visible in ascending order. If so, a flag may
    /// share a put with the payload before it.
    #[must_use]
    pub fn ascending(self, ascending: bool) -> Self {
        Self { ascending, ..self }
    }

    /// Puts writes of at least `len` bytes from where they lie, and waits until that is free again.
    /// By default every write is copied, so that no put is longer than the storage.
    #[must_use]
    pub fn direct_from(self, len: usize) -> Self {
        Self { direct: len, ..self }
    }

    /// Whether every write has been handed to the sink.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Queues `data`, padded with zeros to whole words, for `address`, a multiple of 4.
    pub fn write<K: Sink>(
        &mut self,
        sink: &mut K,
        mut address: u64,
        mut data: &[u8],
    ) -> Result<(), K::Error> {
        if data.len() >= self.direct {
            // A last word that needs padding is copied, and so is the rest of its unit.
            let whole = match data.len() % 4 {
                0 => data.len(),
                _ => self.whole_units(address, data.len()),
            };
            let (direct, rest) = word::split(data, whole);
            if !direct.is_empty() {
                self.flush(sink)?;
                sink.put(address, direct)?;
                self.reclaim(sink)?;
            }
            address = address.wrapping_add(whole as u64);
            data = rest;
        }
        self.append(sink, address, word::align(data.len(), 4), |room| {
            let (piece, rest) = word::split(data, room.len());
            word::put(room, room.len() - 4, 0);
            word::copy(room, piece);
            data = rest;
        })
    }

    /// Queues `value` over `len` bytes at `address`, both multiples of 4.
    pub fn fill<K: Sink>(
        &mut self,
        sink: &mut K,
        address: u64,
        len: usize,
        value: u32,
    ) -> Result<(), K::Error> {
        self.append(sink, address, len & !3, |room| {
            room.as_chunks_mut().0.fill(value.to_le_bytes());
        })
    }

    /// Keeps later writes from becoming visible before earlier ones, given that puts keep their
    /// order. They then share a put only if that ascends, or is one atomic unit.
    pub fn release(&mut self) {
        self.released = !self.ascending && !self.is_empty();
    }

    /// Hands the open run to the sink.
    pub fn flush<K: Sink>(&mut self, sink: &mut K) -> Result<(), K::Error> {
        let run = word::range_mut(self.storage.as_mut(), self.start, self.end - self.start);
        self.start = self.end;
        self.released = false;
        if run.is_empty() { Ok(()) } else { sink.put(self.address, run) }
    }

    /// Adds `len` bytes for `address`. `produce` fills them in, in ascending pieces of whole words.
    #[inline]
    fn append<K: Sink>(
        &mut self,
        sink: &mut K,
        mut address: u64,
        mut len: usize,
        mut produce: impl FnMut(&mut [u8]),
    ) -> Result<(), K::Error> {
        while len != 0 {
            let room = self.extend(sink, address, len)?;
            produce(room);
            address = address.wrapping_add(room.len() as u64);
            len -= room.len();
        }
        Ok(())
    }

    /// Room at the end of a run for the first of `len` bytes for `address`: at least a word.
    fn extend<K: Sink>(
        &mut self,
        sink: &mut K,
        address: u64,
        len: usize,
    ) -> Result<&mut [u8], K::Error> {
        if !self.continues_run(address, len) {
            self.flush(sink)?;
        }
        loop {
            let free = self.storage.as_mut().len() - self.end;
            let taken = if len <= free { len } else { self.whole_units(address, free) & !3 };
            if taken < len && self.start != 0 {
                self.reclaim(sink)?;
            } else if taken == 0 && !self.is_empty() {
                self.flush(sink)?;
            } else {
                if self.is_empty() {
                    self.address = address;
                }
                // Only a misaligned address leaves nothing to take from empty storage.
                let taken = taken.max(4);
                self.end += taken;
                return Ok(word::range_mut(self.storage.as_mut(), self.end - taken, taken));
            }
        }
    }

    /// Whether `len` bytes for `address` may share a put with the open run.
    fn continues_run(&self, address: u64, len: usize) -> bool {
        let queued = self.end - self.start;
        let is_one_unit = self.whole_units(self.address, queued + len - 1) == 0;
        address == self.address.wrapping_add(queued as u64) && (!self.released || is_one_unit)
    }

    /// How many of `len` bytes at `address` lie before the last boundary between atomic units.
    fn whole_units(&self, address: u64, len: usize) -> usize {
        len.saturating_sub((address as usize).wrapping_add(len) & (self.atomic - 1))
    }

    /// Waits for the puts in progress, and moves the open run to the front of the storage.
    fn reclaim<K: Sink>(&mut self, sink: &mut K) -> Result<(), K::Error> {
        sink.reclaim()?;
        if let Some(used) = self.storage.as_mut().get_mut(..self.end) {
            used.copy_within(self.start.min(used.len()).., 0);
        }
        self.end -= self.start;
        self.start = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
