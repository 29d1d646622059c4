//! Bad input gets one line and its exit code, and damages nothing.

use crate::support::{Dir, noise};

#[test]
fn a_file_that_is_not_a_window_is_left_alone() {
    let dir = Dir::new();
    dir.run("init good").ok();
    let window = dir.read("good");
    let damaged = |at: usize| [&window[..at], &[!window[at]], &window[at + 1..]].concat();
    let cases = [
        (noise(5000), "not a dataflag window"),
        (vec![0; 5000], "not a dataflag window"),
        (vec![0xFF; 5000], "all ones"),
        (vec![], "too short"),
        (b"notes".into(), "too short"),
        (window[..window.len() - 512].into(), "too short"),
        (damaged(17), "damaged"),
        (damaged(window.len() / 2 + 17), "damaged"),
    ];
    for (content, why) in cases {
        dir.write("w", &content);
        for line in ["send w good", "recv w -o out", "echo w", "ping w"] {
            dir.run(line).fails(1, why);
        }
        if !content.starts_with(&window[..64]) {
            dir.run("init w").fails(1, why);
        }
        assert!(dir.read("w") == content && dir.names() == ["good", "w"]);
    }
    dir.write("w", b"notes");
    dir.run("init w --force").ok();
    dir.run("ping w --timeout 10ms").fails(3, "timed out waiting for side b to attach");
    dir.run("ping .").fails(1, "not a regular file");
}

#[test]
fn init_leaves_alone_what_follows_a_link_in_an_image() {
    let dir = Dir::new();
    dir.run("init ram --protocol line --slots 4 --slot-size 256").ok();
    let image = [dir.read("ram"), noise(60_000)].concat();
    dir.write("ram", &image);
    assert!(dir.run("init ram").ok().contains("line link, 4 slots of 256 B"));
    dir.run("init ram --protocol auto").fails(2, "the link there has 4096 B");
    assert!(dir.read("ram") == image);
    dir.run("init ram --protocol auto --force").ok();
}

#[test]
fn swapped_arguments_damage_nothing() {
    let dir = Dir::new();
    dir.write("in", &noise(5000));
    dir.run("send in w").fails(1, "cannot open w");
    dir.run("init w").ok();
    let window = dir.read("w");
    dir.run("send in w").fails(1, "in: not a dataflag window");
    dir.run("recv out -o w").fails(2, "w is a window");
    dir.run("recv new -o new").fails(2, "new is a window");
    dir.run("send w w").fails(2, "w is a window");
    assert!(dir.read("in") == noise(5000) && dir.read("w") == window && dir.names() == ["in", "w"]);
}

#[test]
fn a_wrong_setting_is_refused_before_anything_is_made() {
    let dir = Dir::new();
    for (line, why) in [
        ("init w --protocol tcp", "choose from ll, line"),
        ("init w --slot-size 4X", "expected a size"),
        ("init w --slots 0", "at least 1"),
        ("init w --slots 4097", "slots must be from 1 to 4096"),
        ("init w --slot-size 65M", "slot size must be from 1 to 67108864"),
        ("init w --slots 4096 --slot-size 1M", "must be from 32 to 1073741824"),
        ("init w --start-epoch 0", "start epoch must be from 1"),
        ("init w --protocol signal --order none", "sound here: ll, checksum, sentinel, auto"),
        ("ping w --protocol tff --order fenced", "needs 512 B atomic or ordered writes"),
        ("ping w --atomic 24", "power of two"),
        ("ping w --timeout soon", "expected a time"),
        ("ping w --side c", "choose from a, b"),
        ("ping w --bytes 2G", "at most"),
        ("echo sim:", "sim:"),
        ("bench pingpong -b 9 -e 8", "must ascend"),
        ("bench pingpong -b 1 -e 1G -i 1", "at most 10000 sizes"),
        ("bench pingpong --protocol floor -b 64", "at most 56 B"),
        ("bench pingpang", "choose from pingpong"),
        ("frobnicate", "unrecognized subcommand"),
    ] {
        dir.run(line).fails(2, why);
    }
    dir.run("init no/w").fails(1, "cannot create no/w");
    dir.run("recv w -o no/out").fails(1, "directory does not exist");
    dir.run("send w \x1b[2J").fails(1, "cannot open \\u{1b}[2J");
    assert_eq!(dir.names(), [""; 0]);
}

#[test]
fn a_mismatch_names_both_values_and_keeps_the_output() {
    let dir = Dir::new();
    dir.write("out", b"precious");
    dir.run("init w --protocol line --slots 4").ok();
    dir.run("recv w -o out --protocol tff").fails(2, "this end wants tff, but the window has line");
    dir.run("recv w -o out --slots 8").fails(2, "this end wants 8, but the window has 4");
    dir.run("recv w -o out --timeout 0.01").fails(3, "side a to attach");
    assert_eq!(dir.read("out"), b"precious");
}

#[cfg(unix)]
#[test]
fn a_disk_without_room_leaves_no_half_made_window() {
    let dir = Dir::new();
    dir.run("init small --slots 1 --slot-size 8").ok();
    let small = dir.read("small");
    for window in ["w", "small"] {
        dir.shell(&format!("ulimit -f 32; exec $0 init {window}")).fails(1, "too large");
    }
    assert!(dir.names() == ["small"] && dir.read("small") == small);
}
