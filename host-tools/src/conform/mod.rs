//! Does this peer keep the wire format? Tests of an echo on side `b`.
//!
//! A [`Tester`] plays side `a` word by word, so that it can do all that the format allows and a
//! link never does: hold a block back, withhold credit, restart in the middle of a handshake.
//!
//! ```
//! use dataflag::conform::{Options, Rule, Tester};
//! use dataflag::{Side, window::Mapped};
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("link");
//! dataflag::Options::new().slots(2).slot_size(200).create(&path)?;
//! let mut echo = dataflag::Options::new().attach(Mapped::open(&path)?, Side::B)?;
//! std::thread::spawn(move || {
//!     while let Ok((mut tx, mut rx)) = echo.connect() {
//!         while rx.recv_vec().and_then(|message| tx.send(&message)).is_ok() {}
//!     }
//! });
//!
//! let mut options = Options::default();
//! options.rules = vec![Rule::LateBlocks, Rule::Restart];
//! let report = Tester::claim(Mapped::open(&path)?)?.run(&options, |_| true)?;
//! assert!(report.failures().next().is_none(), "{report}");
//! # Ok::<(), std::io::Error>(())
//! ```

mod checks;
mod end;
mod handshake;
mod pieces;
mod report;
mod rule;
mod session;

pub use report::{Check, Outcome, Report};
pub use rule::Rule;

use crate::window::{Claim, HostWindow};
use crate::{Config, Error, Result, Side};
use dataflag_core::link::{self, Header};
use dataflag_core::{Error as CoreError, HeaderError};
use end::{End, Failure};
use std::cell::Cell;
use std::time::Duration;

/// How to run the tests.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The rules to test. They run in the order of [`Rule::ALL`].
    pub rules: Vec<Rule>,
    /// The guarantees to state, in place of the windows' own.
    pub config: Config,
    /// How long the peer may take for one step.
    pub timeout: Duration,
    /// How long each test of many messages may take. One that needs longer is cut short or ruled out.
    pub time_per_test: Duration,
    /// How long to watch a peer that must do nothing. By default that follows the peer's speed.
    pub settle: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rules: Rule::ALL.to_vec(),
            config: Config::new(),
            timeout: Duration::from_secs(10),
            time_per_test: Duration::from_secs(10),
            settle: None,
        }
    }
}

/// Side `a` of a link, claimed for the tests. They end any session that it had.
#[derive(Debug)]
pub struct Tester<W> {
    inbox: W,
    outbox: W,
    header: Header,
    _claim: Option<Claim>,
}

impl<W: HostWindow> Tester<W> {
    /// Claims side `a` of the link in `window`. Nothing is written yet.
    ///
    /// # Errors
    ///
    /// If either header is not valid, or a process is using the side.
    pub fn claim(window: W) -> Result<Self> {
        Header::read_link(&window)?;
        let peer_inbox = link::inbox(&window, Side::B)?;
        Self::claim_split(window, peer_inbox)
    }

    /// Like [`Tester::claim`], where the peer's inbox lies in other memory, which may be write-only.
    pub fn claim_split(inbox: W, peer_inbox: W) -> Result<Self> {
        let header = Header::read(&inbox)?;
        let unusable = |why| Error::Link(CoreError::Header(why));
        if header.side != Side::A {
            return Err(unusable(HeaderError::Side(header.side)));
        }
        let needed = header.layout.inbox_size();
        let cut = |window: &W| {
            let short = HeaderError::Short { needed, size: window.size() };
            window.part(0, needed).ok_or(unusable(short))
        };
        let claim = inbox.backing().map(|file| file.lock_side(Side::A)).transpose()?;
        Ok(Self { inbox: cut(&inbox)?, outbox: cut(&peer_inbox)?, header, _claim: claim })
    }

    /// Runs the tests. `progress` is often told which rule is under test, and says whether to go on.
    ///
    /// Three tests change the epochs in the headers, and put them back. None changes the protocol
    /// or the geometry.
    ///
    /// # Errors
    ///
    /// If the protocol is unsound, the peer refuses the header, an access fails, or `progress`
    /// cancels. A broken rule or a stall is no error, but part of the report.
    pub fn run(self, options: &Options, progress: impl Fn(Rule) -> bool) -> Result<Report> {
        let layout = self.header.layout;
        options.config.check(&layout, &self.inbox, &self.outbox)?;
        let current = Cell::new(Rule::Handshake);
        let goes_on = || progress(current.get());
        let end = End::new(self.inbox, self.outbox, self.header, options, &goes_on)?;

        let mut checks = Vec::new();
        let mut blocked_by = None;
        for &rule in Rule::ALL.iter().filter(|rule| options.rules.contains(rule)) {
            if let Some(cause) = blocked_by {
                let text = format!("it needs a peer that passes `{cause}`");
                checks.push(Check { rule, outcome: Outcome::NotRun, text });
                continue;
            }
            current.set(rule);
            let (outcome, text) = match checks::run(rule, &end) {
                Ok(text) => (Outcome::Passed, text),
                Err(Failure::Broken(text)) => (Outcome::Broken, text),
                Err(Failure::Stalled(text)) => (Outcome::Stalled, text),
                Err(Failure::RuledOut(text)) => (Outcome::RuledOut, text),
                Err(Failure::Refused(refusal)) => {
                    return Err(crate::link::refused(Side::B, &refusal, &layout));
                }
                Err(Failure::Error(error)) => return Err(error),
            };
            let silent = outcome == Outcome::Stalled && !end.peer_answers.get();
            if outcome.is_failure() && rule.is_basic() || silent {
                blocked_by = Some(rule);
            }
            checks.push(Check { rule, outcome, text });
        }
        Ok(Report { layout, checks })
    }
}
