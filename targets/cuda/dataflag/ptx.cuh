// All the PTX: accesses to memory that a peer can see, the lane number, the clock and `f16`.

#ifndef DATAFLAG_PTX_CUH
#define DATAFLAG_PTX_CUH

#define DATAFLAG_FN __device__ __forceinline__

namespace dataflag {

using u32 = unsigned int;
using u64 = unsigned long long;

namespace detail {

// The 16 B that a lane moves in one access. PTX makes each element atomic, but not the pair.
struct __align__(16) Chunk {
    u64 low, high;
};

// This thread's number in its warp.
DATAFLAG_FN u32 lane() {
    u32 id;
    asm("mov.u32 %0, %%laneid;" : "=r"(id));
    __builtin_assume(id < 32);
    return id;
}

DATAFLAG_FN u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// Called between two polls of a thread that waits on its own. A GPU needs nothing here.
DATAFLAG_FN void relax() {}

// Hides `value` from the optimiser, so that what follows from it is worked out where it is used. Otherwise
// every rank's addresses would be hoisted out of all loops, and spilled.
DATAFLAG_FN void refresh(u32& value) { asm volatile("" : "+r"(value)); }
DATAFLAG_FN void refresh(u64& value) { asm volatile("" : "+l"(value)); }

// Accesses to a buffer that is used once, and so should not push inboxes out of the cache.
DATAFLAG_FN Chunk load_streaming(const char* from) {
    Chunk v;
    asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];" : "=l"(v.low), "=l"(v.high) : "l"(from) : "memory");
    return v;
}

DATAFLAG_FN void store_streaming(char* to, Chunk v) {
    asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" :: "l"(to), "l"(v.low), "l"(v.high) : "memory");
}

// For a kernel that was launched to overlap the one before it: waits until that has ended, and lets the
// next one start.
DATAFLAG_FN void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Converts the low 16 bits of a word from and to `f16`, rounding to the nearest.
DATAFLAG_FN float from_half(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}

DATAFLAG_FN u32 to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

}  // namespace detail

// Defines the accesses of one scope, which says who may be at the other end. The peer may touch the
// same bytes at any time, so every access is a PTX atomic, relaxed unless its name says otherwise.
#define DATAFLAG_SCOPE(Name, scope, widest)                                                       \
    struct Name {                                                                                 \
        /* The widest load ever trusted to be atomic, whatever atomic size an end states. */      \
        static constexpr u32 WIDEST = widest;                                                     \
        static DATAFLAG_FN u32 load(const char* from) {                                           \
            u32 v;                                                                                \
            asm volatile("ld.relaxed." scope ".global.u32 %0, [%1];"                              \
                         : "=r"(v) : "l"(from) : "memory");                                       \
            return v;                                                                             \
        }                                                                                         \
        static DATAFLAG_FN u64 load_wide(const char* from) {                                      \
            u64 v;                                                                                \
            asm volatile("ld.relaxed." scope ".global.u64 %0, [%1];"                              \
                         : "=l"(v) : "l"(from) : "memory");                                       \
            return v;                                                                             \
        }                                                                                         \
        static DATAFLAG_FN u64 load_acquire(const char* from) {                                   \
            u64 v;                                                                                \
            asm volatile("ld.acquire." scope ".global.u64 %0, [%1];"                              \
                         : "=l"(v) : "l"(from) : "memory");                                       \
            return v;                                                                             \
        }                                                                                         \
        /* A lane whose `wanted` is false loads nothing, and its result is garbage. */            \
        static DATAFLAG_FN detail::Chunk load_if(bool wanted, const char* from) {                 \
            detail::Chunk v;                                                                      \
            asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;"                                  \
                         "@p ld.relaxed." scope ".global.v2.u64 {%0, %1}, [%2]; }"                \
                         : "=l"(v.low), "=l"(v.high) : "l"(from), "r"(u32(wanted)) : "memory");   \
            return v;                                                                             \
        }                                                                                         \
        /* The same with zeros for garbage, which would hold its registers through every loop. */ \
        static DATAFLAG_FN detail::Chunk load_or_zero(bool wanted, const char* from) {            \
            detail::Chunk v{0, 0};                                                                \
            asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;"                                  \
                         "@p ld.relaxed." scope ".global.v2.u64 {%0, %1}, [%2]; }"                \
                         : "+l"(v.low), "+l"(v.high) : "l"(from), "r"(u32(wanted)) : "memory");   \
            return v;                                                                             \
        }                                                                                         \
        static DATAFLAG_FN void store(char* to, u32 v) {                                          \
            asm volatile("st.relaxed." scope ".global.u32 [%0], %1;"                              \
                         :: "l"(to), "r"(v) : "memory");                                          \
        }                                                                                         \
        static DATAFLAG_FN void store(char* to, u64 v) {                                          \
            asm volatile("st.relaxed." scope ".global.u64 [%0], %1;"                              \
                         :: "l"(to), "l"(v) : "memory");                                          \
        }                                                                                         \
        static DATAFLAG_FN void store_release(char* to, u64 v) {                                  \
            asm volatile("st.release." scope ".global.u64 [%0], %1;"                              \
                         :: "l"(to), "l"(v) : "memory");                                          \
        }                                                                                         \
        /* Predicated rather than branched, so that the lanes' stores stay one instruction. */    \
        static DATAFLAG_FN void store_if(bool wanted, char* to, detail::Chunk v) {                \
            asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0;"                                  \
                         "@p st.relaxed." scope ".global.v2.u64 [%0], {%1, %2}; }"                \
                         :: "l"(to), "l"(v.low), "l"(v.high), "r"(u32(wanted)) : "memory");       \
        }                                                                                         \
        static DATAFLAG_FN void fence() { asm volatile("fence.acq_rel." scope ";" ::: "memory"); } \
    }

// The peer is the host, another process or another GPU.
DATAFLAG_SCOPE(System, "sys", 64);
// The peer is a thread block on this GPU.
DATAFLAG_SCOPE(Device, "gpu", 128);

#undef DATAFLAG_SCOPE

}  // namespace dataflag

#endif
