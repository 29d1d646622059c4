//! Groups of real processes over a mapped file.

use crate::reference::jobs;
use dataflag::group::{Algorithm, Buffers, Cause, Collective, Group, Options, Reduction};
use dataflag::{ErrorKind, Fault};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, time::Duration};

const ROLE: &str = "DATAFLAG_TEST_RANK";

/// Runs `work(path, rank, ranks)` in a process for each rank, for each of `sizes`, then `after`.
///
/// Each process runs the calling `test` again, and ends in here.
fn spawn(test: &str, sizes: &[usize], work: impl Fn(&Path, usize, usize), after: impl Fn(&Path)) {
    if let Ok(role) = env::var(ROLE) {
        let [rank, ranks, path] = role.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{role}")
        };
        work(path.as_ref(), rank.parse().unwrap(), ranks.parse().unwrap());
        std::process::exit(DONE);
    }
    let test = format!("processes::{test}");
    for &ranks in sizes {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("group");
        let start = |rank| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args([&test, "--exact", "--nocapture"]).stdout(Stdio::null());
            command.env(ROLE, format!("{rank} {ranks} {}", path.display())).spawn().unwrap()
        };
        let children: Vec<_> = (0..ranks).map(start).collect();
        let codes: Vec<_> =
            children.into_iter().map(|mut child| child.wait().unwrap().code()).collect();
        assert_eq!(codes, vec![Some(DONE); ranks]);
        after(&path);
    }
}

/// The exit code of a rank that has done its work, which a run of no test at all would not give.
const DONE: i32 = 42;

fn patient() -> Options {
    Options::new().timeout(Duration::from_secs(120))
}

/// What `dataflag inspect` prints.
fn inspect(path: &Path) -> String {
    String::from_utf8(crate::command::output(&["inspect", path.to_str().unwrap()]).stdout).unwrap()
}

fn assert_shows(path: &Path, words: &str) {
    let shown = inspect(path);
    assert!(shown.contains(words), "no '{words}' in:\n{shown}");
}

