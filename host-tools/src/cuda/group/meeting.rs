//! The file where a GPU group's ranks meet, and learn that one has gone.
//!
//! Each join is a new life. A rank votes for a hash of all the lives that it sees, so a record that an
//! earlier life left behind can never agree, and a restart needs no clean-up.

use super::Options;
use crate::cuda::Gpu;
use crate::gpu_group::{File, Record};
use crate::hash::{entropy, stable_hash};
use crate::window::{Claim, HostWindow, Mapped, Window};
use crate::{Error, ErrorKind, Result};
use dataflag_core::wire::gpu::*;
use std::time::{Duration, Instant};
use std::{path::Path, sync::OnceLock, thread};

/// The pause between two looks at the file.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Meeting {
    pub rank: usize,
    /// Every rank's record, as it was at the last stage that all had reached.
    pub records: Vec<Record>,
    pub options: Options,
    file: Mapped,
    claim: Claim,
}

fn random() -> u64 {
    u64::from(entropy()) << 32 | u64::from(entropy())
}

impl Meeting {
    /// Claims `rank` at `path`, and waits until all ranks have.
    pub(super) fn arrive(
        options: &Options,
        gpu: &Gpu,
        path: &Path,
        rank: usize,
        ranks: usize,
    ) -> Result<Self> {
        static PROCESS: OnceLock<u64> = OnceLock::new();
        let wanted = File { ranks };
        Mapped::create(path, wanted.size(), |window| Ok(wanted.format(window)?))?;
        let file = Mapped::open(path)?;
        let name = path.display();
        match File::of(&file)? {
            Some(found) if found == wanted => {}
            Some(File { ranks: found }) => {
                return Err(Error::usage(format!(
                    "{name} holds a GPU group of {found} ranks, not {ranks}"
                )));
            }
            None => {
                return Err(Error::new(ErrorKind::Io, format!("{name} does not hold a GPU group")));
            }
        }
        let backing = file.backing().ok_or_else(|| Error::usage(format!("{name} is no file")))?;
        let claim = backing.claim(rank as u8)?.lock(format_args!("rank {rank}"))?;
        let mut meeting = Self { rank, records: Vec::new(), options: options.clone(), file, claim };

        meeting.file.fill(File::record_at(rank), RECORD_SIZE, 0)?;
        let pid = u64::from(std::process::id());
        meeting.set(RECORD_PID, pid);
        meeting.set(RECORD_PROCESS, PROCESS.get_or_init(random) ^ pid);
        meeting.set(RECORD_OPTIONS, options.digest());
        meeting.set(RECORD_GPU, stable_hash(&gpu.uuid()?));
        meeting.set(RECORD_MULTIPROCESSORS, gpu.info().multiprocessors.into());
        meeting.set(RECORD_LIFE, random());
        meeting.announce(STAGE_ARRIVED);
        meeting.records = meeting.wait_until(ranks, |records| {
            backing.check_still_there()?;
            let lives: Vec<u8> =
                records.iter().flat_map(|record| record.life.to_le_bytes()).collect();
            let roster = stable_hash(&lives);
            meeting.set(RECORD_VOTE, roster);
            // Name a rank that is not there before one that has yet to see the others.
            let is_there = |&other: &usize| {
                other == rank || meeting.claim.is_end_locked(other as u8).unwrap_or(true)
            };
            Ok((0..ranks).filter(|&other| records[other].vote != roster).min_by_key(is_there))
        })?;
        match meeting.records.iter().position(|record| record.options != options.digest()) {
            Some(other) => Err(Error::usage(format!(
                "rank {other} joined {name} with other options, another job's name or another version than rank {rank}"
            ))),
            None => Ok(meeting),
        }
    }

