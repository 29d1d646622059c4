//! `dataflag send` and `dataflag recv`.
//!
//! The sender closes its direction after the last byte. The receiver closes the other once it has
//! written everything out, and that is the sender's receipt.

use crate::capture::Direction;
use crate::end::{EndArgs, IO_FAILED, Session, Waiter};
use crate::error::bail;
use crate::outfile::{self, OutFile};
use crate::{files, output, signals::Interrupt, stdio};
use anyhow::{Context, Result};
use dataflag::window::HostWindow;
use dataflag::{ErrorKind, Fault, Receiver, Sender, Side};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::{sync::mpsc, thread, time::Duration};

/// The least that one system call moves, when there is that much.
const BUFFER: usize = 256 << 10;

#[derive(Debug, clap::Args)]
pub(crate) struct SendArgs {
    #[command(flatten)]
    end: EndArgs,
    /// What to send [default: stdin]
    file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct RecvArgs {
    /// Where to write, once the sender is there [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    end: EndArgs,
}

/// The path, unless it stands for stdin or stdout.
fn named(path: &Option<PathBuf>) -> Option<&Path> {
    path.as_deref().filter(|path| *path != Path::new("-"))
}

fn show_progress(waiter: &Waiter, total: Option<u64>) {
    waiter.bar.reset();
    match total {
        Some(total) => {
            waiter.bar.set_length(total);
            waiter.show("[{bar:24}] {bytes}/{total_bytes} {binary_bytes_per_sec} {wide_msg}");
        }
        None => waiter.show("[{spinner}] {bytes} {binary_bytes_per_sec} {wide_msg}"),
    }
}

pub(crate) fn send(args: &SendArgs) -> Result<()> {
    let upload = match named(&args.file) {
        None => Upload { input: Box::new(stdio::stdin()?), name: "stdin".into(), total: None },
        Some(path) => {
            let name = path.display().to_string();
            if args.end.window.mistakes_data_for_window(path) {
                bail!(Usage, "{name} is a window; the order is: send WINDOW FILE");
            }
            let input = File::open(path).with_context(|| format!("cannot open {name}"))?;
            let metadata = input.metadata().with_context(|| format!("cannot open {name}"))?;
            if metadata.is_dir() {
                bail!(Io, "cannot send {name}: it is a directory");
            }
            Upload {
                input: Box::new(input),
                name,
                total: metadata.is_file().then_some(metadata.len()),
            }
        }
    };
    args.end.with_waiter(named(&args.file), |waiter| args.end.run(Side::A, waiter, upload))
}

struct Upload {
    input: Box<dyn Read + Send>,
    name: String,
    total: Option<u64>,
}

impl Upload {
    fn pump<W: HostWindow>(mut self, tx: &mut Sender<W>, waiter: &Waiter) -> Result<()> {
        let mut buffer = vec![0; BUFFER.next_multiple_of(tx.capacity().min(BUFFER))];
        loop {
            let read = match self.input.read(&mut buffer) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.with_context(|| format!("cannot read {}", self.name))?,
            };
            for message in buffer[..read].chunks(tx.capacity()) {
                waiter.send(tx, message)?;
            }
            waiter.bar.inc(read as u64);
        }
        tx.close()?;
        Ok(waiter.wait(|| tx.flush())?)
    }
}

impl Session for Upload {
    fn run<W: HostWindow + Send + 'static>(
        self,
        mut tx: Sender<W>,
        mut rx: Receiver<W>,
        waiter: &Waiter,
    ) -> Result<()> {
        show_progress(waiter, self.total);
        // Input can block for ever, so this thread stays free to notice a receiver that fails.
        let (done, pumped) = mpsc::channel();
        let pump_waiter = waiter.clone();
        thread::spawn(move || done.send(self.pump(&mut tx, &pump_waiter)));

        let receipt = |rx: &mut Receiver<W>| match rx.recv(&mut []) {
            Err(error) if error.is_closed() => Ok(()),
            Err(error) if error.kind() != ErrorKind::Usage => Err(error),
            _ => bail!(Usage, "the peer sends data back, so it is no `recv`"),
        };
        let result = (|| -> Result<()> {
            rx.set_timeout(Some(Duration::ZERO));
            loop {
                if let Ok(result) = pumped.recv_timeout(Duration::from_millis(50)) {
                    result?;
                    rx.set_timeout(Some(waiter.slice));
                    return Ok(waiter.wait(|| receipt(&mut rx))?);
                }
                match receipt(&mut rx) {
                    Err(error) if !error.is_timeout() => {
                        // Prefer the sender's error, which says how much was consumed.
                        if let Ok(result) = pumped.recv_timeout(Duration::from_millis(100)) {
                            result?;
                        }
                        return Err(error.into());
                    }
                    _ => {}
                }
            }
        })();
        waiter.bar.finish_and_clear();
        conclude(result, &mut rx, "the receiver could not write its output")
    }
}

