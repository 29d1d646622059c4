//! A group's latest dispatches, against which a combine checks origins that were rebuilt.

use super::origin::Digest;

/// How many dispatches are remembered.
const REMEMBERED: usize = 32;

struct Entry {
    digest: Digest,
    combined: bool,
}

/// The digests of a group's latest dispatches.
#[derive(Default)]
pub(in crate::group) struct History {
    latest: heapless::Deque<Entry, REMEMBERED>,
    /// Whether any dispatch brought no rows. It left no origin that could vouch for it later.
    had_empty: bool,
    /// Whether a dispatch was forgotten before its combine.
    overrun: bool,
}

impl History {
    pub(super) fn dispatched(&mut self, digest: Digest) {
        self.had_empty |= digest == Digest::EMPTY;
        if self.latest.is_full() {
            self.overrun |= self.latest.pop_front().is_some_and(|oldest| !oldest.combined);
        }
        // There is room now.
        let _ = self.latest.push_back(Entry { digest, combined: false });
    }

    pub(super) fn combined(&mut self, digest: Digest) {
        let mut open = self.latest.iter_mut().filter(|entry| !entry.combined);
        if let Some(entry) = open.find(|entry| entry.digest == digest) {
            entry.combined = true;
        }
    }

    pub(super) fn contains(&self, digest: Digest) -> bool {
        if digest == Digest::EMPTY {
            return self.had_empty;
        }
        self.latest.iter().any(|entry| entry.digest == digest)
    }

    /// Whether origins that match no entry must be wrong. They may be right if a dispatch was
    /// forgotten too soon, or if there has been none, so that they come from another group.
    pub(super) fn is_complete(&self) -> bool {
        !self.overrun && !self.latest.is_empty()
    }
}
