// Expert dispatch and combine in a GPU group, each in one step.
//
// A dispatch sends a token once to each rank that has one of its experts, and every rank its choices.
// From those each block works out where every row belongs, while the rows are still on their way. A
// combine returns each row to the place of its token and choice.

#pragma once

#include "pieces.cuh"
#include "reduce.cuh"
#include "routing.cuh"

namespace dataflag::detail {

// One block's part of a dispatch or a combine.
template <class StepsType, class Protocol, class Shape>
class ExpertStep {
    static constexpr u32 RANKS = StepsType::RANKS;
    using Scope = typename StepsType::Scope;
    using Proof = Pieces<Protocol, Scope>;

public:
    DATAFLAG_FN ExpertStep(StepsType& steps, u32 channel, const Routing& routing, const Rows& rows)
        : steps_(steps), member_(steps.member), shape_(steps.member), channel_(channel), routing_(routing), rows_(rows),
          share_(channel, shape_.pieces, rows.size, shape_.workers),
          proof_{{steps.flagged_slot(steps.epoch, RANKS), steps.raw(steps.epoch) + RANKS * member_.slot_size, steps.epoch}} {}

    DATAFLAG_FN void dispatch(const char* tokens) {
        __shared__ RowIndex index;
        const u32 bits = shape_.local_experts * all_tokens(), words = bits / 32 + 1;
        if (!Proof::FENCED) steps_.template send_call<false>();
        send_choices();
        send_tokens(tokens);
        for (u32 word = threadIdx.x; word < words; word += blockDim.x) index.chosen[word] = 0;
        // Orders the clearing before the marking, and with FENCED the tokens before the call.
        __syncthreads();
        if (Proof::FENCED) steps_.template send_call<true>();
        steps_.template await_calls<Proof::FENCED>();
        receive_choices(index);
        if (!steps_.sync()) return;
        if (threadIdx.x < LANES) index.count(words);
        // Orders the counting before every use of the index.
        __syncthreads();
        if (index.row_of(bits) > rows_.capacity) {
            steps_.give_up(gpu::CAUSE_OVERFLOW, member_.rank, index.row_of(bits));
        } else if (steps_.is_worker()) {
            receive_tokens(index);
        } else {
            for (u32 expert = lane(); channel_ == 0 && expert < shape_.local_experts; expert += LANES) {
                rows_.counts[expert] = index.row_of((expert + 1) * all_tokens()) - index.row_of(expert * all_tokens());
            }
        }
        steps_.sync();
        steps_.advance();
    }

    DATAFLAG_FN void combine(const float* weights, char* out) {
        if (!Proof::FENCED) steps_.template send_call<false>();
        const u32 count = row_count();
        const u32 expected = steps_.is_worker() ? 0 : send_digests(count);
        return_rows(count);
        if (Proof::FENCED) {
            // Orders every worker's rows before the call.
            __syncthreads();
            steps_.template send_call<true>();
        }
        steps_.template await_calls<Proof::FENCED>();
        if (Proof::FENCED) steps_.sync();
        if (!steps_.is_worker()) {
            check_digests(expected);
        } else if (steps_.call.type() == Type::Bf16) {
            sum_rows<Floats<Type::Bf16>>(weights, out);
        } else if (steps_.call.type() == Type::F16) {
            sum_rows<Floats<Type::F16>>(weights, out);
        } else {
            sum_rows<Floats<Type::F32>>(weights, out);
        }
        steps_.sync();
        steps_.advance();
    }

private:
    // The rows of one token that a warp keeps in flight while it sums them.
    static constexpr u32 SUM_DEPTH = 8;

    DATAFLAG_FN u32 all_tokens() const { return RANKS * shape_.max_tokens; }
    DATAFLAG_FN bool is_expert(u32 choice) const { return choice < RANKS * shape_.local_experts; }
    // A token's choices travel four to a flagged chunk.
    DATAFLAG_FN u32 chunks_per_token() const { return div_ceil(shape_.top_k, 4); }

    DATAFLAG_FN u32 choice(u32 token, u32 k) const {
        return token < routing_.tokens && k < shape_.top_k ? routing_.choices[token * shape_.top_k + k] : ~0u;
    }

