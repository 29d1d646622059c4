//! A group of 1 to 256 ranks: collectives, expert dispatch and combine, and LLA2A.
//!
//! Every two ranks share a [link](crate::link), so a group runs on any window and any sound
//! protocol, and a rank reads only its own inbox. One rank [formats](format) the inboxes, and each
//! [joins](Join). Storage is fixed: data of any size goes through the slots piece by piece.
//!
//! Each operation comes in two forms. [`Group::run`] blocks. [`Group::start`] gives a future, which
//! needs no executor and no heap: each poll takes it as far as it can go without waiting.
//!
//! ```
//! use core::{pin::pin, task::{Context, Waker}};
//! use dataflag_core::group::{self, Buffers, Collective, Join, Layout, Reduction};
//! use dataflag_core::protocol::{Line, Protocol};
//! use dataflag_core::{link::Config, wait::Polls, window::Memory};
//!
//! const LAYOUT: Layout = Layout::new(2, Protocol::LINE).with_slots(2, 256);
//! static MEMORY: Memory<{ LAYOUT.window_size() }> = Memory::new();
//!
//! group::format(&MEMORY.window(), &LAYOUT)?;
//! // The ranks normally run on different processors, and call `join` and `run`.
//! let join = |rank| Join::<_, Line, 2>::new(MEMORY.window(), rank, 2, Config::new());
//! let (mut joins, mut a, mut b) = ((join(0)?, join(1)?), None, None);
//! while a.is_none() || b.is_none() {
//!     (a, b) = (a.or(joins.0.try_join()?), b.or(joins.1.try_join()?));
//! }
//! let (mut a, mut b) = (a.unwrap(), b.unwrap());
//!
//! let (mut x, mut y, mut watch) = ([1.0, 2.0], [10.0, 20.0], Polls(1000));
//! let sum = |data| Collective::all_reduce::<f32>(Buffers::in_place(data), Reduction::Sum);
//! {
//!     let mut started = pin!(a.start(sum(&mut x), &mut watch));
//!     let mut context = Context::from_waker(Waker::noop());
//!     assert!(started.as_mut().poll(&mut context).is_pending());
//!     b.run(sum(&mut y), &mut Polls(1000))?;
//!     assert!(started.as_mut().poll(&mut context).is_ready());
//! }
//! assert_eq!((x, y), ([11.0, 22.0], [11.0, 22.0]));
//! # Ok::<(), group::Error>(())
//! ```
//!
//! Ranks that disagree on an operation, and a rank that dies or stays away, end the group with a
//! [`Failure`] that names them. So does a timeout, since the operation is then half done.

#[macro_use]
mod name;

mod agree;
mod algorithm;
mod call;
mod collective;
mod element;
mod error;
mod exec;
mod experts;
mod fast_path;
mod hosts;
mod layout;
mod lla2a;
mod mesh;
mod plan;
mod reducer;
mod schedule;
mod status;

pub use algorithm::Algorithm;
pub use call::{Call, Op};
pub use collective::{Buffers, Collective, part};
pub use element::{Element, Float, Reduction, Type};
pub use error::{Argument, Cause, Error, Failure};
pub use experts::{Combine, Dispatch, Origin, Routing};
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use layout::{Header, Layout, format, format_inbox};
pub use lla2a::Lla2a;
pub use mesh::{Join, Watch};
pub use name::UnknownName;
pub use status::{State, Status};

/// Copies and arithmetic, so that a benchmark's baseline can use the very same. No promise.
#[doc(hidden)]
pub mod kernels {
    pub use super::element::{accumulate, bytes, bytes_mut, round};
    pub use crate::window::tuned::copy_private;
}

use crate::protocol::{Choice, Protocol};
use crate::window::Window;
use core::fmt;
use mesh::{Aligned, List, Member, Peer, SCRATCH};

/// One rank's membership of a group of at most `N` ranks.
///
/// It takes 6 KiB and some hundred bytes for each of `N`, and allocates nothing. With the feature
/// `alloc`, joining puts those on the heap, for as many ranks as there are. Dropping it tells the
/// peers nothing; [`Group::abort`] does.
pub struct Group<W, P = Protocol, const N: usize = { Layout::MAX_RANKS }> {
    member: Member<W>,
    layout: Layout,
    peers: List<Peer<W, P>, N>,
    scratch: Aligned<SCRATCH>,
    spread: hosts::Spread,
    dispatches: experts::History,
}

impl<W: Window, P: Choice, const N: usize> Group<W, P, N> {
    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.member.rank
    }

    /// How many ranks the group has.
    pub fn ranks(&self) -> usize {
        self.member.ranks
    }

    /// The group's size, protocol and geometry.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// What ended the group, once this rank has learnt of it.
    pub fn failure(&self) -> Option<Failure> {
        self.member.phase.failure()
    }

    /// The bytes of its callers' data that this rank has written to peers' slots since it joined.
    #[doc(hidden)]
    pub fn payload_sent(&self) -> u64 {
        self.member.payload
    }

    /// Whether its ranks are on several hosts.
    #[doc(hidden)]
    pub fn spans_hosts(&self) -> bool {
        self.spread.scratch_size().is_some()
    }

    /// Says that ranks with equal `labels` share a host. Every rank must say the same, before its
    /// first operation.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    pub fn set_hosts(&mut self, labels: &[u8]) {
        if labels.len() == self.ranks() {
            self.spread = hosts::Spread::new(labels, self.member.message_size.max(SCRATCH));
        }
    }

    /// Counts a call of `op` whose arguments a wrapper has refused, as if this group had.
    #[doc(hidden)]
    pub fn count_refusal(&mut self, op: Op) {
        self.member.count_refusal(op);
    }

    /// Runs `collective`, passing the time as `watch` says.
    ///
    /// When it returns, every rank has called it with arguments that agree with this rank's. After
    /// an error, the receive buffer may hold anything.
    #[inline(always)]
    pub fn run(
        &mut self,
        mut collective: Collective<'_>,
        watch: &mut impl Watch,
    ) -> Result<(), Error<W::Error>> {
        match self.run_fast(&mut collective, watch) {
            Some(result) => result,
            None => self.run_scheduled(collective, watch),
        }
    }

    #[inline(never)]
    fn run_scheduled(
        &mut self,
        collective: Collective<'_>,
        watch: &mut impl Watch,
    ) -> Result<(), Error<W::Error>> {
        mesh::block_on(self.execute(collective, watch, false))
    }

    /// Like [`Group::run`], as a future that goes as far as it can at each poll.
    ///
    /// A poll that has to wait lets `watch` pause once, so give it one that only keeps the
    /// deadline. The task is woken again at once. Dropping the future half way ends the group.
    pub fn start(
        &mut self,
        collective: Collective<'_>,
        watch: &mut impl Watch,
    ) -> impl Future<Output = Result<(), Error<W::Error>>> {
        self.execute(collective, watch, true)
    }

    /// Ends the group, so that the other ranks' operations fail and name this one.
    pub fn abort(&mut self) {
        self.member.abandon(&self.peers);
    }
}

impl<W, P, const N: usize> fmt::Debug for Group<W, P, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.member.rank)
            .field("layout", &self.layout)
            .field("failure", &self.member.phase.failure())
            .finish_non_exhaustive()
    }
}
