//! The one loop that runs a schedule on a mesh, and what each step does to the buffers.

use super::collective::Io;
use super::mesh::{Operation, Outcome, SCRATCH};
use super::plan::{Method, Plan};
use super::reducer::Reducer;
use super::schedule::{self, Buffer, Schedule, Span, Step};
use super::{Algorithm, Call, Collective, Error, Group, Op, Reduction, Watch};
use crate::protocol::Choice;
use crate::window::{Window, tuned::copy_private};

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// Plans and runs `collective`. With `yields`, it returns to its caller whenever it must wait.
    pub(super) async fn execute(
        &mut self,
        mut collective: Collective<'_>,
        watch: &mut impl Watch,
        yields: bool,
    ) -> Result<(), Error<W::Error>> {
        let method = self.method(&mut collective);
        let plan = Plan::new(collective.shape(), method, self.rank(), self.ranks());
        let mut plan = plan.map_err(|argument| self.member.refuse(collective.op, argument))?;
        let (hosts, scratch) = self.spread.parts().unzip();
        plan.hosts = hosts.filter(|_| plan.algorithm == Algorithm::Hierarchical);

        let count = if plan.op.is_pairwise() { 0 } else { plan.count as u64 };
        let reduction = collective.reducer.map_or(Reduction::Sum, |reducer| reducer.reduction);
        let call = Call::new(plan.op, collective.element, count)
            .with(reduction, plan.algorithm, plan.root as u8)
            .widened(plan.wide);
        let mut operation =
            Operation::begin(&mut self.member, &mut self.peers, call, watch, yields)?;
        if plan.op.is_pairwise() {
            operation.set_counts(|peer| {
                (plan.outgoing(peer.rank).len(), plan.incoming(peer.rank).len())
            });
        }
        if plan.algorithm.relays() {
            operation.relay(|rank| schedule::is_partner(&plan, rank));
        }

        let element_size = collective.element.size();
        let mut memory = Memory {
            io: collective.io,
            scratch: scratch.unwrap_or(&mut self.scratch.0),
            element_size,
            partial_size: collective.reducer.map_or(element_size, |reducer| reducer.partial_size()),
        };
        let reducer = collective.reducer.as_ref();
        let outcome = operation.follow(Schedule::new(&plan), &mut memory, reducer).await;
        operation.end(outcome)
    }

    /// Picks the algorithm, and widens the collective's reducer where that is called for.
    #[inline]
    fn method(&self, collective: &mut Collective<'_>) -> Method {
        let Collective { op, element, algorithm: asked, .. } = *collective;
        let size = collective.shape().count() * element.size();
        let algorithm = self.resolve(asked, op, size);
        collective.reducer = collective.reducer.map(|reducer| self.widen(reducer, asked));
        let partial_size = collective.reducer.map_or(element.size(), |r| r.partial_size());
        // Sizes are powers of two, and a division would show in the time of a short operation.
        let shift = partial_size.trailing_zeros();
        Method {
            algorithm,
            wide: partial_size != element.size(),
            message_len: self.member.message_size >> shift,
            scratch_len: self.spread.scratch_size().unwrap_or(SCRATCH) >> shift,
        }
    }

    /// Like [`Algorithm::resolve`], for this very group.
    #[doc(hidden)]
    #[inline]
    pub fn resolve(&self, asked: Algorithm, op: Op, size: usize) -> Algorithm {
        let ranks = self.ranks();
        match self.member.extended {
            true if self.spans_hosts() => {
                asked.resolve_across_hosts(op, size, ranks, self.member.message_size)
            }
            true => asked.resolve(op, size, ranks),
            false => asked.resolve_basic(op, size, ranks),
        }
    }

    /// `reducer` as it runs under the algorithm that was `asked` for.
    #[inline]
    pub(super) fn widen(&self, reducer: Reducer, asked: Algorithm) -> Reducer {
        match self.member.extended && asked.may_widen() {
            true => reducer.widened(self.ranks()),
            false => reducer,
        }
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    async fn follow(
        &mut self,
        schedule: Schedule<'_>,
        memory: &mut Memory<'_>,
        reducer: Option<&Reducer>,
    ) -> Outcome<(), W> {
        for step in schedule {
            while let Some(peer) = self.attempt(step, memory, reducer)? {
                self.pause(peer).await?;
            }
        }
        Ok(())
    }

    /// Takes `step`, or else returns the peer that it has to wait for.
    #[inline]
    fn attempt(
        &mut self,
        step: Step,
        memory: &mut Memory<'_>,
        reducer: Option<&Reducer>,
    ) -> Outcome<Option<usize>, W> {
        let unless = |done: bool, peer| (!done).then_some(peer);
        Ok(match (step, reducer) {
            (Step::Send { to, data }, _) => unless(self.try_send(to, memory.read(data))?, to),
            (Step::Recv { from, source, into }, Some(reducer))
                if memory.size(source) != memory.size(into.buffer) =>
            {
                let len = into.len * memory.element_size;
                let widen = |at: usize, block: &[u8]| {
                    let (partials, _) = memory.operands(memory.skip(into, source, at), None);
                    reducer.load(partials, block);
                };
                unless(self.try_recv_blocks(from, len, widen)?, from)
            }
            (Step::Recv { from, into, .. }, _) => {
                unless(self.try_recv(from, memory.operands(into, None).0)?, from)
            }
            (Step::Reduce { from, source, own, into }, Some(reducer)) => {
                let len = into.len * memory.size(source);
                let fold = |at: usize, block: &[u8]| {
                    let rest = memory.skip(into, source, at);
                    let own = own.map(|own| own + (rest.start - into.start));
                    let (out, own) = memory.operands(rest, own);
                    match source {
                        Buffer::Scratch => reducer.fold_partials(out, own, block),
                        _ => reducer.fold(out, own, block),
                    }
                };
                unless(self.try_recv_blocks(from, len, fold)?, from)
            }
            (Step::ReduceOwn { own, into }, Some(reducer)) => {
                if let (out, Some(own)) = memory.operands(into, Some(own)) {
                    reducer.fold(out, None, own);
                }
                None
            }
            (Step::Copy { own, into }, _) => {
                match (memory.operands(into, Some(own)), reducer) {
                    ((out, Some(own)), Some(reducer)) if into.buffer == Buffer::Scratch => {
                        reducer.load(out, own);
                    }
                    ((out, Some(own)), _) => copy_private(out, own),
                    // In place, the input is where it belongs already.
                    ((_, None), _) => {}
                }
                None
            }
            (Step::Finish { from, into }, Some(reducer)) => {
                let (out, partials) = memory.result(from, into);
                reducer.finish(out, partials, self.member.ranks);
                None
            }
            (Step::Open, _) => self.try_open()?,
            (Step::Agree, _) => self.try_agree()?,
            (Step::Signal { to }, _) => unless(self.try_send_call(to)?, to),
            (Step::Await { from }, _) => unless(self.try_recv_next_call(from)?, from),
            // Only the schedules of reductions have these steps.
            (Step::Reduce { .. } | Step::ReduceOwn { .. } | Step::Finish { .. }, None) => None,
        })
    }
}

