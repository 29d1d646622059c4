// The proofs of experts' rows. A row travels in pieces of 512 B, and a warp moves one piece, 16 B a lane.
//
// Each specialisation of Pieces has these members, where `active` says whether this lane's 16 B lie
// within the row, and all lanes make every call:
//
//     FENCED    whether pieces are proven by the step's call, and not each on its own
//     seal      the proof of a chunk, worked out once however many ranks get it
//     store     sends a piece
//     load      loads one, arrived or not
//     proven    whether this lane's part of a loaded piece has arrived. `polls` counts the tries
//     take      its payload. It also readies the place for the next piece

#pragma once

#include "protocols.cuh"
#include "steps.cuh"

namespace dataflag::detail {

// Where a step's pieces lie in an inbox: those with flags or sums, which are scrubbed, and raw ones.
struct PieceAreas {
    u32 proofs, raw, epoch;

    DATAFLAG_FN u32 raw_chunk(u32 piece) const { return raw + piece * gpu::PIECE_SIZE + lane() * CHUNK; }
    DATAFLAG_FN u32 flagged_chunk(u32 piece) const { return proofs + piece * 2 * gpu::PIECE_SIZE + lane() * CHUNK; }
    DATAFLAG_FN u32 summed(u32 piece) const { return proofs + piece * gpu::SUMMED_PIECE_SIZE; }
};

template <class Protocol, class Scope>
struct Pieces {
    static_assert(sizeof(Protocol) == 0, "experts take Ll, Checksum, Sentinel or Signal");
};

// The baseline: raw pieces, then a fence, a barrier and a flag for all of them.
template <class Scope>
struct Pieces<Signal, Scope> : PieceAreas {
    static constexpr bool FENCED = true;
    using Loaded = Chunk;

    DATAFLAG_FN u64 seal(bool, Chunk) const { return 0; }

    DATAFLAG_FN void store(bool active, char* inbox, u32 piece, Chunk chunk, u64) const {
        Scope::store_if(active, inbox + raw_chunk(piece), chunk);
    }

    DATAFLAG_FN Loaded load(bool active, const char* inbox, u32 piece) const {
        return Scope::load_or_zero(active, inbox + raw_chunk(piece));
    }

    DATAFLAG_FN bool proven(bool, const char*, u32, Loaded&, u32) const { return true; }
    DATAFLAG_FN Chunk take(bool, char*, u32, const Loaded& loaded) const { return loaded; }
};

// A flag beside every 4 B.
template <class Scope>
struct Pieces<Ll, Scope> : PieceAreas {
    static constexpr bool FENCED = false;

    struct Loaded {
        Chunk first, second;
    };

    DATAFLAG_FN u64 seal(bool, Chunk) const { return 0; }

    DATAFLAG_FN void store(bool active, char* inbox, u32 piece, Chunk chunk, u64) const {
        Scope::store_if(active, inbox + flagged_chunk(piece), with_flags(chunk.low, epoch));
        Scope::store_if(active, inbox + flagged_chunk(piece) + ROW, with_flags(chunk.high, epoch));
    }

    DATAFLAG_FN Loaded load(bool active, const char* inbox, u32 piece) const {
        const char* const from = inbox + flagged_chunk(piece);
        return {Scope::load_or_zero(active, from), Scope::load_or_zero(active, from + ROW)};
    }

    DATAFLAG_FN bool proven(bool active, const char*, u32, Loaded& loaded, u32) const {
        return !active | (has_flags(loaded.first, epoch) & has_flags(loaded.second, epoch));
    }

    DATAFLAG_FN Chunk take(bool, char*, u32, const Loaded& loaded) const {
        return {without_flags(loaded.first), without_flags(loaded.second)};
    }
};

// Raw pieces over memory that the receiver presets to a sentinel. A chunk that holds the sentinel itself
// is sent with flags instead, where the receiver looks now and then.
template <class Scope>
struct Pieces<Sentinel, Scope> : PieceAreas {
    static constexpr bool FENCED = false;
    using Loaded = Chunk;

    DATAFLAG_FN u64 seal(bool, Chunk) const { return 0; }

    DATAFLAG_FN void store(bool active, char* inbox, u32 piece, Chunk chunk, u64) const {
        Scope::store_if(active & is_data(chunk), inbox + raw_chunk(piece), chunk);
        if (__builtin_expect(active & !is_data(chunk), 0)) flagged().store(true, inbox, piece, chunk, 0);
    }

