//! Joining as the rank that a launcher has started.

use super::temporary::{self, Temporary};
use super::{Group, Options};
use crate::{Error, ErrorKind, Protocol, Result, launcher::Launch};

impl Group {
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
    /// The window is a private file in `/dev/shm`, or in `$DATAFLAG_DIR`, which is unlinked once all
    /// ranks have joined. A barrier shows that they have, and is the group's operation 1.
    ///
    /// Each call gives a new group. Calls that threads make at the same time need a different
    /// [`Options::job`] each, which is added to the launcher's.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Usage`] if no launcher's variables are set, if they are malformed or name no
    /// job, or if the job spans several hosts.
    pub fn join_env(&self) -> Result<Group> {
        let Launch { rank, ranks, job, several_hosts } = Launch::from_env()?;
        if let Some(variable) = several_hosts {
            let message = format!(
                "this job of {ranks} ranks spans several hosts ({variable}), and a group needs \
                 all its ranks on one"
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        if job.is_none() && self.job == 0 {
            let message = "the environment gives a rank but names no job: set MASTER_PORT, to the \
                           same value in every rank";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let options = self.clone().job(format!("{} {}", job.unwrap_or_default(), self.job));
        let mut window = Temporary::new(&temporary::default_folder(), &options);
        let mut group = window.claim::<Protocol>(&options, rank, ranks)?.join(&options)?;
        let all_joined = group.barrier();
        // After a failure, this ends the wait of any rank that is still joining.
        window.unlink();
        all_joined.map(|()| group)
    }
}
