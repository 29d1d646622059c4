//! Operations of mixed kinds, types, sizes and alignments on a GPU group, with every result checked.

#![allow(unsafe_code)]

use super::ranks::{Call, OPS, Ranks};
use dataflag::core::wire::gpu::*;
use dataflag::cuda::group::{Experts, Group, Options, Routing, Rows};
use dataflag::cuda::{Buffer, Gpu, Kernel, RawStream};
use dataflag::group::{Op, Reduction, Type};
use dataflag::{Protocol, Result};

const SOURCE: &str = include_str!(concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/",
    env!("DATAFLAG_CUDA_SOURCES"),
    "/kernels/soak.cu"
));

/// The operations of one graph, and how often that is replayed before the next is drawn.
const BATCH: u32 = 200;
const REPLAYS: u32 = 25;
/// The most bytes of a buffer for each block of a rank, which is past every threshold between paths.
const BYTES_A_BLOCK: usize = 128 << 10;
/// Room for the guards around an output, and for a misaligned start.
const MARGIN: usize = 64;
const TOP_K: usize = 3;
const MAX_TOKENS: usize = 6;
const ROW_SIZE: usize = 2064;

/// The proofs of experts' rows. A group has one, so a soak takes a group for each.
pub(crate) const PROOFS: [Protocol; 4] =
    [Protocol::LL, Protocol::Checksum, Protocol::Sentinel, Protocol::Signal];

/// Adds what a soak needs to `options`. Its epochs wrap after every 30 steps.
pub(crate) fn options(options: Options, ranks: usize, proof: Protocol) -> Options {
    let mut experts = Experts::new(4 * ranks, TOP_K, MAX_TOKENS, ROW_SIZE);
    experts.protocol = proof;
    options.epoch_bits(5).slot_size(8 << 10).experts(experts)
}

/// `Case` of `soak.cu`, which describes the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct Case {
    input: u64,
    output: u64,
    round: u64,
    wrong: u64,
    in_count: u32,
    out_count: u32,
    count: u32,
    op: u32,
    element: u32,
    detail: u32,
    rank: u32,
    ranks: u32,
    key: u32,
    experts: u32,
    top_k: u32,
    checks: u32,
    routing: Routing,
    rows: Rows,
    weights: u64,
}

/// One rank's memory.
struct Memory {
    input: Buffer,
    output: Buffer,
    round: Buffer,
    wrong: Buffer,
    choices: Buffer,
    weights: Buffer,
    rows: Buffer,
    origins: Buffer,
    counts: Buffer,
}

impl Memory {
    fn new(gpu: &Gpu, group: &Group) -> Result<Self> {
        let size = group.blocks() as usize * BYTES_A_BLOCK + 2 * MARGIN;
        let choices = MAX_TOKENS * TOP_K;
        Ok(Self {
            input: gpu.zeros(size)?,
            output: gpu.zeros(size)?,
            round: gpu.zeros(8)?,
            wrong: gpu.zeros(8)?,
            choices: gpu.zeros(4 * choices)?,
            weights: gpu.zeros(4 * choices)?,
            rows: gpu.zeros(group.ranks() * choices * ROW_SIZE)?,
            origins: gpu.zeros(group.ranks() * choices * 4)?,
            counts: gpu.zeros(4 * 4)?,
        })
    }

    /// What all cases of operation `key` have.
    fn case(&self, group: &Group, key: u32) -> Case {
        Case {
            input: self.input.address() + MARGIN as u64,
            output: self.output.address() + MARGIN as u64,
            round: self.round.address(),
            wrong: self.wrong.address(),
            rank: group.rank() as u32,
            ranks: group.ranks() as u32,
            key,
            ..Case::default()
        }
    }
}

/// Draws operation `key`. All ranks draw the same from `shared`, and each its own from `own`.
struct Draw {
    shared: fastrand::Rng,
    own: fastrand::Rng,
}

impl Draw {
    fn new(key: u32, rank: usize) -> Self {
        let own = u64::from(key) | (rank as u64 + 1) << 32;
        Self { shared: fastrand::Rng::with_seed(key.into()), own: fastrand::Rng::with_seed(own) }
    }

