//! What the tests saw, and what follows from it.

use dataflag_core::window::{Guarantees, Order};
use dataflag_core::{protocol::Protocol, qualify::Promise};
use std::fmt;

const CAVEAT: &str = "A test can refute a guarantee and never prove one. Rely on more than the \
                      stated\nguarantees only where the hardware's documentation promises it.";

/// A test that caught fewer writes than this would miss even a common violation.
const FEW_SAMPLES: u64 = 1000;

/// The outcome of one test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// What it tried to refute.
    pub promise: Promise,
    /// The bytes of its block.
    pub width: usize,
    /// How many writes the reader caught. With none, the test says nothing.
    pub samples: u64,
    /// How many of them broke the promise.
    pub violations: u64,
}

impl Trial {
    /// The outcome of a test of `promise` on blocks of `width` bytes.
    pub(crate) const fn new(promise: Promise, width: usize, samples: u64, violations: u64) -> Self {
        Self { promise, width, samples, violations }
    }

    const fn held(&self) -> bool {
        self.samples != 0 && self.violations == 0
    }
}

/// The tests of one direction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Direction {
    /// Who writes to whom, such as `a to b`.
    pub name: String,
    /// The guarantees that a link would assume.
    pub stated: Guarantees,
    /// Each test that ran.
    pub trials: Vec<Trial>,
}

impl Direction {
    /// The `trials` of the direction `name`, of which a link would assume `stated`.
    pub(crate) fn new(name: impl Into<String>, stated: Guarantees, trials: Vec<Trial>) -> Self {
        Self { name: name.into(), stated, trials }
    }

    fn of(&self, promise: Promise) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(move |trial| trial.promise == promise)
    }

    /// The strongest guarantees that were tested and not refuted; none if a single word tore.
    pub fn unrefuted(&self) -> Option<Guarantees> {
        let torn = self.narrowest_torn();
        if torn == Some(4) {
            return None;
        }
        let whole =
            self.of(Promise::Atomic).filter(|t| t.held() && torn.is_none_or(|w| t.width < w));
        let held = |promise| self.of(promise).any(Trial::held) && !self.broke(promise);
        let order = match () {
            () if self.broke(Promise::Fenced) => Order::None,
            () if held(Promise::Ordered) => Order::Ordered,
            () if held(Promise::Fenced) => Order::Fenced,
            () => Order::None,
        };
        Guarantees::try_new(whole.map(|trial| trial.width).max().unwrap_or(4), order).ok()
    }

    /// The width of the narrowest block that tore, if any did.
    fn narrowest_torn(&self) -> Option<usize> {
        self.of(Promise::Atomic).filter(|t| t.violations != 0).map(|t| t.width).min()
    }

    fn broke(&self, promise: Promise) -> bool {
        self.of(promise).any(|trial| trial.violations != 0)
    }

    /// Whether a test refuted [`Direction::stated`].
    pub fn refutes_stated(&self) -> bool {
        self.trials.iter().filter(|trial| trial.violations != 0).any(|trial| match trial.promise {
            Promise::Atomic => trial.width <= self.stated.atomic(),
            Promise::Ordered => self.stated.order() == Order::Ordered,
            _ => self.stated.order() != Order::None,
        })
    }

    /// The fewest writes that a test caught and found nothing wrong with, if that is too few to count.
    fn few_samples(&self) -> Option<u64> {
        let held = self.trials.iter().filter(|trial| trial.violations == 0);
        held.map(|trial| trial.samples).min().filter(|&samples| samples < FEW_SAMPLES)
    }

    /// What was refuted, in words.
    fn refuted(&self) -> Vec<String> {
        let torn = self.narrowest_torn();
        let orders = [(Promise::Ordered, Order::Ordered), (Promise::Fenced, Order::Fenced)];
        let orders = orders.into_iter().filter(|&(promise, _)| self.broke(promise));
        let torn = torn.map(|width| format!("atomic {width} B and wider"));
        torn.into_iter().chain(orders.map(|(_, order)| format!("order {order}"))).collect()
    }
}

/// What a qualification found. It displays as `dataflag qualify` prints it.
///
/// The [module's page](super) has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Each direction that was tested.
    pub directions: Vec<Direction>,
}

impl Report {
    /// A report on `directions`.
    pub(crate) fn new(directions: Vec<Direction>) -> Self {
        Self { directions }
    }

    /// Whether `protocol` is sound in every direction under what was tested and not refuted.
    pub fn remains(&self, protocol: Protocol) -> bool {
        let sound = |guarantees| protocol.check(guarantees).is_ok();
        self.directions.iter().all(|direction| direction.unrefuted().is_some_and(sound))
    }

