//! Emulated boards, and the commands that talk to them.

use dataflag::Protocol;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};
use tempfile::TempDir;

pub(crate) const TARGETS: [&str; 4] = ["thumbv6m", "thumbv7em", "riscv32imac", "riscv64gc"];

/// Only a test that fails ever waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Runs `command`, which must succeed, and returns what it printed.
pub(crate) fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Runs one of the repository's scripts that build something, and returns the path that it prints.
pub(crate) fn build(script: &str, arguments: &[&str]) -> PathBuf {
    stdout(Command::new(repository().join(script)).args(arguments)).trim_end().into()
}

pub(crate) fn image(target: &str, app: &str) -> PathBuf {
    build("targets/firmware/build", &[target]).join(app)
}

/// Polls until `probe` has a result.
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = probe() {
            return result;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A process that is killed when it is dropped.
pub(crate) struct Process(pub Child);

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// Waits for its exit code, and what it said on stderr.
    pub(crate) fn finish(mut self) -> (Option<i32>, String) {
        let status = eventually("a process to end", || self.0.try_wait().unwrap());
        let mut said = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        (status.code(), said)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
        if let (true, Some(mut stderr)) = (thread::panicking(), self.0.stderr.take()) {
            let _ = std::io::copy(&mut stderr, &mut std::io::stderr());
        }
    }
}

/// A board's RAM, which outlives the firmware that runs in it.
pub(crate) struct Ram {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl Ram {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("ram"), folder }
    }

    pub(crate) fn boot(&self, target: &str, elf: &Path) -> Process {
        self.boot_with(target, elf, &[])
    }

    pub(crate) fn boot_with(&self, target: &str, elf: &Path, qemu: &[&str]) -> Process {
        let mut run = Command::new(repository().join("targets/firmware/run"));
        run.args(["--target", target, "--elf"]).arg(elf).arg("--ram").arg(&self.path);
        Process::start(run.arg("--").args(qemu))
    }

    /// The word at `offset`, or zero while the file is not there.
    pub(crate) fn word(&self, offset: u64) -> u32 {
        use std::io::{Seek, SeekFrom};
        let mut word = [0; 4];
        let read = fs::File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut word)
        });
        read.map_or(0, |()| u32::from_le_bytes(word))
    }

    /// Waits until side b has formatted the window for the first time, and greeted.
    pub(crate) fn await_greeting(&self) {
        const HELLO: u64 = 256;
        eventually("the firmware to start", || (self.word(HELLO) != 0).then_some(()));
    }

    pub(crate) fn dataflag(&self, command: &str, flags: &[impl AsRef<OsStr>]) -> Command {
        let mut dataflag = Command::new(env!("CARGO_BIN_EXE_dataflag"));
        dataflag.arg(command).arg(&self.path).args(flags);
        dataflag
    }

    pub(crate) fn init(&self, protocol: Protocol) {
        let flags = ["--force", "--slots=4", "--slot-size=4K", "--protocol", protocol.name()];
        stdout(&mut self.dataflag("init", &flags));
    }

    /// Makes verified round trips, and checks that they went over `protocol`.
    pub(crate) fn ping(&self, protocol: Protocol, count: u32, bytes: u32) {
        let flags = ["--json", "--timeout=60", &format!("-n{count}"), &format!("--bytes={bytes}")];
        let report: serde_json::Value = stdout(&mut self.dataflag("ping", &flags)).parse().unwrap();
        assert_eq!(report["protocol"], protocol.name());
        assert_eq!((&report["count"], &report["wrong"]), (&count.into(), &0.into()));
    }

    /// Runs `conform`, which must pass, and cuts its long tests short.
    pub(crate) fn conform(&self) {
        let report = stdout(&mut self.dataflag("conform", &["--timeout=60", "--time=200ms"]));
        assert!(report.contains("wrap-scrub       passed"), "{report}");
    }

    /// Starts a ping with no end, and returns once it is in mid-stream.
    pub(crate) fn endless_ping(&self) -> Process {
        const SESSION: u64 = 128;
        const SENT: u64 = 132;
        let former = self.word(SESSION);
        let flags = ["-n1000000000", "--bytes=20000", "--timeout=60"];
        let ping = Process::start(&mut self.dataflag("ping", &flags));
        eventually("messages to flow", || {
            (![0, former].contains(&self.word(SESSION)) && self.word(SENT) > 20).then_some(())
        });
        ping
    }

    /// Waits until the log of `elf` contains `text`, and returns all of it.
    pub(crate) fn await_log(&self, elf: &Path, text: &str) -> String {
        eventually(text, || {
            let output = self.dataflag("logs", &["--elf"]).arg(elf).output().unwrap();
            let log = String::from_utf8(output.stdout).unwrap();
            assert!(!log.contains("ERROR"), "{log}");
            log.contains(text).then_some(log)
        })
    }
}

/// What every echo must do: all protocols, a host that dies, and a reset of its own in mid-stream.
///
/// `after_reset` is the protocol that it comes back with, when it was reset on `signal`.
pub(crate) fn check_echo(target: &str, elf: &Path, after_reset: Protocol) {
    let ram = Ram::new();
    let mut board = ram.boot(target, elf);
    ram.await_greeting();
    ram.ping(Protocol::Auto, 10, 56);
    ram.conform();
    for &protocol in Protocol::ALL {
        ram.init(protocol);
        for bytes in [0, 57, 9001] {
            ram.ping(protocol, 10, bytes);
        }
        drop(ram.endless_ping());
        ram.ping(protocol, 10, 1000);
    }

    ram.init(Protocol::Signal);
    let ping = ram.endless_ping();
    drop(board);
    board = ram.boot(target, elf);
    let (code, said) = ping.finish();
    assert!(code == Some(3) && said.contains("the peer restarted"), "{code:?}: {said}");
    ram.ping(after_reset, 10, 1000);
    drop(board);
}
