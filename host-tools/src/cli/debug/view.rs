//! The screen of `watch`.

use dataflag::inspect::{Direction, End, Kind, Life, Link, Report, Slot, SlotState, State};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Paragraph, Row, Sparkline, Table, Wrap};
use std::collections::VecDeque;

/// How many rates each direction remembers: more than any terminal is wide.
const HISTORY: usize = 512;

/// What is on the screen.
#[derive(Debug)]
pub(super) struct View {
    title: String,
    report: Option<Report>,
    /// The rates from side `a` and from side `b`, newest first.
    rates: [VecDeque<u64>; 2],
    pub paused: bool,
}

impl View {
    pub(super) fn new(title: String) -> Self {
        Self { title, report: None, rates: Default::default(), paused: false }
    }

    pub(super) fn update(&mut self, report: Report) {
        if self.paused {
            return;
        }
        for (side, rates) in self.rates.iter_mut().enumerate() {
            let mut directions = report.link.iter().flat_map(|link| &link.directions);
            let rate = directions.find(|direction| direction.from as usize == side);
            rates
                .push_front(rate.and_then(|direction| direction.rate).unwrap_or(0.0).ceil() as u64);
            rates.truncate(HISTORY);
        }
        self.report = Some(report);
    }

    pub(super) fn draw(&self, frame: &mut Frame) {
        let Some(report) = &self.report else {
            return frame.render_widget(format!("looking at {}", self.title), frame.area());
        };
        let findings = findings(report);
        let width = usize::from(frame.area().width.saturating_sub(2).max(1));
        // Wrapping at words wastes some of each line.
        let lines: usize = findings.lines.iter().map(|l| (l.width() * 8 / 7).div_ceil(width)).sum();
        let [title, body, diagnosis, keys] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(lines.clamp(2, 8) as u16 + 2),
            Constraint::Length(1),
        ])
        .areas(frame.area());

        let mut heading = Line::from(self.title.as_str().bold());
        if let Some(link) = &report.link {
            let dataflag::Layout { protocol, slots, slot_size: size, .. } = link.layout;
            heading.push_span(format!("  {protocol}, {slots} x {size} B"));
            self.draw_link(frame, body, link);
        }
        if let Some(group) = &report.group {
            frame.render_widget(Paragraph::new(group.to_string()), body);
        }
        frame.render_widget(heading, title);
        let block = Block::bordered().title(" diagnosis ");
        frame.render_widget(
            Paragraph::new(findings).wrap(Wrap { trim: true }).block(block),
            diagnosis,
        );
        let pause = if self.paused { "PAUSED: space resumes" } else { "space pauses" };
        frame.render_widget(format!("q quits, {pause}; # arrived, . not, + some").dim(), keys);
    }

    fn draw_link(&self, frame: &mut Frame, area: Rect, link: &Link) {
        let [ends, rings] =
            Layout::vertical([Constraint::Length(3), Constraint::Fill(1)]).areas(area);
        let header = Row::new(["side", "state", "life", "sent", "consumed", "awaits"]).dim();
        let widths = [4, 15, 12, 14, 14, 8].map(Constraint::Length);
        frame.render_widget(Table::new(link.ends.iter().map(end), widths).header(header), ends);

        let panes: [Rect; 2] = Layout::horizontal([Constraint::Fill(1); 2]).areas(rings);
        for (side, (area, name)) in panes.into_iter().zip([" a to b ", " b to a "]).enumerate() {
            let block = Block::bordered().title(name);
            let Some(direction) = link.directions.iter().find(|d| d.from as usize == side) else {
                frame.render_widget(Paragraph::new("no session in view".dim()).block(block), area);
                continue;
            };
            let rate =
                direction.rate.map_or(String::new(), |rate| format!(" {} msg/s ", scaled(rate)));
            let block = block.title(Line::from(rate).right_aligned());
            let [history, slots] = Layout::vertical([Constraint::Length(2), Constraint::Fill(1)])
                .areas(block.inner(area));
            frame.render_widget(block, area);
            let rates = self.rates[side].iter().take(history.width.into()).rev();
            frame.render_widget(Sparkline::default().data(rates).cyan(), history);
            frame.render_widget(ring(direction, slots), slots);
        }
    }
}

