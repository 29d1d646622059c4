//! Expert dispatch: each token goes to the ranks of the experts that were chosen for it.
//!
//! A rank first sends each peer a *manifest*: how many rows will come, and the token and expert of
//! each. The rows follow as messages that hold nothing else, so they are copied only once each way.

use crate::group::collective::Parts;
use crate::group::element::{self, Element};
use crate::group::mesh::{Operation, Outcome, STAGE, block_on, others};
use crate::group::{Argument, Call, Cause, Error, Group, Op, Watch};
use crate::window::tuned::copy_private;
use crate::{protocol::Choice, window::Window, word};

/// The bytes of a manifest's entry.
const ENTRY: usize = 8;

/// The experts that were chosen for each of a rank's tokens.
///
/// Each rank holds its [`part`](crate::group::part) of the experts.
#[derive(Clone, Copy, Debug)]
pub struct Routing<'a> {
    experts: usize,
    pub(super) top_k: usize,
    pub(super) choices: &'a [i32],
}

impl<'a> Routing<'a> {
    /// Routes to `experts` in all. `choices` has `top_k` of them for each token; −1 means none.
    pub fn new(experts: usize, top_k: usize, choices: &'a [i32]) -> Result<Self, Argument> {
        const MOST: usize = i32::MAX as usize;
        Argument::within("the number of experts", experts, 1, MOST)?;
        Argument::within("top-k", top_k, 1, MOST)?;
        Argument::within("the number of choices", choices.len(), 0, MOST)?;
        Argument::equal(
            "the number of choices",
            choices.len(),
            choices.len().next_multiple_of(top_k),
        )?;
        let max = experts as i64 - 1;
        match choices.iter().map(|&choice| choice.into()).find(|value| !(-1..=max).contains(value))
        {
            Some(value) => Err(Argument { name: "an expert", value, min: -1, max }),
            None => Ok(Self { experts, top_k, choices }),
        }
    }

    /// How many tokens this rank has.
    pub fn tokens(&self) -> usize {
        self.choices.len() / self.top_k
    }

    /// Each choice that is an expert, in order: its place among the choices, and the expert's rank.
    pub(super) fn routes(&self, ranks: usize) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        let parts = Parts::new(self.experts, ranks);
        let chosen = self.choices.iter().enumerate().filter(|&(_, &expert)| expert >= 0);
        chosen.map(move |(place, &expert)| (place, parts.owner(expert as usize)))
    }
}

/// Where a dispatched row came from, and what it is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Origin {
    /// The rank that sent it.
    pub rank: usize,
    /// The token's number on that rank, on that rank's word: check it before indexing by it.
    pub token: usize,
    /// The expert that it is for, among all experts.
    pub expert: usize,
}

/// The arguments of [`Group::dispatch`]. The elements are opaque: any format can go as `u8`.
#[derive(Debug)]
#[must_use = "a dispatch does nothing until a group runs it"]
pub struct Dispatch<'a, T> {
    routing: Routing<'a>,
    width: usize,
    tokens: &'a [T],
    rows: &'a mut [T],
    origins: &'a mut [Origin],
    /// How many rows have been given out.
    used: usize,
}

impl<'a, T: Element> Dispatch<'a, T> {
    /// Sends `tokens` of `width` elements each. What comes fills `rows`, one for each pair of a
    /// token and one of this rank's experts, and as many `origins`.
    pub fn new(
        routing: Routing<'a>,
        width: usize,
        tokens: &'a [T],
        rows: &'a mut [T],
        origins: &'a mut [Origin],
    ) -> Self {
        Self { routing, width, tokens, rows, origins, used: 0 }
    }

    /// Gives out the next `count` rows, if there are so many, and returns the first.
    fn claim(&mut self, count: usize) -> Option<usize> {
        let end = self.used.checked_add(count).filter(|&end| end <= self.origins.len())?;
        Some(core::mem::replace(&mut self.used, end))
    }

