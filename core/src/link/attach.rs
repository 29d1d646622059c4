//! The handshake that starts a session, and ends any former one.
//!
//! Both ends do the same, in any order, over memory that may hold anything:
//!
//! 1. *Greet*: drain former writes, then write a fresh nonce and this end's terms. Answer whatever
//!    the peer's greeting says with its nonce, and with the session that both greetings hash to.
//! 2. *Agree*: once the peer has answered likewise, it has left any former session and drained its
//!    writes. Where nothing can drain writes, the sender washes the slots with the session instead:
//!    writes to one address keep their order, so a word that shows it has nothing older behind it.
//! 3. *Ready*: empty the own slots, say so, and wait for the peer to say so.

use super::wash;
use super::{Config, Header, Receiver, Refusal, Ring, Sender, Side, Terms};
use super::{half::Half, header::short};
use crate::protocol::{Choice, Protocol};
use crate::wait::{Stop, Wait};
use crate::window::Window;
use crate::wire::link as wire;
use crate::{Awaited, Error, Fault, HeaderError, Setting, Stall, word};
use core::marker::PhantomData;

/// Both halves of an end.
pub type Halves<W, P = Protocol> = (Sender<W, P>, Receiver<W, P>);

/// An end that is attaching.
///
/// After [`Error::Broken`], stop using both halves of the former session and attach again.
/// The [crate's front page](crate) has an example.
///
/// # Errors
/// - [`Error::Header`]: the window is too short, or holds something else. An end that finds it
///   unformatted waits instead.
/// - [`Error::ProtocolMismatch`], [`Error::Mismatch`]: the header is not what this end insists on.
/// - [`Error::Unsound`]: the protocol needs more than either end guarantees.
/// - [`Error::Timeout`], [`Error::Cancelled`]: the wait ended. Call again to go on.
/// - [`Error::Broken`]: the inbox was wiped or went away, or the peer died. Call again to restart.
#[derive(Debug)]
pub struct Attach<W, P = Protocol> {
    inbox: W,
    outbox: W,
    /// Whether `inbox` and `outbox` are the same window, which holds both inboxes.
    one_window: bool,
    side: Side,
    config: Config,
    awaited: Awaited,
    progress: Progress,
    peer: Option<Terms>,
    choice: PhantomData<P>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    /// Zero until this end has greeted.
    nonce: u32,
    /// The digest of the header when it greeted, and the offset of its inbox then.
    digest: u32,
    inbox_at: usize,
    /// The peer's nonce when this end first looked.
    first_hello: u32,
    /// The session that this end last proposed, and the peer's terms and answer at that time.
    session: u32,
    terms: u32,
    answer: u32,
    stage: Stage,
    /// The offset up to which the peer's wash has arrived.
    washed: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Greeted,
    Agreed,
    Ready,
    Done,
}

impl<W: Window, P: Choice> Attach<W, P> {
    /// The only header that will do, if the type fixes the layout.
    const EXPECTED: Option<Header> = match P::KNOWN {
        Some(layout) => Some(Header::new(Side::A, layout)),
        None => None,
    };

    /// Starts to attach as `side` of the link that `window` holds. Nothing is accessed yet.
    pub fn new(window: W, side: Side, config: Config) -> Self {
        Self { one_window: true, ..Self::split(window.clone(), window, side, config) }
    }

    /// Like [`Attach::new`], for inboxes in different windows. `outbox` is never read.
    ///
    /// ```
    /// use dataflag_core::link::{self, Attach, Config, Layout, Side};
    /// use dataflag_core::{protocol::{Line, Protocol}, window::Memory};
    ///
    /// const LAYOUT: Layout = Layout::new(Protocol::LINE, 4, 256);
    /// let [host, device] = [(); 2].map(|()| Memory::<{ LAYOUT.inbox_size() }>::new());
    /// link::format_inbox(&host.window(), Side::A, &LAYOUT)?;
    /// link::format_inbox(&device.window(), Side::B, &LAYOUT)?;
    ///
    /// let mut a = Attach::<_, Line>::split(host.window(), device.window(), Side::A, Config::new());
    /// let mut b = Attach::<_, Line>::split(device.window(), host.window(), Side::B, Config::new());
    /// while a.try_connect()?.is_none() {
    ///     b.try_connect()?;
    /// }
    /// # Ok::<(), dataflag_core::Error>(())
    /// ```
    #[inline(always)]
    pub fn split(inbox: W, outbox: W, side: Side, config: Config) -> Self {
        Self {
            inbox,
            outbox,
            one_window: false,
            side,
            config,
            awaited: Awaited::Peer,
            progress: Progress::default(),
            peer: None,
            choice: PhantomData,
        }
    }

