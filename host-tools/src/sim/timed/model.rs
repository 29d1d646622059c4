//! A fabric in virtual time, and one rank's window on it.

use super::wire::{duration, time};
use super::{arrivals::Tearing, events::State, spec::FabricSpec};
use crate::sim::error::PortError;
use crate::window::{Guarantees, Order, Window};
use crate::{Error, ErrorKind, Result};
use dataflag_core::group::{Layout, Watch};
use dataflag_core::link::AsyncWait;
use dataflag_core::wait::{Stop, Wait};
use std::cell::RefCell;
use std::task::{Context, Poll, Waker};
use std::{fmt, future, rc::Rc, time::Duration};

/// A fabric in virtual time, which says how long real code would take on other hardware.
///
/// Its memory is one inbox for each rank, in rank order, as a link and a group lay them out. Set
/// those up first: outside [`Model::run`], writes land at once. Then give each rank a task.
///
/// Only writes to other ranks, fences and [`Node::spend`] take time. The same code gives the same
/// times on every machine.
///
/// ```
/// use dataflag::sim::Model;
/// use dataflag::{Layout, Protocol, core::link};
/// use std::time::Duration;
///
/// let layout = Layout::new(Protocol::LL, 4, 256);
/// let model = Model::new(&"latency=1us".parse()?, 2, layout.inbox_size())?;
/// let ends = link::pair([model.node(0), model.node(1)], &layout)?;
///
/// // Rank 0 asks, and rank 1 thinks for 500 ns before it answers.
/// let tasks = ends.into_iter().enumerate().map(async |(rank, (mut tx, mut rx))| {
///     let mut node = model.node(rank);
///     if rank == 0 {
///         tx.send_async(b"question", &mut node).await?;
///     }
///     rx.recv_async(&mut [0; 256], &mut node).await?;
///     if rank == 1 {
///         node.spend(Duration::from_nanos(500));
///         tx.send_async(b"answer", &mut node).await?;
///     }
///     dataflag::Result::Ok(())
/// });
/// model.run(tasks)?.into_iter().collect::<dataflag::Result<()>>()?;
/// assert_eq!(model.elapsed(), Duration::from_nanos(2500));
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Clone)]
pub struct Model(Rc<RefCell<State>>);

impl Model {
    /// A fabric between `ranks`, each with `inbox_size` bytes of zeros. Memory is taken only as it
    /// is written.
    ///
    /// # Errors
    ///
    /// If a setting is out of its range, there are not 1 to 256 ranks, `inbox_size` is not a positive
    /// multiple of 4, or the memory cannot be reserved.
    pub fn new(spec: &FabricSpec, ranks: usize, inbox_size: usize) -> Result<Self> {
        spec.check()?;
        if !(1..=Layout::MAX_RANKS).contains(&ranks) {
            return Err(Error::usage(format!("a model has 1 to 256 ranks, not {ranks}")));
        }
        if inbox_size == 0 || !inbox_size.is_multiple_of(4) {
            let message = format!("an inbox must be a positive multiple of 4 B, not {inbox_size}");
            return Err(Error::usage(message));
        }
        let memory = memmap2::MmapMut::map_anon(inbox_size.saturating_mul(ranks))
            .map_err(Error::io(format!("cannot reserve {ranks} inboxes of {inbox_size} B")))?;
        Ok(Self(Rc::new(RefCell::new(State::new(*spec, ranks, inbox_size, memory)))))
    }

    /// Makes writes land as torn and reordered as the guarantees allow, in a way that follows from
    /// `seed`. That moves each arrival by up to 3% of the latency, and is slower to run.
    #[must_use]
    pub fn with_tearing(self, seed: u64) -> Self {
        let spec = self.0.borrow().spec;
        self.0.borrow_mut().tearing = Some(Tearing::new(&spec, seed));
        self
    }

    /// The window of `rank` on the whole memory.
    ///
    /// # Panics
    ///
    /// If the model has no such rank.
    pub fn node(&self, rank: usize) -> Node {
        let state = self.0.borrow();
        assert!(rank < state.ranks.len(), "the model has no rank {rank}");
        Node { model: self.clone(), rank, start: 0, size: state.memory.len() }
    }

    /// Runs a task for each rank, in rank order, from time 0 on an idle fabric. Returns what each
    /// gave, once every write has landed.
    ///
    /// A task waits through its rank's [`Node`]. Once all are waiting and no write is on its way,
    /// those waits time out.
    ///
    /// # Errors
    ///
    /// If there are more tasks than ranks, a run is already in progress, or a task stays pending
    /// even after its waits have timed out.
    pub fn run<F: Future>(&self, tasks: impl IntoIterator<Item = F>) -> Result<Vec<F::Output>> {
        let mut tasks: Vec<_> = tasks.into_iter().map(|task| (Box::pin(task), None)).collect();
        let mut context = Context::from_waker(Waker::noop());
        self.drive(tasks.len(), &mut |rank| {
            let (task, output) = &mut tasks[rank];
            if let Poll::Ready(done) = task.as_mut().poll(&mut context) {
                *output = Some(done);
            }
            output.is_some()
        })?;
        let stuck = |rank| Error::new(ErrorKind::Peer, format!("the task of rank {rank} is stuck"));
        let outputs = tasks.into_iter().enumerate();
        outputs.map(|(rank, (_, output))| output.ok_or_else(|| stuck(rank))).collect()
    }

