//! Expert dispatch: each token goes to the ranks of the experts that were chosen for it.
//!
//! Every rank sends all its manifests before any row, and takes manifests whenever it waits. So a
//! rank that groups its rows may leave rows in their slots until it has every manifest: no manifest
//! ever waits behind a row.

use super::manifest::{self, Listing, Refusal};
use super::origin::Digest;
use super::{AllCursors, Cursors, Origin, Routing};
use crate::group::element::{self, Element};
use crate::group::mesh::{Halt, Member, Operation, Outcome, Peer, block_on, others};
use crate::group::{Argument, Call, Cause, Error, Group, Op, Watch, part};
use crate::window::tuned::copy_private;
use crate::{protocol::Choice, window::Window};

/// The arguments of [`Group::dispatch`]. The elements are opaque: any format can go as `u8`.
///
/// Each rank's rows lie together, in the order of its choices, and the ranks' blocks lie in the
/// order in which they were announced. So no row waits for a third rank. [`Dispatch::by_expert`]
/// asks for another order.
#[derive(Debug)]
#[must_use = "a dispatch does nothing until a group runs it"]
pub struct Dispatch<'a, T> {
    routing: Routing<'a>,
    width: usize,
    tokens: &'a [T],
    rows: &'a mut [T],
    origins: &'a mut [Origin],
    counts: Option<&'a mut [usize]>,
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
        Self { routing, width, tokens, rows, origins, counts: None }
    }

    /// Groups the rows by expert, as a grouped GEMM needs them. `counts` has one element for each
    /// expert in this rank's [`part`], and gets the number of its rows.
    ///
    /// The rows of the first expert come first, with no gap before the next one's. An expert's rows
    /// are ordered by rank and then by token, however they arrive. A row's place depends on every
    /// rank's routing, so no row moves before all ranks have called the dispatch. Ranks need not
    /// agree on grouping.
    pub fn by_expert(self, counts: &'a mut [usize]) -> Self {
        Self { counts: Some(counts), ..self }
    }

    /// Checks the buffers of a rank that holds this many `experts`.
    fn check(&self, experts: usize) -> Result<(), Argument> {
        let Self { routing, width, tokens, rows, origins, counts } = self;
        Argument::within("a token's width", *width, 1, i32::MAX as usize)?;
        let elements = |rows: usize| rows.saturating_mul(*width);
        Argument::equal("the tokens' length", tokens.len(), elements(routing.tokens()))?;
        Argument::equal("the rows' length", rows.len(), elements(origins.len()))?;
        match counts {
            Some(counts) => Argument::equal("the number of counts", counts.len(), experts),
            None => Ok(()),
        }
    }
}

/// Where the rows of a dispatch go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Placement {
    /// Into one block for each rank.
    Blocks,
    /// They are to be grouped, which needs manifests that have not come yet.
    Undecided,
    /// Where the origins' lookup table says.
    Lookup,
}

/// The receiving half of a dispatch in progress.
struct Arrivals<'a, T, F> {
    listing: Listing<'a>,
    placement: Placement,
    width: usize,
    rows: &'a mut [T],
    arrived: F,
    /// The cursors of the rows that this rank dispatches to itself.
    own: Cursors,
}

