//! `dataflag logs`.

use crate::error::bail;
use crate::output::{out, plain, say};
use crate::{parse, window::WindowArgs};
use anyhow::Result;
use dataflag::logs::{Elf, Entry, Format, Reader, Source};
use dataflag::window::Spec;
use std::path::{Path, PathBuf};
use std::{thread, time::Duration};

/// The pause between two looks at a log that had nothing new.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The ELF file of the firmware that runs; a log of plain text needs only --base or a probe
    #[arg(long, value_name = "ELF")]
    elf: Option<PathBuf>,
    /// Which of RTT's channels to the host
    #[arg(long, value_name = "N", default_value_t = 0)]
    channel: usize,
    /// What the channel carries [default: defmt on channel 0 if the ELF file has it, or else text]
    #[arg(long, value_enum)]
    format: Option<FormatArg>,
    /// Keep printing messages as they come, and free their room in the firmware's ring
    #[arg(short, long)]
    follow: bool,
    /// The target's address of the window's first byte, where it cannot be found by looking
    #[arg(long, value_name = "ADDRESS", value_parser = parse::size::<u64>)]
    base: Option<u64>,
    /// Print each message as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: WindowArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FormatArg {
    Defmt,
    Text,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if args.window.peer_window.is_some() {
        bail!(Usage, "a log lies in one window, so --peer-window does not apply");
    }
    let image = args.elf.as_ref().map(Elf::open).transpose()?;
    let (window, _) = args.window.open_for(None, !args.follow)?;
    // Only a probe names memory as the target does.
    let known = match args.window.window {
        Spec::Probe { address, .. } => Some(address),
        _ => None,
    };
    let base = args.base.or(known).map(|base| base.saturating_add(args.window.offset.unwrap_or(0)));
    if image.is_none() && base.is_none() {
        bail!(Usage, "give --elf, or for a log of plain text the window's address with --base");
    }
    let mut source = Source::default();
    source.elf = image.as_ref();
    source.base = base;
    source.channel = args.channel;
    source.format = args.format.map(|format| match format {
        FormatArg::Defmt => Format::Defmt,
        FormatArg::Text => Format::Text,
    });
    let mut reader = Reader::open(window, source)?;
    if !args.follow {
        if reader.blocks_firmware()? {
            say(
                "warning: this channel blocks, so the firmware stops when its ring is full; use --follow",
            );
        }
        return reader.peek()?.iter().try_for_each(|entry| print(entry, args.json));
    }
    loop {
        let entries = reader.take()?;
        entries.iter().try_for_each(|entry| print(entry, args.json))?;
        if entries.is_empty() {
            thread::sleep(PAUSE);
        }
    }
}

fn print(entry: &Entry, json: bool) -> Result<()> {
    if json {
        return Ok(out!("{}", serde_json::to_string(entry)?)?);
    }
    if entry.level.is_none() && entry.timestamp.is_none() && entry.file.is_none() {
        let cells: Vec<_> = entry.text.split('\t').map(plain).collect();
        return Ok(out!("{}", cells.join("\t"))?);
    }
    let level = entry.level.unwrap_or_default().to_uppercase();
    let time = entry.timestamp.as_ref().map(|time| format!("{time} ")).unwrap_or_default();
    let file = entry.file.as_ref().and_then(|file| Path::new(file).file_name());
    let place = file.zip(entry.line).map(|(file, line)| format!("  ({}:{line})", file.display()));
    let line = format!("{time}{level:5} {}{}", entry.text, place.unwrap_or_default());
    Ok(out!("{}", plain(&line))?)
}
