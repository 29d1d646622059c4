// The codecs that send payload unchanged, and prove its arrival by a checksum or a sentinel. Each moves
// one tile, of ROWS rows of 512 B, with one warp. codecs.cuh describes the members that they share.

#pragma once

#include "codecs.cuh"

namespace dataflag::detail {

// Copies payload between the caller's buffer, registers and a slot's body. It proves nothing itself.
template <class Scope, u32 ROWS>
struct RawCodec {
    static constexpr u32 TILE_PAYLOAD = ROWS * ROW;

    struct Tile {
        Chunk rows[ROWS];
    };

    static DATAFLAG_FN u32 offset(u32 index, u32 r) { return (index * ROWS + r) * ROW + lane() * CHUNK; }
    static DATAFLAG_FN u32 tile_count(u32 len) { return div_ceil(len, ROWS * ROW); }

    static DATAFLAG_FN Tile copy_in(u32 index, const char* data, u32 len) {
        Tile tile{};
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            if (offset(index, r) < len) tile.rows[r] = at<Chunk>(data, offset(index, r));
        }
        return tile;
    }

    static DATAFLAG_FN void store(const Tile& tile, const Slot& slot, u32 index, u32 len) {
        // Converge the warp, so that each row is one store.
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            Scope::store_if(offset(index, r) < len, slot.body + offset(index, r), tile.rows[r]);
        }
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len) {
        store(copy_in(index, data, len), slot, index, len);
    }

    static DATAFLAG_FN void load(Tile& tile, const Slot& slot, u32 index, u32 len) {
        // Converge the warp, so that each row is one load.
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            tile.rows[r] = Scope::load_if(offset(index, r) < len, slot.body + offset(index, r));
        }
    }

    static DATAFLAG_FN void copy_out(const Tile& tile, const Slot&, u32 index, char* out, u32 len) {
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            if (offset(index, r) < len) at<Chunk>(out, offset(index, r)) = tile.rows[r];
        }
    }
};

using wire::slot::SENTINEL;

// Whether `word` is data: not the sentinel, and not the zero or all ones of blank memory.
DATAFLAG_FN bool has_arrived(u32 word) { return word != SENTINEL && word + 1 > 1; }

DATAFLAG_FN u32 word_of(Chunk chunk, u32 index) {
    const u64 value = index < 2 ? chunk.low : chunk.high;
    return index % 2 == 0 ? low_word(value) : high_word(value);
}

// The chunk whose words are `word(0)` to `word(3)`.
template <class Word>
DATAFLAG_FN Chunk chunk_of(Word word) {
    return {pack(word(0), word(1)), pack(word(2), word(3))};
}

// Clears the padding of a message's last word, if that is in `chunk`, which starts at `offset`.
DATAFLAG_FN Chunk zero_padded(Chunk chunk, u32 offset, u32 len) {
    const u32 kept = (1u << 8 * (len % 4)) - 1;
    const u32 last = len & ~3u;
    return chunk_of([&](u32 w) { return word_of(chunk, w) & (offset + 4 * w == last ? kept : ~0u); });
}

// The 64-bit checksum of a batch, which is 2 KiB of payload. Each word is mixed with its position and
// the epoch, so stale or misplaced words change the sum, and lanes can add their words in any order.
class BatchSum {
public:
    DATAFLAG_FN BatchSum(u32 epoch, u32 len) : seed_(fold(fold(wire::slot::CHECKSUM_SEED, epoch), 0)), len_(len) {}

    // Adds this lane's zero-padded chunk, which starts `offset` bytes into the message.
    DATAFLAG_FN void add(u32 offset, Chunk chunk) {
#pragma unroll
        for (u32 index = 0; index < 4; index++) {
            const u32 at = offset + 4 * index;
            const u64 mixed = mix(word_of(chunk, index), seed_ + at / 4 * KEY_STEP);
            if (at < len_) {
                low_ += low_word(mixed);
                high_ += high_word(mixed);
            }
        }
    }

    // The sum of a batch with no bytes, which proves the length.
    DATAFLAG_FN u64 empty() const { return finish(0, 0); }

    // The sum of what all lanes added.
    DATAFLAG_FN u64 total() const { return finish(sum_of_lanes(low_), sum_of_lanes(high_)); }

private:
    static constexpr u32 KEY_STEP = wire::slot::CHECKSUM_KEY_STEP;

    static DATAFLAG_FN u32 fold(u32 hash, u32 word) {
        const u32 mixed = (hash ^ word) * wire::header::FOLD_FACTOR;
        return mixed ^ mixed >> 15;
    }

    static DATAFLAG_FN u64 mix(u32 word, u32 key) {
        u32 x = word ^ key;
        x = (x ^ x >> 16) * wire::slot::CHECKSUM_MIX_1;
        x = ((x ^ x >> 15) + key) * wire::slot::CHECKSUM_MIX_2;
        const u32 y = x ^ x >> 16;
        return pack(y, y * x);
    }

