//! A session with the echo. Every poll checks its replies and its credit against what was sent.

use super::end::{End, Failure, Step, fail};
use super::pieces::{Encoder, Part, Piece, ring_of};
use crate::window::{Guarantees, HostWindow};
use dataflag_core::wire::link as wire;
use dataflag_core::{Error as CoreError, ring::Reader};
use std::collections::VecDeque;
use std::time::Instant;

/// The longest message of a test that needs only several blocks and batches.
const LONG: usize = 16 << 10;

pub(super) struct Session<'a, W> {
    pub end: &'a End<'a, W>,
    pub id: u32,
    pub encoder: Encoder<W>,
    reader: Reader<W>,
    buf: Vec<u8>,
    /// The messages that were sent whole, and have had no reply.
    unanswered: VecDeque<Vec<u8>>,
    /// How many messages were sent whole, and how many the peer has given credit for.
    pub sent: u64,
    credited: u64,
    /// How many replies have come, and how many this end has given credit for.
    pub received: u64,
    given: u64,
    pub withholds_credit: bool,
    /// Whether the peer has a reason to leave the session.
    pub peer_may_leave: bool,
}

impl<'a, W: HostWindow> Session<'a, W> {
    /// Scrubs this end's ring for the session `id`.
    pub(super) fn new(
        end: &'a End<'a, W>,
        id: u32,
        outbound: Guarantees,
        inbound: Guarantees,
    ) -> Step<Self> {
        let layout = end.layout();
        let reader = Reader::new(ring_of(&end.inbox, &layout), &layout, inbound);
        Ok(Self {
            end,
            id,
            encoder: Encoder::new(&end.outbox, &layout, outbound)?,
            reader: reader.map_err(Failure::error)?,
            buf: vec![0; layout.slot_size],
            unanswered: VecDeque::new(),
            sent: 0,
            credited: 0,
            received: 0,
            given: 0,
            withholds_credit: false,
            peer_may_leave: false,
        })
    }

    pub(super) fn slots(&self) -> u64 {
        self.end.layout().slots as u64
    }

    /// Whether every message has had its reply and its credit.
    pub(super) fn is_idle(&self) -> bool {
        self.received == self.sent && self.credited == self.sent
    }

    /// A long length for each way in which the protocol encodes messages, flagged blocks first.
    ///
    /// They are whole words, so that no piece has too few bytes to differ from a former message's.
    pub(super) fn long_lengths(&self) -> Vec<usize> {
        let longest = self.end.layout().slot_size.min(LONG) / 4 * 4;
        let flagged = (4..=longest).rev().find(|&len| self.encoder.shape_for(len).is_some());
        flagged.filter(|&len| len != longest).into_iter().chain([longest]).collect()
    }

    /// `len` random bytes, or as many as a slot holds.
    pub(super) fn payload(&self, len: usize) -> Vec<u8> {
        let len = len.min(self.end.layout().slot_size);
        let mut data = vec![0; len.next_multiple_of(4)];
        data.as_chunks_mut().0.fill_with(|| self.end.random().to_le_bytes());
        data.truncate(len);
        data
    }

    /// Sends `data` as a link would.
    pub(super) fn send(&mut self, data: Vec<u8>) -> Step {
        self.await_credit(self.slots() - 1)?;
        self.encoder.write(&data)?;
        self.expect(data);
        Ok(())
    }

    /// Notes that all of the next message has been written, so that the peer may answer it.
    pub(super) fn expect(&mut self, data: Vec<u8>) {
        self.unanswered.push_back(data);
        self.sent += 1;
    }

    /// Sends a message of `len` bytes, and waits for its reply.
    pub(super) fn round_trip(&mut self, len: usize) -> Step {
        let started = Instant::now();
        self.send(self.payload(len))?;
        self.await_replies()?;
        self.end.pace.set(self.end.pace.get().max(started.elapsed()));
        Ok(())
    }

    /// Waits for a free slot, and takes a message of `len` bytes for it apart.
    pub(super) fn prepare(&mut self, len: usize) -> Step<(Vec<u8>, Vec<Piece>)> {
        self.await_credit(self.slots() - 1)?;
        let data = self.payload(len);
        let pieces = self.encoder.split(&data)?;
        Ok((data, pieces))
    }

    /// A round trip in which the pieces that `is_late` picks, by index, come only after a pause.
    pub(super) fn send_late(&mut self, len: usize, is_late: impl Fn(usize, Part) -> bool) -> Step {
        let (data, pieces) = self.prepare(len)?;
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for (index, piece) in pieces.into_iter().enumerate() {
            let follows_late = piece.part == Part::Commit && !late.is_empty();
            if follows_late || is_late(index, piece.part) { &mut late } else { &mut early }
                .push(piece);
        }
        self.encoder.deliver(&early)?;
        let lacking = late.first().map(|piece| {
            format!("with offset {} of a {} B message held back", piece.offset(), data.len())
        });
        let explain = |failure: Failure| lacking.iter().fold(failure, Failure::during);
        if !late.is_empty() {
            self.watch().map_err(explain)?;
            self.encoder.deliver(&late)?;
        }
        self.expect(data);
        self.await_replies().map_err(explain)
    }

