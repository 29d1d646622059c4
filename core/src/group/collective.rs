//! A collective and its arguments, as a value that a group runs.

use super::{Algorithm, Element, Op, Reduction, Type};
use super::{element, plan::Shape, reducer::Reducer};
use core::ops::Range;

/// The part of `count` things that belongs to `rank` of `ranks`.
///
/// Parts lie in rank order. Where the ranks do not divide the count, the first have one more.
///
/// ```
/// use dataflag_core::group::part;
///
/// assert_eq!([0, 1, 2].map(|rank| part(8, 3, rank)), [0..3, 3..6, 6..8]);
/// ```
#[inline]
pub fn part(count: usize, ranks: usize, rank: usize) -> Range<usize> {
    Parts::new(count, ranks).of(rank)
}

/// A count that is divided as [`part`] says.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    each: usize,
    extra: usize,
}

impl Parts {
    #[inline(always)]
    pub(super) fn new(count: usize, ranks: usize) -> Self {
        Self { each: count / ranks.max(1), extra: count % ranks.max(1) }
    }

    #[inline(always)]
    pub(super) fn of(&self, rank: usize) -> Range<usize> {
        let start = |rank: usize| rank * self.each + rank.min(self.extra);
        start(rank)..start(rank + 1)
    }

    /// The rank whose part holds thing number `index`.
    pub(super) fn owner(&self, index: usize) -> usize {
        match index.checked_sub(self.extra * (self.each + 1)) {
            None => index / (self.each + 1),
            Some(rest) => self.extra + rest / self.each.max(1),
        }
    }
}

/// What a rank sends, and where its result goes. Ranks need not agree on being in place.
#[derive(Debug)]
pub struct Buffers<'a, T> {
    send: Option<&'a [T]>,
    recv: &'a mut [T],
}

impl<'a, T: Element> Buffers<'a, T> {
    /// Two buffers. One that the collective does not use on this rank may be empty.
    #[inline]
    pub fn new(send: &'a [T], recv: &'a mut [T]) -> Self {
        Self { send: Some(send), recv }
    }

    /// One buffer for both. Where one of the two is a rank's [`part`] of the other, this is the
    /// whole on every rank, and the part lies at its place in it.
    #[inline]
    pub fn in_place(buffer: &'a mut [T]) -> Self {
        Self { send: None, recv: buffer }
    }
}

/// [`Buffers`] as bytes.
#[derive(Debug)]
pub(super) struct Io<'a> {
    pub send: Option<&'a [u8]>,
    pub recv: &'a mut [u8],
}

impl Io<'_> {
    #[inline(always)]
    pub(super) fn input(&self) -> &[u8] {
        self.send.unwrap_or(self.recv)
    }
}

/// Whom a collective's data is for, where its operation does not say.
#[derive(Clone, Copy, Debug)]
pub(super) enum Peers<'a> {
    All,
    Root(usize),
    Pair { to: Option<usize>, from: Option<usize> },
    Each { sends: &'a [Range<usize>], recvs: &'a [Range<usize>] },
}

/// A collective with its arguments, for [`Group::run`](super::Group::run) or
/// [`Group::start`](super::Group::start).
///
/// Every rank must run the same collectives in the same order. Counts are the buffers' lengths.
#[derive(Debug)]
#[must_use = "a collective does nothing until a group runs it"]
pub struct Collective<'a> {
    pub(super) op: Op,
    pub(super) element: Type,
    pub(super) algorithm: Algorithm,
    pub(super) reducer: Option<Reducer>,
    pub(super) peers: Peers<'a>,
    pub(super) io: Io<'a>,
}

impl<'a> Collective<'a> {
    #[inline(always)]
    fn new<T: Element>(op: Op, buffers: Buffers<'a, T>, peers: Peers<'a>) -> Self {
        let io =
            Io { send: buffers.send.map(element::bytes), recv: element::bytes_mut(buffers.recv) };
        Self { op, element: T::TYPE, algorithm: Algorithm::Auto, reducer: None, peers, io }
    }

