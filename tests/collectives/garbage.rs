//! A rank whose peers write anything, for the fuzzer and a seeded test. Nothing may panic or hang.
//!
//! The peers are real ranks, so that every operation gets far. A [`Relay`] stands between each of
//! them and the *victim*. It passes their messages on, and changes, drops and invents them.

#[path = "../link/strict.rs"]
mod strict;

use dataflag_core::group::{
    self, Algorithm, Buffers, Collective, Combine, Dispatch, Error, Join, Layout, Op, Origin,
    Reduction, Routing, Watch, part,
};
use dataflag_core::link::{self, Attach, Config, Halves, Side};
use dataflag_core::protocol::Protocol;
use dataflag_core::wait::{Stop, Wait};
use dataflag_core::window::{Guarantees, Memory, Order, Window};
use std::task::{Context, Poll, Waker};
use std::{collections::VecDeque, pin::pin};
use strict::{Input, Strict};

const MAX_RANKS: usize = 6;
const CONFIG: Config = Config::new().guarantees(Guarantees::new(512, Order::Ordered));
/// The turns without progress after which a wait times out.
const PATIENCE: u32 = 40;
/// The turns after which one operation is taken to be endless.
const ENDLESS: usize = 100_000;
/// Where an inbox's lanes start.
const LANES: usize = 512;
/// Where a lane's notice, vote and answer lie, and their words before the check word.
const RECORDS: [(usize, usize); 3] = [(0, 14), (64, 5), (96, 2)];
/// The room for those.
const RECORDS_SIZE: usize = 128;
/// What a relay puts in place of a word that it has passed on.
const TAKEN: u32 = 0xDEAD_F00D;

type Group<'a> = group::Group<Strict<'a>, Protocol, MAX_RANKS>;

/// The lane of `peer` in the inbox of `owner`, as docs/group-format.md lays it out.
struct Lane<'a> {
    link: Strict<'a>,
    /// The records, and then the LLA2A halves.
    rest: Strict<'a>,
}

impl<'a> Lane<'a> {
    fn new(layout: &Layout, inbox: &Strict<'a>, owner: usize, peer: usize) -> Self {
        let size = (layout.inbox_size() - LANES) / (layout.ranks - 1);
        let at = LANES + (peer - usize::from(peer > owner)) * size;
        let link = layout.link.inbox_size();
        Self {
            link: inbox.part(at, link).unwrap(),
            rest: inbox.part(at + link, size - link).unwrap(),
        }
    }
}

/// The end of a relay that faces one rank, and poses as the other.
struct End<'a> {
    inbox: Lane<'a>,
    outbox: Lane<'a>,
    side: Side,
    config: Config,
    attach: Option<Attach<Strict<'a>>>,
    halves: Option<Halves<Strict<'a>>>,
    unsent: VecDeque<Vec<u8>>,
}

impl End<'_> {
    fn restart(&mut self) {
        let (inbox, outbox) = (self.inbox.link.clone(), self.outbox.link.clone());
        self.attach = Some(Attach::split(inbox, outbox, self.side, self.config));
        self.halves = None;
    }

    /// Sends what it can, and returns a message if one has come.
    fn exchange(&mut self) -> Option<Vec<u8>> {
        let _ = self.attach.as_mut()?.try_connect_into(&mut self.halves);
        let (tx, rx) = self.halves.as_mut()?;
        while self.unsent.front().is_some_and(|message| tx.try_send(message) != Ok(false)) {
            self.unsent.pop_front();
        }
        let mut message = vec![0; rx.capacity()];
        let received = rx.try_recv(&mut message).inspect_err(|_| self.restart());
        message.truncate(received.ok()??);
        Some(message)
    }

    /// The check word of a record between this end and its rank.
    fn check(&self, words: &[u32]) -> u32 {
        let session = link::Status::read(&self.inbox.link).ok().and_then(|status| status.session);
        words.iter().fold(session.unwrap_or(0), |hash, word| {
            let mixed = (hash ^ word).wrapping_mul(0x9E37_79B1);
            mixed ^ mixed >> 15
        })
    }

    fn write_record(&self, at: usize, words: &[u32]) {
        for (index, &word) in words.iter().chain([&self.check(words)]).enumerate() {
            let Ok(()) = self.outbox.rest.store(at + 4 * index, word);
        }
    }

    /// Passes on to the rank that `other` faces what has come outside the link.
    fn pass_words(&self, other: &Self) {
        if other.halves.is_none() {
            return;
        }
        for (at, len) in RECORDS {
            let word = |index| self.inbox.rest.load(at + 4 * index).unwrap();
            if word(len) != TAKEN {
                other.write_record(at, &(0..len).map(word).collect::<Vec<_>>());
                let Ok(()) = self.inbox.rest.store(at + 4 * len, TAKEN);
            }
        }
        for at in (RECORDS_SIZE..self.inbox.rest.size()).step_by(4) {
            let Ok(word) = self.inbox.rest.load(at);
            if word != TAKEN {
                let Ok(()) = other.outbox.rest.store(at, word);
                let Ok(()) = self.inbox.rest.store(at, TAKEN);
            }
        }
    }
}