    /// Sends `count` empty messages back to back, unless that would take too long.
    pub(super) fn send_many(&mut self, count: u64) -> Step {
        let (started, limit) = (Instant::now(), self.end.options.time_per_test);
        for done in 1..=count {
            self.send(Vec::new())?;
            let elapsed = started.elapsed();
            let needed = elapsed.as_secs_f64() * count as f64 / done as f64;
            if done >= 256 && elapsed > limit / 4 && needed > limit.as_secs_f64() {
                let needed = needed.ceil();
                fail!(RuledOut, "its {count} messages would take about {needed} s; raise --time");
            }
        }
        self.await_replies()
    }

    /// Gives credit for the first `count` replies.
    pub(super) fn give_credit(&mut self, count: u64) -> Step {
        self.given = count;
        let outbox = &self.end.outbox;
        let stored = outbox.store(wire::CREDIT, wire::stamp(self.id, count as u16));
        stored.and_then(|()| outbox.notify()).map_err(Failure::error)
    }

    /// Gives the peer time to do something that it must not.
    pub(super) fn watch(&mut self) -> Step {
        let end = self.end;
        end.watch(|| self.poll())
    }

    /// Waits until at most `most` messages are without credit.
    pub(super) fn await_credit(&mut self, most: u64) -> Step {
        if self.sent - self.credited <= most {
            return Ok(());
        }
        let end = self.end;
        if end
            .wait(|| self.poll().map(|()| (self.sent - self.credited <= most).then_some(())))?
            .is_some()
        {
            return Ok(());
        }
        if self.received <= self.credited {
            return Err(self.missing_reply()?);
        }
        fail!(Stalled, "it has replied to message {}, but gives no credit for it", self.credited)
    }

    /// Waits until every message has had its reply.
    pub(super) fn await_replies(&mut self) -> Step {
        let end = self.end;
        while self.received < self.sent {
            let before = self.received;
            if end.wait(|| self.poll().map(|()| (self.received > before).then_some(())))?.is_none()
            {
                return Err(self.missing_reply()?);
            }
        }
        Ok(())
    }

    fn missing_reply(&self) -> Step<Failure> {
        let (number, slot) = (self.received, self.received % self.slots());
        let len = self.unanswered.front().map_or(0, Vec::len);
        let proof = self.reader.missing_proof().map_err(Failure::error)?;
        let evidence = proof.map_or(String::new(), |proof| format!("; in slot {slot}, {proof}"));
        Ok(Failure::Stalled(format!("no reply to message {number}, of {len} B{evidence}")))
    }

    /// Takes whatever the peer has written, and fails if any of it is wrong.
    fn poll(&mut self) -> Step {
        let (agreed, abort) = (self.end.load(wire::AGREED)?, self.end.load(wire::ABORT)?);
        while self.take_reply()? {}
        self.read_credit()?;
        match wire::unstamp::<u8>(self.id, abort) {
            _ if self.peer_may_leave => Ok(()),
            Some(code) => fail!(Broken, "it aborted with code {code}, for no fault of side a"),
            None if agreed != self.id => fail!(Broken, "it left the session without cause"),
            None => Ok(()),
        }
    }

    /// Checks the next reply if it has arrived, and says whether it had.
    fn take_reply(&mut self) -> Step<bool> {
        let number = self.received;
        let len = match self.reader.try_read(&mut self.buf) {
            Ok(None) => return Ok(false),
            Ok(Some(len)) => len,
            Err(CoreError::Broken { .. }) => fail!(Broken, "reply {number} is longer than a slot"),
            Err(error) => return Err(Failure::error(error)),
        };
        let Some(sent) = self.unanswered.pop_front() else {
            fail!(Broken, "it replied to message {number}, which has not been sent whole");
        };
        if number >= self.given + self.slots() {
            let (given, slots) = (self.given, self.slots());
            fail!(Broken, "it sent reply {number} with a credit of {given} and {slots} slots");
        }
        if len != sent.len() {
            fail!(Broken, "message {number} has {} B, and its reply {len} B", sent.len());
        }
        if self.buf[..len] != sent {
            let at = sent.iter().zip(&self.buf).take_while(|(sent, seen)| sent == seen).count();
            let (seen, sent) = (self.buf[at], sent[at]);
            fail!(
                Broken,
                "byte {at} of reply {number}, of {len} B, is {seen:#04x}, not {sent:#04x}"
            );
        }
        self.received += 1;
        if !self.withholds_credit {
            self.give_credit(self.received)?;
        }
        Ok(true)
    }

    fn read_credit(&mut self) -> Step {
        let word = self.end.load(wire::CREDIT)?;
        let Some(count) = wire::unstamp::<u16>(self.id, word) else {
            if word == 0 && self.credited == 0 || self.end.tears() {
                return Ok(());
            }
            fail!(Broken, "its credit {word:#010x} is not {:#010x} plus 0 to 65535", self.id);
        };
        let credited = self.credited + u64::from(count.wrapping_sub(self.credited as u16));
        if credited > self.sent {
            // A credit that is half written can look like any other.
            if self.end.tears() {
                return Ok(());
            }
            let (before, sent) = (self.credited as u16, self.sent as u16);
            fail!(Broken, "its credit went from {before} to {count}, with {sent} sent whole");
        }
        self.credited = credited;
        Ok(())
    }
}
