//! The tester's end of the link: its words, its waits, and the ways in which a test can end.

use super::Options;
use crate::window::HostWindow;
use crate::{Backoff, Error, Layout, Side};
use dataflag_core::link::{self, Header, Refusal, Terms};
use dataflag_core::wait::{Stop, Wait};
use dataflag_core::{Error as CoreError, Fault, wire};
use std::cell::{Cell, RefCell};
use std::time::Duration;

/// No wait ends after fewer polls, however long this process was kept from running.
const MIN_POLLS: u32 = 32;
/// The least time for which a peer is watched. One that cannot be woken polls at about this rate.
const MIN_SETTLE: Duration = Duration::from_millis(5);

/// Why a test did not pass.
#[derive(Debug)]
pub(super) enum Failure {
    Broken(String),
    Stalled(String),
    RuledOut(String),
    Refused(Refusal),
    /// No test can go on.
    Error(Error),
}

impl Failure {
    /// Says what the test was doing when the peer failed.
    pub(super) fn during(self, action: impl std::fmt::Display) -> Self {
        match self {
            Self::Broken(text) => Self::Broken(format!("{action}: {text}")),
            Self::Stalled(text) => Self::Stalled(format!("{action}: {text}")),
            other => other,
        }
    }

    pub(super) fn error(error: impl Into<Error>) -> Self {
        Self::Error(error.into())
    }
}

pub(super) type Step<T = ()> = Result<T, Failure>;

/// Ends a test with a [`Failure`] whose text is in the syntax of `format!`.
macro_rules! fail {
    ($kind:ident, $($text:tt)+) => {
        return Err($crate::conform::end::Failure::$kind(format!($($text)+)))
    };
}
pub(super) use fail;

pub(super) struct End<'a, W> {
    pub inbox: W,
    pub outbox: W,
    pub options: &'a Options,
    pub terms: Terms,
    /// The header that both inboxes now have.
    pub header: Cell<Header>,
    /// The longest that the peer has taken for a handshake or a round trip of this session.
    pub pace: Cell<Duration>,
    /// Whether the peer answered the latest greeting under the link's own header.
    pub peer_answers: Cell<bool>,
    /// Why no test may change the header, once that is known.
    pub header_is_fixed: Cell<Option<&'static str>>,
    random: Cell<u32>,
    backoff: RefCell<Backoff>,
    goes_on: &'a dyn Fn() -> bool,
}

impl<'a, W: HostWindow> End<'a, W> {
    pub(super) fn new(
        inbox: W,
        outbox: W,
        header: Header,
        options: &'a Options,
        goes_on: &'a dyn Fn() -> bool,
    ) -> crate::Result<Self> {
        // The tester keeps no control block. One that a former end left would mislead `inspect`.
        use wire::link::{OWN_TERMS, RECEIVER, SENDER, SESSION};
        for at in [OWN_TERMS, SENDER + SESSION, RECEIVER + SESSION] {
            inbox.store(at, 0).map_err(Into::into)?;
        }
        let mut backoff = Backoff::new(None);
        if let Some(transport) = inbox.transport() {
            backoff.set_transport(transport, None);
        }
        Ok(Self {
            terms: options.config.terms(&inbox, &outbox),
            inbox,
            outbox,
            options,
            header: Cell::new(header),
            pace: Cell::default(),
            peer_answers: Cell::new(false),
            header_is_fixed: Cell::new(None),
            random: Cell::new(crate::hash::entropy()),
            backoff: RefCell::new(backoff),
            goes_on,
        })
    }

    pub(super) fn layout(&self) -> Layout {
        self.header.get().layout
    }

    /// The offset at which an inbox's ring ends.
    pub(super) fn ring_end(&self) -> usize {
        wire::link::RING + self.layout().ring_size()
    }

    /// A word that has not been given before.
    pub(super) fn random(&self) -> u32 {
        self.random.set(self.random.get().wrapping_add(1));
        wire::fold(wire::fold(0, self.random.get()), 0)
    }

    /// Reads a word of this end's inbox, before any later read.
    pub(super) fn load(&self, at: usize) -> Step<u32> {
        let word = self.inbox.load(at).map_err(Failure::error)?;
        // Pairs with whatever barrier the peer put before that word.
        self.inbox.acquire().map_err(Failure::error)?;
        Ok(word)
    }

    /// Writes `words`, each an offset and a value, to the peer's inbox after all earlier writes.
    pub(super) fn tell(&self, words: &[(usize, u32)]) -> Step {
        // Pairs with the barrier that the peer puts after reading these words.
        self.outbox.fence().map_err(Failure::error)?;
        for &(at, word) in words {
            self.outbox.store(at, word).map_err(Failure::error)?;
        }
        self.outbox.notify().map_err(Failure::error)
    }

    /// Whether writes can tear inside a word, in either direction.
    pub(super) fn tears(&self) -> bool {
        self.terms.towards(self.terms).tears()
    }

    /// Writes `word` to `CLOSE` or `ABORT`, and where writes tear, the check that shows it whole.
    pub(super) fn announce(&self, at: usize, word: u32) -> Step {
        let check_at = match at {
            wire::link::CLOSE => wire::link::CLOSE_CHECK,
            _ => wire::link::ABORT_CHECK,
        };
        match self.tears() {
            true => self.tell(&[(at, word), (check_at, !word)]),
            false => self.tell(&[(at, word)]),
        }
    }

    /// Writes both headers, and nothing else.
    pub(super) fn format(&self, layout: &Layout) -> Step {
        self.inbox.store(wire::header::MAGIC, 0).map_err(Failure::error)?;
        link::format_inbox(&self.outbox, Side::B, layout).map_err(Failure::error)?;
        link::format_inbox(&self.inbox, Side::A, layout).map_err(Failure::error)?;
        self.header.set(Header::read(&self.inbox).map_err(Failure::error)?);
        Ok(())
    }

    /// Repeats `attempt` until it has a result, or the timeout has passed.
    pub(super) fn wait<T>(&self, attempt: impl FnMut() -> Step<Option<T>>) -> Step<Option<T>> {
        let result = self.poll_for(self.options.timeout, attempt)?;
        if result.is_none() && self.load(wire::header::MAGIC)? == u32::MAX {
            let fault = Fault::LinkDown;
            return Err(Failure::Error(Error::Link(CoreError::Broken { fault, consumed: 0 })));
        }
        Ok(result)
    }

    /// Repeats `check` for as long as the peer would take to act, if it were going to.
    pub(super) fn watch(&self, mut check: impl FnMut() -> Step) -> Step {
        let usual = (2 * self.pace.get()).max(MIN_SETTLE).min(self.options.timeout);
        let limit = self.options.settle.unwrap_or(usual);
        self.poll_for(limit, || check().map(|()| None::<()>)).map(drop)
    }

    fn poll_for<T>(
        &self,
        limit: Duration,
        mut attempt: impl FnMut() -> Step<Option<T>>,
    ) -> Step<Option<T>> {
        let mut backoff = self.backoff.borrow_mut();
        backoff.set_timeout(Some(limit));
        let mut late = false;
        let mut round = 0u32;
        loop {
            if !(self.goes_on)() {
                return Err(Failure::Error(Error::Link(CoreError::Cancelled)));
            }
            let result = attempt()?;
            if result.is_some() || late {
                return Ok(result);
            }
            late = backoff.pause(round) == Err(Stop::Timeout) && round >= MIN_POLLS;
            round = round.saturating_add(1);
        }
    }
}
