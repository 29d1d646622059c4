//! Many messages of mixed sizes on many links at once, with every byte checked.

use super::kernels::{Kernels, Point, in_parallel, noise};
use super::{blocks::Grid, echo::Link, instance::Instance};
use crate::measure::player::differences;
use dataflag::window::{Guarantees, Order};
use dataflag::{Protocol, Result};

/// The longest message: past every threshold of `auto`, and several tiles of every protocol.
const LONGEST: usize = 6000;
const SLOTS: usize = 13;
/// Epochs are this narrow, so that they wrap every 254 messages.
const EPOCH_BITS: u8 = 8;
/// The ranks of a group, and the most bytes for each pair.
const RANKS: usize = 8;
const LONGEST_PIECE: usize = 2000;
/// The most messages between the host and a whole block, which runs the same code as a warp.
const MOST_FOR_BLOCK: u32 = 1 << 20;
/// The bytes of noise that a host's messages are cut from.
const POOL: usize = 1 << 20;

/// Who talks to whom: the host and a warp or a whole block, two blocks, or a group of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Path {
    HostWarp,
    HostBlock,
    Blocks,
    Group,
}

impl Path {
    /// Its name in a report.
    pub(crate) fn name(self) -> &'static str {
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
pub(crate) struct Case {
    pub path: Path,
    pub protocol: Protocol,
    pub guarantees: Guarantees,
}

/// What a soak found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Finding {
    pub case: Case,
    /// The messages that went each way, or among all of a group's ranks.
    pub messages: u64,
    pub wrong: u64,
}

impl Case {
    /// Every protocol on `path` under the first of `tiers` that makes it sound, and again under each
    /// later one if it takes its encoding from the guarantees.
    pub(crate) fn all(path: Path, tiers: &[Guarantees]) -> Vec<Self> {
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

/// The two ends of a case, ready to start.
enum Ends {
    Host(Box<Link>),
    Grid(Box<Grid>),
}

impl Kernels {
    /// Sends `messages` each way in each of `cases`, as many cases at a time as fit.
    pub(crate) fn soak(&mut self, cases: &[Case], messages: u32) -> Result<Vec<Finding>> {
        let instances: Vec<_> = cases.iter().map(Case::instance).collect();
        self.prepare(&instances)?;
        let pool = noise(0, POOL + LONGEST);
        let mut findings = Vec::new();
        while findings.len() < cases.len() {
            let rest = &cases[findings.len()..];
            // Allocating and freeing wait for running kernels, so neither happens during a wave.
            let wave = rest[..self.fitting(rest)].iter().map(|&case| self.set_up(case, messages));
            let mut wave: Vec<_> = wave.collect::<Result<_>>()?;
            findings.extend(in_parallel(&mut wave, |(ends, finding)| {
                let wrong = match ends {
                    Ends::Host(link) => {
                        link.server.start()?;
                        let wrong = exchange(link, &pool, finding.messages);
                        if wrong.is_ok() {
                            link.tx.close()?
                        } else {
                            link.tx.abort(0)?
                        }
                        link.server.wait().and(wrong)?
                    }
                    Ends::Grid(grid) => grid.run()?.wrong,
                };
                Ok(Finding { wrong, ..*finding })
            })?);
        }
        Ok(findings)
    }

    /// How many of the first `cases` have a core for each host end, and room for all their blocks.
    fn fitting(&self, cases: &[Case]) -> usize {
        let mut cores = std::thread::available_parallelism().map_or(1, usize::from) as isize;
        let mut blocks = self.gpu.info().multiprocessors as isize;
        let fits = |case: &&Case| {
            match case.path {
                Path::HostWarp | Path::HostBlock => {
                    cores -= 1;
                    blocks -= 1;
                }
                Path::Blocks => blocks -= 2,
                Path::Group => blocks -= RANKS as isize,
            }
            cores >= 0 && blocks >= 0
        };
        cases.iter().take_while(fits).count().max(1)
    }

    /// The ends of `case`, and its finding if nothing goes wrong.
    fn set_up(&mut self, case: Case, messages: u32) -> Result<(Ends, Finding)> {
        let point = case.point();
        let instance = case.instance();
        let mut setup = point.setup();
        setup.layout = setup.layout.with_epochs(EPOCH_BITS, 200);
        setup.timeout = self.timeout;
        let finding = |messages: u64| Finding { case, messages, wrong: 0 };
        let mut grid = match case.path {
            Path::HostWarp | Path::HostBlock => {
                let link = self.serve(&setup, &instance, LONGEST, 1)?;
                let most = if case.path == Path::HostBlock { MOST_FOR_BLOCK } else { messages };
                return Ok((Ends::Host(Box::new(link)), finding(messages.min(most).into())));
            }
            Path::Blocks => self.pair(&setup, &instance)?,
            Path::Group => self.group(&point, RANKS, &instance, (1 << EPOCH_BITS) - 2)?,
        };
        let each_round = if case.path == Path::Group { RANKS * (RANKS - 1) } else { 1 } as u32;
        grid.job.rounds = messages.div_ceil(each_round);
        grid.job.mixed = 1;
        let messages = u64::from(grid.job.rounds) * u64::from(each_round);
        Ok((Ends::Grid(Box::new(grid)), finding(messages)))
    }
}

/// Keeps the ring to an echo full, and returns how many bytes came back wrong.
fn exchange(Link { tx, rx, .. }: &mut Link, pool: &[u8], messages: u64) -> Result<u64> {
    // Any length, and short ones most often.
    let message = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        &pool[random.usize(..POOL) & !3..][..random.usize(..=LONGEST) >> random.u8(..8)]
    };
    let mut reply = [0; LONGEST];
    let (mut sent, mut wrong) = (0, 0);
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
