//! Joining with one peer: a link, LLA2A slots that hold nothing of a former life, and votes.
//!
//! Once the link is attached, the peer has left any former session. The slots are emptied then,
//! after a wash where nothing can drain writes, and an empty message tells the peer so.

use super::Peer;
use super::record::{Records, Vote};
use crate::group::agree::Agreement;
use crate::group::layout::Areas;
use crate::group::{Call, Failure, Layout};
use crate::link::{self, Attach, Config, Receiver, Sender, Side, wash};
use crate::protocol::{Choice, LlOrChecksum};
use crate::ring::{Reader, Writer};
use crate::window::Window;
use crate::{Error, Fault};

/// A peer that this rank is joining with.
#[derive(Debug)]
pub(super) struct Meeting<W, P> {
    pub rank: usize,
    side: Side,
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
    tx: Sender<W, P>,
    rx: Receiver<W, P>,
    records: Records<W>,
    /// Whether the peer offers the format's extensions, and so votes.
    extended: bool,
    /// How far the peer's wash has been seen.
    washed: usize,
    lla2a: Option<Reader<W, LlOrChecksum>>,
    /// Whether this rank has sent the empty message, and whether the peer's has come.
    sent_ready: bool,
    peer_ready: bool,
    /// The last vote that this rank wrote, and the last of the peer's that it saw.
    own_vote: Option<Vote>,
    peer_vote: Option<Vote>,
}

impl<W: Window, P: Choice> Meeting<W, P> {
    pub(super) fn new(
        rank: usize,
        side: Side,
        inbox: Areas<W>,
        outbox: Areas<W>,
        config: Config,
    ) -> Self {
        let stage = Stage::attaching(&inbox, &outbox, side, config);
        Self { rank, side, inbox, outbox, stage }
    }

    fn attached(&self) -> Option<&Attached<W, P>> {
        if let Stage::Attached(link) = &self.stage { Some(link) } else { None }
    }

    /// The number of the peer's life, once the two are ready for operations. It is 0 if the peer
    /// does not vote.
    pub(super) fn life(&self) -> Option<u32> {
        let link = self.attached().filter(|link| link.sent_ready && link.peer_ready)?;
        if link.extended { link.peer_vote.map(|vote| vote.life) } else { Some(0) }
    }

    /// The peer's job, once that is known.
    pub(super) fn job(&self) -> Option<u64> {
        let link = self.attached()?;
        if link.extended { link.peer_vote.map(|vote| vote.job) } else { Some(0) }
    }

    /// Whether the peer has voted for `roster`, or does not vote.
    pub(super) fn accepts(&self, roster: u32) -> bool {
        self.attached().is_some_and(|link| {
            !link.extended || link.peer_vote.is_some_and(|vote| vote.roster == roster)
        })
    }

    /// Whether the peer has said that it has joined with `roster`.
    pub(super) fn has_joined(&self, roster: u32) -> bool {
        let vote = self.attached().and_then(|link| link.peer_vote);
        vote.is_some_and(|vote| vote.joined && vote.roster == roster)
    }

    /// The failure of a group of `ranks` that this rank voted for, and that the peer has entered.
    pub(super) fn notice(&self, ranks: usize) -> Result<Option<Failure>, W::Error> {
        let link = self.attached().filter(|link| link.extended);
        link.map_or(Ok(None), |link| link.records.notice(ranks))
    }

