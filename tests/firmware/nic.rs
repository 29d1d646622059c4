//! The NIC offload, fed by the example and judged by tcpdump.

use crate::board::{PATIENCE, Ram, TARGETS, image, stdout};
use dataflag::{Options, Side};
use std::{fs, path::Path, process::Command};

const TCP: u8 = 6;
const UDP: u8 = 17;
/// Where the IPv4 header starts in a frame without tags.
const IP: usize = 14;

/// A frame whose checksums are all wrong.
fn frame(protocol: u8, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut segment = vec![0xC0, 0x01, 0xC0, 0x02];
    match protocol {
        UDP => segment.extend([(8 + payload.len() as u16).to_be_bytes(), [0xBA, 0xD1]].concat()),
        _ => segment.extend([0, 0, 0, 1, 0, 0, 0, 2, 0x50, 0x18, 4, 0, 0xBA, 0xD1, 0, 0]),
    }
    segment.extend(payload);
    let [high, low] = ((20 + options.len() + segment.len()) as u16).to_be_bytes();
    let ethernet = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x08, 0x00];
    let ip =
        [0x45 + options.len() as u8 / 4, 0, high, low, 0, 1, 0x40, 0, 64, protocol, 0xBA, 0xD1];
    [&ethernet, &ip[..], &[192, 0, 2, 1, 192, 0, 2, 2], options, &segment].concat()
}

fn with(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..][..bytes.len()].copy_from_slice(bytes);
    frame
}

fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file: Vec<u8> =
        [0xA1B2_C3D4, 0x4_0002, 0, 0, 1 << 18, 1].map(u32::to_le_bytes).concat();
    for frame in frames {
        file.extend([0, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

/// How many IPv4 checksums tcpdump finds wrong, and how many of UDP and TCP it finds right.
fn judge(capture: &Path) -> (usize, usize) {
    let report = stdout(Command::new("tcpdump").arg("-vvnr").arg(capture));
    let count = |text| report.matches(text).count();
    (count("bad cksum"), count("udp sum ok") + count("(correct)"))
}

/// Passes `frames` through the firmware. Returns the example's report, and the file that it wrote.
fn offload(ram: &Ram, frames: &[Vec<u8>]) -> (String, Vec<u8>) {
    offload_file(ram, &pcap(frames))
}

fn offload_file(ram: &Ram, capture: &[u8]) -> (String, Vec<u8>) {
    let [input, output] = ["in.pcap", "out.pcap"].map(|name| ram.folder.path().join(name));
    fs::write(&input, capture).unwrap();
    let example = Path::new(env!("CARGO_BIN_EXE_dataflag")).with_file_name("examples/nic_offload");
    let report = stdout(Command::new(example).args([&ram.path, &input, &output]));
    (report, fs::read(output).unwrap())
}

fn good_frames() -> Vec<Vec<u8>> {
    let bytes: Vec<u8> = (0..9100u32).map(|index| (index * 131 + index / 7) as u8).collect();
    let mut frames = Vec::new();
    for protocol in [UDP, TCP] {
        let lengths = (0..60).chain([1471, 1472, 8999]);
        frames.extend(lengths.map(|len| frame(protocol, &[], &bytes[len % 50..][..len])));
        let plain = frame(protocol, &[], b"hello");
        // Padding, two VLAN tags, an option, and a source route.
        frames.push([&plain[..], &[0xEE; 13]].concat());
        frames.push([&plain[..12], &[0x88, 0xA8, 0, 5, 0x81, 0, 0, 7], &plain[12..]].concat());
        frames.push(frame(protocol, &[148, 4, 0, 0], b"hello"));
        frames.push(frame(protocol, &[1, 131, 7, 4, 192, 0, 2, 9], b"hello"));
    }
    // This one's UDP checksum comes out as zero, which must be sent as all ones.
    frames.push(frame(UDP, &[], &[0xFB, 0xD1]));
    frames
}

#[test]
fn tcpdump_confirms_the_checksums_on_every_target() {
    let frames = good_frames();
    for target in TARGETS {
        let ram = Ram::new();
        let _board = ram.boot(target, &image(target, "nic"));
        ram.await_greeting();
        let (report, output) = offload(&ram, &frames);
        assert_eq!(report.trim(), format!("{} filled in", frames.len()));
        assert_eq!(judge(&ram.folder.path().join("in.pcap")), (frames.len(), 0));
        assert_eq!(judge(&ram.folder.path().join("out.pcap")), (0, frames.len()));

        assert!(output.ends_with(&[0xFF, 0xFF, 0xFB, 0xD1]));
        let mut changes = pcap(&frames).into_iter().zip(output).filter(|(old, new)| old != new);
        assert!(changes.all(|(old, _)| [0xBA, 0xD1].contains(&old)), "only checksums change");
    }
}

#[test]
fn a_frame_that_was_captured_with_its_fcs_gets_a_new_one() {
    let ram = Ram::new();
    let _board = ram.boot("thumbv7em", &image("thumbv7em", "nic"));
    ram.await_greeting();
    let plain = frame(UDP, &[], b"hello");
    let (_, filled) = offload(&ram, std::slice::from_ref(&plain));

    // Ethernet, with an FCS of two 16-bit words.
    let input = with(pcap(&[[&plain[..], &[0; 4]].concat()]), 20, &0x2400_0001u32.to_le_bytes());
    let (_, output) = offload_file(&ram, &input);
    let (frame, fcs) = output[40..].split_last_chunk::<4>().unwrap();
    assert_eq!(frame, &filled[40..]);
    // gzip ends with the same CRC, and then the length.
    fs::write(ram.folder.path().join("frame"), frame).unwrap();
    let zipped =
        Command::new("gzip").arg("-c").arg(ram.folder.path().join("frame")).output().unwrap();
    assert_eq!(zipped.stdout.last_chunk::<8>().unwrap()[..4], *fcs);
}

#[test]
fn bad_frames_come_back_unchanged_with_a_status() {
    let (ram, elf) = (Ram::new(), image("thumbv6m", "nic"));
    let _board = ram.boot("thumbv6m", &elf);
    ram.await_greeting();

    let (udp, tcp) = (frame(UDP, &[], b"hello"), frame(TCP, &[], b"hello"));
    let frames = [
        with(udp.clone(), IP, &[0x65]),
        with(udp.clone(), IP + 2, &[0, 19]),
        frame(UDP, &[7, 9, 0, 0], b""),
        with(udp.clone(), IP + 24, &[0, 14]),
        with(tcp.clone(), IP + 32, &[0xF0]),
        with(udp.clone(), 12, &[0x08, 0x06]),
        frame(UDP, &[], &[0; 20_000]),
    ];
    let (report, output) = offload(&ram, &frames);
    assert_eq!(
        report.lines().map(str::trim).collect::<Vec<_>>().join("; "),
        "frame 1: bad IPv4 header; frame 2: bad IPv4 header; frame 3: bad IPv4 header; \
         frame 4: bad UDP or TCP header; frame 5: bad UDP or TCP header; 1 not IPv4; \
         3 bad IPv4 header; 2 bad UDP or TCP header; 1 too long to send"
    );
    assert!(output == pcap(&frames));
    ram.await_log(&elf, "WARN  frame 5: BadTransport");

    let cut: Vec<_> = (0..tcp.len()).map(|len| tcp[..len].to_vec()).collect();
    let (report, output) = offload(&ram, &cut);
    assert!(
        report.ends_with(&format!(" {} truncated\n", cut.len())) && output == pcap(&cut),
        "{report}"
    );

    // A fragment's UDP checksum covers bytes that are elsewhere.
    let (report, output) = offload(&ram, &[with(udp, IP + 6, &[0x20, 0])]);
    assert!(report.trim() == "1 IPv4 only" && output.ends_with(b"\xBA\xD1hello"), "{report}");
    assert_eq!(judge(&ram.folder.path().join("out.pcap")).0, 0);
}

#[test]
fn a_frame_with_no_room_for_its_status_gets_the_status_alone() {
    let ram = Ram::new();
    let _board = ram.boot("thumbv7em", &image("thumbv7em", "nic"));
    ram.await_greeting();
    let (mut tx, mut rx) = Options::new().timeout(PATIENCE).open(&ram.path, Side::A).unwrap();
    for (len, status, reply_len) in [(9217, 6, 4), (9220, 6, 4), (9216, 2, 9220)] {
        tx.send(&vec![0; len]).unwrap();
        let reply = rx.recv_vec().unwrap();
        assert_eq!((reply[0], reply.len()), (status, reply_len));
    }
}
