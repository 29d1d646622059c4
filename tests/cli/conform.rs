//! `conform` against the command's own echo, and what else a hardware peer meets.

use crate::support::{Dir, PROTOCOLS, long, until};
use dataflag::core::link::{Attach, Config};
use dataflag::{Side, protocol::Line, window::Mapped};
use serde_json::Value;

const PATIENT: &str = "--timeout 120";

#[test]
fn the_echo_passes_on_every_protocol() {
    let dir = Dir::new();
    let time = if long() { "60s" } else { "20ms" };
    for protocol in PROTOCOLS {
        dir.run(&format!("init {protocol} --protocol {protocol} --slots 3 --slot-size 2500")).ok();
        let _echo = dir.start(&format!("echo --keep {protocol}"));
        let report = dir.run(&format!("conform {protocol} --json {PATIENT} --time {time}")).ok();
        let report: Value = report.parse().unwrap();
        assert_eq!(report["header"]["protocol"], protocol);
        let checks = report["checks"].as_array().unwrap();
        let passed = checks.iter().filter(|check| check["outcome"] == "passed").count();
        assert!(passed >= checks.len() - 5, "{report:#}");
    }
}

#[test]
fn it_works_on_a_split_link_whose_writes_have_no_order() {
    let dir = Dir::new();
    let flags = "--order none --atomic 8";
    dir.run(&format!("init a --peer-window b --slots 2 --slot-size 3K {flags}")).ok();
    let _echo = dir.start(&format!("echo --keep b --peer-window a {flags}"));
    let line =
        format!("conform a --peer-window b {flags} {PATIENT} --time 20ms --skip credit-wrap");
    let report = dir.run(&line).ok();
    assert!(report.contains("wash             passed"), "{report}");
}

#[test]
fn a_stall_exits_3_and_a_broken_rule_4() {
    let dir = Dir::new();
    dir.run("conform w").fails(1, "w");
    dir.run("init w --slots 2 --slot-size 64").ok();
    dir.run("conform w --only nothing").fails(2, "possible values: handshake");
    dir.run("conform w --timeout 50ms").fails(3, "stalls in handshake");

    let path = dir.path("w");
    let shouter = std::thread::spawn(move || {
        let (mut tx, mut rx) = dataflag::Options::new().open(path, Side::B).unwrap();
        let mut message = rx.recv_vec().unwrap();
        message.push(b'!');
        tx.send(&message).unwrap();
    });
    let ended = dir.run(&format!("conform w --only echo {PATIENT}"));
    assert!(String::from_utf8_lossy(&ended.stdout).contains("has 4 B, and its reply 5 B"));
    ended.fails(4, "side b breaks echo");
    shouter.join().unwrap();
}

#[test]
fn a_protocol_that_the_peer_cannot_speak_is_named_with_no_timeout() {
    let dir = Dir::new();
    dir.run("init w --protocol tff --slots 2 --slot-size 480").ok();
    let window = Mapped::open(dir.path("w")).unwrap();
    let mut card = Attach::<_, Line>::new(window, Side::B, Config::new());
    let mut ping = dir.start("ping w");
    until("ping to hear the refusal", || {
        assert!(card.try_connect().is_err());
        card.refuse().unwrap();
        ping.0.try_wait().unwrap().is_some()
    });
    ping.end().fails(
        2,
        "it speaks only line; format the link with `dataflag init --force --protocol line",
    );
    assert!(dir.run("inspect w --interval 1ms").ok().contains("header refused: side b"));
}

#[test]
fn an_echo_that_is_kept_follows_a_format_in_its_handshake() {
    let dir = Dir::new();
    dir.run("init w --protocol tff --slots 4 --slot-size 4K").ok();
    let _echo = dir.start("echo --keep w");
    until("the echo to greet", || dir.read("w")[256..260] != [0; 4]);
    dir.run("init w --force --protocol line --slots 2 --slot-size 100").ok();
    assert!(dir.run(&format!("ping w -n 3 {PATIENT}")).ok().contains("over line, 0 wrong"));
}

#[test]
fn init_clears_the_first_512_bytes_of_each_inbox_and_no_more() {
    let dir = Dir::new();
    let init = "init w --force --protocol line --slots 2 --slot-size 200";
    dir.run(init).ok();
    let fresh = dir.read("w");
    let inbox = fresh.len() / 2;
    let dirty = |from: usize| -> Vec<_> {
        let byte = |(at, &byte): (usize, &u8)| if at % inbox < from { byte } else { 0xEE };
        fresh.iter().enumerate().map(byte).collect()
    };
    dir.write("w", &dirty(64));
    dir.run(init).ok();
    assert_eq!(dir.read("w"), dirty(512));
}
