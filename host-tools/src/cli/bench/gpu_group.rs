//! `dataflag bench OP --window cuda:N -g RANKS`: collectives among streams, in CUDA graphs.

#![allow(unsafe_code)]

use super::args::{Args, OrAll};
use super::data::{self, Case};
use super::driver::Report;
use super::table::{Row, Table};
use crate::gpu::ranks::{self, Call, OPS, Ranks};
use crate::{error::bail, measure::record::Record};
use dataflag::core::wire::gpu::MAX_RANKS;
use dataflag::cuda::{Buffer, GUARANTEES, Gpu, group::Options};
use dataflag::group::{Algorithm, Op, Reduction, Type};
use dataflag::{Protocol, Result};
use std::time::Duration;

/// The longest wait, unless the user gives one.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The most operations in one graph.
const MAX_ITERATIONS: u64 = 10_000;
const PROTOCOLS: [Protocol; 3] = [Protocol::Auto, Protocol::LL, Protocol::Signal];

/// Whether `args` ask for a GPU group. An all-to-all that only ranks within one kernel can run is theirs.
pub(super) fn is_asked_for(args: &Args) -> bool {
    let is_ours =
        |name: &String| name.trim().parse().is_ok_and(|protocol| PROTOCOLS.contains(&protocol));
    let needs_blocks = args.ranks() > MAX_RANKS
        || !args.protocol.iter().all(is_ours)
        || args.guarantees.over(GUARANTEES) != GUARANTEES;
    match args.op {
        "pingpong" | "sendrecv" => false,
        "alltoall" => !args.gpu.in_kernel && !needs_blocks,
        _ => true,
    }
}

/// The options that collectives and `moe` share.
pub(super) fn options(args: &Args) -> Result<Options> {
    if args.slots.is_some() || args.gpu.in_kernel || args.guarantees.over(GUARANTEES) != GUARANTEES
    {
        bail!(Usage, "--slots, --in-kernel, --atomic and --order do not apply to a GPU group");
    }
    if args.iters > Some(MAX_ITERATIONS) {
        bail!(Usage, "a graph has at most {MAX_ITERATIONS} iterations");
    }
    let mut options =
        Options::new().timeout(args.timeout.unwrap_or(TIMEOUT)).algorithm(args.collective.algo);
    if let Some(blocks) = args.gpu.blocks {
        options = options.blocks(blocks);
    }
    if let Some(size) = args.slot_size {
        options = options.slot_size(size);
    }
    options.check(0, args.ranks()).map(|()| options)
}

/// The operations in a graph, for data of `size` bytes.
pub(super) fn iterations(args: &Args, size: usize) -> usize {
    args.effort().rounds(if size > 1 << 20 { 20 } else { 200 })[1]
}

/// What the ranks are and what they run on, in words.
pub(super) fn setting(gpu: &Gpu, ranks: &Ranks) -> String {
    let blocks = ranks.0[0].group.blocks();
    format!(
        "{} streams of {}, in CUDA graphs, with up to {blocks} blocks each",
        ranks.0.len(),
        gpu.info().name
    )
}

pub(super) fn run(ordinal: usize, args: &Args) -> anyhow::Result<()> {
    let flags = &args.collective;
    let op: Op = args.op.parse()?;
    if !OPS.contains(&op) {
        let names = OPS.map(Op::name).join(", ");
        bail!(Usage, "a GPU runs pingpong, sendrecv, {names} and moe, not {op}");
    }
    let ranks = args.ranks();
    if let Some(root) = flags.root.0.filter(|&root| root >= ranks) {
        bail!(Usage, "-r: a group of {ranks} has no rank {root}");
    }
    let sizes = if op == Op::Barrier { vec![0] } else { args.sizes()? };
    let protocols =
        if args.names("all") { PROTOCOLS.to_vec() } else { args.protocols(GUARANTEES, &[])? };
    let options = options(args)?;
    protocols
        .iter()
        .try_for_each(|&protocol| options.clone().protocol(protocol).check(0, ranks))?;
    let mut cases = Vec::new();
    for element in
        flags.datatype.unwrap_or(OrAll(Some(Type::F32))).among(Type::ALL.iter().copied(), true)
    {
        for reduction in flags.reduction.among(Reduction::ALL.iter().copied(), op.reduces()) {
            let case = |root| Case { op, element, reduction, root, algorithm: flags.algo, ranks };
            cases.extend(flags.root.among(0..ranks, op.has_root()).into_iter().map(case));
        }
    }

    let gpu = ranks::open(ordinal)?;
    let mut report = Report::new(args);
    report.machine.cpu += &format!(", with {}", gpu.info().name);
    for protocol in protocols {
        let ranks = Ranks::join_all(&gpu, &options.clone().protocol(protocol), ranks, None)?;
        let mut table = Table::new(flags.wire, args.check != 0);
        report.print(format!(
            "# {op} with {protocol}, algo {}: {}",
            flags.algo,
            setting(&gpu, &ranks)
        ))?;
        report.print(table.heading())?;
        let mut bench = Bench { gpu: &gpu, args, ranks, protocol };
        for (case, &size) in
            cases.iter().flat_map(|case| sizes.iter().map(move |size| (case, size)))
        {
            let row = bench.row(case, size)?;
            report.add(&row, row.wrong());
            report.print(table.row(&row))?;
        }
        report.print(table.footer())?;
    }
    report.finish(args)
}

