//! Results as codes.

use core::{convert::Infallible, ffi::c_char, num::NonZeroI32};
use dataflag_core::{Error, Fault, HeaderError, Invalid, foreign};

/// What a call did: zero if it is done, one if it should be made again, and negative if it failed.
pub type dataflag_status = i32;

/// Done.
pub const DATAFLAG_OK: dataflag_status = 0;
/// Not yet, and no error: the call had no wait policy, and would have had to wait.
pub const DATAFLAG_AGAIN: dataflag_status = 1;
/// A pointer is null.
pub const DATAFLAG_ERROR_NULL: dataflag_status = -1;
/// A pointer is misaligned.
pub const DATAFLAG_ERROR_ALIGNMENT: dataflag_status = -2;
/// A `struct_size` is too small, or a field that this library does not know is set.
pub const DATAFLAG_ERROR_STRUCT_SIZE: dataflag_status = -3;
/// A setting is outside its limits.
pub const DATAFLAG_ERROR_INVALID: dataflag_status = -4;
/// The handle is not set up, or is used up.
pub const DATAFLAG_ERROR_STATE: dataflag_status = -5;
/// A callback of the window failed, or a window that only puts was read.
pub const DATAFLAG_ERROR_WINDOW: dataflag_status = -6;
/// The window is too small.
pub const DATAFLAG_ERROR_SHORT: dataflag_status = -7;
/// The window's header cannot be used.
pub const DATAFLAG_ERROR_HEADER: dataflag_status = -8;
/// The protocol could deliver wrong data under the guarantees.
pub const DATAFLAG_ERROR_UNSOUND: dataflag_status = -9;
/// This end insists on something other than what the header says.
pub const DATAFLAG_ERROR_MISMATCH: dataflag_status = -10;
/// The message does not fit the slot or the buffer. It is not consumed.
pub const DATAFLAG_ERROR_TOO_LONG: dataflag_status = -11;
/// Only `signal` carries an immediate value.
pub const DATAFLAG_ERROR_NO_IMMEDIATE: dataflag_status = -12;
/// The wait policy's deadline passed. The call can be made again.
pub const DATAFLAG_ERROR_TIMEOUT: dataflag_status = -13;
/// The wait policy cancelled the call. It can be made again.
pub const DATAFLAG_ERROR_CANCELLED: dataflag_status = -14;
/// The sender closed this direction, and all that it sent has been received.
pub const DATAFLAG_ERROR_CLOSED: dataflag_status = -15;
/// The library was built without this protocol or this kind of memory, or for fewer ranks.
pub const DATAFLAG_ERROR_NOT_BUILT: dataflag_status = -16;
/// This protocol encodes the payload, so it cannot be filled in place.
pub const DATAFLAG_ERROR_NOT_RAW: dataflag_status = -17;
/// Less was appended than reserved.
pub const DATAFLAG_ERROR_INCOMPLETE: dataflag_status = -18;
/// A rank that came to join belongs to another job.
pub const DATAFLAG_ERROR_OTHER_JOB: dataflag_status = -19;
/// The wait policy knows that the peer is dead. This and every lower code ends the session.
pub const DATAFLAG_ERROR_PEER_GONE: dataflag_status = -32;
/// The peer restarted.
pub const DATAFLAG_ERROR_RESTARTED: dataflag_status = -33;
/// The peer aborted.
pub const DATAFLAG_ERROR_PEER_ABORTED: dataflag_status = -34;
/// This end aborted.
pub const DATAFLAG_ERROR_ABORTED: dataflag_status = -35;
/// The window reads as all ones.
pub const DATAFLAG_ERROR_LINK_DOWN: dataflag_status = -36;
/// Something cleared or overwrote this end's inbox.
pub const DATAFLAG_ERROR_WIPED: dataflag_status = -37;
/// The peer wrote a length that no slot can hold.
pub const DATAFLAG_ERROR_CORRUPT: dataflag_status = -38;
/// A message was left half written.
pub const DATAFLAG_ERROR_ABANDONED: dataflag_status = -39;
/// The group has failed. `dataflag_group_info` says why, and which rank is to blame.
pub const DATAFLAG_ERROR_GROUP_FAILED: dataflag_status = -40;

/// Why a call is not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure(NonZeroI32);

impl Failure {
    /// The failure with `code`. As that is never zero, a `Result<()>` is the status itself.
    #[inline(always)]
    pub(crate) const fn new(code: dataflag_status) -> Self {
        Self(match NonZeroI32::new(code) {
            Some(code) => code,
            None => NonZeroI32::MIN,
        })
    }
}

pub(crate) type Result<T = ()> = core::result::Result<T, Failure>;

/// The result of a call into the core.
pub(crate) type Outcome<T = ()> = core::result::Result<T, Error<crate::window::AccessError>>;

pub(crate) const INVALID: Failure = Failure::new(DATAFLAG_ERROR_INVALID);
pub(crate) const NOT_BUILT: Failure = Failure::new(DATAFLAG_ERROR_NOT_BUILT);

/// Runs the body of a function.
#[inline(always)]
pub(crate) fn status(body: impl FnOnce() -> Result) -> dataflag_status {
    match body() {
        Ok(()) => DATAFLAG_OK,
        Err(Failure(code)) => code.get(),
    }
}

