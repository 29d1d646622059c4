// The codecs whose payload is raw. codecs.cuh says what every codec answers.

#pragma once

#include "codecs.cuh"

namespace dataflag::detail {

// Payload as it is, which something else proves.
template <class Scope, u32 ROWS>
struct RawCodec {
    static constexpr u32 PER_TILE = ROWS * ROW;

    struct Tile {
        Chunk rows[ROWS];
    };

    static DATAFLAG_FN u32 offset(u32 index, u32 r) {
        return (index * ROWS + r) * ROW + lane() * CHUNK;
    }

    static DATAFLAG_FN u32 tiles(u32 len) { return div_ceil(len, ROWS * ROW); }

    static DATAFLAG_FN Tile take(u32 index, const char* data, u32 len) {
        Tile tile{};
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            if (offset(index, r) < len) tile.rows[r] = at<Chunk>(data, offset(index, r));
        }
        return tile;
    }

    static DATAFLAG_FN void put(const Tile& tile, const Slot& slot, u32 index, u32 len) {
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            Scope::store_if(offset(index, r) < len, slot.body + offset(index, r), tile.rows[r]);
        }
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len) {
        put(take(index, data, len), slot, index, len);
    }

    static DATAFLAG_FN void fetch(Tile& tile, const Slot& slot, u32 index, u32 len) {
        __syncwarp();
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            tile.rows[r] = Scope::load_if(offset(index, r) < len, slot.body + offset(index, r));
        }
    }

    static DATAFLAG_FN void deliver(const Tile& tile, const Slot&, u32 index, char* out, u32 len) {
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            if (offset(index, r) < len) at<Chunk>(out, offset(index, r)) = tile.rows[r];
        }
    }
};

constexpr u32 SENTINEL = 0xFFF7DA7Au;

DATAFLAG_FN bool has_arrived(u32 word) { return word != SENTINEL && word + 1 > 1; }

DATAFLAG_FN u32 word_of(Chunk chunk, u32 index) {
    const u64 half = index < 2 ? chunk.low : chunk.high;
    return index % 2 == 0 ? first(half) : second(half);
}

// The chunk whose words are `word(0)` to `word(3)`.
template <class Word>
DATAFLAG_FN Chunk chunk_of(Word word) {
    return {pair(word(0), word(1)), pair(word(2), word(3))};
}

// A chunk that starts `offset` bytes into a message of `len`, with its last word padded with zeros.
DATAFLAG_FN Chunk trimmed(Chunk chunk, u32 offset, u32 len) {
    const u32 kept = (1u << 8 * (len % 4)) - 1, last = len & ~3u;
    return chunk_of([&](u32 w) { return word_of(chunk, w) & (offset + 4 * w == last ? kept : ~0u); });
}

// The 64-bit sum of a batch: per-word mixes, keyed by position and epoch.
class Batch {
public:
    DATAFLAG_FN Batch(u32 epoch, u32 len) : seed_(fold(fold(0x64666C67u, epoch), 0)), len_(len) {}

    // Adds this lane's trimmed chunk, which starts `offset` bytes into the message.
    DATAFLAG_FN void add(u32 offset, Chunk chunk) {
#pragma unroll
        for (u32 index = 0; index < 4; index++) {
            const u32 at = offset + 4 * index;
            const u64 share = mix(word_of(chunk, index), seed_ + at / 4 * KEY_STEP);
            if (at < len_) low_ += first(share), high_ += second(share);
        }
    }

    // The sum of a batch with no bytes, which proves the length.
    DATAFLAG_FN u64 empty() const { return finish(0, 0); }

    // The sum of what all lanes added.
    DATAFLAG_FN u64 total() const { return finish(sum_of_lanes(low_), sum_of_lanes(high_)); }

private:
    static constexpr u32 KEY_STEP = 0x9E3779B1u;

    static DATAFLAG_FN u32 fold(u32 hash, u32 word) {
        const u32 mixed = (hash ^ word) * 0x9E3779B1u;
        return mixed ^ mixed >> 15;
    }

    static DATAFLAG_FN u64 mix(u32 word, u32 key) {
        u32 x = word ^ key;
        x = (x ^ x >> 16) * 0x85EBCA6Bu;
        x = ((x ^ x >> 15) + key) * 0xC2B2AE35u;
        const u32 y = x ^ x >> 16;
        return pair(y, y * x);
    }

