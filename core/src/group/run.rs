//! An operation in progress: the steps that every algorithm is made of.
//!
//! A rank's first message to each peer, the *opening*, starts with its [`Call`]. Short data rides
//! behind that, in the same cache line. An operation is over only once every peer's opening has
//! been found to agree, so a rank that disagrees or stays away is known to each of the others.
//!
//! No step blocks. An algorithm repeats a step until it succeeds, and pauses in between.

use super::layout::lane_index;
use super::{Call, Cause, Error, Failure, Op, State, Type, Watch};
use crate::link::{Halves, Receiver, Sender};
use crate::protocol::{Choice, Ll};
use crate::ring::{Reader, Writer};
use crate::wait::{Stop, Wait};
use crate::{Fault, window::Window, word};
use core::ops::Range;

/// The bytes that are copied out of a slot and then worked on, while they are still in the cache.
pub(super) const STAGE: usize = 2048;
/// The bytes of partial results that a rank can hold outside its caller's buffers.
pub(super) const CARRY: usize = 4096;
/// The longest opening. Longer data goes in a message of its own, and is copied once less.
pub(super) const OPENING: usize = Call::SIZE + STAGE;

/// `N` bytes that start a cache line.
#[repr(align(64))]
pub(super) struct Scratch<const N: usize>(pub [u8; N]);

/// What a rank keeps apart from its lanes.
pub(super) struct Member<W> {
    pub inbox: W,
    pub rank: usize,
    pub ranks: usize,
    /// The longest piece of data: a slot's worth of whole elements.
    pub chunk: usize,
    /// The present operation, or the last.
    pub call: Call,
    pub busy: bool,
    pub failure: Option<Failure>,
    /// The bytes of callers' data that have been sent.
    pub payload: u64,
    pub stage: Scratch<OPENING>,
}

/// What a rank keeps for one peer.
pub(super) struct Lane<W, P> {
    pub peer: usize,
    pub tx: Sender<W, P>,
    pub rx: Receiver<W, P>,
    pub session: u32,
    /// Where the peer's failure notice comes, and where this rank's goes.
    pub notices: (W, W),
    /// `None` where `ll` is unsound.
    pub lla2a: Option<(Writer<W, Ll>, Reader<W, Ll>)>,
    /// What the present operation's opening says.
    pub call: Call,
    /// Whether this rank's opening is still to be sent.
    pub owed: bool,
    pub opening: Opening,
    /// What the operation sends to the peer and takes from it, as parts of the caller's buffers.
    pub outgoing: Range<usize>,
    pub incoming: Range<usize>,
    /// The rows of a dispatch whose origins are still to come, once their number is known.
    pub unlisted: Option<Range<usize>>,
}

/// What has become of a peer's opening.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Missing,
    /// It agrees, and is still in its slot.
    Checked,
    Consumed,
}

impl<W: Window, P: Choice> Lane<W, P> {
    pub(super) fn new(
        peer: usize,
        (tx, rx): Halves<W, P>,
        session: u32,
        notices: (W, W),
        lla2a: Option<(Writer<W, Ll>, Reader<W, Ll>)>,
    ) -> Self {
        let (call, owed, opening) = (Call::from_bytes(&[]), false, Opening::Consumed);
        let (outgoing, incoming, unlisted) = (0..0, 0..0, None);
        Self {
            peer,
            tx,
            rx,
            session,
            notices,
            lla2a,
            call,
            owed,
            opening,
            outgoing,
            incoming,
            unlisted,
        }
    }
}

/// Why an operation stops. A [`Failure`] is large, and stays in the [`Member`].
pub(super) enum Halt<E> {
    Window(E),
    Failed,
}

impl<E> From<E> for Halt<E> {
    fn from(error: E) -> Self {
        Self::Window(error)
    }
}

pub(super) type Step<T, W> = Result<T, Halt<<W as Window>::Error>>;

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

