//! Coming to a meeting. The listener may start later, or start again.

use super::{HELLO, Line, Request, SILENCE, Terms};
use crate::{Error, ErrorKind, Result};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

/// The longest that one attempt to connect takes.
const CONNECT: Duration = Duration::from_secs(2);

/// Connects, and waits until all have come. `request` then has the terms of all.
pub(super) fn enter(request: &mut Request<'_>) -> Result<Line> {
    let Request { address, kind, member, job, timeout, .. } = *request;
    let listener = kind.name(kind.listener());
    let hello = format!("{HELLO}\t{}\t{member}{}", address.token(job), request.terms.to_fields());
    let addresses = address.resolve()?;
    let mut start = Instant::now();
    let mut awaited = format!("{listener} at {address}");
    let mut connection = None;
    loop {
        let Some(line) = &mut connection else {
            let patience = timeout.map_or(CONNECT, |timeout| timeout.clamp(CONNECT / 20, CONNECT));
            match connect(&addresses, &hello, patience) {
                Ok(line) => connection = Some(line),
                Err(error) if !request.pause(start, timeout)? => {
                    return Err(timed_out(format!("{listener} at {address} ({error})")));
                }
                Err(_) => {}
            }
            continue;
        };
        match line.try_recv() {
            Ok(Some(answer)) => match answer.split_once('\t') {
                Some(("ok", terms)) => {
                    request.terms = Terms::parse(terms.split('\t'));
                    return connection.ok_or_else(|| timed_out(awaited));
                }
                // The deadline is for each member to come, not for all of them.
                Some(("wait", whom)) if whom != awaited => {
                    awaited = whom.into();
                    start = Instant::now();
                }
                Some(("wait", _)) => {}
                Some(("no", why)) => return Err(Error::usage(format!("{address}: {why}"))),
                _ => return Err(stranger(request)),
            },
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(stranger(request));
            }
            Ok(None) if line.heard.elapsed() < SILENCE => {}
            _ => connection = None,
        }
        if !request.pause(start, timeout)? {
            return Err(timed_out(awaited));
        }
    }
}

fn connect(addresses: &[SocketAddr], hello: &str, patience: Duration) -> io::Result<Line> {
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in addresses {
        result = result.or_else(|_| TcpStream::connect_timeout(address, patience));
    }
    let stream = result?;
    // With nobody listening, a host can connect a socket to itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let mut line = Line::new(stream)?;
    line.send(&[hello]).map(|()| line)
}

fn timed_out(awaited: String) -> Error {
    Error::new(ErrorKind::Peer, format!("timed out waiting for {awaited}"))
}

fn stranger(request: &Request<'_>) -> Error {
    Error::new(ErrorKind::Io, format!("what listens at {} is not dataflag", request.address))
}
