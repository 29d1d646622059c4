//! `dataflag bench OP --window cuda:N`.

use super::{explained, labelled};
use crate::bench::{Args, collective::table::Table, pingpong};
use crate::usage;
use anyhow::Result;
use dataflag::Protocol;
use dataflag::bench::{Machine, Record, collective::Row};
use dataflag::cuda::GUARANTEES;
use dataflag::cuda::bench::{Point, Rig};
use dataflag::window::Guarantees;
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
            ("pingpong", Some(ranks)) => Err(usage(format!("pingpong takes 2 ranks, not {ranks}"))),
            ("sendrecv", links) => Ok(Self::Stream(links.unwrap_or(1))),
            ("alltoall", _) => Ok(Self::AllToAll(args.ranks())),
            (op, _) => Err(usage(format!("a GPU runs pingpong, sendrecv and alltoall, not {op}"))),
        }
    }

    /// The name of the way to do it with no link at all.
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
        let bytes = size.max(1) as u64;
        let (slots, rounds) = match self {
            Self::Stream(_) => (8, ((2 << 30) / bytes).clamp(64, 16_000)),
            _ => {
                (((1 << 20) / bytes).clamp(2, 64) as usize, ((128 << 20) / bytes).clamp(20, 20_000))
            }
        };
        let rounds = args.iters.unwrap_or(rounds) as u32;
        let warmup = args.warmup_iters.map_or(rounds.div_ceil(10), |rounds| rounds as u32);
        let (protocol, size) = match self {
            // Blocks know the length, so `auto` is the densest lines that are sound.
            Self::AllToAll(ranks) if protocol == Protocol::Auto => {
                let dense = [(128, Protocol::LL128), (64, Protocol::LINE)];
                let sound = dense.into_iter().find(|(atomic, _)| guarantees.atomic() >= *atomic);
                (sound.map_or(Protocol::LL, |(_, protocol)| protocol), size / ranks)
            }
            Self::AllToAll(ranks) => (protocol, size / ranks),
            _ => (protocol, size),
        };
        let (slots, check) = (args.slots.unwrap_or(slots), args.check != 0);
        Point { protocol, guarantees, size, slots, warmup, rounds, check }
    }

    fn run(self, rig: &mut Rig, point: &Point) -> dataflag::Result<Vec<Record>> {
        Ok(match self {
            Self::HostPingpong => vec![rig.host_pingpong(point)?],
            Self::BlockPingpong => vec![rig.block_pingpong(point)?],
            Self::AllToAll(ranks) => vec![rig.all_to_all(point, ranks)?],
            Self::Stream(links) if point.protocol == Protocol::Signal => {
                [rig.stream(point, links, false)?, rig.stream(point, links, true)?].concat()
            }
            Self::Stream(links) => rig.stream(point, links, false)?.into(),
        })
    }

    fn run_baseline(self, rig: &mut Rig, point: &Point) -> dataflag::Result<Vec<Record>> {
        Ok(match self {
            Self::Stream(_) => rig.stream_memcpy(point)?.into(),
            _ => vec![rig.launch_pingpong(point)?],
        })
    }

    fn is_pingpong(self) -> bool {
        matches!(self, Self::HostPingpong | Self::BlockPingpong)
    }

    /// Who takes part.
    fn cast(self) -> String {
        match self {
            Self::HostPingpong => "host and kernel".into(),
            Self::BlockPingpong => "2 thread blocks".into(),
            Self::Stream(1) => "1 link".into(),
            Self::Stream(links) => format!("{links} links"),
            Self::AllToAll(ranks) => format!("{ranks} thread blocks"),
        }
    }

    /// Prints a table of nccl-tests for each protocol and algorithm among `results`.
    fn tables(self, on: &str, checked: bool, results: &[Record]) -> dataflag::Result<()> {
        let alike = |a: &Record, b: &Record| (&a.protocol, &a.algo) == (&b.protocol, &b.algo);
        for (index, first) in results.iter().enumerate() {
            if results[..index].iter().any(|earlier| alike(earlier, first)) {
                continue;
            }
            let (mut table, Record { op, protocol, algo, .. }) =
                (Table::new(false, checked), first);
            table.heading(&[
                format!("{op} on {on}"),
                format!("protocol {protocol}, algorithm {algo}"),
            ])?;
            for record in results.iter().filter(|record| alike(record, first)) {
                let count = record.size / if let Self::AllToAll(ranks) = self { ranks } else { 1 };
                let out_of_place = record.clone();
                table.row(&Row {
                    out_of_place,
                    count,
                    element: "uint8",
                    redop: "none",
                    root: -1,
                    ..Row::default()
                })?;
            }
            table.footer()?;
        }
        Ok(())
    }
}

pub(crate) fn bench(gpu: usize, args: &Args) -> Result<()> {
    let (op, guarantees) = (Op::of(args)?, args.guarantees.over(GUARANTEES));
    if args.slot_size.is_some() {
        return Err(usage("--slot-size does not apply to a GPU, where a slot is one message"));
    }
    if args.iters.max(args.warmup_iters) > Some(MAX_ITERATIONS) {
        return Err(usage(format!("a GPU runs at most {MAX_ITERATIONS} iterations")));
    }
    // With no choice made, the default stands beside its fence-and-flag form and the baseline.
    let mut protocols = args.protocols(guarantees, op.baseline().as_slice())?;
    if args.protocol.is_empty() {
        protocols.push(Protocol::Signal);
    } else if args.names("all") {
        protocols.retain(|&protocol| op.check(&op.point(args, protocol, guarantees, 0)).is_ok());
    }
    let baseline = op
        .baseline()
        .is_some_and(|name| args.protocol.is_empty() || args.names("all") || args.names(name));

    // Each measurement, and whether it is of the baseline.
    let mut plan: Vec<(Point, bool)> = Vec::new();
    for size in args.sizes()? {
        let contenders = protocols.iter().map(|&protocol| (protocol, false));
        for (protocol, bare) in contenders.chain(baseline.then_some((Protocol::Checksum, true))) {
            let point = op.point(args, protocol, guarantees, size);
            op.check(&point)?;
            let same = |(old, was_bare): &(Point, bool)| {
                (old.protocol, old.size, *was_bare) == (point.protocol, point.size, bare)
            };
            if !plan.iter().rev().take(protocols.len() + 1).any(same) {
                plan.push((point, bare));
            }
        }
    }

    let mut rig = Rig::open(gpu, args.timeout.or(Some(TIMEOUT)))?;
    let (mut machine, name) = (Machine::this(), rig.gpu().info().name.clone());
    machine.cpu = format!("{}, with {name}", machine.cpu);
    let on = format!("{name}; {}; {}", op.cast(), labelled(guarantees));
    let mut results = Vec::new();
    for (point, bare) in &plan {
        let records =
            if *bare { op.run_baseline(&mut rig, point) } else { op.run(&mut rig, point) };
        let records = records.map_err(|error| explained(error.into()))?;
        if !args.json && op.is_pingpong() {
            if results.is_empty() {
                pingpong::heading(&on)?;
            }
            records.iter().try_for_each(pingpong::row)?;
        }
        results.extend(records);
    }
    if !args.json && !op.is_pingpong() {
        op.tables(&on, args.check != 0, &results)?;
    }
    args.report(&machine, &results, results.iter().map(|record| record.wrong).sum())
}
