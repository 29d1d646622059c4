//! Several links in one file, which stands for a BAR.

use crate::support::{Dir, until};
use dataflag::core::{group, link};
use dataflag::window::{Mapped, Window};
use dataflag::{Layout, Protocol, Side};

const SMALL: &str = "--protocol line --slots 2 --slot-size 56";
const LARGE: &str = "--slots 8 --slot-size 16K";
const LAYOUT: Layout = Layout::new(Protocol::LINE, 2, 56);

/// A file with a link of 2 KiB at each of `offsets`.
fn memory(offsets: &[usize]) -> Dir {
    let dir = Dir::new();
    dir.write("bar", &vec![0; 1 << 20]);
    for offset in offsets {
        dir.run(&format!("init bar --offset {offset} {SMALL} --force")).ok();
    }
    dir
}

fn part(dir: &Dir, offset: usize) -> Mapped {
    Mapped::open(dir.path("bar")).unwrap().part(offset, (1 << 20) - offset).unwrap()
}

#[test]
fn no_format_reaches_a_neighbour() {
    let dir = memory(&[0, 0x1004, 0x8000]);
    let ranks = group::Layout::new(2, Protocol::LINE).with_slots(2, 512);
    group::format(&part(&dir, 0x4_0000), &ranks).unwrap();
    link::format_inbox(&part(&dir, 0xF_0000), Side::B, &LAYOUT).unwrap();
    let before = dir.read("bar");
    for (place, neighbour) in [
        (format!("bar {LARGE}"), "0x1004"),
        (format!("bar --offset 0x1004 {LARGE}"), "0x8000"),
        (format!("bar --offset 0x7F00 {SMALL}"), "0x8000"),
        (format!("bar --offset 0x8004 {SMALL}"), "0x8000"),
        (format!("bar --offset 0x8400 {SMALL}"), "0x8000"),
        (format!("bar --offset 0x87FC {SMALL}"), "0x8000"),
        (format!("bar --offset 0x3FF00 {SMALL}"), "0x40000"),
        (format!("bar --offset 0x40100 {SMALL}"), "0x40000"),
        (format!("bar --offset 0xEFF00 {SMALL}"), "0xf0000"),
        (format!("inbox --peer-window bar --peer-offset 0x8200 {SMALL}"), "0x8000"),
    ] {
        for force in ["", " --force"] {
            dir.run(&format!("init {place}{force}"))
                .fails(2, &format!("neighbour at {neighbour} "));
        }
    }
    dir.run(&format!("init bar --peer-window bar --peer-offset 512 {SMALL}")).fails(2, "overlap");
    assert!(dir.read("bar") == before);

    for offset in [0x7800, 0x8800, 0x8000] {
        dir.run(&format!("init bar --offset {offset} {SMALL} --force")).ok();
    }
    dir.run(&format!("init bar {LARGE} --ignore-neighbours")).ok();
}

#[test]
fn a_file_does_not_grow_over_a_live_link() {
    let dir = memory(&[0x1000]);
    let _echo = dir.start("echo bar --offset 0x1000");
    until("the echo", || dir.run("list bar").ok().contains("side b in use"));
    dir.run("init bar --force").fails(2, "neighbour at 0x1000 ");
    assert_eq!(dir.read("bar").len(), 1 << 20);
    dir.run("ping bar --offset 0x1000 -n 3 --bytes 8").ok();
}

#[test]
fn what_follows_a_lone_inbox_is_left_alone() {
    let dir = memory(&[0x8000]);
    let lone = Layout::new(Protocol::LINE, 504, 56);
    assert_eq!(lone.inbox_size(), 0x8000);
    link::format_inbox(&part(&dir, 0), Side::A, &lone).unwrap();
    dir.run(&format!("init bar {SMALL}")).ok();
    link::Header::read_link(&part(&dir, 0x8000)).unwrap();
}

#[test]
fn a_links_own_remains_are_no_neighbour() {
    let dir = memory(&[0]);
    // A message that holds a header, and then a format that was cut short.
    part(&dir, 0).write(0x600, &dir.read("bar")[..64]).unwrap();
    part(&dir, 0).store(0, 0).unwrap();
    dir.run(&format!("init bar --size 1M {LARGE} --force")).ok();
}

#[test]
fn list_and_inspect_find_every_link() {
    let dir = memory(&[0x100, 0x900, 0x2_0004]);
    for place in [".", "bar"] {
        let listed = dir.run(&format!("list {place} --json")).ok();
        let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
        let offsets: Vec<_> =
            listed["windows"].as_array().unwrap().iter().map(|row| &row["offset"]).collect();
        assert_eq!(offsets, [0x100, 0x900, 0x2_0004]);
    }
    assert!(dir.run("list bar").ok().contains("bar --offset 0x20004"));
    let text = String::from_utf8(dir.run("inspect bar --interval 1ms").stdout).unwrap();
    assert_eq!(text.matches("2 slots").count(), 3, "{text}");
    let json = dir.run("inspect bar --interval 1ms --json").stdout;
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    assert_eq!([&json["offset"], &json["others"][1]["offset"]], [0x100, 0x2_0004]);
}
