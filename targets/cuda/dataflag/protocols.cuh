// The protocols. Each is one way to prove that a slot holds a whole message, and not an older one.
//
// To users they are only tags. The rest of this header uses these members of each:
//
//     WORD        the word that names it in a link's header
//     strides     the bytes of a slot's head and body
//     sound       whether it can be trusted under the slot's guarantees
//     write       sends a message. `publish` must follow, to store a flag that is kept apart
//     read        waits for a message and copies it out. `len_word` comes in as a guess of its length
//                 word, which is the length and perhaps Auto's RAW bit, and goes out as the real one
//     fast_limit  messages shorter than this can use write_fast and read_fast, which one warp runs
//                 inline. read_fast polls only a few times, and returns false if `read` must take over
//     length      the length that a length word states, and `fits` whether the slot can hold it
//     restore     readies a consumed slot for the next message, and says whether it stored anything
//     scrub       erases every proof in the slot

#pragma once

#include "transfer.cuh"

namespace dataflag {
namespace detail {

// Flagged blocks: a protocol of their own or, with IN_AUTO, how Auto sends short messages.
template <u32 SIZE, u32 FLAG, bool IN_AUTO>
struct Blocks : CodecProtocol<Blocks<SIZE, FLAG, IN_AUTO>> {
    static_assert((SIZE == 8 && FLAG == 4) || (SIZE >= 16 && SIZE <= 512 && !(SIZE & (SIZE - 1)) &&
                                               FLAG >= 8 && FLAG % 8 == 0 && FLAG <= SIZE / 2),
                  "a block is a power of two from 16 to 512 B, and its flag a multiple of 8 B");
    static constexpr u32 WORD = wire::slot::PROTOCOL_FLAGGED | FLAG / 4 << wire::slot::FLAG_WORDS_SHIFT |
                                SIZE << wire::slot::BLOCK_SIZE_SHIFT;

    template <class Plan>
    using Codec = FlaggedCodec<SIZE, FLAG, IN_AUTO, typename Plan::Scope, Plan::ROWS>;

    static __host__ __device__ constexpr Strides strides(u32 capacity) {
        const u32 blocks = div_ceil(capacity, SIZE - FLAG);
        // `ll` adds a block for the length, and rounds up to whole 16 B lines.
        return {0, (SIZE == 8 ? (blocks + 2) & ~1u : blocks) * SIZE};
    }

    static DATAFLAG_FN bool sound(const Slot& slot, bool) { return slot.atomic >= SIZE || slot.ordered; }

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
struct Checksum : detail::CodecProtocol<Checksum> {
    static constexpr u32 WORD = detail::wire::slot::PROTOCOL_CHECKSUM;

    template <class Plan>
    using Codec = detail::ChecksumCodec<typename Plan::Scope>;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        using namespace detail::wire::slot;
        return {CHECKSUM_SUMS + detail::div_ceil(capacity, CHECKSUM_BATCH) * 8, capacity};
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        detail::fill<Plan>(slot.head, strides(slot.capacity).head, 0);
    }
};

// Raw payload over memory that the receiver preset to a sentinel.
struct Sentinel : detail::CodecProtocol<Sentinel> {
    static constexpr u32 WORD = detail::wire::slot::PROTOCOL_SENTINEL;

    template <class Plan>
    using Codec = detail::SentinelCodec<typename Plan::Scope, Plan::ROWS>;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        using namespace detail;
        return {wire::slot::SENTINEL_MASKS + div_ceil(capacity, ROW) * 4, align(capacity, ROW)};
    }

    template <class Plan>
    static DATAFLAG_FN bool restore(const detail::Slot& slot, u32 len) {
        detail::fill<Plan>(slot.body, Codec<Plan>::extent(slot, len), detail::SENTINEL);
        detail::fill<Plan>(slot.head, strides(len).head, detail::SENTINEL);
        return true;
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) { restore<Plan>(slot, slot.capacity); }
};

// Payload, a fence, and a separate flag that also carries a 32-bit value.
struct Signal : detail::ProtocolDefaults {
    static constexpr u32 WORD = detail::wire::slot::PROTOCOL_SIGNAL;
    // Offsets in the head: the value, and the flag, which is the length and the epoch in one access.
    static constexpr u32 VALUE = detail::wire::slot::SIGNAL_VALUE, FLAG = detail::wire::slot::SIGNAL_LEN;
    static constexpr u32 HEAD_SIZE = detail::wire::slot::SIGNAL_HEAD_SIZE;

    template <class Plan>
    using Raw = detail::RawCodec<typename Plan::Scope, Plan::ROWS>;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) { return {HEAD_SIZE, capacity}; }

    static DATAFLAG_FN bool sound(const detail::Slot&, bool fenced) { return fenced; }

    template <class Plan>
    static DATAFLAG_FN void write(const detail::Slot& slot, const char* data, u32 len) {
        detail::write_tiles<Raw<Plan>, typename Plan::Team>(slot, data, len);
    }

