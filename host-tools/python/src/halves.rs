//! The halves of a link, whatever its window.

use dataflag::window::HostWindow;
use dataflag::{Protocol, Ready, Receiver, Result, Sender};
use std::time::Duration;

pub(crate) type Timeout = Option<Duration>;

pub(crate) trait Sending: Ready + Send {
    fn send(&mut self, data: &[u8], timeout: Timeout) -> Result<()>;
    fn try_send(&mut self, data: &[u8]) -> Result<bool>;
    fn flush(&mut self, timeout: Timeout) -> Result<()>;
    fn close(&mut self) -> Result<()>;
    fn abort(&mut self, code: u8) -> Result<()>;
}

pub(crate) trait Receiving: Ready + Send {
    fn recv(&mut self, buf: &mut [u8], timeout: Timeout) -> Result<usize>;
    fn try_recv(&mut self, buf: &mut [u8]) -> Result<Option<usize>>;
}

/// An end that has attached.
pub(crate) struct End {
    pub tx: Box<dyn Sending>,
    pub rx: Box<dyn Receiving>,
    pub capacity: usize,
    pub protocol: Protocol,
    /// What has to outlive the halves.
    pub support: Box<dyn Send>,
}

impl End {
    pub(crate) fn new<W: HostWindow + Send + 'static>(
        (tx, rx): (Sender<W>, Receiver<W>),
        support: impl Send + 'static,
    ) -> Self {
        let (capacity, protocol) = (tx.capacity(), tx.protocol());
        Self { tx: Box::new(tx), rx: Box::new(rx), capacity, protocol, support: Box::new(support) }
    }
}

impl<W: HostWindow + Send> Sending for Sender<W> {
    fn send(&mut self, data: &[u8], timeout: Timeout) -> Result<()> {
        self.set_timeout(timeout);
        self.send(data)
    }

    fn try_send(&mut self, data: &[u8]) -> Result<bool> {
        self.try_send(data)
    }

    fn flush(&mut self, timeout: Timeout) -> Result<()> {
        self.set_timeout(timeout);
        self.flush()
    }

    fn close(&mut self) -> Result<()> {
        self.close()
    }

    fn abort(&mut self, code: u8) -> Result<()> {
        self.abort(code)
    }
}

impl<W: HostWindow + Send> Receiving for Receiver<W> {
    fn recv(&mut self, buf: &mut [u8], timeout: Timeout) -> Result<usize> {
        self.set_timeout(timeout);
        self.recv(buf)
    }

    fn try_recv(&mut self, buf: &mut [u8]) -> Result<Option<usize>> {
        self.try_recv(buf)
    }
}
