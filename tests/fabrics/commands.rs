//! What `bench` and `plot` show of a model.

use crate::{modelled, support::Dir};
use serde_json::Value;

#[test]
fn tables_and_plots_say_that_they_are_modelled_and_repeat_exactly() {
    let dir = Dir::new();
    let line = "bench all_reduce -g 4 -e 4K -f 8 --window sim: --fabric pcie4,fence=1us -J r.json";
    let table = dir.run(line).ok();
    assert_eq!(dir.run(line).ok(), table);
    assert!(table.contains("# Modelled, not measured") && !table.contains("N/A"), "{table}");
    assert!(table.contains("guesses: packet, per-write, topology, atomic\n"), "{table}");
    dir.write("r.txt", table.as_bytes());
    for line in ["plot r.json", "plot r.txt", "plot r.json --title Mine"] {
        assert!(dir.run(line).ok().contains("(modelled)"), "{line}");
    }
}

#[test]
fn every_operation_and_protocol_is_timed_on_every_preset() {
    let ops = "sendrecv all_reduce all_gather reduce_scatter alltoall alltoallv broadcast reduce \
               gather scatter barrier moe";
    let presets = ["pcie4", "pcie5", "nvlink", "rdma", "ubep", "ubep --order none"];
    for (op, preset) in ops.split(' ').zip(presets.iter().cycle()) {
        let sizes = "-b 3000 -e 3000 -n 3 --tokens 4 --hidden 300";
        for row in modelled(&format!("{op} -g 5 {sizes} --protocol all --fabric {preset}")) {
            assert!(row["time_us"].as_f64() >= Some(0.1), "{row}");
        }
    }
}

#[test]
fn crossovers_go_from_flags_to_raw_data_and_from_one_hop_to_less_traffic() {
    let fabric = "latency=1us,fence=1us,bandwidth=1GB/s,topology=switch";
    let flags = format!("-e 32K -f 8 --protocol ll,signal --crossovers --fabric {fabric}");
    let choice = |row: &Value| format!("{} {}", row["protocol"], row["algo"]).replace('"', "");
    let rows = modelled(&format!("pingpong {flags}"));
    assert_eq!([&rows[0], &rows[4]].map(choice), ["ll direct", "signal direct"]);

    let rows = modelled(&format!("all_reduce -g 4 {flags}"));
    assert_eq!(choice(&rows[0]), "ll direct");
    assert!(rows[4]["algo"] != "direct" && rows[4]["algo"] != "tree", "{}", rows[4]);
    assert!(rows.iter().any(|row| row["crossover"] == true));
    let table = Dir::new().run(&format!("bench all_reduce -g 4 {flags} --window sim:")).ok();
    assert!(table.contains("# From 8 to "), "{table}");
}

#[test]
fn in_the_ablation_each_proof_saves_the_fence() {
    let rows =
        modelled("ablation -g 16 -b 128 -e 512 -f 4 --fabric latency=1us,fence=3us,atomic=512");
    assert_eq!(rows.len(), 8);
    for row in &rows {
        let saved = (row["protocol"] != "stop-and-wait").then_some(3.0);
        assert_eq!(row["saved_us"].as_f64(), saved, "{row}");
    }
    let dir = Dir::new();
    dir.run("bench ablation -g 16 -J r.json").ok();
    let svg = dir.run("plot r.json").ok();
    assert!(svg.contains("paper, small data") && svg.contains("sentinel, 16 ranks"));
}

#[test]
fn a_bad_fabric_is_refused_with_its_reason() {
    let dir = Dir::new();
    for (line, reason) in [
        ("ping w --fabric infiniband", "choose from pcie4"),
        ("ping w --fabric latency=5", "with a unit"),
        ("ping w --fabric latency=-1us", "with a unit"),
        ("ping w --fabric latency=11s", "at most 10s"),
        ("ping w --fabric bandwidth=0", "at least 100B/s"),
        ("ping w --fabric packet=0", "a packet must hold"),
        ("ping w --fabric delay=1us", "no key is named"),
        ("ping w --fabric latency=1us,pcie4", "a preset goes first"),
        ("ping w --fabric topology=tiers:0", "at least 1 rank"),
        ("ping w --fabric uplink=1GB/s", "need topology=tiers"),
        ("ping w --fabric rdma --protocol line", "unsound"),
        ("ping w --inject lost-write", "--fabric"),
        ("bench all_reduce --fabric rdma", "needs --window sim:"),
        ("bench pingpong --fabric rdma --crossovers", "needs --window sim:"),
        ("bench all_reduce -g 257 --window sim: --fabric rdma", "at most 256"),
        ("bench ablation --fabric rdma", "unsound"),
    ] {
        let ended = dir.run(line);
        assert!(ended.code == Some(2) && ended.stderr.contains(reason), "{line}: {ended:?}");
    }
    assert_eq!(dir.names(), [""; 0]);
}
