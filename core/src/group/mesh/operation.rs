//! An operation in progress: sending to a peer, and receiving from one.
//!
//! No call here blocks for long. The caller repeats one until it succeeds, and
//! [pauses](Operation::pause) in between.

use super::record::Answer;
use super::stall::Stall;
use super::{Aligned, Member, OPENING, Peer, Phase, Refused, STAGE};
use crate::group::agree::Agreement;
use crate::group::layout::lane_index;
use crate::group::{Call, Error, State, Watch};
use crate::wait::{Stop, Wait};
use crate::window::{READ_AHEAD, Window};
use crate::{protocol::Choice, word};
use core::ops::Range;

/// Why an operation stops. A [`Failure`](crate::group::Failure) is large, so it stays in the
/// [`Member`].
pub(in crate::group) enum Halt<E> {
    Window(E),
    Failed,
    WatchFailed,
}

impl<E> From<E> for Halt<E> {
    fn from(error: E) -> Self {
        Self::Window(error)
    }
}

pub(in crate::group) type Outcome<T, W> = Result<T, Halt<<W as Window>::Error>>;

/// Has a link's blocking call poll this many more times, and then give up.
pub(super) struct Spin(pub u32);

impl Wait for Spin {
    #[inline(always)]
    fn pause(&mut self, _: u32) -> Result<(), Stop> {
        Err(Stop::Timeout)
    }

    #[inline(always)]
    fn spins(&self) -> u32 {
        self.0
    }
}

/// An operation in progress. Dropping it before its [end](Operation::end) ends the group.
pub(in crate::group) struct Operation<'a, W: Window, P, T> {
    pub member: &'a mut Member<W>,
    pub peers: &'a mut [Peer<W, P>],
    pub(super) watch: &'a mut T,
    /// Whether a pause returns to the caller.
    pub(super) yields: bool,
    /// How many more times a receive polls before it gives up.
    pub spins: u32,
    /// Whether this rank hears of some peers only through others.
    pub relayed: bool,
    /// Whether the last attempt that failed lacked credit, and not data.
    pub lacks_credit: bool,
    /// The wait since the last attempt that succeeded.
    pub(super) stall: Stall,
    /// What this rank last told a roll call.
    pub(super) answered: Option<Answer>,
    /// The bytes of the next message that [`Operation::try_recv_blocks`] has handed out.
    handed_out: usize,
}

impl<'a, W: Window, P: Choice, T: Watch> Operation<'a, W, P, T> {
    /// Gives `call` the next number and begins it, with every peer as a partner.
    #[inline]
    pub(in crate::group) fn begin(
        member: &'a mut Member<W>,
        peers: &'a mut [Peer<W, P>],
        call: Call,
        watch: &'a mut T,
        yields: bool,
    ) -> Result<Self, Error<W::Error>> {
        if !matches!(member.phase, Phase::Idle) {
            return Err(Error::Failed(member.abandon(peers)));
        }
        let mut number = member.call.number() + 1;
        if member.refused.count != 0 {
            number += member.refused.skipped_by(call.op());
            member.refused = Refused::default();
        }
        let operation = Self::numbered(member, peers, call.numbered(number), watch, yields);
        operation.member.show_call().map_err(Error::window)?;
        Ok(operation)
    }

    /// Begins `call`, which has its number, on an idle `member`. Debuggers are not shown it.
    #[inline(always)]
    pub(in crate::group) fn numbered(
        member: &'a mut Member<W>,
        peers: &'a mut [Peer<W, P>],
        call: Call,
        watch: &'a mut T,
        yields: bool,
    ) -> Self {
        member.call = call;
        member.phase = Phase::Busy;
        for peer in &mut *peers {
            peer.agreement = Agreement::new(call);
        }
        Self {
            member,
            peers,
            spins: if yields { 0 } else { watch.spins() },
            watch,
            yields,
            relayed: false,
            lacks_credit: false,
            stall: Stall::NONE,
            answered: None,
            handed_out: 0,
        }
    }

    /// Ends the operation with `outcome`. Any error ends the group.
    #[inline(always)]
    pub(in crate::group) fn end<R>(
        &mut self,
        outcome: Outcome<R, W>,
    ) -> Result<R, Error<W::Error>> {
        match outcome {
            Ok(result) => {
                self.member.phase = Phase::Idle;
                self.member.show(State::Idle).map(|()| result).map_err(Error::window)
            }
            Err(halt) => {
                let failure = self.member.abandon(self.peers);
                Err(match halt {
                    Halt::Window(error) => Error::window(error),
                    Halt::WatchFailed => crate::Error::WatchFailed.into(),
                    Halt::Failed => Error::Failed(failure),
                })
            }
        }
    }

