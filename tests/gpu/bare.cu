// What the machine itself can do, with no ring, credit or deadline: the floors under the links, and the
// parameters of a fabric that models them. Each line is a name, a value and a unit.
//
//     nvcc -std=c++17 -O2 -arch=native -I targets/cuda -o bare tests/gpu/bare.cu && timeout 60 ./bare

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "dataflag.cuh"

using namespace dataflag;
using namespace dataflag::detail;

#define CHECK(call)                                                          \
    if (const cudaError_t status = (call)) {                                 \
        fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(status));      \
        exit(1);                                                             \
    }

constexpr u32 ROUNDS = 20000, HALF = 32 << 20;

// Returns `chunks` flagged chunks to the host, in slots that lie `step` apart.
__global__ void echo(const char* in, char* out, u32 chunks, u32 step) {
    for (u32 round = 1; round <= ROUNDS; round++) {
        const u32 at = round % 64 * step + threadIdx.x * CHUNK;
        const bool first = threadIdx.x < chunks, second = threadIdx.x + 32 < chunks;
        Chunk a, b;
        do {
            a = System::load_if(first, in + at);
            b = System::load_if(second, in + at + ROW);
        } while (!all_lanes((!first | has_flags(a, round)) & (!second | has_flags(b, round))));
        System::store_if(first, out + at, a);
        System::store_if(second, out + at + ROW, b);
    }
}

enum Access { LOAD, STORE, STORE_AND_FENCE, FENCE };

// Repeats one warp's access of `lanes` chunks of the host's memory. Each load waits for the last.
__global__ void repeat(Access access, char* host, u32 lanes) {
    u32 zero = 0;
    for (u32 round = 0; round < ROUNDS; round++) {
        char* const at = host + round % 64 * ROW + threadIdx.x * CHUNK + zero;
        if (access == LOAD) zero = from_lane(0, u32(System::load_or_zero(threadIdx.x < lanes, at).low));
        if (access == STORE || access == STORE_AND_FENCE) System::store_if(threadIdx.x < lanes, at, {0, 0});
        if (access >= STORE_AND_FENCE) System::fence();
    }
}

__global__ void copy(uint4* to, const uint4* from, u32 len = HALF) {
#pragma unroll 4
    for (u32 index = blockIdx.x * blockDim.x + threadIdx.x; index < len / 16; index += gridDim.x * blockDim.x) {
        to[index] = from[index];
    }
}

// 480 B between two blocks as `ll128`, in `slots` slots, with the payload kept in registers or not.
template <bool THROUGH_SHARED>
__global__ void bounce(char* memory, u32 slots) {
    __shared__ volatile u64 buffer[64];
    char* const out = memory + blockIdx.x * 64 * ROW + threadIdx.x * CHUNK;
    const char* const in = memory + (1 - blockIdx.x) * 64 * ROW + threadIdx.x * CHUNK;
    Chunk chunk{0, 0};
    for (u32 round = 1; round <= ROUNDS; round++) {
        const u32 at = (round & (slots - 1)) * ROW;
        if (blockIdx.x == 0) Device::store_if(true, out + at, {chunk.low, round});
        do chunk = Device::load_if(true, in + at);
        while (!all_lanes(threadIdx.x % 8 != 7 || chunk.high == round));
        if (THROUGH_SHARED) {
            buffer[threadIdx.x] = chunk.low;
            __syncwarp();
            chunk.low = buffer[threadIdx.x];
        }
        if (blockIdx.x == 1) Device::store_if(true, out + at, {chunk.low, round});
    }
}

// The nanoseconds of the second of two runs of `work`, each after `prepare`.
template <class Prepare, class Work>
double timed(Prepare prepare, Work work) {
    double nanoseconds = 0;
    for (int run = 0; run < 2; run++) {
        prepare();
        CHECK(cudaDeviceSynchronize());
        const auto start = std::chrono::steady_clock::now();
        work();
        CHECK(cudaDeviceSynchronize());
        nanoseconds = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
    }
    return nanoseconds;
}

