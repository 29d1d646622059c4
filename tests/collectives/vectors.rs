//! What the named algorithms send and work out, against the vectors that the first release made.

use dataflag::core::group::{Combine, Dispatch, Group, Origin, Routing, format};
use dataflag::core::wait::Stop;
use dataflag::group::{Algorithm, Buffers, Collective, Element, Layout, Op, Reduction};
use dataflag::group::{bf16, local, part};
use dataflag::window::{Memory, Ram, Window};
use dataflag::{Config, Protocol};
use std::{fmt::Write, ops::Range, thread};

/// More slots than any link of any case uses, so that no rank waits for credit.
const SLOTS: usize = 64;
const CALL_SIZE: usize = 24;
const EXPERTS: usize = 7;
const TOP_K: usize = 2;

/// A peer, and the messages that it was sent.
type Sent = (usize, Vec<Vec<u8>>);

static MEMORY: Memory<{ 8 << 20 }> = Memory::new();

/// An element whose reductions depend on the order of folding, or overflow.
trait Sample: Element + Send {
    fn sample(random: u32) -> Self;
    fn bits(self) -> u32;
}

impl Sample for f32 {
    fn sample(random: u32) -> Self {
        f32::from_bits(random & 0x81FF_FFFF | 0x3E00_0000)
    }

    fn bits(self) -> u32 {
        self.to_bits()
    }
}

impl Sample for bf16 {
    fn sample(random: u32) -> Self {
        bf16::from_bits((f32::sample(random).to_bits() >> 16) as u16)
    }

    fn bits(self) -> u32 {
        self.to_bits().into()
    }
}

impl Sample for i32 {
    fn sample(random: u32) -> Self {
        random as i32
    }

    fn bits(self) -> u32 {
        self as u32
    }
}

/// FNV-1a, with the high half folded into the low.
fn digest(bytes: impl IntoIterator<Item = u8>) -> u32 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    let hash = bytes.into_iter().fold(0xCBF2_9CE4_8422_2325, step);
    (hash ^ hash >> 32) as u32
}

fn random(rank: usize, index: usize) -> u32 {
    digest([index as u64, rank as u64].into_iter().flat_map(u64::to_le_bytes))
}

fn samples<T: Sample>(rank: usize, count: usize) -> Vec<T> {
    (0..count).map(|index| T::sample(random(rank, index))).collect()
}

fn bits<T: Sample>(elements: &[T]) -> impl Iterator<Item = u8> {
    elements.iter().flat_map(|element| element.bits().to_le_bytes())
}

fn patience(round: u32) -> Result<(), Stop> {
    thread::yield_now();
    if round < 10_000_000 { Ok(()) } else { Err(Stop::Timeout) }
}

/// How the ranks take turns. The vectors are the same in each.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Turns {
    Ascending,
    Descending,
    /// A thread for each rank, in the calls that block.
    Threads,
}

#[derive(Clone, Copy)]
struct Case {
    op: Op,
    algorithm: Algorithm,
    reduction: Reduction,
    ranks: usize,
    slot_size: usize,
    /// The elements of the whole, or of a token.
    count: usize,
    tokens: usize,
}

impl Case {
    fn layout(&self) -> Layout {
        Layout::new(self.ranks, Protocol::Signal).with_slots(SLOTS, self.slot_size)
    }

    /// Where in an `alltoallv` the elements between two ranks lie.
    fn uneven(&self, from: usize, to: usize, place: usize) -> Range<usize> {
        let each = self.count / self.ranks;
        place * each..place * each + each * ((2 * from + to) % 3) / 2
    }

