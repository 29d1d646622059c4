//! Links to a running GPU kernel, through pinned memory, and collectives among GPU ranks ([`group`]).
//!
//! The kernel's end is `dataflag.cuh`, which is built in. The driver and the compiler, NVRTC, are
//! loaded at run time.
//!
//! ```no_run
//! use dataflag::cuda::{Gpu, Setup};
//! use dataflag::{Layout, Protocol};
//!
//! const SOURCE: &str = r#"
//!     #include "dataflag.cuh"
//!     namespace df = dataflag;
//!
//!     __global__ void echo(df::Port port) {
//!         __shared__ __align__(16) char buffer[512];
//!         df::Sender<df::Auto> tx(port);
//!         df::Receiver<df::Auto> rx(port);
//!         unsigned len;
//!         while (rx.recv(buffer, sizeof buffer, len, df::seconds(10)) == df::Status::Ok &&
//!                tx.send(buffer, len, df::seconds(10)) == df::Status::Ok) {}
//!     }"#;
//!
//! let gpu = Gpu::open(0)?;
//! let kernel = gpu.compile(SOURCE, "echo")?;
//! let (mut tx, mut rx, mut end) = gpu.connect(&Setup::new(Layout::new(Protocol::Auto, 64, 512)))?;
//! // SAFETY: the kernel takes a port, and touches no other memory.
//! unsafe { end.launch(&kernel, 32, &end.port())? };
//!
//! tx.send(b"hello")?;
//! assert_eq!(rx.recv_vec()?, b"hello");
//! tx.close()?;
//! end.wait()?;
//! # Ok::<(), dataflag::Error>(())
//! ```

mod gpu;
mod graph;
pub mod group;
mod kernel;
mod link;
mod nvrtc;
mod pinned;
mod qualify;

pub use gpu::{Buffer, Gpu, Info, list};
#[doc(hidden)]
pub use graph::{Event, Graph};
pub use kernel::{Kernel, RawStream, Stream};
pub use link::{KernelEnd, Port, Setup};
#[doc(hidden)]
pub use nvrtc::Cubin;
pub use pinned::Pinned;

use crate::window::{Guarantees, Order};

/// What is documented of a GPU's accesses: 8 B arrive whole, and only a fence orders them.
pub const GUARANTEES: Guarantees = Guarantees::new(8, Order::Fenced);
