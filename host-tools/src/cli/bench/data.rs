//! Inputs whose results are exact in every type and order, and cheap to make and check.
//!
//! Each rank's data repeats with a prime period, and starts elsewhere in it in each iteration, so
//! that neither stale nor misplaced data passes.

use dataflag::core::group::kernels::bytes;
use dataflag::group::{Algorithm, Buffers, Collective, Element, Op, Reduction, Type, bf16, f16};
use std::ops::Range;

const PERIOD: usize = 1021;
/// A value that no input or result has.
const POISON: f64 = 127.0;

/// A collective to measure, at any size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub op: Op,
    pub element: Type,
    pub reduction: Reduction,
    pub root: usize,
    pub algorithm: Algorithm,
    pub ranks: usize,
}

impl Case {
    /// How many parts the larger buffer has.
    fn parts(&self) -> usize {
        let whole = matches!(self.op, Op::SendRecv | Op::AllReduce | Op::Broadcast | Op::Reduce);
        if whole { 1 } else { self.ranks }
    }

    /// The elements of each part, where the sweep asks for `size` bytes.
    pub(super) fn count(&self, size: usize) -> usize {
        if self.op == Op::Barrier { 0 } else { size / self.element.size() / self.parts() }
    }

    /// `size`, rounded down to equal parts of whole elements.
    pub(super) fn size(&self, size: usize) -> usize {
        self.count(size) * self.parts() * self.element.size()
    }

    /// busbw over algbw.
    pub(super) fn bus_factor(&self) -> f64 {
        let others = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.op {
            Op::AllReduce => 2.0 * others,
            Op::SendRecv | Op::Broadcast | Op::Reduce => 1.0,
            _ => others,
        }
    }
}

/// An element that a benchmark can make up.
pub(super) trait Sample: Element {
    /// The nearest float to `value`, or its whole part.
    fn of(value: f64) -> Self;
}

macro_rules! samples {
    ($($type:ty),+: |$value:ident| $made:expr) => {$(
        impl Sample for $type {
            fn of($value: f64) -> Self {
                $made
            }
        }
    )+};
}
samples!(i8, u8, i32, u32, i64, u64, f32, f64: |value| value as Self);
samples!(f16, bf16: |value| Self::from_f64(value));

/// A random number of 31 bits that depends only on `a` and `b`, so every rank can work it out.
pub(super) fn random(a: usize, b: usize) -> usize {
    let draw = |seed: u64| fastrand::Rng::with_seed(seed).u64(..);
    (draw(draw(draw(a as u64) ^ b as u64)) >> 33) as usize
}

/// One period of endless data.
#[derive(Debug)]
pub(super) struct Pattern<T>(Vec<T>);

impl<T: Sample> Pattern<T> {
    /// The data whose element `index` of each period is `value(index)`.
    pub(super) fn new(value: impl Fn(usize) -> f64) -> Self {
        Self((0..PERIOD).map(|index| T::of(value(index))).collect())
    }

    /// Fills `buffer` with the data from element `start` on.
    pub(super) fn fill(&self, start: usize, buffer: &mut [T]) {
        let (first, rest) = buffer.split_at_mut(buffer.len().min(PERIOD - start % PERIOD));
        first.copy_from_slice(&self.0[start % PERIOD..][..first.len()]);
        rest.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&self.0[..chunk.len()]));
    }

    /// How many elements of `buffer` are not the data from element `start` on.
    pub(super) fn wrong(&self, start: usize, buffer: &[T]) -> u64 {
        let count = |seen: &[T], from: usize| match &self.0[from..][..seen.len()] {
            expected if bytes(expected) == bytes(seen) => 0,
            expected => expected.iter().zip(seen).filter(|(a, b)| a != b).count().max(1) as u64,
        };
        let (first, rest) = buffer.split_at(buffer.len().min(PERIOD - start % PERIOD));
        count(first, start % PERIOD) + rest.chunks(PERIOD).map(|chunk| count(chunk, 0)).sum::<u64>()
    }
}

