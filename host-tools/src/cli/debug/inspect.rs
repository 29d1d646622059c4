//! `dataflag inspect`, and how it, `watch` and `dump` open a window.

use crate::error::bail;
use crate::output::{self, Exit, out};
use crate::{parse, window::WindowArgs};
use anyhow::Result;
use dataflag::ErrorKind;
use dataflag::inspect::{self, Inspector, Kind, Report};
use dataflag::window::{AnyWindow, HostWindow, Window};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Search a device for links even if it does not say that reading it has no effect
    #[arg(long, conflicts_with = "peer_window")]
    search: bool,
    /// Show the payload in this slot, without its flags, and where it lies
    #[arg(long, value_name = "N", value_parser = parse::size::<usize>, conflicts_with = "search")]
    slot: Option<usize>,
    /// Whose inbox has that slot: a or b [default: b]
    #[arg(long, value_parser = parse::side, requires = "slot")]
    side: Option<dataflag::Side>,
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
    /// Where it starts in the file or device.
    offset: u64,
}

impl SubjectArgs {
    /// Opens the window. In a file that does not start with a header, it looks for one.
    pub(super) fn open(&self) -> Result<Subject> {
        Ok(self.open_all(false)?.remove(0))
    }

    /// Like [`Self::open`], for every link in the window. There is at least one subject.
    fn open_all(&self, search: bool) -> Result<Vec<Subject>> {
        let (window, second) = self.window.open(true)?;
        let whole = self.window.offset.is_none() && second.is_none();
        if !(search || whole && window.is_plain_memory()) {
            return Ok(vec![self.subject(window, second)?]);
        }
        let survey = window.survey()?;
        let found = survey.within(window.size() as u64)?;
        // This finds a link whose first header is damaged, too.
        let first = match (&window, found.first()) {
            (AnyWindow::File(_), _) => inspect::find_header(&window)?.unwrap_or(0),
            (_, Some(first))
                if first.offset - survey.start != first.size || first.lone_side().is_none() =>
            {
                (first.offset - survey.start) as usize
            }
            _ => 0,
        };
        if first != 0 {
            output::say(format_args!(
                "found a header at offset {:#x}",
                survey.start + first as u64
            ));
        }
        let subject_at = |at: usize| -> Result<Subject> {
            let rest = window.part(at, window.size() - at).unwrap_or_else(|| window.clone());
            Ok(Subject { offset: survey.start + at as u64, ..self.subject(rest, None)? })
        };
        let mut subjects = vec![subject_at(first)?];
        let is_dump = subjects[0].interval.is_none() && !self.image;
        for (index, other) in found.iter().enumerate().filter(|_| !is_dump) {
            let at = (other.offset - survey.start) as usize;
            // Side b's inbox is found alone if side a's header is damaged.
            let is_rest_of_first =
                index == 0 && other.lone_side().is_some() && at == first + other.size as usize;
            if at > first && !is_rest_of_first {
                subjects.push(subject_at(at)?);
            }
        }
        Ok(subjects)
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
        let offset = self.window.offset.unwrap_or(0);
        Ok(Subject { inspector, interval: live.then_some(self.interval), offset })
    }
}

impl Subject {
    pub(super) fn look(&self) -> dataflag::Result<Report> {
        self.interval.map_or_else(|| self.inspector.image(), |time| self.inspector.observe(time))
    }
}

pub(super) fn run(args: &Args) -> Result<()> {
    if let Some(index) = args.slot {
        let contents = args.subject.open()?.inspector.slot(args.side, index)?;
        return if args.json { output::json(&contents) } else { Ok(out!("{contents}")?) };
    }
    let subjects = args.subject.open_all(args.search)?;
    let reports = subjects.iter().map(Subject::look).collect::<Result<Vec<_>, _>>()?;
    let report = &reports[0];
    match (args.json, subjects.len()) {
        (true, 1) => output::json(report)?,
        (false, 1) => out!("{report}")?,
        (true, _) => {
            let mut all = Vec::new();
            for (subject, report) in subjects.iter().zip(&reports) {
                let mut json = serde_json::to_value(report)?;
                json["offset"] = subject.offset.into();
                all.push(json);
            }
            let mut first = all.remove(0);
            first["others"] = all.into();
            output::json(&first)?;
        }
        (false, _) => {
            for (subject, report) in subjects.iter().zip(&reports) {
                out!("--offset {:#x}\n{report}\n", subject.offset)?;
            }
        }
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
