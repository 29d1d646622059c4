// The kernel behind `dataflag qualify`. A writer fills a block of `width` bytes with ever larger numbers.
// A reader checks that no word is older than the block's last word, which stands for a flag.

#include "dataflag.cuh"

using namespace dataflag;
using namespace dataflag::detail;

struct Probe {
    char* area;
    // The results: the writes that the reader saw, and those with a word older than the last word.
    u64* counts;
    u64 nanoseconds;
    u32 width;
    // Whether the last word follows the others after a fence, or all are one access.
    u32 fenced;
    // If this is set, thread block 0 is the reader. Every other thread block is a writer.
    u32 reads;
};

template <class Scope>
__global__ void probe(Probe test) {
    const bool reads = test.reads && blockIdx.x == 0;
    const bool in_block = lane() * CHUNK < test.width;
    // A lane accesses 16 B, so an 8 B block lies in the last 8 of them.
    const bool narrow = test.width < CHUNK;
    const u32 last_lane = (test.width - 1) / CHUNK;
    char* const chunk = test.area + lane() * CHUNK;
    char* const flag = test.area + last_lane * CHUNK + 12;
    u64 samples = 0, violations = 0;
    u32 value = 0;
    for (const u64 start = now(); from_lane(0, now() - start) < test.nanoseconds;) {
        if (!reads) {
            value++;
            const u32 last = test.fenced && lane() == last_lane ? value - 1 : value;
            Scope::store_if(in_block, chunk, {pack(value, value), pack(value, last)});
            if (!test.fenced) continue;
            // Orders every lane's words before the last word. Pairs with the reader's acquire.
            __syncwarp();
            Scope::fence();
            if (lane() == 0) Scope::store(flag, value);
            // Orders the last word before the next round's stores.
            __syncwarp();
            continue;
        }
        // Orders the last word before the loads of the others, and pairs with the writer's fence. The
        // barrier converges the warp, so that the block is read in one load.
        const u32 acquired = test.fenced ? high_word(Scope::load_acquire(flag - 4)) : 0;
        __syncwarp();
        const Chunk seen = Scope::load_if(in_block, chunk);
        const u32 last = from_lane(last_lane, test.fenced ? acquired : high_word(seen.high));
        bool older = false;
        for (u32 word = narrow ? 2 : 0; word < 4; word++) older |= int(word_of(seen, word) - last) < 0;
        const bool broken = !all_lanes(!(in_block && older));
        if (last != value || broken) {
            samples++;
            violations += broken;
            value = last;
        }
    }
    if (reads && lane() == 0) {
        test.counts[0] = samples;
        test.counts[1] = violations;
    }
}
