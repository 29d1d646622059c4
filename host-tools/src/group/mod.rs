//! Collectives among processes: over one mapped file, or across hosts.
//!
//! ```
//! use dataflag::group::{Buffers, Group, Reduction};
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("group");
//! let work = |rank: usize| -> dataflag::Result<[f32; 2]> {
//!     let mut group = Group::join(&path, rank, 3)?;
//!     let mut data = [1.0, rank as f32];
//!     group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum)?;
//!     Ok(data)
//! };
//! // The ranks are normally processes.
//! std::thread::scope(|scope| {
//!     for rank in 0..3 {
//!         scope.spawn(move || assert_eq!(work(rank).unwrap(), [3.0, 3.0]));
//!     }
//! });
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! [`Group`] blocks and notices a dead rank. [`Group::from_env`] joins under mpirun, torchrun or
//! srun, and [`Options::join_at`] at an address, on one host or many. [`Group::split`] makes sub-groups, and a [`Worker`] runs operations in the background.
//! [`local`] runs all ranks on one thread, for the
//! simulated fabric. [`inspect`](crate::inspect) says why a group is stuck. The
//! [core](dataflag_core::group) has the calls that never block.

mod experts;
mod join;
mod launched;
pub mod local;
mod net;
mod options;
mod split;
mod temporary;
mod watch;
mod worker;

#[doc(hidden)]
pub use crate::launcher::Launch;
pub use dataflag_core::group::{
    Algorithm, Argument, Buffers, Call, Cause, Collective, Dispatch, Element, Failure, Float,
    Layout, Op, Origin, Reduction, Routing, Type, UnknownName, bf16, f16, part,
};
pub use options::Options;
pub use worker::{Pending, Worker};

use crate::window::{HostWindow, Mapped};
use crate::{Protocol, Result, protocol::Choice};
use dataflag_core::group as bare;
use std::{ops::Range, path::Path};
use watch::Watcher;

/// One rank's membership of a group.
///
/// Every rank must make the same calls in the same order. [`Collective`] says what each does.
/// After an error that [`Group::failure`] explains, every rank drops its group and joins again.
#[derive(Debug)]
pub struct Group<W = Mapped, P = Protocol> {
    group: Box<bare::Group<W, P>>,
    watch: Watcher<W>,
    options: Options,
}

impl Group {
    /// Joins the group in the file at `path` as `rank` of `ranks`, with the default [`Options`].
    pub fn join(path: impl AsRef<Path>, rank: usize, ranks: usize) -> Result<Self> {
        Options::new().join(path, rank, ranks)
    }
}

/// Defines methods that each run the [`Collective`] of their name.
macro_rules! collectives {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {$(
        #[doc = concat!("Runs [`Collective::", stringify!($name), "`].")]
        #[inline]
        pub fn $name<T: Element>(&mut self, buffers: Buffers<'_, T>, $($argument: $type),*) -> Result<()> {
            self.run(Collective::$name(buffers, $($argument),*).algorithm(self.options.algorithm))
        }
    )+};
}

impl<W: HostWindow, P: Choice> Group<W, P> {
    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.group.rank()
    }

    /// How many ranks the group has.
    pub fn ranks(&self) -> usize {
        self.group.ranks()
    }

    /// The group's size, protocol and geometry.
    pub fn layout(&self) -> &Layout {
        self.group.layout()
    }

    /// What ended the group, once this rank has learnt of it.
    pub fn failure(&self) -> Option<Failure> {
        self.group.failure()
    }

    /// The bytes of its callers' data that this rank has written to peers' slots since it joined.
    #[doc(hidden)]
    pub fn payload_sent(&self) -> u64 {
        self.group.payload_sent()
    }

    /// The algorithm that runs here if `asked` is asked for `op` on `size` bytes.
    #[doc(hidden)]
    pub fn resolve(&self, asked: Algorithm, op: Op, size: usize) -> Algorithm {
        self.group.resolve(asked, op, size)
    }

    /// Changes how long each wait may last.
    pub fn set_timeout(&mut self, timeout: Option<std::time::Duration>) {
        self.watch.set_timeout(timeout);
    }

    /// Whether `rank` is known to have died or left. It does not wait.
    #[doc(hidden)]
    pub fn is_gone(&mut self, rank: usize) -> bool {
        rank < self.ranks() && self.watch.look_at(rank)
    }

    /// Counts a call of `op` whose arguments a wrapper has refused, as if this group had.
    #[doc(hidden)]
    pub fn count_refusal(&mut self, op: Op) {
        self.group.count_refusal(op);
    }

    /// Runs any collective, with the algorithm that it names.
    #[inline(always)]
    pub fn run(&mut self, collective: Collective<'_>) -> Result<()> {
        Ok(self.group.run(collective, &mut self.watch)?)
    }

    /// Returns on no rank before all have called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.run(Collective::barrier())
    }

    collectives! {
        sendrecv(to: Option<usize>, from: Option<usize>);
        all_reduce(reduction: Reduction);
        all_gather();
        reduce_scatter(reduction: Reduction);
        alltoall();
        alltoallv(sends: &[Range<usize>], recvs: &[Range<usize>]);
        broadcast(root: usize);
        reduce(reduction: Reduction, root: usize);
        gather(root: usize);
        scatter(root: usize);
    }

    /// Runs one epoch of the [LLA2A session](bare::Lla2a): sends each rank what `send` gives for
    /// it, and hands `recv` each rank's message, in rank order.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let mut group = dataflag::group::Group::join(dir.path().join("group"), 0, 1)?;
    /// let mut heard = Vec::new();
    /// group.lla2a_exchange(|_to| b"ready", |from, bytes| heard.push((from, bytes.to_vec())))?;
    /// assert_eq!(heard, [(0, b"ready".to_vec())]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn lla2a_exchange<'a>(
        &mut self,
        send: impl Fn(usize) -> &'a [u8],
        recv: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        Ok(self.group.lla2a()?.exchange(send, recv, &mut self.watch)?)
    }

    /// Ends the group, so that the other ranks' operations fail and name this one.
    pub fn abort(&mut self) {
        self.group.abort();
    }
}
