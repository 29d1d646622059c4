//! A duplex link between sides `a` and `b`.
//!
//! Each end reads only its own *inbox*. Data, credits and the handshake all travel as writes to
//! the peer's. One end [formats](format) the inboxes, both [attach](Attach) in either order, and
//! each gets a [`Sender`] and a [`Receiver`] that can be driven from different tasks.
//!
//! While both ends live, each message arrives once, whole and in order. What was sent stays
//! readable after the sender has gone. After a crash or a restart the survivor gets
//! [`Error::Broken`](crate::Error::Broken), and never a truncated message.
//!
//! The `try_` calls never block. The others take a [wait policy](crate::wait), or an [`AsyncWait`]
//! if their names end in `_async`.
//!
//! The [crate's front page](crate) shows the handshake, and [`pair`] a link for a test.

// Each `inline(always)` here keeps the smallest firmware within its budget, or is on the way of
// every message, where the compiler would otherwise leave a call.

mod address;
mod asynch;
mod attach;
mod config;
mod fast_path;
mod half;
pub(crate) mod header;
mod incoming;
mod pair;
mod receiver;
mod refusal;
mod reservation;
mod sender;
mod slices;
mod status;
#[cfg(feature = "embedded-io")]
mod stream;
pub(crate) mod wash;

pub use crate::{ring::Layout, side::Side};
pub use address::HostAddress;
pub use asynch::AsyncWait;
pub use attach::{Attach, Halves};
pub use config::{Config, Terms};
#[doc(hidden)]
pub use header::format_as;
pub use header::{Header, format, format_inbox, inbox};
pub use incoming::Incoming;
pub use pair::pair;
pub use receiver::Receiver;
pub use refusal::Refusal;
pub use reservation::Reservation;
#[doc(hidden)]
pub use reservation::Suspended;
pub use sender::Sender;
pub use status::{FaultRecord, HalfStatus, Payload, Status};
#[cfg(feature = "embedded-io")]
pub use stream::{StreamReader, StreamWriter};

/// A position in the ring of an inbox.
type Ring<P> = crate::ring::Cursor<P, { crate::wire::link::RING }>;
