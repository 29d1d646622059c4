//! What the options of a link and of a group have in common.

use crate::window::{Backing, HostWindow, futex};
use crate::{Backoff, Config, Layout, Protocol, WaitPolicy, hash::entropy, protocol::Choice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub config: Config,
    pub protocol: Option<Protocol>,
    pub slots: Option<usize>,
    pub slot_size: Option<usize>,
    pub wait: WaitPolicy,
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

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(|flag| flag.load(Relaxed))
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
        pub fn wait(mut self, policy: $crate::WaitPolicy) -> Self {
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