    DATAFLAG_FN Loaded load(bool active, const char* inbox, u32 piece) const {
        return Scope::load_or_zero(active, inbox + raw_chunk(piece));
    }

    DATAFLAG_FN bool proven(bool active, const char* inbox, u32 piece, Loaded& loaded, u32 polls) const {
        const bool arrived = !active | is_data(loaded);
        if (__builtin_expect(polls % 16 != 0 || arrived, 1)) return arrived;
        auto escaped = flagged().load(true, inbox, piece);
        loaded = flagged().take(true, nullptr, piece, escaped);
        return flagged().proven(true, inbox, piece, escaped, polls);
    }

    DATAFLAG_FN Chunk take(bool active, char* inbox, u32 piece, const Loaded& loaded) const {
        Scope::store_if(active, inbox + raw_chunk(piece), {PRESET, PRESET});
        return loaded;
    }

private:
    static constexpr u64 PRESET = u64(SENTINEL) << 32 | SENTINEL;
    static DATAFLAG_FN bool is_data(Chunk chunk) { return (chunk.low != PRESET) & (chunk.high != PRESET); }
    DATAFLAG_FN Pieces<Ll, Scope> flagged() const { return {{proofs, raw, epoch}}; }
};

// Raw pieces, each followed by a checksum of its bytes and the epoch.
template <class Scope>
struct Pieces<Checksum, Scope> : PieceAreas {
    static constexpr bool FENCED = false;

    struct Loaded {
        Chunk chunk;
        u64 sum;
    };

    DATAFLAG_FN u64 seal(bool active, Chunk chunk) const {
        BatchSum sum(epoch, ROW);
        sum.add(active ? lane() * CHUNK : ROW, chunk);
        return sum.total();
    }

    // Lane 0 is active in every piece that is sent.
    DATAFLAG_FN void store(bool active, char* inbox, u32 piece, Chunk chunk, u64 sum) const {
        Scope::store_if(active, inbox + summed(piece) + lane() * CHUNK, chunk);
        Scope::store_if(active & (lane() == 0), inbox + summed(piece) + ROW, {sum, 0});
    }

    DATAFLAG_FN Loaded load(bool active, const char* inbox, u32 piece) const {
        const char* const from = inbox + summed(piece);
        return {Scope::load_or_zero(active, from + lane() * CHUNK), Scope::load_or_zero(active, from + ROW).low};
    }

    DATAFLAG_FN bool proven(bool active, const char*, u32, Loaded& loaded, u32) const {
        return (seal(active, loaded.chunk) == loaded.sum) | !active;
    }

    DATAFLAG_FN Chunk take(bool, char*, u32, const Loaded& loaded) const { return loaded.chunk; }
};

// The pieces of every row that one worker warp moves. A channel carries the same few pieces of every row,
// so skewed routing loads all channels alike. Its warps divide those pieces, and then the rows.
struct Share {
    // The channel's pieces, this warp's first among them, and the step to its next.
    u32 pieces, first_piece, warps;
    // Its first row, and the step to its next.
    u32 first_row, row_step;
    // Where the channel's pieces start in a row, and the row's length.
    u32 start, row_size;

    DATAFLAG_FN Share(u32 channel, u32 most_pieces, u32 row_size, u32 workers)
        : warps(workers / LANES), start(channel * most_pieces * ROW), row_size(row_size) {
        const u32 warp = from_lane(0, threadIdx.x / LANES);
        pieces = min_of(most_pieces, div_ceil(row_size - min_of(row_size, start), ROW));
        first_row = warp / most_pieces;
        row_step = max_of(1, warps / most_pieces);
        first_piece = warp < warps && first_row < row_step ? warp - first_row * most_pieces : pieces;
    }

    // Calls `visit` with each piece, the offset of this lane's chunk in a row, and whether that is in the row.
    template <class Visit>
    DATAFLAG_FN void for_each_piece(Visit visit) const {
#pragma unroll 1
        for (u32 piece = first_piece; piece < pieces; piece += warps) {
            const u32 offset = start + piece * ROW + lane() * CHUNK;
            visit(piece, offset, offset < row_size);
        }
    }
};

}  // namespace dataflag::detail
