//! A link that is mostly quiet, beside a pipe and beside another build of this file.
//!
//! It uses only what the first release has. `tests/race/quiet` builds it both ways, and runs it.

use anyhow::{Context, Result, bail};
use dataflag::{Options, Side};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

/// The microseconds of quiet before each message, and the messages of a turn.
const QUIET: [(u64, usize); 3] = [(1_000, 200), (100_000, 10), (2_000_000, 2)];
/// The turns that each contender gets, in rotation.
const TURNS: usize = 4;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--send", path, quiet, count] => send(path, quiet.parse()?, count.parse()?),
        ["--recv", path, count] => recv(path, count.parse()?),
        ["--load", path, links, quiet] => load(path, links.parse()?, quiet.parse()?),
        ["--kill", path] => kill(path),
        [other] => conduct(other.as_ref(), ""),
        [other, only] => conduct(other.as_ref(), only),
        _ => bail!("usage: tests/race/quiet [TEXT]"),
    }
}

fn now() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64)
}

/// Sends the time after each spell of quiet: through the link at `path`, or for `-` to a pipe.
fn send(path: &str, quiet: u64, count: usize) -> Result<()> {
    let mut out: Box<dyn Write> = match path {
        "-" => Box::new(fs::File::options().write(true).open("/dev/stdout")?),
        _ => Box::new(Options::new().open(path, Side::A)?.0),
    };
    // The first two are not measured: the receiver is still starting, and faults its pages in.
    for quiet in [20_000, 1_000].into_iter().chain(std::iter::repeat_n(quiet, count)) {
        thread::sleep(Duration::from_micros(quiet));
        out.write_all(&now()?.to_le_bytes())?;
    }
    // Exiting would compete with the last message.
    thread::sleep(Duration::from_millis(20));
    Ok(())
}

/// Prints each message's delay in microseconds.
fn recv(path: &str, count: usize) -> Result<()> {
    let mut input: Box<dyn Read> = match path {
        "-" => Box::new(io::stdin()),
        _ => Box::new(Options::new().open(path, Side::B)?.1),
    };
    let mut delays = Vec::with_capacity(count + 2);
    for _ in 0..count + 2 {
        let mut sent = [0; 8];
        input.read_exact(&mut sent)?;
        delays.push(now()?.saturating_sub(u64::from_le_bytes(sent)) as f64 / 1e3);
    }
    delays[2..].iter().for_each(|delay| println!("{delay}"));
    Ok(())
}

/// Prints the share of a core, in percent, that both ends of so many `links` take. With no `quiet`
/// both wait for ever. Otherwise one sends a message after each spell of it.
fn load(path: &str, links: usize, quiet: u64) -> Result<()> {
    for (link, side) in (0..links).flat_map(|link| [(link, Side::A), (link, Side::B)]) {
        let path = format!("{path}-{link}");
        thread::spawn(move || -> Result<()> {
            let (mut tx, mut rx) = Options::new().open(path, side)?;
            loop {
                if quiet != 0 && side == Side::A {
                    thread::sleep(Duration::from_micros(quiet));
                    tx.send(b"message")?;
                } else {
                    rx.recv(&mut [0; 8])?;
                }
            }
        });
    }
    thread::sleep(Duration::from_secs(2));
    let before = processor_time()?;
    let start = Instant::now();
    thread::sleep(Duration::from_secs(3));
    let elapsed = start.elapsed();
    println!("{}", 100.0 * (processor_time()? - before).as_secs_f64() / elapsed.as_secs_f64());
    Ok(())
}

fn processor_time() -> Result<Duration> {
    let mut total = 0;
    for task in fs::read_dir("/proc/self/task")? {
        let text = fs::read_to_string(task?.path().join("schedstat"))?;
        total += text.split(' ').next().context("an empty schedstat")?.parse::<u64>()?;
    }
    Ok(Duration::from_nanos(total))
}

