//! Async calls. Each only repeats a call that never blocks, so dropping its future loses nothing.

use super::{Attach, Halves, Incoming, Receiver, Reservation, Sender};
use crate::{Error, protocol::Choice, wait::Stop, window::Window};

/// A [wait policy](crate::wait::Wait) for async calls: what to await after a poll that found nothing.
///
/// An async closure is one too. To sleep until a [doorbell](crate::window::Doorbell) rings, await
/// a signal that its interrupt handler raises. The signal must latch, as embassy-sync's `Signal`
/// does, so that a ring just after the poll is not lost, and each task needs one of its own.
///
/// - The handler must acknowledge the doorbell, run a device barrier, and only then signal.
/// - An abort rings only the peer, so the task that aborts must raise the other task's signal.
/// - Under [`Order::None`](crate::window::Order::None) a ring can overtake its data: add a timer.
///
/// ```
/// # use dataflag_core::{Error, link::{Receiver, Sender}, window::Ram};
/// # struct Signal;
/// # impl Signal { async fn wait(&self) {} }
/// static RUNG: Signal = Signal;
///
/// async fn echo(tx: &mut Sender<Ram<'_>>, rx: &mut Receiver<Ram<'_>>) -> Result<(), Error> {
///     let mut rung = async |_round| Ok(RUNG.wait().await);
///     let mut buf = [0; 256];
///     loop {
///         let len = rx.recv_async(&mut buf, &mut rung).await?;
///         tx.send_async(&buf[..len], &mut rung).await?;
///     }
/// }
/// # use dataflag_core::{link, protocol::Protocol, window::Memory};
/// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Auto, 4, 256));
/// # let [mut host, (mut tx, mut rx)] = link::pair([memory.window(); 2], &layout)?;
/// # use core::{pin::pin, task::{Context, Poll, Waker}};
/// # host.0.try_send(b"hello")?;
/// # host.0.close()?;
/// # let ended = pin!(echo(&mut tx, &mut rx)).poll(&mut Context::from_waker(Waker::noop()));
/// # assert_eq!((ended, host.1.try_recv(&mut [0; 5])?), (Poll::Ready(Err(Error::Closed)), Some(5)));
/// # Ok::<(), Error>(())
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
/// After a stop, callers make the blocking call with a policy that stops at once. It polls a last
/// time, and builds the error.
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
        self.again();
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

    /// Like [`Sender::reserve`], but awaits `wait` between polls.
    pub async fn reserve_async(
        &mut self,
        len: usize,
        wait: &mut impl AsyncWait,
    ) -> Result<Reservation<'_, W, P>, Error<W::Error>> {
        // A reservation that is dropped unused leaves its slot free.
        let waited = repeat(wait, || self.try_reserve(len).map(|slot| slot.map(drop))).await?;
        self.reserve(len, &mut |_| waited.and(Err(Stop::Timeout)))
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

    /// Like [`Receiver::incoming`], but awaits `wait` between polls.
    pub async fn incoming_async(
        &mut self,
        wait: &mut impl AsyncWait,
    ) -> Result<Incoming<'_, W, P>, Error<W::Error>> {
        // A message that is dropped unreleased is the next one again.
        let waited = repeat(wait, || self.try_incoming().map(|found| found.map(drop))).await?;
        self.incoming(&mut |_| waited.and(Err(Stop::Timeout)))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{self, Config, Layout, Side};
    use crate::window::{Doorbell, Memory};
    use crate::{Awaited, protocol::Protocol};
    use core::task::{Context, Poll, Waker};
    use core::{cell::Cell, future::poll_fn, pin::Pin, pin::pin};

    /// Waits until `rung` is set, and for nothing else.
    fn bell(rung: &Cell<bool>) -> impl AsyncWait {
        async |_| poll_fn(|_| if rung.take() { Poll::Ready(Ok(())) } else { Poll::Pending }).await
    }

    #[test]
    fn the_doorbell_alone_drives_both_ends_from_attach_to_close() {
        for &protocol in Protocol::ALL {
            let (memory, rung) = (Memory::<8192>::new(), [Cell::new(false), Cell::new(false)]);
            link::format(&memory.window(), &Layout::new(protocol, 2, 100)).unwrap();
            let attach = |side: Side| {
                let peer = &rung[side.other() as usize];
                let window = Doorbell::new(memory.window(), || peer.set(true));
                (Attach::<_>::new(window, side, Config::new()), bell(&rung[side as usize]))
            };
            let mut a = pin!(async {
                let (mut attach, mut wait) = attach(Side::A);
                let (mut tx, mut rx) = attach.connect_async(&mut wait).await.unwrap();
                for len in 0..=100 {
                    tx.send_async(&[len as u8; 100][..len], &mut wait).await.unwrap();
                }
                tx.flush_async(&mut wait).await.unwrap();
                tx.close().unwrap();
                rx.recv_async(&mut [], &mut async |_| Err(Stop::Timeout)).await
            });
            let mut b = pin!(async {
                let ((mut attach, mut wait), mut buf) = (attach(Side::B), [0; 100]);
                let (_, mut rx) = attach.connect_async(&mut wait).await.unwrap();
                for len in 0..=100 {
                    assert_eq!(rx.recv_async(&mut buf, &mut wait).await, Ok(len));
                    assert_eq!(buf[..len], [len as u8; 100][..len]);
                }
                rx.read_async(&mut buf, &mut wait).await
            });

            let (mut context, mut ends) = (Context::from_waker(Waker::noop()), [None, None]);
            for _ in 0..1000 {
                let tasks: [Pin<&mut dyn Future<Output = _>>; 2] = [a.as_mut(), b.as_mut()];
                for (task, end) in tasks.into_iter().zip(&mut ends).filter(|it| it.1.is_none()) {
                    if let Poll::Ready(result) = task.poll(&mut context) {
                        *end = Some(result);
                    }
                }
            }
            let Some(Err(Error::Timeout(stall))) = ends[0] else { panic!("{protocol}: {ends:?}") };
            assert!(matches!(stall.awaited, Awaited::Message { message: 0, .. }));
            assert_eq!(ends[1], Some(Err(Error::Closed)));
        }
    }
}
