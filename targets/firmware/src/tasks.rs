//! Async tasks that interrupts wake. Any executor can take the place of [`block_on`].

use crate::board;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};
use dataflag_core::link::AsyncWait;
use embassy_sync::{blocking_mutex::raw::CriticalSectionRawMutex, signal::Signal};

/// The direction that a task drives.
#[derive(Clone, Copy)]
pub enum Task {
    /// It waits for credit.
    Sending,
    /// It waits for data.
    Receiving,
}

/// A signal wakes one task, so each has its own.
static RUNG: [Signal<CriticalSectionRawMutex, ()>; 2] = [const { Signal::new() }; 2];

/// Wakes both tasks. Interrupt handlers call it, and so must a task that aborts the session.
pub fn wake() {
    RUNG.iter().for_each(|rung| rung.signal(()));
}

/// The wait policy that suspends `task` until the next interrupt.
pub fn interrupt(task: Task) -> impl AsyncWait {
    async move |_round| {
        RUNG[task as usize].wait().await;
        Ok(())
    }
}

/// Runs `future`, and sleeps whenever it has not been woken.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static WOKEN: AtomicBool = AtomicBool::new(false);
    static METHODS: RawWakerVTable =
        RawWakerVTable::new(|data| RawWaker::new(data, &METHODS), set, set, |_| {});
    fn set(_: *const ()) {
        WOKEN.store(true, Ordering::Release);
    }
    #[allow(unsafe_code)]
    // SAFETY: no method uses the pointer, and each may run anywhere at any time.
    let waker = unsafe { Waker::new(core::ptr::null(), &METHODS) };

    let mut future = pin!(future);
    loop {
        WOKEN.store(false, Ordering::SeqCst);
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        while !WOKEN.load(Ordering::Acquire) {
            board::sleep_unless(|| WOKEN.load(Ordering::Acquire));
        }
    }
}
