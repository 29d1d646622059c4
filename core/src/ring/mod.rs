//! Any protocol on a ring of slots in your own memory map, without a link.
//!
//! There is no header, handshake or credit. So make the [`Reader`] before the first write, give
//! both ends the same layout and guarantees, and keep the [`Writer`] at most [`Layout::slots`]
//! messages ahead. Waiting for the reply to each request does that.
//!
//! ```
//! use dataflag_core::protocol::{Checksum, Protocol};
//! use dataflag_core::ring::{Layout, Reader, Writer};
//! use dataflag_core::window::{Guarantees, Memory, Order};
//!
//! const LAYOUT: Layout = Layout::new(Protocol::Checksum, 2, 100);
//! static MEMORY: Memory<{ LAYOUT.ring_size() }> = Memory::new();
//! let fabric = Guarantees::new(4, Order::None);
//!
//! let mut reader = Reader::<_, Checksum>::new(MEMORY.window(), &LAYOUT, fabric)?;
//! let mut writer = Writer::<_, Checksum>::new(MEMORY.window(), &LAYOUT, fabric)?;
//! let mut buf = [0; 100];
//! assert_eq!(reader.try_read(&mut buf)?, None);
//! writer.write(b"no link needed")?;
//! assert_eq!(reader.try_read(&mut buf)?, Some(14));
//! # Ok::<(), dataflag_core::Error>(())
//! ```

mod cursor;

pub use crate::protocol::layout::Layout;
pub(crate) use cursor::Cursor;

use crate::protocol::{Choice, Draft, Proof, Protocol};
use crate::window::{Guarantees, Order, Window};
use crate::{Error, Fault, HeaderError, Invalid, Setting};

/// Checks that the ring is sound and fits `window`, and returns a cursor on its first message.
fn open<W: Window, P: Choice>(
    window: &W,
    layout: &Layout,
    guarantees: Guarantees,
) -> Result<Cursor<P, 0>, Error<W::Error>> {
    let cursor = Cursor::<P, 0>::new(layout, guarantees)?;
    let widest = crate::window::widest_write(window);
    if guarantees.atomic() > widest && guarantees.order() != Order::Ordered {
        let invalid = Invalid::new(Setting::Atomic, guarantees.atomic(), 4, widest);
        return Err(Error::Invalid(invalid));
    }
    cursor.choice.protocol().check(guarantees).map_err(Error::Unsound)?;
    if cursor.end() > window.size() {
        return Err(Error::Header(HeaderError::Short {
            needed: cursor.end(),
            size: window.size(),
        }));
    }
    Ok(cursor)
}

/// Writes messages to a ring, each in the next slot and the next epoch.
#[derive(Debug)]
pub struct Writer<W, P = Protocol> {
    window: W,
    cursor: Cursor<P, 0>,
}

impl<W: Window, P: Choice> Writer<W, P> {
    /// A writer on the ring at the start of `window`.
    ///
    /// # Errors
    ///
    /// If the layout is invalid, differs from what `P` fixes or does not fit the window; if the
    /// protocol is unsound under `guarantees`; or if the window cannot write their atomic size.
    pub fn new(
        window: W,
        layout: &Layout,
        guarantees: Guarantees,
    ) -> Result<Self, Error<W::Error>> {
        Ok(Self { cursor: open(&window, layout, guarantees)?, window })
    }

    /// The shape of the blocks in which it writes a message of `len` bytes, unless that goes raw.
    #[doc(hidden)]
    pub fn shape_for(&self, len: usize) -> Option<crate::block::Shape> {
        self.cursor.slot().shape_for(self.cursor.choice, len)
    }

    /// Publishes `data` as the next message. It fails if that is longer than a slot.
    pub fn write(&mut self, data: &[u8]) -> Result<(), Error<W::Error>> {
        let slot = self.cursor.slot();
        if data.len() > slot.capacity {
            return Err(Error::TooLong { len: data.len(), room: slot.capacity });
        }
        self.cursor.advance();
        slot.write(self.cursor.choice, &self.window, &mut Draft::new(data.len()), 0, data)?;
        Ok(self.window.notify()?)
    }
}

/// Reads messages from a ring, and makes each slot fit for reuse.
#[derive(Debug)]
pub struct Reader<W, P = Protocol> {
    window: W,
    cursor: Cursor<P, 0>,
    consumed: u64,
}

impl<W: Window, P: Choice> Reader<W, P> {
    /// Empties the ring at the start of `window`, and reads it. It fails as [`Writer::new`] does.
    pub fn new(
        window: W,
        layout: &Layout,
        guarantees: Guarantees,
    ) -> Result<Self, Error<W::Error>> {
        let cursor = open(&window, layout, guarantees)?;
        cursor.scrub(&window)?;
        Ok(Self { window, cursor, consumed: 0 })
    }

    /// The first proof of the next message that does not hold.
    #[doc(hidden)]
    pub fn missing_proof(&self) -> Result<Option<Proof>, W::Error> {
        self.cursor.missing_proof(&self.window)
    }

    /// Consumes the next message into `buf` and returns its length, if all of it has arrived.
    ///
    /// # Errors
    ///
    /// [`Error::TooLong`] if `buf` is too short, which leaves the message in its slot, and
    /// [`Error::Broken`] if the slot announces more than it can hold.
    pub fn try_read(&mut self, buf: &mut [u8]) -> Result<Option<usize>, Error<W::Error>> {
        let slot = self.cursor.slot();
        let choice = self.cursor.choice;
        let window = &self.window;
        let Some(message) = slot.poll(choice, window)? else { return Ok(None) };
        if message.len > slot.capacity {
            return Err(Error::Broken { fault: Fault::Corrupt, consumed: self.consumed });
        }
        let room = buf.len();
        let buf = buf.get_mut(..message.len).ok_or(Error::TooLong { len: message.len, room })?;
        if !buf.is_empty() && slot.read(choice, window, message, 0, buf)? < buf.len() {
            return Ok(None);
        }
        // A bus that died during the copy gave all ones, so poll again. The barrier keeps that poll
        // after the copy, and pairs with no barrier of the writer's.
        window.acquire()?;
        if slot.poll(choice, window)?.is_none() {
            return Ok(None);
        }
        self.cursor.recycle(window, Some(message))?;
        self.consumed += 1;
        Ok(Some(message.len))
    }
}
