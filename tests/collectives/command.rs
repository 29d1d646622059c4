//! `dataflag bench` for groups, and `dataflag plot`.

use crate::reference::OPS;
use serde_json::Value;
use std::fs;
use std::process::{Command, Output};

pub(crate) fn output(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_dataflag")).args(arguments).output().unwrap()
}

fn stdout(arguments: &[&str]) -> String {
    let output = output(arguments);
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn bench(line: &str) -> String {
    stdout(&["bench"].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
}

fn results(line: &str) -> Vec<Value> {
    let document: Value = serde_json::from_str(&bench(&format!("{line} --json"))).unwrap();
    let results = document["results"].as_array().unwrap().clone();
    assert!(!results.is_empty() && results.iter().all(|result| result["wrong"] == 0), "{line}");
    results
}

fn number(result: &Value, key: &str) -> f64 {
    result[key].as_f64().unwrap_or_else(|| panic!("no {key} in {result}"))
}

#[test]
fn the_table_is_that_of_nccl_tests() {
    let table = bench("allreduce -b 8 -e 1K -f 4 -g 3 -n 3 -w 1 -d half -o max");
    let rows = table.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<_>> = rows.map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows.iter().map(Vec::len).collect::<Vec<_>>(), [13; 4], "{table}");
    assert_eq!(
        (&rows[3][..5], rows[3][8], rows[3][12]),
        (&["512", "256", "half", "max", "-1"][..], "0", "0")
    );
    assert!(
        table.contains("\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : "),
        "{table}"
    );
    assert!(bench("all_reduce -g 1 -e 8 -n 1").contains("# busbw is 0: "));
}

#[test]
fn every_operation_runs_with_its_bus_factor() {
    for op in OPS {
        let factor = match op.name() {
            "all_reduce" => 4.0 / 3.0,
            "sendrecv" | "broadcast" | "reduce" => 1.0,
            _ => 2.0 / 3.0,
        };
        for result in results(&format!("{op} -g 3 -b 1 -e 300K -f 50 -n 3 -r 1 -o avg -d bf16")) {
            let [size, time, algbw, busbw] =
                ["size", "time_us", "algbw", "busbw"].map(|key| number(&result, key));
            assert!(
                (algbw - size / time / 1e3).abs() < 1e-9 && (busbw - algbw * factor).abs() < 1e-9
            );
            assert!(number(&result, "wire_bytes") > number(&result, "payload_bytes"));
            assert_eq!(result["in_place"]["wrong"], 0);
        }
    }
}

#[test]
fn counts_equal_the_theory_among_processes_and_simulated() {
    let size = 96_000.0;
    for (operation, parts) in [
        ("all_gather --algo ring", 3.0),
        ("reduce_scatter --algo ring", 3.0),
        ("all_reduce --algo ring", 6.0),
        ("all_reduce --algo direct", 12.0),
        ("alltoall", 3.0),
    ] {
        let line = format!("{operation} -g 4 -b 96000 -e 96000 -n 1 --protocol line");
        let (real, simulated) = (&results(&line)[0], &results(&format!("{line} --window sim:"))[0]);
        assert_eq!(number(real, "payload_bytes"), size * parts, "{operation}");
        // What the window saw is the payload in 56 B of each line, and a little for the openings.
        let efficiency = size * parts / number(real, "wire_bytes");
        assert!((0.86..0.875).contains(&efficiency), "{operation}: {efficiency}");
        assert_eq!(
            (&real["wire_bytes"], &simulated["time_us"]),
            (&simulated["wire_bytes"], &Value::Null)
        );
    }
}

#[test]
fn biring_halves_the_load_of_a_direction_and_uses_both() {
    let load = |algo| {
        let result =
            &results(&format!("all_reduce -g 4 -b 64K -e 64K --window sim: --algo {algo}"))[0];
        ["direction_bytes", "link_bytes"].map(|key| (number(result, key) / 16384.0).round())
    };
    assert_eq!((load("ring"), load("biring")), ([6.0, 6.0], [3.0, 6.0]));
}

#[test]
fn moe_compares_the_protocols_with_the_baseline() {
    let layer = "moe -g 3 --tokens 12 --hidden 1000 --experts 16 --skew 1";
    let timed = results(&format!("{layer} -n 2"));
    assert_eq!((timed.len(), &timed[0]["protocol"]), (10, &"stop-and-wait".into()));
    assert!(
        timed.iter().all(|result| number(result, "first_token_us") <= number(result, "time_us"))
    );

    let counted =
        results(&format!("{layer} --window sim: --atomic 512 --order fenced --protocol all"));
    let of = |protocol: &str, key| {
        number(counted.iter().find(|result| result["protocol"] == protocol).unwrap(), key)
    };
    assert!(
        counted
            .iter()
            .chain(&timed)
            .all(|result| result["payload_bytes"] == timed[0]["payload_bytes"])
    );
    assert_eq!((of("tff", "fences"), of("stop-and-wait", "fences")), (0.0, 6.0));
    assert!(of("signal", "fences") >= of("signal", "payload_bytes") / 2000.0);
    assert!(of("tff", "reset_bytes") == 0.0 && of("sentinel", "reset_bytes") > 0.0);
    assert!(of("tff", "first_token_writes") * 4.0 < of("stop-and-wait", "first_token_writes"));
    assert_eq!(results("moe --tokens 0 -n 1 --protocol ll").len(), 2);
}

#[test]
fn bad_input_gets_one_line_and_code_2() {
    for line in [
        "all_reduce -g 257",
        "broadcast -r 2",
        "all_reduce -d int7",
        "all_reduce --algo star",
        "alltoall --slots 1",
        "alltoall --protocol tff --order fenced",
        "moe --top-k 9 --experts 8",
        "moe -d int8",
        "moe --skew -1",
        "moe --tokens 1G",
    ] {
        let output = output(&["bench"].into_iter().chain(line.split(' ')).collect::<Vec<_>>());
        let words = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), words.lines().count()), (Some(2), 1), "{line}: {words}");
    }
}

