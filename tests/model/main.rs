//! Model checks: loom runs the shipped link over a window of its atomics.
//!
//! Every access is relaxed, so loom lets a read see any older value that the window's barriers do
//! not rule out. Each thread makes a fixed number of attempts, and the rest is done after the join.

use dataflag_core::link::{self, Attach, Config, Halves, Layout, Receiver, Sender, Side};
use dataflag_core::window::{Guarantees, Order, Window};
use dataflag_core::{Error, Fault, protocol::Protocol};
use loom::sync::atomic::{AtomicU32, Ordering, fence};
use std::{convert::Infallible, ops::Range, sync::Arc};

#[derive(Clone, Debug)]
struct Atomics(Arc<Vec<Word>>, Range<usize>);

/// A word, and the last value that was stored to it, which loom does not see.
#[derive(Debug)]
struct Word(AtomicU32, std::sync::atomic::AtomicU32);

impl Window for Atomics {
    type Error = Infallible;

    const MAX_ATOMIC: usize = 4;

    fn size(&self) -> usize {
        self.1.len() * 4
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees::new(4, Order::Ordered)
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let start = self.1.start + offset / 4;
        (offset + size <= self.size()).then(|| Self(self.0.clone(), start..start + size / 4))
    }

    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        Ok(self.0[self.1.clone()][offset / 4].0.load(Ordering::Relaxed))
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        // Padding that changes nothing would multiply the orders to explore, and add no outcome.
        let Word(shared, last) = &self.0[self.1.clone()][offset / 4];
        if last.swap(word, Ordering::Relaxed) != word {
            shared.store(word, Ordering::Relaxed);
        }
        Ok(())
    }

    // No stronger than the barriers of `Ram`.
    fn fence(&self) -> Result<(), Infallible> {
        fence(Ordering::AcqRel);
        Ok(())
    }

    fn release(&self) -> Result<(), Infallible> {
        fence(Ordering::Release);
        Ok(())
    }

    fn acquire(&self) -> Result<(), Infallible> {
        fence(Ordering::Acquire);
        Ok(())
    }
}

/// Explores `scenario` on a link of one slot of `size` bytes, with up to two forced switches of thread.
fn model(protocol: Protocol, size: usize, scenario: fn(&Atomics, [Halves<Atomics>; 2])) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(2), 100_000);
    builder.check(move || {
        // The second message is the last of its cycle, so its slot is scrubbed.
        let layout = Layout::new(protocol, 1, size).with_cache_line(32).with_epochs(3, 5);
        let words = layout.window_size() / 4;
        let window = Atomics(
            Arc::new((0..words).map(|_| Word(AtomicU32::new(0), 0.into())).collect()),
            0..words,
        );
        // The model's own stack is too small for the link's code.
        spawn(move || {
            link::format(&window, &layout).unwrap();
            let ends = finish([Side::A, Side::B].map(|side| (attach(&window, side), None)));
            scenario(&window, ends);
        })
        .join()
        .unwrap();
    });
}

fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

fn attach(window: &Atomics, side: Side) -> Attach<Atomics> {
    Attach::new(window.clone(), side, Config::new())
}

type Joining = (Attach<Atomics>, Option<Halves<Atomics>>);

fn finish(mut ends: [Joining; 2]) -> [Halves<Atomics>; 2] {
    for turn in 0..8 {
        let (attach, halves) = &mut ends[turn % 2];
        attach.try_connect_into(halves).unwrap();
    }
    ends.map(|(_, halves)| halves.expect("the handshake stalled"))
}

/// Message `number` of a `life`. Its length and every byte differ from its neighbours'.
fn message(life: u8, number: u64) -> Vec<u8> {
    vec![life + number as u8; [4, 3, 2][number as usize]]
}

fn send(tx: &mut Sender<Atomics>, life: u8) {
    if tx.sent() < 3 {
        tx.try_send(&message(life, tx.sent())).unwrap();
    }
}

fn receive(rx: &mut Receiver<Atomics>, life: u8) -> Result<(), Error> {
    let (mut buf, number) = ([0; 8], rx.consumed());
    if let Some(len) = rx.try_recv(&mut buf)? {
        assert_eq!(buf[..len], message(life, number));
    }
    Ok(())
}

