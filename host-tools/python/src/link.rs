//! The blocking calls of `dataflag.Link`, and what its coroutines are built on.

use crate::halves::{Receiving, Sending, Timeout};
use crate::{buffer::Buffer, guarded::Guarded, opening::Opening, parse};
use dataflag::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use std::io::{Read, Write};
use std::os::{fd::AsRawFd, unix::net::UnixStream};
use std::sync::Arc;
use std::task::{self, Context, Wake};

struct Inbound {
    half: Box<dyn Receiving>,
    /// Room for the longest message, since a `bytes` cannot be made before its length is known.
    scratch: Vec<u8>,
}

/// The halves have a lock each, so that one thread can send while another receives.
#[pyclass(frozen, subclass, module = "dataflag._native")]
pub(crate) struct Link {
    tx: Guarded<Box<dyn Sending>>,
    rx: Guarded<Inbound>,
    support: Guarded<Box<dyn Send>>,
    default_timeout: Timeout,
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    capacity: usize,
    #[pyo3(get)]
    protocol: String,
}

impl Link {
    fn timeout_or_default(&self, seconds: Option<f64>) -> PyResult<Timeout> {
        if seconds.is_some() { parse::timeout(seconds) } else { Ok(self.default_timeout) }
    }

    /// Closes this end, after `farewell` has told the peer.
    fn end(
        &self,
        py: Python<'_>,
        farewell: impl FnOnce(&mut dyn Sending) -> dataflag::Result<()> + Send,
    ) -> PyResult<()> {
        // The receiver goes first, so that its wait ends as closed and not as aborted.
        self.rx.discard(py)?;
        let told = self.tx.close(py, |mut tx| match farewell(&mut *tx) {
            // There is nobody left to tell.
            Err(error) if error.kind() == ErrorKind::Peer => Ok(()),
            result => result,
        });
        self.support.discard(py).and(told)
    }
}

#[pymethods]
impl Link {
    #[new]
    fn new(py: Python<'_>, opening: &Opening) -> PyResult<Self> {
        let end = opening.connect(py)?;
        Ok(Self {
            tx: Guarded::new("link", end.tx),
            rx: Guarded::new("link", Inbound { half: end.rx, scratch: vec![0; end.capacity] }),
            support: Guarded::new("link", end.support),
            default_timeout: opening.timeout,
            name: opening.name.clone(),
            capacity: end.capacity,
            protocol: end.protocol.to_string(),
        })
    }

    #[getter]
    fn timeout(&self) -> Option<f64> {
        self.default_timeout.map(|timeout| timeout.as_secs_f64())
    }

    #[getter]
    fn closed(&self) -> bool {
        self.tx.is_closed()
    }

    #[pyo3(signature = (data, timeout=None))]
    fn send(&self, data: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        let timeout = self.timeout_or_default(timeout)?;
        let buffer = Buffer::new(data)?;
        let bytes = buffer.as_slice()?;
        self.tx.run(data.py(), |tx| tx.send(bytes, timeout))
    }

    fn try_send(&self, data: &Bound<'_, PyAny>) -> PyResult<bool> {
        let buffer = Buffer::new(data)?;
        let bytes = buffer.as_slice()?;
        let Some(mut turn) = self.tx.try_turn()? else { return Ok(false) };
        turn.run(data.py(), |tx| tx.try_send(bytes))
    }

    #[pyo3(signature = (timeout=None))]
    fn recv<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyBytes>> {
        let timeout = self.timeout_or_default(timeout)?;
        let mut turn = self.rx.turn(py)?;
        let len = turn.run(py, |rx| rx.half.recv(&mut rx.scratch, timeout))?;
        Ok(PyBytes::new(py, &turn.get()?.scratch[..len]))
    }

