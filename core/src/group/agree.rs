//! How ranks learn that they made the same call.
//!
//! A rank's first message to a peer in an operation, the *opening*, starts with its [`Call`], and the
//! peer checks that against its own. An operation ends only once a rank has exchanged openings with
//! all of its *partners*. Under most algorithms every peer is one.
//!
//! Under [`Algorithm::Tree`](super::Algorithm::Tree) few or none are, and the operation is *relayed*:
//! it is or ends with a round of recursive doubling, in which a rank passes its call on only once all
//! that it has heard agree with it.

use super::mesh::{Operation, Outcome, Peer};
use super::{Call, Cause, Watch};
use crate::{protocol::Choice, window::Window};

/// How far this rank and one peer have come in comparing their calls.
#[derive(Clone, Copy)]
pub(super) struct Agreement {
    /// This rank's call, with the counts of this pair.
    pub call: Call,
    /// Whether the two have yet to exchange openings, even if they exchange no data.
    pub partner: bool,
    /// Whether the next message to the peer starts with the call.
    pub owes_call: bool,
    /// Whether the next message from the peer does.
    pub expects_call: bool,
    /// Whether the peer's call has been seen, and agrees.
    pub has_called: bool,
}

impl Agreement {
    #[inline]
    pub(super) const fn new(call: Call) -> Self {
        Self { call, partner: true, owes_call: true, expects_call: true, has_called: false }
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Puts in each opening the elements that `counts` says go to that peer, and come from it.
    pub(super) fn set_counts(&mut self, counts: impl Fn(&Peer<W, P>) -> (usize, usize)) {
        for peer in &mut *self.peers {
            let (sends, expects) = counts(peer);
            peer.agreement.call = self.member.call.between(sends as u64, expects as u64);
        }
    }

    /// Makes this a relayed operation, whose partners are only the ranks that `is_partner` picks.
    pub(super) fn relay(&mut self, is_partner: impl Fn(usize) -> bool) {
        self.relayed = true;
        for peer in &mut *self.peers {
            peer.agreement.partner = is_partner(peer.rank);
        }
    }

    /// Sends every partner its opening, and returns the first that has no room for it yet.
    #[inline]
    pub(super) fn try_open(&mut self) -> Outcome<Option<usize>, W> {
        let mut blocked = None;
        for index in 0..self.peers.len() {
            let Peer { rank, agreement, .. } = &self.peers[index];
            let rank = *rank;
            if agreement.partner && agreement.owes_call && !self.try_send(rank, &[])? {
                blocked = blocked.or(Some(rank));
            }
        }
        Ok(blocked)
    }

    /// Exchanges openings with every partner, and returns the first that it has to wait for.
    #[inline]
    pub(super) fn try_agree(&mut self) -> Outcome<Option<usize>, W> {
        if let Some(blocked) = self.try_open()? {
            return Ok(Some(blocked));
        }
        for index in 0..self.peers.len() {
            let Peer { rank, agreement: Agreement { partner, .. }, .. } = self.peers[index];
            if partner && !self.try_recv_bare_call(rank)? {
                return Ok(Some(rank));
            }
            self.peers[index].agreement.partner = false;
        }
        Ok(None)
    }

    /// Sends `peer` the call alone, whether or not it has had the opening.
    pub(super) fn try_send_call(&mut self, peer: usize) -> Outcome<bool, W> {
        self.peer(peer).agreement.owes_call = true;
        self.try_send(peer, &[])
    }

    /// Receives what [`Operation::try_send_call`] sends.
    pub(super) fn try_recv_next_call(&mut self, peer: usize) -> Outcome<bool, W> {
        self.peer(peer).agreement.expects_call = true;
        self.try_recv_bare_call(peer)
    }

    /// Receives `peer`'s call if that is expected. No data may come with it.
    #[inline]
    fn try_recv_bare_call(&mut self, peer: usize) -> Outcome<bool, W> {
        match self.try_recv_call(peer)? {
            Some(inline_data) if !inline_data.is_empty() => Err(self.corrupt(peer)),
            received => Ok(received.is_some()),
        }
    }

    /// Fails unless what `peer` has called agrees with this rank's call.
    #[inline(always)]
    pub(super) fn compare(&mut self, peer: usize, theirs: Call) -> Outcome<(), W> {
        let agreement = &mut self.peer(peer).agreement;
        if theirs != agreement.call.mirrored() {
            return Err(self.blame(peer, Cause::Disagrees(theirs)));
        }
        agreement.has_called = true;
        Ok(())
    }

    /// Compares the call of `peer` if that has come, and leaves it in its slot.
    ///
    /// This is how a rank that waits for one peer finds that another disagrees.
    pub(super) fn peek_call(
        &mut self,
        peer: usize,
    ) -> Result<Outcome<(), W>, crate::Error<W::Error>> {
        let number = self.member.call.number();
        let Peer { rx, agreement, .. } = self.peer(peer);
        let mut bytes = [0; Call::SIZE];
        let Some(mut message) = rx.try_incoming()? else { return Ok(Ok(())) };
        if message.try_read(0, &mut bytes)? < Call::SIZE {
            return Ok(Ok(()));
        }
        let theirs = Call::from_bytes(&bytes);
        // A peer that owed this rank nothing may have gone on to a later operation.
        if !agreement.partner && theirs.number() > number {
            return Ok(Ok(()));
        }
        Ok(self.compare(peer, theirs))
    }
}
