//! The last events on a fabric.

use std::{collections::VecDeque, fmt};

const LENGTH: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Event {
    port: usize,
    what: &'static str,
    /// The first word's index, and how many words.
    at: usize,
    words: usize,
    /// The last word's value, which is where a flag lies.
    last: u32,
}

impl Event {
    #[inline]
    pub(super) fn new(port: usize, what: &'static str, at: usize, words: &[u32]) -> Self {
        Self { port, what, at, words: words.len(), last: words.last().copied().unwrap_or(0) }
    }
}

#[derive(Debug)]
pub(super) struct Trace {
    seed: u64,
    events: VecDeque<Event>,
}

impl Trace {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, events: VecDeque::with_capacity(LENGTH) }
    }

    #[inline]
    pub(super) fn push(&mut self, event: Event) {
        if self.events.back() == Some(&event) {
            return;
        }
        if self.events.len() == LENGTH {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "simulated fabric, seed {}; its last events:", self.seed)?;
        for Event { port, what, at, words, last } in &self.events {
            write!(f, "\n  port {port} {what}")?;
            if *words != 0 {
                write!(f, " {} B at {:#x}, ending in {last:#010x}", words * 4, at * 4)?;
            }
        }
        Ok(())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{self}");
        }
    }
}