struct Bench<'a> {
    gpu: &'a Gpu,
    args: &'a Args,
    ranks: Ranks,
    protocol: Protocol,
}

/// One rank's buffers, on the host and on the GPU.
struct Buffers {
    work: Box<dyn data::Work>,
    /// `None` in place.
    input: Option<Buffer>,
    output: Buffer,
}

impl Buffers {
    fn new(gpu: &Gpu, case: &Case, rank: usize, size: usize, in_place: bool) -> Result<Self> {
        let mut work = data::work(case, rank, size, in_place, 1);
        let (input, output) = work.bytes(0);
        let input = input.map(|input| gpu.zeros(input.len())).transpose()?;
        let output = gpu.zeros(output.len())?;
        Ok(Self { work, input, output })
    }

    fn prepare(&mut self, iteration: usize) -> Result<()> {
        self.work.prepare(0, iteration);
        let (input, output) = self.work.bytes(0);
        self.input.iter().zip(input).try_for_each(|(buffer, bytes)| buffer.write(0, bytes))?;
        self.output.write(0, output)
    }

    fn wrong(&mut self, iteration: usize) -> Result<u64> {
        self.work.bytes(0).1.copy_from_slice(&self.output.download()?);
        Ok(self.work.wrong(0, iteration))
    }

    fn call(&self, case: &Case, rank: usize, size: usize) -> Call {
        let Case { op, element, reduction, root, .. } = *case;
        let count = case.count(size);
        let whole = self.output.address();
        let own = whole + (rank * count * element.size()) as u64;
        let (input, output) = match (&self.input, op) {
            (Some(input), _) => (input.address(), whole),
            (None, Op::AllGather) => (own, whole),
            (None, Op::ReduceScatter) => (whole, own),
            (None, _) => (whole, whole),
        };
        Call { op, input, output, count, element, reduction, root }
    }
}

impl Bench<'_> {
    fn row(&mut self, case: &Case, size: usize) -> Result<Row> {
        let Case { op, ranks, .. } = *case;
        let len = case.count(size) * case.element.size();
        let (proof, algorithm) = self.ranks.0[0].group.choice(op, len);
        // What one rank sends another. In a broadcast that is what the root sends.
        let hops = algorithm == Algorithm::TwoShot && ranks > 1;
        let direction = if hops { 2 * len / ranks } else { len } as u64;
        let pairs = (ranks * (ranks - 1)) as u64;
        let payload_bytes = if op == Op::Broadcast {
            ((ranks - 1) * len) as u64 + u64::from(hops) * direction / 2 * (ranks as u64 - 1)
        } else {
            pairs * direction
        };
        let flags = if proof == Protocol::LL { 2 } else { 1 };
        let record = Record {
            algo: algorithm.name(),
            ranks,
            payload_bytes,
            wire_bytes: flags * payload_bytes,
            ..Record::new(op.name(), self.protocol.name(), case.size(size))
        };
        Ok(Row {
            out_of_place: self.measure(case, size, false, record.clone())?,
            in_place: Some(self.measure(case, size, true, record)?),
            count: case.count(size),
            element: case.element.name(),
            redop: if op.reduces() { case.reduction.name() } else { "none" },
            root: if op.has_root() { case.root as i64 } else { -1 },
            direction_bytes: flags * direction,
            link_bytes: flags * direction * if op == Op::Broadcast { 1 } else { 2 },
        })
    }

    /// Times a graph of operations on the same buffers. Then it checks one more, on new data.
    fn measure(
        &mut self,
        case: &Case,
        size: usize,
        in_place: bool,
        record: Record,
    ) -> Result<Record> {
        let new = |rank| Buffers::new(self.gpu, case, rank, size, in_place);
        let mut buffers = (0..case.ranks).map(new).collect::<Result<Vec<_>>>()?;
        buffers.iter_mut().try_for_each(|buffers| buffers.prepare(0))?;
        let calls: Vec<_> = buffers
            .iter()
            .enumerate()
            .map(|(rank, buffers)| buffers.call(case, rank, size))
            .collect();
        let iterations = iterations(self.args, size);
        let mut capture = |count: usize| {
            self.ranks.capture(|rank, group, stream| {
                // SAFETY: the buffers are freed at the end of this function, which waits for running kernels.
                (0..count).try_for_each(|_| unsafe { calls[rank].enqueue(group, stream) })
            })
        };
        let (timed, checked) = (capture(iterations)?, capture(1)?);
        // SAFETY: as above.
        let times = unsafe { self.ranks.time(&timed, iterations)? };
        let mut wrong = 0;
        if self.args.check != 0 {
            buffers.iter_mut().try_for_each(|buffers| buffers.prepare(1))?;
            // SAFETY: as above.
            unsafe { self.ranks.launch(&checked)? };
            self.ranks.wait()?;
            wrong = buffers.iter_mut().map(|buffers| buffers.wrong(1)).sum::<Result<_>>()?;
        }
        Ok(Record { wrong, ..record }.timed(times, case.bus_factor()))
    }
}
