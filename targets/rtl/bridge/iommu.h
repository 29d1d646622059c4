// Translates a bus address as Intel's IOMMU does in legacy mode, by the tables in a guest's RAM.
// It caches nothing, so a missing invalidation goes unnoticed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

// Where a write to `address` lands, if the device whose context entry is at `context` may write there.
inline std::optional<uint64_t> translate(const uint8_t* ram, size_t size, uint64_t context, uint64_t address) {
    constexpr uint64_t PRESENT = 1, WRITABLE = 2, PASS_THROUGH = 8, LARGE = 0x80, FRAME = 0x000F'FFFF'FFFF'F000;
    auto load = [&](uint64_t at) -> uint64_t {
        if (at % 8 != 0 || at >= size) return 0;
        return __atomic_load_n(reinterpret_cast<const uint64_t*>(ram + at), __ATOMIC_ACQUIRE);
    };
    uint64_t entry = load(context);
    if (!(entry & PRESENT)) return {};
    if (entry & PASS_THROUGH) return address;
    const unsigned levels = 2 + (load(context + 8) & 3);
    for (unsigned shift = 3 + 9 * levels;; shift -= 9) {
        entry = load((entry & FRAME) + 8 * (address >> shift & 511));
        if (!(entry & WRITABLE)) return {};
        if (shift == 12 || entry & LARGE) return (entry & FRAME) + address % (1ull << shift);
    }
}
