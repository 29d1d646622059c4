//! Short runs on the fabric, each of which panics if a promise is broken.

use crate::window::Skipping;
use dataflag::core::link::{self, Attach, Halves, Header, HostAddress, Status};
use dataflag::core::protocol::{Fixed, Line};
use dataflag::core::qualify::{Peer, Promise, Test, Tester};
use dataflag::core::window::Doorbell;
use dataflag::core::{Error, Fault, foreign, group, ring, wait::Polls, wire};
use dataflag::group::local;
use dataflag::sim::{Fabric, Mishap, Profile};
use dataflag::window::{Guarantees, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

pub(crate) struct Scenario {
    pub name: &'static str,
    /// Takes a seed.
    pub run: fn(u64),
}

macro_rules! scenarios {
    ($($run:ident)+) => { &[$(Scenario { name: stringify!($run), run: $run }),+] };
}

pub(crate) const SCENARIOS: &[Scenario] = scenarios! {
    a_header_is_whole_once_its_magic_shows
    a_fixed_end_waits_for_the_format
    a_debugger_sees_each_step_of_a_session
    a_doorbell_follows_its_data
    a_wipe_is_not_taken_for_data
    a_wipe_is_not_taken_for_data_of_a_ring
    foreign_blocks_arrive_whole
    a_lapped_foreign_block_is_not_delivered
    an_honest_fabric_qualifies
    a_group_is_formatted_once_rank_0_is
    a_rank_restarts_and_fails
    a_greeting_follows_former_writes_and_precedes_the_answer
    a_restart_leaves_nothing_in_flight
    a_card_has_finished_writing_when_it_says_so
    messages_arrive_whole_and_before_an_abort
    a_long_message_arrives_whole_where_words_tear
};

const ORDERED: Guarantees = Guarantees::new(4, Order::Ordered);
const FENCED: Guarantees = Guarantees::new(8, Order::Fenced);
const PATIENT: Polls = Polls(10_000);

/// A fabric, and `N` participants' windows on all of it.
fn fabric<const N: usize>(seed: u64, size: usize, both: Guarantees) -> (Fabric, [Skipping; N]) {
    let fabric = Fabric::new(seed, size);
    let windows = [(); N].map(|()| Skipping(fabric.port(Profile::new(both))));
    (fabric, windows)
}

/// Polls until `probe` has a result.
#[track_caller]
fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    (0..PATIENT.0).find_map(|_| probe()).expect("stalled")
}

/// Polls the word at `offset` until it is `wanted`, and orders that read before later ones.
#[track_caller]
fn await_word(window: &Skipping, offset: usize, wanted: impl Fn(u32) -> bool) {
    eventually(|| wanted(window.load(offset).unwrap()).then_some(()));
    window.acquire().unwrap();
}

fn connect(windows: [&Skipping; 2], layout: &Layout) -> [Halves<Skipping>; 2] {
    link::pair(windows.map(Skipping::clone), layout).unwrap()
}

/// Message `number`, whose length and every byte differ from its neighbours'. No byte is zero.
fn message(number: u64, longest: usize) -> Vec<u8> {
    vec![number as u8 + 1; longest - number as usize % 3 * 5]
}

/// Sends `count` messages from side `a`, polling both ends in turn, and aborts after the last.
fn stream(seed: u64, layout: Layout, guarantees: Guarantees, count: u64) {
    let (_, [a, b]) = fabric(seed, layout.window_size(), guarantees);
    let [(mut tx, _), (_, mut rx)] = connect([&a, &b], &layout);
    let mut buf = vec![0; layout.slot_size];
    let end = eventually(|| {
        let next = message(tx.sent(), layout.slot_size);
        if tx.sent() < count && tx.try_send(&next).unwrap() && tx.sent() == count {
            tx.abort(7).unwrap();
        }
        let expected = message(rx.consumed(), layout.slot_size);
        match rx.try_recv(&mut buf) {
            Ok(len) => assert!(len.is_none_or(|len| buf[..len] == expected), "wrong data"),
            Err(error) => return Some(error),
        }
        None
    });
    assert_eq!(end, Error::Broken { fault: Fault::PeerAborted(7), consumed: count });
}

