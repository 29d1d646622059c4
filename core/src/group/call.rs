//! What a rank says that it has called, so that ranks can tell when they disagree.

use super::{Algorithm, Reduction, Type};
use core::fmt;

named! {
    /// An operation of a group.
    Op {
        /// [`Collective::barrier`](super::Collective::barrier).
        Barrier = "barrier",
        /// [`Collective::sendrecv`](super::Collective::sendrecv).
        SendRecv = "sendrecv",
        /// [`Collective::all_reduce`](super::Collective::all_reduce).
        AllReduce = "all_reduce",
        /// [`Collective::all_gather`](super::Collective::all_gather).
        AllGather = "all_gather",
        /// [`Collective::reduce_scatter`](super::Collective::reduce_scatter).
        ReduceScatter = "reduce_scatter",
        /// [`Collective::alltoall`](super::Collective::alltoall).
        AllToAll = "alltoall",
        /// [`Collective::alltoallv`](super::Collective::alltoallv).
        AllToAllV = "alltoallv",
        /// [`Collective::broadcast`](super::Collective::broadcast).
        Broadcast = "broadcast",
        /// [`Collective::reduce`](super::Collective::reduce).
        Reduce = "reduce",
        /// [`Collective::gather`](super::Collective::gather).
        Gather = "gather",
        /// [`Collective::scatter`](super::Collective::scatter).
        Scatter = "scatter",
        /// [`Group::dispatch`](super::Group::dispatch).
        Dispatch = "dispatch",
        /// [`Group::combine`](super::Group::combine).
        Combine = "combine",
        /// [`Lla2a::exchange`](super::Lla2a::exchange).
        Lla2a = "lla2a",
    }
}

impl Op {
    /// Whether it takes a [`Reduction`].
    #[inline]
    #[doc(hidden)]
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Whether it takes a root.
    #[inline]
    #[doc(hidden)]
    pub const fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// Whether each pair of ranks has counts of its own.
    #[inline]
    pub(super) const fn is_pairwise(self) -> bool {
        matches!(
            self,
            Self::SendRecv | Self::AllToAllV | Self::Gather | Self::Scatter | Self::Combine
        )
    }
}

/// One rank's call of an operation: its number, and the arguments that ranks must agree on.
///
/// It displays as, for example, `all_reduce (sum of 1024 float, ring)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Call {
    /// The operation, type, reduction, algorithm and root, and above them the number.
    head: u64,
    /// The elements for the peer that it is told to, and from it. Both are the operation's count
    /// unless that is pairwise.
    sends: u64,
    expects: u64,
}

impl Call {
    /// Its bytes on the wire.
    pub(super) const SIZE: usize = 24;
    /// What a rank has called before its first operation.
    pub(super) const NONE: Self = Self { head: 0, sends: 0, expects: 0 };
    const NUMBER_SHIFT: u32 = 24;
    /// Set where partial results have a wider type than the elements.
    const WIDE: u64 = 1 << 11;

    #[inline(always)]
    pub(super) const fn new(op: Op, element: Type, count: u64) -> Self {
        let head = op as u64 | (element as u64) << 4 | (Algorithm::Direct as u64) << 12;
        Self { head, sends: count, expects: count }
    }

    #[inline(always)]
    pub(super) const fn with(self, reduction: Reduction, algorithm: Algorithm, root: u8) -> Self {
        let more = (reduction as u64) << 8 | (algorithm as u64) << 12 | (root as u64) << 16;
        Self { head: self.head & 0xFF | more, ..self }
    }

    #[inline(always)]
    pub(super) const fn widened(self, wide: bool) -> Self {
        Self { head: self.head | if wide { Self::WIDE } else { 0 }, ..self }
    }

    #[inline(always)]
    pub(super) const fn numbered(self, number: u64) -> Self {
        Self { head: self.head | number << Self::NUMBER_SHIFT, ..self }
    }

    #[inline(always)]
    pub(super) const fn between(self, sends: u64, expects: u64) -> Self {
        Self { sends, expects, ..self }
    }

    /// What a peer that agrees says in return.
    #[inline(always)]
    pub(super) const fn mirrored(self) -> Self {
        self.between(self.expects, self.sends)
    }

    /// The operation's number. The first after joining is 1.
    #[inline]
    pub const fn number(&self) -> u64 {
        self.head >> Self::NUMBER_SHIFT
    }

    /// The operation, unless it is one that this library does not know.
    pub fn op(&self) -> Option<Op> {
        self.field(0, Op::ALL)
    }

    fn field<T: Copy>(&self, shift: u32, values: &[T]) -> Option<T> {
        values.get(((self.head & !Self::WIDE) >> shift & 0xF) as usize).copied()
    }

    #[inline(always)]
    pub(super) fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let fields = [self.head, self.sends, self.expects].map(u64::to_le_bytes);
        bytes.copy_from_slice(fields.as_flattened());
        bytes
    }

    /// Reads the start of `bytes`. What is missing counts as zeros.
    #[inline(always)]
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let field =
            |index: usize| bytes.as_chunks().0.get(index).copied().map_or(0, u64::from_le_bytes);
        Self { head: field(0), sends: field(1), expects: field(2) }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { head, sends, expects } = *self;
        let (Some(op), Some(element), Some(reduction), Some(algorithm)) = (
            self.op(),
            self.field(4, Type::ALL),
            self.field(8, Reduction::ALL),
            self.field(12, Algorithm::ALL),
        ) else {
            return write!(f, "an unknown operation ({:#08x})", head & 0xFF_FFFF);
        };
        match op {
            Op::Barrier | Op::Lla2a => return op.fmt(f),
            Op::Dispatch => {
                write!(f, "{op} (tokens of {} {element}, {} experts", sends as u32, sends >> 32)?;
            }
            _ if op.is_pairwise() && (sends, expects) == (0, 0) => write!(f, "{op} ({element}")?,
            _ if op.is_pairwise() => write!(f, "{op} ({sends} {element} out, {expects} in")?,
            _ if op.reduces() => write!(f, "{op} ({reduction} of {sends} {element}")?,
            _ => write!(f, "{op} ({sends} {element}")?,
        }
        if op.has_root() {
            write!(f, ", root {}", (head >> 16) as u8)?;
        }
        if algorithm != Algorithm::Direct {
            write!(f, ", {algorithm}")?;
        }
        if head & Self::WIDE != 0 {
            f.write_str(", widened")?;
        }
        f.write_str(")")
    }
}
