//! Byte streams of any length over a link, for `embedded-io` and `embedded-io-async`.

use super::{Receiver, Sender};
use crate::protocol::{Choice, Protocol};
use crate::{Error, Fault, wait::Wait, window::Window, word};
use core::fmt::Display;
use embedded_io::{ErrorKind, ErrorType, Read, Write};

impl<E: core::fmt::Debug + Display> embedded_io::Error for Error<E> {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Timeout(_) => ErrorKind::TimedOut,
            Self::Closed => ErrorKind::BrokenPipe,
            Self::Broken { fault: Fault::Corrupt, .. } | Self::Header(_) => ErrorKind::InvalidData,
            Self::Broken { .. } => ErrorKind::ConnectionReset,
            // Callers retry `Interrupted`, which would ignore a cancellation for ever.
            Self::Cancelled | Self::Window(_) | Self::WatchFailed => ErrorKind::Other,
            _ => ErrorKind::InvalidInput,
        }
    }
}

/// A sender as a stream of bytes. `flush` waits until the peer has consumed them all, and
/// [`Sender::close`] ends the stream.
///
/// ```
/// # use dataflag_core::{Error, link::{Sender, StreamWriter}, wait::Polls, window::Ram};
/// use embedded_io::Write;
///
/// fn upload(tx: &mut Sender<Ram<'_>>, image: &[u8]) -> Result<(), Error> {
///     StreamWriter::new(tx, Polls(1_000_000)).write_all(image)?;
///     tx.close()
/// }
///
/// # use dataflag_core::{link, protocol::Protocol, window::Memory};
/// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Auto, 4, 256));
/// # let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &layout)?;
/// upload(&mut tx, &[7; 600])?;
/// assert_eq!(rx.try_read(&mut [0; 600])?, 256, "it goes a slot at a time");
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct StreamWriter<'a, T, W, P = Protocol> {
    sender: &'a mut Sender<W, P>,
    wait: T,
}

impl<'a, T, W: Window, P: Choice> StreamWriter<'a, T, W, P> {
    /// A stream that passes the time as `wait` says: a [`Wait`] makes it blocking, and an
    /// [`AsyncWait`](super::AsyncWait) makes it async.
    pub fn new(sender: &'a mut Sender<W, P>, wait: T) -> Self {
        Self { sender, wait }
    }
}

impl<T, W: Window<Error: Display>, P> ErrorType for StreamWriter<'_, T, W, P> {
    type Error = Error<W::Error>;
}

impl<T: Wait, W: Window<Error: Display>, P: Choice> Write for StreamWriter<'_, T, W, P> {
    fn write(&mut self, buf: &[u8]) -> Result<usize, Self::Error> {
        let message = word::split(buf, self.sender.capacity()).0;
        if !message.is_empty() {
            self.sender.send(message, &mut self.wait)?;
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.sender.flush(&mut self.wait)
    }
}

/// A receiver as a stream of bytes, which ends when the peer closes. Any other end is an error.
///
/// ```
/// # use dataflag_core::{Error, link::{Receiver, StreamReader}, wait::Polls, window::Ram};
/// use embedded_io::Read;
///
/// fn count(rx: &mut Receiver<Ram<'_>>) -> Result<usize, Error> {
///     let (mut stream, mut total) = (StreamReader::new(rx, Polls(1_000_000)), 0);
///     loop {
///         match stream.read(&mut [0; 256])? {
///             0 => return Ok(total),
///             read => total += read,
///         }
///     }
/// }
///
/// # use dataflag_core::{link, protocol::Protocol, window::Memory};
/// # let (memory, layout) = (Memory::<16384>::new(), link::Layout::new(Protocol::Auto, 4, 256));
/// # let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &layout)?;
/// tx.try_send(b"two ")?;
/// tx.try_send(b"messages")?;
/// tx.close()?;
/// assert_eq!(count(&mut rx)?, 12);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct StreamReader<'a, T, W, P = Protocol> {
    receiver: &'a mut Receiver<W, P>,
    wait: T,
}

impl<'a, T, W: Window, P: Choice> StreamReader<'a, T, W, P> {
    /// A stream that passes the time as `wait` says: a [`Wait`] makes it blocking, and an
    /// [`AsyncWait`](super::AsyncWait) makes it async.
    pub fn new(receiver: &'a mut Receiver<W, P>, wait: T) -> Self {
        Self { receiver, wait }
    }
}

impl<T, W: Window<Error: Display>, P> ErrorType for StreamReader<'_, T, W, P> {
    type Error = Error<W::Error>;
}

impl<T: Wait, W: Window<Error: Display>, P: Choice> Read for StreamReader<'_, T, W, P> {
    fn read(&mut self, buf: &mut [u8]) -> Result<usize, Self::Error> {
        match self.receiver.read(buf, &mut self.wait) {
            Err(Error::Closed) => Ok(0),
            result => result,
        }
    }
}

#[cfg(feature = "embedded-io-async")]
impl<T: super::AsyncWait, W: Window<Error: Display>, P: Choice> embedded_io_async::Write
    for StreamWriter<'_, T, W, P>
{
    async fn write(&mut self, buf: &[u8]) -> Result<usize, Self::Error> {
        let message = word::split(buf, self.sender.capacity()).0;
        if !message.is_empty() {
            self.sender.send_async(message, &mut self.wait).await?;
        }
        Ok(message.len())
    }

    async fn flush(&mut self) -> Result<(), Self::Error> {
        self.sender.flush_async(&mut self.wait).await
    }
}

#[cfg(feature = "embedded-io-async")]
impl<T: super::AsyncWait, W: Window<Error: Display>, P: Choice> embedded_io_async::Read
    for StreamReader<'_, T, W, P>
{
    async fn read(&mut self, buf: &mut [u8]) -> Result<usize, Self::Error> {
        match self.receiver.read_async(buf, &mut self.wait).await {
            Err(Error::Closed) => Ok(0),
            result => result,
        }
    }
}