impl<T: Element, F: FnMut(usize, Origin, &mut [T])> Arrivals<'_, T, F> {
    /// The next row to receive from the rank of `cursors`, unless it has no place yet.
    fn next_row(&self, cursors: &Cursors) -> Option<usize> {
        let position = cursors.first + cursors.moved;
        match self.placement {
            Placement::Blocks => Some(position),
            Placement::Undecided => None,
            Placement::Lookup => Some(self.listing.origins()[position].lookup),
        }
    }

    fn bytes(&mut self, row: usize) -> &mut [u8] {
        element::bytes_mut(&mut self.rows[row * self.width..][..self.width])
    }

    fn hand_over(&mut self, row: usize) {
        let data = &mut self.rows[row * self.width..][..self.width];
        (self.arrived)(row, self.listing.origins()[row], data);
    }

    /// Takes the next of the rows that this rank dispatches to itself.
    fn take_own(&mut self, token: &[u8]) {
        if let Some(row) = self.next_row(&self.own) {
            copy_private(self.bytes(row), token);
            self.own.moved += 1;
            self.hand_over(row);
        }
    }
}

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// Sends each token to its experts, and returns how many rows came for this rank's.
    ///
    /// `arrived` gets each row, with its number and origin, as soon as it is whole. It may work on
    /// the row in place. [`Dispatch`] says in what order the rows lie.
    ///
    /// # Errors
    ///
    /// A buffer of the wrong length is an [`Error::Argument`]. If more rows come than there is room
    /// for, the group fails with [`Cause::Overflow`].
    ///
    /// # Examples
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
        dispatch: Dispatch<'_, T>,
        arrived: impl FnMut(usize, Origin, &mut [T]),
        watch: &mut impl Watch,
        yields: bool,
    ) -> Result<usize, Error<W::Error>> {
        let experts = part(dispatch.routing.experts, self.ranks(), self.rank());
        let checked = dispatch.check(experts.len());
        checked.map_err(|argument| self.member.refuse(Op::Dispatch, argument))?;
        let Dispatch { routing, width, tokens, rows, origins, counts } = dispatch;
        let mut arrivals = Arrivals {
            listing: Listing::new(origins, experts),
            placement: if counts.is_some() { Placement::Undecided } else { Placement::Blocks },
            width,
            rows,
            arrived,
            own: Cursors::default(),
        };
        for peer in &mut self.peers {
            peer.experts = Cursors::default();
        }

        let call = Call::new(Op::Dispatch, T::TYPE, (routing.experts as u64) << 32 | width as u64);
        let mut operation =
            Operation::begin(&mut self.member, &mut self.peers, call, watch, yields)?;
        // Waiting on one peer would keep another's tokens waiting.
        operation.spins = 0;
        let page = &mut self.scratch.0[..manifest::PAGE];
        let outcome = operation.dispatch(routing, tokens, counts, &mut arrivals, page).await;
        let digest = operation.end(outcome)?;
        self.dispatches.dispatched(digest);
        Ok(arrivals.listing.origins().len())
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    /// Runs a dispatch, and returns the digest of its origins.
    async fn dispatch<E: Element>(
        &mut self,
        routing: Routing<'_>,
        tokens: &[E],
        counts: Option<&mut [usize]>,
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
        page: &mut [u8],
    ) -> Outcome<Digest, W> {
        self.send_manifests(routing, arrivals, page).await?;
        let mut digest = None;
        if let Some(counts) = counts {
            self.receive_until(Cursors::is_listed, arrivals).await?;
            arrivals.listing.group_by_expert(counts);
            digest = Some(self.finish_origins(arrivals));
            arrivals.placement = Placement::Lookup;
        }
        self.send_rows(routing, tokens, arrivals).await?;
        let is_done = |cursors: &Cursors| cursors.is_listed() && !cursors.has_rows_left();
        self.receive_until(is_done, arrivals).await?;
        Ok(digest.unwrap_or_else(|| self.finish_origins(arrivals)))
    }

    /// Lists the rows that this rank dispatches to itself, and sends each peer its manifest.
    async fn send_manifests<E: Element>(
        &mut self,
        routing: Routing<'_>,
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
        page: &mut [u8],
    ) -> Outcome<(), W> {
        let Member { rank, ranks, message_size, .. } = *self.member;
        for entry in manifest::entries(routing.routes_to(rank, ranks)) {
            let added = arrivals.listing.add(rank, &mut arrivals.own, entry);
            added.map_err(|refusal| self.refuse_manifest(rank, refusal))?;
        }
        let page_size = page.len().min(message_size);
        for peer in others(rank, ranks) {
            let mut entries = manifest::entries(routing.routes_to(peer, ranks));
            while let Some(page) = manifest::next_page(&mut entries, &mut page[..page_size]) {
                self.send_and_receive(peer, page, arrivals).await?;
                // The manifest is framing, like an opening.
                self.member.payload -= page.len() as u64;
            }
        }
        Ok(())
    }

    async fn send_rows<E: Element>(
        &mut self,
        routing: Routing<'_>,
        tokens: &[E],
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
    ) -> Outcome<(), W> {
        let Member { rank, ranks, message_size, .. } = *self.member;
        let width = arrivals.width;
        for route in routing.routes() {
            let token = element::bytes(&tokens[route.token * width..][..width]);
            let owner = routing.owner(route.expert, ranks);
            if owner == rank {
                arrivals.take_own(token);
            } else {
                for piece in token.chunks(message_size) {
                    self.send_and_receive(owner, piece, arrivals).await?;
                }
            }
            self.receive_from_each(arrivals)?;
            self.give_way().await;
        }
        Ok(())
    }

    /// Sends `data`, and takes in what comes meanwhile: the peer may be waiting for credit too.
    async fn send_and_receive<E: Element>(
        &mut self,
        peer: usize,
        data: &[u8],
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
    ) -> Outcome<(), W> {
        while !self.try_send(peer, data)? {
            if !self.receive_from_each(arrivals)? {
                self.lacks_credit = true;
                self.pause(peer).await?;
            }
        }
        Ok(())
    }

    /// Takes in what comes until `is_done` holds for every peer.
    async fn receive_until<E: Element>(
        &mut self,
        is_done: fn(&Cursors) -> bool,
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
    ) -> Outcome<(), W> {
        while let Some(peer) = self.peers.iter().find(|peer| !is_done(&peer.experts)) {
            let peer = peer.rank;
            if !self.receive_from_each(arrivals)? {
                self.pause(peer).await?;
            }
        }
        Ok(())
    }

    /// Takes one message from each peer that has one, and says whether any had.
    fn receive_from_each<E: Element>(
        &mut self,
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
    ) -> Outcome<bool, W> {
        let mut any = false;
        for index in 0..self.peers.len() {
            let Peer { rank: peer, experts: cursors, .. } = &self.peers[index];
            if !cursors.is_listed() {
                any |= self.try_recv_page(*peer, &mut arrivals.listing)?;
            } else if cursors.has_rows_left() {
                any |= self.try_recv_piece(*peer, arrivals)?;
            }
        }
        Ok(any)
    }

    /// Takes the next page of `peer`'s manifest, if it has come.
    fn try_recv_page(&mut self, peer: usize, listing: &mut Listing<'_>) -> Outcome<bool, W> {
        let Some(page) = self.try_recv_staged(peer)? else { return Ok(false) };
        let mut cursors = self.peer(peer).experts;
        let added = listing.add_page(peer, &mut cursors, &self.member.stage.0[page]);
        added.map_err(|refusal| self.refuse_manifest(peer, refusal))?;
        self.peer(peer).experts = cursors;
        Ok(true)
    }

    /// Takes the next piece of `peer`'s rows, if it has come and has a place.
    fn try_recv_piece<E: Element>(
        &mut self,
        peer: usize,
        arrivals: &mut Arrivals<'_, E, impl FnMut(usize, Origin, &mut [E])>,
    ) -> Outcome<bool, W> {
        let cursors = self.peer(peer).experts;
        let Some(row) = arrivals.next_row(&cursors) else { return Ok(false) };
        let bytes = arrivals.bytes(row);
        let size = bytes.len();
        let piece = cursors.piece(size, self.member.message_size);
        if !self.try_recv(peer, &mut bytes[piece.clone()])? {
            return Ok(false);
        }
        if self.peer(peer).experts.advance(piece, size) {
            arrivals.hand_over(row);
        }
        Ok(true)
    }

    fn finish_origins<E, F>(&mut self, arrivals: &mut Arrivals<'_, E, F>) -> Digest {
        let rank = self.member.rank;
        arrivals.listing.finish(&mut AllCursors { rank, own: &mut arrivals.own, peers: self.peers })
    }

    /// Ends the operation for a manifest of `sender`.
    #[cold]
    fn refuse_manifest(&mut self, sender: usize, refusal: Refusal) -> Halt<W::Error> {
        match refusal {
            Refusal::Overflow => self.blame(self.member.rank, Cause::Overflow),
            Refusal::Corrupt => self.corrupt(sender),
        }
    }
}
