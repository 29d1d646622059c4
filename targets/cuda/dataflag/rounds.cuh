// The collectives of one channel, as rounds of one step or two.
//
// With one hop, a rank sends each peer all that the peer needs. With two, each rank first gets one part
// of the data to reduce or pass on, and then sends the result to all.

#pragma once

#include "reduce.cuh"
#include "steps.cuh"

namespace dataflag::detail {

// The proof of short data: a flag beside every 4 B, so the poll that finds the data has loaded it.
struct ByFlags {
    using Unit = u64;
    static constexpr bool FENCED = false;
    // `place` is where rank 0's unit lies in an inbox. Each next rank's lies this much further on.
    static constexpr u32 SENDER_STEP = gpu::FLAGGED_SLOT_SIZE;

    template <class S>
    static DATAFLAG_FN u32 capacity(const S&) { return gpu::FLAGGED_SLOT_SIZE / 2; }

    template <class S>
    static DATAFLAG_FN u32 place(const S& steps, u32 epoch, u32 offset) { return steps.flagged_slot(epoch, 0) + 2 * offset; }

    static DATAFLAG_FN Chunk encode(Unit unit, u32 epoch) { return with_flags(unit, epoch); }
    static DATAFLAG_FN Unit decode(Chunk chunk) { return without_flags(chunk); }
};

// The proof of long data: raw payload, a fence, and the step's call as the flag.
struct ByFence {
    using Unit = Chunk;
    static constexpr bool FENCED = true;
    static constexpr u32 SENDER_STEP = ROW;

    template <class S>
    static DATAFLAG_FN u32 capacity(const S& steps) { return steps.member.slot_size; }

    template <class S>
    static DATAFLAG_FN u32 place(const S& steps, u32 epoch, u32 offset) {
        // The ranks' slots are interleaved in rows, so that a constant leads from one to the next.
        return steps.raw(epoch) + offset / ROW * (S::RANKS * ROW) + offset % ROW;
    }

    static DATAFLAG_FN Chunk encode(Unit unit, u32) { return unit; }
    static DATAFLAG_FN Unit decode(Chunk chunk) { return chunk; }
};

// Accesses to callers' buffers whose addresses and lengths are whole units. Chunks must be in global
// memory. The only reductions on this FAST path are float sums and averages, which need no call.
struct Aligned {
    static constexpr bool FAST = true;
    static DATAFLAG_FN void load(u64& unit, const char* from, u32) { unit = at<u64>(from, 0); }
    static DATAFLAG_FN void load(Chunk& unit, const char* from, u32) { unit = load_streaming(from); }
    static DATAFLAG_FN void store(char* to, u32, u64 unit) { at<u64>(to, 0) = unit; }
    static DATAFLAG_FN void store(char* to, u32, Chunk unit) { store_streaming(to, unit); }
};

// Accesses to any buffer, which touch only its `left` remaining bytes.
struct Unaligned {
    static constexpr bool FAST = false;

    static DATAFLAG_FN void load(u64& unit, const char* from, u32 left) {
        unit = left >= 8 && u64(from) % 8 == 0 ? at<u64>(from, 0) : load_bytes(from, min_of(left, 8));
    }

    static DATAFLAG_FN void store(char* to, u32 left, u64 unit) {
        if (left < 8 || u64(to) % 8 != 0) return store_bytes(to, min_of(left, 8), unit);
        at<u64>(to, 0) = unit;
    }

    static DATAFLAG_FN void load(Chunk& unit, const char* from, u32 left) {
        load(unit.low, from, left);
        if (left > 8) load(unit.high, from + 8, left - 8);
    }

    static DATAFLAG_FN void store(char* to, u32 left, Chunk unit) {
        store(to, left, unit.low);
        if (left > 8) store(to + 8, left - 8, unit.high);
    }

private:
    static __device__ __noinline__ u64 load_bytes(const char* from, u32 len) {
        u64 word = 0;
#pragma unroll
        for (u32 byte = 0; byte < 8; byte++) {
            if (byte < len) word |= u64(at<unsigned char>(from, byte)) << 8 * byte;
        }
        return word;
    }

    static __device__ __noinline__ void store_bytes(char* to, u32 len, u64 word) {
#pragma unroll
        for (u32 byte = 0; byte < 8; byte++) {
            if (byte < len) to[byte] = char(word >> 8 * byte);
        }
    }
};

// One part of a caller's buffer for each rank, `pitch` apart. Each has `size` bytes, unless the parts
// are `ragged`: cut from `total` bytes, which may end sooner.
struct Parts {
    u64 pitch;
    u32 size, total;
    bool ragged;

