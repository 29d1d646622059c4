//! `dataflag watch`.

use super::{inspect::SubjectArgs, view::View};
use crate::{output::plain, signals::Interrupt, usage};
use anyhow::Result;
use dataflag::{AccessError, inspect::Report};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::{thread, time::Duration};

/// How long the screen waits for a key before it looks for a new report.
const TICK: Duration = Duration::from_millis(25);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    subject: SubjectArgs,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let subject = args.subject.open()?;
    if !io::stdout().is_terminal() {
        return Err(usage("watch needs a terminal; `inspect` prints the same once"));
    }
    // A look takes a whole interval, and keys should not wait for it.
    let (reports, inbox) = mpsc::sync_channel(0);
    let interval = args.subject.interval;
    thread::spawn(move || {
        while reports
            .send(subject.look().inspect(|report| {
                // There was nothing to watch, so the look took no time.
                if subject.interval.is_none() || report.link.is_none() && report.group.is_none() {
                    thread::sleep(interval.min(Duration::from_millis(250)));
                }
            }))
            .is_ok()
        {}
    });
    let interrupt = Interrupt::catch()?;
    let mut terminal = ratatui::try_init()?;
    let view = View::new(plain(&args.subject.window.window.to_string()));
    let result = show(&mut terminal, view, &inbox, &interrupt);
    // A terminal that has gone needs no restoring.
    let _ = ratatui::try_restore();
    result
}

fn show(
    terminal: &mut DefaultTerminal,
    mut view: View,
    reports: &Receiver<Result<Report, AccessError>>,
    interrupt: &Interrupt,
) -> Result<()> {
    loop {
        terminal.draw(|frame| view.draw(frame))?;
        while !event::poll(TICK)? {
            interrupt.check()?;
            if let Ok(report) = reports.try_recv() {
                view.update(report?);
                terminal.draw(|frame| view.draw(frame))?;
            }
        }
        let Event::Key(key) = event::read()? else { continue };
        match key.code {
            _ if !key.is_press() => {}
            KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
            KeyCode::Char(' ') => view.paused = !view.paused,
            _ => {}
        }
    }
}
