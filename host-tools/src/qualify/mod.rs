//! Is this protocol safe on this hardware? Tests that try to refute a path's guarantees.
//!
//! One [`End`] of a link leads them. The other serves them, or is firmware that steps a
//! [`Peer`]. They can refute a guarantee, and never prove one.
//!
//! ```
//! use dataflag::qualify::{End, Options};
//! use dataflag::{Side, window::Mapped};
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("link");
//! dataflag::Options::new().create(&path)?;
//! let peer = End::claim(Mapped::open(&path)?, Side::B)?;
//! std::thread::spawn(move || peer.serve(None));
//!
//! let mut options = Options::default();
//! options.time_per_test = std::time::Duration::from_millis(1);
//! let report = End::claim(Mapped::open(&path)?, Side::A)?.lead(&options, |_, _| true)?;
//! assert!(!report.refutes_stated(), "{report}");
//! # Ok::<(), std::io::Error>(())
//! ```

mod report;

pub use dataflag_core::qualify::Promise;
pub use report::{Direction, Report, Trial};

use crate::window::{Backing, Claim, Guarantees, HostWindow, Polling, Transport};
use crate::{Error, ErrorKind, Result, Side};
use dataflag_core::link::{Header, Status};
use dataflag_core::qualify::{Peer, Tally, Test, Tester};
use dataflag_core::{Error as CoreError, HeaderError};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The pause between two polls for the other end.
const POLL_PAUSE: Duration = Duration::from_micros(200);
/// How long an end that holds no lock is watched for signs of life.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(50);
/// A fast writer runs out of numbers after this, so longer tests take several passes.
const MAX_PASS: Duration = Duration::from_millis(100);

/// How to run the tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The guarantees to judge, in place of those that a link would assume.
    pub stated: Option<Guarantees>,
    /// How long each test runs.
    pub time_per_test: Duration,
    /// How long the peer may take to answer.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            stated: None,
            time_per_test: Duration::from_millis(100),
            timeout: Duration::from_secs(5),
        }
    }
}

/// An end of a link, claimed for the tests. They end any session that it had.
#[derive(Debug)]
pub struct End<W> {
    inbox: W,
    outbox: W,
    side: Side,
    /// The file that holds the lock of the other end.
    peer_file: Option<Backing>,
    _claim: Option<Claim>,
}

impl<W: HostWindow> End<W> {
    /// Claims `side` of the link in `window`.
    ///
    /// Nothing is written yet.
    ///
    /// # Errors
    ///
    /// If either header is not valid, or a process or firmware is using the side.
    pub fn claim(window: W, side: Side) -> Result<Self> {
        Self::new(window, None, side)
    }

    /// Like [`End::claim`], where the peer's inbox lies in other memory.
    pub fn claim_split(inbox: W, peer_inbox: W, side: Side) -> Result<Self> {
        Self::new(inbox, Some(peer_inbox), side)
    }

    fn new(window: W, peer_inbox: Option<W>, side: Side) -> Result<Self> {
        let size = Header::read(&window)?.layout.inbox_size();
        let inbox_of = |window: &W, owner: Side| -> Result<W> {
            let at = if peer_inbox.is_none() { owner as usize * size } else { 0 };
            let short = HeaderError::Short { needed: at + size, size: window.size() };
            let inbox = window.part(at, size).ok_or(Error::Link(CoreError::Header(short)))?;
            match Header::read(&inbox)?.side {
                found if found == owner => Ok(inbox),
                found => Err(Error::Link(CoreError::Header(HeaderError::Side(found)))),
            }
        };
        let peer = peer_inbox.as_ref().unwrap_or(&window);
        let (inbox, outbox) = (inbox_of(&window, side)?, inbox_of(peer, side.other())?);

        let claim = window.backing().map(|file| file.lock_side(side)).transpose()?;
        // Firmware holds no lock, and shows only by moving.
        let before = Status::read(&inbox)?;
        sleep(LIVENESS_INTERVAL);
        let after = Status::read(&inbox)?;
        if (before.sender, before.receiver) != (after.sender, after.receiver) {
            return Err(Error::usage(format!("side {side} is already in use")));
        }
        Ok(Self { inbox, outbox, side, peer_file: peer.backing(), _claim: claim })
    }

    /// Whether this is a plain file with neither firmware nor a process at its other end.
    #[doc(hidden)]
    pub fn lacks_peer(&self) -> Result<bool> {
        let plain = self.inbox.backing().is_some_and(|file| file.reveals_death());
        let Some(file) = self.peer_file.as_ref().filter(|file| plain && file.reveals_death())
        else {
            return Ok(false);
        };
        let firmware = Status::read(&self.outbox)?.terms.is_some_and(|terms| !terms.holds_lock());
        Ok(!firmware && !file.claim(self.side.other() as u8)?.is_locked()?)
    }

    fn transport(&self) -> Box<dyn Transport> {
        self.inbox.transport().unwrap_or(Box::new(Polling))
    }