    static DATAFLAG_FN u32 visible(u32 half) { return has_arrived(half) ? half : half ^ 1; }

    DATAFLAG_FN u64 finish(u32 low, u32 high) const {
        const u64 start = mix(len_, seed_ - KEY_STEP);
        return pair(visible(first(start) + low), visible(second(start) + high));
    }

    u32 seed_, len_;
    u32 low_ = 0, high_ = 0;
};

// Raw payload, and a sum of each 2 KiB. The head is the empty sum, length, epoch, and those sums.
template <class Scope>
struct ChecksumCodec {
    static constexpr u32 ROWS = 4;
    using Raw = RawCodec<Scope, ROWS>;
    static constexpr u32 PER_TILE = Raw::PER_TILE;

    struct Tile {
        typename Raw::Tile raw;
        // The head's start in lane 0, and the pair of sums that has this tile's in lane 1.
        Chunk table;
    };

    static DATAFLAG_FN u32 carried(u32 len) { return len; }
    static DATAFLAG_FN u32 tiles(u32 len) { return Raw::tiles(len); }
    static DATAFLAG_FN bool torn(const Slot&) { return false; }

    static DATAFLAG_FN u64 sum(const typename Raw::Tile& tile, u32 epoch, u32 index, u32 len) {
        Batch batch(epoch, len);
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            if ((index * ROWS + r) * ROW < len) {
                batch.add(Raw::offset(index, r), trimmed(tile.rows[r], Raw::offset(index, r), len));
            }
        }
        return batch.total();
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len) {
        auto tile = Raw::take(index, data, len);
        // A receiver may sum the last word as it finds it.
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) tile.rows[r] = trimmed(tile.rows[r], Raw::offset(index, r), len);
        Raw::put(tile, slot, index, len);
        const u64 total = sum(tile, slot.epoch, index, len);
        if (len != 0) Scope::store(slot.head + CHUNK + 8 * index, total);
        const Chunk head{Batch(slot.epoch, len).empty(), pair(len, slot.epoch)};
        Scope::store_if(lane() == 0 && index == 0, slot.head, head);
    }

    static DATAFLAG_FN void fetch(Tile& tile, const Slot& slot, u32 index, u32 len) {
        const bool wanted = lane() == 1 || (lane() == 0 && index == 0);
        tile.table = Scope::load_if(wanted, slot.head + lane() * (1 + index / 2) * CHUNK);
        Raw::fetch(tile.raw, slot, index, len);
    }

    static DATAFLAG_FN bool proven(const Tile& tile, const Slot& slot, u32 index, u32 len) {
        u32 said;
        if (index == 0 && !(announced(tile, slot, said) && said == len)) return false;
        const u64 expected = from_lane(1, index % 2 == 0 ? tile.table.low : tile.table.high);
        return len == 0 || sum(tile.raw, slot.epoch, index, len) == expected;
    }

    static DATAFLAG_FN bool announced(const Tile& tile, const Slot& slot, u32& len) {
        const u64 flag = from_lane(0, tile.table.high);
        len = first(flag);
        return second(flag) == slot.epoch &&
               from_lane(0, tile.table.low) == Batch(slot.epoch, len).empty();
    }

    static DATAFLAG_FN bool differs(const Tile& tile, const Slot& slot, u32 len) {
        u32 said;
        return announced(tile, slot, said) && said != len;
    }

    static DATAFLAG_FN void deliver(const Tile& tile, const Slot& slot, u32 index, char* out, u32 len) {
        Raw::deliver(tile.raw, slot, index, out, len);
    }
};

// Raw rows over preset memory. The head is the length, then the mask that escapes each row.
template <class Scope, u32 ROWS>
struct SentinelCodec {
    static constexpr u32 LEN_MARK = 1u << 30;
    static constexpr u32 FIRST_MASK = 0x5A5A5A00u;
    using Raw = RawCodec<Scope, ROWS>;
    static constexpr u32 PER_TILE = Raw::PER_TILE;

    struct Tile {
        typename Raw::Tile raw;
        // The length word in lane 0, and the mask of each row in the lanes after it.
        u32 table;
    };

    static DATAFLAG_FN u32 carried(u32 len) { return len; }
    static DATAFLAG_FN u32 tiles(u32 len) { return Raw::tiles(len); }

