//! Sending and receiving.

use crate::layout::protocol_code;
use crate::link::{Policy, dataflag_wait};
use crate::pointer::{self, handle};
use crate::status::*;
use crate::window::Checked;
use core::ffi::c_void;
use dataflag_core::link::{Receiver, Sender};
use dataflag_core::{Error, Fault};

/// A handle on the sending half of an end.
#[repr(C)]
pub struct dataflag_sender {
    wide: [u64; 12],
    words: [usize; 28],
}
handle!(dataflag_sender => Half<Sender<Checked>>, b"DFsender");

/// A handle on the receiving half of an end.
#[repr(C)]
pub struct dataflag_receiver {
    wide: [u64; 12],
    words: [usize; 28],
}
handle!(dataflag_receiver => Half<Receiver<Checked>>, b"DFreceiv");

/// The state of one direction.
#[repr(C)]
#[derive(Default)]
pub struct dataflag_info {
    /// `sizeof(dataflag_info)`, which you set. Fields that this library lacks stay as they are.
    pub struct_size: usize,
    /// The longest message.
    pub capacity: usize,
    /// The messages that this half has sent, or received.
    pub messages: u64,
    /// A lower bound on those that the receiver has consumed, also after the session has ended.
    pub consumed: u64,
    /// One of `DATAFLAG_PROTOCOL_*`.
    pub protocol: u32,
    /// After `DATAFLAG_ERROR_PEER_ABORTED`: the peer's code.
    pub abort_code: u32,
}

/// A sender or a receiver, and the detail that a status has no room for.
pub(crate) struct Half<T> {
    half: T,
    abort_code: u8,
}

impl<T> Half<T> {
    pub(crate) fn new(half: T) -> Self {
        Self { half, abort_code: 0 }
    }
}

/// Makes `call` on the half in `handle`, under the policy `wait`.
unsafe fn drive<H: pointer::Handle<Value = Half<T>>, T, R>(
    handle: *mut H,
    wait: *const dataflag_wait,
    call: impl FnOnce(&mut T, &mut Policy) -> core::result::Result<R, Error<Failure>>,
) -> Result<R> {
    // SAFETY: the caller keeps the header's rules.
    let (value, mut wait) = unsafe { (pointer::value(handle)?, Policy::new(wait)?) };
    call(&mut value.half, &mut wait).map_err(|error| {
        if let Error::Broken { fault: Fault::PeerAborted(code), .. } = error {
            value.abort_code = code;
        }
        wait.failure(error)
    })
}

/// Sends one message, once a slot is free. `data` is free again on return. `wait` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_send(
    sender: *mut dataflag_sender,
    data: *const c_void,
    len: usize,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let data = pointer::bytes(data, len)?;
        drive(sender, wait, |tx, wait| tx.send(data, wait))
    })
}

/// Like `dataflag_send`, with a value in the flag. The protocol must be `signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_send_immediate(
    sender: *mut dataflag_sender,
    data: *const c_void,
    len: usize,
    immediate: u32,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let data = pointer::bytes(data, len)?;
        drive(sender, wait, |tx, wait| {
            let mut slot = tx.reserve(data.len(), wait)?;
            slot.set_immediate(immediate)?;
            slot.write(data)?;
            slot.commit()
        })
    })
}

/// Waits until the peer has consumed every message. `wait` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_flush(
    sender: *mut dataflag_sender,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive(sender, wait, Sender::flush) })
}

/// Ends this direction. The peer gets every message, and then `DATAFLAG_ERROR_CLOSED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_close(sender: *mut dataflag_sender) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive(sender, core::ptr::null(), |tx, _| tx.close()) })
}

/// Ends the session in both directions, and tells the peer `code`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sender_abort(
    sender: *mut dataflag_sender,
    code: u8,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive(sender, core::ptr::null(), |tx, _| tx.abort(code)) })
}

/// Like `dataflag_sender_abort`, for the task that receives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_receiver_abort(
    receiver: *mut dataflag_receiver,
    code: u8,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive(receiver, core::ptr::null(), |rx, _| rx.abort(code)) })
}

