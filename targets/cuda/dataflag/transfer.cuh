// Moving a whole message with a codec: the parts that protocols are made of.

#pragma once

#include "raw.cuh"

namespace dataflag::detail {

struct Strides {
    u32 head, body;
};

// Writes `word` over `len` bytes, rounded up to chunks.
template <class Plan>
DATAFLAG_FN void fill(char* to, u32 len, u32 word) {
    using Team = typename Plan::Team;
    for (u32 at = Team::thread() * CHUNK; at < len; at += Team::warps() * ROW) {
        Plan::Scope::store_if(true, to + at, {pair(word, word), pair(word, word)});
    }
}

// Writes a message, with its tiles dealt out to the team's warps.
template <class Codec, class Team>
DATAFLAG_FN void scatter(const Slot& slot, const char* data, u32 word) {
    if (Team::warp() == 0) Codec::write(slot, 0, data, word);
    const u32 tiles = Codec::tiles(word);
#pragma unroll 1
    for (u32 index = Team::warp() == 0 ? Team::warps() : Team::warp(); index < tiles;
         index += Team::warps()) {
        Codec::write(slot, index, data, word);
    }
}

// Delivers a proven tile. Where its load was no snapshot: flag, fence, and only then payload.
template <class Codec, class Scope>
DATAFLAG_FN void accept(typename Codec::Tile& tile, const Slot& slot, u32 index, char* out, u32 word) {
    if (__builtin_expect(Codec::torn(slot), 0)) {
        Scope::fence();
        Codec::fetch(tile, slot, index, word);
    }
    Codec::deliver(tile, slot, index, out, word);
}

// Waits for a message and copies it out.
//
// The length is not known until the head arrives, and a second trip to memory costs as much as the
// first. So each poll loads as much as the guess in `word` would need.
template <class Protocol, class Codec, class Plan, class Wait>
DATAFLAG_FN Status gather(const Slot& slot, char* out, u32 room, u32& word, Wait& wait) {
    using Team = typename Plan::Team;
    using Scope = typename Plan::Scope;
    typename Codec::Tile tile;
    Status status = Status::Ok;
    if (Team::warp() == 0) {
        do {
            Codec::fetch(tile, slot, 0, word);
            if (Codec::proven(tile, slot, 0, word)) break;
            u32 said;
            if (Codec::announced(tile, slot, said) && said != word) {
                if (!Protocol::fits(slot, said)) {
                    status = Status::Corrupt;
                    break;
                }
                const bool loaded = Codec::carried(said) <= Codec::carried(word);
                word = said;
                if (loaded && Codec::proven(tile, slot, 0, word)) break;
            }
        } while ((status = wait.pause()) == Status::Ok);
        if (status == Status::Ok && Protocol::length(word) > room) status = Status::TooLong;
        if (status == Status::Ok) accept<Codec, Scope>(tile, slot, 0, out, word);
    }
    const u64 head = Team::share(pair(u32(status), word));
    status = Status(first(head)), word = second(head);
    if (status != Status::Ok) return status;

    const u32 tiles = Codec::tiles(word);
#pragma unroll 1
    for (u32 index = 1 + Team::warp(); index < tiles && status == Status::Ok; index += Team::warps()) {
        do {
            Codec::fetch(tile, slot, index, word);
        } while (!Codec::proven(tile, slot, index, word) && (status = wait.pause()) == Status::Ok);
        if (status == Status::Ok) accept<Codec, Scope>(tile, slot, index, out, word);
    }
    return Team::worst(status);
}

// A lone warp's first polls for a brief message. What is left to do then, gather does.
template <class Protocol, class Codec>
DATAFLAG_FN bool glance(const Slot& slot, char* out, u32 bound, u32& word, Pace& pace) {
    if (word >= bound) return false;
    __builtin_assume(!Codec::torn(slot) && word < RAW);
    typename Codec::Tile tile;
    bool whole;
#pragma unroll 1
    do {
        Codec::fetch(tile, slot, 0, word);
        whole = Codec::proven(tile, slot, 0, word);
    } while (!(whole | Codec::differs(tile, slot, word)) && pace.miss());
    if (__builtin_expect(!whole, 0)) {
        u32 said;
        if (!Codec::announced(tile, slot, said) || !Protocol::fits(slot, said)) return false;
        const bool loaded = said < word;
        word = said;
        if (!loaded || !Codec::proven(tile, slot, 0, word)) return false;
    }
    Codec::deliver(tile, slot, 0, out, word);
    return true;
}

// Copies out raw payload that is proven already.
template <class Plan>
DATAFLAG_FN void drain(const Slot& slot, char* out, u32 len) {
    using Team = typename Plan::Team;
    using Raw = RawCodec<typename Plan::Scope, Plan::ROWS>;
#pragma unroll 1
    for (u32 index = Team::warp(); index < Raw::tiles(len); index += Team::warps()) {
        typename Raw::Tile tile;
        Raw::fetch(tile, slot, index, len);
        Raw::deliver(tile, slot, index, out, len);
    }
    Team::sync();
}

// Everything but brief messages goes through these two. As calls, they keep a lone warp's branches
// and registers for the short way.
template <class Protocol, class Plan>
__device__ __noinline__ void write_any(Slot slot, const char* data, u32 len) {
    Protocol::template write<Plan>(slot, data, len);
}

struct Outcome {
    Status status;
    u32 word;
};

template <class Protocol, class Plan, class Watch>
__device__ __noinline__ Outcome read_apart(Slot slot, char* out, u32 room, u32 word, Watch watch, Timeout timeout) {
    Wait<Watch> wait(watch, timeout);
    const Status status = Protocol::template read<Plan>(slot, out, room, word, wait);
    return {status, word};
}

// The shuffles tell the compiler that all lanes agree, which spares every later branch a rejoin.
template <class Protocol, class Plan, class Watch>
DATAFLAG_FN Outcome read_any(Slot slot, char* out, u32 room, u32 word, Watch watch, Timeout timeout) {
    const Outcome outcome = read_apart<Protocol, Plan>(slot, out, room, word, watch, timeout);
    return {Status(from_lane(0, u32(outcome.status))), from_lane(0, outcome.word)};
}

// The answers that most protocols share.
struct Usual {
    static DATAFLAG_FN bool sound(const Slot&, bool /* fenced */) { return true; }
    static DATAFLAG_FN u32 length(u32 word) { return word; }
    static DATAFLAG_FN bool fits(const Slot& slot, u32 word) { return word <= slot.capacity; }

