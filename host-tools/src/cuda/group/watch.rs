//! The thread that stands between a rank's waiting kernels and the group's file.
//!
//! It tells the kernels which ranks have gone, and copies what they report to where `inspect` looks.

use super::meeting::Meeting;
use crate::cuda::Pinned;
use crate::gpu_group::read_wide;
use crate::window::Window;
use crate::{Error, Result};
use dataflag_core::wire::gpu::*;
use std::sync::{Arc, mpsc, mpsc::RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// The time between two looks.
const PERIOD: Duration = Duration::from_millis(20);
/// A kernel that waits says so every millisecond that it runs. One that is silent for this long has stopped.
const SILENCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Watcher(Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>);

impl Watcher {
    pub(super) fn start(meeting: Arc<Meeting>, report: Pinned) -> Result<Self> {
        let (wake, woken) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("dataflag-gpu".into())
            .spawn(move || watch(&meeting, &report, &woken));
        Ok(Self(Some((wake, thread.map_err(Error::io("cannot start a thread"))?))))
    }

    /// Has it look now.
    pub(super) fn wake(&self) {
        // The thread ends only when it is stopped.
        let _ = self.0.as_ref().map(|(wake, _)| wake.send(()));
    }

    /// Has it look once more, and waits for its end.
    pub(super) fn stop(&mut self) {
        if let Some((wake, thread)) = self.0.take() {
            drop(wake);
            // It has no result, and a drop cannot report a panic.
            let _ = thread.join();
        }
    }
}

fn watch(meeting: &Meeting, report: &Pinned, woken: &mpsc::Receiver<()>) {
    let mut last_time = 0;
    let mut heard: Option<Instant> = None;
    loop {
        let stops = woken.recv_timeout(PERIOD) == Err(RecvTimeoutError::Disconnected);
        if meeting.options.is_cancelled() {
            meeting.announce(STAGE_ABORTED);
        }
        let Ok(time) = read_wide(report, REPORT_TIME);
        if time != std::mem::replace(&mut last_time, time) {
            heard = Some(Instant::now());
        }
        let mut copy = [0; REPORT_SIZE];
        let Ok(()) = report.read(0, &mut copy);
        if !stops && heard.is_some_and(|heard| heard.elapsed() < SILENCE) {
            let gone = (0..meeting.records.len()).filter(|&rank| meeting.is_gone(rank));
            let Ok(()) = report.store(REPORT_GONE, gone.fold(0, |mask, rank| mask | 1 << rank));
        } else {
            copy[REPORT_AWAITED..][..4].fill(0);
        }
        meeting.write(RECORD_REPORT, &copy);
        if stops {
            return;
        }
    }
}
