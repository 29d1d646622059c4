//! Collectives and expert dispatch among GPU ranks.
//!
//! A rank has an inbox in its GPU's memory. Ranks may be threads of one process or processes, on one
//! GPU or on several of one machine, and meet at a file. An operation is one kernel on the caller's
//! stream and buffers. It never waits on the host, and can be captured in a CUDA graph.
//!
//! ```no_run
//! use dataflag::cuda::{Gpu, group::Group};
//! use dataflag::group::{Reduction, Type};
//!
//! # let (rank, ranks) = (0, 2);
//! let gpu = Gpu::open(0)?;
//! let (data, stream) = (gpu.upload(&1f32.to_le_bytes())?, gpu.stream()?);
//! let mut group = Group::join(&gpu, "/dev/shm/job", rank, ranks)?;
//! let at = data.address();
//! // SAFETY: the buffer holds one `f32`, and outlives the operation.
//! unsafe { group.all_reduce(at, at, 1, Type::F32, Reduction::Sum, stream.raw())? };
//! group.wait()?;
//! assert_eq!(data.download()?, (ranks as f32).to_le_bytes());
//! # Ok::<(), dataflag::Error>(())
//! ```

#![allow(unsafe_code)]

mod collectives;
mod experts;
mod inboxes;
mod kernels;
mod meeting;
mod member;
mod options;
mod plan;
mod watch;

pub use crate::gpu_group::{Cause, Failure};
pub use experts::{Routing, Rows};
pub use member::Member;
pub use options::{Experts, Options};

use super::{Buffer, Event, Gpu, Pinned, RawStream};
use crate::{Error, Result};
use cudarc::driver::sys;
use dataflag_core::wire::gpu::{REPORT_SIZE, STAGE_ABORTED, STAGE_JOINED, STAGE_LEFT};
use inboxes::Inboxes;
use kernels::{Kernels, Launch};
use meeting::Meeting;
use plan::Plan;
use std::{path::Path, sync::Arc};
use watch::Watcher;

/// One rank's membership of a GPU group.
///
/// Every rank must make the same calls in the same order. A call only queues a kernel, so a failure
/// shows later: **an output is valid only once the stream has been waited for and
/// [`Group::check`] has returned `Ok`.** [`Group::wait`] does both. After a failure every call
/// returns it, and every rank drops its group and joins again.
///
/// A call whose arguments are refused queues nothing. If only some ranks' were, the next fails the group.
///
/// # Safety of the operations
///
/// Addresses are of the rank's GPU, valid for the lengths that the call implies, and left alone by
/// others until the operation has run. The stream belongs to the GPU's primary context. A rank's
/// operations run one at a time: calls on different streams are ordered for the caller, but graphs and
/// kernels that use the group must be ordered by the caller, and have ended when the group is dropped.
///
/// Dropping it waits for its queued operations, and for up to a second for other processes to let go of
/// its inbox.
#[derive(Debug)]
pub struct Group {
    gpu: Gpu,
    options: Options,
    member: Member,
    meeting: Arc<Meeting>,
    watcher: Watcher,
    kernels: Kernels,
    inboxes: Inboxes,
    report: Pinned,
    _private: Buffer,
    /// The end of the last operation that was not captured.
    last: Event,
    refused: u8,
    aborted: bool,
}

impl Group {
    /// Joins the group that meets at `path` as `rank` of `ranks`, with the default [`Options`].
    pub fn join(gpu: &Gpu, path: impl AsRef<Path>, rank: usize, ranks: usize) -> Result<Self> {
        Options::new().join(gpu, path, rank, ranks)
    }

    /// Allocating and loading may wait for running kernels, so no rank returns before all have done both.
    fn join_with(
        options: &Options,
        gpu: &Gpu,
        path: &Path,
        rank: usize,
        ranks: usize,
    ) -> Result<Self> {
        options.check(rank, ranks)?;
        let mut meeting = Meeting::arrive(options, gpu, path, rank, ranks)?;
        let mut member = Member::lay_out(options, gpu, &meeting)?;
        let kernels = Kernels::load(gpu, &member, options, meeting.most_on_a_gpu())?;
        let report = gpu.pinned(REPORT_SIZE)?;
        let private = gpu.zeros(member.private_size())?;
        let last = gpu.event(false)?;
        let inboxes = Inboxes::exchange(gpu, &member, &mut meeting)?;
        member.place(private.address(), report.address(), &inboxes.addresses());
        private.write(0, member.bytes())?;
        meeting.reach(STAGE_JOINED)?;
        let meeting = Arc::new(meeting);
        Ok(Self {
            gpu: gpu.clone(),
            options: options.clone(),
            member,
            watcher: Watcher::start(meeting.clone(), report.clone())?,
            meeting,
            kernels,
            inboxes,
            report,
            _private: private,
            last,
            refused: 0,
            aborted: false,
        })
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.member.rank as usize
    }

    /// How many ranks the group has.
    pub fn ranks(&self) -> usize {
        self.member.ranks as usize
    }

    /// The most thread blocks that an operation uses.
    pub fn blocks(&self) -> u32 {
        self.member.channels
    }

    /// The argument from which a user's kernel constructs its `Channel` or `Experts`.
    pub fn member(&self) -> Member {
        self.member
    }

    /// What ended the group, once one of this rank's kernels has learnt of it. It does not wait.
    pub fn failure(&self) -> Option<Failure> {
        Failure::of(&self.report)
    }

    /// Fails if the group has. Otherwise every operation that has ended so far has its right result.
    pub fn check(&self) -> Result<()> {
        match self.failure() {
            Some(failure) => Err(Error::GpuGroup(failure)),
            None if self.aborted => {
                Err(Error::new(crate::ErrorKind::Peer, "this rank has aborted the GPU group"))
            }
            None => Ok(()),
        }
    }

    /// Waits for the operations that were queued, other than in graphs, and then [checks](Group::check).
    pub fn wait(&self) -> Result<()> {
        self.last.wait()?;
        self.check()
    }

    /// Ends the group. This rank's kernels stop waiting, and the other ranks' fail and name it.
    pub fn abort(&mut self) {
        self.aborted = true;
        self.meeting.announce(STAGE_ABORTED);
        self.watcher.wake();
    }

    /// Counts a refusal, so that the ranks notice if this one's next call meets their present one.
    fn counted<T>(&mut self, checked: Result<T>) -> Result<T> {
        self.refused = self.refused.wrapping_add(checked.is_err().into());
        checked
    }

    /// Queues one kernel after this rank's last.
    ///
    /// # Safety
    ///
    /// As for every operation.
    unsafe fn enqueue(&mut self, plan: &Plan, launch: &Launch, stream: RawStream) -> Result<()> {
        self.check()?;
        let (handle, last) = (stream.handle(), self.last.handle.0);
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the event and the kernels are this value's own. The caller promises the rest.
        let queued = self.gpu.call("queue an operation", || unsafe {
            sys::cuStreamIsCapturing(handle, &mut status).result()?;
            if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                return self.kernels.launch(plan, launch, handle);
            }
            // Also on the same handle, since one handle names each thread's own default stream.
            sys::cuStreamWaitEvent(handle, last, 0).result()?;
            self.kernels.launch(plan, launch, handle)?;
            sys::cuEventRecord(last, handle).result()
        });
        self.counted(queued)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // A drop cannot report errors.
        let _ = self.last.wait();
        self.watcher.stop();
        self.inboxes.close_peers();
        self.meeting.announce(STAGE_LEFT);
        self.meeting.wait_for_other_processes();
    }
}
