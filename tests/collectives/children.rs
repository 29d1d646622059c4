//! Processes that run the calling test again, in a role.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, path::Path, thread};

const ROLE: &str = "DATAFLAG_TEST_ROLE";
const SAID: &str = "said: ";

/// In a child, runs `work` with its role, says what that gave, and exits.
pub(crate) fn serve(work: impl FnOnce(&str) -> dataflag::Result<String>) {
    if let Ok(role) = env::var(ROLE) {
        let failed = |error: dataflag::Error| format!("{:?}: {error}", error.kind());
        say(&work(&role).unwrap_or_else(failed));
        std::process::exit(0);
    }
}

/// Gives the parent a line.
pub(crate) fn say(line: &str) {
    println!("\n{SAID}{line}");
}

/// Blocks until the parent kills this child, or ends.
pub(crate) fn linger() -> ! {
    let _ = std::io::stdin().read(&mut [0]);
    std::process::exit(1)
}

/// A child, which is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    lines: Box<dyn Iterator<Item = String>>,
}

impl Process {
    /// Starts a child whose windows go to `folder`, with no variables but the `NAME=value` given.
    pub(crate) fn start(role: &str, folder: &Path, variables: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        command.env_clear().env(ROLE, role).env("DATAFLAG_DIR", folder);
        command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let lines = lines.filter_map(|line| line.strip_prefix(SAID).map(String::from));
        Self { child, lines: Box::new(lines) }
    }

    /// The next line that it says.
    pub(crate) fn hear(&mut self) -> String {
        self.lines.next().expect("the child ended without a word")
    }

    /// Sends it a signal, such as `STOP`.
    #[cfg(unix)]
    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The names of the files in `folder`.
pub(crate) fn files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Waits until `condition` holds.
#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Runs `work` for each of `ranks` on a thread of its own, and returns what each gave.
pub(crate) fn threads<T: Send>(ranks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let start = |rank| scope.spawn(move || work(rank));
        let threads: Vec<_> = (0..ranks).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
