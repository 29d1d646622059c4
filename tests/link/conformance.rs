//! What every protocol does on every window.

#![allow(unsafe_code)]

use crate::support::{ORDERED, PATIENT, connect, fault, join, noise, ports};
use crate::{c_window, window::Checked};
use dataflag::core::link::{self, Attach, Halves, StreamReader, StreamWriter};
use dataflag::core::{Error, Fault, block::Shape, sentinel::SENTINEL, wait::Polls};
use dataflag::sim::{Fabric, Hooks, Port, Profile};
use dataflag::window::{AnyWindow, Cached, Mapped, Memory, Mmio, OpenOptions, Ram, Spec};
use dataflag::window::{Guarantees, Order, Window};
use dataflag::{Layout, Protocol, Side};
use embedded_io::{Read, Write};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use std::{collections::VecDeque, fmt::Display};

const CAPACITY: usize = 5003;
const MEMORY: usize = 128 << 10;

/// A kind of window.
trait Backend {
    type Window: Window<Error: Display + PartialEq>;

    /// Both ends of a new link, unless the layout's protocol is unsound on this kind.
    fn link(layout: &Layout) -> Option<[Halves<Self::Window>; 2]>;
}

fn leaked() -> Ram<'static> {
    Box::leak(Box::new(Memory::<MEMORY>::new())).window()
}

fn mmio() -> Mmio<'static> {
    // SAFETY: the memory is never freed, and is used through this window alone.
    unsafe { Mmio::from_raw(leaked().as_ptr(), MEMORY) }
}

fn file(layout: &Layout) -> Mapped {
    let dir = tempfile::tempdir().unwrap();
    Mapped::create(dir.path().join("w"), layout.window_size(), |_| Ok(())).unwrap();
    Mapped::open(dir.path().join("w")).unwrap()
}

/// A link whose two ends use the same `window`.
fn shared<W: Window>(window: W, layout: &Layout) -> Option<[Halves<W>; 2]> {
    Some(connect(&[window.clone(), window], layout))
}

/// A link in device memory. `/dev/zero` is opened as any character device is, and maps fresh RAM.
fn device(layout: &Layout) -> Option<[Halves<AnyWindow>; 2]> {
    let part = OpenOptions::new().size(layout.window_size());
    let window = AnyWindow::open(&Spec::Path("/dev/zero".into()), &part).unwrap();
    assert!(matches!(window, AnyWindow::Memory(_)));
    link::format(&window, layout).unwrap();
    // A character device promises no order. Only the protocols that need one are told of it.
    let config = match layout.protocol.check(window.guarantees()) {
        Ok(()) => dataflag::Config::new(),
        Err(_) => dataflag::Config::new().guarantees(ORDERED),
    };
    Some(join([Side::A, Side::B].map(|side| Attach::new(window.clone(), side, config))))
}

/// A link whose ends write to each other through the C API's callbacks.
fn c_callbacks(layout: &Layout) -> Option<[Halves<Checked>; 2]> {
    let inboxes = [leaked(), leaked()];
    Some(join([Side::A, Side::B].map(|side| {
        let inbox = c_window::coherent(inboxes[side as usize]);
        let outbox = c_window::callbacks(inboxes[side.other() as usize]);
        link::format_inbox(&inbox, side, layout).unwrap();
        Attach::split(inbox, outbox, side, dataflag::Config::new())
    })))
}

fn simulated(layout: &Layout, atomic: usize, order: Order) -> Option<[Halves<Port>; 2]> {
    let guarantees = Guarantees::new(atomic, order);
    layout.protocol.check(guarantees).ok()?;
    Some(connect(&ports(7, layout, guarantees).1, layout))
}

fn cached(layout: &Layout) -> Option<[Halves<Cached<Port, Hooks>>; 2]> {
    let fabric = Fabric::new(7, layout.window_size());
    let port = |line| fabric.port(Profile::new(ORDERED).with_cache(line)).cached();
    Some(connect(&[32, 64].map(port), layout))
}

/// Runs `test` on a fresh link for each protocol that is sound on the backend.
fn each<B: Backend>(test: impl Fn(&dyn Fn() -> [Halves<B::Window>; 2], Protocol)) {
    let own = Protocol::Flagged(Shape::new(32, 12).unwrap());
    for &protocol in Protocol::ALL.iter().chain([&own]) {
        // Three slots and six epochs: every test wraps.
        let layout = Layout::new(protocol, 3, CAPACITY).with_epochs(3, 5);
        if B::link(&layout).is_some() {
            println!("{protocol}");
            test(&|| B::link(&layout).unwrap(), protocol);
        }
    }
}

fn carries_every_length<B: Backend>() {
    each::<B>(|link, _| {
        let ([(mut tx, _), (_, mut rx)], mut buf) = (link(), [0; CAPACITY]);
        let edges = [480, 512, 896, 1024, 2048, 2556, 4096, 4480, CAPACITY - 2];
        for len in (0..130).chain(edges.into_iter().flat_map(|edge| edge - 2..=edge + 2)) {
            let data = noise(len, len as u64);
            tx.send(&data, &mut { PATIENT }).unwrap();
            assert_eq!(rx.recv(&mut buf, &mut { PATIENT }), Ok(len));
            assert_eq!(buf[..len], data);
        }
    });
}

