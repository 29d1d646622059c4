//! Why a group's operation fails, and which rank is to blame.

use super::Call;
use crate::{Awaited, Fault, wire::group as wire, word};
use core::{convert::Infallible, fmt};

/// Why a call on a group failed. `E` is the [`Window::Error`](crate::window::Window::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error<E = Infallible> {
    /// The window, its header or its protocol cannot be used, or joining was cancelled.
    Link(crate::Error<E>),
    /// An argument is wrong. Nothing was sent, and the group goes on.
    ///
    /// If the next call is of the same operation, the refused call still counts. If every rank was
    /// refused, the group goes on. If only some were, that call fails as a disagreement, so data of
    /// different calls is never mixed.
    Argument(Argument),
    /// The deadline passed before every rank had joined. The call can be made again.
    #[non_exhaustive]
    NotJoined {
        /// The first rank that is missing.
        rank: usize,
        /// How many are.
        missing: usize,
    },
    /// The group has failed, and every later call fails the same way. Join again to go on.
    Failed(Failure),
    /// A rank that came to join belongs to another [job](super::Join::set_job).
    #[non_exhaustive]
    OtherJob {
        /// That rank.
        rank: usize,
    },
}

impl<E> Error<E> {
    /// The same error for another type of window.
    pub fn map_window<F>(self, map: impl FnOnce(E) -> F) -> Error<F> {
        match self {
            Self::Link(error) => Error::Link(error.map_window(map)),
            Self::Argument(argument) => Error::Argument(argument),
            Self::NotJoined { rank, missing } => Error::NotJoined { rank, missing },
            Self::Failed(failure) => Error::Failed(failure),
            Self::OtherJob { rank } => Error::OtherJob { rank },
        }
    }

    pub(super) fn window(error: E) -> Self {
        Self::Link(crate::Error::Window(error))
    }
}

impl<E> From<crate::Error<E>> for Error<E> {
    fn from(error: crate::Error<E>) -> Self {
        Self::Link(error)
    }
}

impl<E> From<Argument> for Error<E> {
    fn from(argument: Argument) -> Self {
        Self::Argument(argument)
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link(error) => error.fmt(f),
            Self::Argument(argument) => argument.fmt(f),
            Self::NotJoined { rank, missing: ..=1 } => {
                write!(f, "timed out waiting for rank {rank} to join")
            }
            Self::NotJoined { rank, missing } => {
                write!(f, "timed out waiting for rank {rank} and {} more to join", missing - 1)
            }
            Self::Failed(failure) => failure.fmt(f),
            Self::OtherJob { rank } => {
                write!(f, "rank {rank} belongs to another job; give each job a window of its own")
            }
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for Error<E> {}

/// An argument outside its limits.
///
/// Where the limit is no range, `name` is the rule that was broken, and `min` is above `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Argument {
    /// Which one.
    pub name: &'static str,
    /// Its value.
    pub value: i64,
    /// The least that it may be.
    pub min: i64,
    /// The most that it may be.
    pub max: i64,
}

impl Argument {
    /// Fails unless `value` is from `min` to `max`.
    #[inline(always)]
    pub(super) const fn within(
        name: &'static str,
        value: usize,
        min: usize,
        max: usize,
    ) -> Result<(), Self> {
        const fn signed(value: usize) -> i64 {
            if value as u64 > i64::MAX as u64 { i64::MAX } else { value as i64 }
        }
        if min <= value && value <= max {
            return Ok(());
        }
        Err(Self { name, value: signed(value), min: signed(min), max: signed(max) })
    }

    /// An argument that breaks `rule`, which is a whole sentence.
    pub(super) const fn rule(rule: &'static str) -> Self {
        Self { name: rule, value: 0, min: 1, max: 0 }
    }

    /// Fails unless `value` is `needed`.
    #[inline(always)]
    pub(super) const fn equal(name: &'static str, value: usize, needed: usize) -> Result<(), Self> {
        Self::within(name, value, needed, needed)
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { name, min, max, .. } if min > max => f.write_str(name),
            Self { name, value, min, max } if min == max => {
                write!(f, "{name} must be {min}, not {value}")
            }
            Self { name, value, min, max } => {
                write!(f, "{name} must be from {min} to {max}, not {value}")
            }
        }
    }
}

impl core::error::Error for Argument {}

/// What ended a group. The rank that finds it tells all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Failure {
    /// The rank to blame.
    pub rank: usize,
    /// What it did.
    pub cause: Cause,
    /// The rank that found out.
    pub witness: usize,
    /// The operation that the witness was in.
    pub call: Call,
}

/// What a rank did that ended its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// It made this call instead.
    Disagrees(Call),
    /// It had not called the operation when the deadline passed.
    Absent,
    /// It had called the operation, but not done its part when the deadline passed. The witness
    /// alone knows what it last waited for.
    Stalled(Option<Awaited>),
    /// It cancelled the operation, dropped it unfinished, or aborted.
    Abandoned,
    /// It has too few rows for the tokens that were dispatched to it.
    Overflow,
    /// It died or restarted, or the link to it failed.
    Broken(Fault),
}

