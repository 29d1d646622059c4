//! Runs all ranks' schedules on symbols in place of data, at every size of group.
//!
//! A link here holds two messages, the least that a group may have, and an opening always takes one
//! of its own. That is the most that the ranks can ever keep each other waiting.

use super::{Buffer, Schedule, Span, Step, is_partner};
use crate::group::collective::{Parts, Peers};
use crate::group::plan::{Method, Plan, Shape};
use crate::group::{Algorithm, Layout, Op, hosts::Hosts, part};
use core::ops::Range;
use std::{collections::VecDeque, vec, vec::Vec};

const SLOTS: usize = 2;
const MESSAGE_LEN: usize = 3;
const SCRATCH_LEN: usize = 4;

/// An element, or a partial result.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Symbol {
    /// The sum of the inputs that it is made of, whatever their order.
    sum: u32,
    /// Differs between orders of folding, as a float's bits may.
    bits: u32,
    finished: bool,
}

impl Symbol {
    fn input(rank: usize, index: usize) -> Self {
        let sum = mix(mix(rank as u32 + 1) ^ index as u32);
        Self { sum, bits: sum, finished: false }
    }

    fn fold(self, other: Self) -> Self {
        assert!(!self.finished && !other.finished, "a result was folded");
        let bits = mix(self.bits.wrapping_add(other.bits));
        Self { sum: self.sum.wrapping_add(other.sum), bits, finished: false }
    }
}

fn mix(word: u32) -> u32 {
    crate::word::fold(crate::word::fold(1, word), 2)
}

/// A set of ranks.
type Ranks = [u64; Layout::MAX_RANKS / 64];

#[derive(Clone, Copy)]
struct Message {
    /// The buffer that its data came from, or `None` for a call.
    source: Option<Buffer>,
    len: usize,
    data: [Symbol; MESSAGE_LEN],
    /// The ranks whose calls the sender had seen, itself or through others.
    heard: Ranks,
}

/// One direction between two ranks.
#[derive(Clone, Default)]
struct Link {
    messages: VecDeque<Message>,
    call_sent: bool,
    call_received: bool,
    /// The elements that it has ever carried.
    carried: usize,
}

struct Rank<'a> {
    plan: &'a Plan<'a>,
    schedule: Schedule<'a>,
    step: Option<Step>,
    /// The partners that are still to get an opening, and to send one.
    to_open: Vec<usize>,
    to_hear: Vec<usize>,
    heard: Ranks,
    /// `None` in place.
    input: Option<Vec<Symbol>>,
    output: Vec<Symbol>,
    scratch: Vec<Symbol>,
}

/// Every link, and how many messages have gone in or out of any.
struct Links {
    ranks: usize,
    links: Vec<Link>,
    moves: usize,
}

impl Links {
    fn between(&mut self, from: usize, to: usize) -> &mut Link {
        assert_ne!(from, to, "a rank has no link with itself");
        &mut self.links[from * self.ranks + to]
    }
}