fn payloads() -> impl Strategy<Value = Vec<u8>> {
    let word = prop_oneof![
        Just(0),
        Just(u32::MAX),
        Just(SENTINEL),
        Just(SENTINEL ^ 0x5A5A_5A00),
        1..7u32,
        any::<u32>()
    ];
    let len = prop_oneof![0..130usize, 0..=CAPACITY];
    (prop::collection::vec(word, 1..6), len).prop_map(|(words, len)| {
        words.iter().flat_map(|word| word.to_le_bytes()).cycle().take(len).collect()
    })
}

fn keeps_order_however_it_is_driven<B: Backend>() {
    each::<B>(|link, _| {
        let steps =
            prop::collection::vec((payloads(), 0..700usize, 0..700usize, any::<bool>()), 1..20);
        let config = Config { cases: 12, failure_persistence: None, ..Config::default() };
        let mut runner =
            TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]));
        let result = runner.run(&steps, |steps| {
            let ([(_, mut rx), (mut tx, _)], mut queue) = (link(), VecDeque::new());
            for (data, write_piece, read_piece, drain) in steps {
                if write_piece % 2 == 0 {
                    tx.send(&data, &mut { PATIENT }).unwrap();
                } else {
                    let mut slot = tx.reserve(data.len(), &mut { PATIENT }).unwrap();
                    data.chunks(write_piece).for_each(|piece| slot.write(piece).unwrap());
                    slot.commit().unwrap();
                }
                queue.push_back(data);
                while queue.len() > if drain { 0 } else { 2 } {
                    let mut message = rx.incoming(&mut { PATIENT }).unwrap();
                    let mut got = vec![0; message.len()];
                    // Backwards, so that no piece can lean on the one before.
                    for (index, piece) in got.chunks_mut(read_piece + 33).enumerate().rev() {
                        message.read(index * (read_piece + 33), piece, &mut { PATIENT }).unwrap();
                    }
                    message.release(&mut { PATIENT }).unwrap();
                    prop_assert_eq!(Some(got), queue.pop_front());
                }
            }
            Ok(())
        });
        result.unwrap();
    });
}

fn stops_at_a_full_ring_until_credit_comes<B: Backend>() {
    each::<B>(|link, _| {
        let [(mut tx, _), (_, mut rx)] = link();
        assert_eq!([1, 2, 3, 4].map(|n| tx.try_send(&[n]).unwrap()), [true, true, true, false]);
        assert_eq!(tx.try_flush(), Ok(false));
        for _ in 0..3 {
            rx.incoming(&mut { PATIENT }).unwrap().release(&mut { PATIENT }).unwrap();
        }
        tx.flush(&mut { PATIENT }).unwrap();
        assert_eq!((tx.sent(), tx.consumed(), rx.consumed()), (3, 3, 3));
    });
}

fn refuses_what_does_not_fit_and_loses_nothing<B: Backend>() {
    each::<B>(|link, _| {
        let ([(mut tx, _), (_, mut rx)], mut buf) = (link(), [0; 5]);
        assert_eq!(
            tx.try_send(&[0; CAPACITY + 1]),
            Err(Error::TooLong { len: CAPACITY + 1, room: CAPACITY })
        );
        let mut slot = tx.try_reserve(3).unwrap().unwrap();
        assert_eq!(slot.write(b"four"), Err(Error::TooLong { len: 4, room: 3 }));
        slot.write(b"ab").unwrap();
        assert_eq!(slot.commit(), Err(Error::Incomplete { reserved: 3, written: 2 }));

        tx.send(b"hello", &mut { PATIENT }).unwrap();
        assert_eq!(
            rx.recv(&mut buf[..4], &mut { PATIENT }),
            Err(Error::TooLong { len: 5, room: 4 })
        );
        assert_eq!((rx.recv(&mut buf, &mut { PATIENT }), &buf), (Ok(5), b"hello"));
    });
}

fn delivers_all_before_a_close_or_an_abort<B: Backend>() {
    each::<B>(|link, _| {
        let ([(mut tx, mut back), (mut reply, mut rx)], mut buf) = (link(), [0; 8]);
        tx.send(b"last", &mut { PATIENT }).unwrap();
        tx.close().unwrap();
        assert_eq!(tx.try_send(b""), Err(Error::Closed));
        assert_eq!(rx.recv(&mut buf, &mut { PATIENT }), Ok(4));
        assert_eq!(rx.recv(&mut buf, &mut { PATIENT }), Err(Error::Closed));

        reply.send(b"bye", &mut { PATIENT }).unwrap();
        assert_eq!(back.recv(&mut buf, &mut { PATIENT }), Ok(3));
        rx.abort(9).unwrap();
        assert_eq!(fault(back.recv(&mut buf, &mut { PATIENT })), (Fault::PeerAborted(9), 1));
        assert_eq!(fault(back.try_recv(&mut buf)), (Fault::PeerAborted(9), 1));
    });
}