/// Each encoding, on a fabric that is too weak for it without its barriers.
fn messages_arrive_whole_and_before_an_abort(seed: u64) {
    let cases = [
        (Protocol::LINE, ORDERED, 200),
        (Protocol::Signal, ORDERED, 40),
        (Protocol::Signal, FENCED, 40),
        (Protocol::Sentinel, ORDERED, 40),
        (Protocol::ChecksumMarkers, ORDERED, 40),
    ];
    let (protocol, guarantees, len) = cases[seed as usize % cases.len()];
    stream(seed, Layout::new(protocol, 2, len), guarantees, 6);
}

/// `auto` on a network has no sums for such a message.
fn a_long_message_arrives_whole_where_words_tear(seed: u64) {
    // Each byte lands by itself, which takes long.
    if seed < 30 {
        let layout = Layout::new(Protocol::Auto, 2, wire::slot::AUTO_MAX_SUMMED + 16);
        stream(seed, layout, Guarantees::new(1, Order::Fenced), 2);
    }
}

/// A card discards an old offer, takes a new one, writes, and loses the address to another host.
fn a_card_has_finished_writing_when_it_says_so(seed: u64) {
    use wire::address::{ACK, CHECK, LOW, SEEN, SIZE, check};
    const INBOX: usize = 512;
    let (fabric, [card, host]) = fabric(seed, 2 * INBOX, FENCED);
    let write = |offset, word| host.store(offset, word).map(|()| fabric.settle()).unwrap();
    write(CHECK, 1);
    let mut address = HostAddress::new(card.part(0, INBOX).unwrap()).unwrap();
    assert_eq!(host.load(CHECK), Ok(0));

    let mut poll = || address.poll(|at, size| card.part(at as usize, size)).unwrap();
    let offer = check(INBOX as u64, INBOX as u32, 0);
    write(LOW, INBOX as u32);
    write(SIZE, INBOX as u32);
    write(CHECK, offer);
    let outbox = eventually(&mut poll);
    await_word(&host, SEEN, |seen| seen == offer);
    assert_eq!(host.load(INBOX + ACK), Ok(offer));

    write(CHECK, 2);
    outbox.store(0, 42).unwrap();
    eventually(|| poll().is_none().then_some(()));
    await_word(&host, SEEN, |seen| seen == 2);
    assert_eq!(host.load(INBOX), Ok(42));
}

/// An observer that has seen a format begin, and then sees the magic word, finds the new header.
fn a_header_is_whole_once_its_magic_shows(seed: u64) {
    let [old, new] = [1, 2].map(|slots| Layout::new(Protocol::LINE, slots, 8));
    let (fabric, [formatter, observer]) = fabric(seed, new.inbox_size(), FENCED);
    link::format_inbox(&formatter, Side::A, &old).unwrap();
    fabric.settle();
    link::format_inbox(&formatter, Side::A, &new).unwrap();
    await_word(&observer, wire::header::SLOTS, |slots| slots == 2);
    await_word(&observer, 0, |magic| magic != 0);
    assert_eq!(Header::read(&observer).unwrap().layout, new);
}

