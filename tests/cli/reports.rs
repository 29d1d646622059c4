//! What `demo`, `bench pingpong` and `check` report.

use crate::support::{Dir, PROTOCOLS};
use serde_json::Value;

fn results(json: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(json).unwrap()["results"].as_array().unwrap().clone()
}

#[test]
fn the_demo_shows_every_protocol_and_cleans_up() {
    let dir = Dir::new();
    let table = dir.run("demo").ok();
    for protocol in PROTOCOLS {
        let rows = table.lines().filter(|row| row.starts_with(&format!("{protocol} ")));
        // One on the file, and one through the emulated fabric.
        assert_eq!(rows.filter(|row| row.ends_with(" 0")).count(), 2, "{protocol} in {table}");
    }
    assert!(table.contains("93.8%"), "{table}");
    assert_eq!(dir.names(), [""; 0]);
}

#[test]
fn pingpong_reports_times_and_counted_bytes() {
    let dir = Dir::new();
    let json = dir
        .run("bench PingPong -b 56 -e 480 -i 424 -n 50 --protocol line,TFF,floor --json -J r.json")
        .ok();
    assert_eq!(json.as_bytes(), dir.read("r.json"));
    let rows = results(&json);
    let wire = |row: &Value| {
        (
            row["protocol"].to_string(),
            row["size"].as_u64().unwrap(),
            row["wire_bytes"].as_u64().unwrap(),
        )
    };
    let expected = [
        ("line", 56, 64),
        ("tff", 56, 512),
        ("floor", 56, 60),
        ("line", 480, 576),
        ("tff", 480, 512),
    ];
    assert_eq!(
        rows.iter().map(wire).collect::<Vec<_>>(),
        expected.map(|(name, size, wire)| (format!("{name:?}"), size, wire))
    );
    for row in rows {
        let number = |key: &str| row[key].as_f64().expect(key);
        assert!((number("algbw") * number("time_us") * 1e3 / number("size") - 1.0).abs() < 1e-9);
        assert!(number("p50_us") <= number("p99_us") && number("busbw") == number("algbw"));
        assert_eq!(
            (number("ranks"), number("wrong"), number("payload_bytes")),
            (2.0, 0.0, number("size"))
        );
    }
    assert_eq!(dir.names(), ["r.json"]);
}

#[test]
fn pingpong_on_the_fabric_counts_and_does_not_time() {
    let rows = results(
        &Dir::new()
            .run("bench pingpong --window sim: --order none -b 20K -e 20K --protocol all --json")
            .ok(),
    );
    assert_eq!(
        rows.iter().map(|row| row["protocol"].as_str().unwrap()).collect::<Vec<_>>(),
        ["ll", "checksum", "sentinel", "auto"]
    );
    assert!(rows.iter().all(|row| row["time_us"].is_null()
        && row["wire_bytes"].as_u64() > Some(20 << 10)
        && row["wrong"] == 0));
}

#[test]
fn check_runs_what_is_sound_and_refuses_the_rest_unless_forced() {
    let dir = Dir::new();
    let rows = results(&dir.run("check -n 20 --json").ok());
    assert_eq!(rows.len(), 9 * 9 * 3);
    assert!(rows.iter().all(
        |row| row["wrong"] == 0 && row["messages"] == if row["sound"] == true { 20 } else { 0 }
    ));

    dir.run("check --protocol tff --atomic 64 --order fenced").fails(2, "tff is unsound");
    let forced = dir.run("check --protocol tff --atomic 64 --order fenced --force --seed 9");
    assert_eq!(forced.code, Some(4));
    let replay = forced.stderr.rsplit_once("replay: dataflag ").unwrap().1.trim();
    assert_eq!(dir.run(replay).stderr, forced.stderr);
}
