//! What the algorithms for many ranks cost, and that they keep the promises of the direct one.

use crate::fabric::{FENCED, job, join, ports, run, tight};
use crate::reference::{Job, Number, random};
use dataflag::core::group::{Dispatch, Error, Group, Routing, format};
use dataflag::core::wait::{Polls, Stop};
use dataflag::group::{Algorithm, Buffers, Cause, Collective, Element, Failure, Layout, Op};
use dataflag::group::{Reduction, bf16, f16, local, part};
use dataflag::sim::{Port, PortError};
use dataflag::window::{Guarantees, Memory, Order, Ram, Window};
use dataflag::{Config, Protocol};
use std::{cell::RefCell, collections::BTreeSet, fmt::Debug, ops::Range, rc::Rc};

const LINE_SIZE: usize = 64;
const WHOLE_LINES: Guarantees = Guarantees::new(LINE_SIZE, Order::Fenced);

/// A wait that must not end in a timeout.
fn no_timeout(round: u32) -> Result<(), Stop> {
    assert!(round < 20_000, "a rank waits for good");
    Ok(())
}

/// The cache lines that one rank has written in its peers' inboxes.
#[derive(Default)]
struct Tally {
    own_inbox: Range<usize>,
    /// The lines of the message or credit that is being written.
    open: BTreeSet<usize>,
    lines: usize,
}

impl Tally {
    fn end_message(&mut self) {
        self.lines += std::mem::take(&mut self.open).len();
    }
}

/// A port that counts each line once for every message or credit that touches it.
#[derive(Clone)]
struct Counted {
    port: Port,
    start: usize,
    tally: Rc<RefCell<Tally>>,
}

impl Counted {
    fn count(&self, offset: usize, len: usize) {
        let start = self.start + offset;
        let mut tally = self.tally.borrow_mut();
        if len != 0 && !tally.own_inbox.contains(&start) {
            tally.open.extend(start / LINE_SIZE..(start + len).div_ceil(LINE_SIZE));
        }
    }
}

impl Window for Counted {
    type Error = PortError;