/// Element `index` of the input of `rank`. To keep sums and products below [`POISON`], only the
/// first few ranks, counted from one that depends on `index`, give more than 0 or 1.
fn input(case: &Case, rank: usize, index: usize) -> f64 {
    let turn = (rank + index) % case.ranks;
    let random = random(rank, index);
    (match case.reduction {
        Reduction::Sum | Reduction::Avg if case.op.reduces() => {
            usize::from(turn < 8) * (1 + random % 15)
        }
        Reduction::Prod if case.op.reduces() => {
            1 + random % [3, 2, 2, 2, 2, 2].get(turn).unwrap_or(&1)
        }
        _ => random % 120,
    }) as f64
}

/// The plain reference for element `index` of a reduction.
fn reduced(case: &Case, index: usize) -> f64 {
    let inputs = (0..case.ranks).map(|rank| input(case, rank, index));
    match case.reduction {
        Reduction::Prod => inputs.product(),
        Reduction::Min => inputs.fold(POISON, f64::min),
        Reduction::Max => inputs.fold(0.0, f64::max),
        Reduction::Avg => inputs.sum::<f64>() / case.ranks as f64,
        _ => inputs.sum(),
    }
}

/// One rank's buffers for a batch of iterations, each of which has a place of its own in them.
pub(super) trait Work {
    /// Makes the input of `iteration` at `place`, and fills the output there with [`POISON`].
    fn prepare(&mut self, place: usize, iteration: usize);

    /// The collective on the buffers at `place`.
    fn collective(&mut self, place: usize) -> Collective<'_>;

    /// The bytes of the input, unless that is in place, and of the output.
    #[cfg(feature = "cuda")]
    fn bytes(&mut self, place: usize) -> (Option<&[u8]>, &mut [u8]);

    /// How many elements of the result of `iteration` at `place` are wrong.
    fn wrong(&self, place: usize, iteration: usize) -> u64;
}

/// The buffers of `rank` for `places` iterations of `case` at `size`.
pub(super) fn work(
    case: &Case,
    rank: usize,
    size: usize,
    in_place: bool,
    places: usize,
) -> Box<dyn Work> {
    macro_rules! typed {
        ($($name:ident $type:ty),+) => {
            match case.element {
                $(Type::$name => Box::new(Typed::<$type>::new(case, rank, size, in_place, places)),)+
                _ => Box::new(Typed::<u8>::new(case, rank, size, in_place, places)),
            }
        };
    }
    typed!(I8 i8, I32 i32, U32 u32, I64 i64, U64 u64, F16 f16, Bf16 bf16, F32 f32, F64 f64)
}

/// Equal places in one allocation. The first starts a cache line, and none shares one.
struct Places<T> {
    storage: Vec<T>,
    start: usize,
    stride: usize,
    len: usize,
}

impl<T: Sample> Places<T> {
    fn new(len: usize, places: usize) -> Self {
        let stride = len.next_multiple_of(64 / size_of::<T>());
        let storage = vec![T::default(); stride * places + 64];
        Self { start: storage.as_ptr().align_offset(64), storage, stride, len }
    }

    fn at(&self, place: usize) -> &[T] {
        &self.storage[self.start + place * self.stride..][..self.len]
    }

    fn at_mut(&mut self, place: usize) -> &mut [T] {
        &mut self.storage[self.start + place * self.stride..][..self.len]
    }
}

struct Typed<T> {
    case: Case,
    /// The ranks that `sendrecv` sends to and receives from.
    next: usize,
    previous: usize,
    /// The ranges of `alltoallv`.
    ranges: Vec<Range<usize>>,
    /// `None` in place, where the input is the range `input` of `recv`.
    send: Option<Places<T>>,
    recv: Places<T>,
    input: Range<usize>,
    own: Pattern<T>,
    /// Each stretch of the result, its data, and where in that it starts.
    expected: Vec<(Range<usize>, Pattern<T>, usize)>,
}