    /// Tells the peer this rank's `vote`, unless it has, or the peer does not read it.
    pub(super) fn cast(&mut self, vote: Vote) -> Result<(), W::Error> {
        match &mut self.stage {
            Stage::Attached(link) if link.extended && link.own_vote != Some(vote) => {
                link.records.write_vote(vote)?;
                link.own_vote = Some(vote);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Goes as far as it can now. A peer that has restarted is met again.
    pub(super) fn advance(
        &mut self,
        layout: &Layout,
        config: Config,
        job: u64,
    ) -> Result<(), Error<W::Error>> {
        match self.advance_session(layout, job) {
            // A peer that joined this group before it restarted has gone on to its next join. This
            // rank must join too, or its joins would pair with the peer's later ones.
            Err(Error::Broken { fault: Fault::Restarted, .. }) if self.joined_first()? => Ok(()),
            Err(Error::Broken { fault: Fault::Restarted, .. }) => {
                self.stage = Stage::attaching(&self.inbox, &self.outbox, self.side, config);
                // The peer may sleep until this rank answers.
                self.advance_session(layout, job)
            }
            result => result,
        }
    }

    /// Whether the peer's last vote in this session says that it joined with this rank's roster.
    fn joined_first(&mut self) -> Result<bool, W::Error> {
        let Stage::Attached(link) = &mut self.stage else { return Ok(false) };
        let Some(Vote { roster, .. }) = link.own_vote else { return Ok(false) };
        link.peer_vote = link.records.vote()?.or(link.peer_vote);
        Ok(self.has_joined(roster))
    }

    fn advance_session(&mut self, layout: &Layout, job: u64) -> Result<(), Error<W::Error>> {
        if let Stage::Attaching(attach) = &mut self.stage {
            let Some((tx, rx)) = attach.try_connect()? else { return Ok(()) };
            let extended = attach.session_peer().extends_groups();
            self.stage = Stage::Attached(self.begin_session(tx, rx, extended)?);
        }
        let Stage::Attached(link) = &mut self.stage else { return Ok(()) };
        if !link.peer_ready {
            link.peer_ready = link.rx.try_recv(&mut [])?.is_some();
        } else if link.rx.try_incoming()?.is_some()
            // That message belongs to the first operation, and keeps the link from seeing a restart.
            && !link::Status::read(&self.inbox.link)?.peer_in_session
        {
            return Err(broken(Fault::Restarted));
        }
        if link.extended {
            // A vote that is being overwritten reads as none.
            link.peer_vote = link.records.vote()?.or(link.peer_vote);
        } else if job != 0 {
            // A peer that does not vote is of no job, and would take the empty message for consent.
            return Ok(());
        }
        if !link.sent_ready && link.empty_lla2a(&self.inbox.lla2a, layout)? {
            link.sent_ready = link.tx.try_send(&[])?;
        }
        Ok(())
    }

    fn begin_session(
        &self,
        tx: Sender<W, P>,
        rx: Receiver<W, P>,
        extended: bool,
    ) -> Result<Attached<W, P>, Error<W::Error>> {
        let session = link::Status::read(&self.inbox.link)?.session.ok_or(broken(Fault::Wiped))?;
        wash::send(&self.outbox.lla2a, tx.guarantees(), 0..self.outbox.lla2a.size(), session)?;
        let inbox = self.inbox.records.clone();
        let outbox = self.outbox.records.clone();
        Ok(Attached {
            tx,
            rx,
            records: Records { inbox, outbox, session },
            extended,
            washed: 0,
            lla2a: None,
            sent_ready: false,
            peer_ready: false,
            own_vote: None,
            peer_vote: None,
        })
    }

    /// The peer as operations use it, once its link is attached.
    pub(super) fn into_peer(self, layout: &Layout) -> Option<Peer<W, P>> {
        let Stage::Attached(Attached { tx, rx, records, lla2a, .. }) = self.stage else {
            return None;
        };
        let writer =
            Writer::new(self.outbox.lla2a, &layout.lla2a_for(tx.guarantees()), tx.guarantees());
        Some(Peer {
            rank: self.rank,
            tx,
            rx,
            records,
            lla2a: writer.ok().zip(lla2a),
            agreement: Agreement::new(Call::NONE),
            experts: Default::default(),
        })
    }
}

impl<W: Window, P: Choice> Stage<W, P> {
    fn attaching(inbox: &Areas<W>, outbox: &Areas<W>, side: Side, config: Config) -> Self {
        Self::Attaching(Attach::split(inbox.link.clone(), outbox.link.clone(), side, config))
    }
}

impl<W: Window, P: Choice> Attached<W, P> {
    /// Empties the peer's LLA2A `slots` once no older write can land in them, and says whether it has.
    fn empty_lla2a(&mut self, slots: &W, layout: &Layout) -> Result<bool, W::Error> {
        let Self { rx, washed, records, .. } = self;
        if !wash::has_arrived(slots, rx.guarantees(), washed, slots.size(), records.session)? {
            return Ok(false);
        }
        let inbound = self.rx.guarantees();
        self.lla2a = match Reader::new(slots.clone(), &layout.lla2a_for(inbound), inbound) {
            Err(Error::Window(error)) => return Err(error),
            // Only a rank that asks for LLA2A needs it to be sound.
            reader => reader.ok(),
        };
        Ok(true)
    }
}

pub(super) fn broken<E>(fault: Fault) -> Error<E> {
    Error::Broken { fault, consumed: 0 }
}