    template <class Plan>
    static DATAFLAG_FN void publish(const Slot&, u32 /* len */, u32 /* value */) {}

    template <class Plan>
    static DATAFLAG_FN bool restore(const Slot&, u32 /* word */) {
        return false;
    }
};

// A protocol that is one codec.
template <class Protocol>
struct Tiled : Usual {
    template <class Plan>
    static DATAFLAG_FN void write(const Slot& slot, const char* data, u32 len) {
        scatter<typename Protocol::template Codec<Plan>, typename Plan::Team>(slot, data, len);
    }

    template <class Plan, class Wait>
    static DATAFLAG_FN Status read(const Slot& slot, char* out, u32 room, u32& word, Wait& wait) {
        using Codec = typename Protocol::template Codec<Plan>;
        return gather<Protocol, Codec, Plan>(slot, out, room, word, wait);
    }

    template <class Plan>
    static DATAFLAG_FN u32 brief(const Slot& slot) {
        using Codec = typename Protocol::template Codec<Plan>;
        return Codec::torn(slot) ? 0 : Codec::PER_TILE + 1;
    }

    template <class Plan>
    static DATAFLAG_FN void write_brief(const Slot& slot, const char* data, u32 len) {
        using Codec = typename Protocol::template Codec<Plan>;
        __builtin_assume(!Codec::torn(slot) && len < RAW);
        Codec::write(slot, 0, data, len);
    }

    template <class Plan>
    static DATAFLAG_FN bool read_brief(const Slot& slot, char* out, u32 bound, u32& word, Pace& pace) {
        return glance<Protocol, typename Protocol::template Codec<Plan>>(slot, out, bound, word, pace);
    }
};

}  // namespace dataflag::detail