    /// Runs the collective on one rank, and returns the bits of its receive buffer.
    async fn collective<T: Sample>(&self, group: &mut Group<Ram<'_>>, blocks: bool) -> Vec<u8> {
        let Self { op, ranks, count, reduction, .. } = *self;
        let (rank, root) = (group.rank(), 1);
        let own = part(count, ranks, rank).len();
        let (send, recv) = match op {
            Op::AllGather | Op::Gather => (own, count),
            Op::ReduceScatter | Op::Scatter => (count, own),
            Op::AllToAll => (count, own * ranks),
            _ => (count, count),
        };
        let send = samples::<T>(rank, send);
        let mut recv = vec![T::sample(0); recv];
        let sends: Vec<_> = (0..ranks).map(|peer| self.uneven(rank, peer, peer)).collect();
        let recvs: Vec<_> = (0..ranks).map(|peer| self.uneven(peer, rank, peer)).collect();
        let buffers = Buffers::new(&send, &mut recv);
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
        let collective = match op {
            Op::SendRecv => Collective::sendrecv(buffers, Some(next), Some(previous)),
            Op::AllReduce => Collective::all_reduce(buffers, reduction),
            Op::AllGather => Collective::all_gather(buffers),
            Op::ReduceScatter => Collective::reduce_scatter(buffers, reduction),
            Op::AllToAll => Collective::alltoall(buffers),
            Op::AllToAllV => Collective::alltoallv(buffers, &sends, &recvs),
            Op::Broadcast => Collective::broadcast(buffers, root),
            Op::Reduce => Collective::reduce(buffers, reduction, root),
            Op::Gather => Collective::gather(buffers, root),
            Op::Scatter => Collective::scatter(buffers, root),
            _ => Collective::barrier(),
        };
        let collective = collective.algorithm(self.algorithm);
        match blocks {
            true => group.run(collective, &mut patience).unwrap(),
            false => group.start(collective, &mut patience).await.unwrap(),
        }
        // Only the root's buffer is defined.
        if matches!(op, Op::Reduce | Op::Gather) && rank != root {
            recv.clear();
        }
        bits(&recv).collect()
    }

    /// Runs a dispatch on one rank, and a combine after it if that is the case's operation.
    async fn experts(&self, group: &mut Group<Ram<'_>>, blocks: bool) -> Vec<u8> {
        let (rank, width) = (group.rank(), self.count);
        let choice = |place| (random(rank + 100, place) % (EXPERTS as u32 + 1)) as i32 - 1;
        let choices: Vec<_> = (0..self.tokens * TOP_K).map(choice).collect();
        let routing = Routing::new(EXPERTS, TOP_K, &choices).unwrap();
        let tokens = samples::<bf16>(rank, self.tokens * width);
        let mut origins = vec![Origin::default(); self.ranks * choices.len()];
        let mut rows = vec![bf16::ZERO; origins.len() * width];
        let dispatch = Dispatch::new(routing, width, &tokens, &mut rows, &mut origins);
        let count = match blocks {
            true => group.dispatch(dispatch, |_, _, _| (), &mut patience).unwrap(),
            false => group.start_dispatch(dispatch, |_, _, _| (), &mut patience).await.unwrap(),
        };
        let (origins, rows) = (&origins[..count], &rows[..count * width]);
        if self.op == Op::Dispatch {
            // The ranks' blocks lie in the order in which they happened to come.
            let mut rows: Vec<_> = origins.iter().zip(rows.chunks(width)).collect();
            rows.sort_by_key(|(origin, _)| origin.rank);
            let mut result = Vec::new();
            for (origin, row) in rows {
                result.extend([origin.rank as u8, origin.token as u8, origin.expert as u8]);
                result.extend(bits(row));
            }
            return result;
        }
        let weights = samples::<f32>(rank + 200, choices.len());
        let mut out = vec![bf16::ZERO; tokens.len()];
        let mut sums = vec![0.0; width];
        let combine = Combine::new(routing, &weights, origins, rows, &mut out, &mut sums);
        match blocks {
            true => group.combine(combine, &mut patience).unwrap(),
            false => group.start_combine(combine, &mut patience).await.unwrap(),
        }
        bits(&out).collect()
    }

