//! Every rank's inbox, as this rank's GPU reaches it.

#![allow(unsafe_code)]

use super::{Member, meeting::Meeting};
use crate::cuda::{Buffer, Gpu};
use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUresult};
use dataflag_core::wire::{gpu::*, slot::SENTINEL};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The inboxes of this process, each with its rank's life.
static IN_THIS_PROCESS: Mutex<Vec<(u64, Weak<Buffer>)>> = Mutex::new(Vec::new());

#[derive(Debug)]
enum Inbox {
    /// One of this process, which stays until its last writer has gone.
    Shared(Arc<Buffer>),
    /// Another process's, mapped through CUDA IPC.
    Mapped { gpu: Gpu, base: u64 },
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if let Self::Mapped { gpu, base } = self {
            // SAFETY: the mapping is this value's own. A failure leaves nothing to do.
            let _ =
                gpu.call("close an inbox", || unsafe { sys::cuIpcCloseMemHandle(*base).result() });
        }
    }
}

#[derive(Debug)]
pub(super) struct Inboxes(Vec<Inbox>);

impl Inboxes {
    /// Makes this rank's inbox, waits until all ranks have, and opens theirs.
    pub(super) fn exchange(gpu: &Gpu, member: &Member, meeting: &mut Meeting) -> Result<Self> {
        // The driver packs smaller allocations together, and IPC would share the neighbours too.
        let own = Arc::new(gpu.zeros(member.inbox_size().next_multiple_of(2 << 20))?);
        own.fill_from(member.raw_start as usize, SENTINEL)?;
        let ranks = 0..meeting.records.len();
        if !ranks.clone().all(|rank| meeting.is_in_this_process(rank)) {
            let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
            // SAFETY: the result is writable.
            gpu.call("share the inbox", || unsafe {
                sys::cuIpcGetMemHandle(&mut handle, own.base).result()
            })?;
            meeting.write(RECORD_HANDLE, &handle.reserved.map(|byte| byte.to_ne_bytes()[0]));
        }
        let mut known = IN_THIS_PROCESS.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|(_, inbox)| inbox.strong_count() != 0);
        known.push((meeting.records[meeting.rank].life, Arc::downgrade(&own)));
        drop(known);
        meeting.reach(STAGE_ALLOCATED)?;
        let open = |rank| {
            let opened = if meeting.is_in_this_process(rank) {
                share(gpu, meeting, rank)
            } else {
                map(gpu, meeting, rank)
            };
            opened.map_err(|error| Error::new(error.kind(), format!("rank {rank}: {error}")))
        };
        ranks.map(open).collect::<Result<_>>().map(Self)
    }

    pub(super) fn addresses(&self) -> Vec<u64> {
        let address = |inbox: &Inbox| match inbox {
            Inbox::Shared(buffer) => buffer.address(),
            // A mapping keeps its offset in a page, so this rounds as the owner's `Buffer` did.
            Inbox::Mapped { base, .. } => base.next_multiple_of(512),
        };
        self.0.iter().map(address).collect()
    }

    /// Lets go of other processes' inboxes.
    pub(super) fn close_peers(&mut self) {
        self.0.retain(|inbox| matches!(inbox, Inbox::Shared(_)));
    }
}

fn share(gpu: &Gpu, meeting: &Meeting, rank: usize) -> Result<Inbox> {
    let known = IN_THIS_PROCESS.lock().unwrap_or_else(PoisonError::into_inner);
    let inbox = known
        .iter()
        .find(|(life, _)| *life == meeting.records[rank].life)
        .and_then(|(_, inbox)| inbox.upgrade());
    let inbox = inbox
        .ok_or_else(|| Error::new(ErrorKind::Peer, "it left while the GPU group was joining"))?;
    if !meeting.is_on_this_gpu(rank) {
        gpu.call("reach its GPU", || {
            // SAFETY: the peer's context lives as long as its buffer.
            match unsafe { sys::cuCtxEnablePeerAccess(inbox.gpu.context(), 0) } {
                CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
                status => status.result(),
            }
        })?;
    }
    Ok(Inbox::Shared(inbox))
}

fn map(gpu: &Gpu, meeting: &Meeting, rank: usize) -> Result<Inbox> {
    let reserved = meeting.records[rank].handle.map(|byte| std::ffi::c_char::from_ne_bytes([byte]));
    let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
    let mut base = 0;
    // SAFETY: the result is writable, and the driver checks the handle.
    gpu.call("open its inbox", || unsafe {
        sys::cuIpcOpenMemHandle_v2(&mut base, sys::CUipcMemHandle { reserved }, flags).result()
    })?;
    Ok(Inbox::Mapped { gpu: gpu.clone(), base })
}