    // Sends every rank the choices of `max_tokens` tokens. The last workers do it, as they have fewest rows.
    DATAFLAG_FN void send_choices() {
        if (!steps_.is_worker()) return;
#pragma unroll 1
        for (u32 chunk = shape_.workers - 1 - threadIdx.x; chunk < shape_.max_tokens * chunks_per_token();
             chunk += shape_.workers) {
            const u32 token = chunk / chunks_per_token(), first = (chunk - token * chunks_per_token()) * 4;
            u64 four = 0;
            bool valid = true;
#pragma unroll
            for (u32 k = 0; k < 4; k++) {
                const u32 expert = choice(token, first + k);
                valid &= is_expert(expert) | (expert == ~0u);
                four |= u64(expert & RowIndex::NONE) << 16 * k;
            }
            if (__builtin_expect(!valid, 0)) steps_.give_up(gpu::CAUSE_ROUTING, member_.rank);
            const u32 place = steps_.flagged_slot(steps_.epoch, member_.rank) + chunk * CHUNK;
#pragma unroll
            for (u32 rank = 0; rank < RANKS; rank++) {
                Scope::store_if(!steps_.gave_up, member_.inboxes[rank] + place, with_flags(four, steps_.epoch));
            }
        }
    }

    DATAFLAG_FN void send_tokens(const char* tokens) const {
        constexpr u32 DEPTH = Shape::depth(1);
        share_.for_each_piece([&](u32 piece, u32 offset, bool active) {
#pragma unroll 1
            for (u32 first = share_.first_row; first < routing_.tokens; first += DEPTH * share_.row_step) {
                Chunk chunks[DEPTH] = {};
                u32 experts[DEPTH];
#pragma unroll
                for (u32 n = 0; n < DEPTH; n++) {
                    const u32 token = first + n * share_.row_step;
                    experts[n] = choice(token, lane());
                    if (active && token < routing_.tokens) chunks[n] = at<Chunk>(tokens + u64(token) * rows_.size, offset);
                }
#pragma unroll
                for (u32 n = 0; n < DEPTH; n++) {
                    const u32 token = first + n * share_.row_step;
                    if (token >= routing_.tokens) break;
                    const u32 ranks = or_of_lanes(is_expert(experts[n]) ? 1u << experts[n] / shape_.local_experts : 0);
                    const u32 place = (member_.rank * shape_.max_tokens + token) * shape_.pieces + piece;
                    const u64 seal = proof_.seal(active, chunks[n]);
#pragma unroll
                    for (u32 rank = 0; rank < RANKS; rank++) {
                        proof_.store(active & (ranks >> rank & 1) & !steps_.gave_up, member_.inboxes[rank], place, chunks[n], seal);
                    }
                }
            }
        });
    }

    DATAFLAG_FN void receive_choices(RowIndex& index) {
        if (!steps_.is_worker()) return;
        const u32 chunks = shape_.max_tokens * chunks_per_token();
#pragma unroll 1
        for (u32 item = threadIdx.x; item < RANKS * chunks; item += shape_.workers) {
            const u32 rank = item % RANKS, chunk = item / RANKS;
            const char* const from = member_.inbox + (steps_.flagged_slot(steps_.epoch, rank) + chunk * CHUNK);
            const u32 token = rank * shape_.max_tokens + chunk / chunks_per_token();
            Chunk four;
            if (!steps_.wait([&](u32) { return u32(!has_flags(four = Scope::load_or_zero(true, from), steps_.epoch)) << rank; })) return;
            u32 repeated = 0;
#pragma unroll
            for (u32 k = 0; k < 4; k++) {
                const u32 expert = (without_flags(four) >> 16 * k & RowIndex::NONE) - member_.rank * shape_.local_experts;
                const bool is_here = expert < shape_.local_experts;
                const u32 bit = expert * all_tokens() + token;
                index.experts[(rank * chunks + chunk) * 4 + k] = is_here ? expert : RowIndex::NONE;
                if (is_here) repeated |= atomicOr(&index.chosen[bit / 32], 1u << bit % 32) & 1u << bit % 32;
            }
            if (__builtin_expect(repeated != 0, 0)) steps_.give_up(gpu::CAUSE_ROUTING, rank);
        }
    }

