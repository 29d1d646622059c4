//! `dataflag dump`.

use super::inspect::{Subject, SubjectArgs};
use crate::error::bail;
use crate::outfile::{self, OutFile};
use crate::{files, output, stdio};
use anyhow::{Context, Result};
use dataflag::inspect::Inspector;
use dataflag::window::{AnyWindow, Window};
use std::io::{self, IsTerminal, Write};
use std::{path::Path, path::PathBuf};

/// How much of a device to copy when there is no header to say, and no `--size`.
const HEADLESS: usize = 4096;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Write the bytes alone, without the record of which ends were running
    #[arg(long)]
    raw: bool,
    /// Replace a file that is not a dump
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    subject: SubjectArgs,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let source = &args.subject.window;
    let (mut window, mut second) = source.open(true)?;
    // What lies beyond a device's link may be registers that change when they are read.
    for window in [&mut window].into_iter().chain(&mut second) {
        if source.size.is_none() && !matches!(window, AnyWindow::File(_)) {
            let extent = Inspector::new(window.clone()).extent()?;
            let size = extent.unwrap_or(HEADLESS).min(window.size());
            *window = window.part(0, size).context("the window cannot be divided")?;
        }
    }
    let mut subject = args.subject.subject(window, second)?;
    subject.interval = subject.interval.filter(|_| !args.raw);

    let path = &args.output;
    if path == Path::new("-") {
        if io::stdout().is_terminal() {
            bail!(Usage, "a dump is binary: redirect stdout, or name a file");
        }
        return write(&subject, stdio::stdout()?.lock(), "cannot write to stdout");
    }
    outfile::check_not_among(path, source.specs())?;
    check_replaceable(args)?;
    let mut file = OutFile::create_with(path, args.force)?;
    if let Err(error) = write(&subject, &mut file, &format!("cannot write {}", path.display())) {
        file.discard();
        return Err(error);
    }
    file.finish()?;
    let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { return Ok(()) };
    output::say(format_args!("wrote {} B to {}", file.len(), path.display()));
    Ok(())
}

fn write(subject: &Subject, mut out: impl Write, cannot_write: &str) -> Result<()> {
    match subject.inspector.dump(subject.interval, &mut out) {
        Err(dataflag::Error::Io { error, .. }) => Err(error).context(cannot_write.to_owned()),
        other => Ok(other?),
    }
}

fn check_replaceable(args: &Args) -> Result<()> {
    if !args.output.is_file() {
        return Ok(());
    }
    let old = files::map(&args.output);
    if args.force
        || old.is_some_and(|old| old.size() == 0 || Inspector::new(old).is_dump() == Ok(true))
    {
        return Ok(());
    }
    bail!(Io, "{} exists and is not a dump; use --force to replace it", args.output.display())
}