/// Consumes the next message into `buf`, and gives its length. `wait` is optional.
///
/// After `DATAFLAG_ERROR_TOO_LONG`, `len` is the room that it needs. A call that gives no message
/// may still have written to `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_recv(
    receiver: *mut dataflag_receiver,
    buf: *mut c_void,
    room: usize,
    len: *mut usize,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (buf, len) = (pointer::bytes_mut(buf, room)?, pointer::output(len)?);
        drive(receiver, wait, |rx, wait| {
            let result = rx.recv(buf, wait);
            if let Ok(bytes) | Err(Error::TooLong { len: bytes, .. }) = result {
                len.write(bytes);
            }
            result.map(drop)
        })
    })
}

/// Like `dataflag_recv`, and also gives the value in the flag. The protocol must be `signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_recv_immediate(
    receiver: *mut dataflag_receiver,
    buf: *mut c_void,
    room: usize,
    len: *mut usize,
    immediate: *mut u32,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (buf, len) = (pointer::bytes_mut(buf, room)?, pointer::output(len)?);
        let immediate = pointer::output(immediate)?;
        drive(receiver, wait, |rx, wait| {
            let refusal = Error::NoImmediate(rx.protocol());
            let mut message = rx.incoming(wait)?;
            immediate.write(message.immediate().ok_or(refusal)?);
            if *len.write(message.len()) > room {
                return Err(Error::TooLong { len: message.len(), room });
            }
            message.read(0, buf, wait)?;
            message.release(wait)
        })
    })
}

/// Reads the messages as one stream: at least one byte, and as many as have arrived and fit.
///
/// Messages of any length can be read through a small buffer so. `wait` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_read(
    receiver: *mut dataflag_receiver,
    buf: *mut c_void,
    room: usize,
    len: *mut usize,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (buf, len) = (pointer::bytes_mut(buf, room)?, pointer::output(len)?);
        len.write(drive(receiver, wait, |rx, wait| rx.read(buf, wait))?);
        Ok(())
    })
}

/// Shows debuggers that this end is alive while it is busy elsewhere. Polls do so too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_beat(receiver: *mut dataflag_receiver) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive(receiver, core::ptr::null(), |rx, _| rx.beat()) })
}

/// Lets `fill` describe the half in `handle`, in the caller's `info`.
unsafe fn report<H: pointer::Handle<Value = Half<T>>, T>(
    handle: *mut H,
    info: *mut dataflag_info,
    fill: impl FnOnce(&T, &mut dataflag_info),
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules, and has set the size of `info`.
    status(|| unsafe {
        let Half { half, abort_code } = pointer::value(handle)?;
        pointer::check(info)?;
        let struct_size = (*info).struct_size;
        ensure(struct_size >= size_of::<dataflag_info>(), DATAFLAG_ERROR_STRUCT_SIZE)?;
        let abort_code = (*abort_code).into();
        let mut filled = dataflag_info { struct_size, abort_code, ..Default::default() };
        fill(half, &mut filled);
        info.write(filled);
        Ok(())
    })
}

/// Describes the direction that `sender` drives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sender_info(
    sender: *mut dataflag_sender,
    info: *mut dataflag_info,
) -> dataflag_status {
    let fill = |tx: &Sender<Checked>, info: &mut dataflag_info| {
        info.protocol = protocol_code(tx.protocol());
        info.capacity = tx.capacity();
        info.messages = tx.sent();
        info.consumed = tx.consumed();
    };
    // SAFETY: the caller keeps the header's rules.
    unsafe { report(sender, info, fill) }
}

/// Describes the direction that `receiver` drives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_receiver_info(
    receiver: *mut dataflag_receiver,
    info: *mut dataflag_info,
) -> dataflag_status {
    let fill = |rx: &Receiver<Checked>, info: &mut dataflag_info| {
        info.protocol = protocol_code(rx.protocol());
        info.capacity = rx.capacity();
        info.messages = rx.consumed();
        info.consumed = rx.consumed();
    };
    // SAFETY: the caller keeps the header's rules.
    unsafe { report(receiver, info, fill) }
}