struct Relay<'a> {
    to_victim: End<'a>,
    to_peer: End<'a>,
}

/// All that lies between the victim and its peers.
struct Adversary<'a> {
    input: Input<'a>,
    /// The victim's inbox.
    inbox: Strict<'a>,
    relays: Vec<Relay<'a>>,
    /// The turns and messages until it next strikes.
    calm: usize,
    /// The last message for the victim, from which it makes up others.
    last: Vec<u8>,
}

impl Adversary<'_> {
    fn is_due(&mut self) -> bool {
        if self.calm != 0 {
            self.calm -= 1;
            return false;
        }
        self.calm = self.input.take(1) % 128;
        self.input.0.len() != 0
    }

    fn turn(&mut self) {
        for index in 0..self.relays.len() {
            while let Some(mut message) = self.relays[index].to_peer.exchange() {
                self.last.clone_from(&message);
                if self.is_due() {
                    self.spoil(&mut message);
                }
                self.relays[index].to_victim.unsent.push_back(message);
            }
            let Relay { to_victim, to_peer } = &mut self.relays[index];
            while let Some(message) = to_victim.exchange() {
                to_peer.unsent.push_back(message);
            }
            to_peer.pass_words(to_victim);
            to_victim.pass_words(to_peer);
        }
        if self.is_due() {
            self.strike();
        }
    }

    /// Any word, a small one, or one close to `old`.
    fn word(&mut self, old: u32) -> u32 {
        match self.input.take(1) % 4 {
            0 => self.input.take(4) as u32,
            1 => self.input.take(1) as i8 as u32,
            2 => old ^ 1 << (self.input.take(1) % 32),
            _ => old.wrapping_add(self.input.take(1) as u32 % 5).wrapping_sub(2),
        }
    }

    /// Changes the length of `message`, or some of its words.
    fn spoil(&mut self, message: &mut Vec<u8>) {
        match self.input.take(1) % 4 {
            0 => message.resize(self.input.take(1) % (message.len() + 17), 0),
            1 => message.resize(self.input.take(2) % 2200, self.input.take(1) as u8),
            _ => {
                let (words, _) = message.as_chunks_mut();
                for _ in 0..1 + self.input.take(1) % 3 {
                    // A call and the start of a manifest lie in the first words.
                    let index = self.input.take(1) % words.len().clamp(1, 16);
                    if let Some(word) = words.get_mut(index) {
                        *word = self.word(u32::from_le_bytes(*word)).to_le_bytes();
                    }
                }
            }
        }
    }

    fn strike(&mut self) {
        let index = self.input.take(1) % self.relays.len();
        match self.input.take(1) % 10 {
            0 | 1 => self.scribble(self.inbox.clone()),
            2 => self.scribble(self.relays[index].to_victim.outbox.rest.clone()),
            3 | 4 => self.forge_record(index),
            5 | 6 => {
                let mut message = self.last.clone();
                self.spoil(&mut message);
                self.relays[index].to_victim.unsent.push_back(message);
            }
            7 => drop(self.relays[index].to_peer.exchange()),
            8 => self.relays[index].to_victim.restart(),
            _ => {
                if let Some((tx, _)) = &mut self.relays[index].to_victim.halves {
                    let code = self.input.take(1) as u8;
                    let _ = if code < 128 { tx.close() } else { tx.abort(code) };
                }
            }
        }
    }

    /// Overwrites a few words of `window`, or a long run of them.
    fn scribble(&mut self, window: Strict<'_>) {
        for _ in 0..1 + self.input.take(1) % 8 {
            let at = self.input.take(2) * 4 % window.size();
            let len = if self.input.take(1) < 224 { 4 } else { self.input.take(1) * 16 };
            let Ok(old) = window.load(at);
            let Ok(()) = window.fill(at, len.min(window.size() - at), self.word(old));
        }
    }

    /// Writes a notice, a vote or an answer with any content, under the right check word.
    fn forge_record(&mut self, index: usize) {
        let (at, len) = RECORDS[self.input.take(1) % RECORDS.len()];
        let records = self.relays[index].to_victim.outbox.rest.clone();
        let mut words: Vec<_> = (0..len).map(|it| records.load(at + 4 * it).unwrap()).collect();
        for word in &mut words {
            if self.input.take(1) < 128 {
                *word = self.word(*word);
            }
        }
        // A first word has ranks and a cause, which must be small to be believed.
        if self.input.take(1) < 192 {
            words[0] = self.input.take(3) as u32 & 0x07_070F;
        }
        self.relays[index].to_victim.write_record(at, &words);
    }
}

