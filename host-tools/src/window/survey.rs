//! Finding every link and group in some memory, so that each can be shown and none is overwritten.

use super::{HostWindow, Memory, Window};
use crate::{Error, Result};
use dataflag_core::wire::{header, link::RING};
use dataflag_core::{group, link};
use std::io::{Read, Seek, SeekFrom};
use std::{fmt, fs::File, ops::Range, path::Path};

/// The largest inbox. Each starts with a header, so none that starts further back reaches a window.
pub(super) const REACH: u64 = (1 << 30) + RING as u64;
/// The most reads that one search makes of a device, where each takes about a microsecond.
const DEVICE_READS: u64 = 1 << 20;
const CHUNK: u64 = 64 << 10;

/// A link, a group or a lone inbox, and where it lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    /// Where its first header is.
    pub offset: u64,
    /// The bytes of all its inboxes that follow one another from there.
    pub size: u64,
    first: Inbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Inbox {
    Link(link::Side, link::Layout),
    Group(usize, group::Layout),
}

impl Inbox {
    fn size(self) -> u64 {
        match self {
            Self::Link(_, layout) => layout.inbox_size() as u64,
            Self::Group(_, layout) => layout.inbox_size() as u64,
        }
    }

    /// The inbox that follows this one where all lie in one window.
    fn next(self) -> Option<Self> {
        match self {
            Self::Link(link::Side::A, layout) => Some(Self::Link(link::Side::B, layout)),
            Self::Link(..) => None,
            Self::Group(rank, layout) => Some(Self::Group(rank + 1, layout)),
        }
    }
}

impl Occupant {
    /// Whether it is a link, or one inbox of a link.
    pub fn is_link(&self) -> bool {
        matches!(self.first, Inbox::Link(..))
    }

    /// The side of a link whose inbox lies here without the other's.
    pub fn lone_side(&self) -> Option<link::Side> {
        match self.first {
            Inbox::Link(side, _) if self.size == self.first.size() => Some(side),
            _ => None,
        }
    }
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inbox::Link(_, link::Layout { protocol, slots, slot_size, .. }) = self.first else {
            return f.write_str("group");
        };
        write!(f, "link: {protocol}, {slots} slots of {slot_size} B")?;
        self.lone_side().map_or(Ok(()), |side| write!(f, ", side {side}'s inbox alone"))
    }
}

type Reader<'a> = Box<dyn Fn(u64, &mut [u8]) -> Result<()> + 'a>;

/// A window and the memory before it, for reading. Offsets count from the start of the file or BAR.
pub struct Survey<'a> {
    read: Reader<'a>,
    readable: Range<u64>,
    /// Where the window starts.
    pub start: u64,
    /// Whether reads are slow, so that a long search must skip words.
    slow: bool,
}

impl fmt::Debug for Survey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Survey").field("readable", &self.readable).finish_non_exhaustive()
    }
}

