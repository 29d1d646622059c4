//! `dataflag bench` for the collectives.

pub(crate) mod table;

use crate::{parse, usage};
use anyhow::Result;
use dataflag::bench::Machine;
use dataflag::bench::collective::{Case, Effort, Groups, Row};
use dataflag::group::{Algorithm, Layout, Op, Options, Reduction, Type};
use dataflag::window::{Memory, Spec, Window};
use table::Table;

/// The flags that only these operations take.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Collectives")]
pub(crate) struct Args {
    /// int8, uint8, int32, uint32, int64, uint64, half, bfloat16, float, double, or all
    /// [default: float; for moe bfloat16]
    #[arg(short = 'd', long, value_name = "TYPE", value_parser = or_all::<Type>)]
    pub datatype: Option<OrAll<Type>>,
    /// sum, prod, min, max, avg, or all
    #[arg(short = 'o', long = "op", id = "reduction", value_name = "REDUCTION", default_value = "sum", value_parser = or_all::<Reduction>)]
    reduction: OrAll<Reduction>,
    /// The root of broadcast, reduce, gather and scatter, or all
    #[arg(short = 'r', long, value_name = "RANK", default_value = "0", value_parser = or_all::<usize>)]
    root: OrAll<usize>,
    /// auto, direct, ring, biring, tree or two-shot
    #[arg(long, default_value = "auto")]
    algo: Algorithm,
    /// Add columns: the algorithm, counted wire bytes, and the busiest link's rate in one direction
    /// and in both
    #[arg(long)]
    wire: bool,
}

/// One value, or with `None`, each in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OrAll<T>(pub Option<T>);

fn or_all<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<OrAll<T>, String> {
    match text.parse() {
        _ if parse::same_name(text, "all") => Ok(OrAll(None)),
        parsed => parsed.map(|value| OrAll(Some(value))).map_err(|why| format!("{why}, or all")),
    }
}

impl<T: Copy> OrAll<T> {
    /// Its values among `all`; only the first if the operation does not `use` them.
    fn among(self, all: impl IntoIterator<Item = T>, used: bool) -> Vec<T> {
        let count = if used { usize::MAX } else { 1 };
        self.0.map_or_else(|| all.into_iter().take(count).collect(), |one| vec![one])
    }
}

impl super::Args {
    /// The groups to measure. `others` are further names that `--protocol` may have.
    pub(super) fn groups(&self, others: &[&str]) -> Result<Groups> {
        let guarantees = self.guarantees.over(Memory::<0>::new().window().guarantees());
        let options = self.slots.into_iter().fold(Options::new(), Options::slots);
        let options = self.slot_size.into_iter().fold(options, Options::slot_size);
        let options = self.timeout.into_iter().fold(options, Options::timeout);
        let (protocols, ranks) = (self.protocols(guarantees, others)?, self.ranks());
        if ranks > Layout::MAX_RANKS {
            return Err(usage(format!(
                "a group has at most {} ranks, not {ranks}",
                Layout::MAX_RANKS
            )));
        }
        let groups = Groups { options, guarantees, protocols, ranks };
        groups.check()?;
        Ok(groups)
    }

    pub(super) fn effort(&self) -> Effort {
        Effort { iterations: self.iters, warmup: self.warmup_iters, check: self.check != 0 }
    }

    /// What the ranks run on, in words.
    pub(super) fn setting(&self, machine: &Machine, groups: &Groups) -> String {
        let (ranks, guarantees, Machine { cpu, cores, .. }) =
            (groups.ranks, groups.guarantees, machine);
        let count = if ranks == 1 { "1 rank".into() } else { format!("{ranks} ranks") };
        match self.window {
            Some(Spec::Sim) => format!("{count} on the simulated fabric; {guarantees}"),
            _ => format!("{count} on {cores} cores of {cpu}; {guarantees}"),
        }
    }
}

pub(super) fn run(args: &super::Args) -> Result<()> {
    let (own, op): (_, Op) = (&args.collective, args.op.parse()?);
    let (groups, machine, effort) = (args.groups(&[])?, Machine::this(), args.effort());
    let (ranks, simulated) = (groups.ranks, args.window == Some(Spec::Sim));
    let sizes = if op == Op::Barrier { vec![0] } else { args.sizes()? };
    if let Some(root) = own.root.0.filter(|&root| root >= ranks) {
        return Err(usage(format!("-r: a group of {ranks} has no rank {root}")));
    }
    let mut cases = Vec::new();
    for element in
        own.datatype.unwrap_or(OrAll(Some(Type::F32))).among(Type::ALL.iter().copied(), true)
    {
        for reduction in own.reduction.among(Reduction::ALL.iter().copied(), op.reduces()) {
            let case = |root| Case { op, element, reduction, root, algorithm: own.algo, ranks };
            cases.extend(own.root.among(0..ranks, op.has_root()).into_iter().map(case));
        }
    }

    type Each<'a> = &'a mut dyn FnMut(Row) -> dataflag::Result<()>;
    let print = |measure: &dyn Fn(usize, &Case, Each<'_>) -> dataflag::Result<()>| {
        let mut results = Vec::new();
        for (index, protocol) in groups.protocols.iter().enumerate() {
            let mut table = Table::new(own.wire || simulated, effort.check);
            if !args.json {
                let title = format!(
                    "{op} with {protocol}, algo {}: {}",
                    own.algo,
                    args.setting(&machine, &groups)
                );
                table.heading(
                    &[title].into_iter().chain(notes(&cases[0], simulated)).collect::<Vec<_>>(),
                )?;
            }
            for case in &cases {
                measure(index, case, &mut |row| {
                    let printed = if args.json { Ok(()) } else { table.row(&row) };
                    results.push(row);
                    printed
                })?;
            }
            if !args.json {
                table.footer()?;
            }
        }
        args.report(&machine, &results, results.iter().map(Row::wrong).sum())
    };
    if simulated {
        return print(&|index, case, each| {
            groups.simulate(groups.protocols[index], (case, &sizes, effort), each)
        });
    }
    args.processes.run(
        ranks,
        args.chosen_file()?,
        |path| Ok(groups.create(path, 0)?),
        |rank, path| {
            let measure = |index, case: &Case, each: Each<'_>| {
                groups.sweep((path, index, rank), (case, &sizes, effort), each)
            };
            if rank == 0 {
                return print(&measure);
            }
            for index in 0..groups.protocols.len() {
                cases.iter().try_for_each(|case| measure(index, case, &mut |_| Ok(())))?;
            }
            Ok(())
        },
    )
}

/// What a reader of the table might otherwise wonder at.
fn notes(case: &Case, simulated: bool) -> impl Iterator<Item = String> {
    let Case { op, algorithm, ranks, .. } = *case;
    let runs = algorithm.resolve(op, 0, ranks);
    let alone = match case.bus_factor() {
        0.0 => {
            "busbw is 0: it is algbw times a multiple of (n-1)/n, and with one rank no data crosses a link."
        }
        _ => "With one rank no data crosses a link: this measures a local copy.",
    };
    let notes = [
        (algorithm != Algorithm::Auto && runs != algorithm)
            .then(|| format!("Here {algorithm} is the same as {runs}, which is what runs.")),
        (ranks == 1).then(|| alone.into()),
        simulated.then(|| "The simulated fabric gives counts, not times.".into()),
    ];
    notes.into_iter().flatten()
}
