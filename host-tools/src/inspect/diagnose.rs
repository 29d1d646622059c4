//! Diagnosing a link from its state.

use super::finding::{Finding, Kind, plural};
use super::text::describe;
use super::{Direction, End, Life, Link, Run, SlotState, State};
use dataflag_core::Fault;

/// The findings on `link`, likeliest cause first.
pub(super) fn link(link: &Link) -> Vec<Finding> {
    let mut findings: Vec<_> = link.ends.iter().filter_map(|end| self::end(link, end)).collect();
    if link.directions.is_empty() {
        findings.push(no_session(link));
    }
    findings.extend(link.directions.iter().filter_map(|direction| messages(link, direction)));
    if findings.is_empty() {
        findings.push(at_rest(link));
    }
    findings.sort_by_key(|finding| finding.kind.place());
    findings.dedup_by_key(|finding| (finding.kind, finding.side));
    findings
}

/// Whether `end` has nothing left to do, so that it may stop.
fn is_done(link: &Link, end: &End) -> bool {
    let sent = link.end(end.side.other()).map(|peer| peer.status.sender.count);
    let drained = sent.is_none_or(|sent| sent == end.status.receiver.count);
    end.state == State::Closed || end.status.peer_closed && drained
}

/// What is wrong with `end` itself.
fn end(link: &Link, end: &End) -> Option<Finding> {
    let (side, peer) = (end.side, end.side.other());
    let counts = |end: &End| {
        let (sent, consumed) = (end.status.sender.count, end.status.receiver.count);
        format!("it had sent {} and consumed {consumed}", plural(sent, "message"))
    };
    let (kind, blamed, text) = match (end.fault, end.state, end.life) {
        (Some(Fault::PeerGone), ..) if !link.directions.is_empty() => {
            let counts = link.end(peer).map_or(String::new(), |peer| format!("; {}", counts(peer)));
            let text = format!("the process of side {peer} ended without closing{counts}");
            (Kind::PeerDead, peer, text)
        }
        // The end that aborted says so itself.
        (Some(Fault::PeerAborted(_)), ..) if link.end(peer).is_some_and(|p| p.fault.is_some()) => {
            return None;
        }
        (Some(Fault::Aborted(code)), ..) => {
            (Kind::Fault, side, format!("side {side} aborted with code {code}; {}", counts(end)))
        }
        (Some(fault), ..) => {
            (Kind::Fault, side, format!("side {side} ended its session: {fault}; {}", counts(end)))
        }
        _ if is_done(link, end) => return None,
        (_, State::Attached, Life::Gone) => {
            let copy = if link.watched_ms.is_none() { ", unless this file is a copy" } else { "" };
            let text =
                format!("the process of side {side} ended without closing{copy}; {}", counts(end));
            (Kind::PeerDead, side, text)
        }
        (_, State::Attached, Life::Still) => {
            let text = format!(
                "the heartbeat of side {side} stood still for {} ms: its firmware is hung, halted \
                 or busy, or its program has ended; {}",
                link.watched_ms?,
                counts(end),
            );
            (Kind::Hung, side, text)
        }
        _ => return None,
    };
    Some(Finding::new(kind, Some(blamed), text))
}

/// Why the two ends share no session.
fn no_session(link: &Link) -> Finding {
    let absent = |side, text| Finding::new(Kind::NeverAttached, side, text);
    let waits = |end: &&End| end.state == State::Attaching && end.life != Life::Gone;
    let waiting: Vec<_> = link.ends.iter().filter(waits).collect();
    if let Some(finding) = unsound(link).or_else(|| refused(link)) {
        return finding;
    }
    match waiting[..] {
        [end] => {
            let (side, peer) = (end.side, end.side.other());
            let history = match link.end(peer).map(|peer| peer.state) {
                None if end.status.peer_terms.is_some() => "",
                None | Some(State::NeverAttached) => ", which it has never done",
                Some(State::Closed) => " again; the former session was closed",
                Some(_) => " again",
            };
            absent(Some(peer), format!("side {side} waits for side {peer} to attach{history}"))
        }
        [] if link.ends.iter().all(|end| end.state == State::NeverAttached) => match &link.ends[..]
        {
            [end] if end.status.peer_terms.is_some() && !end.status.peer_attaching => {
                Finding::unknown(format!(
                    "side {} has answered a greeting, but keeps no control block; give \
                     --peer-window to see what it has written to its peer",
                    end.side,
                ))
            }
            [end] => absent(Some(end.side), format!("side {} has never attached", end.side)),
            _ => absent(None, "the link is formatted, and neither side has ever attached".into()),
        },
        [] if link.ends.iter().all(|end| end.life == Life::Gone || end.status.terms.is_none()) => {
            absent(None, "no session was started: whoever began to attach has exited".into())
        }
        [] => Finding::unknown(
            "the two sides are in different sessions, and neither is attaching: one has restarted \
             since the other last looked",
        ),
        _ => Finding::unknown(
            "both sides have begun to attach, and neither has finished: one has stopped, or its \
             writes do not reach the other",
        ),
    }
}

/// Whether an end has answered its peer's greeting by refusing the header.
fn refused(link: &Link) -> Option<Finding> {
    link.ends.iter().find_map(|end| {
        let (peer, refusal) = (end.side.other(), end.status.peer_refusal?);
        let text = crate::link::refused(peer, &refusal, &link.layout).to_string();
        Some(Finding::new(Kind::Refused, Some(peer), text))
    })
}

