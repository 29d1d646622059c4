//! Starts the contenders, gives them turns, and prints the ratios.

use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, fs, thread, time::Duration};

const ALL_PEERS: &[&str] = &["mpi-ucx", "mpi-sm", "iceoryx2"];
const MPI: &[&str] = &["mpi-ucx", "mpi-sm"];
const K: usize = 1 << 10;

/// `ours` over the fastest of `against`, which should be at most `goal`.
struct Row {
    op: &'static str,
    size: usize,
    ours: &'static str,
    against: &'static [&'static str],
    goal: Option<f64>,
}

fn rows() -> Vec<Row> {
    let row = |op, size, ours, against, goal| Row { op, size, ours, against, goal };
    let mut rows = Vec::new();
    for (size, goal) in
        [(8, 0.6), (56, 0.6), (120, 0.6), (480, 0.7), (4 * K, 0.95), (64 * K, 0.95), (K * K, 0.95)]
    {
        rows.push(row("pingpong", size, "dataflag", ALL_PEERS, Some(goal)));
    }
    for size in [8, 56] {
        rows.push(row("pingpong", size, "dataflag", &["floor"], Some(1.15)));
        rows.push(row("pingpong", size, "dataflag", &["shared-line"], None));
        rows.push(row("pingpong", size, "dataflag", &["rtrb"], None));
    }
    for op in ["all_reduce", "alltoall"] {
        for size in [8, 64, 512, 4 * K, 64 * K, K * K] {
            rows.push(row(op, size, "dataflag", MPI, Some(if size <= 512 { 0.5 } else { 0.9 })));
        }
    }
    rows.push(row("stream", 56, "dataflag", &["rtrb"], Some(1.0)));
    for (protocol, share) in [("tff", 0.85), ("ll128", 0.85), ("sentinel", 0.7), ("checksum", 0.6)]
    {
        rows.push(row("stream", 7680, protocol, &["signal"], Some(1.0 / share)));
    }
    rows
}

/// A contender's processes, and a socket to each of its ranks.
struct Pair {
    ranks: Vec<BufReader<UnixStream>>,
    children: Vec<Child>,
}

impl Pair {
    fn start(name: &str, folder: &Path, listener: &UnixListener) -> Result<Self> {
        let mut pair = Self { ranks: Vec::new(), children: Vec::new() };
        let this = env::current_exe()?;
        for rank in 0..if name == "rtrb" || MPI.contains(&name) { 1 } else { 2 } {
            let mut command = Command::new(&this);
            if MPI.contains(&name) {
                command = Command::new(PathBuf::from(env::var("MPI_PREFIX")?).join("bin/mpirun"));
                let transport = match name {
                    "mpi-ucx" => {
                        "pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=sm,self"
                    }
                    _ => "pml ob1 --mca btl self,sm",
                };
                command.args("--allow-run-as-root -np 2 --bind-to none --mca".split(' '));
                command.args(transport.split(' ')).arg(&this);
            }
            pair.children
                .push(command.args(["--play", name]).arg(folder).arg(rank.to_string()).spawn()?);
        }
        while pair.ranks.len() < 2 {
            let Ok((socket, _)) = listener.accept() else {
                ensure!(
                    pair.children.iter_mut().all(|child| matches!(child.try_wait(), Ok(None))),
                    "{name} did not start"
                );
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(Duration::from_secs(60)))?;
            let mut socket = BufReader::new(socket);
            let rank: usize = line(&mut socket)?.parse()?;
            pair.ranks.insert(rank.min(pair.ranks.len()), socket);
        }
        Ok(pair)
    }

    /// One turn: rank 0's mean, median and 99th percentile.
    fn turn(&mut self, row: &Row) -> Result<Vec<f64>> {
        let count =
            ((32 * K * K) / row.size).clamp(40, if row.op == "stream" { 400_000 } else { 20_000 });
        let order = format!("{} {} {count}\n", row.op, row.size);
        self.ranks.iter_mut().try_for_each(|rank| rank.get_mut().write_all(order.as_bytes()))?;
        line(&mut self.ranks[1])?;
        line(&mut self.ranks[0])?.split(' ').map(|time| Ok(time.parse()?)).collect()
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        // Hanging up ends a rank that is idle. One that is stuck has to be killed.
        self.ranks.clear();
        for child in &mut self.children {
            let _ = (0..200).find(|_| {
                thread::sleep(Duration::from_millis(10));
                !matches!(child.try_wait(), Ok(None))
            });
            let _ = (child.kill(), child.wait());
        }
    }
}

fn line(socket: &mut BufReader<UnixStream>) -> Result<String> {
    socket.lines().next().context("a rank ended")?.context("a rank is stuck")
}

/// The first quartile, the median and the third quartile.
fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

pub fn run(rounds: usize, only: &str) -> Result<()> {
    ensure!(rounds > 0, "there must be a round");
    let folder = PathBuf::from(format!("/dev/shm/dataflag-race-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let result = race(&folder, rounds, only);
    fs::remove_dir_all(&folder)?;
    result
}

fn race(folder: &Path, rounds: usize, only: &str) -> Result<()> {
    let listener = UnixListener::bind(folder.join("conductor"))?;
    listener.set_nonblocking(true)?;
    let mut pairs = BTreeMap::new();
    println!(
        "# {}; {rounds} interleaved rounds. Times are medians in ns.",
        dataflag::bench::Machine::this().cpu
    );
    println!(
        "# ratio: the median, and the quartiles, of each round's time over that round's fastest other."
    );
    println!(
        "{:<28} {:>8} {:>6} {:>11} {:>5} {:>6} {:>8}  others",
        "", "time", "ratio", "quartiles", "goal", "", "p99/p50"
    );
    for row in rows() {
        let title = format!("{} {} {}", row.op, row.size, row.ours);
        if !format!("{title} {}", row.against.join(" ")).contains(only) {
            continue;
        }
        let names: Vec<&str> =
            std::iter::once(row.ours).chain(row.against.iter().copied()).collect();
        let mut turns = vec![Vec::new(); names.len()];
        for (round, place) in
            (0..rounds).flat_map(|round| (0..names.len()).map(move |place| (round, place)))
        {
            let index = (place + round) % names.len();
            let name = names[index];
            if !pairs.contains_key(name) {
                pairs.insert(name, Pair::start(name, folder, &listener)?);
            }
            let pair = pairs.get_mut(name).expect("it was just started");
            turns[index].push(pair.turn(&row).with_context(|| format!("{name} in {title}"))?);
        }
        let fastest =
            |round: usize| turns[1..].iter().map(|other| other[round][0]).fold(f64::MAX, f64::min);
        let [low, ratio, high] =
            quartiles((0..rounds).map(|round| turns[0][round][0] / fastest(round)));
        let time = |index: usize| quartiles(turns[index].iter().map(|turn| turn[0]))[1];
        let others: Vec<_> =
            (1..names.len()).map(|index| format!("{} {:.0}", names[index], time(index))).collect();
        let tail = match row.op {
            "pingpong" => {
                format!("{:.2}", quartiles(turns[0].iter().map(|turn| turn[2] / turn[1]))[1])
            }
            _ => String::new(),
        };
        let (goal, verdict) = row.goal.map_or((String::new(), ""), |goal| {
            (format!("{goal:.2}"), if ratio <= goal { "met" } else { "missed" })
        });
        println!(
            "{title:<28} {:>8.0} {ratio:>6.2} {low:>6.2}-{high:.2} {goal:>5} {verdict:>6} {tail:>8}  {}",
            time(0),
            others.join(", ")
        );
    }
    Ok(())
}
