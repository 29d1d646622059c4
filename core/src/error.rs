//! What can go wrong, with what was expected and what was seen. "Not ready yet" is no error.

use crate::protocol::{Proof, Protocol, Unsound};
use crate::wire::{fault, header};
use crate::{Invalid, Setting, side::Side};
use core::{convert::Infallible, fmt};

/// Why an operation failed. `E` is the [`Window::Error`](crate::window::Window::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error<E = Infallible> {
    /// An access to the window failed.
    Window(E),
    /// A setting is outside its limits.
    Invalid(Invalid),
    /// The window's header cannot be used.
    Header(HeaderError),
    /// The protocol could deliver wrong data under the guarantees.
    Unsound(Unsound),
    /// This end insists on another protocol than the header's.
    ProtocolMismatch {
        /// What this end insists on.
        ours: Protocol,
        /// What the header says.
        header: Protocol,
    },
    /// This end insists on another value than the header's.
    Mismatch {
        /// What they differ on.
        setting: Setting,
        /// What this end insists on.
        ours: u32,
        /// What the header says.
        header: u32,
    },
    /// A message does not fit the slot, the reservation or the buffer. It is not consumed.
    TooLong {
        /// The bytes that need room.
        len: usize,
        /// The room there is.
        room: usize,
    },
    /// A reservation was committed before all of it was written.
    Incomplete {
        /// The bytes reserved.
        reserved: usize,
        /// The bytes written.
        written: usize,
    },
    /// Only `signal` carries an immediate value, and this is the protocol in use.
    NoImmediate(Protocol),
    /// The deadline passed. The call can be made again.
    Timeout(Stall),
    /// The wait policy cancelled the call. It can be made again.
    Cancelled,
    /// The sender closed this direction, and everything that it sent has been received.
    Closed,
    /// The session is over, and every later call fails the same way. Attach again to go on.
    Broken {
        /// What ended it.
        fault: Fault,
        /// A lower bound on the messages that this direction's receiver consumed.
        consumed: u64,
    },
    /// The message's payload is not raw, or a slice was asked of a window that is not RAM.
    NotInPlace,
    /// A write in place starts or stops inside a 32-bit word, at this offset in the message.
    Misaligned(usize),
    /// The next message cannot be received whole, since this many bytes were read as a stream.
    PartlyRead(usize),
    /// The wait policy cannot tell whether the peer is alive. On a host, this process has closed its
    /// descriptor of the window's file and cannot open another. The call can be made again, unless it
    /// ended a group.
    WatchFailed,
}

impl<E> Error<E> {
    /// The same error for another type of window.
    pub fn map_window<F>(self, map: impl FnOnce(E) -> F) -> Error<F> {
        match self {
            Self::Window(error) => Error::Window(map(error)),
            Self::Invalid(invalid) => Error::Invalid(invalid),
            Self::Header(error) => Error::Header(error),
            Self::Unsound(unsound) => Error::Unsound(unsound),
            Self::ProtocolMismatch { ours, header } => Error::ProtocolMismatch { ours, header },
            Self::Mismatch { setting, ours, header } => Error::Mismatch { setting, ours, header },
            Self::TooLong { len, room } => Error::TooLong { len, room },
            Self::Incomplete { reserved, written } => Error::Incomplete { reserved, written },
            Self::NoImmediate(protocol) => Error::NoImmediate(protocol),
            Self::Timeout(stall) => Error::Timeout(stall),
            Self::Cancelled => Error::Cancelled,
            Self::WatchFailed => Error::WatchFailed,
            Self::Closed => Error::Closed,
            Self::Broken { fault, consumed } => Error::Broken { fault, consumed },
            Self::NotInPlace => Error::NotInPlace,
            Self::Misaligned(offset) => Error::Misaligned(offset),
            Self::PartlyRead(read) => Error::PartlyRead(read),
        }
    }
}