/// Prints how many milliseconds each of some kills takes to be reported.
fn kill(path: &str) -> Result<()> {
    for turn in 0..30 {
        let mut peer = Command::new(env::current_exe()?).args(["--recv", path, "0"]).spawn()?;
        let (_tx, mut rx) = Options::new().open(path, Side::A)?;
        let killer = thread::spawn(move || -> Result<Instant> {
            thread::sleep(Duration::from_millis(7 * turn));
            let killed = Instant::now();
            peer.kill()?;
            peer.wait()?;
            Ok(killed)
        });
        rx.recv(&mut []).err().context("a dead peer sent a message")?;
        let reported = Instant::now();
        let killed = killer.join().ok().context("the killer panicked")??;
        println!("{}", (reported - killed).as_secs_f64() * 1e3);
    }
    Ok(())
}

fn numbers(child: Child) -> Result<Vec<f64>> {
    let output = child.wait_with_output()?;
    anyhow::ensure!(output.status.success(), "a contender failed");
    String::from_utf8(output.stdout)?.lines().map(|line| Ok(line.parse()?)).collect()
}

fn start(program: &Path, arguments: &[&str], input: Stdio) -> Result<Child> {
    Ok(Command::new(program).args(arguments).stdin(input).stdout(Stdio::piped()).spawn()?)
}

fn conduct(other: &Path, only: &str) -> Result<()> {
    let folder = PathBuf::from(format!("/dev/shm/dataflag-quiet-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let result =
        print_rows(&env::current_exe()?, other, &format!("{}/link", folder.display()), only);
    fs::remove_dir_all(&folder)?;
    result
}

fn print_rows(this: &Path, other: &Path, link: &str, only: &str) -> Result<()> {
    println!("{:<48} {:>9} {:>9} {:>9} {:>9}", "", "dataflag", "release", "pipe", "over pipe");
    for (busy, (quiet, count)) in
        [false, true].into_iter().flat_map(|busy| QUIET.map(|row| (busy, row)))
    {
        let kind = if busy { "mean delay, busy cores," } else { "median delay" };
        let title = format!("{kind} after {} ms, in us", quiet / 1000);
        if title.contains(only) {
            let contenders = [(this, link), (other, link), (this, "-")];
            let [ours, theirs, pipe] =
                beside_busy_threads(busy, || delays(contenders, quiet, count))?.map(
                    |mut delays| {
                        delays.sort_by(f64::total_cmp);
                        if busy {
                            delays.iter().sum::<f64>() / delays.len() as f64
                        } else {
                            delays[delays.len() / 2]
                        }
                    },
                );
            println!("{title:<48} {ours:>9.1} {theirs:>9.1} {pipe:>9.1} {:>9.2}", ours / pipe);
        }
    }
    for (title, arguments) in [
        ("100 idle links, in % of a core", &["--load", link, "100", "0"][..]),
        ("1,000 messages a second, in % of a core", &["--load", link, "1", "940"]),
        ("the slowest report of 30 kills, in ms", &["--kill", link]),
    ] {
        if title.contains(only) {
            let most = |program| -> Result<f64> {
                Ok(numbers(start(program, arguments, Stdio::null())?)?
                    .into_iter()
                    .fold(0.0, f64::max))
            };
            println!("{title:<48} {:>9.1} {:>9.1}", most(this)?, most(other)?);
        }
    }
    Ok(())
}

/// The delays of each contender, which is a program and what its two processes talk through.
fn delays(contenders: [(&Path, &str); 3], quiet: u64, count: usize) -> Result<[Vec<f64>; 3]> {
    let mut delays = [const { Vec::new() }; 3];
    let quiet = quiet.to_string();
    let count = count.to_string();
    for index in (0..3 * TURNS).map(|turn| turn % 3) {
        let (program, path) = contenders[index];
        let mut sender = start(program, &["--send", path, &quiet, &count], Stdio::null())?;
        let pipe = sender.stdout.take().context("the sender has no pipe")?;
        delays[index].extend(numbers(start(program, &["--recv", path, &count], pipe.into())?)?);
        sender.wait()?;
    }
    Ok(delays)
}

/// Runs `work`, if `busy` beside as many spinning threads as there are cores.
fn beside_busy_threads<T>(busy: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = AtomicBool::new(false);
    let cores = if busy { thread::available_parallelism()?.get() } else { 0 };
    thread::scope(|scope| {
        for _ in 0..cores {
            #[expect(clippy::missing_spin_loop, reason = "it stands for a program that computes")]
            scope.spawn(|| while !done.load(Relaxed) {});
        }
        let result = work();
        done.store(true, Relaxed);
        result
    })
}
