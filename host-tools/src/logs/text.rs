//! Plain text, as lines.

use super::Entry;
use std::time::{Duration, Instant};

/// How long a line may lack its end before it is shown as it is: it may be a prompt.
const PATIENCE: Duration = Duration::from_millis(500);
/// A line without an end is also shown once it has this many bytes.
const MAX_LINE: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct Decoder {
    line: Vec<u8>,
    /// When the line last grew.
    since: Option<Instant>,
}

impl Decoder {
    pub(super) fn decode(&mut self, bytes: &[u8]) -> Vec<Entry> {
        let mut entries = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            self.since = Some(Instant::now());
            if piece.ends_with(b"\n") || self.line.len() >= MAX_LINE {
                entries.extend(self.unfinished());
            }
        }
        if self.since.is_some_and(|since| since.elapsed() > PATIENCE) {
            entries.extend(self.unfinished());
        }
        entries
    }

    /// Takes the line so far, if it has begun.
    pub(super) fn unfinished(&mut self) -> Option<Entry> {
        self.since.take()?;
        let line = std::mem::take(&mut self.line);
        Some(Entry::plain(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r'])))
    }
}
