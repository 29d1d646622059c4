//! RTT's control block, and the ring of its first channel to the host.
//!
//! The block holds a 16 B name, two counts of channels, and then for each channel two pointers (to
//! its name and its ring) and four words: size, write position, read position and mode.

use crate::{Error, ErrorKind, Result, window::Window};

const NAME: &[u8; 16] = b"SEGGER RTT\0\0\0\0\0\0";
const CHANNEL_OFFSET: usize = 24;
const PAGE: u64 = 4096;
/// More than any target would spare: a larger size is damage.
const MAX_RING: usize = 1 << 24;

/// What the ELF file says about the control block.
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

    /// The size of the part that never changes. The write and read positions follow it.
    pub(super) fn fixed_size(&self) -> usize {
        CHANNEL_OFFSET + 2 * self.pointer_size + 4
    }

    /// Expects the `initial` bytes from the ELF file, which tell the block from another firmware's.
    pub(super) fn set_initial(&mut self, initial: &[u8]) {
        if initial.starts_with(NAME) {
            self.expected = initial.to_vec();
        }
    }
}

/// The bytes between the read position and the write position.
#[derive(Debug, Default)]
pub(super) struct Unread {
    pub bytes: Vec<u8>,
    /// The whole ring, oldest byte first, if a defmt writer that nobody reads has gone round it.
    pub lapped: Option<Vec<u8>>,
    end: u32,
}

#[derive(Debug)]
pub(super) struct Channel<W> {
    window: W,
    block: ControlBlock,
    /// The block's offset in the window.
    at: usize,
    /// Whether this reader has moved the read position.
    has_consumed: bool,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl<W: Window<Error: Into<Error>>> Channel<W> {
    pub(super) fn find(window: W, block: &ControlBlock, base: Option<u64>) -> Result<Self> {
        let address = block.address;
        let size = window.size() as u64;
        let fits = |at: &u64| {
            at.is_multiple_of(4) && at.saturating_add(block.fixed_size() as u64 + 8) <= size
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
        let mut channel = Self { window, block: block.clone(), at: 0, has_consumed: false };
        for at in (first..=last).step_by(PAGE as usize).take_while(fits) {
            channel.at = at as usize;
            if channel.control()?.is_some() {
                return Ok(channel);
            }
        }
        let why = "it has not started, the ELF file is another's, or the window does not reach";
        Err(Error::new(ErrorKind::Io, format!("found no log of this firmware: {why} {address:#x}")))
    }

    /// Reads any bytes that are inside the window, as whole words.
    fn read(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; offset % 4 + len];
        self.window.read(offset & !3, &mut bytes).map_err(Into::into)?;
        Ok(bytes.split_off(offset % 4))
    }

    /// The block up to the read position, if it is there.
    fn control(&self) -> Result<Option<Vec<u8>>> {
        if self.read(self.at, 4)? != NAME[..4] {
            return Ok(None);
        }
        let control = self.read(self.at, self.block.fixed_size() + 8)?;
        Ok(control.starts_with(&self.block.expected).then_some(control))
    }

    pub(super) fn unread(&self) -> Result<Unread> {
        let Some(control) = self.control()? else {
            if self.read(self.at, 4)? == [0xFF; 4] {
                return Err(Error::new(ErrorKind::Peer, crate::Fault::LinkDown));
            }
            // The firmware is starting again.
            return Ok(Unread::default());
        };
        // Read the write position before the ring. This pairs with the firmware's release of it.
        self.window.acquire().map_err(Into::into)?;
        let (pointer, words) =
            control[CHANNEL_OFFSET + self.block.pointer_size..].split_at(self.block.pointer_size);
        let [size, write, read] = [0, 4, 8].map(|at| number(&words[at..at + 4]) as usize);
        if size > MAX_RING || write >= size || read >= size {
            return Err(Error::new(ErrorKind::Io, "the log's control block is damaged"));
        }
        let address = number(pointer);
        let ring = address.wrapping_sub(self.block.address).wrapping_add(self.at as u64);
        if ring.saturating_add(size as u64) > self.window.size() as u64 {
            let message =
                format!("the log's ring is at {address:#x}, which the window does not reach");
            return Err(Error::usage(message));
        }

        let range = |from: usize, to: usize| self.read(ring as usize + from, to - from);
        let around = |from, to| Ok::<_, Error>([range(from, size)?, range(0, to)?].concat());
        let bytes = if read <= write { range(read, write)? } else { around(read, write)? };
        // defmt starts its log with a zero, so anything else there is from a later lap.
        let overwritten =
            read == 0 && !self.has_consumed && bytes.first().is_some_and(|&byte| byte != 0);
        let lapped = overwritten.then(|| around(write, write)).transpose()?;
        Ok(Unread { bytes, lapped, end: write as u32 })
    }

    pub(super) fn consume(&mut self, unread: &Unread) -> Result<()> {
        if unread.bytes.is_empty() {
            return Ok(());
        }
        self.has_consumed = true;
        // Finish reading the ring before the new read position lets the firmware overwrite it.
        self.window.acquire().map_err(Into::into)?;
        self.window.store(self.at + self.block.fixed_size() + 4, unread.end).map_err(Into::into)?;
        self.window.notify().map_err(Into::into)
    }
}