    // Flips a bit of a word that would look as if it had not arrived.
    static DATAFLAG_FN u32 never_blank(u32 value) { return has_arrived(value) ? value : value ^ 1; }

    DATAFLAG_FN u64 finish(u32 low, u32 high) const {
        const u64 start = mix(len_, seed_ - KEY_STEP);
        return pack(never_blank(low_word(start) + low), never_blank(high_word(start) + high));
    }

    u32 seed_, len_;
    u32 low_ = 0, high_ = 0;
};

// Raw payload with a checksum for each tile, which is one batch. The slot's head holds the sum of no
// bytes, the length and the epoch (16 B), and then each batch's sum (8 B). No order is needed.
template <class Scope>
struct ChecksumCodec {
    static constexpr u32 ROWS = wire::slot::CHECKSUM_BATCH / ROW;
    using Raw = RawCodec<Scope, ROWS>;
    static constexpr u32 TILE_PAYLOAD = Raw::TILE_PAYLOAD;

    struct Tile {
        typename Raw::Tile raw;
        // Lane 0 holds the head's first 16 B. Lane 1 holds two sums, one of which is this tile's.
        Chunk table;
    };

    static DATAFLAG_FN u32 payload_len(u32 len) { return len; }
    static DATAFLAG_FN u32 tile_count(u32 len) { return Raw::tile_count(len); }
    static DATAFLAG_FN bool can_tear(const Slot&) { return false; }

    static DATAFLAG_FN u64 sum(const typename Raw::Tile& tile, u32 epoch, u32 index, u32 len) {
        BatchSum batch(epoch, len);
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            if ((index * ROWS + r) * ROW < len) {
                batch.add(Raw::offset(index, r), zero_padded(tile.rows[r], Raw::offset(index, r), len));
            }
        }
        return batch.total();
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len) {
        auto tile = Raw::copy_in(index, data, len);
        // Send the padding as zeros, because a receiver may sum the last word without clearing it.
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) tile.rows[r] = zero_padded(tile.rows[r], Raw::offset(index, r), len);
        Raw::store(tile, slot, index, len);
        const u64 total = sum(tile, slot.epoch, index, len);
        if (len != 0) Scope::store(slot.head + wire::slot::CHECKSUM_SUMS + 8 * index, total);
        const Chunk head{BatchSum(slot.epoch, len).empty(), pack(len, slot.epoch)};
        Scope::store_if(lane() == 0 && index == 0, slot.head, head);
    }

    static DATAFLAG_FN void load(Tile& tile, const Slot& slot, u32 index, u32 len) {
        const bool wanted = lane() == 1 || (lane() == 0 && index == 0);
        tile.table = Scope::load_if(wanted, slot.head + lane() * (1 + index / 2) * CHUNK);
        Raw::load(tile.raw, slot, index, len);
    }

    static DATAFLAG_FN bool proven(const Tile& tile, const Slot& slot, u32 index, u32 len) {
        u32 actual;
        if (index == 0 && !(head_arrived(tile, slot, actual) && actual == len)) return false;
        const u64 expected = from_lane(1, index % 2 == 0 ? tile.table.low : tile.table.high);
        return len == 0 || sum(tile.raw, slot.epoch, index, len) == expected;
    }

    static DATAFLAG_FN bool head_arrived(const Tile& tile, const Slot& slot, u32& len) {
        const u64 flag = from_lane(0, tile.table.high);
        len = low_word(flag);
        return high_word(flag) == slot.epoch &&
               from_lane(0, tile.table.low) == BatchSum(slot.epoch, len).empty();
    }

    static DATAFLAG_FN bool head_differs(const Tile& tile, const Slot& slot, u32 len) {
        u32 actual;
        return head_arrived(tile, slot, actual) && actual != len;
    }

    static DATAFLAG_FN void copy_out(const Tile& tile, const Slot& slot, u32 index, char* out, u32 len) {
        Raw::copy_out(tile.raw, slot, index, out, len);
    }
};

// Raw payload, written over memory that the receiver filled with SENTINEL. The receiver probes the last
// word of each unit, and a word that is data proves the whole unit. Payload may itself look like
// the sentinel, so probed words are XORed with a mask, chosen for each row so that none does.
// The slot's head is a table: the length word, then each row's mask.
template <class Scope, u32 ROWS>
struct SentinelCodec {
    static constexpr u32 LEN_MARK = wire::slot::SENTINEL_LEN_MARK;
    using Raw = RawCodec<Scope, ROWS>;
    static constexpr u32 TILE_PAYLOAD = Raw::TILE_PAYLOAD;

    struct Tile {
        typename Raw::Tile raw;
        // Lane 0 holds the length word, and lane r + 1 the mask of row r.
        u32 table;
    };

    static DATAFLAG_FN u32 payload_len(u32 len) { return len; }
    static DATAFLAG_FN u32 tile_count(u32 len) { return Raw::tile_count(len); }

