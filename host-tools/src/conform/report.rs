//! What the tests found.

use super::Rule;
use crate::Layout;
use std::fmt;

/// The result of every test. It displays as `dataflag conform` prints it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The protocol and geometry under which the peer was tested.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "header", serialize_with = "crate::json::layout")
    )]
    pub layout: Layout,
    /// One for each rule that was asked for.
    pub checks: Vec<Check>,
}

/// The test of one rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// The rule.
    pub rule: Rule,
    /// How the test ended.
    pub outcome: Outcome,
    /// What was tried, what went wrong, or why the test did not run.
    pub text: String,
}

/// How a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Outcome {
    /// The peer kept the rule.
    Passed,
    /// The peer did something that the rule forbids.
    Broken,
    /// The peer did not do in time what the rule demands.
    Stalled,
    /// The link's protocol, geometry or guarantees, or the peer's speed, rule the test out.
    RuledOut,
    /// The test relies on one that failed.
    NotRun,
}

impl Outcome {
    /// Whether the peer broke the rule or stalled.
    pub const fn is_failure(self) -> bool {
        matches!(self, Self::Broken | Self::Stalled)
    }
}

impl Report {
    /// The tests in which the peer broke a rule or stalled. The first is the likeliest cause.
    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.outcome.is_failure())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Check {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> crate::json::Done<S> {
        crate::json::object!(serializer,
            rule: self.rule.name(), outcome: self.outcome, text: self.text,
            description: self.rule.statement(), section: self.rule.section(),
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Broken => "broken",
            Self::Stalled => "stalled",
            Self::RuledOut => "ruled out",
            Self::NotRun => "not run",
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { protocol, slots, slot_size, .. } = self.layout;
        writeln!(f, "testing side b: {protocol}, {slots} x {slot_size} B\n")?;
        for Check { rule, outcome, text } in &self.checks {
            writeln!(f, "{rule:<16} {outcome:<10} {text}")?;
            if outcome.is_failure() {
                writeln!(f, "{:28}{}\n{:28}See {}", "", rule.statement(), "", rule.section())?;
            }
        }
        use Outcome::{Broken, NotRun, Passed, RuledOut, Stalled};
        let counts =
            [Passed, Broken, Stalled, RuledOut, NotRun].into_iter().filter_map(|outcome| {
                let count = self.checks.iter().filter(|check| check.outcome == outcome).count();
                (count != 0).then(|| format!("{count} {outcome}"))
            });
        write!(f, "\n{}", counts.collect::<Vec<_>>().join(", "))
    }
}