    // Waits for the pieces at `place(n)` for which `wanted` has bit n, which come from `sender(n)`.
    template <u32 COUNT, class Place, class Sender>
    DATAFLAG_FN bool receive(Chunk (&chunks)[COUNT], u32 wanted, bool active, Place place, Sender sender) {
        typename Proof::Loaded loaded[COUNT];
        const bool arrived = steps_.wait_together([&](u32 polls) {
            u32 unproven = 0, missing = 0;
#pragma unroll
            for (u32 n = 0; n < COUNT; n++) loaded[n] = proof_.load(active & (wanted >> n & 1), member_.inbox, place(n));
#pragma unroll
            for (u32 n = 0; n < COUNT; n++) {
                if (wanted >> n & 1) unproven |= u32(!proof_.proven(active, member_.inbox, place(n), loaded[n], polls)) << n;
            }
            if (unproven != 0) missing = polls % 16 == 0 ? 1u << sender(__ffs(unproven) - 1) : ~0u;
            return missing;
        });
#pragma unroll
        for (u32 n = 0; n < COUNT; n++) {
            chunks[n] = proof_.take(arrived & active & (wanted >> n & 1), member_.inbox, place(n), loaded[n]);
        }
        return arrived;
    }

    DATAFLAG_FN void receive_tokens(const RowIndex& index) {
        constexpr u32 DEPTH = Shape::depth(RANKS);
        share_.for_each_piece([&](u32 piece, u32 offset, bool active) {
#pragma unroll 1
            for (u32 first = share_.first_row; first < all_tokens(); first += DEPTH * share_.row_step) {
                const auto token = [&](u32 n) { return first + n * share_.row_step; };
                // Lane k looks after choice k of each token.
                u32 experts[DEPTH], choices[DEPTH], wanted = 0;
#pragma unroll
                for (u32 n = 0; n < DEPTH; n++) {
                    const bool exists = token(n) < all_tokens() && lane() < shape_.top_k;
                    experts[n] = exists ? index.experts[token(n) * chunks_per_token() * 4 + lane()] : RowIndex::NONE;
                    choices[n] = __ballot_sync(EVERY_LANE, experts[n] != RowIndex::NONE);
                    wanted |= u32(choices[n] != 0) << n;
                }
                Chunk chunks[DEPTH];
                const auto place = [&](u32 n) { return token(n) * shape_.pieces + piece; };
                const auto sender = [&](u32 n) { return token(n) / shape_.max_tokens; };
                if (wanted == 0 || !receive(chunks, wanted, active, place, sender)) continue;
#pragma unroll
                for (u32 n = 0; n < DEPTH; n++) {
                    const bool is_here = experts[n] != RowIndex::NONE;
                    const u32 row = is_here ? index.row_of(experts[n] * all_tokens() + token(n)) : 0;
#pragma unroll 1
                    for (u32 left = choices[n]; left != 0; left &= left - 1) {
                        char* const to = rows_.data + u64(from_lane(__ffs(left) - 1, row)) * rows_.size;
                        if (active) at<Chunk>(to, offset) = chunks[n];
                    }
                    if (channel_ == 0 && piece == 0 && is_here) {
                        const u32 rank = sender(n);
                        rows_.origins[row] = rank << 16 | ((token(n) - rank * shape_.max_tokens) * shape_.top_k + lane());
                    }
                }
            }
        });
    }

    DATAFLAG_FN u32 row_count() const {
        u32 count = 0;
        for (u32 expert = lane(); expert < shape_.local_experts; expert += LANES) count += rows_.counts[expert];
        return min_of(sum_of_lanes(count), rows_.capacity);
    }

    DATAFLAG_FN bool is_origin(u32 origin) const {
        return (origin >> 16 < RANKS) & ((origin & 0xFFFF) < shape_.max_tokens * shape_.top_k);
    }

