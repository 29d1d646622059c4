//! `dataflag echo` and `dataflag ping`.

use crate::capture::Direction;
use crate::end::{EndArgs, Session, Waiter};
use crate::error::{bail, none_wrong};
use crate::measure::{latencies::Latencies, player::differences};
use crate::output::{self, out};
use crate::parse;
use anyhow::Result;
use dataflag::window::{HostWindow, Spec};
use dataflag::{Fault, Receiver, Sender, Side};
use std::time::Instant;

/// The longest ping.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug, clap::Args)]
pub(crate) struct EchoArgs {
    /// Serve one peer after another, however each session ends
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    end: EndArgs,
}

#[derive(Debug, clap::Args)]
pub(crate) struct PingArgs {
    /// How many round trips to make
    #[arg(short = 'n', long, default_value_t = 1000, value_parser = parse::count::<u64>)]
    count: u64,
    /// The size of each message; one longer than a slot goes in pieces
    #[arg(long, default_value_t = 56, value_parser = parse::size::<usize>)]
    bytes: usize,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// With cuda:N, keep the link in this file on tmpfs, where inspect and watch can see it
    #[cfg(feature = "cuda")]
    #[arg(long, value_name = "FILE", help_heading = "Window")]
    share: Option<std::path::PathBuf>,
    #[command(flatten)]
    end: EndArgs,
}

pub(crate) fn echo(args: &EchoArgs) -> Result<()> {
    args.end.with_waiter(None, |waiter| serve(args, waiter))
}

fn serve(args: &EchoArgs, waiter: &Waiter) -> Result<()> {
    let mut end = args.end.clone();
    loop {
        let result = end.run(Side::B, waiter, Echo);
        end.has_served = true;
        let fault = result
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref::<dataflag::Error>()?.fault());
        match (result, fault) {
            (Ok(()), _) if args.keep => {}
            (Err(error), Some(fault)) if args.keep && fault != Fault::LinkDown => {
                waiter.bar.suspend(|| output::say(error));
            }
            (result, _) => return result,
        }
    }
}

struct Echo;

impl Session for Echo {
    fn run<W: HostWindow>(
        self,
        mut tx: Sender<W>,
        mut rx: Receiver<W>,
        waiter: &Waiter,
    ) -> Result<()> {
        let mut message = vec![0; rx.capacity()];
        loop {
            match waiter.recv(&mut rx, &mut message) {
                Ok(len) => waiter.send(&mut tx, &message[..len])?,
                Err(error) if error.is_closed() => return Ok(tx.close()?),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

pub(crate) fn ping(args: &PingArgs) -> Result<()> {
    if args.bytes > MAX_BYTES {
        bail!(Usage, "--bytes must be at most {MAX_BYTES}, not {}", args.bytes);
    }
    match args.end.window.window {
        #[cfg(feature = "cuda")]
        Spec::Cuda(gpu) => {
            args.end.with_waiter(args.share.as_deref(), |waiter| ping_gpu(gpu, args, waiter))
        }
        #[cfg(not(feature = "cuda"))]
        Spec::Cuda(_) => Err(crate::error::no_cuda()),
        #[cfg(feature = "cuda")]
        _ if args.share.is_some() => bail!(Usage, "--share needs a cuda:N window"),
        _ => args.end.with_waiter(None, |waiter| args.end.run(Side::A, waiter, args)),
    }
}

/// Pings a built-in kernel, which echoes.
#[cfg(feature = "cuda")]
fn ping_gpu(gpu: usize, args: &PingArgs, waiter: &Waiter) -> Result<()> {
    use crate::gpu::{Kernels, explained, is_observed, labelled};
    use dataflag::cuda::{GUARANTEES, Setup};

    let end = &args.end;
    let refused = [
        ("--side b", end.side == Some(Side::B)),
        ("--force-unsound", end.force_unsound),
        ("--fabric", end.fabric.fabric.is_some()),
        ("--offset", end.window.offset.is_some()),
        ("--size", end.window.size.is_some()),
        ("--peer-window", end.window.peer_window.is_some()),
    ];
    if let Some((flag, _)) = refused.iter().find(|(_, given)| *given) {
        bail!(Usage, "{flag} does not apply to cuda:{gpu}");
    }
    let mut setup = Setup::new(end.layout.options().layout().with_cache_line(128));
    setup.guarantees = end.guarantees.over(GUARANTEES);
    setup.timeout = Some(waiter.slice);
    setup.file = args.share.clone();
    setup.check()?;

    let mut link = Kernels::open(gpu, end.timeout)?.echo(&setup, args.bytes)?;
    if is_observed(setup.guarantees) {
        output::say(format_args!("assuming {}", labelled(setup.guarantees)));
    }
    link.server.start()?;
    args.run(link.tx, link.rx, waiter).map_err(explained)?;
    Ok(link.server.wait()?)
}

impl Session for &PingArgs {
    fn run<W: HostWindow>(
        self,
        mut tx: Sender<W>,
        mut rx: Receiver<W>,
        waiter: &Waiter,
    ) -> Result<()> {
        let mut message = vec![0; self.bytes];
        let mut reply = vec![0; self.bytes + rx.capacity()];
        let mut latencies = Latencies::new(1);
        let mut random = fastrand::Rng::with_seed(0);
        let mut wrong = 0;
        for _ in 0..self.count {
            random.fill(&mut message);
            let start = Instant::now();
            let len = round_trip(&mut tx, &mut rx, &message, &mut reply, waiter)?;
            latencies.record(start.elapsed());
            wrong += differences(&message, &reply[..len]);
        }
        tx.close()?;
        waiter.bar.finish_and_clear();

        let PingArgs { count, bytes, .. } = *self;
        let protocol = tx.protocol();
        let [min, p50, p99, max] = [0.0, 0.5, 0.99, 1.0].map(|share| latencies.quantile_us(share));
        let mean = latencies.mean_us();
        if self.json {
            output::json(&serde_json::json!({
                "protocol": protocol.name(), "count": count, "bytes": bytes, "wrong": wrong,
                "min_us": min, "mean_us": mean, "p50_us": p50, "p99_us": p99, "max_us": max,
            }))?;
        } else {
            out!("{count} round trips of {bytes} B over {protocol}, {wrong} wrong bytes")?;
            out!(
                "round trip in µs: min {min:.2}, mean {mean:.2}, p50 {p50:.2}, p99 {p99:.2}, max {max:.2}"
            )?;
        }
        none_wrong(wrong, "bytes came back wrong")
    }
}

/// Sends `message` a slot at a time while receiving the replies, and returns their length.
fn round_trip<W: HostWindow>(
    tx: &mut Sender<W>,
    rx: &mut Receiver<W>,
    message: &[u8],
    reply: &mut [u8],
    waiter: &Waiter,
) -> dataflag::Result<usize> {
    let capacity = tx.capacity();
    let piece =
        |index: usize| &message[index * capacity..message.len().min((index + 1) * capacity)];
    let pieces = message.len().div_ceil(capacity).max(1);
    let (mut sent, mut len) = (0, 0);
    for answered in 0..pieces {
        // Waiting for credit with replies outstanding could fill both rings, and deadlock.
        if sent == answered {
            waiter.send(tx, piece(sent))?;
            sent += 1;
        }
        while sent < pieces && tx.try_send(piece(sent))? {
            waiter.record(Direction::Sent, piece(sent))?;
            sent += 1;
        }
        len += waiter.recv(rx, &mut reply[len..])?;
    }
    Ok(len)
}
