//! Expert combine: each row goes back to its token, which becomes the weighted sum of its rows.
//!
//! Rows return in the order in which they were dispatched, so they need no labels, and a token's
//! rows are added in the order of its choices, however they arrive.

use super::order::Order;
use super::{AllCursors, Cursors, Origin, Routing};
use crate::group::element::{self, Float};
use crate::group::mesh::{Member, Operation, Outcome, Peer, block_on};
use crate::group::{Argument, Call, Cause, Error, Group, Op, Watch};
use crate::{protocol::Choice, window::Window};

/// The arguments of [`Group::combine`].
#[must_use = "a combine does nothing until a group runs it"]
pub struct Combine<'a, T: Float> {
    routing: Routing<'a>,
    weights: &'a [f32],
    origins: &'a [Origin],
    rows: &'a [T],
    out: &'a mut [T],
    sums: &'a mut [T::Sum],
    scratch: Option<&'a mut [usize]>,
}

impl<'a, T: Float> Combine<'a, T> {
    /// Returns the experts' output `rows` to the `origins` that a dispatch by `routing` gave.
    ///
    /// The pairs of an origin and a row may be in any order. Origins that were rebuilt from their
    /// public fields must have each rank's in the order of that rank's choices, as a dispatch gives
    /// them unless it groups by expert.
    ///
    /// `weights` has one for each choice. `out` gets a row for each of this rank's tokens: zeros
    /// for one with no expert. `sums` is room to work in, and its length is the rows' width, which
    /// like their type need not be the dispatch's.
    pub fn new(
        routing: Routing<'a>,
        weights: &'a [f32],
        origins: &'a [Origin],
        rows: &'a [T],
        out: &'a mut [T],
        sums: &'a mut [T::Sum],
    ) -> Self {
        Self { routing, weights, origins, rows, out, sums, scratch: None }
    }

    /// Gives room for an index of the rows: one element for each origin.
    ///
    /// Rows in the order of their dispatch, grouped or not, need none. In any other order, each row
    /// takes a search through the origins without it.
    pub fn with_scratch(self, scratch: &'a mut [usize]) -> Self {
        Self { scratch: Some(scratch), ..self }
    }

    fn check(&self) -> Result<(), Argument> {
        let Self { routing, weights, origins, rows, out, sums, scratch } = self;
        Argument::within("the sums' length", sums.len(), 1, i32::MAX as usize)?;
        Argument::equal("the number of weights", weights.len(), routing.choices.len())?;
        let elements = |rows: usize| rows.saturating_mul(sums.len());
        Argument::equal("the rows' length", rows.len(), elements(origins.len()))?;
        Argument::equal("the output's length", out.len(), elements(routing.tokens()))?;
        match scratch {
            Some(scratch) => Argument::equal("the scratch's length", scratch.len(), origins.len()),
            None => Ok(()),
        }
    }
}

/// The rows that a combine returns.
struct Returns<'a> {
    order: Order<'a>,
    rows: &'a [u8],
    /// The bytes of a row.
    size: usize,
}

impl<'a> Returns<'a> {
    fn row(&self, row: usize) -> &'a [u8] {
        &self.rows[row * self.size..][..self.size]
    }
}

