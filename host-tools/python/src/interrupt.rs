//! Waits that release the GIL, and end on Ctrl-C or when another thread closes what they wait on.
//!
//! The library calls [`check`] from every wait that lasts. That runs Python's signal handlers, so a
//! signal ends a wait exactly if its handler raises.

use pyo3::prelude::*;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The least time between two runs of the signal handlers, each of which takes the GIL.
const INTERVAL: Duration = Duration::from_millis(50);

/// The call that a thread is in.
struct Call {
    closing: Arc<AtomicBool>,
    checked: Option<Instant>,
    raised: Option<PyErr>,
}

thread_local!(static CALL: Cell<Option<Call>> = const { Cell::new(None) });

/// Runs `work` without the GIL. Its waits are cancelled once `closing` is set.
///
/// It fails with what a signal handler has raised meanwhile.
pub(crate) fn blocking<T: Send>(
    py: Python<'_>,
    closing: &Arc<AtomicBool>,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    CALL.set(Some(Call { closing: closing.clone(), checked: None, raised: None }));
    let result = py.detach(work);
    CALL.take().and_then(|call| call.raised).map_or(Ok(result), Err)
}

/// Whether this thread's wait is to end.
pub(crate) fn check() -> bool {
    // Taken out meanwhile, because a signal handler may make calls of its own.
    let Ok(Some(mut call)) = CALL.try_with(Cell::take) else { return false };
    let now = Instant::now();
    if call.raised.is_none() && now - *call.checked.get_or_insert(now) >= INTERVAL {
        call.checked = Some(now);
        call.raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    }
    let ends = call.raised.is_some() || call.closing.load(Relaxed);
    CALL.set(Some(call));
    ends
}
