//! Real faults on mapped files.

use crate::support::{Dir, PROTOCOLS, Process, long, noise, until};
use dataflag::core::link::{Header, Status};
use dataflag::window::{Mapped, Window};
use rustix::process::{Pid, Signal, kill_process};
use std::time::{Duration, Instant};
use std::{fs, io::Write, os::unix::fs::FileExt, thread};

fn signal(process: &Process, signal: Signal) {
    kill_process(Pid::from_child(&process.0), signal).unwrap();
}

/// The state of one side of the link `w`.
fn status(dir: &Dir, side: usize) -> Option<Status> {
    let window = Mapped::open(dir.path("w")).ok()?;
    let size = Header::read(&window).ok()?.layout.inbox_size();
    Status::read(&window.part(side * size, size)?).ok()
}

/// The nonce that the peer of `side` last greeted it with.
fn hello(dir: &Dir, side: usize) -> u32 {
    let inbox = status(dir, side).map(|status| side * status.header.layout.inbox_size());
    inbox.map_or(0, |inbox| Mapped::open(dir.path("w")).unwrap().load(inbox + 256).unwrap())
}

/// Starts `line` as `side`, and waits until it has greeted.
fn start_waiting(dir: &Dir, side: usize, line: &str) -> Process {
    let (before, process) = (hello(dir, 1 - side), dir.start(line));
    until("a greeting", || hello(dir, 1 - side) != before);
    process
}

#[test]
fn either_end_can_be_killed_at_any_moment() {
    const LINES: [&str; 2] = ["send w in", "recv w -o out"];
    let (dir, data, kills) = (Dir::new(), noise(6 << 20), if long() { 1000 } else { 90 });
    dir.write("in", &data);
    let (mut slowest, mut unseen, mut reported, mut finished) = (Duration::ZERO, 0, 0, 0);
    let mut span = Duration::ZERO;
    for round in 0..kills {
        if round % 10 == 0 {
            // This also shows that the file works after every kill so far.
            dir.run(&format!("init w --protocol {} --slots 4", PROTOCOLS[round / 10 % 9])).ok();
            let (recv, start) = (start_waiting(&dir, 1, LINES[1]), Instant::now());
            dir.run(LINES[0]).ok();
            span = start.elapsed();
            assert!(recv.end().ok().is_empty() && dir.read("out") == data);
        }
        let _ = fs::remove_file(dir.path("out"));
        let side = round % 2;
        let survivor = start_waiting(&dir, side, LINES[side]);
        let (before, mut victim) = (hello(&dir, side), dir.start(LINES[1 - side]));
        // Squaring puts more of the moments in the set-up.
        thread::sleep(span.mul_f64(((round * 61 % 101) as f64 / 100.0).powi(2)));
        victim.0.kill().unwrap();
        let (victim, killed) = (victim.end(), Instant::now());

        // A victim that died before its first word never was, and the survivor waits for another.
        let never_was = hello(&dir, side) == before;
        let stand_in = never_was.then(|| dir.start(LINES[1 - side]));
        let ended = survivor.end();
        if let Some(stand_in) = stand_in {
            stand_in.end().ok();
            assert_eq!(ended.code, Some(0), "{}", ended.stderr);
            unseen += 1;
        } else if ended.code == Some(0) {
            finished += 1;
        } else {
            (slowest, reported) = (slowest.max(killed.elapsed()), reported + 1);
        }
        let out = fs::read(dir.path("out")).unwrap_or_default();
        assert!(data.starts_with(&out), "the output is no true prefix");
        assert!(out.len() == data.len() || ended.code != Some(0) && victim.code != Some(0));
        if ended.code != Some(0) {
            ended.fails(3, "the peer is gone");
        }
    }
    println!(
        "{kills} kills: {reported} reported, the slowest after {slowest:?}; {unseen} before the victim's first word; {finished} after the last byte"
    );
    assert!(reported > 0);
}

#[test]
fn a_sender_that_waits_for_input_notices_a_dead_receiver() {
    let dir = Dir::new();
    let [send, recv] = dir.start_stream("");
    drop(recv);
    send.end().fails(3, "the peer is gone");
}