/// Times out soon, and lets others have a turn at each pause.
struct Impatient<'a> {
    spins: u32,
    turn: &'a mut dyn FnMut(),
}

impl Wait for Impatient<'_> {
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        (self.turn)();
        if round < PATIENCE { Ok(()) } else { Err(Stop::Timeout) }
    }

    fn spins(&self) -> u32 {
        self.spins
    }
}

impl Watch for Impatient<'_> {}

/// One operation, the same on every rank.
#[derive(Clone, Copy)]
struct Operation {
    op: Op,
    algorithm: Algorithm,
    count: usize,
    root: usize,
}

impl Operation {
    fn new(input: &mut Input<'_>, ranks: usize) -> Self {
        Self {
            op: Op::ALL[input.take(1) % Op::ALL.len()],
            algorithm: Algorithm::ALL[input.take(1) % Algorithm::ALL.len()],
            count: ranks * (input.take(1) >> (input.take(1) % 8)),
            root: input.take(1) % ranks,
        }
    }

    /// Runs it, by the calls that block if `blocks`.
    async fn run(
        self,
        group: &mut Group<'_>,
        blocks: bool,
        watch: &mut Impatient<'_>,
    ) -> Result<(), Error> {
        let Self { op, algorithm, count, root } = self;
        let (rank, ranks) = (group.rank(), group.ranks());
        let mut data = vec![1.0f32; count];
        let buffers = Buffers::in_place(&mut data);
        let parts: Vec<_> = (0..ranks).map(|peer| part(count, ranks, peer)).collect();
        let collective = match op {
            Op::Dispatch | Op::Combine => return self.experts(group, watch).await,
            Op::Lla2a => {
                let check = |from, bytes: &[u8]| assert!(from < ranks && bytes.len() <= 20);
                let message = |to| &[7; 20][..(count + to) % 21];
                return group.lla2a()?.start_exchange(message, check, watch).await;
            }
            Op::SendRecv => {
                let to = (rank + root) % ranks;
                let from = (rank + ranks - root) % ranks;
                Collective::sendrecv(buffers, Some(to), Some(from))
            }
            Op::AllReduce => Collective::all_reduce(buffers, Reduction::Avg),
            Op::AllGather => Collective::all_gather(buffers),
            Op::ReduceScatter => Collective::reduce_scatter(buffers, Reduction::Sum),
            Op::AllToAll => Collective::alltoall(buffers),
            Op::AllToAllV => Collective::alltoallv(buffers, &parts, &parts),
            Op::Broadcast => Collective::broadcast(buffers, root),
            Op::Reduce => Collective::reduce(buffers, Reduction::Max, root),
            Op::Gather => Collective::gather(buffers, root),
            Op::Scatter => Collective::scatter(buffers, root),
            _ => Collective::barrier(),
        };
        let collective = collective.algorithm(algorithm);
        if blocks { group.run(collective, watch) } else { group.start(collective, watch).await }
    }

