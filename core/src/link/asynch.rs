//! Async calls. Each only repeats a call that never blocks, so dropping its future loses nothing.

use super::{Attach, Halves, Receiver, Sender};
use crate::{Error, protocol::Choice, wait::Stop, window::Window};

/// A [wait policy](crate::wait::Wait) for async calls: what to await after a poll that found nothing.
///
/// An async closure is one too. To sleep until a [doorbell](crate::window::Doorbell) rings, await
/// a signal that its interrupt handler raises. The signal must latch, as embassy-sync's `Signal`
/// does, so that a ring just after the poll is not lost, and each task needs one of its own.
///
/// ```
/// # use dataflag_core::{Error, link::{Receiver, Sender}, window::Mmio};
/// # struct Signal;
/// # impl Signal { async fn wait(&self) {} }
/// static RUNG: Signal = Signal;
///
/// async fn echo(tx: &mut Sender<Mmio<'_>>, rx: &mut Receiver<Mmio<'_>>) -> Result<(), Error> {
///     let mut rung = async |_round| Ok(RUNG.wait().await);
///     let mut buf = [0; 256];
///     loop {
///         let len = rx.recv_async(&mut buf, &mut rung).await?;
///         tx.send_async(&buf[..len], &mut rung).await?;
///     }
/// }
/// ```
pub trait AsyncWait {
    /// Completes when another poll may be worth making, or ends the wait.
    ///
    /// `round` counts the pauses of this wait from 0.
    fn pause(&mut self, round: u32) -> impl Future<Output = Result<(), Stop>>;
}

impl<F: AsyncFnMut(u32) -> Result<(), Stop>> AsyncWait for F {
    fn pause(&mut self, round: u32) -> impl Future<Output = Result<(), Stop>> {
        self(round)
    }
}

/// Repeats `attempt` until it has a result, or until `wait` says why to stop.
///
/// After a stop, callers make the blocking call with a policy that stops at once. That takes a last
/// look, and gives the error that a blocking call would.
async fn repeat<T, E>(
    wait: &mut impl AsyncWait,
    mut attempt: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Result<T, Stop>, E> {
    let mut round = 0u32;
    loop {
        if let Some(result) = attempt()? {
            return Ok(Ok(result));
        }
        if let Err(stop) = wait.pause(round).await {
            return Ok(Err(stop));
        }
        round = round.saturating_add(1);
    }
}

impl<W: Window, P: Choice> Attach<W, P> {
    /// Like [`Attach::connect`], but awaits `wait` between attempts.
    pub async fn connect_async(
        &mut self,
        wait: &mut impl AsyncWait,
    ) -> Result<Halves<W, P>, Error<W::Error>> {
        let waited = repeat(wait, || self.try_connect()).await?;
        waited.or_else(|stop| self.connect(&mut |_| Err(stop)))
    }
}

impl<W: Window, P: Choice> Sender<W, P> {
    /// Like [`Sender::send`], but awaits `wait` between polls.
    pub async fn send_async(
        &mut self,
        data: &[u8],
        wait: &mut impl AsyncWait,
    ) -> Result<(), Error<W::Error>> {
        let waited = repeat(wait, || self.try_send(data).map(|sent| sent.then_some(()))).await?;
        waited.or_else(|stop| self.send(data, &mut |_| Err(stop)))
    }

    /// Like [`Sender::flush`], but awaits `wait` between polls.
    pub async fn flush_async(&mut self, wait: &mut impl AsyncWait) -> Result<(), Error<W::Error>> {
        let waited = repeat(wait, || self.try_flush().map(|done| done.then_some(()))).await?;
        waited.or_else(|stop| self.flush(&mut |_| Err(stop)))
    }
}

impl<W: Window, P: Choice> Receiver<W, P> {
    /// Like [`Receiver::recv`], but awaits `wait` between polls.
    pub async fn recv_async(
        &mut self,
        buf: &mut [u8],
        wait: &mut impl AsyncWait,
    ) -> Result<usize, Error<W::Error>> {
        let waited = repeat(wait, || self.try_recv(buf)).await?;
        waited.or_else(|stop| self.recv(buf, &mut |_| Err(stop)))
    }

    /// Like [`Receiver::read`], but awaits `wait` between polls.
    pub async fn read_async(
        &mut self,
        buf: &mut [u8],
        wait: &mut impl AsyncWait,
    ) -> Result<usize, Error<W::Error>> {
        let attempt =
            || self.try_read(buf).map(|read| (read != 0 || buf.is_empty()).then_some(read));
        let waited = repeat(wait, attempt).await?;
        waited.or_else(|stop| self.read(buf, &mut |_| Err(stop)))
    }
}
