// Moves a whole message with a codec, in tiles of a few rows of 512 B. Protocols are built from these.
//
// The fast path is inlined, and serves one warp with a message of one tile that needs no fence. The slow
// path is a call, and serves everything. `len_word` is a message's length, perhaps with Auto's RAW bit.

#pragma once

#include "raw.cuh"

namespace dataflag::detail {

// The bytes of one slot's head and body.
struct Strides {
    u32 head, body;
};

// Writes `word` over `len` bytes, rounded up to chunks.
template <class Plan>
DATAFLAG_FN void fill(char* to, u32 len, u32 word) {
    using Team = typename Plan::Team;
    for (u32 at = Team::thread() * CHUNK; at < len; at += Team::warps() * ROW) {
        Plan::Scope::store_if(true, to + at, {pack(word, word), pack(word, word)});
    }
}

// Writes a message. The team's warps write its tiles in turn, and even an empty message has tile 0.
template <class Codec, class Team>
DATAFLAG_FN void write_tiles(const Slot& slot, const char* data, u32 len_word) {
    if (Team::warp() == 0) Codec::write(slot, 0, data, len_word);
    const u32 tiles = Codec::tile_count(len_word);
#pragma unroll 1
    for (u32 index = Team::warp() == 0 ? Team::warps() : Team::warp(); index < tiles;
         index += Team::warps()) {
        Codec::write(slot, index, data, len_word);
    }
}

// Copies a proven tile out. If the load that proved it could tear, loads the payload again first.
template <class Codec, class Scope>
DATAFLAG_FN void finish_tile(typename Codec::Tile& tile, const Slot& slot, u32 index, char* out, u32 len_word) {
    if (__builtin_expect(Codec::can_tear(slot), 0)) {
        // Orders the load of the proof before the new load of the payload. Pairs with the sender's
        // fence between payload and proof, which in a kernel is in Codec::write.
        Scope::fence();
        Codec::load(tile, slot, index, len_word);
    }
    Codec::copy_out(tile, slot, index, out, len_word);
}

// Waits for a message and copies it out. The first warp reads tile 0, then all warps share the rest.
//
// The length is unknown until tile 0 arrives, and a second trip to memory costs as much as the first.
// So `len_word` comes in as a guess, each poll loads that much, and it goes out as the real length word.
template <class Protocol, class Codec, class Plan, class Wait>
DATAFLAG_FN Status read_tiles(const Slot& slot, char* out, u32 room, u32& len_word, Wait& wait) {
    using Team = typename Plan::Team;
    using Scope = typename Plan::Scope;
    typename Codec::Tile tile;
    Status status = Status::Ok;
    if (Team::warp() == 0) {
        do {
            Codec::load(tile, slot, 0, len_word);
            if (Codec::proven(tile, slot, 0, len_word)) break;
            u32 actual;
            if (Codec::head_arrived(tile, slot, actual) && actual != len_word) {
                if (!Protocol::fits(slot, actual)) {
                    status = Status::Corrupt;
                    break;
                }
                // The guess was wrong. If it was long enough, this poll has loaded the tile all the same.
                const bool covered = Codec::payload_len(actual) <= Codec::payload_len(len_word);
                len_word = actual;
                if (covered && Codec::proven(tile, slot, 0, len_word)) break;
            }
        } while ((status = wait.pause()) == Status::Ok);
        if (status == Status::Ok && Protocol::length(len_word) > room) status = Status::TooLong;
        if (status == Status::Ok) finish_tile<Codec, Scope>(tile, slot, 0, out, len_word);
    }
    const u64 head = Team::broadcast(pack(u32(status), len_word));
    status = Status(low_word(head));
    len_word = high_word(head);
    if (status != Status::Ok) return status;

    const u32 tiles = Codec::tile_count(len_word);
#pragma unroll 1
    for (u32 index = 1 + Team::warp(); index < tiles && status == Status::Ok; index += Team::warps()) {
        do {
            Codec::load(tile, slot, index, len_word);
        } while (!Codec::proven(tile, slot, index, len_word) && (status = wait.pause()) == Status::Ok);
        if (status == Status::Ok) finish_tile<Codec, Scope>(tile, slot, index, out, len_word);
    }
    return Team::any_failure(status);
}

// The fast path's read: polls a few times for a message shorter than `limit`, guessing `len_word`.
// Returns false, for the slow path to take over, if none came or it is longer than the guess.
template <class Protocol, class Codec>
DATAFLAG_FN bool read_one_tile(const Slot& slot, char* out, u32 limit, u32& len_word, PollDelay& delay) {
    if (len_word >= limit) return false;
    __builtin_assume(!Codec::can_tear(slot) && len_word < RAW);
    typename Codec::Tile tile;
    bool arrived;
#pragma unroll 1
    do {
        Codec::load(tile, slot, 0, len_word);
        arrived = Codec::proven(tile, slot, 0, len_word);
    } while (!(arrived | Codec::head_differs(tile, slot, len_word)) && delay.try_again());
    if (__builtin_expect(!arrived, 0)) {
        u32 actual;
        if (!Codec::head_arrived(tile, slot, actual) || !Protocol::fits(slot, actual)) return false;
        const bool covered = actual < len_word;
        len_word = actual;
        if (!covered || !Codec::proven(tile, slot, 0, len_word)) return false;
    }
    Codec::copy_out(tile, slot, 0, out, len_word);
    return true;
}

// Copies out raw payload whose flag the team has already acquired.
template <class Plan>
DATAFLAG_FN void read_raw(const Slot& slot, char* out, u32 len) {
    using Team = typename Plan::Team;
    using Raw = RawCodec<typename Plan::Scope, Plan::ROWS>;
#pragma unroll 1
    for (u32 index = Team::warp(); index < Raw::tile_count(len); index += Team::warps()) {
        typename Raw::Tile tile;
        Raw::load(tile, slot, index, len);
        Raw::copy_out(tile, slot, index, out, len);
    }
    // Orders every warp's writes to `out` before the caller's reads of it.
    Team::sync();
}

// The slow path's write and read. They are not inlined, so the fast path keeps its registers.
template <class Protocol, class Plan>
__device__ __noinline__ void write_slow(Slot slot, const char* data, u32 len) {
    Protocol::template write<Plan>(slot, data, len);
}

struct ReadResult {
    Status status;
    u32 len_word;
};

template <class Protocol, class Plan, class Check>
__device__ __noinline__ ReadResult read_slow_call(Slot slot, char* out, u32 room, u32 len_word, Check check,
                                                  Timeout timeout) {
    Wait<Check> wait(check, timeout);
    const Status status = Protocol::template read<Plan>(slot, out, room, len_word, wait);
    return {status, len_word};
}

// The shuffles tell the compiler that all lanes hold the same result, so later branches cannot diverge.
template <class Protocol, class Plan, class Check>
DATAFLAG_FN ReadResult read_slow(Slot slot, char* out, u32 room, u32 len_word, Check check, Timeout timeout) {
    const ReadResult result = read_slow_call<Protocol, Plan>(slot, out, room, len_word, check, timeout);
    return {Status(from_lane(0, u32(result.status))), from_lane(0, result.len_word)};
}

// Defaults for a protocol's members, which protocols.cuh describes.
struct ProtocolDefaults {
    static DATAFLAG_FN bool sound(const Slot&, bool /* fenced */) { return true; }
    static DATAFLAG_FN u32 length(u32 len_word) { return len_word; }
    static DATAFLAG_FN bool fits(const Slot& slot, u32 len_word) { return len_word <= slot.capacity; }

