//! Tests of the credit that the peer gives, and of how it heeds this end's.

use super::SHORT;
use crate::conform::end::{End, Step, fail};
use crate::conform::session::Session;
use crate::window::HostWindow;
use dataflag_core::wire::link as wire;

pub(super) fn counts<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    for _ in 0..=2 * session.slots() {
        session.round_trip(SHORT)?;
        session.await_credit(0)?;
    }
    Ok(format!("after each of {} messages", session.sent))
}

/// Uses up the peer's credit, and sends one more message, whose reply must wait.
pub(super) fn exhaust<W: HostWindow>(session: &mut Session<'_, W>) -> Step {
    session.withholds_credit = true;
    for _ in 0..session.slots() {
        session.round_trip(SHORT)?;
    }
    session.send(session.payload(SHORT))?;
    session.watch()
}

pub(super) fn withheld<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    exhaust(&mut session)?;
    for credit in 1..=2 {
        session.give_credit(credit)?;
        session.await_replies().map_err(|failure| failure.during("once it had credit again"))?;
        session.send(session.payload(SHORT))?;
        session.watch()?;
    }
    Ok("it stops with a full ring, and sends one reply for each credit".into())
}

pub(super) fn batched<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let slots = end.layout().slots as u64;
    if slots == 1 {
        fail!(RuledOut, "it needs at least 2 slots");
    }
    let mut session = end.attach()?;
    session.withholds_credit = true;
    for lap in 1..=3 {
        for _ in 0..slots {
            session.round_trip(SHORT)?;
        }
        session.give_credit(lap * slots)?;
    }
    Ok(format!("one write for {slots} replies"))
}

pub(super) fn bad<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    if end.tears() {
        fail!(RuledOut, "where writes tear, parts of two bad credits could make a good one");
    }
    let mut session = end.attach()?;
    exhaust(&mut session)?;
    let words = [
        (wire::stamp(session.id, session.slots() as u16 + 1), "for a reply that it never sent"),
        (wire::stamp(session.id ^ 1 << 20, 1), "of another session"),
        (u32::MAX, "of all ones"),
        (0, "of 0"),
    ];
    for (word, what) in words {
        end.tell(&[(wire::CREDIT, word)])?;
        session.watch().map_err(|failure| failure.during(format!("given a credit {what}")))?;
    }
    session.give_credit(1)?;
    session.await_replies().map_err(|failure| failure.during("given a good credit after those"))?;
    Ok("too far ahead, of another session, all ones, and 0".into())
}

pub(super) fn wrap<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    // Stop just short of the wrap, so that the peer's ring is full as its count crosses it.
    session.send_many((1 << u16::BITS) - 1)?;
    exhaust(&mut session)?;
    session.withholds_credit = false;
    session.give_credit(session.received)?;
    for _ in 0..=session.slots() {
        session.round_trip(SHORT)?;
    }
    session.await_credit(0)?;
    Ok(format!("{} messages", session.sent))
}