fn gives_the_start_of_a_message_that_is_still_arriving<B: Backend>() {
    each::<B>(|link, protocol| {
        let ([(mut tx, _), (_, mut rx)], data, mut buf) = (link(), noise(5000, 1), [0; 5000]);
        let mut slot = tx.reserve(5000, &mut { PATIENT }).unwrap();
        slot.write(&data).unwrap();
        assert!(
            matches!(rx.recv(&mut buf, &mut Polls(500)), Err(Error::Timeout(_))),
            "whole before the commit"
        );
        if !matches!(protocol, Protocol::Signal | Protocol::Auto) {
            let mut message = rx.incoming(&mut { PATIENT }).unwrap();
            assert_eq!(message.read(0, &mut buf[..4000], &mut { PATIENT }), Ok(4000));
            assert_eq!(buf[..4000], data[..4000]);
            assert_eq!(message.try_release(), Ok(false));
        }
        slot.commit().unwrap();
        assert_eq!(rx.recv(&mut buf, &mut { PATIENT }), Ok(5000));
        assert_eq!(buf[..], data);

        tx.reserve(5000, &mut { PATIENT }).unwrap().write(&data[..3000]).unwrap();
        assert_eq!(fault(tx.try_send(b"")).0, Fault::Abandoned);
        assert_eq!(fault(rx.recv(&mut buf, &mut { PATIENT })), (Fault::PeerAborted(0), 1));
    });
}

fn carries_an_immediate_on_signal_alone<B: Backend>() {
    each::<B>(|link, protocol| {
        let ([(mut tx, _), (_, mut rx)], mut buf) = (link(), [0; 8]);
        let mut slot = tx.reserve(8, &mut { PATIENT }).unwrap();
        if protocol != Protocol::Signal {
            assert_eq!(slot.set_immediate(1), Err(Error::NoImmediate(protocol)));
            if slot.raw().is_none() {
                assert_eq!(slot.commit_raw(), Err(Error::Incomplete { reserved: 8, written: 0 }));
            }
            return;
        }
        slot.set_immediate(u32::MAX).unwrap();
        let (window, offset) = slot.raw().unwrap();
        window.write(offset + 4, b" DMA").and_then(|()| window.write(offset, b"from")).unwrap();
        slot.commit_raw().unwrap();
        let message = rx.incoming(&mut { PATIENT }).unwrap();
        let (window, offset) = message.raw().unwrap();
        window.read(offset, &mut buf).unwrap();
        assert_eq!((message.immediate(), &buf), (Some(u32::MAX), b"from DMA"));
        assert_eq!(message.try_release(), Ok(true));
    });
}

fn streams_bytes<B: Backend>() {
    each::<B>(|link, _| {
        let ([(mut tx, _), (_, mut rx)], data) = (link(), noise(2 * CAPACITY - 1, 2));
        tx.send(b"", &mut { PATIENT }).unwrap();
        StreamWriter::new(&mut tx, PATIENT).write_all(&data).unwrap();
        tx.close().unwrap();
        let (mut stream, mut got, mut buf) =
            (StreamReader::new(&mut rx, PATIENT), Vec::new(), [0; 333]);
        while let read @ 1.. = stream.read(&mut buf).unwrap() {
            got.extend_from_slice(&buf[..read]);
        }
        assert_eq!(got, data);
    });
}

macro_rules! suite {
    ($($name:ident: $window:ty = |$layout:pat_param| $link:expr;)+) => {$(
        mod $name {
            use super::*;

            struct This;

            impl Backend for This {
                type Window = $window;

                fn link($layout: &Layout) -> Option<[Halves<$window>; 2]> {
                    $link
                }
            }

            suite!(@ carries_every_length keeps_order_however_it_is_driven
                stops_at_a_full_ring_until_credit_comes refuses_what_does_not_fit_and_loses_nothing
                delivers_all_before_a_close_or_an_abort gives_the_start_of_a_message_that_is_still_arriving
                carries_an_immediate_on_signal_alone streams_bytes);
        }
    )+};
    (@ $($test:ident)+) => {$(
        #[test]
        fn $test() {
            super::$test::<This>();
        }
    )+};
}

suite! {
    ram: Ram<'static> = |layout| shared(leaked(), layout);
    mmio: Mmio<'static> = |layout| shared(mmio(), layout);
    mapped_file: Mapped = |layout| shared(file(layout), layout);
    any_file: AnyWindow = |layout| shared(AnyWindow::File(file(layout)), layout);
    any_device: AnyWindow = |layout| device(layout);
    c_coherent: Checked = |layout| shared(c_window::coherent(leaked()), layout);
    c_device: Checked = |layout| shared(c_window::device(leaked()), layout);
    c_callbacks: Checked = |layout| c_callbacks(layout);
    fenced_fabric: Port = |layout| simulated(layout, 8, Order::Fenced);
    unordered_fabric: Port = |layout| simulated(layout, 512, Order::None);
    cached_fabric: Cached<Port, Hooks> = |layout| cached(layout);
}