    template <class Plan>
    static DATAFLAG_FN void publish(const Slot&, u32 /* len */, u32 /* value */) {}

    template <class Plan>
    static DATAFLAG_FN bool restore(const Slot&, u32 /* len_word */) { return false; }
};

// The members of a protocol that sends every message with its one `Codec`.
template <class Protocol>
struct CodecProtocol : ProtocolDefaults {
    template <class Plan>
    static DATAFLAG_FN void write(const Slot& slot, const char* data, u32 len) {
        write_tiles<typename Protocol::template Codec<Plan>, typename Plan::Team>(slot, data, len);
    }

    template <class Plan, class Wait>
    static DATAFLAG_FN Status read(const Slot& slot, char* out, u32 room, u32& len_word, Wait& wait) {
        using Codec = typename Protocol::template Codec<Plan>;
        return read_tiles<Protocol, Codec, Plan>(slot, out, room, len_word, wait);
    }

    template <class Plan>
    static DATAFLAG_FN u32 fast_limit(const Slot& slot) {
        using Codec = typename Protocol::template Codec<Plan>;
        return Codec::can_tear(slot) ? 0 : Codec::TILE_PAYLOAD + 1;
    }

    template <class Plan>
    static DATAFLAG_FN void write_fast(const Slot& slot, const char* data, u32 len) {
        using Codec = typename Protocol::template Codec<Plan>;
        __builtin_assume(!Codec::can_tear(slot) && len < RAW);
        Codec::write(slot, 0, data, len);
    }

    template <class Plan>
    static DATAFLAG_FN bool read_fast(const Slot& slot, char* out, u32 limit, u32& len_word, PollDelay& delay) {
        return read_one_tile<Protocol, typename Protocol::template Codec<Plan>>(slot, out, limit, len_word, delay);
    }
};

}  // namespace dataflag::detail
