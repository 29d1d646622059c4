//! Reports in words and tables. No text from a window is printed, only numbers.

use super::{Direction, End, Finding, Kind, Life, Link, Report, Run, Slot, SlotState, State};
use super::{finding::plural, slots::name_of};
use dataflag_core::protocol::{Evidence, Part};
use std::fmt;

/// The most runs that a sentence names.
const NAMED_RUNS: usize = 4;

/// Names `runs`, as in "the head and blocks 0-2 and 4", and says whether that is one part.
fn name(runs: &[&Run]) -> (String, bool) {
    let mut items = Vec::new();
    let numbered = || runs.iter().filter(|run| run.first.part != Part::Head);
    let mut ending = if numbered().map(|run| run.count).sum::<usize>() == 1 { "" } else { "s" };
    let mut noun = numbered().next().map(|run| name_of(run.first.part).0);
    if noun == Some("batch") && ending == "s" {
        ending = "es";
    }
    for run in runs.iter().take(NAMED_RUNS) {
        let first = name_of(run.first.part).1 as usize;
        let range = match run.count {
            _ if run.first.part == Part::Head => {
                items.push("the head".to_owned());
                continue;
            }
            1 => first.to_string(),
            count => format!("{first}-{}", first + count - 1),
        };
        items.push(noun.take().map_or(range.clone(), |noun| format!("{noun}{ending} {range}")));
    }
    items.extend((runs.len() > NAMED_RUNS).then(|| "others".to_owned()));
    let last = items.pop().unwrap_or_default();
    let all = if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) };
    (all, runs.iter().map(|run| run.count).sum::<usize>() == 1)
}

/// Says which parts of a message have arrived, and what stands where the first of the rest should.
pub(super) fn describe(runs: &[Run]) -> String {
    let (arrived, missing): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.first.holds());
    let mut clauses = Vec::new();
    if !arrived.is_empty() {
        let (parts, one) = name(&arrived);
        clauses.push(format!("{parts} {} arrived", if one { "has" } else { "have" }));
    }
    if let Some(Run { first, .. }) = missing.first() {
        if let (parts, false) = name(&missing) {
            let verb = if arrived.is_empty() { "are missing" } else { "have not" };
            clauses.push(format!("{parts} {verb}"));
        }
        clauses.push(match first.evidence {
            Evidence::Epoch { expected, seen, .. } => {
                format!("{} still holds epoch {seen}, not {expected}", first.part)
            }
            _ => first.to_string(),
        });
    }
    clauses.join(", ")
}

impl Slot {
    /// The slot's blocks in at most `width` characters: `#` has arrived, `.` has not, `+` is both.
    #[doc(hidden)]
    pub fn picture(&self, width: usize) -> String {
        let total: usize = self.blocks.iter().map(|run| run.count).sum();
        let cells = total.min(width);
        let mut seen = vec![0; cells];
        let mut start = 0;
        for run in self.blocks.iter().filter(|_| cells != 0) {
            let range = start * cells / total..((start + run.count) * cells).div_ceil(total);
            seen[range].iter_mut().for_each(|cell| *cell |= 1 << usize::from(run.first.holds()));
            start += run.count;
        }
        seen.into_iter().map(|cell: usize| ['.', '.', '#', '+'][cell]).collect()
    }
}

/// Implements `Display` for an enum by a name for each variant.
macro_rules! names {
    ($type:ident: $($variant:ident $name:literal),+) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }
    };
}

names!(State: NeverAttached "never attached", Attaching "attaching", Attached "attached",
    Closed "closed", Faulted "faulted");
names!(Life: Alive "alive", NotPolling "not polling", Asleep "asleep", Still "still", Gone "gone",
    Unknown "unknown");
names!(SlotState: Free "free", InFlight "in flight", Missing "missing", Partial "partial",
    Arrived "arrived");
names!(Kind: LinkDown "link down", Zeros "reads as zeros", NotAWindow "not a dataflag window",
    DamagedHeader "damaged header", Unsound "unsound", Refused "header refused",
    ChecksumMismatch "checksum mismatch",
    PartialMessage "partial message", LostMessage "lost message", PeerDead "peer dead",
    Hung "firmware hung", Fault "fault", RankBehind "rank behind", NeverAttached "peer never attached", NoCredit "no credit",
    NotConsumed "not consumed", Unknown "unknown", Flowing "flowing", Idle "idle", Closed "closed");

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.text)
    }
}

