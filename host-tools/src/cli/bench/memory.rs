//! How long a benchmark's buffers may be.

/// The most bytes of each of `buffers` buffers, in each of `processes` processes.
///
/// They may take half of the memory. What is free at the moment is not asked, since every rank must
/// work out the same.
#[cfg(target_os = "linux")]
pub(super) fn buffer_limit(buffers: usize, processes: usize) -> u64 {
    use rustix::process::{Resource, getrlimit};
    let system = rustix::system::sysinfo();
    let installed = (system.totalram as u64).saturating_mul(system.mem_unit.into());
    let cgroup = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let limit_files = (std::path::Path::new(cgroup).ancestors())
        .map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()))
        .chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()]);
    let limits =
        limit_files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    let share = limits.fold(installed, u64::min) / processes as u64;
    let own = [Resource::As, Resource::Data].into_iter().filter_map(|kind| getrlimit(kind).current);
    own.fold(share, u64::min) / 2 / buffers as u64
}

/// Only Linux is asked.
#[cfg(not(target_os = "linux"))]
pub(super) fn buffer_limit(_buffers: usize, _processes: usize) -> u64 {
    u64::MAX
}
