//! Collectives on whole vectors in plain loops, to compare a group's results with.

use dataflag::group::{Algorithm, Buffers, Collective, Element, Op, Reduction, bf16, f16, part};
use std::{fmt::Debug, ops::Range};

pub(crate) const OPS: [Op; 11] = [
    Op::SendRecv,
    Op::AllReduce,
    Op::AllGather,
    Op::ReduceScatter,
    Op::AllToAll,
    Op::AllToAllV,
    Op::Broadcast,
    Op::Reduce,
    Op::Gather,
    Op::Scatter,
    Op::Barrier,
];

pub(crate) trait Number: Element + Debug {
    fn of(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ty),+: |$value:ident| $made:expr) => {$(
        impl Number for $type {
            fn of($value: f64) -> Self {
                $made
            }
        }
    )+};
}
numbers!(i8, u8, i32, u32, i64, u64, f32, f64: |value| value as Self);
numbers!(f16, bf16: |value| Self::from_f64(value));

pub(crate) fn random(a: usize, b: usize) -> usize {
    let x = (a as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        ^ (b as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    ((x ^ x >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 36) as usize
}

/// One collective on all ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub op: Op,
    pub ranks: usize,
    /// The elements of the whole.
    pub count: usize,
    pub reduction: Reduction,
    pub algorithm: Algorithm,
    /// Picks the data and the root.
    pub seed: usize,
    /// Which ranks are in place, a bit for each of eight.
    pub in_place: u8,
}

/// Every operation with every algorithm that it has, at each of `counts`, in place and not.
pub(crate) fn jobs(ranks: usize, counts: &[usize]) -> Vec<Job> {
    let mut jobs = Vec::new();
    for op in OPS {
        for &algorithm in Algorithm::ALL {
            if algorithm != Algorithm::Auto && algorithm.resolve(op, 0, ranks) != algorithm {
                continue;
            }
            for (&count, in_place) in
                counts.iter().flat_map(|count| [0, 0xFF, 0x55].map(|mask| (count, mask)))
            {
                let seed = jobs.len();
                let reduction = Reduction::ALL[seed % Reduction::ALL.len()];
                jobs.push(Job { op, ranks, count, reduction, algorithm, seed, in_place });
            }
        }
    }
    jobs
}

/// One rank's buffers, and what they must hold afterwards.
pub(crate) struct Task<T> {
    job: Job,
    rank: usize,
    send: Option<Vec<T>>,
    recv: Vec<T>,
    ranges: [Vec<Range<usize>>; 2],
    expected: Vec<T>,
}

impl Job {
    fn root(&self) -> usize {
        self.seed / 3 % self.ranks
    }

    /// Element `index` of the whole on `rank`: small enough for any reduction to be exact.
    fn value(&self, rank: usize, index: usize) -> f64 {
        let (random, turn) = (random(self.seed * 256 + rank, index), (rank + index) % self.ranks);
        (match self.reduction {
            _ if !self.op.reduces() => random % 127,
            Reduction::Prod => 1 + usize::from(turn < 6) * (random % 2),
            Reduction::Sum | Reduction::Avg => usize::from(turn < 8) * (random % 16),
            _ => random % 127,
        }) as f64
    }

    fn reduced(&self, index: usize) -> f64 {
        let values = (0..self.ranks).map(|rank| self.value(rank, index));
        match self.reduction {
            Reduction::Sum => values.sum(),
            Reduction::Prod => values.product(),
            Reduction::Min => values.fold(f64::MAX, f64::min),
            Reduction::Max => values.fold(f64::MIN, f64::max),
            _ => values.sum::<f64>() / self.ranks as f64,
        }
    }

    /// Where on `rank` the elements for or from `peer` lie in an `alltoallv`: in reverse order.
    fn uneven(&self, rank: usize, peer: usize, sending: bool) -> Range<usize> {
        let each = self.count / self.ranks;
        let (from, to) = if sending { (rank, peer) } else { (peer, rank) };
        let pair = if self.in_place == 0 { from * self.ranks + to } else { from + to };
        let start = (self.ranks - 1 - peer) * each;
        start..start + each * (random(self.seed, pair) % 4) / 3
    }

    pub(crate) fn task<T: Number>(&self, rank: usize) -> Task<T> {
        let (Self { op, ranks, count, .. }, root) = (*self, self.root());
        let (all, own) = (0..count, part(count, ranks, rank));
        let in_place =
            self.in_place >> (rank % 8) & 1 == 1 && (op != Op::AllToAll || count % ranks == 0);
        let of = |rank, range: Range<usize>| -> Vec<T> {
            range.map(|index| T::of(self.value(rank, index))).collect()
        };
        let reduced = |range: Range<usize>| -> Vec<T> {
            range.map(|index| T::of(self.reduced(index))).collect()
        };
        let (input, result) = match op {
            Op::Barrier => (0..0, Vec::new()),
            Op::SendRecv => (all.clone(), of((rank + ranks - root) % ranks, all.clone())),
            Op::AllReduce => (all.clone(), reduced(all.clone())),
            Op::Reduce if rank == root => (all.clone(), reduced(all.clone())),
            Op::Reduce => (all.clone(), Vec::new()),
            Op::Broadcast => (if rank == root { all.clone() } else { 0..0 }, of(root, all.clone())),
            Op::ReduceScatter => (all.clone(), reduced(own.clone())),
            Op::Scatter => (if rank == root { all.clone() } else { 0..0 }, of(root, own.clone())),
            Op::Gather if rank != root => (own.clone(), Vec::new()),
            Op::AllGather | Op::Gather => (
                own.clone(),
                (0..ranks).flat_map(|peer| of(peer, part(count, ranks, peer))).collect(),
            ),
            Op::AllToAll => {
                (all.clone(), (0..ranks).flat_map(|peer| of(peer, own.clone())).collect())
            }
            _ => (all.clone(), Vec::new()),
        };

        let len = if op == Op::Barrier {
            0
        } else if in_place || op == Op::AllToAllV {
            count
        } else {
            result.len()
        };
        let mut recv = vec![T::of(127.0); len];
        if in_place {
            recv[input.clone()].copy_from_slice(&of(rank, input.clone()));
        }
        // Whatever is not part of the result must stay as it is.
        let mut expected = recv.clone();
        let at =
            if in_place && matches!(op, Op::ReduceScatter | Op::Scatter) { own.start } else { 0 };
        expected[at..][..result.len()].copy_from_slice(&result);
        let peers = if op == Op::AllToAllV { 0..ranks } else { 0..0 };
        for peer in peers.clone() {
            expected[self.uneven(rank, peer, false)]
                .copy_from_slice(&of(peer, self.uneven(peer, rank, true)));
        }
        let ranges = [true, false]
            .map(|sending| peers.clone().map(|peer| self.uneven(rank, peer, sending)).collect());
        Task {
            job: *self,
            rank,
            send: (!in_place).then(|| of(rank, input)),
            recv,
            ranges,
            expected,
        }
    }
}

impl<T: Number> Task<T> {
    pub(crate) fn collective(&mut self) -> Collective<'_> {
        let (Job { op, ranks, reduction, algorithm, .. }, root) = (self.job, self.job.root());
        let buffers = match &self.send {
            Some(send) => Buffers::new(send, &mut self.recv),
            None => Buffers::in_place(&mut self.recv),
        };
        let (to, from) = ((self.rank + root) % ranks, (self.rank + ranks - root) % ranks);
        let collective = match op {
            Op::SendRecv => Collective::sendrecv(buffers, Some(to), Some(from)),
            Op::AllReduce => Collective::all_reduce(buffers, reduction),
            Op::AllGather => Collective::all_gather(buffers),
            Op::ReduceScatter => Collective::reduce_scatter(buffers, reduction),
            Op::AllToAll => Collective::alltoall(buffers),
            Op::AllToAllV => Collective::alltoallv(buffers, &self.ranges[0], &self.ranges[1]),
            Op::Broadcast => Collective::broadcast(buffers, root),
            Op::Reduce => Collective::reduce(buffers, reduction, root),
            Op::Gather => Collective::gather(buffers, root),
            Op::Scatter => Collective::scatter(buffers, root),
            _ => Collective::barrier(),
        };
        collective.algorithm(algorithm)
    }

    pub(crate) fn check(&self) {
        let wrong = self.recv.iter().zip(&self.expected).enumerate().find(|(_, (a, b))| a != b);
        assert_eq!(wrong, None, "{} on rank {} of {:?}", T::TYPE, self.rank, self.job);
    }
}
