//! How to join a GPU group.

use super::Group;
use crate::cuda::Gpu;
use crate::group::Algorithm;
use crate::{Error, Protocol, Result, hash::stable_hash};
use dataflag_core::wire::gpu::*;
use std::sync::{Arc, atomic::AtomicBool};
use std::{path::Path, thread, time::Duration};

/// How to join a GPU group. All ranks must give the same options, but for the timeout and the flag
/// that cancels.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) timeout: Duration,
    pub(super) cancel: Option<Arc<AtomicBool>>,
    pub(super) blocks: Option<u32>,
    pub(super) slot_size: Option<usize>,
    pub(super) epoch_bits: u32,
    pub(super) protocol: Protocol,
    pub(super) algorithm: Algorithm,
    pub(super) experts: Option<Experts>,
    job: u64,
}

/// The limits of a group's dispatches and combines, for which each inbox sets room aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Experts {
    /// The experts of all ranks together, a multiple of the ranks. Rank 0 has the first ones.
    pub experts: usize,
    /// The choices of each token, up to 32.
    pub top_k: usize,
    /// The most tokens of one rank in one call.
    pub max_tokens: usize,
    /// The bytes of the longest row, dispatched or combined.
    pub row_size: usize,
    /// The proof of rows: `ll`, `checksum`, `sentinel`, `signal`, or `auto` to choose by `max_tokens`.
    pub protocol: Protocol,
}

impl Experts {
    /// These limits, with the protocol `auto`.
    pub fn new(experts: usize, top_k: usize, max_tokens: usize, row_size: usize) -> Self {
        Self { experts, top_k, max_tokens, row_size, protocol: Protocol::Auto }
    }

    /// The protocol that runs.
    pub(super) fn proof(&self) -> Protocol {
        match self.protocol {
            Protocol::Auto if self.max_tokens <= 4 => Protocol::LL,
            Protocol::Auto => Protocol::Signal,
            named => named,
        }
    }

    fn check(&self, ranks: usize) -> Result<()> {
        let Self { experts, top_k, max_tokens, row_size, .. } = *self;
        if !(1..0xFFFF).contains(&experts) || experts % ranks != 0 {
            return Err(Error::usage(format!(
                "the experts must be a multiple of the {ranks} ranks below 65535, not {experts}"
            )));
        }
        if !(1..=32).contains(&top_k) {
            return Err(Error::usage(format!("top-k must be from 1 to 32, not {top_k}")));
        }
        // A rank's choices travel in one flagged slot, and a block keeps all ranks' in shared memory.
        let choices = (FLAGGED_SLOT_SIZE / 4).min(MAX_CHOICES / ranks);
        let most = (choices / top_k.next_multiple_of(4)).min(MAX_EXPERT_TOKENS / experts);
        if !(1..=most).contains(&max_tokens) {
            return Err(Error::usage(format!(
                "with {ranks} ranks and top-{top_k} of {experts} experts, a GPU rank takes 1 to {most} tokens, not {max_tokens}"
            )));
        }
        if !(1..=1 << 20).contains(&row_size) || row_size % 16 != 0 {
            return Err(Error::usage(format!(
                "a row must be a multiple of 16 B up to 1 MiB, not {row_size} B"
            )));
        }
        match self.proof() {
            Protocol::LL | Protocol::Checksum | Protocol::Sentinel | Protocol::Signal => Ok(()),
            other => Err(Error::usage(format!(
                "GPU experts run on ll, checksum, sentinel or signal, not {other}"
            ))),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(60),
            cancel: None,
            blocks: None,
            slot_size: None,
            epoch_bits: 32,
            protocol: Protocol::Auto,
            algorithm: Algorithm::Auto,
            experts: None,
            job: 0,
        }
    }
}

impl Options {
    /// Options for collectives without experts, whose waits last a minute at most.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the longest wait for another rank, of a kernel and of each stage of the join. On a GPU
    /// with a [watchdog](crate::cuda::Info::watchdog), a kernel waits for a second at most.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Ends the join once `flag` is set. After the join, setting it [aborts](Group::abort) the group.
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Names the job, so that ranks of two jobs on one path refuse each other.
    pub fn job(self, name: impl AsRef<[u8]>) -> Self {
        Self { job: stable_hash(name.as_ref()), ..self }
    }

    /// Sets the most thread blocks of an operation. By default the ranks on a GPU share half of its
    /// multiprocessors, with 32 at most for each.
    pub fn blocks(self, blocks: u32) -> Self {
        Self { blocks: Some(blocks), ..self }
    }

