// Codecs: how one warp writes, loads and checks a tile, which is a few rows of 512 B of a message.
//
// A proof is what shows that bytes have arrived whole: a flag, a checksum, or a word that is no longer
// the sentinel. It is checked on the registers that are then copied out, so a poll that succeeds has
// already loaded the payload. A message starts with a length word, `len_word`: its length, and under
// Auto perhaps the RAW bit. Every codec has these members, where `index` numbers the tile:
//
//     payload_len   the payload bytes in the message's tiles
//     tile_count    how many tiles there are. A message of up to TILE_PAYLOAD bytes has one
//     write         sends one tile
//     load          loads one, arrived or not. Lanes beyond the message's end hold garbage
//     proven        whether all of a loaded tile has arrived and, in tile 0, `len_word` is right
//     head_arrived  whether tile 0's length word has arrived. If so, it sets `len_word` to it
//     head_differs  whether it has arrived and is not `len_word`
//     can_tear      whether an access can pair a new proof with old payload, so that fences are needed
//     copy_out      copies a proven tile's payload to the caller's buffer

#pragma once

#include "warp.cuh"

namespace dataflag::detail {

// One message's place in a ring. The body holds the payload, and the head any proofs kept apart.
struct Slot {
    char* head;
    char* body;
    u32 capacity;
    u32 epoch;
    // The direction's guarantees: the bytes that arrive whole, and whether writes arrive in order.
    u32 atomic;
    bool ordered;
};

// Set in the length word of an `auto` message whose payload is raw.
constexpr u32 RAW = wire::slot::AUTO_RAW;

// Blocks of SIZE bytes that end in FLAG bytes of flag, whose last 8 B are the length word and the epoch.
// An `ll` block is 4 B of payload and the epoch, so there an extra first block carries the length word.
// With IN_AUTO the first 64 B lie in the slot's head, and a RAW message's blocks carry no payload.
template <u32 SIZE, u32 FLAG, bool IN_AUTO, class Scope, u32 ROWS>
struct FlaggedCodec {
    static constexpr bool LL = SIZE == 8;
    static constexpr u32 PAYLOAD = SIZE - FLAG;
    static constexpr u32 LENGTH_BLOCKS = LL;
    static constexpr u32 LANES_PER_BLOCK = LL ? 1 : SIZE / CHUNK;
    static constexpr u32 ROW_PAYLOAD = ROW / SIZE * PAYLOAD;
    static constexpr u32 TILE_PAYLOAD = ROWS * ROW_PAYLOAD - 4 * LENGTH_BLOCKS;

    struct Tile {
        Chunk rows[ROWS];
    };

    static DATAFLAG_FN u32 payload_len(u32 len_word) { return IN_AUTO && (len_word & RAW) ? 0 : len_word; }

    // The offset in the payload of this lane's chunk of `row`. That of `ll`'s length block is -4,
    // which as an unsigned number is beyond every length, so it is never copied as payload.
    static DATAFLAG_FN u32 offset(u32 row) {
        if (LL) return row * ROW_PAYLOAD + lane() * 8 - 4 * LENGTH_BLOCKS;
        return row * ROW_PAYLOAD + lane() / LANES_PER_BLOCK * PAYLOAD + offset_in_block();
    }

    static DATAFLAG_FN u32 offset_in_block() { return lane() % LANES_PER_BLOCK * CHUNK; }
    static DATAFLAG_FN bool holds_flag() { return LL || offset_in_block() == SIZE - CHUNK; }

    // Whether this lane's chunk of `row` is part of the message. The first block always is.
    static DATAFLAG_FN bool in_message(u32 row, u32 len_word) {
        return int(offset(row) - offset_in_block()) < int(max_of(payload_len(len_word), !LENGTH_BLOCKS));
    }

    static DATAFLAG_FN char* address(const Slot& slot, u32 row) {
        const u32 at = row * ROW + lane() * CHUNK;
        return (IN_AUTO && at < wire::slot::AUTO_HEAD_SIZE ? slot.head : slot.body) + at;
    }

    static DATAFLAG_FN u32 tile_count(u32 len_word) {
        return div_ceil(payload_len(len_word) + 4 * LENGTH_BLOCKS, ROWS * ROW_PAYLOAD);
    }

    static DATAFLAG_FN bool can_tear(const Slot& slot) { return !LL && SIZE > min_of(slot.atomic, Scope::WIDEST); }

