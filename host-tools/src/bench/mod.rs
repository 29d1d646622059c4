//! What the `dataflag` command measures. This module is its own, and no promise to anyone else.

mod channel;
pub mod collective;
mod field;
mod floor;
mod machine;
pub mod moe;
pub mod pingpong;
mod record;

pub use channel::{Channel, Duplex, WithChoice, with_choice};
pub use field::{Contender, Field, Match};
pub use floor::Floor;
pub use machine::{Machine, pin};
pub use record::{Latencies, Record};