    /// Sets the bytes of long data that one block sends one rank between two fences.
    pub fn slot_size(self, bytes: usize) -> Self {
        Self { slot_size: Some(bytes), ..self }
    }

    /// Narrows epochs from 32 bits to as few as 3, so that a test sees them wrap.
    pub fn epoch_bits(self, epoch_bits: u32) -> Self {
        Self { epoch_bits, ..self }
    }

    /// Fixes the proof of collectives as `ll` or `signal`, where `auto` chooses by size.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Fixes the hops of all-reduce and broadcast as `direct` or `two-shot`, where `auto` chooses by
    /// size. A broadcast takes two hops only on `signal`.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Makes room for [`Group::dispatch`] and [`Group::combine`].
    pub fn experts(self, experts: Experts) -> Self {
        Self { experts: Some(experts), ..self }
    }

    /// Joins as `rank` of `ranks`, up to 16, with an inbox on `gpu`. The ranks meet at the small file
    /// `path`, which is created if it is missing, and which `inspect` can read.
    ///
    /// It returns once all ranks have joined, and compiles the group's kernels meanwhile. It may wait
    /// for every kernel that is running on the GPU.
    pub fn join(
        &self,
        gpu: &Gpu,
        path: impl AsRef<Path>,
        rank: usize,
        ranks: usize,
    ) -> Result<Group> {
        Group::join_with(self, gpu, path.as_ref(), rank, ranks)
    }

    /// Joins as every rank, one for each of `gpus`, which may all be the same. Each needs a stream of its own.
    pub fn join_all(&self, gpus: &[Gpu], path: impl AsRef<Path>) -> Result<Vec<Group>> {
        self.check(0, gpus.len())?;
        let path = path.as_ref();
        thread::scope(|scope| {
            let start = |(rank, gpu)| scope.spawn(move || self.join(gpu, path, rank, gpus.len()));
            let threads: Vec<_> = gpus.iter().enumerate().map(start).collect();
            let results = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            // A rank that fails makes the others complain of it, so prefer its own error.
            let mut results: Vec<_> = results.collect();
            results.sort_by_key(|result| {
                result.as_ref().err().map(|error| error.kind() == crate::ErrorKind::Peer)
            });
            results.into_iter().collect()
        })
    }

    /// Checks these options for `rank` of `ranks`. It needs no GPU.
    pub fn check(&self, rank: usize, ranks: usize) -> Result<()> {
        let Self { epoch_bits, protocol, algorithm, .. } = self;
        let refusal = if !(1..=MAX_RANKS).contains(&ranks) {
            format!("a GPU group has 1 to {MAX_RANKS} ranks, not {ranks}")
        } else if rank >= ranks {
            format!("a group of {ranks} has no rank {rank}")
        } else if self.blocks.is_some_and(|blocks| !(1..=MAX_CHANNELS).contains(&(blocks as usize)))
        {
            format!("a GPU rank has 1 to {MAX_CHANNELS} blocks")
        } else if self
            .slot_size
            .is_some_and(|size| !(1..=16 << 20).contains(&size) || size % 512 != 0)
        {
            "a GPU group's slot size must be a multiple of 512 B, up to 16 MiB".into()
        } else if !(3..=32).contains(epoch_bits) {
            format!("a GPU group's epochs have 3 to 32 bits, not {epoch_bits}")
        } else if !matches!(*protocol, Protocol::Auto | Protocol::LL | Protocol::Signal) {
            format!("a GPU group runs on auto, ll or signal, not {protocol}")
        } else if !matches!(algorithm, Algorithm::Auto | Algorithm::Direct | Algorithm::TwoShot) {
            format!("a GPU group's algorithm is auto, direct or two-shot, not {algorithm}")
        } else {
            return self.experts.map_or(Ok(()), |experts| experts.check(ranks));
        };
        Err(Error::usage(refusal))
    }

    pub(super) fn is_cancelled(&self) -> bool {
        crate::cancel::is_cancelled(self.cancel.as_deref())
    }

    /// A hash of what the ranks must agree on. It covers the version, which decides the plans.
    pub(super) fn digest(&self) -> u64 {
        let Self { blocks, slot_size, epoch_bits, protocol, algorithm, experts, job, .. } = self;
        let version = env!("CARGO_PKG_VERSION");
        let text = format!(
            "{version} {blocks:?} {slot_size:?} {epoch_bits} {protocol} {algorithm} {experts:?} {job}"
        );
        stable_hash(text.as_bytes())
    }
}
