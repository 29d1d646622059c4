// The kernel behind `dataflag qualify`: one warp writes ever larger numbers, or reads them.

#include "dataflag.cuh"

using namespace dataflag;
using namespace dataflag::detail;

struct Probe {
    char* area;
    // The writes that the reader caught, and those in which a word was older than the last word.
    u64* counts;
    u64 nanoseconds;
    u32 width;
    // Whether the last word follows the others after a fence, or all are one access.
    u32 fenced;
    // Block 0 reads if this is set, and any other block writes.
    u32 reads;
};

template <class Scope>
__global__ void probe(Probe test) {
    const bool reads = test.reads && blockIdx.x == 0, mine = lane() * CHUNK < test.width;
    // The narrowest block is the second half of a chunk.
    const bool half = test.width < CHUNK;
    const u32 last_lane = (test.width - 1) / CHUNK;
    char* const chunk = test.area + lane() * CHUNK;
    char* const flag = test.area + last_lane * CHUNK + 12;
    u64 samples = 0, violations = 0;
    u32 value = 0;
    for (const u64 start = now(); from_lane(0, now() - start) < test.nanoseconds;) {
        if (!reads) {
            value++;
            const u32 last = test.fenced && lane() == last_lane ? value - 1 : value;
            Scope::store_if(mine, chunk, {pair(value, value), pair(value, last)});
            if (!test.fenced) continue;
            __syncwarp();
            Scope::fence();
            if (lane() == 0) Scope::store(flag, value);
            __syncwarp();
            continue;
        }
        const u32 early = test.fenced ? second(Scope::load_acquire(flag - 4)) : 0;
        __syncwarp();
        const Chunk seen = Scope::load_if(mine, chunk);
        const u32 last = from_lane(last_lane, test.fenced ? early : second(seen.high));
        bool older = false;
        for (u32 word = half ? 2 : 0; word < 4; word++) older |= int(word_of(seen, word) - last) < 0;
        const bool broken = !all_lanes(!(mine && older));
        if (last != value || broken) samples++, violations += broken, value = last;
    }
    if (reads && lane() == 0) test.counts[0] = samples, test.counts[1] = violations;
}
