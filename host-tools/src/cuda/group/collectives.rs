//! The collectives of a GPU group.

#![allow(unsafe_code)]

use super::{Group, kernels::Launch, plan::Plan};
use crate::cuda::RawStream;
use crate::group::{Algorithm, Reduction, Type};
use crate::{Error, Protocol, Result, gpu_group::Call};
use dataflag_core::wire::gpu::*;

/// A collective as its caller gave it.
struct Request {
    op: u8,
    input: u64,
    output: u64,
    count: usize,
    element: Type,
    /// The reduction or the root.
    detail: usize,
}

impl Request {
    /// Returns the bytes of the data or of one part, if `rank` of `ranks` can run it.
    fn check(&self, rank: u64, ranks: u64) -> Result<u64> {
        let Self { op, input, output, count, detail, .. } = *self;
        if count as u64 > Call::MAX_COUNT {
            return Err(Error::usage(format!(
                "a GPU group takes fewer than 2^40 elements, not {count}"
            )));
        }
        if op == OP_BROADCAST && detail as u64 >= ranks {
            return Err(Error::usage(format!(
                "a group of {ranks} has no rank {detail} to be the root"
            )));
        }
        let len = count as u64 * self.element.size() as u64;
        let (input_len, output_len, in_place) = match op {
            OP_ALL_GATHER => (len, ranks * len, input == output.wrapping_add(rank * len)),
            OP_REDUCE_SCATTER => (ranks * len, len, output == input.wrapping_add(rank * len)),
            OP_ALLTOALL => (ranks * len, ranks * len, input == output),
            OP_BROADCAST if detail as u64 != rank => (0, len, true),
            _ => (len, len, input == output),
        };
        let input_end = end_of("the input", input, input_len)?;
        let output_end = end_of("the output", output, output_len)?;
        if !in_place && input < output_end && output < input_end {
            return Err(Error::usage("the input and the output overlap, and are not in place"));
        }
        Ok(len)
    }
}

/// The end of the `len` bytes at `address`, unless there cannot be such a buffer.
pub(super) fn end_of(name: &str, address: u64, len: u64) -> Result<u64> {
    let end = address.checked_add(len).filter(|_| address != 0 || len == 0);
    end.ok_or_else(|| {
        Error::usage(format!("{name} cannot have {len} B at the address {address:#x}"))
    })
}

/// Each takes the addresses of buffers in the GPU's memory, at any alignment, and queues a kernel on
/// `stream`. An output lies apart from the input, or is in place as in NCCL.
#[expect(clippy::missing_safety_doc, reason = "the type has one section for all of them")]
impl Group {
    /// Reduces `count` elements over the ranks, in the order of the ranks, so that every rank and every
    /// run gets the same bits. Half precision is accumulated in `f32` and rounded once.
    pub unsafe fn all_reduce(
        &mut self,
        input: u64,
        output: u64,
        count: usize,
        element: Type,
        reduction: Reduction,
        stream: RawStream,
    ) -> Result<()> {
        let request = Request {
            op: OP_ALL_REDUCE,
            input,
            output,
            count,
            element,
            detail: reduction as usize,
        };
        // SAFETY: the caller promises what every operation needs.
        unsafe { self.run(&request, stream) }
    }

    /// Gives `output` the `count` elements of each rank, in their order.
    pub unsafe fn all_gather(
        &mut self,
        input: u64,
        output: u64,
        count: usize,
        element: Type,
        stream: RawStream,
    ) -> Result<()> {
        // SAFETY: the caller promises what every operation needs.
        unsafe {
            self.run(
                &Request { op: OP_ALL_GATHER, input, output, count, element, detail: 0 },
                stream,
            )
        }
    }

    /// Takes `count` elements for each rank, and gives `output` the reduction of this rank's.
    pub unsafe fn reduce_scatter(
        &mut self,
        input: u64,
        output: u64,
        count: usize,
        element: Type,
        reduction: Reduction,
        stream: RawStream,
    ) -> Result<()> {
        let request = Request {
            op: OP_REDUCE_SCATTER,
            input,
            output,
            count,
            element,
            detail: reduction as usize,
        };
        // SAFETY: the caller promises what every operation needs.
        unsafe { self.run(&request, stream) }
    }

    /// Takes `count` elements for each rank, and gives `output` as many from each.
    pub unsafe fn alltoall(
        &mut self,
        input: u64,
        output: u64,
        count: usize,
        element: Type,
        stream: RawStream,
    ) -> Result<()> {
        // SAFETY: the caller promises what every operation needs.
        unsafe {
            self.run(&Request { op: OP_ALLTOALL, input, output, count, element, detail: 0 }, stream)
        }
    }

    /// Gives `output` the `count` elements of the root's `input`. The other ranks' is not read.
    pub unsafe fn broadcast(
        &mut self,
        input: u64,
        output: u64,
        count: usize,
        element: Type,
        root: usize,
        stream: RawStream,
    ) -> Result<()> {
        // SAFETY: the caller promises what every operation needs.
        unsafe {
            self.run(
                &Request { op: OP_BROADCAST, input, output, count, element, detail: root },
                stream,
            )
        }
    }

    /// Holds `stream` until every rank's stream has reached its barrier.
    pub unsafe fn barrier(&mut self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller promises what every operation needs.
        unsafe {
            self.run(
                &Request {
                    op: OP_BARRIER,
                    input: 0,
                    output: 0,
                    count: 0,
                    element: Type::U8,
                    detail: 0,
                },
                stream,
            )
        }
    }
}

impl Group {
    /// The proof and the algorithm that `op` takes for `len` bytes, or for parts of that length.
    #[doc(hidden)]
    pub fn choice(&self, op: crate::group::Op, len: usize) -> (Protocol, Algorithm) {
        let op = match op {
            crate::group::Op::AllReduce => OP_ALL_REDUCE,
            crate::group::Op::Broadcast => OP_BROADCAST,
            _ => OP_ALLTOALL,
        };
        let plan = Plan::collective(&self.options, &self.member, op, len as u64, [0; 2]);
        let protocol = if plan.fenced { Protocol::Signal } else { Protocol::LL };
        (protocol, if plan.two_hops { Algorithm::TwoShot } else { Algorithm::Direct })
    }

    /// # Safety
    ///
    /// As for every operation.
    unsafe fn run(&mut self, request: &Request, stream: RawStream) -> Result<()> {
        let Request { op, input, output, count, element, detail } = *request;
        let member = self.member;
        let len = self.counted(request.check(member.rank.into(), member.ranks.into()))?;
        let mut plan = Plan::collective(&self.options, &member, op, len, [input, output]);
        let is_float_sum = matches!(element, Type::F16 | Type::Bf16 | Type::F32)
            && [Reduction::Sum as usize, Reduction::Avg as usize].contains(&detail);
        plan.fast &= is_float_sum || !matches!(op, OP_ALL_REDUCE | OP_REDUCE_SCATTER);
        let call = Call::new(op, element, detail as u8, plan.path(), self.refused, count as u64);
        let pitch = if matches!(op, OP_ALL_REDUCE | OP_BROADCAST) { 0 } else { len };
        let launch = Launch {
            call,
            input,
            output,
            len,
            share: plan.share,
            pitch,
            member,
            ..Launch::default()
        };
        // SAFETY: the caller promises what every operation needs.
        unsafe { self.enqueue(&plan, &launch, stream) }
    }
}
