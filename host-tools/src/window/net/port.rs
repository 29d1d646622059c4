//! One end's traffic with all its peers on other hosts. One thread at a time uses it.

use super::fabric::{Completion, Endpoint, Event, Run, Target};
use super::life::Life;
use super::outbox::{self, Outbox, Traffic};
use crate::Result;
use crate::window::{Mapped, Window};
use dataflag_core::wire::link as wire;
use std::{task::Waker, thread, time::Instant};

/// The most bytes in a put. Longer writes are cut, and each piece leaves as the next is copied.
const LONGEST_PUT: usize = (256 << 10) + 4096;
/// After so many rounds of progress in which nothing happens, credit is sent in a put of its own.
const IDLE_ROUNDS: u32 = 400;

/// A peer on another host.
pub(super) struct Peer {
    pub outbox: Outbox,
    pub life: Life,
    /// Where this end's link lies in the peer's inbox, and the peer's link in this end's.
    pub link_at: usize,
    pub link: Mapped,
    /// The credit that the peer has yet to be sent, and how many messages that frees.
    credit: u32,
    owed: usize,
    /// How many of its puts have been announced.
    pub announced: u64,
}

pub(super) struct Port {
    pub endpoint: Endpoint,
    pub own: usize,
    /// By rank or side. Those on this host have no entry.
    pub peers: Vec<Option<Box<Peer>>>,
    /// The slots of a ring.
    slots: usize,
    /// How many more buffers may be registered. It is enough for every ring to be full.
    spare_buffers: usize,
    put_size: usize,
    /// The peer whose next notification is to leave its put open.
    pub held: Option<usize>,
    /// Whether any peer may have an open put or a backlog, and whether any may be owed credit.
    has_queued: bool,
    owes_credit: bool,
    idle_rounds: u32,
    /// Grows whenever a wait may have ended.
    pub news: u64,
    /// Those who sleep until there is news.
    pub sleepers: Vec<Waker>,
    /// Whether one of them sleeps on a futex, and so needs the keeper to watch the provider.
    pub needs_watching: bool,
}

impl Port {
    /// A port with no peers yet, for one of `members` whose rings have `slots` of `slot_size`.
    pub(super) fn new(
        mut endpoint: Endpoint,
        (own, members): (usize, usize),
        (slots, slot_size): (usize, usize),
    ) -> Result<Self> {
        let put_size = (slot_size + 4096).min(LONGEST_PUT).min(endpoint.traits.longest_put) & !3;
        (0..4).try_for_each(|_| endpoint.add_buffer(put_size))?;
        Ok(Self {
            endpoint,
            own,
            peers: (0..members).map(|_| None).collect(),
            slots,
            spare_buffers: (members - 1) * (slots * (slot_size.div_ceil(put_size) + 2) + 64),
            put_size,
            held: None,
            has_queued: false,
            owes_credit: false,
            idle_rounds: 0,
            news: 0,
            sleepers: Vec::new(),
            needs_watching: false,
        })
    }

    pub(super) fn add_peer(&mut self, peer: usize, target: Target, link_at: usize, link: Mapped) {
        let outbox = Outbox::new(self.own, peer, target);
        let life = Life::new();
        let new = Peer { outbox, life, link_at, link, credit: 0, owed: 0, announced: 0 };
        self.peers[peer] = Some(Box::new(new));
    }

    /// The peer `number`, unless it is on this host or gone.
    #[inline]
    pub(super) fn live(&mut self, number: usize) -> Option<&mut Peer> {
        self.peers.get_mut(number)?.as_deref_mut().filter(|peer| !peer.life.is_gone)
    }

    pub(super) fn traffic(&self, peer: usize) -> Option<Traffic> {
        Some(self.peers.get(peer)?.as_ref()?.outbox.traffic)
    }

