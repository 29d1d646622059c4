// The collectives of a GPU group, for a user's kernel.
//
//     template <unsigned RANKS>
//     __global__ void layer(df::collective::Member member) {
//         __shared__ float sums[1024];
//         ...
//         df::collective::Channel<RANKS> channel(member, blockIdx.x);
//         if (channel.all_reduce(sums, sums, 1024, Type::F32, Reduction::Sum) != df::Status::Ok) return;
//     }

#pragma once

#include "rounds.cuh"

namespace dataflag::collective {

// One block's part in a group of RANKS ranks: it talks to the block of each other rank that has the same
// channel. A kernel has one block at most on each channel, and one of them on channel 0 if `inspect` is
// to count its operations.
//
// The block is one-dimensional, and has two whole warps or more. All its threads make every call, with
// the same arguments. Buffers may be in global or shared memory, at any alignment. An output either
// lies apart from the input or is in place, as in NCCL. A call starts and ends with a barrier.
//
// Calls return Ok, GroupFailed, or Unusable if the block, the arguments or `Scope` do not suit the group.
template <u32 RANKS, class Scope = System>
class Channel {
public:
    DATAFLAG_FN Channel(const Member& member, u32 channel) : member_(member), channel_(channel) {}

    // Returns on no rank before all have called it.
    DATAFLAG_FN Status barrier() { return run(detail::gpu::OP_BARRIER, nullptr, nullptr, 0, Type::U8, 0); }

    // Reduces `count` elements over the ranks. Every rank gets the same bits.
    DATAFLAG_FN Status all_reduce(const void* in, void* out, u64 count, Type type, Reduction reduction) {
        return run(detail::gpu::OP_ALL_REDUCE, in, out, count, type, u32(reduction));
    }

    // `out` gets `count` elements from each rank.
    DATAFLAG_FN Status all_gather(const void* in, void* out, u64 count, Type type) {
        return run(detail::gpu::OP_ALL_GATHER, in, out, count, type, 0);
    }

    // `in` has `count` elements for each rank, and `out` gets the reduction of this rank's.
    DATAFLAG_FN Status reduce_scatter(const void* in, void* out, u64 count, Type type, Reduction reduction) {
        return run(detail::gpu::OP_REDUCE_SCATTER, in, out, count, type, u32(reduction));
    }

    // `in` has `count` elements for each rank, and `out` gets as many from each.
    DATAFLAG_FN Status alltoall(const void* in, void* out, u64 count, Type type) {
        return run(detail::gpu::OP_ALLTOALL, in, out, count, type, 0);
    }

    // `out` gets the `count` elements at the root's `in`. The other ranks' `in` is not read.
    DATAFLAG_FN Status broadcast(const void* in, void* out, u64 count, Type type, u32 root) {
        return root < RANKS ? run(detail::gpu::OP_BROADCAST, in, out, count, type, root) : Status::Unusable;
    }

private:
    using Steps = detail::Steps<RANKS, Scope>;

    DATAFLAG_FN Status run(u32 op, const void* in, void* out, u64 count, Type type, u32 argument) {
        using namespace dataflag::detail;
        if (!Steps::suits(member_, channel_) || count >> (64 - gpu::CALL_COUNT_SHIFT) != 0) return Status::Unusable;
        const u64 len = count * size_of(type);
        const bool two_hops = op == gpu::OP_ALL_REDUCE && RANKS > 2 && len > 4096;
        const bool fenced = len > (two_hops ? RANKS : 1) * gpu::FLAGGED_SLOT_SIZE / 2;
        const u32 path = gpu::PATH_ONE_CHANNEL | (two_hops ? gpu::PATH_TWO_HOPS : 0) | (fenced ? gpu::PATH_FENCED : 0);
        const bool has_parts = op != gpu::OP_ALL_REDUCE && op != gpu::OP_BROADCAST;
        // Orders the caller's use of the buffers, and the last call's state, before this one.
        __syncthreads();
        Steps steps(member_, channel_, Call::of(op, type, argument, path, count));
        run_unaligned(steps, op, static_cast<const char*>(in), static_cast<char*>(out), len, has_parts ? len : 0);
        // Orders every worker's writes to `out` before the caller's reads.
        __syncthreads();
        return steps.finish();
    }

    const Member& member_;
    const u32 channel_;
};

}  // namespace dataflag::collective