/// An operation in progress.
pub(super) struct Run<'a, W: Window, P, T> {
    pub member: &'a mut Member<W>,
    pub lanes: &'a mut [Lane<W, P>],
    pub watch: &'a mut T,
    /// Whether a pause returns to the caller.
    pub yields: bool,
    /// How many more times a step polls before it gives up.
    pub spins: u32,
    /// The pauses since the last step that succeeded.
    pub round: u32,
    /// What ends the operation, unless one more attempt succeeds.
    pub verdict: Option<Stop>,
    /// Whether the last step that failed lacked credit, and not data.
    pub sending: bool,
    /// The bytes of the next message that have been worked on.
    absorbed: usize,
}

impl<'a, W: Window, P: Choice, T: Watch> Run<'a, W, P, T> {
    /// Starts the operation `call`. Its lanes' ranges must have been set, in bytes.
    #[inline(always)]
    pub(super) fn begin(
        (member, lanes): (&'a mut Member<W>, &'a mut [Lane<W, P>]),
        (op, element, call): (Op, Type, Call),
        watch: &'a mut T,
        yields: bool,
    ) -> Result<Self, Error<W::Error>> {
        if member.busy {
            return Err(Error::Failed(member.abandon(lanes)));
        }
        (member.call, member.busy) = (call.after(member.call), true);
        let shift = element.size().trailing_zeros();
        let count = |range: &Range<usize>| (range.len() >> shift) as u64;
        for lane in &mut *lanes {
            lane.call = match op.is_pairwise() {
                true => member.call.between(count(&lane.outgoing), count(&lane.incoming)),
                false => member.call,
            };
            (lane.owed, lane.opening) = (op != Op::Lla2a, Opening::Missing);
        }
        member.announce().map_err(Error::window)?;
        Ok(Self::new(member, lanes, watch, yields))
    }

    /// Goes on with the operation that `member` is busy with.
    #[inline(always)]
    pub(super) fn new(
        member: &'a mut Member<W>,
        lanes: &'a mut [Lane<W, P>],
        watch: &'a mut T,
        yields: bool,
    ) -> Self {
        let spins = if yields { 0 } else { watch.spins() };
        let (round, verdict, sending, absorbed) = (0, None, false, 0);
        Self { member, lanes, watch, yields, spins, round, verdict, sending, absorbed }
    }

    /// Ends the operation with `outcome`. After any error the member stays busy, for good.
    #[inline(always)]
    pub(super) fn end<R>(&mut self, outcome: Step<R, W>) -> Result<R, Error<W::Error>> {
        match outcome {
            Ok(result) => {
                self.member.busy = false;
                self.member.show(State::Idle).map(|()| result).map_err(Error::window)
            }
            Err(halt) => {
                let failure = self.member.abandon(self.lanes);
                Err(match halt {
                    Halt::Window(error) => Error::window(error),
                    Halt::Failed => Error::Failed(failure),
                })
            }
        }
    }

    #[inline(always)]
    pub(super) fn lane(&mut self, peer: usize) -> &mut Lane<W, P> {
        &mut self.lanes[lane_index(self.member.rank, peer)]
    }

    /// Notes whether a step has succeeded, which starts the deadline anew.
    #[inline(always)]
    pub(super) fn progress(&mut self, made: bool) -> bool {
        if made {
            (self.round, self.verdict) = (0, None);
        }
        made
    }

    /// Sends `data`, a chunk at most. Without any, it only sends the opening if that is owed.
    #[inline]
    pub(super) fn try_send(&mut self, peer: usize, data: &[u8]) -> Step<bool, W> {
        let Member { rank, chunk, stage: Scratch(stage), .. } = &mut *self.member;
        let lane = &mut self.lanes[lane_index(*rank, peer)];
        let mut rest = data;
        while lane.owed || !rest.is_empty() {
            let (mut message, mut after) = (rest, &[][..]);
            if lane.owed {
                let fits = Call::SIZE + rest.len() <= OPENING.min(*chunk);
                let rider;
                (rider, after) = word::split(rest, if fits { rest.len() } else { 0 });
                stage[..Call::SIZE].copy_from_slice(&lane.call.to_bytes());
                stage[Call::SIZE..][..rider.len()].copy_from_slice(rider);
                message = &stage[..Call::SIZE + rider.len()];
            }
            match lane.tx.try_send(message) {
                Ok(true) => (lane.owed, rest) = (false, after),
                Ok(false) => {
                    self.sending = true;
                    return Ok(false);
                }
                Err(error) => return Err(self.broken(peer, error)),
            }
        }
        self.member.payload += data.len() as u64;
        Ok(self.progress(true))
    }

