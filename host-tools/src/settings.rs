//! What the options of a link and of a group have in common.

use crate::window::Backing;
use crate::{Backoff, Config, Layout, Protocol, hash::entropy, protocol::Choice};
use dataflag_core::wait::Stop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub config: Config,
    pub protocol: Option<Protocol>,
    pub slots: Option<usize>,
    pub slot_size: Option<usize>,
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

    /// The configuration for a new life of an end whose inbox lies in `file`.
    pub(crate) fn config_for(&self, file: Option<&Backing>) -> Config {
        let config = self.config.entropy(entropy());
        if file.is_some_and(Backing::reveals_death) { config.holds_lock() } else { config }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    /// A wait policy that ends on a timeout or a cancellation, or when `watch` says so.
    pub(crate) fn backoff(
        &self,
        mut watch: impl FnMut() -> Result<(), Stop> + Send + 'static,
    ) -> Backoff {
        let settings = self.clone();
        let watch = move || if settings.is_cancelled() { Err(Stop::Cancelled) } else { watch() };
        Backoff::new(self.timeout).with_watch(watch)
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