    // Builds this lane's 16 B of `row`, as they go on the wire.
    static DATAFLAG_FN Chunk encode(u32 row, const char* data, u32 len_word, u32 epoch) {
        const u32 from = offset(row);
        const u32 len = payload_len(len_word);
        if (LL) {
            u32 a = LENGTH_BLOCKS && from == -4u ? len_word : 0, b = 0;
            if (from < len) a = at<u32>(data, from);
            if (from + 4 < len) b = at<u32>(data, from + 4);
            return {pack(a, epoch), pack(b, epoch)};
        }
        Chunk chunk{0, holds_flag() ? pack(len_word, epoch) : 0};
        if (offset_in_block() < PAYLOAD && from < len) chunk.low = at<u64>(data, from);
        if (offset_in_block() + 8 < PAYLOAD && from + 8 < len) chunk.high = at<u64>(data, from + 8);
        return chunk;
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len_word) {
        // A block that can tear is first written with an epoch of 0. The real one follows a fence.
        const u32 epoch = can_tear(slot) ? 0 : slot.epoch;
        Tile tile;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) tile.rows[r] = encode(index * ROWS + r, data, len_word, epoch);
        // Converge the warp, so that each row is one store and its blocks arrive whole.
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 row = index * ROWS + r;
            Scope::store_if(in_message(row, len_word), address(slot, row), tile.rows[r]);
        }
        if (__builtin_expect(!can_tear(slot), 1)) return;
        // Orders every lane's payload before the epochs. Pairs with the receiver's fence between flag
        // and payload, which in a kernel is in finish_tile.
        __syncwarp();
        Scope::fence();
        for (u32 row = index * ROWS; row < (index + 1) * ROWS; row++) {
            if (holds_flag() && in_message(row, len_word)) Scope::store(address(slot, row) + 12, slot.epoch);
        }
    }

    static DATAFLAG_FN void load(Tile& tile, const Slot& slot, u32 index, u32 len_word) {
        // Converge the warp, so that each row is one load and sees its blocks whole.
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 row = index * ROWS + r;
            tile.rows[r] = Scope::load_if(in_message(row, len_word), address(slot, row));
        }
    }

    // `&` and `|` stand for `&&` and `||` here and below, to keep branches out of the polling loop.
    static DATAFLAG_FN bool proven(const Tile& tile, const Slot& slot, u32 index, u32 len_word) {
        bool missing = LENGTH_BLOCKS && index == 0 && lane() == 0 && low_word(tile.rows[0].low) != len_word;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const Chunk chunk = tile.rows[r];
            const bool stale = (high_word(chunk.high) != slot.epoch) |
                               (LL ? high_word(chunk.low) != slot.epoch : low_word(chunk.high) != len_word);
            missing |= holds_flag() & in_message(index * ROWS + r, len_word) & stale;
        }
        return all_lanes(!missing);
    }

    static DATAFLAG_FN bool head_arrived(const Tile& tile, const Slot& slot, u32& len_word) {
        const u64 flag = from_lane(LANES_PER_BLOCK - 1, LL ? tile.rows[0].low : tile.rows[0].high);
        len_word = low_word(flag);
        return high_word(flag) == slot.epoch;
    }

    static DATAFLAG_FN bool head_differs(const Tile& tile, const Slot& slot, u32 len_word) {
        const u64 flag = LL ? tile.rows[0].low : tile.rows[0].high;
        const bool head = (lane() == LANES_PER_BLOCK - 1) & (high_word(flag) == slot.epoch);
        return !all_lanes(!head | (low_word(flag) == len_word));
    }

    static DATAFLAG_FN void copy_out(const Tile& tile, const Slot&, u32 index, char* out, u32 len_word) {
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 to = offset(index * ROWS + r);
            const u32 len = payload_len(len_word);
            const Chunk chunk = tile.rows[r];
            if (LL) {
                if (to < len) at<u32>(out, to) = low_word(chunk.low);
                if (to + 4 < len) at<u32>(out, to + 4) = low_word(chunk.high);
            } else {
                if (offset_in_block() < PAYLOAD && to < len) at<u64>(out, to) = chunk.low;
                if (offset_in_block() + 8 < PAYLOAD && to + 8 < len) at<u64>(out, to + 8) = chunk.high;
            }
        }
    }
};

}  // namespace dataflag::detail
