//! Joining: the ranks come to agree on one life of each.
//!
//! Every join is a new *life* of its rank, with a number. A rank first [meets](super::meeting) every
//! peer, and learns the number of the life that it met. It then votes for the *roster*, a digest of
//! all those numbers. It has joined once every peer has voted for the same roster.
//!
//! If a peer restarts before that, the rank withdraws its vote, meets the new life, and votes again.
//! Its roster only ever moves on to later lives, so two ranks that have each seen the other's vote
//! have joined the same group.
//!
//! A rank may die when only some have its vote. So a rank that joins says so, and the others take
//! that for all the votes. Otherwise they would wait in the join, and it would wait for them.

use super::meeting::{Meeting, broken};
use super::record::Vote;
use super::{Aligned, List, Member, OPENING, Phase, Refused, SCRATCH, show_failure};
use crate::group::{Argument, Call, Error, Failure, Group, Header, Layout, State, layout};
use crate::protocol::{Choice, Protocol};
use crate::wait::{Stop, Wait};
use crate::wire::group as wire;
use crate::{Fault, HeaderError, link::Config, window::Window, word};

/// A rank that is joining a group of at most `N`.
///
/// Ranks join in any order. After [`Error::Failed`], drop the group, and have every rank join
/// again. The [module's front page](crate::group) has an example.
#[derive(Debug)]
pub struct Join<W, P = Protocol, const N: usize = { Layout::MAX_RANKS }> {
    inbox: W,
    header: Header,
    config: Config,
    meetings: List<Meeting<W, P>, N>,
    /// This rank's life and job, and the roster that it now votes for.
    vote: Vote,
    progress: Progress,
}

#[derive(Clone, Copy, Debug)]
enum Progress {
    Joining,
    Joined,
    /// A group that this rank voted for has failed without it.
    Failed(Failure),
}

impl<W: Window, P: Choice, const N: usize> Join<W, P, N> {
    /// Starts to join as `rank` of the `ranks` whose inboxes `window` holds.
    ///
    /// # Errors
    ///
    /// It fails until the window is [formatted](crate::group::format), and can be called again.
    pub fn new(
        window: W,
        rank: usize,
        ranks: usize,
        config: Config,
    ) -> Result<Self, Error<W::Error>> {
        Self::new_with(window, rank, ranks, config, |_, _| ())
    }

    /// Like [`Join::new`], but lets the host `prepare` its window on each peer's inbox.
    #[doc(hidden)]
    pub fn new_with(
        window: W,
        rank: usize,
        ranks: usize,
        config: Config,
        prepare: impl Fn(usize, &mut W),
    ) -> Result<Self, Error<W::Error>> {
        let layout = Header::read(&window)?.layout;
        Argument::equal("the number of ranks in this window", ranks, layout.ranks)?;
        Argument::within("the rank", rank, 0, ranks - 1)?;
        let inbox = layout.inbox(&window, rank)?;
        if Header::read(&inbox)? != (Header { rank, layout }) {
            return Err(crate::Error::Header(HeaderError::Damaged).into());
        }
        let outbox = |peer| {
            let mut outbox = layout.inbox(&window, peer)?;
            prepare(peer, &mut outbox);
            Ok(outbox)
        };
        Self::open(inbox, outbox, config)
    }

    /// Like [`Join::new`], for inboxes in different windows. The rank and the group's size are
    /// those in `inbox`'s header. `outbox` gives each peer's inbox, which is never read.
    pub fn split(
        inbox: W,
        mut outbox: impl FnMut(usize) -> W,
        config: Config,
    ) -> Result<Self, Error<W::Error>> {
        Self::open(inbox, |peer| Ok(outbox(peer)), config)
    }

    fn open(
        inbox: W,
        mut outbox: impl FnMut(usize) -> Result<W, Error<W::Error>>,
        config: Config,
    ) -> Result<Self, Error<W::Error>> {
        if cfg!(target_endian = "big") {
            // Elements travel as they lie in memory.
            return Err(Argument::rule("a group needs a little-endian processor").into());
        }
        let header @ Header { rank: own, layout } = Header::read(&inbox)?;
        Argument::within("the number of ranks", layout.ranks, 1, N)?;
        config.agrees_with(&layout.link)?;
        let config = config.extends_groups();
        let meet = |rank| {
            let inbox = layout.areas(&inbox, own, rank)?;
            let outbox = outbox(rank)?;
            // A former life's last vote and LLA2A writes land before the greeting. The handshake
            // fences only the link's part of the peer's inbox. Pairs with the acquire in `diagnose`.
            outbox.fence().map_err(Error::window)?;
            let outbox = layout.areas(&outbox, rank, own)?;
            Ok(Meeting::new(rank, layout::side(own, rank), inbox, outbox, config))
        };
        let peers = (0..layout.ranks).filter(|&rank| rank != own);
        let meetings = peers.map(meet).collect::<Result<_, Error<W::Error>>>()?;
        let life = begin_life(&inbox, config).map_err(Error::window)?;
        let vote = Vote { roster: 0, life, job: 0, joined: false };
        Ok(Self { inbox, header, config, meetings, vote, progress: Progress::Joining })
    }

