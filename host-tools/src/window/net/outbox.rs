//! The puts on their way to one peer.
//!
//! Writes gather in an open put, in registered memory, as a few runs of adjacent bytes. A barrier or
//! a notification closes it. Closed puts go to the provider in order, as soon as it takes them.

use super::fabric::{Buffer, Completion, Endpoint, MOST_RUNS, Run, Target};
use std::collections::VecDeque;

/// What an end has put to a peer on another host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// How many puts.
    pub puts: u64,
    /// All their bytes: payload, proofs, credit and signs of life.
    pub bytes: u64,
}

/// Each put announces its sender in the top byte of 32 bits, and its number in the rest.
pub(super) const fn announcement(sender: usize, number: u64) -> u32 {
    (sender as u32) << 24 | number as u32 & 0xFF_FFFF
}

pub(super) const fn sender_of(announcement: u32) -> usize {
    (announcement >> 24) as usize
}

struct Put {
    buffer: Buffer,
    runs: Runs,
    completion: Completion,
}

/// Where in the peer's inbox the bytes of a put go. No two runs overlap.
#[derive(Default)]
struct Runs {
    list: [Run; MOST_RUNS],
    count: usize,
    len: usize,
}

impl Runs {
    fn as_slice(&self) -> &[Run] {
        &self.list[..self.count]
    }

    /// Makes room for `new`, in a put of at most `most` runs and `capacity` bytes, and returns
    /// where in the put it goes. Bytes that are already there are overwritten, since a provider
    /// might land the two writes in either order.
    #[inline]
    fn place(&mut self, new: Run, most: usize, capacity: usize) -> Option<usize> {
        let mut at = 0;
        for run in self.as_slice() {
            if new.offset < run.offset + run.len && run.offset < new.offset + new.len {
                let skip = new.offset.checked_sub(run.offset)?;
                return (skip + new.len <= run.len).then_some(at + skip);
            }
            at += run.len;
        }
        if at + new.len > capacity {
            return None;
        }
        match self.list[..self.count].last_mut() {
            Some(last) if last.offset + last.len == new.offset => last.len += new.len,
            _ if self.count == most => return None,
            _ => {
                self.list[self.count] = new;
                self.count += 1;
            }
        }
        self.len += new.len;
        Some(at)
    }
}

pub(super) struct Outbox {
    own: usize,
    peer: usize,
    target: Target,
    open: Option<Put>,
    closed: VecDeque<Put>,
    /// The puts that the provider has taken, and will report as done.
    pub under_way: usize,
    pub traffic: Traffic,
}

impl Outbox {
    pub(super) fn new(own: usize, peer: usize, target: Target) -> Self {
        let traffic = Traffic::default();
        Self { own, peer, target, open: None, closed: VecDeque::new(), under_way: 0, traffic }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the provider has yet to take a closed put.
    pub(super) fn has_backlog(&self) -> bool {
        !self.closed.is_empty()
    }

    pub(super) fn open(&mut self, buffer: Buffer) {
        self.open = Some(Put { buffer, runs: Runs::default(), completion: Completion::SourceFree });
    }

    /// The room for `run` in the open put, if it fits one of at most `most_runs`.
    #[inline]
    pub(super) fn room(&mut self, run: Run, most_runs: usize) -> Option<&mut [u8]> {
        let Put { buffer, runs, .. } = self.open.as_mut()?;
        let at = runs.place(run, most_runs, buffer.bytes().len())?;
        Some(&mut buffer.bytes()[at..][..run.len])
    }

    pub(super) fn close(&mut self, completion: Completion) {
        self.closed.extend(self.open.take().map(|put| Put { completion, ..put }));
    }

    /// Hands the provider as many closed puts as it takes. Says whether none has failed.
    #[inline]
    pub(super) fn send(&mut self, endpoint: &mut Endpoint) -> bool {
        let ordered = endpoint.traits.ordered;
        while (ordered || self.under_way == 0)
            && let Some(Put { buffer, runs, completion }) = self.closed.pop_front()
        {
            let completion = if ordered { completion } else { Completion::Delivered };
            let number = announcement(self.own, self.traffic.puts);
            let to = (self.peer, self.target);
            match endpoint.put(to, buffer, runs.as_slice(), number, completion) {
                Ok(completes) => {
                    self.under_way += usize::from(completes);
                    self.traffic.puts += 1;
                    self.traffic.bytes += runs.len as u64;
                }
                Err(Some(buffer)) => {
                    self.closed.push_front(Put { buffer, runs, completion });
                    break;
                }
                Err(None) => return false,
            }
        }
        true
    }

    /// Drops the puts that the provider has not taken.
    pub(super) fn discard(&mut self, endpoint: &mut Endpoint) {
        for put in self.open.take().into_iter().chain(self.closed.drain(..)) {
            endpoint.release(put.buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_writes_merge_and_no_byte_is_in_a_put_twice() {
        let mut runs = Runs::default();
        let mut place = |offset, len| runs.place(Run { offset, len }, 2, 100);
        assert_eq!([place(512, 64), place(576, 8), place(384, 4)], [Some(0), Some(64), Some(72)]);
        assert_eq!([place(520, 4), place(384, 4)], [Some(8), Some(72)], "overwritten in place");
        assert_eq!([place(508, 8), place(580, 8)], [None; 2], "they overlap in part");
        assert_eq!([place(0, 4), place(388, 28)], [None; 2], "too many runs, and too long");
        assert_eq!(place(388, 24), Some(76));
        assert_eq!((runs.count, runs.len), (2, 100));
    }
}
