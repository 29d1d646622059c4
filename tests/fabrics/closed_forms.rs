//! The shipped link and group code on the model, against times worked out by hand.

use crate::time_us;

/// The size of a collective, and how long that takes at 1 GB/s.
const SIZE: usize = 960 << 10;
const WHOLE_US: f64 = SIZE as f64 / 1e3;

#[track_caller]
fn assert_near(line: &str, expected_us: f64) {
    let found = time_us(line);
    assert!((found / expected_us - 1.0).abs() <= 0.05, "{line}: {found} µs, not {expected_us}");
}

fn collective(op: &str, algo: &str, ranks: usize, fabric: &str) -> String {
    let fabric = format!("latency=100ns,bandwidth=1GB/s,{fabric}");
    format!("{op} --algo {algo} -g {ranks} -b {SIZE} -e {SIZE} --fabric {fabric}")
}

fn share(ranks: usize) -> f64 {
    (ranks - 1) as f64 / ranks as f64
}

#[test]
fn a_ring_all_reduce_sends_its_share_twice() {
    for (ranks, topology) in [(2, "mesh"), (3, "switch"), (8, "mesh"), (16, "tiers:4")] {
        let line = collective("all_reduce", "ring", ranks, &format!("topology={topology}"));
        assert_near(&line, 2.0 * share(ranks) * WHOLE_US);
    }
}

#[test]
fn a_biring_halves_that_on_a_mesh_but_not_through_a_switch() {
    for ranks in [3, 8] {
        let line = |fabric| collective("all_reduce", "biring", ranks, fabric);
        assert_near(&line("topology=mesh"), share(ranks) * WHOLE_US);
        assert_near(&line("topology=mesh,fence=100ns"), share(ranks) * WHOLE_US);
        assert_near(&line("topology=switch"), 2.0 * share(ranks) * WHOLE_US);
    }
}

#[test]
fn all_gather_and_all_to_all_send_their_share_once() {
    for ranks in [2, 5, 8] {
        let share_us = share(ranks) * WHOLE_US;
        assert_near(&collective("all_gather", "ring", ranks, "topology=mesh"), share_us);
        assert_near(&collective("all_gather", "direct", ranks, "topology=switch"), share_us);
        assert_near(&collective("alltoall", "direct", ranks, "topology=switch"), share_us);
        // On a mesh, each part has a link to itself.
        let part_us = WHOLE_US / ranks as f64;
        assert_near(&collective("alltoall", "direct", ranks, "topology=mesh"), part_us);
    }
}

#[test]
fn senders_contend_for_a_port_and_for_an_uplink() {
    assert_near(&collective("gather", "direct", 8, "topology=switch"), share(8) * WHOLE_US);
    // Four ranks each send half of their data over an uplink as fast as one port.
    let thin = "topology=tiers:4,uplink=1GB/s";
    assert_near(&collective("alltoall", "direct", 8, thin), 2.0 * WHOLE_US);
}

#[test]
fn a_short_flagged_message_takes_one_latency_and_a_signal_a_fence_more() {
    let line = |protocol| {
        let fabric = "latency=2us,fence=3us,bandwidth=100GB/s --atomic 512 --order fenced";
        format!("pingpong -e 8 --protocol {protocol} --fabric {fabric}")
    };
    for protocol in ["ll", "line", "ll128", "tff", "checksum", "sentinel", "auto"] {
        assert_near(&line(protocol), 2.0);
    }
    assert_near(&line("signal"), 5.0);
    assert_near(
        "pingpong -e 8 --protocol signal --fabric latency=2us,fence=3us --order ordered",
        2.0,
    );
}

#[test]
fn packets_writes_and_the_spine_cost_what_they_say() {
    let long = "pingpong -b 15K -e 15K --protocol signal --fabric bandwidth=1GB/s";
    assert_near(&format!("{long},packet=256,header=128"), 1.5 * 15.36);
    // A reply is one write, and follows the credit.
    assert_near("pingpong -e 8 --protocol line --fabric latency=1us,per-write=2us", 5.0);
    assert_near("pingpong -e 8 --fabric latency=1us,spine-latency=2us,topology=tiers:1", 3.0);
    assert_near("pingpong -e 8 --fabric latency=1us,spine-latency=2us,topology=tiers:2", 1.0);
}

#[test]
fn a_short_all_reduce_of_256_ranks_takes_eight_latencies() {
    assert_near("all_reduce -g 256 -e 8 --fabric latency=1us,topology=switch", 8.0);
}