/// Likewise for a group, where rank 0's header stands for all of them.
fn a_group_is_formatted_once_rank_0_is(seed: u64) {
    let layout = |ranks, slots| group::Layout::new(ranks, Protocol::LINE).with_slots(slots, 32);
    let new = layout(2, 2);
    let (fabric, [formatter, observer]) = fabric(seed, new.window_size(), FENCED);
    group::format(&formatter, &new).unwrap();
    await_word(&observer, 0, |magic| magic != 0);
    let last = observer.part(new.inbox_size(), new.inbox_size()).unwrap();
    assert_ne!(last.load(0), Ok(0));
    assert_eq!(group::Header::read(&observer).unwrap().layout, new);

    // With one rank, no link's header lies between the old magic word and the new header.
    let [old, new] = [layout(1, 3), layout(1, 2)];
    group::format_inbox(&formatter, 0, &old).unwrap();
    fabric.settle();
    group::format_inbox(&formatter, 0, &new).unwrap();
    await_word(&observer, wire::header::SLOTS, |slots| slots == 2);
    await_word(&observer, 0, |magic| magic != 0);
    assert_eq!(group::Header::read(&observer).unwrap().layout, new);
}

/// An end whose type fixes the layout never refuses a header that is still landing.
fn a_fixed_end_waits_for_the_format(seed: u64) {
    type Link = Fixed<Line, 1, 8, 32>;
    let (_, [formatter, end]) = fabric(seed, Link::LAYOUT.window_size(), ORDERED);
    let mut attach = Attach::<_, Link>::new(end, Side::A, Config::new());
    link::format(&formatter, &Link::LAYOUT).unwrap();
    for _ in 0..20 {
        attach.try_connect().unwrap();
    }
}

/// What an end records in its own inbox is there for others when the call returns.
fn a_debugger_sees_each_step_of_a_session(seed: u64) {
    let layout = Layout::new(Protocol::Signal, 1, 8);
    let (_, [a, b, debugger]) = fabric(seed, layout.window_size(), ORDERED);
    let status = |side: Side| {
        debugger.acquire().unwrap();
        Status::read(&link::inbox(&debugger, side).unwrap()).unwrap()
    };
    let [(mut tx, _), _] = connect([&a, &b], &layout);
    assert!(status(Side::B).session.is_some() && status(Side::A).session.is_some());
    tx.abort(1).unwrap();
    assert_eq!(status(Side::A).sender.last_fault.map(|last| last.fault), Some(Fault::Aborted(1)));
    Attach::<_>::new(b, Side::B, Config::new()).try_connect().unwrap();
    assert_eq!(status(Side::B).session, None);
}

/// The order of a handshake's first writes, as the peer's inbox shows it.
fn a_greeting_follows_former_writes_and_precedes_the_answer(seed: u64) {
    use wire::link::{AGREED, CLOSE, HELLO};
    let layout = Layout::new(Protocol::Signal, 1, 8);
    let (fabric, [a, b, observer]) = fabric(seed, layout.window_size(), FENCED);
    let [(mut tx, _), _] = connect([&a, &b], &layout);
    fabric.settle();
    let inbox = link::inbox(&observer, Side::B).unwrap();
    let [old_hello, old_answer] = [HELLO, AGREED].map(|offset| inbox.load(offset).unwrap());
    tx.close().unwrap();
    reset(&a);
    Attach::<_>::new(a, Side::A, Config::new()).try_connect().unwrap();
    eventually(|| {
        // From the last write to the first.
        let [answer, hello, close] =
            [AGREED, HELLO, CLOSE].map(|offset| inbox.acquire().and_then(|()| inbox.load(offset)));
        assert!(hello == Ok(old_hello) || close != Ok(0), "the greeting overtook a former write");
        assert!(answer == Ok(old_answer) || hello != Ok(old_hello), "the answer came first");
        (answer != Ok(old_answer)).then_some(())
    });
}

