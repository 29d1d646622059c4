//! What a link to a card needs of the command, with files for its memories.

use crate::support::{Dir, until};
use dataflag::core::link::{self, Attach, Config, Header};
use dataflag::window::{Mapped, Window};
use dataflag::{Layout, Protocol, Side};

const LAYOUT: Layout = Layout::new(Protocol::LINE, 2, 120);

/// The file `bar`, which holds a card's inbox.
fn card() -> (Dir, Mapped) {
    let dir = Dir::new();
    dir.write("bar", &vec![0; 4 << 20]);
    let bar = Mapped::open(dir.path("bar")).unwrap();
    link::format_inbox(&bar, Side::B, &LAYOUT).unwrap();
    (dir, bar)
}

#[test]
fn a_peer_that_polls_only_when_rung_misses_nothing() {
    const BELL: usize = 0x8000;
    let (dir, bar) = card();
    dir.run("init host --peer-window bar").ok();
    dir.run("ping host --peer-window bar --doorbell 0x100").fails(2, "inside the link");
    dir.run("ping host --peer-window bar --doorbell 4M").fails(1, "past its end");

    let host = Mapped::open(dir.path("host")).unwrap();
    let mut attach = Attach::<_>::split(bar.clone(), host, Side::B, Config::new());
    let ping = dir.start("ping host --peer-window bar --doorbell 0x8000=7 -n 200 --bytes 100");
    let (mut halves, mut message) = (None, [0; 120]);
    'asleep: loop {
        until("the doorbell", || bar.load(BELL) == Ok(7));
        bar.store(BELL, 0).unwrap();
        // Clear the bell before the poll, or a ring after the poll could be lost.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        attach.try_connect_into(&mut halves).unwrap();
        let Some((tx, rx)) = &mut halves else { continue };
        loop {
            match rx.try_recv(&mut message) {
                Ok(Some(len)) => assert_eq!(tx.try_send(&message[..len]), Ok(true)),
                Ok(None) => break,
                Err(dataflag::core::Error::Closed) => break 'asleep,
                Err(error) => panic!("{error}"),
            }
        }
    }
    ping.end().ok();
}

#[test]
fn a_split_format_keeps_the_cards_geometry() {
    for size in [None, Some(4 << 20), Some(512)] {
        let (dir, bar) = card();
        size.into_iter().for_each(|size| dir.write("host", &vec![0; size]));
        let ended = dir.run("init host --peer-window bar --force");
        assert_eq!(ended.code, Some(if size == Some(512) { 2 } else { 0 }), "{ended:?}");
        assert_eq!(Header::read(&bar).unwrap().layout, LAYOUT);
    }
}

#[test]
fn a_write_only_peer_needs_no_header() {
    let (dir, bar) = card();
    dir.run("init host --peer-window bar").ok();
    bar.fill(0, 64, u32::MAX).unwrap();
    let ping = "ping host --peer-window bar --timeout 50ms";
    dir.run(ping).fails(3, "--write-only");
    dir.run(&format!("{ping} --write-only")).fails(3, "side b to attach");
    assert_ne!(bar.load(dataflag::core::wire::link::HELLO), Ok(0));
}

#[test]
fn atomic_writes_are_refused_at_a_misaligned_offset() {
    let (dir, _) = card();
    let link = "bar --offset 0x1020";
    dir.run(&format!("init {link} --force --atomic 64")).fails(2, "multiple of 64");
    dir.run(&format!("init {link} --force --atomic 32")).ok();
    for command in ["ping", "qualify", "conform"] {
        dir.run(&format!("{command} {link} --atomic 64")).fails(2, "multiple of 64");
    }
}
