//! Every barrier of the core is needed: with any one of them skipped, some scenario goes wrong on
//! the simulated fabric.
//!
//! The barriers are found in the core's source, so a new one fails this test until a scenario
//! needs it or [`UNTESTED`] says why none can. docs/reliability.md has that list too. `--nocapture`
//! shows what caught each one.

mod scenarios;
mod site;
mod window;

use scenarios::{SCENARIOS, Scenario};
use site::Site;
use std::collections::BTreeSet;
use std::panic::catch_unwind;

/// Each scenario runs with this many seeds.
const SEEDS: u64 = 500;

const READ_THEN_WRITE: &str = "it orders a read before a write, which the fabric never reorders";

/// The barriers that no scenario needs, by [`Site::name`], with the reason.
const UNTESTED: &[(&str, &str)] = &[
    ("ring/cursor.rs recycle acquire", READ_THEN_WRITE),
    ("link/sender.rs read_credit acquire", READ_THEN_WRITE),
    ("link/attach.rs greet acquire", READ_THEN_WRITE),
    ("link/wash.rs has_arrived acquire", READ_THEN_WRITE),
    ("link/incoming.rs wait_and_consume complete", "it runs on plain RAM only"),
    ("protocol/flagged.rs read_ll_run acquire", "it runs on plain RAM only"),
    ("foreign.rs is_fresh acquire", "`try_read` asks again after a barrier of its own"),
    ("link/address.rs take acquire", "stale words fail their check, and the next poll reads again"),
    ("window/mmio.rs notify release", "it empties write-combining buffers of real hardware"),
];

/// The first seed with which `scenario` goes wrong.
fn first_failure(scenario: &Scenario) -> Option<u64> {
    (0..SEEDS).find(|&seed| catch_unwind(|| (scenario.run)(seed)).is_err())
}

#[test]
fn every_barrier_is_needed() {
    let sites = site::in_core();
    let mut reached = Vec::new();
    for scenario in SCENARIOS {
        assert_eq!(first_failure(scenario), None, "{} fails with every barrier", scenario.name);
        reached.push(window::take_calls());
    }
    let known: BTreeSet<_> = sites.iter().map(|site| &site.call).collect();
    for call in reached.iter().flatten() {
        assert!(known.contains(call), "{call:?} was not found in the source");
    }

    let is_needed = |site: &Site| {
        window::skip(site.call.clone());
        let candidates = SCENARIOS.iter().zip(&reached);
        let caught = candidates
            .filter(|(_, calls)| calls.contains(&site.call))
            .find_map(|(scenario, _)| Some((scenario.name, first_failure(scenario)?)));
        caught
            .inspect(|(name, seed)| println!("caught {}: {name}, seed {seed}", site.name))
            .is_some()
    };
    let unneeded = sites.iter().filter(|site| !is_needed(site));
    let unneeded: BTreeSet<_> = unneeded.map(|site| site.name.as_str()).collect();
    let listed: BTreeSet<_> = UNTESTED.iter().map(|&(name, _)| name).collect();
    assert!(
        unneeded == listed,
        "no scenario needs {:#?}\nlisted as untested, but needed or gone: {:#?}",
        &unneeded - &listed,
        &listed - &unneeded,
    );
}
