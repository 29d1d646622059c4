//! The steps of joining: open the window, claim a rank in it, and meet the other ranks.

use super::{Group, Layout, Options, watch::Watcher};
use crate::window::{Backing, Claim, HostWindow, Mapped, futex};
use crate::{Error, ErrorKind, Result, protocol::Choice};
use dataflag_core::group::{self as bare, Header, Join, Status};
use dataflag_core::wait::{Stop, Wait};
use dataflag_core::{Error as CoreError, HeaderError};
use std::path::Path;

/// A rank that is claimed, and has written nothing yet.
#[derive(Debug)]
pub(super) struct Claimed<W> {
    window: W,
    rank: usize,
    ranks: usize,
    claim: Option<Claim>,
}

impl<W: HostWindow> Claimed<W> {
    /// Checks that `window` fits `options`, and takes the lock of `rank` where there are locks.
    pub(super) fn new(options: &Options, window: W, rank: usize, ranks: usize) -> Result<Self> {
        let layout = Header::read(&window)?.layout;
        let file = window.backing();
        let claim = file.as_ref().map(|file| file.claim(rank as u8)).transpose()?;
        if let Some((file, claim)) = file.as_ref().zip(claim.as_ref())
            && let Some(other) = rank_of_other_job(&window, claim, layout.ranks, options.job)?
        {
            let message = format!(
                "rank {other} of {} belongs to another job; give each job a window of its own",
                file.path().display()
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let lla2a_size = options.lla2a_size.unwrap_or(layout.lla2a_size);
        for (setting, ours, header) in
            [("group size", ranks, layout.ranks), ("LLA2A size", lla2a_size, layout.lla2a_size)]
        {
            if ours != header {
                let message = format!(
                    "{setting} mismatch: this rank wants {ours}, but the window has {header}"
                );
                return Err(Error::new(ErrorKind::Usage, message));
            }
        }
        check_rank(rank, ranks)?;
        let claim = claim.map(|claim| claim.lock(format_args!("rank {rank}"))).transpose()?;
        Ok(Self { window, rank, ranks, claim })
    }

    /// Joins. It gives up if the file loses its name, so that a missing rank could never come.
    pub(super) fn join<P: Choice>(self, options: &Options) -> Result<Group<W, P>> {
        let file = self.window.backing();
        self.join_while(options, |_| file.as_ref().map_or(Ok(()), Backing::check_still_there))
    }

    /// Joins, and now and then lets `check` end the wait with an error.
    pub(super) fn join_while<P: Choice>(
        self,
        options: &Options,
        mut check: impl FnMut(&Watcher<W>) -> Result<()>,
    ) -> Result<Group<W, P>> {
        let Self { window, rank, ranks, claim } = self;
        let layout = Header::read(&window)?.layout;
        let (config, wakes) = options.settings.config_for(&window, &window);
        // A peer that has joined may sleep while this rank is still joining.
        let answer_requests = |peer, outbox: &mut W| {
            if wakes {
                let link = rank * layout.inbox_size() + layout.link_offset(rank, peer);
                futex::answer_requests(outbox, &mut window.clone(), link);
            }
        };
        let mut join =
            Box::new(Join::new_with(window.clone(), rank, ranks, config, answer_requests)?);
        join.set_job(options.job);
        // The first attempt puts the job in the window.
        let at_once = join.try_join()?;
        claim.as_ref().map_or(Ok(()), Claim::announce)?;
        let mut watch = Watcher::new(window, rank, ranks, claim, &options.settings);
        let mut checked = Ok(());
        let mut wait = |round| {
            if watch.is_due() {
                checked = check(&watch);
            }
            if checked.is_ok() { watch.pause(round) } else { Err(Stop::Cancelled) }
        };
        let joined = at_once.map_or_else(|| join.join(&mut wait), Ok);
        let group = joined.map_err(|error| checked.err().unwrap_or(error.into()))?;
        if wakes {
            watch.sleep_until_woken(&layout);
        }
        Ok(Group { group: Box::new(group), watch, options: options.clone() })
    }
}

/// The layout of a window that `options` create for `ranks` under `P`, if it is valid and has `rank`.
pub(super) fn new_layout<P: Choice>(
    options: &Options,
    rank: usize,
    ranks: usize,
) -> Result<Layout> {
    let mut layout = options.layout(ranks);
    layout.link = crate::settings::layout_for::<P>(layout.link);
    layout.check()?;
    check_rank(rank, ranks)?;
    Ok(layout)
}

/// Maps the file at `path`, which must hold a group.
pub(super) fn open(path: &Path) -> Result<Mapped> {
    let window = Mapped::open(path)?;
    if let Err(bare::Error::Link(CoreError::Header(why))) = Header::read(&window) {
        let message = match why {
            HeaderError::Kind(kind) => format!("{} holds {kind}, not a group", path.display()),
            _ => format!("{}: {why}", path.display()),
        };
        return Err(Error::new(ErrorKind::Io, message));
    }
    Ok(window)
}

/// A live rank that is not of `job`. One that has only just taken its lock does not count, since the
/// window still shows the job of an earlier run.
fn rank_of_other_job<W: HostWindow>(
    window: &W,
    locks: &Claim,
    ranks: usize,
    job: u64,
) -> Result<Option<usize>> {
    for rank in 0..ranks {
        if locks.is_end_announced(rank as u8)? && Status::of_rank(window, rank)?.job != job {
            return Ok(Some(rank));
        }
    }
    Ok(None)
}

fn check_rank(rank: usize, ranks: usize) -> Result<()> {
    if rank < ranks {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Usage, format!("a group of {ranks} has no rank {rank}")))
}