    static DATAFLAG_FN Parts even(u64 pitch, u32 size) { return {pitch, size, 0, false}; }
    static DATAFLAG_FN Parts cut_from(u32 total, u32 ranks) {
        const u32 size = align(div_ceil(total, ranks), CHUNK);
        return {size, size, total, true};
    }

    // The bytes of `rank`'s part from `offset` on. They are none if this is not positive.
    DATAFLAG_FN int left(u32 rank, u32 offset) const {
        const int in_part = size - offset, in_total = total - rank * size - offset;
        return ragged && in_total < in_part ? in_total : in_part;
    }

    DATAFLAG_FN bool has(u32 rank, u32 offset) const { return (offset < size) & (!ragged | (rank * size + offset < total)); }
    DATAFLAG_FN u64 start(u32 rank) const { return ragged ? rank * size : rank * pitch; }
};

template <class StepsType, class Proof, class Access>
class Rounds {
    static constexpr u32 RANKS = StepsType::RANKS, ALL = (1u << RANKS) - 1;
    using Scope = typename StepsType::Scope;
    using Unit = typename Proof::Unit;
    // The units of each part that a worker keeps in flight.
    static constexpr u32 DEPTH = !Proof::FENCED || !Access::FAST || RANKS > 8 ? 1 : RANKS > 2 ? 2 : 4;

public:
    DATAFLAG_FN explicit Rounds(StepsType& steps) : steps_(steps), rank_(steps.member.rank) {}

    // Runs the collective `op` on `len` bytes. Where a buffer has a part for each rank, that is the
    // length of a part, and the parts lie `pitch` apart.
    DATAFLAG_FN void run(u32 op, bool two_hops, const char* in, char* out, u64 len, u64 pitch) {
        const u32 most = Proof::capacity(steps_) * (two_hops ? RANKS : 1);
#pragma unroll 1
        do {
            const u32 size = len < most ? u32(len) : most;
            two_hops ? hop_twice(op, in, out, size) : hop_once(op, in, out, Parts::even(pitch, size));
            in += size;
            out += size;
            len -= size;
        } while (len != 0 && !steps_.gave_up);
    }

private:
    DATAFLAG_FN void hop_once(u32 op, const char* in, char* out, Parts parts) {
        const u32 root = steps_.call.root();
        char* const own_out = out + rank_ * parts.pitch;
        begin_step();
        if (op == gpu::OP_ALLTOALL || op == gpu::OP_REDUCE_SCATTER) {
            scatter(in, parts, op == gpu::OP_ALLTOALL, own_out);
        } else if (op != gpu::OP_BROADCAST || rank_ == root) {
            send_to_all(in, parts.size, op != gpu::OP_ALL_REDUCE, own_out);
        }
        end_sending();
        if (op == gpu::OP_ALL_REDUCE || op == gpu::OP_REDUCE_SCATTER) {
            reduce_part(in + rank_ * parts.pitch, out, parts.size, false, false);
        } else {
            gather(out, parts, op == gpu::OP_BROADCAST ? 1u << root : ALL);
        }
        end_step();
    }

    // The second hop's data leaves during the first step. A worker has by then heard from every rank, so
    // their other areas are free. A broadcast hears only from its root, so it needs ByFence here.
    DATAFLAG_FN void hop_twice(u32 op, const char* in, char* out, u32 size) {
        const Parts parts = Parts::cut_from(size, RANKS);
        const bool broadcasts = op == gpu::OP_BROADCAST;
        begin_step();
        if (!broadcasts || rank_ == steps_.call.root()) scatter(in, parts, false, nullptr);
        end_sending();
        reduce_part(in + rank_ * parts.size, out + rank_ * parts.size, parts.has(rank_, 0) ? parts.left(rank_, 0) : 0, broadcasts, true);
        end_step();
        begin_step();
        end_sending();
        gather(out, parts, ALL);
        end_step();
    }

    DATAFLAG_FN void begin_step() {
        if (Proof::FENCED) return;
        steps_.template send_call<false>();
        steps_.template await_calls<false>();
    }

    DATAFLAG_FN void end_sending() {
        if (!Proof::FENCED) return;
        // Orders every worker's stores, and its loads of the last step, before the call.
        __syncthreads();
        steps_.template send_call<true>();
        steps_.template await_calls<true>();
        steps_.sync();
    }

