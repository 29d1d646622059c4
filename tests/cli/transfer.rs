//! Bytes cross between two processes.

use crate::support::{Dir, PROTOCOLS, long, noise, until};
use std::fs;

fn transfer(dir: &Dir, data: &[u8]) {
    dir.write("in", data);
    let recv = dir.start("recv w -o out");
    dir.run("send w in").ok();
    assert!(dir.read("out") == data, "the sender's exit means that all of it is there");
    recv.end().ok();
}

#[test]
fn a_large_file_crosses_on_every_protocol_in_little_memory() {
    let (dir, data) = (Dir::new(), noise(if long() { 1 << 30 } else { 48 << 20 }));
    dir.write("in", &data);
    for protocol in PROTOCOLS {
        let mut ends = ["recv w -o out", "send w in"]
            .map(|end| dir.start(&format!("{end} --protocol {protocol}")));
        let mut peak = 0;
        until("the transfer", || {
            for end in &ends {
                let status =
                    fs::read_to_string(format!("/proc/{}/status", end.0.id())).unwrap_or_default();
                let kib = status.lines().find_map(|line| {
                    line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok()
                });
                peak = peak.max(kib.unwrap_or(0u64) << 10);
            }
            ends[1].0.try_wait().unwrap().is_some()
        });
        ends.into_iter().for_each(|end| _ = end.end().ok());
        assert!(dir.read("out") == data, "{protocol}");
        #[cfg(target_os = "linux")]
        {
            let beyond = peak.saturating_sub(dir.path("w").metadata().unwrap().len());
            println!(
                "{protocol}: {} B crossed; at most {} KiB resident beyond the window",
                data.len(),
                beyond >> 10
            );
            assert!(beyond < 32 << 20);
        }
        fs::remove_file(dir.path("w")).unwrap();
    }
}

#[test]
fn awkward_data_crosses_a_two_slot_ring_and_the_epoch_wrap() {
    let epochs = [0xFFFF_FFF8u32, 0xFFFF_FFFB, 0xFFFF_FFFE, 1, 2, 3, 4];
    let flags: Vec<u8> =
        epochs.iter().flat_map(|epoch| [1000, *epoch]).flat_map(u32::to_le_bytes).collect();
    let sentinels: Vec<u8> =
        [0xFFF7_DA7Au32, 0xFFF7_DA7A ^ 0x5A5A_5A00, 0x5A5A_5A01].map(u32::to_le_bytes).concat();
    for protocol in PROTOCOLS {
        let dir = Dir::new();
        dir.run(&format!(
            "init w --protocol {protocol} --slots 2 --slot-size 1000 --start-epoch 0xFFFFFFF8"
        ))
        .ok();
        for data in [
            vec![],
            vec![7],
            vec![0; 30_001],
            vec![0xFF; 30_002],
            flags.repeat(600),
            sentinels.repeat(3000),
        ] {
            transfer(&dir, &data);
        }
        // A used window is the link's own flags, sums and masks.
        transfer(&dir, &dir.read("w").repeat(3));
    }
}

#[test]
fn stdin_reaches_stdout_with_the_sides_swapped() {
    let dir = Dir::new();
    let mut send = dir.start("send w --side B --protocol LL_128");
    send.feed(b"through pipes");
    drop(send.0.stdin.take());
    until("the window", || dir.path("w").exists());
    assert_eq!(dir.run("recv w --side a").ok(), "through pipes");
    send.end().ok();
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&dir.path("w").metadata().unwrap()) & 0o777,
        0o600
    );
}

#[test]
fn ping_verifies_an_echo_at_any_size() {
    let dir = Dir::new();
    dir.run("init w --slots 2 --slot-size 1K").ok();
    for bytes in ["0", "1", "1K", "100K"] {
        let echo = dir.start("echo w");
        assert!(
            dir.run(&format!("ping w -n 20 --bytes {bytes}"))
                .ok()
                .contains("over auto, 0 wrong bytes")
        );
        echo.end().ok();
    }
    let _echo = dir.start("echo w --keep");
    (0..3).for_each(|_| _ = dir.run("ping w -n 5").ok());
}

#[test]
fn ping_notices_an_echo_that_lies() {
    let dir = Dir::new();
    let ping = dir.start("ping w -n 1");
    let (mut tx, mut rx) = dataflag::Options::new().open(dir.path("w"), dataflag::Side::B).unwrap();
    let mut message = rx.recv_vec().unwrap();
    message[55] ^= 1;
    tx.send(&message).unwrap();
    ping.end().fails(4, "1 bytes came back wrong");
}

#[test]
fn the_inboxes_can_be_two_files() {
    let dir = Dir::new();
    dir.run("init a --peer-window b --protocol sentinel").ok();
    let echo = dir.start("echo b --peer-window a");
    dir.run("ping a --peer-window b -n 10").ok();
    echo.end().ok();
}
