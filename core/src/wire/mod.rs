//! The wire format's numbers: every offset, mark and code, and the hashes that check them.
//!
//! `docs/wire-format.md` and `docs/group-format.md` say how they are used. `tests/wire` generates
//! the constants of other languages from the `TABLE` of each module here. This is the lowest layer,
//! and it is public only for the project's own crates, which require this exact version.

/// Defines public constants, and lists the name and value of each in `TABLE`.
macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr;)+) => {
        $($(#[$doc])* pub const $name: $type = $value;)+
        pub const TABLE: &[(&str, u32)] = &[$((stringify!($name), $name as u32)),+];
    };
}

pub mod address;
pub mod fault;
pub mod gpu;
pub mod group;
pub mod header;
pub mod link;
pub mod qualify;
pub mod refusal;
pub mod slot;
pub mod terms;

pub use crate::word::fold;

/// The byte of a file that `end`, a side or a rank, locks for the window at `offset` in that file.
///
/// It fits a 32-bit host's offsets. The modulus is a prime, so that windows a round distance apart
/// get different bytes.
pub const fn lock_byte(offset: u64, end: u8) -> u64 {
    1 << 30 | (offset / 4 % 4_194_301) << 8 | end as u64
}

/// The byte that a process locks while it formats any window of a file. It follows those of all ends.
pub const LOCK_FORMATTING: u64 = 1 << 30 | 4_194_301 << 8;

/// The bit in which the byte of an end's second lock differs from that of its first. A 32-bit Unix
/// has no higher one, and on Windows a lock within the file would block reads.
pub const LOCK_ANNOUNCED: u64 = if cfg!(windows) { 1 << 31 } else { 1 << 30 };