    #[inline(always)]
    pub(in crate::group) fn peer(&mut self, rank: usize) -> &mut Peer<W, P> {
        &mut self.peers[lane_index(self.member.rank, rank)]
    }

    /// Notes that an attempt has succeeded, which starts the deadline anew.
    #[inline(always)]
    pub(in crate::group) fn made_progress(&mut self) {
        self.stall = Stall::NONE;
    }

    /// Sends `data`, which fits a message, behind the call if that is owed. Empty data is not sent.
    #[inline]
    pub(in crate::group) fn try_send(&mut self, to: usize, data: &[u8]) -> Outcome<bool, W> {
        let Member { rank, message_size, stage: Aligned(stage), .. } = &mut *self.member;
        let Peer { tx, agreement, .. } = &mut self.peers[lane_index(*rank, to)];
        let mut rest = data;
        while agreement.owes_call || !rest.is_empty() {
            let sent = if agreement.owes_call {
                let fits = Call::SIZE + rest.len() <= OPENING.min(*message_size);
                let inline_data = if fits { rest } else { &[] };
                if inline_data.len() < rest.len() {
                    tx.windows().1.expect_more();
                }
                stage[..Call::SIZE].copy_from_slice(&agreement.call.to_bytes());
                stage[Call::SIZE..][..inline_data.len()].copy_from_slice(inline_data);
                tx.try_send(&stage[..Call::SIZE + inline_data.len()])
                    .map(|sent| sent.then_some(inline_data.len()))
            } else {
                tx.try_send(rest).map(|sent| sent.then_some(rest.len()))
            };
            match sent {
                Ok(Some(len)) => {
                    agreement.owes_call = false;
                    rest = &rest[len..];
                }
                Ok(None) => {
                    self.lacks_credit = true;
                    return Ok(false);
                }
                Err(error) => return Err(self.broken(to, error)),
            }
        }
        self.member.payload += data.len() as u64;
        self.made_progress();
        Ok(true)
    }

    /// Consumes the next message into `buf`, or else into the stage, and returns its length.
    #[inline(always)]
    fn try_recv_message(
        &mut self,
        from: usize,
        buf: Option<&mut [u8]>,
    ) -> Outcome<Option<usize>, W> {
        let buf = buf.unwrap_or(&mut self.member.stage.0);
        let rx = &mut self.peers[lane_index(self.member.rank, from)].rx;
        let received = match self.spins {
            0 => rx.try_recv(buf),
            spins => rx.recv(buf, &mut Spin(spins)).map(Some),
        };
        self.note_receive(from, received)
    }

    /// Notes whether a receive from the rank `from` succeeded, has to wait, or ends the operation.
    #[inline(always)]
    fn note_receive<R>(
        &mut self,
        from: usize,
        received: Result<Option<R>, crate::Error<W::Error>>,
    ) -> Outcome<Option<R>, W> {
        match received {
            Ok(Some(result)) => {
                self.made_progress();
                Ok(Some(result))
            }
            Ok(None) | Err(crate::Error::Timeout(_)) => {
                self.lacks_credit = false;
                Ok(None)
            }
            Err(error) => Err(self.broken(from, error)),
        }
    }

    /// Receives and compares the peer's call if that is expected. Returns where in the stage the
    /// data lies that came with it.
    #[inline(always)]
    pub(in crate::group) fn try_recv_call(
        &mut self,
        from: usize,
    ) -> Outcome<Option<Range<usize>>, W> {
        if !self.peer(from).agreement.expects_call {
            return Ok(Some(0..0));
        }
        let Some(len) = self.try_recv_message(from, None)? else { return Ok(None) };
        if len < Call::SIZE {
            return Err(self.corrupt(from));
        }
        self.compare(from, Call::from_bytes(&self.member.stage.0))?;
        self.peer(from).agreement.expects_call = false;
        Ok(Some(Call::SIZE..len))
    }

