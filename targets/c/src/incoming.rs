//! Reading a message in place, or block by block.

use crate::built::Built;
use crate::link::{Policy, dataflag_wait};
use crate::pointer;
use crate::status::*;
use crate::transfer::dataflag_receiver;
use crate::window::Checked;
use core::{ffi::c_void, ptr};
use dataflag_core::{Error, link::Incoming};

/// A message's length, and where its payload lies in its slot.
///
/// The payload is raw under `signal`. Under `auto` it is for every reservation, and for long
/// messages and those that were committed raw, unless nothing orders writes. Accesses in place
/// get no cache maintenance, and must suit the memory: 32 bits at a time for a device's.
#[repr(C)]
pub struct dataflag_payload {
    /// `sizeof(dataflag_payload)`, which you set.
    pub struct_size: usize,
    /// The message's length.
    pub len: usize,
    /// If it is raw and in memory: its address, which is as aligned as the window, up to 32.
    pub data: *mut c_void,
    /// If it is raw and behind callbacks: its offset, as `put` takes it.
    pub offset: usize,
    /// Nonzero if the payload lies in the slot as it is, with no flags in between.
    pub raw: u32,
    /// For a message that was received under `signal`: the value in its flag.
    pub immediate: u32,
}

impl dataflag_payload {
    pub(crate) fn new(struct_size: usize, len: usize, raw: Option<(&Checked, usize)>) -> Self {
        let (data, offset) = raw.map_or((ptr::null_mut(), 0), |(window, at)| window.locate(at));
        Self { struct_size, len, data, offset, raw: raw.is_some().into(), immediate: 0 }
    }
}

/// Makes `call` on the next message, once that has begun to arrive.
///
/// Its second argument is how much of the message is known to have arrived, which it keeps current.
unsafe fn drive_incoming(
    handle: *mut dataflag_receiver,
    wait: *const dataflag_wait,
    call: impl for<'a> FnOnce(Incoming<'a, Checked, Built>, &mut usize, &mut Policy) -> Outcome,
) -> Result {
    // SAFETY: the caller keeps the header's rules.
    let (receiver, mut wait) = unsafe { (pointer::value(handle)?, Policy::new(wait)?) };
    let mut proven = receiver.proven as usize;
    let outcome = receiver.half.incoming(&mut wait).and_then(|mut message| {
        *message.proven() = proven;
        call(message, &mut proven, &mut wait)
    });
    receiver.proven = proven as u32;
    receiver.result(outcome, &wait)
}

/// Describes the next message, once it has begun to arrive. `wait` is optional.
///
/// The message stays until `dataflag_release` or `dataflag_recv`. If it is raw, all of it has
/// arrived, and a DMA engine may drain it. Do not write to it. What was read in place is known to be
/// the message only once the release has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_peek(
    receiver: *mut dataflag_receiver,
    payload: *mut dataflag_payload,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules, and has set the size of `payload`.
    status(|| unsafe {
        let struct_size = pointer::report_size(payload)?;
        drive_incoming(receiver, wait, |message, _, _| {
            let found = dataflag_payload::new(struct_size, message.len(), message.raw());
            payload
                .write(dataflag_payload { immediate: message.immediate().unwrap_or(0), ..found });
            Ok(())
        })
    })
}

/// Copies bytes of the next message from `offset` on, under any protocol, and gives how many.
///
/// With a `wait`, it fills `buf` up to the message's end. Without one, it copies the blocks that
/// have arrived, or returns `DATAFLAG_AGAIN`. Every byte that it gives is proven. The message stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_peek_at(
    receiver: *mut dataflag_receiver,
    offset: usize,
    buf: *mut c_void,
    room: usize,
    len: *mut usize,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (buf, len) = (pointer::bytes_mut(buf, room)?, pointer::output(len)?);
        drive_incoming(receiver, wait, |mut message, proven, wait| {
            let read = match wait.waits() {
                true => message.read(offset, buf, wait),
                false => message.try_read(offset, buf),
            };
            *proven = *message.proven();
            match read? {
                // Without a policy, this becomes `DATAFLAG_AGAIN`.
                0 if room != 0 && offset < message.len() => return Err(Error::Cancelled),
                read => len.write(read),
            };
            Ok(())
        })
    })
}

/// Consumes the next message, read or not, once all of it has arrived. `wait` is optional.
///
/// A DMA engine that drains it must have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_release(
    receiver: *mut dataflag_receiver,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        drive_incoming(receiver, wait, |message, proven, wait| {
            message.release(wait).map(|()| *proven = 0)
        })
    })
}
