//! The simulated fabric, and what it shows about the protocols.

use crate::support::{ORDERED, PATIENT, join};
use dataflag::core::link::{self, Attach};
use dataflag::sim::{Fabric, Mishap, Port, PortError, Profile, Trial};
use dataflag::window::{Access, Guarantees, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

#[test]
fn the_soundness_rule_is_right_and_tight() {
    let mut restarts = 0;
    for (&protocol, order) in Protocol::ALL.iter().flat_map(|p| Order::ALL.map(|order| (p, order)))
    {
        for guarantees in (2..10).map(|log| Guarantees::new(1 << log, order)) {
            let mut trial = Trial::new(protocol, guarantees);
            (trial.force, trial.messages) = (true, 600);
            let outcome = trial.run().unwrap();
            if protocol.check(guarantees).is_ok() {
                assert!(
                    outcome.failure.is_none(),
                    "{protocol}, {guarantees}: {}",
                    outcome.failure.unwrap()
                );
                assert_eq!((outcome.messages, outcome.wrong, outcome.stalls), (600, 0, 0));
                restarts += outcome.restarts;
            } else {
                assert!(
                    outcome.wrong > 0,
                    "{protocol}, {guarantees}: refused, yet nothing went wrong"
                );
            }
        }
    }
    assert!(restarts > 200, "{restarts}");
}

/// The table in docs/reliability.md.
#[test]
fn which_protocols_notice_a_mishap() {
    let safe = |mishap, guarantees| -> Vec<&str> {
        let delivers_nothing_wrong = |protocol: &&Protocol| {
            let mut trial = Trial::new(**protocol, guarantees);
            (trial.mishap, trial.messages) = (Some(mishap), 8000);
            trial.run().is_ok_and(|outcome| outcome.wrong == 0)
        };
        // `auto` is as good as the encoding that it picks.
        let single = Protocol::ALL.iter().filter(|protocol| **protocol != Protocol::Auto);
        single.filter(delivers_nothing_wrong).map(|protocol| protocol.name()).collect()
    };
    let (cpu, blocks) = (Guarantees::new(8, Order::Ordered), Guarantees::new(512, Order::Fenced));
    assert_eq!(safe(Mishap::FlippedBit, cpu), ["checksum"]);
    assert_eq!(safe(Mishap::LostWrite, cpu), ["checksum"]);
    assert_eq!(
        safe(Mishap::LostWrite, blocks),
        ["ll", "line", "ll128", "tff", "checksum", "checksum-markers", "sentinel"]
    );
}

#[test]
fn a_seed_replays_a_failure_with_its_trace() {
    let mut trial = Trial::new(Protocol::Signal, Guarantees::new(8, Order::None));
    trial.force = true;
    let first = trial.run().unwrap();
    assert_eq!(trial.run().unwrap(), first);
    let failure = first.failure.as_ref().unwrap();
    assert!(["seed", "reads", "lands"].iter().all(|word| failure.contains(word)), "{failure}");
    trial.seed += 1;
    assert_ne!(trial.run().unwrap(), first);
}

#[test]
fn a_bulk_read_is_no_snapshot_even_of_an_atomic_write() {
    assert!((0..200).any(|seed| {
        let fabric = Fabric::new(seed, 64);
        let [writer, reader] =
            [(); 2].map(|()| fabric.port(Profile::new(Guarantees::new(64, Order::Ordered))));
        let mut copy = [0; 64];
        writer.write(0, &[1; 64]).and_then(|()| reader.read(0, &mut copy)).unwrap();
        (copy[0], copy[63]) == (0, 1)
    }));
}

/// Whether a reader that has seen a flag can miss the data that was written before it. The writer
/// fences `fenced` between the two, and the reader calls `acquire` on `acquired`: 0 is the window
/// that holds both, and 1 is another.
fn data_can_be_missed(fenced: usize, acquired: usize) -> bool {
    (0..200).any(|seed| {
        let fabric = Fabric::new(seed, 16);
        let [writer, reader] = [(); 2].map(|()| fabric.port(Profile::new(ORDERED)));
        let window = |port: &Port, index: usize| port.part(index * 8, 8).unwrap();
        writer.store(0, 42).unwrap();
        window(&writer, fenced).fence().unwrap();
        writer.store(4, 1).unwrap();
        while reader.load(4) != Ok(1) {}
        window(&reader, acquired).acquire().unwrap();
        reader.load(0) != Ok(42)
    })
}

#[test]
fn a_barrier_orders_only_the_window_that_it_is_called_on() {
    assert!(!data_can_be_missed(0, 0));
    assert!(data_can_be_missed(1, 0), "the writes were not reordered");
    assert!(data_can_be_missed(0, 1), "the reads were not reordered");
}

#[test]
fn reads_of_one_word_never_go_back() {
    for seed in 0..200 {
        let fabric = Fabric::new(seed, 8);
        let [writer, reader] = [(); 2].map(|()| fabric.port(Profile::new(ORDERED)));
        let mut newest = 0;
        for count in 1..50 {
            writer.store(0, count).and_then(|()| reader.load(4)).unwrap();
            let seen = reader.load(0).unwrap();
            assert!(seen >= newest, "{seen} after {newest}");
            newest = seen;
        }
        fabric.settle();
        assert_eq!(reader.load(0), Ok(49));
    }
}

#[test]
fn refuses_what_the_memory_does_not_accept_and_counts_the_rest() {
    let fabric = Fabric::new(1, 64);
    let port = fabric.port(Profile::new(ORDERED.with_access(Access::Word)));
    assert_eq!(port.store(2, 0), Err(PortError::Misaligned(2)));
    assert_eq!(port.poke(0, &[0; 8]), Err(PortError::Width(8)));
    assert_eq!(port.peek(1, &mut [0]), Err(PortError::Width(1)));
    assert_eq!(port.write(60, &[0; 5]), Err(PortError::OutOfRange(60)));
    assert_eq!(port.clone().write_only().load(0), Err(PortError::WriteOnly(0)));

    port.write(0, b"hello").and_then(|()| port.fence()).and_then(|()| port.load(4)).unwrap();
    let counts = fabric.counts();
    assert_eq!(
        (counts.writes, counts.written_bytes, counts.fences, counts.reads, counts.read_bytes),
        (1, 8, 1, 1, 4)
    );

    let (any, mut bytes) = (fabric.port(Profile::new(ORDERED)), [0; 2]);
    fabric.settle();
    any.poke(1, b"a").and_then(|()| any.peek(0, &mut bytes)).unwrap();
    assert_eq!(&bytes, b"ha");
}

#[test]
fn the_two_directions_can_differ() {
    let layout = Layout::new(Protocol::Auto, 2, 3000);
    let fabric = Fabric::new(5, layout.window_size());
    let [forth, back] = [Guarantees::new(64, Order::Fenced), Guarantees::new(4, Order::None)];
    let [a, b] = [forth, back].map(|guarantees| fabric.port(Profile::new(guarantees)));
    link::format(&a, &layout).unwrap();
    let mut ends = join([
        Attach::<_>::new(a, Side::A, Config::new().inbound(back)),
        Attach::<_>::new(b, Side::B, Config::new().inbound(forth)),
    ]);
    assert_eq!([ends[0].0.guarantees(), ends[0].1.guarantees()], [forth, back]);
    for len in (0..3000).step_by(99) {
        let (data, mut buf, from) = (crate::support::noise(len, 1), [0; 3000], len % 2);
        ends[from].0.send(&data, &mut { PATIENT }).unwrap();
        assert_eq!(ends[1 - from].1.recv(&mut buf, &mut { PATIENT }), Ok(len));
        assert_eq!(buf[..len], data);
    }
}