#[test]
fn a_stopped_peer_gives_a_timeout_that_names_what_was_awaited() {
    let dir = Dir::new();
    let [send, recv] = dir.start_stream(" --timeout 3s");
    signal(&send, Signal::STOP);
    recv.end()
        .fails(3, "waiting for message 1 from side a in slot 1: block 0 holds epoch 0, expected 2");
    drop(send);

    let mut send = start_waiting(&dir, 0, "send w --timeout 3s");
    let recv = dir.start("recv w -o /dev/null");
    until("the session", || status(&dir, 0).is_some_and(|status| status.session.is_some()));
    signal(&recv, Signal::STOP);
    until("the stop", || {
        fs::read_to_string(format!("/proc/{}/stat", recv.0.id())).unwrap().contains(") T ")
    });
    send.feed(b"x");
    drop(send.0.stdin.take());
    send.end().fails(3, "waiting for side b to consume message 0 in slot 0");
}

#[test]
fn a_taken_end_and_a_link_in_use_are_not_disturbed() {
    let dir = Dir::new();
    let [mut send, recv] = dir.start_stream("");
    dir.run("send w").fails(2, "side a of");
    dir.run("recv w -o out").fails(2, "is already in use");
    dir.run("init w").fails(2, "in use");
    send.feed(b"b");
    drop(send.0.stdin.take());
    assert_eq!(
        (send.end().ok(), recv.end().ok(), dir.read("out")),
        (String::new(), String::new(), b"ab".into())
    );
}

#[test]
fn two_that_race_to_create_a_window_agree() {
    for _ in 0..40 {
        let dir = Dir::new();
        let ends = ["echo w", "ping w -n 1"].map(|line| dir.start(line));
        ends.into_iter().for_each(|end| _ = end.end().ok());
        assert_eq!(dir.names(), ["w"]);
    }
}

fn wipe(dir: &Dir, byte: u8) {
    let file = fs::File::options().write(true).open(dir.path("w")).unwrap();
    file.write_all_at(&vec![byte; file.metadata().unwrap().len() as usize], 0).unwrap();
}

#[test]
fn a_wiped_window_is_an_error_and_never_data() {
    for (protocol, (byte, why)) in
        PROTOCOLS.into_iter().flat_map(|p| [(p, (0, "wiped")), (p, (0xFF, "link down"))])
    {
        let dir = Dir::new();
        let [mut send, recv] = dir.start_stream(&format!(" --protocol {protocol}"));
        let mut input = send.0.stdin.take().unwrap();
        let feeder = thread::spawn(move || while input.write_all(&[b'a'; 1 << 16]).is_ok() {});
        until("a stream", || dir.path("out").metadata().unwrap().len() > 1 << 20);
        wipe(&dir, byte);
        assert_eq!([send.end().code, recv.end().code], [Some(3); 2]);
        feeder.join().unwrap();
        assert!(dir.read("out").iter().all(|&byte| byte == b'a'), "{protocol}");

        dir.run("init w --force").ok();
        let waiting = start_waiting(&dir, 1, "echo w");
        wipe(&dir, byte);
        waiting.end().fails(3, why);
    }
}

#[test]
fn a_window_that_is_replaced_or_truncated_is_an_error() {
    let dir = Dir::new();
    let waiting = start_waiting(&dir, 1, "echo w");
    fs::remove_file(dir.path("w")).unwrap();
    dir.run("init w").ok();
    waiting.end().fails(1, "was deleted or replaced");

    let waiting = start_waiting(&dir, 1, "echo w");
    dir.write("w", b"");
    waiting.end().fails(1, "truncated");
}

#[test]
fn a_receiver_whose_output_fails_makes_the_sender_fail() {
    let dir = Dir::new();
    dir.write("in", b"small enough to be consumed at once");
    let recv = dir.start("recv w -o /dev/full");
    dir.run("send w in").fails(3, "the receiver could not write its output");
    recv.end().fails(1, "No space left");
}

#[test]
fn an_interrupt_or_a_kill_leaves_no_process_and_no_file() {
    for (how, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let dir = Dir::new();
        let bench = dir.start("bench pingpong -b 8 -e 8 -n 1000G");
        let list = format!("/proc/{0}/task/{0}/children", bench.0.id());
        let children = || fs::read_to_string(&list).unwrap();
        until("both ranks", || children().split_whitespace().count() == 2);
        let ranks = children();
        signal(&bench, how);
        assert_eq!(bench.end().code, code);
        for rank in ranks.split_whitespace() {
            let stat = || fs::read_to_string(format!("/proc/{rank}/stat"));
            until("a rank to end", || stat().ok().is_none_or(|stat| stat.contains(") Z ")));
        }
        assert_eq!(dir.names(), [""; 0]);
    }
}
