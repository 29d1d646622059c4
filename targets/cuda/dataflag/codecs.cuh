// What one warp writes, loads and proves at a time: a tile, of a few rows of 512 B.
//
// A proof is checked on the registers that are then delivered, so a poll that succeeds has already
// fetched the payload. Every codec answers the same questions about tile `index` of a message whose
// head announces `word`:
//
//     carried    the payload bytes in its tiles
//     tiles      how many there are. A message of up to PER_TILE bytes has one
//     write      sends one
//     fetch      loads one, proven or not. What lies beyond the message may be anything
//     proven     whether all of it has arrived and, for tile 0, whether the head says `word`
//     announced  what the head says, if it has arrived
//     differs    whether it has, and says something else than `word`
//     torn       whether one load can pair a new proof with old payload, so that it must be repeated
//     deliver    copies a proven one out

#pragma once

#include "warp.cuh"

namespace dataflag::detail {

// Where a message lies, and what its proofs must say.
struct Slot {
    char* head;
    char* body;
    u32 capacity;
    u32 epoch;
    // The direction's guarantees.
    u32 atomic;
    bool ordered;
};

// Set in the length word of an `auto` message whose payload is raw.
constexpr u32 RAW = 1u << 30;

// Blocks of SIZE bytes that end in FLAG bytes of flag. Under AUTO the first 64 B lie in the head,
// and blocks with RAW in their length word carry no payload.
template <u32 SIZE, u32 FLAG, bool AUTO, class Scope, u32 ROWS>
struct FlaggedCodec {
    static constexpr bool LL = SIZE == 8;
    static constexpr u32 PAYLOAD = SIZE - FLAG;
    static constexpr u32 LENGTH_BLOCKS = LL;
    static constexpr u32 LANES_PER_BLOCK = LL ? 1 : SIZE / CHUNK;
    static constexpr u32 ROW_PAYLOAD = ROW / SIZE * PAYLOAD;
    static constexpr u32 PER_TILE = ROWS * ROW_PAYLOAD - 4 * LENGTH_BLOCKS;

    struct Tile {
        Chunk rows[ROWS];
    };

    static DATAFLAG_FN u32 carried(u32 word) {
        return AUTO && (word & RAW) ? 0 : word;
    }

    // The message bytes that the blocks before chunk `lane` of `row` carry. An `ll` message's
    // length block lies at -4, which is beyond every length.
    static DATAFLAG_FN u32 offset(u32 row) {
        if (LL) return row * ROW_PAYLOAD + lane() * 8 - 4 * LENGTH_BLOCKS;
        return row * ROW_PAYLOAD + lane() / LANES_PER_BLOCK * PAYLOAD + inside();
    }

    // Where this lane's chunk starts in its block.
    static DATAFLAG_FN u32 inside() { return lane() % LANES_PER_BLOCK * CHUNK; }
    static DATAFLAG_FN bool holds_flag() { return LL || inside() == SIZE - CHUNK; }

    // Whether this lane's chunk of `row` is part of the message. The first block always is.
    static DATAFLAG_FN bool used(u32 row, u32 word) {
        return int(offset(row) - inside()) < int(most(carried(word), !LENGTH_BLOCKS));
    }

    static DATAFLAG_FN char* address(const Slot& slot, u32 row) {
        const u32 at = row * ROW + lane() * CHUNK;
        return (AUTO && at < 64 ? slot.head : slot.body) + at;
    }

    static DATAFLAG_FN u32 tiles(u32 word) {
        return div_ceil(carried(word) + 4 * LENGTH_BLOCKS, ROWS * ROW_PAYLOAD);
    }

    static DATAFLAG_FN bool torn(const Slot& slot) { return !LL && SIZE > least(slot.atomic, Scope::WIDEST); }

    static DATAFLAG_FN Chunk encode(u32 row, const char* data, u32 word, u32 epoch) {
        const u32 from = offset(row), len = carried(word);
        if (LL) {
            u32 a = LENGTH_BLOCKS && from == -4u ? word : 0, b = 0;
            if (from < len) a = at<u32>(data, from);
            if (from + 4 < len) b = at<u32>(data, from + 4);
            return {pair(a, epoch), pair(b, epoch)};
        }
        Chunk chunk{0, holds_flag() ? pair(word, epoch) : 0};
        if (inside() < PAYLOAD && from < len) chunk.low = at<u64>(data, from);
        if (inside() + 8 < PAYLOAD && from + 8 < len) chunk.high = at<u64>(data, from + 8);
        return chunk;
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 word) {
        // A block that is not atomic goes out with a blank epoch, which follows after a fence.
        const u32 epoch = torn(slot) ? 0 : slot.epoch;
        Tile tile;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) tile.rows[r] = encode(index * ROWS + r, data, word, epoch);
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 row = index * ROWS + r;
            Scope::store_if(used(row, word), address(slot, row), tile.rows[r]);
        }
        if (__builtin_expect(!torn(slot), 1)) return;
        __syncwarp();
        Scope::fence();
        for (u32 row = index * ROWS; row < (index + 1) * ROWS; row++) {
            if (holds_flag() && used(row, word)) Scope::store(address(slot, row) + 12, slot.epoch);
        }
    }

    static DATAFLAG_FN void fetch(Tile& tile, const Slot& slot, u32 index, u32 word) {
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 row = index * ROWS + r;
            tile.rows[r] = Scope::load_if(used(row, word), address(slot, row));
        }
    }

    static DATAFLAG_FN bool proven(const Tile& tile, const Slot& slot, u32 index, u32 word) {
        bool missing = LENGTH_BLOCKS && index == 0 && lane() == 0 && first(tile.rows[0].low) != word;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const Chunk chunk = tile.rows[r];
            const bool stale = (second(chunk.high) != slot.epoch) |
                               (LL ? second(chunk.low) != slot.epoch : first(chunk.high) != word);
            missing |= holds_flag() & used(index * ROWS + r, word) & stale;
        }
        return all_lanes(!missing);
    }

    static DATAFLAG_FN bool announced(const Tile& tile, const Slot& slot, u32& word) {
        const u64 flag = from_lane(LANES_PER_BLOCK - 1, LL ? tile.rows[0].low : tile.rows[0].high);
        word = first(flag);
        return second(flag) == slot.epoch;
    }

    static DATAFLAG_FN bool differs(const Tile& tile, const Slot& slot, u32 word) {
        const u64 flag = LL ? tile.rows[0].low : tile.rows[0].high;
        const bool head = (lane() == LANES_PER_BLOCK - 1) & (second(flag) == slot.epoch);
        return !all_lanes(!head | (first(flag) == word));
    }

    static DATAFLAG_FN void deliver(const Tile& tile, const Slot&, u32 index, char* out, u32 word) {
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 to = offset(index * ROWS + r), len = carried(word);
            const Chunk chunk = tile.rows[r];
            if (LL) {
                if (to < len) at<u32>(out, to) = first(chunk.low);
                if (to + 4 < len) at<u32>(out, to + 4) = first(chunk.high);
            } else {
                if (inside() < PAYLOAD && to < len) at<u64>(out, to) = chunk.low;
                if (inside() + 8 < PAYLOAD && to + 8 < len) at<u64>(out, to + 8) = chunk.high;
            }
        }
    }
};

}  // namespace dataflag::detail
