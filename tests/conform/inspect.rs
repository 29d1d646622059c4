//! What `inspect` makes of a peer that keeps no control block, or that refuses the header.

use crate::lockstep::Link;
use crate::peer::Peer;
use crate::{ORDERED, Small};
use dataflag::core::link::{self, Attach, Config, Halves};
use dataflag::core::wire::link as wire;
use dataflag::inspect::{Finding, Inspector, Kind, Life, State};
use dataflag::window::{Memory, Ram, Window};
use dataflag::{Layout, Protocol, Side};
use std::time::Duration;

fn attach(link: &Link, peer: &mut Peer) -> Halves<Ram<'static>> {
    let mut attach = Attach::split(link.a, link.b, Side::A, Config::new().guarantees(ORDERED));
    let halves = (0..10).find_map(|_| {
        peer.step();
        attach.try_connect().unwrap()
    });
    peer.step();
    halves.unwrap()
}

/// The first finding, with no regard to heartbeats: neither end polls while it is inspected.
fn diagnosis(link: &Link) -> Finding {
    Inspector::split(link.a, link.b).image().unwrap().diagnosis.remove(0)
}

#[test]
fn a_peer_without_a_control_block_is_seen_through_what_it_writes() {
    for had_another_end in [false, true] {
        let link = Link::new(&Small::LAYOUT);
        if had_another_end {
            let mut former = [(link.a, link.b, Side::A), (link.b, link.a, Side::B)].map(
                |(inbox, outbox, side)| {
                    Attach::<_>::split(inbox, outbox, side, Config::new().entropy(77))
                },
            );
            (0..10).for_each(|turn| _ = former[turn % 2].try_connect().unwrap());
            assert_ne!(link.b.load(wire::RECEIVER + wire::SESSION), Ok(0));
        }
        let mut peer = Peer::new(link.b, link.a, false, None);
        let (mut tx, mut rx) = attach(&link, &mut peer);
        // More messages than a credit's count can hold.
        for _ in 0..70_000 {
            assert!(tx.try_send(b"ping").unwrap());
            (0..2).for_each(|_| peer.step());
            assert_eq!(rx.try_recv(&mut [0; 4]), Ok(Some(4)));
        }
        let report = Inspector::split(link.a, link.b).observe(Duration::from_millis(1)).unwrap();
        let b = &report.link.as_ref().unwrap().ends[1];
        assert_eq!((b.state, b.life), (State::Attached, Life::Unknown), "{report}");
        assert_eq!((b.status.sender.count, b.status.receiver.count), (70_000, 70_000));
        assert_eq!(diagnosis(&link).kind, Kind::Idle, "{report}");
        assert!(report.to_string().contains("keeps no control block"));

        assert!(tx.try_send(b"left in its slot").unwrap());
        let finding = diagnosis(&link);
        assert_eq!((finding.kind, finding.side), (Kind::NotConsumed, Some(Side::B)), "{finding}");
        let slot = Inspector::split(link.a, link.b).slot(None, 70_000 % 4).unwrap();
        assert_eq!((slot.message, &slot.payload[..]), (70_000, &b"left in its slot"[..]));
        let alone = Inspector::new(link.b).image().unwrap();
        assert_ne!(alone.diagnosis[0].kind, Kind::NeverAttached, "{alone}");
    }
}

#[test]
fn a_refusal_holds_only_for_its_greeting_and_its_header() {
    let link = Link::new(&Layout::new(Protocol::TFF, 4, 480));
    let host = || Attach::<_>::split(link.a, link.b, Side::A, Config::new());
    let mut card = Attach::<_, Small>::split(link.b, link.a, Side::B, Config::new());
    let mut first = host();
    first.try_connect().unwrap();
    assert!(card.try_connect().is_err());
    assert_eq!(first.refusal(), Ok(None));
    card.refuse().unwrap();
    assert!(first.refusal().unwrap().is_some_and(|card| !card.speaks(Protocol::TFF)));
    let finding = diagnosis(&link);
    assert_eq!((finding.kind, finding.side), (Kind::Refused, Some(Side::B)));
    assert!(finding.text.contains("speaks only line"), "{finding}");

    let mut second = host();
    second.try_connect().unwrap();
    assert_eq!(second.refusal(), Ok(None));
    card.refuse().unwrap();
    assert!(second.refusal().unwrap().is_some());

    link::format_inbox(&link.a, Side::A, &Small::LAYOUT).unwrap();
    link::format_inbox(&link.b, Side::B, &Small::LAYOUT).unwrap();
    second.try_connect().unwrap();
    card.refuse().unwrap();
    assert_eq!(second.refusal(), Ok(None));
}

#[test]
fn a_slot_shows_its_payload_where_it_lies_on_every_protocol() {
    for &protocol in Protocol::ALL {
        for len in [5, 3000] {
            let layout = Layout::new(protocol, 2, 3000);
            let memory = Memory::<{ 64 << 10 }>::new();
            let window = memory.window();
            let [(mut tx, _), _] = link::pair([window; 2], &layout).unwrap();
            let message: Vec<_> = (0..len).map(|index| (index % 251 + 1) as u8).collect();
            assert!(tx.try_send(b"first").unwrap() && tx.try_send(&message).unwrap());
            let slot = Inspector::new(window).slot(None, 1).unwrap();
            assert_eq!((slot.message, slot.consumed, slot.len), (1, false, Some(len)));
            assert_eq!(slot.payload, message, "{protocol}");
            assert_eq!(window.load(slot.window_offset), Ok(0x0403_0201), "{protocol}");
            assert_eq!(Inspector::new(window).slot(Some(Side::A), 1).unwrap().len, None);
        }
    }
}
