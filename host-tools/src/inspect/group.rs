//! A group: which rank died or fell behind, and in which operation.

use super::finding::plural;
#[cfg(feature = "serde")]
use super::json;
use super::{Activity, Finding, Kind, Life};
use dataflag_core::group::{self, Call, Cause, Layout, State, Status};
use dataflag_core::wire::group::LANES;
use dataflag_core::{Fault, link, window::Window};
use std::fmt;

/// The state of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Group {
    /// What its headers say.
    #[cfg_attr(feature = "serde", serde(rename = "header", serialize_with = "json::group_layout"))]
    pub layout: Layout,
    /// Each rank, in order.
    pub ranks: Vec<Rank>,
}

/// One rank of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Rank {
    /// Whether its process still runs.
    pub life: Life,
    /// The words of its inbox.
    #[cfg_attr(feature = "serde", serde(flatten, serialize_with = "json::rank"))]
    pub status: Status,
}

impl Rank {
    fn number(&self) -> usize {
        self.status.header.rank
    }

    /// The number of the operation that it is in, or of its last.
    pub(super) fn operation(&self) -> u64 {
        self.status.call.as_ref().map_or(0, Call::number)
    }
}

impl Group {
    /// Reads every rank, if `window` holds a group. Fails with the finding if that is not whole.
    pub(super) fn read<W: Window>(window: &W) -> Result<Option<Result<Self, Finding>>, W::Error> {
        let layout = match group::Header::read(window) {
            Ok(header) => header.layout,
            Err(group::Error::Link(dataflag_core::Error::Window(error))) => return Err(error),
            Err(_) => return Ok(None),
        };
        let mut ranks = Vec::new();
        for rank in 0..layout.ranks {
            match Status::of_rank(window, rank) {
                Ok(status) => ranks.push(Rank { life: Life::Unknown, status }),
                Err(group::Error::Link(dataflag_core::Error::Window(error))) => return Err(error),
                Err(error) => {
                    let why = error.map_window(|_| "");
                    let text = format!("the inbox of rank {rank} cannot be read: {why}");
                    return Ok(Some(Err(blame(Kind::DamagedHeader, rank, text))));
                }
            }
        }
        Ok(Some(Ok(Self { layout, ranks })))
    }

    /// Adds each rank's life, from the locks.
    pub(super) fn add_activity(&mut self, activity: Option<&Activity>) {
        let Some(locked) = activity.and_then(|activity| activity.locked_ranks) else { return };
        for (rank, locked) in self.ranks.iter_mut().zip(locked) {
            rank.life = match rank.status.state {
                _ if locked => Life::Alive,
                State::Absent => Life::Unknown,
                _ if rank.status.holds_lock => Life::Gone,
                _ => Life::Unknown,
            };
        }
    }

    /// The number of the latest operation that any rank has called.
    pub(super) fn latest_operation(&self) -> u64 {
        self.ranks.iter().map(Rank::operation).max().unwrap_or(0)
    }

    /// For each rank, the sum of its links' heartbeats and counts. It polls only the links that it
    /// waits on, so no single one shows whether it runs.
    pub(super) fn heartbeats<W: Window>(&self, window: &W) -> Result<Vec<u64>, W::Error> {
        let inbox_size = self.layout.inbox_size();
        let lanes = self.layout.ranks - 1;
        let mut sums = vec![0u64; self.layout.ranks];
        for (rank, sum) in sums.iter_mut().enumerate() {
            for lane in 0..lanes {
                let at = rank * inbox_size + LANES + lane * ((inbox_size - LANES) / lanes);
                let inbox = window.part(at, self.layout.link.inbox_size());
                let halves = match inbox.as_ref().map(link::Status::read) {
                    Some(Ok(status)) => [status.sender, status.receiver],
                    Some(Err(dataflag_core::Error::Window(error))) => return Err(error),
                    _ => continue,
                };
                for half in halves {
                    *sum = sum.wrapping_add(half.count).wrapping_add(half.heartbeat.into());
                }
            }
        }
        Ok(sums)
    }

