//! Data-as-flag messaging for hosts: over a mapped file, a device window or a simulated fabric.
//!
//! ```
//! use dataflag::{Options, Side};
//!
//! # let dir = tempfile::tempdir()?;
//! # let (path, echo_path) = (dir.path().join("link"), dir.path().join("link"));
//! // The other end is normally another process, or firmware.
//! let echo = std::thread::spawn(move || -> dataflag::Result<()> {
//!     let (mut tx, mut rx) = Options::new().open(echo_path, Side::B)?;
//!     tx.send(&rx.recv_vec()?)
//! });
//!
//! let (mut tx, mut rx) = Options::new().open(path, Side::A)?;
//! tx.send(b"hello")?;
//! assert_eq!(rx.recv_vec()?, b"hello");
//! # echo.join().unwrap()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | module | job |
//! |---|---|
//! | [`window`] | mapped files and devices |
//! | [`Options`], [`Sender`], [`Receiver`] | a link that blocks, streams, and notices a dead peer |
//! | [`Ready`], [`wait_any`], `Evented` | many links on one thread, and links in an event loop |
//! | [`group`] | collectives among processes |
//! | [`sim`] | the worst fabric that some guarantees allow, to test firmware logic on |
//! | [`inspect`], [`qualify`] | why a link is stuck, and what real memory really does |
//! | [`conform`] | whether a peer of your own keeps the wire format |
//! | [`core`] | the `no_std` crate that does the work, for everything that never blocks |
//!
//! # Features
//!
//! - `cli` (default): the `dataflag` command.
//! - `probe` (default): the debug-probe window.
//! - `cuda` (default): the GPU window. The driver is loaded at run time.
//! - `logs`: decoding a firmware's defmt logs.
//! - `serde`: `Serialize` on reports.

mod cancel;
pub mod conform;
#[cfg(feature = "cuda")]
pub mod cuda;
mod error;
#[cfg_attr(
    not(feature = "cuda"),
    allow(dead_code, unreachable_pub, reason = "without it only `inspect` reads such files")
)]
mod gpu_group;
pub mod group;
mod hash;
pub mod inspect;
#[cfg(feature = "serde")]
mod json;
mod launcher;
mod link;
#[cfg(feature = "logs")]
pub mod logs;
pub mod qualify;
mod settings;
pub mod sim;
mod wait;
pub mod window;

pub use cancel::set_interrupt_check;
pub use dataflag_core as core;
pub use dataflag_core::link::{Config, Layout, Reservation, Side};
pub use dataflag_core::{Fault, protocol, protocol::Protocol};
pub use error::{AccessError, Error, ErrorKind, Result};
pub use link::{Attaching, Incoming, Options, Receiver, Sender};
#[cfg(unix)]
pub use wait::Evented;
pub use wait::{Backoff, Ready, WaitMode, wait_any};
