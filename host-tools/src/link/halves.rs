//! The two halves of an attached end, each with its wait policy.

use crate::window::{Guarantees, HostWindow, Mapped};
use crate::{Backoff, Protocol, Result};
use dataflag_core::{Error as CoreError, link, protocol::Choice, wait::Wait};
use std::{io, time::Duration};

/// The sending half of an end: messages, or with [`io::Write`] a stream of bytes.
///
/// Call [`Sender::close`] when done. An end that is just dropped counts as one that died.
///
/// ```
/// # use dataflag::{Options, Side};
/// # let dir = tempfile::tempdir()?;
/// # let (path, peer) = (dir.path().join("link"), dir.path().join("link"));
/// let reader = std::thread::spawn(move || -> std::io::Result<u64> {
///     let (_tx, mut rx) = Options::new().open(peer, Side::B)?;
///     std::io::copy(&mut rx, &mut std::io::sink())
/// });
/// let (mut tx, _rx) = Options::new().open(path, Side::A)?;
/// std::io::Write::write_all(&mut tx, &vec![7; 3 << 20])?;
/// tx.close()?;
/// assert_eq!(reader.join().unwrap()?, 3 << 20);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Sender<W = Mapped, P = Protocol> {
    pub(super) inner: link::Sender<W, P>,
    /// It keeps the claim on the end, too.
    pub(super) wait: Backoff,
}

impl<W: HostWindow, P: Choice> Sender<W, P> {
    pub(super) fn new(inner: link::Sender<W, P>, wait: Backoff) -> Self {
        Self { inner, wait }
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn set_wait(&mut self, wait: Backoff) {
        self.wait = wait;
    }

    /// The longest message.
    pub fn capacity(&self) -> usize {
        self.inner.capacity()
    }

    /// The link's protocol.
    pub fn protocol(&self) -> Protocol {
        self.inner.protocol()
    }

    /// The guarantees of this direction: the weaker of what the two ends stated.
    pub fn guarantees(&self) -> Guarantees {
        self.inner.guarantees()
    }

    /// How many messages this session has sent.
    pub fn sent(&self) -> u64 {
        self.inner.sent()
    }

    /// A lower bound on how many of them the peer has consumed.
    pub fn consumed(&self) -> u64 {
        self.inner.consumed()
    }

    /// Sends `data` as one message, once a slot is free.
    #[inline]
    pub fn send(&mut self, data: &[u8]) -> Result<()> {
        Ok(self.inner.send(data, &mut self.wait)?)
    }

    /// Sends `data` as one message if a slot is free, and says whether one was.
    #[inline]
    pub fn try_send(&mut self, data: &[u8]) -> Result<bool> {
        if self.inner.try_send(data)? {
            return Ok(true);
        }
        let Err(stop) = self.wait.check_peer() else { return Ok(false) };
        Ok(self.inner.send(data, &mut |_| Err(stop)).map(|()| true)?)
    }

    /// Waits until the peer has consumed every message.
    pub fn flush(&mut self) -> Result<()> {
        Ok(self.inner.flush(&mut self.wait)?)
    }

    /// Ends this direction. The peer still gets every message.
    pub fn close(&mut self) -> Result<()> {
        Ok(self.inner.close()?)
    }

    /// Ends the session in both directions. The peer's calls fail with `code`.
    pub fn abort(&mut self, code: u8) -> Result<()> {
        Ok(self.inner.abort(code)?)
    }

    /// Changes how long each wait may last.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.wait.set_timeout(timeout);
    }

    /// The core's sender and the wait policy, for everything else.
    pub fn parts(&mut self) -> (&mut link::Sender<W, P>, &mut (impl Wait + use<W, P>)) {
        (&mut self.inner, &mut self.wait)
    }
}

impl<W: HostWindow, P: Choice> io::Write for Sender<W, P> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let len = buf.len().min(self.capacity());
        if len != 0 {
            self.send(&buf[..len])?;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(Self::flush(self)?)
    }
}

/// The receiving half of an end: messages, or with [`io::Read`] a stream of bytes.
///
/// The stream ends only where the peer closed it; a peer that died is an error, to the calls
/// that wait and to those that do not. [`Sender`] has an example.
#[derive(Debug)]
pub struct Receiver<W = Mapped, P = Protocol> {
    pub(super) inner: link::Receiver<W, P>,
    pub(super) wait: Backoff,
}

impl<W: HostWindow, P: Choice> Receiver<W, P> {
    pub(super) fn new(inner: link::Receiver<W, P>, wait: Backoff) -> Self {
        Self { inner, wait }
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn set_wait(&mut self, wait: Backoff) {
        self.wait = wait;
    }

    /// The longest message.
    pub fn capacity(&self) -> usize {
        self.inner.capacity()
    }

    /// The link's protocol.
    pub fn protocol(&self) -> Protocol {
        self.inner.protocol()
    }

    /// The guarantees of this direction: the weaker of what the two ends stated.
    pub fn guarantees(&self) -> Guarantees {
        self.inner.guarantees()
    }

    /// How many messages this session has consumed.
    pub fn consumed(&self) -> u64 {
        self.inner.consumed()
    }

    /// Receives the next message into `buf`, and returns its length.
    #[inline]
    pub fn recv(&mut self, buf: &mut [u8]) -> Result<usize> {
        Ok(self.inner.recv(buf, &mut self.wait)?)
    }

    /// Receives the next message into `buf` and returns its length, if all of it has arrived.
    #[inline]
    pub fn try_recv(&mut self, buf: &mut [u8]) -> Result<Option<usize>> {
        if let Some(len) = self.inner.try_recv(buf)? {
            return Ok(Some(len));
        }
        let Err(stop) = self.wait.check_peer() else { return Ok(None) };
        Ok(Some(self.inner.recv(buf, &mut |_| Err(stop))?))
    }

    /// Receives the next message into a new vector.
    pub fn recv_vec(&mut self) -> Result<Vec<u8>> {
        let mut message = self.incoming()?;
        let mut data = vec![0; message.len()];
        message.read(0, &mut data)?;
        message.release()?;
        Ok(data)
    }

    /// Ends the session in both directions. The peer's calls fail with `code`.
    pub fn abort(&mut self, code: u8) -> Result<()> {
        Ok(self.inner.abort(code)?)
    }

    /// Changes how long each wait may last.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.wait.set_timeout(timeout);
    }

    /// The core's receiver and the wait policy, for everything else.
    pub fn parts(&mut self) -> (&mut link::Receiver<W, P>, &mut (impl Wait + use<W, P>)) {
        (&mut self.inner, &mut self.wait)
    }
}

impl<W: HostWindow, P: Choice> io::Read for Receiver<W, P> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        match self.inner.read(buf, &mut self.wait) {
            Err(CoreError::Closed) => Ok(0),
            result => Ok(result.map_err(crate::Error::from)?),
        }
    }
}