/// Whether the ends refuse the protocol, which they can tell only from each other's guarantees.
fn unsound(link: &Link) -> Option<Finding> {
    let attaching = link.ends.iter().all(|end| end.state == State::Attaching);
    let refusal = link.ends.iter().filter(|_| attaching).find_map(|end| {
        let guarantees = end.status.peer_terms?.towards(end.status.terms?);
        link.layout.protocol.check(guarantees).err().map(|refusal| (end.side, refusal))
    });
    let (to, refusal) = refusal?;
    let text = format!("from side {} to side {to}, {refusal}", to.other());
    Some(Finding::new(Kind::Unsound, None, text))
}

/// What keeps the messages of `direction` from being consumed.
fn messages(link: &Link, direction: &Direction) -> Option<Finding> {
    let &Direction { from, consumed, .. } = direction;
    let to = from.other();
    let found = |kind, side, text| Some(Finding::new(kind, Some(side), text));
    if let Some(rate) = direction.rate.filter(|_| direction.flows()) {
        let text = format!("side {from} sends side {to} about {rate:.0} messages a second");
        return found(Kind::Flowing, from, text);
    }
    let slots = link.layout.slots as u64;
    // A sender counts a message just after it has written it.
    let impossible =
        |sent: &u64| sent.saturating_add(1) < consumed || sent.saturating_sub(consumed) > slots;
    if let Some(sent) = direction.sent.filter(impossible) {
        let text = format!(
            "side {from} counts {sent} messages sent and side {to} {consumed} consumed, which \
             cannot both be true: the image was not taken at one moment, or was overwritten"
        );
        return Some(Finding::unknown(text));
    }
    let next = direction.slots.iter().find(|slot| slot.message == consumed)?;
    let unproven = if link.watched_ms.is_none() { ", unless it was still on its way" } else { "" };
    match next.state {
        SlotState::Arrived => unconsumed(link, direction),
        SlotState::Partial | SlotState::Missing => {
            let finished = direction.sent.map(|sent| sent > consumed);
            let (kind, cause) = match finished {
                Some(false) => (Kind::PartialMessage, format!("sender {from} has not finished it")),
                _ if next.blocks.iter().any(Run::is_bad_sum) => {
                    (Kind::ChecksumMismatch, format!("a write was corrupted or lost{unproven}"))
                }
                None => (Kind::PartialMessage, "a write was lost, or is still to come".to_owned()),
                _ if next.state == SlotState::Missing => {
                    (Kind::LostMessage, format!("it was sent, so the write was lost{unproven}"))
                }
                _ => (Kind::PartialMessage, format!("the write was lost or reordered{unproven}")),
            };
            let slot = next.index;
            let blocks = describe(&next.blocks);
            let text = format!(
                "receiver {to} waits for message {consumed} in slot {slot}; {blocks}; {cause}"
            );
            found(kind, from, text)
        }
        _ => {
            let credited =
                direction.credited.filter(|&n| n < consumed.min(direction.sent.unwrap_or(0)))?;
            let text = format!(
                "receiver {to} has consumed {}, but sender {from} has credit for {credited}: the \
                 write of the credit was lost{unproven}",
                plural(consumed, "message"),
            );
            found(Kind::NoCredit, to, text)
        }
    }
}

/// Why a receiver leaves whole messages in their slots.
fn unconsumed(link: &Link, direction: &Direction) -> Option<Finding> {
    let &Direction { from, consumed: next, .. } = direction;
    let to = from.other();
    let receiver = link.end(to)?;
    if receiver.polled_empty {
        let text = format!(
            "message {next} looks whole from here, yet receiver {to} polls in vain: it may read \
             through a stale cache, or see other memory than this window does"
        );
        return Some(Finding::new(Kind::Unknown, Some(to), text));
    }
    let why = match receiver.life {
        _ if receiver.fault.is_some() => "; its session has ended",
        Life::Alive => "; it runs, but does not receive",
        Life::NotPolling => "; its process lives, but is busy, blocked or stopped",
        Life::Asleep => "; it sleeps, so no doorbell has woken it",
        Life::Still => "; its heartbeat stands still",
        Life::Gone => "; its process has ended",
        Life::Unknown if receiver.status.inferred => ", or its credit was lost",
        Life::Unknown => "",
    };
    let unread = direction.slots.iter().filter(|slot| slot.state == SlotState::Arrived).count();
    let left = format!(
        "receiver {to} has not consumed {}, from message {next} on{why}",
        plural(unread as u64, "whole message"),
    );
    Some(if unread == link.layout.slots {
        Finding::new(Kind::NoCredit, Some(to), format!("sender {from} has no free slot: {left}"))
    } else {
        Finding::new(Kind::NotConsumed, Some(to), left)
    })
}

/// The finding for a link in which nothing is wrong and nothing moves.
fn at_rest(link: &Link) -> Finding {
    if let [end] = &link.ends[..] {
        let text = format!(
            "side {} has consumed all that has reached it; the inbox of side {} is not in view",
            end.side,
            end.side.other(),
        );
        return Finding::unknown(text);
    }
    let sides = |keep: fn(&End) -> bool| -> Vec<_> {
        link.ends.iter().filter(|end| keep(end)).map(|end| end.side).collect()
    };
    let consumed = "every message has been consumed";
    let idle = |rest: String| Finding::new(Kind::Idle, None, format!("{consumed}{rest}"));
    let closed =
        |who: String| Finding::new(Kind::Closed, None, format!("{who} closed, and {consumed}"));
    match (&sides(|end| end.state == State::Closed)[..], &sides(|end| end.polled_empty)[..]) {
        ([side], _) => closed(format!("side {side} has")),
        ([_, _], _) => closed("both sides have".to_owned()),
        (_, [side]) => idle(format!(", and side {side} waits for side {} to send", side.other())),
        (_, [_, _]) => idle(", and each side waits for the other to send".to_owned()),
        _ if link.watched_ms.is_none() => {
            idle("; whether the ends still ran is unknown, as an image has no heartbeat".to_owned())
        }
        _ => idle(String::new()),
    }
}
