// The kernels with which `dataflag soak -g` makes the input of an operation of a GPU group, and checks
// its result. Data depends on the operation's key and on a round, so each replay of a graph has its own.

#include "dataflag.cuh"

using namespace dataflag;
using namespace dataflag::detail;

// One operation of one rank. A dispatch stands for itself and a combine of the same rows, in F32.
struct Case {
    char* in;
    char* out;
    const u64* round;
    u64* wrong;
    // The elements of the input, of the output and of a part. For a dispatch, a part is a token.
    u32 in_count, out_count, count;
    u32 op;
    Type type;
    u32 detail, rank, ranks, key, experts, top_k, checks;
    Routing routing;
    Rows rows;
    float* weights;
};

// The bytes before and after an output, which must keep the POISON that the output starts with.
constexpr u32 GUARD = 16;
constexpr char POISON = 0x7B;

__device__ u32 scramble(u32 x) {
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return x ^ x >> 16;
}

struct Data {
    const Case& of;
    u32 seed;

    __device__ u32 random(u32 rank, u32 index) const { return scramble(scramble(seed + rank) + index); }
    __device__ bool reduces() const { return of.op == gpu::OP_ALL_REDUCE || of.op == gpu::OP_REDUCE_SCATTER; }

    // Small whole numbers, whose sums and products are exact in every type.
    __device__ u32 number(u32 rank, u32 index) const {
        const bool multiplies = reduces() && Reduction(of.detail) == Reduction::Prod;
        return multiplies ? 1 + (rank < 6) * (random(rank, index) & 1) : random(rank, index) % 8;
    }

    __device__ u64 bits(u32 number, u32 divisor = 1) const {
        const float real = float(number) / divisor;
        if (of.type == Type::F64) return __double_as_longlong(double(number) / divisor);
        if (of.type == Type::F32) return __float_as_uint(real);
        if (of.type == Type::F16) return to_half(real);
        return of.type == Type::Bf16 ? Floats<Type::Bf16>::narrow(real, 0) : number / divisor;
    }

    __device__ u64 input(u32 rank, u32 index) const {
        const bool computes = reduces() || of.op == gpu::OP_DISPATCH;
        return computes ? bits(number(rank, index)) : pack(random(rank, index), random(rank, ~index));
    }

    __device__ u64 reduced(u32 index) const {
        const Reduction reduction = Reduction(of.detail);
        u32 result = number(0, index);
        for (u32 rank = 1; rank < of.ranks; rank++) {
            const u32 next = number(rank, index);
            result = reduction == Reduction::Prod  ? result * next
                     : reduction == Reduction::Max ? max_of(result, next)
                     : reduction == Reduction::Min ? min_of(result, next)
                                                   : result + next;
        }
        return bits(result, reduction == Reduction::Avg ? of.ranks : 1);
    }

    // Choice `k` of a token. One in eight is none, and in one round of four all go to the first experts.
    __device__ int choice(u32 rank, u32 token, u32 k) const {
        const u32 first = seed % 4 == 0 ? 0 : random(rank + 64, token), step = seed % 4 == 0 ? 1 : of.experts / of.top_k;
        return random(rank + 32, token * of.top_k + k) % 8 == 0 ? -1 : (first % of.experts + k * step) % of.experts;
    }

    __device__ u64 output(u32 index) const {
        const u32 part = index / of.count, within = index % of.count;
        if (of.op == gpu::OP_ALL_REDUCE) return reduced(index);
        if (of.op == gpu::OP_REDUCE_SCATTER) return reduced(of.rank * of.count + index);
        if (of.op == gpu::OP_ALL_GATHER) return input(part, within);
        if (of.op == gpu::OP_ALLTOALL) return input(part, of.rank * of.count + within);
        if (of.op == gpu::OP_BROADCAST) return input(of.detail, index);
        u32 weights = 0;
        for (u32 k = 0; k < of.top_k; k++) weights += choice(of.rank, part, k) < 0 ? 0 : k + 1;
        return bits(weights * number(of.rank, index));
    }
};

__device__ void fill(const Case& of, const Data& data, u32 first, u32 step) {
    const u32 size = collective::size_of(of.type);
    for (u32 byte = first; byte < of.out_count * size + 2 * GUARD; byte += step) {
        char* const at = of.out - GUARD + byte;
        if (at < of.in || at >= of.in + of.in_count * size) *at = POISON;
    }
    for (u32 index = first; index < of.in_count; index += step) {
        const u64 value = data.input(of.rank, index);
        for (u32 byte = 0; byte < size; byte++) of.in[index * size + byte] = char(value >> 8 * byte);
    }
    for (u32 index = first; index < of.routing.tokens * of.top_k; index += step) {
        const_cast<int*>(of.routing.choices)[index] = data.choice(of.rank, index / of.top_k, index % of.top_k);
        of.weights[index] = index % of.top_k + 1;
    }
}

// This thread's share of the wrong bytes.
__device__ u64 check(const Case& of, const Data& data, u32 first, u32 step) {
    const u32 size = collective::size_of(of.type);
    u64 wrong = 0;
    for (u32 index = first; index < of.out_count; index += step) {
        const u64 value = data.output(index);
        for (u32 byte = 0; byte < size; byte++) wrong += of.out[index * size + byte] != char(value >> 8 * byte);
    }
    if (first < 2 * GUARD) {
        const char* const at = first < GUARD ? of.out - GUARD + first : of.out + of.out_count * size + first - GUARD;
        wrong += (at < of.in || at >= of.in + of.in_count * size) && *at != POISON;
    }
    // Each row of a dispatch is the token that its origin names, and lies among the rows of its expert.
    const u32 local_experts = of.op == gpu::OP_DISPATCH ? of.experts / of.ranks : 0;
    for (u32 expert = 0, start = 0; expert < local_experts; start += of.rows.counts[expert++]) {
        for (u32 index = first; index < of.rows.counts[expert] * of.count; index += step) {
            const u32 row = start + index / of.count, origin = of.rows.origins[row];
            const u32 rank = origin >> 16, token = (origin & 0xFFFF) / of.top_k;
            wrong += data.choice(rank, token, (origin & 0xFFFF) % of.top_k) != int(of.rank * local_experts + expert);
            wrong += at<u32>(of.rows.data, 4 * (start * of.count + index)) != data.input(rank, token * of.count + index % of.count);
        }
    }
    return wrong;
}

extern "C" __global__ void fill_or_check(Case of) {
    const Data data{of, scramble(of.key + scramble(u32(*of.round)))};
    const u32 first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    if (!of.checks) return fill(of, data, first, step);
    if (const u64 wrong = check(of, data, first, step)) atomicAdd(of.wrong, wrong);
}
