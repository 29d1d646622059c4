//! Gives the contenders turns, and prints the ratios.
//!
//! Virtual cores move, and every figure depends on whether they share a cache. So the floor is timed
//! before and after each turn, and rounds are reported by the distance that it shows.

use crate::pair::Pair;
use crate::rows::{Row, rows};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixListener;
use std::{fs, path::Path, path::PathBuf};

/// A cache line that takes longer than this many nanoseconds to cross has left its cache.
const FAR: f64 = 140.0;

/// The mean, median and 99th percentile of each contender of a row, ours first.
type Round = Vec<Vec<f64>>;

/// The contenders that one build of the race has started.
struct Build {
    program: PathBuf,
    folder: PathBuf,
    listener: UnixListener,
    pairs: BTreeMap<&'static str, Pair>,
}

impl Build {
    fn new(program: PathBuf, folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder)?;
        let listener = UnixListener::bind(folder.join("conductor"))?;
        listener.set_nonblocking(true)?;
        Ok(Self { program, folder, listener, pairs: BTreeMap::new() })
    }

    fn pair(&mut self, name: &'static str) -> Result<&mut Pair> {
        if !self.pairs.contains_key(name) {
            self.pairs
                .insert(name, Pair::start(&self.program, name, &self.folder, &self.listener)?);
        }
        self.pairs.get_mut(name).context("it was just started")
    }
}

struct Race {
    this: Build,
    /// The build of another commit, if that is the one opponent.
    other: Option<Build>,
}

impl Race {
    fn is_far(&mut self) -> Result<bool> {
        Ok(self.this.pair("floor")?.turn("pingpong", 8, 1000)?[1] > FAR)
    }

    /// Plays round `number` of `row`. Also says if the cores were far apart, unless they moved.
    fn round(&mut self, row: &Row, number: usize) -> Result<(Round, Option<bool>)> {
        let names = [&[row.ours], row.against].concat();
        let (mut round, mut far) = (vec![Vec::new(); names.len()], Some(self.is_far()?));
        for index in (0..names.len()).map(|place| (place + number) % names.len()) {
            let pair = match &mut self.other {
                Some(other) if index != 0 => other.pair(row.ours)?,
                _ => self.this.pair(names[index])?,
            };
            let turn = pair.turn(row.op, row.size, row.count());
            round[index] = turn.with_context(|| format!("{} in {}", names[index], row.title()))?;
            let now = self.is_far()?;
            far = far.filter(|&before| before == now);
        }
        Ok((round, far))
    }
}

/// Races the rows that `only` picks against the peers, or else against the `other` build.
pub fn run(rounds: usize, only: &str, other: Option<PathBuf>) -> Result<()> {
    let mut rows = rows();
    if other.is_some() {
        let mut seen = BTreeSet::new();
        rows.retain(|row| seen.insert(row.title()));
        // Rows that the first release cannot play are raced only if they are asked for.
        let released = ["pingpong", "stream", "all_reduce", "alltoall", "alltoall-fresh"];
        let is_released = |row: &Row| released.contains(&row.op) && !row.ours.ends_with("-tcp");
        rows.retain(|row| is_released(row) || !only.is_empty());
        rows = rows.into_iter().map(|row| Row { against: &["other"], goal: None, ..row }).collect();
    }
    rows.retain(|row| {
        let name = format!("{} {}", row.title(), row.against.join(" "));
        only.split(',').any(|text| name.contains(text))
    });
    ensure!(rounds > 0, "there must be a round");
    ensure!(!rows.is_empty(), "no row has {only:?} in its name");
    let folder = PathBuf::from(format!("/dev/shm/dataflag-race-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let result = race(&folder, &rows, rounds, other);
    fs::remove_dir_all(&folder)?;
    result
}

fn race(folder: &Path, rows: &[Row], rounds: usize, other: Option<PathBuf>) -> Result<()> {
    let mut race = Race {
        this: Build::new(std::env::current_exe()?, folder.join("this"))?,
        other: other.map(|program| Build::new(program, folder.join("other"))).transpose()?,
    };
    let cpu = crate::measure::machine::Machine::this().cpu;
    println!("# {cpu}; {rounds} interleaved rounds, less those in which the cores moved.");
    println!("# time: the median, in ns. ratio: each round's time over its fastest other's.");

    let mut played: BTreeMap<(bool, usize), Vec<Round>> = BTreeMap::new();
    for number in 0..rounds {
        for (index, row) in rows.iter().enumerate() {
            if let (round, Some(far)) = race.round(row, number)? {
                played.entry((far, index)).or_default().push(round);
            }
        }
    }
    let mut shown = None;
    for (&(far, index), rounds) in &played {
        if shown.replace(far) != Some(far) {
            println!(
                "\n{:<32} rounds     time  ratio   quartiles  goal        p99/p50  others",
                if far { "cores far apart" } else { "cores close together" }
            );
        }
        print(&rows[index], far, rounds);
    }
    Ok(())
}

fn print(row: &Row, far: bool, rounds: &[Round]) {
    let spread = |of: &dyn Fn(&Round) -> f64| quartiles(rounds.iter().map(of).collect());
    let time = |index: usize| spread(&|round| round[index][0])[1];
    let fastest = |round: &Round| round[1..].iter().map(|other| other[0]).fold(f64::MAX, f64::min);
    let [low, ratio, high] = spread(&|round| round[0][0] / fastest(round));
    let tail = match row.op {
        "pingpong" => format!("{:.2}", spread(&|round| round[0][2] / round[0][1])[1]),
        _ => String::new(),
    };
    let (goal, verdict) = row.goal.map_or((String::new(), ""), |goals| {
        let goal = goals[usize::from(far)];
        (format!("{goal:.2}"), if ratio <= goal { "met" } else { "missed" })
    });
    let others = row.against.iter().zip(1..).map(|(name, at)| format!("{name} {:.0}", time(at)));
    println!(
        "{:<32} {:>6} {:>8.0} {ratio:>6.2} {low:>6.2}-{high:.2} {goal:>5} {verdict:>6} {tail:>7}  {}",
        row.title(),
        rounds.len(),
        time(0),
        others.collect::<Vec<_>>().join(", ")
    );
}

/// The first quartile, the median and the third quartile.
fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}
