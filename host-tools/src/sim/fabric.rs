//! The fabric as a whole.

use super::{counts::Counts, port::Port, profile::Profile, state::State};
use std::{cell::RefCell, fmt, rc::Rc};

/// Memory, and the writes that are on their way to it.
#[derive(Clone)]
pub struct Fabric(Rc<RefCell<State>>);

impl Fabric {
    /// A fabric with `size` bytes of zeros, whose every choice follows from `seed`.
    pub fn new(seed: u64, size: usize) -> Self {
        Self(Rc::new(RefCell::new(State::new(seed, size))))
    }

    /// One participant's window on the whole memory. Its writes behave as `profile` allows, so the
    /// two directions of a link can differ.
    pub fn port(&self, profile: Profile) -> Port {
        Port::new(self.0.clone(), profile)
    }

    /// Lands every write that is in flight, and makes every later read see it.
    pub fn settle(&self) {
        self.0.borrow_mut().settle();
    }

    /// The accesses of all ports together.
    pub fn counts(&self) -> Counts {
        self.0.borrow().ports.iter().fold(Counts::default(), |sum, port| sum + port.counts)
    }

    /// The seed, and the last accesses and arrivals, a line each.
    pub fn trace(&self) -> String {
        self.0.borrow().trace.to_string()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").finish_non_exhaustive()
    }
}