    /// Whether a link with the stated guarantees could deliver wrong data.
    pub fn refutes_stated(&self) -> bool {
        self.directions.iter().any(Direction::refutes_stated)
    }

    fn protocols(&self, remaining: bool) -> Vec<&'static str> {
        let chosen = Protocol::ALL.iter().filter(|&&protocol| self.remains(protocol) == remaining);
        chosen.map(|protocol| protocol.name()).collect()
    }
}

fn list(names: &[impl std::borrow::Borrow<str>]) -> String {
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: violations / writes caught", self.name)?;
        writeln!(f, "  width{:>23}{:>23}{:>23}", "torn", "reordered", "reordered past fence")?;
        let mut widths: Vec<_> = self.trials.iter().map(|trial| trial.width).collect();
        widths.sort_unstable();
        widths.dedup();
        for width in widths {
            write!(f, "{width:>5} B")?;
            for promise in [Promise::Atomic, Promise::Ordered, Promise::Fenced] {
                let cell = match self.of(promise).find(|trial| trial.width == width) {
                    None => "-".to_owned(),
                    Some(Trial { samples: 0, .. }) => "untested".to_owned(),
                    Some(trial) => format!("{} / {}", trial.violations, trial.samples),
                };
                write!(f, "{cell:>23}")?;
            }
            writeln!(f)?;
        }
        let verdict = if self.refutes_stated() { "REFUTED" } else { "not refuted" };
        writeln!(f, "  stated:      {} ({verdict})", self.stated)?;
        if let Some(few) = self.few_samples() {
            writeln!(
                f,
                "  warning:     a test caught only {few} writes, which says little; raise --time"
            )?;
        }
        writeln!(f, "  refuted:     {}", list(&self.refuted()))?;
        match self.unrefuted() {
            Some(guarantees) => writeln!(f, "  not refuted: {guarantees}"),
            None => writeln!(f, "  not refuted: nothing; every protocol needs whole 32-bit words"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.directions.iter().try_for_each(|direction| writeln!(f, "{direction}"))?;
        writeln!(f, "protocols that remain: {}", list(&self.protocols(true)))?;
        writeln!(f, "protocols ruled out:   {}", list(&self.protocols(false)))?;
        write!(f, "\n{CAVEAT}")
    }
}

#[cfg(feature = "serde")]
mod json {
    use super::{CAVEAT, Direction, Guarantees, Report, Trial};
    use crate::json::{Done, guarantees, object};
    use serde::{Serialize, Serializer};

    #[derive(Serialize)]
    #[serde(transparent)]
    struct Promised(#[serde(serialize_with = "guarantees")] Guarantees);

    impl Serialize for Trial {
        fn serialize<S: Serializer>(&self, serializer: S) -> Done<S> {
            object!(serializer,
                promise: self.promise.name(),
                width: self.width,
                samples: self.samples,
                violations: self.violations,
            )
        }
    }

    impl Serialize for Direction {
        fn serialize<S: Serializer>(&self, serializer: S) -> Done<S> {
            object!(serializer,
                name: self.name,
                stated: Promised(self.stated),
                stated_refuted: self.refutes_stated(),
                few_samples: self.few_samples().is_some(),
                unrefuted: self.unrefuted().map(Promised),
                trials: self.trials,
            )
        }
    }

    impl Serialize for Report {
        fn serialize<S: Serializer>(&self, serializer: S) -> Done<S> {
            object!(serializer,
                directions: self.directions,
                remaining: self.protocols(true),
                ruled_out: self.protocols(false),
                caveat: CAVEAT.replace('\n', " "),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_from_few_writes_comes_with_a_warning() {
        let text = |samples| {
            let trials = vec![Trial::new(Promise::Atomic, 8, samples, 0)];
            Direction::new("out", Guarantees::new(8, Order::None), trials).to_string()
        };
        assert!(text(2).contains("warning:     a test caught only 2 writes"));
        assert!(!text(FEW_SAMPLES).contains("warning"));
    }

    #[test]
    fn what_remains_follows_from_the_widest_block_that_held() {
        let trials = vec![
            Trial::new(Promise::Atomic, 64, 1000, 0),
            Trial::new(Promise::Atomic, 128, 1000, 3),
            Trial::new(Promise::Ordered, 128, 1000, 1),
            Trial::new(Promise::Fenced, 128, 1000, 0),
        ];
        let stated = Guarantees::new(8, Order::Fenced);
        let report = Report::new(vec![Direction::new("out", stated, trials)]);
        assert!(report.remains(Protocol::LINE) && !report.remains(Protocol::LL128));
        assert!(!report.refutes_stated());
    }
}
