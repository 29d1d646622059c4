//! Messages that are filled and read in place or gathered, and what a restart does to them.

#![allow(unsafe_code)]

use crate::support::{PATIENT, attach, connect, fault, join, noise, ports};
use dataflag::core::link::Attach;
use dataflag::core::{Error, Fault, wait::Polls};
use dataflag::window::{Guarantees, Memory, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

const CAPACITY: usize = 6001;
const LENGTHS: [usize; 12] = [0, 1, 4, 55, 56, 57, 513, 896, 897, 2556, 4481, CAPACITY];

/// Two slots and six epochs, so that every test wraps.
fn layout(protocol: Protocol) -> Layout {
    Layout::new(protocol, 2, CAPACITY).with_epochs(3, 5)
}

/// Each protocol with each kind of fabric that it is sound on.
fn fabrics() -> impl Iterator<Item = (Protocol, Guarantees)> {
    let orders = [Order::Ordered, Order::Fenced, Order::None];
    let all = orders.map(|order| [4, 8, 512].map(|atomic| Guarantees::new(atomic, order)));
    let pairs =
        all.into_iter().flatten().flat_map(|it| Protocol::ALL.iter().map(move |&p| (p, it)));
    pairs.filter(|(protocol, guarantees)| protocol.check(*guarantees).is_ok())
}

fn takes_raw(protocol: Protocol, guarantees: Guarantees) -> bool {
    matches!(protocol, Protocol::Signal | Protocol::Auto) && guarantees.order() != Order::None
}

#[test]
fn a_payload_written_in_any_order_is_whole_once_its_head_is_seen() {
    for (seed, (protocol, guarantees)) in (0..).zip(fabrics()) {
        let layout = layout(protocol);
        let [(mut tx, _), (_, mut rx)] = connect(&ports(seed, &layout, guarantees).1, &layout);
        for len in LENGTHS {
            let (data, mut buf) = (noise(len, seed + len as u64), vec![0; len]);
            let mut slot = tx.reserve(len, &mut { PATIENT }).unwrap();
            if !takes_raw(protocol, guarantees) {
                assert_eq!(slot.write_at(0, &data), Err(Error::NotInPlace));
                assert_eq!(slot.commit_raw_prefix(len), Err(Error::NotInPlace));
                continue;
            }
            // SAFETY: the fabric is not RAM, so there is no slice.
            assert_eq!(unsafe { slot.as_mut_slice() }, Err(Error::NotInPlace));
            for (index, piece) in data.chunks(100).enumerate().rev() {
                slot.write_at(index * 100, piece).unwrap();
            }
            slot.commit_raw().unwrap();
            let message = rx.incoming(&mut { PATIENT }).unwrap();
            let (inbox, at) = message.raw().unwrap();
            inbox.read(at, &mut buf).unwrap();
            assert!(message.len() == len && buf == data, "{len} B, {protocol}, {guarantees}");
            assert_eq!(message.try_release(), Ok(true));

            // The same slots take ordinary messages in between.
            tx.send(&data[len / 2..], &mut { PATIENT }).unwrap();
            let got = rx.recv(&mut buf, &mut { PATIENT }).unwrap();
            assert_eq!(buf[..got], data[len / 2..]);
        }
    }
}

#[test]
fn a_gathered_message_is_its_pieces_on_every_protocol() {
    for (seed, (protocol, guarantees)) in (0..).zip(fabrics()) {
        let layout = layout(protocol);
        let [(mut tx, _), (_, mut rx)] = connect(&ports(seed, &layout, guarantees).1, &layout);
        for len in LENGTHS {
            let (data, mut buf) = (noise(len, seed), vec![0; len]);
            let cuts = [0, len / 7, len / 7, len / 2, len.saturating_sub(1), len, len];
            let pieces: Vec<_> = cuts.windows(2).map(|cut| &data[cut[0]..cut[1]]).collect();
            tx.send_vectored(&pieces, &mut { PATIENT }).unwrap();
            assert_eq!(rx.recv(&mut buf, &mut { PATIENT }), Ok(len));
            assert!(buf == data, "{len} B, {protocol}, {guarantees}");
        }
        let too_long = Error::TooLong { len: CAPACITY + 1, room: CAPACITY };
        assert_eq!(tx.try_send_vectored(&[vec![0; CAPACITY], vec![0]]), Err(too_long));
        tx.flush(&mut { PATIENT }).unwrap();
        let sent = [(); 3].map(|()| tx.try_send_vectored(&[&b"full"[..]]).unwrap());
        assert_eq!(sent, [true, true, false]);
    }
}

#[test]
fn both_slices_are_the_slot_itself() {
    for protocol in [Protocol::Auto, Protocol::Signal] {
        let memory = Memory::<65536>::new();
        let [(mut tx, _), (_, mut rx)] = connect(&[memory.window(); 2], &layout(protocol));
        for len in LENGTHS {
            let mut data = noise(len, 1);
            let mut slot = tx.try_reserve(CAPACITY).unwrap().unwrap();
            // SAFETY: only these two ends use the memory, one after the other.
            let bytes = unsafe { slot.as_mut_slice() }.unwrap();
            bytes[..len].copy_from_slice(&data);
            let address = bytes.as_ptr().addr();
            assert_eq!((bytes.len(), address % 64), (CAPACITY, 0));
            assert!(rx.try_incoming().unwrap().is_none());
            slot.commit_raw_prefix(len).unwrap();

            let mut message = rx.try_incoming().unwrap().unwrap();
            // SAFETY: as above.
            let bytes = unsafe { message.as_mut_slice() }.unwrap();
            assert_eq!((bytes.as_ptr().addr(), &*bytes), (address, &data[..]));
            bytes.reverse();
            drop(message);
            let mut buf = vec![0; len];
            data.reverse();
            assert_eq!((rx.try_recv(&mut buf), &buf), (Ok(Some(len)), &data));
        }
    }
}

#[test]
fn a_wrong_use_in_place_is_refused_and_leaves_the_slot_free() {
    let memory = Memory::<65536>::new();
    let [(mut tx, _), (_, mut rx)] = connect(&[memory.window(); 2], &layout(Protocol::Auto));
    let mut slot = tx.try_reserve(10).unwrap().unwrap();
    assert_eq!(slot.write_at(8, b"abc"), Err(Error::TooLong { len: 11, room: 10 }));
    assert_eq!(slot.write_at(usize::MAX, b"a"), Err(Error::TooLong { len: usize::MAX, room: 10 }));
    assert_eq!(slot.write_at(2, b"ab"), Err(Error::Misaligned(2)));
    assert_eq!(slot.write_at(4, b"abc"), Err(Error::Misaligned(7)));
    slot.write_at(0, b"never sent").unwrap();
    assert_eq!(slot.commit_raw_prefix(11), Err(Error::TooLong { len: 11, room: 10 }));

    let mut slot = tx.try_reserve(10).unwrap().unwrap();
    slot.write(b"head").unwrap();
    assert_eq!(slot.write_at(4, b"rest.."), Err(Error::NotInPlace));
    assert_eq!(slot.commit_raw(), Err(Error::Incomplete { reserved: 10, written: 4 }));

    tx.try_send(b"flagged").unwrap();
    let mut message = rx.try_incoming().unwrap().unwrap();
    // SAFETY: a flagged message has no slice.
    assert_eq!(unsafe { message.as_slice() }, Err(Error::NotInPlace));
    assert_eq!(message.len(), 7);
}

#[test]
fn a_reservation_of_a_former_session_writes_nothing() {
    for (&protocol, written, call) in Protocol::ALL
        .iter()
        .flat_map(|p| [0, 1100, 2000].map(|written| (p, written)))
        .flat_map(|(p, written)| (0..6).map(move |call| (p, written, call)))
    {
        let memory = Memory::<65536>::new();
        let windows = [memory.window(); 2];
        let [(mut old, _), _] = connect(&windows, &layout(protocol));
        let mut slot = old.try_reserve(2000).unwrap().unwrap();
        slot.write(&[b'O'; 2000][..written]).unwrap();

        let [(mut tx, _), (_, mut rx)] = attach(&windows);
        tx.try_send(&[b'N'; 2000]).unwrap();
        let image = || {
            let mut bytes = vec![0; 65536];
            windows[0].read(0, &mut bytes).map(|()| bytes).unwrap()
        };
        let before = image();
        let refused = match call {
            0 => slot.write(&[b'O'; 2000][written..]).and(slot.commit()),
            1 => slot.write_at(0, b"OOOO").and(slot.commit()),
            // SAFETY: the slice would be dropped at once.
            2 => unsafe { slot.as_mut_slice() }.map(drop).and(slot.commit()),
            3 => slot.commit_raw(),
            4 => slot.commit(),
            _ => {
                drop(slot);
                assert!(old.try_send(b"").is_err());
                old.abort(1).and(Err(Error::Broken { fault: Fault::Wiped, consumed: 0 }))
            }
        };
        assert_eq!(fault(refused).0, Fault::Wiped);
        assert!(image() == before, "{protocol}: call {call} after {written} B");
        let mut buf = [0; 2000];
        assert_eq!((rx.try_recv(&mut buf), buf), (Ok(Some(2000)), [b'N'; 2000]));
    }
}

#[test]
fn a_receiver_of_a_former_session_gets_nothing_of_the_next() {
    let memory = Memory::<65536>::new();
    let windows = [memory.window(); 2];
    let [(mut tx, mut idle), (_, mut old)] = connect(&windows, &layout(Protocol::Signal));
    tx.try_send(b"old").unwrap();
    let mut message = old.try_incoming().unwrap().unwrap();

    let [(mut tx, _), (mut back, mut rx)] = attach(&windows);
    tx.try_send(b"new").and_then(|_| back.try_send(b"new")).unwrap();
    // SAFETY: the slice would be dropped at once.
    assert_eq!(fault(unsafe { message.as_slice() }).0, Fault::Wiped);
    assert_eq!(fault(message.try_release()).0, Fault::Wiped);
    assert_eq!(fault(idle.try_incoming()).0, Fault::Wiped);
    assert_eq!(rx.try_recv(&mut [0; 3]), Ok(Some(3)));
}

#[test]
fn what_a_killed_sender_left_in_flight_never_reaches_the_next_session() {
    let raw = fabrics().filter(|&(protocol, guarantees)| takes_raw(protocol, guarantees));
    for (seed, (protocol, guarantees)) in (0..).zip(raw) {
        let layout = layout(protocol);
        let (_fabric, ports) = ports(seed, &layout, guarantees);
        let [(mut tx, _), (_, mut rx)] = connect(&ports, &layout);
        let mut slot = tx.try_reserve(2000).unwrap().unwrap();
        slot.write_at(0, &[b'O'; 2000]).unwrap();
        std::mem::forget(slot);

        let mut reborn = Attach::<_>::new(ports[0].clone(), Side::A, Config::new());
        assert!(reborn.try_connect().unwrap().is_none());
        assert_eq!(fault(rx.incoming(&mut { PATIENT })), (Fault::Restarted, 0));
        let survivor = Attach::new(ports[1].clone(), Side::B, Config::new());
        let ([(mut tx, _), (_, mut rx)], mut buf) = (join([reborn, survivor]), [0; 2000]);
        let mut slot = tx.try_reserve(2000).unwrap().unwrap();
        slot.write_at(0, &[b'N'; 2000]).and_then(|()| slot.commit_raw()).unwrap();
        assert_eq!((rx.recv(&mut buf, &mut { PATIENT }), buf), (Ok(2000), [b'N'; 2000]));
    }
}

#[test]
fn a_message_that_was_partly_read_is_never_received_whole() {
    for (&protocol, len) in Protocol::ALL.iter().flat_map(|p| [8, 200, 3000].map(|len| (p, len))) {
        let memory = Memory::<65536>::new();
        let [(mut tx, _), (_, mut rx)] = connect(&[memory.window(); 2], &layout(protocol));
        let (data, mut buf) = (noise(len, 1), vec![0; len]);
        tx.try_send(&data).and_then(|_| tx.try_send(b"next")).unwrap();
        assert_eq!(rx.try_read(&mut buf[..3]), Ok(3));

        let refusal = Error::PartlyRead(3);
        assert_eq!(rx.try_recv(&mut buf), Err(refusal), "{protocol}");
        assert_eq!(rx.recv(&mut buf, &mut Polls(10)), Err(refusal));
        assert_eq!(rx.try_incoming().map(drop), Err(refusal));
        assert_eq!(rx.try_read(&mut buf[3..]), Ok(len - 3));
        assert_eq!(buf, data);
        assert_eq!((rx.try_recv(&mut buf), &buf[..4]), (Ok(Some(4)), &b"next"[..]));
    }
}

#[test]
fn a_cancelled_stream_is_not_one_to_retry() {
    let cancelled: Error = Error::Cancelled;
    assert_eq!(embedded_io::Error::kind(&cancelled), embedded_io::ErrorKind::Other);
    let on_a_host = std::io::Error::from(dataflag::Error::from(cancelled));
    assert_eq!(on_a_host.kind(), std::io::ErrorKind::Other);
}
