//! Tests of single messages: their lengths and contents, and the order in which they arrive.

use super::SHORT;
use crate::conform::end::{End, Failure, Step, fail};
use crate::conform::pieces::Part;
use crate::window::HostWindow;
use dataflag_core::block::{self, Shape};
use dataflag_core::wire::{link as wire, slot};
use std::collections::BTreeSet;
use std::time::Instant;

const ONE_PIECE: &str = "a message that fits this slot size has only one block";

pub(super) fn echo<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    session.round_trip(SHORT)?;
    session.watch()?;
    Ok("one short message".into())
}

pub(super) fn late_blocks<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut survey = end.attach()?;
    let mut tried = 0;
    for len in survey.long_lengths() {
        let pieces = survey.encoder.split(&survey.payload(len))?;
        if pieces.len() < 2 || len == 0 {
            fail!(RuledOut, "{ONE_PIECE}");
        }
        let mut picked = BTreeSet::new();
        for part in [Part::Opening, Part::Table, Part::Payload, Part::Commit] {
            let all: Vec<_> = (0..pieces.len()).filter(|&it| pieces[it].part == part).collect();
            let middle = all.get(all.len() / 2);
            picked.extend([all.first(), middle, all.last()].into_iter().flatten().copied());
        }
        // Each gets a new session, so that no former message can stand in for the late piece.
        for held in picked {
            end.attach()?.send_late(len, |index, _| index == held)?;
            tried += 1;
        }
    }
    Ok(format!("{tried} parts of a message, each held back in turn"))
}

pub(super) fn block_order<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    for len in end.attach()?.long_lengths() {
        for (shuffled, order) in [(false, "reversed"), (true, "shuffled")] {
            let mut session = end.attach()?;
            let (data, mut pieces) = session.prepare(len)?;
            if pieces.len() < 2 || len == 0 {
                fail!(RuledOut, "{ONE_PIECE}");
            }
            pieces.reverse();
            let place = || if shuffled { end.random() } else { 0 };
            pieces.sort_by_cached_key(|piece| (piece.part == Part::Commit, place()));
            // The pause lets a peer that polls see the message half done.
            let (early, late) = pieces.split_at(pieces.len() / 2);
            let explain = |failure: Failure| failure.during(format!("with its blocks {order}"));
            session.encoder.deliver(early)?;
            session.watch().map_err(explain)?;
            session.encoder.deliver(late)?;
            session.expect(data);
            session.await_replies().map_err(explain)?;
        }
    }
    Ok("reversed, and shuffled".into())
}

pub(super) fn message_order<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    if end.layout().slots == 1 {
        fail!(RuledOut, "it needs at least 2 slots");
    }
    let mut session = end.attach()?;
    let (first, first_pieces) = session.prepare(SHORT)?;
    let (second, second_pieces) = session.prepare(session.long_lengths()[0])?;
    let explain = |failure: Failure| failure.during("message 1 arrived before message 0");
    session.encoder.deliver(&second_pieces)?;
    session.watch().map_err(explain)?;
    session.encoder.deliver(&first_pieces)?;
    session.expect(first);
    session.expect(second);
    session.await_replies().map_err(explain)?;
    Ok("message 1 before message 0".into())
}

pub(super) fn later_lengths<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    let len = session.long_lengths()[0];
    let Some(shape) = session.encoder.shape_for(len).filter(|shape| shape.flag() >= 8) else {
        fail!(RuledOut, "this protocol has no length in its blocks");
    };
    if shape.blocks(len) == 1 {
        fail!(RuledOut, "{ONE_PIECE}");
    }
    for junk in [0, u32::MAX] {
        let (data, mut pieces) = session.prepare(len)?;
        for piece in &mut pieces[1..] {
            piece.edit(|at, word| {
                if at % shape.size() == shape.size() - 8 {
                    *word = junk;
                }
            });
        }
        // Block 0 goes last, as it does from a sender that learns the length only at the end.
        pieces.rotate_left(1);
        session.encoder.deliver(&pieces)?;
        session.expect(data);
        let replied = session.await_replies();
        replied.map_err(|failure| failure.during(format!("with {junk:#x} in later blocks")))?;
    }
    Ok("0, and all ones".into())
}

pub(super) fn lengths<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    let longest = end.layout().slot_size;
    let payloads = [Shape::LL, Shape::LINE, Shape::LL128, Shape::TFF].map(Shape::payload);
    let units = payloads.into_iter().chain([block::MAX_SIZE, slot::CHECKSUM_BATCH]);
    let edges = units.flat_map(|unit| [unit, 2 * unit]).chain(session.long_lengths());
    let edges = edges.chain([1, longest]).flat_map(|len| len.saturating_sub(1)..=len + 1);
    let edges: BTreeSet<_> = edges.filter(|&len| len <= longest).collect();
    for &len in &edges {
        session.send(session.payload(len))?;
    }
    // The stride is a prime above any slot size, so it visits every length, and all ranges early.
    let all = longest as u64 + 1;
    let scattered = (0..all).map(|index| (index * 2_654_435_761 % all) as usize);
    let started = Instant::now();
    for len in scattered.filter(|len| !edges.contains(len)) {
        if started.elapsed() >= end.options.time_per_test {
            break;
        }
        session.send(session.payload(len))?;
    }
    session.await_replies()?;
    Ok(match session.sent {
        sent if sent == all => format!("every length from 0 to {longest}"),
        sent => format!("{sent} of the {all} lengths, with all edges; raise --time for the rest"),
    })
}

pub(super) fn payloads<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let mut session = end.attach()?;
    let mask = slot::SENTINEL_FIRST_MASK;
    let words = [end.layout().start_epoch, 0, u32::MAX, slot::SENTINEL];
    // The last three are what the first mask turns into a word that is never data.
    for word in words.into_iter().chain([mask, !mask, slot::SENTINEL ^ mask]) {
        for len in session.long_lengths() {
            session.send(word.to_le_bytes().repeat(len / 4))?;
            let replied = session.await_replies();
            replied.map_err(|failure| failure.during(format!("with {word:#010x} in each word")))?;
        }
    }
    Ok("the epoch, zeros, all ones, the sentinel, and masks".into())
}

pub(super) fn bounds<'a, W: HostWindow>(end: &'a End<'a, W>) -> Step<String> {
    let tail = end.ring_end()..end.inbox.size();
    end.inbox.fill(tail.start, tail.len(), end.random()).map_err(Failure::error)?;
    let guarded = || (0..wire::HELLO).chain(tail.clone()).step_by(4);
    let before = guarded().map(|at| end.load(at)).collect::<Step<Vec<_>>>()?;

    let mut session = end.attach()?;
    for _ in 1..session.slots() {
        session.send(session.payload(SHORT))?;
    }
    session.round_trip(end.layout().slot_size)?;
    session.peer_may_leave = true;
    end.announce(wire::CLOSE, wire::stamp(session.id, session.sent as u16))?;
    session.watch()?;
    for (at, word) in guarded().zip(before) {
        if end.load(at)? != word {
            fail!(Broken, "it wrote to offset {at} of side a's inbox");
        }
    }
    Ok("a whole session, with the longest message in the last slot".into())
}