    DATAFLAG_FN void end_step() {
        // Orders every worker's loads before the next step's call, and the calls before its data.
        if (!Proof::FENCED) steps_.sync();
        steps_.advance();
    }

    // Calls `visit` with the offset of each of this worker's batches of DEPTH units in one of `parts`.
    template <class Visit>
    DATAFLAG_FN void for_each_batch(Parts& parts, Visit visit) {
        if (!Proof::FENCED && !steps_.is_worker()) return;
#pragma unroll 1
        for (u32 offset = threadIdx.x * sizeof(Unit); offset < parts.size; offset = nth(offset, DEPTH)) {
            refresh(offset);
            refresh(rank_);
            refresh(parts.pitch);
            if (parts.ragged) refresh(parts.size);
            visit(offset);
        }
    }

    // Barriers keep fenced data apart from the calls, so there the last warp is a worker too.
    static DATAFLAG_FN u32 nth(u32 offset, u32 index) {
        return offset + index * (Proof::FENCED ? blockDim.x : StepsType::workers()) * sizeof(Unit);
    }

    // Calls `visit` with each unit of a batch and each rank, as constants.
    template <u32 COUNT, class Visit>
    static DATAFLAG_FN void for_each_unit(u32 offset, Visit visit) {
#pragma unroll
        for (u32 index = 0; index < DEPTH; index++) {
#pragma unroll
            for (u32 rank = 0; rank < COUNT; rank++) visit(index, rank, nth(offset, index));
        }
    }

    DATAFLAG_FN void send(bool wanted, u32 peer, u32 epoch, u32 offset, Unit unit) const {
        char* const to = steps_.member.inboxes[peer] + (Proof::place(steps_, epoch, offset) + rank_ * Proof::SENDER_STEP);
        Scope::store_if(wanted & (peer != rank_) & !steps_.gave_up, to, Proof::encode(unit, epoch));
    }

    // Loads a batch from each of `senders` but this rank. Returns false if it gave up waiting.
    DATAFLAG_FN bool receive(Chunk (&chunks)[DEPTH][RANKS], u32 offset, Parts parts, u32 senders) {
        const auto poll = [&](u32) {
            u32 missing = 0;
            const auto wanted = [&](u32 rank, u32 at) { return (senders >> rank & 1) & (rank != rank_) & parts.has(rank, at); };
            for_each_unit<RANKS>(offset, [&](u32 index, u32 rank, u32 at) {
                const char* const from = steps_.member.inbox + Proof::place(steps_, steps_.epoch, at) + rank * Proof::SENDER_STEP;
                chunks[index][rank] = Scope::load_or_zero(wanted(rank, at), from);
            });
            for_each_unit<RANKS>(offset, [&](u32 index, u32 rank, u32 at) {
                missing |= u32(wanted(rank, at) & !has_flags(chunks[index][rank], steps_.epoch)) << rank;
            });
            return missing;
        };
        if (!Proof::FENCED) return steps_.wait(poll);
        poll(0);
        return !steps_.gave_up;
    }

    // Sends each peer its part. If it `keeps` its own, that goes to `own_out`.
    DATAFLAG_FN void scatter(const char* in, Parts parts, bool keeps, char* own_out) {
        for_each_batch(parts, [&](u32 offset) {
            Unit units[DEPTH][RANKS] = {}, own[DEPTH] = {};
            for_each_unit<RANKS>(offset, [&](u32 index, u32 rank, u32 at) {
                if (parts.has(rank, at) && rank != rank_) {
                    Access::load(units[index][rank], in + parts.start(rank) + at, parts.left(rank, at));
                }
            });
            for_each_unit<1>(offset, [&](u32 index, u32, u32 at) {
                if (keeps && at < parts.size) Access::load(own[index], in + parts.start(rank_) + at, parts.size - at);
            });
            for_each_unit<RANKS>(offset, [&](u32 index, u32 rank, u32 at) {
                send(parts.has(rank, at), rank, steps_.epoch, at, units[index][rank]);
            });
            for_each_unit<1>(offset, [&](u32 index, u32, u32 at) {
                if (keeps && at < parts.size) Access::store(own_out + at, parts.size - at, own[index]);
            });
        });
    }

    // Sends every peer the same `len` bytes.
    DATAFLAG_FN void send_to_all(const char* in, u32 len, bool keeps, char* own_out) {
        Parts part = Parts::even(0, len);
        for_each_batch(part, [&](u32 offset) {
            Unit units[DEPTH] = {};
            for_each_unit<1>(offset, [&](u32 index, u32, u32 at) {
                if (at < len) Access::load(units[index], in + at, len - at);
            });
            for_each_unit<RANKS>(offset, [&](u32 index, u32 rank, u32 at) { send(at < len, rank, steps_.epoch, at, units[index]); });
            for_each_unit<1>(offset, [&](u32 index, u32, u32 at) {
                if (keeps && at < len) Access::store(own_out + at, len - at, units[index]);
            });
        });
    }

