//! `dataflag qualify`.

use crate::error::{bail, usage};
use crate::output::{self, out};
use crate::window::{GuaranteeArgs, WindowArgs};
use crate::{parse, signals::Interrupt};
use anyhow::{Context, Result};
use dataflag::Side;
use dataflag::qualify::{End, Options, Report};
use dataflag::window::{AnyWindow, Guarantees, Spec, Window};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::process::{Child, Command, Stdio};
use std::{io, path::Path, time::Duration};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long each of the 44 tests runs
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse::duration)]
    time: Duration,
    /// The longest wait for the peer's answer [default: 5s; for ever with --serve]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    timeout: Option<Duration>,
    /// Be the peer of a `qualify` at the link's other end
    #[arg(long, conflicts_with_all = ["json", "time", "atomic", "order"])]
    serve: bool,
    /// Exit when stdin ends, as it does when the tester that started this process dies
    #[arg(long, hide = true, requires = "serve")]
    tied: bool,
    /// The side to take: a or b [default: a; b with --serve]
    #[arg(long, value_parser = parse::side)]
    side: Option<Side>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    guarantees: GuaranteeArgs,
}

impl Args {
    fn options(&self, default: Guarantees) -> Options {
        let mut options = Options::default();
        options.time_per_test = self.time;
        options.timeout = self.timeout.unwrap_or(options.timeout);
        let overridden = self.guarantees.atomic.is_some() || self.guarantees.order.is_some();
        options.stated = overridden.then(|| self.guarantees.over(default));
        options
    }

    /// Claims this command's end, and gives the guarantees of its windows.
    fn claim(&self, side: Side) -> Result<(End<AnyWindow>, Guarantees)> {
        self.window.refuse_dump()?;
        let (window, peer) = match self.window.address()? {
            Some(address) => {
                let options = dataflag::Options::new().slots(1).slot_size(512);
                let options = self.timeout.into_iter().fold(options, dataflag::Options::timeout);
                let (inbox, peer) = options.meet(&address, side)?;
                (AnyWindow::Net(inbox), Some(AnyWindow::Net(peer)))
            }
            None => self.window.open(false)?,
        };
        self.guarantees.check_alignment([&window].into_iter().chain(&peer))?;
        let guarantees = window.guarantees().weaker(peer.as_ref().unwrap_or(&window).guarantees());
        let end = match peer {
            Some(peer) => End::claim_split(window, peer, side),
            None => End::claim(window, side),
        };
        let end = end.with_context(|| self.window.window.to_string())?;
        Ok((end, guarantees))
    }
}

pub(super) fn run(args: &Args) -> Result<()> {
    if args.serve {
        return serve(args);
    }
    let report = match args.window.window {
        #[cfg(feature = "cuda")]
        Spec::Cuda(gpu) => {
            dataflag::cuda::Gpu::open(gpu)?.qualify(&args.options(dataflag::cuda::GUARANTEES))?
        }
        #[cfg(not(feature = "cuda"))]
        Spec::Cuda(_) => return Err(crate::error::no_cuda()),
        _ => lead(args)?,
    };
    if args.json {
        output::json(&report)?;
    } else {
        out!("{report}")?;
    }
    if report.refutes_stated() {
        bail!(
            WrongData,
            "the stated guarantees do not hold here; state less with --atomic and --order"
        );
    }
    Ok(())
}

fn lead(args: &Args) -> Result<Report> {
    // There is nothing to clean up on a network, where the wait for the peer may be long.
    let side = args.side.unwrap_or(Side::A);
    let met = args.window.address()?.map(|_| args.claim(side)).transpose()?;
    let interrupt = Interrupt::catch()?;
    let mut scratch = None;
    if let Some(path) = args.window.whole_file() {
        let created = dataflag::Options::new().slots(1).slot_size(512).create(path)?;
        scratch = created.then(|| Scratch(path));
    }
    let (end, guarantees) = met.map_or_else(|| args.claim(side), Ok)?;
    let helper =
        end.lacks_peer()?.then(|| Helper::start(&args.window, side.other())).transpose()?;

    let style =
        ProgressStyle::with_template("testing [{bar:40}] {pos}/{len}")?.progress_chars("=> ");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let report = end.lead(&args.options(guarantees), |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        interrupt.check().is_ok()
    });
    drop((helper, scratch));
    interrupt.check()?;
    Ok(report?)
}

fn serve(args: &Args) -> Result<()> {
    if args.tied {
        std::thread::spawn(|| {
            let ended = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(ended.is_err().into())
        });
    }
    let (end, _) = args.claim(args.side.unwrap_or(Side::B))?;
    Ok(end.serve(args.timeout)?)
}

/// A file that was made for the tests, and goes with them.
struct Scratch<'a>(&'a Path);

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // If this fails, what is left is a small, valid link.
        let _ = std::fs::remove_file(self.0);
    }
}

/// A second process, as the peer behind a plain file.
struct Helper(Child);

impl Helper {
    fn start(args: &WindowArgs, side: Side) -> Result<Self> {
        // The helper's inbox is this end's peer window, and the other way round.
        let mut own = (&args.window, args.offset);
        let mut peer = None;
        if let Some(window) = &args.peer_window {
            peer = Some(std::mem::replace(&mut own, (window, args.peer_offset)));
        }
        let path = |spec: &Spec| match spec {
            Spec::Path(path) => Ok(std::path::absolute(path)?),
            _ => Err(usage(format!("no second process can be started for {spec}"))),
        };
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["qualify", "--serve", "--tied", "--side", &side.to_string()]);
        command.arg(path(own.0)?).arg(format!("--offset={}", own.1.unwrap_or(0)));
        if let Some((window, offset)) = peer {
            command.arg("--peer-window").arg(path(window)?);
            command.arg(format!("--peer-offset={}", offset.unwrap_or(0)));
        }
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        Ok(Self(child.context("cannot start a second process")?))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Waiting closes its stdin. If that fails, the process is gone already.
        let _ = self.0.wait();
    }
}