    #[inline(always)]
    fn reducing<T: Element>(self, reduction: Reduction) -> Self {
        Self { reducer: Some(Reducer::new::<T>(reduction)), ..self }
    }

    #[inline]
    pub(super) fn shape(&self) -> Shape<'a> {
        let shift = self.element.size().trailing_zeros();
        Shape {
            op: self.op,
            peers: self.peers,
            send_len: self.io.input().len() >> shift,
            recv_len: self.io.recv.len() >> shift,
            in_place: self.io.send.is_none(),
        }
    }

    /// Asks for an algorithm other than [`Algorithm::Auto`]; see [`Algorithm::resolve`].
    #[inline]
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Returns on no rank before all have called it.
    #[inline]
    pub fn barrier() -> Self {
        Self::new::<u8>(Op::Barrier, Buffers::new(&[], &mut []), Peers::All)
    }

    /// Sends to the rank `to` while it receives from the rank `from`.
    ///
    /// Every rank calls it, with `None` for a direction that it takes no part in.
    #[inline]
    pub fn sendrecv<T: Element>(
        buffers: Buffers<'a, T>,
        to: Option<usize>,
        from: Option<usize>,
    ) -> Self {
        Self::new(Op::SendRecv, buffers, Peers::Pair { to, from })
    }

    /// Gives every rank the reduction of all ranks' buffers, with the same bits.
    #[inline]
    pub fn all_reduce<T: Element>(buffers: Buffers<'a, T>, reduction: Reduction) -> Self {
        Self::new(Op::AllReduce, buffers, Peers::All).reducing::<T>(reduction)
    }

    /// Gives every rank the whole, of which each sends its [`part`].
    #[inline]
    pub fn all_gather<T: Element>(buffers: Buffers<'a, T>) -> Self {
        Self::new(Op::AllGather, buffers, Peers::All)
    }

    /// Gives each rank its [`part`] of the reduction of all ranks' buffers.
    #[inline]
    pub fn reduce_scatter<T: Element>(buffers: Buffers<'a, T>, reduction: Reduction) -> Self {
        Self::new(Op::ReduceScatter, buffers, Peers::All).reducing::<T>(reduction)
    }

    /// Gives each rank its [`part`] of every rank's buffer, in rank order.
    ///
    /// In place, the ranks must divide the count.
    #[inline]
    pub fn alltoall<T: Element>(buffers: Buffers<'a, T>) -> Self {
        Self::new(Op::AllToAll, buffers, Peers::All)
    }

    /// Sends each rank the elements at its entry of `sends`, and receives its elements at its entry
    /// of `recvs`.
    ///
    /// The receive ranges must not overlap. In place, the two lists must be the same.
    #[inline]
    pub fn alltoallv<T: Element>(
        buffers: Buffers<'a, T>,
        sends: &'a [Range<usize>],
        recvs: &'a [Range<usize>],
    ) -> Self {
        Self::new(Op::AllToAllV, buffers, Peers::Each { sends, recvs })
    }

    /// Gives every rank the buffer of `root`.
    #[inline]
    pub fn broadcast<T: Element>(buffers: Buffers<'a, T>, root: usize) -> Self {
        Self::new(Op::Broadcast, buffers, Peers::Root(root))
    }

    /// Gives `root` the reduction of all ranks' buffers.
    #[inline]
    pub fn reduce<T: Element>(buffers: Buffers<'a, T>, reduction: Reduction, root: usize) -> Self {
        Self::new(Op::Reduce, buffers, Peers::Root(root)).reducing::<T>(reduction)
    }

    /// Gives `root` the whole, of which each rank sends its [`part`].
    #[inline]
    pub fn gather<T: Element>(buffers: Buffers<'a, T>, root: usize) -> Self {
        Self::new(Op::Gather, buffers, Peers::Root(root))
    }

    /// Gives each rank its [`part`] of the buffer of `root`.
    #[inline]
    pub fn scatter<T: Element>(buffers: Buffers<'a, T>, root: usize) -> Self {
        Self::new(Op::Scatter, buffers, Peers::Root(root))
    }
}
