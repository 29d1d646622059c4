//! What the options of a link and of a group have in common.

use crate::window::net::meeting::{Kind, Request, Terms};
use crate::window::net::{self, Address};
use crate::window::{Backing, HostWindow, Memory, futex};
use crate::{Backoff, Config, Layout, Protocol, WaitMode, hash::entropy, protocol::Choice};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub config: Config,
    pub protocol: Option<Protocol>,
    pub slots: Option<usize>,
    pub slot_size: Option<usize>,
    pub wait: WaitMode,
    pub timeout: Option<Duration>,
    pub cancel: Option<Arc<AtomicBool>>,
}

impl Settings {
    /// `layout`, with whatever is set here in its place.
    pub(crate) fn shape(&self, mut layout: Layout) -> Layout {
        layout.protocol = self.protocol.unwrap_or(layout.protocol);
        layout.slots = self.slots.unwrap_or(layout.slots);
        layout.slot_size = self.slot_size.unwrap_or(layout.slot_size);
        layout
    }

    /// The configuration for a new life of an end with these windows, and whether it offers to wake
    /// its peer.
    pub(crate) fn config_for<W: HostWindow>(&self, inbox: &W, outbox: &W) -> (Config, bool) {
        let config = self.config.entropy(entropy());
        if !inbox.backing().as_ref().is_some_and(Backing::reveals_death) {
            return (config, false);
        }
        match futex::is_available(&mut inbox.clone(), &mut outbox.clone()) {
            true => (config.holds_lock().wakes(), true),
            false => (config.holds_lock(), false),
        }
    }

    /// Refuses a `layout` that is invalid, or unsound between hosts.
    pub(crate) fn check_for_network(&self, layout: &Layout) -> crate::Result<()> {
        layout.check()?;
        let memory = Memory::<0>::new();
        let config = self.config.or_guarantees(net::GUARANTEES);
        Ok(config.check(layout, &memory.window(), &memory.window())?)
    }

    /// The request of one of `members` to meet at `address`, which insists on what is set here.
    pub(crate) fn request<'a>(
        &'a self,
        address: &'a Address,
        kind: Kind,
        member: usize,
        members: usize,
    ) -> Request<'a> {
        let mut terms = Terms::default();
        terms.set("protocol", self.protocol);
        terms.set("slots", self.slots);
        terms.set("slot size", self.slot_size);
        let (timeout, cancel) = (self.timeout, self.cancel.as_deref());
        Request { address, kind, member, members, job: 0, terms, timeout, cancel }
    }

    /// These settings, with what others have insisted on at a meeting.
    pub(crate) fn adopting(&self, terms: &Terms) -> Self {
        Self {
            protocol: self.protocol.or(terms.get("protocol")),
            slots: self.slots.or(terms.get("slots")),
            slot_size: self.slot_size.or(terms.get("slot size")),
            ..self.clone()
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        crate::cancel::is_cancelled(self.cancel.as_deref())
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.timeout).with_policy(self.wait, self.cancel.clone())
    }
}

/// `layout`, with whatever the type `P` fixes in its place.
pub(crate) fn layout_for<P: Choice>(mut layout: Layout) -> Layout {
    layout.protocol = P::adopt(layout.protocol).map_or_else(|fixed| fixed, P::protocol);
    P::KNOWN.unwrap_or(layout)
}

/// Defines the setters of [`Settings`], on a type that has them in its field `settings`.
macro_rules! setters {
    () => {
        /// Sets the protocol.
        pub fn protocol(mut self, protocol: $crate::Protocol) -> Self {
            self.settings.protocol = Some(protocol);
            self.configure(|config| config.protocol(protocol))
        }

        /// Sets how many messages can be in flight to each peer.
        pub fn slots(mut self, slots: usize) -> Self {
            self.settings.slots = Some(slots);
            self.configure(|config| config.slots(slots))
        }

        /// Sets the length of the longest message.
        pub fn slot_size(mut self, bytes: usize) -> Self {
            self.settings.slot_size = Some(bytes);
            self.configure(|config| config.slot_size(bytes))
        }

        /// Sets what this end does while it waits. Whatever it is, a peer that sleeps is woken.
        pub fn wait(mut self, policy: $crate::WaitMode) -> Self {
            self.settings.wait = policy;
            self
        }

        /// Bounds each wait for a peer.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.settings.timeout = Some(timeout);
            self
        }

        /// Cancels any wait while `flag` is set, from another thread or a signal handler.
        pub fn cancel_on(mut self, flag: std::sync::Arc<std::sync::atomic::AtomicBool>) -> Self {
            self.settings.cancel = Some(flag);
            self
        }

        /// Changes the core's configuration, for example to state the hardware's guarantees.
        pub fn configure(mut self, change: impl FnOnce($crate::Config) -> $crate::Config) -> Self {
            self.settings.config = change(self.settings.config);
            self
        }
    };
}
pub(crate) use setters;
