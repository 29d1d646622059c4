//! The wire format, against the vectors that pin it.

#![allow(unsafe_code)]

use crate::support::{ORDERED, PATIENT, join};
use dataflag::core::link::{self, Attach};
use dataflag::core::ring::{Reader, Writer};
use dataflag::window::{Guarantees, Memory, Mmio, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

fn hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

fn writes(vector: &str) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let lines = vector.lines().filter_map(|line| line.strip_prefix("at ")?.split_once(' '));
    lines.map(|(offset, bytes)| (offset.parse().unwrap(), hex(bytes)))
}

fn expected(vector: &str, size: usize, background: u8) -> Vec<u8> {
    let mut image = vec![background; size];
    writes(vector).for_each(|(at, bytes)| image[at..at + bytes.len()].copy_from_slice(&bytes));
    image
}

fn image(window: &impl Window, size: usize) -> Vec<u8> {
    let mut image = vec![0; size];
    window.read(0, &mut image).unwrap();
    image
}

fn check_slots<W: Window>(window: &W) -> usize {
    let mut checked = 0;
    for vector in include_str!("../vectors/slots.txt").split("\nvector ").skip(1) {
        let name = vector.lines().next().unwrap();
        let field: Vec<&str> = name.split(' ').collect();
        let number = |index: usize| field[index].parse::<usize>().unwrap();
        let order = Order::ALL.into_iter().find(|order| order.name() == field[2]).unwrap();
        if order != Order::Ordered && number(1) > W::MAX_ATOMIC {
            continue;
        }
        let guarantees = Guarantees::new(number(1), order);
        let layout =
            Layout::new(field[0].parse().unwrap(), 1, number(3)).with_epochs(32, number(4) as u32);
        let given = vector.lines().find_map(|line| line.strip_prefix("payload "));
        let payload =
            given.map_or_else(|| (0..number(5)).map(|i| (7 * i + 1) as u8).collect(), hex);

        window.fill(0, window.size(), 0xEEEE_EEEE).unwrap();
        Writer::<_>::new(window.clone(), &layout, guarantees).unwrap().write(&payload).unwrap();
        assert_eq!(image(window, window.size()), expected(vector, window.size(), 0xEE), "{name}");

        let (mut reader, mut buf) =
            (Reader::<_>::new(window.clone(), &layout, guarantees).unwrap(), [0; 5000]);
        assert_eq!(reader.try_read(&mut buf).unwrap(), None, "{name}");
        writes(vector).for_each(|(at, bytes)| window.write(at, &bytes).unwrap());
        let len = reader.try_read(&mut buf).unwrap().expect(name);
        assert_eq!(buf[..len], payload, "{name}");
        checked += 1;
    }
    checked
}

#[test]
fn slots_on_the_vector_path_and_on_the_portable_one() {
    let memory = Memory::<16384>::new();
    assert!(check_slots(&memory.window()) >= 24);
    // SAFETY: the memory outlives the window, and nothing else uses it meanwhile.
    assert_eq!(check_slots(&unsafe { Mmio::from_raw(memory.window().as_ptr(), 16384) }), 24);
}

#[test]
fn header_handshake_credit_close_and_abort() {
    let (memory, layout) =
        (Memory::<2048>::new(), Layout::new(Protocol::LINE, 2, 100).with_epochs(32, 5));
    link::format(&memory.window(), &layout).unwrap();
    let end = |side, nonce| {
        Attach::<_>::new(memory.window(), side, Config::new().guarantees(ORDERED).entropy(nonce))
    };
    let [(mut tx, _), (_, mut rx)] = join([end(Side::A, 0x11), end(Side::B, 0x23)]);
    tx.send(b"hello", &mut { PATIENT }).and_then(|()| tx.close()).unwrap();
    rx.recv(&mut [0; 5], &mut { PATIENT }).and_then(|_| rx.abort(9)).unwrap();

    let mut image = image(&memory.window(), layout.window_size());
    image.chunks_mut(layout.inbox_size()).for_each(|inbox| inbox[128..256].fill(0));
    assert_eq!(image, expected(include_str!("../vectors/link.txt"), 2048, 0));
}
