//! `dataflag logs`.

use crate::board::{Process, Ram, TARGETS, image, stdout};
use dataflag::Protocol;
use std::io::{BufRead, BufReader};
use std::{fs, path::Path};

/// The exit code and the one line of a `logs` that fails.
fn refusal(ram: &Ram, elf: &Path, flags: &[&str]) -> (Option<i32>, String) {
    let (code, said) = Process::start(ram.dataflag("logs", flags).arg("--elf").arg(elf)).finish();
    assert_eq!(said.lines().count(), 1, "{said}");
    (code, said)
}

#[test]
fn decodes_every_target_without_writing() {
    for target in TARGETS {
        let (ram, elf) = (Ram::new(), image(target, "echo"));
        let board = ram.boot(target, &elf);
        ram.await_greeting();
        ram.ping(Protocol::Auto, 7, 8);
        ram.await_log(&elf, "the peer closed after 7 messages");
        drop(board);

        let before = fs::read(&ram.path).unwrap();
        let log = ram.await_log(&elf, "INFO");
        assert!(log.starts_with("INFO  echo: auto, 4 slots  (echo.rs:"), "{log}");
        assert!(before == fs::read(&ram.path).unwrap());
    }
}

#[test]
fn follows_a_log_round_its_ring_and_through_a_reset() {
    let (ram, elf) = (Ram::new(), image("thumbv7em", "echo"));
    let board = ram.boot("thumbv7em", &elf);
    ram.await_greeting();
    let flags = ["--follow", "--json", "--base=0x21000000", "--offset=8M", "--elf"];
    let mut logs = Process::start(ram.dataflag("logs", &flags).arg(&elf));
    let mut lines = BufReader::new(logs.0.stdout.take().unwrap()).lines();
    let mut expect = |text: &str| loop {
        let entry: serde_json::Value = lines.next().unwrap().unwrap().parse().unwrap();
        assert_ne!(entry["level"], "lost");
        if entry["text"] == text {
            break;
        }
    };
    expect("echo: auto, 4 slots");
    for count in 1..100 {
        ram.ping(Protocol::Auto, count, 8);
        expect(&format!("the peer closed after {count} messages"));
    }
    drop(board);
    let _board = ram.boot("thumbv7em", &elf);
    expect("echo: auto, 4 slots");
}

#[test]
fn shows_the_newest_of_a_log_that_nobody_read() {
    let (ram, elf) = (Ram::new(), image("thumbv7em", "echo"));
    let _board = ram.boot("thumbv7em", &elf);
    ram.await_greeting();
    (1..=100).for_each(|count| ram.ping(Protocol::Auto, count, 8));
    let log = ram.await_log(&elf, "after 100 messages");
    assert!(log.starts_with("LOST  older messages") && log.contains("after 70 messages"), "{log}");
    assert!(!log.contains("damaged"), "{log}");
}

#[test]
fn refuses_what_it_cannot_decode_and_keeps_text_text() {
    let (ram, elf) = (Ram::new(), image("thumbv7em", "echo"));
    let board = ram.boot("thumbv7em", &elf);
    ram.await_greeting();
    drop(board);

    for (elf, flags, code, text) in [
        (&*image("riscv32imac", "echo"), &[][..], 1, "found no log of this firmware"),
        (&ram.path, &[], 1, "is not an ELF file"),
        (Path::new("/no/such/file"), &[], 1, "cannot read /no/such/file"),
        (&elf, &["--size=1M"], 1, "found no log of this firmware"),
        (&elf, &["--base=0x80000000"], 2, "which the window does not reach"),
    ] {
        let (seen, said) = refusal(&ram, elf, flags);
        assert!(seen == Some(code) && said.contains(text), "{seen:?}: {said}");
    }

    // The encoding keeps a string's bytes in order, with one of its own among them here and there.
    let mut memory = fs::read(&ram.path).unwrap();
    let find = |memory: &[u8], bytes: &[u8]| memory.windows(bytes.len()).position(|it| it == bytes);
    let block = find(&memory, b"SEGGER RTT").unwrap();
    let ring = (ram.word(block as u64 + 28) - 0x2100_0000) as usize;
    let name = ring + find(&memory[ring..ring + 32], b"a").unwrap();
    memory[name] = 0x1B;
    fs::write(&ram.path, &memory).unwrap();
    let log = stdout(ram.dataflag("logs", &["--elf"]).arg(&elf));
    assert!(log.contains(r"echo: \u{1b}uto") && !log.contains('\x1B'), "{log}");

    memory[block + 36..][..4].fill(0x7F);
    fs::write(&ram.path, &memory).unwrap();
    assert!(refusal(&ram, &elf, &[]).1.contains("control block is damaged"));
}
