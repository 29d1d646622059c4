//! What the handle of a sender or a receiver holds, and how a call drives it.

use crate::built::Built;
use crate::link::{Policy, dataflag_wait};
use crate::pointer::{self, Handle};
use crate::status::*;
use crate::window::{AccessError, Checked};
use dataflag_core::link::{Receiver, Sender};
use dataflag_core::{Error, Fault};

pub(crate) type Tx = Sender<Checked, Built>;
pub(crate) type Rx = Receiver<Checked, Built>;

/// A sender or a receiver, and what C has to keep for it between calls.
pub(crate) struct Half<T> {
    pub half: T,
    /// The peer's, which a status has no room for.
    pub abort_code: u8,
    /// Whether the sender has a reservation open.
    pub reserved: bool,
    /// How much of the receiver's next message is known to have arrived.
    pub proven: u32,
}

impl<T> Half<T> {
    #[inline(always)]
    pub(crate) fn new(half: T) -> Self {
        Self { half, abort_code: 0, reserved: false, proven: 0 }
    }

    /// The result in C's terms of a call that was made under the policy `wait`.
    #[inline(always)]
    pub(crate) fn result<R>(&mut self, outcome: Outcome<R>, wait: &Policy) -> Result<R> {
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(self.failure(error, wait)),
        }
    }

    #[inline(always)]
    fn failure(&mut self, error: Error<AccessError>, wait: &Policy) -> Failure {
        if let Error::Broken { fault: Fault::PeerAborted(code), .. } = error {
            self.abort_code = code;
        }
        wait.failure(error)
    }
}

/// Makes `call` on the sender in `handle`, which must have no reservation open.
#[inline(always)]
pub(crate) unsafe fn drive_sender(
    handle: *mut impl Handle<Value = Half<Tx>>,
    wait: *const dataflag_wait,
    mut call: impl FnMut(&mut Tx, &mut Policy) -> Outcome,
) -> Result {
    // SAFETY: the caller keeps the header's rules.
    let (sender, mut wait) = unsafe { (pointer::value(handle)?, Policy::new(wait)?) };
    ensure(!sender.reserved, DATAFLAG_ERROR_STATE)?;
    let outcome = merging(
        &mut sender.half,
        #[inline(always)]
        |tx| call(tx, &mut wait),
    );
    sender.result(outcome, &wait)
}

/// Makes `call` on the receiver in `handle`.
#[inline(always)]
pub(crate) unsafe fn drive_receiver<R>(
    handle: *mut impl Handle<Value = Half<Rx>>,
    wait: *const dataflag_wait,
    call: impl FnOnce(&mut Rx, &mut Policy) -> Outcome<R>,
) -> Result<R> {
    // SAFETY: the caller keeps the header's rules.
    let (receiver, mut wait) = unsafe { (pointer::value(handle)?, Policy::new(wait)?) };
    // The call may move on to another message.
    receiver.proven = 0;
    let outcome = call(&mut receiver.half, &mut wait);
    receiver.result(outcome, &wait)
}

/// Makes `call`, with a queue on the stack if the sender writes through callbacks that have none.
#[inline(always)]
pub(crate) fn merging(tx: &mut Tx, mut call: impl FnMut(&mut Tx) -> Outcome) -> Outcome {
    #[cfg(feature = "callbacks")]
    if tx.windows().1.lacks_queue() {
        return Checked::with_queue(tx, |tx| tx.windows().1, &mut call);
    }
    call(tx)
}
