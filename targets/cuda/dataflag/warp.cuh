// Teams, statuses and waiting. A team is the threads that send or receive a message together.

#pragma once

#include "ptx.cuh"
#include "wire.cuh"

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
    GroupFailed = 38,  // A GPU group has failed. The rank's host can say why, and who is to blame.
};

// Whether the session is over, so that every later call fails the same way.
__host__ __device__ constexpr bool session_ended(Status status) { return status >= Status::Unusable; }

// How long each wait for the peer may last. Zero polls a few times and returns.
struct Timeout {
    u64 nanoseconds;
};

__host__ __device__ constexpr Timeout seconds(double count) { return {u64(count * 1e9)}; }

namespace detail {

constexpr u32 LANES = 32;
constexpr u32 EVERY_LANE = ~0u;
// In one access a lane moves a chunk, and a warp moves a row.
constexpr u32 CHUNK = 16;
constexpr u32 ROW = LANES * CHUNK;

__host__ __device__ constexpr u32 align(u32 value, u32 unit) { return (value + unit - 1) & -unit; }
__host__ __device__ constexpr u32 div_ceil(u32 value, u32 by) { return (value + by - 1) / by; }
__host__ __device__ constexpr u32 min_of(u32 a, u32 b) { return a < b ? a : b; }
__host__ __device__ constexpr u32 max_of(u32 a, u32 b) { return a < b ? b : a; }

DATAFLAG_FN u64 pack(u32 low, u32 high) { return u64(high) << 32 | low; }
DATAFLAG_FN u32 low_word(u64 words) { return u32(words); }
DATAFLAG_FN u32 high_word(u64 words) { return u32(words >> 32); }

DATAFLAG_FN bool all_lanes(bool holds) { return __all_sync(EVERY_LANE, holds); }

// Gives every lane the `value` of lane `source`.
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

DATAFLAG_FN u32 or_of_lanes(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(EVERY_LANE, value);
#else
    for (u32 step = LANES / 2; step != 0; step /= 2) {
        value |= __shfl_xor_sync(EVERY_LANE, value, step);
    }
    return value;
#endif
}

// The `T` at `offset` in the caller's buffer. The peer cannot see that, so the access is plain.
template <class T>
DATAFLAG_FN T& at(const char* buffer, u32 offset) {
    return *reinterpret_cast<T*>(const_cast<char*>(buffer) + offset);
}

}  // namespace detail

// A team of one warp, which has the least latency. In either team, `sync` is a barrier: each thread's
// accesses before it are ordered before every other thread's accesses after it.
struct Warp {
    static constexpr bool ONE_WARP = true;
    static DATAFLAG_FN u32 warp() { return 0; }
    static DATAFLAG_FN u32 warps() { return 1; }
    static DATAFLAG_FN u32 thread() { return detail::lane(); }
    static DATAFLAG_FN void sync() { __syncwarp(); }

    // Gives every warp of the team the first warp's `value`.
    template <class T>
    static DATAFLAG_FN T broadcast(T value) {
        return value;
    }

    // Synchronises the team. Returns Ok if every warp's `status` is Ok, and otherwise one that is not.
    static DATAFLAG_FN Status any_failure(Status status) {
        sync();
        return status;
    }
};

// A team of a one-dimensional block of whole warps, for bandwidth. Its members do what Warp's do.
struct Block {
    static constexpr bool ONE_WARP = false;
    static DATAFLAG_FN u32 warp() { return threadIdx.x / detail::LANES; }
    static DATAFLAG_FN u32 warps() { return blockDim.x / detail::LANES; }
    static DATAFLAG_FN u32 thread() { return threadIdx.x; }
    static DATAFLAG_FN void sync() { __syncthreads(); }

    template <class T>
    static DATAFLAG_FN T broadcast(T value) {
        return from_thread(thread() == 0, value);
    }

