//! Tests of the handshake.

use super::SHORT;
use crate::conform::end::{End, Failure, Step, fail};
use crate::conform::handshake::Handshake;
use crate::conform::pieces::Part;
use crate::window::{HostWindow, Order};
use dataflag_core::wire::link as wire;

pub(super) fn handshake<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    // The first handshake includes the time that the peer takes to start. The second gives its pace.
    end.attach()?;
    end.attach()?;
    let handshake = end.greet()?;
    for at in [wire::CLOSE, wire::ABORT] {
        end.inbox.store(at, u32::MAX).map_err(Failure::error)?;
    }
    // Those stores land before the answer that lets the peer clear them.
    end.inbox.complete().map_err(Failure::error)?;
    stays_unready(end, &handshake, "side a had answered its greeting")?;
    let text = format!("to it, {}; from it, {}", handshake.outbound, handshake.inbound);
    handshake.finish()?;
    for (at, name) in [(wire::CLOSE, "CLOSE"), (wire::ABORT, "ABORT")] {
        if end.wait(|| Ok((end.load(at)? == 0).then_some(())))?.is_none() {
            fail!(Broken, "it wrote READY, but did not write {name} as 0");
        }
    }
    Ok(text)
}

pub(super) fn wash<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let last = end.ring_end() - 4;
    for held in [wire::CREDIT, wire::RING, last] {
        let handshake = end.greet()?;
        if handshake.outbound.order() != Order::None {
            fail!(RuledOut, "only writes with no order need a wash; try --order none");
        }
        handshake.agree()?;
        handshake.wash(wire::CREDIT..held)?;
        handshake.wash(held + 4..end.ring_end())?;
        stays_unready(end, &handshake, &format!("offset {held} was washed"))?;
        handshake.wash(held..held + 4)?;
        handshake.get_ready()?.round_trip(SHORT)?;
    }
    Ok("the credit word, and the ring's first and last words, held back".into())
}

fn stays_unready<W: HostWindow>(end: &End<'_, W>, it: &Handshake<'_, W>, until: &str) -> Step {
    end.watch(|| match it.peer_is_ready()? {
        true => fail!(Broken, "it wrote READY before {until}"),
        false => Ok(()),
    })
}

/// How far side `a` gets before it restarts.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Greeted,
    Agreed,
    PeerReady,
    Attached,
    InMessage,
    OutOfCredit,
}

pub(super) fn restart<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let stages = [
        (Stage::Greeted, "after its greeting"),
        (Stage::Agreed, "after it had agreed"),
        (Stage::PeerReady, "after the peer's READY"),
        (Stage::Attached, "after its own READY"),
        (Stage::InMessage, "in the middle of a message"),
        (Stage::OutOfCredit, "while the peer waited for credit"),
    ];
    for (stage, when) in stages {
        let former_nonce = run_until(end, stage)?;
        let resumed = end.greet().and_then(|handshake| {
            if stage >= Stage::InMessage && handshake.peer_nonce == former_nonce {
                fail!(Broken, "it kept the nonce {former_nonce:#x} of its former session");
            }
            let mut session = handshake.finish()?;
            session.round_trip(SHORT)?;
            session.await_credit(0)
        });
        resumed.map_err(|failure| failure.during(format!("side a restarted {when}")))?;
    }
    Ok("at 4 steps of the handshake, within a message, and with credit withheld".into())
}

/// Takes a session as far as `stage`, and returns the peer's nonce.
fn run_until<'a, W: HostWindow>(end: &'a End<'a, W>, stage: Stage) -> Step<u32> {
    let handshake = end.greet()?;
    let nonce = handshake.peer_nonce;
    if stage >= Stage::Agreed {
        handshake.agree()?;
    }
    if stage >= Stage::PeerReady {
        handshake.wash(wire::CREDIT..end.ring_end())?;
        handshake.await_ready()?;
    }
    if stage < Stage::Attached {
        return Ok(nonce);
    }
    let mut session = handshake.get_ready()?;
    if stage == Stage::InMessage {
        session.round_trip(SHORT)?;
        let (data, mut pieces) = session.prepare(session.long_lengths()[0])?;
        let whole = pieces.len();
        pieces.retain(|piece| piece.part == Part::Opening);
        if pieces.len() == whole || data.is_empty() {
            pieces.clear();
        }
        session.encoder.deliver(&pieces)?;
        session.watch()?;
    } else if stage == Stage::OutOfCredit {
        super::credit::exhaust(&mut session)?;
    }
    Ok(nonce)
}
