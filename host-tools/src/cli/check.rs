//! `dataflag check`.

use crate::error::bail;
use crate::output::{self, out};
use crate::parse;
use anyhow::Result;
use dataflag::Protocol;
use dataflag::sim::{Mishap, Outcome, Trial};
use dataflag::window::{Guarantees, Order};
use serde_json::json;

const ATOMICS: [usize; 9] = [1, 4, 8, 16, 32, 64, 128, 256, 512];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Only this protocol
    #[arg(long, value_name = "P")]
    protocol: Option<Protocol>,
    /// Only this atomic size
    #[arg(long, value_name = "BYTES", value_parser = parse::atomic)]
    atomic: Option<usize>,
    /// Only this order: ordered, fenced or none
    #[arg(long, value_parser = parse::order)]
    order: Option<Order>,
    /// Also run what the soundness rule refuses, which then delivers wrong data
    #[arg(long)]
    force: bool,
    /// Break the guarantees too, to see which protocols notice: lost-write or flipped-bit
    #[arg(long, value_name = "MISHAP", value_parser = parse::mishap)]
    inject: Option<Mishap>,
    /// What every choice of the fabric follows from
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = parse::size::<u64>)]
    seed: u64,
    /// The messages for each combination
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1000, value_parser = parse::count::<u64>)]
    messages: u64,
    /// Print JSON in place of the matrix
    #[arg(long)]
    json: bool,
}

/// One combination, and its outcome unless it was refused.
struct Cell {
    trial: Trial,
    outcome: Option<Outcome>,
}

impl Cell {
    fn sound(&self) -> bool {
        self.trial.protocol.check(self.trial.guarantees).is_ok()
    }

    fn text(&self) -> String {
        let happened = match &self.outcome {
            None => "-",
            Some(outcome) if outcome.wrong != 0 => "WRONG",
            Some(outcome) if outcome.stalls != 0 => "stall",
            Some(_) => "ok",
        };
        format!(" {:<1} {happened:<5}", if self.sound() { "y" } else { "n" })
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let protocols = args.protocol.map_or(Protocol::ALL.into(), |protocol| vec![protocol]);
    let atomics = args.atomic.map_or(ATOMICS.into(), |atomic| vec![atomic]);
    let orders = args.order.map_or(Order::ALL.into(), |order| vec![order]);
    let single = protocols.len() * atomics.len() * orders.len() == 1;

    let mut cells = Vec::new();
    for (order, protocol) in
        orders.iter().flat_map(|order| protocols.iter().map(move |protocol| (*order, *protocol)))
    {
        for &atomic in &atomics {
            let mut trial = Trial::new(protocol, Guarantees::new(atomic, order));
            trial.seed = args.seed;
            trial.messages = args.messages;
            trial.force = args.force;
            trial.mishap = args.inject;
            let outcome = if single { Some(trial.run()?) } else { trial.run().ok() };
            cells.push(Cell { trial, outcome });
        }
        if !args.json {
            if protocol == protocols[0] {
                let sizes: String =
                    atomics.iter().map(|atomic| format!(" {:<7}", format!("{atomic} B"))).collect();
                out!(
                    "{}{:<16}{}",
                    if order == orders[0] { "" } else { "\n" },
                    format!("order {order}"),
                    sizes.trim_end()
                )?;
            }
            let row: String = cells[cells.len() - atomics.len()..].iter().map(Cell::text).collect();
            out!("{protocol:<16}{}", row.trim_end())?;
        }
    }
    report(args, &cells)
}

fn report(args: &Args, cells: &[Cell]) -> Result<()> {
    let sum = |count: fn(&Outcome) -> u64| {
        cells.iter().filter_map(|cell| cell.outcome.as_ref()).map(count).sum::<u64>()
    };
    let (messages, restarts) = (sum(|outcome| outcome.messages), sum(|outcome| outcome.restarts));
    let (wrong, stalls) = (sum(|outcome| outcome.wrong), sum(|outcome| outcome.stalls));
    if args.json {
        let result = |cell: &Cell| {
            let Trial { protocol, guarantees, .. } = cell.trial;
            let outcome = cell.outcome.clone().unwrap_or_default();
            json!({
                "protocol": protocol.name(), "atomic": guarantees.atomic(), "order": guarantees.order().name(),
                "sound": cell.sound(), "messages": outcome.messages, "wrong": outcome.wrong,
                "stalls": outcome.stalls, "restarts": outcome.restarts,
            })
        };
        output::json(
            &json!({ "seed": args.seed, "results": cells.iter().map(result).collect::<Vec<_>>() }),
        )?;
    } else {
        out!(
            "\nColumns are atomic sizes. y or n: whether the rule says sound. Beside it, what happened:"
        )?;
        out!(
            "ok; WRONG bytes were delivered; a stall or an error, but no wrong byte; - refused (see --force)."
        )?;
        out!(
            "{messages} messages, {restarts} restarts, {wrong} wrong bytes, {stalls} stalls; seed {}",
            args.seed
        )?;
    }

    // After an injected mishap, a stall is the right outcome.
    let failed =
        |outcome: &&Outcome| outcome.wrong != 0 || outcome.stalls != 0 && args.inject.is_none();
    let failures =
        cells.iter().filter_map(|cell| Some((cell, cell.outcome.as_ref().filter(failed)?)));
    let Some((cell, outcome)) = failures.min_by_key(|(cell, _)| !cell.sound()) else {
        return Ok(());
    };
    outcome.failure.iter().flat_map(|failure| failure.lines()).for_each(output::say);
    let Trial { protocol, guarantees, seed, messages, .. } = cell.trial;
    let mishap = parse::MISHAPS.iter().find(|(_, mishap)| Some(*mishap) == args.inject);
    let replay = format!(
        "dataflag check --protocol {protocol} --atomic {} --order {} --seed {seed} -n {messages}{}{}",
        guarantees.atomic(),
        guarantees.order(),
        if cell.sound() { "" } else { " --force" },
        mishap.map_or(String::new(), |(name, _)| format!(" --inject {name}")),
    );
    match wrong {
        0 => bail!(Peer, "the link stalled; replay: {replay}"),
        _ => bail!(WrongData, "{wrong} wrong bytes were delivered; replay: {replay}"),
    }
}
