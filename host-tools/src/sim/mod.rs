//! A simulated fabric that does everything that its guarantees allow.
//!
//! x86 hides nearly every bug that this library exists to avoid. The fabric shows them:
//!
//! - Writes are split at the atomic size, delayed and reordered.
//! - The words of one read are sampled in any order, and a read may overtake earlier reads that no
//!   `acquire` or `fence` separates it from, and so return an older value.
//! - A barrier orders only the earlier accesses to the window that it is called on. One on the
//!   inbox does nothing for writes to the outbox.
//! - A cache can be non-coherent.
//!
//! A write never overtakes an earlier read. [`Mishap`]s go beyond the guarantees. The fabric is
//! deterministic: a seed replays a run, and a panic prints that seed and the last accesses.
//!
//! Everything runs on one thread, so drive each end with the `try_` calls in turn. Writes land as
//! accesses happen.
//!
//! ```
//! use dataflag::sim::{Fabric, Profile};
//! use dataflag::window::{Guarantees, Order, Window};
//!
//! // Is "write the data, then the flag" enough where only a fence orders writes?
//! let overtaken = (0..100).any(|seed| {
//!     let fabric = Fabric::new(seed, 64);
//!     let profile = Profile::new(Guarantees::new(4, Order::Fenced));
//!     let (writer, reader) = (fabric.port(profile), fabric.port(profile));
//!     writer.store(0, 42).unwrap();
//!     writer.store(4, 1).unwrap();
//!     while reader.load(4).unwrap() != 1 {}
//!     reader.acquire().unwrap();
//!     reader.load(0).unwrap() != 42
//! });
//! assert!(overtaken);
//! ```
//!
//! A link on the same fabric delivers every byte, and the [`Inspector`](crate::inspect::Inspector)
//! takes a port too:
//!
//! ```
//! use dataflag::core::{link, wait::Polls};
//! use dataflag::sim::{Fabric, Profile};
//! use dataflag::window::{Guarantees, Order};
//! use dataflag::{Layout, Protocol, inspect::Inspector};
//!
//! let layout = Layout::new(Protocol::Auto, 4, 256);
//! let fabric = Fabric::new(7, layout.window_size());
//! let ports = [(); 2].map(|()| fabric.port(Profile::new(Guarantees::new(4, Order::Fenced))));
//! let [(mut tx, _), (_, mut rx)] = link::pair(ports.clone(), &layout)?;
//!
//! let mut buf = [0; 256];
//! tx.send(b"through the worst", &mut Polls(10_000))?;
//! let len = rx.recv(&mut buf, &mut Polls(10_000))?;
//! assert_eq!(&buf[..len], b"through the worst");
//! println!("{}", Inspector::new(ports[0].clone()).image()?);
//! # Ok::<(), dataflag::Error>(())
//! ```
//!
//! This fabric has no clock. Two others do, and a [`FabricSpec`] describes both: a [`Model`] predicts
//! times in virtual time, and an [`Emulated`] window slows a real link.

mod cache;
mod counts;
mod error;
mod fabric;
mod memory;
mod port;
mod profile;
mod queue;
mod rng;
mod state;
mod timed;
mod trace;
mod traffic;
mod trial;

pub use counts::Counts;
pub use error::PortError;
pub use fabric::Fabric;
pub use port::{Hooks, Port};
pub use profile::{Mishap, Profile};
pub use timed::{Emulated, FabricSpec, Model, Node, Topology};
pub use trial::{Outcome, Trial};