    fn size(&self) -> usize {
        self.port.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.port.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let port = self.port.part(offset, size)?;
        Some(Self { port, start: self.start + offset, tally: self.tally.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, PortError> {
        self.port.load(offset)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), PortError> {
        self.count(offset, 4);
        self.port.store(offset, word)
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), PortError> {
        self.port.read(offset, buf)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), PortError> {
        self.count(offset, data.len());
        self.port.write(offset, data)
    }

    fn fence(&self) -> Result<(), PortError> {
        self.port.fence()
    }

    fn release(&self) -> Result<(), PortError> {
        self.port.release()
    }

    fn acquire(&self) -> Result<(), PortError> {
        self.port.acquire()
    }

    fn complete(&self) -> Result<(), PortError> {
        self.port.complete()
    }

    fn notify(&self) -> Result<(), PortError> {
        self.tally.borrow_mut().end_message();
        self.port.notify()
    }
}

/// A group on the simulated fabric whose writes are counted.
struct Meter {
    groups: Vec<Group<Counted>>,
    tallies: Vec<Rc<RefCell<Tally>>>,
}

impl Meter {
    fn new(ranks: usize, protocol: Protocol, guarantees: Guarantees) -> Self {
        let layout = Layout::new(ranks, protocol).with_slots(2, 56).with_lla2a_size(4);
        let size = layout.inbox_size();
        let tally = |rank| Tally { own_inbox: rank * size..(rank + 1) * size, ..Tally::default() };
        let tallies: Vec<_> = (0..ranks).map(|rank| Rc::new(RefCell::new(tally(rank)))).collect();
        let ports = ports(&layout, guarantees, 1).into_iter().zip(tallies.clone());
        let windows = ports.map(|(port, tally)| Counted { port, start: 0, tally }).collect();
        Self { groups: local::join(windows, Config::new()).unwrap(), tallies }
    }

    fn total(&self) -> usize {
        self.tallies.iter().for_each(|tally| tally.borrow_mut().end_message());
        self.tallies.iter().map(|tally| tally.borrow().lines).sum()
    }

    /// The lines that all ranks together write for `op` on `count` of `f32`, whose result is checked.
    fn lines(&mut self, op: Op, count: usize, algorithm: Algorithm) -> usize {
        let job = Job { seed: 15, ..job(op, self.groups.len(), count, algorithm) };
        let before = self.total();
        local::run(self.groups.iter_mut().map(async |group| {
            let mut task = job.task::<f32>(group.rank());
            group.start(task.collective(), &mut no_timeout).await.unwrap();
            task.check();
        }));
        let lines = self.total() - before;
        println!("{} ranks, {algorithm} {op} of {count}: {lines} lines", job.ranks);
        lines
    }
}

fn n_log_n(ranks: usize) -> usize {
    ranks * ranks.next_power_of_two().ilog2() as usize
}

#[test]
fn short_operations_write_n_log_n_lines() {
    for (ranks, protocol) in [(64, Protocol::Auto), (100, Protocol::LINE), (256, Protocol::LINE)] {
        let mut meter = Meter::new(ranks, protocol, WHOLE_LINES);
        // A message and its credit are a line each. Three rounds reuse a slot.
        for _ in 0..3 {
            assert!(meter.lines(Op::Barrier, 0, Algorithm::Auto) <= 2 * n_log_n(ranks));
            assert!(meter.lines(Op::AllReduce, 2, Algorithm::Auto) <= 2 * n_log_n(ranks));
        }
        // These cost a barrier, and at most an opening, data and an answer for each rank.
        for (op, count) in [
            (Op::Broadcast, 2),
            (Op::Reduce, 2),
            (Op::SendRecv, 2),
            (Op::Gather, 2 * ranks),
            (Op::Scatter, 2 * ranks),
        ] {
            let lines = meter.lines(op, count, Algorithm::Auto);
            assert!(lines <= 2 * n_log_n(ranks) + 6 * ranks, "{op} on {ranks} ranks: {lines}");
        }
        // The count is right where it is known: a message and a credit on every link.
        assert_eq!(meter.lines(Op::Barrier, 0, Algorithm::Direct), 2 * ranks * (ranks - 1));
    }
}

#[test]
fn narrow_stores_cost_at_most_a_line_more_for_each_message() {
    let ranks = 64;
    let mut meter = Meter::new(ranks, Protocol::Auto, FENCED);
    assert!(meter.lines(Op::Barrier, 0, Algorithm::Auto) <= 3 * n_log_n(ranks));
    assert!(meter.lines(Op::AllReduce, 2, Algorithm::Auto) <= 3 * n_log_n(ranks));
}

/// What a rank calls.
#[derive(Clone, Copy, Debug)]
enum Call {
    Floats(Job),
    Integers(Job),
    Dispatch,
    Lla2a,
}

impl Call {
    async fn failure(self, group: &mut Group<Port>) -> Failure {
        let rank = group.rank();
        let wait = &mut no_timeout;
        let result = match self {
            Self::Floats(job) => group.start(job.task::<f32>(rank).collective(), wait).await,
            Self::Integers(job) => group.start(job.task::<u32>(rank).collective(), wait).await,
            Self::Dispatch => {
                let routing = Routing::new(16, 1, &[]).unwrap();
                let dispatch = Dispatch::<u8>::new(routing, 1, &[], &mut [], &mut []);
                group.start_dispatch(dispatch, |_, _, _| (), wait).await.map(drop)
            }
            Self::Lla2a => group.lla2a().unwrap().start_exchange(|_| &[], |_, _| (), wait).await,
        };
        let Err(Error::Failed(failure)) = result else { panic!("{self:?} on {rank}: {result:?}") };
        failure
    }
}

/// Every operation that has `tree` or `two-shot`, with data that fits an opening and data that
/// takes several messages. The root is rank 1, and a `sendrecv` goes to the next rank, so that no
/// ranks could have a count of their own among themselves.
fn new_jobs(ranks: usize) -> Vec<Job> {
    let mut jobs = vec![job(Op::Barrier, ranks, 0, Algorithm::Tree)];
    for count in [3, 4 * ranks + 31] {
        let rooted = [Op::Broadcast, Op::Reduce, Op::Gather, Op::Scatter];
        let others = [Op::AllReduce, Op::AllGather, Op::ReduceScatter, Op::SendRecv];
        let trees = rooted.into_iter().chain(others).map(|op| (op, Algorithm::Tree));
        for (op, algorithm) in trees.chain([(Op::AllReduce, Algorithm::TwoShot)]) {
            jobs.push(Job { seed: 3, ..job(op, ranks, count, algorithm) });
        }
    }
    jobs
}

/// Calls that differ from `usual`, in each way that there is.
fn disagreements(usual: Job) -> Vec<Call> {
    let Job { op, ranks, count, .. } = usual;
    let mut jobs = Vec::new();
    for other in [Op::Barrier, Op::AllReduce, Op::Broadcast, Op::Gather, Op::AllToAll] {
        if other != op {
            jobs.push(Job { op: other, ..usual });
        }
    }
    for &algorithm in Algorithm::ALL {
        let is_its_own = algorithm.resolve(op, 0, ranks) == algorithm;
        if is_its_own && algorithm != usual.algorithm {
            jobs.push(Job { algorithm, ..usual });
        }
    }
    if op.has_root() || op == Op::SendRecv {
        jobs.push(Job { seed: usual.seed + 3, ..usual });
    }
    if op.reduces() {
        jobs.push(Job { reduction: Reduction::Max, ..usual });
    }
    let mut calls = vec![Call::Dispatch, Call::Lla2a];
    if op != Op::Barrier {
        jobs.push(Job { count: count + ranks, ..usual });
        calls.push(Call::Integers(usual));
    }
    calls.extend(jobs.into_iter().map(Call::Floats));
    calls
}

fn small_group(ranks: usize, seed: usize) -> Vec<Group<Port>> {
    let mut groups = join(&tight(ranks, Protocol::LINE), WHOLE_LINES, seed as u64);
    run::<u8>(&mut groups, &[job(Op::Barrier, ranks, 0, Algorithm::Auto)]);
    groups
}

/// Checks that the very call fails on every rank when those with a bit in `odd_ranks` make `odd`.
fn disagree(usual: Job, odd: Call, odd_ranks: usize, seed: usize) {
    let is_odd = |rank: usize| odd_ranks >> rank & 1 == 1;
    let mut groups = small_group(usual.ranks, seed);
    let call = |rank| if is_odd(rank) { odd } else { Call::Floats(usual) };
    for failure in local::run(groups.iter_mut().map(|group| call(group.rank()).failure(group))) {
        let context = format!("{failure}: {usual:?} against {odd:?} on ranks {odd_ranks:#b}");
        assert!(matches!(failure.cause, Cause::Disagrees(_)), "{context}");
        assert_eq!(failure.call.number(), 2, "{context}");
        assert_ne!(is_odd(failure.rank), is_odd(failure.witness), "{context}");
    }
}

/// Sizes of group at which `auto` takes a tree.
fn tree_sizes() -> Vec<usize> {
    if crate::lives::is_long() { (5..=16).collect() } else { vec![5, 8, 11] }
}

#[test]
fn every_disagreement_fails_the_call_on_every_rank() {
    let mut seed = 0;
    for ranks in tree_sizes() {
        let all = (1 << ranks) - 1;
        for usual in new_jobs(ranks) {
            for odd in disagreements(usual) {
                seed += 1;
                let one = 1 << (random(seed, 0) % ranks);
                // One rank differs, or all but one, or all below some rank, or any.
                let splits = [one, all - one, (one - 1).max(1), 1 + random(seed, 1) % (all - 1)];
                let splits = if ranks <= 8 { &splits[..] } else { &splits[seed % 4..][..1] };
                for &odd_ranks in splits {
                    disagree(usual, odd, odd_ranks, seed);
                }
            }
        }
    }
}

#[test]
fn every_rank_names_the_one_that_stays_away() {
    for ranks in tree_sizes() {
        for absent in 0..ranks {
            // Larger groups take the jobs in turn.
            let stride = if ranks <= 6 { 1 } else { 11 };
            for job in new_jobs(ranks).into_iter().skip(absent % stride).step_by(stride) {
                let mut groups = small_group(ranks, absent);
                groups.remove(absent);
                for result in local::run(groups.iter_mut().map(async |group| {
                    // Any rank's deadline may be the first to pass.
                    let mut wait = Polls(200 + (random(absent, group.rank()) % 400) as u32);
                    group.start(job.task::<f32>(group.rank()).collective(), &mut wait).await
                })) {
                    let Err(Error::Failed(failure)) = result else { panic!("{job:?}: {result:?}") };
                    let found = (failure.rank, failure.cause, failure.call.number());
                    assert_eq!(found, (absent, Cause::Absent, 2), "{job:?}");
                }
            }
        }
    }
}

/// Calls `check` with groups of 2, 3, 5 and 16 ranks.
fn on_several_sizes<const N: usize>(memory: &Memory<N>, check: impl Fn(&mut [Group<Ram<'_>>])) {
    for ranks in [2, 3, 5, 16] {
        let layout = Layout::new(ranks, Protocol::Signal).with_slots(2, 5000);
        format(&memory.window(), &layout).unwrap();
        check(&mut local::join(vec![memory.window(); ranks], Config::new()).unwrap());
    }
}

/// Checks all three reducing operations under `auto`, at counts for which it picks each algorithm.
///
/// A column has one element for each rank. The data repeats `columns`, and the result `expected`.
fn reduces_to<T: Element + Debug>(
    groups: &mut [Group<Ram<'_>>],
    reduction: Reduction,
    columns: &[Vec<T>],
    expected: &[T],
) {
    let ranks = groups.len();
    let counts = [2 << 10, 70 << 10, (65 << 10) * ranks].map(|size| size / size_of::<T>() + 1);
    for count in [1, columns.len()].into_iter().chain(counts) {
        local::run(groups.iter_mut().map(async |group| {
            let rank = group.rank();
            let send: Vec<_> =
                columns.iter().map(|column| column[rank]).cycle().take(count).collect();
            for op in [Op::AllReduce, Op::Reduce, Op::ReduceScatter] {
                let result = match op {
                    Op::ReduceScatter => part(count, ranks, rank),
                    Op::Reduce if rank != 1 => 0..0,
                    _ => 0..count,
                };
                let mut recv = send.clone();
                let buffers = match (rank + count) % 2 {
                    0 => Buffers::in_place(&mut recv),
                    _ => Buffers::new(&send, &mut recv[result.clone()]),
                };
                let collective = match op {
                    Op::AllReduce => Collective::all_reduce(buffers, reduction),
                    Op::Reduce => Collective::reduce(buffers, reduction, 1),
                    _ => Collective::reduce_scatter(buffers, reduction),
                };
                group.start(collective, &mut no_timeout).await.unwrap();
                for index in result {
                    assert_eq!(
                        recv[index],
                        expected[index % expected.len()],
                        "{op} ({reduction} of {count} {}) at {index} on rank {rank} of {ranks}",
                        T::TYPE
                    );
                }
            }
        }));
    }
}

/// Sums that are exact in `f32` in any order, and need more bits than `T` has. `max` is its largest.
fn rounds_once<T: Number + Into<f32>>(groups: &mut [Group<Ram<'_>>], max: T) {
    let ranks = groups.len();
    let any = |column: usize, rank| {
        let random = random(column, rank);
        T::of(((random % 4096) as f64 - 2048.0) / f64::from(1 << (random / 4096 % 8)))
    };
    let mut columns: Vec<Vec<_>> =
        (0..101).map(|column| (0..ranks).map(|rank| any(column, rank)).collect()).collect();
    // Added one at a time in `bf16`, the ones are lost.
    columns[0] = (0..ranks).map(|rank| T::of(if rank == 0 { 256.0 } else { 1.0 })).collect();
    // The sum of these overflows `f16`, and their average does not.
    columns[1] = vec![max; ranks];
    for (reduction, divisor) in [(Reduction::Sum, 1.0), (Reduction::Avg, ranks as f32)] {
        let sum = |column: &Vec<T>| column.iter().map(|&value| value.into()).sum::<f32>();
        let expected: Vec<_> = columns.iter().map(|it| T::of((sum(it) / divisor).into())).collect();
        reduces_to(groups, reduction, &columns, &expected);
    }
}

#[test]
fn half_precision_sums_round_once() {
    static MEMORY: Memory<{ 4 << 20 }> = Memory::new();
    on_several_sizes(&MEMORY, |groups| {
        rounds_once(groups, f16::MAX);
        rounds_once(groups, bf16::from_f32(65280.0));
        if groups.len() == 16 {
            let mut column = vec![bf16::ONE; 16];
            column[0] = bf16::from_f32(256.0);
            reduces_to(groups, Reduction::Sum, &[column], &[bf16::from_f32(272.0)]);
        }
    });
}

fn averages_exactly<T>(groups: &mut [Group<Ram<'_>>], min: T, max: T)
where
    T: Element + Debug + Into<i128> + TryFrom<i128, Error: Debug>,
{
    let ranks = groups.len();
    let extremes = [min.into(), min.into() + 1, max.into() - 1, max.into()];
    let extreme = |column, rank| T::try_from(extremes[random(column, rank) % 4]).unwrap();
    let mut columns: Vec<Vec<_>> =
        (0..101).map(|column| (0..ranks).map(|rank| extreme(column, rank)).collect()).collect();
    columns[0] = vec![max; ranks];
    columns[1] = vec![min; ranks];
    let sum = |column: &Vec<T>| column.iter().map(|&value| value.into()).sum::<i128>();
    let average = |column| T::try_from(sum(column) / ranks as i128).unwrap();
    let expected: Vec<_> = columns.iter().map(average).collect();
    reduces_to(groups, Reduction::Avg, &columns, &expected);
}

#[test]
fn integer_averages_do_not_overflow() {
    static MEMORY: Memory<{ 4 << 20 }> = Memory::new();
    on_several_sizes(&MEMORY, |groups| {
        averages_exactly(groups, i8::MIN, i8::MAX);
        averages_exactly(groups, u8::MIN, u8::MAX);
        averages_exactly(groups, i32::MIN, i32::MAX);
        averages_exactly(groups, u32::MIN, u32::MAX);
        averages_exactly(groups, i64::MIN, i64::MAX);
        averages_exactly(groups, u64::MIN, u64::MAX);
    });
}