/// Three messages go through one slot, across the epoch wrap.
fn slot_reuse(_: &Atomics, [(mut tx, _), (_, mut rx)]: [Halves<Atomics>; 2]) {
    send(&mut tx, 10);
    let sender = spawn(move || {
        (0..2).for_each(|_| send(&mut tx, 10));
        tx
    });
    (0..2).for_each(|_| receive(&mut rx, 10).unwrap());
    let mut tx = sender.join().unwrap();
    for _ in 0..3 {
        send(&mut tx, 10);
        receive(&mut rx, 10).unwrap();
    }
    assert_eq!(rx.consumed(), 3);
}

/// The receiver reads a message that fills the slot, while the sender is still writing it.
fn several_blocks(_: &Atomics, [(mut tx, _), (_, mut rx)]: [Halves<Atomics>; 2]) {
    // Zeros are not stored, so only the first and the last block add orders to explore.
    let mut message = vec![0; tx.capacity()];
    message[0] = 1;
    *message.last_mut().unwrap() = 2;
    let expected = message.clone();
    let mut buf = vec![0; message.len()];
    let sender = spawn(move || assert_eq!(tx.try_send(&message), Ok(true)));
    let early = rx.try_recv(&mut buf).unwrap();
    sender.join().unwrap();
    assert_eq!(early.or_else(|| rx.try_recv(&mut buf).unwrap()), Some(expected.len()));
    assert_eq!(buf, expected);
}

/// Side `a` sends and restarts, while side `b` notices, attaches again, and sends nothing.
fn restart(window: &Atomics, [(mut tx, _), (_, mut rx)]: [Halves<Atomics>; 2]) {
    let mut a: Joining = (attach(window, Side::A), None);
    let mut b: Joining = (attach(window, Side::B), None);
    let restarting = spawn(move || {
        send(&mut tx, 10);
        a.0.try_connect_into(&mut a.1).unwrap();
        a
    });
    let noticed = receive(&mut rx, 10).is_err();
    if noticed {
        b.0.try_connect_into(&mut b.1).unwrap();
    }
    let a = restarting.join().unwrap();
    if !noticed {
        let end = (0..2).find_map(|_| receive(&mut rx, 10).err());
        assert_eq!(end, Some(Error::Broken { fault: Fault::Restarted, consumed: 1 }));
    }
    let [(mut tx, _), (_, mut rx)] = finish([a, b]);
    assert_eq!(rx.try_recv(&mut [0; 8]), Ok(None), "a message of the former life");
    send(&mut tx, 20);
    assert_eq!(tx.try_flush(), Ok(false), "credit of the former life");
    receive(&mut rx, 20).unwrap();
    assert_eq!(rx.consumed(), 1);
}

/// After a restart of both, side `b` empties its slot while side `a` is about to write to it.
fn first_message(window: &Atomics, [(mut tx, _), _]: [Halves<Atomics>; 2]) {
    send(&mut tx, 10);
    let [mut a, mut b]: [Joining; 2] = [Side::A, Side::B].map(|side| (attach(window, side), None));
    for (attach, halves) in [&mut a, &mut b] {
        attach.try_connect_into(halves).unwrap();
    }
    a.0.try_connect_into(&mut a.1).unwrap();
    let sender = spawn(move || {
        a.0.try_connect_into(&mut a.1).unwrap();
        a.1.iter_mut().for_each(|(tx, _)| send(tx, 20));
        a
    });
    b.0.try_connect_into(&mut b.1).unwrap();
    let [(mut tx, _), (_, mut rx)] = finish([sender.join().unwrap(), b]);
    send(&mut tx, 20);
    receive(&mut rx, 20).unwrap();
    assert_eq!(rx.consumed(), 1);
}

macro_rules! models {
    ($($name:ident: $protocol:expr, $several_blocks:expr;)+) => {$(
        mod $name {
            use super::*;

            #[test]
            fn slot_reuse() {
                model($protocol, 8, super::slot_reuse);
            }

            #[test]
            fn several_blocks() {
                model($protocol, $several_blocks, super::several_blocks);
            }

            #[test]
            fn restart() {
                model($protocol, 8, super::restart);
            }

            #[test]
            fn first_message() {
                model($protocol, 8, super::first_message);
            }
        }
    )+};
}

// Each protocol, and a length that takes several of its blocks or batches. `ll128` and `tff` are
// the code of `line` with more padding.
models! {
    ll: Protocol::LL, 12;
    line: Protocol::LINE, 116;
    checksum: Protocol::Checksum, 2052;
    markers: Protocol::ChecksumMarkers, 516;
    sentinel: Protocol::Sentinel, 516;
    signal: Protocol::Signal, 516;
    auto: Protocol::Auto, 116;
}
