//! Joining as the rank that a launcher has started.

use super::temporary::{self, Temporary};
use super::{Group, Options};
use crate::window::Net;
use crate::{Error, ErrorKind, Protocol, Result, launcher::Launch};

impl Group<Net> {
    /// Joins the job of mpirun, torchrun or srun, as [`Options::join_env`] does by default.
    ///
    /// ```no_run
    /// let group = dataflag::group::Group::from_env()?;
    /// println!("rank {} of {}", group.rank(), group.ranks());
    /// # Ok::<(), dataflag::Error>(())
    /// ```
    pub fn from_env() -> Result<Self> {
        Options::new().join_env()
    }
}

impl Options {
    /// Joins with the rank, size and job that mpirun, torchrun or srun has put in the environment.
    ///
    /// A job that spans hosts [meets](Options::join_at) at `$DATAFLAG_ADDR`, given as `HOST:PORT`, or
    /// else at an address that follows from the launcher's variables.
    ///
    /// On one host, and without that variable, no port is opened. The window is a private file in
    /// `/dev/shm`, or in `$DATAFLAG_DIR`, which is unlinked once all ranks have joined.
    ///
    /// A barrier shows that they have, and is the group's operation 1.
    ///
    /// Each call gives a new group. Calls that threads make at the same time need a different
    /// [`Options::job`] each, which is added to the launcher's.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`] if no launcher's variables are set, if they are malformed or name no
    /// job, or if the job spans hosts and they give no address.
    pub fn join_env(&self) -> Result<Group<Net>> {
        let launch = Launch::from_env()?;
        if let Some(address) = launch.address()? {
            let options = self.clone().job(format!("{} {}", launch.job_across_hosts(), self.job));
            let mut group = options.join_at(&address, launch.rank, launch.ranks)?;
            return group.barrier().map(|()| group);
        }
        let Launch { rank, ranks, job, .. } = launch;
        if job.is_none() && self.job == 0 {
            let message = "the environment gives a rank but names no job: set MASTER_PORT, to the \
                           same value in every rank";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let options = self.clone().job(format!("{} {}", job.unwrap_or_default(), self.job));
        options.join_job(rank, ranks)
    }

    /// Joins the ranks on this host that give the same [`Options::job`], as `join_env` does.
    #[doc(hidden)]
    pub fn join_job(&self, rank: usize, ranks: usize) -> Result<Group<Net>> {
        let mut window = Temporary::new(&temporary::default_folder(), self);
        let mut group = window.claim::<Net, Protocol>(self, rank, ranks)?.join(self)?;
        let all_joined = group.barrier();
        // After a failure, this ends the wait of any rank that is still joining.
        window.unlink();
        all_joined.map(|()| group)
    }
}
