//! Streams of long messages to and from resident kernels, and the copy engine that they rival.

#![allow(unsafe_code)]

use super::echo::Served;
use super::{Instance, Point, Rig, noise, side_by_side};
use crate::bench::{Latencies, Record, pingpong::differences};
use crate::cuda::{Pinned, Setup, kernel::too_many};
use crate::window::Window;
use crate::{Receiver, Result, Sender};
use std::time::{Duration, Instant};

/// The kernel's buffers. A message differs from the one that had its slot before.
const DEPTH: usize = 3;
/// The rounds are split into this many timed bursts each way.
const BURSTS: u32 = 8;

/// One link, with a host thread at one end and a block at the other.
struct Lane {
    served: Served,
    tx: Sender<Pinned>,
    rx: Receiver<Pinned>,
    messages: [Vec<u8>; DEPTH],
    reply: Vec<u8>,
    /// Whether the payload stays in its slot, as that of a copy engine stays in its pinned buffer.
    in_place: bool,
}

impl Lane {
    /// Sends a burst. Only one that is to be checked fills slots that are used in place.
    fn send(&mut self, check: bool) -> Result<u64> {
        for message in self.messages.iter().cycle().take(self.served.job.rounds as usize) {
            let (tx, wait) = self.tx.parts();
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
        self.tx.flush().map(|()| 0)
    }

    /// Has the burst sent back, and returns how many bytes were found wrong.
    fn receive(&mut self, check: bool) -> Result<u64> {
        let mut wrong = 0;
        self.tx.send(&[])?;
        for message in self.messages.iter().cycle().take(self.served.job.rounds as usize) {
            let (rx, wait) = self.rx.parts();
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

/// Runs `work` on all lanes at once. Returns the time from the first start to the last end.
fn together(
    lanes: &mut [Lane],
    work: impl Fn(&mut Lane) -> Result<u64> + Sync,
) -> Result<(Duration, u64)> {
    let spans = side_by_side(lanes, |lane| Ok((Instant::now(), work(lane)?, Instant::now())))?;
    let (start, end) =
        (spans.iter().map(|span| span.0).min(), spans.iter().map(|span| span.2).max());
    let time = start.zip(end).map_or(Duration::ZERO, |(start, end)| end - start);
    Ok((time, spans.iter().map(|span| span.1).sum()))
}

impl Rig {
    /// Streams to the GPU and from it, over `links` links at once.
    ///
    /// The host copies each message between a buffer of its own and the slot, unless `in_place`,
    /// which only `signal` allows. The kernel always copies between the slot and the GPU's memory.
    pub fn stream(&mut self, point: &Point, links: usize, in_place: bool) -> Result<[Record; 2]> {
        if links > self.gpu.info().multiprocessors as usize {
            return Err(too_many(links, self.gpu.info().multiprocessors));
        }
        let (setup, burst) =
            (Setup { timeout: self.timeout, ..point.setup() }, point.rounds.div_ceil(BURSTS));
        let mut lanes = Vec::new();
        for link in 0..links {
            let (tx, rx, mut served) =
                self.serve(&setup, &Instance::stream(point.protocol), point.size, DEPTH as u32)?;
            served.job.rounds = burst;
            let messages =
                std::array::from_fn(|index| noise((link * DEPTH + index) as u64, point.size));
            lanes.push(Lane { served, tx, rx, messages, reply: vec![0; point.size], in_place });
        }
        let mut measure = || {
            lanes.iter().try_for_each(|lane| lane.served.start())?;
            let (mut times, mut wrong) =
                ([(); 2].map(|()| Latencies::new(burst * links as u32)), 0);
            for turn in 0..=BURSTS {
                // The first turn warms up, and is the one that is checked.
                let check = turn == 0 && point.check;
                let there = together(&mut lanes, |lane| lane.send(check))?;
                let back = together(&mut lanes, |lane| lane.receive(check))?;
                wrong += back.1;
                if turn != 0 {
                    times[0].record(there.0);
                    times[1].record(back.0);
                }
            }
            Ok::<_, crate::Error>((times, wrong))
        };
        let measured = measure();
        // Freeing one lane's memory waits for every kernel, so all are told to end first.
        for lane in &mut lanes {
            let _ = if measured.is_ok() { lane.tx.close() } else { lane.tx.abort(0) };
        }
        lanes.iter_mut().try_for_each(|lane| lane.served.wait())?;
        let (times, wrong) = measured?;
        let record = |way: &str, times| {
            let algo = format!("{way}{}", if in_place { "-in-place" } else { "" });
            let record = point.record("sendrecv", &algo, links, 1)?;
            Ok::<_, crate::Error>(Record { wrong, ..record }.timed(times, 1.0))
        };
        Ok([record("to-gpu", &times[0])?, record("from-gpu", &times[1])?])
    }

    /// The same with `cuMemcpyAsync` on pinned memory: each burst is queued whole, then awaited.
    pub fn stream_memcpy(&mut self, point: &Point) -> Result<[Record; 2]> {
        let (size, burst) = (point.size, point.rounds.div_ceil(BURSTS));
        let pitch = size.max(1).next_multiple_of(4096);
        let (data, mut returned) = (noise(0, DEPTH * pitch), vec![0; size]);
        let (host, own) = (self.gpu.pinned(2 * data.len())?, self.gpu.zeros(data.len())?);
        host.write(0, &data)?;
        let (mut stream, mut times) = (self.gpu.stream()?, [(); 2].map(|()| Latencies::new(burst)));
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
        host.read(data.len(), &mut returned)?;
        let wrong = differences(&data[..size], &returned);
        let record = |algo, times| {
            Record { wrong, ..point.baseline("sendrecv", "memcpy", algo) }.timed(times, 1.0)
        };
        Ok([record("to-gpu", &times[0]), record("from-gpu", &times[1])])
    }
}
