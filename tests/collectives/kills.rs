//! Real processes on one file, under bursts of kills and stops, with no timeout set.

use crate::lives::{Census, Dice, Ledger, Replay, Work, message, seeds};
use dataflag::group::Options;
use dataflag::{Error, ErrorKind};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{convert::Infallible, env, thread};
use tempfile::TempDir;

const TEST: &str = "kills::bursts_of_kills_cause_no_divergence_and_no_hang";
const ROLE: &str = "DATAFLAG_TEST_RANK";
/// The bursts on one file.
const BURSTS: usize = 5;
/// The operations that every rank must finish after a burst.
const RECOVERED: usize = 3;
/// After this long without that, the ranks hang.
const PATIENCE: Duration = Duration::from_secs(60);
/// A life is its process's number times this, plus the joins that the process began before.
const LIVES: u64 = 1_000_000;
/// The elements of a long collective.
const LONG: usize = 20_000;

/// A rank's process. It checks its own results, and reports the lives of its groups.
fn serve(role: &str) -> ! {
    // The test holds the other end of the input, so no rank outlives it.
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(1);
    });
    let fields: Vec<_> = role.splitn(5, ' ').collect();
    let [seed, rank, ranks, number] = [0, 1, 2, 3].map(|index| fields[index].parse().unwrap());
    let mut life = number as u64 * LIVES;
    loop {
        let Err(error) = live(fields[4], seed, rank, ranks, life);
        assert_eq!(error.kind(), ErrorKind::Peer, "{error}");
        life += 1;
    }
}

/// One life: joins, and then runs and checks operations until one fails.
fn live(
    path: &str,
    seed: usize,
    rank: usize,
    ranks: usize,
    life: u64,
) -> Result<Infallible, Error> {
    let mut group = Options::new().slots(2).slot_size(4096).join(path, rank, ranks)?;
    let mut census = Census::new(seed, rank, ranks, life);
    group.run(census.collective())?;
    let lives = census.lives();
    assert_eq!(lives[rank], life);
    let mut finished = 1;
    loop {
        if finished == 1 || finished == RECOVERED {
            let report = serde_json::to_string(&(rank, finished, &lives)).unwrap() + "\n";
            // One write, so that a kill leaves all of the line or none.
            io::stderr().write_all(report.as_bytes()).unwrap();
        }
        match Work::new(seed, &lives, finished, LONG) {
            Work::Collective(job) => {
                let mut task = job.task::<i32>(rank);
                group.run(task.collective())?;
                task.check();
            }
            Work::Lla2a(seed) | Work::Experts(seed) => {
                let sends: Vec<_> = (0..ranks).map(|to| message(seed, rank, to)).collect();
                let mut heard = Vec::new();
                group.lla2a_exchange(|to| &sends[to], |_, bytes| heard.push(bytes.to_vec()))?;
                assert!(heard.into_iter().eq((0..ranks).map(|from| message(seed, from, rank))));
            }
        }
        finished += 1;
    }
}

struct Process {
    child: Child,
    number: u64,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The processes of a group, and what they have reported.
struct Cluster {
    seed: usize,
    processes: Vec<Option<Process>>,
    started: u64,
    dir: TempDir,
    pipe: PipeWriter,
    reports: Receiver<String>,
    ledger: Ledger,
}

impl Cluster {
    fn new(seed: usize, ranks: usize) -> Self {
        let (reader, pipe) = io::pipe().unwrap();
        let (sender, reports) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self {
            seed,
            processes: (0..ranks).map(|_| None).collect(),
            started: 0,
            dir: tempfile::tempdir().unwrap(),
            pipe,
            reports,
            ledger: Ledger::default(),
        }
    }

    fn path(&self) -> String {
        self.dir.path().join("group").to_str().unwrap().into()
    }

    /// Starts a process for each rank that has none.
    fn start_missing(&mut self) {
        let ranks = self.processes.len();
        for rank in 0..ranks {
            if self.processes[rank].is_some() {
                continue;
            }
            self.started += 1;
            let child = Command::new(env::current_exe().unwrap())
                .args([TEST, "--exact", "--nocapture"])
                .env(ROLE, format!("{} {rank} {ranks} {} {}", self.seed, self.started, self.path()))
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(self.pipe.try_clone().unwrap())
                .spawn()
                .unwrap();
            self.processes[rank] = Some(Process { child, number: self.started });
        }
    }

    /// Kills the process of `rank`, and says whether it had one.
    fn kill(&mut self, rank: usize) -> bool {
        let Some(mut process) = self.processes[rank].take() else { return false };
        process.child.kill().unwrap();
        let status = process.child.wait().unwrap();
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "{}", self.unread());
        true
    }

    fn signal(&self, rank: usize, signal: Signal) {
        if let Some(process) = &self.processes[rank] {
            kill_process(Pid::from_child(&process.child), signal).unwrap();
        }
    }

    /// All that the ranks still have to say.
    fn unread(&self) -> String {
        thread::sleep(Duration::from_millis(200));
        self.reports.try_iter().collect::<Vec<_>>().join("\n")
    }

    /// Waits until the present processes work together, and checks every group on the way.
    fn await_recovery(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        let present: Vec<_> = self.processes.iter().flatten().map(|it| it.number).collect();
        let mut recovered = vec![false; present.len()];
        while recovered.contains(&false) {
            let left = deadline.saturating_duration_since(Instant::now());
            let Some(line) = self.reports.recv_timeout(left).ok().filter(|_| !left.is_zero())
            else {
                let shown = crate::command::output(&["inspect", &self.path()]).stdout;
                panic!("the ranks hang:\n{}", String::from_utf8_lossy(&shown));
            };
            let (rank, finished, lives): (usize, usize, Vec<u64>) = serde_json::from_str(&line)
                .unwrap_or_else(|_| panic!("a rank failed: {line}\n{}", self.unread()));
            self.ledger.record(&lives);
            let is_present = lives.iter().map(|life| life / LIVES).eq(present.iter().copied());
            recovered[rank] |= is_present && finished == RECOVERED;
        }
    }
}

#[test]
fn bursts_of_kills_cause_no_divergence_and_no_hang() {
    if let Ok(role) = env::var(ROLE) {
        serve(&role);
    }
    let mut bursts = 0;
    let mut kills = 0;
    for seed in seeds(6, 1000 / BURSTS) {
        let _replay = Replay(seed);
        let dice = Dice::new(seed);
        let ranks = 3 + seed % 6;
        // Long enough, at times, for a new process to get into its join or through it.
        let pause = || thread::sleep(Duration::from_micros(dice.below_any(&[500, 15_000]) as u64));
        let mut cluster = Cluster::new(seed, ranks);
        cluster.start_missing();
        for _ in 0..BURSTS {
            let mut stopped = Vec::new();
            for _ in 0..1 + dice.below(4) {
                pause();
                if dice.one_in(3) {
                    stopped.push(dice.below(ranks));
                    cluster.signal(stopped[stopped.len() - 1], Signal::STOP);
                }
                kills += usize::from(cluster.kill(dice.below(ranks)));
                if !dice.one_in(4) {
                    cluster.start_missing();
                }
            }
            cluster.start_missing();
            for rank in stopped {
                pause();
                cluster.signal(rank, Signal::CONT);
            }
            cluster.await_recovery();
            bursts += 1;
        }
    }
    println!("{kills} kills in {bursts} bursts");
}
