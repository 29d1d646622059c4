//! The thread that owns a probe, and the queue of writes in front of it.
//!
//! Some of probe-rs's drivers wait for ever, or panic, when their probe goes away. On a thread of
//! its own, either becomes an error.

use super::target::{Answer, Job, Server, memory_port, open};
use crate::{AccessError, Error, Result, window::OpenOptions};
use probe_rs::{Target, probe::DebugProbeSelector};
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
    /// The channel to the thread, or the error that ended it.
    jobs: Result<Sender<Job>, AccessError>,
    answers: Receiver<Answer>,
    writes: Vec<(u64, Vec<u32>)>,
    queued: usize,
    timeout: Duration,
}

impl Worker {
    pub(super) fn start(
        probe: DebugProbeSelector,
        target: Target,
        options: &OpenOptions,
    ) -> Result<Self> {
        let port = memory_port(&target, options.access_port)?;
        let (jobs, requests) = mpsc::channel();
        let (replies, answers) = mpsc::channel();
        let speed = options.speed_khz;
        let spawned = thread::Builder::new().name("probe".into()).spawn(move || {
            let server = Server { requests, replies };
            if let Err(reason) =
                open(&probe, speed).and_then(|probe| server.connect_and_serve(probe, target, port))
            {
                // Whoever asked may have given up.
                let _ = server.replies.send(Err(reason));
            }
        });
        spawned.map_err(Error::io("cannot start a thread"))?;
        let on_wire = speed.map_or(0, |khz| MAX_JOB_BITS / u64::from(khz.max(1)));
        let timeout = BASE_TIMEOUT + Duration::from_millis(on_wire);
        let mut worker = Self { timeout, jobs: Ok(jobs), answers, writes: Vec::new(), queued: 0 };
        worker.answer(3 * timeout)?;
        Ok(worker)
    }

    pub(super) fn write(
        &mut self,
        address: u64,
        words: impl Iterator<Item = u32>,
    ) -> Result<(), AccessError> {
        self.jobs.as_ref().map_err(Clone::clone)?;
        for (address, word) in (address..).step_by(4).zip(words) {
            match self.writes.last_mut() {
                Some((start, run)) if *start + 4 * run.len() as u64 == address => run.push(word),
                _ => self.writes.push((address, vec![word])),
            }
            self.queued += 1;
            if self.queued == BATCH {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub(super) fn read(&mut self, address: u64, buf: &mut [u8]) -> Result<(), AccessError> {
        for (address, piece) in (address..).step_by(4 * BATCH).zip(buf.chunks_mut(4 * BATCH)) {
            let words = self.run(address, piece.len().div_ceil(4))?;
            let bytes = words.into_iter().flat_map(u32::to_le_bytes);
            piece.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
        }
        Ok(())
    }

    /// Returns once every write has reached the target.
    pub(super) fn flush(&mut self) -> Result<(), AccessError> {
        if self.queued == 0 && self.jobs.is_ok() { Ok(()) } else { self.run(0, 0).map(drop) }
    }

    fn run(&mut self, address: u64, words: usize) -> Result<Vec<u32>, AccessError> {
        let job = Job { writes: mem::take(&mut self.writes), address, words };
        self.queued = 0;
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
        let timeout = if self.flush().is_ok() { self.timeout } else { Duration::ZERO };
        self.jobs = Err(AccessError::new("closed"));
        // The channel closes once the thread has let go of the probe.
        let _ = self.answers.recv_timeout(timeout);
    }
}
