//! Seeing the traffic: `call`, `inspect --slot` and `--capture`.

use crate::support::{Dir, noise};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption::Flags;
use pcap_file::pcapng::{Block, PcapNgParser};

const RECEIVED: u32 = 1;
const SENT: u32 = 2;

/// The direction and the bytes of each packet in a capture.
fn packets(mut file: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let mut parser;
    (file, parser) = PcapNgParser::new(file).unwrap();
    let mut packets = Vec::new();
    while !file.is_empty() {
        let block;
        (file, block) = parser.next_block(file).unwrap();
        if let Block::EnhancedPacket(packet) = block {
            let [Flags(direction)] = packet.options[..] else { panic!("{packet:?}") };
            packets.push((direction, packet.data.into_owned()));
        }
    }
    packets
}

#[test]
fn call_prints_the_reply_as_the_message_was_given() {
    let dir = Dir::new();
    dir.run("init w --protocol line --slots 2 --slot-size 300").ok();
    let _echo = dir.start("echo --keep w");
    assert_eq!(dir.run("call w --text héllo\x1b[2J").ok(), "héllo\\u{1b}[2J\n");
    assert_eq!(dir.run("call w --hex 0x00:FF41").ok(), "00ff41\n");
    assert_eq!(dir.run("call w --hex 00ff41 --reply text").ok(), "\\x00\\xffA\n");
    assert_eq!(dir.run("call w").ok(), "");
    dir.write("message", &noise(300));
    assert_eq!(dir.run("call w message").stdout, noise(300));

    dir.write("long", &noise(301));
    dir.run("call w long").fails(2, "301 B, but a slot of this link holds 300 B");
    dir.run("call w --hex abc").fails(2, "two hex digits");
    dir.run("call w --hex é0").fails(2, "expected hex digits");
    dir.run("call w message --text x").fails(2, "cannot be used with");
    dir.run("call missing w").fails(2, "the order is: call WINDOW FILE");
}

#[test]
fn inspect_shows_the_last_payload_of_a_slot_without_its_flags() {
    let dir = Dir::new();
    dir.run("init w --protocol ll --slots 2 --slot-size 100").ok();
    dir.run("inspect w --slot 0").fails(2, "begun to attach");
    let echo = dir.start("echo w");
    dir.run("call w --text flags-are-left-out").ok();
    echo.end().ok();
    let shown = "slot 0 of side b, at offset 0x208 of its inbox and 0x608 of the link\n\
                 message 0, consumed: 18 B\n\
                 00000000: 66 6c 61 67 73 2d 61 72 65 2d 6c 65 66 74 2d 6f  |flags-are-left-o|\n";
    assert!(dir.run("inspect w --slot 0").ok().starts_with(shown));
    let json: serde_json::Value =
        dir.run("inspect w --slot 0 --side a --json").ok().parse().unwrap();
    assert_eq!((&json["length"], &json["window_offset"]), (&18.into(), &0x208.into()));
    assert!(dir.run("inspect w --slot 1").ok().contains("holds no message"));
    dir.run("inspect w --slot 2").fails(2, "last slot is 1");
}

#[test]
fn each_command_captures_its_messages_with_their_direction() {
    let dir = Dir::new();
    dir.run("init w --slots 2 --slot-size 100").ok();
    let echo = dir.start("echo w --capture echo.pcapng");
    dir.run("ping w -n 2 --bytes 250 --capture ping.pcapng").ok();
    echo.end().ok();
    let of = |name: &str, direction| -> Vec<_> {
        let packets = packets(&dir.read(name)).into_iter();
        packets.filter(|packet| packet.0 == direction).map(|packet| packet.1).collect()
    };
    let sent = of("ping.pcapng", SENT);
    assert_eq!(sent.iter().map(Vec::len).collect::<Vec<_>>(), [100, 100, 50, 100, 100, 50]);
    for (name, direction) in
        [("ping.pcapng", RECEIVED), ("echo.pcapng", RECEIVED), ("echo.pcapng", SENT)]
    {
        assert_eq!(of(name, direction), sent);
    }

    dir.write("data", &noise(1234));
    let recv = dir.start("recv w -o copy --capture recv.pcapng");
    dir.run("send w data --capture send.pcapng").ok();
    recv.end().ok();
    assert_eq!(of("send.pcapng", SENT).concat(), noise(1234));
    assert_eq!(of("recv.pcapng", RECEIVED).concat(), noise(1234));
}

#[test]
fn a_capture_destroys_no_window_no_data_and_no_older_capture_for_nothing() {
    let dir = Dir::new();
    dir.run("init other").ok();
    dir.write("data", b"precious");
    dir.run("ping w --capture w").fails(2, "is a window");
    dir.run("ping w --capture other").fails(2, "is a window");
    dir.run("send w data --capture ./data").fails(2, "the command's data");
    dir.run("recv w -o data --capture data").fails(2, "the command's data");
    dir.run("ping other --timeout 10ms --capture data").fails(3, "timed out");
    assert_eq!(dir.read("data"), b"precious");
    assert_eq!(dir.names(), ["data", "other"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_capture_that_is_ended_by_a_signal_replaces_the_older_one() {
    use rustix::process::{Pid, Signal, kill_process};
    let dir = Dir::new();
    dir.write("old", b"an older capture");
    let echo = dir.start("echo --keep w --capture old");
    dir.run("call w --text one").ok();
    // The echo has recorded its first reply by the time that it sends a second.
    dir.run("call w --text two").ok();
    kill_process(Pid::from_child(&echo.0), Signal::TERM).unwrap();
    assert_eq!(echo.end().code, Some(143));
    assert_eq!(packets(&dir.read("old"))[..2], [(RECEIVED, b"one".into()), (SENT, b"one".into())]);
    assert_eq!(dir.names(), ["old", "w"]);

    dir.run("ping w --capture /dev/full").fails(1, "cannot write /dev/full");
}
