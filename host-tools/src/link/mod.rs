//! Links on a host: they block, stream, and notice a dead peer.

mod attaching;
mod format;
mod halves;
mod in_place;
mod neighbours;
mod net;
mod nonblocking;
mod options;

pub use attaching::Attaching;
pub(crate) use attaching::refused;
pub use halves::{Receiver, Sender};
pub use in_place::Incoming;
pub use options::Options;
