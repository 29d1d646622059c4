//! Tests of the ways in which a session ends.

use super::SHORT;
use crate::conform::end::{End, Failure, Step, fail};
use crate::conform::pieces::Part;
use crate::window::HostWindow;
use dataflag_core::checksum::Batch;
use dataflag_core::wire::{link as wire, slot};
use std::time::Instant;

/// Checks that the peer serves a new session after `event`.
fn recovers<'a, W: HostWindow>(end: &'a End<'a, W>, event: &str) -> Step {
    let served = end.attach().and_then(|mut session| session.round_trip(SHORT));
    served.map_err(|failure| failure.during(format!("in the session after {event}")))
}

pub(super) fn stale<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    let other = session.id ^ 1 << 20;
    let words = [
        (wire::CLOSE, other, "a CLOSE of another session"),
        (wire::ABORT, other, "an ABORT of another session"),
        (wire::ABORT, session.id + 256, "an ABORT with the code 256"),
    ];
    for (at, word, what) in words {
        end.announce(at, word)?;
        let ignored = session.watch().and_then(|()| session.round_trip(SHORT));
        ignored.map_err(|failure| failure.during(format!("given {what}")))?;
    }
    Ok("of another session, and with a code out of range".into())
}

pub(super) fn close<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    session.round_trip(SHORT)?;
    session.await_credit(0)?;
    let explain = |failure: Failure| failure.during("CLOSE arrived before the last message");
    end.announce(wire::CLOSE, wire::stamp(session.id, 2))?;
    session.watch().map_err(explain)?;
    session.peer_may_leave = true;
    session.round_trip(SHORT).map_err(explain)?;
    session.watch()?;
    let (word, expected) = (end.load(wire::CLOSE)?, wire::stamp(session.id, 2));
    let whole = !end.tears() || end.load(wire::CLOSE_CHECK)? == !word;
    if word != 0 && whole && word != expected {
        fail!(Broken, "after 2 replies its CLOSE is {word:#010x}, not {expected:#010x}");
    }
    recovers(end, "a close")?;
    let answer = if word == 0 { "" } else { "; it closes too" };
    Ok(format!("CLOSE before the last message{answer}"))
}

pub(super) fn abort<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    session.round_trip(SHORT)?;
    session.await_credit(0)?;
    session.peer_may_leave = true;
    end.announce(wire::ABORT, wire::stamp(session.id, 7))?;
    // A peer may deliver a message that it finds before it sees the abort. So it fails only if it
    // goes on doing so until the timeout, although it is idle before each message.
    let started = Instant::now();
    loop {
        session.watch()?;
        if !session.is_idle() || end.load(wire::AGREED)? != session.id {
            break;
        }
        if session.sent > 4 && started.elapsed() >= end.options.timeout {
            fail!(Broken, "it has replied to {} messages since the ABORT", session.sent - 1);
        }
        session.send(session.payload(SHORT))?;
        session.watch()?;
    }
    recovers(end, "an abort")?;
    Ok("it falls silent, and attaches again".into())
}

pub(super) fn bad_length<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let layout = end.layout();
    let len = layout.slot_size;
    // The second is what a peer takes for the slot size if it keeps too few bits of a length.
    for bad in [len + 1, len | 1 << 29] {
        let mut session = end.attach()?;
        let (_, mut pieces) = session.prepare(len)?;
        let words = |len: usize| {
            let sum = Batch::new(layout.start_epoch, len).finish();
            let len = len as u32;
            [len, len | slot::SENTINEL_LEN_MARK, sum as u32, (sum >> 32) as u32]
        };
        let (old, new) = (words(len), words(bad));
        for piece in pieces.iter_mut().filter(|piece| piece.part != Part::Payload) {
            piece.edit(|_, word| {
                *word = old.iter().position(|it| it == word).map_or(*word, |index| new[index]);
            });
        }
        session.peer_may_leave = true;
        session.encoder.deliver(&pieces)?;
        let event = format!("a length of {bad} B");
        session.watch().map_err(|failure| failure.during(format!("given {event}")))?;
        recovers(end, &event)?;
    }
    Ok("one byte too many, and a high bit set".into())
}
