//! The file of a GPU group: a header, and a record for each rank.

use super::{Call, Failure};
use dataflag_core::window::Window;
use dataflag_core::wire::{gpu::*, header};

/// The 8 B at `offset`. They may be torn, which every reader allows for.
pub(crate) fn read_wide<W: Window>(window: &W, offset: usize) -> Result<u64, W::Error> {
    Ok(u64::from(window.load(offset)?) | u64::from(window.load(offset + 4)?) << 32)
}

/// The geometry of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct File {
    pub ranks: usize,
}

impl File {
    const IDENTITY: u32 = header::FORMAT_VERSION as u32 | (KIND as u32) << header::KIND_SHIFT;

    pub(crate) fn size(self) -> usize {
        Self::record_at(self.ranks)
    }

    pub(crate) fn record_at(rank: usize) -> usize {
        (1 + rank) * RECORD_SIZE
    }

    /// The offsets and values of the header's words that are not zero.
    fn header(self) -> [(usize, u32); 4] {
        let ranks = self.ranks as u32;
        [
            (header::MAGIC, header::MAGIC_WORD),
            (header::IDENTITY, Self::IDENTITY),
            (header::RANKS, ranks),
            (header::CHECK, (Self::IDENTITY ^ ranks).wrapping_mul(header::FOLD_FACTOR)),
        ]
    }

    /// Writes the header to a window of zeros.
    pub(crate) fn format<W: Window>(self, window: &W) -> Result<(), W::Error> {
        self.header().into_iter().try_for_each(|(at, word)| window.store(at, word))
    }

    /// The geometry of `window`, if it holds a whole GPU group.
    pub(crate) fn of<W: Window>(window: &W) -> Result<Option<Self>, W::Error> {
        if window.size() < RECORD_SIZE {
            return Ok(None);
        }
        let file = Self { ranks: window.load(header::RANKS)? as usize };
        for (at, word) in file.header() {
            if window.load(at)? != word {
                return Ok(None);
            }
        }
        Ok(((1..=MAX_RANKS).contains(&file.ranks) && file.size() <= window.size()).then_some(file))
    }
}

/// A copy of a rank's record. `wire::gpu` explains the fields.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub life: u64,
    pub vote: u64,
    pub stage: u64,
    pub pid: u64,
    pub process: u64,
    pub options: u64,
    pub gpu: u64,
    pub multiprocessors: u64,
    pub handle: [u8; 64],
    pub wait: Option<Wait>,
    pub failure: Option<Failure>,
}

/// What a rank's kernel has been waiting for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    /// A bit for each rank that it lacks.
    pub awaited: u32,
    pub completed: u32,
    pub call: Call,
}

impl Record {
    pub(crate) fn read<W: Window>(window: &W, rank: usize) -> Result<Self, W::Error> {
        let at = File::record_at(rank);
        let field = |offset| read_wide(window, at + offset);
        let vote = field(RECORD_VOTE)?;
        // Each barrier orders a field before those that were written before it, and pairs with the
        // release before that field's store. So a stage is never older than the vote.
        window.acquire()?;
        let stage = field(RECORD_STAGE)?;
        window.acquire()?;
        let mut handle = [0; 64];
        window.read(at + RECORD_HANDLE, &mut handle)?;
        let report = at + RECORD_REPORT;
        let wait = Wait {
            awaited: window.load(report + REPORT_AWAITED)?,
            completed: window.load(report + REPORT_COMPLETED)?,
            call: Call(read_wide(window, report + REPORT_CALL)?),
        };
        Ok(Self {
            life: field(RECORD_LIFE)?,
            vote,
            stage,
            pid: field(RECORD_PID)?,
            process: field(RECORD_PROCESS)?,
            options: field(RECORD_OPTIONS)?,
            gpu: field(RECORD_GPU)?,
            multiprocessors: field(RECORD_MULTIPROCESSORS)?,
            handle,
            wait: (wait.awaited != 0).then_some(wait),
            failure: Failure::read(window, report)?,
        })
    }
}
