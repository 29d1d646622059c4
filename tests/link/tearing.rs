//! Writes that tear inside a word, as puts on a network do.

use crate::support::{PATIENT, join};
use dataflag::core::link::{self, Attach, Status};
use dataflag::core::wire::link as wire;
use dataflag::core::{Error, Fault};
use dataflag::sim::{Fabric, Profile, Trial};
use dataflag::window::{Guarantees, Memory, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

const TORN: Guarantees = Guarantees::new(1, Order::Fenced);

/// Every word that a write of `new` over `old` can show on its way.
fn mixtures(old: u32, new: u32) -> impl Iterator<Item = u32> {
    let mask = |bytes: u8| u32::from_le_bytes([1, 2, 4, 8].map(|bit| (bytes & bit).min(1) * 0xFF));
    (0..16).map(mask).map(move |landed| old & !landed | new & landed)
}

#[test]
fn the_soundness_rule_is_right_and_tight_where_writes_tear() {
    let mut restarts = 0;
    for (&protocol, order) in Protocol::ALL.iter().flat_map(|p| Order::ALL.map(|order| (p, order)))
    {
        let guarantees = Guarantees::new(1, order);
        let mut trial = Trial::new(protocol, guarantees);
        (trial.force, trial.messages) = (true, 1500);
        let outcome = trial.run().unwrap();
        if protocol.check(guarantees).is_ok() {
            assert_eq!(outcome.failure, None, "{protocol}, {guarantees}");
            assert_eq!((outcome.messages, outcome.wrong, outcome.stalls), (1500, 0, 0));
            restarts += outcome.restarts;
        } else if (protocol, order) != (Protocol::Checksum, Order::None) {
            // That one is refused for its handshake's sake: see the next test.
            // The sums of `checksum-markers` keep wrong data out, but a torn length ends its session.
            let ended = if protocol == Protocol::ChecksumMarkers { outcome.stalls } else { 0 };
            assert!(
                outcome.wrong + ended > 0,
                "{protocol}, {guarantees}: refused, yet nothing went wrong"
            );
        }
    }
    assert!(restarts > 50, "{restarts}");
}

/// With no order, the handshake takes a word that shows its wash to have nothing older behind it.
#[test]
fn a_torn_word_can_show_a_write_that_has_older_ones_behind_it() {
    let unordered = Guarantees::new(1, Order::None);
    assert!(Protocol::ALL.iter().all(|protocol| protocol.check(unordered).is_err()));
    let goes_back = |guarantees, seed| {
        let fabric = Fabric::new(seed, 4);
        let [writer, reader] = [(); 2].map(|()| fabric.port(Profile::new(guarantees)));
        // The wash leaves the low byte as it was, and a stale write does not.
        let (stale, wash) = (0x55, 0x4000_0000);
        writer.store(0, stale).and_then(|()| writer.store(0, wash)).unwrap();
        let seen = (0..500).map(|_| reader.load(0).unwrap());
        seen.skip_while(|&word| word != wash).any(|word| word != wash)
    };
    assert!((0..2000).any(|seed| goes_back(unordered, seed)));
    assert!(!(0..2000).any(|seed| goes_back(Guarantees::new(4, Order::None), seed)));
}

/// Whether a torn credit can free a slot that is still in use, with a full ring of `slots`.
fn credit_can_run_ahead(slots: usize) -> bool {
    let (memory, layout) = (Memory::<{ 80 << 10 }>::new(), Layout::new(Protocol::Signal, slots, 4));
    let window = memory.window();
    link::format(&window, &layout).unwrap();
    let config = Config::new().guarantees(TORN).force_unsound();
    let [(mut tx, _), _] =
        join([Side::A, Side::B].map(|side| Attach::<_>::new(window, side, config)));
    let session = Status::read(&window).unwrap().session.unwrap();
    let (mut word, mut consumed) = (0, 0);
    // Credit may come for any number of messages at once, and its count wraps.
    for step in [1, 1, 7, slots as u64, 100].into_iter().cycle().take(3000) {
        while tx.try_send(&[]).unwrap() {}
        consumed += step;
        let new = session.wrapping_add(u32::from(consumed as u16));
        for torn in mixtures(word, new) {
            window.store(wire::CREDIT, torn).unwrap();
            tx.try_flush().unwrap();
            if tx.consumed() > consumed {
                return true;
            }
        }
        assert_eq!(tx.consumed(), consumed);
        word = new;
    }
    assert!(consumed > 1 << 17);
    false
}

#[test]
fn a_torn_credit_frees_no_slot_early_within_the_limit_on_slots() {
    assert!(!credit_can_run_ahead(253));
    assert!(credit_can_run_ahead(256));

    let memory = Memory::<{ 80 << 10 }>::new();
    link::format(&memory.window(), &Layout::new(Protocol::Signal, 254, 4)).unwrap();
    let mut attach = Attach::<_>::new(memory.window(), Side::A, Config::new().guarantees(TORN));
    let refusal = attach.try_connect().unwrap_err().to_string();
    assert!(refusal.contains("253") && refusal.contains("254"), "{refusal}");
}

#[test]
fn a_torn_close_never_ends_a_stream_early() {
    let (memory, layout) = (Memory::<4096>::new(), Layout::new(Protocol::Signal, 2, 4));
    let window = memory.window();
    link::format(&window, &layout).unwrap();
    let config = Config::new().guarantees(TORN);
    let [(_, mut rx), (mut tx, _)] =
        join([Side::A, Side::B].map(|side| Attach::<_>::new(window, side, config)));
    let session = Status::read(&window).unwrap().session.unwrap();
    for consumed in 0..300 {
        // The close has overtaken the last message.
        let close = session + consumed + 1;
        for (word, check) in
            mixtures(0, close).flat_map(|a| mixtures(0, !close).map(move |b| (a, b)))
        {
            window.store(wire::CLOSE, word).and(window.store(wire::CLOSE_CHECK, check)).unwrap();
            assert_eq!(rx.try_recv(&mut []), Ok(None));
        }
        assert_eq!(tx.try_send(&[]), Ok(true));
        assert_eq!(rx.try_recv(&mut []), Ok(Some(0)));
    }
    tx.close().unwrap();
    assert_eq!(rx.try_recv(&mut []), Err(Error::Closed));
}

#[test]
fn a_torn_abort_gives_its_own_code() {
    let layout = Layout::new(Protocol::Auto, 1, 4);
    for seed in 0..300 {
        let fabric = Fabric::new(seed, layout.window_size());
        let [a, b] = [(); 2].map(|()| fabric.port(Profile::new(TORN)));
        link::format(&a, &layout).unwrap();
        let config = Config::new().entropy(seed as u32);
        let [(mut tx, _), (_, mut rx)] =
            join([Attach::<_>::new(a, Side::A, config), Attach::<_>::new(b, Side::B, config)]);
        tx.abort(255).unwrap();
        let error = rx.recv(&mut [], &mut { PATIENT }).unwrap_err();
        assert!(matches!(error, Error::Broken { fault: Fault::PeerAborted(255), .. }), "{error}");
    }
}

#[test]
fn both_ends_must_know_that_writes_tear() {
    let memory = Memory::<4096>::new();
    link::format(&memory.window(), &Layout::new(Protocol::Signal, 2, 4)).unwrap();
    let mut a = Attach::<_>::new(memory.window(), Side::A, Config::new().guarantees(TORN));
    let mut b = Attach::<_>::new(memory.window(), Side::B, Config::new());
    let error = (0..10).find_map(|_| {
        let _ = b.try_connect();
        a.try_connect().err()
    });
    assert!(matches!(error, Some(Error::Mismatch { ours: 1, .. })), "{error:?}");
}