    /// Says whether the two windows of [`Attach::split`] are one, as in [`Attach::new`].
    #[doc(hidden)]
    #[must_use]
    #[inline(always)]
    pub fn in_one_window(self, one_window: bool) -> Self {
        Self { one_window, ..self }
    }

    /// Runs the handshake as far as it can go now, and returns the halves once it is done.
    ///
    /// Nothing is written until a valid header is found. After it has returned the halves, it
    /// does nothing more until [`Attach::again`].
    pub fn try_connect(&mut self) -> Result<Option<Halves<W, P>>, Error<W::Error>> {
        let mut halves = None;
        self.try_connect_into(&mut halves)?;
        Ok(halves)
    }

    /// Like [`Attach::try_connect`], but puts the halves in place: in a `static`, say.
    ///
    /// That spares small firmware a copy of them, and the code for the details of errors that it
    /// does not read. Until the handshake is done, `halves` stays as it is.
    #[inline]
    pub fn try_connect_into(
        &mut self,
        halves: &mut Option<Halves<W, P>>,
    ) -> Result<(), Error<W::Error>> {
        if self.progress.stage == Stage::Done {
            return Ok(());
        }
        if let Some(fault) = self.check_own_nonce()? {
            return Err(broken(fault));
        }
        // In one window, side a's header says where side b's inbox starts.
        let side = if self.one_window { Side::A } else { self.side };
        let header = match Self::EXPECTED.map(|expected| Header { side, ..expected }) {
            Some(header) => match header.matches(&self.inbox)? {
                Ok(true) => header,
                Ok(false) => return Err(header.difference(&self.inbox)?),
                Err(unformatted) => return self.await_format(unformatted),
            },
            None => match self.find_header(side)? {
                Ok(header) => header,
                Err(unformatted) => return self.await_format(unformatted),
            },
        };
        let inbox = self.part(&self.inbox, self.side, header.inbox_size)?;
        let outbox = self.part(&self.outbox, self.side.other(), header.inbox_size)?;

        // Make the checks that need no peer first, so that a refused end writes nothing.
        let own = self.config.terms(&inbox, &outbox);
        let ring = Ring::<P>::new(&header.layout, own.outbound());
        let ring = ring.map_err(|error| match error {
            Error::Invalid(_) => Error::Header(HeaderError::Damaged),
            other => other,
        })?;
        if word::align(ring.end(), wire::RING) != header.inbox_size {
            return Err(Error::Header(HeaderError::Damaged));
        }
        self.config.check_as(ring.choice, &header.layout, &inbox, &outbox)?;

        let (peer, agreed) = self.greet(&header, &inbox, &outbox, own)?;
        if !agreed {
            return Ok(());
        }
        // A peer that does not say that writes tear may not know what that asks of it.
        let tears = own.tears();
        if peer.tears() != tears {
            let ours = own.towards(own).atomic() as u32;
            let header = peer.towards(peer).atomic() as u32;
            return Err(Error::Mismatch { setting: Setting::Atomic, ours, header });
        }
        let sending = ring.with_guarantees(own.towards(peer));
        let receiving = ring.with_guarantees(peer.towards(own));
        self.config.check_sound(ring.choice, sending.guarantees())?;
        self.config.check_sound(ring.choice, receiving.guarantees())?;
        if !self.empty_slots(&inbox, &outbox, &sending, &receiving)? {
            return Ok(());
        }
        let session = self.progress.session;
        trace!("side {} attached in session {=u32:#x}", self.side, session);
        let sender = Half::new(inbox.clone(), outbox.clone(), sending, session, self.side, tears);
        let receiver = Half::new(inbox, outbox, receiving, session, self.side, tears);
        *halves = Some((Sender { half: sender }, Receiver { half: receiver }));
        Ok(())
    }

