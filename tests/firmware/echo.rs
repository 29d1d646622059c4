//! The echo, on each target.

use crate::board::{Process, Ram, check_echo, image, repository, stdout};
use dataflag::Protocol;
use std::io::{BufRead, BufReader};
use std::process::Command;

fn check(target: &str) {
    check_echo(target, &image(target, "echo"), Protocol::Signal);
}

#[test]
fn thumbv6m() {
    check("thumbv6m");
}

#[test]
fn thumbv7em() {
    check("thumbv7em");
}

#[test]
fn riscv32imac() {
    check("riscv32imac");
}

#[test]
fn riscv64gc() {
    check("riscv64gc");
}

#[test]
fn it_answers_through_an_emulated_fabric() {
    let ram = Ram::new();
    let _board = ram.boot("thumbv7em", &image("thumbv7em", "echo"));
    ram.await_greeting();
    let cases = [
        (Protocol::LINE, "--fabric=pcie4,latency=2ms"),
        (Protocol::Signal, "--fabric=latency=1ms,fence=1ms"),
        (Protocol::Sentinel, "--fabric=latency=2ms,order=none"),
    ];
    for (protocol, fabric) in cases {
        ram.init(protocol);
        let flags = ["--json", "--timeout=60", "-n20", "--bytes=1000", fabric];
        let report: serde_json::Value = stdout(&mut ram.dataflag("ping", &flags)).parse().unwrap();
        assert!(report["wrong"] == 0 && report["min_us"].as_f64() > Some(1900.0), "{report}");
    }
}

#[test]
fn the_launcher_prints_a_ping_that_works() {
    let ram = Ram::new();
    let mut run = Command::new(repository().join("targets/firmware/run"));
    let mut board = Process::start(run.arg("--ram").arg(&ram.path));
    let line = BufReader::new(board.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let arguments = line.strip_prefix("dataflag ").unwrap().split(' ');
    let report =
        stdout(Command::new(env!("CARGO_BIN_EXE_dataflag")).args(arguments).arg("--timeout=60"));
    assert!(report.contains(" 0 wrong bytes"), "{report}");
}

#[test]
fn messages_may_be_longer_than_its_ram() {
    let ram = Ram::new();
    let _board = ram.boot("thumbv7em", &image("thumbv7em", "echo"));
    ram.await_greeting();
    stdout(
        &mut ram.dataflag("init", &["--force", "--slots=2", "--slot-size=512K", "--protocol=tff"]),
    );
    ram.ping(Protocol::TFF, 3, 512 << 10);
}

#[test]
fn the_smallest_image_is_within_its_budget_and_works() {
    stdout(&mut Command::new(repository().join("targets/firmware/footprint/measure")));
    let elf = repository().join("target/firmware/thumbv7em-none-eabihf/release/duplex");
    let ram = Ram::new();
    let _board = ram.boot("thumbv7em", &elf);
    ram.await_greeting();
    drop(ram.endless_ping());
    ram.ping(Protocol::LINE, 100, 1000);
}

#[test]
fn the_launcher_leaves_other_files_alone() {
    let ram = Ram::new();
    std::fs::write(&ram.path, "precious").unwrap();
    let (code, said) = ram.boot("thumbv7em", &image("thumbv7em", "echo")).finish();
    assert!(code == Some(1) && said.contains("is not a board's RAM"), "{code:?}: {said}");
    assert_eq!(std::fs::read(&ram.path).unwrap(), b"precious");
}

#[test]
fn it_serves_qualify_and_then_echoes_again() {
    let ram = Ram::new();
    let _board = ram.boot("thumbv7em", &image("thumbv7em", "echo"));
    ram.await_greeting();
    ram.ping(Protocol::Auto, 10, 56);
    let report = stdout(&mut ram.dataflag("qualify", &["--time=5ms", "--timeout=60"]));
    assert!(report.contains("refute"), "{report}");
    ram.ping(Protocol::Auto, 10, 56);
}
