//! The ring algorithms: data goes only between neighbours, one way round or half each way.
//!
//! A slice of the buffer goes all the way round before the next starts, so a rank never holds more
//! than one slice of partial results for each way.

use super::collective::{Io, Parts};
use super::element::Reducer;
use super::plan::Plan;
use super::run::{Run, Step, piece};
use super::{Algorithm, Collective, Op, Watch};
use crate::{protocol::Choice, window::Window};
use core::ops::Range;

/// One way round the ring, as one rank sees it.
#[derive(Clone, Copy)]
struct Way {
    rank: usize,
    ranks: usize,
    /// 0 towards higher ranks, and 1 towards lower.
    index: usize,
    ways: usize,
    /// The bytes of an element and of a slice.
    size: usize,
    chunk: usize,
}

impl Way {
    /// The rank that is `hops` before this one, at most twice round.
    fn behind(self, hops: usize) -> usize {
        let step = if self.index == 0 { 2 * self.ranks - hops } else { hops };
        (self.rank + step) % self.ranks
    }

    fn next(self) -> usize {
        self.behind(self.ranks - 1)
    }

    /// The hops from `rank` to this one.
    fn hops_from(self, rank: usize) -> usize {
        let (ahead, behind) = if self.index == 0 { (self.rank, rank) } else { (rank, self.rank) };
        (ahead + self.ranks - behind) % self.ranks
    }

    /// Slice number `slice` of the share of `range` that goes this way.
    fn slice(self, range: Range<usize>, slice: usize) -> Range<usize> {
        let share = Parts::new(range.len() / self.size, self.ways, self.size).of(self.index);
        piece(&(range.start + share.start..range.start + share.end), slice * self.chunk, self.chunk)
    }

    /// How many slices the larger share of `len` bytes has.
    fn slices(self, len: usize) -> usize {
        ((len / self.size).div_ceil(self.ways) * self.size).div_ceil(self.chunk)
    }

    fn all(self) -> impl Iterator<Item = Self> {
        (0..self.ways).map(move |index| Self { index, ..self })
    }

    /// This way's `len` bytes of `carry`.
    fn carried(self, carry: &mut [u8], len: usize) -> &mut [u8] {
        &mut carry[self.index * self.chunk..][..len]
    }
}