    fn try_recv<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let Some(mut turn) = self.rx.try_turn()? else { return Ok(None) };
        let len = turn.run(py, |rx| rx.half.try_recv(&mut rx.scratch))?;
        let scratch = &turn.get()?.scratch;
        Ok(len.map(|len| PyBytes::new(py, &scratch[..len])))
    }

    #[pyo3(signature = (buffer, timeout=None))]
    fn recv_into(&self, buffer: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<usize> {
        let timeout = self.timeout_or_default(timeout)?;
        let mut lent = Buffer::new(buffer)?;
        let bytes = lent.as_mut_slice()?;
        self.rx.run(buffer.py(), |rx| rx.half.recv(bytes, timeout))
    }

    fn try_recv_into(&self, buffer: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        let mut lent = Buffer::new(buffer)?;
        let bytes = lent.as_mut_slice()?;
        let Some(mut turn) = self.rx.try_turn()? else { return Ok(None) };
        turn.run(buffer.py(), |rx| rx.half.try_recv(bytes))
    }

    #[pyo3(signature = (timeout=None))]
    fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let timeout = self.timeout_or_default(timeout)?;
        self.tx.run(py, |tx| tx.flush(timeout))
    }

    fn shutdown(&self, py: Python<'_>) -> PyResult<()> {
        self.tx.run(py, |tx| tx.close())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.end(py, |tx| tx.close())
    }

    #[pyo3(signature = (code=1))]
    fn abort(&self, py: Python<'_>, code: u8) -> PyResult<()> {
        self.end(py, |tx| tx.abort(code))
    }

    fn _poll_send(&self, py: Python<'_>, waker: &Waker) -> PyResult<bool> {
        let Some(mut turn) = self.tx.try_turn()? else { return Ok(true) };
        turn.run(py, |tx| Ok(tx.poll_ready(&mut waker.reset()).is_ready()))
    }

    fn _poll_recv(&self, py: Python<'_>, waker: &Waker) -> PyResult<bool> {
        let Some(mut turn) = self.rx.try_turn()? else { return Ok(true) };
        turn.run(py, |rx| Ok(rx.half.poll_ready(&mut waker.reset()).is_ready()))
    }

    /// Sends data of any length: a message with the tag and the length, and then the pieces.
    fn _send_tagged(&self, tag: i64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let buffer = Buffer::new(data)?;
        let bytes = buffer.as_slice::<u8>()?;
        let head = [tag.to_le_bytes(), (bytes.len() as u64).to_le_bytes()];
        let mut messages =
            [head.as_flattened()].into_iter().chain(bytes.chunks(self.capacity.max(1)));
        self.tx.run(data.py(), |tx| messages.try_for_each(|message| tx.send(message, None)))
    }

    fn _recv_tagged<'py>(&self, py: Python<'py>) -> PyResult<(i64, Bound<'py, PyByteArray>)> {
        let mut turn = self.rx.turn(py)?;
        let mut head = [[0; 8]; 2];
        turn.run(py, |rx| recv_exactly(&mut *rx.half, head.as_flattened_mut()))?;
        let data = PyByteArray::new_with(py, u64::from_le_bytes(head[1]) as usize, |bytes| {
            let mut pieces = bytes.chunks_mut(self.capacity.max(1));
            turn.run(py, |rx| pieces.try_for_each(|piece| recv_exactly(&mut *rx.half, piece)))
        })?;
        Ok((i64::from_le_bytes(head[0]), data))
    }
}

fn recv_exactly(rx: &mut dyn Receiving, buf: &mut [u8]) -> dataflag::Result<()> {
    match rx.recv(buf, None)? {
        len if len == buf.len() => Ok(()),
        len => Err(Error::new(
            ErrorKind::WrongData,
            format!("expected {} B, but {len} B came", buf.len()),
        )),
    }
}

/// A descriptor for an event loop, which becomes readable when a half should be polled again.
#[pyclass(frozen, module = "dataflag._native")]
pub(crate) struct Waker {
    reader: UnixStream,
    waker: task::Waker,
}

struct Writer(UnixStream);

impl Wake for Writer {
    fn wake(self: Arc<Self>) {
        // If this fails, the descriptor is readable already, or nobody listens any more.
        let _ = (&self.0).write(&[0]);
    }
}

impl Waker {
    /// Forgets the wake-ups so far, before a poll.
    fn reset(&self) -> Context<'_> {
        while (&self.reader).read(&mut [0; 64]).is_ok_and(|len| len == 64) {}
        Context::from_waker(&self.waker)
    }
}

#[pymethods]
impl Waker {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self { reader, waker: Arc::new(Writer(writer)).into() })
    }

    fn fileno(&self) -> i32 {
        self.reader.as_raw_fd()
    }

    fn wake(&self) {
        self.waker.wake_by_ref();
    }
}
