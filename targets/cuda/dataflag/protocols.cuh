// The protocols: each is one way to prove that a slot's bytes are whole and fresh.
//
// To users they are only tags. To the rest of this header each has these members:
//
//     WORD     its name in a link's header
//     strides  the bytes of a slot's head and body
//     sound    whether it can be trusted under the slot's guarantees
//     write    sends a message, and publish completes it
//     read     waits for a message and copies it out. `word` comes in as a guess of its length word
//     brief    the lengths below which a message is one tile that needs no second look, so that
//              write_brief and read_brief, which are straight-line code, can take it
//     length   the message's length, given that word
//     restore  undoes what a message did to the slot, and says whether that took any store
//     scrub    removes every trace of a proof

#pragma once

#include "transfer.cuh"

namespace dataflag {
namespace detail {

// Flagged blocks: a protocol of their own or, with AUTO, a part of Auto.
template <u32 SIZE, u32 FLAG, bool AUTO>
struct Blocks : Tiled<Blocks<SIZE, FLAG, AUTO>> {
    static_assert((SIZE == 8 && FLAG == 4) || (SIZE >= 16 && SIZE <= 512 && !(SIZE & (SIZE - 1)) &&
                                               FLAG >= 8 && FLAG % 8 == 0 && FLAG <= SIZE / 2),
                  "a block is a power of two from 16 to 512 B, and its flag a multiple of 8 B");
    static constexpr u32 WORD = 1 | FLAG / 4 << 8 | SIZE << 16;

    template <class Plan>
    using Codec = FlaggedCodec<SIZE, FLAG, AUTO, typename Plan::Scope, Plan::ROWS>;

    static __host__ __device__ constexpr Strides strides(u32 capacity) {
        const u32 blocks = div_ceil(capacity, SIZE - FLAG);
        return {0, (SIZE == 8 ? (blocks + 2) & ~1u : blocks) * SIZE};
    }

    static DATAFLAG_FN bool sound(const Slot& slot, bool) {
        return slot.atomic >= SIZE || slot.ordered;
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const Slot& slot) {
        fill<Plan>(slot.body, strides(slot.capacity).body, 0);
    }
};

}  // namespace detail

// Blocks of SIZE bytes that end in FLAG bytes of flag. Sound where they are atomic, or ordered.
template <u32 SIZE, u32 FLAG>
struct Flagged : detail::Blocks<SIZE, FLAG, false> {};

// NCCL's LL: 16 B lines with two flags.
using Ll = Flagged<8, 4>;
// One flag in each 64 B.
using Line = Flagged<64, 8>;
// NCCL's LL128: one flag in each 128 B.
using Ll128 = Flagged<128, 8>;
// UBEP's token-flag fusion: one flag in each 512 B.
using Tff = Flagged<512, 32>;

// Raw payload, and a checksum of every byte for each batch of 2 KiB.
struct Checksum : detail::Tiled<Checksum> {
    static constexpr u32 WORD = 2;

    template <class Plan>
    using Codec = detail::ChecksumCodec<typename Plan::Scope>;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        return {16 + detail::div_ceil(capacity, 2048) * 8, capacity};
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        detail::fill<Plan>(slot.head, strides(slot.capacity).head, 0);
    }
};

// Raw payload over memory that the receiver preset to a sentinel.
struct Sentinel : detail::Tiled<Sentinel> {
    static constexpr u32 WORD = 4;

    template <class Plan>
    using Codec = detail::SentinelCodec<typename Plan::Scope, Plan::ROWS>;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        return {4 + detail::div_ceil(capacity, 512) * 4, detail::align(capacity, 512)};
    }

    template <class Plan>
    static DATAFLAG_FN bool restore(const detail::Slot& slot, u32 len) {
        detail::fill<Plan>(slot.body, Codec<Plan>::extent(slot, len), detail::SENTINEL);
        detail::fill<Plan>(slot.head, strides(len).head, detail::SENTINEL);
        return true;
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        restore<Plan>(slot, slot.capacity);
    }
};

// Payload, a fence, and a separate flag that also carries a 32-bit value.
struct Signal : detail::Usual {
    static constexpr u32 WORD = 5;
    // The head's words: the value, and then length and epoch, which travel as one.
    static constexpr u32 VALUE = 4, FLAG = 8;