impl Failure {
    /// Its bytes on the wire.
    pub(super) const SIZE: usize = wire::FAILURE_CHECK + 4;

    /// The failure under a check word that `key` goes into, so that it needs no order to arrive in.
    pub(super) fn to_bytes(self, key: u32) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let cause = match self.cause {
            Cause::Disagrees(theirs) => {
                bytes[wire::FAILURE_THEIRS..wire::FAILURE_CHECK]
                    .copy_from_slice(&theirs.to_bytes());
                wire::CAUSE_DISAGREES
            }
            Cause::Absent => wire::CAUSE_ABSENT,
            Cause::Stalled(_) => wire::CAUSE_STALLED,
            Cause::Abandoned => wire::CAUSE_ABANDONED,
            Cause::Overflow => wire::CAUSE_OVERFLOW,
            Cause::Broken(fault) => {
                word::put(&mut bytes, wire::FAILURE_FAULT, fault.to_word());
                wire::CAUSE_BROKEN
            }
        };
        bytes[..3].copy_from_slice(&[cause, self.rank as u8, self.witness as u8]);
        bytes[wire::FAILURE_CALL..wire::FAILURE_THEIRS].copy_from_slice(&self.call.to_bytes());
        let check = Self::check(&bytes, key);
        word::put(&mut bytes, wire::FAILURE_CHECK, check);
        bytes
    }

    /// Reads [`Failure::to_bytes`], if all of it is there and under `key`.
    pub(super) fn from_bytes(bytes: &[u8; Self::SIZE], key: u32) -> Option<Self> {
        let cause = match bytes[0] {
            wire::CAUSE_DISAGREES => {
                Cause::Disagrees(Call::from_bytes(&bytes[wire::FAILURE_THEIRS..]))
            }
            wire::CAUSE_ABSENT => Cause::Absent,
            wire::CAUSE_STALLED => Cause::Stalled(None),
            wire::CAUSE_ABANDONED => Cause::Abandoned,
            wire::CAUSE_OVERFLOW => Cause::Overflow,
            wire::CAUSE_BROKEN => {
                Cause::Broken(Fault::from_word(word::at(bytes, wire::FAILURE_FAULT))?)
            }
            _ => return None,
        };
        let (rank, witness) = (bytes[1].into(), bytes[2].into());
        let failure =
            Self { rank, cause, witness, call: Call::from_bytes(&bytes[wire::FAILURE_CALL..]) };
        (word::at(bytes, wire::FAILURE_CHECK) == Self::check(bytes, key)).then_some(failure)
    }

    fn check(bytes: &[u8], key: u32) -> u32 {
        (0..wire::FAILURE_CHECK)
            .step_by(4)
            .fold(key, |hash, at| word::fold(hash, word::at(bytes, at)))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, cause, witness, call } = *self;
        let number = call.number();
        match cause {
            Cause::Disagrees(theirs) if theirs.number() != number => {
                return write!(
                    f,
                    "ranks disagree on how many calls they have made, as after a refused one: \
                     rank {witness} called operation {number}, {call}, \
                     but rank {rank} called operation {}, {theirs}",
                    theirs.number()
                );
            }
            Cause::Disagrees(theirs) => {
                let mut calls = [(witness, call), (rank, theirs)];
                calls.rotate_left(usize::from(rank < witness));
                let [(a, first), (b, second)] = calls;
                return write!(
                    f,
                    "ranks disagree on operation {number}: \
                     rank {a} called {first}, but rank {b} called {second}"
                );
            }
            _ if number == 0 => return write!(f, "rank {rank} gave up before operation 1"),
            Cause::Absent => write!(f, "timed out: rank {rank} has not called")?,
            Cause::Stalled(_) => write!(f, "timed out: rank {witness} waited for rank {rank} in")?,
            Cause::Abandoned => write!(f, "rank {rank} gave up in or after")?,
            Cause::Overflow => write!(f, "rank {rank} has too few rows for the tokens of")?,
            Cause::Broken(Fault::PeerGone) => write!(f, "rank {rank} is gone, and did not finish")?,
            Cause::Broken(Fault::Restarted) => {
                write!(f, "rank {rank} restarted before the end of")?
            }
            Cause::Broken(_) => write!(f, "rank {witness} lost its link to rank {rank} in")?,
        }
        write!(f, " operation {number}, {call}")?;
        match cause {
            Cause::Stalled(Some(Awaited::Credit { message, slot })) => {
                write!(f, ": message {message} in slot {slot} is not consumed")
            }
            Cause::Stalled(Some(Awaited::Message { message, slot, proof: Some(proof) })) => {
                write!(f, ": message {message} in slot {slot}: {proof}")
            }
            Cause::Broken(Fault::PeerGone | Fault::Restarted) => Ok(()),
            Cause::Broken(Fault::Corrupt) => {
                f.write_str(": it sent what the operation cannot hold")
            }
            Cause::Broken(fault) => write!(f, ": {fault}"),
            _ => Ok(()),
        }
    }
}

impl core::error::Error for Failure {}