    /// Attaches, passing the time as `wait` says. After a timeout it can be called again, and after
    /// a session has ended it starts the next.
    pub fn connect(&mut self, wait: &mut impl Wait) -> Result<Halves<W, P>, Error<W::Error>> {
        self.again();
        let mut round = 0;
        let mut stop = Ok(());
        loop {
            if let Some(halves) = self.try_connect()? {
                return Ok(halves);
            }
            match stop {
                Ok(()) => stop = wait.pause(round),
                Err(Stop::Timeout) => return Err(Error::Timeout(self.stall())),
                Err(Stop::Cancelled) => return Err(Error::Cancelled),
                Err(Stop::WatchFailed) => return Err(Error::WatchFailed),
                Err(Stop::PeerGone) => return Err(broken(Fault::PeerGone)),
            }
            round = round.saturating_add(1);
        }
    }

    /// Tells the peer which protocols and geometry this end can use, so that it need not time out.
    ///
    /// Call it after each [`Error::ProtocolMismatch`] or [`Error::Mismatch`]. It does nothing if
    /// the header has since come to suit this end, or is not valid.
    ///
    /// ```
    /// use dataflag_core::link::{self, Attach, Config, Layout, Side};
    /// use dataflag_core::{protocol::{Line, Protocol}, window::Memory};
    ///
    /// let memory = Memory::<4096>::new();
    /// link::format(&memory.window(), &Layout::new(Protocol::Signal, 2, 64))?;
    /// let mut host = Attach::<_>::new(memory.window(), Side::A, Config::new());
    /// let mut card = Attach::<_, Line>::new(memory.window(), Side::B, Config::new());
    /// host.try_connect()?;
    /// if card.try_connect().is_err() {
    ///     card.refuse()?;
    /// }
    /// assert!(host.refusal()?.is_some_and(|card| card.speaks(Protocol::LINE)));
    /// # Ok::<(), dataflag_core::Error>(())
    /// ```
    pub fn refuse(&self) -> Result<(), Error<W::Error>> {
        let first = if self.one_window { Side::A } else { self.side };
        let Ok(header) = self.find_header(first)? else { return Ok(()) };
        let refusal = self.config.refusal::<P>();
        if P::KNOWN.unwrap_or(refusal.suggest(&header.layout)) == header.layout {
            return Ok(());
        }
        // Only the words before the ring are used, whatever size the header claims.
        let size = header.inbox_size.max(wire::RING);
        let hello = self.part(&self.inbox, self.side, size)?.load(wire::HELLO)?;
        let outbox = self.part(&self.outbox, self.side.other(), size)?;
        Ok(refusal.write(&outbox, header.digest, hello)?)
    }

    /// What the peer can use, if it has answered this end's greeting by refusing the header.
    pub fn refusal(&self) -> Result<Option<Refusal>, Error<W::Error>> {
        let Progress { nonce, digest, inbox_at, .. } = self.progress;
        match self.inbox.part(inbox_at, wire::RING) {
            Some(inbox) if nonce != 0 && self.awaited == Awaited::Peer => {
                Ok(Refusal::read(&inbox, digest, nonce)?)
            }
            _ => Ok(None),
        }
    }

    /// Gets ready for the next session, if the handshake has already given its halves.
    pub fn again(&mut self) {
        if self.progress.stage == Stage::Done {
            self.progress = Progress::default();
            self.peer = None;
        }
    }

    /// What the handshake waits for.
    pub fn stall(&self) -> Stall {
        Stall { peer: self.side.other(), awaited: self.awaited }
    }

    /// The peer's terms, once it has greeted or answered since this end began.
    pub fn peer(&self) -> Option<Terms> {
        self.peer
    }

