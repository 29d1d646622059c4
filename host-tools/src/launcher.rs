//! What a job's launcher says about this process, in its environment variables.

use crate::{Error, Result, hash::stable_hash, window::net::Address};
use std::env;

/// This process's place in a job.
#[derive(Debug)]
pub struct Launch {
    /// Its rank.
    pub rank: usize,
    /// How many ranks the job has.
    pub ranks: usize,
    /// The same text in every rank of this run of the job, if the launcher gives any.
    pub(crate) job: Option<String>,
    /// The variable that shows the job to span several hosts, as `NAME=value`.
    several_hosts: Option<String>,
}

/// The variables of one launcher.
struct Launcher {
    rank: &'static str,
    ranks: &'static str,
    spread: Spread,
    /// The variables that name the job. Any of them may be unset.
    job: &'static [&'static str],
}

/// The variable that tells how a job is spread over hosts.
enum Spread {
    RanksOnThisHost(&'static str),
    Hosts(&'static str),
}

const PMI_RANK: &str = "PMI_RANK";
const ADDRESS: &str = "DATAFLAG_ADDR";
/// The variables that name a job, and may differ from host to host.
const PER_HOST: [&str; 2] = ["MASTER_ADDR", "TORCHELASTIC_RESTART_COUNT"];

/// Innermost first: srun may start mpirun, and either may start torchrun.
const LAUNCHERS: [Launcher; 4] = [
    // torchrun, and whatever else serves PyTorch's `env://`.
    Launcher {
        rank: "RANK",
        ranks: "WORLD_SIZE",
        spread: Spread::RanksOnThisHost("LOCAL_WORLD_SIZE"),
        job: &["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"],
    },
    // Open MPI.
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        ranks: "OMPI_COMM_WORLD_SIZE",
        spread: Spread::RanksOnThisHost("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    // MPICH, and others that speak PMI.
    Launcher {
        rank: PMI_RANK,
        ranks: "PMI_SIZE",
        spread: Spread::RanksOnThisHost("MPI_LOCALNRANKS"),
        job: &["PMI_JOBID"],
    },
    // srun. A batch script has a rank and `SLURM_NTASKS` too, but it is one process and no step.
    Launcher {
        rank: "SLURM_PROCID",
        ranks: "SLURM_STEP_NUM_TASKS",
        spread: Spread::Hosts("SLURM_STEP_NUM_NODES"),
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

impl Launch {
    /// Whether any launcher has started this process.
    pub fn is_present() -> bool {
        LAUNCHERS.iter().any(Launcher::is_present)
    }

    /// The part of the job's name that is the same on every host.
    pub fn job_across_hosts(&self) -> String {
        let is_shared = |setting: &&str| {
            setting.contains('=') && !PER_HOST.iter().any(|name| setting.starts_with(name))
        };
        self.job.iter().flat_map(|job| job.split(' ')).filter(is_shared).collect()
    }

    /// Where the ranks are to meet, unless they are all on this host and nobody has said.
    pub(crate) fn address(&self) -> Result<Option<Address>> {
        if let Some(given) = text(ADDRESS) {
            let named =
                |error| Error::usage(format!("{ADDRESS}={}: {error}", given.escape_debug()));
            return given.parse().map(Some).map_err(named);
        }
        let Some(variable) = &self.several_hosts else { return Ok(None) };
        // PyTorch's own store listens on `MASTER_PORT`. Other jobs get a port below the ephemeral ones.
        let next_port = || text("MASTER_PORT")?.trim().parse::<u16>().ok()?.checked_add(1);
        let own_port = 20_000 + (stable_hash(self.job_across_hosts().as_bytes()) % 10_000) as u16;
        let host = text("MASTER_ADDR")
            .or_else(|| first_node(&text("SLURM_STEP_NODELIST").or(text("SLURM_JOB_NODELIST"))?))
            .or_else(|| first_address(&text("OMPI_MCA_orte_hnp_uri")?));
        let Some(host) = host else {
            return Err(Error::usage(format!(
                "this job of {} ranks spans several hosts ({variable}): set {ADDRESS} to HOST:PORT, \
                 where HOST is that of rank 0",
                self.ranks
            )));
        };
        Ok(Some(Address::new(host, next_port().unwrap_or(own_port))))
    }

    /// Reads the variables of the innermost launcher.
    pub fn from_env() -> Result<Self> {
        let mut present = LAUNCHERS.iter().filter(|launcher| launcher.is_present());
        let Some(innermost) = present.next() else {
            return Err(Error::usage(
                "no launcher's variables are set: start the program with mpirun, torchrun or srun, \
                 or set RANK, WORLD_SIZE and MASTER_PORT",
            ));
        };
        let rank = number(innermost.rank)?;
        let ranks = number(innermost.ranks)?;
        if rank >= ranks {
            let Launcher { rank: one, ranks: all, .. } = innermost;
            return Err(Error::usage(format!("{one}={rank} must be less than {all}={ranks}")));
        }
        // An outer launcher with the same number of ranks started the same processes, so its
        // variables fill in what the innermost leaves unset.
        let mut launchers = vec![innermost];
        launchers.extend(present.filter(|outer| number(outer.ranks).ok() == Some(ranks)));
        let spread = launchers.iter().find(|launcher| text(launcher.spread.name()).is_some());
        Ok(Self {
            rank,
            ranks,
            job: launchers.iter().find_map(|launcher| launcher.job()),
            several_hosts: spread.map_or(Ok(None), |known| known.spread.several_hosts(ranks))?,
        })
    }
}

impl Launcher {
    fn is_present(&self) -> bool {
        text(self.rank).is_some() && text(self.ranks).is_some()
    }

    fn job(&self) -> Option<String> {
        let setting = |name: &&str| Some(format!("{name}={}", text(name)?));
        let settings: Vec<_> = self.job.iter().filter_map(setting).collect();
        match settings[..] {
            [] if self.rank == PMI_RANK => pmi_server().map(|id| format!("PMI server {id}")),
            [] => None,
            _ => Some(settings.join(" ")),
        }
    }
}

impl Spread {
    fn name(&self) -> &'static str {
        let (Self::RanksOnThisHost(name) | Self::Hosts(name)) = self;
        name
    }

    fn several_hosts(&self, ranks: usize) -> Result<Option<String>> {
        let value = number(self.name())?;
        let several = match self {
            Self::RanksOnThisHost(_) => value < ranks,
            Self::Hosts(_) => value > 1,
        };
        Ok(several.then(|| format!("{}={value}", self.name())))
    }
}

/// The process that started this host's ranks, which stands for the job: MPICH gives it no name.
///
/// It is the nearest ancestor that has no rank, since a rank may be a script that runs this program.
#[cfg(unix)]
fn pmi_server() -> Option<u32> {
    use std::fs;
    let parent_if_rank = |id: &u32| {
        let variables = fs::read(format!("/proc/{id}/environ")).ok()?;
        variables.split(|&byte| byte == 0).find(|entry| entry.starts_with(b"PMI_RANK="))?;
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_if_rank).last()
}

#[cfg(not(unix))]
fn pmi_server() -> Option<u32> {
    None
}

/// The first host of one of Slurm's lists, such as `node[07-09,12],gpu3`.
fn first_node(list: &str) -> Option<String> {
    let mut name = String::new();
    let mut rest = list;
    while let Some((before, after)) = rest.split_once('[').filter(|(it, _)| !it.contains(',')) {
        let (numbers, after) = after.split_once(']')?;
        name = name + before + numbers.split([',', '-']).next()?;
        rest = after;
    }
    Some(name + rest.split(',').next()?)
}

/// The first address of the host of Open MPI 4's `mpirun`, from `JOB;tcp://10.0.0.1,10.1.0.1:PORT`.
fn first_address(uri: &str) -> Option<String> {
    let mut addresses = uri.split_once("tcp://")?.1.split(':').next()?.split(',');
    addresses.find(|address| !address.starts_with("127.")).map(str::to_owned)
}

fn text(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

fn number(name: &str) -> Result<usize> {
    let value = text(name).unwrap_or_default();
    value
        .trim()
        .parse()
        .map_err(|_| Error::usage(format!("{name} must be a number, not '{value}'")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_host_is_read_from_what_launchers_give() {
        for (list, first) in [
            ("node7", "node7"),
            ("a,b[1-2]", "a"),
            ("node[07-09,12],gpu3", "node07"),
            ("rack[2,4]n[10-19]-ib,x[1]", "rack2n10-ib"),
        ] {
            assert_eq!(first_node(list).as_deref(), Some(first));
        }
        assert_eq!(first_node("node[1"), None);
        let uri = "1234.0;tcp://127.0.0.1,10.0.0.1,10.1.0.1:5000;tcp6://[::1]:5001";
        assert_eq!(first_address(uri).as_deref(), Some("10.0.0.1"));
    }
}
