//! Addresses, threads, processes, and two hosts with a wire between them.

use dataflag::window::net::Address;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, io::Read, net::TcpListener, thread};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_dataflag");
/// No wait in these tests takes this long, however loaded the machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A port that is free, and that the system will not hand out by itself.
pub(crate) fn port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 64) as u16 * 128;
    let ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Relaxed));
    ports.take(500).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

pub(crate) fn loopback() -> Address {
    Address::new("127.0.0.1", port())
}

pub(crate) fn noise(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|index| crate::reference::random(seed, index) as u8).collect()
}

/// Runs `work` for each of `count` on a thread of its own, and returns what each gave.
pub(crate) fn threads<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits until `attempt` gives something.
#[track_caller]
pub(crate) fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A child, which is killed when this is dropped. Its output and its errors go to one file.
pub(crate) struct Process {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn().unwrap();
        Self { child, output }
    }

    pub(crate) fn output(&self) -> String {
        let mut text = String::new();
        self.output.reopen().unwrap().read_to_string(&mut text).unwrap();
        text
    }

    /// Waits until it has said `words`.
    #[track_caller]
    pub(crate) fn says(&mut self, words: &str) {
        until(|| {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let output = self.output();
            assert!(!has_ended || output.contains(words), "no '{words}' in:\n{output}");
            output.contains(words).then_some(())
        });
    }

    /// Waits for it to exit with `code`, and returns all that it said.
    #[track_caller]
    pub(crate) fn ends(mut self, code: i32) -> String {
        let status = until(|| self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.output());
        self.output()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[track_caller]
fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Two hosts: network namespaces with a wire between them, or else two names on loopback.
pub(crate) struct Hosts {
    /// A process that holds each namespace.
    holders: Option<[Process; 2]>,
    /// A port on host 0, as `HOST:PORT`.
    pub address: String,
}

impl Hosts {
    pub(crate) fn new(mtu: usize) -> Self {
        if env::var("DATAFLAG_NAMESPACES").unwrap() != "yes" {
            return Self { holders: None, address: loopback().to_string() };
        }
        let holders = [(); 2].map(|()| Process::start(Command::new("unshare").args(["-n", "cat"])));
        let namespace = |id: u32| fs::read_link(format!("/proc/{id}/ns/net")).unwrap();
        let [a, b] = holders.each_ref().map(Process::id);
        until(|| {
            [a, b].iter().all(|&id| namespace(id) != namespace(std::process::id())).then_some(())
        });
        let wire = format!("link add name wire netns {a} type veth peer name wire netns {b}");
        run(Command::new("ip").args(wire.split(' ')));
        let hosts = Self { holders: Some(holders), address: "10.77.0.1:7400".into() };
        for host in 0..2 {
            hosts.ip(host, &format!("address add 10.77.0.{}/24 dev wire", host + 1));
            // Whole segments would otherwise cross the wire, whatever its MTU.
            hosts.ip(host, &format!("link set wire mtu {mtu} gso_max_segs 1 up"));
            hosts.ip(host, "link set lo up");
        }
        // A provider takes no device that is not yet running.
        for host in 0..2 {
            let show =
                || hosts.command(host, "ip").args(["link", "show", "wire"]).output().unwrap();
            until(|| String::from_utf8_lossy(&show().stdout).contains("state UP").then_some(()));
        }
        hosts
    }

    pub(crate) fn are_real(&self) -> bool {
        self.holders.is_some()
    }

    /// The words that run a program on `host`.
    pub(crate) fn prefix(&self, host: usize) -> Vec<String> {
        match &self.holders {
            Some(holders) => {
                vec!["nsenter".into(), format!("-n/proc/{}/ns/net", holders[host].id())]
            }
            None => vec!["env".into(), format!("DATAFLAG_HOST={host}")],
        }
    }

    pub(crate) fn command(&self, host: usize, program: &str) -> Command {
        let prefix = self.prefix(host);
        let mut command = Command::new(&prefix[0]);
        command.args(&prefix[1..]).arg(program);
        command
    }

    pub(crate) fn ip(&self, host: usize, words: &str) {
        run(self.command(host, "ip").args(words.split(' ')));
    }

    /// Starts `dataflag` on `host`. `NET` in `words` stands for the window.
    pub(crate) fn dataflag(&self, host: usize, words: &str) -> Process {
        let words = words.replace("NET", &format!("net:{}", self.address));
        Process::start(self.command(host, BINARY).args(words.split(' ')))
    }

    /// The bytes that the kernel has sent over the wire, both ways and with all headers.
    pub(crate) fn bytes_on_wire(&self) -> Option<u64> {
        let devices = format!("/proc/{}/net/dev", self.holders.as_ref()?[0].id());
        let devices = fs::read_to_string(devices).unwrap();
        let counts: Vec<_> = devices.split_once("wire:").unwrap().1.split_whitespace().collect();
        Some([0, 8].iter().map(|&column| counts[column].parse::<u64>().unwrap()).sum())
    }
}