impl<W: Window, P: Choice, T: Watch> Run<'_, W, P, T> {
    pub(super) async fn ring(
        &mut self,
        collective: &mut Collective<'_>,
        plan: &Plan,
        carry: &mut [u8],
    ) -> Step<(), W> {
        let Collective { op, element, ref reducer, ref mut io, .. } = *collective;
        let (rank, ranks, size) = (self.member.rank, self.member.ranks, element.size());
        let ways = if plan.algorithm == Algorithm::Biring { 2 } else { 1 };
        // Only all_reduce has room in its output for the partial results that pass through.
        let carried = matches!(op, Op::ReduceScatter | Op::Reduce);
        let chunk = self.member.chunk.min(if carried { carry.len() / ways } else { usize::MAX });
        let way = Way { rank, ranks, index: 0, ways, size, chunk };
        while let Some(peer) = self.unopened()? {
            self.pause(peer).await?;
        }
        if op.has_root() {
            return self.chain(way, io, plan, reducer.as_ref(), carry).await;
        }
        let parts = Parts::new(plan.count, ranks, size);
        if op == Op::AllGather {
            io.keep(plan.own.clone(), plan.own_out);
        }
        for slice in 0..way.slices(parts.of(0).len()) {
            let held = |way: Way, hops| way.slice(parts.of(way.behind(hops)), slice);
            if let Some(reducer) = reducer {
                let carry = carried.then_some((&mut *carry, plan.own.start - plan.own_out));
                self.fold_round(way, held, io, reducer, carry).await?;
            }
            if op != Op::ReduceScatter {
                self.share_round(way, held, io).await?;
            }
        }
        Ok(())
    }

    /// Reduces one slice of every part on its way to the part's owner.
    ///
    /// `held` gives the slice of the rank some hops behind. With `carry`, partial results pass
    /// through that, and the output starts so many bytes into the whole.
    async fn fold_round(
        &mut self,
        way: Way,
        held: impl Fn(Way, usize) -> Range<usize>,
        io: &mut Io<'_>,
        reducer: &Reducer,
        mut carry: Option<(&mut [u8], usize)>,
    ) -> Step<(), W> {
        for hops in 1..way.ranks {
            for way in way.all() {
                let data = match (held(way, hops), &mut carry) {
                    (range, _) if hops == 1 => &io.input()[range],
                    (range, Some((carry, _))) => way.carried(carry, range.len()),
                    (range, None) => &io.recv[range],
                };
                self.send(way.next(), data).await?;
            }
            for way in way.all() {
                let (range, last) = (held(way, hops + 1), hops + 1 == way.ranks);
                let (out, own) = match &mut carry {
                    Some((_, before)) if last => io.operands(range.clone(), range.start - *before),
                    Some((carry, _)) => (way.carried(carry, range.len()), Some(&io.input()[range])),
                    None => io.operands(range.clone(), range.start),
                };
                while !self.try_fold(way.behind(1), reducer, out, own)? {
                    self.pause(way.behind(1)).await?;
                }
                if last {
                    reducer.finish(out, way.ranks);
                }
            }
        }
        Ok(())
    }

    /// Passes one slice of every part of the output from its owner to all the others.
    async fn share_round(
        &mut self,
        way: Way,
        held: impl Fn(Way, usize) -> Range<usize>,
        io: &mut Io<'_>,
    ) -> Step<(), W> {
        for hops in 0..way.ranks - 1 {
            for way in way.all() {
                self.send(way.next(), &io.recv[held(way, hops)]).await?;
            }
            for way in way.all() {
                self.recv(way.behind(1), &mut io.recv[held(way, hops + 1)]).await?;
            }
        }
        Ok(())
    }

    /// Broadcasts along a chain that starts at the root, or reduces along one that ends there.
    async fn chain(
        &mut self,
        way: Way,
        io: &mut Io<'_>,
        plan: &Plan,
        reducer: Option<&Reducer>,
        carry: &mut [u8],
    ) -> Step<(), W> {
        let (whole, end) = (0..plan.count * way.size, way.ranks - 1);
        let slices = way.slices(whole.end);
        // Each link runs one slice behind the one before, so that neither way waits for the other.
        for tick in 0..slices + end {
            for way in way.all() {
                let place = (way.hops_from(plan.root) + reducer.map_or(0, |_| end)) % way.ranks;
                let Some(slice) = tick.checked_sub(place).filter(|&slice| slice < slices) else {
                    continue;
                };
                let (range, from) = (way.slice(whole.clone(), slice), way.behind(1));
                let data = match reducer {
                    None if place == 0 => {
                        io.keep(range.clone(), range.start);
                        &io.recv[range]
                    }
                    None => {
                        self.recv(from, &mut io.recv[range.clone()]).await?;
                        &io.recv[range]
                    }
                    Some(_) if place == 0 => &io.input()[range],
                    Some(reducer) => {
                        let (out, own) = match place == end {
                            true => io.operands(range.clone(), range.start),
                            false => (way.carried(carry, range.len()), Some(&io.input()[range])),
                        };
                        while !self.try_fold(from, reducer, out, own)? {
                            self.pause(from).await?;
                        }
                        if place == end {
                            reducer.finish(out, way.ranks);
                        }
                        out
                    }
                };
                if place != end {
                    self.send(way.next(), data).await?;
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, peer: usize, data: &[u8]) -> Step<(), W> {
        while !self.try_send(peer, data)? {
            self.pause(peer).await?;
        }
        Ok(())
    }

    async fn recv(&mut self, peer: usize, buf: &mut [u8]) -> Step<(), W> {
        while !self.try_recv(peer, buf)? {
            self.pause(peer).await?;
        }
        Ok(())
    }
}
