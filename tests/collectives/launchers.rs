//! Joining from a launcher's environment.

use crate::children::{Process, files, linger, say, serve, until};
use dataflag::group::{Buffers, Group, Options, Reduction};
use dataflag::inspect::Inspector;
use dataflag::{core::group::State, window::Mapped};
use std::{fs, path::Path, time::Duration};

// In these, `#` stands for the rank.
const TORCHRUN: &str = "RANK=# WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 MASTER_ADDR=localhost \
                        MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=3 \
                        OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE=prterun-host-7@1";
const MPICH: &str = "PMI_RANK=# PMI_SIZE=3 MPI_LOCALNRANKS=3";
const SRUN: &str =
    "SLURM_PROCID=# SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=9 SLURM_STEP_ID=0";
const SRUN_OF_ONE: &str =
    "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=9 SLURM_STEP_ID=0";

fn work(role: &str) -> dataflag::Result<String> {
    if role == "impatient" {
        Options::new().timeout(Duration::from_millis(50)).join_env()?;
    }
    let mut group = Group::from_env()?;
    if role == "lingers" {
        say("joined");
        linger();
    }
    // Each further join is a new group, while the earlier ones go on.
    let mut later = Vec::new();
    for _ in 0..if role == "again" { 10 } else { 0 } {
        later.push(Group::from_env()?);
    }
    later.iter_mut().rev().try_for_each(Group::barrier)?;
    let mut sum = [group.rank() as u32 + 1];
    group.all_reduce(Buffers::in_place(&mut sum), Reduction::Sum)?;
    Ok(format!("{} of {}: {}", group.rank(), group.ranks(), sum[0]))
}

fn start(role: &str, folder: &Path, variables: &str, rank: usize) -> Process {
    Process::start(role, folder, &variables.replace('#', &rank.to_string()))
}

fn finish(ranks: [Process; 3]) {
    assert_eq!(ranks.map(|mut rank| rank.hear()), ["0 of 3: 6", "1 of 3: 6", "2 of 3: 6"]);
}

/// Starts rank 0, and returns once it waits for the others in a new file, with that file's name.
fn waiting(folder: &Path, variables: &str) -> (Process, String) {
    let before = files(folder);
    let rank = start("sums", folder, variables, 0);
    let is_joining = |name: &String| {
        let report = Mapped::open(folder.join(name)).and_then(|file| Inspector::new(file).image());
        report.is_ok_and(|report| report.group.unwrap().ranks[0].status.state == State::Joining)
    };
    let mut name = None;
    until(|| {
        name = files(folder).into_iter().find(|name| !before.contains(name) && is_joining(name));
        name.is_some()
    });
    (rank, name.unwrap())
}

#[test]
fn every_launcher_gives_a_group_and_leaves_no_file() {
    serve(work);
    let by_hand = "RANK=# WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT=1";
    let nested = [TORCHRUN, OPEN_MPI, MPICH].map(|inner| format!("{SRUN_OF_ONE} {inner}"));
    let wrapped = format!("{SRUN} RANK=# WORLD_SIZE=3");
    let plain = [TORCHRUN, OPEN_MPI, MPICH, SRUN, by_hand, &wrapped];
    for variables in plain.into_iter().chain(nested.iter().map(String::as_str)) {
        let dir = tempfile::tempdir().unwrap();
        finish([0, 1, 2].map(|rank| start("sums", dir.path(), variables, rank)));
        assert_eq!(files(dir.path()), [""; 0], "{variables}");
    }
}

#[test]
fn a_job_can_join_again_and_again() {
    serve(work);
    let dir = tempfile::tempdir().unwrap();
    finish([0, 1, 2].map(|rank| start("again", dir.path(), TORCHRUN, rank)));
    assert_eq!(files(dir.path()), [""; 0]);
}

