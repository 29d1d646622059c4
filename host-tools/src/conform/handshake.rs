//! The handshake, one step at a time, so that a test can stop or meddle between any two.

use super::end::{End, Failure, Step, fail};
use super::session::Session;
use crate::window::{Guarantees, HostWindow, Order};
use dataflag_core::link::{Header, Refusal, Terms};
use dataflag_core::wire::{fold, link as wire};
use std::ops::Range;
use std::time::Instant;

/// A handshake in which the peer has answered this end's greeting.
pub(super) struct Handshake<'a, W> {
    end: &'a End<'a, W>,
    pub session: u32,
    pub peer_nonce: u32,
    pub outbound: Guarantees,
    pub inbound: Guarantees,
    /// Whether the peer answered under the header that the inboxes had before.
    pub outdated: bool,
    started: Instant,
}

/// What the peer has written of its greeting.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Greeting {
    hello: u32,
    terms: u32,
    echo: u32,
    agreed: u32,
}

impl<'a, W: HostWindow> End<'a, W> {
    /// Runs a whole handshake.
    pub(super) fn attach(&'a self) -> Step<Session<'a, W>> {
        self.greet()?.finish()
    }

    /// Starts a handshake, and waits for the peer's answer. The peer is then in its step 3.
    pub(super) fn greet(&'a self) -> Step<Handshake<'a, W>> {
        let greeted = self.greet_after(self.header.get());
        self.peer_answers.set(greeted.is_ok());
        greeted
    }

    /// Like [`End::greet`], and also takes an answer under the `former` header.
    pub(super) fn greet_after(&'a self, former: Header) -> Step<Handshake<'a, W>> {
        let started = Instant::now();
        let header = self.header.get();
        let nonce = self.random() >> 2 | 1 << 30;
        let own = fold(nonce, self.terms.to_word());
        let session = |header: Header, peer: &Greeting| {
            wire::session(header.digest(), own, fold(peer.hello, peer.terms))
        };
        let nobody = Greeting { hello: 0, terms: 0, echo: 0, agreed: 0 };
        let mut last_seen = None;
        let answer = self.wait(|| {
            let peer = self.read_greeting()?;
            let sessions = [session(header, &peer), session(former, &peer)];
            if peer.echo == nonce && sessions.contains(&peer.agreed) {
                return Ok(Some(peer));
            }
            // A peer that has just started may have lost the greeting.
            if last_seen.replace(peer) != Some(peer) {
                self.tell(&[(wire::TERMS, self.terms.to_word()), (wire::HELLO, nonce)])?;
                self.tell(&[(wire::ECHO, 0), (wire::AGREED, session(header, &nobody))])?;
            }
            let refusal = Refusal::read(&self.inbox, header.digest(), nonce);
            refusal.map_err(Failure::error)?.map_or(Ok(None), |it| Err(Failure::Refused(it)))
        })?;

        let Some(peer) = answer else {
            let peer = self.read_greeting()?;
            if peer.echo != nonce {
                fail!(
                    Stalled,
                    "it does not answer a greeting; an echo must run as side b, and attach again \
                     after each session, as `dataflag echo --keep` does"
                );
            }
            let (seen, expected) = (peer.agreed, session(header, &peer));
            fail!(Broken, "its AGREED is {seen:#010x}, but the session is {expected:#010x}");
        };
        let Some(terms) = Terms::from_word(peer.terms) else {
            fail!(Broken, "its TERMS is {:#010x}, whose top bits are not 01", peer.terms);
        };
        if peer.hello == 0 || peer.hello == u32::MAX {
            fail!(Broken, "its nonce is {:#010x}", peer.hello);
        }
        let (outbound, inbound) = (self.terms.towards(terms), terms.towards(self.terms));
        if terms.towards(terms).tears() != self.tears() {
            let text = "only one side says that writes tear inside a word; give both --atomic 1";
            return Err(Failure::Error(crate::Error::usage(text)));
        }
        for guarantees in [outbound, inbound] {
            header.layout.protocol.check(guarantees).map_err(Failure::error)?;
        }
        Ok(Handshake {
            end: self,
            session: peer.agreed,
            peer_nonce: peer.hello,
            outbound,
            inbound,
            outdated: peer.agreed != session(header, &peer),
            started,
        })
    }

    fn read_greeting(&self) -> Step<Greeting> {
        Ok(Greeting {
            agreed: self.load(wire::AGREED)?,
            echo: self.load(wire::ECHO)?,
            hello: self.load(wire::HELLO)?,
            terms: self.load(wire::TERMS)?,
        })
    }
}

impl<'a, W: HostWindow> Handshake<'a, W> {
    /// Runs all the steps that follow the greeting.
    pub(super) fn finish(self) -> Step<Session<'a, W>> {
        self.agree()?;
        self.wash(wire::CREDIT..self.end.ring_end())?;
        self.get_ready()
    }

    /// Answers the peer's greeting, which lets it go on.
    pub(super) fn agree(&self) -> Step {
        self.end.tell(&[(wire::ECHO, self.peer_nonce), (wire::AGREED, self.session)])?;
        if self.end.tears() {
            self.end.tell(&[(wire::CLOSE_CHECK, 0), (wire::ABORT_CHECK, 0)])?;
        }
        self.end.tell(&[(wire::CLOSE, 0), (wire::ABORT, 0)])
    }

    /// Washes `area` of the peer's inbox, if the direction calls for that.
    pub(super) fn wash(&self, area: Range<usize>) -> Step {
        if self.outbound.order() != Order::None {
            return Ok(());
        }
        let outbox = &self.end.outbox;
        let washed = outbox.fill(area.start, area.len(), self.session);
        washed.and_then(|()| outbox.notify()).map_err(Failure::error)
    }

    pub(super) fn peer_is_ready(&self) -> Step<bool> {
        Ok(self.end.load(wire::READY)? == self.session)
    }

    pub(super) fn await_ready(&self) -> Step {
        match self.end.wait(|| Ok(self.peer_is_ready()?.then_some(())))? {
            Some(()) => Ok(()),
            None => fail!(Stalled, "it agrees on the session, but does not write READY"),
        }
    }

    /// Empties this end's ring, says so, and waits until the peer has too.
    pub(super) fn get_ready(self) -> Step<Session<'a, W>> {
        let end = self.end;
        if self.inbound.order() == Order::None {
            let mut at = wire::CREDIT;
            let washed = end.wait(|| {
                while at < end.ring_end() && end.load(at)? == self.session {
                    at += 4;
                }
                Ok((at == end.ring_end()).then_some(()))
            })?;
            if washed.is_none() {
                fail!(Stalled, "its writes have no order, and its wash lacks offset {at}");
            }
        }
        end.inbox.store(wire::CREDIT, 0).map_err(Failure::error)?;
        let session = Session::new(end, self.session, self.outbound, self.inbound)?;
        end.tell(&[(wire::READY, self.session)])?;
        self.await_ready()?;
        end.pace.set(self.started.elapsed());
        Ok(session)
    }
}
