//! `qualify` between two processes.

use crate::scenes::{Scene, stage};
use crate::{command, eventually, outcome, run};
use dataflag::core::qualify::{Peer, Promise, Test, Tester};
use dataflag::sim::{Fabric, Port, Profile};
use dataflag::window::{Guarantees, Order, Window};
use std::fs;

/// The widths at which a report saw `promise` broken.
fn refuted(report: &serde_json::Value, promise: &str) -> Vec<u64> {
    let directions = report["directions"].as_array().unwrap();
    let trials = directions.iter().flat_map(|direction| direction["trials"].as_array().unwrap());
    let broken = trials.filter(|trial| trial["promise"] == promise && trial["violations"] != 0);
    broken.map(|trial| trial["width"].as_u64().unwrap()).collect()
}

#[test]
fn it_finds_the_tearing_of_this_processor_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scratch");
    let attempt = || {
        let outcome = run("qualify", &path, "--json --time 20ms");
        let report = outcome.json();
        // No attempt may refute what the architecture promises.
        let promised = if cfg!(target_arch = "x86_64") { 8 } else { 4 };
        assert!(refuted(&report, "atomic").iter().all(|&width| width > promised), "{report}");
        assert_eq!([refuted(&report, "ordered"), refuted(&report, "fenced")], [[0; 0]; 2]);
        assert_eq!(outcome.code, 0);
        outcome
    };
    // No processor stores more than a cache line at once.
    let found = eventually(attempt, |outcome| {
        let report = outcome.json();
        [128, 256, 512].iter().all(|width| refuted(&report, "atomic").contains(width))
            && report["ruled_out"] == serde_json::json!([])
    });
    assert!(found.json()["caveat"].as_str().unwrap().contains("never prove"));
    assert!(!path.exists(), "the scratch file is removed");
}

#[test]
fn a_false_claim_is_refuted() {
    let scene = Scene::small();
    let attempt = || run("qualify", &scene.path, "--atomic 512 --time 10ms");
    let outcome = eventually(attempt, |outcome| outcome.code != 0);
    outcome.refused(4, "do not hold");
    assert!(outcome.stdout.contains("atomic 512 B, order ordered (REFUTED)"), "{outcome:?}");
    assert!(outcome.stdout.contains("can refute a guarantee and never prove one"));
}

#[test]
fn it_works_across_two_windows_and_leaves_a_usable_link() {
    let folder = tempfile::tempdir().unwrap();
    let (a, b) = (folder.path().join("a"), folder.path().join("b"));
    let split = |name, own, peer, flags| {
        let mut split = command(name, own, flags);
        split.arg("--peer-window").arg(peer);
        split
    };
    outcome(&mut split("init", &a, &b, "")).ok();
    outcome(&mut split("qualify", &a, &b, "--time 1ms")).ok();
    let mut echo = split("echo", &b, &a, "--timeout 30").spawn().unwrap();
    outcome(&mut split("ping", &a, &b, "-n 100 --timeout 30")).ok();
    assert!(echo.wait().unwrap().success());
}

#[test]
fn it_leaves_alone_what_is_not_its_own() {
    let busy = stage("never-attached");
    let before = fs::read(&busy.path).unwrap();
    run("qualify", &busy.path, "").refused(2, "is already in use");
    assert_eq!(fs::read(&busy.path).unwrap(), before);

    let junk = stage("not-a-window");
    run("qualify", &junk.path, "").refused(1, "not a dataflag window");
    assert_eq!(fs::read(&junk.path).unwrap(), 0xDEAD_BEEFu32.to_le_bytes().repeat(512));
}

#[test]
fn firmware_that_does_not_cooperate_is_a_timeout() {
    let scene = stage("closed");
    run("qualify", &scene.path, "--timeout 50ms").refused(3, "side b does not answer");
}

/// The promises that the tests refute on a simulated fabric, with their narrowest widths.
fn refuted_on(guarantees: Guarantees) -> Vec<(Promise, usize)> {
    let fabric = Fabric::new(1, 2048);
    let (a, b) = (fabric.port(Profile::new(guarantees)), fabric.port(Profile::new(guarantees)));
    let inbox = |port: &Port, side: usize| port.part(side * 1024, 1024).unwrap();
    let mut tester = Tester::new(inbox(&a, 0), inbox(&a, 1), 0).unwrap();
    let mut peer = Peer::new(inbox(&b, 1), inbox(&b, 0));
    let answer = |tester: &Tester<Port>, peer: &mut Peer<Port>| {
        let mut answers = (0..100_000).map(|_| peer.step().and_then(|_| tester.answer()).unwrap());
        answers.find_map(|answer| answer).unwrap()
    };
    answer(&tester, &mut peer);
    let mut refuted: Vec<(Promise, usize)> = Vec::new();
    for test in Test::all() {
        tester.start(test, true).unwrap();
        answer(&tester, &mut peer);
        for _ in 0..100 {
            tester.step().and_then(|()| peer.step()).unwrap();
        }
        tester.stop().unwrap();
        let tally = answer(&tester, &mut peer);
        assert_ne!(tally.samples, 0, "{test:?}");
        if tally.violations != 0 && refuted.iter().all(|&(promise, _)| promise != test.promise()) {
            refuted.push((test.promise(), test.width()));
        }
    }
    refuted
}

#[test]
fn the_tests_refute_what_a_fabric_does_not_promise_and_nothing_else() {
    for (atomic, order, expected) in [
        (512, Order::Ordered, &[][..]),
        (64, Order::Ordered, &[(Promise::Atomic, 128)]),
        (512, Order::Fenced, &[(Promise::Ordered, 8)]),
        (8, Order::None, &[(Promise::Ordered, 8), (Promise::Fenced, 8), (Promise::Atomic, 16)]),
    ] {
        assert_eq!(refuted_on(Guarantees::new(atomic, order)), expected, "{atomic} B, {order}");
    }
}
