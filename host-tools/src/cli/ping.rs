//! `dataflag echo` and `dataflag ping`.

use crate::end::{EndArgs, Patience, Session};
use crate::output::{self, out};
use crate::{fail, parse, usage};
use anyhow::Result;
use dataflag::bench::{Latencies, pingpong::differences};
use dataflag::window::{HostWindow, Spec};
use dataflag::{ErrorKind, Fault, Receiver, Sender, Side};
use std::time::Instant;

/// The longest ping.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug, clap::Args)]
pub(crate) struct EchoArgs {
    /// Serve one peer after another, and do not stop when one closes, dies or restarts
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    end: EndArgs,
}

#[derive(Debug, clap::Args)]
pub(crate) struct PingArgs {
    /// How many round trips to make
    #[arg(short = 'n', long, default_value_t = 1000, value_parser = parse::count::<u64>)]
    pub count: u64,
    /// The size of each message; one longer than a slot goes in pieces
    #[arg(long, default_value_t = 56, value_parser = parse::size::<usize>)]
    pub bytes: usize,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[cfg(feature = "cuda")]
    #[command(flatten)]
    pub gpu: crate::gpu::PingArgs,
    #[command(flatten)]
    pub end: EndArgs,
}

pub(crate) fn echo(args: &EchoArgs) -> Result<()> {
    let patience = Patience::new(args.end.timeout);
    loop {
        let result = args.end.run(Side::B, &patience, Echo);
        let fault = result
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref::<dataflag::Error>()?.fault());
        match (result, fault) {
            (Ok(()), _) if args.keep => {}
            (Err(error), Some(Fault::PeerGone | Fault::Restarted | Fault::PeerAborted(_)))
                if args.keep =>
            {
                patience.bar.suspend(|| output::say(error));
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
        patience: &Patience,
    ) -> Result<()> {
        let mut message = vec![0; rx.capacity()];
        loop {
            match patience.wait(|| rx.recv(&mut message)) {
                Ok(len) => patience.wait(|| tx.send(&message[..len]))?,
                Err(error) if error.is_closed() => return Ok(tx.close()?),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

pub(crate) fn ping(args: &PingArgs) -> Result<()> {
    if args.bytes > MAX_BYTES {
        return Err(usage(format!("--bytes must be at most {MAX_BYTES}, not {}", args.bytes)));
    }
    match args.end.window.window {
        #[cfg(feature = "cuda")]
        Spec::Cuda(gpu) => crate::gpu::ping(gpu, args),
        #[cfg(not(feature = "cuda"))]
        Spec::Cuda(_) => Err(crate::no_cuda()),
        #[cfg(feature = "cuda")]
        _ if args.gpu.share.is_some() => Err(usage("--share needs a cuda:N window")),
        _ => args.end.run(Side::A, &Patience::new(args.end.timeout), args),
    }
}

impl Session for &PingArgs {
    fn run<W: HostWindow>(
        self,
        mut tx: Sender<W>,
        mut rx: Receiver<W>,
        patience: &Patience,
    ) -> Result<()> {
        let (mut message, mut reply) = (vec![0; self.bytes], vec![0; self.bytes + rx.capacity()]);
        let (mut latencies, mut wrong, mut state) = (Latencies::new(1), 0, 0u64);
        for _ in 0..self.count {
            for bytes in message.chunks_mut(8) {
                state =
                    state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(0x1405_7B7E_F767_814F);
                bytes.copy_from_slice(&(state ^ state >> 32).to_le_bytes()[..bytes.len()]);
            }
            let start = Instant::now();
            let len = round_trip(&mut tx, &mut rx, &message, &mut reply, patience)?;
            latencies.record(start.elapsed());
            wrong += differences(&message, &reply[..len]);
        }
        tx.close()?;
        patience.bar.finish_and_clear();

        let (count, bytes, protocol) = (self.count, self.bytes, tx.protocol());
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
        match wrong {
            0 => Ok(()),
            _ => Err(fail(ErrorKind::WrongData, format!("{wrong} bytes came back wrong"))),
        }
    }
}

/// Sends `message` a slot at a time while taking the replies, and returns their length.
fn round_trip<W: HostWindow>(
    tx: &mut Sender<W>,
    rx: &mut Receiver<W>,
    message: &[u8],
    reply: &mut [u8],
    patience: &Patience,
) -> dataflag::Result<usize> {
    let capacity = tx.capacity();
    let piece =
        |index: usize| &message[index * capacity..message.len().min((index + 1) * capacity)];
    let (pieces, mut sent, mut len) = (message.len().div_ceil(capacity).max(1), 0, 0);
    for answered in 0..pieces {
        // Waiting for credit with replies outstanding could fill both rings for good.
        if sent == answered {
            patience.wait(|| tx.send(piece(sent)))?;
            sent += 1;
        }
        while sent < pieces && tx.try_send(piece(sent))? {
            sent += 1;
        }
        len += patience.wait(|| rx.recv(&mut reply[len..]))?;
    }
    Ok(len)
}
