//! Reading and writing the header that describes an inbox. Groups share all but its last fields.

use super::{Ring, Side};
use crate::protocol::{Choice, Protocol};
use crate::wire::header::{self as wire, Words};
use crate::wire::link::RING;
use crate::{Error, HeaderError, WindowKind, ring::Layout, window::Window, word};

impl Layout {
    /// The bytes of one inbox of a link: its ring, and 512 B before that.
    ///
    /// Like [`Layout::window_size`], it means nothing unless [`Layout::check`] passes.
    pub const fn inbox_size(&self) -> usize {
        word::align(RING + self.ring_size(), RING)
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
    ///
    /// # Errors
    /// [`Error::Header`] says why it is not the header of a link.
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

    /// A hash of all that both inboxes' headers have in common.
    #[doc(hidden)]
    pub const fn digest(&self) -> u32 {
        self.digest
    }

    /// Reads the header, and leaves the geometry for the caller to validate.
    #[cfg_attr(target_os = "none", inline(always))]
    pub(super) fn decode<W: Window>(window: &W) -> Result<Result<Self, HeaderError>, W::Error> {
        read_checked(
            window,
            #[inline(always)]
            |words| {
                let (side, layout) = parse_link(words)?;
                let inbox_size = words.get(wire::INBOX_SIZE) as usize;
                Ok(Self { side, layout, digest: words.digest(), inbox_size })
            },
        )
    }

    /// Whether `window` starts with this very header, for an end whose type fixes the layout.
    ///
    /// Such an end uses none of the fields, so it compares only the check word, which hashes them.
    pub(super) fn matches<W: Window>(
        &self,
        window: &W,
    ) -> Result<Result<bool, HeaderError>, W::Error> {
        if let Err(unformatted) = check_magic(window.load(wire::MAGIC)?) {
            return Ok(Err(unformatted));
        }
        // Read the magic before the check word. Pairs with the fence in `publish`.
        window.acquire()?;
        let identity = wire::identity(wire::KIND_LINK, self.side as u8);
        Ok(Ok(window.load(wire::CHECK)? == wire::check_word(self.digest, identity)))
    }

    /// The error that says how the header of `window` differs from this one.
    pub(super) fn difference<W: Window>(&self, window: &W) -> Result<Error<W::Error>, W::Error> {
        let mut words = Words([0; _]);
        for (index, word) in words.0.iter_mut().enumerate() {
            *word = window.load(index * 4)?;
        }
        Ok(match parse_link(&words) {
            Ok((side, _)) if side != self.side => Error::Header(HeaderError::Side(side)),
            Ok((_, layout)) => self
                .layout
                .check_equal(&layout)
                .err()
                .unwrap_or(Error::Header(HeaderError::Damaged)),
            Err(unusable) => Error::Header(unusable),
        })
    }

    /// The header of `side`'s inbox for a valid `layout`.
    pub(super) const fn new(side: Side, layout: Layout) -> Self {
        let inbox_size = layout.inbox_size();
        let digest = encode(WindowKind::LINK, side as u8, &layout, inbox_size).digest();
        Self { side, layout, digest, inbox_size }
    }
}

/// Formats `window` as a link: the inbox of side `a`, and after it that of side `b`.
///
/// One end formats, and may do so at every start. Only the headers are written: attaching empties
/// the slots once the peer has stopped writing to them.
///
/// # Errors
/// [`Error::Invalid`] for a bad `layout`, and [`HeaderError::Short`] if `window` is too small.
#[inline]
pub fn format<W: Window>(window: &W, layout: &Layout) -> Result<(), Error<W::Error>> {
    layout.check().map_err(Error::Invalid)?;
    format_checked(window, layout, layout.inbox_size())
}

/// Like [`format()`], but needs the code of no protocol besides those of `P`.
#[doc(hidden)]
#[inline(always)]
pub fn format_as<P: Choice, W: Window>(window: &W, layout: &Layout) -> Result<(), Error<W::Error>> {
    let ring = Ring::<P>::new(layout, window.guarantees())?;
    format_checked(window, layout, word::align(ring.end(), RING))
}

/// Formats a link whose valid `layout` has inboxes of `size` bytes.
#[inline(always)]
fn format_checked<W: Window>(
    window: &W,
    layout: &Layout,
    size: usize,
) -> Result<(), Error<W::Error>> {
    let second = window.part(size, size).ok_or(short(2 * size, window))?;
    // Side a's header is cleared first and written last: while it is valid, so is side b's.
    window.store(wire::MAGIC, 0)?;
    let mut words = encode(WindowKind::LINK, Side::B as u8, layout, size);
    write(&second, &words)?;
    words.set(wire::IDENTITY, wire::identity(wire::KIND_LINK, Side::A as u8));
    Ok(write(window, &words)?)
}

/// Formats `window` as the inbox of `side`, for a link whose inboxes lie in different memories.
///
/// [`Attach::split`](super::Attach::split) has an example. It fails as [`format()`] does.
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
    Ok(write(window, &encode(WindowKind::LINK, side as u8, layout, size))?)
}

/// The inbox of `side` in a `window` that holds a whole link, for [`Status`](super::Status) say.
pub fn inbox<W: Window>(window: &W, side: Side) -> Result<W, Error<W::Error>> {
    let first = Header::read(window)?;
    if first.side != Side::A {
        return Err(Error::Header(HeaderError::Side(first.side)));
    }
    let at = side as usize * first.inbox_size;
    window.part(at, first.inbox_size).ok_or(short(at + first.inbox_size, window))
}

pub(super) fn short<W: Window>(needed: usize, window: &W) -> Error<W::Error> {
    Error::Header(HeaderError::Short { needed, size: window.size() })
}