/// Tells the peer if this end failed. If the peer's input or output failed, says `peer_failed`.
fn conclude<W: HostWindow>(
    result: Result<()>,
    rx: &mut Receiver<W>,
    peer_failed: &'static str,
) -> Result<()> {
    let Err(error) = result else { return Ok(()) };
    let link = error.downcast_ref::<dataflag::Error>();
    if link.is_some_and(|error| error.fault() == Some(Fault::PeerAborted(IO_FAILED))) {
        return Err(error.context(peer_failed));
    }
    if link.is_none_or(|error| error.fault().is_none()) {
        let io_failed = link.is_none() && !error.is::<output::Exit>();
        // If this fails too, the peer notices that this end's lock is gone.
        let _ = rx.abort(if io_failed { IO_FAILED } else { 0 });
    }
    Err(error)
}

pub(crate) fn recv(args: &RecvArgs) -> Result<()> {
    let path = named(&args.output);
    if let Some(path) = path {
        if files::is_among(path, args.end.window.specs()) || outfile::is_window(path) {
            bail!(Usage, "{} is a window; the order is: recv WINDOW -o FILE", path.display());
        }
        outfile::check(path)?;
    } else {
        stdio::stdout()?;
    }
    args.end.with_waiter(path, |waiter| args.end.run(Side::B, waiter, Download(path)))
}

struct Download<'a>(Option<&'a Path>);

impl Download<'_> {
    fn receive<W: HostWindow>(&self, rx: &mut Receiver<W>, waiter: &Waiter) -> Result<()> {
        let Some(path) = self.0 else {
            return self.drain(rx, waiter, &mut io::stdout().lock(), &|| false);
        };
        let mut file = OutFile::create(path)?;
        // Ctrl-C is caught to say what was kept. It could not end a write that blocks on a pipe.
        let interrupt = file.is_regular().then(Interrupt::catch).transpose()?;
        let interrupted = || interrupt.as_ref().and_then(|interrupt| interrupt.check().err());
        let Err(error) = self.drain(rx, waiter, &mut file, &|| interrupted().is_some()) else {
            return file.finish();
        };
        let error = file.keep_partial(error);
        let Some(exit) = interrupted() else { return Err(error) };
        waiter.bar.finish_and_clear();
        output::say(format_args!("{error:#}"));
        Err(exit.into())
    }

    fn drain<W: HostWindow>(
        &self,
        rx: &mut Receiver<W>,
        waiter: &Waiter,
        output: &mut dyn Write,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<()> {
        let name = self.0.map_or("stdout".into(), |path| path.display().to_string());
        let cannot_write = || format!("cannot write {name}");
        let mut buffer = vec![0; BUFFER + rx.capacity()];
        loop {
            let mut filled = 0;
            let mut next = waiter.wait(|| match is_interrupted() {
                true => Err(dataflag::Error::new(ErrorKind::Cancelled, "interrupted")),
                false => rx.recv(&mut buffer).map(Some),
            });
            // Receive whatever else has arrived, and write it all out before waiting again.
            while let Ok(Some(len)) = next {
                let recorded = waiter.record(Direction::Received, &buffer[filled..][..len]);
                filled += len;
                next = recorded.and_then(|()| match filled < BUFFER {
                    true => rx.try_recv(&mut buffer[filled..]),
                    false => Ok(None),
                });
            }
            let written = output.write_all(&buffer[..filled]).and_then(|()| output.flush());
            written.with_context(cannot_write)?;
            waiter.bar.inc(filled as u64);
            match next {
                Err(error) if error.is_closed() => return Ok(()),
                next => next?,
            };
        }
    }
}

impl Session for Download<'_> {
    fn run<W: HostWindow>(
        self,
        mut tx: Sender<W>,
        mut rx: Receiver<W>,
        waiter: &Waiter,
    ) -> Result<()> {
        // A bar would draw over data that goes to the same terminal.
        if self.0.is_none() && io::stdout().is_terminal() {
            waiter.bar.finish_and_clear();
            waiter.bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
        show_progress(waiter, None);
        let result = self.receive(&mut rx, waiter).and_then(|()| Ok(tx.close()?));
        waiter.bar.finish_and_clear();
        conclude(result, &mut rx, "the sender could not read its input")
    }
}
