//! Writing a message in pieces, or in place.

use crate::built::Built;
use crate::half::{drive_sender, merging};
use crate::incoming::dataflag_payload;
use crate::link::{Policy, dataflag_wait};
use crate::pointer::{self, handle};
use crate::status::*;
use crate::transfer::dataflag_sender;
use crate::window::Checked;
use core::{ffi::c_void, ptr};
use dataflag_core::link::{Reservation, Suspended};

/// A handle on a slot that is reserved for a message.
///
/// Until it is committed or cancelled, the sender's other calls return `DATAFLAG_ERROR_STATE`.
#[repr(C)]
pub struct dataflag_reservation {
    wide: [u64; 76],
    words: [usize; 8],
}
handle!(dataflag_reservation => Suspended, b"DFrs");

type Slot<'a> = Reservation<'a, Checked, Built>;

/// Makes `call` on the reservation in `handle`, which ends if `call` takes it.
unsafe fn drive_slot(
    sender: *mut dataflag_sender,
    handle: *mut dataflag_reservation,
    mut call: impl FnMut(&mut Option<Slot<'_>>) -> Outcome,
) -> Result {
    // SAFETY: the caller keeps the header's rules.
    let (sender, suspended, never) =
        unsafe { (pointer::value(sender)?, pointer::value(handle)?, Policy::new(ptr::null())?) };
    ensure(sender.reserved, DATAFLAG_ERROR_STATE)?;
    let mut is_open = None;
    let outcome = merging(&mut sender.half, |tx| {
        let Some(slot) = Reservation::resume(tx, suspended) else { return Ok(()) };
        let mut slot = Some(slot);
        let outcome = call(&mut slot);
        is_open = Some(slot.is_some());
        if let Some(slot) = slot {
            *suspended = slot.suspend();
        }
        outcome
    });
    sender.reserved = is_open.ok_or(Failure::new(DATAFLAG_ERROR_STATE))?;
    if !sender.reserved {
        // SAFETY: as above.
        unsafe { pointer::clear(handle) }?;
    }
    sender.result(outcome, &never)
}

/// Reserves a slot for a message of `len` bytes, once one is free. `payload` and `wait` are optional.
///
/// Then either call `dataflag_append` and `dataflag_commit`, under any protocol; or, if `payload`
/// says that it is raw, fill it in place in any order and call `dataflag_commit_raw`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_reserve(
    sender: *mut dataflag_sender,
    reservation: *mut dataflag_reservation,
    len: usize,
    payload: *mut dataflag_payload,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules, and has set the size of `payload`.
    status(|| unsafe {
        pointer::check(reservation)?;
        let struct_size =
            (!payload.is_null()).then(|| pointer::report_size(payload)).transpose()?;
        let mut stored = Ok(());
        drive_sender(sender, wait, |tx, wait| {
            let slot = tx.reserve(len, wait)?;
            if let Some(struct_size) = struct_size {
                payload.write(dataflag_payload::new(struct_size, len, slot.raw()));
            }
            stored = pointer::store(reservation, slot.suspend());
            Ok(())
        })?;
        stored?;
        pointer::value(sender)?.reserved = true;
        Ok(())
    })
}

/// Appends bytes to the message. Every whole block leaves at once, except the message's last.
///
/// After `DATAFLAG_ERROR_TOO_LONG` nothing was appended, and the reservation goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_append(
    sender: *mut dataflag_sender,
    reservation: *mut dataflag_reservation,
    data: *const c_void,
    len: usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let data = pointer::bytes(data, len)?;
        drive_slot(sender, reservation, |slot| {
            slot.iter_mut().try_for_each(|slot| slot.write(data))
        })
    })
}

/// Sets the value that the message carries in its flag. The protocol must be `signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_set_immediate(
    sender: *mut dataflag_sender,
    reservation: *mut dataflag_reservation,
    immediate: u32,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        drive_slot(sender, reservation, |slot| {
            slot.iter_mut().try_for_each(|slot| slot.set_immediate(immediate))
        })
    })
}

/// Publishes a message all of which was appended. If it fails, it has cancelled the reservation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_commit(
    sender: *mut dataflag_sender,
    reservation: *mut dataflag_reservation,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        drive_slot(sender, reservation, |slot| slot.take().map_or(Ok(()), Slot::commit))
    })
}

/// Publishes the first `len` bytes that were filled in place: at most as many as were reserved.
/// If it fails, it has cancelled the reservation.
///
/// Those writes must be complete, or be ones that the window orders as it does the library's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_commit_raw(
    sender: *mut dataflag_sender,
    reservation: *mut dataflag_reservation,
    len: usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        drive_slot(sender, reservation, |slot| {
            slot.take().map_or(Ok(()), |slot| slot.commit_raw_prefix(len))
        })
    })
}

/// Frees the slot. If an appended block has already left, that aborts the session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_cancel_reservation(
    sender: *mut dataflag_sender,
    reservation: *mut dataflag_reservation,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        drive_slot(sender, reservation, |slot| {
            *slot = None;
            Ok(())
        })
    })
}