impl<'a> Survey<'a> {
    /// A survey of `memory`, which lies at offset `first`, for a window at `start`.
    pub(super) fn of_window<W: HostWindow + 'a>(
        memory: W,
        first: u64,
        start: u64,
        slow: bool,
    ) -> Self {
        Self {
            readable: first..first + memory.size() as u64,
            start,
            slow,
            read: Box::new(move |at, buf| {
                memory.read((at - first) as usize, buf).map_err(Into::into)
            }),
        }
    }

    /// A survey of a whole file. It is read and not mapped, which would fill its holes, and would
    /// fault if it shrank.
    pub(crate) fn of_file(path: &Path, start: u64) -> Result<Self> {
        let cannot_read = format!("cannot read {}", path.display());
        let file = File::open(path).map_err(Error::io(&cannot_read))?;
        let size = file.metadata().map_err(Error::io(&cannot_read))?.len();
        let read = move |at, buf: &mut [u8]| {
            let read = (&file).seek(SeekFrom::Start(at)).and_then(|_| (&file).read_exact(buf));
            read.map_err(Error::io(&cannot_read))
        };
        Ok(Self { read: Box::new(read), readable: 0..size, start, slow: false })
    }

    /// What [`HostWindow::survey`] gives unless the window knows better.
    pub(super) fn of<W: HostWindow + 'a>(window: &W) -> Result<Self> {
        match window.backing().filter(|file| file.check_still_there().is_ok()) {
            Some(file) if file.reveals_death() => Self::of_file(file.path(), file.offset()),
            _ => Ok(Self::of_window(
                window.clone(),
                0,
                0,
                window.guarantees().access() == super::Access::Word,
            )),
        }
    }

    /// Whatever has a header in the window's first `len` bytes.
    pub fn within(&self, len: u64) -> Result<Vec<Occupant>> {
        self.search(self.start..self.start.saturating_add(len))
    }

    /// Whatever starts before the window, and reaches into it.
    pub(crate) fn reaching_in(&self) -> Result<Option<Occupant>> {
        let from = self.start.saturating_sub(REACH).max(self.readable.start);
        let last = self.search(from..self.start)?.pop();
        Ok(last.filter(|last| last.offset + last.size > self.start))
    }

    /// It skips the inside of what it finds, since a message may hold a copy of a header.
    fn search(&self, range: Range<u64>) -> Result<Vec<Occupant>> {
        let end = range.end.min(self.readable.end.saturating_sub(header::SIZE as u64 - 4));
        let words = end.saturating_sub(range.start) / 4;
        let step = if self.slow { 4 * words.div_ceil(DEVICE_READS).next_power_of_two() } else { 4 };
        let mut chunk = vec![0; if step == 4 { CHUNK as usize } else { 4 }];
        let mut found = Vec::new();
        let mut at = range.start;
        while at < end {
            let len = (chunk.len() as u64).min((end - at).next_multiple_of(4));
            let occupant = match self.occupant_at(at)? {
                None if step == 4 => self.first_in(at, &mut chunk[..len as usize])?,
                occupant => occupant,
            };
            at = match &occupant {
                Some(occupant) => occupant.offset + occupant.size,
                None => (at + len).next_multiple_of(step),
            };
            found.extend(occupant);
        }
        Ok(found)
    }

    fn first_in(&self, at: u64, chunk: &mut [u8]) -> Result<Option<Occupant>> {
        (self.read)(at, chunk)?;
        let magic = header::MAGIC_WORD.to_le_bytes();
        if !chunk.contains(&magic[0]) {
            return Ok(None);
        }
        for (index, word) in chunk.as_chunks().0.iter().enumerate() {
            if *word == magic
                && let Some(occupant) = self.occupant_at(at + 4 * index as u64)?
            {
                return Ok(Some(occupant));
            }
        }
        Ok(None)
    }

    fn occupant_at(&self, offset: u64) -> Result<Option<Occupant>> {
        let Some(first) = self.inbox_at(offset)? else { return Ok(None) };
        let mut size = first.size();
        let mut expected = first.next();
        while let Some(inbox) = expected
            && self.inbox_at(offset + size)? == expected
        {
            size += inbox.size();
            expected = inbox.next();
        }
        Ok(Some(Occupant { offset, size, first }))
    }

    fn inbox_at(&self, offset: u64) -> Result<Option<Inbox>> {
        let mut bytes = [0; header::SIZE];
        if offset + bytes.len() as u64 > self.readable.end {
            return Ok(None);
        }
        (self.read)(offset, &mut bytes[..4])?;
        if bytes[..4] != header::MAGIC_WORD.to_le_bytes() {
            return Ok(None);
        }
        (self.read)(offset, &mut bytes)?;
        let copy = Memory::<RING>::new();
        let Ok(()) = copy.window().write(0, &bytes);
        let link = link::Header::read(&copy.window()).map(|it| Inbox::Link(it.side, it.layout));
        let group = group::Header::read(&copy.window()).map(|it| Inbox::Group(it.rank, it.layout));
        Ok(link.ok().or(group.ok()))
    }
}