int main() {
    char *host, *device;
    CHECK(cudaHostAlloc(&host, 2 * HALF, cudaHostAllocMapped));
    CHECK(cudaMalloc(&device, HALF));
    const auto clear = [&] {
        memset(host, 0, 1 << 20);
        memset(host + HALF, 0, 1 << 20);
        CHECK(cudaMemset(device, 0, 1 << 20));
    };
    const auto show = [](const char* name, double value, const char* unit) { printf("%-72s %9.1f %s\n", name, value, unit); };

    const auto round_trip = [&](u32 chunks, u32 step) {
        return timed(clear, [&] {
            echo<<<1, 32>>>(host, host + HALF, chunks, step);
            for (u64 round = 1; round <= ROUNDS; round++) {
                volatile u64* const out = (u64*)(host + round % 64 * step);
                for (u32 word = 0; word < 2 * chunks; word++) out[word] = round << 32 | word;
                for (u32 word = 0; word < 2 * chunks; word++) {
                    while (out[HALF / 8 + word] >> 32 != round) {}
                }
            }
        }) / ROUNDS;
    };
    show("host round trip, one 16 B word, always the same line", round_trip(1, 0), "ns");
    show("host round trip, one 16 B word, in a ring of 64", round_trip(1, 1024), "ns");
    show("host round trip, 448 B as ll (896 B), in a ring of 64", round_trip(56, 1024), "ns");

    const auto each = [&](Access access, u32 lanes) { return timed(clear, [&] { repeat<<<1, 32>>>(access, host, lanes); }) / ROUNDS; };
    show("GPU load of 16 B of host memory", each(LOAD, 1), "ns");
    show("GPU load of 512 B of host memory", each(LOAD, 32), "ns");
    show("GPU store of 16 B to host memory, back to back", each(STORE, 1), "ns");
    show("GPU store of 512 B to host memory, back to back", each(STORE, 32), "ns");
    show("GPU store of 16 B and a system fence", each(STORE_AND_FENCE, 1), "ns");
    show("GPU store of 512 B and a system fence", each(STORE_AND_FENCE, 32), "ns");
    show("GPU system fence alone", each(FENCE, 0), "ns");
    const auto host_stores = [&](bool fenced) {
        return timed(clear, [&] {
            for (u32 round = 0; round < 100 * ROUNDS; round++) {
                *(volatile u64*)(host + round % 1024 * 64) = round;
                if (fenced) std::atomic_thread_fence(std::memory_order_seq_cst);
            }
        }) / (100 * ROUNDS);
    };
    show("host store of 8 B to pinned memory that the GPU is not reading", host_stores(false), "ns");
    show("host store of 8 B and a full fence", host_stores(true), "ns");

    const auto rate = [&](auto work) { return HALF / timed(clear, work); };
    show("to the GPU, copy engine", rate([&] { CHECK(cudaMemcpyAsync(device, host, HALF, cudaMemcpyDefault)); }), "GB/s");
    show("from the GPU, copy engine", rate([&] { CHECK(cudaMemcpyAsync(host, device, HALF, cudaMemcpyDefault)); }), "GB/s");
    show("to the GPU, loads of one block", rate([&] { copy<<<1, 1024>>>((uint4*)device, (uint4*)host); }), "GB/s");
    show("from the GPU, stores of one block", rate([&] { copy<<<1, 1024>>>((uint4*)host, (uint4*)device); }), "GB/s");
    show("to the GPU, loads of 32 blocks", rate([&] { copy<<<32, 1024>>>((uint4*)device, (uint4*)host); }), "GB/s");
    show("from the GPU, stores of 32 blocks", rate([&] { copy<<<32, 1024>>>((uint4*)host, (uint4*)device); }), "GB/s");

    // The host's share of a message: its cache has just lost the lines to the GPU.
    const auto host_rate = [&](bool writes) {
        constexpr u32 LEN = 16 << 10, TIMES = 500;
        static char own[LEN];
        std::chrono::duration<double, std::nano> total{};
        for (u32 time = 0; time < TIMES; time++) {
            copy<<<1, 1024>>>((uint4*)(writes ? device : host), (uint4*)(writes ? host : device), LEN);
            CHECK(cudaDeviceSynchronize());
            const auto start = std::chrono::steady_clock::now();
            memcpy(writes ? host : own, writes ? own : host, LEN);
            asm volatile("" :: "r"(own) : "memory");
            std::atomic_thread_fence(std::memory_order_seq_cst);
            total += std::chrono::steady_clock::now() - start;
        }
        return LEN * TIMES / total.count();
    };
    show("host copy over what the GPU has read", host_rate(true), "GB/s");
    show("host copy of what the GPU has written", host_rate(false), "GB/s");

    // The time depends on where in the GPU's cache a slot lies, so one slot is tried in 16 places.
    double least = 1e9, most = 0;
    const auto one_way = [&](auto kernel, u32 offset, u32 slots) {
        return timed(clear, [&] { kernel<<<2, 32>>>(device + offset, slots); }) / (2 * ROUNDS);
    };
    for (u32 place = 0; place < 16; place++) {
        const double time = one_way(bounce<false>, place * 36864, 1);
        least = std::min(least, time);
        most = std::max(most, time);
    }
    show("block to block, 480 B one way, one slot, in the best place", least, "ns");
    show("block to block, 480 B one way, one slot, in the worst place", most, "ns");
    show("block to block, 480 B one way, ring of 64", one_way(bounce<false>, 0, 64), "ns");
    show("block to block, 480 B one way, ring of 64, through shared memory", one_way(bounce<true>, 0, 64), "ns");
}