    /// Consumes the next message from `peer` into `buf`, or into the stage, and returns its length.
    #[inline(always)]
    fn try_take(&mut self, peer: usize, buf: Option<&mut [u8]>) -> Step<Option<usize>, W> {
        let buf = buf.unwrap_or(&mut self.member.stage.0);
        let rx = &mut self.lanes[lane_index(self.member.rank, peer)].rx;
        let taken = match self.spins {
            0 => rx.try_recv(buf),
            spins => rx.recv(buf, &mut Spin(spins)).map(Some),
        };
        match taken {
            Ok(Some(len)) => {
                self.progress(true);
                Ok(Some(len))
            }
            Ok(None) | Err(crate::Error::Timeout(_)) => {
                self.sending = false;
                Ok(None)
            }
            Err(error) => Err(self.broken(peer, error)),
        }
    }

    /// Consumes `peer`'s opening unless that is done, and returns where in the stage the data lies
    /// that came with it.
    #[inline(always)]
    pub(super) fn try_open(&mut self, peer: usize) -> Step<Option<Range<usize>>, W> {
        if self.lane(peer).opening == Opening::Consumed {
            return Ok(Some(0..0));
        }
        let Some(len) = self.try_take(peer, None)? else { return Ok(None) };
        if len < Call::SIZE {
            return Err(self.corrupt(peer));
        }
        self.check(peer, Call::from_bytes(&self.member.stage.0))?;
        self.lane(peer).opening = Opening::Consumed;
        Ok(Some(Call::SIZE..len))
    }

    /// Fails unless what `peer` has called agrees with this rank's call.
    #[inline(always)]
    pub(super) fn check(&mut self, peer: usize, theirs: Call) -> Step<(), W> {
        match theirs == self.lane(peer).call.mirrored() {
            true => Ok(()),
            false => Err(self.blame(peer, Cause::Disagrees(theirs))),
        }
    }

    /// Receives data of any length that the stage can hold, and returns where in it that lies.
    pub(super) fn try_stage(&mut self, peer: usize) -> Step<Option<Range<usize>>, W> {
        match self.try_open(peer)? {
            Some(rider) if rider.is_empty() => Ok(self.try_take(peer, None)?.map(|len| 0..len)),
            rider => Ok(rider),
        }
    }

    /// Receives exactly `buf`'s worth of data. For none, it does nothing.
    #[inline]
    pub(super) fn try_recv(&mut self, peer: usize, buf: &mut [u8]) -> Step<bool, W> {
        if buf.is_empty() {
            return Ok(true);
        }
        let Some(rider) = self.try_open(peer)? else { return Ok(false) };
        if rider.len() == buf.len() {
            buf.copy_from_slice(&self.member.stage.0[rider]);
            return Ok(true);
        }
        let len = buf.len();
        match self.try_take(peer, Some(buf))? {
            None if rider.is_empty() => Ok(false),
            Some(taken) if rider.is_empty() && taken == len => Ok(true),
            _ => Err(self.corrupt(peer)),
        }
    }

