//! The thread that owns a probe, and the queue of writes in front of it.
//!
//! Some of probe-rs's drivers wait for ever, or panic, when their probe goes away. On a thread of
//! its own, either becomes an error.

use super::target::{Answer, Job, Route, Server};
use crate::{AccessError, Error, Result};
use dataflag_core::window::queue::{Queue, Sink};
use probe_rs::probe::DebugProbeSelector;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{mem, thread, time::Duration};

/// The most words that one job reads, or writes.
const BATCH: usize = 256;
/// The bits on the wire of the longest job, twice over.
const MAX_JOB_BITS: u64 = 2 * 3 * 50 * BATCH as u64;
/// How long a job may take beyond its time on the wire.
const BASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Worker {
    queue: Queue<[u8; 4 * BATCH]>,
    thread: Thread,
}

/// This side's ends of the channels, and the puts of the next job.
#[derive(Debug)]
struct Thread {
    /// The channel to the thread, or the error that ended it.
    jobs: Result<Sender<Job>, AccessError>,
    answers: Receiver<Answer>,
    writes: Vec<(u64, Vec<u32>)>,
    timeout: Duration,
}

impl Worker {
    pub(super) fn start(probe: DebugProbeSelector, route: Route) -> Result<Self> {
        let (jobs, requests) = mpsc::channel();
        let (replies, answers) = mpsc::channel();
        let speed = route.speed_khz;
        let spawned = thread::Builder::new().name("probe".into()).spawn(move || {
            let server = Server { requests, replies };
            if let Err(reason) =
                route.open(&probe).and_then(|probe| server.connect_and_serve(probe, route))
            {
                // Whoever asked may have given up.
                let _ = server.replies.send(Err(reason));
            }
        });
        spawned.map_err(Error::io("cannot start a thread"))?;
        let on_wire = speed.map_or(0, |khz| MAX_JOB_BITS / u64::from(khz.max(1)));
        let timeout = BASE_TIMEOUT + Duration::from_millis(on_wire);
        let mut thread = Thread { timeout, jobs: Ok(jobs), answers, writes: Vec::new() };
        thread.answer(3 * timeout)?;
        let queue = Queue::new([0; 4 * BATCH], 4).expect("a batch holds a word");
        Ok(Self { queue: queue.ascending(true), thread })
    }

    pub(super) fn write(&mut self, address: u64, data: &[u8]) -> Result<(), AccessError> {
        self.thread.check()?;
        self.queue.write(&mut self.thread, address, data)
    }

    pub(super) fn fill(&mut self, address: u64, len: usize, word: u32) -> Result<(), AccessError> {
        self.thread.check()?;
        self.queue.fill(&mut self.thread, address, len, word)
    }

    pub(super) fn read(&mut self, address: u64, buf: &mut [u8]) -> Result<(), AccessError> {
        self.queue.flush(&mut self.thread)?;
        for (address, piece) in (address..).step_by(4 * BATCH).zip(buf.chunks_mut(4 * BATCH)) {
            let words = self.thread.run(address, piece.len().div_ceil(4))?;
            let bytes = words.into_iter().flat_map(u32::to_le_bytes);
            piece.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
        }
        Ok(())
    }

    /// Returns once every write has reached the target.
    pub(super) fn flush(&mut self) -> Result<(), AccessError> {
        self.queue.flush(&mut self.thread)?;
        self.thread.reclaim()
    }
}

/// Puts gather in one job until the queue's storage is used up, so a job writes a batch at most.
impl Sink for Thread {
    type Error = AccessError;

    fn put(&mut self, address: u64, data: &[u8]) -> Result<(), AccessError> {
        let words = data.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        self.writes.push((address, words.collect()));
        Ok(())
    }

    fn reclaim(&mut self) -> Result<(), AccessError> {
        if self.writes.is_empty() { self.check() } else { self.run(0, 0).map(drop) }
    }
}

impl Thread {
    fn check(&self) -> Result<(), AccessError> {
        self.jobs.as_ref().map(drop).map_err(Clone::clone)
    }

    fn run(&mut self, address: u64, words: usize) -> Result<Vec<u32>, AccessError> {
        let job = Job { writes: mem::take(&mut self.writes), address, words };
        // A thread that has ended shows as a missing answer.
        let _ = self.jobs.as_ref().map_err(Clone::clone)?.send(job);
        self.answer(self.timeout)
    }

    fn answer(&mut self, timeout: Duration) -> Result<Vec<u32>, AccessError> {
        let silent = "the probe has stopped answering: was it unplugged?";
        let answer = self.answers.recv_timeout(timeout).unwrap_or_else(|_| Err(silent.into()));
        answer.map_err(AccessError::new).inspect_err(|error| self.jobs = Err(error.clone()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A failure cannot be reported here. It only means that the thread is not waited for.
        let timeout = if self.flush().is_ok() { self.thread.timeout } else { Duration::ZERO };
        self.thread.jobs = Err(AccessError::new("closed"));
        // The channel closes once the thread has let go of the probe.
        let _ = self.thread.answers.recv_timeout(timeout);
    }
}
