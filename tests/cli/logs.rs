//! `dataflag logs`, on made-up firmware: an ELF file, and RAM that the test writes as firmware would.

use crate::support::{Dir, Process, noise, until};
use dataflag::window::{Mapped, Window};
use std::io::{BufRead, BufReader, Lines};
use std::process::ChildStdout;

const BASE: u32 = 0x2000_0000;
/// Offsets in RAM.
const BLOCK: usize = 0x40;
const RINGS: usize = 0x200;
const RING_SIZE: usize = 1024;

/// Each has its place in this list, from 1, as its index.
const FORMATS: [(&str, &str); 7] = [
    ("info", "n={=u16}"),
    ("info", "list {=[?]}"),
    ("info", "at {=u64:iso8601ms}"),
    ("info", "nested {=?}"),
    ("derived", "Unit"),
    ("derived", "None|Some({=?})"),
    ("info", "{0=0..4} {0=8..20} {1=str} {2=[u8; 2]} {3=f32}"),
];

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A control block with three channels, of which the last is not set up.
fn control_block() -> Vec<u8> {
    let ring =
        |channel| [0, BASE + (RINGS + channel * RING_SIZE) as u32, RING_SIZE as u32, 0, 0, 1];
    [&b"SEGGER RTT\0\0\0\0\0\0"[..], &words(&[3, 0]), &words(&ring(0)), &words(&ring(1)), &[0; 24]]
        .concat()
}