/// Nothing that a sender wrote before its reset lands once it has attached again.
fn a_restart_leaves_nothing_in_flight(seed: u64) {
    let layout = Layout::new(Protocol::Signal, 1, 64);
    let (fabric, [a, b, observer]) = fabric(seed, layout.window_size(), FENCED);
    let [(mut tx, _), _] = connect([&a, &b], &layout);
    tx.try_send(&[1; 64]).and_then(|_| tx.close()).unwrap();
    reset(&a);
    let mut ends = [(a, Side::A), (b, Side::B)]
        .map(|(window, side)| (Attach::<_>::new(window, side, Config::new()), None));
    eventually(|| {
        ends.iter_mut().for_each(|(attach, halves)| attach.try_connect_into(halves).unwrap());
        ends[1].1.is_some().then_some(())
    });
    assert_eq!(observer.load(layout.inbox_size() + wire::link::CLOSE), Ok(0));
    fabric.settle();
    assert_eq!(ends[1].1.as_mut().unwrap().1.try_recv(&mut [0; 64]), Ok(None));
}

/// Resets the end behind `window`, which delays some of the writes in flight for long.
fn reset(window: &Skipping) {
    window.0.inject(Mishap::Reset, 0);
    window.load(0).unwrap_err();
    window.0.recover();
}

/// Whoever hears the doorbell finds the data.
fn a_doorbell_follows_its_data(seed: u64) {
    let (_, [writer, reader]) = fabric(seed, 8, FENCED);
    let outbox = Doorbell::new(writer.part(0, 4).unwrap(), || writer.store(4, 1).unwrap());
    outbox.store(0, 42).and_then(|()| outbox.notify()).unwrap();
    await_word(&reader, 4, |bell| bell == 1);
    assert_eq!(reader.load(0), Ok(42));
}

/// Zeroes the word at `first`, and only then everything else.
fn wipe(window: &Skipping, first: usize) {
    window.store(first, 0).and_then(|()| window.fence()).unwrap();
    window.fill(0, window.size(), 0).unwrap();
}

/// Few and wide writes, so that a wipe lands within one read.
const WIDE: Guarantees = Guarantees::new(512, Order::Ordered);

/// A wipe that races a read gives the message or an error, and never zeros.
fn a_wipe_is_not_taken_for_data(seed: u64) {
    let layout = Layout::new(Protocol::Signal, 1, 1024);
    let (fabric, [a, b, wiper]) = fabric(seed, layout.window_size(), WIDE);
    let [(mut tx, _), (_, mut rx)] = connect([&a, &b], &layout);
    tx.try_send(&[1; 1024]).unwrap();
    fabric.settle();
    let mut message = rx.incoming(&mut { PATIENT }).unwrap();
    wipe(&link::inbox(&wiper, Side::B).unwrap(), wire::link::RECEIVER + wire::link::SESSION);
    let mut buf = [0; 1024];
    assert!(message.try_read(0, &mut buf).is_err() || buf == [1; 1024]);
}

/// Likewise on a ring, which also starts with whatever its memory held.
fn a_wipe_is_not_taken_for_data_of_a_ring(seed: u64) {
    let layout = Layout::new(Protocol::Signal, 1, 1024);
    let (fabric, [a, b, wiper]) = fabric(seed, layout.ring_size(), WIDE);
    let mut reader = ring::Reader::<_>::new(b, &layout, WIDE).unwrap();
    ring::Writer::<_>::new(a, &layout, WIDE).unwrap().write(&[1; 1024]).unwrap();
    fabric.settle();
    // The epoch, in the head that follows the body.
    const FLAG: usize = 1024 + wire::slot::SIGNAL_EPOCH;
    assert_eq!(wiper.load(FLAG), Ok(1), "the reader's scrub landed on the message");
    wipe(&wiper, FLAG);
    let mut buf = [0; 1024];
    assert!(reader.try_read(&mut buf) != Ok(Some(1024)) || buf == [1; 1024]);
}

/// A block of 32 B that ends in its number.
fn foreign_block(number: u8) -> [u8; 32] {
    let mut block = [number + 0x10; 32];
    block[28..].copy_from_slice(&u32::from(number).to_le_bytes());
    block
}

