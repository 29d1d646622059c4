// The arithmetic of reductions, on 8 B of elements from each rank.
//
// Ranks are folded in their order, so every rank and every run gets the same bits. Half precision is
// accumulated in f32 and rounded once. Integers wrap, but their average does not overflow.

#pragma once

#include "member.cuh"

namespace dataflag::detail {

// The types that are accumulated in f32. A 32-bit word holds COUNT of their elements.
template <Type TYPE>
struct Floats {
    static constexpr u32 COUNT = TYPE == Type::F32 ? 1 : 2;

    static DATAFLAG_FN float widen(u32 word, u32 index) {
        if (TYPE == Type::F16) return from_half(word >> 16 * index);
        return __uint_as_float(TYPE == Type::F32 ? word : index == 0 ? word << 16 : word & 0xFFFF0000u);
    }

    // The bits of `value`, rounded to the nearest, at the place of element `index`.
    static DATAFLAG_FN u32 narrow(float value, u32 index) {
        if (TYPE == Type::F16) return to_half(value) << 16 * index;
        const u32 bits = __float_as_uint(value);
        if (TYPE == Type::F32) return bits;
        return (value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16) << 16 * index;
    }
};

template <u32 RANKS>
struct Words {
    u64 of[RANKS];
};

// The sums or averages of floats, which are inlined because training and inference use little else.
template <Type TYPE, u32 RANKS>
DATAFLAG_FN u64 sum_floats(const Words<RANKS>& words, bool average) {
    using F = Floats<TYPE>;
    u32 out[2] = {0, 0};
#pragma unroll
    for (u32 index = 0; index < 2 * F::COUNT; index++) {
        const u32 half = index / F::COUNT;
        float sum = F::widen(u32(words.of[0] >> 32 * half), index % F::COUNT);
#pragma unroll
        for (u32 rank = 1; rank < RANKS; rank++) sum += F::widen(u32(words.of[rank] >> 32 * half), index % F::COUNT);
        out[half] |= F::narrow(average ? sum / RANKS : sum, index % F::COUNT);
    }
    return pack(out[0], out[1]);
}

// Reduces `value(rank)` over the ranks. A NaN wins, and 0 is greater than -0.
template <u32 RANKS, class Value>
DATAFLAG_FN auto reduce_reals(Reduction reduction, Value value) {
    auto result = value(0);
#pragma unroll 1
    for (u32 rank = 1; rank < RANKS; rank++) {
        const auto next = value(rank);
        if (reduction == Reduction::Max || reduction == Reduction::Min) {
            const bool greater = next > result || (next == result && __double_as_longlong(result) < 0);
            if (result == result && (next != next || greater == (reduction == Reduction::Max))) result = next;
        } else {
            result = reduction == Reduction::Prod ? result * next : result + next;
        }
    }
    return reduction == Reduction::Avg ? result / RANKS : result;
}

// The same for integers, which `value` has widened to 64 bits.
template <u32 RANKS, class Value>
DATAFLAG_FN u64 reduce_integers(Reduction reduction, Value value) {
    auto result = value(0);
    using Wide = decltype(result);
    if (reduction == Reduction::Avg) {
        // Quotients and remainders are summed apart, so that neither overflows.
        Wide quotient = 0;
        int rest = 0;
#pragma unroll 1
        for (u32 rank = 0; rank < RANKS; rank++) {
            quotient += value(rank) / Wide(RANKS);
            rest += int(value(rank) % Wide(RANKS));
        }
        quotient += rest / int(RANKS);
        rest %= int(RANKS);
        // Round towards zero.
        return rest < 0 && quotient > 0 ? quotient - 1 : rest > 0 && quotient < Wide(1) && quotient != 0 ? quotient + 1 : quotient;
    }
#pragma unroll 1
    for (u32 rank = 1; rank < RANKS; rank++) {
        const Wide next = value(rank);
        if (reduction == Reduction::Max || reduction == Reduction::Min) {
            if ((next > result) == (reduction == Reduction::Max)) result = next;
        } else {
            result = reduction == Reduction::Prod ? u64(result) * u64(next) : u64(result) + u64(next);
        }
    }
    return result;
}

// Every reduction of every type, one element at a time.
template <u32 RANKS>
__device__ __noinline__ u64 reduce_any(Words<RANKS> words, Type type, Reduction reduction) {
    if (type == Type::F64) {
        return __double_as_longlong(
            reduce_reals<RANKS>(reduction, [&](u32 rank) { return __longlong_as_double(words.of[rank]); }));
    }
    const u32 bits = 8 * collective::size_of(type), spare = 64 - bits;
    u64 out = 0;
#pragma unroll 1
    for (u32 shift = 0; shift < 64; shift += bits) {
        // An element, in the highest bits.
        const auto raised = [&](u32 rank) { return words.of[rank] >> shift << spare; };
        u64 result;
        if (type >= Type::F16) {
            const float value = reduce_reals<RANKS>(reduction, [&](u32 rank) {
                const u32 word = high_word(raised(rank));
                return type == Type::F16 ? from_half(word >> 16) : __uint_as_float(word);
            });
            result = type == Type::F16    ? Floats<Type::F16>::narrow(value, 0)
                     : type == Type::Bf16 ? Floats<Type::Bf16>::narrow(value, 0)
                                          : __float_as_uint(value);
        } else if (type == Type::I8 || type == Type::I32 || type == Type::I64) {
            result = reduce_integers<RANKS>(reduction, [&](u32 rank) { return (long long)raised(rank) >> spare; });
        } else {
            result = reduce_integers<RANKS>(reduction, [&](u32 rank) { return raised(rank) >> spare; });
        }
        out |= result << spare >> spare << shift;
    }
    return out;
}

// With FLOAT_SUM the caller has made sure that this is the sum or the average of F32, Bf16 or F16.
template <bool FLOAT_SUM, u32 RANKS>
DATAFLAG_FN u64 reduce(const Words<RANKS>& words, Type type, Reduction reduction) {
    const bool average = reduction == Reduction::Avg;
    if (FLOAT_SUM || reduction == Reduction::Sum || average) {
        if (type == Type::F32) return sum_floats<Type::F32>(words, average);
        if (type == Type::Bf16) return sum_floats<Type::Bf16>(words, average);
        if (FLOAT_SUM || type == Type::F16) return sum_floats<Type::F16>(words, average);
    }
    return reduce_any(words, type, reduction);
}

}  // namespace dataflag::detail
