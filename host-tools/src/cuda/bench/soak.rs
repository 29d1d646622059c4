//! Many messages of mixed sizes on many links at once, with every byte checked.

use super::blocks::Grid;
use super::echo::Served;
use super::{Instance, Point, Rig, noise, scramble, side_by_side};
use crate::bench::pingpong::differences;
use crate::cuda::{Pinned, Setup};
use crate::window::{Guarantees, Order};
use crate::{Protocol, Receiver, Result, Sender};

/// The longest message: past every threshold of `auto`, and several tiles of every protocol.
const LONGEST: usize = 6000;
const SLOTS: usize = 13;
/// Epochs are this narrow, so that they wrap every 254 messages.
const EPOCH_BITS: u8 = 8;
/// The ranks of a group, and the most bytes for each pair.
const RANKS: usize = 8;
const LONGEST_PIECE: usize = 2000;
/// A block runs a warp's code, so the host's cores need not wait long for it.
const MOST_FOR_BLOCK: u32 = 1 << 20;
/// The bytes of noise that a host's messages are cut from.
const POOL: usize = 1 << 20;

/// Who talks to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The host and one warp.
    HostWarp,
    /// The host and a whole block.
    HostBlock,
    /// Two blocks.
    Blocks,
    /// A group of blocks.
    Group,
}

impl Path {
    /// Its name in a report.
    pub fn name(self) -> &'static str {
        match self {
            Self::HostWarp => "host-warp",
            Self::HostBlock => "host-block",
            Self::Blocks => "block-block",
            Self::Group => "all-to-all",
        }
    }
}

/// One link to soak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// Its ends.
    pub path: Path,
    /// Its protocol.
    pub protocol: Protocol,
    /// The guarantees that it assumes.
    pub guarantees: Guarantees,
}

/// What a soak found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The link.
    pub case: Case,
    /// The messages that went each way, or among all of a group's ranks.
    pub messages: u64,
    /// The bytes that were wrong.
    pub wrong: u64,
}

impl Case {
    /// Every protocol on `path` under the first of `tiers` that makes it sound, and again under each
    /// later one if it takes its encoding from the guarantees.
    pub fn all(path: Path, tiers: &[Guarantees]) -> Vec<Self> {
        let mut cases: Vec<Self> = Vec::new();
        for (&guarantees, &protocol) in
            tiers.iter().flat_map(|tier| Protocol::ALL.iter().map(move |p| (tier, p)))
        {
            let case = Self { path, protocol, guarantees };
            let runs = match path {
                Path::Group => {
                    guarantees.order() != Order::Ordered && case.point().check_group(RANKS).is_ok()
                }
                _ => case.point().setup().check().is_ok(),
            };
            let adapts = matches!(protocol, Protocol::Sentinel | Protocol::Auto);
            if runs
                && !cases.iter().any(|old| old.protocol == protocol && (!adapts || *old == case))
            {
                cases.push(case);
            }
        }
        cases
    }

    fn point(&self) -> Point {
        let Self { protocol, guarantees, .. } = *self;
        let size = if self.path == Path::Group { LONGEST_PIECE } else { LONGEST };
        Point { protocol, guarantees, size, slots: SLOTS, warmup: 0, rounds: 0, check: true }
    }

    fn instance(&self) -> Instance {
        // The wire bytes choose the plan: four rows of a warp, or a block.
        match self.path {
            Path::HostWarp => Instance::echo(self.protocol, 2048),
            Path::HostBlock => Instance::echo(self.protocol, usize::MAX),
            Path::Blocks => Instance::bounce(self.protocol, 2048, true),
            Path::Group => Instance::all_to_all(self.protocol, RANKS, LONGEST_PIECE, 1024, true),
        }
    }
}

enum Run {
    Host(Box<(Served, Sender<Pinned>, Receiver<Pinned>)>, u32),
    Grid(Box<Grid>, u64),
}

