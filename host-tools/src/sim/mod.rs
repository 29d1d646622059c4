//! A simulated fabric that does everything that its guarantees allow.
//!
//! x86 hides nearly every bug that this library exists to avoid. Here writes are split at the atomic
//! size, delayed and reordered; bulk reads are sampled in any order; and a cache can be
//! non-coherent. [`Mishap`]s go beyond the guarantees. It is deterministic: a seed replays a run,
//! and a panic prints that seed and the last accesses.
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

mod cache;
mod flight;
mod port;
mod rng;
mod state;
mod trace;
mod traffic;
mod trial;

pub use port::{Hooks, Port, PortError};
pub use trial::{Outcome, Trial};

use crate::window::Guarantees;
use state::State;
use std::{cell::RefCell, fmt, rc::Rc};

/// Memory, and the writes that are on their way to it.
#[derive(Clone)]
pub struct Fabric(Rc<RefCell<State>>);

impl Fabric {
    /// A fabric with `size` bytes of zeros, whose every choice follows from `seed`.
    pub fn new(seed: u64, size: usize) -> Self {
        Self(Rc::new(RefCell::new(State::new(seed, size))))
    }

    /// One participant's window on the whole memory. Its writes behave as `profile` allows, so the
    /// two directions of a link can differ.
    pub fn port(&self, profile: Profile) -> Port {
        let (id, size) = self.0.borrow_mut().add_port(profile);
        Port::new(self.clone(), id, size)
    }

    /// Lands every write that is in flight.
    pub fn settle(&self) {
        self.0.borrow_mut().settle();
    }

    /// The accesses of all ports together.
    pub fn counts(&self) -> Counts {
        self.0.borrow().ends.iter().fold(Counts::default(), |sum, end| sum + end.counts)
    }

    /// The seed, and the last accesses and arrivals, a line each.
    pub fn trace(&self) -> String {
        self.0.borrow().trace.to_string()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").finish_non_exhaustive()
    }
}

/// How one port behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    guarantees: Guarantees,
    cache_line: usize,
}

impl Profile {
    /// A port that keeps `guarantees`, and nothing more.
    pub const fn new(guarantees: Guarantees) -> Self {
        Self { guarantees, cache_line: 0 }
    }

    /// The same port behind a write-back cache that is not coherent, and evicts and prefetches
    /// lines when it likes. [`Port::cached`] adds the hooks that make it safe.
    ///
    /// # Panics
    ///
    /// Unless `line` is 32, 64 or 128.
    #[must_use]
    pub const fn with_cache(self, line: usize) -> Self {
        assert!(matches!(line, 32 | 64 | 128), "a cache line has 32, 64 or 128 bytes");
        Self { cache_line: line, ..self }
    }
}

/// Something that no guarantee allows. See [`Port::inject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mishap {
    /// One atomic unit of the port's next write never arrives.
    LostWrite,
    /// One bit of the port's next write arrives flipped.
    FlippedBit,
    /// From then on the port reads all ones, and its writes go nowhere.
    LinkDown,
    /// From then on the port's accesses fail. Its cache is lost; its writes stay in flight.
    Reset,
}

/// How much was accessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The calls that read.
    pub reads: u64,
    /// Their bytes, in whole words.
    pub read_bytes: u64,
    /// The calls that wrote.
    pub writes: u64,
    /// Their bytes, in whole words.
    pub written_bytes: u64,
    /// The costly fences. Cheap barriers are not counted.
    pub fences: u64,
}

impl Counts {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            reads: join(self.reads, other.reads),
            read_bytes: join(self.read_bytes, other.read_bytes),
            writes: join(self.writes, other.writes),
            written_bytes: join(self.written_bytes, other.written_bytes),
            fences: join(self.fences, other.fences),
        }
    }
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl std::ops::Sub for Counts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}
