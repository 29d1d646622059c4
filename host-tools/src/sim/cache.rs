//! A write-back cache that nothing keeps coherent. Addresses here count words.

use std::{collections::BTreeMap, ops::Range};

/// The lines that one port holds.
pub(super) struct Cache {
    line_len: usize,
    /// By the address of their first word.
    lines: BTreeMap<usize, Line>,
}

struct Line {
    words: Vec<u32>,
    dirty: bool,
}

/// Dirty lines in a row, to be written to memory.
pub(super) struct WriteBack {
    pub at: usize,
    pub words: Vec<u32>,
}

impl Cache {
    /// An empty cache with lines of `line_size` bytes.
    pub(super) fn new(line_size: usize) -> Self {
        Self { line_len: (line_size / 4).max(1), lines: BTreeMap::new() }
    }

    /// The addresses of the line that holds `at`, if it has to be fetched.
    pub(super) fn miss(&self, at: usize) -> Option<Range<usize>> {
        let start = at - at % self.line_len;
        (!self.lines.contains_key(&start)).then_some(start..start + self.line_len)
    }

    pub(super) fn insert(&mut self, start: usize, words: &[u32]) {
        self.lines.insert(start, Line { words: words.into(), dirty: false });
    }

    /// The word at `at`, whose line must be here. With `dirty`, the line will be written back.
    pub(super) fn word(&mut self, at: usize, dirty: bool) -> &mut u32 {
        let index = at % self.line_len;
        let line = self.lines.get_mut(&(at - index)).expect("the line was fetched");
        line.dirty |= dirty;
        &mut line.words[index]
    }

    /// Marks the lines that `range` touches as clean, and returns those that were dirty. With
    /// `invalidate`, it drops them too.
    pub(super) fn clean(&mut self, range: Range<usize>, invalidate: bool) -> Vec<WriteBack> {
        let mut runs: Vec<WriteBack> = Vec::new();
        if self.lines.is_empty() {
            return runs;
        }
        for at in (range.start - range.start % self.line_len..range.end).step_by(self.line_len) {
            if let Some(line) = self.lines.get_mut(&at).filter(|line| line.dirty) {
                line.dirty = false;
                match runs.last_mut().filter(|run| run.at + run.words.len() == at) {
                    Some(run) => run.words.extend_from_slice(&line.words),
                    None => runs.push(WriteBack { at, words: line.words.clone() }),
                }
            }
            if invalidate {
                self.lines.remove(&at);
            }
        }
        runs
    }

    /// Loses every line, dirty or not.
    pub(super) fn clear(&mut self) {
        self.lines.clear();
    }
}
