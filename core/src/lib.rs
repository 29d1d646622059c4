//! Data-as-flag messaging: data that carries its own proof of arrival.
//!
//! A one-sided write usually costs a chain: payload, fence, flag, poll, read. Here the receiver
//! polls the data itself, which proves that it is *whole* and *fresh* by an embedded epoch, a
//! checksum, or a sentinel that it overwrote.
//!
//! The crate needs no `std`, no heap, no clock and no compare-and-swap. Each layer uses only those
//! above it, and is useful without those below.
//!
//! | layer | job |
//! |---|---|
//! | [`epoch`], [`block`] | epochs, and blocks that end in one |
//! | [`window`] | memory that a peer can see, and what the hardware promises about it |
//! | [`sentinel`], [`checksum`] | the two proofs for raw payload |
//! | [`foreign`] | reading blocks that existing hardware writes in a layout of its own |
//! | [`protocol`], [`ring`] | the proofs on a ring of slots, with flow control left to you |
//! | [`link`] | a duplex link: header, attach and restart, credits, byte streams |
//! | [`group`] | ranks: collectives, and expert dispatch and combine |
//! | [`qualify`] | tests that try to refute a path's guarantees |
//!
//! ```
//! use dataflag_core::link::{self, Attach, Config, Layout, Side};
//! use dataflag_core::protocol::{Line, Protocol};
//! use dataflag_core::window::Memory;
//!
//! const LAYOUT: Layout = Layout::new(Protocol::LINE, 4, 256);
//! static MEMORY: Memory<{ LAYOUT.window_size() }> = Memory::new();
//!
//! link::format(&MEMORY.window(), &LAYOUT)?;
//! // The two ends normally run on different processors.
//! let mut a = Attach::<_, Line>::new(MEMORY.window(), Side::A, Config::new());
//! let mut b = Attach::<_, Line>::new(MEMORY.window(), Side::B, Config::new());
//! let (mut end_a, mut end_b) = (None, None);
//! while end_a.is_none() || end_b.is_none() {
//!     end_a = end_a.or(a.try_connect()?);
//!     end_b = end_b.or(b.try_connect()?);
//! }
//! let ((mut tx, _), (_, mut rx)) = (end_a.unwrap(), end_b.unwrap());
//!
//! assert!(tx.try_send(b"hello")?);
//! let mut buf = [0; 256];
//! assert_eq!(rx.try_recv(&mut buf)?, Some(5));
//! # Ok::<(), dataflag_core::Error>(())
//! ```
//!
//! # Features
//!
//! - `alloc`: a group keeps its peers on the heap. Without it, it has room for `N` ranks inline.
//! - `embedded-io`: byte streams that implement its traits, of version 0.7.
//! - `embedded-io-async`: the same streams, async.
//! - `half`: collectives on the `f16` and `bf16` of the `half` crate, version 2.
//! - `defmt`: `Format` on public types, and trace points.

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

/// A trace point, which costs nothing without the `defmt` feature.
macro_rules! trace {
    ($($argument:tt)*) => {
        #[cfg(feature = "defmt")]
        defmt::trace!($($argument)*);
    };
}

pub mod block;
pub mod checksum;
pub mod epoch;
mod error;
pub mod foreign;
pub mod group;
pub mod link;
pub mod protocol;
pub mod qualify;
pub mod ring;
pub mod sentinel;
mod setting;
mod side;
mod simd;
pub mod wait;
pub mod window;
#[doc(hidden)]
pub mod wire;
mod word;

pub use error::{Awaited, Error, Fault, HeaderError, Stall, WindowKind};
pub use setting::{Invalid, Setting};
