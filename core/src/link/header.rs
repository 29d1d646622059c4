//! The header that makes an inbox describe itself.

use super::{Side, map};
use crate::protocol::Protocol;
use crate::{Error, HeaderError, ring::Layout, window::Window, word};

const MAGIC: u32 = u32::from_le_bytes(*b"DFLG");
const VERSION: u32 = 1;
const LINK: u32 = 1;
const WORDS: usize = map::HEADER_SIZE / 4;

impl Layout {
    /// The bytes of one inbox of a link: its ring, and 512 B before that.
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

    /// Reads the header, and leaves the geometry for the caller to validate.
    pub(super) fn decode<W: Window>(window: &W) -> Result<Result<Self, HeaderError>, W::Error> {
        if window.size() < map::RING {
            return Ok(Err(HeaderError::Short { needed: map::RING, size: window.size() }));
        }
        let mut bytes = [0; map::HEADER_SIZE];
        window.read(0, &mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    fn parse(bytes: &[u8; map::HEADER_SIZE]) -> Result<Self, HeaderError> {
        let word = |index: usize| word::at(bytes, index * 4);
        match word(0) {
            MAGIC => {}
            0 => return Err(HeaderError::Zeros),
            word::ONES => return Err(HeaderError::Ones),
            other => return Err(HeaderError::Magic(other)),
        }
        let digest = (2..WORDS - 1).fold(MAGIC, |hash, index| word::fold(hash, word(index)));
        if word(WORDS - 1) != word::fold(digest, word(1)) {
            return Err(HeaderError::Damaged);
        }
        let [low, high, kind, side] = word(1).to_le_bytes();
        let version = u16::from_le_bytes([low, high]);
        if u32::from(version) != VERSION {
            return Err(HeaderError::Version(version));
        }
        if word(2) != 0 {
            return Err(HeaderError::Features(word(2)));
        }
        if u32::from(kind) != LINK {
            return Err(HeaderError::Kind(kind));
        }
        let side = match side {
            0 => Side::A,
            1 => Side::B,
            _ => return Err(HeaderError::Damaged),
        };
        let layout = Layout {
            protocol: Protocol::from_word(word(3)).ok_or(HeaderError::Damaged)?,
            slots: word(4) as usize,
            slot_size: word(5) as usize,
            line: usize::from(word(6) as u16),
            epoch_bits: (word(6) >> 16) as u8,
            start_epoch: word(7),
        };
        Ok(Self { side, layout, digest, inbox_size: word(8) as usize })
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

pub(super) fn short<W: Window>(needed: usize, window: &W) -> Error<W::Error> {
    Error::Header(HeaderError::Short { needed, size: window.size() })
}

fn write<W: Window>(window: &W, side: Side, layout: &Layout, size: usize) -> Result<(), W::Error> {
    let identity = VERSION | LINK << 16 | (side as u32) << 24;
    let fields = [
        0,
        layout.protocol.to_word(),
        layout.slots as u32,
        layout.slot_size as u32,
        layout.line as u32 | u32::from(layout.epoch_bits) << 16,
        layout.start_epoch,
        size as u32,
    ];
    window.store(0, 0)?;
    window.fence()?;
    window.store(4, identity)?;
    let mut digest = MAGIC;
    for index in 2..WORDS - 1 {
        let word = fields.get(index - 2).copied().unwrap_or(0);
        digest = word::fold(digest, word);
        window.store(index * 4, word)?;
    }
    window.store((WORDS - 1) * 4, word::fold(digest, identity))?;
    window.fence()?;
    window.store(0, MAGIC)?;
    window.notify()
}