    /// The ranks on this host. Of the others, nothing shows here.
    fn local(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.iter().filter(|rank| rank.status.state != State::Remote)
    }

    fn ranks_where(&self, keep: impl Fn(&Rank) -> bool) -> Vec<&Rank> {
        self.local().filter(|rank| keep(rank)).collect()
    }

    /// The first of `waiting` that waits for a rank on another host, and that rank.
    fn awaited_elsewhere(&self, waiting: &[&Rank]) -> Option<(usize, usize)> {
        let is_remote = |&rank: &usize| self.ranks[rank].status.state == State::Remote;
        waiting
            .iter()
            .find_map(|rank| Some((rank.number(), rank.status.awaited.filter(is_remote)?)))
    }

    /// The likeliest cause of whatever is wrong.
    pub(super) fn diagnose(&self, activity: Option<&Activity>) -> Finding {
        let joining =
            self.ranks_where(|rank| rank.status.state == State::Joining && rank.life != Life::Gone);
        let moving = activity.and_then(|seen| Some((seen.operations, seen.millis?)));
        if let Some((operations @ 1.., millis)) = moving {
            let rate = f64::from(operations) * 1000.0 / f64::from(millis);
            let text = format!("about {rate:.0} operations a second");
            return Finding::new(Kind::Flowing, None, text);
        }
        if !joining.is_empty() {
            let absent = self
                .ranks_where(|rank| rank.status.state != State::Joining || rank.life == Life::Gone);
            if let Some(first) = absent.first() {
                let waiting = list(&joining, "is", "are");
                let text =
                    format!("{} not joined; {waiting} waiting", list(&absent, "has", "have"));
                return blame(Kind::NeverAttached, first.number(), text);
            }
        }
        let failed = self.ranks_where(|rank| rank.status.state == State::Failed);
        if let Some(failure) = failed.iter().find_map(|rank| rank.status.last_failure) {
            let kind = match failure.cause {
                Cause::Broken(Fault::PeerGone) => Kind::PeerDead,
                Cause::Absent => Kind::RankBehind,
                _ => Kind::Fault,
            };
            return blame(kind, failure.rank, failure.to_string());
        }
        self.stuck(activity).unwrap_or_else(|| self.at_rest())
    }

    /// The rank that the others wait for, while none has recorded a failure yet.
    fn stuck(&self, activity: Option<&Activity>) -> Option<Finding> {
        let busy = self.ranks_where(|rank| rank.status.state == State::Busy);
        let call = busy.iter().filter_map(|rank| rank.status.call).min_by_key(Call::number)?;
        let number = call.number();
        let operation = format!("operation {number}, {call}");
        let behind = self.ranks_where(|rank| rank.operation() < number);
        // A rank that finished its part may have exited in good order.
        if let Some(dead) = behind.iter().chain(&busy).find(|rank| rank.life == Life::Gone) {
            let text = match dead.status.call.filter(|_| dead.operation() >= number) {
                Some(own) => format!("did not finish operation {}, {own}", own.number()),
                None => format!("never called {operation}"),
            };
            let rank = dead.number();
            return Some(blame(Kind::PeerDead, rank, format!("rank {rank} is gone, and {text}")));
        }
        if behind.is_empty()
            && let Some(stopped) = activity.and_then(|seen| self.stopped(&busy, seen))
        {
            return Some(stopped);
        }
        if let Some((rank, awaited)) = self.awaited_elsewhere(&busy).filter(|_| behind.is_empty()) {
            let text = format!(
                "rank {rank} waits for rank {awaited} in {operation}; that rank is on another \
                 host, so inspect there"
            );
            return Some(blame(Kind::RankBehind, awaited, text));
        }
        let waiting = list(&busy, "waits", "wait");
        Some(match behind.first() {
            Some(first) => {
                let text =
                    format!("{} not called {operation}; {waiting}", list(&behind, "has", "have"));
                blame(Kind::RankBehind, first.number(), text)
            }
            None => Finding::unknown(format!(
                "every rank has called {operation}, and {waiting}: it is a long one, or a rank has stopped in it"
            )),
        })
    }

