//! Ping-pong and one-way streams, with the data checked while the clock runs.

use super::{channel::Channel, latencies::Latencies};
use dataflag::{Result, Side};
use std::time::{Duration, Instant};

/// A buffer that starts on a page, so that where it lies is not part of the result.
#[derive(Debug)]
struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// `size` random bytes, the same in every process, that start `skew` bytes into a page.
    fn new(size: usize, skew: usize) -> Self {
        let mut storage = vec![0; size + 4096 + skew];
        let start = storage.as_ptr().align_offset(4096) + skew;
        storage.truncate(start + size);
        fastrand::Rng::with_seed(0).fill(&mut storage[start..]);
        Self { storage, start }
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

/// Makes message `number` differ from all before it: at both ends, and at a place that moves.
/// Like `differences`, it is part of the timed loops, and always inlined into them.
#[inline(always)]
fn vary(message: &mut [u8], number: u64) {
    let bump = |word: &mut [u8; 8]| {
        *word = u64::from_le_bytes(*word).wrapping_add(0x0101_0101_0101_0103).to_le_bytes();
    };
    match message.as_chunks_mut() {
        ([], bytes) => bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1)),
        ([only], _) => bump(only),
        ([first, middle @ .., last], _) => {
            bump(first);
            bump(last);
            if middle.len() > 8 {
                let place = (u64::from((number as u32).wrapping_mul(0x9E37_79B1))
                    * middle.len() as u64)
                    >> 32;
                bump(&mut middle[place as usize]);
            }
        }
    }
}

/// How many bytes of two messages differ.
#[inline(always)]
pub(crate) fn differences(a: &[u8], b: &[u8]) -> u64 {
    if a == b {
        return 0;
    }
    (a.iter().zip(b).filter(|(a, b)| a != b).count() + a.len().abs_diff(b.len())) as u64
}

/// The buffers of one end, for messages of one size.
#[derive(Debug)]
pub(crate) struct Player {
    buffers: [Buffer; 2],
    number: u64,
}

impl Player {
    /// An end for messages of `size` bytes.
    pub(crate) fn new(size: usize) -> Self {
        Self { buffers: [Buffer::new(size, 0), Buffer::new(size, 2048)], number: 0 }
    }

    /// Side `a`: makes `rounds` timed round trips, and returns how many bytes came back wrong.
    ///
    /// Each reply is copied out, changed a little and sent back. The clock is read, and the whole
    /// reply compared with what went out, while that next message is under way.
    #[inline(never)]
    pub(crate) fn ping(
        &mut self,
        channel: &mut impl Channel,
        rounds: u64,
        latencies: &mut Latencies,
    ) -> Result<u64> {
        let [reply, expected] = &mut self.buffers;
        let (mut reply, mut expected) = (reply.bytes(), expected.bytes());
        expected.copy_from_slice(reply);
        let mut wrong = 0;
        let mut last = None;
        // One more message than is timed: the clock runs from each send to the next.
        for _ in 0..=rounds {
            self.number += 1;
            vary(reply, self.number);
            channel.send(reply)?;
            let now = Instant::now();
            if let Some(last) = last.replace(now) {
                latencies.record(now - last);
            }
            vary(expected, self.number);
            wrong += differences(reply, expected);
            // The reply must equal what was sent. Its buffer is changed first, so that a `recv`
            // that copies nothing is noticed.
            (reply, expected) = (expected, reply);
            vary(reply, self.number);
            channel.recv(reply)?;
        }
        Ok(wrong + differences(reply, expected))
    }

    /// Side `b` of [`Player::ping`]: copies each message out and sends that back.
    #[inline(never)]
    pub(crate) fn pong(&mut self, channel: &mut impl Channel, rounds: u64) -> Result<()> {
        let message = self.buffers[0].bytes();
        for _ in 0..=rounds {
            channel.recv(message)?;
            channel.send(message)?;
        }
        Ok(())
    }

