//! Tests that look for torn and reordered writes on the real path between a link's two ends.
//!
//! One end is the [`Tester`], as `dataflag qualify` is, and the other a [`Peer`] that follows its
//! commands. In each test one of them writes ever larger numbers, and the other looks for a word
//! that is *older* than one that it read before. A slow or interrupted reader cannot cause that.
//!
//! The tests take the place of a session: they overwrite the first 512 B of each inbox's slots.

use crate::window::Window;
use crate::wire::qualify::{
    AREA, COMMAND, COUNT_BITS, MARK, NUMBER_MASK, READ, REPLY, SERIAL_SHIFT, WRITE,
};
use crate::{block, word};

/// The most writes or reads between two looks at the command or the clock.
const BURST: u32 = 32;

/// A promise that a test can refute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Promise {
    /// One aligned write becomes visible whole.
    Atomic,
    /// A block's payload is visible before its flag, given the cheap barrier.
    Ordered,
    /// A block's payload is visible before its flag, given the strongest barrier.
    Fenced,
}

impl Promise {
    /// The promise's name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Atomic => "atomic",
            Self::Ordered => "ordered",
            Self::Fenced => "fenced",
        }
    }
}

/// A promise, at one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(hidden)]
pub struct Test(u32);

impl Test {
    /// Every test, in the order in which they must run: from 4 B to 512 B.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..22).map(Self)
    }

    /// What it tries to refute.
    pub const fn promise(self) -> Promise {
        match (self.0, self.0 % 3) {
            (0, _) | (_, 1) => Promise::Atomic,
            (_, 2) => Promise::Ordered,
            _ => Promise::Fenced,
        }
    }

    /// The bytes of its block.
    pub const fn width(self) -> usize {
        let doublings = self.0.div_ceil(3);
        if doublings < 7 { 4 << doublings } else { block::MAX_SIZE }
    }
}

/// What the reader of a test saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(hidden)]
pub struct Tally {
    /// How many different writes it caught.
    pub samples: u32,
    /// How many of them broke the promise.
    pub violations: u32,
}

/// One end's part in one test.
#[derive(Debug)]
struct Run {
    test: Test,
    steps: u32,
    last_seen: u32,
    last_violation: u32,
    tally: Tally,
}

impl Run {
    const fn new(test: Test) -> Self {
        Self {
            test,
            steps: 0,
            last_seen: 0,
            last_violation: 0,
            tally: Tally { samples: 0, violations: 0 },
        }
    }

    fn write<W: Window>(&mut self, outbox: &W) -> Result<(), W::Error> {
        let width = self.test.width();
        // Fill all blocks first, so the writes go back to back and a reader often overlaps one.
        let mut blocks = [0; 2 * block::MAX_SIZE];
        let blocks = word::range_mut(&mut blocks, 0, width * BURST as usize);
        for block in blocks.chunks_mut(width.max(4)) {
            // The count stops at its end: one that wrapped would look older.
            self.steps = (self.steps + 1).min((1 << COUNT_BITS) - 1);
            let value = match width {
                // Four equal bytes, and less than any later test's values.
                4 => (self.steps % 3 + 1) * 0x0101_0101,
                _ => self.test.0 << COUNT_BITS | self.steps,
            };
            block.as_chunks_mut().0.fill(value.to_le_bytes());
        }
        let promise = self.test.promise();
        for block in blocks.chunks(width.max(4)) {
            if promise == Promise::Atomic {
                outbox.write(AREA, block)?;
                continue;
            }
            let (payload, flag) = word::split(block, width - 4);
            outbox.write(AREA, payload)?;
            // The barrier under test: payload before flag. Pairs with the acquire in `sample`.
            if promise == Promise::Ordered { outbox.release() } else { outbox.fence() }?;
            outbox.store(AREA + payload.len(), word::from_bytes(flag))?;
        }
        outbox.notify()
    }

    fn read<W: Window>(&mut self, inbox: &W) -> Result<(), W::Error> {
        let mut block = [0; block::MAX_SIZE];
        for _ in 0..BURST {
            self.steps = self.steps.wrapping_add(1);
            let (value, broken) = self.sample(inbox, &mut block)?;
            if value == word::ONES || value == 0 {
                continue;
            }
            if value != self.last_seen {
                self.last_seen = value;
                self.tally.samples += 1;
            }
            if broken && value != self.last_violation {
                self.last_violation = value;
                self.tally.violations += 1;
            }
        }
        Ok(())
    }