    /// The ranks that stand still in an operation. Those that merely wait for them keep polling.
    fn stopped(&self, busy: &[&Rank], activity: &Activity) -> Option<Finding> {
        let millis = activity.millis?;
        let moved = activity.moved_ranks?;
        let waiting =
            self.ranks_where(|rank| rank.status.state == State::Busy && moved[rank.number()]);
        let is_awaited =
            |rank: &Rank| waiting.iter().any(|other| other.status.awaited == Some(rank.number()));
        // A rank that stopped just as it began an operation does not show as busy yet.
        let mut still = self.ranks_where(|rank| {
            !moved[rank.number()] && (busy.contains(&rank) || is_awaited(rank))
        });
        still.sort_by_key(|rank| (rank.status.state != State::Busy, !is_awaited(rank)));
        let first = still.first()?;
        let call = first.status.call?;
        let mut text = format!(
            "{} not polled for {millis} ms in operation {}, {call}: stopped, or busy with other work",
            list(&still, "has", "have"),
            call.number()
        );
        if !waiting.is_empty() {
            text += &format!("; {}", list(&waiting, "waits", "wait"));
        }
        Some(blame(Kind::Hung, first.number(), text))
    }

    fn at_rest(&self) -> Finding {
        let (kind, text) = match self.latest_operation() {
            _ if self.local().all(|rank| rank.status.state == State::Absent) => {
                (Kind::NeverAttached, "the group is formatted, and no rank has ever joined".into())
            }
            _ if self.local().any(|rank| rank.status.state != State::Idle) => {
                (Kind::Unknown, "some ranks began to join, and have not finished".into())
            }
            last if self.local().all(|rank| rank.life == Life::Gone) => (
                Kind::Closed,
                format!("every rank has exited, after {}", plural(last, "operation")),
            ),
            last => match self.local().find(|rank| rank.life == Life::Gone) {
                Some(gone) => {
                    let rank = gone.number();
                    let text = format!("rank {rank} is gone, after operation {}", gone.operation());
                    return blame(Kind::PeerDead, rank, text);
                }
                None => (
                    Kind::Idle,
                    format!("no rank is in an operation, after {}", plural(last, "operation")),
                ),
            },
        };
        Finding::new(kind, None, text)
    }
}

fn blame(kind: Kind, rank: usize, text: String) -> Finding {
    Finding { rank: Some(rank), ..Finding::new(kind, None, text) }
}

/// Names the first few of `ranks`, and adds the verb that goes with `one` or with `many`.
fn list(ranks: &[&Rank], one: &str, many: &str) -> String {
    const NAMED: usize = 8;
    let names: Vec<_> = ranks.iter().take(NAMED).map(|rank| rank.number().to_string()).collect();
    match ranks.len() {
        1 => format!("rank {} {one}", names[0]),
        ..=NAMED => format!("ranks {} {many}", names.join(", ")),
        all => format!("ranks {} and {} more {many}", names.join(", "), all - NAMED),
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks = plural(self.layout.ranks as u64, "rank");
        let link::Layout { protocol, slots, slot_size, .. } = self.layout.link;
        let slots = plural(slots as u64, "slot");
        writeln!(f, "group: {ranks}, {protocol}, {slots} of {slot_size} B between each two\n")?;
        writeln!(f, "rank  state    life     awaits   operation")?;
        for rank @ Rank { life, status } in &self.ranks {
            let awaited = status.awaited.map_or("-".to_owned(), |rank| rank.to_string());
            let call =
                status.call.map_or("-".to_owned(), |call| format!("{}: {call}", call.number()));
            let state = status.state.to_string();
            writeln!(f, "{:>4}  {state:<7}  {life:<7}  {awaited:>6}   {call}", rank.number())?;
        }
        Ok(())
    }
}
