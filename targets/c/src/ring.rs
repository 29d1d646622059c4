//! Rings in the caller's own memory map, without a link.

use crate::built::Built;
use crate::layout::{self, dataflag_layout};
use crate::pointer::{self, Settings, handle};
use crate::status::*;
use crate::window::{Checked, dataflag_window};
use core::ffi::c_void;
use dataflag_core::foreign::{self, Counts, Format};
use dataflag_core::ring::{Reader, Writer};
use dataflag_core::window::{Order, Window};

/// A handle that writes messages to a ring.
///
/// There is no header, handshake or credit. Set the reader up before the first write, give both
/// ends one layout and the same guarantees, and stay no more than `slots` messages ahead.
#[repr(C)]
pub struct dataflag_ring_writer {
    wide: [u64; 8],
    words: [usize; 16],
}
handle!(dataflag_ring_writer => Writer<Checked, Built>, b"DFwr");

/// A handle that reads messages from a ring.
#[repr(C)]
pub struct dataflag_ring_reader {
    wide: [u64; 8],
    words: [usize; 16],
}
handle!(dataflag_ring_reader => Reader<Checked, Built>, b"DFrd");

/// Sets `writer` up on the ring at the start of `window`. An unsound choice is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_ring_writer_init(
    writer: *mut dataflag_ring_writer,
    window: *const dataflag_window,
    layout: *const dataflag_layout,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (window, layout) = (Checked::new(window)?, layout::checked(layout)?);
        let stated = window.guarantees();
        // No handshake could tell the reader that this end's stores are narrower than stated.
        let is_sound = window.outbound() == stated || stated.order() == Order::Ordered;
        ensure(is_sound, DATAFLAG_ERROR_UNSOUND)?;
        pointer::store(writer, Writer::new(window, &layout, stated)?)
    })
}

/// Publishes the next message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_ring_write(
    writer: *mut dataflag_ring_writer,
    data: *const c_void,
    len: usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { Ok(pointer::value(writer)?.write(pointer::bytes(data, len)?)?) })
}

/// Empties the ring at the start of `window`, and sets `reader` up on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_ring_reader_init(
    reader: *mut dataflag_ring_reader,
    window: *const dataflag_window,
    layout: *const dataflag_layout,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        pointer::check(reader)?;
        let (window, layout) = (Checked::readable(window)?, layout::checked(layout)?);
        pointer::store(reader, Reader::new(window, &layout, window.guarantees())?)
    })
}

/// Consumes the next message into `buf` and gives its length, or returns `DATAFLAG_AGAIN`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_ring_read(
    reader: *mut dataflag_ring_reader,
    buf: *mut c_void,
    room: usize,
    len: *mut usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (buf, len) = (pointer::bytes_mut(buf, room)?, pointer::output(len)?);
        len.write(pointer::value(reader)?.try_read(buf)?.ok_or(Failure::new(DATAFLAG_AGAIN))?);
        Ok(())
    })
}

/// Blocks that existing hardware writes in a layout of its own, with a counter in each.
#[repr(C)]
pub struct dataflag_foreign_format {
    /// `sizeof(dataflag_foreign_format)`.
    pub struct_size: usize,
    /// The size of a block: a power of two from 8 up.
    pub block_size: usize,
    /// Where its little-endian flag starts.
    pub flag_offset: usize,
    /// The flag's width: 1, 2, 4 or 8 bytes.
    pub flag_size: usize,
    /// The flag's first value, which may be zero.
    pub first: u64,
    /// What it grows by. By default 1.
    pub step: u64,
    /// Nonzero if it grows with each lap of the ring, like a phase tag, and not with each block.
    pub counts_laps: u64,
}

impl Settings for dataflag_foreign_format {}

/// A handle that reads a ring of foreign blocks.
#[repr(C)]
pub struct dataflag_foreign_reader {
    wide: [u64; 8],
    words: [usize; 20],
}
handle!(dataflag_foreign_reader => foreign::Reader<Checked>, b"DFfo");

/// Sets `reader` up on the blocks that fill `window`, whose guarantees are the hardware's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_foreign_init(
    reader: *mut dataflag_foreign_reader,
    window: *const dataflag_window,
    format: *const dataflag_foreign_format,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (window, given) = (Checked::readable(window)?, pointer::settings(format)?);
        let counts = if given.counts_laps == 0 { Counts::Blocks } else { Counts::Laps };
        let format = Format::new(given.block_size, given.flag_offset, given.flag_size);
        let format = format.counting(counts, given.first, given.step.max(1));
        pointer::store(reader, foreign::Reader::new(window, format, window.guarantees())?)
    })
}

/// Makes every block stale. Call it before the hardware starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_foreign_reset(
    reader: *mut dataflag_foreign_reader,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| Ok(unsafe { pointer::value(reader) }?.reset()?))
}

/// Copies the next block, flag included, to `buf`, or returns `DATAFLAG_AGAIN`.
///
/// With less `room` than a block it returns `DATAFLAG_ERROR_TOO_LONG`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_foreign_read(
    reader: *mut dataflag_foreign_reader,
    buf: *mut c_void,
    room: usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        ensure(pointer::value(reader)?.try_read(pointer::bytes_mut(buf, room)?)?, DATAFLAG_AGAIN)
    })
}
