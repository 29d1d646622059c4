//! Fabrics with a clock: a [`Model`] in virtual time, and [`Emulated`] in real time.
//!
//! Both follow one [`FabricSpec`], and pass a write through the same three steps:
//!
//! 1. `transmitter` gathers writes into a *burst*, and charges the sender for them.
//! 2. Each `wire` on the way carries one burst at a time.
//! 3. `arrivals` lands the burst when it is due, torn and reordered by the simulator's queue.

mod arrivals;
mod courier;
mod emulated;
mod events;
mod model;
mod network;
mod presets;
mod spec;
mod transmitter;
mod wire;

pub use emulated::Emulated;
pub use model::{Model, Node};
pub use spec::{FabricSpec, Topology};
