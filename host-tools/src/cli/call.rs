//! `dataflag call`.

use crate::end::{EndArgs, Session, Waiter};
use crate::error::bail;
use crate::output::{out, plain};
use crate::{files, stdio};
use anyhow::{Context, Result};
use dataflag::window::HostWindow;
use dataflag::{Layout, Receiver, Sender, Side};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    end: EndArgs,
    /// The message [default: stdin]
    #[arg(group = "message")]
    file: Option<PathBuf>,
    /// The message, as text
    #[arg(long, value_name = "T", group = "message", allow_hyphen_values = true)]
    text: Option<String>,
    /// The message, as pairs of hex digits: 01ff, or "01 ff"
    #[arg(long, value_name = "H", group = "message", value_parser = hex)]
    hex: Option<Box<[u8]>>,
    /// How to print the reply [default: as the message was given; never raw on a terminal]
    #[arg(long, value_name = "FORM", value_enum, ignore_case = true)]
    reply: Option<Form>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Form {
    Text,
    Hex,
    Raw,
}

fn hex(text: &str) -> Result<Box<[u8]>, String> {
    let mut bytes = Vec::new();
    for group in text.split(|c: char| c.is_whitespace() || c == ':') {
        let digits = group.strip_prefix("0x").unwrap_or(group).chars().map(|c| c.to_digit(16));
        let digits: Vec<_> = digits.collect::<Option<_>>().ok_or("expected hex digits")?;
        let (pairs, []) = digits.as_chunks() else {
            return Err("each byte needs two hex digits".into());
        };
        bytes.extend(pairs.iter().map(|[high, low]| (high << 4 | low) as u8));
    }
    Ok(bytes.into())
}

pub(crate) fn run(args: &Args) -> Result<()> {
    stdio::stdout()?;
    let file = args.file.as_deref().filter(|path| *path != Path::new("-"));
    let (message, given_as) = match (&args.text, &args.hex) {
        (Some(text), _) => (text.clone().into_bytes(), Form::Text),
        (_, Some(bytes)) => (bytes.to_vec(), Form::Hex),
        _ if io::stdout().is_terminal() => (read(file, args)?, Form::Hex),
        _ => (read(file, args)?, Form::Raw),
    };
    let call = Call { message, form: args.reply.unwrap_or(given_as) };
    args.end.with_waiter(file, |waiter| args.end.run(Side::A, waiter, call))
}

/// Reads the message from `file`, or else from stdin.
fn read(file: Option<&Path>, args: &Args) -> Result<Vec<u8>> {
    let limit = Layout::MAX_SLOT_SIZE as u64 + 1;
    let mut message = Vec::new();
    match file {
        Some(path) if args.end.window.mistakes_data_for_window(path) => {
            bail!(Usage, "{} is a window; the order is: call WINDOW FILE", path.display());
        }
        Some(path) => message = files::read(path, limit)?,
        None if args.file.is_none() && io::stdin().is_terminal() => {
            bail!(Usage, "give the message with --text, --hex, a FILE, or on stdin");
        }
        None => {
            stdio::stdin()?.take(limit).read_to_end(&mut message).context("cannot read stdin")?;
        }
    }
    if message.len() > Layout::MAX_SLOT_SIZE {
        bail!(Usage, "the message is longer than any slot, {} B; try send", Layout::MAX_SLOT_SIZE);
    }
    Ok(message)
}

struct Call {
    message: Vec<u8>,
    form: Form,
}

impl Session for Call {
    fn run<W: HostWindow>(
        self,
        mut tx: Sender<W>,
        mut rx: Receiver<W>,
        waiter: &Waiter,
    ) -> Result<()> {
        let (len, room) = (self.message.len(), tx.capacity());
        if len > room {
            tx.close()?;
            bail!(Usage, "the message has {len} B, but a slot of this link holds {room} B");
        }
        waiter.send(&mut tx, &self.message)?;
        let mut reply = vec![0; rx.capacity()];
        let len = match waiter.recv(&mut rx, &mut reply) {
            Err(error) if error.is_closed() => bail!(Peer, "the peer closed without a reply"),
            received => received?,
        };
        tx.close()?;
        waiter.bar.finish_and_clear();
        print(&reply[..len], self.form)
    }
}

fn print(reply: &[u8], form: Form) -> Result<()> {
    match (form, str::from_utf8(reply)) {
        (Form::Text, Ok(text)) => out!("{}", plain(text))?,
        (Form::Text, Err(_)) => out!("{}", reply.escape_ascii())?,
        (Form::Hex, _) => {
            out!("{}", reply.iter().map(|byte| format!("{byte:02x}")).collect::<String>())?;
        }
        (Form::Raw, _) => {
            let mut stdout = io::stdout().lock();
            let written = stdout.write_all(reply).and_then(|()| stdout.flush());
            written.context("cannot write to stdout")?;
        }
    }
    Ok(())
}
