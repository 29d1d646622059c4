//! LLA2A: all-to-all in `ll` lines, with no credits and no openings.
//!
//! A rank writes epoch `e + 2` over epoch `e` only after it has read epoch `e + 1` from every peer,
//! which each sent after it had read all of `e`, and scrubbed it if the epochs were about to wrap.

use super::layout::lane_index;
use super::mesh::{Operation, Outcome, block_on, others};
use super::{Argument, Call, Error, Group, Layout, Op, Type, Watch};
use crate::protocol::{Choice, Protocol};
use crate::window::Window;

/// A group's LLA2A session: the cheapest exchange of short messages among all ranks.
///
/// Its one operation is a whole epoch, in which a rank sends every peer at least one line and reads
/// all that it was sent. That is what makes it sound without credits.
///
/// ```
/// # use dataflag_core::{group::Error, protocol::Protocol, wait::Polls, window::Ram};
/// # type Group<W> = group::Group<W, Protocol, 1>;
/// fn slowest(group: &mut Group<Ram<'_>>, own_time: u32) -> Result<u32, Error> {
///     let (message, mut slowest) = (own_time.to_le_bytes(), 0);
///     let compare = |_, time: &[u8]| {
///         slowest = slowest.max(time.try_into().map_or(0, u32::from_le_bytes));
///     };
///     group.lla2a()?.exchange(|_| &message, compare, &mut Polls(1_000_000))?;
///     Ok(slowest)
/// }
///
/// # use dataflag_core::{group, link::Config, window::Memory};
/// # let memory = Memory::<512>::new();
/// # group::format(&memory.window(), &group::Layout::new(1, Protocol::Auto))?;
/// # let mut alone = group::Join::new(memory.window(), 0, 1, Config::new())?.join(&mut Polls(0))?;
/// assert_eq!(slowest(&mut alone, 17)?, 17);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Lla2a<'g, W, P = Protocol, const N: usize = { Layout::MAX_RANKS }> {
    group: &'g mut Group<W, P, N>,
}

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// The LLA2A session, whatever the group's protocol. Its epochs go on from where they were.
    ///
    /// It is refused unless `ll` is sound to and from every peer, or writes tear and `checksum` takes
    /// its place.
    pub fn lla2a(&mut self) -> Result<Lla2a<'_, W, P, N>, Error<W::Error>> {
        for peer in self.peers.iter().filter(|peer| peer.lla2a.is_none()) {
            let weaker = peer.tx.guarantees().weaker(peer.rx.guarantees());
            if weaker.tears() {
                Argument::within("the LLA2A size", self.layout.lla2a_size, 64, super::mesh::STAGE)?;
            }
            Protocol::LL.check(weaker).map_err(crate::Error::Unsound)?;
        }
        Ok(Lla2a { group: self })
    }
}

impl<W: Window, P: Choice, const N: usize> Lla2a<'_, W, P, N> {
    /// The longest message.
    pub fn capacity(&self) -> usize {
        self.group.layout.lla2a_size
    }

    /// Sends each rank what `send` gives for it, and hands `recv` each rank's message.
    ///
    /// Messages may differ in length, and be empty. They come in rank order, this rank's own too.
    pub fn exchange<'a>(
        &mut self,
        send: impl Fn(usize) -> &'a [u8],
        recv: impl FnMut(usize, &[u8]),
        watch: &mut impl Watch,
    ) -> Result<(), Error<W::Error>> {
        block_on(self.epoch(send, recv, watch, false))
    }

    /// Like [`Lla2a::exchange`], as a future like that of [`Group::start`].
    pub fn start_exchange<'a>(
        &mut self,
        send: impl Fn(usize) -> &'a [u8],
        recv: impl FnMut(usize, &[u8]),
        watch: &mut impl Watch,
    ) -> impl Future<Output = Result<(), Error<W::Error>>> {
        self.epoch(send, recv, watch, true)
    }

    async fn epoch<'a>(
        &mut self,
        send: impl Fn(usize) -> &'a [u8],
        recv: impl FnMut(usize, &[u8]),
        watch: &mut impl Watch,
        yields: bool,
    ) -> Result<(), Error<W::Error>> {
        let Group { member, peers, layout, .. } = &mut *self.group;
        for rank in 0..member.ranks {
            Argument::within("an LLA2A message's length", send(rank).len(), 0, layout.lla2a_size)
                .map_err(|argument| member.refuse(Op::Lla2a, argument))?;
        }
        let call = Call::new(Op::Lla2a, Type::U8, 0);
        let mut operation = Operation::begin(member, peers, call, watch, yields)?;
        let outcome = operation.lla2a(send, recv).await;
        operation.end(outcome)
    }
}

impl<W: Window, P: Choice, T: Watch> Operation<'_, W, P, T> {
    async fn lla2a<'a>(
        &mut self,
        send: impl Fn(usize) -> &'a [u8],
        mut recv: impl FnMut(usize, &[u8]),
    ) -> Outcome<(), W> {
        let (rank, ranks) = (self.member.rank, self.member.ranks);
        for peer in others(rank, ranks) {
            let Some((writer, _)) = &mut self.peer(peer).lla2a else {
                return Err(self.corrupt(peer));
            };
            let message = send(peer);
            writer.write(message).map_err(|error| self.broken(peer, error))?;
            self.member.payload += message.len() as u64;
            self.peer(peer).agreement.partner = false;
        }
        for peer in 0..ranks {
            if peer == rank {
                recv(rank, send(rank));
                continue;
            }
            let len = loop {
                match self.try_line(peer)? {
                    Some(len) => break len,
                    None => self.pause(peer).await?,
                }
            };
            recv(peer, &self.member.stage.0[..len]);
        }
        Ok(())
    }

    /// Reads `peer`'s message of this epoch into the stage, and returns its length.
    fn try_line(&mut self, peer: usize) -> Outcome<Option<usize>, W> {
        for _ in 0..=self.spins {
            let slots = &mut self.peers[lane_index(self.member.rank, peer)].lla2a;
            let Some((_, reader)) = slots else { break };
            let read = reader.try_read(&mut self.member.stage.0);
            let read = read.map_err(|error| self.broken(peer, error))?;
            if read.is_some() {
                self.made_progress();
                return Ok(read);
            }
            core::hint::spin_loop();
        }
        Ok(None)
    }
}
