//! Sending and receiving.

use crate::half::{Half, Rx, Tx, drive_receiver, drive_sender};
use crate::layout::protocol_code;
use crate::link::dataflag_wait;
use crate::pointer::{self, handle};
use crate::status::*;
use core::{ffi::c_void, ops::Deref};
use dataflag_core::Error;

/// A handle on the sending half of an end.
#[repr(C)]
pub struct dataflag_sender {
    wide: [u64; 12],
    words: [usize; 28],
}
handle!(dataflag_sender => Half<Tx>, b"DFtx");

/// A handle on the receiving half of an end.
#[repr(C)]
pub struct dataflag_receiver {
    wide: [u64; 12],
    words: [usize; 28],
}
handle!(dataflag_receiver => Half<Rx>, b"DFrx");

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
        drive_sender(
            sender,
            wait,
            #[inline(always)]
            |tx, wait| tx.send(data, wait),
        )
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
        drive_sender(sender, wait, |tx, wait| {
            let mut slot = tx.reserve(data.len(), wait)?;
            slot.set_immediate(immediate)?;
            slot.write(data)?;
            slot.commit()
        })
    })
}

/// A part of a message.
#[repr(C)]
pub struct dataflag_piece {
    /// Its bytes.
    pub data: *const c_void,
    /// How many there are.
    pub len: usize,
}

/// A [`dataflag_piece`] that has been checked.
#[repr(transparent)]
struct Piece(dataflag_piece);

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the caller keeps the header's rules.
        unsafe { pointer::bytes(self.0.data, self.0.len) }.unwrap_or_default()
    }
}

/// Sends `count` pieces of any length, one after another, as one message. `wait` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_send_vectored(
    sender: *mut dataflag_sender,
    pieces: *const dataflag_piece,
    count: usize,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let pieces = pointer::array(pieces.cast::<Piece>(), count)?;
        for Piece(piece) in pieces {
            pointer::bytes(piece.data, piece.len)?;
        }
        drive_sender(sender, wait, |tx, wait| tx.send_vectored(pieces, wait))
    })
}

/// Waits until the peer has consumed every message. `wait` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_flush(
    sender: *mut dataflag_sender,
    wait: *const dataflag_wait,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive_sender(sender, wait, Tx::flush) })
}

/// Ends this direction. The peer gets every message, and then `DATAFLAG_ERROR_CLOSED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_close(sender: *mut dataflag_sender) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive_sender(sender, core::ptr::null(), |tx, _| tx.close()) })
}

/// Ends the session in both directions, and tells the peer `code`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_sender_abort(
    sender: *mut dataflag_sender,
    code: u8,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive_sender(sender, core::ptr::null(), |tx, _| tx.abort(code)) })
}

/// Like `dataflag_sender_abort`, for the task that receives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_receiver_abort(
    receiver: *mut dataflag_receiver,
    code: u8,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive_receiver(receiver, core::ptr::null(), |rx, _| rx.abort(code)) })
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
        drive_receiver(receiver, wait, |rx, wait| {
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
        drive_receiver(receiver, wait, |rx, wait| {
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
        len.write(drive_receiver(receiver, wait, |rx, wait| rx.read(buf, wait))?);
        Ok(())
    })
}

/// Shows debuggers that this end is alive while it is busy elsewhere. Polls do so too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_beat(receiver: *mut dataflag_receiver) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { drive_receiver(receiver, core::ptr::null(), |rx, _| rx.beat()) })
}

/// Lets `fill` describe the half in `handle`, in the caller's `info`.
unsafe fn report<H: pointer::Handle<Value = Half<T>>, T>(
    handle: *mut H,
    info: *mut dataflag_info,
    fill: impl FnOnce(&T, &mut dataflag_info),
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules, and has set the size of `info`.
    status(|| unsafe {
        let Half { half, abort_code, .. } = pointer::value(handle)?;
        let struct_size = pointer::report_size(info)?;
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
    let fill = |tx: &Tx, info: &mut dataflag_info| {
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
    let fill = |rx: &Rx, info: &mut dataflag_info| {
        info.protocol = protocol_code(rx.protocol());
        info.capacity = rx.capacity();
        info.messages = rx.consumed();
        info.consumed = rx.consumed();
    };
    // SAFETY: the caller keeps the header's rules.
    unsafe { report(receiver, info, fill) }
}
