//! `dataflag bench` and `dataflag demo`.
//!
//! Each operation has a module, which makes its window, measures, and formats its rows. `driver`
//! starts the ranks, prints on rank 0, and writes the JSON.

mod args;
mod collective;
mod crossovers;
mod data;
pub(crate) mod demo;
mod driver;
#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod gpu_group;
mod groups;
mod links;
mod memory;
mod meter;
mod modelled;
mod moe;
mod nccl;
mod pingpong;
mod table;
mod world;

pub(crate) use args::Args;

use crate::outfile;
use dataflag::window::Spec;

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(path) = &args.output_file {
        outfile::check_not_among(path, &args.window)?;
        outfile::check(path)?;
    }
    args.check_fabric()?;
    match (&args.window, args.op) {
        #[cfg(feature = "cuda")]
        (Some(Spec::Cuda(_)), "moe") => moe::run(args),
        #[cfg(feature = "cuda")]
        (Some(Spec::Cuda(gpu)), _) if gpu_group::is_asked_for(args) => gpu_group::run(*gpu, args),
        #[cfg(feature = "cuda")]
        (Some(Spec::Cuda(gpu)), _) => gpu::run(*gpu, args),
        #[cfg(not(feature = "cuda"))]
        (Some(Spec::Cuda(_)), _) => Err(crate::error::no_cuda()),
        _ if args.gpu.blocks.is_some() || args.gpu.in_kernel => {
            Err(crate::error::usage("--blocks and --in-kernel need --window cuda:N"))
        }
        (_, "pingpong") => pingpong::run(args),
        (_, "ablation") => moe::ablation::run(args),
        (_, "moe") => moe::run(args),
        _ => collective::run(args),
    }
}
