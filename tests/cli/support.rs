//! Running the command in a scratch directory.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

pub(crate) const PROTOCOLS: [&str; 9] =
    ["ll", "line", "ll128", "tff", "checksum", "checksum-markers", "sentinel", "signal", "auto"];

/// Whether to test at full scale.
pub(crate) fn long() -> bool {
    std::env::var_os("DATAFLAG_LONG").is_some()
}

pub(crate) fn noise(len: usize) -> Vec<u8> {
    let word = |index: u64| {
        let mixed = index.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9).to_be_bytes()
    };
    (1..).flat_map(word).take(len).collect()
}

/// Waits for `condition`. The deadline only keeps a failure from hanging.
#[track_caller]
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) struct Dir(tempfile::TempDir);

impl Dir {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, data: &[u8]) {
        fs::write(self.path(name), data).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| {
            entry.unwrap().file_name().into_string().unwrap()
        };
        let mut names: Vec<_> = fs::read_dir(self.0.path()).unwrap().map(name).collect();
        names.sort();
        names
    }

    /// Starts `program`, with this as its working and its temporary directory.
    pub(crate) fn spawn(&self, program: &mut Command) -> Process {
        program.current_dir(self.0.path()).env("TMPDIR", self.0.path());
        Process(
            program
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// Starts `dataflag` with the arguments in `line`.
    pub(crate) fn start(&self, line: &str) -> Process {
        self.spawn(Command::new(env!("CARGO_BIN_EXE_dataflag")).args(line.split(' ')))
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        let mut process = self.start(line);
        drop(process.0.stdin.take());
        process.end()
    }

    /// Runs a line of shell, in which `$0` is the command.
    pub(crate) fn shell(&self, script: &str) -> Ended {
        self.spawn(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_dataflag")])).end()
    }

    /// Starts `send w` on stdin, and waits until a first byte has reached the file `out`.
    pub(crate) fn start_stream(&self, flags: &str) -> [Process; 2] {
        let _ = fs::remove_file(self.path("out"));
        let (mut send, recv) =
            (self.start(&format!("send w{flags}")), self.start(&format!("recv w -o out{flags}")));
        send.feed(b"a");
        until("the first byte", || fs::read(self.path("out")).is_ok_and(|out| out == b"a"));
        [send, recv]
    }
}

/// A process that does not outlive its test.
pub(crate) struct Process(pub Child);

impl Process {
    pub(crate) fn feed(&mut self, data: &[u8]) {
        self.0.stdin.as_mut().unwrap().write_all(data).unwrap();
    }

    /// Waits for it to end by itself. Its stdin stays open.
    #[track_caller]
    pub(crate) fn end(mut self) -> Ended {
        fn collect(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<Vec<u8>> {
            thread::spawn(move || {
                let mut all = Vec::new();
                pipe.read_to_end(&mut all).map(|_| all).unwrap()
            })
        }
        let (stdout, stderr) =
            (collect(self.0.stdout.take().unwrap()), collect(self.0.stderr.take().unwrap()));
        until("a process to end", || self.0.try_wait().unwrap().is_some());
        let stderr = String::from_utf8(stderr.join().unwrap()).unwrap();
        Ended { code: self.0.wait().unwrap().code(), stdout: stdout.join().unwrap(), stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    /// Its output, if it succeeded without a word.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!((self.code, self.stderr.as_str()), (Some(0), ""));
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// Checks that it ended with `code`, and one line that has `words`.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &str) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{}", self.stderr);
        assert!(self.stderr.contains(words), "no {words:?} in {:?}", self.stderr);
    }
}
