//! Finding the rank that holds up a relayed operation.
//!
//! There the peer that a rank waits for may only be waiting for another. So when its deadline passes,
//! a rank tells all the others whom it waits for, and each that is in the operation answers likewise.
//! The answers lead from rank to rank, and end at the one to blame.

use super::record::Answer;
use super::{Operation, Watch};
use crate::group::{Cause, Failure};
use crate::{protocol::Choice, window::Window};

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Tells every peer that this rank waits for `awaited`, unless it has told them so.
    pub(super) fn answer_roll_call(&mut self, awaited: usize) -> Result<(), W::Error> {
        let answer = self.own_answer(awaited);
        if self.answered.replace(answer) != Some(answer) {
            self.peers.iter().try_for_each(|peer| peer.records.write_answer(answer))?;
        }
        Ok(())
    }

    /// How many peers have called the roll, or answered, in this operation.
    pub(super) fn count_answers(&self) -> Result<usize, W::Error> {
        let operation = self.member.call.number() as u32;
        self.peers.iter().try_fold(0, |count, peer| {
            Ok(count + usize::from(peer.records.answer(operation)?.is_some()))
        })
    }

    /// Follows the answers from this rank, which waits for `awaited`, to a rank that gave none.
    ///
    /// Returns `None` if that is a peer which this rank knows to be in the operation, or if there is
    /// no such rank.
    pub(super) fn find_silent_rank(&mut self, awaited: usize) -> Result<Option<Failure>, W::Error> {
        let own = self.member.rank;
        let mut witness = own;
        let mut answer = self.own_answer(awaited);
        for _ in 0..self.member.ranks {
            let rank = answer.awaited;
            if rank == own || rank >= self.member.ranks {
                break;
            }
            if let Some(next) = self.peer(rank).records.answer(answer.operation)? {
                witness = rank;
                answer = next;
                continue;
            }
            let cause = match answer.has_called {
                false => Cause::Absent,
                true if witness == own => break,
                true => Cause::Stalled(None),
            };
            return Ok(Some(Failure { rank, cause, witness, call: self.member.call }));
        }
        Ok(None)
    }

    fn own_answer(&mut self, awaited: usize) -> Answer {
        let has_called = self.peer(awaited).agreement.has_called;
        Answer { operation: self.member.call.number() as u32, awaited, has_called }
    }
}