    /// Announces `stage`, and waits until all ranks have reached it.
    pub(super) fn reach(&mut self, stage: u64) -> Result<()> {
        self.announce(stage);
        self.records = self.wait_until(self.records.len(), |records| {
            let is_behind = |rank: usize, record: &Record| {
                record.life != self.records[rank].life || record.stage < stage
            };
            let behind: Vec<_> =
                (0..records.len()).filter(|&rank| is_behind(rank, &records[rank])).collect();
            // A rank may have reached the stage and left since its record was read.
            match behind
                .iter()
                .find(|&&rank| self.is_gone(rank) && is_behind(rank, &self.record(rank)))
            {
                Some(rank) => Err(Error::new(
                    ErrorKind::Peer,
                    format!("rank {rank} failed or died while the GPU group was joining"),
                )),
                None => Ok(behind.first().copied()),
            }
        })?;
        Ok(())
    }

    /// Reads the records until `awaited` names no rank, and returns them.
    fn wait_until(
        &self,
        ranks: usize,
        awaited: impl Fn(&[Record]) -> Result<Option<usize>>,
    ) -> Result<Vec<Record>> {
        let start = Instant::now();
        loop {
            let records: Vec<_> = (0..ranks).map(|rank| self.record(rank)).collect();
            let Some(rank) = awaited(&records)? else { return Ok(records) };
            if self.options.is_cancelled() {
                return Err(Error::new(
                    ErrorKind::Cancelled,
                    format!("cancelled while waiting for rank {rank} to join"),
                ));
            }
            if start.elapsed() > self.options.timeout {
                return Err(Error::new(
                    ErrorKind::Peer,
                    format!("timed out waiting for rank {rank} to join the GPU group"),
                ));
            }
            thread::sleep(PAUSE);
        }
    }

    fn record(&self, rank: usize) -> Record {
        let Ok(record) = Record::read(&self.file, rank);
        record
    }

    /// Writes to this rank's record.
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        // Orders the record's earlier fields before this one. Pairs with the acquires in `Record::read`.
        let Ok(()) = self.file.release();
        let Ok(()) = self.file.write(File::record_at(self.rank) + offset, bytes);
    }

    fn set(&self, offset: usize, value: u64) {
        self.write(offset, &value.to_le_bytes());
    }

    pub(super) fn announce(&self, stage: u64) {
        self.set(RECORD_STAGE, stage);
    }

    /// Whether `rank` has died, left or aborted. A lock that cannot be read is left to the deadline.
    pub(super) fn is_gone(&self, rank: usize) -> bool {
        self.record(rank).stage == STAGE_ABORTED || self.has_let_go(rank)
    }

    /// Whether `rank` has died or left. One that has only aborted still maps the others' inboxes.
    fn has_let_go(&self, rank: usize) -> bool {
        let record = self.record(rank);
        let is_dead = || rank != self.rank && !self.claim.is_end_locked(rank as u8).unwrap_or(true);
        record.life != self.records[rank].life || record.stage == STAGE_LEFT || is_dead()
    }

    pub(super) fn is_in_this_process(&self, rank: usize) -> bool {
        self.records[rank].process == self.records[self.rank].process
    }

    pub(super) fn is_on_this_gpu(&self, rank: usize) -> bool {
        self.records[rank].gpu == self.records[self.rank].gpu
    }

    /// The most ranks that share one GPU.
    pub(super) fn most_on_a_gpu(&self) -> u32 {
        let sharing =
            |record: &Record| self.records.iter().filter(|other| other.gpu == record.gpu).count();
        self.records.iter().map(sharing).max().unwrap_or(1) as u32
    }

    /// Gives other processes a second to close this rank's inbox, as CUDA asks before it is freed.
    pub(super) fn wait_for_other_processes(&self) {
        let start = Instant::now();
        let holds_inbox = |rank| !self.is_in_this_process(rank) && !self.has_let_go(rank);
        while (0..self.records.len()).any(holds_inbox) && start.elapsed() < Duration::from_secs(1) {
            thread::sleep(PAUSE);
        }
    }
}
