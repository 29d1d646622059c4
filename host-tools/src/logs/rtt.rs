//! RTT's control block, and the ring of one of its channels to the host.
//!
//! The block holds a 16 B name, two counts of channels, and then for each channel two pointers (to
//! its name and its ring) and four words: size, write position, read position and mode.

use crate::{Error, ErrorKind, Result, window::Window};

const NAME: &[u8; 16] = b"SEGGER RTT\0\0\0\0\0\0";
const CHANNELS: usize = 24;
const PAGE: u64 = 4096;
/// More than any target would spare: a larger size or count is damage.
const MAX_RING: usize = 1 << 24;
const MAX_CHANNELS: usize = 255;
/// In the low two bits of a channel's mode: the writer waits for room.
const BLOCKING: usize = 2;

/// What is known about the control block before it is read.
#[derive(Clone, Debug)]
pub(super) struct ControlBlock {
    pub address: u64,
    pointer_size: usize,
    /// The bytes that it must start with.
    expected: Vec<u8>,
}

impl ControlBlock {
    pub(super) fn new(address: u64, wide: bool) -> Self {
        Self { address, pointer_size: if wide { 8 } else { 4 }, expected: NAME.to_vec() }
    }

    /// The size of the part that never changes: up to the first channel's write position.
    pub(super) fn fixed_size(&self) -> usize {
        CHANNELS + 2 * self.pointer_size + 4
    }

    /// Expects the `initial` bytes from the ELF file, which tell the block from another firmware's.
    pub(super) fn set_initial(&mut self, initial: &[u8]) {
        if initial.starts_with(NAME) {
            self.expected = initial.to_vec();
        }
    }
}

/// A copy of a ring, and the positions in it.
#[derive(Debug)]
pub(super) struct Unread {
    pub ring: Vec<u8>,
    pub read: usize,
    pub write: usize,
    /// The write position after the ring was copied.
    later_write: usize,
    /// Whether the writer is told to wait for room.
    pub blocks: bool,
}

impl Unread {
    /// The bytes between the read position and the write position.
    pub(super) fn bytes(&self) -> Vec<u8> {
        match self.ring.get(self.read..self.write) {
            Some(bytes) => bytes.to_vec(),
            None => [&self.ring[self.read..], &self.ring[..self.write]].concat(),
        }
    }

    /// The whole ring, oldest byte first.
    pub(super) fn whole_ring(&self) -> Vec<u8> {
        [&self.ring[self.write..], &self.ring[..self.write]].concat()
    }

    /// The places before the read position that a writer which has not lapped it has left alone.
    pub(super) fn beyond_writer(&self) -> impl Iterator<Item = usize> {
        let size = self.ring.len();
        // The byte at the write position is stored before the position moves on.
        let written = (self.later_write + size - self.read) % size + 1;
        (self.read + written..self.read + size).map(move |at| at % size)
    }
}

#[derive(Debug)]
pub(super) struct Channel<W> {
    window: W,
    block: ControlBlock,
    /// The block's offset in the window.
    at: usize,
    number: usize,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl<W> Channel<W> {
    /// Whether the writer overwrites unread bytes. defmt-rtt does, and only it has its control block
    /// in the ELF file: the others fill theirs in at run time.
    pub(super) fn overwrites(&self) -> bool {
        self.block.expected.len() > NAME.len()
    }

    /// The offset in the window of the channel's four words.
    fn words_at(&self) -> usize {
        let pointers = 2 * self.block.pointer_size;
        self.at + CHANNELS + self.number * (pointers + 16) + pointers
    }
}

impl<W: Window<Error: Into<Error>>> Channel<W> {
    /// Finds channel `number` of the `block` that an ELF file describes.
    pub(super) fn find(
        window: W,
        block: &ControlBlock,
        base: Option<u64>,
        number: usize,
    ) -> Result<Self> {
        let address = block.address;
        let size = window.size() as u64;
        let fits = |at: &u64| {
            at.is_multiple_of(4) && at.saturating_add(block.fixed_size() as u64 + 12) <= size
        };
        let (first, last) = match base.map(|base| address.checked_sub(base).filter(fits)) {
            None => (address % PAGE, address.min(size)),
            Some(Some(at)) => (at, at),
            Some(None) => {
                let message =
                    format!("the log is at {address:#x}, which the window does not reach");
                return Err(Error::usage(message));
            }
        };
        let mut channel = Self { window, block: block.clone(), at: 0, number };
        for at in (first..=last).step_by(PAGE as usize).take_while(fits) {
            channel.at = at as usize;
            if channel.is_there()? {
                return channel.checked();
            }
        }
        let why = "it has not started, the ELF file is another's, or the window does not reach";
        Err(Error::new(ErrorKind::Io, format!("found no log of this firmware: {why} {address:#x}")))
    }

