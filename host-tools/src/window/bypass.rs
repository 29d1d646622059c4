//! Long writes that go past the caches, for as long as that is faster.
//!
//! To write a line that the peer has read, a core must first pull it from the peer's cache. Between
//! chiplets or sockets that is half as fast as going through memory, and between neighbours twice as
//! fast. Threads and virtual cores move, so both ways are timed now and then.

#![allow(unsafe_code)]

use super::{Ram, Window};
use std::arch::{asm, x86_64};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{convert::Infallible, time::Instant};

/// The shortest write that is worth two fences.
const MIN_LEN: usize = 6 << 10;
/// One write in so many is timed. It is a prime, so that the timed write visits every slot.
const TIMING_PERIOD: u32 = 61;
/// One timed write in so many bypasses the caches. That cost hardly varies, so it is sampled less.
const BYPASS_PERIOD: u32 = 16;
const LINE: usize = 64;

/// The timings of one handle on a window. Threads may share it: a race only spoils a timing.
#[derive(Debug, Default)]
pub(super) struct Bypass {
    writes: AtomicU32,
    /// The nanoseconds that 64 KiB take through the caches and past them, or 0.
    costs: [AtomicU32; 2],
}

impl Clone for Bypass {
    /// Another handle may be for another peer.
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Bypass {
    /// [`Window::write`] on `ram`.
    #[inline(always)]
    pub(super) fn write(&self, ram: Ram<'_>, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        if data.len() < MIN_LEN {
            ram.write(offset, data)
        } else {
            self.write_long(ram, offset, data)
        }
    }

    #[inline(never)]
    fn write_long(&self, ram: Ram<'_>, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        let write =
            |bypass| if bypass { stream(ram, offset, data) } else { ram.write(offset, data) };
        let writes = self.writes.load(Relaxed).wrapping_add(1);
        self.writes.store(writes, Relaxed);
        if !writes.is_multiple_of(TIMING_PERIOD) {
            return write(is_bypass_faster(self.costs.each_ref().map(|cost| cost.load(Relaxed))));
        }
        // The first such write comes soon, but after the page faults of the first lap.
        let bypass = writes / TIMING_PERIOD % BYPASS_PERIOD == 2;
        // These two fences pair with nothing. They make the clock cover this write, and only it.
        ram.fence()?;
        let start = Instant::now();
        write(bypass)?;
        ram.fence()?;
        let sample = (start.elapsed().as_nanos() << 16) / data.len() as u128;
        let cost = &self.costs[usize::from(bypass)];
        cost.store(blend(cost.load(Relaxed), sample.try_into().unwrap_or(u32::MAX)), Relaxed);
        Ok(())
    }
}

/// Bypassing makes the reader fetch from memory, so it must save the writer a quarter of the time.
fn is_bypass_faster([cached, bypass]: [u32; 2]) -> bool {
    bypass != 0 && cached / 4 > bypass / 3
}

/// Interrupts and page faults only ever add time, so a cost falls at once and rises by steps.
fn blend(cost: u32, sample: u32) -> u32 {
    if cost == 0 { sample } else { sample.min(cost.saturating_add(cost / 2 + 1)) }
}

/// Writes the whole cache lines of `data` with non-temporal stores, and its two ends as usual.
///
/// Such stores are unordered. One `sfence` puts earlier writes before them, and another puts them
/// before the last word and any flag that follows. Both pair with the receiver's `acquire`.
fn stream(ram: Ram<'_>, offset: usize, data: &[u8]) -> Result<(), Infallible> {
    let Some(ram) = ram.part(offset, data.len().next_multiple_of(4)) else {
        return ram.write(offset, data);
    };
    let (first, rest) = data.split_at(ram.as_ptr().addr().wrapping_neg() % LINE);
    let (lines, last) = rest.split_at((rest.len() - 1) / LINE * LINE);
    ram.write(0, first)?;
    // SAFETY: SSE is part of the target. The lines are aligned and inside the window, where no
    // slice is, and assembly may race with the peer's accesses.
    unsafe {
        x86_64::_mm_sfence();
        for (index, piece) in lines.as_chunks::<LINE>().0.iter().enumerate() {
            asm!(
                "movups {a}, [{from}]",
                "movups {b}, [{from} + 16]",
                "movntps [{to}], {a}",
                "movntps [{to} + 16], {b}",
                "movups {a}, [{from} + 32]",
                "movups {b}, [{from} + 48]",
                "movntps [{to} + 32], {a}",
                "movntps [{to} + 48], {b}",
                to = in(reg) ram.as_ptr().add(first.len() + index * LINE),
                from = in(reg) piece.as_ptr(),
                a = out(xmm_reg) _,
                b = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
        }
        x86_64::_mm_sfence();
    }
    ram.write(first.len() + lines.len(), last)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::Memory;

    #[test]
    fn both_ways_write_the_same_bytes_at_any_offset() {
        const SIZE: usize = 8192;
        let data: Vec<u8> = (0..SIZE as u32).map(|i| (i % 251 + 1) as u8).collect();
        let offsets = (0..=LINE).step_by(4).chain([2, SIZE - MIN_LEN, SIZE - 4, usize::MAX - 3]);
        for (offset, len) in
            offsets.flat_map(|at| (MIN_LEN..MIN_LEN + 70).map(move |len| (at, len)))
        {
            let memories = [(); 2].map(|()| Memory::<SIZE>::new());
            memories[0].window().write(offset, &data[..len]).unwrap();
            stream(memories[1].window(), offset, &data[..len]).unwrap();
            let [plain, streamed] = memories.each_ref().map(|memory| {
                let mut bytes = vec![0; SIZE];
                memory.window().read(0, &mut bytes).unwrap();
                bytes
            });
            assert!(plain == streamed, "{len} B at {offset}");
        }
    }

    #[test]
    fn one_slow_write_does_not_change_the_way_but_several_do() {
        let (mut cached, bypass) = (400, 700);
        assert!(!is_bypass_faster([cached, 0]) && !is_bypass_faster([cached, bypass]));
        cached = blend(cached, 100_000);
        assert!(!is_bypass_faster([cached, bypass]));
        cached = blend(blend(cached, 1400), 1400);
        assert!(is_bypass_faster([cached, bypass]));
        assert!(!is_bypass_faster([blend(cached, 400), bypass]));
    }
}
