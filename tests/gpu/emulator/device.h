// What a kernel needs to run on a CPU, in place of ptx.cuh and the compiler's built-ins.
//
// A block is an OS thread, and each of its threads a fibre. This shows the kernels' logic and their
// bytes. It says nothing of a GPU's memory model or speed.

#pragma once
#define DATAFLAG_PTX_CUH

#include <cstddef>
#include <cstring>

#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : __builtin_trap())
#define DATAFLAG_FN inline

namespace emulator {

struct Index {
    unsigned x;
};

struct Place {
    Index thread, block, threads, blocks;
};

const Place& place();
// Waits for the rest of the warp, or of the block, and returns what each of those threads gave.
const unsigned long long* sync(bool whole_block, unsigned long long value);
// Lets the block's other threads run.
void yield();
// Queues a 16 B store until the warp's other lanes have made theirs.
void store_later(char* to, unsigned long long low, unsigned long long high);
void flush_stores();
unsigned long long nanoseconds();

// The one parameter of a kernel.
template <class Argument>
Argument parameter_of(void (*)(Argument));

}  // namespace emulator

#define threadIdx emulator::place().thread
#define blockIdx emulator::place().block
#define blockDim emulator::place().threads
#define gridDim emulator::place().blocks
#define clock emulator::nanoseconds
#define clock64 emulator::nanoseconds

struct __align__(16) uint4 {
    unsigned x, y, z, w;
};

struct __align__(16) float4 {
    float x, y, z, w;
};

inline void __syncwarp() { emulator::sync(false, 0); }
inline void __syncthreads() { emulator::sync(true, 0); }

inline bool __syncthreads_or(bool holds) {
    const auto* all = emulator::sync(true, holds);
    for (unsigned thread = 0; thread < blockDim.x; thread++) holds |= all[thread];
    return holds;
}

inline bool __all_sync(unsigned, bool holds) {
    const auto* all = emulator::sync(false, holds);
    for (unsigned lane = 0; lane < 32; lane++) holds &= all[lane];
    return holds;
}

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
    return T(emulator::sync(false, value)[lane % 32]);
}

inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned flip) {
    return __shfl_sync(mask, value, threadIdx.x ^ flip);
}

inline unsigned __ballot_sync(unsigned, bool holds) {
    const auto* all = emulator::sync(false, holds);
    unsigned lanes = 0;
    for (unsigned lane = 0; lane < 32; lane++) lanes |= unsigned(all[lane]) << lane;
    return lanes;
}

template <class T>
T atomicAdd(T* sum, T more) {
    return __sync_fetch_and_add(sum, more);
}

inline unsigned atomicOr(unsigned* word, unsigned bits) { return __sync_fetch_and_or(word, bits); }

inline unsigned long long atomicCAS(unsigned long long* word, unsigned long long old, unsigned long long value) {
    return __sync_val_compare_and_swap(word, old, value);
}

#define __ffs __builtin_ffs
#define __popc __builtin_popcount

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }

static thread_local char shared_origin;
inline unsigned __cvta_generic_to_shared(char* pointer) { return size_t(pointer) - size_t(&shared_origin); }
inline void* __cvta_shared_to_generic(unsigned address) { return (void*)(size_t(&shared_origin) + int(address)); }

namespace dataflag {

using u32 = unsigned int;
using u64 = unsigned long long;

namespace detail {

struct __align__(16) Chunk {
    u64 low, high;
};

inline u32 lane() { return threadIdx.x % 32; }
inline u64 now() { return emulator::nanoseconds(); }
inline void relax() { emulator::yield(); }
inline void refresh(u32&) {}
inline void refresh(u64&) {}
inline void follow_previous_kernel() {}

inline Chunk* aligned(const char* address) {
    if (size_t(address) % sizeof(Chunk) != 0) __builtin_trap();
    return (Chunk*)address;
}

inline Chunk load_streaming(const char* from) { return *aligned(from); }
inline void store_streaming(char* to, Chunk value) { *aligned(to) = value; }
inline float from_half(u32 bits) { return __builtin_bit_cast(_Float16, (unsigned short)bits); }
inline u32 to_half(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }

}  // namespace detail

// Lanes take their turns from the last to the first, and queued stores land in ascending order. So
// one access by a warp never pairs a new flag with old payload.
struct System {
    static constexpr u32 WIDEST = 64;

    template <class T>
    static T* word(const char* address) {
        if (size_t(address) % sizeof(T) != 0) __builtin_trap();
        return (T*)address;
    }

    static u32 load(const char* from) { return __atomic_load_n(word<u32>(from), __ATOMIC_ACQUIRE); }
    static u64 load_acquire(const char* from) { return __atomic_load_n(word<u64>(from), __ATOMIC_ACQUIRE); }
    static u64 load_wide(const char* from) { return load_acquire(from); }

    static detail::Chunk load_if(bool wanted, const char* from) {
        // A lane that skips the load gets what it loaded last, as it would from a register.
        static thread_local detail::Chunk last[1024];
        if (!wanted) return last[threadIdx.x];
        const u64 high = load_acquire((char*)&word<detail::Chunk>(from)->high);
        return last[threadIdx.x] = {load_acquire(from), high};
    }

    static detail::Chunk load_or_zero(bool wanted, const char* from) {
        return wanted ? load_if(true, from) : detail::Chunk{0, 0};
    }

    static void store(char* to, u32 value) { __atomic_store_n(word<u32>(to), value, __ATOMIC_RELEASE); }
    static void store(char* to, u64 value) { __atomic_store_n(word<u64>(to), value, __ATOMIC_RELEASE); }
    static void store_release(char* to, u64 value) { fence(), store(to, value); }

    static void store_if(bool wanted, char* to, detail::Chunk value) {
        if (wanted) emulator::store_later((char*)word<detail::Chunk>(to), value.low, value.high);
    }

    static void fence() { emulator::flush_stores(); }
};

struct Device : System {
    static constexpr u32 WIDEST = 128;
};

}  // namespace dataflag
