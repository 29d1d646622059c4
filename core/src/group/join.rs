//! Joining: a link with every peer, and LLA2A halves that hold nothing of a former life.
//!
//! Once a link is attached, the peer has left any former session. The halves are emptied then,
//! after a wash where nothing can drain writes, and an empty message tells the peer so.

use super::layout::{self, Areas};
use super::run::Lane;
use super::{Argument, Call, Error, Group, Header, Layout, State};
use crate::link::{self, Attach, Config, Halves};
use crate::protocol::{Choice, Ll, Protocol};
use crate::ring::{Reader, Writer};
use crate::wait::{Stop, Wait};
use crate::window::{Order, Window};
use crate::{Fault, HeaderError};

/// A rank that is joining a group of at most `N`.
///
/// Ranks join in any order. After [`Error::Failed`], drop the group, and have every rank join
/// again. The [module's front page](super) has an example.
#[derive(Debug)]
pub struct Join<W, P = Protocol, const N: usize = { Layout::MAX_RANKS }> {
    inbox: W,
    header: Header,
    config: Config,
    peers: heapless::Vec<Peer<W, P>, N>,
    done: bool,
}

#[derive(Debug)]
struct Peer<W, P> {
    rank: usize,
    inbox: Areas<W>,
    outbox: Areas<W>,
    stage: Stage<W, P>,
}

#[derive(Debug)]
enum Stage<W, P> {
    Attaching(Attach<W, P>),
    Attached(Attached<W, P>),
}

#[derive(Debug)]
struct Attached<W, P> {
    halves: Halves<W, P>,
    session: u32,
    /// How far the peer's wash has been seen.
    washed: usize,
    reader: Option<Reader<W, Ll>>,
    /// Whether this rank has said that its halves are empty, and whether the peer has.
    told: bool,
    heard: bool,
}

impl<W: Window, P: Choice, const N: usize> Join<W, P, N> {
    /// Starts to join as `rank` of the `ranks` whose inboxes `window` holds.
    ///
    /// It fails until the window is [formatted](super::format), and can be called again.
    pub fn new(
        window: W,
        rank: usize,
        ranks: usize,
        config: Config,
    ) -> Result<Self, Error<W::Error>> {
        let layout = Header::read(&window)?.layout;
        Argument::equal("the number of ranks in this window", ranks, layout.ranks)?;
        Argument::within("the rank", rank, 0, ranks - 1)?;
        let inbox = layout.inbox(&window, rank)?;
        if Header::read(&inbox)? != (Header { rank, layout }) {
            return Err(crate::Error::Header(HeaderError::Damaged).into());
        }
        Self::open(inbox, |peer| layout.inbox(&window, peer), config)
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
        let header @ Header { rank: own, layout } = Header::read(&inbox)?;
        Argument::within("the number of ranks", layout.ranks, 1, N)?;
        config.agrees_with(&layout.link)?;
        let mut peers = heapless::Vec::new();
        for rank in (0..layout.ranks).filter(|&rank| rank != own) {
            let inbox = layout.areas(&inbox, own, rank)?;
            let outbox = layout.areas(&outbox(rank)?, rank, own)?;
            let stage = Stage::attaching(&inbox, &outbox, layout::side(own, rank), config);
            // There is room: the number of ranks was checked.
            let _ = peers.push(Peer { rank, inbox, outbox, stage });
        }
        inbox.fill(layout::AWAITED, 4 + Call::SIZE, 0).map_err(Error::window)?;
        inbox.store(layout::STATE, State::Joining as u32).map_err(Error::window)?;
        Ok(Self { inbox, header, config, peers, done: false })
    }

    /// Takes the handshakes as far as they can go now, and returns the group once all are done.
    ///
    /// After it has returned the group, it does nothing more. If the window is formatted with
    /// another layout meanwhile, it fails with [`Fault::Wiped`]: start a new join.
    pub fn try_join(&mut self) -> Result<Option<Group<W, P, N>>, Error<W::Error>> {
        if self.done || !self.is_formatted()? {
            return Ok(None);
        }
        let Header { rank: own, layout } = self.header;
        for peer in &mut self.peers {
            match peer.advance(&layout) {
                // A peer that has started over is met again.
                Err(crate::Error::Broken { fault: Fault::Restarted, .. }) => {
                    let side = layout::side(own, peer.rank);
                    peer.stage = Stage::attaching(&peer.inbox, &peer.outbox, side, self.config);
                    // It may sleep until this rank answers.
                    peer.advance(&layout)?;
                }
                result => result?,
            }
        }
        if let Some(rank) = self.missing().next() {
            self.inbox.store(layout::AWAITED, rank as u32 + 1).map_err(Error::window)?;
            return Ok(None);
        }
        if !self.is_formatted()? {
            return Ok(None);
        }
        self.inbox.store(layout::STATE, State::Idle as u32).map_err(Error::window)?;
        self.done = true;
        let lanes = self.peers.drain(..).filter_map(|peer| peer.into_lane(&layout)).collect();
        Ok(Some(Group::new(self.inbox.clone(), self.header, lanes)))
    }

