//! Why a GPU group ended.

use super::{Call, read_wide};
use dataflag_core::window::Window;
use dataflag_core::wire::gpu::*;
use std::{convert::Infallible, fmt};

/// What ended a GPU group, and which rank is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What happened.
    pub cause: Cause,
    /// The rank to blame.
    pub rank: usize,
    /// The rank whose kernel found it.
    pub witness: usize,
    /// How many operations the witness had completed.
    pub completed: u32,
    /// The witness's call, or if ranks disagree, that of most.
    call: Call,
    /// The blamed rank's call if ranks disagree, and its number of rows if they did not fit.
    theirs: u64,
}

/// What a [`Failure`]'s rank did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Its process died, or it dropped or aborted its group.
    Gone,
    /// It did not make the call in time.
    Timeout,
    /// It made another call.
    Disagrees,
    /// It had too little room for the rows of a dispatch.
    Overflow,
    /// Its choices of experts were invalid, or its origins were not those of the dispatch.
    Routing,
}

impl Failure {
    /// The failure in a rank's `report`, if it has one.
    pub(crate) fn read<W: Window>(report: &W, at: usize) -> Result<Option<Self>, W::Error> {
        let at = at + REPORT_FAILURE;
        let [cause, rank, witness, _] = report.load(at + FAILURE_VERDICT)?.to_le_bytes();
        let cause = match cause {
            0 => return Ok(None),
            CAUSE_TIMEOUT => Cause::Timeout,
            CAUSE_DISAGREES => Cause::Disagrees,
            CAUSE_OVERFLOW => Cause::Overflow,
            CAUSE_ROUTING => Cause::Routing,
            _ => Cause::Gone,
        };
        // Orders the verdict before the details. Pairs with the kernel's release of the verdict.
        report.acquire()?;
        Ok(Some(Self {
            cause,
            rank: rank.into(),
            witness: witness.into(),
            completed: report.load(at + FAILURE_COMPLETED)?,
            call: Call(read_wide(report, at + FAILURE_CALL)?),
            theirs: read_wide(report, at + FAILURE_THEIRS)?,
        }))
    }

    /// The failure in a report that is in memory.
    pub(crate) fn of(report: &impl Window<Error = Infallible>) -> Option<Self> {
        let Ok(failure) = Self::read(report, 0);
        failure
    }

    /// Whether a rank's arguments are to blame, and not its absence.
    pub(crate) fn is_misuse(&self) -> bool {
        !matches!(self.cause, Cause::Gone | Cause::Timeout)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, witness, call, .. } = *self;
        let theirs = Call(self.theirs);
        write!(f, "the GPU group failed in operation {}: ", u64::from(self.completed) + 1)?;
        match self.cause {
            Cause::Gone => {
                write!(f, "rank {rank} died, left or aborted, and is missing from {call}")
            }
            Cause::Timeout => {
                write!(f, "rank {witness} timed out waiting for rank {rank} in {call}")
            }
            Cause::Disagrees if theirs.refused() != call.refused() => write!(
                f,
                "rank {rank} is out of step: {} of its calls were refused, and {} of the others'",
                theirs.refused(),
                call.refused()
            ),
            Cause::Disagrees => write!(f, "rank {rank} called {theirs}, and the others {call}"),
            Cause::Overflow => {
                write!(f, "rank {rank} has no room for the {} rows of its experts", self.theirs)
            }
            Cause::Routing if rank == witness => write!(
                f,
                "rank {rank} gave {call} an expert that does not exist or is repeated, or choices or origins that no dispatch had"
            ),
            Cause::Routing => write!(
                f,
                "in {call}, rank {rank} repeated an expert, or returned other rows than rank {witness} chose"
            ),
        }
    }
}

impl std::error::Error for Failure {}