fn scaled(rate: f64) -> String {
    match rate {
        1e6.. => format!("{:.2} M", rate / 1e6),
        1e4.. => format!("{:.1} k", rate / 1e3),
        _ => format!("{rate:.0}"),
    }
}

fn findings(report: &Report) -> Text<'_> {
    let lines = report.diagnosis.iter().map(|finding| {
        let colour = match finding.kind {
            kind if kind.is_healthy() => Color::Green,
            Kind::Unknown | Kind::NeverAttached | Kind::NotConsumed | Kind::RankBehind => {
                Color::Yellow
            }
            _ => Color::Red,
        };
        Line::from(vec![format!("{}: ", finding.kind).fg(colour).bold(), Span::raw(&finding.text)])
    });
    lines.collect()
}

fn end(end: &End) -> Row<'_> {
    let colour = match (end.state, end.life) {
        (State::Closed, _) => Color::Reset,
        (State::Faulted, _) | (_, Life::Gone | Life::Still) => Color::Red,
        (_, Life::Alive) => Color::Green,
        _ => Color::Reset,
    };
    let count = |count: u64| match end.state {
        State::NeverAttached => "-".to_owned(),
        _ => count.to_string(),
    };
    let (sent, consumed) = (count(end.status.sender.count), count(end.status.receiver.count));
    let [side, state, life] = [end.side.to_string(), end.state.to_string(), end.life.to_string()];
    Row::new([side, state, life, sent, consumed, end.awaits().to_owned()]).fg(colour)
}

fn style(slot: &Slot) -> Style {
    match slot.state {
        SlotState::Free => Style::new().dim(),
        SlotState::Arrived => Style::new().green(),
        SlotState::InFlight => Style::new().cyan(),
        _ => Style::new().red(),
    }
}

/// A row for each slot if they fit. Otherwise the whole ring in one row, and the next few slots.
fn ring(direction: &Direction, area: Rect) -> Text<'static> {
    let (width, height) = (usize::from(area.width).max(1), usize::from(area.height));
    let mut text = Text::from(format!("slot{:>11} {:<9} blocks", "message", "state").dim());
    let mut slots: Vec<_> = direction.slots.iter().collect();
    if slots.len() >= height {
        let cells = direction.slots.chunks(slots.len().div_ceil(width).max(1)).map(|cell| {
            let busy = cell.iter().filter(|slot| slot.state != SlotState::Free);
            match busy.min_by_key(|slot| slot.state == SlotState::Arrived) {
                Some(slot) if slot.state == SlotState::Arrived => Span::styled("#", style(slot)),
                Some(slot) => Span::styled("+", style(slot)),
                None => ".".dim(),
            }
        });
        text.lines.insert(0, cells.collect());
        slots.sort_by_key(|slot| slot.message);
    }
    text.extend(slots.into_iter().take(height).map(|slot| {
        let start = format!("{:>4}{:>11} {:<9} ", slot.index, slot.message, slot.state);
        let picture = slot.picture(width.saturating_sub(start.len()));
        Line::styled(start + &picture, style(slot))
    }));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use dataflag::inspect::Inspector;
    use ratatui::{Terminal, backend::TestBackend};

    fn screen(dump: &std::path::Path, width: u16, height: u16) -> String {
        let mut view = View::new("link".into());
        view.update(Inspector::new(crate::files::map(dump).unwrap()).image().unwrap());
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn every_diagnosis_fits_80_by_24_and_survives_less() {
        let dumps = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/debugger/dumps");
        let paths = std::fs::read_dir(dumps).unwrap().map(|entry| entry.unwrap().path());
        let mut screens = String::new();
        for dump in paths.filter(|path| path.extension().is_some_and(|kind| kind == "dump")) {
            for (width, height) in [(1, 0), (1, 1), (7, 30), (200, 5)] {
                screen(&dump, width, height);
            }
            screens += &screen(&dump, 80, 24);
        }
        // The ends of the longest findings.
        for shown in ["812 partial   ###.#", "│reordered", "sent 1 message and"] {
            assert!(screens.contains(shown), "no {shown:?} in\n{screens}");
        }
    }
}