    template <class Plan>
    static DATAFLAG_FN void publish(const detail::Slot& slot, u32 len, u32 value) {
        if (Plan::Team::warp() == 0) Plan::Scope::store(slot.head + VALUE, value);
        // The barrier and the releasing store order every warp's payload, and the value, before the
        // flag. They pair with the receiver's acquiring load of the flag, as in read and read_fast.
        Plan::Team::sync();
        if (Plan::Team::warp() == 0) {
            Plan::Scope::store_release(slot.head + FLAG, detail::pack(len, slot.epoch));
        }
    }

    template <class Plan, class Wait>
    static DATAFLAG_FN Status read(const detail::Slot& slot, char* out, u32 room, u32& len_word, Wait& wait) {
        using namespace detail;
        Status status = Status::Ok;
        u64 flag = 0;
        if (Plan::Team::warp() == 0) {
            do {
                // Orders the flag before the payload's loads, and the broadcast below extends that to
                // the other warps. Pairs with the sender's release of the flag, as in publish.
                flag = Plan::Scope::load_acquire(slot.head + FLAG);
            } while (!all_lanes(high_word(flag) == slot.epoch) && (status = wait.pause()) == Status::Ok);
        }
        const u64 head = Plan::Team::broadcast(pack(u32(status), from_lane(0, low_word(flag))));
        if (Status(low_word(head)) != Status::Ok) return Status(low_word(head));
        if (!fits(slot, high_word(head))) return Status::Corrupt;
        len_word = high_word(head);
        if (len_word > room) return Status::TooLong;
        read_raw<Plan>(slot, out, len_word);
        return Status::Ok;
    }

    template <class Plan>
    static DATAFLAG_FN u32 fast_limit(const detail::Slot&) { return Raw<Plan>::TILE_PAYLOAD + 1; }

    template <class Plan>
    static DATAFLAG_FN void write_fast(const detail::Slot& slot, const char* data, u32 len) {
        Raw<Plan>::write(slot, 0, data, len);
    }

    template <class Plan>
    static DATAFLAG_FN bool read_fast(const detail::Slot& slot, char* out, u32 limit, u32& len_word,
                                       detail::PollDelay& delay) {
        using namespace detail;
        u64 flag;
        bool arrived;
#pragma unroll 1
        do {
            // Converge the warp, so that the poll is one load. Acquiring orders the flag before the
            // payload's loads, and pairs with the sender's release of the flag, as in publish.
            __syncwarp();
            flag = Plan::Scope::load_acquire(slot.head + FLAG);
            arrived = all_lanes((high_word(flag) == slot.epoch) & (low_word(flag) < limit));
        } while (!all_lanes(high_word(flag) == slot.epoch) && delay.try_again());
        if (__builtin_expect(!arrived, 0)) return false;
        typename Raw<Plan>::Tile tile;
        Raw<Plan>::load(tile, slot, 0, low_word(flag));
        len_word = from_lane(0, low_word(flag));
        Raw<Plan>::copy_out(tile, slot, 0, out, len_word);
        return true;
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        detail::fill<Plan>(slot.head, HEAD_SIZE, 0);
    }
};

// Sends a short message as flagged blocks. Sends a long one as raw payload, a fence, and an empty
// flagged message whose length word has the RAW bit. The head holds the first 64 B of flagged blocks.
// The body holds raw payload, the other flagged blocks, and an area that only links without a fence use.
struct Auto : detail::ProtocolDefaults {
    static constexpr u32 WORD = detail::wire::slot::PROTOCOL_AUTO;

    static __host__ __device__ constexpr detail::Strides strides(u32 capacity) {
        const u32 areas = flagged_size(capacity) + Sentinel::strides(capacity).head;
        return {HEAD_SIZE, detail::align(capacity, detail::ROW) + detail::align(areas, detail::ROW)};
    }

    static DATAFLAG_FN bool sound(const detail::Slot&, bool fenced) { return fenced; }

    static DATAFLAG_FN u32 length(u32 len_word) { return len_word & ~detail::RAW; }

    static DATAFLAG_FN bool fits(const detail::Slot& slot, u32 len_word) {
        return length(len_word) <= slot.capacity && (len_word & detail::RAW || len_word <= max_flagged_len(slot));
    }

    template <class Plan>
    static DATAFLAG_FN void write(const detail::Slot& slot, const char* data, u32 len) {
        if (!uses_flags(slot)) {
            Signal::write<Plan>(slot, data, len);
            return Signal::publish<Plan>(slot, len, 0);
        }
        const bool raw = len > flagged_send_limit(slot);
        if (__builtin_expect(raw, 0)) {
            Signal::write<Plan>(slot, data, len);
            // Orders every warp's payload before the flagged head. Pairs with the receiver's acquire
            // after it has seen the RAW bit, as in read.
            Plan::Team::sync();
            if (Plan::Team::warp() == 0) Plan::Scope::fence();
        }
        const u32 len_word = raw ? len | detail::RAW : len;
        if (uses_lines(slot)) {
            LineBlocks::write<Plan>(flagged_slot(slot), data, len_word);
        } else {
            LlBlocks::write<Plan>(flagged_slot(slot), data, len_word);
        }
    }

