//! The debugger's commands, on files.

mod commands;
mod diagnoses;
mod qualify;
mod scenes;

use std::ffi::OsStr;
use std::process::Command;
use std::time::{Duration, Instant};

/// What a run of the binary gave.
#[derive(Debug)]
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    /// The output of a run that must have succeeded.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// Checks that it failed with `code`, and one line that holds `reason`.
    #[track_caller]
    fn refused(&self, code: i32, reason: &str) {
        let explained = self.stderr.lines().count() == 1 && self.stderr.contains(reason);
        assert!(self.code == code && explained, "expected {code} and {reason:?}: {self:?}");
    }
}

/// `dataflag COMMAND WINDOW ARGUMENTS`, the last split at spaces.
fn command(command: &str, window: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut dataflag = Command::new(env!("CARGO_BIN_EXE_dataflag"));
    dataflag.arg(command).arg(window).args(arguments.split_whitespace());
    dataflag
}

fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Outcome { code: output.status.code().unwrap(), stdout, stderr }
}

fn run(name: &str, window: impl AsRef<OsStr>, arguments: &str) -> Outcome {
    outcome(&mut command(name, window, arguments))
}

/// Repeats `attempt` until its result is `wanted`: on a loaded machine, an end can stall.
#[track_caller]
fn eventually(mut attempt: impl FnMut() -> Outcome, wanted: impl Fn(&Outcome) -> bool) -> Outcome {
    let start = Instant::now();
    loop {
        let outcome = attempt();
        if wanted(&outcome) {
            return outcome;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "never as expected: {outcome:?}");
    }
}
