//! A write-back cache that nothing keeps coherent. Addresses here count words.

use super::state::State;
use std::{collections::BTreeMap, ops::Range};

/// The lines that a port holds, by their first word.
pub(super) type Lines = BTreeMap<usize, Line>;

#[derive(Debug)]
pub(super) struct Line {
    words: Vec<u32>,
    dirty: bool,
}

impl State {
    fn line_words(&self, port: usize) -> usize {
        (self.ends[port].profile.cache_line / 4).max(1)
    }

    /// The word at `at` in the port's cache, which fetches its line if it has to.
    pub(super) fn cached_word(&mut self, port: usize, at: usize, dirty: bool) -> &mut u32 {
        let size = self.line_words(port);
        let start = at - at % size;
        if !self.ends[port].cache.contains_key(&start) {
            let range = start..(start + size).min(self.memory.len());
            self.land_within(port, range.clone());
            self.ends[port]
                .cache
                .insert(start, Line { words: self.memory[range].into(), dirty: false });
        }
        let line = self.ends[port].cache.get_mut(&start).expect("the line was just fetched");
        line.dirty |= dirty;
        &mut line.words[at - start]
    }

    /// Writes back the dirty lines that `range` touches, and drops all of them if `drop`.
    pub(super) fn clean(&mut self, port: usize, range: Range<usize>, drop: bool) {
        let size = self.line_words(port);
        let (mut run, mut words) = (0, Vec::new());
        for start in (range.start - range.start % size..range.end).step_by(size) {
            let cache = &mut self.ends[port].cache;
            match cache.get_mut(&start).filter(|line| line.dirty) {
                Some(line) => {
                    run = if words.is_empty() { start } else { run };
                    words.extend_from_slice(&line.words);
                    line.dirty = false;
                }
                None => self.launch(port, run, &mut std::mem::take(&mut words)),
            }
            if drop {
                self.ends[port].cache.remove(&start);
            }
        }
        self.launch(port, run, &mut words);
    }

    /// Now and then evicts or prefetches a line, more often one near `at`.
    pub(super) fn stray(&mut self, port: usize, at: usize) {
        let near = (at + self.rng.below(512)).saturating_sub(128);
        let at = if self.rng.one_in(4) { self.rng.below(self.memory.len()) } else { near };
        match self.rng.below(8) {
            _ if at >= self.memory.len() => {}
            0 => self.clean(port, at..at + 1, true),
            1 => _ = self.cached_word(port, at, false),
            _ => {}
        }
    }
}