impl Rig {
    /// Sends `messages` each way in each of `cases`, as many cases at a time as fit.
    pub fn soak(&mut self, cases: &[Case], messages: u32) -> Result<Vec<Finding>> {
        let instances: Vec<_> = cases.iter().map(Case::instance).collect();
        self.prepare(&instances)?;
        let (pool, mut findings, mut rest) = (noise(0, POOL + LONGEST), Vec::new(), cases);
        while !rest.is_empty() {
            let wave;
            (wave, rest) = rest.split_at(self.fitting(rest));
            // Allocating and freeing wait for running kernels, so neither happens during a wave.
            let mut runs: Vec<_> =
                wave.iter().map(|case| self.set_up(case, messages)).collect::<Result<_>>()?;
            let results = side_by_side(&mut runs, |run| match run {
                Run::Host(link, messages) => {
                    let messages = *messages;
                    let (served, tx, rx) = &mut **link;
                    served.start()?;
                    let wrong = exchange(tx, rx, &pool, messages);
                    if wrong.is_ok() {
                        tx.close()?
                    } else {
                        tx.abort(0)?
                    }
                    served.wait().and(wrong).map(|wrong| (messages.into(), wrong))
                }
                Run::Grid(grid, messages) => grid.run().map(|outcome| (*messages, outcome.wrong)),
            })?;
            let found = wave.iter().zip(results);
            findings.extend(found.map(|(&case, (messages, wrong))| Finding {
                case,
                messages,
                wrong,
            }));
        }
        Ok(findings)
    }

    /// How many of the first `cases` have a core for each host end, and room for all their blocks.
    fn fitting(&self, cases: &[Case]) -> usize {
        let mut cores = std::thread::available_parallelism().map_or(1, usize::from) as isize;
        let mut blocks = self.gpu.info().multiprocessors as isize;
        let fits = |case: &&Case| {
            match case.path {
                Path::HostWarp | Path::HostBlock => (cores, blocks) = (cores - 1, blocks - 1),
                Path::Blocks => blocks -= 2,
                Path::Group => blocks -= RANKS as isize,
            }
            cores >= 0 && blocks >= 0
        };
        cases.iter().take_while(fits).count().max(1)
    }

    fn set_up(&mut self, case: &Case, messages: u32) -> Result<Run> {
        let (point, instance) = (case.point(), case.instance());
        let layout = point.setup().layout.with_epochs(EPOCH_BITS, 200);
        let setup = Setup { layout, timeout: self.timeout, ..point.setup() };
        let (mut grid, each_round) = match case.path {
            Path::HostWarp | Path::HostBlock => {
                let (tx, rx, served) = self.serve(&setup, &instance, LONGEST, 1)?;
                let most = if case.path == Path::HostBlock { MOST_FOR_BLOCK } else { messages };
                return Ok(Run::Host(Box::new((served, tx, rx)), messages.min(most)));
            }
            Path::Blocks => (self.pair(&setup, &instance)?, 1),
            Path::Group => (
                self.group(&point, RANKS, &instance, (1 << EPOCH_BITS) - 2)?,
                (RANKS * (RANKS - 1)) as u32,
            ),
        };
        (grid.job.rounds, grid.job.mixed) = (messages.div_ceil(each_round), 1);
        let messages = u64::from(grid.job.rounds) * u64::from(each_round);
        Ok(Run::Grid(Box::new(grid), messages))
    }
}

/// Keeps the ring to an echo full, and returns how many bytes came back wrong.
fn exchange(
    tx: &mut Sender<Pinned>,
    rx: &mut Receiver<Pinned>,
    pool: &[u8],
    messages: u32,
) -> Result<u64> {
    // Any length, and short ones most often.
    let message = |number: u32| {
        let random = scramble(number.into()) as usize;
        &pool[(random % POOL) & !3..][..((random >> 20) % (LONGEST + 1)) >> (random >> 10 & 7)]
    };
    let (mut reply, mut sent, mut wrong) = ([0; LONGEST], 0, 0);
    for answered in 0..messages {
        if sent == answered {
            tx.send(message(sent))?;
            sent += 1;
        }
        // Half the time the kernel finds its messages waiting, and half the time it races the host.
        while answered & 0x80 == 0 && sent < messages && tx.try_send(message(sent))? {
            sent += 1;
        }
        let len = rx.recv(&mut reply)?;
        wrong += differences(message(answered), &reply[..len]);
    }
    Ok(wrong)
}