#[test]
fn results_of_the_first_release_can_be_plotted() {
    let dir = tempfile::tempdir().unwrap();
    let svg = dir.path().join("plot.svg").display().to_string();
    stdout(&[
        "plot",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/vectors/results.json"),
        "-o",
        &svg,
    ]);
    // Two sizes of two protocols in two panels, and the legend.
    assert_eq!(fs::read_to_string(&svg).unwrap().matches("<circle").count(), 2 * 2 * 2 + 2);
}

#[test]
fn plot_draws_a_line_for_each_protocol_and_keeps_text_text() {
    let dir = tempfile::tempdir().unwrap();
    let [json, svg] =
        ["results.json", "plot.svg"].map(|name| dir.path().join(name).display().to_string());
    bench(&format!("alltoall -e 4K -f 8 -n 3 --protocol tff,signal -J {json}"));
    let hostile = fs::read_to_string(&json).unwrap().replace("\"signal\"", r#""<script>&\u0000""#);
    fs::write(&json, hostile).unwrap();
    stdout(&["plot", &json, "-o", &svg]);
    let drawn = fs::read_to_string(&svg).unwrap();
    assert!(
        drawn.contains("tff") && drawn.contains("&lt;script&gt;&amp;") && !drawn.contains('\0')
    );
    // Four sizes of two protocols in two panels, and the legend.
    assert_eq!(drawn.matches("<circle").count(), 4 * 2 * 2 + 2);

    let more = format!("{json}.more");
    fs::copy(&json, &more).unwrap();
    for results in [&json, &more] {
        assert_eq!(output(&["plot", &json, "-o", results]).status.code(), Some(2));
    }
    for bad in ["", "{}", r#"{"results": []}"#, r#"{"results": [{"size": 8, "time_us": null}]}"#] {
        fs::write(&json, bad).unwrap();
        assert_eq!(output(&["plot", &json, "-o", &svg]).status.code(), Some(1), "{bad}");
    }
    assert_eq!(fs::read_to_string(&svg).unwrap(), drawn);
}
