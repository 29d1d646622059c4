//! The board, and what a command gave.

use dataflag::core::link::Status;
use dataflag::window::{Mapped, Window};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_dataflag");
/// Far longer than anything takes, even on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A path that the suite has put in the environment.
pub(crate) fn provided(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("no {name}: run tests/suites/devices")).into()
}

/// A process that ends with the test.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Polls until `ready` gives something.
pub(crate) fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = ready() {
            return result;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The echo firmware under QEMU, with its RAM in a file.
pub(crate) struct Board {
    emulator: Running,
    pub(crate) ram: PathBuf,
    pub(crate) folder: tempfile::TempDir,
}

impl Board {
    pub(crate) fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ram = folder.path().join("ram");
        let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../targets/firmware/run"));
        run.arg("--elf").arg(provided("DATAFLAG_ECHO_ELF")).arg("--ram").arg(&ram);
        let emulator = Running(run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_for("the firmware to greet", || {
            Status::read(&Mapped::open(&ram).ok()?).ok()?.peer_terms
        });
        Self { emulator, ram, folder }
    }

    /// Stops the core, and leaves its RAM as it is.
    pub(crate) fn halt(&mut self) {
        self.emulator.0.kill().and_then(|()| self.emulator.0.wait()).unwrap();
    }

    /// The bytes of one inbox.
    pub(crate) fn inbox_size(&self) -> usize {
        Status::read(&map(&self.ram)).unwrap().header.layout.inbox_size()
    }

    pub(crate) fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        map(&self.ram).read(offset, &mut bytes).unwrap();
        bytes
    }
}

pub(crate) fn map(path: &Path) -> Mapped {
    Mapped::open(path).unwrap()
}

/// A command, its exit code, and all that it printed.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) line: String,
    pub(crate) code: i32,
    pub(crate) text: String,
}

impl Outcome {
    /// Checks the exit code, and that it printed `expected`.
    #[track_caller]
    pub(crate) fn gives(self, code: i32, expected: &str) -> String {
        let Self { line, text, .. } = &self;
        println!("$ {line}\n{text}");
        assert!(
            self.code == code && text.contains(expected),
            "expected {code} and {expected:?}: {self:?}"
        );
        self.text
    }

    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.gives(0, "")
    }

    #[track_caller]
    pub(crate) fn json(self) -> serde_json::Value {
        let Self { code, text, .. } = &self;
        serde_json::from_str(text).ok().filter(|_| *code == 0).unwrap_or_else(|| panic!("{self:?}"))
    }

    /// Checks that it is the JSON of `count` pings, all of which came back right.
    #[track_caller]
    pub(crate) fn pinged(self, count: u64) {
        let result = self.json();
        assert_eq!((&result["count"], &result["wrong"]), (&count.into(), &0.into()), "{result}");
    }
}