    /// Joins, passing the time as `wait` says. After a timeout it can be called again, but once it
    /// has given a group, the next takes a new [`Join`].
    pub fn join(&mut self, wait: &mut impl Wait) -> Result<Group<W, P, N>, Error<W::Error>> {
        Argument::equal("the number of groups from one join", usize::from(self.done) + 1, 1)?;
        let (mut round, mut stop, mut before) = (0, Ok(()), usize::MAX);
        loop {
            if let Some(group) = self.try_join()? {
                return Ok(group);
            }
            let missing = self.missing().count();
            // The deadline is for each rank to come, not for all of them.
            if missing < before {
                (round, stop, before) = (0, Ok(()), missing);
            }
            let rank = self.missing().next().unwrap_or(self.header.rank);
            match stop {
                Ok(()) => stop = wait.pause(round),
                Err(Stop::Cancelled) => return Err(crate::Error::Cancelled.into()),
                Err(_) => return Err(Error::NotJoined { rank, missing }),
            }
            round = round.saturating_add(1);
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

    /// The ranks that this one still waits for.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        let ready =
            |stage: &Stage<W, P>| matches!(stage, Stage::Attached(link) if link.told && link.heard);
        self.peers.iter().filter(move |peer| !ready(&peer.stage)).map(|peer| peer.rank)
    }
}

impl<W: Window, P: Choice> Stage<W, P> {
    fn attaching(inbox: &Areas<W>, outbox: &Areas<W>, side: link::Side, config: Config) -> Self {
        Self::Attaching(Attach::split(inbox.link.clone(), outbox.link.clone(), side, config))
    }
}

impl<W: Window, P: Choice> Peer<W, P> {
    fn advance(&mut self, layout: &Layout) -> Result<(), crate::Error<W::Error>> {
        if let Stage::Attaching(attach) = &mut self.stage {
            let Some(halves) = attach.try_connect()? else { return Ok(()) };
            let session =
                link::Status::read(&self.inbox.link)?.session.ok_or(broken(Fault::Wiped))?;
            if halves.0.guarantees().order() == Order::None {
                self.outbox.lla2a.fill(0, self.outbox.lla2a.size(), session)?;
                self.outbox.lla2a.notify()?;
            }
            let (washed, reader, told, heard) = (0, None, false, false);
            self.stage = Stage::Attached(Attached { halves, session, washed, reader, told, heard });
        }
        let Stage::Attached(link) = &mut self.stage else { return Ok(()) };
        let ((tx, rx), halves) = (&mut link.halves, &self.inbox.lla2a);
        if link.heard {
            // A message belongs to the first operation, and keeps the link from seeing a restart.
            if rx.try_incoming()?.is_some()
                && !link::Status::read(&self.inbox.link)?.peer_in_session
            {
                return Err(broken(Fault::Restarted));
            }
        } else {
            link.heard = rx.try_recv(&mut [])?.is_some();
        }
        if link.told {
            return Ok(());
        }
        while rx.guarantees().order() == Order::None && link.washed < halves.size() {
            if halves.load(link.washed)? != link.session {
                return Ok(());
            }
            link.washed += 4;
        }
        halves.acquire()?;
        link.reader = match Reader::new(halves.clone(), &layout.lla2a(), rx.guarantees()) {
            Err(crate::Error::Window(error)) => return Err(error.into()),
            // Only a rank that asks for LLA2A needs it to be sound.
            reader => reader.ok(),
        };
        link.told = tx.try_send(&[])?;
        Ok(())
    }

    fn into_lane(self, layout: &Layout) -> Option<Lane<W, P>> {
        let Stage::Attached(link) = self.stage else { return None };
        let writer = Writer::new(self.outbox.lla2a, &layout.lla2a(), link.halves.0.guarantees());
        let notices = (self.inbox.notice, self.outbox.notice);
        Some(Lane::new(self.rank, link.halves, link.session, notices, writer.ok().zip(link.reader)))
    }
}

fn broken<E>(fault: Fault) -> crate::Error<E> {
    crate::Error::Broken { fault, consumed: 0 }
}
