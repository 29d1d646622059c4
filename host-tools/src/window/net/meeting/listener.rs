//! Holding a meeting. Whoever does not belong is turned away alone, and holds up nobody.

use super::{HELLO, Line, Request, SILENCE, Terms};
use crate::{Error, ErrorKind, Result};
use std::collections::{BTreeMap, VecDeque};
use std::net::TcpListener;
use std::time::{Duration, Instant};

/// The most connections that have yet to say who they are. The oldest makes room for another.
const MOST_UNKNOWN: usize = 256;
/// How often guests are told whom they wait for, which also shows that the listener lives.
const REMINDER: Duration = Duration::from_millis(500);

struct Door<'a, 'b> {
    request: &'a Request<'b>,
    token: String,
    unknown: VecDeque<Line>,
    guests: BTreeMap<usize, (Line, Terms)>,
    /// The last guest that was turned away, and why.
    refusal: Option<String>,
}

/// Listens until all have come, and no longer. `request` then has the terms of all.
pub(super) fn admit_all(
    request: &mut Request<'_>,
    socket: Option<TcpListener>,
) -> Result<BTreeMap<usize, Line>> {
    let cannot_listen = || Error::io(format!("cannot listen on {}", request.address));
    let socket = match socket {
        Some(socket) => socket,
        None => TcpListener::bind(&*request.address.resolve()?).map_err(cannot_listen())?,
    };
    socket.set_nonblocking(true).map_err(cannot_listen())?;
    let own = socket.local_addr().map_err(cannot_listen())?;
    let token = request.address.token(request.job);
    let mut door =
        Door { request, token, unknown: VecDeque::new(), guests: BTreeMap::new(), refusal: None };

    let mut start = Instant::now();
    let mut reminded = start;
    loop {
        let before = door.guests.len();
        door.serve(&socket);
        let Some(missing) = door.missing() else { break };
        let awaited = format!("{} to come to {own}", request.kind.name(missing));
        let has_grown = door.guests.len() > before;
        if has_grown {
            start = Instant::now();
        }
        if has_grown || reminded.elapsed() >= REMINDER {
            reminded = Instant::now();
            door.tell_guests(&format!("wait\t{awaited}"));
        }
        if !request.pause(start, request.timeout)? {
            let refusal = door.refusal.map_or(String::new(), |why| format!("; refused {why}"));
            let message = format!("timed out waiting for {awaited}{refusal}");
            return Err(Error::new(ErrorKind::Peer, message));
        }
    }
    // A guest that goes on to its next meeting must not find this one.
    drop(socket);
    let mut terms = request.terms.clone();
    door.guests.values().for_each(|(_, theirs)| terms.0.extend(theirs.0.clone()));
    door.tell_guests(&format!("ok{}", terms.to_fields()));
    let lines = door.guests.into_iter().map(|(member, (line, _))| (member, line)).collect();
    request.terms = terms;
    Ok(lines)
}

impl Door<'_, '_> {
    fn missing(&self) -> Option<usize> {
        let is_here =
            |member: &usize| *member == self.request.member || self.guests.contains_key(member);
        (0..self.request.members).find(|member| !is_here(member))
    }

    fn tell_guests(&mut self, text: &str) {
        // A guest that has left shows when it is next read from.
        self.guests.values_mut().for_each(|(line, _)| drop(line.send(&[text])));
    }

    /// Takes new connections, hears those that are unknown, and forgets guests that have left.
    fn serve(&mut self, socket: &TcpListener) {
        self.guests.retain(|_, (line, _)| matches!(line.try_recv(), Ok(None)));
        for _ in 0..MOST_UNKNOWN {
            match socket.accept() {
                Ok((stream, _)) => self.unknown.extend(Line::new(stream)),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => break,
                // Descriptors may have run out.
                Err(_) => drop(self.unknown.pop_front()),
            }
        }
        for mut line in std::mem::take(&mut self.unknown) {
            match line.try_recv() {
                Ok(Some(hello)) => self.answer(line, &hello),
                Ok(None) if line.heard.elapsed() < SILENCE => self.unknown.push_back(line),
                _ => {}
            }
        }
        self.unknown.drain(..self.unknown.len().saturating_sub(MOST_UNKNOWN));
    }

    fn answer(&mut self, mut line: Line, hello: &str) {
        let mut fields = hello.split('\t');
        let (Some(HELLO), Some(token), Some(Ok(member))) =
            (fields.next(), fields.next(), fields.next().map(str::parse))
        else {
            return;
        };
        let terms = Terms::parse(fields);
        let Some(why) = self.objection(token, member, &terms) else {
            self.guests.insert(member, (line, terms));
            return;
        };
        // It is turned away whether or not it hears why.
        let _ = line.send(&[format!("no\t{why}")]);
        let from = line.stream.peer_addr().map_or("a guest".into(), |from| from.ip().to_string());
        self.refusal = Some(format!("{from}: {why}"));
    }

    fn objection(&self, token: &str, member: usize, terms: &Terms) -> Option<String> {
        let request = self.request;
        if token != self.token {
            return Some("the job or its secret (DATAFLAG_SECRET) differs".into());
        }
        let name = request.kind.name(member);
        let guests = self.guests.iter().map(|(&other, (_, terms))| (other, terms));
        for (other, theirs) in [(request.member, &request.terms)].into_iter().chain(guests) {
            // Any other difference may only follow from these.
            let first = ["version", "kind", "group size"];
            for setting in first.into_iter().chain(terms.0.keys().map(String::as_str)) {
                let wanted = terms.0.get(setting).map_or("none", String::as_str);
                if let Some(value) = theirs.0.get(setting).filter(|&value| value != wanted) {
                    let other = request.kind.name(other);
                    return Some(format!(
                        "{setting} mismatch: {name} wants {wanted}, but {other} has {value}"
                    ));
                }
            }
        }
        if member >= request.members {
            return Some(format!("there is no {name}"));
        }
        let is_taken = member == request.member || self.guests.contains_key(&member);
        is_taken.then(|| format!("{name} is already in use"))
    }
}