    /// Dispatches, and for a combine sends back whatever came.
    async fn experts(self, group: &mut Group<'_>, watch: &mut Impatient<'_>) -> Result<(), Error> {
        const EXPERTS: usize = 8;
        const ROOM: usize = 40;
        let (rank, ranks) = (group.rank(), group.ranks());
        let width = 1 + self.count % 50;
        let choices = [0, 3, 1, 7, 2, 5].map(|step| ((self.root + rank + step) % 9) as i32 - 1);
        let routing = Routing::new(EXPERTS, 2, &choices)?;
        let mut tokens = vec![1.0f32; routing.tokens() * width];
        let mut rows = vec![0.0; ROOM * width];
        let mut origins = [Origin::default(); ROOM];
        let check = |row, origin: Origin, _: &mut [f32]| {
            assert!(row < ROOM && origin.rank < ranks);
            assert!(part(EXPERTS, ranks, rank).contains(&origin.expert));
        };
        let dispatch = Dispatch::new(routing, width, &tokens, &mut rows, &mut origins);
        let count = group.start_dispatch(dispatch, check, watch).await?;
        let (origins, rows) = (&origins[..count], &rows[..count * width]);
        if self.op == Op::Dispatch {
            return Ok(());
        }
        let mut sums = vec![0.0; width];
        let combine = Combine::new(routing, &[0.5; 6], origins, rows, &mut tokens, &mut sums);
        group.start_combine(combine, watch).await
    }

    /// Runs it on all `groups`. Returns the victim's result, and whether every peer succeeded.
    fn run_all(
        self,
        groups: &mut [Group<'_>],
        victim: usize,
        adversary: &mut Adversary<'_>,
    ) -> (Result<(), Error>, bool) {
        let style = adversary.input.take(1) as u32;
        let (mut own, others): (Vec<_>, Vec<_>) =
            groups.iter_mut().partition(|group| group.rank() == victim);
        let peer = async |group: &mut Group<'_>| {
            self.run(group, false, &mut Impatient { spins: 0, turn: &mut || () }).await
        };
        let mut peers: Vec<_> = others.into_iter().map(|group| Box::pin(peer(group))).collect();
        let mut peers_succeeded = true;
        let mut turns = 0;
        let mut turn = || {
            turns += 1;
            assert!(turns < ENDLESS, "{} does not end", self.op);
            peers.retain_mut(|peer| {
                let polled = peer.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                peers_succeeded &= !matches!(polled, Poll::Ready(Err(_)));
                polled.is_pending()
            });
            adversary.turn();
            !peers.is_empty()
        };
        let result = {
            let mut watch = Impatient { spins: style & 2, turn: &mut || _ = turn() };
            let mut task = pin!(self.run(own.remove(0), style & 1 == 1, &mut watch));
            let mut poll = || task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            let ready = |_| if let Poll::Ready(result) = poll() { Some(result) } else { None };
            (0..ENDLESS).find_map(ready).expect("the operation ends")
        };
        while result.is_ok() && turn() {}
        (result, peers_succeeded)
    }
}

/// The inboxes of all ranks, and for each the copy in which a relay takes what is written to it.
struct Inboxes<'a> {
    layout: Layout,
    victim: usize,
    /// How the relays attach, which decides whether the ranks use the format's extensions.
    config: Config,
    real: Vec<Strict<'a>>,
    copies: Vec<Strict<'a>>,
}

impl<'a> Inboxes<'a> {
    /// A relay's end that poses as `poses` towards the rank `faces`.
    fn end(&self, poses: usize, faces: usize) -> End<'a> {
        let mut end = End {
            inbox: Lane::new(&self.layout, &self.copies[poses], poses, faces),
            outbox: Lane::new(&self.layout, &self.real[faces], faces, poses),
            side: if poses < faces { Side::A } else { Side::B },
            config: self.config,
            attach: None,
            halves: None,
            unsent: VecDeque::new(),
        };
        let Ok(()) = end.inbox.rest.fill(0, end.inbox.rest.size(), TAKEN);
        end.restart();
        end
    }

    /// Joins all ranks anew, if the adversary lets them. Only headers are mended first.
    fn join(&self, adversary: &mut Adversary<'a>) -> Option<Vec<Group<'a>>> {
        let Self { layout, victim, real, copies, .. } = self;
        let mut joins = Vec::new();
        adversary.relays.clear();
        for rank in 0..layout.ranks {
            group::format_inbox(&real[rank], rank, layout).unwrap();
            group::format_inbox(&copies[rank], rank, layout).unwrap();
            let outbox = |peer: usize| {
                let is_relayed = rank == *victim || peer == *victim;
                if is_relayed { copies[peer].clone() } else { real[peer].clone() }
            };
            joins.push((Join::split(real[rank].clone(), outbox, CONFIG).ok()?, None));
            if rank != *victim {
                let to_victim = self.end(rank, *victim);
                adversary.relays.push(Relay { to_victim, to_peer: self.end(*victim, rank) });
            }
        }
        for _ in 0..PATIENCE {
            adversary.turn();
            for (join, group) in joins.iter_mut().filter(|(_, group)| group.is_none()) {
                *group = join.try_join().ok()?;
                assert!(join.missing().all(|rank| rank < layout.ranks));
            }
            if joins.iter().all(|(_, group)| group.is_some()) {
                break;
            }
        }
        joins.into_iter().map(|(_, group)| group).collect()
    }
}

