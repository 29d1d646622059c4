// What a dispatch and a combine work on: the tokens' choices, the experts' rows, and where each row belongs.

#pragma once

#include "member.cuh"

namespace dataflag::collective {

// A rank's tokens and their experts. It matches the host library's `Routing`.
struct Routing {
    // `top_k` experts for each token, each once, or -1 for none.
    const int* choices;
    u32 tokens;
};

// The rows of a rank's experts, by expert, then rank, then token. It matches the host library's `Rows`.
struct Rows {
    // Room for `capacity` rows of `size` bytes. Both the address and `size` are multiples of 16.
    char* data;
    // For each row, its token's rank times 65536, plus the number of the choice among that rank's.
    u32* origins;
    // For each of this rank's experts, its number of rows.
    u32* counts;
    u32 capacity, size;
};

}  // namespace dataflag::collective

namespace dataflag::detail {

using collective::Routing;
using collective::Rows;

// Which of a rank's experts each token of the group has chosen, and so where its rows belong. It lives in
// shared memory. A token's number in the group is its rank times `max_tokens`, plus its own.
struct RowIndex {
    static constexpr u32 NONE = 0xFFFF, WORDS = gpu::MAX_EXPERT_TOKENS / 32 + 1;
    // For each choice of each token, the expert among this rank's, or NONE.
    __align__(8) unsigned short experts[gpu::MAX_CHOICES];
    // A bit for each expert and token, in the order of the rows, and the bits that are set before each word.
    u32 chosen[WORDS];
    unsigned short before[WORDS];

    DATAFLAG_FN u32 row_of(u32 bit) const { return before[bit / 32] + __popc(chosen[bit / 32] & ((1u << bit % 32) - 1)); }

    // Has one warp fill `before`. A lane takes an odd number of words, so that lanes use different banks.
    DATAFLAG_FN void count(u32 words) {
        const u32 each = div_ceil(words, LANES) | 1, first = lane() * each, end = min_of(first + each, words);
        u32 own = 0;
        for (u32 word = first; word < end; word++) own += __popc(chosen[word]);
        u32 sum = own;
#pragma unroll
        for (u32 step = 1; step < LANES; step *= 2) {
            const u32 lower = from_lane(lane() - step, sum);
            if (lane() >= step) sum += lower;
        }
        sum -= own;
        for (u32 word = first; word < end; word++) {
            before[word] = sum;
            sum += __popc(chosen[word]);
        }
    }
};

// The numbers of a group's experts, and the workers of a block. A depth is how many rows, or origins, a
// warp keeps in flight. `depth` is that for `factor` rows a token.
struct AnyShape {
    u32 local_experts, top_k, max_tokens, pieces, workers;
    static constexpr u32 RETURN_DEPTH = 4, DIGEST_DEPTH = 4;
    static __host__ __device__ constexpr u32 depth(u32 /* factor */) { return 4; }

    DATAFLAG_FN explicit AnyShape(const Member& member)
        : local_experts(member.local_experts), top_k(member.top_k), max_tokens(member.max_tokens),
          pieces(member.pieces), workers(blockDim.x - LANES) {}
};

// The same as constants. With few tokens the time goes on instructions, and this leaves far fewer.
template <u32 LOCAL_EXPERTS, u32 TOP_K, u32 MAX_TOKENS, u32 PIECES, u32 THREADS>
struct FixedShape {
    static constexpr u32 local_experts = LOCAL_EXPERTS, top_k = TOP_K, max_tokens = MAX_TOKENS, pieces = PIECES;
    static constexpr u32 workers = THREADS - LANES, ROW_STEP = max_of(1, workers / LANES / PIECES);
    // A rank returns as many rows as it sends on average, and often half as many again.
    static constexpr u32 USUAL_ROWS = div_ceil(3 * MAX_TOKENS * TOP_K, 2);
    static constexpr u32 RETURN_DEPTH = min_of(8, div_ceil(USUAL_ROWS, ROW_STEP));
    static constexpr u32 DIGEST_DEPTH = min_of(4, div_ceil(USUAL_ROWS, LANES));
    static __host__ __device__ constexpr u32 depth(u32 factor) { return min_of(5, div_ceil(factor * MAX_TOKENS, ROW_STEP)); }

    DATAFLAG_FN explicit FixedShape(const Member&) {}
};

}  // namespace dataflag::detail