    /// Reads the window, whose address is `base`, up to the first control block of a 32-bit target.
    pub(super) fn search(window: W, base: u64, number: usize) -> Result<Self> {
        let size = window.size();
        let mut channel = Self { window, block: ControlBlock::new(base, false), at: 0, number };
        for start in (0..size).step_by(PAGE as usize) {
            let page = channel.read(start, (size - start).min(PAGE as usize))?;
            for (index, word) in page.chunks_exact(4).enumerate() {
                channel.at = start + 4 * index;
                channel.block.address = base.wrapping_add(channel.at as u64);
                let fits = || channel.at + channel.block.fixed_size() + 12 <= size;
                if NAME.starts_with(word) && fits() && channel.is_there()? {
                    return channel.checked();
                }
            }
        }
        Err(Error::new(ErrorKind::Io, "found no RTT log in the window: has the firmware started?"))
    }

    /// This channel, if the block has it.
    fn checked(self) -> Result<Self> {
        let count = number(&self.read(self.at + NAME.len(), 4)?) as usize;
        if count == 0 || count > MAX_CHANNELS {
            return Err(damaged());
        }
        if self.number >= count {
            let last = count - 1;
            return Err(Error::usage(format!(
                "there is no channel {}: the log has 0 to {last}",
                self.number
            )));
        }
        if self.words_at() + 16 > self.window.size() {
            return Err(Error::usage("the window ends inside the log's control block"));
        }
        if self.words()?[0] == 0 {
            let message = format!("the firmware has not set up channel {}", self.number);
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(self)
    }

    /// Reads any bytes that are inside the window, as whole words.
    fn read(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; offset % 4 + len];
        self.window.read(offset & !3, &mut bytes).map_err(Into::into)?;
        Ok(bytes.split_off(offset % 4))
    }

    fn is_there(&self) -> Result<bool> {
        let expected = &self.block.expected;
        Ok(self.read(self.at, 4)? == NAME[..4] && self.read(self.at, expected.len())? == *expected)
    }

    /// The channel's size, write position, read position and mode.
    fn words(&self) -> Result<[usize; 4]> {
        let bytes = self.read(self.words_at(), 16)?;
        Ok([0, 4, 8, 12].map(|at| number(&bytes[at..at + 4]) as usize))
    }

    /// The ring, unless the firmware is starting again.
    pub(super) fn unread(&self) -> Result<Option<Unread>> {
        if !self.is_there()? {
            if self.read(self.at, 4)? == [0xFF; 4] {
                return Err(Error::new(ErrorKind::Peer, crate::Fault::LinkDown));
            }
            return Ok(None);
        }
        let [size, write, read, mode] = self.words()?;
        if size == 0 {
            return Ok(None);
        }
        if size > MAX_RING || write >= size || read >= size {
            return Err(damaged());
        }
        let pointer_size = self.block.pointer_size;
        let address = number(&self.read(self.words_at() - pointer_size, pointer_size)?);
        let at = address.wrapping_sub(self.block.address).wrapping_add(self.at as u64);
        if at.saturating_add(size as u64) > self.window.size() as u64 {
            let message =
                format!("the log's ring is at {address:#x}, which the window does not reach");
            return Err(Error::usage(message));
        }

        // Read the write position before the ring. This pairs with the firmware's release of it.
        self.window.acquire().map_err(Into::into)?;
        // The unread bytes come first: a writer that gets to them has changed the others by then.
        let mut ring = vec![0; size];
        let unread = if read <= write { [read..write, 0..0] } else { [read..size, 0..write] };
        let others = if read <= write { [write..size, 0..read] } else { [write..read, 0..0] };
        let others = others.into_iter().filter(|_| self.overwrites());
        for range in unread.into_iter().chain(others).filter(|range| !range.is_empty()) {
            let bytes = self.read(at as usize + range.start, range.len())?;
            ring[range].copy_from_slice(&bytes);
            self.window.acquire().map_err(Into::into)?;
        }
        let later_write = self.words()?[1] % size;
        Ok(Some(Unread { ring, read, write, later_write, blocks: mode & 3 == BLOCKING }))
    }

    pub(super) fn consume(&mut self, unread: &Unread) -> Result<()> {
        if unread.read == unread.write {
            return Ok(());
        }
        // Finish reading the ring before the new read position lets the firmware overwrite it.
        self.window.acquire().map_err(Into::into)?;
        self.window.store(self.words_at() + 8, unread.write as u32).map_err(Into::into)?;
        self.window.notify().map_err(Into::into)
    }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Io, "the log's control block is damaged")
}
