//! What the fuzzers and the seeded test feed with bytes. Nothing here may panic or hang.

#[path = "strict.rs"]
mod strict;

use dataflag_core::link::{self, Attach, Config, Halves, Header, Layout, Side, Status};
use dataflag_core::window::{Guarantees, Memory, Order, Window};
use dataflag_core::{Error, protocol::Protocol, wait::Polls};
use std::convert::Infallible;
use strict::{Input, Strict};

const SIZE: usize = 64 << 10;

fn observe(inbox: &impl Window) {
    if let Ok(status) = Status::read(inbox) {
        for index in [0, 1, 2, 9, usize::MAX] {
            let proof = status.proof(inbox, status.receiver.count, index);
            assert!(proof.is_ok(), "a valid status has proofs: {proof:?}");
        }
    }
}

/// Takes `input` as the start of both inboxes, with the header's check word made right or not.
pub(crate) fn header(input: &[u8]) {
    let memory = Memory::<SIZE>::new();
    let (window, input) = (Strict(memory.window()), &input[..input.len().min(2048)]);
    let fold = |hash: u32, word: u32| {
        let mixed = (hash ^ word).wrapping_mul(0x9E37_79B1);
        mixed ^ mixed >> 15
    };
    let mut at = 0;
    for side in 0..2 {
        let Some(inbox) = window.part(at, 2048) else { break };
        let (Ok(()), word) = (inbox.write(0, input), |index: usize| inbox.load(index * 4).unwrap());
        let mode = word(0) % 4;
        if mode < 2 {
            // A valid header over whatever follows it, and then perhaps one field that is not.
            let [protocol, slots, size, field, value] =
                [3, 4, 5, 6, 7].map(|index| word(index) as usize);
            let layout =
                Layout::new(Protocol::ALL[protocol % Protocol::ALL.len()], slots % 4, size % 3000);
            let rest = window.part(at, SIZE - at).unwrap();
            let _ = link::format_inbox(&rest, [Side::A, Side::B][side as usize], &layout);
            let Ok(()) = inbox.store(if mode == 0 { 36 } else { field % 15 * 4 }, value as u32);
        }
        if mode != 3 {
            let (magic, identity) = (u32::from_le_bytes(*b"DFLG"), side << 24 | 0x1_0001);
            let check = fold((2..15).map(word).fold(magic, fold), identity);
            let Ok(()) = [(0, magic), (4, identity), (60, check)]
                .into_iter()
                .try_for_each(|(at, word)| inbox.store(at, word));
        }
        at = word(8) as usize;
    }
    if let Ok(header) = Header::read(&window) {
        assert_eq!(header.layout.check(), Ok(()));
    }
    observe(&window);
    let mut ends =
        [Side::A, Side::B].map(|side| Attach::<_>::new(window.clone(), side, Config::new()));
    for turn in 0..8 {
        if let Ok(Some((mut tx, mut rx))) = ends[turn % 2].try_connect() {
            assert!(Header::read(&window).is_ok(), "attached under a bad header");
            let _ = (tx.try_send(input), rx.try_recv(&mut [0; 64]));
        }
    }
}

/// Lets side `b` face a peer that sends real messages, and also writes anything anywhere.
///
/// Bare RAM has shortcuts and loops of its own, which must do just what the general code does.
pub(crate) fn endpoint(input: &[u8]) {
    /// The word of an inbox that holds only a hint for a prefetch.
    const HINT: usize = 184;
    let memories = [(); 2].map(|()| Memory::<SIZE>::new());
    // Off the alignment of vectors, too.
    let [general, tuned] = memories.each_ref().map(|it| it.window().part(8, SIZE - 8).unwrap());
    assert_eq!(face(Strict(general), input), face(tuned, input));
    let size = Header::read(&general).unwrap().layout.inbox_size();
    let [general, tuned] = [general, tuned].map(|window| {
        let mut bytes = vec![0; 2 * size];
        let Ok(()) = window.read(0, &mut bytes);
        bytes[HINT..][..4].fill(0);
        bytes[size + HINT..][..4].fill(0);
        bytes
    });
    assert_eq!(general.iter().zip(tuned).position(|(&a, b)| a != b), None);
}

/// Runs the steps of `input` on `window`, and returns what the calls gave.
fn face<W: Window<Error = Infallible>>(window: W, input: &[u8]) -> Vec<Result<Vec<u8>, Error>> {
    let mut input = Input(input.iter());
    let protocol = Protocol::ALL[input.take(1) % Protocol::ALL.len()];
    let guarantees = Guarantees::new(4 << (input.take(1) % 8), Order::ALL[input.take(1) % 3]);
    let layout =
        Layout::new(protocol, 1 + input.take(1) % 2, 1 + input.take(2) % 5000).with_epochs(3, 5);
    let (size, mut results) = (layout.inbox_size(), Vec::new());
    link::format(&window, &layout).unwrap();
    let inbox = window.part(size, size).unwrap();

    let attach = |side| {
        Attach::new(window.clone(), side, Config::new().guarantees(guarantees).force_unsound())
    };
    let mut attaching = [Side::A, Side::B].map(attach);
    let mut ends: [Option<Halves<W>>; 2] = [None, None];
    let (data, mut buf) = ((0..5000).map(|at| (at % 251) as u8).collect::<Vec<_>>(), [0; 5000]);
    while input.0.len() != 0 {
        for turn in 0..8 {
            let _ = attaching[turn % 2].try_connect_into(&mut ends[turn % 2]);
        }
        let (step, len) = (input.take(1), input.take(2) % (layout.slot_size + 1));
        match (step % 12, &mut ends) {
            (0..=3, _) => {
                // Anywhere, or among the heads at the end; any word, or one close to what is there.
                let at = input.take(2) * 4 % size;
                let at = if step & 16 == 0 { at } else { size - 4 - at % 640 };
                let (Ok(old), word) = (inbox.load(at), input.take(4) as u32);
                let Ok(()) = inbox.store(
                    at,
                    if step & 32 == 0 { word } else { old.wrapping_add(word & 0x4000_1FFF) },
                );
            }
            (4, _) => {
                let side = [Side::A, Side::B][len % 2];
                (attaching[side as usize], ends[side as usize]) = (attach(side), None);
            }
            (5 | 6, [Some((tx, rx)), _]) => {
                results.push(tx.try_send(&data[..len]).map(|sent| vec![sent.into()]));
                results.push(rx.try_recv(&mut buf).map(|len| buf[..len.unwrap_or(0)].into()));
            }
            (7, [_, Some((_, rx))]) => {
                let received = rx.recv(&mut buf, &mut Polls(2));
                assert!(received.is_err() || received.unwrap() <= layout.slot_size);
                results.push(received.map(|len| buf[..len].into()));
            }
            (8, [_, Some((_, rx))]) => {
                if let Ok(Some(mut message)) = rx.try_incoming() {
                    let read = message.try_read(input.take(2), &mut buf[..len]).unwrap_or(0);
                    assert!(read <= len && message.len() <= layout.slot_size);
                    let _ = message.release(&mut Polls(2));
                }
            }
            (9, [_, Some((_, rx))]) => {
                results.push(rx.try_read(&mut buf[..len]).map(|read| buf[..len][..read].into()));
            }
            (10, [_, Some((tx, _))]) => {
                let sent = [tx.send(&data[..len], &mut Polls(2)), tx.flush(&mut Polls(2))];
                results.extend(sent.map(|result| result.map(|()| Vec::new())));
                assert!(tx.consumed() <= tx.sent());
            }
            _ => observe(&inbox),
        }
    }
    results
}
