//! What a job's launcher says about this process, in its environment variables.

use crate::{Error, Result};
use std::env;

/// This process's place in a job.
#[derive(Debug)]
pub(crate) struct Launch {
    pub rank: usize,
    pub ranks: usize,
    /// The same text in every rank of this run of the job, if the launcher gives any.
    pub job: Option<String>,
    /// The variable that shows the job to span several hosts, as `NAME=value`.
    pub several_hosts: Option<String>,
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
    /// Reads the variables of the innermost launcher.
    pub(crate) fn from_env() -> Result<Self> {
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
