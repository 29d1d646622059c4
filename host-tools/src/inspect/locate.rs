//! Finding a link's inboxes, and saying why there are none.

use super::{Finding, Kind};
use dataflag_core::link::{Header, Layout, Side, Status};
use dataflag_core::window::{Memory, Window};
use dataflag_core::{Error, HeaderError, wire};

const MAGIC: [u8; 4] = wire::header::MAGIC_WORD.to_le_bytes();
/// The header and the control block.
const FRONT: usize = wire::link::RING;

/// The inboxes of a link that are in view: at least one.
pub(super) struct Inboxes<W> {
    pub layout: Layout,
    pub of: [Option<W>; 2],
}

type Found<T, W> = Result<Result<T, Finding>, <W as Window>::Error>;

impl<W: Window> Inboxes<W> {
    pub(super) fn locate(window: &W, second: Option<&W>) -> Found<Self, W> {
        let name = if second.is_some() { "the first window" } else { "the window" };
        let (first, inbox) = match open(window, name)? {
            Ok(found) => found,
            Err(finding) => return Ok(Err(finding)),
        };
        let mut inboxes = Self { layout: first.layout, of: [None, None] };
        inboxes.of[first.side as usize] = Some(inbox);

        let size = first.layout.inbox_size();
        let behind = window.part(size, size).filter(|_| first.side == Side::A);
        let other = match (second, &behind) {
            (Some(second), _) => open(second, "the second window")?,
            (None, Some(behind)) => match open(behind, "the inbox of side b")? {
                // Side a's inbox may lie alone in a larger memory.
                Err(finding) if matches!(finding.kind, Kind::Zeros | Kind::NotAWindow) => {
                    return Ok(Ok(inboxes));
                }
                other => other,
            },
            (None, None) => return Ok(Ok(inboxes)),
        };
        Ok(other.and_then(|(header, inbox)| {
            let mismatch = |text: &str| Err(Finding::new(Kind::DamagedHeader, None, text));
            if header.side == first.side {
                return mismatch(&format!("both inboxes say that they are side {}'s", first.side));
            }
            if header.layout != first.layout {
                return mismatch(
                    "the two inboxes differ in protocol or geometry: format both again",
                );
            }
            inboxes.of[header.side as usize] = Some(inbox);
            Ok(inboxes)
        }))
    }

    pub(super) fn windows(&self) -> impl Iterator<Item = &W> {
        self.of.iter().flatten()
    }

    pub(super) fn statuses(&self) -> Result<[Option<Status>; 2], Error<W::Error>> {
        let read = |side: usize, peer: Option<Status>| {
            let inbox = self.of[side].as_ref();
            inbox.map(|inbox| Status::read_beside(inbox, peer.as_ref())).transpose()
        };
        let a = read(0, None)?;
        let b = read(1, a)?;
        // Side a may be the one that keeps no control block.
        let agree = a.zip(b).is_none_or(|(a, b)| a.terms.is_some() && a.session == b.session);
        Ok([if agree { a } else { read(0, b)? }, b])
    }
}

/// The header at the start of `window`, and its inbox.
fn open<W: Window>(window: &W, name: &str) -> Found<(Header, W), W> {
    let error = match Header::read(window) {
        Ok(header) => match window.part(0, header.layout.inbox_size()) {
            Some(inbox) => return Ok(Ok((header, inbox))),
            None => HeaderError::Short { needed: header.layout.inbox_size(), size: window.size() },
        },
        Err(Error::Window(error)) => return Err(error),
        Err(Error::Header(error)) => error,
        Err(_) => HeaderError::Damaged,
    };
    let mut front = [0; FRONT];
    let front = &mut front[..window.size().min(FRONT)];
    window.read(0, front)?;
    let all = |byte| front.iter().all(|&seen| seen == byte);
    let no_magic = matches!(error, HeaderError::Zeros | HeaderError::Ones | HeaderError::Magic(_));
    let found = |kind, text| Ok(Err(Finding::new(kind, None, text)));
    let damaged = |why| found(Kind::DamagedHeader, format!("the header of {name} {why}"));
    match error {
        HeaderError::Ones if all(0xFF) => {
            let why = "the device is unplugged, powered down, in reset or being reprogrammed";
            found(
                Kind::LinkDown,
                format!("{name} reads as all ones, as a dead PCIe link does: {why}"),
            )
        }
        HeaderError::Zeros if all(0) => {
            let why = "the target sleeps with its bus clock off (keep that running while you \
                       debug), or nothing has formatted this memory";
            found(Kind::Zeros, format!("{name} starts with nothing but zeros: {why}"))
        }
        HeaderError::Damaged => damaged("fails its check: something has overwritten part of it"),
        _ if no_magic && lacks_magic(front) => {
            damaged("has lost its magic: it was overwritten, or a format was cut short")
        }
        _ if no_magic => {
            let word = u32::from_le_bytes(front.first_chunk().copied().unwrap_or_default());
            let text =
                format!("{name} starts with {word:#010x}, not with a header: check the offset");
            found(Kind::NotAWindow, text)
        }
        other => found(Kind::NotAWindow, other.to_string()),
    }
}

/// Whether the magic is all that keeps `front` from being a header.
fn lacks_magic(front: &[u8]) -> bool {
    let copy = Memory::<FRONT>::new();
    let Ok(()) = copy.window().write(0, front);
    let Ok(()) = copy.window().write(0, &MAGIC);
    Header::read(&copy.window()).is_ok()
}

/// The offset of the first link in `image`, a copy of some memory.
///
/// It reads every word up to there, so it is not for a device whose registers mind being read.
///
/// ```
/// use dataflag::core::link::{self, Layout};
/// use dataflag::window::{Memory, Window};
///
/// let ram = Memory::<8192>::new();
/// let window = ram.window().part(0x340, 4096).unwrap();
/// link::format(&window, &Layout::new(dataflag::Protocol::LINE, 2, 56))?;
/// assert_eq!(dataflag::inspect::find_header(&ram.window())?, Some(0x340));
/// # Ok::<(), dataflag::Error>(())
/// ```
pub fn find_header<W: Window>(image: &W) -> Result<Option<usize>, W::Error> {
    let mut chunk = vec![0; 64 << 10];
    for start in (0..image.size()).step_by(chunk.len()) {
        let len = chunk.len().min(image.size() - start);
        image.read(start, &mut chunk[..len])?;
        // A header at the start counts even if it is damaged, or of another version.
        if start == 0 && (chunk.starts_with(&MAGIC) || lacks_magic(&chunk[..len.min(FRONT)])) {
            return Ok(Some(0));
        }
        let words = chunk[..len].as_chunks().0.iter().enumerate();
        for at in words.filter(|(_, word)| **word == MAGIC).map(|(index, _)| start + index * 4) {
            let header = image.part(at, image.size() - at).map(|rest| Header::read(&rest));
            match header {
                // Side a's header comes first, so it is damaged or in other memory.
                Some(Ok(Header { side: Side::B, layout, .. })) => {
                    let before = at.checked_sub(layout.inbox_size());
                    let front = before.and_then(|before| image.part(before, FRONT));
                    let found = front.map(|front| open(&front, "")).transpose()?;
                    let damaged = matches!(found, Some(Err(f)) if f.kind == Kind::DamagedHeader);
                    return Ok(before.filter(|_| damaged).or(Some(at)));
                }
                Some(Ok(_) | Err(Error::Header(HeaderError::Kind(_)))) => return Ok(Some(at)),
                Some(Err(Error::Window(error))) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(None)
}