impl Rank<'_> {
    fn buffer(&mut self, span: Span) -> &mut [Symbol] {
        let buffer = match (span.buffer, &mut self.input) {
            (Buffer::Scratch, _) => &mut self.scratch,
            (Buffer::Input, Some(input)) => input,
            _ => &mut self.output,
        };
        &mut buffer[span.start..][..span.len]
    }

    fn own(&mut self, start: usize, into: Span) -> Vec<Symbol> {
        let in_place = self.input.is_none() && into.buffer == Buffer::Output && into.len != 0;
        assert!(!in_place || start == into.start, "in place, input cannot move");
        self.buffer(Span { buffer: Buffer::Input, start, len: into.len }).to_vec()
    }

    fn push(&mut self, links: &mut Links, to: usize, data: Option<Span>) -> bool {
        let link = links.between(self.plan.rank, to);
        if link.messages.len() == SLOTS {
            return false;
        }
        let len = data.map_or(0, |span| span.len);
        let source = data.map(|span| span.buffer);
        let mut message = Message { source, len, data: Default::default(), heard: self.heard };
        match data {
            Some(span) => message.data[..len].copy_from_slice(self.buffer(span)),
            None => link.call_sent = true,
        }
        link.carried += len;
        link.messages.push_back(message);
        links.moves += 1;
        true
    }

    fn pop(&mut self, links: &mut Links, from: usize, len: Option<usize>) -> Option<Message> {
        let link = links.between(from, self.plan.rank);
        let message = link.messages.pop_front()?;
        assert_eq!(message.source.map(|_| message.len), len, "another message was expected");
        link.call_received = true;
        self.heard = core::array::from_fn(|word| self.heard[word] | message.heard[word]);
        links.moves += 1;
        Some(message)
    }

    fn send_call(&mut self, links: &mut Links, to: usize) -> bool {
        links.between(self.plan.rank, to).call_sent || self.push(links, to, None)
    }

    fn recv_call(&mut self, links: &mut Links, from: usize) -> bool {
        links.between(from, self.plan.rank).call_received || self.pop(links, from, None).is_some()
    }

    fn recv(
        &mut self,
        links: &mut Links,
        from: usize,
        source: Buffer,
        len: usize,
    ) -> Option<Vec<Symbol>> {
        if len == 0 {
            return Some(Vec::new());
        }
        self.recv_call(links, from).then_some(())?;
        let message = self.pop(links, from, Some(len))?;
        let is_partial = |buffer| self.plan.wide && buffer == Some(Buffer::Scratch);
        assert_eq!(is_partial(message.source), is_partial(Some(source)), "the types differ");
        Some(message.data[..len].to_vec())
    }

    fn open(&mut self, links: &mut Links) -> bool {
        let mut partners = core::mem::take(&mut self.to_open);
        partners.retain(|&to| !self.send_call(links, to));
        self.to_open = partners;
        self.to_open.is_empty()
    }

    fn fold(&mut self, into: Span, own: Option<usize>, theirs: Vec<Symbol>) {
        assert!(
            into.buffer == Buffer::Scratch || !self.plan.wide,
            "a partial result would not fit"
        );
        let own = own.map(|start| self.own(start, into));
        for (index, (out, theirs)) in self.buffer(into).iter_mut().zip(theirs).enumerate() {
            *out = own.as_ref().map_or(*out, |own| own[index]).fold(theirs);
        }
    }

    /// Takes `step`, unless it has to wait.
    fn attempt(&mut self, links: &mut Links, step: Step) -> Option<()> {
        match step {
            Step::Send { to, data } => {
                self.send_call(links, to).then_some(())?;
                (data.len == 0 || self.push(links, to, Some(data))).then_some(())?;
            }
            Step::Recv { from, source, into } => {
                let theirs = self.recv(links, from, source, into.len)?;
                self.buffer(into).copy_from_slice(&theirs);
            }
            Step::Reduce { from, source, own, into } => {
                let theirs = self.recv(links, from, source, into.len)?;
                self.fold(into, own, theirs);
            }
            Step::ReduceOwn { own, into } => {
                let own = self.own(own, into);
                self.fold(into, None, own);
            }
            Step::Copy { own, into } => {
                let own = self.own(own, into);
                self.buffer(into).copy_from_slice(&own);
            }
            Step::Finish { from, into } => {
                let mut result = self.buffer(from).to_vec();
                for symbol in &mut result {
                    assert!(!core::mem::replace(&mut symbol.finished, true), "finished twice");
                }
                self.buffer(into).copy_from_slice(&result);
            }
            Step::Open => self.open(links).then_some(())?,
            Step::Agree => {
                self.open(links).then_some(())?;
                while let Some(&from) = self.to_hear.last() {
                    self.recv_call(links, from).then_some(())?;
                    self.to_hear.pop();
                }
            }
            Step::Signal { to } => self.push(links, to, None).then_some(())?,
            Step::Await { from } => drop(self.pop(links, from, None)?),
        }
        Some(())
    }

    /// Goes on until it has to wait, and then sends the openings that it owes.
    fn run(&mut self, links: &mut Links) {
        while let Some(step) = self.step {
            if self.attempt(links, step).is_none() {
                self.open(links);
                return;
            }
            self.step = self.schedule.next();
        }
    }
}

