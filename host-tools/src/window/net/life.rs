//! Telling whether a peer on another host lives.
//!
//! Every end puts a *pulse* to each of its peers four times a second, by the way that its data
//! takes. So a dead process, a dead host and a cut link all show alike, as silence. An end that
//! leaves says so, and a connection of the meeting that closes shows a death sooner.

use super::fabric::Completion;
use super::port::{Peer, Port};
use crate::window::Window;
use dataflag_core::wire::link as wire;
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{env, io, sync::OnceLock};

pub(super) const PULSE: Duration = Duration::from_millis(250);
/// How long a peer may take to be heard for the first time.
pub(super) const FIRST_SILENCE: Duration = Duration::from_secs(30);

/// How long a peer may be silent before it counts as dead.
pub(super) fn longest_silence() -> Duration {
    static LIMIT: OnceLock<Duration> = OnceLock::new();
    *LIMIT.get_or_init(|| {
        let seconds = env::var("DATAFLAG_SILENCE").ok().and_then(|text| text.parse().ok());
        Duration::from_secs(seconds.unwrap_or(5).max(1))
    })
}

pub(super) struct Life {
    pub is_gone: bool,
    /// Whether anything has ever come from it.
    pub is_heard: bool,
    /// Its pulse and its count of puts, at the last look.
    signs: (u32, u64),
    looked: Instant,
    silence: Duration,
    /// The connection of the meeting, if that led to this peer, and whether it has closed.
    pub stream: Option<TcpStream>,
    has_hung_up: bool,
    /// This end's pulse, and when it last went out.
    pulse: u32,
    pulsed: Option<Instant>,
}

impl Life {
    pub(super) fn new() -> Self {
        Self {
            is_gone: false,
            is_heard: false,
            signs: (0, 0),
            looked: Instant::now(),
            silence: Duration::ZERO,
            stream: None,
            has_hung_up: false,
            pulse: 0,
            pulsed: None,
        }
    }
}

impl Peer {
    /// Looks for signs of life, and says whether the peer may still live.
    fn may_live(&mut self, now: Instant) -> bool {
        let (Ok(pulse), Ok(left)) = (self.link.load(wire::PULSE), self.link.load(wire::LEFT));
        let life = &mut self.life;
        life.is_heard |= pulse != 0;
        let passed = now.saturating_duration_since(life.looked);
        if left != 0 || passed < PULSE {
            return left == 0;
        }
        life.looked = now;
        // A time in which this end did not run says nothing of the peer.
        life.silence += passed.min(2 * PULSE);
        if std::mem::replace(&mut life.signs, (pulse, self.announced)) != life.signs {
            life.silence = Duration::ZERO;
        }
        // Its last puts may arrive after its connection closes, so the close counts one check later.
        let is_closed = |stream: &TcpStream| match stream.peek(&mut [0]) {
            Ok(len) => len == 0,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        };
        let hung_up = std::mem::replace(&mut life.has_hung_up, life.stream.iter().any(is_closed));
        !hung_up && life.silence < if life.is_heard { longest_silence() } else { FIRST_SILENCE }
    }
}

impl Port {
    /// Gives up on the peers that have left or fallen silent.
    pub(super) fn watch_peers(&mut self, now: Instant) {
        for number in 0..self.peers.len() {
            if self.live(number).is_some_and(|peer| !peer.may_live(now)) {
                self.lose(number);
            }
        }
    }

    /// Watches the peers, and sends each a pulse if one is due. Returns the time until the next.
    pub(super) fn watch_and_pulse(&mut self) -> Duration {
        let now = Instant::now();
        self.watch_peers(now);
        let (own, announces) = (self.own, self.endpoint.traits.announces);
        let mut next = PULSE;
        for number in 0..self.peers.len() {
            let Some(Peer { life, outbox, link_at, .. }) = self.live(number) else { continue };
            let due = life.pulsed.map_or(now, |last| last + PULSE);
            if due > now {
                next = next.min(due - now);
                continue;
            }
            // The lower of two starts, so that they do not both connect at once.
            let may_start = life.is_heard || own < number && life.pulsed.is_none();
            if may_start && !(announces && outbox.has_backlog()) {
                life.pulse = life.pulse.wrapping_add(1).max(1);
                life.pulsed = Some(now);
                let (offset, pulse) = (*link_at + wire::PULSE, life.pulse);
                self.store(number, offset, pulse);
                self.send(number, Completion::SourceFree);
            }
        }
        next
    }

    /// Tells every peer that this end is leaving, behind all that it has written.
    pub(super) fn say_goodbye(&mut self) {
        self.flush_all();
        for number in 0..self.peers.len() {
            let Some(peer) = self.live(number) else { continue };
            if !peer.life.is_heard {
                self.lose(number);
                continue;
            }
            let offset = peer.link_at + wire::LEFT;
            self.store(number, offset, 1);
            self.send(number, Completion::Delivered);
        }
    }

    /// Whether every peer that lives has got all that was put to it.
    pub(super) fn is_drained(&self) -> bool {
        let is_done = |peer: &Peer| !peer.outbox.has_backlog() && peer.outbox.under_way == 0;
        self.peers.iter().flatten().all(|peer| peer.life.is_gone || is_done(peer))
    }
}
