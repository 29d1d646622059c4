//! Is this protocol safe on this hardware? Tests that try to refute a path's guarantees.
//!
//! [`run`] leads them, against a [`Peer`] at the link's other end. They can refute a guarantee,
//! and never prove one.

mod report;

pub use dataflag_core::qualify::{Peer, Promise};
pub use report::{Direction, Report, Trial};

use dataflag_core::link::Side;
use dataflag_core::qualify::{Tally, Test, Tester};
use dataflag_core::window::{Guarantees, Window};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// How to run the tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The tester's side of the link.
    pub side: Side,
    /// The guarantees to judge, in place of the windows' own.
    pub stated: Option<Guarantees>,
    /// How long each of the 44 tests runs.
    pub each: Duration,
    /// How long the peer may take to answer.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let (each, timeout) = (Duration::from_millis(100), Duration::from_secs(5));
        Self { side: Side::A, stated: None, each, timeout }
    }
}

/// Why the tests did not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// An access to a window failed.
    #[error(transparent)]
    Window(#[from] E),
    /// The other end never answered.
    #[error("side {0} does not answer: it must step a `qualify::Peer`, or run `qualify --serve`")]
    NoPeer(Side),
    /// The other end stopped answering.
    #[error("side {0} stopped answering in the middle of the tests")]
    PeerLost(Side),
}

/// Tests both directions between this end's `inbox` and its peer's, `outbox`.
///
/// Both must be formatted, and no other end may be attached in this one's place. `progress` is
/// told how many of how many tests are done.
///
/// ```
/// use dataflag::qualify::{self, Options, Peer};
/// use dataflag::window::Memory;
///
/// let (a, b) = (Memory::<1024>::new(), Memory::<1024>::new());
/// let mut options = Options::default();
/// options.each = std::time::Duration::from_millis(1);
/// let report = std::thread::scope(|scope| {
///     scope.spawn(|| {
///         let mut peer = Peer::new(b.window(), a.window());
///         while peer.step() == Ok(false) {}
///         while peer.step() == Ok(true) {}
///     });
///     qualify::run(a.window(), b.window(), &options, |_, _| {})
/// })?;
/// assert!(!report.refutes_stated(), "{report}");
/// # Ok::<(), qualify::Error<std::convert::Infallible>>(())
/// ```
pub fn run<W: Window>(
    inbox: W,
    outbox: W,
    options: &Options,
    mut progress: impl FnMut(usize, usize),
) -> Result<Report, Error<W::Error>> {
    let (own, peer) = (options.side, options.side.other());
    let directions = [
        (true, format!("{own} to {peer}"), options.stated.unwrap_or(outbox.guarantees())),
        (false, format!("{peer} to {own}"), options.stated.unwrap_or(inbox.guarantees())),
    ];
    let mut tester = Tester::new(inbox, outbox, RandomState::new().hash_one(()) as u16)?;
    let (mut done, total) = (0, 2 * Test::all().count());
    let lead = || {
        answer(&tester, options)?.ok_or(Error::NoPeer(peer))?;
        let mut report = Report::new(Vec::new());
        for (outbound, name, stated) in directions {
            let mut trials = Vec::new();
            for test in Test::all() {
                progress(done, total);
                let tally = attempt(&mut tester, test, outbound, options)?;
                let Tally { samples, violations, .. } = tally.ok_or(Error::PeerLost(peer))?;
                let (samples, violations) = (samples.into(), violations.into());
                trials.push(Trial::new(test.promise(), test.width(), samples, violations));
                done += 1;
            }
            report.directions.push(Direction::new(name, stated, trials));
        }
        Ok(report)
    };
    let report: Result<_, Error<_>> = { lead }();
    let finished = tester.finish();
    report.and_then(|report| Ok(finished.map(|()| report)?))
}

/// Runs one test, unless the peer fails to answer.
fn attempt<W: Window>(
    tester: &mut Tester<W>,
    test: Test,
    outbound: bool,
    options: &Options,
) -> Result<Option<Tally>, W::Error> {
    tester.start(test, outbound)?;
    if answer(tester, options)?.is_none() {
        return Ok(None);
    }
    let start = Instant::now();
    loop {
        tester.step()?;
        if start.elapsed() >= options.each {
            tester.stop()?;
            return answer(tester, options);
        }
    }
}

fn answer<W: Window>(tester: &Tester<W>, options: &Options) -> Result<Option<Tally>, W::Error> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() >= options.timeout;
        match tester.answer()? {
            None if !late => std::thread::sleep(Duration::from_micros(200)),
            answer => return Ok(answer),
        }
    }
}