/// One collective on all ranks.
#[derive(Clone, Copy, Debug)]
struct Case {
    op: Op,
    algorithm: Algorithm,
    ranks: usize,
    count: usize,
    root: usize,
    wide: bool,
    in_place: bool,
}

impl Case {
    fn part(&self, rank: usize) -> Range<usize> {
        part(self.count, self.ranks, rank)
    }

    /// The elements of the whole that `rank` sends, and those that it gets.
    fn roles(&self, rank: usize) -> (Range<usize>, Range<usize>) {
        let all = 0..self.count;
        let on_root = if rank == self.root { all.clone() } else { 0..0 };
        match self.op {
            Op::AllGather => (self.part(rank), all),
            Op::Gather => (self.part(rank), on_root),
            Op::ReduceScatter => (all, self.part(rank)),
            Op::Scatter => (on_root, self.part(rank)),
            Op::Broadcast => (on_root, all),
            Op::Reduce => (all, on_root),
            Op::AllToAll => (all, 0..self.part(rank).len() * self.ranks),
            _ => (all.clone(), all),
        }
    }

    fn shape(&self, rank: usize) -> Shape<'static> {
        let Self { op, ranks, root, count, in_place, .. } = *self;
        let (sends, gets) = self.roles(rank);
        let peers = match op {
            Op::SendRecv => Peers::Pair {
                to: Some((rank + root) % ranks),
                from: Some((rank + ranks - root) % ranks),
            },
            _ if op.has_root() => Peers::Root(root),
            _ => Peers::All,
        };
        let len = |range: Range<usize>| if in_place { count } else { range.len() };
        Shape { op, peers, send_len: len(sends), recv_len: len(gets), in_place }
    }

    /// The sum of the inputs that element `index` of the whole must hold on `rank`.
    fn expected(&self, rank: usize, index: usize, reduced: &[u32]) -> u32 {
        let (source, index) = match self.op {
            op if op.reduces() => return reduced[index],
            Op::AllGather | Op::Gather => (Parts::new(self.count, self.ranks).owner(index), index),
            Op::AllToAll => {
                let own = self.part(rank);
                (index / own.len(), own.start + index % own.len())
            }
            Op::SendRecv => ((rank + self.ranks - self.root) % self.ranks, index),
            _ => (self.root, index),
        };
        Symbol::input(source, index).sum
    }

    fn rank<'a>(&self, plan: &'a Plan<'a>) -> Rank<'a> {
        let rank = plan.rank;
        let sends = self.roles(rank).0;
        let input: Vec<_> = sends.clone().map(|index| Symbol::input(rank, index)).collect();
        let mut output = vec![Symbol::default(); self.shape(rank).recv_len];
        if self.in_place {
            output[sends].copy_from_slice(&input);
        }
        let is_partner = |&peer: &usize| peer != rank && is_partner(plan, peer);
        let partners: Vec<_> = (0..self.ranks).filter(is_partner).collect();
        let mut heard = Ranks::default();
        heard[rank / 64] = 1 << (rank % 64);
        let mut schedule = Schedule::new(plan);
        Rank {
            plan,
            step: schedule.next(),
            schedule,
            to_open: partners.clone(),
            to_hear: partners,
            heard,
            input: (!self.in_place).then_some(input),
            output,
            scratch: vec![Symbol::default(); SCRATCH_LEN],
        }
    }

    /// Checks that all ranks finish, none before all have called, and with the right results.
    fn check(&self, links: &mut Links, hosts: Option<&Hosts>) {
        let Self { algorithm, wide, .. } = *self;
        let method = Method { algorithm, wide, message_len: MESSAGE_LEN, scratch_len: SCRATCH_LEN };
        let plan = |rank| Plan::new(self.shape(rank), method, rank, self.ranks).unwrap();
        let mut plans: Vec<_> = (0..self.ranks).map(plan).collect();
        plans.iter_mut().for_each(|plan| plan.hosts = hosts);
        let mut ranks: Vec<_> = plans.iter().map(|plan| self.rank(plan)).collect();
        while ranks.iter().any(|rank| rank.step.is_some()) {
            let before = links.moves;
            ranks.iter_mut().for_each(|rank| rank.run(links));
            let waits = ranks.iter().find_map(|rank| Some((rank.plan.rank, rank.step?)));
            assert!(links.moves != before || waits.is_none(), "deadlock at {waits:?} in {self:?}");
        }
        for link in &mut links.links {
            assert!(link.messages.is_empty(), "a message is left over in {self:?}");
            link.call_sent = false;
            link.call_received = false;
        }

        let sum = |index| {
            (0..self.ranks).map(|rank| Symbol::input(rank, index).sum).fold(0, u32::wrapping_add)
        };
        let reduced: Vec<_> = (0..self.count).map(sum).collect();
        for (number, rank) in ranks.iter().enumerate() {
            let heard: u32 = rank.heard.iter().map(|word| word.count_ones()).sum();
            assert_eq!(heard as usize, self.ranks, "rank {number} ended too soon in {self:?}");
            let gets = self.roles(number).1;
            let start = if self.in_place { 0 } else { gets.start };
            for index in gets {
                let got = rank.output[index - start];
                assert_eq!(
                    got.sum,
                    self.expected(number, index, &reduced),
                    "rank {number} in {self:?}"
                );
                assert_eq!(got.finished, self.op.reduces() && self.ranks > 1, "{self:?}");
            }
            assert!(self.op != Op::AllReduce || rank.output == ranks[0].output, "bits in {self:?}");
        }
    }
}