    // A unit is the bytes that one probed word proves. A message's extent is its length in whole units.
    static DATAFLAG_FN u32 unit(const Slot& slot) { return slot.ordered ? ROW : slot.atomic; }
    static DATAFLAG_FN u32 extent(const Slot& slot, u32 len) { return align(len, unit(slot)); }
    static DATAFLAG_FN bool can_tear(const Slot& slot) { return unit(slot) > min_of(slot.atomic, Scope::WIDEST); }

    // Whether word `w` of this lane's chunks is the last of its unit.
    static DATAFLAG_FN bool probed(const Slot& slot, u32 w) {
        return ((lane() * CHUNK + 4 * w + 4) & (unit(slot) - 1)) == 0;
    }

    // Whether each probed word of `chunk`, which starts at `offset`, is data once XORed with `mask`.
    static DATAFLAG_FN bool probes_arrived(const Slot& slot, Chunk chunk, u32 offset, u32 len, u32 mask) {
        bool arrived = true;
#pragma unroll
        for (u32 w = 0; w < 4; w++) {
            const bool counts = probed(slot, w) & (offset + 4 * w < extent(slot, len));
            arrived &= !counts | has_arrived(word_of(chunk, w) ^ mask);
        }
        return arrived;
    }

    // XORs the probed words with `mask`, which both applies it and removes it.
    static DATAFLAG_FN Chunk masked(const Slot& slot, Chunk chunk, u32 mask) {
        return chunk_of([&](u32 w) { return word_of(chunk, w) ^ (probed(slot, w) ? mask : 0); });
    }

    // Whether this lane has an entry of the table for tile `index`.
    static DATAFLAG_FN bool in_table(u32 index, u32 len) {
        return lane() == 0 ? index == 0 : lane() <= ROWS && (index * ROWS + lane() - 1) * ROW < len;
    }

    static DATAFLAG_FN char* table(const Slot& slot, u32 index) { return slot.head + 4 * (index * ROWS + lane()); }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len) {
        auto tile = Raw::copy_in(index, data, len);
        auto first_pass = tile;
        const u32 end = extent(slot, len);
        u32 entry = len | LEN_MARK;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            // Find a mask. Each of a row's 128 words rules out one at most, so 129 tries are enough.
            const u32 offset = Raw::offset(index, r);
            u32 mask = wire::slot::SENTINEL_FIRST_MASK;
            while (!all_lanes(probes_arrived(slot, tile.rows[r], offset, len, mask))) mask++;
            if (lane() == r + 1) entry = mask;
            tile.rows[r] = masked(slot, tile.rows[r], mask);
            // Keep the sentinel beyond the extent, where the receiver does not put it back. If a unit
            // can tear, keep it in the probed words too: those follow the fence below.
            first_pass.rows[r] = chunk_of([&](u32 w) {
                const bool withheld = offset + 4 * w >= end || (can_tear(slot) && probed(slot, w));
                return withheld ? SENTINEL : word_of(tile.rows[r], w);
            });
        }
        Raw::store(first_pass, slot, index, end);
        if (in_table(index, len)) Scope::store(table(slot, index), entry);
        if (__builtin_expect(!can_tear(slot), 1)) return;
        // Orders every lane's payload before the probed words. Pairs with the receiver's fence between
        // probe and payload, which in a kernel is in finish_tile.
        __syncwarp();
        Scope::fence();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            const u32 offset = Raw::offset(index, r);
            if (probed(slot, 3) && offset < end) {
                Scope::store(slot.body + offset + 12, word_of(tile.rows[r], 3));
            }
        }
    }

    static DATAFLAG_FN void load(Tile& tile, const Slot& slot, u32 index, u32 len) {
        tile.table = in_table(index, len) ? Scope::load(table(slot, index)) : 0;
        Raw::load(tile.raw, slot, index, extent(slot, len));
    }

    static DATAFLAG_FN bool proven(const Tile& tile, const Slot& slot, u32 index, u32 len) {
        const bool entry = lane() == 0 ? tile.table == (len | LEN_MARK) : has_arrived(tile.table);
        bool arrived = entry | !in_table(index, len);
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            arrived &= probes_arrived(slot, tile.raw.rows[r], Raw::offset(index, r), len, 0);
        }
        return all_lanes(arrived);
    }

    static DATAFLAG_FN bool head_arrived(const Tile& tile, const Slot&, u32& len) {
        const u32 word = from_lane(0, tile.table);
        len = word ^ LEN_MARK;
        return has_arrived(word);
    }

    static DATAFLAG_FN bool head_differs(const Tile& tile, const Slot&, u32 len) {
        return !all_lanes((lane() != 0) | !has_arrived(tile.table) | (tile.table == (len | LEN_MARK)));
    }

    static DATAFLAG_FN void copy_out(const Tile& tile, const Slot& slot, u32 index, char* out, u32 len) {
        typename Raw::Tile plain;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            plain.rows[r] = masked(slot, tile.raw.rows[r], from_lane(r + 1, tile.table));
        }
        Raw::copy_out(plain, slot, index, out, len);
    }
};

}  // namespace dataflag::detail
