//! The model as users' own code meets it.

use crate::support::noise;
use dataflag::core::link::{self, Attach};
use dataflag::core::wait::Stop;
use dataflag::sim::{FabricSpec, Model, PortError};
use dataflag::{Config, Layout, Protocol, Side, group::local, window::Window};
use std::time::Duration;

fn model(fabric: &str, inbox_size: usize) -> Model {
    Model::new(&fabric.parse().unwrap(), 2, inbox_size).unwrap()
}

#[test]
fn a_spec_reads_back_as_it_prints() {
    for text in
        ["pcie4", "PCIe5", "nvlink", "rdma", "ubep, latency = 1.5µs", "per_write=3ns,packet=4K"]
    {
        let spec: FabricSpec = text.parse().unwrap();
        assert_eq!(spec.to_string().parse::<FabricSpec>().unwrap(), spec, "{text}");
    }
    let bandwidth = |text| format!("bandwidth={text}").parse::<FabricSpec>().unwrap().bandwidth;
    assert_eq!(["50GB/s", "50gb/s", "400Gb/s", "0.05TB/s"].map(bandwidth), [50e9; 4]);
}

#[test]
fn polling_is_free_and_a_write_shows_after_its_latency() {
    let model = model("latency=700ns,bandwidth=1GB/s", 4096);
    let times = model.run([0, 1].map(async |rank| {
        let node = model.node(rank);
        if rank == 0 {
            assert_eq!(node.load(4096), Err(PortError::WriteOnly(4096)));
            node.write(4096, &[1; 300]).unwrap();
        }
        while rank == 1 && (0..1000).all(|_| node.load(4096) == Ok(0)) {
            node.arrival().await.unwrap();
        }
        node.now()
    }));
    assert_eq!(times.unwrap(), [Duration::ZERO, Duration::from_micros(1)]);
}

#[test]
fn a_wait_that_nothing_can_end_fails() {
    let layout = Layout::new(Protocol::LINE, 2, 64);
    let model = model("latency=1us", layout.inbox_size());
    let [(_, mut rx), _] = link::pair([model.node(0), model.node(1)], &layout).unwrap();
    let mut node = model.node(0);
    let waits = async {
        let blocking = rx.recv(&mut [0; 64], &mut node).unwrap_err();
        let in_task = rx.recv_async(&mut [0; 64], &mut node).await.unwrap_err();
        assert!(matches!(in_task, dataflag::core::Error::Timeout(_)) && in_task == blocking);
        node.arrival().await
    };
    assert_eq!(model.run([waits]).unwrap(), [Err(Stop::Timeout)]);

    let stuck = model.run([std::future::pending::<()>()]).unwrap_err();
    assert_eq!(stuck.to_string(), "the task of rank 0 is stuck");
    assert!(model.run([(); 3].map(|()| async {})).is_err());
}

/// Whether any of a stream of messages arrives wrong, on a model that tears.
fn delivers_wrong_data(protocol: Protocol, fabric: &str) -> bool {
    let layout = Layout::new(protocol, 2, 600);
    let model = model(fabric, layout.inbox_size()).with_tearing(5);
    link::format(&model.node(0), &layout).unwrap();
    let ends = local::run([Side::A, Side::B].map(async |side| {
        let mut attach =
            Attach::<_>::new(model.node(side as usize), side, Config::new().force_unsound());
        attach
            .connect_async(&mut async |_| {
                local::give_way().await;
                Ok(())
            })
            .await
            .unwrap()
    }));
    let data = noise(800);
    let tasks = ends.into_iter().enumerate().map(async |(rank, (mut tx, mut rx))| {
        let mut node = model.node(rank);
        let mut buf = [0; 600];
        for message in data.windows(600) {
            if rank == 0 {
                if tx.send_async(message, &mut node).await.is_err() {
                    break;
                }
            } else if rx.recv_async(&mut buf, &mut node).await != Ok(600) || buf != message {
                return true;
            }
        }
        false
    });
    model.run(tasks).unwrap()[1]
}

#[test]
fn tearing_spoils_what_is_unsound_and_nothing_else() {
    for fabric in [
        "order=ordered",
        "order=fenced",
        "order=none",
        "order=none,atomic=512",
        "order=fenced,atomic=1",
    ] {
        let fabric = format!("latency=1us,{fabric}");
        let guarantees = fabric.parse::<FabricSpec>().unwrap().guarantees;
        for &protocol in Protocol::ALL {
            // A probed word tears too seldom at random. The link's tests aim at it.
            let probes = matches!(protocol, Protocol::Sentinel | Protocol::ChecksumMarkers);
            if probes && guarantees.tears() {
                continue;
            }
            let is_unsound = protocol.check(guarantees).is_err();
            assert_eq!(
                delivers_wrong_data(protocol, &fabric),
                is_unsound,
                "{protocol} on {fabric}"
            );
        }
    }
}