#[test]
fn every_collective_matches_the_reference() {
    let work = |path: &Path, rank, ranks| {
        let mut group = patient().slots(2).slot_size(2000).join(path, rank, ranks).unwrap();
        for job in jobs(ranks, &[0, 1, 120, 10_007]) {
            let mut task = job.task::<f32>(rank);
            group.run(task.collective()).unwrap();
            task.check();
        }
        let mut heard = Vec::new();
        group.lla2a_exchange(|to| &b"abcdefgh"[to..], |_, bytes| heard.push(bytes.len())).unwrap();
        assert_eq!(heard, vec![8 - rank; ranks]);
    };
    spawn("every_collective_matches_the_reference", &[1, 2, 3, 5, 8], work, |path| {
        assert_shows(path, ": lla2a");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_the_message() {
    fn peak_kib() -> usize {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    }
    let work = |path: &Path, rank, ranks| {
        let mut group = patient().join(path, rank, ranks).unwrap();
        let (mut data, mut peaks) = (vec![1u32; 12 << 20], Vec::new());
        for count in [3 << 17, 12 << 20] {
            for algorithm in [Algorithm::Direct, Algorithm::Biring] {
                let data = &mut data[..count];
                let max = Collective::all_reduce(Buffers::in_place(data), Reduction::Max);
                group.run(max.algorithm(algorithm)).unwrap();
                let min = Collective::reduce_scatter(Buffers::in_place(data), Reduction::Min);
                group.run(min.algorithm(algorithm)).unwrap();
                group.alltoall(Buffers::in_place(data)).unwrap();
            }
            peaks.push(peak_kib());
        }
        assert!(peaks[1] < peaks[0] + 1024, "48 MiB took {peaks:?} KiB");
    };
    spawn("memory_does_not_grow_with_the_message", &[3], work, |path| {
        assert!(fs::metadata(path).unwrap().len() < 2 << 20);
    });
}

#[test]
fn a_rank_that_dies_is_named_without_a_timeout() {
    let work = |path: &Path, rank, ranks| {
        let mut group = patient().algorithm(Algorithm::Ring).join(path, rank, ranks).unwrap();
        group.barrier().unwrap();
        if rank == 2 {
            std::process::exit(DONE);
        }
        let error =
            group.all_reduce(Buffers::in_place(&mut [1.0f32; 999]), Reduction::Sum).unwrap_err();
        let words =
            "rank 2 is gone, and did not finish operation 2, all_reduce (sum of 999 float, ring)";
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Peer, words.into()));
    };
    spawn("a_rank_that_dies_is_named_without_a_timeout", &[4], work, |path| {
        assert_shows(path, "rank 2 is gone, and did not finish operation 2, all_reduce");
    });
}

#[test]
fn a_rank_that_dies_within_an_operation_is_named_and_all_can_join_again() {
    let work = |path: &Path, rank, ranks| {
        let mut group = patient().join(path, rank, ranks).unwrap();
        // Rank 1 has sent its first epoch, and dies as it reads.
        let die = |_, _: &[u8]| {
            if rank == 1 {
                std::process::exit(DONE);
            }
        };
        group.lla2a_exchange(|_| &[], die).unwrap();
        group.barrier().unwrap_err();
        let failure = group.failure().unwrap();
        assert_eq!((failure.rank, failure.cause), (1, Cause::Broken(Fault::PeerGone)));
    };
    spawn(
        "a_rank_that_dies_within_an_operation_is_named_and_all_can_join_again",
        &[3],
        work,
        |path| {
            assert_shows(path, "rank 1 is gone, and did not finish operation 2, barrier");
            std::thread::scope(|scope| {
                for rank in 0..3 {
                    scope.spawn(move || patient().join(path, rank, 3).unwrap().barrier().unwrap());
                }
            });
            assert_shows(path, "every rank has exited, after 1 operation");
        },
    );
}

#[test]
fn a_rank_that_skips_an_operation_is_named_while_the_others_wait() {
    let work = |path: &Path, rank, ranks| {
        let mut group = patient().join(path, rank, ranks).unwrap();
        group.barrier().unwrap();
        if rank == 1 {
            let expected = "rank 1 has not called operation 2, barrier; ranks 0, 2 wait";
            assert!((0..500).any(|_| inspect(path).contains(expected)), "{}", inspect(path));
            return group.abort();
        }
        assert_eq!(
            group.barrier().unwrap_err().to_string(),
            "rank 1 gave up in or after operation 1, barrier"
        );
    };
    spawn("a_rank_that_skips_an_operation_is_named_while_the_others_wait", &[3], work, |path| {
        assert_shows(path, "rank 1 gave up");
    });
}

#[test]
fn joining_refuses_what_does_not_fit_and_harms_no_file() {
    let dir = tempfile::tempdir().unwrap();
    let [group, link, text] = ["group", "link", "text"].map(|name| dir.path().join(name));
    let refusal = |path, rank, ranks| Group::join(path, rank, ranks).unwrap_err().to_string();
    assert_eq!(refusal(&group, 0, 257), "the number of ranks must be from 1 to 256, not 257");
    assert_eq!(refusal(&group, 2, 2), "a group of 2 has no rank 2");
    assert!(!group.exists());

    let _joined = Group::join(&group, 0, 1).unwrap();
    assert!(refusal(&group, 0, 1).ends_with("is already in use"));
    assert_eq!(
        refusal(&group, 1, 2),
        "group size mismatch: this rank wants 2, but the window has 1"
    );
    dataflag::Options::new().create(&link).unwrap();
    assert!(refusal(&link, 0, 1).ends_with("holds a link, not a group"));
    fs::write(&text, [b'x'; 1000]).unwrap();
    assert!(refusal(&text, 0, 1).contains("not a dataflag window"));
    assert_eq!(fs::read(&text).unwrap(), [b'x'; 1000]);
}
