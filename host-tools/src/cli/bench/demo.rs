//! `dataflag demo`.

use super::links::Links;
use crate::{error::none_wrong, measure::machine::Machine, output::out};
use crate::{ranks::RankArgs, window::GuaranteeArgs};
use anyhow::Result;
use dataflag::window::{Guarantees, Mapped, Order, Window};
use dataflag::{Options, Protocol, sim::FabricSpec};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    processes: RankArgs,
}

/// The sizes of a ping and of a streamed message. The second is whole blocks of `ll128` and `tff`.
const SMALL: usize = 56;
const LARGE: usize = 7680;

/// A fabric that is slow enough to emulate exactly. As on real ones, a fence takes a round trip.
const COSTLY_FENCE: &str = "latency=50us,fence=100us,atomic=512";

pub(crate) fn run(args: &Args) -> Result<()> {
    let links = Links {
        options: Options::new(),
        guarantees: GuaranteeArgs::default().of_file(),
        fabric: None,
        timeout: None,
        protocols: Protocol::ALL.iter().copied().map(Some).collect(),
    };
    let mut fabric: FabricSpec = COSTLY_FENCE.parse()?;
    fabric.guarantees =
        Guarantees::new(fabric.guarantees.atomic().min(Mapped::MAX_ATOMIC), Order::Fenced);
    let behind_fabric = Links {
        options: Options::new(),
        guarantees: fabric.guarantees,
        fabric: Some(fabric),
        timeout: None,
        protocols: links.protocols.clone(),
    };
    let machine = Machine::this();
    args.processes.run(2, None, &|path| links.create(path), |rank, path| {
        let mut ends = links.attach(path, rank)?;
        let pings = ends.pingpong(SMALL, [500, 10_000])?;
        let streams = ends.stream(LARGE, 10_000)?;
        drop(ends);
        let fenced = behind_fabric.attach(path, rank)?.pingpong(SMALL, [20, 300])?;
        if rank != 0 {
            return Ok(());
        }
        out!("Two processes and a mapped file on {}; {}.", machine.cpu, links.guarantees)?;
        out!(
            "Latency is half a round trip of {SMALL} B. Bandwidth is a one-way stream of {LARGE} B"
        )?;
        out!("messages. Both are medians, and every byte is checked.\n")?;
        out!("protocol            latency    bandwidth   wire efficiency   wrong bytes")?;
        let mut total = 0;
        for (ping, stream) in pings.iter().zip(&streams) {
            let latency = ping.p50_us.unwrap_or_default() * 1e3;
            let bandwidth = LARGE as f64 / stream.p50_us.unwrap_or_default() / 1e3;
            let efficiency = 100.0 * stream.payload_bytes as f64 / stream.wire_bytes as f64;
            let name = ping.protocol;
            let wrong = ping.wrong + stream.wrong;
            out!(
                "{name:<16} {latency:>7.0} ns {bandwidth:>7.1} GB/s {efficiency:>16.1}% {wrong:>13}"
            )?;
            total += wrong;
        }
        out!("\nA fence is nearly free between two cores. This is the same ping through an emulated fabric,")?;
        out!("where a write takes {:?} to arrive and only a fence of {:?} orders writes.\n", fabric.latency, fabric.fence)?;
        out!("protocol            latency   against signal   wrong bytes")?;
        let signal = fenced.iter().find(|ping| ping.protocol == Protocol::Signal.name());
        let signal_us = signal.and_then(|ping| ping.p50_us).unwrap_or_default();
        for ping in &fenced {
            let latency = ping.p50_us.unwrap_or_default();
            let gain = signal_us / latency;
            out!("{:<16} {latency:>7.0} µs {gain:>8.1}x as fast {:>12}", ping.protocol, ping.wrong)?;
            total += ping.wrong;
        }
        none_wrong(total, "bytes arrived wrong")
    })
}