    template <class Plan>
    using Raw = detail::RawCodec<typename Plan::Scope, Plan::ROWS>;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        return {16, capacity};
    }

    static DATAFLAG_FN bool sound(const detail::Slot&, bool fenced) { return fenced; }

    template <class Plan>
    static DATAFLAG_FN void write(const detail::Slot& slot, const char* data, u32 len) {
        detail::scatter<Raw<Plan>, typename Plan::Team>(slot, data, len);
    }

    template <class Plan>
    static DATAFLAG_FN void publish(const detail::Slot& slot, u32 len, u32 value) {
        if (Plan::Team::warp() == 0) Plan::Scope::store(slot.head + VALUE, value);
        Plan::Team::sync();
        if (Plan::Team::warp() == 0) {
            Plan::Scope::store_release(slot.head + FLAG, detail::pair(len, slot.epoch));
        }
    }

    template <class Plan, class Wait>
    static DATAFLAG_FN Status read(const detail::Slot& slot, char* out, u32 room, u32& word, Wait& wait) {
        using namespace detail;
        Status status = Status::Ok;
        u64 flag = 0;
        if (Plan::Team::warp() == 0) {
            do {
                flag = Plan::Scope::load_acquire(slot.head + FLAG);
            } while (!all_lanes(second(flag) == slot.epoch) && (status = wait.pause()) == Status::Ok);
        }
        const u64 head = Plan::Team::share(pair(u32(status), from_lane(0, first(flag))));
        if (Status(first(head)) != Status::Ok) return Status(first(head));
        if (!fits(slot, second(head))) return Status::Corrupt;
        word = second(head);
        if (word > room) return Status::TooLong;
        drain<Plan>(slot, out, word);
        return Status::Ok;
    }

    template <class Plan>
    static DATAFLAG_FN u32 brief(const detail::Slot&) {
        return Raw<Plan>::PER_TILE + 1;
    }

    template <class Plan>
    static DATAFLAG_FN void write_brief(const detail::Slot& slot, const char* data, u32 len) {
        Raw<Plan>::write(slot, 0, data, len);
    }

    template <class Plan>
    static DATAFLAG_FN bool read_brief(const detail::Slot& slot, char* out, u32 bound, u32& word,
                                       detail::Pace& pace) {
        using namespace detail;
        u64 flag;
        bool whole;
#pragma unroll 1
        do {
            __syncwarp();
            flag = Plan::Scope::load_acquire(slot.head + FLAG);
            whole = all_lanes((second(flag) == slot.epoch) & (first(flag) < bound));
        } while (!all_lanes(second(flag) == slot.epoch) && pace.miss());
        if (__builtin_expect(!whole, 0)) return false;
        typename Raw<Plan>::Tile tile;
        Raw<Plan>::fetch(tile, slot, 0, first(flag));
        word = from_lane(0, first(flag));
        Raw<Plan>::deliver(tile, slot, 0, out, word);
        return true;
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        detail::fill<Plan>(slot.head, 16, 0);
    }
};