    /// Receives data of any length that the stage can hold, and returns where in it that lies.
    pub(in crate::group) fn try_recv_staged(
        &mut self,
        from: usize,
    ) -> Outcome<Option<Range<usize>>, W> {
        match self.try_recv_call(from)? {
            Some(inline_data) if inline_data.is_empty() => {
                Ok(self.try_recv_message(from, None)?.map(|len| 0..len))
            }
            inline_data => Ok(inline_data),
        }
    }

    /// Receives exactly `buf`'s worth of data. For none, it does nothing.
    #[inline]
    pub(in crate::group) fn try_recv(&mut self, from: usize, buf: &mut [u8]) -> Outcome<bool, W> {
        let len = buf.len();
        if len == 0 {
            return Ok(true);
        }
        match self.try_recv_call(from)? {
            None => Ok(false),
            Some(inline_data) if inline_data.len() == len => {
                buf.copy_from_slice(&self.member.stage.0[inline_data]);
                Ok(true)
            }
            Some(inline_data) if inline_data.is_empty() => {
                match self.try_recv_message(from, Some(buf))? {
                    Some(received) if received != len => Err(self.corrupt(from)),
                    received => Ok(received.is_some()),
                }
            }
            Some(_) => Err(self.corrupt(from)),
        }
    }

    /// Receives exactly `len` bytes, and gives each block and its offset to `work` as it arrives.
    ///
    /// After it has returned `false`, the next receive must be the same again.
    #[inline]
    pub(in crate::group) fn try_recv_blocks(
        &mut self,
        from: usize,
        len: usize,
        mut work: impl FnMut(usize, &[u8]),
    ) -> Outcome<bool, W> {
        if len == 0 {
            return Ok(true);
        }
        match self.try_recv_call(from)? {
            None => Ok(false),
            Some(inline_data) if inline_data.len() == len => {
                work(0, &self.member.stage.0[inline_data]);
                Ok(true)
            }
            Some(inline_data) if inline_data.is_empty() => {
                let received = self.hand_out_blocks(from, len, &mut work);
                Ok(self.note_receive(from, received)?.is_some())
            }
            Some(_) => Err(self.corrupt(from)),
        }
    }

    #[inline(never)]
    fn hand_out_blocks(
        &mut self,
        from: usize,
        len: usize,
        work: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<Option<()>, crate::Error<W::Error>> {
        /// The widest partial result. Part of a block is cut down to whole ones.
        const WIDEST: usize = size_of::<i128>();

        let rx = &mut self.peers[lane_index(self.member.rank, from)].rx;
        let mut spins = self.spins;
        let message =
            if spins == 0 { rx.try_incoming()? } else { Some(rx.incoming(&mut Spin(spins))?) };
        let Some(mut message) = message else { return Ok(None) };
        if message.len() != len {
            return Err(crate::Error::TooLong { len: message.len(), room: len });
        }
        let mut prefetched = self.handed_out;
        while self.handed_out < len {
            // The next blocks cross while this one is worked on.
            if crate::simd::reads_ahead()
                && let Some((inbox, start)) = message.raw()
                && let Some(ram) = inbox.as_ram()
            {
                let ahead = len.min(self.handed_out + READ_AHEAD);
                (prefetched..ahead).step_by(64).for_each(|at| ram.prefetch(start + at));
                prefetched = ahead;
            }
            let block =
                word::range_mut(&mut self.member.stage.0, 0, STAGE.min(len - self.handed_out));
            let read = message.try_read(self.handed_out, block)?;
            match if read == block.len() { read } else { read - read % WIDEST } {
                0 if spins == 0 => return Ok(None),
                0 => {
                    core::hint::spin_loop();
                    spins -= 1;
                }
                read => {
                    work(self.handed_out, &block[..read]);
                    self.handed_out += read;
                }
            }
        }
        if !message.try_release()? {
            return Ok(None);
        }
        self.handed_out = 0;
        Ok(Some(()))
    }
}

impl<W: Window, P, T> Drop for Operation<'_, W, P, T> {
    /// Tells the peers of an operation whose future was dropped, or whose callback panicked.
    #[inline(always)]
    fn drop(&mut self) {
        if matches!(self.member.phase, Phase::Busy) {
            self.member.abandon(self.peers);
        }
    }
}

/// The ranks other than `rank`, from the next one on, so that not all write to one rank at once.
#[inline]
pub(in crate::group) fn others(rank: usize, ranks: usize) -> impl Iterator<Item = usize> {
    (rank + 1..ranks).chain(0..rank)
}
