//! Tests that leave old proofs in the peer's slots, and those that need other epochs for that.

use super::SHORT;
use crate::conform::end::{End, Failure, Step, fail};
use crate::conform::pieces::{Encoder, Part};
use crate::conform::session::Session;
use crate::window::HostWindow;
use crate::{Layout, Protocol};
use dataflag_core::link::Header;

/// The link's own epochs serve for a test of wrapping if it needs no more messages than this.
const FEW: u64 = 10_000;

/// Sends a message of `len` bytes to each slot. The first and the last begin with only the pieces
/// that announce them, so that whatever the slot still holds can pass for the rest.
fn tempt_each_slot<W: HostWindow>(session: &mut Session<'_, W>, len: usize) -> Step {
    session.watch()?;
    for slot in 0..session.slots() {
        if slot == 0 || slot + 1 == session.slots() {
            session.send_late(len, |_, part| part != Part::Opening && len != 0)?;
        } else {
            session.round_trip(len)?;
        }
    }
    Ok(())
}

fn fill_each_slot<W: HostWindow>(session: &mut Session<'_, W>, len: usize) -> Step {
    for _ in 0..session.slots() {
        session.send(session.payload(len))?;
    }
    session.await_replies()
}

pub(super) fn scrub<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let first = end.attach()?;
    for len in first.long_lengths() {
        // A life of side a that never attaches leaves messages which the next session would take.
        let mut former = Encoder::new(&end.outbox, &end.layout(), end.greet()?.outbound)?;
        for _ in 0..first.slots() {
            former.write(&first.payload(len))?;
        }
        let tempted = tempt_each_slot(&mut end.attach()?, len);
        tempted.map_err(|failure| failure.during("its ring held messages before it attached"))?;
    }
    Ok("every slot held a message with the new session's epoch".into())
}

pub(super) fn stale_flags<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    for len in session.long_lengths() {
        fill_each_slot(&mut session, len)?;
        let tempted = tempt_each_slot(&mut session, len).and_then(|()| {
            let parts = [Part::Opening, Part::Table, Part::Payload];
            parts.into_iter().try_for_each(|late| session.send_late(len, |_, part| part == late))
        });
        tempted.map_err(|failure| failure.during("in a slot that was used before"))?;
    }
    let emptied = fill_each_slot(&mut session, 0).and_then(|()| session.watch());
    emptied.map_err(|failure| failure.during("after an empty message in each slot"))?;
    Ok("late blocks over those of the slot's former message".into())
}

pub(super) fn reformat<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let layout = end.layout();
    let other = layout.with_epochs(layout.epoch_bits, if layout.start_epoch == 1 { 2 } else { 1 });
    under_header(end, &other, |session| session.round_trip(SHORT))?;
    Ok("another start epoch, written while it waited in step 3".into())
}

fn cycle(layout: &Layout) -> u64 {
    (1 << layout.epoch_bits) - 2
}

fn check_has_epochs(layout: &Layout) -> Step {
    match layout.protocol {
        Protocol::Sentinel => fail!(RuledOut, "this protocol has no epochs"),
        _ => Ok(()),
    }
}

pub(super) fn wrap<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut layout = end.layout();
    check_has_epochs(&layout)?;
    let last = cycle(&layout);
    if last - u64::from(layout.start_epoch) > FEW {
        layout.start_epoch = last as u32 - 2;
    }
    under_header(end, &layout, |session| {
        session.send_many(last - u64::from(layout.start_epoch))?;
        for _ in 0..session.slots() + 2 {
            session.round_trip(SHORT)?;
        }
        Ok(())
    })?;
    Ok(format!("from {} past {last}", layout.start_epoch))
}

pub(super) fn wrap_scrub<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut layout = end.layout();
    check_has_epochs(&layout)?;
    let slots = layout.slots as u64;
    // After this many messages, a slot has an epoch that it has had before.
    let period = |layout: &Layout| {
        let cycle = cycle(layout);
        (1..=slots).map(|laps| laps * cycle).find(|it| it % slots == 0).unwrap_or(slots * cycle)
    };
    if period(&layout) > FEW {
        layout = layout.with_epochs((slots + 2).next_power_of_two().ilog2() as u8, 1);
    }
    under_header(end, &layout, |session| {
        let len = session.long_lengths()[0];
        let tempted = fill_each_slot(session, len)
            .and_then(|()| session.send_many(period(&layout) - slots))
            .and_then(|()| tempt_each_slot(session, len));
        tempted.map_err(|failure| failure.during("as a slot's epoch came round again"))
    })?;
    Ok(format!("{}-bit epochs, for {} messages", layout.epoch_bits, period(&layout) + slots))
}

/// Runs `test` in a session under `layout`, and then puts the link's own headers back.
fn under_header<'a, W: HostWindow>(
    end: &'a End<'a, W>,
    layout: &Layout,
    test: impl FnOnce(&mut Session<'a, W>) -> Step,
) -> Step {
    let own = end.header.get();
    if *layout == own.layout {
        return test(&mut end.attach()?);
    }
    if let Some(why) = end.header_is_fixed.get() {
        return Err(fixed_header(why));
    }
    end.greet()?;
    let tested = end.format(layout).and_then(|()| test(&mut attach_anew(end, own)?));
    let restored = end.format(&own.layout);
    tested.and(restored)
}

/// Attaches under a header that has just taken the place of `former`.
fn attach_anew<'a, W: HostWindow>(end: &'a End<'a, W>, former: Header) -> Step<Session<'a, W>> {
    let rule_out = |why| {
        end.header_is_fixed.set(Some(why));
        Err(fixed_header(why))
    };
    // The peer may have read the header just before it changed, so one such answer proves nothing.
    for _ in 0..3 {
        match end.greet_after(former) {
            Ok(handshake) if handshake.outdated => {}
            Ok(handshake) => return handshake.finish(),
            Err(Failure::Stalled(_)) => return rule_out("does not answer under another"),
            Err(Failure::Refused(_)) => return rule_out("refuses another"),
            Err(failure) => return Err(failure),
        }
    }
    if !Header::read(&end.outbox).is_ok_and(|header| header.layout == end.layout()) {
        return rule_out("keeps its own");
    }
    end.header_is_fixed.set(Some("does not notice another"));
    fail!(Broken, "it still answers greetings with the session of the former header")
}

fn fixed_header(why: &str) -> Failure {
    Failure::RuledOut(format!("it needs a header with other epochs, and the peer {why}"))
}
