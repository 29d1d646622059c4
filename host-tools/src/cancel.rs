//! Whether a wait is cancelled: by the flag in its options, or by the language that calls the library.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Has every wait that lasts call `check` on the waiting thread, and end as cancelled if it says so.
///
/// It is for a language whose signal handlers run only when asked to, as Python's do. Only the first
/// call counts.
#[doc(hidden)]
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| check);
}

pub(crate) fn is_cancelled(flag: Option<&AtomicBool>) -> bool {
    flag.is_some_and(|flag| flag.load(Relaxed))
        || INTERRUPT_CHECK.get().is_some_and(|check| check())
}
