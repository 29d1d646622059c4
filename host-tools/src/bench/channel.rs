//! What a benchmark sends through.

use crate::protocol::{self, Choice};
use crate::{Protocol, Receiver, Result, Sender, window::HostWindow};

/// Two directions that carry messages of any length, which the receiver knows in advance.
pub trait Channel {
    /// Sends `data`.
    fn send(&mut self, data: &[u8]) -> Result<()>;

    /// Fills `buf` with the next message.
    fn recv(&mut self, buf: &mut [u8]) -> Result<()>;
}

/// A link as a [`Channel`]. A long message goes through the ring a slot at a time.
#[derive(Debug)]
pub struct Duplex<W, P>(pub Sender<W, P>, pub Receiver<W, P>);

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

/// Work that is generic over the protocol.
pub trait WithChoice {
    /// What it gives.
    type Output;

    /// Does the work with the protocol fixed.
    fn run<P: Choice>(self) -> Self::Output;
}

/// Picks the code for `protocol` once, outside any hot loop.
pub fn with_choice<T: WithChoice>(protocol: Protocol, work: T) -> T::Output {
    match protocol {
        Protocol::LL => work.run::<protocol::Ll>(),
        Protocol::LINE => work.run::<protocol::Line>(),
        Protocol::LL128 => work.run::<protocol::Ll128>(),
        Protocol::TFF => work.run::<protocol::Tff>(),
        Protocol::Checksum => work.run::<protocol::Checksum>(),
        Protocol::ChecksumMarkers => work.run::<protocol::ChecksumMarkers>(),
        Protocol::Sentinel => work.run::<protocol::Sentinel>(),
        Protocol::Signal => work.run::<protocol::Signal>(),
        Protocol::Auto => work.run::<protocol::Auto>(),
        _ => work.run::<Protocol>(),
    }
}