    // The bytes that one probed word proves, and those that a message of `len` bytes covers.
    static DATAFLAG_FN u32 unit(const Slot& slot) { return slot.ordered ? ROW : slot.atomic; }
    static DATAFLAG_FN u32 extent(const Slot& slot, u32 len) { return align(len, unit(slot)); }
    static DATAFLAG_FN bool torn(const Slot& slot) { return unit(slot) > least(slot.atomic, Scope::WIDEST); }

    // Whether word `w` of this lane's chunks is the last of its unit.
    static DATAFLAG_FN bool probed(const Slot& slot, u32 w) {
        return ((lane() * CHUNK + 4 * w + 4) & (unit(slot) - 1)) == 0;
    }

    // Whether every probed word of a row, whose chunk here starts at `offset`, holds data.
    static DATAFLAG_FN bool shows(const Slot& slot, Chunk chunk, u32 offset, u32 len, u32 mask) {
        bool fine = true;
#pragma unroll
        for (u32 w = 0; w < 4; w++) {
            const bool counts = probed(slot, w) & (offset + 4 * w < extent(slot, len));
            fine &= !counts | has_arrived(word_of(chunk, w) ^ mask);
        }
        return fine;
    }

    static DATAFLAG_FN Chunk masked(const Slot& slot, Chunk chunk, u32 mask) {
        return chunk_of([&](u32 w) { return word_of(chunk, w) ^ (probed(slot, w) ? mask : 0); });
    }

    static DATAFLAG_FN bool in_table(u32 index, u32 len) {
        return lane() == 0 ? index == 0 : lane() <= ROWS && (index * ROWS + lane() - 1) * ROW < len;
    }

    static DATAFLAG_FN char* table(const Slot& slot, u32 index) {
        return slot.head + 4 * (index * ROWS + lane());
    }

    static DATAFLAG_FN void write(const Slot& slot, u32 index, const char* data, u32 len) {
        auto tile = Raw::take(index, data, len), early = tile;
        const u32 end = extent(slot, len);
        u32 entry = len | LEN_MARK;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            // A word rules out one mask at most, so one of the first 129 is free.
            const u32 offset = Raw::offset(index, r);
            u32 mask = FIRST_MASK;
            while (!all_lanes(shows(slot, tile.rows[r], offset, len, mask))) mask++;
            if (lane() == r + 1) entry = mask;
            tile.rows[r] = masked(slot, tile.rows[r], mask);
            // The receiver restores nothing beyond the extent, so that keeps the sentinel.
            early.rows[r] = chunk_of([&](u32 w) {
                const bool held = offset + 4 * w >= end || (torn(slot) && probed(slot, w));
                return held ? SENTINEL : word_of(tile.rows[r], w);
            });
        }
        Raw::put(early, slot, index, end);
        if (in_table(index, len)) Scope::store(table(slot, index), entry);
        if (__builtin_expect(!torn(slot), 1)) return;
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

    static DATAFLAG_FN void fetch(Tile& tile, const Slot& slot, u32 index, u32 len) {
        tile.table = in_table(index, len) ? Scope::load(table(slot, index)) : 0;
        Raw::fetch(tile.raw, slot, index, extent(slot, len));
    }

    static DATAFLAG_FN bool proven(const Tile& tile, const Slot& slot, u32 index, u32 len) {
        const bool entry = lane() == 0 ? tile.table == (len | LEN_MARK) : has_arrived(tile.table);
        bool fine = entry | !in_table(index, len);
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            fine &= shows(slot, tile.raw.rows[r], Raw::offset(index, r), len, 0);
        }
        return all_lanes(fine);
    }

    static DATAFLAG_FN bool announced(const Tile& tile, const Slot&, u32& len) {
        const u32 word = from_lane(0, tile.table);
        len = word ^ LEN_MARK;
        return has_arrived(word);
    }

    static DATAFLAG_FN bool differs(const Tile& tile, const Slot&, u32 len) {
        return !all_lanes((lane() != 0) | !has_arrived(tile.table) | (tile.table == (len | LEN_MARK)));
    }

    static DATAFLAG_FN void deliver(const Tile& tile, const Slot& slot, u32 index, char* out, u32 len) {
        typename Raw::Tile plain;
#pragma unroll
        for (u32 r = 0; r < ROWS; r++) {
            plain.rows[r] = masked(slot, tile.raw.rows[r], from_lane(r + 1, tile.table));
        }
        Raw::deliver(plain, slot, index, out, len);
    }
};

}  // namespace dataflag::detail