/// Every operation that has a schedule, with every algorithm that it has on so many `ranks`.
fn schedules(ranks: usize) -> impl Iterator<Item = (Op, Algorithm)> {
    let has_schedule =
        |op: &Op| !matches!(op, Op::AllToAllV | Op::Dispatch | Op::Combine | Op::Lla2a);
    let pairs = Op::ALL.iter().copied().filter(has_schedule);
    let pairs = pairs.flat_map(|op| Algorithm::ALL.iter().map(move |&algorithm| (op, algorithm)));
    pairs.filter(move |&(op, algorithm)| algorithm.resolve(op, 0, ranks) == algorithm)
}

/// Checks each schedule on `ranks` with each of `counts`, in the variants that `variants` numbers.
fn check_all(ranks: usize, counts: impl Fn(Op, Algorithm) -> Vec<usize>, variants: Range<usize>) {
    let links = &mut Links { ranks, links: vec![Link::default(); ranks * ranks], moves: 0 };
    for (op, algorithm) in schedules(ranks) {
        let counts = if op == Op::Barrier { vec![0] } else { counts(op, algorithm) };
        // A ring is only ever widened as the chain of a reduce, where `auto` has picked it.
        let may_widen =
            op == Op::Reduce || !matches!(algorithm, Algorithm::Ring | Algorithm::Biring);
        for (count, variant) in counts
            .into_iter()
            .flat_map(|count| variants.clone().map(move |variant| (count, variant)))
        {
            let wide = variant & 1 == 1 && op.reduces() && ranks > 1 && may_widen;
            let in_place = variant & 2 == 2 && (op != Op::AllToAll || count % ranks == 0);
            let root = mix(variant as u32) as usize % ranks;
            Case { op, algorithm, ranks, count, root, wide, in_place }.check(links, None);
        }
    }
}