    /// Looks once. Returns the write that it caught, or zero, and whether that broke the promise.
    fn sample<W: Window>(&self, inbox: &W, block: &mut [u8]) -> Result<(u32, bool), W::Error> {
        let last = self.test.width() - 4;
        // Each load comes before every later read. Pairs with the barrier under test, in `write`.
        let load = |at| inbox.load(AREA + at).and_then(|value| inbox.acquire().map(|()| value));
        let current = |value: u32| if value >> COUNT_BITS == self.test.0 { value } else { 0 };
        if last == 0 {
            let value = load(0)?;
            return Ok((value, value != value.rotate_left(8)));
        }
        if self.test.promise() != Promise::Atomic {
            let flag = current(load(last)?);
            let payload = word::range_mut(block, 0, last);
            inbox.read(AREA, payload)?;
            return Ok((flag, payload.chunks_exact(4).any(|bytes| word::from_bytes(bytes) < flag)));
        }
        // Read forwards and then backwards, since the parts of a write may land in any order.
        let middle = self.steps.wrapping_mul(4) as usize & last;
        let mut newest = 0;
        for at in [0, middle, last, middle, 0] {
            let value = load(at)?;
            if value < newest {
                return Ok((newest, true));
            }
            newest = current(value);
        }
        Ok((newest, false))
    }
}

/// The check word of a reply. It proves the reply whole and fresh in any order of arrival.
const fn reply_check(command: u32, tally: Tally) -> u32 {
    word::fold(word::fold(word::fold(MARK, command), tally.samples), tally.violations)
}

fn clear<W: Window>(inbox: &W) -> Result<(), W::Error> {
    inbox.fill(AREA, block::MAX_SIZE, 0)?;
    // Finish clearing before the next command or reply lets the other end write here. No barrier
    // pairs with this: that end writes only in answer to what it has read.
    inbox.complete()
}

/// The end that cooperates. Firmware steps it whenever its link is idle or not yet attached.
///
/// ```
/// use dataflag_core::link::{self, Layout, Side};
/// use dataflag_core::window::Memory;
/// use dataflag_core::{protocol::Protocol, qualify::Peer};
///
/// const LAYOUT: Layout = Layout::new(Protocol::LINE, 4, 256);
/// static MEMORY: Memory<{ LAYOUT.window_size() }> = Memory::new();
/// link::format(&MEMORY.window(), &LAYOUT)?;
///
/// let inbox = |side| link::inbox(&MEMORY.window(), side);
/// let mut peer = Peer::new(inbox(Side::B)?, inbox(Side::A)?);
/// if peer.step()? {
///     while peer.step()? {}
///     // The former session is over: attach again.
/// }
/// # Ok::<(), dataflag_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Peer<W> {
    inbox: W,
    outbox: W,
    command: u32,
    run: Run,
}

impl<W: Window> Peer<W> {
    /// A peer that reads `inbox`, and writes `outbox`, the tester's inbox. Nothing is accessed yet.
    pub const fn new(inbox: W, outbox: W) -> Self {
        Self { inbox, outbox, command: 0, run: Run::new(Test(0)) }
    }

    /// Does a short burst of what a tester asks, and says whether one asks anything.
    ///
    /// It needs 1 KiB of stack. If no tester asks, it costs one read. Once it has returned `true`,
    /// leave the link alone and keep calling it. It returns `false` again when the tester has
    /// finished, or when another end attaches in the tester's place.
    pub fn step(&mut self) -> Result<bool, W::Error> {
        let command = self.inbox.load(COMMAND)?;
        if command >> 24 != MARK >> 24 {
            self.command = 0;
            return Ok(false);
        }
        if command != self.command {
            let tally =
                core::mem::replace(&mut self.run, Run::new(Test(command & NUMBER_MASK))).tally;
            self.command = command;
            if command & (READ | WRITE) == 0 {
                clear(&self.inbox)?;
            }
            self.outbox.store(REPLY, tally.samples)?;
            self.outbox.store(REPLY + 4, tally.violations)?;
            self.outbox.store(REPLY + 8, reply_check(command, tally))?;
            self.outbox.notify()?;
        }
        match command & (READ | WRITE) {
            READ => self.run.read(&self.inbox)?,
            WRITE => self.run.write(&self.outbox)?,
            _ => {}
        }
        Ok(true)
    }
}

/// The end that leads. It never blocks, and the caller decides how long a test runs.
///
/// ```
/// use dataflag_core::qualify::{Peer, Test, Tester};
/// use dataflag_core::window::Memory;
///
/// let (a, b) = (Memory::<1024>::new(), Memory::<1024>::new());
/// let mut tester = Tester::new(a.window(), b.window(), 7)?;
/// let mut peer = Peer::new(b.window(), a.window());
/// peer.step()?;
/// assert!(tester.answer()?.is_some(), "the peer is there");
///
/// tester.start(Test::all().last().unwrap(), true)?;
/// for _ in 0..10 {
///     tester.step()?;
///     peer.step()?;
/// }
/// tester.stop()?;
/// peer.step()?;
/// assert_eq!(tester.answer()?.map(|tally| (tally.samples, tally.violations)), Some((10, 0)));
/// tester.finish()?;
/// assert!(!peer.step()?);
/// # Ok::<(), core::convert::Infallible>(())
/// ```
#[derive(Debug)]
#[doc(hidden)]
pub struct Tester<W> {
    inbox: W,
    outbox: W,
    command: u32,
    /// The peer's role in the latest test.
    role: u32,
    run: Run,
}