    template <class Plan, class Wait>
    static DATAFLAG_FN Status read(const detail::Slot& slot, char* out, u32 room, u32& len_word, Wait& wait) {
        if (!uses_flags(slot)) return Signal::read<Plan>(slot, out, room, len_word, wait);
        const detail::Slot flagged = flagged_slot(slot);
        const Status status =
            uses_lines(slot)
                ? detail::read_tiles<Auto, LineBlocks::Codec<Plan>, Plan>(flagged, out, room, len_word, wait)
                : detail::read_tiles<Auto, LlBlocks::Codec<Plan>, Plan>(flagged, out, room, len_word, wait);
        if (__builtin_expect(status == Status::Ok && (len_word & detail::RAW), 0)) {
            // Orders the flag before every warp's loads of the payload, and pairs with the sender's
            // fence, as in write. Loading the flag again to acquire it is cheaper than a fence.
            const u32 flag = uses_lines(slot) ? HEAD_SIZE - 8 : 0;
            if (Plan::Team::warp() == 0) Plan::Scope::load_acquire(slot.head + flag);
            Plan::Team::sync();
            detail::read_raw<Plan>(slot, out, length(len_word));
        }
        return status;
    }

    template <class Plan>
    static DATAFLAG_FN u32 fast_limit(const detail::Slot& slot) {
        const u32 limit = uses_lines(slot) ? LineBlocks::fast_limit<Plan>(slot) : LlBlocks::fast_limit<Plan>(slot);
        return uses_flags(slot) ? detail::min_of(limit, flagged_send_limit(slot) + 1) : 0;
    }

    template <class Plan>
    static DATAFLAG_FN void write_fast(const detail::Slot& slot, const char* data, u32 len) {
        if (uses_lines(slot)) return LineBlocks::write_fast<Plan>(flagged_slot(slot), data, len);
        LlBlocks::write_fast<Plan>(flagged_slot(slot), data, len);
    }

    template <class Plan>
    static DATAFLAG_FN bool read_fast(const detail::Slot& slot, char* out, u32 limit, u32& len_word,
                                       detail::PollDelay& delay) {
        const detail::Slot flagged = flagged_slot(slot);
        using detail::read_one_tile;
        return uses_lines(slot) ? read_one_tile<Auto, LineBlocks::Codec<Plan>>(flagged, out, limit, len_word, delay)
                                : read_one_tile<Auto, LlBlocks::Codec<Plan>>(flagged, out, limit, len_word, delay);
    }

    template <class Plan>
    static DATAFLAG_FN void scrub(const detail::Slot& slot) {
        detail::fill<Plan>(slot.head, HEAD_SIZE, 0);
        detail::fill<Plan>(flagged_slot(slot).body, flagged_size(slot.capacity), 0);
    }

private:
    using LineBlocks = detail::Blocks<64, 8, true>;
    using LlBlocks = detail::Blocks<8, 4, true>;
    static constexpr u32 HEAD_SIZE = detail::wire::slot::AUTO_HEAD_SIZE;
    static constexpr u32 MAX_FLAGGED = detail::wire::slot::AUTO_MAX_FLAGGED;
    static constexpr u32 ORDERED_LIMIT = 1024;

    // The bytes of the body that are set aside for flagged blocks.
    static __host__ __device__ constexpr u32 flagged_size(u32 capacity) {
        return detail::min_of(detail::align(2 * capacity + 16, HEAD_SIZE), MAX_FLAGGED);
    }

    // False where not even 8 B arrive whole, as with a 32-bit host. Every message then goes as Signal's.
    static DATAFLAG_FN bool uses_flags(const detail::Slot& slot) { return slot.ordered || slot.atomic >= 8; }

    // Whether the blocks are those of Line, rather than those of Ll.
    static DATAFLAG_FN bool uses_lines(const detail::Slot& slot) { return slot.ordered || slot.atomic >= 64; }

    // The longest message that the wire format lets any sender send as flagged blocks.
    static DATAFLAG_FN u32 max_flagged_len(const detail::Slot& slot) {
        return uses_lines(slot) ? MAX_FLAGGED / 64 * 56 : (MAX_FLAGGED / 8 - 1) * 4;
    }

    // The longest that this sender does send so. Raw payload pays off sooner on an ordered link.
    static DATAFLAG_FN u32 flagged_send_limit(const detail::Slot& slot) {
        return slot.ordered ? ORDERED_LIMIT : max_flagged_len(slot);
    }

    // The slot with its body moved on to the area for flagged blocks.
    static DATAFLAG_FN detail::Slot flagged_slot(detail::Slot slot) {
        slot.body += detail::align(slot.capacity, detail::ROW);
        return slot;
    }
};

}  // namespace dataflag
