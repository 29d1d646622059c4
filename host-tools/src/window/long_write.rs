//! Long writes, by whichever kind of store is fastest on this processor at the moment.
//!
//! To store to a line that the peer has read, a core must first pull it from the peer's cache. Some
//! processors skip that for a string instruction, and all do for stores that go past the caches,
//! which pays between chiplets or sockets. Threads and virtual cores move, so all are timed now and
//! then.

#![allow(unsafe_code)]

use super::{Ram, Window};
use std::arch::{asm, x86_64};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{convert::Infallible, time::Instant};

/// The shortest write that is worth starting a string instruction for.
const MIN_LEN: usize = 2 << 10;
/// Writes below this are timed apart from longer ones, since a method's fixed cost weighs more.
const SHORT_LEN: usize = 6 << 10;
/// One write in so many is timed. It is a prime, so that the timed write visits every slot.
const TIMING_PERIOD: u32 = 61;
/// One timed write in so many bypasses the caches. That cost hardly varies, so it is sampled less.
const BYPASS_PERIOD: u32 = 17;
const LINE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// Ordinary vector stores.
    Vector,
    /// `rep movsq`.
    String,
    /// Non-temporal stores.
    Bypass,
}

/// The timings of one handle on a window. Threads may share it: a race only spoils a timing.
#[derive(Debug, Default)]
pub(super) struct LongWrites {
    /// Of writes below [`SHORT_LEN`], and of the others.
    timings: [Timings; 2],
}

#[derive(Debug, Default)]
struct Timings {
    writes: AtomicU32,
    /// The nanoseconds that 64 KiB take by each [`Method`], or 0 if it has not been timed.
    costs: [AtomicU32; 3],
}

impl Clone for LongWrites {
    /// Another handle may be for another peer.
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl LongWrites {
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
        let Timings { writes, costs } = &self.timings[usize::from(data.len() >= SHORT_LEN)];
        let count = writes.load(Relaxed).wrapping_add(1);
        writes.store(count, Relaxed);
        if !count.is_multiple_of(TIMING_PERIOD) {
            return write(
                fastest(costs.each_ref().map(|cost| cost.load(Relaxed))),
                ram,
                offset,
                data,
            );
        }
        let method = match count / TIMING_PERIOD {
            // The first such write comes soon, but after the page faults of the first lap.
            turn if turn % BYPASS_PERIOD == 4 => Method::Bypass,
            turn if turn % 2 == 0 => Method::String,
            _ => Method::Vector,
        };
        // These two fences pair with nothing. They make the clock cover this write, and only it.
        ram.fence()?;
        let start = Instant::now();
        write(method, ram, offset, data)?;
        ram.fence()?;
        let sample = (start.elapsed().as_nanos() << 16) / data.len() as u128;
        let cost = &costs[method as usize];
        cost.store(blend(cost.load(Relaxed), sample.try_into().unwrap_or(u32::MAX)), Relaxed);
        Ok(())
    }
}

fn fastest(costs: [u32; 3]) -> Method {
    let [vector, string, bypass] = costs.map(|cost| if cost == 0 { u32::MAX } else { cost });
    // Bypassing makes the reader fetch from memory, so it must save the writer a quarter of the time.
    if bypass / 3 < vector.min(string) / 4 {
        Method::Bypass
    } else if string < vector {
        Method::String
    } else {
        Method::Vector
    }
}

/// Interrupts and page faults only ever add time, so a cost falls at once and rises by steps.
fn blend(cost: u32, sample: u32) -> u32 {
    if cost == 0 { sample } else { sample.min(cost.saturating_add(cost / 2 + 1)) }
}

