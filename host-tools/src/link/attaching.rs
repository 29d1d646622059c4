//! Attaching: this end locks its side, and watches the lock of its peer's.

use super::{Options, Receiver, Sender};
use crate::window::futex::{self, Sleeper};
use crate::window::{Backing, Claim, HostWindow};
use crate::{Backoff, Error, Fault, Protocol, Result, Side, settings::Settings};
use dataflag_core::link::{self, Attach, Header, Layout, Refusal, Status};
use dataflag_core::wait::{Stop, Wait};
use dataflag_core::wire::link::{WAKE_FOR_CREDIT, WAKE_FOR_DATA};
use dataflag_core::{Error as CoreError, protocol::Choice};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often the file and the peer's lock are looked at while attaching.
const LOOK: Duration = Duration::from_millis(20);

/// An end that is claimed, and not yet attached. [`Options::attach`] makes one.
#[derive(Debug)]
pub struct Attaching<W, P = Protocol> {
    attach: Attach<W, P>,
    /// The window that holds this end's inbox.
    window: W,
    side: Side,
    /// Whether this end offers to wake its peer.
    wakes: bool,
    backing: Option<Backing>,
    locks: Arc<Locks>,
    /// Whether the peer was alive and attaching when this end began.
    peer_was_waiting: bool,
    settings: Settings,
}

#[derive(Debug)]
struct Locks {
    /// Held until both halves are gone.
    own: Option<Claim>,
    peer: Option<Claim>,
}

impl Locks {
    /// Ends a wait if the peer is dead, or if its lock cannot be looked at.
    fn check_peer(&self) -> Result<(), Stop> {
        match self.peer.as_ref().map_or(Ok(true), Claim::is_locked) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Stop::PeerGone),
            Err(_) => Err(Stop::WatchFailed),
        }
    }

    /// What a wait does now and then.
    fn watch(&self, watch_peer: bool) -> Result<(), Stop> {
        self.own.iter().for_each(Claim::renew);
        if watch_peer { self.check_peer() } else { Ok(()) }
    }
}

impl<W: HostWindow, P: Choice> Attaching<W, P> {
    pub(super) fn new(options: &Options, window: W, peer: Option<W>, side: Side) -> Result<Self> {
        // A wrong setting is refused before the claim, which the peer might take for an arrival.
        let windows = [peer.as_ref().unwrap_or(&window), &window];
        for (window, stated) in windows.into_iter().zip(options.settings.config.stated()) {
            // Where a window's own guarantees are stated again, it has checked them.
            if let Some(stated) = stated.filter(|it| it.atomic() > window.guarantees().atomic()) {
                crate::window::check_alignment(window, stated.atomic())?;
            }
        }
        let mut status = None;
        if let Ok(header) = Header::read(&window) {
            options.settings.config.check(
                &header.layout,
                &window,
                peer.as_ref().unwrap_or(&window),
            )?;
            let inbox =
                if peer.is_none() { link::inbox(&window, side).ok() } else { Some(window.clone()) };
            status = inbox.and_then(|inbox| Status::read(&inbox).ok());
        }

        let backing = window.backing();
        let own = backing.as_ref().map(|file| file.lock_side(side)).transpose()?;
        let peer_backing =
            peer.as_ref().unwrap_or(&window).backing().filter(Backing::reveals_death);
        let peer_claim = peer_backing.map(|file| file.claim(side.other() as u8)).transpose()?;
        let peer_was_waiting = status.is_some_and(|status| {
            status.peer_attaching && status.peer_terms.is_some_and(|terms| terms.holds_lock())
        }) && peer_claim.as_ref().map_or(Ok(false), Claim::is_locked)?;

        let (config, wakes) =
            options.settings.config_for(&window, peer.as_ref().unwrap_or(&window));
        Ok(Self {
            window: window.clone(),
            side,
            wakes,
            attach: match peer {
                None => Attach::new(window, side, config),
                Some(peer) => Attach::split(window, peer, side, config),
            },
            backing,
            locks: Arc::new(Locks { own, peer: peer_claim }),
            peer_was_waiting,
            settings: options.settings.clone(),
        })
    }