    /// The peer's terms in the session that the handshake has just given.
    pub(crate) fn session_peer(&self) -> Terms {
        Terms(self.progress.terms)
    }

    /// The fault, if the inbox was cleared since this end greeted.
    fn check_own_nonce(&mut self) -> Result<Option<Fault>, W::Error> {
        let Progress { nonce, inbox_at, .. } = self.progress;
        if nonce == 0 {
            return Ok(None);
        }
        let seen = self.inbox.load(inbox_at + wire::NONCE)?;
        if seen == nonce {
            return Ok(None);
        }
        self.progress.nonce = 0;
        Ok(Some(if seen == word::ONES { Fault::LinkDown } else { Fault::Wiped }))
    }

    fn await_format<E>(&mut self, unformatted: HeaderError) -> Result<(), E> {
        self.awaited = Awaited::Header(unformatted);
        Ok(())
    }

    /// This end's header, unless it is still to be formatted. The window starts with `side`'s.
    #[cfg_attr(target_os = "none", inline(always))]
    fn find_header(&self, mut side: Side) -> Result<Result<Header, HeaderError>, Error<W::Error>> {
        let mut inbox = self.inbox.clone();
        loop {
            match Header::decode(&inbox)? {
                Ok(header) if header.side != side => {
                    return Err(Error::Header(HeaderError::Side(header.side)));
                }
                Ok(header) if side == self.side => return Ok(Ok(header)),
                Ok(first) => {
                    inbox = self.part(&inbox, self.side, first.inbox_size)?;
                    side = self.side;
                }
                Err(
                    unformatted @ (HeaderError::Zeros
                    | HeaderError::Ones
                    | HeaderError::Magic(_)
                    | HeaderError::Damaged),
                ) => return Ok(Err(unformatted)),
                Err(unusable) => return Err(Error::Header(unusable)),
            }
        }
    }

    /// The inbox of `owner` in `window`.
    #[inline(always)]
    fn part(&self, window: &W, owner: Side, size: usize) -> Result<W, Error<W::Error>> {
        let at = if self.one_window && owner == Side::B { size } else { 0 };
        window.part(at, size).ok_or(short(at.saturating_add(size), window))
    }

    /// Starts a handshake under `header`: picks a nonce, and ends the former session of this inbox.
    fn begin(&mut self, header: &Header, inbox: &W, own: Terms, echo: u32) -> Result<(), W::Error> {
        // A nonce that the peer has already echoed would make its stale answer look fresh.
        let mut nonce = inbox.load(wire::NONCE)?.wrapping_add(self.config.entropy | 1);
        while word::is_blank(nonce) || nonce == echo {
            nonce = nonce.wrapping_add(1);
        }
        inbox.store(wire::NONCE, nonce)?;
        inbox.store(wire::OWN_TERMS, own.0)?;
        inbox.store(wire::SENDER + wire::SESSION, 0)?;
        inbox.store(wire::RECEIVER + wire::SESSION, 0)?;
        // Clear the sessions before greeting the peer, and so before any slot changes. Pairs with
        // the acquire in `check_session` of a former receiver that is still running.
        inbox.complete()?;
        let inbox_at = if self.one_window { self.side as usize * header.inbox_size } else { 0 };
        self.progress = Progress { nonce, digest: header.digest, inbox_at, ..Progress::default() };
        Ok(())
    }

