//! `dataflag bench OP --window cuda:N`, for links and for ranks within one kernel.

use super::table::{self, Row, Table};
use super::{args::Args, driver::Report};
use crate::gpu::{Kernels, Point, explained, labelled};
use crate::{error::bail, measure::record::Record};
use anyhow::Result;
use dataflag::{Protocol, cuda::GUARANTEES, window::Guarantees};
use std::time::Duration;

/// The longest wait, unless the user gives one.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The most iterations: each one's time is kept in the GPU's memory.
const MAX_ITERATIONS: u64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Op {
    HostPingpong,
    BlockPingpong,
    /// Over this many links.
    Stream(usize),
    /// Among this many ranks.
    AllToAll(usize),
}

impl Op {
    fn of(args: &Args) -> Result<Self> {
        match (args.op, args.ranks) {
            ("pingpong", None) => Ok(Self::HostPingpong),
            ("pingpong", Some(2)) => Ok(Self::BlockPingpong),
            ("pingpong", Some(ranks)) => bail!(Usage, "pingpong takes 2 ranks, not {ranks}"),
            ("sendrecv", links) => Ok(Self::Stream(links.unwrap_or(1))),
            _ => Ok(Self::AllToAll(args.ranks())),
        }
    }

    /// The name of the baseline, which uses no link.
    fn baseline(self) -> Option<&'static str> {
        match self {
            Self::HostPingpong => Some("launch"),
            Self::Stream(_) => Some("memcpy"),
            _ => None,
        }
    }

    fn check(self, point: &Point) -> dataflag::Result<()> {
        match self {
            Self::AllToAll(ranks) => point.check_group(ranks),
            _ => point.setup().check(),
        }
    }

    /// The measurement of `protocol` at one `size` of the sweep.
    fn point(self, args: &Args, protocol: Protocol, guarantees: Guarantees, size: usize) -> Point {
        let bytes = size.max(1);
        let (slots, rounds) = match self {
            Self::Stream(_) => (8, ((2 << 30) / bytes).clamp(64, 16_000)),
            _ => (((1 << 20) / bytes).clamp(2, 64), ((128 << 20) / bytes).clamp(20, 20_000)),
        };
        let [warmup, rounds] = args.effort().rounds(rounds).map(|rounds| rounds as u32);
        let (protocol, size) = match self {
            // Blocks know the length, so `auto` is the flagged protocol with the longest sound lines.
            Self::AllToAll(ranks) if protocol == Protocol::Auto => {
                let dense = [(128, Protocol::LL128), (64, Protocol::LINE)];
                let sound = dense.into_iter().find(|(atomic, _)| guarantees.atomic() >= *atomic);
                (sound.map_or(Protocol::LL, |(_, protocol)| protocol), size / ranks)
            }
            Self::AllToAll(ranks) => (protocol, size / ranks),
            _ => (protocol, size),
        };
        let slots = args.slots.unwrap_or(slots);
        Point { protocol, guarantees, size, slots, warmup, rounds, check: args.check != 0 }
    }

    fn run(self, kernels: &mut Kernels, point: &Point) -> dataflag::Result<Vec<Record>> {
        Ok(match self {
            Self::HostPingpong => vec![kernels.host_pingpong(point)?],
            Self::BlockPingpong => vec![kernels.block_pingpong(point)?],
            Self::AllToAll(ranks) => vec![kernels.all_to_all(point, ranks)?],
            Self::Stream(links) if point.protocol == Protocol::Signal => {
                [kernels.stream(point, links, false)?, kernels.stream(point, links, true)?].concat()
            }
            Self::Stream(links) => kernels.stream(point, links, false)?.into(),
        })
    }

    fn run_baseline(self, kernels: &mut Kernels, point: &Point) -> dataflag::Result<Vec<Record>> {
        Ok(match self {
            Self::Stream(_) => kernels.stream_memcpy(point)?.into(),
            _ => vec![kernels.launch_pingpong(point)?],
        })
    }

    fn is_pingpong(self) -> bool {
        matches!(self, Self::HostPingpong | Self::BlockPingpong)
    }

    fn participants(self) -> String {
        match self {
            Self::HostPingpong => "host and kernel".into(),
            Self::BlockPingpong => "2 thread blocks".into(),
            Self::Stream(1) => "1 link".into(),
            Self::Stream(links) => format!("{links} links"),
            Self::AllToAll(ranks) => format!("{ranks} thread blocks"),
        }
    }

    /// Prints a table of nccl-tests for each protocol and algorithm among `results`.
    fn print_tables(
        self,
        report: &Report,
        on: &str,
        checked: bool,
        results: &[Record],
    ) -> Result<()> {
        let mut printed = std::collections::HashSet::new();
        for &Record { op, protocol, algo, .. } in results {
            if !printed.insert((protocol, algo)) {
                continue;
            }
            let mut table = Table::new(false, checked);
            report.print(format!("# {op} on {on}\n# protocol {protocol}, algorithm {algo}"))?;
            report.print(table.heading())?;
            for record in results.iter().filter(|r| r.protocol == protocol && r.algo == algo) {
                let count = record.size / if let Self::AllToAll(ranks) = self { ranks } else { 1 };
                let bytes = Row { element: "uint8", redop: "none", root: -1, ..Row::default() };
                report.print(table.row(&Row { out_of_place: record.clone(), count, ..bytes }))?;
            }
            report.print(table.footer())?;
        }
        Ok(())
    }
}

