//! Expert combine: each row goes back to its token, which becomes the weighted sum of its rows.
//!
//! Rows return in the order in which they were dispatched, so they need no labels, and a token's
//! rows are added in the order of its choices, however they arrive.

use crate::group::element::{self, Float};
use crate::group::layout::lane_index;
use crate::group::mesh::{Operation, Outcome, block_on};
use crate::group::{Argument, Call, Error, Group, Op, Origin, Routing, Watch};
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
}

impl<'a, T: Float> Combine<'a, T> {
    /// Returns the experts' output `rows` to the `origins` that a dispatch by `routing` gave.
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
        Self { routing, weights, origins, rows, out, sums }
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
        mut combine: Combine<'_, T>,
        watch: &mut impl Watch,
        yields: bool,
    ) -> Result<(), Error<W::Error>> {
        let own = self.plan_combine(&combine);
        let own = own.map_err(|argument| self.member.refuse(Op::Combine, argument))?;
        let call = Call::new(Op::Combine, T::TYPE, 0);
        let mut run = Operation::begin(&mut self.member, &mut self.peers, call, watch, yields)?;
        let count = |bytes: &core::ops::Range<usize>| bytes.len() / size_of::<T>();
        run.set_counts(|peer| (count(&peer.experts.outgoing), count(&peer.experts.incoming)));
        // Waiting for one row would keep this rank's own from leaving.
        run.spins = 0;
        let outcome = run.combine(&mut combine, own).await;
        run.end(outcome)
    }

    /// Notes in each lane the bytes that go each way, and returns where this rank's own rows start.
    fn plan_combine<T: Float>(&mut self, combine: &Combine<'_, T>) -> Result<usize, Argument> {
        let Combine { routing, weights, origins, rows, out, sums } = combine;
        let (rank, ranks, width) = (self.rank(), self.ranks(), sums.len());
        Argument::within("the sums' length", width, 1, i32::MAX as usize)?;
        Argument::equal("the number of weights", weights.len(), routing.choices.len())?;
        Argument::equal("the rows' length", rows.len(), origins.len().saturating_mul(width))?;
        Argument::equal("the output's length", out.len(), routing.tokens().saturating_mul(width))?;
        for lane in &mut self.peers {
            (lane.experts.outgoing, lane.experts.incoming) = (0..0, 0..0);
        }
        let (size, mut at, mut own, mut expected) = (width * size_of::<T>(), 0, 0..0, 0);
        for block in origins.chunk_by(|a, b| a.rank == b.rank) {
            let peer = block[0].rank;
            Argument::within("an origin's rank", peer, 0, ranks - 1)?;
            let range = match peer == rank {
                true => &mut own,
                false => &mut self.peers[lane_index(rank, peer)].experts.outgoing,
            };
            Argument::equal(
                "the number of blocks of one rank's origins",
                1 + range.len().min(1),
                1,
            )?;
            *range = at..at + block.len() * size;
            at = range.end;
        }
        for (_, peer) in routing.routes(ranks) {
            match peer == rank {
                true => expected += 1,
                false => self.peers[lane_index(rank, peer)].experts.incoming.end += size,
            }
        }
        Argument::equal("the number of this rank's own rows", own.len() / size, expected)?;
        Ok(own.start)
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    async fn combine<E: Float>(
        &mut self,
        job: &mut Combine<'_, E>,
        mut own: usize,
    ) -> Outcome<(), W> {
        let (rank, chunk, width) = (self.member.rank, self.member.message_size, job.sums.len());
        let (rows, size) = (element::bytes(job.rows), width * size_of::<E>());
        let mut routes = job.routing.routes(self.member.ranks).peekable();
        job.sums.fill(E::Sum::default());
        for (token, out) in job.out.chunks_exact_mut(width).enumerate() {
            while let Some((place, peer)) =
                routes.next_if(|route| route.0 / job.routing.top_k == token)
            {
                let weight = job.weights[place];
                self.send_back(rows, size)?;
                if peer == rank {
                    element::accumulate::<E>(job.sums, weight, &rows[own..][..size]);
                    own += size;
                    continue;
                }
                for start in (0..size).step_by(chunk) {
                    let mut add = |at, block: &[u8]| {
                        element::accumulate::<E>(
                            &mut job.sums[(start + at) / size_of::<E>()..],
                            weight,
                            block,
                        );
                    };
                    while !self.try_recv_blocks(peer, chunk.min(size - start), &mut add)? {
                        if !self.send_back(rows, size)? {
                            self.lacks_credit = false;
                            self.pause(peer).await?;
                        }
                    }
                }
            }
            element::round(job.sums, out);
        }
        while let Some(lane) = self.peers.iter().find(|lane| !lane.experts.outgoing.is_empty()) {
            let peer = lane.rank;
            if !self.send_back(rows, size)? {
                self.pause(peer).await?;
            }
        }
        while let Some(peer) = self.try_agree()? {
            self.pause(peer).await?;
        }
        Ok(())
    }

    /// Sends each peer the next piece of its `rows` of `size` bytes, and says whether any had room.
    fn send_back(&mut self, rows: &[u8], size: usize) -> Outcome<bool, W> {
        let mut any = false;
        for index in 0..self.peers.len() {
            let lane = &self.peers[index];
            let (peer, at) = (lane.rank, lane.experts.outgoing.start);
            let len =
                lane.experts.outgoing.len().min(self.member.message_size).min(size - at % size);
            if (len != 0 || lane.agreement.owes_call) && self.try_send(peer, &rows[at..][..len])? {
                self.peers[index].experts.outgoing.start += len;
                any = true;
            }
        }
        Ok(any)
    }
}
