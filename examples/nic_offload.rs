//! Feeds a pcap file to the NIC firmware, and writes one with the checksums filled in.
//!
//! ```text
//! targets/firmware/run nic &
//! cargo run --example nic_offload -- /dev/shm/dataflag-ram in.pcap out.pcap
//! tcpdump -vvnr out.pcap
//! ```
//!
//! Each reply is a 32-bit status and then the frame, which is unchanged if it is bad.

use dataflag::{Options, Side};
use std::{env, error::Error, fs, ops::Range, process::ExitCode, time::Duration};

/// What each status means. From [`FIRST_BAD`] on, the frame is bad.
const STATUS: [&str; 6] =
    ["filled in", "IPv4 only", "not IPv4", "truncated", "bad IPv4 header", "bad UDP or TCP header"];
const FIRST_BAD: usize = 3;

/// In a capture's link type: its top four bits are the length of each frame's FCS, in 16-bit words.
const HAS_FCS_LEN: usize = 1 << 26;

struct Frame {
    /// Counted from 1.
    number: usize,
    /// Its place in the file, without the FCS that may follow.
    bytes: Range<usize>,
    has_fcs: bool,
}

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [window, input, output] = &arguments[..] else {
        eprintln!("usage: nic_offload WINDOW IN.pcap OUT.pcap");
        return ExitCode::from(2);
    };
    if let Err(error) = run(window, input, output) {
        eprintln!("nic_offload: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(window: &str, input: &str, output: &str) -> Result<()> {
    let mut capture = fs::read(input).map_err(|error| format!("{input}: {error}"))?;
    let mut frames = frames(&capture).map_err(|error| format!("{input}: {error}"))?;
    fs::metadata(window).map_err(|error| format!("{window}: {error}; start the firmware first"))?;
    let (mut tx, mut rx) = Options::new().timeout(Duration::from_secs(10)).open(window, Side::A)?;

    let total = frames.len();
    frames.retain(|frame| frame.bytes.len() + 4 <= tx.capacity());
    let mut counts = [0; STATUS.len()];
    let mut sent = 0;
    for (answered, Frame { number, bytes: frame, has_fcs }) in frames.iter().enumerate() {
        // Keep the ring full. Block only when no reply is due, or both ends could wait for room.
        if sent == answered {
            tx.send(&capture[frame.clone()])?;
            sent += 1;
        }
        while sent < frames.len() && tx.try_send(&capture[frames[sent].bytes.clone()])? {
            sent += 1;
        }
        let reply = rx.recv_vec()?;
        let (status, filled) = reply
            .split_first_chunk()
            .map(|(status, filled)| (u32::from_le_bytes(*status) as usize, filled))
            .filter(|(status, filled)| *status < STATUS.len() && filled.len() == frame.len())
            .ok_or("the peer does not answer as the NIC firmware does")?;
        if *has_fcs && status < FIRST_BAD {
            capture[frame.end..][..4].copy_from_slice(&fcs(filled).to_le_bytes());
        }
        capture[frame.clone()].copy_from_slice(filled);
        counts[status] += 1;
        if status >= FIRST_BAD {
            println!("frame {number}: {}", STATUS[status]);
        }
    }
    tx.close()?;
    fs::write(output, capture).map_err(|error| format!("{output}: {error}"))?;

    let tally = STATUS.into_iter().zip(counts).chain([("too long to send", total - frames.len())]);
    for (status, count) in tally.filter(|&(_, count)| count != 0) {
        println!("{count:6} {status}");
    }
    Ok(())
}

/// Ethernet's CRC-32.
fn fcs(frame: &[u8]) -> u32 {
    let shift = |crc: u32, _| crc >> 1 ^ if crc & 1 == 1 { 0xEDB8_8320 } else { 0 };
    !frame.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// The frames of a pcap file.
fn frames(capture: &[u8]) -> Result<Vec<Frame>> {
    let decode = match capture {
        [0xD4, 0xC3, 0xB2, 0xA1, ..] | [0x4D, 0x3C, 0xB2, 0xA1, ..] => u32::from_le_bytes,
        [0xA1, 0xB2, 0xC3, 0xD4, ..] | [0xA1, 0xB2, 0x3C, 0x4D, ..] => u32::from_be_bytes,
        _ => return Err("not a pcap file; `tcpdump -r IN -w OUT` converts pcapng".into()),
    };
    let word = |at: usize| Some(decode(*capture.get(at..)?.first_chunk()?) as usize);
    // The link type is the low half of its word. The high half may give the length of an FCS.
    let link =
        word(20).filter(|link| link & 0xFFFF == 1).ok_or("not a capture of Ethernet frames")?;
    let fcs_len = if link & HAS_FCS_LEN == 0 { 0 } else { 2 * (link >> 28) };
    if fcs_len != 0 && fcs_len != 4 {
        return Err(format!("Ethernet has no FCS of {fcs_len} B").into());
    }
    let (mut frames, mut at) = (Vec::new(), 24);
    while at < capture.len() {
        let end = word(at + 8).map(|len| len.saturating_add(at + 16));
        let end = end.filter(|&end| end <= capture.len()).ok_or("the last frame is cut short")?;
        // A frame that the capture cut short has lost its FCS.
        let has_fcs = fcs_len != 0 && word(at + 8) == word(at + 12) && end >= at + 16 + fcs_len;
        let bytes = at + 16..if has_fcs { end - fcs_len } else { end };
        frames.push(Frame { number: frames.len() + 1, bytes, has_fcs });
        at = end;
    }
    Ok(frames)
}
