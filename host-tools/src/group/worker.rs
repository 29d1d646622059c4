//! A group on a thread of its own, so that its operations overlap the caller's work.

use super::Group;
use crate::window::{HostWindow, Mapped};
use crate::{Error, Protocol, Result, protocol::Choice};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread::{self, JoinHandle};
use std::{fmt, pin::Pin};

type Task<W, P> = Box<dyn FnOnce(&mut Group<W, P>) + Send>;

/// A thread that owns a [`Group`], and runs the closures that it is given, in order.
///
/// ```
/// use dataflag::group::{Buffers, Group, Reduction, Worker};
///
/// # let dir = tempfile::tempdir()?;
/// let worker = Worker::new(Group::join(dir.path().join("group"), 0, 1)?)?;
/// let mut gradients = vec![1.0f32; 1000];
/// let reduced = worker.submit(move |group| {
///     group.all_reduce(Buffers::in_place(&mut gradients), Reduction::Avg).map(|()| gradients)
/// });
/// // Compute the next layer here. In an async function, `reduced.await` does the same as `wait`.
/// assert_eq!(reduced.wait()?, [1.0; 1000]);
/// worker.into_group().barrier()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Dropping it waits for all that was submitted, because the other ranks count on those calls.
/// [`Options::timeout`](super::Options::timeout) and
/// [`Options::cancel_on`](super::Options::cancel_on) bound that wait.
pub struct Worker<W = Mapped, P = Protocol> {
    /// `None` tells the thread to stop.
    queue: mpsc::Sender<Option<Task<W, P>>>,
    thread: Option<JoinHandle<Group<W, P>>>,
}

impl<W: HostWindow + 'static, P: Choice + 'static> Worker<W, P>
where
    Group<W, P>: Send,
{
    /// Moves `group` to a new thread, which sleeps while it has nothing to do.
    ///
    /// # Errors
    ///
    /// If the system cannot start a thread.
    pub fn new(mut group: Group<W, P>) -> Result<Self> {
        let (queue, tasks) = mpsc::channel::<Option<Task<W, P>>>();
        let serve = move || {
            while let Ok(Some(task)) = tasks.recv() {
                // A waker, or dropping a result that nobody wants, may panic. Later tasks still run.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| task(&mut group)));
            }
            group
        };
        let thread = thread::Builder::new().name("dataflag-group".into()).spawn(serve);
        let thread = thread.map_err(Error::io("cannot start the group's thread"))?;
        Ok(Self { queue, thread: Some(thread) })
    }

    /// Queues `work`, and returns at once. It starts when all that came before it has ended.
    ///
    /// If it panics, the group is [aborted](Group::abort), so that no rank waits for its calls, and
    /// the panic goes on in whoever takes the result.
    pub fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Group<W, P>) -> T + Send + 'static,
    ) -> Pending<T> {
        let state = Mutex::new(State { done: false, outcome: None, waker: None });
        let shared = Arc::new(Shared { state, ended: Condvar::new() });
        let pending = Pending(shared.clone());
        let task = move |group: &mut Group<W, P>| {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(group)));
            if outcome.is_err() {
                group.abort();
            }
            shared.finish(outcome);
        };
        self.queue.send(Some(Box::new(task))).expect("the thread runs until it is told to stop");
        pending
    }

    /// Waits for all that was submitted, and gives the group back.
    ///
    /// # Panics
    ///
    /// If one of this worker's own closures calls it.
    pub fn into_group(mut self) -> Group<W, P> {
        self.stop().expect("a worker's closure cannot wait for that worker")
    }
}

impl<W, P> Worker<W, P> {
    /// Lets the thread finish its queue, and waits for it unless this is that thread.
    fn stop(&mut self) -> Option<Group<W, P>> {
        let worker = self.thread.take()?;
        self.queue.send(None).ok()?;
        if worker.thread().id() == thread::current().id() { None } else { worker.join().ok() }
    }
}

impl<W, P> Drop for Worker<W, P> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<W, P> fmt::Debug for Worker<W, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

/// The result of a closure that a [`Worker`] was given. Await it, or [wait](Pending::wait) for it.
///
/// The worker wakes the task once, when the result is there. Dropping this discards the result, and
/// the closure still runs.
#[must_use = "the closure runs anyway, but its result, and any error, is lost"]
pub struct Pending<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    ended: Condvar,
}

struct State<T> {
    done: bool,
    outcome: Option<thread::Result<T>>,
    waker: Option<Waker>,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn finish(&self, outcome: thread::Result<T>) {
        let mut state = self.lock();
        state.done = true;
        state.outcome = Some(outcome);
        let waker = state.waker.take();
        // A waker may poll at once, which takes the lock.
        drop(state);
        self.ended.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<T> State<T> {
    fn take_result(&mut self) -> T {
        let outcome = self.outcome.take().expect("the result has already been taken");
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

impl<T> Pending<T> {
    /// Whether the closure has ended, so that [`Pending::wait`] would return at once.
    pub fn is_done(&self) -> bool {
        self.0.lock().done
    }

    /// Sleeps until the closure has ended, and returns what it gave.
    ///
    /// # Panics
    ///
    /// If the closure did.
    pub fn wait(self) -> T {
        let state = self.0.ended.wait_while(self.0.lock(), |state| !state.done);
        state.unwrap_or_else(PoisonError::into_inner).take_result()
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut state = self.0.lock();
        if state.done {
            return Poll::Ready(state.take_result());
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("done", &self.is_done()).finish()
    }
}
