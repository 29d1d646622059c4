//! `bench` and `plot` for those who come from nccl-tests. The sample results are made up.

use crate::support::{Dir, until};
use std::fs;

fn sizes(table: &[u8]) -> Vec<u64> {
    let rows = str::from_utf8(table).unwrap().lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| row.split_whitespace().next().unwrap().parse().unwrap()).collect()
}

#[test]
fn its_flags_are_accepted_at_their_neutral_values_and_explained_at_others() {
    let dir = Dir::new();
    let neutral = "-t 1 -G 0 -z 0 -m 1 -N 1 -p 0 -a 1 -C 0 -R 0 -T 0 --stream_null 0";
    let table = dir.run(&format!("bench all_reduce -b 8 -e 16 -n 1 -g 2 {neutral}")).ok();
    assert_eq!(sizes(table.as_bytes()), [8, 16]);
    dir.run("bench all_reduce -t 4").fails(2, "-g alone gives the number of ranks");
    dir.run("bench all_reduce -a 3").fails(2, "only -a 1 is accepted");
}

#[test]
fn a_size_beyond_memory_is_lowered() {
    let dir = Dir::new();
    for (range, expected) in [("-b 8 -e 8G -f 1G", 8), ("-b 8G -e 16G", 16 << 20)] {
        let ended = dir.shell(&format!("ulimit -d 100000; $0 bench broadcast {range} -n 1 -w 0"));
        assert_eq!(ended.stderr, "dataflag: sizes end at 16777216 B: larger ones would not fit\n");
        assert_eq!((ended.code, sizes(&ended.stdout)), (Some(0), vec![expected]));
    }
}

#[test]
fn a_running_bench_has_no_file_that_a_kill_could_leave() {
    let dir = Dir::new();
    let bench = dir.start("bench barrier -n 1000G");
    let children = format!("/proc/{0}/task/{0}/children", bench.0.id());
    until("a rank", || !fs::read_to_string(&children).unwrap().is_empty());
    assert_eq!(dir.names(), [""; 0]);
}

const TABLE: &str = "\
# Collective test starting: all_reduce_perf
# nThread 1 nGpus 2 minBytes 8 maxBytes 64
#  Rank  0 Group  0 Pid 1 on host device  0
#  Rank  1 Group  0 Pid 1 on host device  1
host:1:1 [0] NCCL INFO a line of the log
#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong
      8      2 float    sum    -1  4.50   0.00   0.00       0  4.40   0.00   0.00       0
     64     16 float    sum    -1  4.75   0.01   0.01       0  4.60   0.01   0.01       0
";

const JSON: &str = r#"{"version": 1, "args": ["./build/all_reduce_perf", "-g", "2"], "nccl_version": 23000,
"config": {"nthreads": 1, "ngpus": 2, "devices": [{"rank": 0}]}, "results": [
{"size": 8, "type": "float", "redop": "sum", "root": "    -1", "out_of_place": {"time": 4.5, "alg_bw": 0.0}},
{"size": 64, "type": "float", "redop": "sum", "root": "    -1", "out_of_place": {"time": 4.75, "alg_bw": 0.01}}
]}"#;

#[test]
fn its_results_are_plotted_beside_ours_however_they_were_saved() {
    let dir = Dir::new();
    let table = dir.run("bench all_reduce -b 8 -e 64 -f 8 -n 1 -J ours.json").ok();
    dir.write("ours.txt", table.as_bytes());
    let plot = |text: &str| {
        dir.write("theirs", text.as_bytes());
        dir.run("plot ours.json theirs").ok()
    };
    let svg = plot(TABLE);
    assert!(svg.contains("\nNCCL\n") && svg.contains("all_reduce, 2 ranks, float, sum"), "{svg}");
    // Two sizes of two lines in two panels, and the legend.
    assert_eq!(svg.matches("<circle").count(), 2 * 2 * 2 + 2);
    let labelled = |label: &str| TABLE.lines().map(|line| format!("{label}{line}\n")).collect();
    for same in [
        JSON.into(),
        format!("\u{FEFF}{JSON}"),
        format!("\u{FEFF}{}", TABLE.replace('\n', "\r\n")),
        TABLE.replace("  root", "").replace("    -1", ""),
        labelled("[1,0]<stdout>:"),
        labelled(" 0: "),
    ] {
        assert_eq!(plot(&same), svg, "{same}");
    }
    assert!(dir.run("plot ours.txt").ok().contains("all_reduce, 2 ranks, float, sum"));
}

#[test]
fn plot_says_what_it_leaves_out_or_refuses() {
    let dir = Dir::new();
    for text in
        [format!("{TABLE} 128 32 float sum -1 4."), JSON.replace("\n]", r#", {"size": "nan"}]"#)]
    {
        dir.write("cut", text.as_bytes());
        dir.run("plot cut -o out.svg").fails(0, "cut: left out 1 of 3 rows, from row 3 on");
    }
    dir.write("wide", b"\xFF\xFE#\0");
    dir.run("plot wide").fails(1, "UTF-16");
    dir.write("long", format!(r#"{{"results": [{}{{}}]}}"#, "{},".repeat(19 << 20)).as_bytes());
    dir.shell("ulimit -d 500000; $0 plot long").fails(1, "more than 240000 rows");
}