impl<E> From<E> for Error<E> {
    fn from(error: E) -> Self {
        Self::Window(error)
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Window(error) => error.fmt(f),
            Self::Invalid(invalid) => invalid.fmt(f),
            Self::Header(error) => error.fmt(f),
            Self::Unsound(unsound) => unsound.fmt(f),
            Self::ProtocolMismatch { ours, header } => {
                write!(f, "protocol mismatch: this end wants {ours}, but the window has {header}")
            }
            Self::Mismatch { setting, ours, header } => {
                write!(f, "{setting} mismatch: this end wants {ours}, but the window has {header}")
            }
            Self::TooLong { len, room } => write!(f, "{len} B do not fit in {room} B"),
            Self::Incomplete { reserved, written } => {
                write!(f, "only {written} of the {reserved} B reserved were written")
            }
            Self::NoImmediate(protocol) => {
                write!(f, "{protocol} carries no immediate value; only signal does")
            }
            Self::Timeout(stall) => write!(f, "timed out waiting for {stall}"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::WatchFailed => {
                f.write_str("cannot tell whether the peer is alive: its lock is out of reach")
            }
            Self::Closed => f.write_str("the sender closed the link"),
            Self::Broken { fault, consumed: 0 } => fault.fmt(f),
            Self::Broken { fault, consumed } => {
                write!(f, "{fault} (messages consumed: at least {consumed})")
            }
            Self::NotInPlace => f.write_str(
                "the message cannot be used in place: that needs a raw payload (signal, or auto \
                 with ordered or fenced writes), and for a slice a window on RAM",
            ),
            Self::Misaligned(offset) => {
                write!(f, "a write in place starts or stops at byte {offset}, not a multiple of 4")
            }
            Self::PartlyRead(read) => {
                write!(f, "{read} B of the next message were read as a stream; read its rest too")
            }
        }
    }
}

impl<E: fmt::Debug + fmt::Display> core::error::Error for Error<E> {}

/// What ended a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// The variants are in the order of their codes, so that `to_word` compiles to almost nothing.
#[repr(u8)]
pub enum Fault {
    /// The peer's process ended.
    PeerGone = fault::PEER_GONE,
    /// The peer restarted.
    Restarted,
    /// The peer aborted, with this code.
    PeerAborted(u8),
    /// This end aborted, with this code.
    Aborted(u8),
    /// The window reads as all ones.
    LinkDown,
    /// Something cleared or overwrote this end's inbox.
    Wiped,
    /// The peer wrote a length that no slot can hold.
    Corrupt,
    /// A reservation was dropped after part of it had been sent.
    Abandoned,
}

impl Fault {
    /// The fault's name in reports, such as `peer-gone`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::PeerGone => "peer-gone",
            Self::Restarted => "restarted",
            Self::PeerAborted(_) => "peer-aborted",
            Self::Aborted(_) => "aborted",
            Self::LinkDown => "link-down",
            Self::Wiped => "wiped",
            Self::Corrupt => "corrupt",
            Self::Abandoned => "abandoned",
        }
    }

    /// The fault as a word of the control block.
    pub(crate) const fn to_word(self) -> u32 {
        let kind = match self {
            Self::PeerGone => fault::PEER_GONE,
            Self::Restarted => fault::RESTARTED,
            Self::PeerAborted(_) => fault::PEER_ABORTED,
            Self::Aborted(_) => fault::ABORTED,
            Self::LinkDown => fault::LINK_DOWN,
            Self::Wiped => fault::WIPED,
            Self::Corrupt => fault::CORRUPT,
            Self::Abandoned => fault::ABANDONED,
        } as u32;
        match self {
            Self::PeerAborted(code) | Self::Aborted(code) => {
                kind | (code as u32) << fault::CODE_SHIFT
            }
            _ => kind,
        }
    }

    /// Reads [`Fault::to_word`].
    pub(crate) const fn from_word(word: u32) -> Option<Self> {
        Some(match word.to_le_bytes() {
            [fault::PEER_GONE, 0, 0, 0] => Self::PeerGone,
            [fault::RESTARTED, 0, 0, 0] => Self::Restarted,
            [fault::PEER_ABORTED, code, 0, 0] => Self::PeerAborted(code),
            [fault::ABORTED, code, 0, 0] => Self::Aborted(code),
            [fault::LINK_DOWN, 0, 0, 0] => Self::LinkDown,
            [fault::WIPED, 0, 0, 0] => Self::Wiped,
            [fault::CORRUPT, 0, 0, 0] => Self::Corrupt,
            [fault::ABANDONED, 0, 0, 0] => Self::Abandoned,
            _ => return None,
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PeerGone => f.write_str("the peer is gone"),
            Self::Restarted => f.write_str("the peer restarted"),
            Self::PeerAborted(code) => write!(f, "the peer aborted with code {code}"),
            Self::Aborted(code) => write!(f, "this end aborted with code {code}"),
            Self::LinkDown => f.write_str("link down: the window reads as all ones"),
            Self::Wiped => f.write_str("the window was wiped or overwritten"),
            Self::Corrupt => f.write_str("the peer wrote a length that no slot can hold"),
            Self::Abandoned => f.write_str("a message was abandoned after part of it was sent"),
        }
    }
}

