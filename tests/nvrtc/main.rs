//! The CUDA sources. `compile` needs NVRTC and no GPU; `link` needs a GPU, or the emulator of one.

mod compile;
mod link;
