// One release's core behind the traits of `support`. This file is compiled once for each release, as
// `library`, so it also shows that the calls it makes still exist.

use crate::support::{
    Attaching, Calls, End, Failure, Job, Joining, LLA2A_SIZE, Memory, Outcome, Rank, Sample, Setup,
    Task, Type, lla2a_message, random, samples,
};
use library::group::{self, Buffers, Cause, Collective, Element, Op, bf16, part};
use library::group::{Combine, Dispatch, Origin, Routing};
use library::link::{self, Attach, Config, Halves, Side};
use library::protocol::Protocol;
use library::wait::{Polls, Stop};
use library::window::{Guarantees, Order, Ram, Window};

const MAX_RANKS: usize = 9;
/// The turns after which a rank gives up.
const PATIENCE: Polls = Polls(20_000);

type Group<'m> = group::Group<Ram<'m>, Protocol, MAX_RANKS>;
type Join<'m> = group::Join<Ram<'m>, Protocol, MAX_RANKS>;

fn window(memory: &Memory) -> Ram<'_> {
    // SAFETY: the window borrows the memory, which is aligned and only ever used through windows.
    unsafe { Ram::from_raw(memory.base(), memory.size()) }
}

fn config(setup: &Setup) -> Config {
    let order = Order::ALL.into_iter().find(|order| order.name() == setup.order).unwrap();
    Config::new().guarantees(Guarantees::new(setup.atomic, order))
}

/// Memory that holds a link whose epochs soon wrap.
pub fn format_link(setup: &Setup) -> Memory {
    let layout = link::Layout::new(setup.protocol.parse().unwrap(), setup.slots, setup.slot_size);
    let layout = layout.with_epochs(4, 5);
    let memory = Memory::new(layout.window_size());
    link::format(&window(&memory), &layout).unwrap();
    memory
}

/// Memory that holds a group whose epochs soon wrap.
pub fn format_group(setup: &Setup, ranks: usize) -> Memory {
    let layout = group::Layout::new(ranks, setup.protocol.parse().unwrap())
        .with_slots(setup.slots, setup.slot_size)
        .with_lla2a_size(LLA2A_SIZE)
        .with_epochs(4, 5);
    let memory = Memory::new(layout.window_size());
    group::format(&window(&memory), &layout).unwrap();
    memory
}

pub fn attach<'m>(memory: &'m Memory, setup: &Setup, side: usize) -> Box<dyn Attaching<'m> + 'm> {
    Box::new(Attach::<_>::new(window(memory), [Side::A, Side::B][side], config(setup)))
}

pub fn join<'m>(
    memory: &'m Memory,
    setup: &Setup,
    rank: usize,
    ranks: usize,
) -> Box<dyn Joining<'m> + 'm> {
    Box::new(Join::new(window(memory), rank, ranks, config(setup)).unwrap())
}

impl<'m> Attaching<'m> for Attach<Ram<'m>> {
    fn try_connect(&mut self) -> Option<Box<dyn End + 'm>> {
        Some(Box::new(Attach::try_connect(self).unwrap()?))
    }
}

/// Sends `data` in place where this release can. Under `auto` that makes even a short message raw.
fn try_fill(tx: &mut link::Sender<Ram<'_>>, data: &[u8]) -> Result<bool, library::Error> {
    let Some(mut slot) = tx.try_reserve(data.len())? else { return Ok(false) };
    match slot.raw() {
        Some((outbox, at)) => outbox.write(at, data)?,
        None => slot.write(data)?,
    }
    slot.commit_raw().map(|()| true)
}

impl End for Halves<Ram<'_>> {
    fn try_send(&mut self, data: &[u8]) -> Result<bool, String> {
        let in_place = data.len().is_multiple_of(3);
        let sent = if in_place { try_fill(&mut self.0, data) } else { self.0.try_send(data) };
        sent.map_err(|error| format!("{error:?}"))
    }

    fn try_recv(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut buf = vec![0; self.1.capacity()];
        let len = self.1.try_recv(&mut buf).map_err(|error| format!("{error:?}"))?;
        Ok(len.map(|len| buf[..len].to_vec()))
    }

    fn close(&mut self) {
        self.0.close().unwrap();
    }

    fn abort(&mut self, code: u8) {
        self.0.abort(code).unwrap();
    }
}

impl<'m> Joining<'m> for Join<'m> {
    fn try_join(&mut self) -> Option<Box<dyn Rank + 'm>> {
        Some(Box::new(Join::try_join(self).unwrap()?))
    }
}

impl Rank for Group<'_> {
    fn collective(&mut self, job: Job, element: Type, calls: Calls) -> Task<'_, Outcome> {
        match element {
            Type::F32 => Box::pin(collective::<f32>(self, job, calls)),
            Type::Bf16 => Box::pin(collective::<bf16>(self, job, calls)),
            Type::I32 => Box::pin(collective::<i32>(self, job, calls)),
        }
    }

    fn experts(&mut self, tokens: usize, width: usize) -> Task<'_, Outcome> {
        Box::pin(experts(self, tokens, width))
    }

    fn lla2a(&mut self, seed: usize) -> Task<'_, Outcome> {
        Box::pin(lla2a(self, seed))
    }

    fn abort(&mut self) {
        Group::abort(self);
    }
}

