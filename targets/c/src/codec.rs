//! The arithmetic of the proofs, each usable alone.

use crate::pointer::{self, handle};
use crate::status::*;
use crate::window::{Checked, dataflag_window};
use core::ffi::c_void;
use dataflag_core::block::{self, Shape};
use dataflag_core::{checksum::Batch, epoch::Tracker, sentinel, window::Window};

/// A handle that gives out epochs in order, and never zero or all ones.
#[repr(C)]
pub struct dataflag_epochs {
    opaque: [u64; 4],
}
handle!(dataflag_epochs => Tracker, b"DFep");

/// Sets `epochs` up to be 2 to 32 `bits` wide, and to start at `first`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_epochs_init(
    epochs: *mut dataflag_epochs,
    bits: u8,
    first: u32,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { pointer::store(epochs, Tracker::new(bits, first)?) })
}

/// Uses up the next `epoch` for a ring of `slots`.
///
/// `scrub` is nonzero if that slot's next use is in the next cycle of epochs. The receiver must
/// then clear the slot's flags once it has read them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_epochs_next(
    epochs: *mut dataflag_epochs,
    slots: u32,
    epoch: *mut u32,
    scrub: *mut u32,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (epochs, epoch) = (pointer::value(epochs)?, pointer::output(epoch)?);
        pointer::output(scrub)?.write(epochs.wraps_within(slots).into());
        epoch.write(epochs.advance());
        Ok(())
    })
}

/// Fills `block` with payload, zero padding, and the flag of a message of `message_len` bytes.
///
/// The sizes of block and flag are 8 and 4 for half a line of `ll`, 64 and 8 for `line`, 128 and 8
/// for `ll128`, 512 and 32 for `tff`, or your own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_block_encode(
    block: *mut c_void,
    block_size: usize,
    flag_size: usize,
    payload: *const c_void,
    payload_len: usize,
    message_len: u32,
    epoch: u32,
) -> dataflag_status {
    status(|| {
        let shape = Shape::new(block_size, flag_size)?;
        ensure(payload_len <= shape.payload(), DATAFLAG_ERROR_TOO_LONG)?;
        ensure(epoch != 0 && epoch != u32::MAX, DATAFLAG_ERROR_INVALID)?;
        // SAFETY: the caller keeps the header's rules.
        let (block, payload) = unsafe {
            (pointer::bytes_mut(block, block_size)?, pointer::bytes(payload, payload_len)?)
        };
        shape.encode(block, payload, message_len, epoch);
        Ok(())
    })
}

/// Gives the length of the message if `block` carries `epoch`, or returns `DATAFLAG_AGAIN`.
///
/// The payload starts the block. A 4 B flag has no length, and gives zero. `block` must be a
/// snapshot: one atomic load, or a copy made after the flag was seen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_block_decode(
    block: *const c_void,
    block_size: usize,
    flag_size: usize,
    epoch: u32,
    message_len: *mut u32,
) -> dataflag_status {
    status(|| {
        let shape = Shape::new(block_size, flag_size)?;
        // SAFETY: the caller keeps the header's rules.
        let (block, message_len) =
            unsafe { (pointer::bytes(block, block_size)?, pointer::output(message_len)?) };
        let (_, len) = shape.decode(block, epoch).ok_or(Failure::new(DATAFLAG_AGAIN))?;
        message_len.write(len.unwrap_or(0));
        Ok(())
    })
}

/// A handle on the checksum of one batch.
#[repr(C)]
pub struct dataflag_checksum {
    opaque: [u64; 4],
}
handle!(dataflag_checksum => Batch, b"DFcs");

/// Starts the checksum of a batch from a message of `message_len` bytes in `epoch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_checksum_init(
    checksum: *mut dataflag_checksum,
    epoch: u32,
    message_len: usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { pointer::store(checksum, Batch::new(epoch, message_len)) })
}