// Flagged blocks for short messages, and raw payload behind a fence for long ones. The body holds
// the raw payload, then the further flagged blocks, then an area that only links without a fence use.
struct Auto : detail::Usual {
    static constexpr u32 WORD = 6;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        const u32 areas = flagged_size(capacity) + Sentinel::strides(capacity).head;
        return {HEAD_SIZE, detail::align(capacity, 512) + detail::align(areas, 512)};
    }

    static DATAFLAG_FN bool sound(const detail::Slot&, bool fenced) { return fenced; }

    static DATAFLAG_FN u32 length(u32 word) { return word & ~detail::RAW; }

    static DATAFLAG_FN bool fits(const detail::Slot& slot, u32 word) {
        return length(word) <= slot.capacity && (word & detail::RAW || word <= flagged_room(slot));
    }

    template <class Plan>
    static DATAFLAG_FN void write(const detail::Slot& slot, const char* data, u32 len) {
        if (!uses_flags(slot)) {
            Signal::write<Plan>(slot, data, len);
            return Signal::publish<Plan>(slot, len, 0);
        }
        const bool raw = len > flagged_limit(slot);
        if (__builtin_expect(raw, 0)) {
            Signal::write<Plan>(slot, data, len);
            Plan::Team::sync();
            if (Plan::Team::warp() == 0) Plan::Scope::fence();
        }
        const u32 word = raw ? len | detail::RAW : len;
        if (uses_lines(slot)) {
            Lines::write<Plan>(flagged_slot(slot), data, word);
        } else {
            Halves::write<Plan>(flagged_slot(slot), data, word);
        }
    }

    template <class Plan, class Wait>
    static DATAFLAG_FN Status read(const detail::Slot& slot, char* out, u32 room, u32& word, Wait& wait) {
        if (!uses_flags(slot)) return Signal::read<Plan>(slot, out, room, word, wait);
        const detail::Slot flagged = flagged_slot(slot);
        const Status status =
            uses_lines(slot)
                ? detail::gather<Auto, Lines::Codec<Plan>, Plan>(flagged, out, room, word, wait)
                : detail::gather<Auto, Halves::Codec<Plan>, Plan>(flagged, out, room, word, wait);
        if (__builtin_expect(status == Status::Ok && (word & detail::RAW), 0)) {
            // An acquiring load of the flag that was just seen is cheaper than a fence.
            const u32 flag = uses_lines(slot) ? HEAD_SIZE - 8 : 0;
            if (Plan::Team::warp() == 0) Plan::Scope::load_acquire(slot.head + flag);
            Plan::Team::sync();
            detail::drain<Plan>(slot, out, length(word));
        }
        return status;
    }

    template <class Plan>
    static DATAFLAG_FN u32 brief(const detail::Slot& slot) {
        const u32 bound = uses_lines(slot) ? Lines::brief<Plan>(slot) : Halves::brief<Plan>(slot);
        return uses_flags(slot) ? detail::least(bound, flagged_limit(slot) + 1) : 0;
    }

    template <class Plan>
    static DATAFLAG_FN void write_brief(const detail::Slot& slot, const char* data, u32 len) {
        if (uses_lines(slot)) return Lines::write_brief<Plan>(flagged_slot(slot), data, len);
        Halves::write_brief<Plan>(flagged_slot(slot), data, len);
    }

    template <class Plan>
    static DATAFLAG_FN bool read_brief(const detail::Slot& slot, char* out, u32 bound, u32& word,
                                       detail::Pace& pace) {
        const detail::Slot flagged = flagged_slot(slot);
        return uses_lines(slot) ? detail::glance<Auto, Lines::Codec<Plan>>(flagged, out, bound, word, pace)
                                : detail::glance<Auto, Halves::Codec<Plan>>(flagged, out, bound, word, pace);
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        detail::fill<Plan>(slot.head, HEAD_SIZE, 0);
        detail::fill<Plan>(flagged_slot(slot).body, flagged_size(slot.capacity), 0);
    }

private:
    using Lines = detail::Blocks<64, 8, true>;
    using Halves = detail::Blocks<8, 4, true>;
    static constexpr u32 HEAD_SIZE = 64, MAX_FLAGGED = 5120, ORDERED_LIMIT = 1024;

    static __host__ __device__ constexpr u32 flagged_size(u32 capacity) {
        return detail::least(detail::align(2 * capacity + 16, HEAD_SIZE), MAX_FLAGGED);
    }

    // Where no block is atomic, as behind a host with 32-bit stores, every message is a Signal.
    static DATAFLAG_FN bool uses_flags(const detail::Slot& slot) {
        return slot.ordered || slot.atomic >= 8;
    }

    static DATAFLAG_FN bool uses_lines(const detail::Slot& slot) {
        return slot.ordered || slot.atomic >= 64;
    }

    static DATAFLAG_FN u32 flagged_room(const detail::Slot& slot) {
        return uses_lines(slot) ? MAX_FLAGGED / 64 * 56 : (MAX_FLAGGED / 8 - 1) * 4;
    }

    // The longest message that this sender flags.
    static DATAFLAG_FN u32 flagged_limit(const detail::Slot& slot) {
        return slot.ordered ? ORDERED_LIMIT : flagged_room(slot);
    }

    static DATAFLAG_FN detail::Slot flagged_slot(detail::Slot slot) {
        slot.body += detail::align(slot.capacity, 512);
        return slot;
    }
};

}  // namespace dataflag
