//! Running a command as several processes that leave nothing behind.
//!
//! The first process only supervises. It runs its own command line again for each rank, with two
//! hidden flags added, and rank 0 prints the results.

use crate::error::bail;
use crate::output::Exit;
use crate::signals::Interrupt;
use anyhow::{Context, Result};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

/// How long the other ranks get to say what they saw, once one has failed.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct RankArgs {
    #[arg(long, hide = true, requires = "as_rank_in")]
    as_rank: Option<usize>,
    #[arg(long, hide = true, requires = "as_rank")]
    as_rank_in: Option<PathBuf>,
}

impl RankArgs {
    /// Whether this process is a rank, and not the supervisor.
    pub(crate) fn is_rank(&self) -> bool {
        self.as_rank.is_some()
    }

    /// Runs `work(rank, window)` in each of `ranks` processes, after `prepare(window)` in this one.
    ///
    /// `window` is `chosen`, or else a temporary name. If it did not exist, it is removed after.
    pub(crate) fn run(
        &self,
        ranks: usize,
        chosen: Option<&Path>,
        prepare: &dyn Fn(&Path) -> dataflag::Result<()>,
        work: impl FnOnce(usize, &Path) -> Result<()>,
    ) -> Result<()> {
        if let (Some(rank), Some(window)) = (self.as_rank, &self.as_rank_in) {
            die_with_supervisor();
            crate::measure::machine::pin(rank, ranks);
            return work(rank, window);
        }
        let interrupt = Interrupt::catch()?;
        let mut scratch = Scratch::new(chosen)?;
        prepare(&scratch.window)?;
        #[cfg(target_os = "linux")]
        scratch.unlink()?;
        let mut children = Children(Vec::new());
        for rank in 0..ranks {
            interrupt.check()?;
            children.spawn(rank, &scratch.window).context("cannot start a rank")?;
        }
        children.supervise(&interrupt)
    }
}

/// Ends this rank when its stdin closes, which it does however the supervisor ends.
fn die_with_supervisor() {
    thread::spawn(|| {
        // Whatever fails here, the process is about to end.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(3);
    });
}

/// The name of the ranks' window.
struct Scratch {
    window: PathBuf,
    remove: bool,
    folder: Option<tempfile::TempDir>,
    /// The open file that `window` leads to, once it has no other name.
    _unlinked: Option<fs::File>,
}

impl Scratch {
    fn new(chosen: Option<&Path>) -> Result<Self> {
        if let Some(window) = chosen {
            return Ok(Self {
                window: window.into(),
                remove: window.symlink_metadata().is_err(),
                folder: None,
                _unlinked: None,
            });
        }
        // Shared memory is never written back to a disk, which would disturb the timing.
        let make = |parent: &Path| tempfile::Builder::new().prefix("dataflag-").tempdir_in(parent);
        let in_memory = env::var_os("TMPDIR").is_none().then(|| make("/dev/shm".as_ref()).ok());
        let folder = in_memory.flatten().map_or_else(|| make(&env::temp_dir()), Ok);
        let folder = folder.context("cannot make a temporary directory")?;
        Ok(Self {
            window: folder.path().join("window"),
            remove: false,
            folder: Some(folder),
            _unlinked: None,
        })
    }

    /// Takes the name from a temporary window, so that not even a kill of every process leaves it
    /// behind. The ranks inherit a descriptor, and open the window through that.
    #[cfg(target_os = "linux")]
    fn unlink(&mut self) -> io::Result<()> {
        use std::os::fd::AsRawFd;
        // Ranks that meet on a network have no file.
        if self.folder.is_none() || !self.window.exists() {
            return Ok(());
        }
        let file = fs::File::open(&self.window)?;
        let inherited = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if inherited.exists() {
            rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
            *self = Self { window: inherited, remove: false, folder: None, _unlinked: Some(file) };
        }
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.remove {
            // It may never have been made.
            let _ = fs::remove_file(&self.window);
        }
    }
}

/// The ranks' processes, which are killed when this is dropped.
struct Children(Vec<Child>);

impl Children {
    fn spawn(&mut self, rank: usize, window: &Path) -> io::Result<()> {
        let mut arguments = env::args_os().skip(1);
        let mut command = Command::new(env::current_exe()?);
        command
            .args(arguments.next())
            .arg(format!("--as-rank={rank}"))
            .arg("--as-rank-in")
            .arg(window);
        self.0.push(command.args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        Ok(())
    }

    /// Waits for all of them. After a failure, it passes on one rank's message and exit code.
    fn supervise(&mut self, interrupt: &Interrupt) -> Result<()> {
        let mut ended: Vec<(usize, ExitStatus)> = Vec::new();
        let mut failed_at = None;
        while ended.len() < self.0.len() && failed_at.is_none_or(|at: Instant| at.elapsed() < GRACE)
        {
            thread::sleep(Duration::from_millis(25));
            for (rank, child) in self.0.iter_mut().enumerate() {
                if let Some(status) =
                    child.try_wait()?.filter(|_| ended.iter().all(|end| end.0 != rank))
                {
                    ended.push((rank, status));
                    failed_at = failed_at.or((!status.success()).then(Instant::now));
                }
            }
            interrupt.check()?;
        }
        // Prefer a rank's own error, then the loss of a peer (code 3), then death by a signal.
        let (rank, status) = ended
            .into_iter()
            .min_by_key(|(rank, status)| {
                let priority = match status.code() {
                    Some(0) => 3,
                    None => 2,
                    Some(3) => 1,
                    Some(_) => 0,
                };
                (priority, *rank)
            })
            .context("there are no ranks")?;
        let mut message = Vec::new();
        self.0[rank].stderr.take().map_or(Ok(0), |mut stderr| stderr.read_to_end(&mut message))?;
        io::stderr().write_all(&message)?;
        match status.code() {
            Some(0) => Ok(()),
            Some(code) => Err(Exit(code as u8).into()),
            None => bail!(Peer, "rank {rank} ended with {status}"),
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            // These fail only for a child that is already gone.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
