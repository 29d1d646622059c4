//! The algorithms' names, and how `auto` chooses among them.

use super::Op;

named! {
    /// The way that a collective's data takes.
    ///
    /// `auto`, `tree` and `two-shot` keep a sum of `f16` or `bf16` in `f32` and round it once, and keep
    /// the sum of an integer average in a type that it cannot overflow. The others round or wrap at
    /// every step.
    #[derive(Default)]
    Algorithm {
        /// One of the others, by the size and the number of ranks.
        #[default]
        Auto = "auto",
        /// One hop to every peer.
        Direct = "direct",
        /// From each rank to the next.
        Ring = "ring",
        /// Half to the next rank and half to the one before, so both directions of a link work.
        Biring = "biring",
        /// About log₂ n hops and as many messages a rank: recursive doubling, or a binomial tree.
        Tree = "tree",
        /// An all-reduce as a direct reduce-scatter and then a direct all-gather.
        TwoShot = "two-shot",
        /// Within each host first, so that data crosses the network once for each host that needs
        /// it. `auto` picks it across hosts, and on one host it picks as `auto` does.
        Hierarchical = "hierarchical",
    }
}

/// The most that `auto` lets one rank send directly, where another algorithm would send less.
const DIRECT_LIMIT: usize = 64 << 10;
/// The least that `auto` makes each rank's part for it to be worth halving.
const BIRING_LIMIT: usize = 64 << 10;
/// The most ranks among which a message to every peer costs no more than a tree.
const FEW_RANKS: usize = 4;
/// The longest part for which recursive doubling beats a message to every peer.
const SHORT_PART: usize = 256;
/// The most that `auto` sends down or up a tree, where the root handles it log₂ n times.
const TREE_LIMIT: usize = 64 << 10;

impl Algorithm {
    /// The algorithm that runs when this one is asked for `op`, with `size` bytes in the larger of
    /// a rank's buffers.
    ///
    /// An operation that lacks the algorithm is direct, and a ring of two ranks has only one way
    /// round. The sizes at which `auto` changes its mind may move from one release to the next.
    ///
    /// ```
    /// use dataflag_core::group::{Algorithm, Op};
    ///
    /// assert_eq!(Algorithm::Auto.resolve(Op::AllReduce, 8, 64), Algorithm::Tree);
    /// assert_eq!(Algorithm::Biring.resolve(Op::AllReduce, 1 << 20, 2), Algorithm::Ring);
    /// assert_eq!(Algorithm::Ring.resolve(Op::AllToAll, 1 << 20, 8), Algorithm::Direct);
    /// ```
    #[inline]
    pub const fn resolve(self, op: Op, size: usize, ranks: usize) -> Self {
        match self {
            _ if ranks < 2 || !self.serves(op) => Self::Direct,
            Self::Auto | Self::Hierarchical => Self::choose(op, size, ranks),
            Self::Biring if ranks == 2 => Self::Ring,
            asked => asked,
        }
    }

    /// Like [`Algorithm::resolve`], in a group that spans hosts, whose messages hold `message_size`.
    pub(super) const fn resolve_across_hosts(
        self,
        op: Op,
        size: usize,
        ranks: usize,
        message_size: usize,
    ) -> Self {
        let chooses = matches!(self, Self::Auto | Self::Hierarchical);
        match op {
            // A hop across a network takes longer than reducing the other half of a message.
            Op::AllReduce if chooses && ranks == 2 && size <= message_size => Self::Direct,
            Op::AllGather | Op::Broadcast | Op::Barrier if chooses && ranks > 2 => {
                Self::Hierarchical
            }
            _ if chooses && ranks > 2 && op.reduces() => Self::Hierarchical,
            _ => self.resolve(op, size, ranks),
        }
    }

    /// Whether a rank hears of some peers only through others.
    #[inline]
    pub(super) const fn relays(self) -> bool {
        matches!(self, Self::Tree | Self::Hierarchical)
    }

    /// Like [`Algorithm::resolve`], in a group where some rank lacks the format's extensions. There
    /// `auto` must choose just as that rank does.
    pub(super) const fn resolve_basic(self, op: Op, size: usize, ranks: usize) -> Self {
        if !matches!(self, Self::Auto | Self::Hierarchical) {
            return self.resolve(op, size, ranks);
        }
        let direct = match op {
            Op::AllGather | Op::ReduceScatter => ranks <= 8 || size <= DIRECT_LIMIT,
            _ => Self::is_short(op, size, ranks),
        };
        if direct { Self::Direct } else { Self::some_ring(size, ranks).resolve(op, size, ranks) }
    }

    /// Whether asking for it lets a sum be kept in a wider type.
    #[inline]
    pub(super) const fn may_widen(self) -> bool {
        matches!(self, Self::Auto | Self::Tree | Self::TwoShot)
    }

    #[inline]
    const fn serves(self, op: Op) -> bool {
        match op {
            Op::AllReduce => true,
            Op::AllGather | Op::ReduceScatter | Op::Broadcast | Op::Reduce => {
                !matches!(self, Self::TwoShot)
            }
            Op::Barrier | Op::SendRecv | Op::Gather | Op::Scatter => {
                matches!(self, Self::Auto | Self::Tree | Self::Hierarchical)
            }
            _ => false,
        }
    }

    /// What `auto` runs.
    #[inline]
    const fn choose(op: Op, size: usize, ranks: usize) -> Self {
        let many = ranks > FEW_RANKS;
        match op {
            Op::AllReduce | Op::AllGather | Op::ReduceScatter
                if many && size <= SHORT_PART * ranks =>
            {
                Self::Tree
            }
            Op::AllReduce if ranks == 2 && size <= DIRECT_LIMIT => Self::Direct,
            Op::AllReduce if many || !Self::is_short(op, size, ranks) => Self::TwoShot,
            Op::Broadcast | Op::Reduce if many && size <= TREE_LIMIT => Self::Tree,
            Op::Broadcast | Op::Reduce if !Self::is_short(op, size, ranks) => {
                Self::some_ring(size, ranks)
            }
            // Each rank has a size of its own here, so the choice cannot depend on it.
            Op::Barrier | Op::SendRecv | Op::Gather | Op::Scatter if many => Self::Tree,
            _ => Self::Direct,
        }
    }

    /// Whether sending the whole to every peer costs less than further hops would.
    #[inline]
    const fn is_short(op: Op, size: usize, ranks: usize) -> bool {
        match op {
            // Between two ranks two hops send as much as one, but each rank reduces only half.
            Op::AllReduce if ranks == 2 => size < DIRECT_LIMIT,
            _ => ranks <= 2 || size.saturating_mul(ranks - 1) <= DIRECT_LIMIT,
        }
    }

    const fn some_ring(size: usize, ranks: usize) -> Self {
        if size / ranks < BIRING_LIMIT { Self::Ring } else { Self::Biring }
    }
}
