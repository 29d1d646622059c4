//! Waiting for a half to become ready, and for any of many.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A [`Sender`](crate::Sender) or a [`Receiver`](crate::Receiver), as an event loop sees it.
///
/// A sender is ready when a slot is free, and a receiver when a message has begun to arrive. Both
/// are also ready when their next call would fail, as it does once the peer has closed or died.
pub trait Ready: sealed::Half {
    /// Says whether the half is ready. If it is not, `context`'s waker is woken when it may be.
    ///
    /// Only the latest waker is woken. The half's timeout and cancellation do not apply.
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()>;
}

pub(crate) mod sealed {
    pub trait Half {}
}

/// Blocks until one of `halves` is [`Ready`], and returns the positions of all that are.
///
/// It returns none once `timeout` has passed.
///
/// ```
/// use dataflag::{Options, Ready, Side, wait_any};
///
/// # let dir = tempfile::tempdir()?;
/// # let paths = ["quiet", "busy"].map(|name| dir.path().join(name));
/// # let peers = paths.clone().map(|path| std::thread::spawn(|| Options::new().open(path, Side::B)));
/// let (_, mut quiet) = Options::new().open(&paths[0], Side::A)?;
/// let (_, mut busy) = Options::new().open(&paths[1], Side::A)?;
/// # let mut peers = peers.map(|peer| peer.join().unwrap().unwrap());
/// # peers[1].0.send(b"hello")?;
/// assert_eq!(wait_any(&mut [&mut quiet, &mut busy], None), [1]);
/// assert_eq!(busy.recv_vec()?, b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn wait_any(halves: &mut [&mut dyn Ready], timeout: Option<Duration>) -> Vec<usize> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut context = Context::from_waker(&waker);
    let start = Instant::now();
    let all = 0..halves.len();
    loop {
        let is_ready = |&index: &usize| halves[index].poll_ready(&mut context).is_ready();
        let ready: Vec<_> = all.clone().filter(is_ready).collect();
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(start.elapsed()));
        if !ready.is_empty() || left.is_zero() {
            return ready;
        }
        thread::park_timeout(left);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