/// Runs the joins and operations of `input`, and returns the victim's result of each operation.
pub(crate) fn rank(input: &[u8]) -> Vec<(Op, Result<(), Error>)> {
    let mut input = Input(input.iter());
    let ranks = 2 + input.take(1) % (MAX_RANKS - 1);
    let victim = input.take(1) % ranks;
    let layout = Layout::new(ranks, Protocol::ALL[input.take(1) % Protocol::ALL.len()])
        .with_slots(2, [32, 100, 300, 2200][input.take(1) % 4])
        .with_lla2a_size(20)
        .with_epochs(3, 5);
    let memories: Vec<_> = (0..2 * ranks).map(|_| Memory::<{ 128 << 10 }>::new()).collect();
    let inbox =
        |index: usize| Strict(memories[index].window().part(0, layout.inbox_size()).unwrap());
    let real: Vec<_> = (0..ranks).map(inbox).collect();
    let config = if input.take(1) < 224 { CONFIG.extends_groups() } else { CONFIG };
    let inboxes =
        Inboxes { layout, victim, config, real, copies: (ranks..2 * ranks).map(inbox).collect() };
    let calm = input.take(1);
    let mut adversary =
        Adversary { input, inbox: inbox(victim), relays: Vec::new(), calm, last: Vec::new() };

    let mut results = Vec::new();
    let mut joined = None;
    while adversary.input.0.len() != 0 {
        let operation = Operation::new(&mut adversary.input, ranks);
        let Some(mut groups) = joined.take().or_else(|| inboxes.join(&mut adversary)) else {
            continue;
        };
        let (result, peers_succeeded) = operation.run_all(&mut groups, victim, &mut adversary);
        if let Err(error) = result {
            // Printing an error must be as safe as making it.
            assert!(!error.to_string().is_empty());
        }
        if let Some(failure) = groups[victim].failure() {
            assert!(failure.rank < ranks && failure.witness < ranks, "{failure:?}");
        }
        let _ = group::Status::read(&adversary.inbox);
        results.push((operation.op, result));
        joined = (result.is_ok() && peers_succeeded).then_some(groups);
    }
    results
}

#[test]
fn seeded_garbage_breaks_nothing() {
    use crate::lives::{Dice, Replay, seeds};
    use dataflag_core::{Fault, group::Cause};

    let mut results = Vec::new();
    for seed in seeds(1000, 30_000) {
        let _replay = Replay(seed);
        let dice = Dice::new(seed);
        results.extend(rank(&(0..400).map(|_| dice.below(256) as u8).collect::<Vec<_>>()));
    }
    // The garbage must reach every operation, and yet leave each a chance.
    let cause = |result: &Result<(), Error>| match result {
        Err(Error::Failed(failure)) => Some(failure.cause),
        _ => None,
    };
    for &op in Op::ALL {
        let of_op = || results.iter().filter(|it| it.0 == op).map(|it| &it.1);
        assert!(of_op().any(Result::is_ok), "{op} never succeeded");
        assert!(of_op().any(|it| cause(it) == Some(Cause::Broken(Fault::Corrupt))), "{op}");
    }
    let causes: Vec<_> = results.iter().filter_map(|it| cause(&it.1)).collect();
    assert!(causes.iter().any(|cause| matches!(cause, Cause::Disagrees(_))));
    assert!(causes.contains(&Cause::Overflow));
    // Nothing but a forged notice says this.
    assert!(causes.contains(&Cause::Abandoned));
    for algorithm in [Algorithm::Tree, Algorithm::TwoShot, Algorithm::Ring, Algorithm::Biring] {
        let names = |error: Error| error.to_string().contains(&format!("float, {algorithm})"));
        let is_hit = |result: Result<(), Error>| {
            cause(&result) == Some(Cause::Broken(Fault::Corrupt)) && result.is_err_and(names)
        };
        assert!(results.iter().any(|it| is_hit(it.1)), "{algorithm}");
    }
    println!("{} operations, of which {} failed", results.len(), causes.len());
}