    /// Calls `poll`, which says whether a rank's task is done, whenever that task can go on.
    fn drive(&self, tasks: usize, poll: &mut dyn FnMut(usize) -> bool) -> Result<()> {
        let state = || self.0.borrow_mut();
        if state().running {
            return Err(Error::usage("the model is already running"));
        }
        let ranks = state().ranks.len();
        if tasks > ranks {
            return Err(Error::usage(format!("{tasks} tasks are too many for {ranks} ranks")));
        }
        state().start(tasks);
        for rank in std::iter::from_fn(|| state().next_rank()) {
            let done = poll(rank);
            state().end_poll(rank, done);
        }
        state().running = false;
        Ok(())
    }

    /// How long the last run took, until its last task ended.
    pub fn elapsed(&self) -> Duration {
        duration(self.0.borrow().elapsed)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").finish_non_exhaustive()
    }
}

/// One rank's window on a [`Model`], its clock, and the wait policy of its async calls.
///
/// During a run it can read only its own inbox. No time passes within a blocking call, so one that
/// has to wait times out.
#[derive(Clone, Debug)]
pub struct Node {
    model: Model,
    rank: usize,
    start: usize,
    size: usize,
}

impl Node {
    /// This rank's time since the run began.
    pub fn now(&self) -> Duration {
        duration(self.model.0.borrow().ranks[self.rank].transmitter.clock)
    }

    /// Keeps this rank busy for `work`, such as the time of a computation.
    pub fn spend(&self, work: Duration) {
        self.model.0.borrow_mut().spend(self.rank, time(work));
    }

    /// Waits until a write lands in this rank's inbox, for a loop that polls it.
    ///
    /// # Errors
    ///
    /// [`Stop::Timeout`] if none ever will.
    pub async fn arrival(&self) -> Result<(), Stop> {
        self.model.0.borrow_mut().pause(self.rank)?;
        let mut waited = false;
        let once = |_: &mut Context<'_>| match std::mem::replace(&mut waited, true) {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        };
        future::poll_fn(once).await
    }

    /// The address of `len` bytes at `offset`.
    #[inline]
    fn address(&self, offset: usize, len: usize) -> Result<usize, PortError> {
        if !offset.is_multiple_of(4) {
            return Err(PortError::Misaligned(offset));
        }
        if offset > self.size || len > self.size - offset {
            return Err(PortError::OutOfRange(offset));
        }
        Ok(self.start + offset)
    }
}

impl Window for Node {
    type Error = PortError;

    fn size(&self) -> usize {
        self.size
    }

    fn guarantees(&self) -> Guarantees {
        self.model.0.borrow().spec.guarantees
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { start: self.address(offset, size).ok()?, size: size & !3, ..self.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, PortError> {
        let at = self.address(offset, 4)?;
        let state = self.model.0.borrow();
        let word = state.memory[at..].first_chunk().filter(|_| state.is_local(self.rank, at));
        word.copied().map(u32::from_le_bytes).ok_or(PortError::WriteOnly(offset))
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), PortError> {
        self.write(offset, &word.to_le_bytes())
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), PortError> {
        let at = self.address(offset, buf.len())?;
        let state = self.model.0.borrow();
        let is_local = |at| state.is_local(self.rank, at);
        if !(buf.is_empty() || is_local(at) && is_local(at + buf.len() - 1)) {
            return Err(PortError::WriteOnly(offset));
        }
        buf.copy_from_slice(&state.memory[at..at + buf.len()]);
        Ok(())
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), PortError> {
        let at = self.address(offset, data.len())?;
        self.model.0.borrow_mut().write(self.rank, at, data);
        Ok(())
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), PortError> {
        let at = self.address(offset, len & !3)?;
        let data = word.to_le_bytes().repeat(len / 4);
        let mut state = self.model.0.borrow_mut();
        // Joining clears every slot. Leaving zeros alone keeps unused slots out of memory.
        if state.running || state.memory[at..at + data.len()] != data {
            state.write(self.rank, at, &data);
        }
        Ok(())
    }

    fn fence(&self) -> Result<(), PortError> {
        self.model.0.borrow_mut().fence(self.rank, self.start..self.start + self.size);
        Ok(())
    }

    fn release(&self) -> Result<(), PortError> {
        self.model.0.borrow_mut().ranks[self.rank].transmitter.barrier(Order::Ordered);
        Ok(())
    }

    fn acquire(&self) -> Result<(), PortError> {
        Ok(())
    }

    fn complete(&self) -> Result<(), PortError> {
        Ok(())
    }

    fn notify(&self) -> Result<(), PortError> {
        self.model.0.borrow_mut().flush(self.rank);
        Ok(())
    }
}

impl Wait for Node {
    fn pause(&mut self, _round: u32) -> Result<(), Stop> {
        self.model.0.borrow_mut().pause(self.rank)
    }
}

impl Watch for Node {}

impl AsyncWait for Node {
    fn pause(&mut self, _round: u32) -> impl Future<Output = Result<(), Stop>> {
        self.arrival()
    }
}
