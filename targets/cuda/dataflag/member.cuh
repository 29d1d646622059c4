// A rank of a GPU group as its kernels see it, and the word that states a call.

#pragma once

#include "warp.cuh"

namespace dataflag::collective {

// An element's type, and how the ranks' elements become one. The numbers are the host library's.
enum class Type : u32 { I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16 };
enum class Reduction : u32 { Sum, Prod, Max, Min, Avg };

__host__ __device__ constexpr u32 size_of(Type type) {
    if (type == Type::I8 || type == Type::U8) return 1;
    if (type == Type::F16 || type == Type::Bf16) return 2;
    return type == Type::I64 || type == Type::U64 || type == Type::F64 ? 8 : 4;
}

// A rank, as a kernel argument. It matches the host library's `Member`. Only `rank`, `ranks` and
// `channels` are for users to read.
struct Member {
    u32 rank, ranks;
    // How many blocks of a kernel can take part. Block b of each rank talks to block b of the others.
    u32 channels;
    // Whether all ranks are streams of one process on one GPU, so that the scope Device is enough.
    u32 local;
    u32 last_epoch;
    // The bytes of a channel's area of proofs, of its raw area, and of a rank's slot in that.
    u32 proofs_size, raw_size, slot_size;
    // Where the raw areas start in an inbox.
    u32 raw_start;
    // The experts of each rank, the choices of a token, and the most tokens of a rank.
    u32 local_experts, top_k, max_tokens;
    // The most pieces of a row that one channel carries, and the WORD of their protocol.
    u32 pieces, piece_protocol;
    Timeout timeout;
    // This rank's private memory, its report to its host, its inbox, and every rank's inbox.
    char* own;
    char* report;
    char* inbox;
    char* inboxes[detail::wire::gpu::MAX_RANKS];
};

}  // namespace dataflag::collective

namespace dataflag::detail {

namespace gpu = wire::gpu;
using collective::Member;
using collective::Reduction;
using collective::Type;

// What a rank asked for, in a word that all ranks compare.
struct Call {
    u64 word;

    static DATAFLAG_FN Call of(u32 op, Type type, u32 detail, u32 path, u64 count) {
        return {op | u32(type) << gpu::CALL_TYPE_SHIFT | detail << gpu::CALL_DETAIL_SHIFT |
                path << gpu::CALL_PATH_SHIFT | count << gpu::CALL_COUNT_SHIFT};
    }

    DATAFLAG_FN u32 op() const { return word & 15; }
    DATAFLAG_FN Type type() const { return Type(word >> gpu::CALL_TYPE_SHIFT & 15); }
    DATAFLAG_FN u32 root() const { return word >> gpu::CALL_DETAIL_SHIFT & 15; }
    DATAFLAG_FN Reduction reduction() const { return Reduction(root()); }
    DATAFLAG_FN u32 path() const { return word >> gpu::CALL_PATH_SHIFT & 15; }
};

// NCCL's LL: 8 B of payload as two halves, each beside the epoch in 8 B that arrive whole.
DATAFLAG_FN Chunk with_flags(u64 payload, u32 epoch) {
    return {pack(low_word(payload), epoch), pack(high_word(payload), epoch)};
}

DATAFLAG_FN bool has_flags(Chunk chunk, u32 epoch) {
    return (high_word(chunk.low) == epoch) & (high_word(chunk.high) == epoch);
}

DATAFLAG_FN u64 without_flags(Chunk chunk) { return pack(low_word(chunk.low), low_word(chunk.high)); }

}  // namespace dataflag::detail
