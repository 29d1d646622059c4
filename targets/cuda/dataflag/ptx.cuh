// All the PTX: accesses to memory that a peer can see, the lane number and the clock.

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

// The peer is the host.
DATAFLAG_SCOPE(System, "sys", 64);
// The peer is a thread block on this GPU.
DATAFLAG_SCOPE(Device, "gpu", 128);

#undef DATAFLAG_SCOPE

}  // namespace dataflag

#endif
