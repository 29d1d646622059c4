//! What is raced, and the goals.

const ALL_PEERS: &[&str] = &["mpi-ucx", "mpi-sm", "iceoryx2"];
const MPI: &[&str] = &["mpi-ucx", "mpi-sm"];
const MPI_TCP: &[&str] = &["mpi-tcp", "mpi-ucx-tcp"];
const K: usize = 1 << 10;
const LONG: [usize; 6] = [4 * K, 16 * K, 64 * K, 256 * K, K * K, 16 * K * K];

/// `ours` over the fastest of `against`, which should be at most `goal`.
pub struct Row {
    pub op: &'static str,
    pub size: usize,
    pub ours: &'static str,
    pub against: &'static [&'static str],
    /// With the cores close together, and far apart.
    pub goal: Option<[f64; 2]>,
}

impl Row {
    pub fn title(&self) -> String {
        format!("{} {} {}", self.op, self.size, self.ours)
    }

    /// How many operations make a turn of some milliseconds.
    pub fn count(&self) -> usize {
        let least = if self.size > K * K { 4 } else { 40 };
        match self.op {
            _ if self.ours.ends_with("-tcp") => (8 * K * K / self.size).clamp(least / 2, 500),
            "stream" => (32 * K * K / self.size).clamp(least, 200_000),
            _ => (32 * K * K / self.size).clamp(least, 20_000),
        }
    }
}

/// The goal at `size`, where `short` is that of messages below 4 KiB.
fn goal(size: usize, short: [f64; 2]) -> Option<[f64; 2]> {
    match size {
        _ if size < 4 * K => Some(short),
        _ if size <= K * K => Some([0.9; 2]),
        _ => None,
    }
}

pub fn rows() -> Vec<Row> {
    let row = |op, size, ours, against, goal| Row { op, size, ours, against, goal };
    let mut rows = Vec::new();
    for size in [8, 56, 120, 480].into_iter().chain(LONG) {
        rows.push(row("pingpong", size, "dataflag", ALL_PEERS, goal(size, [0.55, 0.65])));
    }
    for size in [8, 56] {
        rows.push(row("pingpong", size, "dataflag", &["floor"], Some([1.25; 2])));
        rows.push(row("pingpong", size, "dataflag", &["shared-line"], None));
        rows.push(row("pingpong", size, "dataflag", &["rtrb"], None));
    }
    for op in ["all_reduce", "alltoall", "all_gather", "reduce_scatter"] {
        for size in [8, 64, 512].into_iter().chain(LONG) {
            let has_goal = size >= 4 * K || matches!(op, "all_reduce" | "alltoall");
            let goal = goal(size, [0.5, 0.65]).filter(|_| has_goal);
            rows.push(row(op, size, "dataflag", MPI, goal));
        }
    }
    for op in ["all_reduce-fresh", "alltoall-fresh"] {
        for size in [4 * K, 64 * K, K * K] {
            rows.push(row(op, size, "dataflag", MPI, Some([0.9; 2])));
        }
    }
    rows.push(row("in-place", K * K, "one-slot", &["iceoryx2-loaned"], Some([1.0; 2])));
    rows.push(row("stream", 56, "dataflag", &["rtrb"], Some([1.0; 2])));
    for (protocol, share) in [("tff", 0.85), ("ll128", 0.85), ("sentinel", 0.7), ("checksum", 0.6)]
    {
        rows.push(row("stream", 7680, protocol, &["signal"], Some([1.0 / share; 2])));
    }
    for size in [8, 56, 480] {
        rows.push(row("pingpong", size, "dataflag-tcp", &["bare-put"], Some([1.1; 2])));
        rows.push(row("pingpong", size, "dataflag-tcp", MPI_TCP, None));
    }
    for size in [8, 512, 4 * K, 16 * K, 64 * K, 256 * K, K * K] {
        rows.push(row("all_reduce", size, "dataflag-tcp", MPI_TCP, Some([1.0; 2])));
    }
    rows
}
