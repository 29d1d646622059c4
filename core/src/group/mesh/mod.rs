//! The mesh: a link with every peer, how ranks come together on it, and how it fails.
//!
//! It knows nothing of algorithms. An [`Operation`] sends and receives, and when it has to wait,
//! [`stall`] looks for a reason.

mod join;
mod meeting;
mod operation;
mod record;
mod roll_call;
mod stall;

pub use join::Join;
pub(super) use operation::{Halt, Operation, Outcome, others};
pub use stall::Watch;
pub(super) use stall::block_on;

use super::agree::Agreement;
use super::{Argument, Call, Cause, Error, Failure, Op, State, experts};
use crate::link::{Receiver, Sender};
use crate::protocol::LlOrChecksum;
use crate::ring::{Reader, Writer};
use crate::wire::group as wire;
use crate::{Fault, window::Window};

/// The most data that travels inside an opening, and that is copied out of a slot to be worked on
/// while it is still in the cache.
pub(super) const STAGE: usize = 2048;
/// The longest opening. Longer data goes in a message of its own, and is copied once less.
pub(super) const OPENING: usize = Call::SIZE + STAGE;
/// The bytes of partial results that a rank can hold outside its caller's buffers.
pub(super) const SCRATCH: usize = 4096;

/// An entry for each peer of a group of at most `N` ranks.
#[cfg(not(feature = "alloc"))]
pub(super) type List<T, const N: usize> = heapless::Vec<T, N>;
/// An entry for each peer. On the heap, a group stays small enough for any thread's stack.
#[cfg(feature = "alloc")]
pub(super) type List<T, const N: usize> = alloc::vec::Vec<T>;

/// `N` bytes that start a cache line.
#[repr(align(64))]
pub(super) struct Aligned<const N: usize>(pub [u8; N]);

/// What a rank keeps for one peer.
pub(super) struct Peer<W, P> {
    pub rank: usize,
    pub tx: Sender<W, P>,
    pub rx: Receiver<W, P>,
    pub records: record::Records<W>,
    /// `None` where `ll` is unsound.
    pub lla2a: Option<(Writer<W, LlOrChecksum>, Reader<W, LlOrChecksum>)>,
    pub agreement: Agreement,
    pub experts: experts::Cursors,
}

/// Where a rank stands. It goes between the first two until it fails, and then stays failed.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Idle,
    /// In an operation. A rank that begins another from here has leaked the first one unfinished.
    Busy,
    Failed(Failure),
}

impl Phase {
    pub(super) fn failure(&self) -> Option<Failure> {
        if let Self::Failed(failure) = *self { Some(failure) } else { None }
    }
}

/// What a rank keeps for itself.
pub(super) struct Member<W> {
    pub inbox: W,
    pub rank: usize,
    pub ranks: usize,
    /// The digest of the lives that make up this group.
    pub roster: u32,
    /// Whether every rank offers the format's extensions.
    pub extended: bool,
    /// The most data in a message: a slot's worth of whole elements.
    pub message_size: usize,
    pub phase: Phase,
    /// The present operation, or the last.
    pub call: Call,
    pub refused: Refused,
    /// The bytes of callers' data that have been sent.
    pub payload: u64,
    pub stage: Aligned<OPENING>,
}

/// The calls whose arguments were refused since the last operation.
#[derive(Clone, Copy, Default)]
pub(super) struct Refused {
    pub count: u16,
    /// A bit for each [`Op`] among them.
    ops: u16,
}

impl Refused {
    /// How many operation numbers a call of `op` skips.
    ///
    /// Peers whose arguments were accepted are still in the call that this rank skipped. Its number
    /// is skipped too, or they would take this rank's next call of the same kind for it.
    #[inline]
    fn skipped_by(self, op: Option<Op>) -> u64 {
        if op.is_some_and(|op| self.ops >> op as u16 & 1 == 1) { self.count.into() } else { 0 }
    }
}

impl<W: Window> Member<W> {
    /// Notes that a call of `op` was refused for `argument`, and gives the error for it.
    #[cold]
    pub(super) fn refuse(&mut self, op: Op, argument: Argument) -> Error<W::Error> {
        self.count_refusal(op);
        Error::Argument(argument)
    }

    pub(super) fn count_refusal(&mut self, op: Op) {
        if self.extended {
            self.refused.count = self.refused.count.saturating_add(1);
            self.refused.ops |= 1 << op as u16;
        }
    }

    #[inline(always)]
    fn show(&self, state: State) -> Result<(), W::Error> {
        self.inbox.store(wire::STATE, state as u32)
    }

    /// Shows debuggers the operation that has begun.
    #[inline(always)]
    pub(super) fn show_call(&self) -> Result<(), W::Error> {
        // A wider copy would have to wait for the stores that have just made these bytes.
        for (index, field) in self.call.to_bytes().as_chunks::<8>().0.iter().enumerate() {
            self.inbox.write(wire::CALL + index * 8, field)?;
        }
        self.show(State::Busy)
    }

    /// Ends the group for `failure`, and tells debuggers and every peer. Returns the failure that
    /// counts, which is the first.
    #[cold]
    fn fail<P>(&mut self, peers: &[Peer<W, P>], failure: Failure) -> Failure {
        if let Phase::Failed(first) = self.phase {
            return first;
        }
        trace!("rank {} leaves its group: {}", self.rank, failure);
        self.phase = Phase::Failed(failure);
        let lost = matches!(failure.cause, Cause::Broken(Fault::Wiped | Fault::LinkDown));
        // Memory that was wiped or went away is no longer this rank's to write.
        if !lost || failure.witness != self.rank {
            // The caller must hear of this failure, and not of one in passing it on.
            let _ = show_failure(&self.inbox, failure);
            for peer in peers {
                let _ = peer.records.write_notice(failure);
            }
        }
        failure
    }

    /// Ends the group by this rank's own fault, unless it has ended.
    #[cold]
    pub(super) fn abandon<P>(&mut self, peers: &[Peer<W, P>]) -> Failure {
        let Self { rank, call, .. } = *self;
        self.fail(peers, Failure { rank, cause: Cause::Abandoned, witness: rank, call })
    }
}

/// Shows debuggers why the owner of `inbox` has left its group.
fn show_failure<W: Window>(inbox: &W, failure: Failure) -> Result<(), W::Error> {
    inbox.write(wire::FAILURE, &failure.to_bytes(0))?;
    inbox.store(wire::STATE, State::Failed as u32)?;
    // Writes these back from a cache that is not coherent, where a debugger would not see them.
    inbox.complete()
}