    /// Side `a`: sends `count` messages one way, and returns the time until all were checked and
    /// how many bytes were wrong.
    #[inline(never)]
    pub(crate) fn stream(
        &mut self,
        channel: &mut impl Channel,
        count: u64,
    ) -> Result<(Duration, u64)> {
        let message = self.buffers[0].bytes();
        let mut wrong = [0; 8];
        channel.recv(&mut wrong)?;
        let start = Instant::now();
        for _ in 0..count {
            self.number += 1;
            vary(message, self.number);
            channel.send(message)?;
        }
        channel.recv(&mut wrong)?;
        Ok((start.elapsed(), u64::from_le_bytes(wrong)))
    }

    /// Side `b` of [`Player::stream`].
    #[inline(never)]
    pub(crate) fn sink(&mut self, channel: &mut impl Channel, count: u64) -> Result<()> {
        let [message, expected] = &mut self.buffers;
        let (message, expected) = (message.bytes(), expected.bytes());
        let mut wrong = 0u64;
        channel.send(&wrong.to_le_bytes())?;
        for _ in 0..count {
            self.number += 1;
            vary(expected, self.number);
            channel.recv(message)?;
            wrong += differences(message, expected);
        }
        channel.send(&wrong.to_le_bytes())
    }
}

/// A [`Channel`] behind `dyn`, which is called once a turn and never inside a timed loop.
pub(crate) trait Contender {
    /// Plays `rounds` of ping-pong, and returns the wrong bytes that side `a` found.
    fn pingpong(
        &mut self,
        side: Side,
        player: &mut Player,
        rounds: u64,
        times: &mut Latencies,
    ) -> Result<u64>;

    /// Streams `count` messages from `a` to `b`. Side `a` learns the time and the wrong bytes.
    fn stream(&mut self, side: Side, player: &mut Player, count: u64) -> Result<(Duration, u64)>;
}

impl<C: Channel> Contender for C {
    fn pingpong(
        &mut self,
        side: Side,
        player: &mut Player,
        rounds: u64,
        times: &mut Latencies,
    ) -> Result<u64> {
        match side {
            Side::A => player.ping(self, rounds, times),
            Side::B => player.pong(self, rounds).map(|()| 0),
        }
    }

    fn stream(&mut self, side: Side, player: &mut Player, count: u64) -> Result<(Duration, u64)> {
        match side {
            Side::A => player.stream(self, count),
            Side::B => player.sink(self, count).map(|()| (Duration::ZERO, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps what was sent, and lets a function make the reply from it.
    struct Mirror<F>(Vec<u8>, F);

    impl<F: FnMut(&[u8], &mut [u8])> Channel for Mirror<F> {
        fn send(&mut self, data: &[u8]) -> Result<()> {
            self.0 = data.into();
            Ok(())
        }

        fn recv(&mut self, buf: &mut [u8]) -> Result<()> {
            self.1(&self.0, buf);
            Ok(())
        }
    }

    fn wrong(size: usize, spoil: impl FnMut(&[u8], &mut [u8])) -> u64 {
        let (mut mirror, mut latencies) = (Mirror(Vec::new(), spoil), Latencies::new(2));
        Player::new(size).ping(&mut mirror, 10, &mut latencies).unwrap()
    }

    #[test]
    fn the_timed_loop_notices_flipped_missing_and_stale_bytes() {
        for size in [1, 8, 56, 1000] {
            assert_eq!(wrong(size, |sent, buf| buf.copy_from_slice(sent)), 0);
            assert_ne!(wrong(size, |_, _| ()), 0);
            let flip = |sent: &[u8], buf: &mut [u8]| {
                buf.copy_from_slice(sent);
                buf[size / 2] ^= 4;
            };
            assert_ne!(wrong(size, flip), 0);
            let mut first = None;
            assert_ne!(
                wrong(size, |sent, buf| buf.copy_from_slice(first.get_or_insert(sent.to_vec()))),
                0
            );
        }
    }
}