#[test]
fn a_restart_or_another_job_does_not_meet_a_rank_that_still_waits() {
    serve(work);
    for (first, setting) in [
        (TORCHRUN, "TORCHELASTIC_RESTART_COUNT=1"),
        (TORCHRUN, "MASTER_PORT=29501"),
        (OPEN_MPI, "PMIX_NAMESPACE=prterun-host-8@1"),
        (SRUN, "SLURM_STEP_ID=1"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let (old, name) = waiting(dir.path(), first);
        finish(
            [0, 1, 2].map(|rank| start("sums", dir.path(), &format!("{first} {setting}"), rank)),
        );
        assert_eq!(files(dir.path()), [name]);
        let [one, two] = [1, 2].map(|rank| start("sums", dir.path(), first, rank));
        finish([old, one, two]);
    }
}

#[test]
fn what_killed_ranks_leave_is_removed_by_the_next_job() {
    serve(work);
    // The same job with another size, and another job.
    for killed in [&format!("{TORCHRUN} WORLD_SIZE=2"), SRUN] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("notes"), "kept").unwrap();
        drop(waiting(dir.path(), killed));
        assert_eq!(files(dir.path()).len(), 2);
        finish([0, 1, 2].map(|rank| start("sums", dir.path(), TORCHRUN, rank)));
        assert_eq!(files(dir.path()), ["notes"]);
    }
}

#[test]
fn a_rank_that_gives_up_leaves_no_file() {
    serve(work);
    let dir = tempfile::tempdir().unwrap();
    let said = start("impatient", dir.path(), SRUN, 0).hear();
    assert!(said.starts_with("Peer: timed out waiting for rank 1"), "{said}");
    assert_eq!(files(dir.path()), [""; 0]);
}

#[test]
fn a_death_is_noticed_after_the_file_is_unlinked() {
    serve(work);
    let dir = tempfile::tempdir().unwrap();
    let others = [0, 2].map(|rank| start("sums", dir.path(), SRUN, rank));
    let mut victim = start("lingers", dir.path(), SRUN, 1);
    assert_eq!(victim.hear(), "joined");
    assert_eq!(files(dir.path()), [""; 0]);
    drop(victim);
    for said in others.map(|mut rank| rank.hear()) {
        assert!(said.starts_with("Peer: rank 1 is gone"), "{said}");
    }
}

#[cfg(unix)]
#[test]
fn the_window_is_private_and_no_other_file_is_locked_for_it() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    serve(work);
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(waiting(dir.path(), SRUN).1);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let assert_refused = || {
        let said = start("sums", dir.path(), SRUN, 0).hear();
        assert!(said.ends_with("is not a private file of this user") && path.exists(), "{said}");
    };
    let elsewhere = dir.path().join("elsewhere");
    fs::rename(&path, &elsewhere).unwrap();
    symlink(&elsewhere, &path).unwrap();
    assert_refused();
    fs::rename(&elsewhere, &path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    assert_refused();
}

#[test]
fn a_wrong_environment_is_explained() {
    serve(work);
    let dir = tempfile::tempdir().unwrap();
    for (variables, words) in [
        (String::new(), "no launcher's variables are set"),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=9".into(), "no launcher's variables are set"),
        ("RANK=0 WORLD_SIZE=2".into(), "names no job: set MASTER_PORT"),
        (format!("{TORCHRUN} RANK=-1"), "RANK must be a number, not '-1'"),
        (format!("{TORCHRUN} RANK=3"), "RANK=3 must be less than WORLD_SIZE=3"),
        ("RANK=0 WORLD_SIZE=257 MASTER_PORT=1".into(), "from 1 to 256, not 257"),
        (format!("{TORCHRUN} DATAFLAG_ADDR=node0"), "DATAFLAG_ADDR=node0: expected HOST:PORT"),
        (format!("{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=1"), "spans several hosts"),
        (format!("{MPICH} MPI_LOCALNRANKS=1"), "spans several hosts"),
        (
            format!("{SRUN} SLURM_STEP_NUM_NODES=2 PMI_RANK=0 PMI_SIZE=3"),
            "(SLURM_STEP_NUM_NODES=2)",
        ),
    ] {
        let said = start("sums", dir.path(), &variables, 0).hear();
        assert!(said.starts_with("Usage: ") && said.contains(words), "{variables}: {said}");
    }
    assert_eq!(files(dir.path()), [""; 0]);
}