    // The first rows are loaded before `count` is known, as far as there is room for them.
    DATAFLAG_FN void return_rows(u32 count) const {
        constexpr u32 DEPTH = Shape::RETURN_DEPTH;
        share_.for_each_piece([&](u32 piece, u32 offset, bool active) {
            u32 first = share_.first_row, end = rows_.capacity;
#pragma unroll 1
            do {
                Chunk chunks[DEPTH] = {};
                u32 origins[DEPTH];
#pragma unroll
                for (u32 n = 0; n < DEPTH; n++) {
                    const u32 row = first + n * share_.row_step;
                    origins[n] = row < end ? rows_.origins[row] : ~0u;
                    if (active && row < end) chunks[n] = at<Chunk>(rows_.data + u64(row) * rows_.size, offset);
                }
#pragma unroll
                for (u32 n = 0; n < DEPTH; n++) {
                    const bool sends = (first + n * share_.row_step < count) & is_origin(origins[n]) & !steps_.gave_up;
                    const u32 place = (origins[n] & 0xFFFF) * shape_.pieces + piece;
                    proof_.store(sends & active, steps_.inbox_of(origins[n] >> 16), place, chunks[n], proof_.seal(active, chunks[n]));
                }
                first += DEPTH * share_.row_step;
                end = count;
            } while (first < count);
        });
    }

    // Sends each rank a digest of the rows that it gets back. Returns, in lane r, the digest that rank r
    // must send. Without them a missing or a repeated origin could leave an old row in a sum.
    DATAFLAG_FN u32 send_digests(u32 count) {
        constexpr u32 DEPTH = Shape::DIGEST_DEPTH;
        __shared__ u32 sent[LANES], expected[LANES];
        const auto digest = [](u32 choice) {
            const u32 mixed = (choice + 1) * wire::slot::CHECKSUM_MIX_1;
            return (mixed ^ mixed >> 15) * wire::slot::CHECKSUM_MIX_2;
        };
        sent[lane()] = expected[lane()] = 0;
        // This barrier and the next order the lanes' additions after the clearing, and before the reading.
        __syncwarp();
        const u32 choices = routing_.tokens * shape_.top_k;
        bool valid = true;
        u32 first = lane();
#pragma unroll 1
        do {
            u32 origins[DEPTH], experts[DEPTH];
#pragma unroll
            for (u32 n = 0; n < DEPTH; n++) {
                const u32 item = first + n * LANES;
                origins[n] = item < rows_.capacity ? rows_.origins[item] : 0;
                experts[n] = item < choices ? routing_.choices[item] : ~0u;
            }
#pragma unroll
            for (u32 n = 0; n < DEPTH; n++) {
                const u32 item = first + n * LANES;
                valid &= (item >= count) | is_origin(origins[n]);
                if (item < count) atomicAdd(&sent[(origins[n] >> 16) % LANES], digest(origins[n] & 0xFFFF));
                if (is_expert(experts[n])) atomicAdd(&expected[experts[n] / shape_.local_experts], digest(item));
            }
            first += DEPTH * LANES;
        } while (first < max_of(count, choices));
        __syncwarp();
        if (__builtin_expect(!all_lanes(valid), 0)) steps_.give_up(gpu::CAUSE_ROUTING, member_.rank);
        char* const to = steps_.inbox_of(lane()) + steps_.flagged_slot(steps_.epoch, member_.rank);
        Scope::store_if((lane() < RANKS) & !steps_.gave_up, to, with_flags(sent[lane()], steps_.epoch));
        return expected[lane() % RANKS];
    }

    DATAFLAG_FN void check_digests(u32 expected) {
        const u32 rank = lane() % RANKS;
        const char* const from = member_.inbox + steps_.flagged_slot(steps_.epoch, rank);
        Chunk digest;
        const auto poll = [&](u32) { return u32(!has_flags(digest = Scope::load_or_zero(true, from), steps_.epoch)) << rank; };
        if (steps_.wait_together(poll) && without_flags(digest) != expected) steps_.give_up(gpu::CAUSE_ROUTING, rank);
    }

