//! An echo on `line` with no control block, written from `docs/wire-format.md`, and bugs for it.
//!
//! It shares neither code nor constants with the library. It runs in step with its peer, so it
//! needs no barriers.

use dataflag::window::{Ram, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    WrongSession,
    ReadyAtOnce,
    KeepsClose,
    FlipsBit,
    ScrubsOnlyBlock0,
    SkipsLastSlot,
    CreditsAhead,
    OwesOddCredit,
    SkipsWash,
    ChecksOnlyOuterBlocks,
    ForgetsEarlyBlocks,
    ForgetsReversedBlocks,
    TakesAnySlot,
    ComparesLengths,
    TakesAnyFlag,
    DropsOneLength,
    FearsAllOnes,
    OverrunsCredit,
    CountsCreditWrites,
    TakesForeignCredit,
    TakesCreditAhead,
    CreditNeverWraps,
    KeepsNonce,
    DeafAfterReady,
    ReadsHeaderOnce,
    EpochReachesOnes,
    NoScrubAtWrap,
    HeedsAnyAbort,
    ClosesAtOnce,
    IgnoresAbort,
    TruncatesLength,
    WritesPastRing,
}

const HELLO: usize = 256;
const TERMS: usize = 260;
const ECHO: usize = 264;
const AGREED: usize = 268;
const READY: usize = 272;
const CLOSE: usize = 276;
const ABORT: usize = 280;
const CREDIT: usize = 384;
const RING: usize = 512;

fn fold(hash: u32, word: u32) -> u32 {
    let mixed = (hash ^ word).wrapping_mul(0x9E37_79B1);
    mixed ^ mixed >> 15
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Header,
    Agreement,
    Wash,
    Ready,
    Attached,
}

/// What a session keeps.
#[derive(Default)]
struct Counts {
    consumed: u64,
    sent: u64,
    pending: u16,
    last_credit: u32,
    /// The words of a reply that waits for credit, and its length.
    owed: Option<(Vec<u32>, u32)>,
}

pub(crate) struct Peer {
    inbox: Ram<'static>,
    outbox: Ram<'static>,
    unordered: bool,
    bug: Option<Bug>,
    step: Step,
    header: [u32; 16],
    nonce: u32,
    session: u32,
    /// `HELLO`, `TERMS` and `AGREED`, as they were at step 2.
    answered: Option<[u32; 3]>,
    counts: Counts,
}

