//! What a benchmark sends through.

use dataflag::{Receiver, Result, Sender, protocol::Choice, window::HostWindow};

/// One end of a two-way path for messages whose length the receiver knows in advance.
///
/// The methods of a CPU channel are always inlined, so that the timed loops hold no call.
pub(crate) trait Channel {
    /// Sends `data`.
    fn send(&mut self, data: &[u8]) -> Result<()>;

    /// Fills `buf` with the next message.
    fn recv(&mut self, buf: &mut [u8]) -> Result<()>;
}

/// A link as a [`Channel`]. A long message goes through the ring a slot at a time.
#[derive(Debug)]
pub(crate) struct Duplex<W, P>(pub Sender<W, P>, pub Receiver<W, P>);

impl<W: HostWindow, P: Choice> Channel for Duplex<W, P> {
    #[inline(always)]
    fn send(&mut self, mut data: &[u8]) -> Result<()> {
        loop {
            let (piece, rest) = data.split_at(data.len().min(self.0.capacity()));
            self.0.send(piece)?;
            if rest.is_empty() {
                return Ok(());
            }
            data = rest;
        }
    }

    #[inline(always)]
    fn recv(&mut self, buf: &mut [u8]) -> Result<()> {
        let mut done = 0;
        loop {
            done += self.1.recv(&mut buf[done..])?;
            if done == buf.len() {
                return Ok(());
            }
        }
    }
}