#[test]
fn every_schedule_is_right_in_every_variant_on_small_groups() {
    for ranks in 1..=17 {
        let counts = [0, 1, ranks, 2 * ranks + 1, 16 * ranks - 1];
        check_all(ranks, |_, _| counts.into(), 0..8);
    }
}

#[test]
fn every_schedule_is_right_at_every_size() {
    let check_size = |ranks: usize| {
        // Where data is divided, every rank has a part and the parts differ. Elsewhere it takes
        // several slices, which is enough to fill a link.
        let counts = |op, algorithm| match (op, algorithm) {
            (Op::AllReduce, Algorithm::Direct) => vec![2],
            (Op::AllReduce, Algorithm::Tree) | (Op::Broadcast | Op::Reduce | Op::SendRecv, _) => {
                vec![20]
            }
            _ => vec![ranks + 3],
        };
        check_all(ranks, counts, ranks..ranks + 1);
    };
    // It takes long, and nothing in it spins.
    std::thread::scope(|scope| {
        for first in [18, 19] {
            scope.spawn(move || (first..=Layout::MAX_RANKS).step_by(2).for_each(check_size));
        }
    });
}

/// Checks the hierarchical schedules on ranks with these host `labels`, and what crosses the network.
fn check_hierarchy(labels: &[u8], counts: &[usize], variants: Range<usize>) {
    let (hosts, ranks) = (Hosts::new(labels), labels.len());
    let algorithm = Algorithm::Hierarchical;
    let serves = |op: &&Op| Algorithm::Auto.resolve_across_hosts(**op, 0, 3, 0) == algorithm;
    for &op in Op::ALL.iter().filter(serves) {
        for &count in if op == Op::Barrier { &[0] } else { counts } {
            for variant in variants.clone() {
                let links = vec![Link::default(); ranks * ranks];
                let links = &mut Links { ranks, links, moves: 0 };
                let root = if op.has_root() { mix(variant as u32) as usize % ranks } else { 0 };
                let (wide, in_place) = (variant & 1 == 1 && op.reduces(), variant & 2 == 2);
                let case = Case { op, algorithm, ranks, count, root, wide, in_place };
                case.check(links, Some(&hosts));

                let crosses = |index: usize| labels[index / ranks] != labels[index % ranks];
                let crossing = links.links.iter().enumerate().filter(|(index, _)| crosses(*index));
                let crossed: usize = crossing.map(|(_, link)| link.carried).sum();
                let ways = if op == Op::AllReduce { 2 } else { 1 };
                assert_eq!(crossed, ways * count * (hosts.count - 1), "{case:?} on {labels:?}");
            }
        }
    }
}

#[test]
fn across_hosts_each_element_crosses_once_a_host_wherever_the_ranks_are() {
    for ranks in 3..=12 {
        for hosts in 2..=ranks {
            let in_blocks: Vec<_> = (0..ranks).map(|rank| (rank * hosts / ranks) as u8).collect();
            let in_turn: Vec<_> = (0..ranks).map(|rank| (rank % hosts) as u8).collect();
            let lopsided: Vec<_> = (0..ranks).map(|rank| (ranks - rank).min(hosts) as u8).collect();
            for labels in [in_blocks, in_turn, lopsided] {
                check_hierarchy(&labels, &[0, 1, ranks, 16 * ranks - 1], 0..4);
                // Only so many make an all-reduce give every rank a part.
                check_hierarchy(&labels, &[4096 / hosts + 5], ranks + hosts..ranks + hosts + 1);
            }
        }
    }
    for each in [1, 8, 255] {
        let labels: Vec<_> = (0..Layout::MAX_RANKS).map(|rank| (rank / each) as u8).collect();
        check_hierarchy(&labels, &[300], each..each + 1);
    }
}
