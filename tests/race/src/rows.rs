//! What is raced, and the goals.

const ALL_PEERS: &[&str] = &["mpi-ucx", "mpi-sm", "iceoryx2"];
pub const MPI: &[&str] = &["mpi-ucx", "mpi-sm"];
const K: usize = 1 << 10;

/// `ours` over the fastest of `against`, which should be at most `goal`.
pub struct Row {
    pub op: &'static str,
    pub size: usize,
    pub ours: &'static str,
    pub against: &'static [&'static str],
    pub goal: Option<f64>,
}

impl Row {
    pub fn title(&self) -> String {
        format!("{} {} {}", self.op, self.size, self.ours)
    }

    /// How many operations make a turn of some milliseconds.
    pub fn count(&self) -> usize {
        (32 * K * K / self.size).clamp(40, if self.op == "stream" { 200_000 } else { 20_000 })
    }
}

pub fn rows() -> Vec<Row> {
    let row = |op, size, ours, against, goal| Row { op, size, ours, against, goal };
    let mut rows = Vec::new();
    for (size, goal) in
        [(8, 0.6), (56, 0.6), (120, 0.6), (480, 0.7), (4 * K, 0.95), (64 * K, 0.95), (K * K, 0.95)]
    {
        rows.push(row("pingpong", size, "dataflag", ALL_PEERS, Some(goal)));
    }
    rows.push(row("in-place", K * K, "one-slot", &["iceoryx2-loaned"], Some(1.0)));
    for size in [8, 56] {
        rows.push(row("pingpong", size, "dataflag", &["floor"], Some(1.15)));
        rows.push(row("pingpong", size, "dataflag", &["shared-line"], None));
        rows.push(row("pingpong", size, "dataflag", &["rtrb"], None));
    }
    for op in ["all_reduce", "alltoall"] {
        for size in [8, 64, 512, 4 * K, 64 * K, K * K] {
            rows.push(row(op, size, "dataflag", MPI, Some(if size <= 512 { 0.5 } else { 0.9 })));
        }
    }
    for size in [64 * K, K * K] {
        rows.push(row("alltoall-fresh", size, "dataflag", MPI, None));
    }
    rows.push(row("stream", 56, "dataflag", &["rtrb"], Some(1.0)));
    for (protocol, share) in [("tff", 0.85), ("ll128", 0.85), ("sentinel", 0.7), ("checksum", 0.6)]
    {
        rows.push(row("stream", 7680, protocol, &["signal"], Some(1.0 / share)));
    }
    rows
}