pub(super) fn run(gpu: usize, args: &Args) -> Result<()> {
    let op = Op::of(args)?;
    let guarantees = args.guarantees.over(GUARANTEES);
    if args.slot_size.is_some() {
        bail!(Usage, "--slot-size does not apply to a GPU, where a slot is one message");
    }
    if args.gpu.blocks.is_some() {
        bail!(Usage, "--blocks applies only to a GPU group");
    }
    if args.iters.max(args.warmup_iters) > Some(MAX_ITERATIONS) {
        bail!(Usage, "a GPU runs at most {MAX_ITERATIONS} iterations");
    }
    // Without `--protocol`, compare `auto` with `signal` and the baseline.
    let mut protocols = args.protocols(guarantees, op.baseline().as_slice())?;
    if args.protocol.is_empty() {
        protocols.push(Protocol::Signal);
    } else if args.names("all") {
        protocols.retain(|&protocol| op.check(&op.point(args, protocol, guarantees, 0)).is_ok());
    }
    let baseline = op
        .baseline()
        .is_some_and(|name| args.protocol.is_empty() || args.names("all") || args.names(name));

    // Each measurement, and whether it is of the baseline, whose point may have any sound protocol.
    // Sizes that round to the same piece are measured once.
    let mut plan: Vec<(Point, bool)> = Vec::new();
    for size in args.sizes()? {
        let contenders = protocols.iter().map(|&protocol| (protocol, false));
        for (protocol, is_baseline) in
            contenders.chain(baseline.then_some((Protocol::Checksum, true)))
        {
            let point = op.point(args, protocol, guarantees, size);
            op.check(&point)?;
            let same = |(old, was_baseline): &(Point, bool)| {
                (old.protocol, old.size, *was_baseline) == (point.protocol, point.size, is_baseline)
            };
            if !plan.iter().rev().take(protocols.len() + 1).any(same) {
                plan.push((point, is_baseline));
            }
        }
    }

    let mut kernels = Kernels::open(gpu, args.timeout.or(Some(TIMEOUT)))?;
    let name = &kernels.gpu.info().name;
    let mut report = Report::new(args);
    report.machine.cpu += &format!(", with {name}");
    let on = format!("{name}; {}; {}", op.participants(), labelled(guarantees));
    let mut results = Vec::new();
    for (point, is_baseline) in &plan {
        let records = if *is_baseline {
            op.run_baseline(&mut kernels, point)
        } else {
            op.run(&mut kernels, point)
        };
        for record in records.map_err(|error| explained(error.into()))? {
            if op.is_pingpong() {
                if results.is_empty() {
                    report.print(format!("# pingpong on {on}\n{}", table::PINGPONG_HEADING))?;
                }
                report.print(table::pingpong_row(&record))?;
            }
            report.add(&record, record.wrong);
            results.push(record);
        }
    }
    if !op.is_pingpong() {
        op.print_tables(&report, &on, args.check != 0, &results)?;
    }
    report.finish(args)
}
