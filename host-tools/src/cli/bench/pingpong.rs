//! `dataflag bench pingpong`.

use super::driver::{self, Place};
use super::{args::Args, crossovers, links::Links, table};
use crate::{end::LayoutArgs, error::bail, measure::floor::Floor};
use dataflag::{Protocol, sim::FabricSpec};

/// How many round trips of `size` bytes take about a fifth of a second on `fabric`, in real time.
fn rounds_on(fabric: &FabricSpec, size: usize) -> usize {
    /// About what an emulated window itself takes for a message, and for each byte, in seconds.
    const OVERHEAD: [f64; 2] = [5e-6, 1e-8];
    let fixed = (fabric.latency + fabric.fence + 2 * fabric.per_write).as_secs_f64() + OVERHEAD[0];
    let one_way = fixed + size as f64 * (1.0 / fabric.bandwidth + OVERHEAD[1]);
    ((0.1 / one_way) as usize).max(3)
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    if args.ranks() != 2 {
        bail!(Usage, "pingpong takes 2 ranks, not {}", args.ranks());
    }
    let guarantees = args.stated();
    let mut sizes = args.sizes()?;
    let protocols = args.protocols(
        guarantees,
        if args.is_simulated() || args.is_networked() { &[] } else { &["floor"] },
    )?;
    let mut protocols: Vec<_> = protocols.into_iter().map(Some).collect();
    if args.names("floor") {
        if sizes[0] > Floor::CAPACITY {
            bail!(Usage, "floor carries at most {} B, not {}", Floor::CAPACITY, sizes[0]);
        }
        sizes.retain(|&size| size <= Floor::CAPACITY || !protocols.is_empty());
        protocols.push(None);
    }
    let options =
        LayoutArgs { protocol: None, slots: args.slots, slot_size: args.slot_size }.options();
    options.layout().check().map_err(dataflag::Error::from)?;
    let links =
        Links { options, guarantees, fabric: args.fabric(), timeout: args.timeout, protocols };

    driver::run(args, &|path| links.create(path), &|place, report| {
        let mut ends = match place {
            Place::Rank { rank, path } => Some(links.attach(path, rank)?),
            Place::Net(member) => Some(links.meet(member)?),
            Place::Simulated => None,
        };
        let on = match place {
            Place::Rank { .. } => report.machine.cpu.clone(),
            Place::Net(member) => format!("net:{}", member.address),
            Place::Simulated => "the simulated fabric".into(),
        };
        report.print(format!("# pingpong on {on}; {guarantees}"))?;
        report.print_fabric(args)?;
        let simulate = |protocol, size| links.model(protocol, size, args.effort().rounds(4)[1]);
        if args.crossovers {
            let sweep = |protocol| sizes.iter().map(|&size| simulate(protocol, size)).collect();
            let choices: Vec<_> =
                links.protocols.iter().copied().map(sweep).collect::<dataflag::Result<_>>()?;
            report.print("# Times are half a round trip.")?;
            return crossovers::show(report, &choices, &sweep(Some(Protocol::Auto))?);
        }
        report.print(table::PINGPONG_HEADING)?;
        for &size in &sizes {
            let usual = ((128 << 20) / size.max(1)).clamp(20, 50_000);
            let rounds =
                args.effort().rounds(links.fabric.map_or(usual, |fabric| rounds_on(&fabric, size)));
            let records = match &mut ends {
                Some(ends) => ends.pingpong(size, rounds),
                None => links.protocols.iter().map(|&protocol| simulate(protocol, size)).collect(),
            };
            for record in records? {
                report.print(table::pingpong_row(&record))?;
                report.add(&record, record.wrong);
            }
        }
        Ok(())
    })
}