#[inline]
fn check_magic(word: u32) -> Result<(), HeaderError> {
    match word {
        wire::MAGIC_WORD => Ok(()),
        0 => Err(HeaderError::Zeros),
        word::ONES => Err(HeaderError::Ones),
        other => Err(HeaderError::Magic(other)),
    }
}

/// Copies a header of any kind out of `window`, and has `parse` read it if its magic and its check
/// word hold. The words are lent, since moving them through a `Result` links `memcpy` into firmware.
#[cfg_attr(target_os = "none", inline(always))]
pub(crate) fn read_checked<W: Window, T>(
    window: &W,
    parse: impl FnOnce(&Words) -> Result<T, HeaderError>,
) -> Result<Result<T, HeaderError>, W::Error> {
    if window.size() < RING {
        return Ok(Err(HeaderError::Short { needed: RING, size: window.size() }));
    }
    let mut words = Words([0; _]);
    read_words(window, &mut words)?;
    Ok(match check_magic(words.get(wire::MAGIC)) {
        Ok(()) if words.get(wire::CHECK) == words.check_word() => parse(&words),
        Ok(()) => Err(HeaderError::Damaged),
        Err(unformatted) => Err(unformatted),
    })
}

/// Firmware reads word by word, which needs no buffer. On a host each read may be a round trip.
fn read_words<W: Window>(window: &W, words: &mut Words) -> Result<(), W::Error> {
    if cfg!(target_os = "none") {
        for (index, word) in words.0.iter_mut().enumerate() {
            *word = window.load(index * 4)?;
        }
    } else {
        let mut bytes = [0; wire::SIZE];
        window.read(0, &mut bytes)?;
        words.0 = core::array::from_fn(|index| word::at(&bytes, index * 4));
    }
    Ok(())
}

/// The owner and the links' layout in a header that must be of `kind`.
#[inline(always)]
pub(crate) fn parse(words: &Words, kind: WindowKind) -> Result<(u8, Layout), HeaderError> {
    let identity = words.get(wire::IDENTITY);
    if identity as u16 != wire::FORMAT_VERSION {
        return Err(HeaderError::Version(identity as u16));
    }
    if words.get(wire::FEATURES) != 0 {
        return Err(HeaderError::Features(words.get(wire::FEATURES)));
    }
    let found = WindowKind((identity >> wire::KIND_SHIFT) as u8);
    if found != kind {
        return Err(HeaderError::Kind(found));
    }
    let layout = Layout {
        protocol: Protocol::from_word(words.get(wire::PROTOCOL)).ok_or(HeaderError::Damaged)?,
        slots: words.get(wire::SLOTS) as usize,
        slot_size: words.get(wire::SLOT_SIZE) as usize,
        cache_line: usize::from(words.get(wire::WIDTHS) as u16),
        epoch_bits: (words.get(wire::WIDTHS) >> wire::EPOCH_BITS_SHIFT) as u8,
        start_epoch: words.get(wire::START_EPOCH),
    };
    Ok(((identity >> wire::OWNER_SHIFT) as u8, layout))
}

#[inline(always)]
fn parse_link(words: &Words) -> Result<(Side, Layout), HeaderError> {
    match parse(words, WindowKind::LINK)? {
        (0, layout) => Ok((Side::A, layout)),
        (1, layout) => Ok((Side::B, layout)),
        _ => Err(HeaderError::Damaged),
    }
}

/// The inverse of [`parse`]. It leaves the magic and the check word to [`publish`].
#[inline]
pub(crate) const fn encode(kind: WindowKind, owner: u8, link: &Layout, inbox_size: usize) -> Words {
    let widths = link.cache_line as u32 | (link.epoch_bits as u32) << wire::EPOCH_BITS_SHIFT;
    let mut words = Words([0; _]);
    words.set(wire::IDENTITY, wire::identity(kind.0, owner));
    words.set(wire::PROTOCOL, link.protocol.to_word());
    words.set(wire::SLOTS, link.slots as u32);
    words.set(wire::SLOT_SIZE, link.slot_size as u32);
    words.set(wire::WIDTHS, widths);
    words.set(wire::START_EPOCH, link.start_epoch);
    words.set(wire::INBOX_SIZE, inbox_size as u32);
    words
}

/// Makes the header of `window` invalid, so that no end attaches while it is being formatted.
#[inline]
pub(crate) fn withdraw<W: Window>(window: &W) -> Result<(), W::Error> {
    window.store(wire::MAGIC, 0)?;
    // Clear the magic before anything else changes. No barrier pairs with this: a reader that
    // still saw the old magic finds that the check word fails.
    window.fence()
}

/// Writes a header in place of one that was [withdrawn](withdraw).
#[inline]
pub(crate) fn publish<W: Window>(window: &W, words: &Words) -> Result<(), W::Error> {
    for index in wire::IDENTITY / 4..wire::CHECK / 4 {
        window.store(index * 4, words.0[index])?;
    }
    window.store(wire::CHECK, words.check_word())?;
    // Write every other word before the magic. Pairs with the acquire in `Header::matches`.
    window.fence()?;
    window.store(wire::MAGIC, wire::MAGIC_WORD)?;
    window.notify()
}

fn write<W: Window>(window: &W, words: &Words) -> Result<(), W::Error> {
    withdraw(window)?;
    publish(window, words)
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
            assert_eq!(window.load(crate::wire::link::HELLO), Ok(0));
            let writer = ring::Writer::<_, Link>::new(window, &other, window.guarantees());
            assert_eq!(writer.err(), Some(refusal));
        }
    }
}