    // Copies out the part of each of `senders` but this rank.
    DATAFLAG_FN void gather(char* out, Parts parts, u32 senders) {
        for_each_batch(parts, [&](u32 offset) {
            Chunk chunks[DEPTH][RANKS];
            if (!receive(chunks, offset, parts, senders)) return;
            for_each_unit<RANKS>(offset, [&](u32 index, u32 rank, u32 at) {
                if ((senders >> rank & 1) && rank != rank_ && parts.has(rank, at)) {
                    Access::store(out + parts.start(rank) + at, parts.left(rank, at), Proof::decode(chunks[index][rank]));
                }
            });
        });
    }

    // Reduces `len` bytes of every rank, or if it `broadcasts` takes the root's. If it `forwards` the
    // result, that is the next step's data.
    DATAFLAG_FN void reduce_part(const char* own_in, char* out, u32 len, bool broadcasts, bool forwards) {
        const u32 senders = broadcasts ? 1u << steps_.call.root() : ALL;
        Parts part = Parts::even(0, len);
        for_each_batch(part, [&](u32 offset) {
            Unit own[DEPTH] = {};
            for_each_unit<1>(offset, [&](u32 index, u32, u32 at) {
                if (at < len && (senders >> rank_ & 1)) Access::load(own[index], own_in + at, len - at);
            });
            Chunk chunks[DEPTH][RANKS];
            if (!receive(chunks, offset, part, senders)) return;
            for_each_unit<1>(offset, [&](u32 index, u32, u32 at) {
                if (at >= len) return;
                const Unit result = map_words(own[index], chunks[index], [&](const Words<RANKS>& words) {
                    return broadcasts ? of_root(words) : reduce<Access::FAST>(words, steps_.call.type(), steps_.call.reduction());
                });
#pragma unroll
                for (u32 rank = 0; rank < RANKS; rank++) {
                    if (forwards) send(true, rank, steps_.next_epoch(), at, result);
                }
                Access::store(out + at, len - at, result);
            });
        });
    }

    // The other ranks' words were not loaded, and are zero.
    static DATAFLAG_FN u64 of_root(const Words<RANKS>& words) {
        u64 word = 0;
#pragma unroll
        for (u32 rank = 0; rank < RANKS; rank++) word |= words.of[rank];
        return word;
    }

    // Every rank's 8 B at one place: `own` for this rank, and `pick` of its chunk for each peer.
    template <class Pick>
    DATAFLAG_FN Words<RANKS> words_of(u64 own, const Chunk (&chunks)[RANKS], Pick pick) const {
        Words<RANKS> words;
#pragma unroll
        for (u32 rank = 0; rank < RANKS; rank++) words.of[rank] = rank == rank_ ? own : pick(chunks[rank]);
        return words;
    }

    // The unit whose each 8 B is `fold` of every rank's.
    template <class Fold>
    DATAFLAG_FN u64 map_words(u64 own, const Chunk (&chunks)[RANKS], Fold fold) const {
        return fold(words_of(own, chunks, [](Chunk chunk) { return without_flags(chunk); }));
    }

    template <class Fold>
    DATAFLAG_FN Chunk map_words(Chunk own, const Chunk (&chunks)[RANKS], Fold fold) const {
        return {fold(words_of(own.low, chunks, [](Chunk chunk) { return chunk.low; })),
                fold(words_of(own.high, chunks, [](Chunk chunk) { return chunk.high; }))};
    }

    StepsType& steps_;
    u32 rank_;
};

// Runs the collective of `steps` on the path that its call names, on buffers of any alignment.
template <class StepsType>
DATAFLAG_FN void run_unaligned(StepsType& steps, u32 op, const char* in, char* out, u64 len, u64 pitch) {
    const bool two_hops = steps.call.path() & gpu::PATH_TWO_HOPS;
    if (steps.call.path() & gpu::PATH_FENCED) {
        Rounds<StepsType, ByFence, Unaligned>(steps).run(op, two_hops, in, out, len, pitch);
    } else {
        Rounds<StepsType, ByFlags, Unaligned>(steps).run(op, two_hops, in, out, len, pitch);
    }
}

}  // namespace dataflag::detail