    /// Every message that `from` has sent to `to`, read from the slots as the format lays them out.
    fn messages(&self, from: usize, to: usize) -> Vec<Vec<u8>> {
        let (layout, window) = (self.layout(), MEMORY.window());
        let lane_size = (layout.inbox_size() - 512) / (self.ranks - 1);
        let lane = to * layout.inbox_size() + 512 + (from - usize::from(from > to)) * lane_size;
        let (bodies, stride) = (lane + 512, self.slot_size.next_multiple_of(64));
        let head = |slot: usize| bodies + SLOTS * stride + slot * 64;
        let is_written = |&slot: &usize| window.load(head(slot) + 12).unwrap() == slot as u32 + 1;
        let read = |slot| {
            let mut message = vec![0; window.load(head(slot) + 8).unwrap() as usize];
            window.read(bodies + slot * stride, &mut message).unwrap();
            message
        };
        let messages: Vec<_> = (0..SLOTS).take_while(is_written).map(read).collect();
        assert!((1..SLOTS).contains(&messages.len()), "{} messages", messages.len());
        messages
    }

    /// Runs the case in a new group. Returns, for each rank, its result and what it sent to whom.
    fn run<T: Sample>(&self, turns: Turns) -> Vec<(u32, Vec<Sent>)> {
        format(&MEMORY.window(), &self.layout()).unwrap();
        let mut groups = local::join(vec![MEMORY.window(); self.ranks], Config::new()).unwrap();
        let peers = |rank| (0..self.ranks).filter(move |&peer| peer != rank);
        let joining = |rank| peers(rank).map(|peer| self.messages(rank, peer).len()).collect();
        let joining: Vec<Vec<_>> = (0..self.ranks).map(joining).collect();
        let rank = async |group: &mut Group<Ram<'_>>| {
            let result = match self.op {
                Op::Dispatch | Op::Combine => self.experts(group, turns == Turns::Threads).await,
                _ => self.collective::<T>(group, turns == Turns::Threads).await,
            };
            (group.rank(), digest(result))
        };
        let mut results = match turns {
            Turns::Ascending => local::run(groups.iter_mut().map(&rank)),
            Turns::Descending => local::run(groups.iter_mut().rev().map(&rank)),
            Turns::Threads => thread::scope(|scope| {
                let spawn = |group| scope.spawn(|| local::run([rank(group)]));
                let threads: Vec<_> = groups.iter_mut().map(spawn).collect();
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            }),
        };
        results.sort_unstable();
        let sent = |rank: usize| {
            let links = peers(rank).zip(&joining[rank]);
            links.map(|(peer, &old)| (peer, self.messages(rank, peer).split_off(old))).collect()
        };
        results.into_iter().map(|(rank, result)| (result, sent(rank))).collect()
    }

    fn name<T: Sample>(&self) -> String {
        let Self { op, algorithm, reduction, ranks, slot_size, count, tokens } = *self;
        let what = match op {
            Op::Dispatch | Op::Combine => format!("{op} of {tokens} tokens of {count} bf16"),
            _ if op.reduces() => format!("{algorithm} {op} {reduction} of {count} {}", T::TYPE),
            _ => format!("{algorithm} {op} of {count} {}", T::TYPE),
        };
        format!("{what}, {ranks} ranks, slots of {slot_size} B")
    }

    /// The case's vector, with every link's messages.
    fn traffic<T: Sample>(&self, turns: Turns, text: &mut String) {
        writeln!(text, "{}", self.name::<T>()).unwrap();
        for (rank, (result, links)) in self.run::<T>(turns).into_iter().enumerate() {
            write!(text, "  {rank} = {result:08x}").unwrap();
            for (peer, mut messages) in links {
                // A rank on a ring may have to wait before its first piece, and then opens without.
                if self.algorithm != Algorithm::Direct && messages[0].len() > CALL_SIZE {
                    let piece = messages[0].split_off(CALL_SIZE);
                    messages.insert(1, piece);
                }
                write!(text, " >{peer}").unwrap();
                for run in messages.chunk_by(|a, b| a.len() == b.len()) {
                    match run.len() {
                        1 => write!(text, " {}", run[0].len()).unwrap(),
                        times => write!(text, " {}x{times}", run[0].len()).unwrap(),
                    }
                }
                write!(text, " #{:08x}", digest(messages.concat())).unwrap();
            }
            text.push('\n');
        }
    }

    /// The case's vector, with only the results.
    fn results<T: Sample>(&self, turns: Turns, text: &mut String) {
        write!(text, "{} =", self.name::<T>()).unwrap();
        for (result, _) in self.run::<T>(turns) {
            write!(text, " {result:08x}").unwrap();
        }
        text.push('\n');
    }
}

