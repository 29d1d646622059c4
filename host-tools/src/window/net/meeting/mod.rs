//! The meeting: all connect to one listener over TCP, and pass short texts to each other through it.
//!
//! It carries no data, only what it takes to set up libfabric. A guest opens with [`HELLO`], the
//! job's token, its number, and its settings as `name=value`. The listener answers `wait` and whom
//! for, `no` and why, or once all are there, `ok` and the settings of all. That much must never
//! change, so that any two versions can tell each other that they differ.

mod guest;
mod line;
mod listener;

use super::Address;
use crate::{Error, ErrorKind, Result, Side};
use dataflag_core::Error as CoreError;
use line::Line;
use std::collections::BTreeMap;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{str::FromStr, thread};

const HELLO: &str = "dataflag";
/// It changes whenever two releases could not work together over a network.
const VERSION: &str = "1";
/// How long a connection may be silent before all have come.
const SILENCE: Duration = Duration::from_secs(5);
/// How long one may take over a step, once all have come.
const STEP: Duration = Duration::from_secs(60);

/// What those who meet are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Link,
    Group,
}

impl Kind {
    /// What messages call number `member`.
    pub(super) fn name(self, member: usize) -> String {
        match self {
            Self::Link => format!("side {}", if member == 0 { Side::A } else { Side::B }),
            Self::Group => format!("rank {member}"),
        }
    }

    fn listener(self) -> usize {
        if self == Self::Link { Side::B as usize } else { 0 }
    }
}

/// What one or all insist on. Whoever leaves a setting out adopts it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms(BTreeMap<String, String>);

impl Terms {
    pub(crate) fn set(&mut self, name: &str, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (name.into(), value.to_string())));
    }

    pub(crate) fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.parse().ok()
    }

    fn parse<'a>(fields: impl Iterator<Item = &'a str>) -> Self {
        let pairs = fields.filter_map(|field| field.split_once('='));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn to_fields(&self) -> String {
        self.0.iter().map(|(name, value)| format!("\t{name}={value}")).collect()
    }
}

/// One member's request to meet.
#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub address: &'a Address,
    pub kind: Kind,
    /// Its rank or side, and how many are to come.
    pub member: usize,
    pub members: usize,
    pub job: u64,
    pub terms: Terms,
    pub timeout: Option<Duration>,
    pub cancel: Option<&'a AtomicBool>,
}

impl Request<'_> {
    pub(super) fn check_cancelled(&self) -> Result<()> {
        match crate::cancel::is_cancelled(self.cancel) {
            true => Err(Error::Link(CoreError::Cancelled)),
            false => Ok(()),
        }
    }

    /// Passes a moment of a wait that began at `start`, and says whether it may go on.
    fn pause(&self, start: Instant, timeout: Option<Duration>) -> Result<bool> {
        self.check_cancelled()?;
        let waited = start.elapsed();
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(waited));
        let interval = (waited / 8).clamp(Duration::from_micros(200), Duration::from_millis(50));
        thread::sleep(interval.min(left));
        Ok(!left.is_zero())
    }
}

/// A meeting to which all have come.
#[derive(Debug)]
pub(crate) struct Meeting<'a> {
    /// Its terms are now those of all.
    pub request: Request<'a>,
    /// The listener has a connection to each guest, and a guest one to the listener.
    lines: BTreeMap<usize, Line>,
}

impl<'a> Meeting<'a> {
    /// Waits for all to come. The listener may bring a `socket` that is already bound.
    pub(crate) fn gather(mut request: Request<'a>, socket: Option<TcpListener>) -> Result<Self> {
        request.terms.set("version", Some(VERSION));
        request.terms.set("kind", Some(if request.kind == Kind::Link { "link" } else { "group" }));
        request.terms.set("provider", request.address.provider.as_ref());
        request.terms.set("group size", Some(request.members));
        let listener = request.kind.listener();
        let lines = match request.member == listener {
            true => listener::admit_all(&mut request, socket)?,
            false => [(listener, guest::enter(&mut request)?)].into(),
        };
        Ok(Self { request, lines })
    }

    pub(super) fn listener(&self) -> usize {
        self.request.kind.listener()
    }

    /// The address by which the others know this member. Loopback only if there is no other.
    pub(super) fn own_address(&self) -> IpAddr {
        let own = self.lines.values().filter_map(|line| line.stream.local_addr().ok());
        let own = own.map(|address| address.ip().to_canonical()).min_by_key(IpAddr::is_loopback);
        own.unwrap_or([127, 0, 0, 1].into())
    }

    /// Tells all how a step went here, and gives its result with the text that each member made of
    /// its own. If any member's step has failed, all fail.
    pub(crate) fn report<T>(
        &mut self,
        own: Result<T>,
        describe: impl Fn(&T) -> String,
    ) -> Result<(T, Vec<String>)> {
        let Request { kind, member, members, .. } = self.request;
        let report = |result: &Result<T>| match result {
            Ok(value) => format!("ok\t{}", describe(value)),
            Err(error) => format!("no\t{}: {error}", kind.name(member)),
        };
        let listener = self.listener();
        let reports = if member == listener {
            let mut gather = |from| if from == member { Ok(report(&own)) } else { self.recv(from) };
            let reports: Result<Vec<_>> = (0..members).map(&mut gather).collect();
            let answer = match &reports {
                Ok(reports) => reports.clone(),
                Err(error) => vec![format!("no\t{error}"); members],
            };
            // A guest that has left shows at the next step.
            self.lines.values_mut().for_each(|line| drop(line.send(&answer)));
            reports
        } else {
            // A listener that has left shows in the answer.
            self.lines.values_mut().for_each(|line| drop(line.send(&[report(&own)])));
            (0..members).map(|_| self.recv(listener)).collect()
        };
        let own = own?;
        let text = |report: String| match report.split_once('\t') {
            Some(("ok", text)) => Ok(text.into()),
            other => Err(Error::new(ErrorKind::Peer, other.map_or(&*report, |(_, why)| why))),
        };
        Ok((own, reports?.into_iter().map(text).collect::<Result<_>>()?))
    }

    fn recv(&mut self, from: usize) -> Result<String> {
        let name = self.request.kind.name(from);
        let start = Instant::now();
        // The listener must be the first to give up, since it knows whom to blame.
        let patience = if from == self.listener() { 2 * STEP } else { STEP };
        loop {
            let why = match self.lines.get_mut(&from).map(Line::try_recv) {
                Some(Ok(Some(line))) => return Ok(line),
                Some(Ok(None)) if self.request.pause(start, Some(patience))? => continue,
                Some(Ok(None)) => "stopped answering at the meeting",
                _ => "left the meeting",
            };
            return Err(Error::new(ErrorKind::Peer, format!("{name} {why}")));
        }
    }

    /// The connections, each with the member at its far end. One that closes shows a death at once.
    pub(super) fn into_streams(self) -> impl Iterator<Item = (usize, TcpStream)> + use<> {
        self.lines.into_iter().map(|(member, line)| (member, line.stream))
    }
}
