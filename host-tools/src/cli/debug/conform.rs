//! `dataflag conform`.

use crate::error::fail;
use crate::output::{self, out};
use crate::window::{GuaranteeArgs, WindowArgs};
use crate::{parse, signals::Interrupt};
use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use dataflag::conform::{Options, Outcome, Report, Rule, Tester};
use dataflag::{ErrorKind, window::Window};
use indicatif::{ProgressBar, ProgressFinish};
use std::{cell::Cell, time::Duration};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Test only these rules
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = rule())]
    only: Vec<Rule>,
    /// Leave these rules out
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = rule(), hide_possible_values = true)]
    skip: Vec<Rule>,
    /// The longest wait for one step of the peer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    timeout: Duration,
    /// How long each test of many messages may take
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    time: Duration,
    /// How long to watch a peer that must do nothing [default: twice its slowest answer]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    settle: Option<Duration>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    guarantees: GuaranteeArgs,
}

fn rule() -> impl TypedValueParser<Value = Rule> {
    PossibleValuesParser::new(Rule::ALL.iter().map(|rule| rule.name())).try_map(|name| {
        Rule::ALL.iter().copied().find(|rule| rule.name() == name).ok_or("no such rule")
    })
}

pub(super) fn run(args: &Args) -> Result<()> {
    let report = test(args)?;
    if args.json {
        output::json(&report)?;
    } else {
        out!("{report}")?;
    }
    let verdicts = [
        (Outcome::Broken, ErrorKind::WrongData, "breaks"),
        (Outcome::Stalled, ErrorKind::Peer, "stalls in"),
    ];
    for (outcome, kind, verb) in verdicts {
        let failed = report.failures().filter(|check| check.outcome == outcome);
        let names: Vec<_> = failed.map(|check| check.rule.name()).collect();
        if !names.is_empty() {
            return Err(fail(kind, format!("side b {verb} {}", names.join(", "))));
        }
    }
    Ok(())
}

fn test(args: &Args) -> Result<Report> {
    let mut options = Options::default();
    options.rules.retain(|rule| args.only.is_empty() || args.only.contains(rule));
    options.rules.retain(|rule| !args.skip.contains(rule));
    if options.rules.is_empty() {
        return Err(fail(ErrorKind::Usage, "--skip leaves no rule to test"));
    }
    options.timeout = args.timeout;
    options.time_per_test = args.time;
    options.settle = args.settle;

    args.window.refuse_dump()?;
    let (window, peer) = args.window.open(false)?;
    args.guarantees.check_alignment([&window].into_iter().chain(&peer))?;
    let inbound = args.guarantees.over(window.guarantees());
    let outbound = args.guarantees.over(peer.as_ref().unwrap_or(&window).guarantees());
    options.config = options.config.inbound(inbound).outbound(outbound);
    let tester = match peer {
        Some(peer) => Tester::claim_split(window, peer),
        None => Tester::claim(window),
    };
    let tester = tester.with_context(|| args.window.window.to_string())?;

    // A test may have changed the headers, and must put them back.
    let interrupt = Interrupt::catch()?;
    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let shown = Cell::new(None);
    let report = tester.run(&options, |rule| {
        if shown.replace(Some(rule)) != Some(rule) {
            bar.set_message(format!("testing {rule}"));
        }
        interrupt.check().is_ok()
    });
    interrupt.check()?;
    Ok(report?)
}