    fn collective(&mut self, group: &Group, mut case: Case) -> (Case, Call) {
        let Self { shared, own } = self;
        let (rank, ranks) = (group.rank(), group.ranks());
        let op = OPS[shared.usize(..OPS.len())];
        let element =
            if shared.bool() { Type::F32 } else { Type::ALL[shared.usize(..Type::ALL.len())] };
        let reduction = if shared.bool() {
            Reduction::Sum
        } else {
            Reduction::ALL[shared.usize(..Reduction::ALL.len())]
        };
        let root = shared.usize(..ranks);
        let (code, detail, in_parts, out_parts) = match op {
            Op::AllReduce => (OP_ALL_REDUCE, reduction as usize, 1, 1),
            Op::AllGather => (OP_ALL_GATHER, 0, 1, ranks),
            Op::ReduceScatter => (OP_REDUCE_SCATTER, reduction as usize, ranks, 1),
            Op::AllToAll => (OP_ALLTOALL, 0, ranks, ranks),
            Op::Broadcast => (OP_BROADCAST, root, 1, 1),
            _ => (OP_BARRIER, 0, 0, 0),
        };
        // Each power of two is about as likely as the next, and half of the lengths are whole chunks.
        let most = group.blocks() as usize * BYTES_A_BLOCK / in_parts.max(out_parts).max(1);
        let len = shared.usize(..=most) >> shared.u32(..most.ilog2())
            & if shared.bool() { !15 } else { !0 };
        let count = len / element.size();
        let part = (rank * count * element.size()) as u64;
        let mut offset = || if own.u8(..4) == 0 { own.u64(..16) } else { 0 };
        case.input += offset();
        case.output += offset();
        if own.bool() {
            match op {
                Op::AllGather => case.input = case.output + part,
                Op::ReduceScatter => case.output = case.input + part,
                _ => case.input = case.output,
            }
        }
        let case = Case {
            in_count: (in_parts * count) as u32,
            out_count: (out_parts * count) as u32,
            count: count as u32,
            op: code.into(),
            element: element as u32,
            detail: detail as u32,
            ..case
        };
        (case, Call { op, input: case.input, output: case.output, count, element, reduction, root })
    }

    fn experts(&mut self, memory: &Memory, case: Case) -> Case {
        let size = 16 * self.shared.u32(1..=ROW_SIZE as u32 / 16);
        let tokens = self.own.u32(..=MAX_TOKENS as u32);
        let rows = Rows {
            data: memory.rows.address(),
            origins: memory.origins.address(),
            counts: memory.counts.address(),
            capacity: (memory.origins.len() / 4) as u32,
            size,
        };
        Case {
            in_count: tokens * size / 4,
            out_count: tokens * size / 4,
            count: size / 4,
            op: OP_DISPATCH.into(),
            element: Type::F32 as u32,
            experts: 4 * case.ranks,
            top_k: TOP_K as u32,
            routing: Routing { choices: memory.choices.address(), tokens },
            rows,
            weights: memory.weights.address(),
            ..case
        }
    }
}

/// Compiles the soak's own kernel. Loading waits for running kernels, so it comes before the join.
pub(crate) fn compile(gpu: &Gpu) -> Result<Kernel> {
    gpu.compile(SOURCE, "fill_or_check")
}

/// Runs at least `count` operations, numbered from `first`. Returns their number and the wrong bytes.
pub(crate) fn run(
    gpu: &Gpu,
    kernel: &Kernel,
    mut ranks: Ranks,
    first: u32,
    count: u32,
) -> Result<[u64; 2]> {
    let memories =
        ranks.0.iter().map(|rank| Memory::new(gpu, &rank.group)).collect::<Result<Vec<_>>>()?;
    // A short soak still replays its graph once.
    let batch = BATCH.min(count.div_ceil(2));
    let replays = count.div_ceil(batch);
    let mut graphs = Vec::new();
    for replay in 0..replays {
        if replay % REPLAYS == 0 {
            let start = first.wrapping_add(replay * batch);
            graphs = ranks.capture(|index, group, stream| {
                // SAFETY: the memory outlives every replay, each of which is waited for below.
                (0..batch).try_for_each(|key| unsafe {
                    enqueue(kernel, group, &memories[index], start.wrapping_add(key), stream)
                })
            })?;
        }
        memories.iter().try_for_each(|memory| memory.round.write(0, &replay.to_le_bytes()))?;
        // SAFETY: as above.
        let launched = unsafe { ranks.launch(&graphs) };
        ranks.wait().and(launched)?;
    }
    let mut wrong = 0;
    for memory in &memories {
        wrong += u64::from_le_bytes(memory.wrong.download()?.as_chunks().0[0]);
    }
    Ok([u64::from(replays) * u64::from(batch), wrong])
}

/// Queues operation `key` between the making of its input and the check of its result.
///
/// # Safety
///
/// `memory` and `kernel` outlive the work.
unsafe fn enqueue(
    kernel: &Kernel,
    group: &mut Group,
    memory: &Memory,
    key: u32,
    stream: RawStream,
) -> Result<()> {
    let mut draw = Draw::new(key, group.rank());
    let case = memory.case(group, key);
    let (case, call) = if draw.shared.u8(..6) == 0 {
        (draw.experts(memory, case), None)
    } else {
        let (case, call) = draw.collective(group, case);
        (case, Some(call))
    };
    let blocks = (case.in_count.max(case.out_count) / 1024).clamp(1, 2 * group.blocks());
    // SAFETY: the kernel takes a case, which lies within `memory`, as do the operation's buffers.
    unsafe {
        kernel.launch_on(stream, blocks, 256, &case)?;
        match call {
            Some(call) => call.enqueue(group, stream)?,
            None => {
                group.dispatch(case.routing, case.input, case.rows, stream)?;
                group.combine(
                    case.routing,
                    case.weights,
                    case.rows,
                    Type::F32,
                    case.output,
                    stream,
                )?;
            }
        }
        kernel.launch_on(stream, blocks, 256, &Case { checks: 1, ..case })
    }
}
