//! A connection that carries short lines of text, whose fields are separated by tabs.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// The longest line. A peer that sends more is cut off.
const LONGEST: usize = 2048;
/// How long a peer may refuse to read.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Line {
    pub stream: TcpStream,
    received: Vec<u8>,
    /// When the connection was made, or last gave a whole line.
    pub heard: Instant,
}

impl Line {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self { stream, received: Vec::new(), heard: Instant::now() })
    }

    /// Sends each of `lines`.
    pub(super) fn send<T: AsRef<str>>(&mut self, lines: &[T]) -> io::Result<()> {
        let text: String =
            lines.iter().map(|line| line.as_ref().replace('\n', " ") + "\n").collect();
        self.stream.set_nonblocking(false)?;
        let sent = self.stream.write_all(text.as_bytes());
        sent.and(self.stream.set_nonblocking(true))
    }

    /// The next line, if all of it has come. It holds no control characters but tabs.
    pub(super) fn try_recv(&mut self) -> io::Result<Option<String>> {
        loop {
            if let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8_lossy(&self.received[..end]);
                let line = line.replace(|letter: char| letter.is_control() && letter != '\t', "?");
                self.received.drain(..=end);
                self.heard = Instant::now();
                return Ok(Some(line));
            }
            let mut piece = [0; LONGEST];
            let room = &mut piece[self.received.len()..];
            if room.is_empty() {
                return Err(ErrorKind::InvalidData.into());
            }
            match self.stream.read(room) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(len) => self.received.extend_from_slice(&room[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
