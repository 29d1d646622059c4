//! The machine that a benchmark runs on.

use serde::Serialize;

/// What a reader needs to know about the hardware, and nothing about its user.
#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    /// The processor's name, where the system tells it.
    pub cpu: String,
    /// The cores that this process may use.
    pub cores: usize,
    /// The architecture.
    pub arch: &'static str,
    /// The operating system.
    pub os: &'static str,
}

impl Machine {
    /// Describes this machine. Call it before [`pin`], which leaves one core to count.
    pub fn this() -> Self {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        Self {
            cpu: model.map_or("unknown processor", |(_, name)| name.trim()).into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            arch: std::env::consts::ARCH,
            os: std::env::consts::OS,
        }
    }
}

/// Pins this thread to a core of its own if there is one for each of `ranks`. Says whether it did.
#[cfg(target_os = "linux")]
pub fn pin(rank: usize, ranks: usize) -> bool {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let Ok(allowed) = sched_getaffinity(None) else { return false };
    let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).nth(rank);
    core.filter(|_| allowed.count() as usize >= ranks).is_some_and(|core| {
        let mut own = CpuSet::new();
        own.set(core);
        sched_setaffinity(None, &own).is_ok()
    })
}

/// Threads are pinned on Linux only.
#[cfg(not(target_os = "linux"))]
pub fn pin(_rank: usize, _ranks: usize) -> bool {
    false
}
