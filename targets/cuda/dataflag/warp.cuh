// The teams that work on a message, and waiting.

#pragma once

#include "ptx.cuh"

namespace dataflag {

// How a call ended. After Timeout and TooLong it can be made again. Later versions may add codes,
// both below Unusable and above it.
enum class Status : u32 {
    Ok = 0,
    Closed = 1,        // The sender closed this direction, and all that it sent has been received.
    Timeout = 2,       // The deadline passed.
    TooLong = 3,       // The message does not fit the slot or the buffer. It is not consumed.
    Unusable = 32,     // The port is not an attached end of a link with this protocol.
    Aborted = 33,      // This end aborted.
    PeerAborted = 34,  // The peer aborted.
    Restarted = 35,    // The peer restarted.
    Wiped = 36,        // Something overwrote this end's inbox.
    Corrupt = 37,      // The peer announced a length that no slot can hold.
};

// Whether the session is over, so that every later call fails the same way.
__host__ __device__ constexpr bool session_ended(Status status) { return status >= Status::Unusable; }

// How long each wait for the peer may last. Zero looks a few times and returns.
struct Timeout {
    u64 nanoseconds;
};

__host__ __device__ constexpr Timeout seconds(double count) { return {u64(count * 1e9)}; }

namespace detail {

constexpr u32 LANES = 32;
constexpr u32 EVERY_LANE = ~0u;
// The bytes that a lane moves in one access, and that a warp does.
constexpr u32 CHUNK = 16;
constexpr u32 ROW = LANES * CHUNK;

__host__ __device__ constexpr u32 align(u32 value, u32 unit) { return (value + unit - 1) & -unit; }
__host__ __device__ constexpr u32 div_ceil(u32 value, u32 by) { return (value + by - 1) / by; }
__host__ __device__ constexpr u32 least(u32 a, u32 b) { return a < b ? a : b; }
__host__ __device__ constexpr u32 most(u32 a, u32 b) { return a < b ? b : a; }

DATAFLAG_FN u64 pair(u32 first, u32 second) { return u64(second) << 32 | first; }
DATAFLAG_FN u32 first(u64 words) { return u32(words); }
DATAFLAG_FN u32 second(u64 words) { return u32(words >> 32); }

DATAFLAG_FN bool all_lanes(bool holds) { return __all_sync(EVERY_LANE, holds); }

template <class T>
DATAFLAG_FN T from_lane(u32 source, T value) {
    return __shfl_sync(EVERY_LANE, value, source);
}

DATAFLAG_FN u32 sum_of_lanes(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(EVERY_LANE, value);
#else
    for (u32 step = LANES / 2; step != 0; step /= 2) {
        value += __shfl_xor_sync(EVERY_LANE, value, step);
    }
    return value;
#endif
}

// The `T` at `offset` in a private buffer.
template <class T>
DATAFLAG_FN T& at(const char* buffer, u32 offset) {
    return *reinterpret_cast<T*>(const_cast<char*>(buffer) + offset);
}

}  // namespace detail

// The team of one whole warp: the least latency.
struct Warp {
    static constexpr bool LONE = true;
    static DATAFLAG_FN u32 warp() { return 0; }
    static DATAFLAG_FN u32 warps() { return 1; }
    static DATAFLAG_FN u32 thread() { return detail::lane(); }
    static DATAFLAG_FN void sync() { __syncwarp(); }

    // What the first warp holds.
    template <class T>
    static DATAFLAG_FN T share(T value) {
        return value;
    }

    // Synchronises, and returns a failure of any warp.
    static DATAFLAG_FN Status worst(Status status) {
        sync();
        return status;
    }
};

// The team of a whole one-dimensional block, in whole warps: the bandwidth for long messages.
struct Block {
    static constexpr bool LONE = false;
    static DATAFLAG_FN u32 warp() { return threadIdx.x / detail::LANES; }
    static DATAFLAG_FN u32 warps() { return blockDim.x / detail::LANES; }
    static DATAFLAG_FN u32 thread() { return threadIdx.x; }
    static DATAFLAG_FN void sync() { __syncthreads(); }

