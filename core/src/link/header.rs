//! The header that makes an inbox describe itself.

use super::{Side, map};
use crate::protocol::Protocol;
use crate::{Error, HeaderError, WindowKind, ring::Layout, window::Window, word};

const MAGIC: u32 = u32::from_le_bytes(*b"DFLG");
const VERSION: u32 = 1;
const LINK: u32 = WindowKind::LINK.0 as u32;
const WORDS: usize = map::HEADER_SIZE / 4;
/// The offset of the check word.
const CHECK: usize = map::HEADER_SIZE - 4;

impl Layout {
    /// The bytes of one inbox of a link: its ring, and 512 B before that.
    ///
    /// Like [`Layout::window_size`], it means nothing unless [`Layout::check`] passes.
    pub const fn inbox_size(&self) -> usize {
        word::align(map::RING + self.ring_size(), map::RING)
    }

    /// The bytes of a window that holds both inboxes of a link.
    pub const fn window_size(&self) -> usize {
        2 * self.inbox_size()
    }
}

/// What an inbox says about itself.
///
/// ```
/// use dataflag_core::link::{self, Header, Layout, Side};
/// use dataflag_core::{protocol::Protocol, window::Memory};
///
/// const LAYOUT: Layout = Layout::new(Protocol::Signal, 2, 64);
/// let memory = Memory::<{ LAYOUT.window_size() }>::new();
/// link::format(&memory.window(), &LAYOUT)?;
/// let header = Header::read(&memory.window())?;
/// assert_eq!((header.side, header.layout), (Side::A, LAYOUT));
/// # Ok::<(), dataflag_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Header {
    /// The end that reads this inbox.
    pub side: Side,
    /// The link's protocol and geometry.
    pub layout: Layout,
    /// A hash of all that both inboxes' headers have in common.
    pub(super) digest: u32,
    /// What the header gives as [`Layout::inbox_size`].
    pub(super) inbox_size: usize,
}

impl Header {
    /// Reads and validates the header at the start of `window`.
    pub fn read<W: Window>(window: &W) -> Result<Self, Error<W::Error>> {
        let header = Self::decode(window)?.map_err(Error::Header)?;
        if header.layout.check().is_err() || header.layout.inbox_size() != header.inbox_size {
            return Err(Error::Header(HeaderError::Damaged));
        }
        Ok(header)
    }

    /// Reads and validates both headers of a window that holds a whole link, and returns the first.
    pub fn read_link<W: Window>(window: &W) -> Result<Self, Error<W::Error>> {
        let first = Self::read(window)?;
        if first.side != Side::A {
            return Err(Error::Header(HeaderError::Side(first.side)));
        }
        let size = first.inbox_size;
        match Self::read(&window.part(size, size).ok_or(short(2 * size, window))?) {
            Ok(second) if second.side == Side::B && second.digest == first.digest => Ok(first),
            Err(Error::Window(error)) => Err(Error::Window(error)),
            _ => Err(Error::Header(HeaderError::Damaged)),
        }
    }

