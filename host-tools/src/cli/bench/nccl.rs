//! The flags of nccl-tests that have no meaning here. Each is accepted at its neutral value, so that
//! the usual command lines run, and explained at any other.

use clap::{Arg, ArgMatches, Command, FromArgMatches};

struct Flag {
    short: char,
    long: &'static str,
    neutral: &'static str,
    /// Why no other value applies.
    why: &'static str,
}

const fn flag(short: char, long: &'static str, neutral: &'static str, why: &'static str) -> Flag {
    Flag { short, long, neutral, why }
}

const NOT_NCCL: &str = "it sets an option of NCCL";
const PERCENTILES: &str = "the JSON always has p50_us and p99_us";

const FLAGS: &[Flag] = &[
    flag('t', "nthreads", "1", "-g alone gives the number of ranks"),
    flag('m', "agg_iters", "1", "operations are never aggregated"),
    flag('N', "run_cycles", "1", "a sweep runs once; repeat the command, or raise -n"),
    flag('p', "parallel_init", "0", "ranks always start side by side"),
    flag('z', "blocking", "0", "operations run back to back, with no barrier between them"),
    flag('y', "stream_null", "0", "no rank uses the null stream"),
    flag('G', "cudagraph", "0", "collectives on cuda:N always run in graphs, and others cannot"),
    flag('C', "report_cputime", "0", "times are always elapsed times"),
    flag('a', "average", "1", "times are always the mean over the ranks"),
    flag('R', "local_register", "0", "buffers need no registration"),
    flag('x', "cta_policy", "0", NOT_NCCL),
    flag('D', "device_implementation", "0", NOT_NCCL),
    flag('V', "device_cta_count", "16", NOT_NCCL),
    flag('S', "report_timestamps", "0", "rows have no timestamps"),
    flag('M', "memory", "0", "there is no report of memory"),
    flag('u', "unalign", "0", "buffers always start a cache line"),
    flag('I', "per_iter_timing", "0", PERCENTILES),
    flag('K', "per_iter_skip", "0", "-w sets how many iterations are left out"),
];

/// Adds those flags to a command.
#[derive(Debug)]
pub(crate) struct NeutralArgs;

impl clap::Args for NeutralArgs {
    fn augment_args(command: Command) -> Command {
        let arg = |&Flag { short, long, neutral, why }: &Flag| {
            let check = move |text: &str| match text.trim() == neutral {
                true => Ok(()),
                false => Err(format!("{why}, so only -{short} {neutral} is accepted")),
            };
            Arg::new(long).short(short).long(long).value_name("N").hide(true).value_parser(check)
        };
        let accepted = FLAGS.iter().map(|flag| format!("-{} {}", flag.short, flag.neutral));
        let accepted = accepted.collect::<Vec<_>>().join(", ");
        let help =
            format!("These flags of nccl-tests are accepted, and change nothing: {accepted}.");
        command.args(FLAGS.iter().map(arg)).after_help(help)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for NeutralArgs {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