fn vectors(turns: Turns) -> String {
    const NAMED: [Algorithm; 3] = [Algorithm::Direct, Algorithm::Ring, Algorithm::Biring];
    const REDUCING: [Op; 3] = [Op::AllReduce, Op::ReduceScatter, Op::Reduce];
    let mut text = String::new();
    for ranks in [2, 3, 5] {
        let case = |op, algorithm, count| {
            let reduction = Reduction::Sum;
            Case { op, algorithm, reduction, ranks, slot_size: 100, count, tokens: 6 }
        };
        case(Op::Barrier, Algorithm::Direct, 0).traffic::<f32>(turns, &mut text);
        // The first fits an opening, and the second takes several pieces in each half of a part.
        for count in [ranks + 2, 60 * ranks + 1] {
            for op in [Op::SendRecv, Op::Gather, Op::Scatter, Op::AllToAll, Op::AllToAllV] {
                case(op, Algorithm::Direct, count).traffic::<f32>(turns, &mut text);
            }
            for op in REDUCING.into_iter().chain([Op::AllGather, Op::Broadcast]) {
                for algorithm in NAMED {
                    case(op, algorithm, count).traffic::<f32>(turns, &mut text);
                }
            }
        }
        // A combine's links also hold the dispatch before it.
        for op in [Op::Dispatch, Op::Combine] {
            for width in [3, 70] {
                case(op, Algorithm::Direct, width).traffic::<bf16>(turns, &mut text);
            }
        }
        for op in REDUCING {
            for algorithm in NAMED {
                let sum = case(op, algorithm, 60 * ranks + 1);
                let average = Case { reduction: Reduction::Avg, ..sum };
                sum.results::<bf16>(turns, &mut text);
                average.results::<bf16>(turns, &mut text);
                average.results::<i32>(turns, &mut text);
                Case { reduction: Reduction::Prod, ..sum }.results::<f32>(turns, &mut text);
            }
        }
        // Slots that are larger than the limits on pieces and on the data in an opening.
        if ranks < 5 {
            let large =
                |op, algorithm, count| Case { slot_size: 5000, ..case(op, algorithm, count) };
            for op in REDUCING.into_iter().chain([Op::AllGather, Op::Broadcast]) {
                for algorithm in NAMED {
                    large(op, algorithm, 2600 * ranks + 1).traffic::<f32>(turns, &mut text);
                }
            }
            for count in [512, 513] {
                large(Op::AllReduce, Algorithm::Direct, count).traffic::<f32>(turns, &mut text);
            }
        }
    }
    // A manifest in several pieces.
    let manifest = Case {
        op: Op::Dispatch,
        algorithm: Algorithm::Direct,
        reduction: Reduction::Sum,
        ranks: 2,
        slot_size: 100,
        count: 1,
        tokens: 30,
    };
    manifest.traffic::<bf16>(turns, &mut text);
    text
}

#[test]
fn named_algorithms_send_and_fold_as_in_the_first_release() {
    let pinned = include_str!("../vectors/group.txt").split_once("\n\n").unwrap().1;
    for turns in [Turns::Ascending, Turns::Descending, Turns::Threads] {
        let found = vectors(turns);
        let mut case = "";
        for (found, pinned) in found.lines().zip(pinned.lines()) {
            if !pinned.starts_with(' ') {
                case = pinned;
            }
            assert_eq!(found, pinned, "{case}, {turns:?}");
        }
        assert_eq!(found.lines().count(), pinned.lines().count());
    }
}