impl Peer {
    pub(crate) fn new(
        inbox: Ram<'static>,
        outbox: Ram<'static>,
        unordered: bool,
        bug: Option<Bug>,
    ) -> Self {
        let (step, header, counts) = Default::default();
        let answered = None;
        Self { inbox, outbox, unordered, bug, step, header, nonce: 1, session: 0, answered, counts }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn load(&self, at: usize) -> u32 {
        self.inbox.load(at).unwrap()
    }

    fn tell(&self, at: usize, word: u32) {
        self.outbox.store(at, word).unwrap();
    }

    fn slots(&self) -> u64 {
        self.header[4].into()
    }

    fn blocks(len: u32) -> usize {
        len.div_ceil(56).max(1) as usize
    }

    fn block_at(&self, message: u64, block: usize) -> usize {
        RING + ((message % self.slots()) as usize * Self::blocks(self.header[5]) + block) * 64
    }

    fn ring_end(&self) -> usize {
        self.block_at(self.slots() - 1, Self::blocks(self.header[5]))
    }

    fn cycle(&self) -> u64 {
        (1 << (self.header[6] >> 16)) - 2 + u64::from(self.has(Bug::EpochReachesOnes))
    }

    fn epoch(&self, message: u64) -> u32 {
        ((u64::from(self.header[7]) - 1 + message) % self.cycle() + 1) as u32
    }

    fn scrub(&self, message: u64) {
        let blocks = if self.has(Bug::ScrubsOnlyBlock0) { 1 } else { Self::blocks(self.header[5]) };
        for block in 0..blocks {
            self.inbox.store(self.block_at(message, block) + 60, 0).unwrap();
        }
    }

    pub(crate) fn step(&mut self) {
        if self.step == Step::Attached {
            self.reply();
            if self.counts.owed.is_none() {
                self.receive();
            }
            self.look_for_an_end();
        } else {
            self.shake_hands();
        }
    }

    fn shake_hands(&mut self) {
        let header: [u32; 16] = std::array::from_fn(|index| self.load(index * 4));
        let stuck = self.has(Bug::ReadsHeaderOnce) && self.header[0] != 0;
        if header != self.header && !stuck {
            self.header = header;
            self.step = Step::Header;
        }
        let digest = self.header[2..15].iter().fold(self.header[0], |hash, &word| fold(hash, word));
        if self.header[0].to_le_bytes() != *b"DFLG" || self.header[15] != fold(digest, header[1]) {
            return;
        }
        if self.step == Step::Header {
            self.nonce += u32::from(!self.has(Bug::KeepsNonce));
            self.answered = None;
        }
        if self.step == Step::Ready && self.load(READY) == self.session {
            self.counts = Counts::default();
            self.step = Step::Attached;
            return;
        }
        let seen = [HELLO, TERMS, AGREED].map(|at| self.load(at));
        if self.step == Step::Ready && self.has(Bug::DeafAfterReady) {
            return;
        }
        if self.answered.replace(seen) != Some(seen) {
            self.greet(digest);
        }
        if self.step == Step::Agreement && self.load(ECHO) == self.nonce && seen[2] == self.session
        {
            if !self.has(Bug::KeepsClose) {
                self.tell(CLOSE, 0);
            }
            self.tell(ABORT, 0);
            if self.unordered {
                self.outbox.fill(CREDIT, self.ring_end() - CREDIT, self.session).unwrap();
            }
            self.step = Step::Wash;
        }
        let first = if self.has(Bug::SkipsWash) { RING } else { CREDIT };
        let mut area = (first..self.ring_end()).step_by(4);
        if self.step == Step::Wash
            && (!self.unordered || area.all(|at| self.load(at) == self.session))
        {
            self.inbox.store(CREDIT, 0).unwrap();
            (0..self.slots() - u64::from(self.has(Bug::SkipsLastSlot))).for_each(|n| self.scrub(n));
            self.tell(READY, self.session);
            self.step = Step::Ready;
        }
    }

    fn greet(&mut self, digest: u32) {
        let terms = if self.unordered { 0x4000_0404 } else { 0x4000_2020 };
        let mut sides = [fold(self.load(HELLO), self.load(TERMS)), fold(self.nonce, terms)];
        if self.has(Bug::WrongSession) {
            sides.reverse();
        }
        self.session = fold(fold(digest, sides[0]), sides[1]) >> 2 | 1 << 30;
        self.tell(TERMS, terms);
        self.tell(HELLO, self.nonce);
        self.tell(ECHO, self.load(HELLO));
        self.tell(AGREED, self.session);
        if self.has(Bug::ReadyAtOnce) {
            self.tell(READY, self.session);
        }
        self.step = Step::Agreement;
    }

    /// Whether `block` of `message`, which has `len` bytes, passes for having arrived.
    fn has_arrived(&self, message: u64, block: usize, len: u32) -> bool {
        let at = self.block_at(message, block);
        let inner = block != 0 && block + 1 != Self::blocks(len);
        match self.bug {
            Some(Bug::ChecksOnlyOuterBlocks) if inner => true,
            Some(Bug::TakesAnyFlag) if block != 0 => self.load(at + 60) != 0,
            Some(Bug::ComparesLengths) if self.load(at + 56) != len => false,
            Some(Bug::FearsAllOnes) if self.load(at) == u32::MAX => false,
            _ => self.load(at + 60) == self.epoch(message),
        }
    }

    fn receive(&mut self) {
        let mut message = self.counts.consumed;
        let announced = |message| self.load(self.block_at(message, 0) + 60) == self.epoch(message);
        if self.has(Bug::TakesAnySlot) && !announced(message) {
            message += 1;
        }
        if !announced(message) {
            let arrived = |block| self.has_arrived(message, block, 0);
            let last_came_first = arrived(Self::blocks(self.header[5]) - 1) && !arrived(1);
            if self.has(Bug::ForgetsEarlyBlocks)
                || self.has(Bug::ForgetsReversedBlocks) && last_came_first
            {
                self.scrub(message);
            }
            return;
        }
        let mut len = self.load(self.block_at(message, 0) + 56);
        if self.has(Bug::TruncatesLength) {
            len &= 0xFFFF;
        }
        if len > self.header[5] {
            self.tell(ABORT, self.session + 7);
            self.step = Step::Header;
            return;
        }
        if !(0..Self::blocks(len)).all(|block| self.has_arrived(message, block, len)) {
            return;
        }
        let word = |index: usize| self.load(self.block_at(message, index / 14) + index % 14 * 4);
        self.counts.owed = Some(((0..Self::blocks(len) * 14).map(word).collect(), len));
        if u64::from(self.epoch(message)) + self.slots() > self.cycle()
            && !self.has(Bug::NoScrubAtWrap)
        {
            self.scrub(message);
        }
        self.counts.consumed += 1;
        let count = match self.bug {
            Some(Bug::CreditsAhead) => self.counts.consumed + 1,
            Some(Bug::OwesOddCredit) if self.counts.consumed > 8 => self.counts.consumed & !1,
            Some(Bug::CreditNeverWraps) => self.counts.consumed,
            _ => self.counts.consumed % 65536,
        };
        self.tell(CREDIT, self.session + count as u32);
    }

    fn read_credit(&mut self) {
        let word = self.load(CREDIT);
        let count = word.wrapping_sub(self.session);
        let pending = (self.counts.sent as u16).wrapping_sub(count as u16);
        let changed = std::mem::replace(&mut self.counts.last_credit, word) != word;
        let before = self.counts.pending;
        self.counts.pending = match self.bug {
            Some(Bug::TakesForeignCredit) if word != 0 => before.min(pending),
            _ if count >= 65536 => before,
            Some(Bug::CountsCreditWrites) => before.saturating_sub(changed.into()),
            Some(Bug::TakesCreditAhead) => (pending as i16).max(0) as u16,
            _ => before.min(pending),
        };
    }

    fn reply(&mut self) {
        self.read_credit();
        let room = self.slots() + u64::from(self.has(Bug::OverrunsCredit));
        if u64::from(self.counts.pending) >= room {
            return;
        }
        let Some((mut words, mut len)) = self.counts.owed.take() else { return };
        words[0] ^= u32::from(self.has(Bug::FlipsBit));
        len -= u32::from(self.has(Bug::DropsOneLength) && len == 99);
        for (block, payload) in words.chunks(14).enumerate() {
            let at = self.block_at(self.counts.sent, block);
            let flag = [len, self.epoch(self.counts.sent)];
            for (index, &word) in payload.iter().chain(&flag).enumerate() {
                self.tell(at + index * 4, word);
            }
        }
        if self.has(Bug::WritesPastRing) {
            self.tell(self.ring_end(), 0);
        }
        self.counts.sent += 1;
        self.counts.pending += 1;
    }

    fn look_for_an_end(&mut self) {
        let (close, abort) = (self.load(CLOSE), self.load(ABORT));
        let closed = match self.bug {
            Some(Bug::ClosesAtOnce) => close.wrapping_sub(self.session) < 65536,
            _ => close == self.session + self.counts.consumed as u16 as u32,
        };
        let aborted = match self.bug {
            Some(Bug::HeedsAnyAbort) => abort != 0,
            Some(Bug::IgnoresAbort) => false,
            _ => abort.wrapping_sub(self.session) < 256,
        };
        if closed && self.counts.owed.is_none() {
            self.tell(CLOSE, self.session + self.counts.sent as u16 as u32);
            self.step = Step::Header;
        } else if aborted || self.load(AGREED) != self.session {
            self.step = Step::Header;
        }
    }
}
