//! The layout of a rank's memory, as its kernels are told it.

#![allow(unsafe_code)]

use super::{Options, meeting::Meeting};
use crate::cuda::Gpu;
use crate::{Error, Protocol, Result};
use dataflag_core::wire::{gpu::*, slot};
use std::time::Duration;

/// A rank, as a kernel's argument: `dataflag::collective::Member` of `dataflag.cuh`, which explains
/// the fields. It is valid for as long as its [`Group`](super::Group) lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Member {
    pub(super) rank: u32,
    pub(super) ranks: u32,
    pub(super) channels: u32,
    pub(super) local: u32,
    last_epoch: u32,
    proofs_size: u32,
    raw_size: u32,
    slot_size: u32,
    pub(super) raw_start: u32,
    pub(super) local_experts: u32,
    pub(super) top_k: u32,
    pub(super) max_tokens: u32,
    pub(super) pieces: u32,
    piece_protocol: u32,
    timeout: u64,
    own: u64,
    report: u64,
    inbox: u64,
    inboxes: [u64; MAX_RANKS],
}

const _: () = assert!(size_of::<Member>() == 14 * 4 + (4 + MAX_RANKS) * 8, "it has no padding");
const _: () = assert!(size_of::<Member>() <= PRIVATE_CLAIM);

impl Member {
    /// The layout that all ranks of `meeting` arrive at, with no addresses yet.
    pub(super) fn lay_out(options: &Options, gpu: &Gpu, meeting: &Meeting) -> Result<Self> {
        let ranks = meeting.records.len();
        let channels = channels(options, meeting)?;
        let slot_size = options.slot_size.unwrap_or((256 << 10) / ranks.next_power_of_two());
        let is_beside = |rank| meeting.is_in_this_process(rank) && meeting.is_on_this_gpu(rank);
        check_queues((0..ranks).filter(|&rank| is_beside(rank)).count())?;
        let longest = if gpu.info().watchdog { Duration::from_secs(1) } else { Duration::MAX };
        let mut member = Self {
            rank: meeting.rank as u32,
            ranks: ranks as u32,
            channels,
            local: (0..ranks).all(is_beside).into(),
            last_epoch: (u32::MAX >> (32 - options.epoch_bits)) - 1,
            slot_size: slot_size as u32,
            timeout: options.timeout.min(longest).as_nanos().try_into().unwrap_or(u64::MAX),
            ..Self::default()
        };
        let mut proofs_size = (CALLS_SIZE + ranks * FLAGGED_SLOT_SIZE) as u64;
        let mut raw_size = (ranks * slot_size) as u64;
        if let Some(experts) = &options.experts {
            member.local_experts = (experts.experts / ranks) as u32;
            member.top_k = experts.top_k as u32;
            member.max_tokens = experts.max_tokens as u32;
            member.pieces = (experts.row_size.div_ceil(PIECE_SIZE) as u32).div_ceil(channels);
            // A dispatch has a row for each token of the group, and a combine one for each choice.
            let rows = experts.max_tokens * ranks.max(experts.top_k);
            let pieces = rows as u64 * u64::from(member.pieces);
            let (word, with_proofs, raw) = piece_format(experts.proof());
            member.piece_protocol = word;
            proofs_size += pieces * with_proofs as u64;
            raw_size += pieces * raw as u64;
        }
        let areas = 2 * u64::from(channels);
        let raw_start = INBOX_CONTROL_SIZE as u64 + areas * proofs_size;
        let size = raw_start + areas * raw_size;
        if size >> 31 != 0 {
            return Err(Error::usage(format!(
                "a GPU rank's inbox would have {size} B, and must be under 2 GiB"
            )));
        }
        member.proofs_size = proofs_size as u32;
        member.raw_size = raw_size as u32;
        member.raw_start = raw_start as u32;
        Ok(member)
    }

    pub(super) fn inbox_size(&self) -> usize {
        (self.raw_start + 2 * self.channels * self.raw_size) as usize
    }

    pub(super) fn private_size(&self) -> usize {
        PRIVATE_STATES + self.channels as usize * STATE_SIZE
    }

    pub(super) fn place(&mut self, private: u64, report: u64, inboxes: &[u64]) {
        self.own = private;
        self.report = report;
        self.inbox = inboxes[self.rank as usize];
        self.inboxes[..inboxes.len()].copy_from_slice(inboxes);
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: it is plain integers, with no padding.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

/// A protocol's word, and the bytes that a piece takes in an area of proofs and in a raw one.
fn piece_format(protocol: Protocol) -> (u32, usize, usize) {
    let ll = slot::PROTOCOL_FLAGGED | 1 << slot::FLAG_WORDS_SHIFT | 8 << slot::BLOCK_SIZE_SHIFT;
    match protocol {
        Protocol::Checksum => (slot::PROTOCOL_CHECKSUM, SUMMED_PIECE_SIZE, 0),
        Protocol::Sentinel => (slot::PROTOCOL_SENTINEL, 2 * PIECE_SIZE, PIECE_SIZE),
        Protocol::Signal => (slot::PROTOCOL_SIGNAL, 0, PIECE_SIZE),
        _ => (ll, 2 * PIECE_SIZE, 0),
    }
}

/// The blocks of each rank. Those of all ranks on a GPU must be resident at once.
fn channels(options: &Options, meeting: &Meeting) -> Result<u32> {
    let smallest =
        meeting.records.iter().map(|record| record.multiprocessors).min().unwrap_or(0) as u32;
    let sharing = meeting.most_on_a_gpu();
    let blocks = options.blocks.unwrap_or(1 << (smallest / 2 / sharing).clamp(1, 32).ilog2());
    if blocks * sharing > smallest {
        return Err(Error::usage(format!(
            "{sharing} ranks of {blocks} blocks cannot be resident at once on {smallest} multiprocessors"
        )));
    }
    Ok(blocks)
}

/// Refuses more `streams` than the driver has queues for. Two ranks in one queue would wait for each other.
fn check_queues(streams: usize) -> Result<()> {
    const VARIABLE: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    let queues = std::env::var(VARIABLE).ok().and_then(|text| text.parse().ok()).unwrap_or(8);
    if streams <= queues {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{streams} ranks in one process need {VARIABLE}=32 in its environment; it has {queues} queues"
    )))
}