    /// Whether something is left to do, even if nothing arrives.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.has_queued || self.owes_credit || self.endpoint.is_busy()
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.has_queued && self.peers.iter().flatten().any(|peer| peer.outbox.has_backlog())
    }

    /// Queues a write of whole words to `peer`'s inbox. `produce` fills in each piece in turn.
    #[inline]
    pub(super) fn write(&mut self, peer: usize, mut run: Run, mut produce: impl FnMut(&mut [u8])) {
        let most_runs = self.endpoint.traits.runs;
        while run.len != 0 {
            let piece = Run { len: run.len.min(self.put_size), ..run };
            let Some(outbox) = self.live(peer).map(|peer| &mut peer.outbox) else { return };
            match outbox.room(piece, most_runs) {
                Some(room) => produce(room),
                None => {
                    self.open_next(peer);
                    continue;
                }
            }
            run = Run { offset: run.offset + piece.len, len: run.len - piece.len };
        }
    }

    /// Queues a word for `peer`. Credit waits until a put can take it along, or much is owed.
    #[inline]
    pub(super) fn store(&mut self, peer: usize, offset: usize, word: u32) {
        match self.live(peer) {
            Some(to) if offset == to.link_at + wire::CREDIT => {
                to.credit = word;
                to.owed += 1;
                let owed = to.owed;
                self.owes_credit = true;
                if owed >= self.slots / 2 {
                    self.flush(peer);
                }
            }
            _ => self.write_word(peer, offset, word),
        }
    }

    fn write_word(&mut self, peer: usize, offset: usize, word: u32) {
        self.write(peer, Run { offset, len: 4 }, |room| room.copy_from_slice(&word.to_le_bytes()));
    }

    /// Sends the open put to `peer`, and opens another unless the peer is gone by then.
    fn open_next(&mut self, peer: usize) {
        self.send(peer, Completion::SourceFree);
        while self.live(peer).is_some() {
            if let Some(buffer) = self.endpoint.buffer() {
                self.has_queued = true;
                return self.live(peer).map_or((), |to| to.outbox.open(buffer));
            }
            if self.spare_buffers == 0 || self.endpoint.add_buffer(self.put_size).is_err() {
                // Only a writer that takes no credit, or a limit on locked memory, gets this far.
                self.spare_buffers = 0;
                self.progress();
                self.watch_peers(Instant::now());
                thread::yield_now();
            }
            self.spare_buffers = self.spare_buffers.saturating_sub(1);
        }
    }

    /// Closes the open put to `peer`, with any credit that fits, and sends what can go now.
    #[inline]
    pub(super) fn send(&mut self, peer: usize, completion: Completion) {
        let Some(to) = self.peers[peer].as_deref_mut() else { return };
        let credit = Run { offset: to.link_at + wire::CREDIT, len: 4 };
        if to.owed != 0
            && let Some(room) = to.outbox.room(credit, self.endpoint.traits.runs)
        {
            room.copy_from_slice(&to.credit.to_le_bytes());
            to.owed = 0;
        }
        to.outbox.close(completion);
        self.idle_rounds = 0;
        if !to.outbox.send(&mut self.endpoint) {
            self.lose(peer);
        }
    }

    /// Like [`Port::send`], but credit goes too, in a put of its own if it must.
    pub(super) fn flush(&mut self, peer: usize) {
        if let Some(to) = self.live(peer).filter(|to| to.owed != 0) {
            let (offset, credit) = (to.link_at + wire::CREDIT, to.credit);
            to.owed = 0;
            self.write_word(peer, offset, credit);
        }
        self.send(peer, Completion::SourceFree);
    }

    pub(super) fn flush_all(&mut self) {
        if std::mem::take(&mut self.owes_credit) || self.has_queued {
            (0..self.peers.len()).for_each(|peer| self.flush(peer));
        }
    }

    /// Sends what is queued, and lands what has come.
    #[inline]
    pub(super) fn progress(&mut self) {
        if self.has_queued {
            self.send_queued();
        }
        let before = self.news;
        let Self { endpoint, peers, news, .. } = self;
        let mut lost = Vec::new();
        endpoint.progress(|event| match event {
            Event::Done { peer, failed } => {
                peers[peer].iter_mut().for_each(|to| to.outbox.under_way -= 1);
                lost.extend(failed.then_some(peer));
            }
            Event::Arrived(announcement) => {
                let peer = outbox::sender_of(announcement);
                let Some(Some(from)) = peers.get_mut(peer) else { return };
                if announcement != outbox::announcement(peer, from.announced) {
                    from.distrust();
                    lost.push(peer);
                }
                from.announced += 1;
                *news += 1;
            }
        });
        lost.into_iter().for_each(|peer| self.lose(peer));
        if self.news != before {
            self.idle_rounds = 0;
            self.wake_sleepers();
        }
    }

    /// Like [`Port::progress`], for an end that has nothing else to do.
    #[inline]
    pub(super) fn idle(&mut self) {
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        if self.idle_rounds == IDLE_ROUNDS {
            self.flush_all();
        }
        self.progress();
    }

    fn send_queued(&mut self) {
        for peer in 0..self.peers.len() {
            if self.live(peer).is_some_and(|to| to.outbox.is_open() || to.outbox.has_backlog()) {
                self.send(peer, Completion::SourceFree);
            }
        }
        self.has_queued = self.has_backlog();
    }

    /// Gives up on `peer`. Writes to it go nowhere from now on.
    #[cold]
    pub(super) fn lose(&mut self, peer: usize) {
        if let Some(lost) = &mut self.peers[peer] {
            lost.life.is_gone = true;
            lost.outbox.discard(&mut self.endpoint);
            self.news += 1;
            self.wake_sleepers();
        }
    }

    fn wake_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(Waker::wake);
        self.needs_watching = false;
    }
}

impl Peer {
    /// Ends the session as a dead bus would, because a put is missing. A provider that loses its
    /// connection may quietly make another, and a long message would then have a hole in it.
    #[cold]
    fn distrust(&self) {
        for half in [wire::SENDER, wire::RECEIVER] {
            let Ok(()) = self.link.store(half + wire::SESSION, u32::MAX);
        }
    }
}
