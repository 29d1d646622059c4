//! The physical limit: a message is one bare cache line.

use super::channel::Channel;
use dataflag::window::{Mapped, Window};
use dataflag::{Backoff, Error, ErrorKind, Result, Side, core::wait::Wait};

/// Payload and a counter in one cache line, with no length, credit, session or state to check.
///
/// Each direction has its line. It serves strict ping-pong only.
#[derive(Debug)]
pub(crate) struct Floor {
    window: Mapped,
    outbound: usize,
    inbound: usize,
    sent: u32,
    received: u32,
    wait: Backoff,
}

impl Floor {
    /// The longest message.
    pub(crate) const CAPACITY: usize = 56;
    /// The bytes of zeroed memory that it needs.
    pub(crate) const SIZE: usize = 4096;
    const COUNTER: usize = 60;

    /// One end of a floor in `window`.
    pub(crate) fn new(window: Mapped, side: Side, wait: Backoff) -> Self {
        let line = |side: Side| side as usize * Self::SIZE / 2;
        let (outbound, inbound) = (line(side.other()), line(side));
        // Side `a` counts in odd numbers and side `b` in even ones, so they can share a line.
        Self { window, outbound, inbound, sent: 1 - side as u32, received: side as u32, wait }
    }

    /// The same end with both directions in one line, which no link can do: there an end writes
    /// only to its peer's memory, and reads only its own.
    #[allow(dead_code, reason = "only the race uses it")]
    pub(crate) fn sharing_one_line(self) -> Self {
        Self { outbound: 0, inbound: 0, ..self }
    }
}

impl Channel for Floor {
    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> Result<()> {
        self.sent = self.sent.wrapping_add(2);
        self.window.write(self.outbound, data)?;
        // The payload is visible before the counter. Pairs with the `acquire` in `recv`.
        self.window.release()?;
        Ok(self.window.store(self.outbound + Self::COUNTER, self.sent)?)
    }

    #[inline(always)]
    fn recv(&mut self, buf: &mut [u8]) -> Result<()> {
        self.received = self.received.wrapping_add(2);
        let mut round = 0;
        let mut spins = self.wait.spins();
        while self.window.load(self.inbound + Self::COUNTER)? != self.received {
            if spins == 0 {
                let gave_up =
                    |_| Error::new(ErrorKind::Peer, "timed out waiting for the peer's line");
                self.wait.pause(round).map_err(gave_up)?;
                round = round.saturating_add(1);
                spins = self.wait.spins() + 1;
            }
            std::hint::spin_loop();
            spins -= 1;
        }
        // The payload is read after the counter. Pairs with the `release` in `send`.
        self.window.acquire()?;
        Ok(self.window.read(self.inbound, buf)?)
    }
}
