//! The machine that a benchmark runs on.

/// The processor that results are labelled with.
#[derive(Clone, Debug)]
pub(crate) struct Machine {
    /// Its name, where the system tells it.
    pub cpu: String,
    /// The cores that this process may use.
    pub cores: usize,
}

impl Machine {
    /// Describes this machine. Call it before [`pin`], which leaves one core to count.
    pub(crate) fn this() -> Self {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        Self {
            cpu: model.map_or("unknown processor", |(_, name)| name.trim()).into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
        }
    }
}

/// Pins this thread to a core of its own if there is one for each of `ranks`. Says whether it did.
#[cfg(target_os = "linux")]
pub(crate) fn pin(rank: usize, ranks: usize) -> bool {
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
pub(crate) fn pin(_rank: usize, _ranks: usize) -> bool {
    false
}
