// Has nvcc compile every protocol, both teams and both scopes.

#include "kernels/links.cu"
#include "kernels/qualify.cu"
#include "../nvrtc/own.cu"

template __global__ void echo<Ll, Plan<>>(Job);
template __global__ void echo<Auto, Plan<>>(Job);
template __global__ void echo<Sentinel, Plan<System, Block>>(Job);
template __global__ void stream<Checksum, Plan<System, Block>>(Job);
template __global__ void bounce<Ll128, Plan<Device, Warp, 1>, false>(Job);
template __global__ void bounce<Tff, Plan<Device>, true>(Job);
template __global__ void all_to_all<Line, 2, true, false>(Job);
template __global__ void all_to_all<Signal, 1, false, true>(Job);
template __global__ void probe<System>(Probe);
template __global__ void layer<4>(Layer);

static_assert(AllToAll<>::size(2, 4) == 512 + 2 * 4 * 128, "a host can size a group");
