//! What all benchmarks share: the ranks, their file, and the report.

use super::args::Args;
use crate::error::{bail, none_wrong};
use crate::{measure::machine::Machine, outfile, output};
use dataflag::window::{Guarantees, Mapped, Spec, Window, net::Address};
use dataflag::{Error, ErrorKind, Result};
use serde_json::{Value, json};
use std::{env::consts, fmt::Display, path::Path};

/// Where a benchmark is to measure.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// All ranks in this process, on the simulated fabric.
    Simulated,
    /// As one rank, whose peers are other processes that share the file at `path`.
    Rank { rank: usize, path: &'a Path },
    /// As one rank, which meets its peers on a network.
    Net(Member<'a>),
}

/// One rank of a job on a network.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub rank: usize,
    pub address: &'a Address,
    pub job: &'a str,
}

/// Runs `measure` on the simulated fabric, or else in a process for each rank, once `create` has
/// made their file. The report of rank 0 is the one that is shown.
pub(super) fn run(
    args: &Args,
    create: &dyn Fn(&Path) -> Result<()>,
    measure: &dyn Fn(Place<'_>, &mut Report) -> Result<()>,
) -> anyhow::Result<()> {
    let mut report = Report::new(args);
    if let Some(address) = crate::window::address(args.window.as_ref(), args.provider.as_deref())? {
        let as_rank = |rank, address: &Address, job: &str| {
            report.prints &= rank == 0;
            measure(Place::Net(Member { rank, address, job }), &mut report)?;
            if rank == 0 { report.finish(args) } else { Ok(()) }
        };
        return match args.launch()? {
            // `-g 1` is how nccl-tests says that each process is one rank.
            Some(launch) if args.ranks.is_some_and(|ranks| ranks != 1 && ranks != launch.ranks) => {
                bail!(Usage, "-g does not match the {} ranks of the launcher", launch.ranks)
            }
            Some(launch) => as_rank(launch.rank, &address, &launch.job_across_hosts()),
            // Whoever names a network wants one, so each rank that is started here is a host.
            None => args.processes.run(args.ranks(), None, &|_| Ok(()), |rank, path| {
                as_rank(rank, &address.host_label(rank.to_string()), &path.to_string_lossy())
            }),
        };
    }
    let file = match &args.window {
        Some(Spec::Sim) => {
            measure(Place::Simulated, &mut report)?;
            return report.finish(args);
        }
        None => None,
        Some(Spec::Path(path)) => Some(path.as_path()),
        Some(other) => bail!(Usage, "bench does not run on {other}; try ping or qualify"),
    };
    args.processes.run(args.ranks(), file, create, |rank, path| {
        report.prints &= rank == 0;
        measure(Place::Rank { rank, path }, &mut report)?;
        if rank == 0 { report.finish(args) } else { Ok(()) }
    })
}

/// The results so far. The table is printed as it grows, and the JSON at the end.
pub(super) struct Report {
    pub machine: Machine,
    prints: bool,
    results: Vec<Value>,
    wrong: u64,
}

impl Report {
    pub(super) fn new(args: &Args) -> Self {
        Self { machine: Machine::this(), prints: !args.json, results: Vec::new(), wrong: 0 }
    }

    /// Prints lines of the table, unless JSON takes its place or another rank prints.
    pub(super) fn print(&self, text: impl Display) -> Result<()> {
        if self.prints { output::out!("{text}") } else { Ok(()) }
    }

    /// Keeps a result in which `wrong` values were wrong.
    pub(super) fn add(&mut self, result: &impl serde::Serialize, wrong: u64) {
        self.results.push(json!(result));
        self.wrong += wrong;
    }

    /// Counts wrong values of runs whose results are not kept.
    pub(super) fn add_wrong(&mut self, wrong: u64) {
        self.wrong += wrong;
    }

    /// Prints the fabric if there is one, and whether its times are modelled.
    pub(super) fn print_fabric(&self, args: &Args) -> Result<()> {
        let Some(fabric) = args.fabric() else { return Ok(()) };
        let how = if args.is_modelled() { "Modelled, not measured," } else { "In real time" };
        self.print(format!("# {how} on the fabric {fabric}"))?;
        match fabric.guesses().join(", ") {
            guesses if guesses.is_empty() => Ok(()),
            guesses => self.print(format!("# Of these, the preset guesses: {guesses}")),
        }
    }

    /// What a group's ranks run on, in words.
    pub(super) fn setting(&self, args: &Args, guarantees: Guarantees) -> String {
        let Machine { cpu, cores } = &self.machine;
        let ranks = format!("{} rank{}", args.ranks(), if args.ranks() == 1 { "" } else { "s" });
        match &args.window {
            Some(Spec::Sim) => format!("{ranks} on the simulated fabric; {guarantees}"),
            Some(net @ Spec::Net(_)) => format!("{ranks} at {net}; between hosts {guarantees}"),
            _ => format!("{ranks} on {cores} cores of {cpu}; {guarantees}"),
        }
    }

    /// Writes the JSON that was asked for, and fails if any value was wrong.
    pub(super) fn finish(self, args: &Args) -> anyhow::Result<()> {
        let window = match &args.window {
            _ if args.is_simulated() => Spec::Sim.to_string(),
            None | Some(Spec::Path(_)) => "file".into(),
            Some(other) => other.to_string(),
        };
        let Machine { cpu, cores } = self.machine;
        let mut document = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "machine": { "cpu": cpu, "cores": cores, "arch": consts::ARCH, "os": consts::OS },
            "settings": {
                "op": args.op, "ranks": args.ranks(), "window": window, "iters": args.iters,
                "warmup_iters": args.warmup_iters, "check": args.check != 0, "slots": args.slots,
                "slot_size": args.slot_size, "atomic": args.guarantees.atomic,
                "order": args.guarantees.order.map(|order| order.name()),
            },
            "results": self.results,
        });
        if let Some(fabric) = args.fabric() {
            document["modelled"] = json!(args.is_modelled());
            document["settings"]["fabric"] = json!(fabric.to_string());
            document["settings"]["guesses"] = json!(fabric.guesses());
        }
        if let Some(path) = &args.output_file {
            outfile::write(path, format!("{document:#}\n").as_bytes())?;
        }
        if args.json {
            output::json(&document)?;
        }
        none_wrong(self.wrong, "values were wrong")
    }
}

/// The sizes of the windows that lie one after another in the ranks' file, each from a new page.
pub(super) struct Windows(pub Vec<usize>);

impl Windows {
    /// Makes the file, which must not exist, and has `format` fill in its windows.
    pub(super) fn create(
        &self,
        path: &Path,
        format: impl Fn(Vec<Mapped>) -> Result<()>,
    ) -> Result<()> {
        if !Mapped::create(path, self.offset(self.0.len()), |file| format(self.split(file)?))? {
            bail!(Io, "{} exists; bench makes its own window, and removes it", path.display());
        }
        Ok(())
    }

    pub(super) fn open(&self, path: &Path) -> Result<Vec<Mapped>> {
        self.split(&Mapped::open(path)?)
    }

    fn offset(&self, index: usize) -> usize {
        self.0[..index].iter().map(|size| size.next_multiple_of(4096)).sum()
    }

    fn split(&self, file: &Mapped) -> Result<Vec<Mapped>> {
        let part = |index| file.part(self.offset(index), self.0[index].next_multiple_of(4096));
        let windows = (0..self.0.len()).map(part).collect::<Option<_>>();
        windows.ok_or_else(|| Error::new(ErrorKind::Io, "the window is too short"))
    }
}
