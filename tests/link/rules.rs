//! The safety rules of docs/reliability.md, where the fabric's trials and the model checks do not
//! already aim straight at them.

use crate::support::{ORDERED, PATIENT, attach, connect, fault, noise, ports};
use dataflag::core::link::{self, Attach};
use dataflag::core::{Error, Fault, Setting, wait::Polls, wait::Stop};
use dataflag::sim::{Fabric, Mishap, Profile};
use dataflag::window::{Guarantees, Memory, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

#[test]
fn old_payload_cannot_pose_as_a_flag() {
    for &protocol in Protocol::ALL {
        let memory = Memory::<32768>::new();
        let [(mut tx, _), (_, mut rx)] =
            connect(&[memory.window(); 2], &Layout::new(protocol, 1, 4800));
        let mut buf = [0; 4800];
        // Epoch 1 carries nothing but the flag of epoch 2.
        tx.try_send(&2u32.to_le_bytes().repeat(1200)).unwrap();
        assert_eq!(rx.try_recv(&mut buf), Ok(Some(4800)));
        let mut slot = tx.try_reserve(300).unwrap().unwrap();
        slot.write(&[9; 200]).unwrap();
        assert_eq!(rx.try_recv(&mut buf), Ok(None), "{protocol}");
    }
}

#[test]
fn a_block_left_alone_for_a_whole_cycle_does_not_look_fresh() {
    // The longest message that `auto` sends in flagged blocks here.
    for &protocol in Protocol::ALL {
        let (memory, layout) =
            (Memory::<32768>::new(), Layout::new(protocol, 1, 896).with_epochs(3, 1));
        let ([(mut tx, _), (_, mut rx)], mut buf) =
            (connect(&[memory.window(); 2], &layout), [0; 896]);
        for len in [896, 0, 0, 0, 0, 0] {
            assert!(
                tx.try_send(&[1; 896][..len]).unwrap() && rx.try_recv(&mut buf) == Ok(Some(len))
            );
        }
        let mut slot = tx.try_reserve(896).unwrap().unwrap();
        slot.write(&[2; 600]).unwrap();
        assert_eq!(rx.try_recv(&mut buf), Ok(None), "{protocol}");
    }
}

#[test]
fn a_link_that_dies_at_any_point_gives_no_false_data_and_stays_down() {
    for (&protocol, accesses) in Protocol::ALL.iter().flat_map(|p| (0..70).map(move |n| (p, n))) {
        let layout = Layout::new(protocol, 2, 100);
        let (fabric, ports) = ports(1, &layout, ORDERED);
        let ([(mut tx, _), (_, mut rx)], data, mut buf) =
            (connect(&ports, &layout), noise(100, 1), [0; 100]);
        tx.try_send(&data).unwrap();
        fabric.settle();
        ports[1].inject(Mishap::LinkDown, accesses);
        let end = loop {
            match rx.recv(&mut buf, &mut { PATIENT }) {
                Ok(len) => assert_eq!(buf[..len], data, "{protocol} after {accesses}"),
                end => break end,
            }
        };
        assert_eq!(fault(end).0, Fault::LinkDown);
        ports[1].recover();
        assert_eq!(fault(rx.try_recv(&mut buf)).0, Fault::LinkDown);
    }
}

#[test]
fn zeros_and_ones_are_never_credit() {
    let (memory, layout) = (Memory::<4096>::new(), Layout::new(Protocol::LINE, 1, 8));
    let [(mut tx, _), (_, mut rx)] = connect(&[memory.window(); 2], &layout);
    for _ in 0..=1 << 16 {
        assert_eq!(tx.try_send(b""), Ok(true));
        for blank in [0, u32::MAX] {
            memory.window().store(384, blank).unwrap();
            assert_eq!(tx.try_send(b""), Ok(false));
        }
        assert_eq!(rx.try_recv(&mut []), Ok(Some(0)));
    }
}

#[test]
fn a_cache_line_wider_than_the_headers_is_refused() {
    let layout = Layout::new(Protocol::Signal, 2, 32).with_cache_line(32);
    let window =
        Fabric::new(1, layout.window_size()).port(Profile::new(ORDERED).with_cache(64)).cached();
    link::format(&window, &layout).unwrap();
    let refusal = Attach::<_>::new(window, Side::A, Config::new()).try_connect().unwrap_err();
    assert_eq!(refusal, Error::Mismatch { setting: Setting::CacheLine, ours: 64, header: 32 });
}

#[test]
fn a_length_beyond_the_slot_ends_the_session() {
    let (memory, layout) = (Memory::<4096>::new(), Layout::new(Protocol::LINE, 1, 100));
    let [(mut tx, _), (_, mut rx)] = connect(&[memory.window(); 2], &layout);
    tx.try_send(&[1; 100]).unwrap();
    memory.window().store(layout.inbox_size() + 512 + 56, 101).unwrap();
    assert_eq!(fault(rx.try_recv(&mut [0; 200])), (Fault::Corrupt, 0));
}

#[test]
fn a_timeout_says_what_was_awaited_and_can_be_tried_again() {
    let (memory, layout) =
        (Memory::<4096>::new(), Layout::new(Protocol::LINE, 2, 200).with_epochs(32, 804));
    let ([(mut tx, _), (_, mut rx)], mut buf) = (connect(&[memory.window(); 2], &layout), [0; 200]);
    for _ in 0..3 {
        assert!(tx.try_send(&[1; 200]).unwrap() && rx.try_recv(&mut buf).unwrap().is_some());
    }
    let mut slot = tx.try_reserve(200).unwrap().unwrap();
    slot.write(&[2; 200]).unwrap();
    assert_eq!(
        rx.recv(&mut buf, &mut Polls(3)).unwrap_err().to_string(),
        "timed out waiting for message 3 from side a in slot 1: block 3 holds epoch 805, expected 807"
    );
    assert_eq!(rx.recv(&mut buf, &mut |_| Err(Stop::Cancelled)), Err(Error::Cancelled));
    slot.commit().and_then(|()| tx.try_send(b"")).unwrap();
    assert_eq!(
        tx.send(b"", &mut Polls(3)).unwrap_err().to_string(),
        "timed out waiting for side b to consume message 3 in slot 1"
    );
    assert_eq!((rx.try_recv(&mut buf), buf), (Ok(Some(200)), [2; 200]));
}

#[test]
fn ends_that_insist_on_other_settings_are_told_both_values() {
    let memory = Memory::<4096>::new();
    link::format(&memory.window(), &Layout::new(Protocol::LINE, 2, 100)).unwrap();
    let refusal = |config| {
        Attach::<_>::new(memory.window(), Side::B, config).try_connect().unwrap_err().to_string()
    };
    assert_eq!(
        refusal(Config::new().slots(4)),
        "slots mismatch: this end wants 4, but the window has 2"
    );
    assert_eq!(
        refusal(Config::new().slot_size(8)),
        "slot size mismatch: this end wants 8, but the window has 100"
    );
    assert_eq!(
        refusal(Config::new().protocol(Protocol::TFF)),
        "protocol mismatch: this end wants tff, but the window has line"
    );
}

#[test]
fn the_weaker_end_makes_both_refuse() {
    let (memory, fenced) = (Memory::<4096>::new(), Guarantees::new(4, Order::Fenced));
    link::format(&memory.window(), &Layout::new(Protocol::LINE, 2, 100)).unwrap();
    let mut ends =
        [(Side::A, Config::new()), (Side::B, Config::new().outbound(fenced).force_unsound())]
            .map(|(side, config)| Attach::<_>::new(memory.window(), side, config));
    let refusal = (0..8).find_map(|turn| ends[turn % 2].try_connect().err());
    assert!(matches!(refusal, Some(Error::Unsound(unsound)) if unsound.guarantees == fenced));
}

#[test]
fn a_restart_is_reported_and_nothing_of_the_former_life_is_delivered() {
    for &protocol in Protocol::ALL {
        let (memory, layout) = (Memory::<16384>::new(), Layout::new(protocol, 4, 100));
        let ([(mut tx, _), (_, mut rx)], mut buf) =
            (connect(&[memory.window(); 2], &layout), [0; 100]);
        assert!(
            (0..3).all(|_| tx.try_send(b"old").unwrap()) && rx.try_recv(&mut buf) == Ok(Some(3))
        );

        link::format(&memory.window(), &layout).unwrap();
        assert!(
            Attach::<_>::new(memory.window(), Side::B, Config::new())
                .try_connect()
                .unwrap()
                .is_none()
        );
        assert_eq!(fault(tx.try_flush()), (Fault::Restarted, 1));

        let [(mut tx, _), (_, mut rx)] = attach(&[memory.window(); 2]);
        assert_eq!(rx.try_recv(&mut buf), Ok(None), "{protocol}");
        assert_eq!((tx.try_send(b"fresh"), tx.try_flush()), (Ok(true), Ok(false)));
        assert_eq!(rx.try_recv(&mut buf), Ok(Some(5)));
    }
}

#[test]
fn no_write_of_a_former_life_lands_after_the_handshake() {
    for (order, seed) in
        Order::ALL.into_iter().flat_map(|order| (0..50).map(move |seed| (order, seed)))
    {
        let layout = Layout::new(Protocol::Sentinel, 1, 512);
        let (fabric, ports) = ports(seed, &layout, Guarantees::new(8, order));
        let [(mut tx, _), _] = connect(&ports, &layout);
        tx.try_send(&noise(512, seed)).unwrap();
        ports[0].inject(Mishap::Reset, 0);
        assert!(tx.close().is_err());
        ports[0].recover();

        let _ends = attach(&ports);
        let slot = || {
            (0..128)
                .map(|word| ports[1].load(layout.inbox_size() + 512 + 4 * word))
                .collect::<Vec<_>>()
        };
        let scrubbed = slot();
        fabric.settle();
        assert_eq!(slot(), scrubbed, "order {order}, seed {seed}");
    }
}

#[test]
fn a_short_session_is_not_lost_on_an_end_that_is_slow_to_attach() {
    let memory = Memory::<4096>::new();
    link::format(&memory.window(), &Layout::new(Protocol::LINE, 2, 8)).unwrap();
    let end = |side| Attach::<_>::new(memory.window(), side, Config::new());
    let (mut quick, mut slow) = (end(Side::A), end(Side::B));
    assert!(slow.try_connect().unwrap().is_none() && quick.try_connect().unwrap().is_none());
    assert!(slow.try_connect().unwrap().is_none());
    let (mut tx, _) = quick.try_connect().unwrap().unwrap();
    tx.try_send(b"brief").and_then(|_| tx.close()).unwrap();
    assert!(matches!(quick.connect(&mut Polls(1)), Err(Error::Timeout(_))));
    assert_eq!(fault(tx.try_flush()).0, Fault::Wiped, "a half of the former session");

    let (_, mut rx) = slow.try_connect().unwrap().unwrap();
    assert_eq!([(); 2].map(|()| rx.try_recv(&mut [0; 8])), [Ok(Some(5)), Err(Error::Closed)]);
}

#[test]
fn a_sender_with_credit_stops_at_a_wiped_window() {
    let memory = Memory::<4096>::new();
    let [(mut tx, _), _] = connect(&[memory.window(); 2], &Layout::new(Protocol::LINE, 2, 8));
    memory.window().fill(0, 4096, 0).unwrap();
    assert_eq!(fault(tx.try_send(b"x")), (Fault::Wiped, 0));
}

#[test]
fn a_bare_poll_sees_another_threads_store() {
    // A plain read would be lifted out of the loop, and never see it.
    #[inline(never)]
    fn poll(window: dataflag::window::Ram<'_>) -> bool {
        let mut polls = 1u64 << 36;
        while polls != 0 && matches!(window.load(0), Ok(0)) {
            polls -= 1;
        }
        polls != 0
    }
    let memory = Memory::<64>::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            memory.window().store(0, 1)
        });
        assert!(poll(memory.window()));
    });
}
