//! `dataflag watch`.

use super::{inspect::SubjectArgs, view::View};
use crate::error::bail;
use crate::{output::plain, signals::Interrupt};
use anyhow::Result;
use dataflag::inspect::Report;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

/// The least time between two reports, and the most between two looks for a signal.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    subject: SubjectArgs,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let subject = args.subject.open()?;
    if !io::stdout().is_terminal() {
        bail!(Usage, "watch needs a terminal; `inspect` prints the same once");
    }
    let interrupt = Interrupt::catch()?;
    let mut terminal = ratatui::try_init()?;

    // A look takes a whole interval, and reading a key never returns once the terminal has gone.
    let (reports, news) = mpsc::sync_channel(0);
    let keys = reports.clone();
    thread::spawn(
        move || while keys.send(event::read().map(News::Input).map_err(Into::into)).is_ok() {},
    );
    thread::spawn(move || {
        loop {
            let next = Instant::now() + TICK;
            if reports
                .send(subject.look().map(Box::new).map(News::Report).map_err(Into::into))
                .is_err()
            {
                return;
            }
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    });

    let view = View::new(plain(&args.subject.window.window.to_string()));
    let result = show(&mut terminal, view, &news, &interrupt);
    if terminal.show_cursor().and(ratatui::try_restore()).is_err() {
        // Dropping it would complain to the terminal that has gone, and panic over that.
        std::mem::forget(terminal);
    }
    result
}

enum News {
    Input(Event),
    Report(Box<Report>),
}

fn show(
    terminal: &mut DefaultTerminal,
    mut view: View,
    news: &Receiver<Result<News>>,
    interrupt: &Interrupt,
) -> Result<()> {
    loop {
        interrupt.check()?;
        terminal.draw(|frame| view.draw(frame))?;
        match news.recv_timeout(TICK).ok().transpose()? {
            Some(News::Report(report)) => view.update(*report),
            Some(News::Input(Event::Key(key))) if key.is_press() => match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return Ok(());
                }
                KeyCode::Char(' ') => view.paused = !view.paused,
                _ => {}
            },
            _ => {}
        }
    }
}
