//! Two processes with a fabric between them. A loaded machine can only be late, so these check that
//! nothing is early. `tests/fabrics/measure.py` checks the other side.

use crate::support::{Dir, Ended, PROTOCOLS, noise};
use dataflag::sim::Emulated;
use dataflag::window::{Memory, Window};
use serde_json::Value;
use std::time::{Duration, Instant};

fn ping(echo_flags: &str, ping_flags: &str) -> Ended {
    let dir = Dir::new();
    let _echo = dir.start(&format!("echo w {echo_flags}"));
    dir.run(&format!("ping w --json {ping_flags}"))
}

fn fastest_us(ended: Ended) -> f64 {
    ended.ok().parse::<Value>().unwrap()["min_us"].as_f64().unwrap()
}

#[test]
fn each_end_delays_its_own_writes() {
    let flags = "--fabric latency=2ms";
    assert!(fastest_us(ping(flags, &format!("-n 5 {flags}"))) > 3800.0);
    assert!(fastest_us(ping("--protocol auto", &format!("-n 5 {flags}"))) > 1900.0);
    let fenced = "-n 5 --protocol signal --fabric latency=1ms,fence=3ms";
    assert!(fastest_us(ping("--protocol signal", fenced)) > 3900.0);
}

#[test]
fn a_stream_is_limited_in_rate_and_whole_when_its_sender_exits() {
    let dir = Dir::new();
    dir.write("in", &noise(300_000));
    let start = Instant::now();
    let recv = dir.start("recv w -o out");
    dir.run("send w in --fabric latency=30ms,bandwidth=1MB/s").ok();
    recv.end().ok();
    assert!(start.elapsed() > Duration::from_millis(300));
    assert!(dir.read("out") == dir.read("in"));
}

#[test]
fn every_sound_protocol_survives_the_tearing() {
    let wide =
        if cfg!(target_arch = "x86_64") { "--atomic 512 --order fenced" } else { "--atomic 4" };
    let cases =
        PROTOCOLS.iter().flat_map(|protocol| [(protocol, "--order ordered"), (protocol, wide)]);
    for (protocol, guarantees) in cases.chain([
        (&"sentinel", "--order none"),
        (&"auto", "--order none"),
        (&"auto", "--atomic 1"),
    ]) {
        let flags = format!("--protocol {protocol} --slots 4 --fabric latency=20us {guarantees}");
        ping(&flags, &format!("-n 20 --bytes 3000 {flags}")).ok();
    }
}

#[test]
fn a_flag_overtakes_its_data_unless_a_fence_lies_between() {
    static MEMORY: Memory<256> = Memory::new();
    let overtakes = |fences: bool| {
        let real = MEMORY.window();
        let spec = "latency=3ms,order=fenced".parse().unwrap();
        let [inbox, outbox] = Emulated::split(real, real, &spec).unwrap();
        // Tearing shows only to a reader that runs meanwhile, so a search for it goes on for long.
        (1..if fences { 50 } else { 10_000 }).any(|number| {
            outbox.fill(0, 128, number).unwrap();
            if fences {
                outbox.fence().unwrap();
            }
            outbox.store(128, number).and_then(|()| outbox.notify()).unwrap();
            while inbox.load(128) != Ok(number) {}
            real.acquire().unwrap();
            (0..128).step_by(4).any(|offset| real.load(offset) != Ok(number))
        })
    };
    assert!(!overtakes(true));
    assert!(overtakes(false));
}

#[test]
fn a_mishap_fools_a_flag_and_stalls_a_checksum() {
    for mishap in ["lost-write", "flipped-bit"] {
        let flags = format!("-n 5 --fabric latency=20us --inject {mishap} --inject-after 2");
        let fooled = ping("--protocol line", &format!("--protocol line {flags}"));
        assert_eq!(fooled.code, Some(4), "{fooled:?}");
    }
    let dir = Dir::new();
    let _echo = dir.start("echo w --keep --protocol checksum");
    dir.run("ping w -n 1 --protocol checksum").ok();
    let stalled =
        dir.run("ping w --timeout 3s --fabric latency=20us --inject flipped-bit --inject-after 2");
    assert!(stalled.code == Some(3) && stalled.stderr.contains("message 2"), "{stalled:?}");
}
