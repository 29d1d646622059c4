//! defmt's frames, as entries.

use super::Entry;
use super::screen::{Flaw, Formats};
use crate::{Error, ErrorKind, Result};
use defmt_decoder::Locations;
use std::panic::{self, AssertUnwindSafe};

const DAMAGED: &str = "a message is damaged, or the ELF file is not this firmware's";
/// More than any message takes: the log is damaged if a frame has not ended by then.
const MAX_FRAME: usize = 1 << 20;

/// The defmt data of an ELF file.
pub(super) struct Table {
    table: defmt_decoder::Table,
    locations: Locations,
    formats: Formats,
}

impl Table {
    pub(super) fn parse(bytes: &[u8], elf: &object::File<'_>) -> Result<Option<Self>, String> {
        let table = defmt_decoder::Table::parse(bytes).map_err(|error| error.to_string())?;
        Ok(table.map(|table| {
            // They come from debug information, which an ELF file need not have.
            let locations = table.get_locations(bytes).unwrap_or_default();
            Self { table, locations, formats: Formats::new(elf) }
        }))
    }

    /// The message that `bytes` start with, and its length.
    fn message(&self, bytes: &[u8]) -> Result<(Entry, usize), Flaw> {
        self.formats.screen(bytes)?;
        let decode = || {
            let (frame, len) = self.table.decode(bytes).ok()?;
            let location = self.locations.get(&frame.index());
            let entry = Entry {
                level: frame.level().map(|level| level.as_str()),
                timestamp: frame.display_timestamp().map(|time| time.to_string()),
                text: frame.display_message().to_string(),
                file: location.map(|location| location.file.display().to_string()),
                line: location.map(|location| location.line),
            };
            Some((entry, len))
        };
        // The decoder panics if a value does not suit its display hint.
        panic::catch_unwind(AssertUnwindSafe(decode)).ok().flatten().ok_or(Flaw::Damaged)
    }
}

#[derive(Clone)]
pub(super) struct Decoder<'a> {
    table: &'a Table,
    pending: Vec<u8>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(table: &'a Table) -> Self {
        Self { table, pending: Vec::new() }
    }

    /// Whether each message ends in a zero, so that decoding can start anywhere.
    pub(super) fn is_framed(&self) -> bool {
        self.table.table.encoding().can_recover()
    }

    /// Decodes `bytes` that come after a gap.
    pub(super) fn resume(&mut self, bytes: &[u8]) -> Result<Vec<Entry>> {
        if !self.is_framed() {
            let message =
                "messages were overwritten, and defmt's raw encoding cannot go on after a gap";
            return Err(Error::new(ErrorKind::WrongData, message));
        }
        self.pending.clear();
        self.decode(&bytes[bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())..])
    }

    /// Whether `bytes`, which start anywhere, hold a whole message.
    pub(super) fn finds_message(&self, bytes: &[u8]) -> bool {
        let entries = self.clone().resume(bytes).unwrap_or_default();
        entries.iter().any(|entry| entry.level != Some("lost"))
    }

    pub(super) fn decode(&mut self, bytes: &[u8]) -> Result<Vec<Entry>> {
        self.pending.extend(bytes);
        if self.is_framed() { Ok(self.decode_framed()) } else { self.decode_raw() }
    }

    fn decode_framed(&mut self) -> Vec<Entry> {
        let ended = self.pending.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        let frames =
            self.pending[..ended].split(|&byte| byte == 0).filter(|frame| !frame.is_empty());
        let message = |frame| self.table.message(&unstuff(frame)?).ok();
        let mut entries: Vec<_> = frames
            .map(|frame| message(frame).map_or(Entry::lost(DAMAGED), |(entry, _)| entry))
            .collect();
        self.pending.drain(..ended);
        if self.pending.len() > MAX_FRAME {
            self.pending.clear();
            entries.push(Entry::lost(DAMAGED));
        }
        entries
    }

    /// Damage is an error, once the messages before it have been given.
    fn decode_raw(&mut self) -> Result<Vec<Entry>> {
        let (mut entries, mut done) = (Vec::new(), 0);
        let flaw = loop {
            match self.table.message(&self.pending[done..]) {
                Ok((entry, len)) => {
                    entries.push(entry);
                    done += len;
                }
                Err(flaw) => break flaw,
            }
        };
        self.pending.drain(..done);
        if flaw == Flaw::Damaged || self.pending.len() > MAX_FRAME {
            if entries.is_empty() {
                return Err(Error::new(ErrorKind::WrongData, DAMAGED));
            }
            entries.push(Entry::lost(DAMAGED));
        }
        Ok(entries)
    }
}

/// Undoes rzCOBS, which is read backwards: each code says where zeros lie among the bytes before it.
fn unstuff(frame: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut reversed) = (frame, Vec::new());
    while let Some(&code) = rest.split_off_last() {
        if code < 0x80 {
            for bit in (0..7).rev() {
                reversed.push(if code >> bit & 1 == 1 { 0 } else { *rest.split_off_last()? });
            }
            continue;
        }
        if code != 0xFF {
            reversed.push(0);
        }
        let run = rest.split_off(rest.len().checked_sub(usize::from(code - 0x80) + 7)?..)?;
        reversed.extend(run.iter().rev());
    }
    reversed.reverse();
    Some(reversed)
}
