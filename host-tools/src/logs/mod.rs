//! Decoding the [defmt](https://defmt.ferrous-systems.com) logs that firmware writes over RTT.
//!
//! The log is a ring in the firmware's RAM, so any window on that RAM will do, and so will a dump.
//!
//! ```no_run
//! use dataflag::logs::{Elf, Reader};
//! use dataflag::window::Mapped;
//!
//! let elf = Elf::open("firmware.elf")?;
//! for entry in Reader::new(Mapped::open("ram.bin")?, &elf, None)?.peek()? {
//!     println!("{:?}", entry.text);
//! }
//! # Ok::<(), dataflag::Error>(())
//! ```

mod rtt;

use crate::{Error, ErrorKind, Result, window::Window};
use defmt_decoder::{DecodeError, Frame, Locations, StreamDecoder, Table};
use object::{Object, ObjectSection, ObjectSymbol};
use std::{fmt, fs, path::Path};

/// What a firmware's ELF file says about its log: where it lies, and the text that it leaves out.
pub struct Elf {
    table: Table,
    locations: Locations,
    block: rtt::ControlBlock,
}

impl Elf {
    /// Reads the ELF file at `path`, which must be that of the firmware that runs.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not ELF, has no defmt data, or does not use RTT.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display();
        let wrong = |why: &dyn fmt::Display| Error::new(ErrorKind::Io, format!("{name} {why}"));
        let cannot_read = || Error::io(format!("cannot read {name}"));
        if !fs::metadata(&path).map_err(cannot_read())?.is_file() {
            return Err(wrong(&"is not a file"));
        }
        let bytes = fs::read(&path).map_err(cannot_read())?;
        let elf = object::File::parse(&*bytes).map_err(|_| wrong(&"is not an ELF file"))?;
        let table = Table::parse(&bytes)
            .map_err(|error| wrong(&format_args!("has unusable defmt data: {error}")))?
            .ok_or_else(|| {
                wrong(&"has no defmt data: link it with -Tdefmt.x, and do not strip it")
            })?;
        let symbol = elf.symbol_by_name("_SEGGER_RTT").ok_or_else(|| wrong(&"does not use RTT"))?;

        let mut block = rtt::ControlBlock::new(symbol.address(), elf.is_64());
        let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
        let initial =
            section.and_then(|it| it.data_range(block.address, block.fixed_size() as u64).ok()?);
        block.set_initial(initial.unwrap_or_default());
        // They come from debug information, which an ELF file need not have.
        let locations = table.get_locations(&bytes).unwrap_or_default();
        Ok(Self { table, locations, block })
    }

    fn entry(&self, frame: &Frame<'_>) -> Entry {
        let location = self.locations.get(&frame.index());
        Entry {
            level: frame.level().map(|level| level.as_str()),
            timestamp: frame.display_timestamp().map(|time| time.to_string()),
            text: frame.display_message().to_string(),
            file: location.map(|location| location.file.display().to_string()),
            line: location.map(|location| location.line),
        }
    }
}

impl fmt::Debug for Elf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elf").field("block", &self.block).finish_non_exhaustive()
    }
}

/// One message. Its text comes from the firmware, so escape it before it goes to a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Entry {
    /// From `trace` to `error`, none for a `println!`, or `lost` for a gap in the log.
    pub level: Option<&'static str>,
    /// The firmware's timestamp, if it defines one.
    pub timestamp: Option<String>,
    /// The message.
    pub text: String,
    /// The source file that logged it, if the ELF file has debug information.
    pub file: Option<String>,
    /// Its line there.
    pub line: Option<u64>,
}

impl Entry {
    fn lost(text: &str) -> Self {
        Self { level: Some("lost"), timestamp: None, text: text.into(), file: None, line: None }
    }
}

/// Reads the log of a firmware through a window on its RAM. It never makes the firmware wait.
pub struct Reader<'a, W> {
    channel: rtt::Channel<W>,
    elf: &'a Elf,
    /// It holds the start of a message whose end is still to come.
    decoder: Box<dyn StreamDecoder + Send + Sync + 'a>,
}

impl<'a, W: Window<Error: Into<Error>>> Reader<'a, W> {
    /// Finds the log in `window`, whose first byte has the address `base` on the target.
    ///
    /// Without a `base`, it tries each one that is a multiple of 4 KiB, and so reads one word in
    /// every 4 KiB of the window.
    ///
    /// # Errors
    ///
    /// If the window does not reach the log, or the firmware has not started or is another build.
    pub fn new(window: W, elf: &'a Elf, base: Option<u64>) -> Result<Self> {
        let channel = rtt::Channel::find(window, &elf.block, base)?;
        Ok(Self { channel, elf, decoder: elf.table.new_stream_decoder() })
    }

    /// The messages that nobody has consumed yet. It writes nothing.
    pub fn peek(&self) -> Result<Vec<Entry>> {
        decode(self.elf, &mut *self.elf.table.new_stream_decoder(), &self.channel.unread()?)
    }

    /// Consumes the unread messages, which frees their room in the ring.
    pub fn take(&mut self) -> Result<Vec<Entry>> {
        let unread = self.channel.unread()?;
        self.channel.consume(&unread)?;
        decode(self.elf, &mut *self.decoder, &unread)
    }
}

impl<W> fmt::Debug for Reader<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("elf", self.elf).finish_non_exhaustive()
    }
}

fn decode(elf: &Elf, decoder: &mut dyn StreamDecoder, unread: &rtt::Unread) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let framed = elf.table.encoding().can_recover();
    match unread.lapped.as_deref().filter(|_| framed) {
        Some(ring) => {
            entries.push(Entry::lost("older messages were overwritten"));
            decoder
                .received(&ring[ring.iter().position(|&byte| byte == 0).unwrap_or(ring.len())..]);
        }
        None => decoder.received(&unread.bytes),
    }
    let damaged = "a message is damaged, or the ELF file is not this firmware's";
    loop {
        match decoder.decode() {
            Ok(frame) => entries.push(elf.entry(&frame)),
            Err(DecodeError::UnexpectedEof) => return Ok(entries),
            Err(DecodeError::Malformed) if framed => entries.push(Entry::lost(damaged)),
            Err(DecodeError::Malformed) => return Err(Error::new(ErrorKind::WrongData, damaged)),
        }
    }
}