fn failure(error: group::Error) -> Failure {
    let group::Error::Failed(failure) = error else { panic!("{error}") };
    let cause = match failure.cause {
        Cause::Disagrees(_) => "disagrees",
        Cause::Absent => "absent",
        Cause::Abandoned => "abandoned",
        Cause::Broken(fault) => fault.name(),
        _ => "another cause",
    };
    let group::Failure { rank, witness, call, .. } = failure;
    Failure { rank, witness, cause, operation: call.number(), text: failure.to_string() }
}

fn yielding(round: u32) -> Result<(), Stop> {
    std::thread::yield_now();
    if round < 10_000_000 { Ok(()) } else { Err(Stop::Timeout) }
}

async fn collective<T: Element + Sample>(group: &mut Group<'_>, job: Job, calls: Calls) -> Outcome {
    let (rank, ranks) = (group.rank(), group.ranks());
    let Job { count, root, .. } = job;
    let op = job.op.parse().unwrap();
    let reduction = job.reduction.parse().unwrap();
    let own = part(count, ranks, rank).len();
    let (send, recv) = match op {
        Op::AllGather | Op::Gather => (own, count),
        Op::ReduceScatter | Op::Scatter => (count, own),
        Op::AllToAll => (count, own * ranks),
        _ => (count, count),
    };
    let send = samples::<T>(job.seed * 256 + rank, send);
    let mut recv = vec![T::sample(0); recv];
    let uneven = |from: usize, to: usize, place: usize| {
        let each = count / ranks;
        place * each..place * each + each * ((2 * from + to) % 3) / 2
    };
    let sends: Vec<_> = (0..ranks).map(|peer| uneven(rank, peer, peer)).collect();
    let recvs: Vec<_> = (0..ranks).map(|peer| uneven(peer, rank, peer)).collect();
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
    let collective = collective.algorithm(job.algorithm.parse().unwrap());
    let result = match calls {
        Calls::Blocking => group.run(collective, &mut yielding),
        Calls::Futures => group.start(collective, &mut { PATIENCE }).await,
    };
    result.map_err(failure)?;
    Ok(recv.into_iter().map(T::bits).collect())
}

async fn experts(group: &mut Group<'_>, tokens: usize, width: usize) -> Outcome {
    const EXPERTS: usize = 11;
    const TOP_K: usize = 3;
    let rank = group.rank();
    let choice = |place| (random(rank + 100, place) % (EXPERTS as u32 + 1)) as i32 - 1;
    let choices: Vec<_> = (0..tokens * TOP_K).map(choice).collect();
    let routing = Routing::new(EXPERTS, TOP_K, &choices).unwrap();
    let tokens = samples::<bf16>(rank, tokens * width);
    let mut origins = vec![Origin::default(); group.ranks() * choices.len()];
    let mut rows = vec![bf16::ZERO; origins.len() * width];
    let dispatch = Dispatch::new(routing, width, &tokens, &mut rows, &mut origins);
    let expert = |_, origin: Origin, row: &mut [bf16]| row.rotate_left(origin.expert % width);
    let count = group.start_dispatch(dispatch, expert, &mut { PATIENCE }).await.map_err(failure)?;
    let (origins, rows) = (&origins[..count], &rows[..count * width]);

    let weights = samples::<f32>(rank + 200, choices.len());
    let mut out = vec![bf16::ZERO; tokens.len()];
    let mut sums = vec![0.0; width];
    let combine = Combine::new(routing, &weights, origins, rows, &mut out, &mut sums);
    group.start_combine(combine, &mut { PATIENCE }).await.map_err(failure)?;

    // The ranks' blocks lie in the order in which they happened to come.
    let mut rows: Vec<_> = origins.iter().zip(rows.chunks(width)).collect();
    rows.sort_by_key(|(origin, _)| origin.rank);
    let mut output = Vec::new();
    for (origin, row) in rows {
        output.extend([origin.rank as u32, origin.token as u32, origin.expert as u32]);
        output.extend(row.iter().map(|element| element.bits()));
    }
    output.extend(out.into_iter().map(bf16::bits));
    Ok(output)
}

async fn lla2a(group: &mut Group<'_>, seed: usize) -> Outcome {
    let sends: Vec<_> =
        (0..group.ranks()).map(|to| lla2a_message(seed, group.rank(), to)).collect();
    let mut output = Vec::new();
    let keep = |_, message: &[u8]| {
        output.push(message.len() as u32);
        output.extend(message.iter().map(|&byte| u32::from(byte)));
    };
    let mut session = group.lla2a().map_err(failure)?;
    session.start_exchange(|to| &sends[to], keep, &mut { PATIENCE }).await.map_err(failure)?;
    Ok(output)
}