/// An ELF file with defmt data in `encoding`, or with none and an empty control block as in C.
fn elf(encoding: Option<&str>) -> Vec<u8> {
    let mut symbols = vec![("_SEGGER_RTT".to_owned(), BASE + BLOCK as u32, 2)];
    if let Some(encoding) = encoding {
        symbols.push(("_defmt_version_ = 4".into(), 1, 0xFFF1));
        symbols.push((format!("_defmt_encoding_ = {encoding}"), 1, 0xFFF1));
        for (index, (tag, data)) in (1..).zip(FORMATS) {
            let name = serde_json::json!({
                "package": "p", "crate_name": "p", "tag": format!("defmt_{tag}"), "data": data, "disambiguator": "1",
            });
            symbols.push((name.to_string(), index, 1));
        }
    }
    let (mut table, mut names) = (vec![0; 16], vec![0]);
    for (name, value, section) in symbols {
        table.extend(words(&[names.len() as u32, value, 1, 0x11 | section << 16]));
        names.extend(name.bytes().chain([0]));
    }
    let data = if encoding.is_some() { control_block() } else { vec![0; 96] };
    let first = if encoding.is_some() { ".defmt" } else { ".other" };
    let titles = format!("\0{first}\0.data\0.symtab\0.strtab\0.shstrtab\0").into_bytes();
    // Each section's title, type, address, link and size of an entry.
    let sections = [
        ([1, 1, 0, 0, 0], vec![0; 16]),
        ([8, 1, BASE + BLOCK as u32, 0, 0], data),
        ([14, 2, 0, 4, 16], table),
        ([22, 3, 0, 0, 0], names),
        ([30, 3, 0, 0, 0], titles),
    ];
    let (mut body, mut headers) = (Vec::new(), vec![0; 40]);
    for ([title, kind, address, link, entry], bytes) in sections {
        let place = [52 + body.len() as u32, bytes.len() as u32];
        headers.extend(words(&[
            title,
            kind,
            0,
            address,
            place[0],
            place[1],
            link,
            entry / 16,
            4,
            entry,
        ]));
        body.extend(bytes);
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let front = [
        0x464C_457F,
        0x1_0101,
        0,
        0,
        0x28_0002,
        1,
        0,
        0,
        52 + body.len() as u32,
        0,
        52,
        40 << 16,
        0x5_0006,
    ];
    [words(&front), body, headers].concat()
}

/// `message` in rzCOBS, without its codes for long runs.
fn frame(message: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    for group in message.chunks(7) {
        frame.extend(group.iter().filter(|&&byte| byte != 0));
        let zeros = (0..7).filter(|&at| group.get(at).is_none_or(|&byte| byte == 0));
        frame.push(zeros.fold(0, |code, at| code | 1 << at));
        assert_ne!(frame.last(), Some(&0), "seven bytes need a zero among them");
    }
    frame.push(0);
    frame
}

struct Firmware {
    dir: Dir,
    ram: Mapped,
    rings: [Vec<u8>; 2],
    written: [usize; 2],
    counted: u16,
}

impl Firmware {
    fn new(encoding: Option<&str>) -> Self {
        let dir = Dir::new();
        dir.write("elf", &elf(encoding));
        dir.write("ram", &[0; 4096]);
        let ram = Mapped::open(dir.path("ram")).unwrap();
        ram.write(BLOCK, &control_block()).unwrap();
        let rings = [(); 2].map(|()| vec![0; RING_SIZE]);
        let mut firmware = Self { dir, ram, rings, written: [0; 2], counted: 0 };
        if encoding == Some("rzcobs") {
            firmware.write(0, &[0]);
        }
        firmware
    }

    /// Writes whatever the read position says, as defmt-rtt does.
    fn write(&mut self, channel: usize, bytes: &[u8]) {
        for &byte in bytes {
            self.rings[channel][self.written[channel] % RING_SIZE] = byte;
            self.written[channel] += 1;
        }
        self.ram.write(RINGS + channel * RING_SIZE, &self.rings[channel]).unwrap();
        self.ram.fence().unwrap();
        self.ram
            .store(BLOCK + 36 + 24 * channel, (self.written[channel] % RING_SIZE) as u32)
            .unwrap();
    }

    fn count(&mut self, messages: u16) {
        let numbers = self.counted..self.counted + messages;
        self.counted += messages;
        self.write(
            0,
            &numbers.flat_map(|n| frame(&[1, 0, n as u8, (n >> 8) as u8])).collect::<Vec<_>>(),
        );
    }

    fn logs(&self) -> String {
        self.dir.run("logs ram --elf elf").ok()
    }

    fn follow(&self, flags: &str) -> (Process, Lines<BufReader<ChildStdout>>) {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_dataflag"));
        command.current_dir(self.dir.path("")).args(["logs", "ram", "--elf", "elf", "--follow"]);
        let child = command.args(flags.split_whitespace()).stdout(std::process::Stdio::piped());
        let mut process = Process(child.spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        (process, lines)
    }

    fn await_consumed(&self, channel: usize) {
        let read = || self.ram.load(BLOCK + 40 + 24 * channel).unwrap() as usize;
        until("the log is consumed", || read() == self.written[channel] % RING_SIZE);
    }
}

#[test]
fn a_log_that_nobody_read_owns_up_to_a_loss_wherever_the_writer_stands() {
    let mut firmware = Firmware::new(Some("rzcobs"));
    firmware.count(190);
    assert_eq!(firmware.logs().lines().filter(|line| line.starts_with("INFO")).count(), 190);
    assert!(!firmware.logs().contains("LOST"));

    // The telling cases: the writer stands at the ring's start, or has put a zero there.
    let mut seen = [0; 2];
    firmware.count(100);
    while seen.contains(&0) {
        firmware.count(1);
        let cases = [firmware.written[0].is_multiple_of(RING_SIZE), firmware.rings[0][0] == 0];
        if let Some(case) = (0..2).find(|&case| cases[case] && seen[case] < 3) {
            seen[case] += 1;
            let log = firmware.logs();
            assert!(log.starts_with("LOST  older messages"), "{log}");
            // A writer that has come round to the read position leaves no whole message unread.
            let has_come_round = firmware.written[0] % RING_SIZE <= 1;
            let last = format!("n={}\n", firmware.counted - 1);
            assert!(has_come_round || log.ends_with(&last), "{log}");
        }
    }
}

#[test]
fn a_follower_owns_up_to_a_burst_and_so_does_its_successor() {
    let mut firmware = Firmware::new(Some("rzcobs"));
    let (follower, mut lines) = firmware.follow("");
    for n in 0..10 {
        firmware.count(1);
        assert_eq!(lines.next().unwrap().unwrap(), format!("INFO  n={n}"));
    }
    firmware.count(1000);
    let burst: Vec<_> =
        lines.by_ref().map(Result::unwrap).take_while(|line| line != "INFO  n=1009").collect();
    assert_eq!(burst[0], "LOST  older messages were overwritten");
    assert!(burst.contains(&"INFO  n=900".into()), "{burst:?}");

    firmware.await_consumed(0);
    drop(follower);
    firmware.count(1000);
    assert!(firmware.logs().starts_with("LOST  older messages may have been"));
}

#[test]
fn a_damaged_frame_costs_only_itself() {
    let nested = [&[4, 0][..], &[6, 0, 1].repeat(200), &[5, 0]].concat();
    let damaged: [&[u8]; 5] = [
        &[2, 0, 0xFF, 0xFF, 0xFF, 0xFF, 5, 0],
        &[2, 0, 0, 0, 0, 0x40, 5, 0],
        &[3, 0, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F],
        &[0xEE, 0],
        &nested,
    ];
    for message in damaged {
        let mut firmware = Firmware::new(Some("rzcobs"));
        firmware.write(0, &frame(message));
        firmware.count(1);
        let ended = firmware.dir.run("logs ram --elf elf");
        assert_eq!(ended.stderr, "");
        let log = ended.ok();
        assert!(
            log.starts_with("LOST  a message is damaged") && log.ends_with("\nINFO  n=0\n"),
            "{log}"
        );
    }
    let mut firmware = Firmware::new(Some("rzcobs"));
    for ring in noise(20 * 900).chunks(900) {
        firmware.write(
            0,
            &ring
                .iter()
                .map(|byte| [byte % 8, *byte][usize::from(byte % 3 == 0)])
                .collect::<Vec<_>>(),
        );
        firmware.logs();
    }
}

#[test]
fn sound_messages_pass_the_screen_in_either_encoding() {
    let messages: [&[u8]; 4] = [
        &[2, 0, 2, 0, 0, 0, 6, 0, 0, 1, 5, 0],
        &[3, 0, 0xE8, 3, 0, 0, 0, 0, 0, 0],
        &[4, 0, 5, 0],
        &[7, 0, 5, 9, 0, 0, 2, 0, 0, 0, b'h', b'i', 0, 4, 0, 0, 0xC0, 0x3F],
    ];
    let expected = "INFO  list [None, Some(Unit)]\nINFO  at 1970-01-01T00:00:01.000Z\n\
                    INFO  nested Unit\nINFO  5 9 hi [0, 4] 1.5\n";
    let (mut framed, mut raw) = (Firmware::new(Some("rzcobs")), Firmware::new(Some("raw")));
    framed.write(0, &messages.map(frame).concat());
    raw.write(0, &messages.concat());
    assert_eq!([framed.logs(), raw.logs()], [expected; 2]);
}

#[test]
fn plain_text_is_read_on_any_channel_with_or_without_an_elf_file() {
    let mut firmware = Firmware::new(None);
    firmware.write(0, b"boot\r\na\tb \x1B[2J\xFF\nprompt> ");
    firmware.write(1, b"other\n");
    assert_eq!(firmware.logs(), "boot\na\tb \\u{1b}[2J\u{FFFD}\nprompt> \n");
    let run = |flags: &str| firmware.dir.run(format!("logs ram {flags}").trim_end());
    assert_eq!(run("--base 0x20000000 --channel 1").ok(), "other\n");
    run("").fails(2, "give --elf");
    run("--base 0x20000000 --offset 256").fails(1, "found no RTT log");
    run("--elf elf --channel 2").fails(1, "has not set up channel 2");
    run("--elf elf --channel 3").fails(2, "the log has 0 to 2");
    run("--elf elf --format defmt").fails(2, "needs an ELF file that has defmt data");

    let (follower, mut lines) = firmware.follow("--channel 1");
    assert_eq!(lines.next().unwrap().unwrap(), "other");
    for n in 0..30 {
        let line = format!("{n:é>40}");
        firmware.write(1, format!("{line}\n").as_bytes());
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    drop(follower);

    firmware.write(0, &b"full\n".repeat(190));
    assert!(
        firmware
            .logs()
            .ends_with("LOST  the ring was full, so newer messages may have been dropped\n")
    );
    firmware.ram.store(BLOCK + 44, 2).unwrap();
    let blocking = firmware.dir.run("logs ram --elf elf");
    assert!(blocking.stderr.contains("this channel blocks") && blocking.code == Some(0));
    assert!(!String::from_utf8_lossy(&blocking.stdout).contains("LOST"));

    let mut mixed = Firmware::new(Some("rzcobs"));
    mixed.write(1, b"text\n");
    assert_eq!(mixed.dir.run("logs ram --elf elf --channel 1").ok(), "text\n");
}
