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
    frames.retain(|(_, frame)| frame.len() + 4 <= tx.capacity());
    let mut counts = [0; STATUS.len()];
    let mut sent = 0;
    for (answered, (number, frame)) in frames.iter().enumerate() {
        // Keep the ring full. Block only when no reply is due, or both ends could wait for room.
        if sent == answered {
            tx.send(&capture[frame.clone()])?;
            sent += 1;
        }
        while sent < frames.len() && tx.try_send(&capture[frames[sent].1.clone()])? {
            sent += 1;
        }
        let reply = rx.recv_vec()?;
        let (status, filled) = reply
            .split_first_chunk()
            .map(|(status, filled)| (u32::from_le_bytes(*status) as usize, filled))
            .filter(|(status, filled)| *status < STATUS.len() && filled.len() == frame.len())
            .ok_or("the peer does not answer as the NIC firmware does")?;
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

/// The number, counted from 1, and the place of each frame in a pcap file.
fn frames(capture: &[u8]) -> Result<Vec<(usize, Range<usize>)>> {
    let decode = match capture {
        [0xD4, 0xC3, 0xB2, 0xA1, ..] | [0x4D, 0x3C, 0xB2, 0xA1, ..] => u32::from_le_bytes,
        [0xA1, 0xB2, 0xC3, 0xD4, ..] | [0xA1, 0xB2, 0x3C, 0x4D, ..] => u32::from_be_bytes,
        _ => return Err("not a pcap file; `tcpdump -r IN -w OUT` converts pcapng".into()),
    };
    let word = |at: usize| Some(decode(*capture.get(at..)?.first_chunk()?) as usize);
    if word(20) != Some(1) {
        return Err("not a capture of Ethernet frames".into());
    }
    let (mut frames, mut at) = (Vec::new(), 24);
    while at < capture.len() {
        let end = word(at + 8).map(|len| len.saturating_add(at + 16));
        let end = end.filter(|&end| end <= capture.len()).ok_or("the last frame is cut short")?;
        frames.push((frames.len() + 1, at + 16..end));
        at = end;
    }
    Ok(frames)
}