/// Writes the whole cache lines of `data` by `method`, and its two ends as usual.
///
/// The last word is thus written once and last, as by any other write to RAM.
fn write(method: Method, ram: Ram<'_>, offset: usize, data: &[u8]) -> Result<(), Infallible> {
    let part = ram.part(offset, data.len().next_multiple_of(4));
    let Some(part) = part.filter(|part| method != Method::Vector && !is_slow(method, part, data))
    else {
        return ram.write(offset, data);
    };
    let (first, rest) = data.split_at(part.as_ptr().addr().wrapping_neg() % LINE);
    let (lines, last) = rest.split_at((rest.len() - 1) / LINE * LINE);
    part.write(0, first)?;
    // SAFETY: the lines are aligned and inside the window, where no slice is.
    unsafe {
        let to = part.as_ptr().add(first.len());
        if method == Method::String { copy_string(to, lines) } else { copy_past_caches(to, lines) }
    }
    part.write(first.len() + lines.len(), last)
}

/// Zen 3 runs a string instruction eight times slower if it writes just ahead of where it reads.
fn is_slow(method: Method, to: &Ram<'_>, from: &[u8]) -> bool {
    let distance = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
    method == Method::String && (1..32).contains(&distance)
}

/// The stores of a string instruction are unordered among themselves, but stay after every earlier
/// store and before every later one. Each element is atomic, so it moves 8 B and not bytes.
///
/// # Safety
///
/// `to` is aligned to a line, and valid for `lines`, which are whole.
unsafe fn copy_string(to: *mut u8, lines: &[u8]) {
    // SAFETY: it writes exactly those bytes, and assembly may race with the peer's accesses.
    unsafe {
        asm!(
            "rep movsq",
            inout("rdi") to => _,
            inout("rsi") lines.as_ptr() => _,
            inout("rcx") lines.len() / 8 => _,
            options(nostack, preserves_flags),
        );
    }
}

/// Non-temporal stores are unordered. One `sfence` puts earlier writes before them, and another puts
/// them before the last word and any flag that follows. Both pair with the receiver's `acquire`.
///
/// # Safety
///
/// As for [`copy_string`].
unsafe fn copy_past_caches(to: *mut u8, lines: &[u8]) {
    // SAFETY: SSE is part of the target, and the rest is as in `copy_string`.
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
                to = in(reg) to.add(index * LINE),
                from = in(reg) piece.as_ptr(),
                a = out(xmm_reg) _,
                b = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
        }
        x86_64::_mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::window::Memory;

    #[test]
    fn every_method_writes_the_same_bytes_at_any_offset() {
        const SIZE: usize = 4096;
        let data: Vec<u8> = (0..SIZE as u32).map(|i| (i % 251 + 1) as u8).collect();
        let offsets = (0..=LINE).step_by(4).chain([2, SIZE - MIN_LEN, SIZE - 4, usize::MAX - 3]);
        for (offset, len) in
            offsets.flat_map(|at| (MIN_LEN..MIN_LEN + 70).map(move |len| (at, len)))
        {
            let [vector, string, bypass] =
                [Method::Vector, Method::String, Method::Bypass].map(|method| {
                    let (memory, mut bytes) = (Memory::<SIZE>::new(), vec![0; SIZE]);
                    write(method, memory.window(), offset, &data[..len]).unwrap();
                    memory.window().read(0, &mut bytes).unwrap();
                    bytes
                });
            assert!(vector == string && vector == bypass, "{len} B at {offset}");
        }
    }

    #[test]
    fn one_slow_write_does_not_change_the_method_but_several_do() {
        let (mut vector, bypass) = (400, 700);
        assert_eq!([fastest([0; 3]), fastest([vector, 0, bypass])], [Method::Vector; 2]);
        vector = blend(vector, 100_000);
        assert_eq!(fastest([vector, 2000, bypass]), Method::Vector);
        vector = blend(blend(vector, 1400), 1400);
        assert_eq!(fastest([vector, 2000, bypass]), Method::Bypass);
        assert_eq!(fastest([vector, 800, bypass]), Method::String);
        assert_eq!(fastest([blend(vector, 400), 800, bypass]), Method::Vector);
    }
}