    /// Reads the header, and leaves the geometry for the caller to validate.
    pub(super) fn decode<W: Window>(window: &W) -> Result<Result<Self, HeaderError>, W::Error> {
        if window.size() < map::RING {
            return Ok(Err(HeaderError::Short { needed: map::RING, size: window.size() }));
        }
        let mut bytes = [0; map::HEADER_SIZE];
        window.read(0, &mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    /// Whether `window` starts with this header or another, for an end whose type fixes it.
    ///
    /// Such an end uses none of the fields, so it compares only the check word, which hashes them.
    #[inline(always)]
    pub(super) fn heads<W: Window>(
        &self,
        window: &W,
    ) -> Result<Result<bool, HeaderError>, W::Error> {
        if let Err(unformatted) = check_magic(window.load(0)?) {
            return Ok(Err(unformatted));
        }
        window.acquire()?;
        Ok(Ok(window.load(CHECK)? == word::fold(self.digest, identity(self.side))))
    }

    /// Says how the header of `window` differs from this one.
    #[inline(always)]
    pub(super) fn refusal<W: Window>(&self, window: &W) -> Result<Error<W::Error>, W::Error> {
        let layout = [
            window.load(12)?,
            window.load(16)?,
            window.load(20)?,
            window.load(24)?,
            window.load(28)?,
        ];
        Ok(match Self::fields(window.load(4)?, window.load(8)?, layout) {
            Ok((side, _)) if side != self.side => Error::Header(HeaderError::Side(side)),
            Ok((_, layout)) => {
                self.layout.insist(&layout).err().unwrap_or(Error::Header(HeaderError::Damaged))
            }
            Err(unusable) => Error::Header(unusable),
        })
    }

    /// The header of `side`'s inbox for a valid `layout`.
    pub(super) const fn new(side: Side, layout: Layout) -> Self {
        let inbox_size = layout.inbox_size();
        let (fields, mut digest, mut index) = (fields(&layout, inbox_size), MAGIC, 0);
        while index < WORDS - 3 {
            digest = word::fold(digest, if index < fields.len() { fields[index] } else { 0 });
            index += 1;
        }
        Self { side, layout, digest, inbox_size }
    }

    fn parse(bytes: &[u8; map::HEADER_SIZE]) -> Result<Self, HeaderError> {
        let word = |index: usize| word::at(bytes, index * 4);
        check_magic(word(0))?;
        let digest = (2..WORDS - 1).fold(MAGIC, |hash, index| word::fold(hash, word(index)));
        if word(WORDS - 1) != word::fold(digest, word(1)) {
            return Err(HeaderError::Damaged);
        }
        let layout = [word(3), word(4), word(5), word(6), word(7)];
        let (side, layout) = Self::fields(word(1), word(2), layout)?;
        Ok(Self { side, layout, digest, inbox_size: word(8) as usize })
    }

    /// Reads words 1 to 7.
    #[inline(always)]
    fn fields(
        identity: u32,
        features: u32,
        layout: [u32; 5],
    ) -> Result<(Side, Layout), HeaderError> {
        let [protocol, slots, slot_size, line_and_bits, start_epoch] = layout;
        let [low, high, kind, side] = identity.to_le_bytes();
        let version = u16::from_le_bytes([low, high]);
        if u32::from(version) != VERSION {
            return Err(HeaderError::Version(version));
        }
        if features != 0 {
            return Err(HeaderError::Features(features));
        }
        if u32::from(kind) != LINK {
            return Err(HeaderError::Kind(WindowKind(kind)));
        }
        let side = match side {
            0 => Side::A,
            1 => Side::B,
            _ => return Err(HeaderError::Damaged),
        };
        let layout = Layout {
            protocol: Protocol::from_word(protocol).ok_or(HeaderError::Damaged)?,
            slots: slots as usize,
            slot_size: slot_size as usize,
            cache_line: usize::from(line_and_bits as u16),
            epoch_bits: (line_and_bits >> 16) as u8,
            start_epoch,
        };
        Ok((side, layout))
    }
}

/// Formats `window` as a link: the inbox of side `a`, and after it that of side `b`.
///
/// One end formats, and may do so at every start. Only the headers are written: attaching empties
/// the slots once the peer has stopped writing to them.
#[inline]
pub fn format<W: Window>(window: &W, layout: &Layout) -> Result<(), Error<W::Error>> {
    layout.check().map_err(Error::Invalid)?;
    let size = layout.inbox_size();
    let second = window.part(size, size).ok_or(short(2 * size, window))?;
    // Whoever finds side a's header valid then finds side b's too.
    window.store(0, 0)?;
    write(&second, Side::B, layout, size)?;
    Ok(write(window, Side::A, layout, size)?)
}

/// Formats `window` as the inbox of `side`, for a link whose inboxes lie in different memories.
///
/// [`Attach::split`](super::Attach::split) has an example.
pub fn format_inbox<W: Window>(
    window: &W,
    side: Side,
    layout: &Layout,
) -> Result<(), Error<W::Error>> {
    layout.check().map_err(Error::Invalid)?;
    let size = layout.inbox_size();
    if window.size() < size {
        return Err(short(size, window));
    }
    Ok(write(window, side, layout, size)?)
}

/// The inbox of `side` in a `window` that holds a whole link, for [`Status`](super::Status) say.
pub fn inbox<W: Window>(window: &W, side: Side) -> Result<W, Error<W::Error>> {
    let first = Header::read(window)?;
    if first.side != Side::A {
        return Err(Error::Header(HeaderError::Side(first.side)));
    }
    let (at, size) = (side as usize * first.inbox_size, first.inbox_size);
    window.part(at, size).ok_or(short(at + size, window))
}

pub(super) fn short<W: Window>(needed: usize, window: &W) -> Error<W::Error> {
    Error::Header(HeaderError::Short { needed, size: window.size() })
}

#[inline(always)]
fn check_magic(word: u32) -> Result<(), HeaderError> {
    match word {
        MAGIC => Ok(()),
        0 => Err(HeaderError::Zeros),
        word::ONES => Err(HeaderError::Ones),
        other => Err(HeaderError::Magic(other)),
    }
}

/// Word 1.
const fn identity(side: Side) -> u32 {
    VERSION | LINK << 16 | (side as u32) << 24
}

/// Words 2 to 8. The rest are zero, up to the check word.
#[inline(always)]
const fn fields(layout: &Layout, size: usize) -> [u32; 7] {
    [
        0,
        layout.protocol.to_word(),
        layout.slots as u32,
        layout.slot_size as u32,
        layout.cache_line as u32 | (layout.epoch_bits as u32) << 16,
        layout.start_epoch,
        size as u32,
    ]
}

fn write<W: Window>(window: &W, side: Side, layout: &Layout, size: usize) -> Result<(), W::Error> {
    let (identity, fields) = (identity(side), fields(layout, size));
    window.store(0, 0)?;
    window.fence()?;
    window.store(4, identity)?;
    let mut digest = MAGIC;
    for index in 2..WORDS - 1 {
        let word = fields.get(index - 2).copied().unwrap_or(0);
        digest = word::fold(digest, word);
        window.store(index * 4, word)?;
    }
    window.store(CHECK, word::fold(digest, identity))?;
    window.fence()?;
    window.store(0, MAGIC)?;
    window.notify()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{Attach, Config, Halves};
    use crate::protocol::{Fixed, Line};
    use crate::window::{Memory, Ram};
    use crate::{Awaited, Setting, ring};

    type Link = Fixed<Line, 3, 100, 32>;

    fn attach(window: Ram<'_>, side: Side) -> Attach<Ram<'_>, Link> {
        Attach::new(window, side, Config::new())
    }

    #[test]
    fn a_fixed_end_talks_to_one_that_adopts_the_header() {
        for side in [Side::A, Side::B] {
            let memory = Memory::<{ Link::LAYOUT.window_size() }>::new();
            let mut fixed = attach(memory.window(), side);
            assert!(fixed.try_connect().unwrap().is_none());
            assert_eq!(fixed.stall().awaited, Awaited::Header(HeaderError::Zeros));

            format(&memory.window(), &Link::LAYOUT).unwrap();
            let mut peer = Attach::new(memory.window(), side.other(), Config::new());
            let (mut ours, mut theirs) = (None, None::<Halves<_>>);
            for _ in 0..5 {
                fixed.try_connect_into(&mut ours).unwrap();
                peer.try_connect_into(&mut theirs).unwrap();
            }
            let (mut ours, mut theirs, mut buf) = (ours.unwrap(), theirs.unwrap(), [0; 100]);
            for len in 0..=100 {
                assert!(theirs.0.try_send(&[len as u8; 100][..len]).unwrap());
                assert_eq!(ours.1.try_recv(&mut buf), Ok(Some(len)));
                assert!(ours.0.try_send(&buf[..len]).unwrap());
                buf.fill(0);
                assert_eq!(theirs.1.try_recv(&mut buf), Ok(Some(len)));
                assert_eq!(buf[..len], [len as u8; 100][..len]);
            }
        }
    }

    #[test]
    fn a_fixed_end_names_what_differs_and_writes_nothing() {
        let mismatch = |setting, ours, header| Error::Mismatch { setting, ours, header };
        let layout = Link::LAYOUT;
        for (other, refusal) in [
            (Layout { slots: 2, ..layout }, mismatch(Setting::Slots, 3, 2)),
            (Layout { slot_size: 99, ..layout }, mismatch(Setting::SlotSize, 100, 99)),
            (layout.with_cache_line(64), mismatch(Setting::CacheLine, 32, 64)),
            (layout.with_epochs(8, 1), mismatch(Setting::EpochBits, 32, 8)),
            (layout.with_epochs(32, 9), mismatch(Setting::StartEpoch, 1, 9)),
            (
                Layout { protocol: Protocol::LL, ..layout },
                Error::ProtocolMismatch { ours: Protocol::LINE, header: Protocol::LL },
            ),
        ] {
            let memory = Memory::<4096>::new();
            let window = memory.window();
            format(&window, &other).unwrap();
            assert_eq!(attach(window, Side::B).try_connect().err(), Some(refusal));
            assert_eq!(window.load(map::HELLO), Ok(0));
            let writer = ring::Writer::<_, Link>::new(window, &other, window.guarantees());
            assert_eq!(writer.err(), Some(refusal));
        }
    }
}