    static DATAFLAG_FN Status any_failure(Status status) {
        const bool failed = status != Status::Ok;
        return __syncthreads_or(failed) ? from_thread(failed, status) : Status::Ok;
    }

private:
    // Gives every thread the `value` of one whose `source` is set. The first barrier orders the write
    // of the cell before the reads, and the second orders the reads before the next call's write.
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

// How a half works: where its peer is, which team does the work, and how many loads of 512 B (rows)
// each warp keeps in flight. A message that fits those rows, flags included, is received in one trip
// to memory. Fewer rows need fewer instructions.
template <class ScopeType = System, class TeamType = Warp, u32 ROW_COUNT = 4>
struct Plan {
    static_assert(ROW_COUNT >= 1 && ROW_COUNT <= 16, "a plan has 1 to 16 rows");
    using Scope = ScopeType;
    using Team = TeamType;
    static constexpr u32 ROWS = ROW_COUNT;
};

namespace detail {

// The deadline of one warp's polling loop. `Check` is a function that returns a reason to give up,
// such as an abort. It costs a trip to memory, so it and the clock are read only every PERIOD polls.
template <class Check>
class Wait {
public:
    DATAFLAG_FN Wait(Check check, Timeout timeout)
        : check_(check), timeout_(timeout.nanoseconds), polls_left_(timeout_ == 0 ? 1 : PERIOD) {}

    // Called after a poll that found nothing. Anything but Ok ends the wait.
    DATAFLAG_FN Status pause() {
        if (__builtin_expect(--polls_left_ != 0, 1)) return Status::Ok;
        if (failure_ != Status::Ok) return failure_;
        const u64 time = now();
        if (start_ == 0) start_ = time;
        const Status reason = check_();
        const bool late = time - start_ >= timeout_;
        failure_ = Status(from_lane(0, u32(reason == Status::Ok && late ? Status::Timeout : reason)));
        // Poll twice more before failing, so that a message sent just before the failure is delivered.
        polls_left_ = failure_ == Status::Ok ? PERIOD : 2;
        return Status::Ok;
    }

private:
    static constexpr u32 PERIOD = 64;
    Check check_;
    u64 timeout_;
    u32 polls_left_;
    u64 start_ = 0;
    Status failure_ = Status::Ok;
};

// Times the polls of the fast path, on which one warp receives a short message.
//
// A poll that leaves just before the message arrives costs a whole extra trip across the bus. So where
// messages tend to arrive just after the call, as replies do, the first poll is delayed a little.
class PollDelay {
public:
    // Adjusts the delay, then spins for it. The delay shrinks if the last message was found at the
    // first poll, and grows if it was just missed. After a long wait it stays as it is.
    DATAFLAG_FN void hold_back() {
        const u32 start = u32(clock());
        if (misses_ == 0) {
            cycles_ -= min_of(cycles_, ++streak_ / 4);
        } else if (misses_ <= NEAR_MISSES) {
            cycles_ = cycles_ < MAX_CYCLES ? cycles_ + STEP : 0;
            streak_ = 0;
        }
        misses_ = 0;
        while (all_lanes(u32(clock()) - start < cycles_)) {}
    }

    // Counts a poll that found nothing, and says whether to make another.
    DATAFLAG_FN bool try_again() { return ++misses_ < MAX_POLLS; }

private:
    static constexpr u32 MAX_POLLS = 64, NEAR_MISSES = 2, STEP = 96, MAX_CYCLES = 4096;
    u32 cycles_ = 0, misses_ = 0;
    // The messages found at the first poll since the last near miss.
    u32 streak_ = 0;
};

// An epoch is the number in a message's flags that tells it from older messages in the same slot.
// Epochs run from 1 to `last` and start again, so they never look like blank memory: zero or all ones.
struct Epochs {
    u32 current, last;

    DATAFLAG_FN void advance() { current = current == last ? 1 : current + 1; }
    DATAFLAG_FN bool wraps_within(u32 steps) const { return last - current < steps; }
};

}  // namespace detail
}  // namespace dataflag