impl<W: Window> Tester<W> {
    /// Asks the peer to take part. `entropy` tells its answers from those to an earlier tester.
    ///
    /// Both inboxes must be formatted, and no other end may be attached in this one's place.
    pub fn new(inbox: W, outbox: W, entropy: u16) -> Result<Self, W::Error> {
        let command = MARK | u32::from(entropy) << SERIAL_SHIFT;
        let mut tester = Self { inbox, outbox, command, role: READ, run: Run::new(Test(0)) };
        tester.inbox.fill(REPLY, 12, 0)?;
        // Finish clearing before the first command, as in `clear`.
        tester.inbox.complete()?;
        tester.stop()?;
        Ok(tester)
    }

    /// Sends a command under the next serial number.
    fn ask(&mut self, role_and_test: u32) -> Result<(), W::Error> {
        let serial = ((self.command >> SERIAL_SHIFT) as u16).wrapping_add(1);
        self.command = MARK | u32::from(serial) << SERIAL_SHIFT | role_and_test;
        self.outbox.store(COMMAND, self.command)?;
        self.outbox.notify()
    }

    /// Starts a test of this end's writes if `outbound`, and of the peer's otherwise.
    ///
    /// The peer must have [answered](Self::answer) the previous call.
    pub fn start(&mut self, test: Test, outbound: bool) -> Result<(), W::Error> {
        clear(&self.inbox)?;
        self.role = if outbound { READ } else { WRITE };
        self.run = Run::new(test);
        self.ask(self.role | test.0)
    }

    /// Does a short burst of this end's part in the test that is running.
    pub fn step(&mut self) -> Result<(), W::Error> {
        match self.command & (READ | WRITE) {
            READ => self.run.write(&self.outbox),
            WRITE => self.run.read(&self.inbox),
            _ => Ok(()),
        }
    }

    /// Ends the test.
    pub fn stop(&mut self) -> Result<(), W::Error> {
        self.ask(0)
    }

    /// Whether the peer has followed the last call. After [`Tester::stop`], it gives the result.
    pub fn answer(&self) -> Result<Option<Tally>, W::Error> {
        let load = |index: usize| self.inbox.load(REPLY + index * 4);
        let tally = Tally { samples: load(0)?, violations: load(1)? };
        let answered = load(2)? == reply_check(self.command, tally);
        Ok(answered.then_some(if self.role == READ { tally } else { self.run.tally }))
    }

    /// Lets the peer go back to its link.
    pub fn finish(self) -> Result<(), W::Error> {
        self.outbox.store(COMMAND, 0)?;
        self.outbox.notify()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{self, Attach, Config, Layout, Side};
    use crate::{protocol::Protocol, window::Memory};

    /// What a reader makes of a block whose words hold these counts of `test`.
    fn violations(test: Test, counts: [u32; 4]) -> u32 {
        let (memory, mut run) = (Memory::<1024>::new(), Run::new(test));
        for (index, count) in counts.into_iter().enumerate() {
            memory.window().store(AREA + index * 4, test.0 << COUNT_BITS | count).unwrap();
        }
        run.read(&memory.window()).unwrap();
        run.tally.violations
    }

    #[test]
    fn any_old_word_is_a_tear_but_only_an_early_flag_is_a_reordering() {
        let find = |promise| Test::all().find(|t| (t.promise(), t.width()) == (promise, 16));
        let (atomic, ordered) = (find(Promise::Atomic).unwrap(), find(Promise::Ordered).unwrap());
        let blocks = [[2, 2, 2, 2], [2, 2, 1, 1], [2, 1, 2, 2], [1, 1, 1, 2]];
        assert_eq!(blocks.map(|block| violations(atomic, block)), [0, 1, 1, 1]);
        assert_eq!(blocks.map(|block| violations(ordered, block)), [0, 0, 1, 1]);
    }

    #[test]
    fn an_end_that_attaches_frees_the_peer_of_a_tester_that_died() {
        const LAYOUT: Layout = Layout::new(Protocol::Signal, 1, 4);
        let memory = Memory::<{ LAYOUT.window_size() }>::new();
        link::format(&memory.window(), &LAYOUT).unwrap();
        let inbox = |side| memory.window().part(side * LAYOUT.inbox_size(), 1024).unwrap();
        let mut peer = Peer::new(inbox(1), inbox(0));
        assert_eq!(peer.step(), Ok(false));
        Tester::new(inbox(0), inbox(1), 0).unwrap();
        assert_eq!(peer.step(), Ok(true));
        Attach::<_>::new(memory.window(), Side::A, Config::new()).try_connect().unwrap();
        assert_eq!(peer.step(), Ok(false));
    }
}