    /// Receives exactly `len` bytes, and gives each block and its offset to `work` as it arrives.
    #[inline]
    pub(super) fn try_absorb(
        &mut self,
        peer: usize,
        len: usize,
        mut work: impl FnMut(usize, &[u8]),
    ) -> Step<bool, W> {
        if len == 0 {
            return Ok(true);
        }
        match self.try_open(peer)? {
            None => Ok(false),
            Some(rider) if rider.len() == len => {
                work(0, &self.member.stage.0[rider]);
                Ok(true)
            }
            Some(rider) if rider.is_empty() => match self.absorb_blocks(peer, len, &mut work) {
                Ok(true) => Ok(self.progress(true)),
                Ok(false) | Err(crate::Error::Timeout(_)) => {
                    self.sending = false;
                    Ok(false)
                }
                Err(error) => Err(self.broken(peer, error)),
            },
            Some(_) => Err(self.corrupt(peer)),
        }
    }

    #[inline(never)]
    fn absorb_blocks(
        &mut self,
        peer: usize,
        len: usize,
        work: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<bool, crate::Error<W::Error>> {
        let rx = &mut self.lanes[lane_index(self.member.rank, peer)].rx;
        let mut spins = self.spins;
        let message =
            if spins == 0 { rx.try_incoming()? } else { Some(rx.incoming(&mut Spin(spins))?) };
        let Some(mut message) = message else { return Ok(false) };
        if message.len() != len {
            return Err(crate::Error::TooLong { len: message.len(), room: len });
        }
        while self.absorbed < len {
            let block =
                word::range_mut(&mut self.member.stage.0, 0, STAGE.min(len - self.absorbed));
            let read = message.try_read(self.absorbed, block)?;
            // Part of a block may end in the middle of an element.
            match if read == block.len() { read } else { read & !7 } {
                0 if spins == 0 => return Ok(false),
                0 => {
                    core::hint::spin_loop();
                    spins -= 1;
                }
                read => {
                    work(self.absorbed, &block[..read]);
                    self.absorbed += read;
                }
            }
        }
        let released = message.try_release()?;
        self.absorbed = if released { 0 } else { len };
        Ok(released)
    }

    /// The first peer that this rank's opening cannot be sent to yet.
    #[inline]
    pub(super) fn unopened(&mut self) -> Step<Option<usize>, W> {
        let mut blocked = None;
        for index in 0..self.lanes.len() {
            let Lane { peer, owed, .. } = self.lanes[index];
            if owed && !self.try_send(peer, &[])? {
                blocked = blocked.or(Some(peer));
            }
        }
        Ok(blocked)
    }

    /// The first peer with which openings are still to be exchanged, though no data is.
    #[inline]
    pub(super) fn unheard(&mut self) -> Step<Option<usize>, W> {
        if let Some(peer) = self.unopened()? {
            return Ok(Some(peer));
        }
        for index in 0..self.lanes.len() {
            let peer = self.lanes[index].peer;
            match self.try_open(peer)? {
                None => return Ok(Some(peer)),
                Some(rider) if rider.is_empty() => {}
                Some(_) => return Err(self.corrupt(peer)),
            }
        }
        Ok(None)
    }

    #[cold]
    pub(super) fn corrupt(&mut self, peer: usize) -> Halt<W::Error> {
        self.blame(peer, Cause::Broken(Fault::Corrupt))
    }
}

impl<W: Window, P, T> Drop for Run<'_, W, P, T> {
    /// Tells the peers of an operation whose future was dropped, or whose callback panicked.
    #[inline(always)]
    fn drop(&mut self) {
        if self.member.busy {
            self.member.abandon(self.lanes);
        }
    }
}

/// The ranks other than `rank`, from the next one on, so that not all write to one rank at once.
#[inline(always)]
pub(super) fn others(rank: usize, ranks: usize) -> impl Iterator<Item = usize> {
    (rank + 1..rank + ranks).map(move |peer| if peer < ranks { peer } else { peer - ranks })
}

/// At most `len` of `range`, from `offset` on.
#[inline(always)]
pub(super) fn piece(range: &Range<usize>, offset: usize, len: usize) -> Range<usize> {
    let start = range.end.min(range.start + offset);
    start..range.end.min(start + len)
}
