//! Counting accesses.

/// How much was accessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The calls that read.
    pub reads: u64,
    /// Their bytes, in whole words.
    pub read_bytes: u64,
    /// The calls that wrote.
    pub writes: u64,
    /// Their bytes, in whole words.
    pub written_bytes: u64,
    /// The costly fences. Cheap barriers are not counted.
    pub fences: u64,
}

impl Counts {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            reads: join(self.reads, other.reads),
            read_bytes: join(self.read_bytes, other.read_bytes),
            writes: join(self.writes, other.writes),
            written_bytes: join(self.written_bytes, other.written_bytes),
            fences: join(self.fences, other.fences),
        }
    }
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl std::ops::Sub for Counts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}