/// A result of the core in C's terms. Unlike `?`, this is always inlined.
#[inline(always)]
pub(crate) fn converted<T>(
    result: core::result::Result<T, Error<impl Into<Failure>>>,
) -> Result<T> {
    match result {
        Ok(value) => Ok(value),
        Err(error) => Err(Failure::from(error)),
    }
}

/// Fails with `code` unless `condition` holds.
#[inline(always)]
pub(crate) fn ensure(condition: bool, code: dataflag_status) -> Result {
    if condition { Ok(()) } else { Err(Failure::new(code)) }
}

impl From<Invalid> for Failure {
    fn from(_: Invalid) -> Self {
        INVALID
    }
}

impl From<Infallible> for Failure {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

impl<E: Into<Self>> From<Error<E>> for Failure {
    // Inlined, the code that works out an error's details is left out.
    #[inline(always)]
    fn from(error: Error<E>) -> Self {
        Self::new(match error {
            Error::Window(failure) => return failure.into(),
            Error::Header(HeaderError::Short { .. }) => DATAFLAG_ERROR_SHORT,
            Error::Header(_) => DATAFLAG_ERROR_HEADER,
            Error::Unsound(_) => DATAFLAG_ERROR_UNSOUND,
            Error::ProtocolMismatch { .. } | Error::Mismatch { .. } => DATAFLAG_ERROR_MISMATCH,
            Error::TooLong { .. } => DATAFLAG_ERROR_TOO_LONG,
            Error::NoImmediate(_) => DATAFLAG_ERROR_NO_IMMEDIATE,
            Error::NotInPlace => DATAFLAG_ERROR_NOT_RAW,
            Error::Incomplete { .. } => DATAFLAG_ERROR_INCOMPLETE,
            Error::Timeout(_) => DATAFLAG_ERROR_TIMEOUT,
            Error::Cancelled => DATAFLAG_ERROR_CANCELLED,
            Error::Closed => DATAFLAG_ERROR_CLOSED,
            Error::Broken { fault, .. } => match fault {
                Fault::PeerGone => DATAFLAG_ERROR_PEER_GONE,
                Fault::Restarted => DATAFLAG_ERROR_RESTARTED,
                Fault::PeerAborted(_) => DATAFLAG_ERROR_PEER_ABORTED,
                Fault::Aborted(_) => DATAFLAG_ERROR_ABORTED,
                Fault::LinkDown => DATAFLAG_ERROR_LINK_DOWN,
                Fault::Wiped => DATAFLAG_ERROR_WIPED,
                Fault::Abandoned => DATAFLAG_ERROR_ABANDONED,
                _ => DATAFLAG_ERROR_CORRUPT,
            },
            _ => DATAFLAG_ERROR_INVALID,
        })
    }
}

impl<E: Into<Self>> From<foreign::Error<E>> for Failure {
    fn from(error: foreign::Error<E>) -> Self {
        match error {
            foreign::Error::Window(failure) => failure.into(),
            foreign::Error::ShortBuffer(_) => Self::new(DATAFLAG_ERROR_TOO_LONG),
            foreign::Error::Unsound | foreign::Error::Ambiguous => {
                Self::new(DATAFLAG_ERROR_UNSOUND)
            }
            _ => INVALID,
        }
    }
}

/// The name of `status`, such as "DATAFLAG_ERROR_RESTARTED", or "unknown". It is never null.
#[unsafe(no_mangle)]
pub extern "C" fn dataflag_status_name(status: dataflag_status) -> *const c_char {
    macro_rules! names {
        ($($code:ident)+) => {
            match status {
                $($code => concat!(stringify!($code), "\0"),)+
                _ => "unknown\0",
            }
        };
    }
    let name = names! {
        DATAFLAG_OK DATAFLAG_AGAIN DATAFLAG_ERROR_NULL DATAFLAG_ERROR_ALIGNMENT
        DATAFLAG_ERROR_STRUCT_SIZE DATAFLAG_ERROR_INVALID DATAFLAG_ERROR_STATE DATAFLAG_ERROR_WINDOW
        DATAFLAG_ERROR_SHORT DATAFLAG_ERROR_HEADER DATAFLAG_ERROR_UNSOUND DATAFLAG_ERROR_MISMATCH
        DATAFLAG_ERROR_TOO_LONG DATAFLAG_ERROR_NO_IMMEDIATE DATAFLAG_ERROR_TIMEOUT
        DATAFLAG_ERROR_CANCELLED DATAFLAG_ERROR_CLOSED DATAFLAG_ERROR_PEER_GONE
        DATAFLAG_ERROR_RESTARTED DATAFLAG_ERROR_PEER_ABORTED DATAFLAG_ERROR_ABORTED
        DATAFLAG_ERROR_LINK_DOWN DATAFLAG_ERROR_WIPED DATAFLAG_ERROR_CORRUPT
        DATAFLAG_ERROR_ABANDONED DATAFLAG_ERROR_NOT_BUILT DATAFLAG_ERROR_NOT_RAW
        DATAFLAG_ERROR_INCOMPLETE DATAFLAG_ERROR_GROUP_FAILED DATAFLAG_ERROR_OTHER_JOB
    };
    name.as_ptr().cast()
}
