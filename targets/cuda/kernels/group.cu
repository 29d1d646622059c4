// The kernels behind the host library's GPU group. Block b serves channel b, and the host has checked the
// arguments. Each kernel is small, because a short operation spends much of its time fetching code.

#include "dataflag.cuh"

using namespace dataflag;
using namespace dataflag::detail;

// The most threads of a block. One more warp would take a quarter of each thread's registers.
constexpr u32 THREADS = 512;

// The argument of every kernel here.
struct Launch {
    Call call;
    const char* in;
    char* out;
    // The bytes of the data or of one part, the bytes of it for each block, and the step between parts.
    u64 len, share, pitch;
    Routing routing;
    Rows rows;
    const float* weights;
    Member member;
};

// Calls `run` with this block's steps and its share of the buffers.
template <u32 RANKS, class Scope, class Run>
__device__ __forceinline__ void run_share(const Launch& launch, Run run) {
    const u64 start = blockIdx.x * launch.share, left = launch.len - start;
    follow_previous_kernel();
    Steps<RANKS, Scope> steps(launch.member, blockIdx.x, launch.call);
    run(steps, launch.in + start, launch.out + start, left < launch.share ? left : launch.share);
    steps.finish();
}

// Short data in whole units of 8 B, with no reduction but a float sum or average.
template <u32 RANKS, class Scope, u32 OP, bool TWO_HOPS>
__global__ void __launch_bounds__(THREADS, 1) flagged(Launch launch) {
    run_share<RANKS, Scope>(launch, [&](Steps<RANKS, Scope>& steps, const char* in, char* out, u64 len) {
        Rounds<Steps<RANKS, Scope>, ByFlags, Aligned>(steps).run(OP, TWO_HOPS, in, out, len, launch.pitch);
    });
}

// Long data in whole units of 16 B, likewise.
template <u32 RANKS, class Scope, bool TWO_HOPS>
__global__ void __launch_bounds__(THREADS, 1) fenced(Launch launch) {
    run_share<RANKS, Scope>(launch, [&](Steps<RANKS, Scope>& steps, const char* in, char* out, u64 len) {
        Rounds<Steps<RANKS, Scope>, ByFence, Aligned>(steps).run(launch.call.op(), TWO_HOPS, in, out, len, launch.pitch);
    });
}

// Everything else.
template <u32 RANKS, class Scope>
__global__ void __launch_bounds__(THREADS, 1) general(Launch launch) {
    run_share<RANKS, Scope>(launch, [&](Steps<RANKS, Scope>& steps, const char* in, char* out, u64 len) {
        run_unaligned(steps, launch.call.op(), in, out, len, launch.pitch);
    });
}

template <u32 RANKS, class Scope, class Protocol, u32 OP, u32 LOCAL_EXPERTS, u32 TOP_K, u32 MAX_TOKENS, u32 PIECES>
__global__ void __launch_bounds__(THREADS, 1) experts(Launch launch) {
    follow_previous_kernel();
    Steps<RANKS, Scope> steps(launch.member, blockIdx.x, launch.call);
    using Shape = FixedShape<LOCAL_EXPERTS, TOP_K, MAX_TOKENS, PIECES, THREADS>;
    ExpertStep<Steps<RANKS, Scope>, Protocol, Shape> step(steps, blockIdx.x, launch.routing, launch.rows);
    if constexpr (OP == gpu::OP_DISPATCH) {
        step.dispatch(launch.in);
    } else {
        step.combine(launch.weights, launch.out);
    }
    steps.finish();
}
