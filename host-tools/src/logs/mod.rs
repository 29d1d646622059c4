//! Reading the logs that firmware writes over RTT, as [defmt](https://defmt.ferrous-systems.com) or
//! as plain text.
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

mod defmt;
mod elf;
mod entry;
mod loss;
mod rtt;
mod screen;
mod text;

pub use elf::Elf;
pub use entry::Entry;

use crate::{Error, Result, window::Window};
use loss::Loss;
use std::fmt;

/// What a channel carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// defmt's frames, which need the ELF file.
    Defmt,
    /// Lines of UTF-8, as from `SEGGER_RTT_printf`.
    Text,
}

/// Which log to read.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Source<'a> {
    /// The firmware's ELF file. Without one, the window is searched for RTT's control block.
    pub elf: Option<&'a Elf>,
    /// The target's address of the window's first byte. It is required if there is no ELF file.
    ///
    /// Without it, each one that is a multiple of 4 KiB is tried, which reads one word in every
    /// 4 KiB of the window.
    pub base: Option<u64>,
    /// The number of the channel to the host.
    pub channel: usize,
    /// By default defmt on channel 0 of a firmware that has defmt data, and otherwise text.
    pub format: Option<Format>,
}

/// Turns a channel's bytes into entries. It holds the start of a message whose end is still to come.
#[derive(Clone)]
enum Decoder<'a> {
    Defmt(defmt::Decoder<'a>),
    Text(text::Decoder),
}

/// Reads the log of a firmware through a window on its RAM. It never changes the channel's mode.
pub struct Reader<'a, W> {
    channel: rtt::Channel<W>,
    decoder: Decoder<'a>,
    watch: loss::Watch,
}

impl<'a, W: Window<Error: Into<Error>>> Reader<'a, W> {
    /// Finds the log of `elf` in `window`: see [`Reader::open`] and [`Source::base`].
    pub fn new(window: W, elf: &'a Elf, base: Option<u64>) -> Result<Self> {
        Self::open(window, Source { elf: Some(elf), base, ..Source::default() })
    }

    /// Finds the log that `source` names in `window`.
    ///
    /// # Errors
    ///
    /// If the window does not reach the log, the firmware has not started or is another build, or
    /// it has no such channel.
    pub fn open(window: W, source: Source<'a>) -> Result<Self> {
        let Source { elf, base, channel, format } = source;
        let decoder = match (format, elf.and_then(|elf| elf.defmt.as_ref())) {
            (Some(Format::Defmt), None) => {
                return Err(Error::usage("a defmt log needs an ELF file that has defmt data"));
            }
            (Some(Format::Defmt), Some(table)) => Decoder::Defmt(defmt::Decoder::new(table)),
            (None, Some(table)) if channel == 0 => Decoder::Defmt(defmt::Decoder::new(table)),
            _ => Decoder::Text(text::Decoder::default()),
        };
        let channel = match (elf, base) {
            (Some(elf), _) => rtt::Channel::find(window, &elf.block, base, channel)?,
            (None, Some(base)) => rtt::Channel::search(window, base, channel)?,
            (None, None) => {
                let message = "give the firmware's ELF file, or the target's address of the window";
                return Err(Error::usage(message));
            }
        };
        Ok(Self { channel, decoder, watch: loss::Watch::default() })
    }

    /// The messages that nobody has consumed yet. It writes nothing.
    pub fn peek(&self) -> Result<Vec<Entry>> {
        let Some(unread) = self.channel.unread()? else { return Ok(Vec::new()) };
        let mut decoder = self.decoder.clone();
        let mut entries = self.decode(&mut decoder, &unread)?;
        if let Decoder::Text(text) = &mut decoder {
            entries.extend(text.unfinished());
        }
        entries.extend(self.dropped(&unread));
        Ok(entries)
    }

    /// Consumes the unread messages, which frees their room in the ring.
    pub fn take(&mut self) -> Result<Vec<Entry>> {
        let Some(unread) = self.channel.unread()? else {
            self.watch.note_restart();
            return Ok(Vec::new());
        };
        let mut decoder = self.decoder.clone();
        let mut entries = self.decode(&mut decoder, &unread)?;
        entries.extend(self.dropped(&unread));
        self.decoder = decoder;
        self.channel.consume(&unread)?;
        self.watch.note_consumed(&unread);
        Ok(entries)
    }

    /// Whether the channel is set to make the firmware wait while its ring is full, as probe-rs
    /// leaves it. Such firmware stops unless something [takes](Reader::take) its messages.
    pub fn blocks_firmware(&self) -> Result<bool> {
        Ok(self.channel.unread()?.is_some_and(|unread| unread.blocks))
    }

    fn dropped(&self, unread: &rtt::Unread) -> Option<Entry> {
        let overwrites = self.channel.overwrites() && matches!(self.decoder, Decoder::Defmt(_));
        loss::after(unread).filter(|_| !overwrites)
    }

    fn decode(&self, decoder: &mut Decoder<'a>, unread: &rtt::Unread) -> Result<Vec<Entry>> {
        let decoder = match decoder {
            Decoder::Text(text) => return Ok(text.decode(&unread.bytes())),
            Decoder::Defmt(decoder) => decoder,
        };
        let loss = self.watch.before(&self.channel, unread, decoder);
        let mut entries: Vec<_> = loss.map(Loss::entry).into_iter().collect();
        entries.extend(match loss {
            Some(Loss::Overwritten) => decoder.resume(&unread.whole_ring())?,
            Some(Loss::Possible) if unread.write == 0 && unread.read == 0 => {
                decoder.resume(&unread.whole_ring())?
            }
            _ => decoder.decode(&unread.bytes())?,
        });
        Ok(entries)
    }
}

impl<W> fmt::Debug for Reader<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}
