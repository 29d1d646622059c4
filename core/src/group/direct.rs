//! The direct algorithm: one hop to every peer.
//!
//! Chunk by chunk, a rank first sends to all and then receives from all. So no two ranks wait for
//! each other, and in place, each piece has left before another takes its place.

use super::element::Reducer;
use super::plan::Plan;
use super::run::{Run, Step, others, piece};
use super::{Collective, Op, Watch};
use crate::{protocol::Choice, window::Window};

impl<W: Window, P: Choice, T: Watch> Run<'_, W, P, T> {
    pub(super) async fn direct(
        &mut self,
        collective: &mut Collective<'_>,
        plan: &Plan,
        carry: &mut [u8],
    ) -> Step<(), W> {
        let (rank, ranks, io) = (self.member.rank, self.member.ranks, &mut collective.io);
        // Where several ranks work out one result, they must fold in one order, so none can start
        // with its own input. Between two ranks there is only one order.
        let in_rank_order = collective.op == Op::AllReduce && ranks > 2;
        let chunk =
            if in_rank_order { self.member.chunk.min(carry.len()) } else { self.member.chunk };
        let mut offset = 0;
        while offset < plan.longest {
            for peer in others(rank, ranks) {
                let data = &io.input()[piece(&self.lane(peer).outgoing, offset, chunk)];
                while !self.try_send(peer, data)? {
                    self.pause(peer).await?;
                }
            }
            let own = piece(&plan.own, offset, chunk);
            let to = plan.own_out + (own.start - plan.own.start);
            match &collective.reducer {
                Some(reducer) if in_rank_order => {
                    let (sum, input) = (&mut carry[..own.len()], &io.input()[own]);
                    for peer in 0..ranks {
                        match (peer == rank, peer == 0) {
                            (true, true) => sum.copy_from_slice(input),
                            (true, false) => reducer.fold(sum, None, input),
                            (false, first) => {
                                while !match first {
                                    true => self.try_recv(peer, sum)?,
                                    false => self.try_fold(peer, reducer, sum, None)?,
                                } {
                                    self.pause(peer).await?;
                                }
                            }
                        }
                    }
                    reducer.finish(sum, ranks);
                    io.recv[to..][..sum.len()].copy_from_slice(sum);
                }
                Some(reducer) if ranks > 1 => {
                    let (out, mut input) = io.operands(own, to);
                    for peer in others(rank, ranks) {
                        while !self.try_fold(peer, reducer, out, input)? {
                            self.pause(peer).await?;
                        }
                        input = None;
                    }
                    reducer.finish(out, ranks);
                }
                _ => {
                    io.keep(own, to);
                    for peer in others(rank, ranks) {
                        let out = &mut io.recv[piece(&self.lane(peer).incoming, offset, chunk)];
                        while !self.try_recv(peer, out)? {
                            self.pause(peer).await?;
                        }
                    }
                }
            }
            offset += chunk;
        }
        Ok(())
    }

    /// Sets `out` to what `peer` sends, reduced with `own` or else with what `out` holds.
    #[inline]
    pub(super) fn try_fold(
        &mut self,
        peer: usize,
        reducer: &Reducer,
        out: &mut [u8],
        own: Option<&[u8]>,
    ) -> Step<bool, W> {
        self.try_absorb(peer, out.len(), |at, block| {
            reducer.fold(&mut out[at..], own.map(|own| &own[at..]), block);
        })
    }
}