    fn row(&mut self, row: usize) -> &mut [T] {
        &mut self.rows[row * self.width..][..self.width]
    }
}

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// Sends each token to its experts, and returns how many rows came for this rank's.
    ///
    /// `arrived` gets each row, with its number and origin, as soon as it is whole, whatever other
    /// ranks have yet to do. It may work on the row in place. Each rank's rows lie together, in the
    /// order of its choices; the ranks' blocks lie in the order in which they were announced.
    ///
    /// ```
    /// # use dataflag_core::{group::*, protocol::Protocol, wait::Polls, window::Ram};
    /// # type Group<W> = dataflag_core::group::Group<W, Protocol, 1>;
    /// /// Two tokens of four elements, each for two of eight experts, of which `e` multiplies by `e`.
    /// fn layer(group: &mut Group<Ram<'_>>, tokens: &[f32; 8]) -> Result<[f32; 8], Error> {
    ///     let (routing, watch) = (Routing::new(8, 2, &[0, 5, 7, -1])?, &mut Polls(1_000_000));
    ///     let (mut rows, mut origins) = ([0.0; 64 * 4], [Origin::default(); 64]);
    ///     let expert = |_, origin: Origin, row: &mut [f32]| {
    ///         row.iter_mut().for_each(|x| *x *= origin.expert as f32);
    ///     };
    ///     let dispatch = Dispatch::new(routing, 4, tokens, &mut rows, &mut origins);
    ///     let count = group.dispatch(dispatch, expert, watch)?;
    ///
    ///     let (weights, mut out, mut sums) = ([0.5, 0.5, 1.0, 0.0], [0.0; 8], [0.0; 4]);
    ///     let (origins, rows) = (&origins[..count], &rows[..count * 4]);
    ///     group.combine(Combine::new(routing, &weights, origins, rows, &mut out, &mut sums), watch)?;
    ///     Ok(out)
    /// }
    ///
    /// # use dataflag_core::{group, link::Config, window::Memory};
    /// # let memory = Memory::<512>::new();
    /// # group::format(&memory.window(), &group::Layout::new(1, Protocol::Auto))?;
    /// # let mut alone = group::Join::new(memory.window(), 0, 1, Config::new())?.join(&mut Polls(0))?;
    /// assert_eq!(layer(&mut alone, &[1.0; 8])?, [2.5, 2.5, 2.5, 2.5, 7.0, 7.0, 7.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dispatch<T: Element>(
        &mut self,
        dispatch: Dispatch<'_, T>,
        arrived: impl FnMut(usize, Origin, &mut [T]),
        watch: &mut impl Watch,
    ) -> Result<usize, Error<W::Error>> {
        block_on(self.dispatching(dispatch, arrived, watch, false))
    }

    /// Like [`Group::dispatch`], as a future like that of [`Group::start`].
    pub fn start_dispatch<T: Element>(
        &mut self,
        dispatch: Dispatch<'_, T>,
        arrived: impl FnMut(usize, Origin, &mut [T]),
        watch: &mut impl Watch,
    ) -> impl Future<Output = Result<usize, Error<W::Error>>> {
        self.dispatching(dispatch, arrived, watch, true)
    }

    async fn dispatching<T: Element>(
        &mut self,
        mut dispatch: Dispatch<'_, T>,
        mut arrived: impl FnMut(usize, Origin, &mut [T]),
        watch: &mut impl Watch,
        yields: bool,
    ) -> Result<usize, Error<W::Error>> {
        let Dispatch { routing, width, tokens, ref rows, ref origins, .. } = dispatch;
        let check = || {
            Argument::within("a token's width", width, 1, i32::MAX as usize)?;
            Argument::equal(
                "the tokens' length",
                tokens.len(),
                routing.tokens().saturating_mul(width),
            )?;
            Argument::equal("the rows' length", rows.len(), origins.len().saturating_mul(width))
        };
        check().map_err(|argument| self.member.refuse(Op::Dispatch, argument))?;
        for lane in &mut self.peers {
            (lane.experts.incoming, lane.experts.unlisted) = (0..0, None);
        }
        let call = Call::new(Op::Dispatch, T::TYPE, (routing.experts as u64) << 32 | width as u64);
        let mut run = Operation::begin(&mut self.member, &mut self.peers, call, watch, yields)?;
        // Waiting on one peer would keep another's tokens waiting.
        run.spins = 0;
        let outcome = run.dispatch(&mut dispatch, &mut arrived, &mut self.scratch.0).await;
        run.end(outcome)
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    async fn dispatch<E: Element>(
        &mut self,
        job: &mut Dispatch<'_, E>,
        arrived: &mut impl FnMut(usize, Origin, &mut [E]),
        carry: &mut [u8],
    ) -> Outcome<usize, W> {
        let (rank, ranks, chunk) = (self.member.rank, self.member.ranks, self.member.message_size);
        let Dispatch { routing, width, tokens, .. } = *job;
        let bound_for = |peer| routing.routes(ranks).filter(move |&(_, owner)| owner == peer);
        let entry = |place: usize| (place / routing.top_k, routing.choices[place] as usize);
        let Some(mut own_row) = job.claim(bound_for(rank).count()) else {
            return Err(self.blame(rank, Cause::Overflow));
        };

        let page = &mut carry[..chunk.min(STAGE)];
        for peer in others(rank, ranks) {
            let entries = bound_for(peer).map(|(place, _)| entry(place));
            let mut entries = [(bound_for(peer).count(), 0)].into_iter().chain(entries).peekable();
            while entries.peek().is_some() {
                let mut len = 0;
                for (bytes, (first, second)) in page.chunks_exact_mut(ENTRY).zip(&mut entries) {
                    word::put(bytes, 0, first as u32);
                    word::put(bytes, 4, second as u32);
                    len += ENTRY;
                }
                self.deliver(peer, &page[..len], job, arrived).await?;
                // The manifest is framing, like an opening.
                self.member.payload -= len as u64;
            }
        }
        for (place, peer) in routing.routes(ranks) {
            let (token, expert) = entry(place);
            let data = &tokens[token * width..][..width];
            if peer == rank {
                job.origins[own_row] = Origin { rank, token, expert };
                copy_private(element::bytes_mut(job.row(own_row)), element::bytes(data));
                arrived(own_row, job.origins[own_row], job.row(own_row));
                own_row += 1;
            } else {
                for piece in element::bytes(data).chunks(chunk) {
                    self.deliver(peer, piece, job, arrived).await?;
                }
            }
            self.collect(job, arrived)?;
            self.give_way().await;
        }
        while let Some(lane) = self
            .peers
            .iter()
            .find(|lane| lane.experts.unlisted.is_none() || !lane.experts.incoming.is_empty())
        {
            let peer = lane.rank;
            if !self.collect(job, arrived)? {
                self.pause(peer).await?;
            }
        }
        Ok(job.used)
    }

    /// Sends `data`, and takes in what comes meanwhile: the peer may be waiting for credit too.
    async fn deliver<E: Element>(
        &mut self,
        peer: usize,
        data: &[u8],
        job: &mut Dispatch<'_, E>,
        arrived: &mut impl FnMut(usize, Origin, &mut [E]),
    ) -> Outcome<(), W> {
        while !self.try_send(peer, data)? {
            if !self.collect(job, arrived)? {
                self.lacks_credit = true;
                self.pause(peer).await?;
            }
        }
        Ok(())
    }

    /// Takes one message from each peer that has one, and says whether any had.
    fn collect<E: Element>(
        &mut self,
        job: &mut Dispatch<'_, E>,
        arrived: &mut impl FnMut(usize, Origin, &mut [E]),
    ) -> Outcome<bool, W> {
        let (size, chunk, mut any) = (job.width * size_of::<E>(), self.member.message_size, false);
        for index in 0..self.peers.len() {
            let lane = &self.peers[index];
            let (peer, at) = (lane.rank, lane.experts.incoming.start);
            if lane.experts.unlisted.as_ref().is_none_or(|unlisted| !unlisted.is_empty()) {
                any |= self.try_list(peer, job)?;
            } else if !lane.experts.incoming.is_empty() {
                let (row, offset) = (at / size, at % size);
                let len = chunk.min(size - offset);
                if self.try_recv(peer, &mut element::bytes_mut(job.row(row))[offset..][..len])? {
                    self.peers[index].experts.incoming.start += len;
                    any = true;
                    if offset + len == size {
                        arrived(row, job.origins[row], job.row(row));
                    }
                }
            }
        }
        Ok(any)
    }

    /// Takes the next page of `peer`'s manifest, if it has come.
    fn try_list<E: Element>(&mut self, peer: usize, job: &mut Dispatch<'_, E>) -> Outcome<bool, W> {
        let Some(page) = self.try_recv_staged(peer)? else { return Ok(false) };
        let (rank, size) = (self.member.rank, job.width * size_of::<E>());
        let experts = crate::group::part(job.routing.experts, self.member.ranks, rank);
        if page.is_empty() || !page.len().is_multiple_of(ENTRY) {
            return Err(self.corrupt(peer));
        }
        for at in page.step_by(ENTRY) {
            let [first, expert] =
                [at, at + 4].map(|at| word::at(&self.member.stage.0, at) as usize);
            let lane = self.peer(peer);
            match lane.experts.unlisted.as_mut().map(Iterator::next) {
                None => {
                    let Some(row) = job.claim(first) else {
                        return Err(self.blame(rank, Cause::Overflow));
                    };
                    (lane.experts.unlisted, lane.experts.incoming) =
                        (Some(row..job.used), row * size..job.used * size);
                }
                Some(Some(row)) if experts.contains(&expert) => {
                    job.origins[row] = Origin { rank: peer, token: first, expert };
                }
                Some(_) => return Err(self.corrupt(peer)),
            }
        }
        Ok(true)
    }
}
