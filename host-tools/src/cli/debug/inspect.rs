//! `dataflag inspect`, and how it, `watch` and `dump` open a window.

use crate::error::bail;
use crate::output::{self, Exit, out};
use crate::{parse, window::WindowArgs};
use anyhow::Result;
use dataflag::ErrorKind;
use dataflag::inspect::{self, Inspector, Kind, Report};
use dataflag::window::{AnyWindow, Window};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    subject: SubjectArgs,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct SubjectArgs {
    /// How long to watch the heartbeats; an end that does not poll meanwhile counts as still
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = interval)]
    pub interval: Duration,
    /// The file is a raw memory image: draw no conclusion from locks or heartbeats
    #[arg(long)]
    pub image: bool,
    #[command(flatten)]
    pub window: WindowArgs,
}

fn interval(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(1)..=Duration::from_secs(3600);
    let interval = Some(parse::duration(text)?).filter(|interval| range.contains(interval));
    interval.ok_or("must be from 1ms to 1h".into())
}

/// An open window, and how to look at it.
#[derive(Debug)]
pub(super) struct Subject {
    pub inspector: Inspector<AnyWindow>,
    /// How long to watch it, unless it is a dump or an image.
    pub interval: Option<Duration>,
}

impl SubjectArgs {
    /// Opens the window. In a file that does not start with a header, it looks for one.
    pub(super) fn open(&self) -> Result<Subject> {
        let (mut window, second) = self.window.open(true)?;
        let searchable = self.window.offset.is_none() && second.is_none();
        if searchable && matches!(window, AnyWindow::File(_)) {
            let found = inspect::find_header(&window)?.filter(|&at| at != 0);
            if let Some((at, rest)) =
                found.and_then(|at| Some((at, window.part(at, window.size() - at)?)))
            {
                output::say(format_args!("found a header at offset {at:#x}"));
                window = rest;
            }
        }
        self.subject(window, second)
    }

    pub(super) fn subject(&self, window: AnyWindow, second: Option<AnyWindow>) -> Result<Subject> {
        let file = matches!(window, AnyWindow::File(_));
        let inspector = match second {
            Some(second) => Inspector::split(window, second),
            None => Inspector::new(window),
        };
        // A device's last bytes may be registers, or not be there at all.
        if self.image && !file {
            bail!(Usage, "--image is for files");
        }
        let live = !(self.image || file && inspector.is_dump()?);
        Ok(Subject { inspector, interval: live.then_some(self.interval) })
    }
}

impl Subject {
    pub(super) fn look(&self) -> dataflag::Result<Report> {
        self.interval.map_or_else(|| self.inspector.image(), |time| self.inspector.observe(time))
    }
}

pub(super) fn run(args: &Args) -> Result<()> {
    let report = args.subject.open()?.look()?;
    if args.json {
        output::json(&report)?;
    } else {
        out!("{report}")?;
    }
    // A stuck link is a result. Having no link to look at is a failure.
    match report.diagnosis.first().map(|finding| finding.kind) {
        Some(Kind::LinkDown) => Err(Exit(ErrorKind::Peer.exit_code()).into()),
        Some(Kind::Zeros | Kind::NotAWindow | Kind::DamagedHeader) => {
            Err(Exit(ErrorKind::Io.exit_code()).into())
        }
        _ => Ok(()),
    }
}