    template <class T>
    static DATAFLAG_FN T share(T value) {
        return from_thread(thread() == 0, value);
    }

    static DATAFLAG_FN Status worst(Status status) {
        const bool failed = status != Status::Ok;
        return __syncthreads_or(failed) ? from_thread(failed, status) : Status::Ok;
    }

private:
    template <class T>
    static DATAFLAG_FN T from_thread(bool source, T value) {
        __shared__ T cell;
        if (source) cell = value;
        sync();
        value = cell;
        sync();
        return value;
    }
};

// How an end works: whom it talks to, who does the work, and how many loads of 512 B each warp
// keeps in flight. A message whose wire bytes fit those rows is received in one trip to memory;
// fewer rows are fewer instructions.
template <class ScopeType = System, class TeamType = Warp, u32 ROW_COUNT = 4>
struct Plan {
    static_assert(ROW_COUNT >= 1 && ROW_COUNT <= 16, "a plan has 1 to 16 rows");
    using Scope = ScopeType;
    using Team = TeamType;
    static constexpr u32 ROWS = ROW_COUNT;
};

namespace detail {

// One warp's wait. `Watch` looks for a reason to give up, which costs a trip to memory, so it and
// the clock are consulted only now and then.
template <class Watch>
class Wait {
public:
    DATAFLAG_FN Wait(Watch watch, Timeout timeout)
        : watch_(watch), limit_(timeout.nanoseconds), polls_(limit_ == 0 ? 1 : PERIOD) {}

    // Called after a poll that found nothing. Anything but Ok ends the wait.
    DATAFLAG_FN Status pause() {
        if (__builtin_expect(--polls_ != 0, 1)) return Status::Ok;
        if (verdict_ != Status::Ok) return verdict_;
        const u64 time = now();
        if (start_ == 0) start_ = time;
        const Status reason = watch_();
        const bool late = time - start_ >= limit_;
        verdict_ = Status(from_lane(0, u32(reason == Status::Ok && late ? Status::Timeout : reason)));
        // A verdict counts only after more polls: what came before it is still delivered.
        polls_ = verdict_ == Status::Ok ? PERIOD : 2;
        return Status::Ok;
    }

private:
    static constexpr u32 PERIOD = 64;
    Watch watch_;
    u64 limit_;
    u32 polls_;
    u64 start_ = 0;
    Status verdict_ = Status::Ok;
};

// When a lone warp first polls for a brief message, and how often before it settles down to a Wait.
//
// A poll that leaves just too early costs a whole further trip to memory. So where messages tend to
// come that close behind the call, as replies do, the first poll is held back until it finds them.
class Pace {
public:
    // Learns from the last message, and holds this one's first poll back.
    DATAFLAG_FN void begin() {
        const u32 start = u32(clock());
        if (misses_ == 0) {
            cycles_ -= least(cycles_, ++streak_ / 4);
        } else if (misses_ <= NEAR_MISSES) {
            cycles_ = cycles_ < MOST_CYCLES ? cycles_ + STEP : 0, streak_ = 0;
        }
        misses_ = 0;
        while (all_lanes(u32(clock()) - start < cycles_)) {}
    }

    // Counts a poll that found nothing, and says whether to make another.
    DATAFLAG_FN bool miss() { return ++misses_ < POLLS; }

private:
    static constexpr u32 POLLS = 64, NEAR_MISSES = 2, STEP = 96, MOST_CYCLES = 4096;
    u32 cycles_ = 0, misses_ = 0;
    // The first polls in a row that found their message.
    u32 streak_ = 0;
};

// Epochs run from 1 to `last` and start again, so they are never zero or all ones.
struct Epochs {
    u32 current, last;

    DATAFLAG_FN void advance() { current = current == last ? 1 : current + 1; }
    DATAFLAG_FN bool wraps_within(u32 steps) const { return last - current < steps; }
};

}  // namespace detail
}  // namespace dataflag
