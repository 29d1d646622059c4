//! The CUDA sources. `compile` needs NVRTC and no GPU; `link` needs a GPU, or the emulator of one.

mod compile;
#[path = "../../host-tools/src/cli/gpu/instance.rs"]
#[expect(dead_code, reason = "only the command launches the instances")]
mod instance;
mod link;
