//! Letting other processes read a card's windows, although its group opens only once.
//!
//! The process that has the device answers each read on a Unix socket. Passing on the descriptor
//! would be less code, but a watcher would then keep the group from the next host.

#![allow(unsafe_code)]

use crate::window::{Access, DeviceMemory, Guarantees, HostWindow, OpenOptions, Order, Window};
use crate::{AccessError, Result};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{collections::BTreeMap, os::fd::AsRawFd, process, thread, time::Duration};

/// The most bytes in one answer.
const CHUNK: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

/// One of a card's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Bar(u8),
    /// The host's inbox of the link whose other inbox is at `offset` in that BAR.
    Inbox {
        bar: u8,
        offset: u64,
    },
}

impl Place {
    fn to_words(self) -> [u64; 2] {
        match self {
            Self::Bar(bar) => [bar.into(), u64::MAX],
            Self::Inbox { bar, offset } => [bar.into(), offset],
        }
    }
}

/// A request is a place's two words, an offset and a length. The answer is the size of the window,
/// which is 0 if there is none, and then the bytes if they lie inside it.
type Request = [[u8; 8]; 4];

type Windows = Arc<Mutex<BTreeMap<u64, (Place, DeviceMemory)>>>;

fn lock(windows: &Windows) -> MutexGuard<'_, BTreeMap<u64, (Place, DeviceMemory)>> {
    windows.lock().unwrap_or_else(PoisonError::into_inner)
}

fn socket_address(device: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("dataflag/vfio/{device}"))
}