    /// Makes this a rank of `job`, so that it joins only ranks of the same. 0, the default, is the
    /// job of ranks that name none. Call it before the first attempt to join.
    pub fn set_job(&mut self, job: u64) {
        self.vote.job = job;
    }

    /// Takes the handshakes as far as they can go now, and returns the group once all are done.
    ///
    /// After it has returned the group, it does nothing more.
    ///
    /// # Errors
    ///
    /// After any of these, start a new join:
    ///
    /// - [`Error::OtherJob`] if it meets a rank of another job. That one fails too, if it votes.
    /// - [`Error::Failed`] if the group fails on ranks that have joined, before this one can.
    /// - [`Fault::Wiped`] if the window is formatted with another layout meanwhile.
    pub fn try_join(&mut self) -> Result<Option<Group<W, P, N>>, Error<W::Error>> {
        Ok(if self.advance()? { Some(self.enter()) } else { None })
    }

    /// Joins, passing the time as `wait` says. After a timeout it can be called again, but once it
    /// has given a group, the next takes a new [`Join`].
    pub fn join(&mut self, wait: &mut impl Wait) -> Result<Group<W, P, N>, Error<W::Error>> {
        self.wait_for_votes(wait)?;
        Ok(self.enter())
    }

    /// Like [`Join::join`], but puts the group in place, which spares the stack copies of it.
    #[doc(hidden)]
    pub fn join_into(
        &mut self,
        group: &mut Option<Group<W, P, N>>,
        wait: &mut impl Wait,
    ) -> Result<(), Error<W::Error>> {
        self.wait_for_votes(wait)?;
        self.enter_into(group);
        Ok(())
    }

    /// Its own frame, so that the group does not lie on the stack during the handshakes.
    #[inline(never)]
    fn enter_into(&mut self, group: &mut Option<Group<W, P, N>>) {
        *group = Some(self.enter());
    }

    fn wait_for_votes(&mut self, wait: &mut impl Wait) -> Result<(), Error<W::Error>> {
        if matches!(self.progress, Progress::Joined) {
            return Err(Argument::rule("this join has already given its group").into());
        }
        let mut round = 0;
        let mut paused = Ok(());
        let mut fewest_steps = usize::MAX;
        while !self.advance()? {
            // The deadline is for each rank to come, not for all of them.
            if self.steps_left() < fewest_steps {
                fewest_steps = self.steps_left();
                round = 0;
                paused = Ok(());
            }
            match paused {
                Ok(()) => paused = wait.pause(round),
                Err(Stop::Cancelled) => return Err(crate::Error::Cancelled.into()),
                Err(Stop::WatchFailed) => return Err(crate::Error::WatchFailed.into()),
                Err(_) => {
                    let rank = self.missing().next().unwrap_or(self.header.rank);
                    return Err(Error::NotJoined { rank, missing: self.missing().count() });
                }
            }
            round = round.saturating_add(1);
        }
        Ok(())
    }

