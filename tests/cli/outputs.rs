//! No command destroys a user's data, or loses it without a word.

use crate::support::{Dir, Process, noise, until};
use rustix::process::{Pid, Signal, kill_process};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::{fs, process::Command};

fn drafts(dir: &Dir) -> Vec<String> {
    dir.names().into_iter().filter(|name| name.ends_with(".partial")).collect()
}

/// Starts a transfer over the file `out`, and waits until its first bytes are in the draft.
fn start_replacing(dir: &Dir) -> (Process, Process, String) {
    dir.write("out", b"precious");
    let (mut send, recv) = (dir.start("send w"), dir.start("recv w -o out"));
    send.feed(b"new");
    until("the draft", || drafts(dir).first().is_some_and(|draft| dir.read(draft) == b"new"));
    (send, recv, drafts(dir).remove(0))
}

#[test]
fn a_file_that_is_sent_onto_itself_stays_whole() {
    let (dir, data) = (Dir::new(), noise(5 << 20));
    dir.write("f", &data);
    fs::set_permissions(dir.path("f"), fs::Permissions::from_mode(0o751)).unwrap();
    symlink("f", dir.path("name")).unwrap();
    let recv = dir.start("recv w -o name");
    dir.run("send w f").ok();
    recv.end().ok();
    assert!(dir.read("f") == data && dir.path("name").is_symlink());
    assert_eq!(dir.path("f").metadata().unwrap().permissions().mode() & 0o777, 0o751);
    assert_eq!(dir.names(), ["f", "name", "w"]);
}

#[test]
fn a_failed_transfer_keeps_the_old_file_and_names_what_arrived() {
    let dir = Dir::new();
    let (send, recv, draft) = start_replacing(&dir);
    drop(send);
    recv.end().fails(3, &format!("{draft} has the first 3 B"));
    assert_eq!([dir.read("out"), dir.read(&draft)], [&b"precious"[..], b"new"]);

    let [send, recv] = dir.start_stream("");
    drop(send);
    recv.end().fails(3, "out has only the first 1 B");
}

#[test]
fn so_does_an_interrupted_one() {
    let dir = Dir::new();
    let (send, recv, draft) = start_replacing(&dir);
    kill_process(Pid::from_child(&recv.0), Signal::TERM).unwrap();
    recv.end().fails(143, &draft);
    assert_eq!(send.end().code, Some(3));
    assert_eq!(dir.read("out"), b"precious");
}

#[test]
fn a_result_that_does_not_fit_leaves_the_old_file() {
    let dir = Dir::new();
    dir.run("bench pingpong -b 8 -e 64 -n 10 -w 1 -J r.json").ok();
    dir.write("old.svg", b"precious");
    dir.shell("ulimit -f 1; exec $0 plot r.json -o old.svg").fails(1, "too large");
    assert_eq!(dir.read("old.svg"), b"precious");
    assert_eq!(dir.names(), ["old.svg", "r.json"]);
}

#[test]
fn no_output_flag_replaces_a_window() {
    let dir = Dir::new();
    dir.run("bench pingpong -b 8 -e 64 -n 10 -w 1 -J r.json").ok();
    dir.run("init link").ok();
    dir.run("init other").ok();
    let _rank = dataflag::group::Group::join(dir.path("group"), 0, 1).unwrap();
    // Only its lock shows that this file holds a link.
    dir.write("image", &vec![7; 1 << 20]);
    dir.run("init image --offset 64K --slots 2 --slot-size 64 --force").ok();
    let _echo = dir.start("echo image --offset 64K --keep");
    dir.run("ping image --offset 64K -n 1").ok();

    for (window, why) in [("link", "is a window"), ("group", "is a window"), ("image", "in use")] {
        let before = dir.read(window)[..64].to_vec();
        for line in ["plot r.json -o", "bench barrier -n 1 -J", "recv other --timeout 1 -o"] {
            dir.run(&format!("{line} {window}")).fails(2, why);
        }
        assert_eq!(dir.read(window)[..64], before);
    }
    dir.run("dump other --interval 1ms --force -o image").fails(2, "in use");
    dir.run("bench barrier -n 1 --window new -J ./new").fails(2, "the window itself");
}

#[test]
fn a_closed_stream_is_an_error() {
    let dir = Dir::new();
    dir.shell("$0 recv w >&-").fails(1, "stdout: it is closed");
    dir.shell("$0 recv w 1</dev/null").fails(1, "stdout: it is closed");
    dir.shell("$0 send w <&-").fails(1, "stdin: it is closed");
    dir.shell("$0 init w >&-").fails(1, "stdout: it is closed");
    dir.shell("$0 dump w -o - >&-").fails(1, "stdout: it is closed");
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let dir = Dir::new();
    dir.run("init w").ok();
    let unread = |line: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_dataflag"));
        command.current_dir(dir.path("")).args(line.split(' ')).stdout(writer);
        let ended = command.output().unwrap();
        (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
    };
    for line in ["inspect w --interval 1ms", "completions bash", "--help"] {
        assert_eq!(unread(line), (Some(0), String::new()), "{line}");
    }
    fs::File::create(dir.path("huge")).unwrap().set_len(1 << 30).unwrap();
    assert_eq!(unread("peek huge -w 8 -n 1G"), (Some(141), String::new()));
}

#[test]
fn qualify_can_be_interrupted_whatever_its_times() {
    let dir = Dir::new();
    let qualify = dir.start("qualify w --time 18000000000000000000");
    let helper = format!("/proc/{0}/task/{0}/children", qualify.0.id());
    until("its helper", || !fs::read_to_string(&helper).unwrap().is_empty());
    kill_process(Pid::from_child(&qualify.0), Signal::TERM).unwrap();
    assert_eq!(qualify.end().code, Some(143));
}

#[test]
fn the_first_process_of_a_container_ends_on_request() {
    let dir = Dir::new();
    if dir.shell("unshare -Urpf true").code != Some(0) {
        // Past the harness, which would hide it.
        let note = b"NOT RUN: the test as process 1, since namespaces are not permitted here\n";
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    }
    let arguments =
        ["-Urpf", "--kill-child", env!("CARGO_BIN_EXE_dataflag"), "echo", "w", "--keep"];
    let outer = dir.spawn(Command::new("unshare").args(arguments));
    dir.run("ping w -n 1").ok();
    let inner = fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.0.id())).unwrap();
    kill_process(Pid::from_raw(inner.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    assert_eq!(outer.end().code, Some(143));
}

#[test]
fn an_error_from_main_shows_its_message() {
    let error = dataflag::Options::new().open("/no/such/folder/w", dataflag::Side::A).unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
}

#[test]
fn results_and_plots_get_the_mode_that_the_umask_gives() {
    let dir = Dir::new();
    dir.shell("umask 027; $0 bench all_reduce -e 8 -n 1 -J results && $0 plot results -o plot")
        .ok();
    for name in ["results", "plot"] {
        assert_eq!(dir.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}