/// Whom a wait was for, and for what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stall {
    /// The other end.
    pub peer: Side,
    /// What it has not done.
    pub awaited: Awaited,
}

/// What a wait was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Awaited {
    /// A usable header; this is what is wrong with the present one.
    Header(HeaderError),
    /// The peer's answer to this end's greeting.
    Peer,
    /// The rest of the handshake, after the peer had answered.
    Handshake,
    /// Credit for a message.
    #[non_exhaustive]
    Credit {
        /// The oldest message that is not consumed, counted from 0.
        message: u64,
        /// Its slot.
        slot: u16,
    },
    /// A message, or the rest of one.
    #[non_exhaustive]
    Message {
        /// Its number, counted from 0.
        message: u64,
        /// Its slot.
        slot: u16,
        /// The first proof that is missing, unless it has come since.
        proof: Option<Proof>,
    },
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.peer;
        match self.awaited {
            Awaited::Header(error) => write!(f, "the window to be formatted ({error})"),
            Awaited::Peer => write!(f, "side {peer} to attach"),
            Awaited::Handshake => write!(f, "side {peer} to finish attaching"),
            Awaited::Credit { message, slot } => {
                write!(f, "side {peer} to consume message {message} in slot {slot}")
            }
            Awaited::Message { message, slot, proof } => {
                write!(f, "message {message} from side {peer} in slot {slot}")?;
                proof.map_or(Ok(()), |proof| write!(f, ": {proof}"))
            }
        }
    }
}

/// Why a header cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum HeaderError {
    /// The window is smaller than a header, or than its header says.
    Short {
        /// The bytes needed.
        needed: usize,
        /// The bytes there are.
        size: usize,
    },
    /// The magic reads as zeros: not formatted, wiped, or a target that sleeps.
    Zeros,
    /// The magic reads as all ones, as a dead link does.
    Ones,
    /// This stands where the magic should.
    Magic(u32),
    /// The check word does not match, or the fields contradict each other.
    Damaged,
    /// It has this format version, which is newer than this library.
    Version(u16),
    /// It needs these features, which this library lacks.
    Features(u32),
    /// It is this kind of window, and not the kind that was asked for.
    Kind(WindowKind),
    /// It belongs to this side's inbox, but the other side's was expected.
    Side(Side),
}

impl fmt::Display for HeaderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short { needed, size } => {
                write!(f, "the window is too short: it has {size} B and needs {needed} B")
            }
            Self::Zeros => f.write_str("not a dataflag window: it starts with zeros"),
            Self::Ones => f.write_str("no header: it reads as all ones, as a dead link does"),
            Self::Magic(word) => write!(f, "not a dataflag window: it starts with {word:#010x}"),
            Self::Damaged => f.write_str("the window's header is damaged"),
            Self::Version(version) => write!(f, "the window has the unknown format {version}"),
            Self::Features(bits) => write!(f, "the window needs the unknown features {bits:#x}"),
            Self::Kind(kind) => write!(f, "the window is of another kind: it holds {kind}"),
            Self::Side(side) => write!(f, "this is the inbox of side {side}, not of the other"),
        }
    }
}

impl core::error::Error for HeaderError {}

/// What a window holds, as its header says. It displays as, for example, `a link`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct WindowKind(pub(crate) u8);

impl WindowKind {
    /// A [link](crate::link).
    pub const LINK: Self = Self(header::KIND_LINK);
    /// A [group](crate::group).
    pub const GROUP: Self = Self(header::KIND_GROUP);
}

impl fmt::Display for WindowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::LINK => f.write_str("a link"),
            Self::GROUP => f.write_str("a group"),
            Self(other) => write!(f, "something of the unknown kind {other}"),
        }
    }
}