/// The bytes behind a schedule's buffers.
struct Memory<'a> {
    io: Io<'a>,
    scratch: &'a mut [u8],
    element_size: usize,
    partial_size: usize,
}

impl Memory<'_> {
    /// The bytes of one entry of `buffer`.
    #[inline]
    fn size(&self, buffer: Buffer) -> usize {
        if buffer == Buffer::Scratch { self.partial_size } else { self.element_size }
    }

    #[inline]
    fn bytes(&self, span: Span) -> core::ops::Range<usize> {
        let size = self.size(span.buffer);
        span.start * size..(span.start + span.len) * size
    }

    /// What is left of `span` after `bytes` of a message from a peer's `source` have gone into it.
    #[inline]
    fn skip(&self, span: Span, source: Buffer, bytes: usize) -> Span {
        let done = bytes >> self.size(source).trailing_zeros();
        Span { start: span.start + done, len: span.len - done, ..span }
    }

    #[inline]
    fn read(&self, span: Span) -> &[u8] {
        match span.buffer {
            Buffer::Input => &self.io.input()[self.bytes(span)],
            Buffer::Output => &self.io.recv[self.bytes(span)],
            Buffer::Scratch => &self.scratch[self.bytes(span)],
        }
    }

    /// `into`, and as much of the input from `own` on, unless that is the same memory.
    #[inline]
    fn operands(&mut self, into: Span, own: Option<usize>) -> (&mut [u8], Option<&[u8]>) {
        let own = own.map(|start| self.bytes(Span { buffer: Buffer::Input, start, ..into }));
        let range = self.bytes(into);
        match into.buffer {
            Buffer::Scratch => (&mut self.scratch[range], own.map(|own| &self.io.input()[own])),
            _ => (&mut self.io.recv[range], self.io.send.zip(own).map(|(send, own)| &send[own])),
        }
    }

    /// The output at `into`, and the partial results `from` unless they lie there.
    #[inline]
    fn result(&mut self, from: Span, into: Span) -> (&mut [u8], Option<&[u8]>) {
        let partials = (from.buffer == Buffer::Scratch).then(|| self.bytes(from));
        let range = self.bytes(into);
        (&mut self.io.recv[range], partials.map(|partials| &self.scratch[partials]))
    }
}
