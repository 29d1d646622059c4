//! Streams of long messages to and from resident kernels, and the baseline of the copy engine.

#![allow(unsafe_code)]

use super::kernels::{Kernels, Point, in_parallel, noise};
use super::{echo::Link, instance::Instance};
use crate::measure::{latencies::Latencies, player::differences, record::Record};
use dataflag::{Result, window::Window};
use std::time::{Duration, Instant};

/// The number of the kernel's buffers, and of different messages, which are sent in turn.
const DEPTH: usize = 3;
/// The rounds are split into this many timed bursts each way.
const BURSTS: u32 = 8;
const WAYS: [&str; 2] = ["to-gpu", "from-gpu"];

/// One link, with a host thread at one end and a block at the other.
struct Streamer {
    link: Link,
    messages: [Vec<u8>; DEPTH],
    reply: Vec<u8>,
    /// Whether the payload stays in its slot, as that of a copy engine stays in its pinned buffer.
    in_place: bool,
}

impl Streamer {
    /// Sends a burst. In place, the slots are filled only if the burst is to be checked.
    fn send(&mut self, check: bool) -> Result<u64> {
        for message in self.messages.iter().cycle().take(self.link.server.job.rounds as usize) {
            let (tx, wait) = self.link.tx.parts();
            if !self.in_place {
                tx.send(message, wait)?;
                continue;
            }
            let slot = tx.reserve(message.len(), wait)?;
            if let Some((window, offset)) = slot.raw().filter(|_| check) {
                window.write(offset, message)?;
            }
            slot.commit_raw()?;
        }
        self.link.tx.flush().map(|()| 0)
    }

    /// Has the burst sent back, and returns how many bytes were found wrong.
    fn receive(&mut self, check: bool) -> Result<u64> {
        let mut wrong = 0;
        self.link.tx.send(&[])?;
        for message in self.messages.iter().cycle().take(self.link.server.job.rounds as usize) {
            let (rx, wait) = self.link.rx.parts();
            let len = if self.in_place {
                let incoming = rx.incoming(wait)?;
                if let Some((window, offset)) = incoming.raw().filter(|_| check) {
                    window.read(offset, &mut self.reply)?;
                }
                let len = incoming.len();
                incoming.release(wait).map(|()| len)?
            } else {
                rx.recv(&mut self.reply, wait)?
            };
            wrong += if check { differences(message, &self.reply[..len]) } else { 0 };
        }
        Ok(wrong)
    }
}

/// Runs `work` on all streamers at once. Returns the time from the first start to the last end,
/// and the wrong bytes.
fn together(
    streamers: &mut [Streamer],
    work: impl Fn(&mut Streamer) -> Result<u64> + Sync,
) -> Result<(Duration, u64)> {
    let spans =
        in_parallel(streamers, |streamer| Ok((Instant::now(), work(streamer)?, Instant::now())))?;
    let start = spans.iter().map(|span| span.0).min();
    let end = spans.iter().map(|span| span.2).max();
    let time = start.zip(end).map_or(Duration::ZERO, |(start, end)| end - start);
    Ok((time, spans.iter().map(|span| span.1).sum()))
}

impl Kernels {
    /// Streams to the GPU and from it, over `links` links at once.
    ///
    /// The host copies each message between a buffer of its own and the slot, unless `in_place`,
    /// which only `signal` allows. The kernel always copies between the slot and the GPU's memory.
    pub(crate) fn stream(
        &mut self,
        point: &Point,
        links: usize,
        in_place: bool,
    ) -> Result<[Record; 2]> {
        self.check_resident(links)?;
        let mut setup = point.setup();
        setup.timeout = self.timeout;
        let burst = point.rounds.div_ceil(BURSTS);
        let instance = Instance::stream(point.protocol);
        let mut streamers = Vec::new();
        for number in 0..links {
            let mut link = self.serve(&setup, &instance, point.size, DEPTH as u32)?;
            link.server.job.rounds = burst;
            let messages =
                std::array::from_fn(|at| noise((number * DEPTH + at) as u64, point.size));
            streamers.push(Streamer { link, messages, reply: vec![0; point.size], in_place });
        }
        let mut measure = || {
            streamers.iter().try_for_each(|streamer| streamer.link.server.start())?;
            let mut times = [burst * links as u32; 2].map(Latencies::new);
            let mut wrong = 0;
            for turn in 0..=BURSTS {
                // The first turn warms up, and is the one that is checked.
                let check = turn == 0 && point.check;
                let there = together(&mut streamers, |streamer| streamer.send(check))?;
                let back = together(&mut streamers, |streamer| streamer.receive(check))?;
                wrong += back.1;
                if turn != 0 {
                    times[0].record(there.0);
                    times[1].record(back.0);
                }
            }
            Ok::<_, dataflag::Error>((times, wrong))
        };
        let measured = measure();
        // Freeing one streamer's memory waits for every kernel, so all are told to end first.
        for streamer in &mut streamers {
            let _ =
                if measured.is_ok() { streamer.link.tx.close() } else { streamer.link.tx.abort(0) };
        }
        streamers.iter_mut().try_for_each(|streamer| streamer.link.server.wait())?;
        let (times, wrong) = measured?;
        let record = Record { ranks: links, wrong, ..point.record("sendrecv", "", 1)? };
        let algos = if in_place { ["to-gpu-in-place", "from-gpu-in-place"] } else { WAYS };
        Ok(both_ways(&record, algos, &times))
    }

    /// The same with `cuMemcpyAsync` on pinned memory: each burst is queued whole, then awaited.
    pub(crate) fn stream_memcpy(&mut self, point: &Point) -> Result<[Record; 2]> {
        let size = point.size;
        let burst = point.rounds.div_ceil(BURSTS);
        let pitch = size.max(1).next_multiple_of(4096);
        let data = noise(0, DEPTH * pitch);
        let host = self.gpu.pinned(2 * data.len())?;
        let own = self.gpu.zeros(data.len())?;
        host.write(0, &data)?;
        let mut stream = self.gpu.stream()?;
        let mut times = [burst; 2].map(Latencies::new);
        let ways =
            [(own.address(), host.address()), (host.address() + data.len() as u64, own.address())];
        for turn in 0..=BURSTS {
            for ((to, from), times) in ways.into_iter().zip(&mut times) {
                let start = Instant::now();
                for offset in (0..burst as usize).map(|index| (index % DEPTH * pitch) as u64) {
                    // SAFETY: both ranges lie in memory that outlives the stream.
                    unsafe { stream.copy(to + offset, from + offset, size)? };
                }
                stream.wait()?;
                if turn != 0 {
                    times.record(start.elapsed());
                }
            }
        }
        let mut returned = vec![0; size];
        host.read(data.len(), &mut returned)?;
        let wrong = differences(&data[..size], &returned);
        Ok(both_ways(&Record { wrong, ..Record::new("sendrecv", "memcpy", size) }, WAYS, &times))
    }
}

fn both_ways(record: &Record, algos: [&'static str; 2], times: &[Latencies; 2]) -> [Record; 2] {
    [0, 1].map(|way| Record { algo: algos[way], ..*record }.timed(times[way].summary_us(), 1.0))
}