    // Adds each token's rows in the order of its choices, in f32, and rounds once.
    template <class F>
    DATAFLAG_FN void sum_rows(const float* weights, char* out) {
        share_.for_each_piece([&](u32 piece, u32 offset, bool active) {
#pragma unroll 1
            for (u32 token = share_.first_row; token < routing_.tokens; token += share_.row_step) {
                const u32 choices = __ballot_sync(EVERY_LANE, is_expert(choice(token, lane())));
                const float weight = lane() < shape_.top_k ? weights[token * shape_.top_k + lane()] : 0;
                float sums[4 * F::COUNT] = {};
#pragma unroll 1
                for (u32 first = 0; first < shape_.top_k; first += SUM_DEPTH) {
                    Chunk chunks[SUM_DEPTH];
                    const auto place = [&](u32 n) { return (token * shape_.top_k + first + n) * shape_.pieces + piece; };
                    const auto sender = [&](u32 n) { return choice(token, first + n) / shape_.local_experts; };
                    if (!receive(chunks, choices >> first, active, place, sender)) return;
#pragma unroll
                    for (u32 n = 0; n < SUM_DEPTH; n++) {
                        const float factor = __uint_as_float(from_lane(first + n, __float_as_uint(weight)));
                        if (!(choices >> first >> n & 1)) continue;
#pragma unroll
                        for (u32 e = 0; e < 4 * F::COUNT; e++) {
                            const float value = F::widen(word_of(chunks[n], e / F::COUNT), e % F::COUNT);
                            sums[e] = __fadd_rn(sums[e], __fmul_rn(value, factor));
                        }
                    }
                }
                const Chunk sum = chunk_of([&](u32 word) {
                    const u32 low = F::narrow(sums[word * F::COUNT], 0);
                    return F::COUNT == 1 ? low : low | F::narrow(sums[(word + 1) * F::COUNT - 1], 1);
                });
                if (active) at<Chunk>(out + u64(token) * rows_.size, offset) = sum;
            }
        });
    }

    StepsType& steps_;
    const Member& member_;
    const Shape shape_;
    const u32 channel_;
    const Routing& routing_;
    const Rows& rows_;
    const Share share_;
    const Proof proof_;
};

}  // namespace dataflag::detail

namespace dataflag::collective {

// Dispatch and combine for a user's kernel, in a group that was joined with experts on `Protocol`.
//
// Each block moves only its own columns of every row: `columns()` bytes, from `channel * columns()`. So
// a kernel needs a block on each channel up to the rows' end, and channel 0 writes origins and counts.
// Blocks and calls are as for Channel, but buffers are in global memory. A dispatch takes 44 KiB of
// shared memory.
template <u32 RANKS, class Protocol, class Scope = System>
class Experts {
public:
    DATAFLAG_FN Experts(const Member& member, u32 channel) : member_(member), channel_(channel) {}

    DATAFLAG_FN u32 columns() const { return member_.pieces * detail::ROW; }

    // Sends each of `tokens`, of `rows.size` opaque bytes, to its experts, and fills `rows`.
    DATAFLAG_FN Status dispatch(const Routing& routing, const void* tokens, const Rows& rows) {
        return run(detail::gpu::OP_DISPATCH, Type::U8, routing, rows, tokens,
                   [&](Step& step) { step.dispatch(static_cast<const char*>(tokens)); });
    }

    // Returns `rows` of F16, Bf16 or F32 to their origins. `out` gets each token's sum of its rows, each
    // times its one of `weights`.
    DATAFLAG_FN Status combine(const Routing& routing, const float* weights, const Rows& rows, Type type, void* out) {
        if (type != Type::F16 && type != Type::Bf16 && type != Type::F32) return Status::Unusable;
        return run(detail::gpu::OP_COMBINE, type, routing, rows, out,
                   [&](Step& step) { step.combine(weights, static_cast<char*>(out)); });
    }

private:
    using Steps = detail::Steps<RANKS, Scope>;
    using Step = detail::ExpertStep<Steps, Protocol, detail::AnyShape>;

    template <class Work>
    DATAFLAG_FN Status run(u32 op, Type type, const Routing& routing, const Rows& rows, const void* tokens, Work work) {
        using namespace detail;
        if (!Steps::suits(member_, channel_) || member_.piece_protocol != Protocol::WORD || rows.size == 0 ||
            (u64(tokens) | u64(rows.data) | rows.size) % CHUNK != 0) {
            return Status::Unusable;
        }
        if (routing.tokens > member_.max_tokens || rows.size > member_.channels * columns()) return Status::TooLong;
        // Orders the caller's use of the buffers, and the last call's state, before this one.
        __syncthreads();
        Steps steps(member_, channel_, Call::of(op, type, 0, gpu::PATH_ONE_CHANNEL, rows.size / size_of(type)));
        Step step(steps, channel_, routing, rows);
        work(step);
        // Orders the presetting of sentinels before this block's next call, as the end of a kernel would.
        if (Protocol::WORD == Sentinel::WORD) Scope::fence();
        return steps.finish();
    }

    const Member& member_;
    const u32 channel_;
};

}  // namespace dataflag::collective