    /// Waits up to `timeout` for the other end to lead, and takes part until it has finished.
    pub fn serve(self, timeout: Option<Duration>) -> Result<()> {
        let mut transport = self.transport();
        let leader = self.side.other();
        let mut peer = Peer::new(self.inbox, self.outbox);
        let mut has_begun = false;
        let mut step = || {
            transport.progress();
            let is_gone = transport.is_gone(leader as usize);
            let is_testing = peer.step().map_err(Into::into)?;
            has_begun |= is_testing;
            match is_gone && (is_testing || !has_begun) {
                true => Err(Error::new(ErrorKind::Peer, format!("side {leader} is gone"))),
                false => Ok(is_testing),
            }
        };
        let start = Instant::now();
        while !step()? {
            if timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
                let message = format!("timed out waiting for side {leader} to qualify");
                return Err(Error::new(ErrorKind::Peer, message));
            }
            sleep(POLL_PAUSE);
        }
        while step()? {}
        Ok(())
    }

    /// Tests both directions. `progress` is told how many of how many tests are done, and says
    /// whether to go on.
    ///
    /// # Errors
    ///
    /// If the peer does not answer in time, or `progress` cancels. A refuted guarantee is no error.
    pub fn lead(
        self,
        options: &Options,
        progress: impl FnMut(usize, usize) -> bool,
    ) -> Result<Report> {
        // A link assumes the weaker of what its ends state. Only firmware's terms count: those of
        // a process are left over from an earlier session.
        let firmware = Status::read(&self.inbox)?.peer_terms.filter(|terms| !terms.holds_lock());
        let stated = |own: Guarantees, theirs: Option<Guarantees>| {
            options.stated.unwrap_or(own.weaker(theirs.unwrap_or(own)))
        };
        let (own, peer) = (self.side, self.side.other());
        let outbound = stated(self.outbox.guarantees(), firmware.map(|terms| terms.inbound()));
        // An inbox on a network is plain memory, and it is the way there that tears.
        let own_view = match self.outbox.guarantees() {
            way if way.tears() => way,
            _ => self.inbox.guarantees(),
        };
        let inbound = stated(own_view, firmware.map(|terms| terms.outbound()));
        let mut report = Report::new(vec![
            Direction::new(format!("{own} to {peer}"), outbound, Vec::new()),
            Direction::new(format!("{peer} to {own}"), inbound, Vec::new()),
        ]);

        let transport = self.transport();
        let tester = Tester::new(self.inbox, self.outbox, crate::hash::entropy() as u16);
        let mut leader = Leader {
            tester: tester.map_err(Into::into)?,
            transport,
            options,
            peer,
            progress,
            done: 0,
        };
        let tested = leader.run_all(&mut report);
        let finished = leader.tester.finish().map_err(Into::into);
        tested.and(finished).map(|()| report)
    }
}

/// The end that leads the tests.
struct Leader<'a, W, F> {
    tester: Tester<W>,
    transport: Box<dyn Transport>,
    options: &'a Options,
    peer: Side,
    progress: F,
    /// How many runs of a test are over.
    done: usize,
}

impl<W: HostWindow, F: FnMut(usize, usize) -> bool> Leader<'_, W, F> {
    fn passes(&self) -> u32 {
        self.options.time_per_test.div_duration_f64(MAX_PASS).ceil().max(1.0) as u32
    }

    /// Reports progress, and fails if the caller has had enough.
    fn go_on(&mut self) -> Result<()> {
        let total = (2 * Test::all().count()).saturating_mul(self.passes() as usize);
        let go_on = (self.progress)(self.done, total);
        if go_on { Ok(()) } else { Err(Error::Link(CoreError::Cancelled)) }
    }

    fn run_all(&mut self, report: &mut Report) -> Result<()> {
        self.answer(
            "does not answer: it must run `dataflag qualify --serve`, or step a `qualify::Peer`",
        )?;
        let pass = (self.options.time_per_test / self.passes()).min(MAX_PASS);
        for direction in &mut report.directions {
            direction.trials.extend(Test::all().map(|t| Trial::new(t.promise(), t.width(), 0, 0)));
        }
        for _ in 0..self.passes() {
            for (direction, outbound) in report.directions.iter_mut().zip([true, false]) {
                for (trial, test) in direction.trials.iter_mut().zip(Test::all()) {
                    self.go_on()?;
                    let tally = self.run(test, outbound, pass)?;
                    trial.samples += u64::from(tally.samples);
                    trial.violations += u64::from(tally.violations);
                    self.done += 1;
                }
            }
        }
        Ok(())
    }

    fn run(&mut self, test: Test, outbound: bool, time: Duration) -> Result<Tally> {
        const LOST: &str = "stopped answering in the middle of the tests";
        self.tester.start(test, outbound).map_err(Into::into)?;
        self.answer(LOST)?;
        let start = Instant::now();
        loop {
            self.transport.progress();
            self.tester.step().map_err(Into::into)?;
            if start.elapsed() >= time {
                self.tester.stop().map_err(Into::into)?;
                return self.answer(LOST);
            }
        }
    }

    /// Waits for the peer to follow the last command, and fails with `complaint` at the timeout.
    fn answer(&mut self, complaint: &str) -> Result<Tally> {
        let start = Instant::now();
        loop {
            self.transport.progress();
            let late = start.elapsed() >= self.options.timeout;
            match self.tester.answer().map_err(Into::into)? {
                Some(tally) => return Ok(tally),
                None if late => {
                    let message = format!("side {} {complaint}", self.peer);
                    return Err(Error::new(ErrorKind::Peer, message));
                }
                None => sleep(POLL_PAUSE),
            }
            self.go_on()?;
        }
    }
}