    /// The ranks that this one still waits for: to meet it, or else to have met all the others.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        let all_voted = self.meetings.iter().any(|meeting| meeting.has_joined(self.vote.roster));
        let is_missing = move |meeting: &&Meeting<W, P>| match self.vote.roster {
            0 => meeting.life().is_none(),
            roster => !all_voted && !meeting.accepts(roster),
        };
        self.meetings.iter().filter(is_missing).map(|meeting| meeting.rank)
    }

    /// The meetings and votes that are still to come.
    fn steps_left(&self) -> usize {
        let later_votes = if self.vote.roster == 0 { self.meetings.len() } else { 0 };
        self.missing().count() + later_votes
    }

    /// Goes as far as it can now, and says whether this rank has just joined.
    fn advance(&mut self) -> Result<bool, Error<W::Error>> {
        match self.progress {
            Progress::Joining if self.is_formatted()? => {}
            Progress::Joining | Progress::Joined => return Ok(false),
            Progress::Failed(failure) => return Err(Error::Failed(failure)),
        }
        let Header { layout, .. } = self.header;
        self.inbox.write(wire::JOB, &self.vote.job.to_le_bytes()).map_err(Error::window)?;
        // A notice counts only if the votes that were written before it still fall short.
        let had_notice = self.notice()?.is_some();
        for meeting in &mut self.meetings {
            meeting.advance(&layout, self.config, self.vote.job)?;
        }
        let other_job =
            |meeting: &&Meeting<W, P>| meeting.job().is_some_and(|job| job != self.vote.job);
        if let Some(rank) = self.meetings.iter().find(other_job).map(|meeting| meeting.rank) {
            // The vote shows the peer this rank's job in turn.
            self.cast(0)?;
            return Err(Error::OtherJob { rank });
        }
        self.cast(self.roster())?;

        let Some(rank) = self.missing().next() else {
            if !self.is_formatted()? {
                return Ok(false);
            }
            self.vote.joined = true;
            self.cast(self.vote.roster)?;
            self.inbox.store(wire::STATE, State::Idle as u32).map_err(Error::window)?;
            self.progress = Progress::Joined;
            return Ok(true);
        };
        self.inbox.store(wire::AWAITED, rank as u32 + 1).map_err(Error::window)?;
        match self.notice()?.filter(|_| had_notice) {
            Some(failure) => self.give_up(failure),
            None => Ok(false),
        }
    }

    /// The digest of every rank's life, or 0 while some are unknown.
    fn roster(&self) -> u32 {
        let (lower, higher) = self.meetings.split_at(self.header.rank);
        let own = Some(self.vote.life);
        let mut lives =
            lower.iter().map(Meeting::life).chain([own]).chain(higher.iter().map(Meeting::life));
        lives
            .try_fold(0, |digest, life| Some(word::fold(digest, life?)))
            .map_or(0, |digest| digest.max(1))
    }

    /// Votes for `roster`. With 0, it withdraws this rank's vote.
    fn cast(&mut self, roster: u32) -> Result<(), Error<W::Error>> {
        self.vote.roster = roster;
        let vote = self.vote;
        self.meetings.iter_mut().try_for_each(|meeting| meeting.cast(vote)).map_err(Error::window)
    }

    /// The failure of a peer that has joined with this rank's vote.
    fn notice(&self) -> Result<Option<Failure>, Error<W::Error>> {
        let ranks = self.header.layout.ranks;
        let notice = self.meetings.iter().find_map(|meeting| meeting.notice(ranks).transpose());
        notice.transpose().map_err(Error::window)
    }

    /// Ends the join for a peer's `failure`. That peer need never join again, so this rank must not
    /// wait for it to.
    fn give_up(&mut self, failure: Failure) -> Result<bool, Error<W::Error>> {
        self.progress = Progress::Failed(failure);
        self.cast(0)?;
        show_failure(&self.inbox, failure).map_err(Error::window)?;
        Err(Error::Failed(failure))
    }

    #[inline]
    fn enter(&mut self) -> Group<W, P, N> {
        let Header { rank, layout } = self.header;
        let extended = self.meetings.iter().all(|meeting| meeting.life() != Some(0));
        let peers = self.meetings.drain(..).filter_map(|meeting| meeting.into_peer(&layout));
        Group {
            peers: peers.collect(),
            member: Member {
                inbox: self.inbox.clone(),
                rank,
                ranks: layout.ranks,
                roster: self.vote.roster,
                extended,
                message_size: layout.link.slot_size & !7,
                phase: Phase::Idle,
                call: Call::NONE,
                refused: Refused::default(),
                payload: 0,
                stage: Aligned([0; OPENING]),
            },
            layout,
            scratch: Aligned([0; SCRATCH]),
            spread: Default::default(),
            dispatches: Default::default(),
        }
    }

    /// Whether the header is there, as it is not during a format. Fails if it has changed.
    fn is_formatted(&self) -> Result<bool, Error<W::Error>> {
        match Header::read(&self.inbox) {
            Ok(header) if header == self.header => Ok(true),
            Ok(_) => Err(broken(Fault::Wiped).into()),
            Err(Error::Link(crate::Error::Header(HeaderError::Zeros | HeaderError::Damaged))) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

/// Numbers a new life of the owner of `inbox`, and shows debuggers that it is joining.
fn begin_life<W: Window>(inbox: &W, config: Config) -> Result<u32, W::Error> {
    let life = inbox.load(wire::LIFE)?.wrapping_add(config.entropy | 1).max(1);
    inbox.store(wire::LIFE, life)?;
    inbox.fill(wire::AWAITED, 4 + Call::SIZE, 0)?;
    inbox.store(wire::STATE, State::Joining as u32)?;
    Ok(life)
}
