//! What a GPU group leaves in the file where its ranks meet. It needs no GPU, so `inspect` reads it too.

mod call;
mod failure;
mod file;

pub(crate) use call::Call;
pub use failure::{Cause, Failure};
pub(crate) use file::{File, Record, Wait, read_wide};
