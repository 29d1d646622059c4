//! What two ranks tell each other beside their link: a failure notice, a vote and a roll call.
//!
//! Each record is overwritten in place, so it needs no credit. It ends in a check word that the
//! link's session goes into, so it needs no order, and one from a former life does not count.

use crate::group::Failure;
use crate::wire::group as wire;
use crate::{window::Window, word};

/// A rank's part in joining.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Vote {
    /// The digest of the lives that the rank has links with, or 0 while it lacks some.
    pub roster: u32,
    /// The number of the rank's own life, never 0.
    pub life: u32,
    pub job: u64,
    /// Whether the rank has joined with this roster, which shows that all have voted for it.
    pub joined: bool,
}

/// A rank's answer to a roll call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Answer {
    /// The low bits of the number of the operation that it is in.
    pub operation: u32,
    /// The rank that it waits for, and whether that has been seen to call the operation.
    pub awaited: usize,
    pub has_called: bool,
}

/// Where a peer's records come, and where this rank's go.
#[derive(Debug)]
pub(in crate::group) struct Records<W> {
    pub(super) inbox: W,
    pub(super) outbox: W,
    pub(super) session: u32,
}

impl<W: Window> Records<W> {
    pub(super) fn write_notice(&self, failure: Failure) -> Result<(), W::Error> {
        self.outbox.write(wire::NOTICE, &failure.to_bytes(self.session))?;
        self.outbox.notify()
    }

    /// The failure that the peer has told of, in a group of `ranks`.
    pub(super) fn notice(&self, ranks: usize) -> Result<Option<Failure>, W::Error> {
        if self.inbox.load(wire::NOTICE)? == 0 {
            return Ok(None);
        }
        let mut bytes = [0; Failure::SIZE];
        self.inbox.read(wire::NOTICE, &mut bytes)?;
        let failure = Failure::from_bytes(&bytes, self.session);
        Ok(failure.filter(|failure| failure.rank.max(failure.witness) < ranks))
    }

    pub(super) fn write_vote(&self, vote: Vote) -> Result<(), W::Error> {
        let Vote { roster, life, job, joined } = vote;
        self.write(wire::VOTE, [life, roster, job as u32, (job >> 32) as u32, joined.into()])
    }

    pub(super) fn vote(&self) -> Result<Option<Vote>, W::Error> {
        Ok(self.read(wire::VOTE)?.map(|[life, roster, low, high, joined]| Vote {
            roster,
            life,
            job: u64::from(high) << 32 | u64::from(low),
            joined: joined != 0,
        }))
    }

    pub(super) fn write_answer(&self, answer: Answer) -> Result<(), W::Error> {
        let state = 1 << 30 | u32::from(answer.has_called) << 8 | answer.awaited as u32;
        self.write(wire::ANSWER, [state, answer.operation])
    }

    /// The peer's answer to a roll call in `operation`.
    pub(super) fn answer(&self, operation: u32) -> Result<Option<Answer>, W::Error> {
        let words = self.read(wire::ANSWER)?.filter(|&[_, number]| number == operation);
        Ok(words.map(|[state, _]| Answer {
            operation,
            awaited: usize::from(state as u8),
            has_called: state >> 8 & 1 == 1,
        }))
    }

    fn write<const N: usize>(&self, at: usize, words: [u32; N]) -> Result<(), W::Error> {
        for (index, word) in words.into_iter().chain([self.check(words)]).enumerate() {
            self.outbox.store(at + 4 * index, word)?;
        }
        self.outbox.notify()
    }

    /// The record at `at`, if it is whole. No record's first word is 0.
    fn read<const N: usize>(&self, at: usize) -> Result<Option<[u32; N]>, W::Error> {
        let mut words = [0; N];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.inbox.load(at + 4 * index)?;
            if index == 0 && *word == 0 {
                return Ok(None);
            }
        }
        Ok((self.inbox.load(at + 4 * N)? == self.check(words)).then_some(words))
    }

    fn check<const N: usize>(&self, words: [u32; N]) -> u32 {
        words.into_iter().fold(self.session, word::fold)
    }
}