impl End {
    /// What it has been waiting for since its last message: `peer`, `message`, `credit`, `both` or `-`.
    #[doc(hidden)]
    pub fn awaits(&self) -> &'static str {
        match (self.status.receiver.waiting, self.status.sender.waiting) {
            _ if self.state == State::Attaching => "peer",
            _ if self.state == State::NeverAttached => "-",
            (true, true) => "both",
            (true, false) => "message",
            (false, true) => "credit",
            (false, false) => "-",
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = |count: Option<u64>| count.map_or("?".to_owned(), |count| count.to_string());
        let (sent, credited) = (known(self.sent), known(self.credited));
        let Self { from, consumed, guarantees, .. } = self;
        write!(f, "{from} to {}: {sent} sent, {consumed} consumed, ", from.other())?;
        writeln!(f, "{credited} credited; {guarantees}")?;
        writeln!(f, "       slot    message  state      blocks (# arrived, . not)")?;
        // In a long ring, neighbouring slots in the same state share one row.
        let alike = |a: &Slot, b: &Slot| {
            let plain = matches!(a.state, SlotState::Free | SlotState::Arrived);
            self.slots.len() > 16
                && plain
                && a.state == b.state
                && b.message.checked_sub(a.message) == Some(1)
        };
        for row in self.slots.chunk_by(alike) {
            let slot = &row[0];
            let (slots, blocks) = match row {
                [_, .., last] => (format!("{}-{}", slot.index, last.index), String::new()),
                _ => (slot.index.to_string(), slot.picture(40)),
            };
            let row = format!("  {slots:>9} {:>10}  {:<9}  {blocks}", slot.message, slot.state);
            writeln!(f, "{}", row.trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = &self.layout;
        let slots = plural(layout.slots as u64, "slot");
        writeln!(f, "link: {}, {slots} of {} B each way", layout.protocol, layout.slot_size)?;
        write!(f, "  inboxes of {} B, ", layout.inbox_size())?;
        write!(f, "cache lines of {} B, ", layout.cache_line)?;
        writeln!(f, "{}-bit epochs from {}\n", layout.epoch_bits, layout.start_epoch)?;
        write!(f, "side  state           life        ")?;
        writeln!(f, "       sent    consumed   heartbeat  awaits")?;
        for end @ End { side, state, life, status, .. } in &self.ends {
            let (sent, consumed) = (status.sender.count, status.receiver.count);
            let beats = status.sender.heartbeat.wrapping_add(status.receiver.heartbeat);
            write!(f, "{side:<4}  {state:<14}  {life:<11} ")?;
            if *state == State::NeverAttached {
                writeln!(f, "{:>11} {:>11} {:>11}  -", "-", "-", "-")?;
                continue;
            }
            if status.inferred {
                writeln!(f, "{sent:>11} {consumed:>11} {:>11}  {}", "-", end.awaits())?;
                writeln!(f, "      it keeps no control block; this is what its peer has seen")?;
                continue;
            }
            writeln!(f, "{sent:>11} {consumed:>11} {beats:>11}  {}", end.awaits())?;
            for (half, record) in [("sender", status.sender), ("receiver", status.receiver)] {
                let Some(record) = record.last_fault else { continue };
                let age = if Some(record.session) == status.session { "" } else { "former " };
                let count = record.count;
                writeln!(f, "      {age}fault of its {half} at message {count}: {}", record.fault)?;
            }
        }
        self.directions.iter().try_for_each(|direction| write!(f, "\n{direction}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(link) = &self.link {
            writeln!(f, "{link}")?;
        }
        if let Some(group) = &self.group {
            writeln!(f, "{group}")?;
        }
        if let Some(group) = &self.gpu_group {
            writeln!(f, "{group}")?;
        }
        f.write_str("diagnosis")?;
        self.diagnosis.iter().try_for_each(|finding| write!(f, "\n  {finding}"))
    }
}