    /// Answers the peer's latest greeting. Returns its terms, and whether it agrees on the session.
    fn greet(
        &mut self,
        header: &Header,
        inbox: &W,
        outbox: &W,
        own: Terms,
    ) -> Result<(Terms, bool), W::Error> {
        let hello = inbox.load(wire::HELLO)?;
        let terms = Terms(inbox.load(wire::TERMS)?);
        let echo = inbox.load(wire::ECHO)?;
        let answer = inbox.load(wire::AGREED)?;
        // Read the peer's answer before scrubbing any slot. Pairs with the peer's fences below.
        inbox.acquire()?;
        if self.progress.nonce == 0 || self.progress.digest != header.digest {
            self.begin(header, inbox, own, echo)?;
            self.progress.first_hello = hello;
        }

        let progress = &mut self.progress;
        // A peer that was ready may have sent messages. Keep that session even if it has restarted.
        if progress.stage == Stage::Ready && inbox.load(wire::READY)? == progress.session {
            return Ok((Terms(progress.terms), true));
        }
        let ours = word::fold(progress.nonce, own.0);
        let theirs = word::fold(hello, terms.0);
        let (a, b) = if self.side == Side::A { (ours, theirs) } else { (theirs, ours) };
        let session = wire::session(header.digest, a, b);
        // A peer whose answer changed may have lost this end's greeting in a cold start.
        if session != progress.session || answer != progress.answer {
            progress.session = session;
            progress.answer = answer;
            progress.terms = terms.0;
            progress.stage = Stage::Greeted;
            // Former sessions' writes arrive before the greeting. Pairs with the peer's acquire
            // above, and with the one in `diagnose` if it is still attached.
            outbox.fence()?;
            outbox.store(wire::TERMS, own.0)?;
            outbox.store(wire::HELLO, progress.nonce)?;
            // The greeting arrives before the answer. Pairs with the peer's acquire above.
            outbox.fence()?;
            outbox.store(wire::ECHO, hello)?;
            outbox.store(wire::AGREED, session)?;
            outbox.notify()?;
        }

        let agreed = echo == progress.nonce && answer == session;
        if agreed || hello != progress.first_hello {
            self.peer = Terms::from_word(terms.0);
        }
        self.awaited = if agreed { Awaited::Handshake } else { Awaited::Peer };
        Ok((terms, agreed))
    }

    /// Empties the slots for an agreed session, and says whether the peer has done so too.
    fn empty_slots(
        &mut self,
        inbox: &W,
        outbox: &W,
        sending: &Ring<P>,
        receiving: &Ring<P>,
    ) -> Result<bool, W::Error> {
        let progress = &mut self.progress;
        let session = progress.session;
        let end = receiving.end();
        if progress.stage == Stage::Greeted {
            // The peer has left the former session, so it no longer needs these two words.
            outbox.store(wire::CLOSE, 0)?;
            outbox.store(wire::ABORT, 0)?;
            if sending.guarantees().tears() || receiving.guarantees().tears() {
                outbox.store(wire::CLOSE_CHECK, 0)?;
                outbox.store(wire::ABORT_CHECK, 0)?;
            }
            // Clear them before writing `READY`. Pairs with the peer's `complete` below.
            outbox.fence()?;
            wash::send(outbox, sending.guarantees(), wire::CREDIT..end, session)?;
            progress.stage = Stage::Agreed;
            progress.washed = wire::CREDIT;
        }
        if progress.stage == Stage::Agreed {
            if !wash::has_arrived(
                inbox,
                receiving.guarantees(),
                &mut progress.washed,
                end,
                session,
            )? {
                return Ok(false);
            }
            inbox.store(wire::CREDIT, 0)?;
            inbox.fill(wire::SENDER + wire::COUNT, wire::FAULT - wire::COUNT, 0)?;
            inbox.fill(wire::RECEIVER + wire::COUNT, wire::FAULT - wire::COUNT, 0)?;
            receiving.scrub(inbox)?;
            outbox.store(wire::READY, session)?;
            outbox.notify()?;
            progress.stage = Stage::Ready;
        }
        if inbox.load(wire::READY)? != session {
            return Ok(false);
        }
        inbox.store(wire::SENDER + wire::SESSION, session)?;
        inbox.store(wire::RECEIVER + wire::SESSION, session)?;
        // Read `READY` before writing any message. Pairs with the barrier that ends the peer's
        // `scrub`, so its scrubbing cannot overwrite one.
        inbox.complete()?;
        progress.stage = Stage::Done;
        Ok(true)
    }
}

fn broken<E>(fault: Fault) -> Error<E> {
    Error::Broken { fault, consumed: 0 }
}
