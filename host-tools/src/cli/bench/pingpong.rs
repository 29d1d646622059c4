//! `dataflag bench pingpong`.

use super::driver::{self, Place};
use super::{args::Args, links::Links, table};
use crate::{end::LayoutArgs, error::bail, measure::floor::Floor};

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
    let links = Links { options, guarantees, timeout: args.timeout, protocols };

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
        report.print(table::pingpong_heading(&format!("{on}; {guarantees}")))?;
        for &size in &sizes {
            let rounds = args.effort().rounds(((128 << 20) / size.max(1)).clamp(20, 50_000));
            let simulate = |&protocol| links.simulate(protocol, size, args.effort().rounds(4)[1]);
            let records = match &mut ends {
                Some(ends) => ends.pingpong(size, rounds),
                None => links.protocols.iter().map(simulate).collect(),
            };
            for record in records? {
                report.print(table::pingpong_row(&record))?;
                report.add(&record, record.wrong);
            }
        }
        Ok(())
    })
}
