//! Messages, errors and exit codes.

use crate::stdio;
use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fmt, process::ExitCode, sync::OnceLock};

/// Like `println!`, but a closed or full stdout is an error to return rather than a panic.
macro_rules! out {
    ($($argument:tt)*) => {
        $crate::output::line(format_args!($($argument)*))
    };
}
pub(crate) use out;

/// When stdout was first found to be a pipe that nobody reads, as after `| head`.
static READER_LEFT: OnceLock<Instant> = OnceLock::new();

/// How long a command goes on printing to nobody. A short report thus ends with its own exit code.
const UNREAD_LIMIT: Duration = Duration::from_millis(500);

fn is_unread_too_long() -> bool {
    READER_LEFT.get().is_some_and(|since| since.elapsed() > UNREAD_LIMIT)
}

pub(crate) fn line(text: fmt::Arguments<'_>) -> dataflag::Result<()> {
    let mut written = writeln!(stdio::stdout()?, "{text}");
    if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        READER_LEFT.get_or_init(Instant::now);
        if !is_unread_too_long() {
            written = Ok(());
        }
    }
    written.map_err(dataflag::Error::io("cannot write to stdout"))
}

/// Prints a value as JSON.
pub(crate) fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(out!("{}", serde_json::to_string_pretty(value)?)?)
}

/// `text` with everything that a terminal would act on spelled out.
pub(crate) fn plain(text: &str) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Says something on stderr, in one line.
pub(crate) fn say(message: impl fmt::Display) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "dataflag: {}", plain(&message.to_string()));
}

/// An exit code whose reason has already been given.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub(crate) struct Exit(pub u8);

/// Reports an error, and gives its exit code.
pub(crate) fn failure(error: &anyhow::Error) -> ExitCode {
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<dataflag::Error>());
    if is_unread_too_long()
        && matches!(cause, Some(dataflag::Error::Io { error, .. }) if error.kind() == io::ErrorKind::BrokenPipe)
    {
        // As quiet as a death by SIGPIPE, and with its code.
        return ExitCode::from(141);
    }
    say(format_args!("{error:#}"));
    ExitCode::from(cause.map_or(1, |error| error.kind().exit_code()))
}

/// Prints help, or what is wrong with the command line in one line.
pub(crate) fn usage_error(error: &clap::Error) -> ExitCode {
    use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand as NoArguments;
    if !error.use_stderr() || error.kind() == NoArguments {
        let failed = error.print().is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe);
        return ExitCode::from(if error.use_stderr() { 2 } else { u8::from(failed) });
    }
    let text = error.to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines =
        lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let message = lines.collect::<Vec<_>>().join(" ").replace(" tip: ", "; ");
    say(format_args!("{} (see --help)", message.trim_start_matches("error: ")));
    ExitCode::from(2)
}