impl<T: Sample> Typed<T> {
    fn new(case: &Case, rank: usize, size: usize, in_place: bool, places: usize) -> Self {
        let Case { op, ranks, root, .. } = *case;
        let count = case.count(size);
        let all = 0..count;
        let whole = case.size(size) / size_of::<T>();
        let part = |rank: usize| rank * count..(rank + 1) * count;
        let gathers = matches!(op, Op::AllGather | Op::Gather);
        let scatters = matches!(op, Op::ReduceScatter | Op::Scatter);
        let own = if in_place { part(rank) } else { all.clone() };
        let previous = (rank + ranks - 1) % ranks;
        // Two ranks exchange all, three quarters or half of a part.
        let uneven =
            |peer: usize| part(peer).start..part(peer).end - count * ((rank + peer) % 3) / 4;

        let of = |rank| Pattern::new(|index| input(case, rank, index));
        let result = || Pattern::new(|index| reduced(case, index));
        let each = |range: &dyn Fn(usize) -> Range<usize>, start| {
            (0..ranks).map(|peer| (range(peer), of(peer), start)).collect()
        };
        let expected = match op {
            Op::Reduce | Op::Gather if rank != root => Vec::new(),
            Op::AllReduce | Op::Reduce => vec![(all, result(), 0)],
            Op::ReduceScatter => vec![(own.clone(), result(), part(rank).start)],
            Op::Scatter => vec![(own.clone(), of(root), part(rank).start)],
            Op::Broadcast => vec![(all, of(root), 0)],
            Op::AllGather | Op::Gather => each(&part, 0),
            Op::AllToAll => each(&part, part(rank).start),
            Op::AllToAllV => each(&uneven, part(rank).start),
            _ => vec![(all, of(previous), 0)],
        };
        let input = if gathers { own } else { 0..whole };
        Self {
            case: *case,
            next: (rank + 1) % ranks,
            previous,
            ranges: (0..ranks).map(uneven).collect(),
            send: (!in_place).then(|| Places::new(input.len(), places)),
            recv: Places::new(if scatters && !in_place { count } else { whole }, places),
            input,
            own: of(rank),
            expected,
        }
    }
}

impl<T: Sample> Work for Typed<T> {
    fn prepare(&mut self, place: usize, iteration: usize) {
        self.recv.at_mut(place).fill(T::of(POISON));
        let input = self.send.as_mut().unwrap_or(&mut self.recv).at_mut(place);
        self.own.fill(iteration, &mut input[self.input.clone()]);
    }

    fn collective(&mut self, place: usize) -> Collective<'_> {
        let Case { op, reduction, root, algorithm, .. } = self.case;
        let buffers = match &self.send {
            Some(send) => Buffers::new(send.at(place), self.recv.at_mut(place)),
            None => Buffers::in_place(self.recv.at_mut(place)),
        };
        let collective = match op {
            Op::SendRecv => Collective::sendrecv(buffers, Some(self.next), Some(self.previous)),
            Op::AllReduce => Collective::all_reduce(buffers, reduction),
            Op::AllGather => Collective::all_gather(buffers),
            Op::ReduceScatter => Collective::reduce_scatter(buffers, reduction),
            Op::AllToAll => Collective::alltoall(buffers),
            Op::AllToAllV => Collective::alltoallv(buffers, &self.ranges, &self.ranges),
            Op::Broadcast => Collective::broadcast(buffers, root),
            Op::Reduce => Collective::reduce(buffers, reduction, root),
            Op::Gather => Collective::gather(buffers, root),
            Op::Scatter => Collective::scatter(buffers, root),
            _ => Collective::barrier(),
        };
        collective.algorithm(algorithm)
    }

    #[cfg(feature = "cuda")]
    fn bytes(&mut self, place: usize) -> (Option<&[u8]>, &mut [u8]) {
        let output = dataflag::core::group::kernels::bytes_mut(self.recv.at_mut(place));
        (self.send.as_ref().map(|send| bytes(send.at(place))), output)
    }

    fn wrong(&self, place: usize, iteration: usize) -> u64 {
        let wrong = |(range, data, start): &(Range<usize>, Pattern<T>, usize)| {
            data.wrong(start + iteration, &self.recv.at(place)[range.clone()])
        };
        self.expected.iter().map(wrong).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_notices_missing_stale_and_flipped_results() {
        let (element, reduction, algorithm) = (Type::F32, Reduction::Sum, Algorithm::Auto);
        let case = Case { op: Op::AllReduce, element, reduction, algorithm, root: 0, ranks: 3 };
        let mut work = Typed::<f32>::new(&case, 1, 12_000, false, 1);
        work.prepare(0, 7);
        assert_eq!(work.wrong(0, 7), 3000);
        work.expected[0].1.fill(7, work.recv.at_mut(0));
        assert_eq!(work.wrong(0, 7), 0);
        assert!(work.wrong(0, 8) > 2000);
        work.recv.at_mut(0)[2999] += 1.0;
        assert_eq!(work.wrong(0, 7), 1);
    }
}
