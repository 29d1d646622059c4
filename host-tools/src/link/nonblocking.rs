//! The halves in tasks and event loops.

use super::{Receiver, Sender};
use crate::wait::{InTask, Ready, sealed};
use crate::{Result, window::HostWindow};
use dataflag_core::{Error as CoreError, protocol::Choice};
use std::task::{Context, Poll};

/// These work under any executor, and never spin. The half's timeout and cancellation apply. Dropping
/// one of their futures loses nothing, so they suit `select!`.
impl<W: HostWindow, P: Choice> Sender<W, P> {
    /// Like [`Sender::send`], as a future.
    pub async fn send_async(&mut self, data: &[u8]) -> Result<()> {
        Ok(self.inner.send_async(data, &mut InTask(&mut self.wait)).await?)
    }

    /// Like [`Sender::flush`], as a future.
    pub async fn flush_async(&mut self) -> Result<()> {
        Ok(self.inner.flush_async(&mut InTask(&mut self.wait)).await?)
    }
}

impl<W: HostWindow, P: Choice> Receiver<W, P> {
    /// Like [`Receiver::recv`], as a future like that of [`Sender::send_async`].
    pub async fn recv_async(&mut self, buf: &mut [u8]) -> Result<usize> {
        Ok(self.inner.recv_async(buf, &mut InTask(&mut self.wait)).await?)
    }
}

impl<W, P> sealed::Half for Sender<W, P> {}
impl<W, P> sealed::Half for Receiver<W, P> {}

impl<W: HostWindow, P: Choice> Ready for Sender<W, P> {
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.wait.poll_until(context, |stop| {
            // A reservation that is dropped unused frees its slot.
            !matches!(self.inner.reserve(0, &mut |_| Err(stop)), Err(CoreError::Timeout(_)))
        })
    }
}

impl<W: HostWindow, P: Choice> Ready for Receiver<W, P> {
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.wait.poll_until(context, |stop| {
            // A message that is dropped unreleased is the next one again.
            !matches!(self.inner.incoming(&mut |_| Err(stop)), Err(CoreError::Timeout(_)))
        })
    }
}