impl<T: Float> core::fmt::Debug for Combine<'_, T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Combine").field("routing", &self.routing).finish_non_exhaustive()
    }
}

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// Gives each token the weighted sum of what its experts made of it.
    ///
    /// [`Group::dispatch`] has an example.
    ///
    /// # Errors
    ///
    /// A buffer of the wrong length, and origins that are not those of a dispatch, are an
    /// [`Error::Argument`]: nothing was sent, and the group goes on.
    pub fn combine<T: Float>(
        &mut self,
        combine: Combine<'_, T>,
        watch: &mut impl Watch,
    ) -> Result<(), Error<W::Error>> {
        block_on(self.combining(combine, watch, false))
    }

    /// Like [`Group::combine`], as a future like that of [`Group::start`].
    pub fn start_combine<T: Float>(
        &mut self,
        combine: Combine<'_, T>,
        watch: &mut impl Watch,
    ) -> impl Future<Output = Result<(), Error<W::Error>>> {
        self.combining(combine, watch, true)
    }

    async fn combining<T: Float>(
        &mut self,
        combine: Combine<'_, T>,
        watch: &mut impl Watch,
        yields: bool,
    ) -> Result<(), Error<W::Error>> {
        combine.check().map_err(|argument| self.member.refuse(Op::Combine, argument))?;
        let Combine { routing, weights, origins, rows, out, sums, scratch } = combine;
        let Member { rank, ranks, .. } = self.member;
        let mut own = Cursors::default();
        let mut cursors = AllCursors { rank, own: &mut own, peers: &mut self.peers };
        let order = Order::new(origins, scratch, &routing, &self.dispatches, &mut cursors);
        let order = order.map_err(|argument| self.member.refuse(Op::Combine, argument))?;
        let width = sums.len();
        let size = width * size_of::<T>();
        let returns = Returns { order, rows: element::bytes(rows), size };
        for route in routing.routes() {
            cursors.of(routing.owner(route.expert, ranks)).expected += 1;
        }

        let call = Call::new(Op::Combine, T::TYPE, 0);
        let mut operation =
            Operation::begin(&mut self.member, &mut self.peers, call, watch, yields)?;
        operation.set_counts(|peer| {
            (peer.experts.count * width, peer.experts.expected.saturating_mul(width))
        });
        // Waiting for one row would keep this rank's own from leaving.
        operation.spins = 0;
        let outcome = operation.combine(routing, weights, &returns, own, sums, out).await;
        operation.end(outcome)?;
        self.dispatches.combined(returns.order.digest);
        Ok(())
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    async fn combine<E: Float>(
        &mut self,
        routing: Routing<'_>,
        weights: &[f32],
        returns: &Returns<'_>,
        mut own: Cursors,
        sums: &mut [E::Sum],
        out: &mut [E],
    ) -> Outcome<(), W> {
        let Member { rank, ranks, .. } = *self.member;
        for index in 0..self.peers.len() {
            self.seek_next_row(self.peers[index].rank, returns)?;
        }
        let mut routes = routing.routes().peekable();
        sums.fill(E::Sum::default());
        for (token, out) in out.chunks_exact_mut(sums.len()).enumerate() {
            while let Some(route) = routes.next_if(|route| route.token == token) {
                self.return_to_each(returns)?;
                let weight = weights[route.choice];
                let owner = routing.owner(route.expert, ranks);
                if owner == rank {
                    let row = self.seek(rank, &mut own, returns)?;
                    element::accumulate::<E>(sums, weight, returns.row(row));
                    own.moved += 1;
                } else {
                    self.add_row::<E>(owner, weight, sums, returns).await?;
                }
            }
            // This also clears the sums.
            element::round(sums, out);
        }
        while let Some(peer) = self.peers.iter().find(|peer| peer.experts.has_rows_left()) {
            let peer = peer.rank;
            if !self.return_to_each(returns)? {
                self.pause(peer).await?;
            }
        }
        while let Some(peer) = self.try_agree()? {
            self.pause(peer).await?;
        }
        Ok(())
    }

    /// Adds `peer`'s next row to `sums`, and returns rows meanwhile: it may be waiting for one too.
    async fn add_row<E: Float>(
        &mut self,
        peer: usize,
        weight: f32,
        sums: &mut [E::Sum],
        returns: &Returns<'_>,
    ) -> Outcome<(), W> {
        let message_size = self.member.message_size;
        for start in (0..returns.size).step_by(message_size) {
            let mut add = |offset, block: &[u8]| {
                let first = (start + offset) / size_of::<E>();
                element::accumulate::<E>(&mut sums[first..], weight, block);
            };
            while !self.try_recv_blocks(peer, message_size.min(returns.size - start), &mut add)? {
                if !self.return_to_each(returns)? {
                    self.lacks_credit = false;
                    self.pause(peer).await?;
                }
            }
        }
        Ok(())
    }

    /// Sends each peer the next piece of its rows, and says whether any had room.
    fn return_to_each(&mut self, returns: &Returns<'_>) -> Outcome<bool, W> {
        let mut any = false;
        for index in 0..self.peers.len() {
            let Peer { rank: peer, ref agreement, experts: cursors, .. } = self.peers[index];
            if cursors.has_rows_left() {
                any |= self.try_return_piece(peer, returns)?;
            } else if agreement.owes_call {
                any |= self.try_send(peer, &[])?;
            }
        }
        Ok(any)
    }

    fn try_return_piece(&mut self, peer: usize, returns: &Returns<'_>) -> Outcome<bool, W> {
        let cursors = self.peer(peer).experts;
        let piece = cursors.piece(returns.size, self.member.message_size);
        if !self.try_send(peer, &returns.row(cursors.row)[piece.clone()])? {
            return Ok(false);
        }
        if self.peer(peer).experts.advance(piece, returns.size) {
            self.seek_next_row(peer, returns)?;
        }
        Ok(true)
    }

    /// Points `peer`'s cursors at its next row, if it has any left.
    fn seek_next_row(&mut self, peer: usize, returns: &Returns<'_>) -> Outcome<(), W> {
        let mut cursors = self.peer(peer).experts;
        if cursors.has_rows_left() {
            self.seek(peer, &mut cursors, returns)?;
            self.peer(peer).experts = cursors;
        }
        Ok(())
    }

    /// [`Order::seek`]. If the row is not there, it is too late to refuse the call.
    fn seek(
        &mut self,
        rank: usize,
        cursors: &mut Cursors,
        returns: &Returns<'_>,
    ) -> Outcome<usize, W> {
        let row = returns.order.seek(rank, cursors);
        row.ok_or_else(|| self.blame(self.member.rank, Cause::Abandoned))
    }
}