    /// Waits for the peer, and returns this end's halves. After a timeout it can be called again,
    /// and once a session has ended and its halves are dropped, it starts the next.
    pub fn connect(&mut self) -> Result<(Sender<W, P>, Receiver<W, P>)> {
        let mut wait = self.backoff(false);
        let mut looked = Instant::now();
        let mut stop = Ok(());
        let mut round = 0;
        self.attach.again();
        loop {
            if let Some((mut sender, mut receiver)) = self.attach.try_connect()? {
                self.peer_was_waiting = false;
                let for_credit = self.equip(sender.windows(), WAKE_FOR_CREDIT);
                let for_data = self.equip(receiver.windows(), WAKE_FOR_DATA);
                return Ok((Sender::new(sender, for_credit), Receiver::new(receiver, for_data)));
            }
            match stop {
                Ok(()) => stop = wait.pause(round),
                Err(Stop::PeerGone) => return Err(peer_gone()),
                Err(Stop::Timeout) => {
                    return Err(Error::Link(CoreError::Timeout(self.attach.stall())));
                }
                Err(Stop::WatchFailed) => return Err(Error::Link(CoreError::WatchFailed)),
                Err(_) => return Err(Error::Link(CoreError::Cancelled)),
            }
            round = round.saturating_add(1);
            if looked.elapsed() >= LOOK || stop.is_err() {
                looked = Instant::now();
                self.backing.as_ref().map_or(Ok(()), Backing::check_still_there)?;
                if let Some(refusal) = self.attach.refusal()? {
                    let layout = Header::read(&self.window)?.layout;
                    return Err(refused(self.side.other(), &refusal, &layout));
                }
                if self.peer_was_waiting || self.peer_holds_lock() {
                    stop = self.locks.check_peer().and(stop);
                }
            }
        }
    }

    fn peer_holds_lock(&self) -> bool {
        self.attach.peer().is_some_and(|terms| terms.holds_lock())
    }

    /// Lets a half with these `windows` wake its peer if both have offered that, and gives it its
    /// wait policy. `request` is the word by which it asks to be woken itself.
    fn equip(&self, windows: (&mut W, &mut W), request: usize) -> Backoff {
        let (inbox, outbox) = windows;
        let mut backoff = self.backoff(self.peer_holds_lock());
        if self.wakes
            && self.attach.peer().is_some_and(|terms| terms.wakes())
            && futex::answer_requests(outbox, inbox, 0).is_some()
            && let Some(sleeper) = Sleeper::new(inbox).and_then(|bell| bell.asking(outbox, request))
        {
            backoff.set_transport(Box::new(sleeper), None);
        }
        backoff
    }

    /// A wait policy that keeps this end's claim alive, and may watch the peer's.
    fn backoff(&self, watch_peer: bool) -> Backoff {
        let locks = self.locks.clone();
        let mut backoff = self.settings.backoff().with_watch(move || locks.watch(watch_peer));
        if let Some(transport) = self.window.transport() {
            backoff.set_transport(transport, Some(self.side.other() as usize));
        }
        backoff
    }
}

/// The error for a `peer` that has refused the header with `layout`.
pub(crate) fn refused(peer: Side, refusal: &Refusal, layout: &Layout) -> Error {
    let Layout { protocol, slots, slot_size, .. } = *layout;
    let Layout { protocol: new_protocol, slots: new_slots, slot_size: new_size, .. } =
        refusal.suggest(layout);
    Error::usage(format!(
        "side {peer} cannot use this link ({protocol}, {slots} slots of {slot_size} B): it \
         {refusal}; format the link with `dataflag init --force --protocol {new_protocol} --slots \
         {new_slots} --slot-size {new_size}`"
    ))
}

fn peer_gone() -> Error {
    Error::Link(CoreError::Broken { fault: Fault::PeerGone, consumed: 0 })
}