/// Adds bytes that start `offset` bytes into the message, a multiple of 4. Any order will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_checksum_add(
    checksum: *mut dataflag_checksum,
    offset: usize,
    data: *const c_void,
    len: usize,
) -> dataflag_status {
    status(|| {
        ensure(offset.is_multiple_of(4), DATAFLAG_ERROR_INVALID)?;
        // SAFETY: the caller keeps the header's rules.
        unsafe { pointer::value(checksum)?.add(offset, pointer::bytes(data, len)?) };
        Ok(())
    })
}

/// Gives the checksum of what was added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_checksum_finish(
    checksum: *mut dataflag_checksum,
    sum: *mut u64,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        unsafe { pointer::output(sum)?.write(pointer::value(checksum)?.finish()) };
        Ok(())
    })
}

/// Checks that `len` bytes are whole units, whose last words are probed.
fn check_units(len: usize, unit: usize) -> Result {
    let valid = (4..=block::MAX_SIZE).contains(&unit) && unit.is_power_of_two();
    ensure(valid && len & (unit - 1) == 0, DATAFLAG_ERROR_INVALID)
}

/// The block that `escape` and `unescape` work on.
unsafe fn units<'a>(block: *mut c_void, len: usize, unit: usize) -> Result<&'a mut [u8]> {
    check_units(len, unit)?;
    ensure(len <= block::MAX_SIZE, DATAFLAG_ERROR_TOO_LONG)?;
    // SAFETY: the caller keeps the header's rules.
    unsafe { pointer::bytes_mut(block, len) }
}

/// Masks the last word of each `unit` of `block`, so that it can be seen to arrive.
///
/// `unit` is a power of two from 4 up, and the block is whole units and at most 512 B. The
/// receiver needs the `mask`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sentinel_escape(
    block: *mut c_void,
    len: usize,
    unit: usize,
    mask: *mut u32,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (block, mask) = unsafe { (units(block, len, unit)?, pointer::output(mask)?) };
        mask.write(sentinel::escape(block, unit));
        Ok(())
    })
}

/// Undoes `dataflag_sentinel_escape`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sentinel_unescape(
    block: *mut c_void,
    len: usize,
    unit: usize,
    mask: u32,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        sentinel::unescape(unsafe { units(block, len, unit) }?, 0, unit, mask);
        Ok(())
    })
}

/// The `len` bytes at `offset` of a window, which are whole units.
unsafe fn probed(
    window: *const dataflag_window,
    offset: usize,
    len: usize,
    unit: usize,
) -> Result<Checked> {
    check_units(len, unit)?;
    ensure(offset.is_multiple_of(4), DATAFLAG_ERROR_INVALID)?;
    // SAFETY: the caller keeps the header's rules.
    unsafe { Checked::readable(window) }?
        .part(offset, len)
        .ok_or(Failure::new(DATAFLAG_ERROR_SHORT))
}

/// Presets the probed words of `len` bytes at `offset`. On return, the sender may be told to write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sentinel_reset(
    window: *const dataflag_window,
    offset: usize,
    len: usize,
    unit: usize,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let range = unsafe { probed(window, offset, len, unit) }?;
        sentinel::reset(&range, 0, len, unit)?;
        // Finish the reset before the caller lets the writer reuse the range. Pairs with the
        // writer's barrier after it reads that permission.
        range.complete()?;
        Ok(())
    })
}

/// Copies `len` bytes at `offset` to `buf` if every unit has arrived, or returns `DATAFLAG_AGAIN`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sentinel_read(
    window: *const dataflag_window,
    offset: usize,
    buf: *mut c_void,
    len: usize,
    unit: usize,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (range, buf) =
            unsafe { (probed(window, offset, len, unit)?, pointer::bytes_mut(buf, len)?) };
        ensure(sentinel::arrived(&range, 0, len, unit)?, DATAFLAG_AGAIN)?;
        range.read(0, buf)?;
        // Read the copy before the proofs again: a link that died meanwhile filled it with ones, and
        // shows no proof now. No barrier pairs with this.
        range.acquire()?;
        ensure(sentinel::arrived(&range, 0, len, unit)?, DATAFLAG_AGAIN)
    })
}
