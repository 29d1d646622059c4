//! The CUDA sources. `compile` needs NVRTC and no GPU; the others need a GPU, or the emulator of one.

mod compile;
mod driver;
mod experts;
mod failures;
mod group;
#[path = "../../host-tools/src/cli/gpu/instance.rs"]
#[allow(dead_code, reason = "only the command launches the instances")]
mod instance;
mod link;
mod ranks;