/// The user at the other end of `stream`.
fn peer_user(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the option fills in a `ucred`, whose size is `len`.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &raw mut len)
    } {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The thread that answers other processes.
#[derive(Debug)]
pub(crate) struct Relay {
    windows: Windows,
    server: Option<(Arc<UnixListener>, thread::JoinHandle<()>)>,
    owner: u32,
}

impl Relay {
    pub(super) fn start(device: &str) -> io::Result<Self> {
        let mut relay = Self { windows: Windows::default(), server: None, owner: process::id() };
        // Anyone can take the name. The link must then still work, though nobody can inspect it.
        let Ok(listener) = UnixListener::bind_addr(&socket_address(device)?).map(Arc::new) else {
            return Ok(relay);
        };
        let (accepting, windows) = (listener.clone(), relay.windows.clone());
        let thread = thread::Builder::new().name("dataflag-relay".into()).spawn(move || {
            loop {
                match accepting.accept() {
                    // A reader that breaks off harms nobody else.
                    Ok((stream, _)) => drop(answer(stream, &windows)),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    Err(_) => thread::sleep(Duration::from_millis(10)),
                }
            }
        })?;
        relay.server = Some((listener, thread));
        Ok(relay)
    }

    /// Lets others read `window` as `place`, for as long as the result lives.
    pub(crate) fn publish(&self, place: Place, window: DeviceMemory) -> Published {
        static LAST_KEY: AtomicU64 = AtomicU64::new(0);
        let key = LAST_KEY.fetch_add(1, Relaxed);
        lock(&self.windows).insert(key, (place, window));
        Published { windows: self.windows.clone(), key, owner: self.owner }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let Some((listener, thread)) = self.server.take() else { return };
        // A forked child shares the socket, and lacks the thread.
        if self.owner != process::id() {
            return std::mem::forget(thread);
        }
        // SAFETY: the descriptor is open. This makes `accept` fail, which ends the thread.
        unsafe { libc::shutdown(listener.as_raw_fd(), libc::SHUT_RDWR) };
        // The thread does not panic.
        let _ = thread.join();
    }
}

#[derive(Debug)]
pub(crate) struct Published {
    windows: Windows,
    key: u64,
    owner: u32,
}

impl Drop for Published {
    fn drop(&mut self) {
        // In a forked child the table may be locked for ever.
        if self.owner == process::id() {
            lock(&self.windows).remove(&self.key);
        }
    }
}

fn answer(mut stream: UnixStream, windows: &Windows) -> io::Result<()> {
    if ![0, rustix::process::geteuid().as_raw()].contains(&peer_user(&stream)?) {
        return Ok(());
    }
    stream.set_read_timeout(Some(PATIENCE / 5))?;
    stream.set_write_timeout(Some(PATIENCE / 5))?;
    let mut request = Request::default();
    stream.read_exact(request.as_flattened_mut())?;
    let [bar, offset, at, len] = request.map(u64::from_le_bytes);

    let windows = lock(windows);
    let matching = windows.values().filter(|(place, _)| place.to_words() == [bar, offset]);
    let window = matching.map(|(_, window)| window).max_by_key(|window| window.size());
    let mut reply = (window.map_or(0, Window::size) as u64).to_le_bytes().to_vec();
    if let (Some(window), Ok(at), Ok(len @ ..=CHUNK)) =
        (window, at.try_into(), usize::try_from(len))
        && let Some(part) = window.part(at, len.next_multiple_of(4))
    {
        reply.resize(8 + len, 0);
        part.read(0, &mut reply[8..]).map_err(io::Error::other)?;
    }
    drop(windows);
    stream.write_all(&reply)
}

/// A window for reading, on memory of a card that another process has open through VFIO.
#[derive(Clone, Debug)]
pub struct Relayed {
    device: Arc<str>,
    place: Place,
    offset: u64,
    size: usize,
}

impl Relayed {
    /// Part of `place`, if a process that this user may look at has it.
    pub(crate) fn open(device: &str, place: Place, part: &OpenOptions) -> Result<Option<Self>> {
        let mut window = Self { device: device.into(), place, offset: part.offset, size: 0 };
        let whole = match window.ask(0, &mut []) {
            Ok(whole @ 1..) => whole,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(window.explain(&error).into());
            }
            _ => return Ok(None),
        };
        window.size = part.size_within(whole, format_args!("the open part of {device}"))?;
        Ok(Some(window))
    }

    /// Fills `buf` from offset `at` of the place, and returns the place's size.
    fn ask(&self, at: u64, buf: &mut [u8]) -> io::Result<u64> {
        let mut stream = UnixStream::connect_addr(&socket_address(&self.device)?)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let [bar, offset] = self.place.to_words();
        let request: Request = [bar, offset, at, buf.len() as u64].map(u64::to_le_bytes);
        stream.write_all(request.as_flattened())?;
        let mut size = [0; 8];
        stream.read_exact(&mut size)?;
        stream.read_exact(buf)?;
        Ok(u64::from_le_bytes(size))
    }

    fn explain(&self, error: &io::Error) -> AccessError {
        let what = match error.kind() {
            io::ErrorKind::WouldBlock => "does not answer; it may be stopped",
            _ => "has closed it",
        };
        AccessError::new(format_args!("the process that opened {} {what}", self.device))
    }
}

impl Window for Relayed {
    type Error = AccessError;

    const MAX_ATOMIC: usize = 4;

    fn size(&self) -> usize {
        self.size
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees::new(4, Order::Ordered).with_access(Access::Word)
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let fits = offset.is_multiple_of(4) && offset.checked_add(size)? <= self.size;
        fits.then(|| Self { offset: self.offset + offset as u64, size, ..self.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, AccessError> {
        let mut word = [0; 4];
        self.read(offset, &mut word).map(|()| u32::from_le_bytes(word))
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), AccessError> {
        let part = self
            .part(offset, buf.len())
            .ok_or_else(|| AccessError::new("a read lies outside the window"))?;
        for (at, chunk) in (part.offset..).step_by(CHUNK).zip(buf.chunks_mut(CHUNK)) {
            self.ask(at, chunk).map_err(|error| self.explain(&error))?;
        }
        Ok(())
    }

    fn store(&self, _: usize, _: u32) -> Result<(), AccessError> {
        Err(crate::window::read_only())
    }

    fn fence(&self) -> Result<(), AccessError> {
        Ok(())
    }
}

impl HostWindow for Relayed {}
