//! `peek`, `poke`, `dump`, `list`, `watch` and `completions`.

use crate::scenes::{Scene, stage};
use crate::{command, outcome, run};
use dataflag::window::{AnyWindow, Mapped, Width};
use std::fs;

#[test]
fn peek_reads_what_poke_wrote_at_each_width() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path();
    fs::write(path, [0; 32]).unwrap();
    run("poke", path, "0 0x1122334455667788 -w 64").ok();
    run("poke", path, "4 0x61626364 7 --offset 4").ok();
    run("poke", path, "0x12 0xBEEF -w 16").ok();
    run("poke", path, "0x15 65 66 -w 8").ok();
    assert_eq!(
        fs::read(path).unwrap()[..24],
        *b"\x88wfUD3\x22\x11dcba\x07\0\0\0\0\0\xEF\xBE\0AB\0"
    );

    assert_eq!(run("peek", path, "").ok(), "0x55667788\n");
    assert_eq!(run("peek", path, "8 -w 64").ok(), "0x0000000761626364\n");
    assert_eq!(run("peek", path, "0x13 -w 8").ok(), "0xbe\n");
    assert_eq!(
        run("peek", path, "4 -n 5").ok(),
        "00000004: 11223344 61626364 00000007 beef0000  |D3\".dcba........|\n\
         00000014: 00424100                             |.AB.|\n"
    );
}

#[test]
fn a_poke_that_is_refused_writes_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path();
    fs::write(path, [0; 16]).unwrap();
    run("poke", path, "8 1 2 3").refused(1, "past its end");
    run("poke", path, "0 1 256 -w 8").refused(2, "does not fit in 8 bits");
    run("poke", path, "2 1").refused(2, "aligned");
    run("poke", path, "0 1 -w 64 --offset 4").refused(2, "aligned");
    run("poke", path, "0 1 -w 24").refused(2, "8, 16, 32, 64");
    run("poke", path, "0 1 --speed 100").refused(2, "need a probe");
    run("peek", path, "0xFFFFFFFFFFFFFFFC -n 2").refused(2, "too large");
    assert_eq!(fs::read(path).unwrap(), [0; 16]);
    run("peek", path.with_extension("missing"), "").refused(1, "cannot open");
}

#[test]
fn dump_replaces_only_dumps() {
    let scene = Scene::small();
    let other = scene.path.with_extension("out");
    let dump = |to, flags| {
        outcome(command("dump", &scene.path, flags).args(["--interval=1ms", "-o"]).arg(to))
    };
    fs::write(&other, "precious").unwrap();
    dump(&other, "").refused(1, "--force");
    assert_eq!(fs::read(&other).unwrap(), b"precious");
    dump(&other, "--force").ok();
    dump(&other, "").ok();
    dump(&scene.path, "--force").refused(2, "the window itself");
}

#[test]
fn a_dump_is_not_taken_for_a_link() {
    let scene = Scene::small();
    let dump = scene.path.with_extension("dump");
    outcome(command("dump", &scene.path, "--interval=1ms -o").arg(&dump)).ok();
    let before = fs::read(&dump).unwrap();
    for name in ["ping", "echo", "qualify"] {
        run(name, &dump, "--timeout 1ms").refused(1, "is a dump");
    }
    run("init", &dump, "").refused(1, "is a dump");
    assert_eq!(fs::read(&dump).unwrap(), before);
}

#[test]
fn list_shows_links_and_who_uses_them() {
    let scene = stage("never-attached");
    let folder = scene.path.parent().unwrap();
    fs::write(folder.join("other"), [1; 1024]).unwrap();
    let expected = serde_json::json!([{
        "kind": "file", "offset": 0,
        "window": scene.path,
        "size": 2048,
        "description": "link: line, 4 slots of 112 B; side a in use",
    }]);
    assert_eq!(run("list", folder, "--json").json()["windows"], expected);
}

#[cfg(unix)]
#[test]
fn neither_contents_nor_names_reach_the_terminal_as_escapes() {
    const ESCAPES: &str = "\x1b[2J\x1b]0;title\x07\u{9b}31m\r";
    let scene = Scene::small();
    let folder = scene.path.parent().unwrap();
    let (link, junk) =
        (folder.join(format!("link{ESCAPES}")), folder.join(format!("junk{ESCAPES}")));
    fs::copy(&scene.path, &link).unwrap();
    fs::write(&junk, ESCAPES.repeat(64)).unwrap();
    for (outcome, shown) in [
        (run("list", folder, ""), "link\\u{1b}[2J"),
        (run("peek", &junk, "-n 64 -w 8"), "|.[2J.]0;title..."),
        (run("inspect", &junk, ""), "0x4a325b1b"),
        (run("peek", &junk, "1M"), "junk\\u{1b}[2J"),
        (run("qualify", &junk, ""), "junk\\u{1b}[2J"),
    ] {
        let text = outcome.stdout + &outcome.stderr;
        assert!(text.contains(shown), "{text:?}");
        assert!(!text.chars().any(|c| c.is_control() && c != '\n'), "{text:?}");
    }
}

#[test]
fn watch_wants_a_terminal() {
    run("watch", &Scene::small().path, "").refused(2, "needs a terminal");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "elvish", "PowerShell"] {
        let script = run("completions", shell, "").ok();
        assert!(script.contains("qualify") && script.contains("peer-window"), "{shell}");
    }
    run("completions", "cmd", "").refused(2, "bash");
}

#[test]
fn a_window_that_is_open_for_reading_refuses_a_poke() {
    let mut selection = dataflag::window::OpenOptions::default();
    selection.read_only = true;
    let scene = Scene::small();
    let window = AnyWindow::File(Mapped::open_part(&scene.path, &selection).unwrap());
    assert!(window.poke(0, Width::Byte, 0).is_err() && window.poke(0, Width::Word, 0).is_err());
    assert_eq!(window.peek(1, Width::Byte).unwrap(), u64::from(b'F'));
}
