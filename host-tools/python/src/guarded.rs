//! A value that Python's threads take turns at, that any of them can close, and that a forked child
//! leaves alone.

use crate::error::{Closed, exception, usage};
use crate::interrupt;
use pyo3::prelude::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::{mem, thread, time::Duration};

/// The pause between two tries for a value that another thread is using.
const RETRY: Duration = Duration::from_micros(200);

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Runs in the child of each fork.
#[pyfunction]
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// A number that no other running thread has, and that is not 0.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

pub(crate) struct Guarded<T> {
    /// What messages call it.
    name: &'static str,
    value: Mutex<Option<T>>,
    closing: Arc<AtomicBool>,
    /// The thread that holds the lock, or 0.
    user: AtomicUsize,
    forks: usize,
}

/// A thread's turn at a [`Guarded`] value.
pub(crate) struct Turn<'a, T> {
    owner: &'a Guarded<T>,
    value: MutexGuard<'a, Option<T>>,
}

impl<T: Send> Guarded<T> {
    pub(crate) fn new(name: &'static str, value: T) -> Self {
        Self {
            name,
            value: Mutex::new(Some(value)),
            closing: Arc::default(),
            user: AtomicUsize::new(0),
            forks: FORKS.load(Relaxed),
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Runs `work` on the value, in this thread's turn and without the GIL.
    pub(crate) fn run<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> dataflag::Result<R> + Send,
    ) -> PyResult<R> {
        self.turn(py)?.run(py, work)
    }

    /// Waits until no other thread uses the value.
    pub(crate) fn turn(&self, py: Python<'_>) -> PyResult<Turn<'_, T>> {
        loop {
            if let Some(turn) = self.try_turn()? {
                return Ok(turn);
            }
            if self.user.load(Relaxed) == this_thread() {
                return Err(usage(format!(
                    "a signal handler cannot use the {} that it interrupted",
                    self.name
                )));
            }
            py.detach(|| thread::sleep(RETRY));
            py.check_signals()?;
        }
    }

    /// This thread's turn, unless the value is in use.
    pub(crate) fn try_turn(&self) -> PyResult<Option<Turn<'_, T>>> {
        if self.is_inherited() {
            let name = self.name;
            return Err(usage(format!(
                "this {name} belongs to the process that this one was forked from"
            )));
        }
        if self.is_closed() { Err(self.closed()) } else { Ok(self.try_lock()) }
    }

    /// Ends other threads' waits, and gives the value to `last` without the GIL. It does nothing the
    /// second time, and in a forked child.
    pub(crate) fn close(
        &self,
        py: Python<'_>,
        last: impl FnOnce(T) -> dataflag::Result<()> + Send,
    ) -> PyResult<()> {
        self.closing.store(true, Relaxed);
        // Under a signal handler, the interrupted call still has the value. A later close gets it.
        while !self.is_inherited() && self.user.load(Relaxed) != this_thread() {
            match self.try_lock().map(|mut turn| turn.value.take()) {
                Some(value) => return py.detach(|| value.map_or(Ok(()), last)).map_err(exception),
                None => py.detach(|| thread::sleep(RETRY)),
            }
        }
        Ok(())
    }

    /// [Closes](Self::close) a value that only has to be dropped.
    pub(crate) fn discard(&self, py: Python<'_>) -> PyResult<()> {
        self.close(py, |_| Ok(()))
    }

    fn try_lock(&self) -> Option<Turn<'_, T>> {
        let value = match self.value.try_lock() {
            Ok(value) => value,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        self.user.store(this_thread(), Relaxed);
        Some(Turn { owner: self, value })
    }
}

impl<T> Guarded<T> {
    fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    fn closed(&self) -> PyErr {
        Closed::new_err(format!("the {} is closed", self.name))
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            // Its connections and its GPU are the parent's, and its threads are not here.
            mem::forget(self.value.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        }
    }
}

impl<T: Send> Turn<'_, T> {
    pub(crate) fn get(&mut self) -> PyResult<&mut T> {
        self.value.as_mut().ok_or_else(|| self.owner.closed())
    }

    /// Runs `work` on the value, without the GIL.
    pub(crate) fn run<R: Send>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> dataflag::Result<R> + Send,
    ) -> PyResult<R> {
        let owner = self.owner;
        let value = self.get()?;
        interrupt::blocking(py, &owner.closing, || work(value))?
            .map_err(|error| if owner.is_closed() { owner.closed() } else { exception(error) })
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        self.owner.user.store(0, Relaxed);
    }
}