fn foreign_ring(seed: u64, size: usize) -> (Fabric, Skipping, foreign::Reader<Skipping>) {
    let (fabric, [hardware, host]) = fabric(seed, size, WIDE);
    let mut reader = foreign::Reader::new(host, foreign::Format::new(32, 28, 4), WIDE).unwrap();
    reader.reset().unwrap();
    (fabric, hardware, reader)
}

fn foreign_blocks_arrive_whole(seed: u64) {
    let (_, hardware, mut reader) = foreign_ring(seed, 64);
    let mut buf = [0; 32];
    for number in 1..=3 {
        hardware.write(usize::from(number - 1) % 2 * 32, &foreign_block(number)).unwrap();
        eventually(|| reader.try_read(&mut buf).unwrap().then_some(()));
        assert_eq!(buf, foreign_block(number));
    }
}

fn a_lapped_foreign_block_is_not_delivered(seed: u64) {
    let (fabric, hardware, mut reader) = foreign_ring(seed, 32);
    hardware.write(0, &foreign_block(1)).unwrap();
    fabric.settle();
    hardware.write(0, &foreign_block(2)).unwrap();
    let mut buf = [0; 32];
    assert!(!reader.try_read(&mut buf).unwrap() || buf == foreign_block(1));
}

/// `qualify` finds no fault with a fabric that keeps its promise, and starts on cleared memory.
fn an_honest_fabric_qualifies(seed: u64) {
    let (promise, guarantees) = match seed % 2 {
        0 => (Promise::Ordered, ORDERED),
        _ => (Promise::Fenced, FENCED),
    };
    let (fabric, [a, b, observer]) = fabric(seed, 2048, guarantees);
    let inbox = |window: &Skipping, side: usize| window.part(side * 1024, 1024).unwrap();
    let is_clear = |offset| observer.acquire().and_then(|()| observer.load(offset)) == Ok(0);
    inbox(&observer, 0).fill(0, 1024, 1).unwrap();
    fabric.settle();
    let mut tester = Tester::new(inbox(&a, 0), inbox(&a, 1), 7).unwrap();
    assert!(is_clear(wire::qualify::REPLY));
    let mut peer = Peer::new(inbox(&b, 1), inbox(&b, 0));
    eventually(|| peer.step().and_then(|_| tester.answer()).unwrap());

    let test = Test::all().find(|test| (test.promise(), test.width()) == (promise, 16));
    tester.start(test.unwrap(), true).unwrap();
    assert!(is_clear(wire::qualify::AREA));
    for _ in 0..3 {
        tester.step().and_then(|()| peer.step()).unwrap();
    }
    tester.stop().unwrap();
    assert_eq!(eventually(|| peer.step().and_then(|_| tester.answer()).unwrap()).violations, 0);
}

/// No LLA2A write of a rank's former life outlasts the next join, and debuggers see a failure.
fn a_rank_restarts_and_fails(seed: u64) {
    let layout = group::Layout::new(2, Protocol::Signal).with_slots(2, 32).with_lla2a_size(20);
    let (fabric, [first, second, observer]) = fabric(seed, layout.window_size(), FENCED);
    group::format(&first, &layout).unwrap();
    fabric.settle();
    let join = || local::join(vec![first.clone(), second.clone()], Config::new()).unwrap();

    let mut groups = join();
    // Rank 1 takes no part, so rank 0 writes its message and gives up.
    let exchange = groups[0].lla2a().unwrap().exchange(|_| &[0xEE; 20], |_, _| (), &mut Polls(0));
    exchange.unwrap_err();
    reset(&first);
    let mut groups = join();
    fabric.settle();
    let mut image = vec![0; observer.size()];
    observer.read(0, &mut image).unwrap();
    assert!(!image.as_chunks().0.contains(&[0xEE; 4]), "a write of the former life");

    groups[1].abort();
    observer.acquire().unwrap();
    assert_eq!(group::Status::of_rank(&observer, 1).unwrap().state, group::State::Failed);
}
