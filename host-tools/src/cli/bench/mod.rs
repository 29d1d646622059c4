//! `dataflag bench` and `dataflag demo`.
//!
//! Each operation has a module, which makes its window, measures, and formats its rows. `driver`
//! starts the ranks, prints on rank 0, and writes the JSON.

mod args;
mod collective;
mod data;
pub(crate) mod demo;
mod driver;
#[cfg(feature = "cuda")]
mod gpu;
mod groups;
mod links;
mod meter;
mod moe;
mod pingpong;
mod table;

pub(crate) use args::Args;

use crate::{error::bail, files};
use dataflag::window::Spec;

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let folder = args.output_file.as_deref().map(files::folder_of);
    if let Some(folder) = folder.filter(|folder| !folder.is_dir()) {
        bail!(Io, "-J: {} is no directory", folder.display());
    }
    match (&args.window, args.op) {
        #[cfg(feature = "cuda")]
        (Some(Spec::Cuda(gpu)), _) => gpu::run(*gpu, args),
        #[cfg(not(feature = "cuda"))]
        (Some(Spec::Cuda(_)), _) => Err(crate::error::no_cuda()),
        (_, "pingpong") => pingpong::run(args),
        (_, "moe") => moe::run(args),
        _ => collective::run(args),
    }
}
